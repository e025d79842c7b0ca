//! Running totals for one collection, which a scrape reads while the work goes on.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use bson::oid::ObjectId;

use crate::{
    archive::Manifest,
    model::Namespace,
    mongo::{connect::locked, control::Recheck},
    policy::Policy,
};

/// Bounds the memory that a hold on a whole time series costs.
const MOST_NAMED_BUCKETS: usize = 100_000;

#[derive(Debug, Default)]
pub struct Total(AtomicU64);

impl Total {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub archived: Total,
    pub archived_bytes: Total,
    pub deleted: Total,
    /// Before compression, and with the children that went in the same transaction.
    pub deleted_bytes: Total,
    /// Documents that changed between export and delete.
    pub skipped: Total,
    pub rechecked_batches: Total,
    pub failures: Total,
    by_policy: Mutex<BTreeMap<String, FoundByPolicy>>,
    children: Mutex<BTreeMap<Namespace, Arc<Tally>>>,
}

/// What one policy's last rounds found.
#[derive(Debug, Default)]
struct FoundByPolicy {
    kept_buckets: KeptBuckets,
    /// The archive's place and the path, so that policies that share an archive count a batch once.
    damaged: BTreeSet<(String, String)>,
}

/// By name, so that policies that share a bucket count it once.
#[derive(Debug, Default)]
pub struct KeptBuckets {
    named: Vec<ObjectId>,
    further: u64,
}

impl KeptBuckets {
    pub fn add(&mut self, id: ObjectId) {
        if self.named.len() < MOST_NAMED_BUCKETS {
            self.named.push(id);
        } else {
            self.further += 1;
        }
    }
}

impl Tally {
    /// For the children that this collection's documents have in `namespace`.
    pub fn of_children(&self, namespace: &Namespace) -> Arc<Self> {
        locked(&self.children).entry(namespace.clone()).or_default().clone()
    }

    pub fn children(&self) -> BTreeMap<Namespace, Arc<Self>> {
        locked(&self.children).clone()
    }

    pub fn count_batch(&self, manifest: &Manifest) {
        self.archived.add(manifest.count);
        self.archived_bytes.add(manifest.size);
    }

    /// In each policy's last round of deletion: buckets that stayed whole for the sake of some of their measurements.
    pub fn kept_buckets(&self) -> u64 {
        let by_policy = self.by_policy();
        let kept = by_policy.values().map(|found| &found.kept_buckets);
        let named: BTreeSet<&ObjectId> = kept.clone().flat_map(|kept| &kept.named).collect();
        named.len() as u64 + kept.map(|kept| kept.further).sum::<u64>()
    }

    /// As the last round over each archive found them.
    pub fn damaged_batches(&self) -> u64 {
        let own = self.by_policy().values().flat_map(|found| &found.damaged).collect::<BTreeSet<_>>().len() as u64;
        own + self.children().values().map(|child| child.damaged_batches()).sum::<u64>()
    }

    pub fn set_kept_buckets(&self, policy: &Policy, kept: KeptBuckets) {
        self.by_policy().entry(policy.name.clone()).or_default().kept_buckets = kept;
    }

    pub fn set_damaged(&self, policy: &Policy, recheck: &Recheck) {
        let place = policy.store().map(|archive| archive.location.to_string()).unwrap_or_default();
        let damaged = recheck.damaged.union(&recheck.damaged_before).map(|path| (place.clone(), path.clone()));
        self.by_policy().entry(policy.name.clone()).or_default().damaged = damaged.collect();
    }

    /// Forgets the policies that a reload has taken away.
    pub fn keep_only(&self, is_at_work: &dyn Fn(&str) -> bool) {
        self.children().values().for_each(|child| child.keep_only(is_at_work));
        self.by_policy().retain(|policy, _| is_at_work(policy));
    }

    fn by_policy(&self) -> MutexGuard<'_, BTreeMap<String, FoundByPolicy>> {
        self.by_policy.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
