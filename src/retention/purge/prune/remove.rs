//! Removes what a plan has found expired, and the command that does so at once.

use serde::Serialize;

use super::{
    Damaged,
    family::PruneContext,
    folders::earlier_now,
    plan::{Expired, Kept, PruneCriteria, PrunePlan},
    readings::{ReadBudget, Readings, Tick},
};
use crate::{
    archive::{ArchiveSet, CollectionArchive, Lingering, RemovalKind, RemovalReceipt, Removed, Replaced},
    model::Namespace,
    mongo::{Mongo, control::BatchReading},
    policy::{Config, PruneRules},
    retention::{
        base::{Operator, WorkError},
        purge::{
            archive_lock::{ArchiveLock, BATCHES_PER_RECEIPT},
            folder_holds::holds_on,
        },
    },
};

/// What `archive prune` did in one folder, or would do.
#[derive(Serialize)]
pub struct Pruning {
    pub archive: String,
    pub namespace: Namespace,
    pub batches: u64,
    pub documents: u64,
    pub bytes: u64,
    /// Expired batches that stay.
    pub kept: Vec<Kept>,
    /// What the bucket still has of removed files.
    pub old_versions: Vec<Lingering>,
    #[serde(skip)]
    expired: Vec<Expired>,
}

/// It only reads. `None` if no policy sets `archive_retain` for the archive. `heir` is the collection that left it behind.
/// What `earlier` would remove is taken for gone.
pub async fn plan_pruning(
    mongo: &Mongo,
    config: &Config,
    archive: &CollectionArchive,
    heir: Option<&Namespace>,
    damaged: Damaged,
    earlier: &[Pruning],
    tick: Tick<'_>,
) -> Result<Option<Pruning>, WorkError> {
    let Some(settings) = config.archives.get(archive.name()) else { return Ok(None) };
    let rules = match heir {
        Some(heir) => PruneRules::inherited(config, heir),
        None => PruneRules::of(config, &archive.namespace, &settings.location.to_string()),
    };
    if !rules.prunes() {
        return Ok(None);
    }
    let mut context = PruneContext::read(&mongo.control(&config.daemon.control_database), archive, heir).await?;
    for Pruning { archive, namespace, expired, .. } in earlier {
        context.foregone.extend(expired.iter().map(|batch| (archive.clone(), namespace.clone(), batch.name.id)));
    }
    let criteria = PruneCriteria { rules: &rules, approval: None, now: earlier_now(mongo).await?, damaged };
    let PrunePlan { expired, kept, .. } =
        Readings::default().plan(archive, &criteria, &context, ReadBudget::UNBOUNDED, tick).await?;
    Ok(Some(Pruning {
        archive: archive.name().to_owned(),
        namespace: archive.namespace.clone(),
        batches: expired.len() as u64,
        documents: expired.iter().map(|batch| batch.reading.documents).sum(),
        bytes: expired.iter().map(|batch| batch.reading.bytes).sum(),
        kept,
        old_versions: Vec::new(),
        expired,
    }))
}

/// It only reads, and needs no lease.
pub async fn replaced_by(
    config: &Config,
    archive: &CollectionArchive,
    expired: &[Expired],
) -> Result<Vec<Replaced>, WorkError> {
    let going: Vec<_> = expired.iter().map(|batch| batch.name).collect();
    Ok(ArchiveSet::around(std::slice::from_ref(archive), config).await.replaced_by(&going).await?)
}

/// Under the lease no delete is relying on a batch, and a later one reads its copy back or exports it again.
pub async fn remove(
    lock: &ArchiveLock<'_>,
    archive: &CollectionArchive,
    expired: &[Expired],
    replaced: &[Replaced],
    tick: Tick<'_>,
) -> Result<(), WorkError> {
    if let Some(end) = expired.iter().map(|batch| batch.name.range.to).max() {
        lock.fenced(archive.note_pruned(end)).await?;
    }
    for Replaced { archive, batch, copies } in replaced {
        lock.fenced(archive.note_replaced(batch, copies)).await?;
    }
    // Oldest first, so that a crash never uncovers a replaced version.
    for batches in expired.chunks(BATCHES_PER_RECEIPT) {
        let removed = |&Expired { name, reading: BatchReading { documents, exported_at, .. }, .. }| {
            Removed::whole(name.id, name.revision, documents, exported_at)
        };
        let receipt = lock.receipt(archive, RemovalKind::Prune, batches.iter().map(removed).collect());
        let id = lock.record(archive, &receipt).await?;
        for batch in batches {
            if lock.lease_of(archive)?.stop.is_cancelled() {
                return Err(WorkError::Interrupted);
            }
            for name in &batch.revisions {
                tick();
                lock.fenced(archive.remove_batch(name)).await?;
            }
            // It needs no fence, since it holds no document.
            archive.remove_departures(&batch.name).await?;
        }
        // So that a batch which a backup brings back is not taken for one that this never reached.
        let finished_at = Some(lock.operator.mongo.server().await?.now);
        lock.fenced(archive.record_removal(id, &RemovalReceipt { finished_at, ..receipt })).await?;
    }
    Ok(())
}

impl Operator<'_> {
    /// The operator's word stands in for an approval.
    pub async fn prune(
        &self,
        archive: &CollectionArchive,
        heir: Option<&Namespace>,
        damaged: Damaged,
        tick: Tick<'_>,
    ) -> Result<Option<Pruning>, WorkError> {
        ArchiveLock::with(self, &heir.into_iter().chain([&archive.namespace]).cloned().collect(), async |lock| {
            let Some(mut pruning) = plan_pruning(self.mongo, self.config, archive, heir, damaged, &[], tick).await?
            else {
                return Ok(None);
            };
            lock.tidy(archive).await?;
            let replaced = replaced_by(self.config, archive, &pruning.expired).await?;
            remove(lock, archive, &pruning.expired, &replaced, tick).await?;
            pruning.old_versions = lock.purge(archive, &holds_on(&self.control, archive, heir).await?).await?.lingering;
            Ok(Some(pruning))
        })
        .await
    }
}
