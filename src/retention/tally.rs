//! Running totals for one collection, which a scrape reads while the work goes on.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::archive::Manifest;

#[derive(Debug, Default)]
pub struct Total(AtomicU64);

impl Total {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn set(&self, amount: u64) {
        self.0.store(amount, Ordering::Relaxed);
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
    /// Documents that changed between export and delete.
    pub skipped: Total,
    /// In the last round of deletion: buckets that stayed whole for the sake of some of their measurements.
    pub kept_buckets: Total,
    pub rechecked_batches: Total,
    /// As the last round over the archive found them.
    pub damaged_batches: Total,
    pub failures: Total,
}

impl Tally {
    pub fn count_batch(&self, manifest: &Manifest) {
        self.archived.add(manifest.count);
        self.archived_bytes.add(manifest.size);
    }
}
