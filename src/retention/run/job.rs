//! One turn on one collection: take its lease, do each policy's work for a bounded time, give the lease back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{report::TurnReport, turn::Turn};
use crate::{
    model::{Moment, Namespace},
    mongo::{
        Mongo,
        control::{Brake, Control},
    },
    policy::{Config, assign},
    retention::{
        base::{CollectionInfo, LeaseGuard, Tally, WorkError},
        holds,
        pipeline::Limits,
        ttl::LateWrites,
    },
};

/// How long a pass reads before the collection goes to the back of the queue.
pub const TURN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Context {
    pub mongo: Mongo,
    pub config: Arc<Config>,
    pub stop: CancellationToken,
    /// `run --once`, which holds nothing back for a fuller batch.
    pub is_one_off: bool,
    pub late: Arc<LateWrites>,
    pub silent: Arc<holds::SilentArchives>,
}

/// In order of how soon the collection wants another turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TurnOutcome {
    Done,
    /// The round is finished, but documents changed under it.
    Unsettled,
    /// Someone else holds the lease.
    Busy,
    /// The turn ended before the backlog did.
    More,
}

impl Context {
    pub fn control(&self) -> Control {
        self.mongo.control(&self.config.daemon.control_database)
    }

    pub fn limits(&self) -> Limits {
        Limits { documents: None, deadline: Some(Instant::now() + TURN) }
    }

    /// `not_after` fixes the cutoff across the turns of one cycle. `is_racing` is what the survey found. `last` is
    /// the collection's last turn under the same policies.
    pub async fn work_on(
        &self,
        namespace: &Namespace,
        is_racing: bool,
        not_after: Moment,
        tally: &Arc<Tally>,
        last: &TurnReport,
    ) -> TurnReport {
        let mut report = last.next();
        let outcome = self.work_under_lease(namespace, is_racing, not_after, tally, &mut report).await;
        report.note(None, Instant::now(), outcome);
        report
    }

    async fn work_under_lease(
        &self,
        namespace: &Namespace,
        is_racing: bool,
        not_after: Moment,
        tally: &Arc<Tally>,
        report: &mut TurnReport,
    ) -> Result<TurnOutcome, WorkError> {
        let (control, started) = (self.control(), Instant::now());
        let cluster = control.establish().await?;
        // A loss has to be noticed before the checkpoint moves past it. A brake that fails must not stop the export.
        let guarded = if is_racing { self.guard(namespace).await.map(drop) } else { Ok(()) };
        let guarded = match guarded {
            Err(error) if error.is_retryable() => return Err(error),
            guarded => guarded,
        };
        if control.is_pressed_for(namespace).await? {
            return Ok(TurnOutcome::Busy);
        }
        let Some(lease_guard) = LeaseGuard::begin(&control, namespace, self.config.daemon.lease, &self.stop).await?
        else {
            return Ok(TurnOutcome::Busy);
        };
        let before = (tally.archived.get(), tally.deleted.get());
        match self.prepare(namespace).await {
            Ok(Ok((info, brake))) => {
                let turn = Turn {
                    context: self,
                    now: self.time_of_turn(&info, is_racing, not_after),
                    info: &info,
                    assignment: assign(&self.config, namespace),
                    brake,
                    is_racing,
                    started,
                    lease_guard: &lease_guard,
                    cluster: &cluster,
                    tally,
                };
                turn.run(report).await;
            }
            Ok(Err(outcome)) => report.note(None, started, Ok(outcome)),
            Err(error) => report.note(None, started, Err(error)),
        }
        report.note(None, started, guarded.map(|()| TurnOutcome::Done));
        lease_guard.end(Some(report.errors())).await;
        let (archived, deleted) = (tally.archived.get() - before.0, tally.deleted.get() - before.1);
        if archived + deleted > 0 {
            tracing::info!(namespace = %namespace.escaped(), archived, deleted, "made progress");
        }
        Ok(TurnOutcome::Done)
    }

    /// The collection and its brake, or the outcome of a turn that has nothing to work on.
    async fn prepare(
        &self,
        namespace: &Namespace,
    ) -> Result<Result<(CollectionInfo, Option<Brake>), TurnOutcome>, WorkError> {
        let brake = self.control().brake(namespace).await?;
        let Some(info) = CollectionInfo::observe(&self.mongo, namespace).await? else {
            return Ok(Err(TurnOutcome::Done));
        };
        // A rename since the survey may have brought a hold, a shield or a brake along.
        let is_known = async || {
            let lineage = self.control().lineage(info.uuid).await?;
            Ok::<_, WorkError>(lineage.is_some_and(|lineage| lineage.current.namespace == *namespace))
        };
        if !is_known().await? {
            holds::follow(&self.mongo, &self.control(), &self.config).await?;
            // What was read above may be out of date now.
            return Ok(Err(if is_known().await? { TurnOutcome::More } else { TurnOutcome::Done }));
        }
        Ok(Ok((info, brake)))
    }

    fn time_of_turn(&self, info: &CollectionInfo, is_racing: bool, not_after: Moment) -> Moment {
        // TTL does not stand still for a cycle. If the clocks disagree, the earlier one exports less.
        match is_racing {
            true => info.server.now,
            false if info.server.skew > self.config.daemon.max_clock_skew => info.server.now.min(Moment::host_now()),
            false => info.server.now.min(not_after),
        }
    }
}
