//! Makes sure that records are in the archive, and is the only maker of the proof.
//!
//! [`Stager::stage`] compares and uploads, and may run for several chunks at once. [`Publisher::publish`] then
//! writes the manifests in order.

use super::{Check, Comparer, OtherFolders, Processor};
use crate::{
    archive::{
        format::{
            ArchiveError, BatchId, BatchName, KeyFilter, Manifest, Origin, Partition, Record, Result, WrittenFor,
        },
        store::{CollectionArchive, KeyPacks, Owner},
    },
    model::TimeRange,
};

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
    upload: Option<(Manifest, KeyFilter)>,
    /// Among the earlier batches of its time folder.
    newest_found: Option<BatchId>,
    check: Check,
}

impl<T> Staged<T> {
    pub fn has_upload(&self) -> bool {
        self.upload.is_some()
    }
}

/// It sees the batches that existed before the pass. The caller must not offer an identity twice in one pass.
pub struct Stager {
    pub comparer: Comparer,
    origin: Origin,
}

impl Stager {
    /// `first` is the first batch of this pass.
    pub fn new(
        archive: CollectionArchive,
        others: &OtherFolders,
        origin: Origin,
        check: Check,
        first: BatchId,
    ) -> Self {
        let mut comparer = Comparer::new(archive, others, &origin.scheme, check);
        comparer.first = Some(first);
        // Nothing has been exported elsewhere since this policy's work in the present turn began.
        comparer.doubted_until = comparer.doubted_until.min(first.epoch.checked_sub(1));
        Self { comparer, origin }
    }

    /// Uploads what is new among `records` as batch `id`, and reads it back.
    pub async fn stage<T>(
        &self,
        id: BatchId,
        records: Vec<(Record, Option<T>)>,
        processor: &Processor,
    ) -> Result<Staged<T>> {
        let Comparer { archive, check, first, .. } = &self.comparer;
        let (records, items): (Vec<Record>, Vec<Option<T>>) = records.into_iter().unzip();
        let newest_found = match records.first() {
            Some(record) => {
                let listing = self.comparer.listing(Partition::of(record.time)).await?;
                listing.batches.iter().map(|name| name.id).filter(|found| Some(*found) < *first).max()
            }
            None => None,
        };
        // An earlier copy of a shared child may lie where some of these parents would never find it.
        let is_final = self.origin.written_for == Some(WrittenFor::Deletion);
        let (shared, own): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|one| is_final && one.shared_since.is_some());
        let mut new = self.comparer.unarchived(own).await?;
        new.extend(shared);
        let upload = match TimeRange::spanning(new.iter().flat_map(Record::times)) {
            Some(range) => {
                Some(archive.upload(BatchName { id, revision: 0, range }, &self.origin, new, processor).await?)
            }
            None => None,
        };
        Ok(Staged { items: items.into_iter().flatten().collect(), upload, newest_found, check: *check })
    }
}

pub struct Publisher {
    archive: CollectionArchive,
    owner: Owner,
    /// The end of the chain, once `_head` has been read.
    last: Option<BatchId>,
    packs: KeyPacks,
}

impl Publisher {
    pub fn new(archive: CollectionArchive, owner: Owner) -> Self {
        Self { packs: KeyPacks::of(&archive), archive, owner, last: None }
    }

    /// Writes the manifests, and shows each to `written`. Only [`Check::ReadBack`] gives verified batches.
    pub async fn publish<T>(
        &mut self,
        mut group: Vec<Staged<T>>,
        mut written: impl FnMut(&Manifest),
    ) -> Result<Vec<VerifiedBatch<T>>> {
        if group.is_empty() {
            return Ok(Vec::new());
        }
        let mut head = self.last;
        if self.last.is_none() {
            head = self.archive.sound_head().await?;
            let listed = if head.is_some() { Vec::new() } else { self.archive.batches(TimeRange::ALL).await? };
            self.last = head.or(listed.iter().map(|name| name.id).max());
        }
        for staged in &mut group {
            // A writer that was cut off left `_head` behind its manifests, which the chain would then pass by.
            self.last = self.last.max(staged.newest_found);
            let Some((manifest, filter)) = &mut staged.upload else { continue };
            manifest.previous = self.last;
            if manifest.origin.written_for == Some(WrittenFor::Export) && manifest.buckets.is_empty() {
                self.archive.note_some_live(&manifest.name()).await?;
            }
            self.archive.publish_manifest(manifest).await?;
            self.last = Some(manifest.batch);
            written(manifest);
            self.packs.set(&manifest.name(), Some(std::mem::take(filter))).await?;
            // A second manifest tells `verify` that there must be a head.
            if manifest.previous.is_none() {
                self.archive.set_head(manifest.batch).await?;
                head = self.last;
            }
        }
        let (archive, last) = (&self.archive, self.last.filter(|_| self.last != head));
        let set_head = async { if let Some(last) = last { archive.set_head(last).await } else { Ok(()) } };
        tokio::try_join!(set_head, self.packs.flush())?;
        // Nothing may be deleted on the word of a folder that has since been replaced by another.
        if self.archive.owner().await?.is_none_or(|owner| owner.archive_id != self.owner.archive_id) {
            return Err(ArchiveError::Swapped);
        }
        let read_back = group.into_iter().filter(|staged| staged.check == Check::ReadBack);
        Ok(read_back.map(|staged| VerifiedBatch { items: staged.items }).collect())
    }
}
