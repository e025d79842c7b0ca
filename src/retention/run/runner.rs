//! One turn on one collection: take its lease, do each policy's work for a bounded time, give the lease back.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{report::TurnReport, turn::Turn};
use crate::{
    model::{Moment, Namespace},
    mongo::control::Brake,
    policy::assign,
    retention::{
        base::{CollectionInfo, Context, LeaseGuard, Tally, TurnOutcome, WorkError},
        holds,
        ttl::{LateWrites, Outlook, TtlWatcher},
    },
};

type ChildLeases = BTreeMap<Namespace, LeaseGuard>;

async fn end_all(leases: ChildLeases) {
    for lease_guard in leases.into_values() {
        lease_guard.end(None).await;
    }
}

#[derive(Clone)]
pub struct Runner {
    pub context: Context,
    pub late: Arc<LateWrites>,
    pub silent: Arc<holds::SilentArchives>,
}

impl Runner {
    pub async fn watch_ttl(&self, namespace: &Namespace) -> Result<Outlook, WorkError> {
        TtlWatcher { context: &self.context, late: &self.late }.watch(namespace).await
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
        let (control, started) = (self.context.control(), Instant::now());
        let control_id = control.establish().await?;
        // A loss has to be noticed before the checkpoint moves past it. A brake that fails must not stop the export.
        let watched = if is_racing { self.watch_ttl(namespace).await.map(drop) } else { Ok(()) };
        let watched = match watched {
            Err(error) if error.is_retryable() => return Err(error),
            watched => watched,
        };
        let Some((lease_guard, child_leases)) = self.leases(namespace).await? else { return Ok(TurnOutcome::Busy) };
        let before = (tally.archived.get(), tally.deleted.get());
        match self.prepare(namespace).await {
            Ok(Ok((info, brake))) => {
                let turn = Turn {
                    context: &self.context,
                    late: &self.late,
                    silent: &self.silent,
                    now: self.time_of_turn(&info, is_racing, not_after),
                    info: &Arc::new(info),
                    assignment: assign(&self.context.config, namespace),
                    brake,
                    is_racing,
                    started,
                    lease_guard: &lease_guard,
                    child_leases: &child_leases,
                    control_id: &control_id,
                    tally,
                };
                turn.run(report).await;
            }
            Ok(Err(outcome)) => report.note(None, started, Ok(outcome)),
            Err(error) => report.note(None, started, Err(error)),
        }
        report.note(None, started, watched.map(|()| TurnOutcome::Done));
        end_all(child_leases).await;
        lease_guard.end(Some(report.errors())).await;
        let (archived, deleted) = (tally.archived.get() - before.0, tally.deleted.get() - before.1);
        if archived + deleted > 0 {
            tracing::info!(namespace = %namespace.escaped(), archived, deleted, "made progress");
        }
        Ok(TurnOutcome::Done)
    }

    /// The collection's and those of its children, or none of them.
    async fn leases(&self, namespace: &Namespace) -> Result<Option<(LeaseGuard, ChildLeases)>, WorkError> {
        let (Context { config, stop, .. }, control) = (&self.context, self.context.control());
        let mut leases = ChildLeases::new();
        let mut names = assign(config, namespace).members(namespace);
        names.insert(namespace.clone());
        // In the order of their names, so that one of two families with a common child gets all that it needs.
        for name in names {
            let begin = async {
                match control.is_pressed_for(&name).await? {
                    true => Ok(None),
                    false => LeaseGuard::begin(&control, &name, config.daemon.lease, stop).await,
                }
            };
            match begin.await {
                Ok(Some(lease_guard)) => leases.extend([(name, lease_guard)]),
                missed => {
                    end_all(leases).await;
                    return Ok(missed.map(|_| None)?);
                }
            }
        }
        Ok(leases.remove(namespace).map(|own| (own, leases)))
    }

    /// The collection and its brake, or the outcome of a turn that has nothing to work on.
    async fn prepare(
        &self,
        namespace: &Namespace,
    ) -> Result<Result<(CollectionInfo, Option<Brake>), TurnOutcome>, WorkError> {
        let brake = self.context.control().brake(namespace).await?;
        let Some(info) = CollectionInfo::observe(&self.context.mongo, namespace).await? else {
            return Ok(Err(TurnOutcome::Done));
        };
        // A rename since the survey may have brought a hold, a shield or a brake along.
        let mut members = vec![(namespace.clone(), info.uuid)];
        for child in assign(&self.context.config, namespace).members(namespace) {
            members.extend(self.context.mongo.describe(&child).await?.and_then(|found| Some((child, found.uuid?))));
        }
        let is_known = async || {
            for (name, uuid) in &members {
                if self.context.control().lineage(*uuid).await?.is_none_or(|lineage| lineage.current.namespace != *name)
                {
                    return Ok(false);
                }
            }
            Ok::<_, WorkError>(true)
        };
        if !is_known().await? {
            holds::follow(&self.context.mongo, &self.context.control(), &self.context.config).await?;
            // What was read above may be out of date now.
            return Ok(Err(if is_known().await? { TurnOutcome::More } else { TurnOutcome::Done }));
        }
        Ok(Ok((info, brake)))
    }

    fn time_of_turn(&self, info: &CollectionInfo, is_racing: bool, not_after: Moment) -> Moment {
        // TTL does not stand still for a cycle. If the clocks disagree, the earlier one exports less.
        match is_racing {
            true => info.server.now,
            false if info.server.skew > self.context.config.daemon.max_clock_skew => {
                info.server.now.min(Moment::host_now())
            }
            false => info.server.now.min(not_after),
        }
    }
}
