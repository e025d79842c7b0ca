//! A collection as the audit knows it before any document is counted.

use std::sync::Arc;

use bson::Document;
use itertools::Itertools;

use super::{Finding, Inert, Severity, inert};
use crate::{
    model::{Filter, Namespace, TimeField, TimeRange},
    mongo::{
        catalog::{Collection, Index, Kind, PARKED_TTL, Spread, TimeIndex, Ttl},
        connect::Server,
        read::{
            groups::{group_index_key, has_group_index},
            has_lookup_index,
        },
    },
    policy::{Assignment, Code, Expiry, Policy},
};

/// What the control database holds about one collection.
#[derive(Clone, Debug, Default)]
pub struct RecordedState {
    /// The TTLs that our own brake has parked or lengthened, as they were before.
    pub braked: Vec<Ttl>,
    /// The queries of legal holds. Their matches are not overdue.
    pub holds: Vec<Document>,
    /// A hold is on one of its children, and keeps whole families.
    pub has_held_children: bool,
    pub archived: Option<TimeRange>,
}

/// A collection as the catalogue and the policy file describe it.
#[derive(Clone, Debug)]
pub struct AuditedCollection {
    pub server: Server,
    pub collection: Collection,
    pub indexes: Vec<Index>,
    pub spread: Spread,
    pub assignment: Assignment,
    pub recorded: RecordedState,
}

impl AuditedCollection {
    pub fn namespace(&self) -> &Namespace {
        &self.collection.namespace
    }

    /// The TTLs that the server acts on, as they are now, each at its shortest on any shard.
    pub fn ttls(&self) -> Vec<Ttl> {
        let mut ttls = self.spread.shortest(self.collection.working_ttls(&self.indexes, self.server.version));
        // The brake parks a time series by switching its expiry off.
        if ttls.iter().all(|ttl| ttl.index.is_some()) {
            let off = self.recorded.braked.iter().find(|original| original.index.is_none());
            ttls.extend(off.map(|original| Ttl { after: PARKED_TTL, ..original.clone() }));
        }
        ttls
    }

    /// The same, as they would be without our brake.
    pub fn unbraked_ttls(&self) -> Vec<Ttl> {
        let original = |ttl: Ttl| match self.recorded.braked.iter().find(|original| original.index == ttl.index) {
            Some(original) => Ttl { after: original.after, ..ttl },
            None => ttl,
        };
        self.ttls().into_iter().map(original).collect()
    }

    /// Those of [`Self::ttls`] that are neither switched off nor parked by the brake.
    pub(super) fn active_ttls(&self) -> Vec<Ttl> {
        self.ttls().into_iter().filter(|ttl| !ttl.is_parked()).collect()
    }

    /// Whether the policy's documents can be read in the order of `field`.
    pub(super) fn has_time_index(&self, policy: &Policy, field: &str) -> bool {
        self.collection.own_time_field() == Some(field)
            || TimeIndex::best(&self.indexes, field, &policy.query(), self.collection.collation()).is_some()
    }

    /// The fields by which families are looked up here and that have no index, each with a policy that needs it.
    pub fn unindexed_links(&self) -> Vec<(&Policy, String)> {
        let links = self.assignment.links_at(self.namespace()).into_iter();
        let fields =
            links.map(|(policy, link)| (policy, if link.child == *self.namespace() { link.field } else { link.key }));
        fields
            .filter(|(_, field)| !has_lookup_index(&self.indexes, field))
            .unique_by(|(_, field)| field.clone())
            .collect()
    }

    /// The index that `keep_last` needs here and lacks.
    pub(super) fn missing_group_index(&self, policy: &Policy) -> Option<Document> {
        let (rule, time) = (policy.keep_last.as_ref()?, self.time_of(policy)?);
        (!has_group_index(rule, &time.path, &self.collection, &self.indexes)).then(|| group_index_key(rule, &time.path))
    }

    /// The name and filter of each partial TTL index that runs, and can be read.
    pub fn partial_ttls(&self) -> Vec<(String, Document)> {
        let is_visible = |name: &String| self.indexes.iter().any(|index| index.name() == name && !index.flag("hidden"));
        let is_readable =
            |ttl: &Ttl| self.collection.kind != Kind::TimeSeries && self.spread.uneven_index(ttl).is_none();
        let partial = self.active_ttls().into_iter().filter(|ttl| !ttl.filter.is_empty() && is_readable(ttl));
        partial.filter_map(|ttl| Some((ttl.index.filter(is_visible)?, ttl.filter))).collect()
    }

    pub fn keeps_pre_images_of_deletes(&self) -> bool {
        let mut policies = self.assignment.policies.iter().chain(&self.assignment.parents);
        self.collection.keeps_pre_images()
            && (!self.active_ttls().is_empty() || policies.any(|one| one.deletes() || one.expiry() == Expiry::External))
    }

    pub(super) fn is_refused_gridfs(&self, policy: &Policy) -> bool {
        self.collection.is_gridfs && policy.has_work() && !policy.takes_bucket(self.namespace())
    }

    /// An index that would serve for that, if it were not hidden.
    pub(super) fn hidden_time_index(&self, policy: &Policy, field: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| {
            let mut visible = (*index).clone();
            visible.0.remove("hidden").is_some()
                && TimeIndex::best(&[visible], field, &policy.query(), self.collection.collation()).is_some()
        })
    }

    pub(super) fn inert_ttls(&self) -> Vec<Inert> {
        let working = self.ttls();
        let is_working = |index: &Index| working.iter().any(|ttl| ttl.index.as_deref() == Some(index.name()));
        let others = self.indexes.iter().filter(|index| !index.is_clustered() && !is_working(index));
        others.filter_map(|index| inert(index, self.collection.kind)).collect()
    }

    pub(super) fn time_of(&self, policy: &Policy) -> Option<TimeField> {
        policy.time(self.collection.own_time_field())
    }

    /// The policies with documents that `ttl` may remove.
    pub(super) fn policies_reached(&self, ttl: &Ttl) -> Vec<&Policy> {
        let policies = self.assignment.policies.iter().map(Arc::as_ref);
        policies.filter(|policy| !Filter::are_disjoint(&policy.query(), &ttl.filter)).collect()
    }

    /// Whether there is a policy or anything that is meant as a TTL.
    pub fn is_audited(&self) -> bool {
        !self.assignment.policies.is_empty() || !self.ttls().is_empty() || !self.inert_ttls().is_empty()
    }

    pub fn finding(&self, code: Code, severity: Severity, message: impl ToString, fix: impl ToString) -> Finding {
        Finding::new(code, severity, Some(self.namespace().clone()), message, fix)
    }
}
