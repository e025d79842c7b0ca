//! Compares records with the archive. It only reads.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use tokio::sync::Mutex;

use super::unarchived::Unarchived;
use crate::{
    archive::{
        format::{ArchiveError, BatchId, BatchName, Partition, Record, Scheme, content_digest, identifiers_digest},
        store::{CollectionArchive, KeyCache, Listing},
    },
    model::Moment,
};

const MAX_LISTINGS: usize = 16;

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
}

impl Comparer {
    pub fn new(archive: CollectionArchive, scheme: &Scheme, check: Check) -> Self {
        let cache = Mutex::new(KeyCache::new(archive.clone(), Some(scheme.shard_key.clone())));
        Self { archive, check, first: None, listings: Mutex::default(), cache }
    }

    pub(super) async fn listing(&self, partition: Partition) -> Result<Arc<Listing>, ArchiveError> {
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
    pub async fn seams(&self, partition: Partition) -> Result<Vec<Moment>, ArchiveError> {
        Ok(self.listing(partition).await?.batches.iter().map(|name| name.range.from).collect())
    }

    /// The records that differ from their newest archived copy, or have none. They must share one partition.
    pub async fn unarchived(&self, records: Vec<Record>) -> Result<Vec<Record>, ArchiveError> {
        let mut unarchived = Unarchived::among(records);
        let Some(range) = unarchived.times() else { return Ok(Vec::new()) };
        let listing = self.listing(Partition::of(range.from)).await?;
        // A stalled writer may yet publish an upload, which would then be newer than the copy found here.
        let unpublished = listing.orphans.iter().filter(|name| name.range.overlaps(range)).map(|name| (*name, false));
        let mut candidates: Vec<_> =
            listing.overlapping(range).into_iter().map(|name| (name, true)).chain(unpublished).collect();
        candidates.sort_by_key(|(name, _)| Reverse(name.id));
        for (name, is_published) in candidates {
            match self.first {
                Some(first) if name.id.epoch > first.epoch => return Err(ArchiveError::Overtaken),
                Some(first) if name.id >= first => {}
                _ if !unarchived.needs(&name) => {}
                _ if !is_published => unarchived.doubt(&name),
                _ => self.compare(&name, &mut unarchived).await?,
            }
        }
        Ok(unarchived.into_records())
    }

    async fn compare(&self, name: &BatchName, unarchived: &mut Unarchived) -> Result<(), ArchiveError> {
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
        match self.cache.lock().await.keys(name).await? {
            Ok(keys) => unarchived.compare(name, |record| {
                keys.content_of(record.identity).map(|content| content == record.content && is_current(record))
            }),
            Err(damage) => {
                tracing::warn!(%damage, "an archived batch is damaged; what is still live is exported again");
                unarchived.doubt(name);
            }
        }
        Ok(())
    }
}
