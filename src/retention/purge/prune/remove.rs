//! Removes what a plan has found expired, and the command that does so at once.

use super::{
    folders::present,
    plan::{Damaged, Expired, PrunePlanner, Pruning, ReadBudget, Tick},
    readings::Readings,
};
use crate::{
    archive::{ArchiveSet, CollectionArchive, RemovalKind, Replaced},
    model::Namespace,
    mongo::{Mongo, control::Control},
    policy::{Config, PruneRules},
    retention::{
        base::{Operator, WorkError},
        purge::{
            archive_lock::{ArchiveLock, ArchiveLocks, BATCHES_PER_RECEIPT},
            folder_holds::holds_on,
        },
    },
};

/// It only reads. `None` if no policy sets `archive_retain` for the archive. `heir` is the collection that left it behind.
pub async fn plan_pruning(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    archive: &CollectionArchive,
    heir: Option<&Namespace>,
    damaged: Damaged,
    tick: Tick<'_>,
) -> Result<Option<Pruning>, WorkError> {
    let Some(settings) = config.archives.get(archive.name()) else { return Ok(None) };
    let rules = match heir {
        Some(heir) => PruneRules::inherited(config, heir),
        None => PruneRules::of(config, &archive.namespace, &settings.location.to_string()),
    };
    if rules.shortest().is_none() {
        return Ok(None);
    }
    let (holds, now) = (holds_on(control, archive, heir).await?, present(mongo).await?);
    let planner = PrunePlanner { archive, rules: &rules, approval: None, holds: &holds, now, damaged };
    Ok(Some(planner.plan(&mut Readings::default(), ReadBudget::UNBOUNDED, tick).await?))
}

/// It only reads, and needs no lease.
pub(super) async fn replaced_by(
    config: &Config,
    archive: &CollectionArchive,
    expired: &[Expired],
) -> Result<Vec<Replaced>, WorkError> {
    let going: Vec<_> = expired.iter().filter_map(|batch| batch.revisions.last().copied()).collect();
    Ok(ArchiveSet::around(std::slice::from_ref(archive), config).await.replaced_by(&going).await?)
}

/// Under the lease no delete is relying on a batch, and a later one reads its copy back or exports it again.
/// `renamed` is the custody of the collection's present name, through which a pause under that name takes effect.
pub(super) async fn remove(
    lock: &ArchiveLock<'_>,
    renamed: Option<&ArchiveLock<'_>>,
    archive: &CollectionArchive,
    expired: &[Expired],
    replaced: &[Replaced],
    tick: Tick<'_>,
) -> Result<(), WorkError> {
    if let Some(end) = expired.iter().flat_map(|batch| &batch.revisions).map(|name| name.range.to).max() {
        lock.fenced(archive.note_pruned(end)).await?;
    }
    for Replaced { archive, batch, copies } in replaced {
        lock.fenced(archive.note_replaced(batch, copies)).await?;
    }
    // Oldest first, so that a crash never uncovers a replaced version.
    for batches in expired.chunks(BATCHES_PER_RECEIPT) {
        let removed = batches.iter().map(|batch| batch.removed.clone()).collect();
        let receipt = lock.record_as(archive, RemovalKind::Prune, removed, None, Vec::new()).await?;
        for batch in batches {
            if lock.is_stopped() {
                return Err(WorkError::Interrupted);
            }
            for name in &batch.revisions {
                tick();
                let removal = lock.fenced(archive.remove_batch(name));
                match renamed {
                    Some(renamed) => renamed.fenced(removal).await?,
                    None => removal.await?,
                }
            }
            if let Some(name) = batch.revisions.last() {
                // It needs no fence, since it holds no document.
                archive.remove_departures(name).await?;
            }
        }
        lock.finish(archive, receipt).await?;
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
        ArchiveLocks::with(self, &heir.into_iter().chain([&archive.namespace]).cloned().collect(), async |joint| {
            let present = heir.filter(|heir| **heir != archive.namespace).map(|heir| archive.store().archive(heir));
            let (lock, renamed) = (joint.of(archive)?, present.map(|present| joint.of(&present)).transpose()?);
            let Some(mut pruning) =
                plan_pruning(self.mongo, &self.control, self.config, archive, heir, damaged, tick).await?
            else {
                return Ok(None);
            };
            lock.fenced(archive.tidy(lock.epoch())).await?;
            let replaced = replaced_by(self.config, archive, &pruning.expired).await?;
            remove(lock, renamed, archive, &pruning.expired, &replaced, tick).await?;
            pruning.old_versions = lock.purge(archive, &holds_on(&self.control, archive, heir).await?).await?.lingering;
            Ok(Some(pruning))
        })
        .await
    }
}
