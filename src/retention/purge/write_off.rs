//! Records batches as lost when their data is gone for good, so that commands stop failing for them.

use super::archive_lock::{ArchiveLock, BATCHES_PER_RECEIPT};
use crate::{
    archive::{CollectionArchive, LostBatch, RemovalKind},
    model::Namespace,
    mongo::control::{Missing, Progress},
    retention::base::{Operator, Refusal, WorkError},
};

/// How the detail of its event in the trail begins, for an archive that held the only copies of some documents.
pub const WITH_DELETED: &str = "the archive of deleted documents at ";

impl Operator<'_> {
    /// Forgets an archive that was destroyed, so that no erase waits for it and evidence does not miss it.
    pub async fn write_off_archive(&self, namespace: &Namespace, url: &str) -> Result<(), WorkError> {
        let was_bound = self.control.binding(namespace, url).await?.is_some();
        let detail = format!("{}{url:?}", if was_bound { WITH_DELETED } else { "the archive at " });
        self.control.record("write-off", Some(namespace), detail, &self.signature).await?;
        Ok(self.control.forget_archive(namespace, url).await?)
    }

    /// It removes no document, so no hold stands against it.
    pub async fn write_off(&self, archive: &CollectionArchive) -> Result<Vec<LostBatch>, WorkError> {
        ArchiveLock::with(self, &[archive.namespace.clone()].into(), async |lock| {
            // Another cluster's daemon does not make way for this lease.
            let owner = archive.owner().await?;
            if owner.as_ref().is_some_and(|owner| owner.control_id != self.control_id) {
                return Err(Refusal::OtherControlDatabase(archive.name().to_owned()).into());
            }
            let lost = archive.batches_without_data().await?;
            for batches in lost.chunks(BATCHES_PER_RECEIPT) {
                let removed = batches.iter().map(|batch| batch.removed.clone()).collect();
                lock.record(archive, &lock.receipt(archive, RemovalKind::WriteOff, removed)).await?;
                for name in batches.iter().filter_map(|batch| batch.name) {
                    lock.fenced(archive.forget(&name)).await?;
                }
            }
            lock.fenced(async { archive.review_broken_chain().await.map(drop) }).await?;
            let archive_id = owner.map(|owner| owner.archive_id);
            for progress in self.control.all_progress().await? {
                if progress.namespace == archive.namespace && progress.archive_id == archive_id {
                    self.control.save_progress(&Progress { missing: Missing::default(), ..progress }).await?;
                }
            }
            Ok(lost)
        })
        .await
    }
}
