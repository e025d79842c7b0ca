//! Finds the records that differ from their newest archived copy, or have none. It only reads.

use std::{cmp::Reverse, collections::HashMap, ops::Range, sync::Arc};

use itertools::Itertools;
use tokio::sync::Mutex;

use super::whereabouts::Whereabouts;
use crate::{
    archive::{
        format::{
            ArchiveError, BatchId, BatchName, Partition, Record, Result, Scheme, content_digest, identifiers_digest,
        },
        store::{CollectionArchive, KeyCache, Listing},
    },
    model::{Moment, TimeRange},
};

const MAX_LISTINGS: usize = 16;
/// The keys of fewer batches than this stay in the cache from one chunk to the next.
const CROWD: usize = 4;

/// What counts as evidence that a record is archived already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// The data file, read from the store now.
    ReadBack,
    /// A manifest's digest of its content. It saves reading data files, and allows no deletion.
    Digest,
}

pub struct Comparer {
    pub(super) archive: CollectionArchive,
    pub check: Check,
    /// The first batch of a pass that writes. That pass compares with none of its own.
    pub(super) first: Option<BatchId>,
    listings: Mutex<HashMap<Partition, Arc<Listing>>>,
    cache: Mutex<KeyCache>,
    whereabouts: Mutex<Whereabouts>,
}

impl Comparer {
    pub fn new(archive: CollectionArchive, scheme: &Scheme, check: Check) -> Self {
        let cache = Mutex::new(KeyCache::new(archive.clone(), Some(scheme.shard_key.clone())));
        Self { archive, check, first: None, listings: Mutex::default(), cache, whereabouts: Mutex::default() }
    }

    pub(super) async fn listing(&self, partition: Partition) -> Result<Arc<Listing>> {
        let mut listings = self.listings.lock().await;
        if let Some(listing) = listings.get(&partition) {
            return Ok(listing.clone());
        }
        if listings.len() >= MAX_LISTINGS {
            listings.clear();
        }
        let (mut listing, lost) = self.archive.listing_and_absent(partition).await?;
        // Like an upload, a lost batch may yet turn up, and be newer than the copy that is found here.
        listing.orphans.extend(lost);
        let listing = Arc::new(listing);
        listings.insert(partition, listing.clone());
        Ok(listing)
    }

    /// Where archived batches begin. Chunks that are cut there can be compared by digest.
    pub async fn seams(&self, partition: Partition) -> Result<Vec<Moment>> {
        Ok(self.listing(partition).await?.batches.iter().map(|name| name.range.from).collect())
    }

    /// The records that differ from their newest archived copy, or have none. They must share one partition.
    pub async fn unarchived(&self, records: Vec<Record>) -> Result<Vec<Record>> {
        let mut unarchived = Unarchived::among(records);
        let Some(range) = unarchived.times() else { return Ok(Vec::new()) };
        let listing = self.listing(Partition::of(range.from)).await?;
        // A stalled writer may yet publish an upload, which would then be newer than the copy found here.
        let unpublished = listing.orphans.iter().filter(|name| name.range.overlaps(range)).map(|name| (*name, false));
        let published = listing.overlapping(range);
        let (ids, is_crowded) = (published.iter().map(|name| name.id).collect_vec(), published.len() >= CROWD);
        let identities = unarchived.records.iter().map(|(record, _)| record.identity);
        let ruled_out = self.whereabouts.lock().await.without(&ids, identities);
        let candidates = published.into_iter().map(|name| (name, true)).chain(unpublished);
        for (name, is_published) in candidates.sorted_by_key(|(name, _)| Reverse(name.id)) {
            match self.first {
                Some(first) if name.id.epoch > first.epoch => return Err(ArchiveError::Overtaken),
                Some(first) if name.id >= first => {}
                _ if !unarchived.needs(&name) => {}
                _ if !is_published => unarchived.doubt(&name),
                _ if ruled_out.contains(&name.id) => {}
                _ => self.compare(&name, &mut unarchived, is_crowded).await?,
            }
        }
        Ok(unarchived.into_records())
    }

    async fn compare(&self, name: &BatchName, unarchived: &mut Unarchived, is_crowded: bool) -> Result<()> {
        // What was seen to leave and is back may have had a later version meanwhile, under another time.
        let departures = self.archive.recorded_departures(name.id).await?.ok().flatten();
        let is_current = |record: &Record| departures.as_ref().is_none_or(|known| known.is_waiting(record));
        if self.check == Check::Digest
            && let Some(manifest) = self.archive.sound_manifest(name).await?
            && manifest.content_digest == content_digest(unarchived.in_time_of(name))
            && manifest.identifiers_digest == identifiers_digest(unarchived.in_time_of(name))
        {
            unarchived.compare(name, |record| Some(is_current(record)));
            return Ok(());
        }
        let keys = self.cache.lock().await.keys(name).await?;
        match keys {
            Ok(keys) => {
                if is_crowded {
                    self.whereabouts.lock().await.enter(name.id, keys.identities());
                }
                unarchived.compare(name, |record| {
                    keys.content_of(record.identity).map(|content| content == record.content && is_current(record))
                });
            }
            Err(damage) => {
                tracing::warn!(%damage, "an archived batch is damaged; what is still live is exported again");
                unarchived.doubt(name);
            }
        }
        Ok(())
    }
}

/// Takes in the batches from the newest to the oldest. The first that has a word on a record decides.
struct Unarchived {
    /// By time, each with whether it is archived, once that is known.
    records: Vec<(Record, Option<bool>)>,
}

impl Unarchived {
    fn among(records: Vec<Record>) -> Self {
        Self { records: records.into_iter().sorted_by_key(|record| record.time).map(|record| (record, None)).collect() }
    }

    fn times(&self) -> Option<TimeRange> {
        TimeRange::spanning(self.records.iter().map(|(record, _)| record.time))
    }

    fn inside(&self, batch: &BatchName) -> Range<usize> {
        let position = |bound| self.records.partition_point(|(record, _)| record.time < bound);
        position(batch.range.from)..position(batch.range.to).max(position(batch.range.from))
    }

    /// Whether newer batches have left some record of this one's time undecided.
    fn needs(&self, batch: &BatchName) -> bool {
        self.records[self.inside(batch)].iter().any(|(_, is_archived)| is_archived.is_none())
    }

    fn in_time_of(&self, batch: &BatchName) -> impl Iterator<Item = &Record> {
        self.records[self.inside(batch)].iter().map(|(record, _)| record)
    }

    /// `equals_its_copy` gives `None` for a record of which the batch has no copy.
    fn compare(&mut self, batch: &BatchName, equals_its_copy: impl Fn(&Record) -> Option<bool>) {
        let inside = self.inside(batch);
        for (record, is_archived) in &mut self.records[inside] {
            *is_archived = is_archived.or_else(|| equals_its_copy(record));
        }
    }

    /// A batch that cannot be read may hold a newer version than any before it.
    fn doubt(&mut self, batch: &BatchName) {
        self.compare(batch, |_| Some(false));
    }

    fn into_records(self) -> Vec<Record> {
        self.records.into_iter().filter(|(_, is_archived)| *is_archived != Some(true)).map(|(one, _)| one).collect()
    }
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, Uuid, rawdoc};

    use super::*;
    use crate::{
        archive::{BatchId, Scheme},
        model::{Moment, TimeField},
    };

    #[test]
    fn only_the_newest_copy_counts_and_none_behind_an_unreadable_batch() {
        let time_field = TimeField::date("t");
        let scheme = Scheme::new(Uuid::new(), time_field);
        let record = |time| scheme.record(&rawdoc! { "_id": 1, "t": DateTime::from_millis(time) }, Default::default());
        let batch = |from, to| BatchName {
            id: BatchId { epoch: 1, sequence: 0 },
            revision: 0,
            range: TimeRange { from: Moment::from_millis(from), to: Moment::from_millis(to) },
        };
        let mut unarchived = Unarchived::among([4, 3, 2, 1, 0].map(record).into());
        unarchived.compare(&batch(0, 3), |record| [Some(true), Some(false), None][record.time.millis() as usize]);
        assert!(!unarchived.needs(&batch(0, 2)) && unarchived.needs(&batch(0, 3)));
        unarchived.doubt(&batch(3, 4));
        unarchived.compare(&batch(0, 4), |_| Some(true));
        let left: Vec<i64> = unarchived.into_records().iter().map(|record| record.time.millis()).collect();
        assert_eq!(left, [1, 3, 4]);
    }
}
