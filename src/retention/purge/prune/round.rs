//! The daemon's pruning. It reads without the lease, and takes it only to remove a slice, so that no export waits long.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};

use super::{
    folders::{PruneRecords, PrunedFolder, earlier_now, is_child, pruned_archives},
    readings::{ReadBudget, Readings},
    remove::{remove, replaced_by},
};
use crate::{
    archive::Replaced,
    model::{Moment, Namespace},
    mongo::{
        MongoError,
        control::{Control, PruneError},
    },
    policy::Config,
    retention::{
        base::{Context, LeaseGuard, Operator, Refusal, TURN, WorkError},
        permit::Blocker,
        purge::archive_lock::{ArchiveLock, LEASE_POLL},
    },
};

/// The batches that are read at a time, and that are removed under one lease.
const SLICE: usize = 200;
const SLICE_BESIDE_TTL: usize = 20;
/// Longer than a turn that found the lease taken takes to try again.
const ROOM_FOR_A_TURN: Duration = Duration::from_secs(6);
/// How often it starts over, as when a hold is placed.
const MOST_RETRIES: u32 = 3;

/// What a round did in one folder.
pub struct Pruned {
    /// `None` for an archive that could not be listed.
    pub namespace: Option<Namespace>,
    pub documents: u64,
    /// Why expired batches are left for later, or what went wrong.
    pub outcome: Result<Option<String>, WorkError>,
}

/// `racing` are the collections that are exported ahead of a TTL.
pub async fn prune_round(context: &Context, racing: &[Namespace]) -> Vec<Pruned> {
    let failed = |error| Pruned { namespace: None, documents: 0, outcome: Err(error) };
    let (archives, mut results) = (pruned_archives(&context.config), Vec::new());
    if archives.is_empty() {
        return Vec::new();
    }
    let (control, config) = (context.control(), &context.config);
    let (records, now) = match (PruneRecords::read(&control, config).await, earlier_now(&context.mongo).await) {
        (Ok(records), Ok(now)) => (records, now),
        (Err(error), _) | (_, Err(error)) => return vec![failed(error.into())],
    };
    let mut works = Vec::new();
    for &archive in &archives {
        match records.prunable(archive, &[]).await {
            Ok(prunable) => works.extend(prunable.folders.into_iter().map(|folder| {
                let is_racing = racing.contains(&folder.archive.namespace) || racing.contains(folder.present_name());
                let is_child = is_child(config, &folder.archive);
                (is_child, async move {
                    (archive, PruneWork { context, folder, is_racing, now, documents: 0 }.finish().await)
                })
            })),
            Err(error) => results.push((archive, failed(error.into()))),
        }
    }
    let (children, others): (Vec<_>, Vec<_>) = works.into_iter().partition(|(is_child, _)| *is_child);
    for works in [others, children] {
        let works: Vec<_> = works.into_iter().map(|(_, work)| work).collect();
        results.extend(stream::iter(works).buffer_unordered(config.daemon.concurrency).collect::<Vec<_>>().await);
    }
    for archive in archives {
        let mut errors = Vec::new();
        for (_, Pruned { namespace, outcome, .. }) in results.iter().filter(|(own, _)| own.name == archive.name) {
            let Err(error) = outcome else { continue };
            let (archive, namespace) = (archive.name.clone(), namespace.clone());
            errors.push(PruneError { archive, namespace, at: now, error: error.to_string() });
        }
        // A round that was cut short says nothing of the folders that it did not reach.
        if !context.stop.is_cancelled()
            && let Err(error) = control.set_prune_errors(&archive.location.to_string(), errors).await
        {
            tracing::warn!(%error, "how pruning ended cannot be recorded for `status`");
        }
    }
    results.into_iter().map(|(_, pruned)| pruned).collect()
}

/// What failed in the last round.
pub async fn prune_errors(control: &Control, config: &Config) -> Result<Vec<PruneError>, MongoError> {
    let mut errors = Vec::new();
    for archive in pruned_archives(config) {
        errors.extend(control.prune_errors(&archive.location.to_string()).await?);
    }
    Ok(errors)
}

struct PruneWork<'a> {
    context: &'a Context,
    folder: PrunedFolder,
    is_racing: bool,
    now: Moment,
    documents: u64,
}

impl PruneWork<'_> {
    async fn finish(mut self) -> Pruned {
        let mut outcome = self.prune().await;
        for _ in 0..MOST_RETRIES {
            if outcome.as_ref().is_err_and(WorkError::is_retryable) {
                outcome = self.prune().await;
            }
        }
        let outcome = match outcome {
            // The collection's turn fails for these, unless it is another cluster's or was dropped.
            Err(error @ (WorkError::Refused(Refusal::UnknownHolds(_) | Refusal::Paused) | WorkError::LeaseHeld)) => {
                Ok(Some(error.to_string()))
            }
            outcome => outcome,
        };
        let Self { folder: PrunedFolder { archive, .. }, documents, .. } = self;
        if documents > 0 {
            tracing::info!(namespace = %archive.namespace.escaped(), archive = archive.name(), documents, "pruned");
        }
        Pruned { namespace: Some(archive.namespace), documents, outcome }
    }

    async fn prune(&mut self) -> Result<Option<String>, WorkError> {
        let (control, now) = (self.context.control(), self.now);
        if self.context.stop.is_cancelled() {
            return Ok(None);
        }
        // A removal may have been cut off, and a collection that is gone has no turn to clear up after it.
        if self.folder.archive.has_abandoned(now).await? && self.is_ours().await? {
            self.remove_slice(&mut Readings::default(), 0, &[]).await?;
        }
        if !self.folder.may_have_expired(now).await? {
            return Ok(None);
        }
        let mut readings = Readings::load(&control, &self.folder, None).await?;
        let slice = if self.is_racing { SLICE_BESIDE_TTL } else { SLICE };
        while !self.context.stop.is_cancelled() {
            let (around, criteria) = (self.folder.context(&control).await?, self.folder.criteria(now));
            let budget =
                ReadBudget { manifests: SLICE, data_files: slice, slice: Some(slice), ..ReadBudget::UNBOUNDED };
            let planning = readings.plan(&self.folder.archive, &criteria, &around, budget, &|| ());
            let Some(plan) = self.context.stop.run_until_cancelled(planning).await.transpose()? else { break };
            readings.save(&control, &self.folder, &plan).await?;
            if !plan.expired.is_empty() {
                if let Some(pause) = self.folder.pause(&control).await? {
                    return Ok(Some(Blocker::Paused(pause).to_string()));
                }
                let finding = replaced_by(&self.context.config, &self.folder.archive, &plan.expired);
                let Some(replaced) = self.context.stop.run_until_cancelled(finding).await.transpose()? else { break };
                let removed = self.remove_slice(&mut readings, slice, &replaced).await?;
                if self.is_racing && !plan.is_whole {
                    let room = ROOM_FOR_A_TURN.min(self.context.config.daemon.interval + LEASE_POLL);
                    self.context.stop.run_until_cancelled(tokio::time::sleep(room)).await;
                }
                if removed < plan.expired.len() {
                    continue;
                }
            }
            if plan.is_whole {
                return Ok((plan.unapproved > 0).then(|| Blocker::Approval(vec![self.folder.changes()]).to_string()));
            }
        }
        Ok(None)
    }

    async fn is_ours(&self) -> Result<bool, WorkError> {
        let owner = self.folder.archive.owner().await?.map(|owner| owner.control_id);
        Ok(owner.is_some() && owner == self.context.control().identity().await?)
    }

    /// Plans again behind the fence, with the holds and the files as they are then. It reads no batch, so one that is
    /// new, or that a new hold may match, stays. Returns how many went.
    async fn remove_slice(
        &mut self,
        readings: &mut Readings,
        slice: usize,
        replaced: &[Replaced],
    ) -> Result<usize, WorkError> {
        let (folder, now) = (&self.folder, self.now);
        let operator = Operator::sign_in(&self.context.mongo, &self.context.config, "past archive_retain").await?;
        let mut lock = ArchiveLock::new(&operator);
        let removal = async {
            for name in BTreeSet::from([&folder.archive.namespace, folder.present_name()]) {
                let Some(lease_guard) = self.lease(name).await? else { return Ok(Vec::new()) };
                lock.add(lease_guard).await?;
            }
            lock.confirm().await?;
            let around = folder.context(&operator.control).await?;
            lock.fenced(folder.archive.clear_abandoned(now)).await?;
            let budget = ReadBudget { manifests: 0, data_files: 0, slice: Some(slice), ..ReadBudget::UNBOUNDED };
            let plan = readings.plan(&folder.archive, &folder.criteria(now), &around, budget, &|| ()).await?;
            remove(&lock, &folder.archive, &plan.expired, replaced, &|| ()).await?;
            for lingering in
                lock.purge(&folder.archive, &around.holds).await?.lingering.iter().filter(|one| one.is_refused)
            {
                tracing::warn!(namespace = %folder.archive.namespace.escaped(), "after a prune, {}", lingering.problem);
            }
            Ok::<_, WorkError>(plan.expired)
        };
        let removed = removal.await;
        lock.end().await;
        let removed = removed?;
        self.documents += removed.iter().map(|batch| batch.reading.documents).sum::<u64>();
        Ok(removed.len())
    }

    /// `None` if the process is stopping. A backlog makes way for it, but an export ahead of TTL comes first.
    async fn lease(&self, namespace: &Namespace) -> Result<Option<LeaseGuard>, WorkError> {
        let Context { config, stop, .. } = self.context;
        let (control, started) = (self.context.control(), Instant::now());
        while !stop.is_cancelled() {
            let lease_guard = match self.is_racing {
                true => LeaseGuard::begin(&control, namespace, config.daemon.lease, stop).await?,
                false => LeaseGuard::begin_pressing(&control, namespace, config.daemon.lease, stop).await?,
            };
            match lease_guard {
                Some(lease_guard) => return Ok(Some(lease_guard)),
                None if started.elapsed() > TURN * 2 + config.daemon.lease => return Err(WorkError::LeaseHeld),
                None => tokio::time::sleep(LEASE_POLL).await,
            }
        }
        Ok(None)
    }
}
