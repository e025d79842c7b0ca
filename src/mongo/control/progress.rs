//! Checkpoints. A checkpoint only saves work: without one, a pass starts over.

use std::collections::{BTreeMap, BTreeSet};

use bson::doc;
use serde::{Deserialize, Serialize};

use super::database::{Control, id};
use crate::{
    model::{Moment, Namespace, TimeRange},
    mongo::{connect::MongoError, read::ClusterTime},
    policy::Policy,
};

const PROGRESS: &str = "progress";
/// The paths share one document of at most 16 MiB with the checkpoints.
const MOST_DAMAGED: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub namespace: Namespace,
    pub policy: String,
    /// A digest of what the checkpoints depend on: the archive's place, collection UUID, time field, filter and fields.
    pub scope: String,
    pub archive_id: Option<String>,
    /// Every document before this time was exported when the cursor passed it.
    pub exported_through: Option<Moment>,
    /// The times of all that has been exported.
    pub archived: Option<TimeRange>,
    /// For each TTL, how far its last reconciliation has got.
    pub reconciled: Vec<(String, Moment)>,
    /// What is left of the sweep's round.
    pub unswept: Option<TimeRange>,
    /// Where an unfinished round of deletion goes on.
    pub deleting_from: Option<Moment>,
    /// When each kind of pass last wrote a batch. With one time for all, the first to run would keep the rest waiting.
    pub last_batch_at: Option<Moment>,
    pub last_expiry_batch_at: Option<Moment>,
    pub last_sweep_batch_at: Option<Moment>,
    pub last_quarantine_at: Option<Moment>,
    /// When the archived documents were last looked for, what had expired by then, and where the round has got to.
    pub departures_at: Option<Moment>,
    pub departures_through: Option<Moment>,
    pub departures_after: Option<String>,
    /// When that round began, and the one before it.
    #[serde(default)]
    pub departures_rounds: [Option<Moment>; 2],
    /// Whether the folder is on record as holding what a TTL removes.
    #[serde(default, rename = "is_anchored")]
    pub is_bound: bool,
    /// The receipts before this have been folded.
    pub folded_before: Option<Moment>,
    /// Sweeps that are left out, since the last one read several times its share.
    #[serde(default)]
    pub sweeps_owed: u64,
    pub recheck: Recheck,
    #[serde(default)]
    pub missing: Missing,
    /// Why deletion waited in the last turn, so that it is logged once.
    pub waiting: Option<String>,
    /// `None` where there is no TTL, or no change stream.
    pub changes: Option<ChangesRead>,
    /// The TTLs of the last turn, each as its index and field.
    pub known_ttls: Option<Vec<(Option<String>, String)>>,
}

/// How far the collection's change stream has been read for late writes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangesRead {
    pub collection_uuid: bson::Uuid,
    /// Every write before this is dealt with.
    pub through: ClusterTime,
    /// No live document had an earlier time then.
    pub oldest: Moment,
}

/// The daemon's round over old batches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recheck {
    pub at: Option<Moment>,
    /// The start and name of the last batch that was read.
    pub after: Option<(Moment, String)>,
    /// The paths that failed in this round, and in the one before.
    pub damaged: BTreeSet<String>,
    pub damaged_before: BTreeSet<String>,
}

impl Recheck {
    pub fn note_damaged(&mut self, path: String) {
        if self.damaged.len() < MOST_DAMAGED {
            self.damaged.insert(path);
        }
    }
}

/// The batches whose data has gone from the archive, as listings last showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Missing {
    /// The position of the time folder that is listed next.
    pub next: usize,
    /// How many, for each time folder that lacks any.
    pub by_folder: BTreeMap<String, usize>,
    /// One went before the index knew of it.
    pub has_unindexed: bool,
}

impl Progress {
    /// What the archive of `policy` is known to lack. `None` too if this is another policy's progress.
    pub fn loss(&self, policy: &Policy) -> Option<String> {
        let archive = &policy.store().filter(|_| policy.name == self.policy)?.name;
        let count = self.missing.by_folder.values().sum::<usize>() + usize::from(self.missing.has_unindexed);
        let batches = if count == 1 { "batch" } else { "batches" };
        (count > 0).then(|| format!("the archive `{archive}` is missing at least {count} {batches} as of the last run"))
    }

    pub fn fresh(namespace: &Namespace, policy: &str, scope: &str) -> Self {
        Self { namespace: namespace.clone(), policy: policy.to_owned(), scope: scope.to_owned(), ..Self::default() }
    }
}

impl Control {
    /// What is recorded under `scope`, or a fresh start.
    pub async fn progress(&self, namespace: &Namespace, policy: &str, scope: &str) -> Result<Progress, MongoError> {
        let stored = self.get::<Progress>(PROGRESS, id(namespace, policy)).await?;
        Ok(stored.filter(|stored| stored.scope == scope).unwrap_or_else(|| Progress::fresh(namespace, policy, scope)))
    }

    /// The furthest that a policy with such a name has read, whatever it covered.
    pub async fn changes_read(
        &self,
        namespace: &Namespace,
        uuid: bson::Uuid,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<ChangesRead>, MongoError> {
        let stored: Vec<Progress> = self.all(PROGRESS, doc! { "namespace": namespace.to_string() }).await?;
        let reads =
            stored.into_iter().filter(|progress| is_wanted(&progress.policy)).filter_map(|progress| progress.changes);
        Ok(reads.filter(|read| read.collection_uuid == uuid).max_by_key(|read| read.through))
    }

    pub async fn all_progress(&self) -> Result<Vec<Progress>, MongoError> {
        self.all(PROGRESS, doc! {}).await
    }

    pub async fn save_progress(&self, progress: &Progress) -> Result<(), MongoError> {
        self.put(PROGRESS, id(&progress.namespace, &progress.policy), progress).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_that_is_damaged_throughout_leaves_room_for_the_checkpoints() {
        let mut progress = Progress::fresh(&Namespace::new("a", "b"), "policy", "scope");
        (0..20_000).for_each(|number| progress.recheck.note_damaged(format!("{number:0500}")));
        progress.recheck.damaged_before = progress.recheck.damaged.clone();
        assert_eq!(progress.recheck.damaged.len(), MOST_DAMAGED);
        assert!(bson::serialize_to_vec(&progress).unwrap().len() < 16 << 20);
    }
}
