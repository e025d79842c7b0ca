//! Whether a policy deletes more than the last one that was allowed to.

use std::time::Duration;

use bson::Document;
use serde::{Deserialize, Serialize};

use super::{Config, Expiry, Filter, Namespace, Pattern, Policy, Reference, TimeFormat, assign, format_duration};

/// The parts of a policy that decide what is lost to a collection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub policy: String,
    pub patterns: Vec<String>,
    retain_millis: i64,
    /// Canonical Extended JSON.
    filter: Option<String>,
    time_field: Option<String>,
    time_format: TimeFormat,
    is_archived: bool,
    fields: Option<Vec<String>>,
    references: Vec<Reference>,
}

/// The terms under which a collection may be deleted from. They outlive the policies that set them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub namespace: Namespace,
    pub terms: Vec<Terms>,
}

pub enum Ruling {
    /// With the grant to store.
    Allowed(Grant),
    /// With what changed, and the grant that approving would store.
    NeedsApproval(Vec<String>, Grant),
}

impl Terms {
    fn of(policy: &Policy) -> Self {
        Self {
            policy: policy.name.clone(),
            patterns: policy.collections.iter().map(ToString::to_string).collect(),
            retain_millis: policy.retain.and_then(|retain| retain.as_millis().try_into().ok()).unwrap_or(i64::MAX),
            filter: policy.filter.as_ref().map(Filter::canonical),
            time_field: policy.time_field.clone(),
            time_format: policy.time_format,
            is_archived: policy.store().is_some(),
            fields: policy.fields.clone(),
            references: policy.references.clone(),
        }
    }

    fn filter(&self) -> Option<Filter> {
        Filter::parse(self.filter.as_deref().unwrap_or("{}")).ok()
    }

    fn names(&self, namespace: &Namespace) -> bool {
        self.patterns.iter().any(|pattern| pattern.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(namespace)))
    }

    fn may_overlap(&self, other: &Self) -> bool {
        !self.filter().zip(other.filter()).is_some_and(|(a, b)| Filter::are_disjoint(a.query(), b.query()))
    }

    /// These terms, as the ones that `heir` is judged by.
    fn left_to(&self, heir: &Self) -> Self {
        let is_part =
            heir.filter().zip(self.filter()).is_some_and(|(new, old)| Filter::implies(new.query(), old.query()));
        Self { policy: heir.policy.clone(), filter: if is_part { heir } else { self }.filter.clone(), ..self.clone() }
    }

    /// The ways in which `new` deletes more.
    fn exceeded_by(&self, new: &Self) -> Vec<String> {
        let retain = |terms: &Self| format_duration(Duration::from_millis(terms.retain_millis.unsigned_abs()));
        let query = |terms: &Self| terms.filter().map(|filter| filter.query().clone());
        let is_narrower = |(new, old): (Document, Document)| Filter::implies(&new, &old);
        let keeps_fields = new
            .fields
            .as_ref()
            .is_none_or(|new| self.fields.as_ref().is_some_and(|old| old.iter().all(|field| new.contains(field))));
        let changes = [
            (
                new.retain_millis < self.retain_millis,
                format!("retain is shorter: {} in place of {}", retain(new), retain(self)),
            ),
            (!query(new).zip(query(self)).is_some_and(is_narrower), "the filter is wider, or different".into()),
            (new.time_field != self.time_field, "time_field is different".into()),
            (new.time_format != self.time_format, "time_format is different".into()),
            (self.is_archived && !new.is_archived, "the archive is removed".into()),
            (self.is_archived && !keeps_fields, "fewer fields are archived".into()),
            (
                !self.references.iter().all(|reference| new.references.contains(reference)),
                "keep_if_referenced keeps less".into(),
            ),
        ];
        changes.into_iter().filter_map(|(applies, change)| applies.then_some(change)).collect()
    }
}

/// Judges by what was granted on the collections, not by the policy's name, so that renaming changes nothing.
pub fn rule_on(config: &Config, policy: &Policy, namespace: &Namespace, grants: &[Grant]) -> Ruling {
    let new = Terms::of(policy);
    let is_anothers = |old: &Terms, on: &Namespace| {
        old.policy != policy.name && assign(config, on).policies.iter().any(|other| other.name == old.policy)
    };
    let is_forerunner = |old: &Terms, on: &Namespace| old.may_overlap(&new) || !is_anothers(old, on);
    let here: Vec<&Terms> =
        grants.iter().filter(|grant| grant.namespace == *namespace).flat_map(|grant| &grant.terms).collect();
    let mut forerunners: Vec<&Terms> = here.iter().copied().filter(|old| is_forerunner(old, namespace)).collect();
    let is_new_here = forerunners.is_empty();
    if is_new_here {
        let elsewhere = grants.iter().filter(|grant| grant.namespace != *namespace && policy.covers(&grant.namespace));
        forerunners =
            elsewhere.flat_map(|grant| grant.terms.iter().filter(|old| is_forerunner(old, &grant.namespace))).collect();
    }
    let mut closest: Option<(Vec<String>, &Terms)> = None;
    for old in forerunners {
        let mut changes = old.exceeded_by(&new);
        if is_new_here && !old.names(namespace) {
            changes.push("`collections` is wider, and now reaches this collection".into());
        }
        if closest.as_ref().is_none_or(|(fewest, _)| changes.len() < fewest.len()) {
            closest = Some((changes, old));
        }
        if closest.as_ref().is_some_and(|(changes, _)| changes.is_empty()) {
            break;
        }
    }
    let grant = |terms: Terms| {
        let (others, replaced): (Vec<&Terms>, Vec<&Terms>) = here.iter().partition(|old| is_anothers(old, namespace));
        // A neighbour that was renamed or split off has no terms yet, and must still find those that it follows.
        let is_heir = |other: &Terms| other.policy != policy.name && here.iter().all(|old| old.policy != other.policy);
        let neighbours = assign(config, namespace).policies.into_iter().filter(|other| other.expiry == Expiry::Managed);
        let mut inherited = Vec::new();
        for heir in neighbours.map(|other| Terms::of(&other)).filter(is_heir) {
            let followed = replaced.iter().filter(|old| old.may_overlap(&heir) || !old.may_overlap(&terms));
            inherited.extend(followed.map(|old| old.left_to(&heir)));
        }
        let mut terms: Vec<Terms> = others.into_iter().cloned().chain(inherited).chain([terms]).collect();
        terms.sort_by(|a, b| a.policy.cmp(&b.policy));
        Grant { namespace: namespace.clone(), terms }
    };
    match closest {
        Some((changes, _)) if !changes.is_empty() => Ruling::NeedsApproval(changes, grant(new)),
        // Wider patterns are recorded only by an approval, or the old collections would vouch for the new ones.
        Some((_, old)) => Ruling::Allowed(grant(Terms { patterns: old.patterns.clone(), ..new })),
        None => Ruling::Allowed(grant(new)),
    }
}
