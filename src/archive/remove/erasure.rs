//! What an erase takes out of which batches, and the rewriting of each.

use std::collections::BTreeSet;

use bson::RawDocument;

use super::HoldMatcher;
use crate::archive::{
    format::{BatchName, Bucket, Damage, Manifest, Record, Removed, Result, documents_in},
    store::{CollectionArchive, Leads},
    write::Processor,
};

/// One folder of the collection.
pub struct ErasureSource<'a> {
    pub archive: &'a CollectionArchive,
    /// `None` where copies are only looked for, and not erased.
    pub holds: Option<Vec<HoldMatcher>>,
}

#[derive(Default)]
pub struct Erasure {
    /// Oldest first, so that a crash never uncovers a replaced version.
    pub rewrites: Vec<Rewrite>,
    /// Copies that match, but stay for these holds.
    pub held: u64,
    pub holds: BTreeSet<String>,
    /// For each source, the copies that stay since it is not erased from.
    pub untouched: Vec<u64>,
    /// Files in which a match cannot be ruled out, each with the position of its source.
    pub(super) problems: Vec<(usize, Damage)>,
    /// What another run would need if this one were cut off, and what it needs in any case.
    pub while_running: Leads,
    pub afterwards: Leads,
}

pub struct Rewrite {
    /// The position of its source.
    pub source: usize,
    pub removed: Removed,
    pub(super) name: BatchName,
    /// Of the documents that go, in the data file.
    pub(super) positions: BTreeSet<usize>,
}

impl Erasure {
    pub fn problems_of(&self, source: usize) -> impl Iterator<Item = &Damage> {
        self.problems.iter().filter(move |(of, _)| *of == source).map(|(_, damage)| damage)
    }
}

impl CollectionArchive {
    /// `revision` must not have been used for this batch before.
    pub async fn erase_from(&self, rewrite: &Rewrite, revision: u64) -> Result<()> {
        let batch = self.read(&rewrite.name).await?;
        let scheme = &batch.manifest.origin.scheme;
        let (mut goes, mut taken) = ((0..).map(|position| rewrite.positions.contains(&position)), Vec::new());
        let without_erased = |record: Record| match record.bucket {
            None if goes.next() == Some(true) => {
                taken.push(record.identity);
                None
            }
            None => Some(record),
            // An emptied bucket keeps its entry, so that it still replaces its older versions.
            Some(bucket) => {
                let left = documents_in(&record.bytes).filter(|_| goes.next() != Some(true));
                let left: Vec<&[u8]> = left.map(RawDocument::as_bytes).collect();
                Some(scheme.bucket_record(Bucket { count: left.len(), ..bucket }, left.concat().into()))
            }
        };
        let records: Vec<Record> = batch.records(scheme).into_iter().filter_map(without_erased).collect();
        if rewrite.removed.is_whole && records.iter().all(|record| record.documents() == 0) {
            self.remove_batch(&rewrite.name).await?;
            return self.remove_departures(&rewrite.name).await;
        }
        // At the same place in the order of batches.
        let old = &batch.manifest;
        let name = BatchName { revision: revision.max(old.revision.saturating_add(1)), ..old.name() };
        let uploaded = self.upload(name, &old.origin, records, &Processor::AtOnce).await?;
        let (erased, erased_from_revision) = (old.erased.union(&rewrite.removed.positions), old.positions_base());
        self.publish_manifest(&Manifest { previous: old.previous, erased, erased_from_revision, ..uploaded }).await?;
        self.remove_revision(&rewrite.name).await?;
        self.forget_departures(rewrite.name.id, &taken).await
    }
}
