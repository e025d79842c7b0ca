//! What an erase takes out of which batches, and the rewriting of each.

use std::collections::{BTreeSet, HashSet};

use bson::RawDocument;

use super::HoldMatcher;
use crate::{
    archive::{
        format::{BatchName, Bucket, Damage, Entry, Manifest, Record, Removed, Result, documents_in, survive},
        store::{CollectionArchive, Lead, Leads},
        write::Processor,
    },
    model::{Matcher, Moment, TimeRange},
};

/// One folder of the collection.
pub struct ErasureSource<'a> {
    pub archive: &'a CollectionArchive,
    /// `None` where copies are only looked for, and not erased.
    pub holds: Option<Vec<HoldMatcher>>,
    /// The copies that go with their parents, whatever the filter: each is a batch and a position in it.
    pub children: HashSet<(BatchName, usize)>,
    /// Its copies go by their parents, so no key filter rules a batch out.
    pub is_of_children: bool,
    /// Beside those that are on record in the folder.
    pub leads: Vec<Lead>,
    /// The present time, if an archive that cannot be searched may have other versions of its documents.
    pub is_partial_at: Option<Moment>,
}

impl<'a> ErasureSource<'a> {
    pub fn new(archive: &'a CollectionArchive, holds: Option<Vec<HoldMatcher>>) -> Self {
        let (children, leads) = (HashSet::new(), Vec::new());
        Self { archive, holds, children, is_of_children: false, leads, is_partial_at: None }
    }
}

/// Live documents of one collection that are about to be deleted.
pub struct GoingDocuments {
    pub leads: Vec<Lead>,
    /// Matches their `_id`s.
    pub matcher: Matcher,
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
    pub name: BatchName,
    /// Of the documents that go, in the data file.
    pub positions: BTreeSet<usize>,
}

impl Erasure {
    pub fn problems_of(&self, source: usize) -> impl Iterator<Item = &Damage> {
        self.problems.iter().filter(move |(of, _)| *of == source).map(|(_, damage)| damage)
    }
}

impl CollectionArchive {
    /// Shows every copy, with its position in its batch, and gives the batches that could not be read.
    pub async fn visit_copies(
        &self,
        tick: &dyn Fn(),
        visit: &mut dyn FnMut(&Manifest, usize, &Entry<'_>),
    ) -> Result<Vec<Damage>> {
        let mut unread: Vec<Damage> = self.all_lost_batches().await?.into_iter().map(|lost| lost.damage).collect();
        for name in self.batches(TimeRange::ALL).await? {
            tick();
            match survive(self.read(&name).await)? {
                Ok(batch) => batch.entries().enumerate().for_each(|(at, copy)| visit(&batch.manifest, at, &copy)),
                Err(damage) => unread.push(damage),
            }
        }
        Ok(unread)
    }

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
        let (uploaded, filter) = self.upload(name, &old.origin, records, &Processor::AtOnce).await?;
        // First, so that no crash leaves a trace of the erased values in the old filter.
        self.set_key_filter(&name, Some(filter)).await?;
        let (erased, erased_from_revision) = (old.erased.union(&rewrite.removed.positions), old.positions_base());
        let manifest = Manifest { previous: old.previous, erased, erased_from_revision, ..uploaded };
        self.for_rewriting(&self.manifest_path(&rewrite.name)).await?.publish_manifest(&manifest).await?;
        self.remove_revision(&rewrite.name).await?;
        self.forget_departures(rewrite.name.id, &taken).await
    }
}
