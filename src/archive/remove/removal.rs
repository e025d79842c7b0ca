//! Taking things out of the archive. A receipt comes first, and a crash at any point leaves an archive that verifies.
//! The caller holds the collection's lease.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{
    archive::{
        format::{ArchiveError, BatchId, BatchName, Damage, Manifest, Partition, Positions, Record, survive},
        store::{CollectionArchive, OWNER_FILE, READS_AT_ONCE},
    },
    model::{Moment, Namespace, TimeRange},
};

pub const RECEIPTS_FOLDER: &str = "_removals";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RemovalKind {
    Prune,
    Erase,
    /// Of batches whose data was gone already.
    #[serde(rename = "write-off")]
    WriteOff,
}

/// It holds neither the filter nor anything from a document.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemovalReceipt {
    pub kind: RemovalKind,
    pub namespace: Namespace,
    pub at: Moment,
    pub by: String,
    pub reason: String,
    pub batches: Vec<Removed>,
    /// An erasure's receipt is written with this, and loses it once a run has left nothing behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Unfinished>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Moment>,
    /// The `positions` of an erasure are no longer its plan, but what is gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_settled: bool,
    /// Salted digests of the names and types of the fields that an erasure went by. No document may have them now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    /// The name that the erase was given.
    pub collection: Namespace,
    /// A salted digest, by which a later run knows that it is after the same documents.
    pub filter_digest: String,
    /// What the last run left.
    pub remains: Vec<String>,
}

/// It has taken effect once this revision of the batch is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removed {
    pub batch: BatchId,
    pub revision: u64,
    pub documents: u64,
    pub is_whole: bool,
    pub exported_at: Option<Moment>,
    /// The times in a batch that was written off, if they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<TimeRange>,
    /// The copies that an erasure takes.
    #[serde(default, skip_serializing_if = "Positions::is_empty")]
    pub positions: Positions,
    /// See [`Manifest::positions_base`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub positions_base: Option<u64>,
}

impl Removed {
    pub fn whole(name: &BatchName, documents: u64, exported_at: Option<Moment>) -> Self {
        let (batch, revision, positions) = (name.id, name.revision, Positions::default());
        Self { batch, revision, documents, is_whole: true, exported_at, range: None, positions, positions_base: None }
    }

    /// Whether its positions mean the same copies as those of `manifest`.
    pub(in crate::archive) fn counts_like(&self, manifest: &Manifest) -> bool {
        self.positions_base == manifest.positions_base()
    }
}

impl CollectionArchive {
    /// `id` only has to be unique.
    pub async fn record_removal(&self, id: BatchId, receipt: &RemovalReceipt) -> Result<(), ArchiveError> {
        self.replace_sealed(&format!("{RECEIPTS_FOLDER}/{id}"), receipt).await
    }

    /// Oldest first.
    pub async fn removals(&self) -> Result<Vec<RemovalReceipt>, ArchiveError> {
        Ok(self.receipts().await?.into_iter().collect::<Result<_, Damage>>()?)
    }

    /// The same, going on past a damaged one.
    pub async fn receipts(&self) -> Result<Vec<Result<RemovalReceipt, Damage>>, ArchiveError> {
        let mut files = self.store.entries(&self.path(RECEIPTS_FOLDER)).await?.files;
        files.sort();
        let reads = stream::iter(files).map(|file| async move {
            survive(self.read_sealed::<RemovalReceipt>(&format!("{RECEIPTS_FOLDER}/{file}")).await)
        });
        let receipts: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(receipts.into_iter().filter_map(Result::transpose).collect())
    }

    /// The batches that may have held a time in `range`, were written off, and have not come back.
    pub async fn written_off(&self, range: TimeRange) -> Result<Vec<Removed>, ArchiveError> {
        let mut gone = HashMap::new();
        for receipt in self.passing_unreadable().receipts().await?.into_iter().flatten() {
            for removed in receipt.batches {
                match receipt.kind {
                    RemovalKind::WriteOff => gone.insert(removed.batch, removed),
                    _ => gone.remove(&removed.batch),
                };
            }
        }
        gone.retain(|_, removed| removed.range.is_none_or(|own| own.overlaps(range)));
        if !gone.is_empty() {
            let are_dated = gone.values().all(|removed| removed.range.is_some());
            for name in self.batches(if are_dated { range } else { TimeRange::ALL }).await? {
                gone.remove(&name.id);
            }
        }
        Ok(gone.into_values().collect())
    }

    /// Writes again each unfinished receipt for which `revise` returns true. A damaged one is left to `verify`.
    pub async fn revise_unfinished(&self, revise: impl Fn(&mut RemovalReceipt) -> bool) -> Result<(), ArchiveError> {
        let mut current: Option<HashMap<BatchId, BatchName>> = None;
        for name in self.store.entries(&self.path(RECEIPTS_FOLDER)).await?.files {
            let file = format!("{RECEIPTS_FOLDER}/{name}");
            if let Ok(Some(mut receipt)) = survive(self.read_sealed::<RemovalReceipt>(&file).await)?
                && receipt.unfinished.is_some()
                && revise(&mut receipt)
            {
                if !receipt.is_settled {
                    if current.is_none() {
                        current = Some(self.batches(TimeRange::ALL).await?.iter().map(|one| (one.id, *one)).collect());
                    }
                    self.settle(&mut receipt, current.get_or_insert_default()).await?;
                    self.index_erasure(&name, &receipt).await?;
                }
                self.replace_sealed(&file, &receipt).await?;
            }
        }
        Ok(())
    }

    /// An erase that is run again may rightly leave copies that an interrupted one had named.
    async fn settle(
        &self,
        receipt: &mut RemovalReceipt,
        current: &HashMap<BatchId, BatchName>,
    ) -> Result<(), ArchiveError> {
        let batches = &mut receipt.batches;
        batches.retain(|removed| current.get(&removed.batch).is_none_or(|name| name.revision > removed.revision));
        for removed in batches {
            if let Some(name) = current.get(&removed.batch)
                && let Some(manifest) = self.readable_manifest(name).await?
                && removed.counts_like(&manifest)
            {
                removed.positions = removed.positions.intersection(&manifest.erased);
            }
        }
        receipt.is_settled = true;
        Ok(())
    }

    pub async fn note_pruned(&self, before: Moment) -> Result<(), ArchiveError> {
        let Some(mut owner) = self.owner().await? else { return Ok(()) };
        owner.pruned_before = owner.pruned_before.max(Some(before));
        self.replace_sealed(OWNER_FILE, &owner).await
    }

    /// The pending mark keeps a half-removed batch from looking like one that lost its manifest.
    pub async fn remove_batch(&self, name: &BatchName) -> Result<(), ArchiveError> {
        self.mark_pending(name).await?;
        self.remove_entry(name).await?;
        self.remove_marked(name).await
    }

    /// For a revision that a later one replaces, so that the batch keeps its entry in the index.
    async fn remove_revision(&self, name: &BatchName) -> Result<(), ArchiveError> {
        self.mark_pending(name).await?;
        self.remove_marked(name).await
    }

    async fn remove_marked(&self, name: &BatchName) -> Result<(), ArchiveError> {
        self.store.remove(&self.manifest_path(name)).await?;
        self.clear_upload(name).await
    }

    /// Publishes the batch again with only `records`, at the same place in the order, then removes the old files.
    pub(in crate::archive) async fn rewrite(
        &self,
        old: &Manifest,
        revision: u64,
        records: Vec<Record>,
        going: &Positions,
    ) -> Result<(), ArchiveError> {
        let name = BatchName { revision: revision.max(old.revision.saturating_add(1)), ..old.name() };
        let (erased, erased_from_revision) = (old.erased.union(going), old.positions_base());
        let uploaded = self.upload(name, &old.origin, records).await?;
        let manifest = Manifest { previous: old.previous, erased, erased_from_revision, ..uploaded };
        self.publish_manifest(&manifest).await?;
        self.remove_revision(&old.name()).await
    }

    /// Removes what an interrupted export, prune or erase left behind before the lease `epoch`. A later holder of
    /// the lease may be about to delete against its upload.
    pub async fn tidy(&self, epoch: u64) -> Result<(), ArchiveError> {
        let leased_at = Moment::from_millis(i64::try_from(epoch).unwrap_or(i64::MAX));
        self.clear_abandoned(leased_at).await?;
        for name in self.pending_before(leased_at).await? {
            // An unpublished upload keeps its mark: a frozen writer may yet send the file, which nothing else clears.
            if !self.remove_unpublished(&name).await? {
                self.store.remove(&self.pending_path(&name)).await?;
            }
        }
        let partitions: Vec<Partition> = self.partitions(TimeRange::ALL).await?;
        for partition in partitions {
            let listing = self.listing(partition).await?;
            for name in &listing.replaced {
                let Some(current) = listing.batches.iter().find(|current| current.id == name.id) else { continue };
                // Otherwise the earlier revision may be the only sound copy.
                if self.verify(current).await?.is_ok() {
                    self.remove_revision(name).await?;
                }
            }
        }
        Ok(())
    }
}
