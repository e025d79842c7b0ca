//! Gives up batches whose data is gone for good, so that commands stop failing for them. The loss stays on record.

use super::{
    Operator, Refusal, WorkError,
    custody::{BATCHES_PER_RECEIPT, Custody},
};
use crate::{
    archive::{LostBatch, RemovalKind, Shelf},
    mongo::control::{Missing, Progress},
};

impl Operator<'_> {
    /// It removes no document, so no hold stands against it.
    pub async fn write_off(&self, shelf: &Shelf) -> Result<Vec<LostBatch>, WorkError> {
        Custody::with(self, &shelf.namespace, async |custody| {
            // Another cluster's daemon does not make way for this lease.
            let owner = shelf.owner().await?;
            if owner.as_ref().is_some_and(|owner| owner.cluster != self.cluster) {
                return Err(Refusal::OtherControlDatabase(shelf.archive().to_owned()).into());
            }
            let lost = shelf.batches_without_data().await?;
            for batches in lost.chunks(BATCHES_PER_RECEIPT) {
                let removed = batches.iter().map(|batch| batch.removed.clone()).collect();
                custody.record(shelf, RemovalKind::WriteOff, removed).await?;
                for name in batches.iter().filter_map(|batch| batch.name) {
                    custody.fenced(shelf.forget(&name)).await?;
                }
            }
            custody.fenced(async { shelf.review_broken_chain().await.map(drop) }).await?;
            let archive_id = owner.map(|owner| owner.archive_id);
            for progress in self.control.all_progress().await? {
                if progress.namespace == shelf.namespace && progress.archive_id == archive_id {
                    self.control.save_progress(&Progress { missing: Missing::default(), ..progress }).await?;
                }
            }
            Ok(lost)
        })
        .await
    }
}
