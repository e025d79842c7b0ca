//! The batches in one time folder, as their file names describe them.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::{
    archive::format::{BatchId, BatchName, Partition},
    model::{Moment, TimeRange},
};

pub struct Listing {
    /// In time order.
    pub batches: Vec<BatchName>,
    /// Data files that have no manifest.
    pub orphans: Vec<BatchName>,
    /// Earlier revisions of which an interrupted erase left a file, oldest first.
    pub replaced: Vec<BatchName>,
    /// For each batch, the latest end among it and those before it.
    reach: Vec<Moment>,
}

impl Listing {
    pub(in crate::archive) fn new(partition: Partition, files: &[String]) -> Self {
        let named = |parse: fn(&str) -> Option<BatchName>| {
            files.iter().filter_map(move |file| parse(file)).filter(|name| name.partition() == partition)
        };
        let published =
            named(BatchName::from_manifest_file).map(|name| (name.id, name.revision)).into_grouping_map().max();
        let against_newest = |name: &BatchName| Some(name.revision).cmp(&published.get(&name.id).copied());
        let current = named(BatchName::from_manifest_file).filter(|name| against_newest(name).is_eq());
        let batches = current.sorted_by_key(|name| (name.range.from, name.id)).collect_vec();
        let orphans = named(BatchName::from_data_file).filter(|name| against_newest(name).is_gt()).collect();
        let all = named(BatchName::from_data_file).chain(named(BatchName::from_manifest_file));
        let earlier = all.filter(|name| against_newest(name).is_lt());
        let replaced = earlier.sorted_by_key(|name| (name.id, name.revision)).dedup().collect();
        let reach = batches.iter().scan(Moment::MIN, |reach, name| {
            *reach = name.range.to.max(*reach);
            Some(*reach)
        });
        Self { reach: reach.collect(), batches, orphans, replaced }
    }

    /// Of the batches that have any file here.
    pub(in crate::archive) fn ids(&self) -> impl Iterator<Item = BatchId> {
        self.batches.iter().chain(&self.orphans).map(|name| name.id)
    }

    /// The batches that may hold a document with a time in `range`, newest first.
    pub fn overlapping(&self, range: TimeRange) -> Vec<BatchName> {
        let first = self.reach.partition_point(|reach| *reach <= range.from);
        let candidates = self.batches[first..].iter().take_while(|name| name.range.from < range.to);
        candidates.filter(|name| name.range.overlaps(range)).copied().sorted_by_key(|name| Reverse(name.id)).collect()
    }

    /// All that is left of `batch`, with the current revision last.
    pub fn revisions_of(&self, batch: &BatchName) -> Vec<BatchName> {
        self.replaced.iter().filter(|earlier| earlier.id == batch.id).chain([batch]).copied().collect()
    }

    /// The batches that may hold newer versions of the documents in `batch`.
    pub fn newer_than(&self, batch: &BatchName) -> Vec<BatchName> {
        self.overlapping(batch.range).into_iter().filter(|other| other.id > batch.id).collect()
    }
}
