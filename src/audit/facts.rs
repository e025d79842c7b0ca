//! What the rules are given.

use std::collections::{BTreeMap, BTreeSet};

use super::{AuditedCollection, CountPlan, CountReason, Finding, RecordedState};
use crate::{
    model::Namespace,
    mongo::{
        MongoError,
        connect::Server,
        read::observe::{Count, EmptyFilter, Monitor, OrphanedChunks, SeriesStats, Shard, Storage, TimeTally},
    },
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

/// A collection and what was counted in it.
#[derive(Clone, Debug)]
pub struct Facts {
    pub audited: AuditedCollection,
    pub storage: Option<Storage>,
    pub tallies: Vec<(CountPlan, TimeTally)>,
    /// The bytes that a GridFS files collection with a TTL lists.
    pub gridfs_length: Option<u64>,
    /// Of the chunks of a GridFS bucket.
    pub orphans: Option<OrphanedChunks>,
    /// The partial TTL indexes that hold no document.
    pub empty_filters: Vec<EmptyFilter>,
    pub do_pre_images_expire: bool,
    /// Fields of `children` that have no index, and that none of its documents was found to have.
    pub absent_links: Vec<String>,
    pub series: Option<SeriesStats>,
    /// What stopped the inspection. The other fields hold what was seen until then.
    pub failure: Option<MongoError>,
    pub are_indexes_known: bool,
}

impl Facts {
    pub fn new(audited: AuditedCollection) -> Self {
        Self {
            audited,
            storage: None,
            tallies: Vec::new(),
            gridfs_length: None,
            orphans: None,
            empty_filters: Vec::new(),
            do_pre_images_expire: false,
            absent_links: Vec::new(),
            series: None,
            failure: None,
            are_indexes_known: false,
        }
    }

    /// The tallies that findings are drawn from, and that looked at every kind of value.
    pub(super) fn surveyed(&self) -> impl Iterator<Item = &(CountPlan, TimeTally)> {
        let whole = self.tallies.iter().filter(|(plan, _)| !plan.probe.is_early_only);
        whole.filter(|(plan, _)| matches!(plan.reason, CountReason::Policy(_) | CountReason::Ttl(_)))
    }

    /// The tallies that add up to the collection's totals. With only an inert TTL, that is what it was meant to do.
    pub(super) fn counted(&self) -> impl Iterator<Item = &(CountPlan, TimeTally)> {
        let has_shares = self.tallies.iter().any(|(plan, _)| matches!(plan.reason, CountReason::Share));
        self.tallies.iter().filter(move |(plan, _)| match plan.reason {
            CountReason::Policy(_) | CountReason::Share => true,
            CountReason::Ttl(_) => !has_shares,
            CountReason::Proposed(_) => self.tallies.len() == 1,
            CountReason::Held | CountReason::Uncovered => false,
        })
    }

    /// Those of [`Self::counted`] that looked at every kind of value.
    pub(super) fn totalled(&self) -> impl Iterator<Item = &(CountPlan, TimeTally)> {
        self.counted().filter(|(plan, _)| !plan.probe.is_early_only)
    }

    /// `None` if the policy's documents were not counted.
    pub(super) fn tally_of(&self, policy: &str) -> Option<&TimeTally> {
        let own = self.tallies.iter().find(|(plan, _)| plan.policy().is_some_and(|own| own.name == policy));
        own.map(|(_, tally)| tally)
    }

    pub(super) fn past_retention(&self, policy: &str) -> Option<Count> {
        Some(self.tally_of(policy)?.overdue.size)
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &TimeTally> {
        self.tallies.iter().filter(|(plan, _)| matches!(plan.reason, CountReason::Held)).map(|(_, tally)| tally)
    }
}
