//! Records batches as lost when their data is gone for good, so that commands stop failing for them.

use super::archive_lock::{ArchiveLock, BATCHES_PER_RECEIPT};
use crate::{
    archive::{CollectionArchive, LostBatch, OtherArchive, RemovalKind},
    mongo::control::{ArchivePlace, Missing, Progress, TrailEvent, UsedArchive},
    retention::base::{Operator, Refusal, WorkError},
};

impl Operator<'_> {
    /// Forgets an archive that was destroyed, so that no erase waits for it and evidence does not miss it. `others`
    /// are the collection's folders that may have it on record.
    pub async fn write_off_archive(&self, used: &UsedArchive, others: &[CollectionArchive]) -> Result<(), WorkError> {
        let ArchivePlace { namespace, url } = &used.place;
        let was_bound = self.control.binding(namespace, url).await?.is_some();
        let detail = format!("the archive {}at {url:?}", if was_bound { "of deleted documents " } else { "" });
        let written_off = was_bound.then(|| OtherArchive { url: url.clone(), archive_id: used.archive_id.clone() });
        let event = TrailEvent::new("write-off", Some(namespace), detail, &self.signature);
        self.control.record_event(&TrailEvent { written_off, ..event }).await?;
        self.control.forget_archive(namespace, url).await?;
        for other in others {
            other.forget_other_archive(url).await?;
        }
        Ok(())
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
