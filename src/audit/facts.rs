//! What the rules are given.

use std::collections::{BTreeMap, BTreeSet};

use bson::Document;

use super::{
    finding::{Finding, Severity},
    watch::{CountPlan, CountReason},
};
use crate::{
    model::{Namespace, TimeRange},
    mongo::{
        MongoError,
        catalog::{Collection, Index, PARKED_TTL, Spread, Ttl},
        connect::Server,
        read::observe::Shard,
        read::observe::{Count, Monitor, SeriesStats, Storage, TimeTally},
    },
    policy::{Assignment, Code, Policy},
};

/// What the control database knows.
#[derive(Clone, Debug, Default)]
pub struct ControlFacts {
    /// These join the report before it is waived and sorted.
    pub findings: Vec<Finding>,
    pub collections: BTreeMap<Namespace, RecordedState>,
    /// These match no collection, and a policy has them for the batches that were archived before a rename.
    pub former_names: BTreeSet<Namespace>,
}

#[derive(Clone, Debug, Default)]
pub struct RecordedState {
    /// The TTLs that our own brake has parked or lengthened, as they were before.
    pub braked: Vec<Ttl>,
    /// The queries of legal holds. Their matches are not overdue.
    pub kept: Vec<Document>,
    pub archived: Option<TimeRange>,
}

/// All that one audit saw.
pub struct Observation {
    pub server: Server,
    pub monitor: Result<Monitor, MongoError>,
    /// Empty unless the server is a `mongos`.
    pub shards: Result<Vec<Shard>, MongoError>,
    pub collections: Vec<Facts>,
    /// Databases whose collections could not be listed. `None` stands for the list of databases itself.
    pub unlisted: Vec<(Option<String>, MongoError)>,
}

/// A collection as the catalogue and the policy file describe it.
#[derive(Clone, Debug)]
pub struct AuditedCollection {
    pub server: Server,
    pub collection: Collection,
    pub indexes: Vec<Index>,
    pub spread: Spread,
    pub assignment: Assignment,
    pub known: RecordedState,
}

/// A collection and what was counted in it.
#[derive(Clone, Debug)]
pub struct Facts {
    pub subject: AuditedCollection,
    pub storage: Option<Storage>,
    pub tallies: Vec<(CountPlan, TimeTally)>,
    /// The bytes that a GridFS files collection with a TTL lists.
    pub gridfs_length: Option<u64>,
    pub series: Option<SeriesStats>,
    /// What stopped the inspection. The other fields hold what was seen until then.
    pub failure: Option<MongoError>,
    pub are_indexes_known: bool,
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
            let off = self.known.braked.iter().find(|original| original.index.is_none());
            ttls.extend(off.map(|original| Ttl { after: PARKED_TTL, ..original.clone() }));
        }
        ttls
    }

    /// The same, as they would be without our brake.
    pub fn unbraked_ttls(&self) -> Vec<Ttl> {
        let original = |ttl: Ttl| match self.known.braked.iter().find(|original| original.index == ttl.index) {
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
            || Index::for_time(&self.indexes, field, &policy.query()).is_some()
    }

    /// An index that would serve for that, if it were not hidden.
    pub(super) fn hidden_time_index(&self, policy: &Policy, field: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| {
            let mut visible = (*index).clone();
            visible.0.remove("hidden").is_some() && Index::for_time(&[visible], field, &policy.query()).is_some()
        })
    }

    /// Whether there is a policy or anything that is meant as a TTL.
    pub fn is_audited(&self) -> bool {
        !self.assignment.policies.is_empty() || !self.ttls().is_empty() || !self.inert_ttls().is_empty()
    }

    pub(super) fn finding(
        &self,
        code: Code,
        severity: Severity,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Finding {
        Finding::new(code, severity, Some(self.namespace().clone()), message, fix)
    }
}

impl Facts {
    pub fn new(subject: AuditedCollection) -> Self {
        Self {
            subject,
            storage: None,
            tallies: Vec::new(),
            gridfs_length: None,
            series: None,
            failure: None,
            are_indexes_known: false,
        }
    }

    /// The tallies that findings are drawn from.
    pub(super) fn judged(&self) -> impl Iterator<Item = &(CountPlan, TimeTally)> {
        self.tallies.iter().filter(|(watch, _)| matches!(watch.reason, CountReason::Policy(_) | CountReason::Ttl(_)))
    }

    /// The tallies that add up to the collection's totals. With only an inert TTL, that is what it was meant to do.
    pub(super) fn counted(&self) -> impl Iterator<Item = &(CountPlan, TimeTally)> {
        let has_shares = self.tallies.iter().any(|(watch, _)| matches!(watch.reason, CountReason::Share));
        self.tallies.iter().filter(move |(watch, _)| match watch.reason {
            CountReason::Policy(_) | CountReason::Share => true,
            CountReason::Ttl(_) => !has_shares,
            CountReason::Proposed(_) => self.tallies.len() == 1,
            CountReason::Held => false,
        })
    }

    /// `None` if the policy's documents were not counted.
    pub(super) fn past_retention(&self, policy: &str) -> Option<Count> {
        let own = self.tallies.iter().find(|(watch, _)| watch.policy().is_some_and(|own| own.name == policy));
        own.map(|(_, tally)| tally.overdue.size)
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &TimeTally> {
        self.tallies.iter().filter(|(watch, _)| matches!(watch.reason, CountReason::Held)).map(|(_, tally)| tally)
    }
}
