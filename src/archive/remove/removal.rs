//! Taking things out of the archive. A receipt comes first, and a crash at any point leaves an archive that verifies.
//! The caller holds the collection's lease.

use crate::{
    archive::{
        format::{BatchId, BatchName, Result},
        store::{CollectionArchive, OWNER_FILE},
    },
    model::{Moment, TimeRange},
};

impl CollectionArchive {
    pub async fn note_pruned(&self, before: Moment) -> Result<()> {
        let Some(mut owner) = self.owner().await? else { return Ok(()) };
        owner.pruned_before = owner.pruned_before.max(Some(before));
        self.replace_sealed(OWNER_FILE, &owner).await
    }

    /// The pending mark keeps a half-removed batch from looking like one that lost its manifest.
    pub async fn remove_batch(&self, name: &BatchName) -> Result<()> {
        self.set_key_filter(name, None).await?;
        self.mark_pending(name).await?;
        self.remove_entry(name).await?;
        self.store.remove(&self.manifest_path(name)).await?;
        self.clear_upload(name).await
    }

    /// For a revision that a later one replaces, so that the batch keeps its entry in the index.
    pub(in crate::archive) async fn remove_revision(&self, name: &BatchName) -> Result<()> {
        self.mark_pending(name).await?;
        self.store.remove(&self.manifest_path(name)).await?;
        self.clear_upload(name).await
    }

    /// Removes what an interrupted export, prune or erase left behind before the lease `epoch`. A later holder of
    /// the lease may be about to delete against its upload.
    pub async fn tidy(&self, epoch: u64) -> Result<()> {
        let leased_at = BatchId { epoch, sequence: 0 }.leased_at();
        self.clear_abandoned(leased_at).await?;
        for name in self.pending_before(leased_at).await? {
            // An unpublished upload keeps its mark: a frozen writer may yet send the file, which nothing else clears.
            if !self.remove_unpublished(&name).await? {
                self.store.remove(&self.pending_path(&name)).await?;
            }
        }
        for name in self.superseded().await? {
            self.remove_revision(&name).await?;
        }
        Ok(())
    }

    /// The earlier revisions that are still there beside a sound later one.
    pub async fn superseded(&self) -> Result<Vec<BatchName>> {
        let mut superseded = Vec::new();
        for partition in self.partitions(TimeRange::ALL).await? {
            let listing = self.listing(partition).await?;
            for name in &listing.replaced {
                let Some(current) = listing.batches.iter().find(|current| current.id == name.id) else { continue };
                // Otherwise the earlier revision may be the only sound copy.
                superseded.extend(self.verify(current).await?.is_ok().then_some(*name));
            }
        }
        Ok(superseded)
    }
}
