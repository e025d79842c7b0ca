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
    folders::left_behind,
    overdue::overdue_copies,
    plan::{Damaged, Pruning},
    round::{Pruned, prune_errors, prune_round},
    unreached::{Unreached, heir_of, unreached},
};
use self::{
    plan::{Effort, Expired, Planner},
    readings::Readings,
};
use super::{
    Operator, WorkError,
    custody::{BATCHES_PER_RECEIPT, Custody, JointCustody, holds_on},
};
use crate::{
    archive::{RemovalKind, Replaced, Shelf, ShelfSet},
    mongo::{Mongo, MongoError, control::Control},
    policy::{Config, Moment, Namespace, PruneRules},
};

type Tick<'a> = &'a (dyn Fn() + Sync);

/// If the clocks disagree, the earlier one prunes less.
async fn present(mongo: &Mongo) -> Result<Moment, MongoError> {
    Ok(mongo.server().await?.now.min(Moment::host_now()))
}

/// It only reads. `None` if no policy sets `archive_retain` for the shelf. `heir` is the collection that left it behind.
pub async fn plan_pruning(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    shelf: &Shelf,
    heir: Option<&Namespace>,
    damaged: Damaged,
    tick: Tick<'_>,
) -> Result<Option<Pruning>, WorkError> {
    let Some(archive) = config.archives.get(shelf.archive()) else { return Ok(None) };
    let rules = match heir {
        Some(heir) => PruneRules::inherited(config, heir),
        None => PruneRules::of(config, &shelf.namespace, &archive.location.to_string()),
    };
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
/// `renamed` is the custody of the collection's present name, through which a pause under that name takes effect.
async fn remove(
    custody: &Custody<'_>,
    renamed: Option<&Custody<'_>>,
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
                let removal = custody.fenced(shelf.remove_batch(name));
                match renamed {
                    Some(renamed) => renamed.fenced(removal).await?,
                    None => removal.await?,
                }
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
    pub async fn prune(
        &self,
        shelf: &Shelf,
        heir: Option<&Namespace>,
        damaged: Damaged,
        tick: Tick<'_>,
    ) -> Result<Option<Pruning>, WorkError> {
        JointCustody::with(self, &heir.into_iter().chain([&shelf.namespace]).cloned().collect(), async |joint| {
            let present = heir.filter(|heir| **heir != shelf.namespace).map(|heir| shelf.store().shelf(heir));
            let (custody, renamed) = (joint.of(shelf)?, present.map(|present| joint.of(&present)).transpose()?);
            let Some(mut pruning) =
                plan_pruning(self.mongo, &self.control, self.config, shelf, heir, damaged, tick).await?
            else {
                return Ok(None);
            };
            custody.fenced(shelf.tidy(custody.epoch())).await?;
            let replaced = replaced_by(self.config, shelf, &pruning.expired).await?;
            remove(custody, renamed, shelf, &pruning.expired, &replaced, tick).await?;
            pruning.old_versions = custody.purge(shelf, &holds_on(&self.control, shelf).await?).await?.lingering;
            Ok(Some(pruning))
        })
        .await
    }
}
