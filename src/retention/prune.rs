//! Expires whole batches once their newest document is past `archive_retain`. The command, the daemon, `approve` and
//! the audit all go by one plan.

mod approval;
mod folders;
mod overdue;
mod plan;
mod readings;
mod round;
mod unreached;

pub use self::{
    approval::{PruneApproval, pending_prunes, remember_rules},
    overdue::overdue_copies,
    plan::{Damaged, Pruning},
    round::{Pruned, prune_round},
    unreached::{Unreached, unreached},
};
use self::{
    plan::{Effort, Expired, Planner},
    readings::Readings,
};
use super::{
    Operator, WorkError,
    custody::{BATCHES_PER_RECEIPT, Custody, holds_on},
};
use crate::{
    archive::{RemovalKind, Replaced, Shelf, ShelfSet},
    mongo::{Mongo, MongoError, control::Control},
    policy::{Config, Moment, PruneRules},
};

type Tick<'a> = &'a (dyn Fn() + Sync);

/// If the clocks disagree, the earlier one prunes less.
async fn present(mongo: &Mongo) -> Result<Moment, MongoError> {
    Ok(mongo.server().await?.now.min(Moment::host_now()))
}

/// It only reads. `None` if no policy sets `archive_retain` for the shelf.
pub async fn plan_pruning(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    shelf: &Shelf,
    damaged: Damaged,
    tick: Tick<'_>,
) -> Result<Option<Pruning>, WorkError> {
    let Some(archive) = config.archives.get(shelf.archive()) else { return Ok(None) };
    let rules = PruneRules::of(config, &shelf.namespace, &archive.location.to_string());
    if rules.shortest().is_none() {
        return Ok(None);
    }
    let (holds, now) = (holds_on(control, shelf).await?, present(mongo).await?);
    let planner = Planner { shelf, rules: &rules, approval: None, holds: &holds, now, damaged };
    Ok(Some(planner.plan(&mut Readings::default(), Effort::UNBOUNDED, tick).await?))
}

/// It only reads, and needs no lease.
async fn replaced_by(config: &Config, shelf: &Shelf, expired: &[Expired]) -> Result<Vec<Replaced>, WorkError> {
    let going: Vec<_> = expired.iter().filter_map(|batch| batch.revisions.last().copied()).collect();
    Ok(ShelfSet::around(std::slice::from_ref(shelf), config).await.replaced_by(&going).await?)
}

/// Under the lease no delete is relying on a batch, and a later one reads its copy back or exports it again.
async fn remove(
    custody: &Custody<'_>,
    shelf: &Shelf,
    expired: &[Expired],
    replaced: &[Replaced],
    tick: Tick<'_>,
) -> Result<(), WorkError> {
    if let Some(end) = expired.iter().flat_map(|batch| &batch.revisions).map(|name| name.range.to).max() {
        custody.fenced(shelf.note_pruned(end)).await?;
    }
    for Replaced { shelf, batch, copies } in replaced {
        custody.fenced(shelf.note_replaced(batch, copies)).await?;
    }
    // Oldest first, so that a crash never uncovers a replaced version.
    for batches in expired.chunks(BATCHES_PER_RECEIPT) {
        let removed = batches.iter().map(|batch| batch.removed.clone()).collect();
        let receipt = custody.record_as(shelf, RemovalKind::Prune, removed, None, Vec::new()).await?;
        for batch in batches {
            if custody.is_stopped() {
                return Err(WorkError::Interrupted);
            }
            for name in &batch.revisions {
                tick();
                custody.fenced(shelf.remove_batch(name)).await?;
            }
            if let Some(name) = batch.revisions.last() {
                // It needs no fence, since it holds no document.
                shelf.remove_departures(name).await?;
            }
        }
        custody.finish(shelf, receipt).await?;
    }
    Ok(())
}

impl Operator<'_> {
    /// The operator's word stands in for an approval.
    pub async fn prune(&self, shelf: &Shelf, damaged: Damaged, tick: Tick<'_>) -> Result<Option<Pruning>, WorkError> {
        Custody::with(self, &shelf.namespace, async |custody| {
            let Some(mut pruning) = plan_pruning(self.mongo, &self.control, self.config, shelf, damaged, tick).await?
            else {
                return Ok(None);
            };
            custody.fenced(shelf.tidy(custody.epoch())).await?;
            let replaced = replaced_by(self.config, shelf, &pruning.expired).await?;
            remove(custody, shelf, &pruning.expired, &replaced, tick).await?;
            pruning.old_versions = custody.purge(shelf, &holds_on(&self.control, shelf).await?).await?.lingering;
            Ok(Some(pruning))
        })
        .await
    }
}
