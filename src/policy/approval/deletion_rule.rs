//! The parts of a policy that decide what a collection loses.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Filter, Link, Links, Namespace, Pattern, Period, Placeholders, TimeFormats},
    policy::{KeepLast, Policy, Reference, RetainBy},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeletionRule {
    pub(super) policy: String,
    /// The collections that the policy was allowed to reach.
    pub(super) patterns: Vec<String>,
    #[serde(flatten)]
    retain: Period,
    /// Canonical Extended JSON.
    pub(super) filter: Option<String>,
    time_field: Option<String>,
    time_format: TimeFormats,
    is_archived: bool,
    fields: Option<Vec<String>>,
    references: Vec<Reference>,
    #[serde(default)]
    deletes_placeholders: bool,
    /// The UUID that each referring collection had.
    #[serde(default)]
    referrers: Vec<(Namespace, String)>,
    /// It was approved for this collection alone.
    #[serde(default)]
    pub(super) is_local: bool,
    #[serde(default, skip_serializing_if = "Links::is_empty")]
    children: Links,
    #[serde(default, skip_serializing_if = "Links::is_empty")]
    other_parents: Links,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retain_by: Option<RetainBy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keep_last: Option<KeepLast>,
}

/// The rules under which a collection may be deleted from. They outlive the policies that set them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approved {
    pub namespace: Namespace,
    #[serde(rename = "terms")]
    pub rules: Vec<DeletionRule>,
}

/// A collection in `keep_if_referenced`, as it is now. A view stands for the collection that it reads.
#[derive(Clone, Debug, PartialEq)]
pub struct ReferrerState {
    pub namespace: Namespace,
    pub uuid: String,
    pub is_empty: bool,
}

/// `None` if the stored text cannot be read.
pub(super) fn stored_filter(text: Option<&str>) -> Option<Filter> {
    Filter::parse(text.unwrap_or("{}")).ok()
}

pub(super) fn may_overlap(a: Option<&str>, b: Option<&str>) -> bool {
    !stored_filter(a).zip(stored_filter(b)).is_some_and(|(a, b)| Filter::are_disjoint(a.query(), b.query()))
}

impl DeletionRule {
    pub(super) fn of(policy: &Policy, referrers: &[ReferrerState]) -> Self {
        let own =
            referrers.iter().filter(|one| policy.references().iter().any(|named| named.collection == one.namespace));
        Self {
            policy: policy.name.clone(),
            patterns: policy.collections.iter().map(ToString::to_string).collect(),
            retain: policy.retain().cloned().unwrap_or(Duration::MAX.into()),
            retain_by: policy.retain_by.clone(),
            keep_last: policy.keep_last.clone(),
            filter: policy.filter.as_ref().map(Filter::canonical),
            time_field: policy.time_field.clone(),
            time_format: policy.time_formats,
            is_archived: policy.store().is_some(),
            fields: policy.fields().map(<[_]>::to_vec),
            references: policy.references().to_vec(),
            is_local: false,
            children: policy.children.links.clone(),
            other_parents: policy.children.other_parents.clone(),
            deletes_placeholders: policy.placeholders == Placeholders::Real,
            referrers: own.map(|one| (one.namespace.clone(), one.uuid.clone())).collect(),
        }
    }

    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        may_overlap(self.filter.as_deref(), other.filter.as_deref())
    }

    pub(super) fn reaches(&self, namespace: &Namespace) -> bool {
        self.patterns.iter().any(|text| Pattern::text_matches(text, namespace))
    }

    /// A referring collection that is missing now must not pass for new when it comes back.
    pub(super) fn remember_referrers_of(&mut self, old: &Self) {
        let is_missing = |(name, _): &&(Namespace, String)| self.referrers.iter().all(|(listed, _)| listed != name);
        let is_named = |(name, _): &&(Namespace, String)| self.references.iter().any(|one| one.collection == *name);
        let missing: Vec<_> = old.referrers.iter().filter(is_missing).filter(is_named).cloned().collect();
        self.referrers.extend(missing);
    }

    /// This rule, for the part of its documents that `heir` covers.
    pub(super) fn left_to(&self, heir: Self) -> Self {
        Self { policy: heir.policy, filter: heir.filter, ..self.clone() }
    }

    pub(super) fn outlasts(&self, new: &Self) -> bool {
        new.retain.ever_ends_before(&self.retain)
    }

    pub(super) fn covers(&self, new: &Self) -> bool {
        let filters = stored_filter(new.filter.as_deref()).zip(stored_filter(self.filter.as_deref()));
        filters.is_some_and(|(new, old)| Filter::implies(new.query(), old.query()))
    }

    /// The ways in which `new` deletes more.
    pub(super) fn exceeded_by(&self, new: &Self) -> Vec<String> {
        let mut changes = self.exceeded_within_filter_by(new);
        changes.extend((!self.covers(new)).then(|| "the filter is wider, or different".into()));
        changes
    }

    /// The same, among the documents that both cover.
    pub(super) fn exceeded_within_filter_by(&self, new: &Self) -> Vec<String> {
        let has_all =
            |new: &Vec<_>| self.fields.as_ref().is_some_and(|old| old.iter().all(|field| new.contains(field)));
        let keeps_fields = new.fields.as_ref().is_none_or(has_all);
        let changes = [
            (self.outlasts(new), format!("retain is shorter: {} in place of {}", new.retain, self.retain)),
            (new.time_field != self.time_field, "time_field is different".into()),
            (!self.time_format.includes(new.time_format), "time_format is different".into()),
            (self.is_archived && !new.is_archived, "the archive is removed".into()),
            (self.is_archived && !keeps_fields, "fewer fields are archived".into()),
            (!self.references.iter().all(|old| new.references.contains(old)), "keep_if_referenced keeps less".into()),
            (new.deletes_placeholders && !self.deletes_placeholders, "placeholder dates now count as real".into()),
        ];
        let is_recreated = |(name, uuid): &&(Namespace, String)| {
            self.referrers.iter().any(|(old_name, old_uuid)| old_name == name && old_uuid != uuid)
        };
        let recreated = new.referrers.iter().filter(is_recreated).map(|(name, _)| name.escaped());
        let recreated =
            recreated.map(|name| format!("{name} was re-created, and may not hold all of its references yet"));
        let changes = changes.into_iter().filter_map(|(applies, change)| applies.then_some(change));
        let of_tenants = self.retain_by.as_ref().and_then(|old| old.exceeded_by(new.retain_by.as_ref()));
        let of_groups = self.keep_last.as_ref().and_then(|old| old.exceeded_by(new.keep_last.as_ref()));
        changes.chain(of_tenants).chain(of_groups).chain(recreated).chain(self.more_children_in(new)).collect()
    }

    fn more_children_in(&self, new: &Self) -> Vec<String> {
        let added = new.children.0.difference(&self.children.0).filter(|link| !link.leads_to_chunks());
        let added = added.map(|link| format!("`children` now has {}, by `{}`", link.child.escaped(), link.tie()));
        let is_lost = |link: &&Link| {
            new.children.up_from(&link.child).next().is_some()
                && !new.children.0.contains(link)
                && !new.other_parents.0.contains(link)
        };
        let lost = self.children.iter().chain(self.other_parents.iter()).filter(is_lost).map(|link| {
            format!(
                "{} no longer keeps its children in {} by `{}`",
                link.parent.escaped(),
                link.child.escaped(),
                link.tie()
            )
        });
        // Its documents would stay behind for good, and a hold on them would no longer keep their parents.
        let is_dropped = |link: &&Link| !link.leads_to_chunks() && new.children.up_from(&link.child).next().is_none();
        let dropped = self.children.iter().filter(is_dropped);
        let dropped = dropped
            .map(|link| format!("`children` no longer has {}, whose documents would stay", link.child.escaped()));
        added.chain(lost).chain(dropped).collect()
    }

    /// Why this rule needs approval even as a collection's first: a mistake in it could not be undone.
    pub(super) fn risks(&self, referrers: &[ReferrerState]) -> Vec<String> {
        let copy = match (self.is_archived, &self.fields) {
            (false, _) => Some("it deletes with no copy".to_owned()),
            (true, Some(_)) => Some("it archives only some fields".to_owned()),
            (true, None) => None,
        };
        let is_its_own = |one: &&ReferrerState| self.referrers.iter().any(|(name, _)| *name == one.namespace);
        let empty = referrers.iter().filter(is_its_own).filter(|one| one.is_empty);
        let empty =
            empty.map(|one| format!("{} is empty, so keep_if_referenced keeps nothing", one.namespace.escaped()));
        copy.into_iter().chain(empty).collect()
    }
}
