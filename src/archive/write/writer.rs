//! Makes sure that records are in the archive, and is the only maker of the proof.
//!
//! [`Stager::stage`] compares and uploads, and may run for several chunks at once. [`Publisher::publish`] then
//! writes the manifests in order.

use std::{collections::HashMap, ops::Range, sync::Arc};

use tokio::sync::Mutex;

use crate::{
    archive::{
        format::{
            ArchiveError, BatchId, BatchName, Manifest, Origin, Partition, Record, WrittenFor, content_digest,
            identifiers_digest, survive,
        },
        store::{CollectionArchive, KeyCache, Listing, Owner},
    },
    model::{Moment, TimeRange},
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

/// Items whose records equal their newest archived copy, which was read back from the store in this pass.
pub struct VerifiedBatch<T> {
    items: Vec<T>,
}

impl<T> VerifiedBatch<T> {
    pub fn into_items(self) -> Vec<T> {
        self.items
    }
}

pub struct Staged<T> {
    items: Vec<T>,
    manifest: Option<Manifest>,
    /// Among the earlier batches of its time folder.
    newest_found: Option<BatchId>,
    check: Check,
}

impl<T> Staged<T> {
    pub fn has_upload(&self) -> bool {
        self.manifest.is_some()
    }
}

/// It sees the batches that existed before the pass. The caller must not offer an identity twice in one pass.
pub struct Stager {
    archive: CollectionArchive,
    origin: Origin,
    check: Check,
    /// The first batch of this pass.
    first: BatchId,
    listings: Mutex<HashMap<Partition, Arc<Listing>>>,
    cache: Mutex<KeyCache>,
}

impl Stager {
    pub fn new(archive: CollectionArchive, origin: Origin, check: Check, first: BatchId) -> Self {
        let cache = KeyCache::new(archive.clone(), Some(origin.scheme.shard_key.clone()));
        Self { archive, origin, check, first, listings: Mutex::default(), cache: Mutex::new(cache) }
    }

    async fn listing(&self, partition: Partition) -> Result<Arc<Listing>, ArchiveError> {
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
    pub async fn unarchived(&self, mut records: Vec<Record>) -> Result<Vec<Record>, ArchiveError> {
        records.sort_by_key(|record| record.time);
        let Some(range) = TimeRange::spanning(records.iter().map(|record| record.time)) else { return Ok(records) };
        let listing = self.listing(Partition::of(range.from)).await?;
        // `Some(true)` once the newest copy is known to be equal, `Some(false)` once it is known not to be.
        let mut is_archived: Vec<Option<bool>> = vec![None; records.len()];
        // A stalled writer may yet publish an upload, which would then be newer than the copy found here.
        let unpublished = listing.orphans.iter().filter(|name| name.range.overlaps(range)).map(|name| (*name, false));
        let mut candidates: Vec<_> =
            listing.overlapping(range).into_iter().map(|name| (name, true)).chain(unpublished).collect();
        candidates.sort_by_key(|(name, _)| std::cmp::Reverse(name.id));
        for (name, is_published) in candidates {
            if name.id.epoch > self.first.epoch {
                return Err(ArchiveError::Overtaken);
            }
            let inside = positions_in(&records, name.range);
            if name.id >= self.first || is_archived[inside.clone()].iter().all(Option::is_some) {
                continue;
            }
            let (records, verdicts) = (&records[inside.clone()], &mut is_archived[inside]);
            if !is_published {
                verdicts.iter_mut().for_each(|verdict| *verdict = verdict.or(Some(false)));
                continue;
            }
            // What was seen to leave and is back may have had a later version meanwhile, under another time.
            let departures = self.archive.recorded_departures(name.id).await?.ok().flatten();
            let is_current = |record: &Record| departures.as_ref().is_none_or(|known| known.is_waiting(record));
            if self.check == Check::Digest && self.digest_matches(&name, records).await? {
                for (record, verdict) in records.iter().zip(verdicts) {
                    *verdict = verdict.or_else(|| Some(is_current(record)));
                }
                continue;
            }
            let keys = self.cache.lock().await.keys(&name).await?;
            if let Err(damage) = &keys {
                tracing::warn!(%damage, "an archived batch is damaged; what is still live is exported again");
            }
            for (record, verdict) in records.iter().zip(verdicts).filter(|(_, verdict)| verdict.is_none()) {
                *verdict = match &keys {
                    Ok(keys) => {
                        keys.content_of(record.identity).map(|content| content == record.content && is_current(record))
                    }
                    // It may hold a newer version than any batch before it.
                    Err(_) => Some(false),
                };
            }
        }
        let mut verdicts = is_archived.into_iter();
        records.retain(|_| verdicts.next() != Some(Some(true)));
        Ok(records)
    }

    async fn digest_matches(&self, name: &BatchName, records: &[Record]) -> Result<bool, ArchiveError> {
        Ok(survive(self.archive.manifest(name).await)?.is_ok_and(|manifest| {
            manifest.content_digest == content_digest(records)
                && manifest.identifiers_digest == identifiers_digest(records)
        }))
    }

    /// Uploads what is new among `records` as batch `id`, and reads it back. `items` belong to those records.
    pub async fn stage<T>(&self, id: BatchId, records: Vec<Record>, items: Vec<T>) -> Result<Staged<T>, ArchiveError> {
        let newest_found = match records.first() {
            Some(record) => {
                let listing = self.listing(Partition::of(record.time)).await?;
                listing.batches.iter().map(|name| name.id).filter(|found| *found < self.first).max()
            }
            None => None,
        };
        let new = self.unarchived(records).await?;
        let manifest = match TimeRange::spanning(new.iter().flat_map(Record::times)) {
            Some(range) => Some(self.archive.upload(BatchName { id, revision: 0, range }, &self.origin, new).await?),
            None => None,
        };
        Ok(Staged { items, manifest, newest_found, check: self.check })
    }
}

fn positions_in(records: &[Record], range: TimeRange) -> Range<usize> {
    let position = |bound: Moment| records.partition_point(|record| record.time < bound);
    position(range.from)..position(range.to).max(position(range.from))
}

pub struct Publisher {
    archive: CollectionArchive,
    owner: Owner,
    /// The end of the chain, once `_head` has been read.
    last: Option<BatchId>,
}

impl Publisher {
    pub fn new(archive: CollectionArchive, owner: Owner) -> Self {
        Self { archive, owner, last: None }
    }

    /// Writes the manifests, and shows each to `written`. Only [`Check::ReadBack`] gives verified batches.
    pub async fn publish<T>(
        &mut self,
        mut group: Vec<Staged<T>>,
        mut written: impl FnMut(&Manifest),
    ) -> Result<Vec<VerifiedBatch<T>>, ArchiveError> {
        if group.is_empty() {
            return Ok(Vec::new());
        }
        let mut head = self.last;
        if self.last.is_none() {
            head = self.archive.sound_head().await?;
            self.last = if head.is_some() { head } else { self.archive.newest_batch().await? };
        }
        for staged in &mut group {
            // A writer that was cut off left `_head` behind its manifests, which the chain would then pass by.
            self.last = self.last.max(staged.newest_found);
            let Some(manifest) = &mut staged.manifest else { continue };
            manifest.previous = self.last;
            if manifest.origin.written_for == Some(WrittenFor::Export) && manifest.buckets.is_empty() {
                self.archive.note_some_live(&manifest.name()).await?;
            }
            self.archive.publish_manifest(manifest).await?;
            self.last = Some(manifest.batch);
            written(manifest);
            // A second manifest tells `verify` that there must be a head.
            if manifest.previous.is_none() {
                self.archive.set_head(manifest.batch).await?;
                head = self.last;
            }
        }
        if let Some(last) = self.last.filter(|_| self.last != head) {
            self.archive.set_head(last).await?;
        }
        // Nothing may be deleted on the word of a folder that has since been replaced by another.
        if self.archive.owner().await?.is_none_or(|owner| owner.archive_id != self.owner.archive_id) {
            return Err(ArchiveError::Swapped);
        }
        let read_back = group.into_iter().filter(|staged| staged.check == Check::ReadBack);
        Ok(read_back.map(|staged| VerifiedBatch { items: staged.items }).collect())
    }
}
