//! Rules that keep a document for longer because of its tenant, or its place in its group.

use bson::RawBsonRef;
use serde::{Deserialize, Serialize};

use crate::model::{Namespace, Period, number_in};

/// A document's `field` holds the `key` of a document in `collection`, whose `value` gives its retention.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetainBy {
    pub field: String,
    pub collection: Namespace,
    pub key: String,
    pub value: String,
    pub scale: Scale,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    /// `None` keeps for good.
    Values(Vec<(String, Option<Period>)>),
    Unit(Period),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeepLast {
    pub count: u32,
    /// Without any, all of the policy's documents are one group.
    pub per: Vec<String>,
}

/// Why a tenant has no retention. Its documents stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TenantDoubt {
    Unnamed,
    Unknown,
    NoValue,
    Unlisted,
    Implausible,
    Conflicting,
}

/// A tenant's retention. `None` is for good.
pub type Term = Result<Option<Period>, TenantDoubt>;

impl RetainBy {
    pub fn term(&self, value: RawBsonRef<'_>) -> Term {
        match &self.scale {
            _ if matches!(value, RawBsonRef::Null | RawBsonRef::Undefined) => Err(TenantDoubt::NoValue),
            Scale::Unit(unit) => number_in(value).and_then(|n| unit.times(n)).map(Some).ok_or(TenantDoubt::Implausible),
            Scale::Values(values) => {
                let name = match value {
                    RawBsonRef::String(text) => Some(text.to_owned()),
                    RawBsonRef::Boolean(is_set) => Some(is_set.to_string()),
                    RawBsonRef::ObjectId(id) => Some(id.to_hex()),
                    RawBsonRef::Int64(whole) => Some(whole.to_string()),
                    other => number_in(other).map(|number| number.to_string()),
                };
                let listed = values.iter().find(|(listed, _)| Some(listed) == name.as_ref());
                listed.map(|(_, period)| period.clone()).ok_or(TenantDoubt::Unlisted)
            }
        }
    }

    /// To follow "because". It names fields, and never a value.
    pub fn cause(&self, doubt: TenantDoubt) -> String {
        let (Self { field, key, value, .. }, tenants) = (self, self.collection.escaped());
        match doubt {
            TenantDoubt::Unnamed => format!("`{field}` names no tenant"),
            TenantDoubt::Unknown => format!("no document in {tenants} has that `{field}` as its `{key}`"),
            TenantDoubt::NoValue => format!("the tenant has no `{value}` in {tenants}"),
            TenantDoubt::Unlisted => format!("the tenant's `{value}` in {tenants} is not among the policy's `values`"),
            TenantDoubt::Implausible => {
                format!("the tenant's `{value}` in {tenants} is no number that comes to between 0 and 1,000 years")
            }
            TenantDoubt::Conflicting => format!("{tenants} gives the tenant more than one `{value}`"),
        }
    }

    /// How `new` deletes more, whatever the tenants' documents say.
    pub(super) fn exceeded_by(&self, new: Option<&Self>) -> Option<String> {
        let Some(new) = new else { return Some("retain_by is removed".into()) };
        if (&self.field, &self.collection, &self.key, &self.value)
            != (&new.field, &new.collection, &new.key, &new.value)
        {
            return Some("retain_by looks something else up".into());
        }
        match (&self.scale, &new.scale) {
            (Scale::Values(old), Scale::Values(new)) => new.iter().find_map(|(name, new)| {
                let (old, new) = (old.iter().find(|(listed, _)| listed == name), new.as_ref()?);
                match old.and_then(|(_, old)| old.as_ref()) {
                    None => Some(format!("retain_by now deletes for {name:?}, after {new}")),
                    Some(old) => (new.ever_ends_before(old))
                        .then(|| format!("retain_by is shorter for {name:?}: {new} in place of {old}")),
                }
            }),
            // Units that agree once can drift apart in their multiples.
            (Scale::Unit(old), Scale::Unit(new)) if !new.ever_ends_before(old) && new.length() == old.length() => None,
            _ => Some("retain_by counts in another way".into()),
        }
    }
}

impl KeepLast {
    /// How `new` deletes more.
    pub(super) fn exceeded_by(&self, new: Option<&Self>) -> Option<String> {
        match new {
            None => Some("keep_last is removed".into()),
            Some(new) if new.count < self.count => {
                Some(format!("keep_last keeps {} in place of {}", new.count, self.count))
            }
            // The newest of a group are also the newest of any part of it.
            Some(new) if !self.per.iter().all(|field| new.per.contains(field)) => {
                Some("keep_last has other groups".into())
            }
            Some(_) => None,
        }
    }

    /// `the newest 100 for each `room``.
    pub fn describe(&self) -> String {
        let each = (!self.per.is_empty()).then(|| format!(" for each `{}`", self.per.join("` and `")));
        format!("the newest {}{}", self.count, each.unwrap_or_default())
    }
}
