//! The order of work within a turn: first what TTL is about to take, then the brake, then everything else.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use itertools::Itertools;

use super::{
    policy_run::PolicyRun,
    report::{TurnOrder, TurnReport},
    rest::{Rest, Surroundings},
    rollups::rollups,
};
use crate::{
    model::{ControlId, Moment, Namespace},
    mongo::{catalog::Ttl, control::Brake},
    policy::{Assignment, Expiry, Policy},
    retention::{
        base::{CollectionInfo, Context, LeaseGuard, Tally, TurnOutcome, WorkError, child_scheme},
        holds::{HoldCopies, SilentArchives},
        pipeline::{Destination, Pipeline},
        ttl::{
            Braking, Clearance, LateWrites, TrackedTtl, TtlWatcher, archive_late_writes, is_brake_abandoned, originals,
            reconcile, shortest_allowed,
        },
    },
};

pub struct Turn<'a> {
    pub context: &'a Context,
    pub late: &'a LateWrites,
    pub silent: &'a SilentArchives,
    pub info: &'a Arc<CollectionInfo>,
    pub assignment: Assignment,
    pub brake: Option<Brake>,
    /// Whether it has had its check for gaps, which must come before any export ahead of a TTL.
    pub is_racing: bool,
    /// Before that check.
    pub started: Instant,
    pub lease_guard: &'a LeaseGuard,
    /// Those of the collections in which its documents have children.
    pub child_leases: &'a BTreeMap<Namespace, LeaseGuard>,
    pub control_id: &'a ControlId,
    pub now: Moment,
    pub tally: &'a Arc<Tally>,
}

impl<'a> Turn<'a> {
    /// A policy that fails does not keep the others from their work. `report` comes with the last turn's failures.
    pub async fn run(&self, report: &mut TurnReport) {
        let policies: Vec<&Arc<Policy>> = self.assignment.policies.iter().filter(|policy| policy.has_work()).collect();
        self.tally.keep_only(&|name| policies.iter().any(|policy| policy.name == name));
        let place = |policy: &&Arc<Policy>| match report.backoff_of(&policy.name) {
            Some(backoff) if policies.len() > 1 => backoff.place(self.context.is_one_off, Instant::now()),
            _ => TurnOrder::First,
        };
        let places: Vec<TurnOrder> = policies.iter().map(place).collect();
        let may_rest = !self.context.is_one_off && !self.is_racing && self.brake.is_none();
        let seen = if may_rest { Surroundings::read(self.context, self.info.namespace()).await.ok() } else { None };
        let mut rests = Vec::new();
        for now in [TurnOrder::First, TurnOrder::Last, TurnOrder::LastUnlessBacklog] {
            let group: Vec<&Arc<Policy>> =
                policies.iter().zip(&places).filter(|(_, place)| **place == now).map(|(policy, _)| *policy).collect();
            if group.is_empty() || now == TurnOrder::LastUnlessBacklog && report.outcome() == TurnOutcome::More {
                continue;
            }
            let runs = self.work(&group, report).await;
            rests.extend(runs.iter().filter_map(|run| Some((run.pipeline.policy.name.clone(), run.rest()?))));
        }
        let is_idle = rests.len() == policies.len() && report.outcome() == TurnOutcome::Done;
        let period = rests.iter().map(|(_, (_, period))| *period).min().filter(|_| is_idle);
        let searches = rests.into_iter().map(|(policy, (search, _))| (policy, search)).collect();
        report.memory.rest = period.zip(seen).map(|(period, seen)| Rest { period, searches, seen });
        if policies.is_empty() {
            report.note(None, Instant::now(), self.settle_brake(&[], &[]).await.map(|()| TurnOutcome::Done));
        }
        if self.is_racing && self.context.is_one_off {
            // The next run judges what was lost meanwhile by this last check.
            report.note(None, Instant::now(), self.watch_ttl().await);
        }
    }

    async fn work(&self, policies: &[&Arc<Policy>], report: &mut TurnReport) -> Vec<PolicyRun<'a>> {
        let mut runs: Vec<PolicyRun<'a>> = Vec::new();
        for policy in policies {
            report.try_again(&policy.name);
            let started = Instant::now();
            match self.start_run(policy).await {
                Ok(run) => runs.push(run),
                Err(error) => {
                    report.note(Some(&policy.name), started, Err(error));
                    // What is known of its archive stays true while that is out of reach.
                    if let Ok(progress) = self.info.progress(&self.context.control(), policy).await {
                        self.tally.set_damaged(policy, &progress.recheck);
                    }
                }
            }
        }
        let mut clearances = Vec::new();
        for run in &mut runs {
            clearances.extend(self.keep_ahead_of_ttl(run, report).await);
        }
        if self.is_clear_of_ttl(&runs, report) {
            let archiving = runs.iter().filter(|run| run.pipeline.destination.is_some());
            if let Some(Some(read)) = archiving.map(|run| run.progress.changes.map(|read| read.through)).min() {
                self.late.settle(self.info.namespace(), read);
            }
            let copies: Vec<&HoldCopies> = runs.iter().map(|run| &run.hold_copies).collect();
            report.note(
                None,
                Instant::now(),
                self.settle_brake(&clearances, &copies).await.map(|()| TurnOutcome::Done),
            );
        }
        for run in &mut runs {
            let (stored, started, deleted) = (run.progress.clone(), Instant::now(), self.tally.deleted.get());
            let policy = run.pipeline.policy.clone();
            let is_this_cycle =
                |at: &Instant| self.context.is_one_off || at.elapsed() < self.context.config.daemon.interval;
            run.search = report.memory.searches.remove(&policy.name);
            let outcome = run.advance(self.control_id, report.spent.get(&policy.name).is_some_and(is_this_cycle)).await;
            let search = run.search.clone().filter(|_| !self.context.is_one_off);
            report.memory.searches.extend(search.map(|search| (policy.name.clone(), search)));
            if policy.load().max_per_cycle.is_some() && self.tally.deleted.get() > deleted {
                report.spent.insert(policy.name.clone(), started);
            }
            let outcome = if run.progress == stored { outcome } else { self.save(run, outcome).await };
            let outcome = report.excuse_fence(&policy.name, outcome);
            report.note(Some(&policy.name), started, outcome);
        }
        // Another policy may just have begun to use its archive.
        for run in runs
            .iter()
            .filter(|run| runs.len() > 1 && report.backoff_of(&run.pipeline.policy.name).is_none())
            .collect_vec()
        {
            let (Some(destination), started) = (&run.pipeline.destination, Instant::now()) else { continue };
            let noted = destination.note_other_archives(&self.context.control()).await;
            report.note(Some(&run.pipeline.policy.name), started, noted.map(|()| TurnOutcome::Done));
        }
        runs
    }

    async fn keep_ahead_of_ttl(&self, run: &mut PolicyRun<'_>, report: &mut TurnReport) -> Vec<Clearance> {
        let (stored, started, braked_since) =
            (run.progress.clone(), Instant::now(), self.brake.as_ref().map(|brake| brake.since));
        let caught_up = archive_late_writes(&run.pipeline, self.late, &run.ttls, braked_since, &mut run.progress).await;
        if caught_up.is_ok() || run.progress.changes.is_some() {
            run.progress.known_ttls = Some(run.ttls.iter().map(TrackedTtl::name).collect());
        }
        let caught_up = if run.progress == stored { caught_up } else { self.save(run, caught_up).await };
        report.note(Some(&run.pipeline.policy.name), started, caught_up);
        let mut clearances = Vec::new();
        for ttl in &run.ttls {
            let started = Instant::now();
            let reconciled = reconcile(&run.pipeline, ttl, &mut run.progress).await.map(|(outcome, clearance)| {
                clearances.push(clearance);
                outcome
            });
            report.note(Some(&run.pipeline.policy.name), started, self.save(run, reconciled).await);
        }
        clearances
    }

    /// Whether `runs` have gone well so far, and speak for every policy whose documents a TTL can reach.
    fn is_clear_of_ttl(&self, runs: &[PolicyRun<'_>], report: &TurnReport) -> bool {
        let is_sound = |policy: &Policy| {
            report.backoff_of(&policy.name).is_none() && runs.iter().any(|run| run.pipeline.policy.name == policy.name)
        };
        let is_out_of_reach =
            |policy: &Policy| self.is_racing && !policy.exports_ahead_of_ttl() && self.ttls_of(policy).is_empty();
        let mut working = self.assignment.policies.iter().filter(|policy| policy.has_work());
        working.clone().any(|policy| is_sound(policy))
            && working.all(|policy| is_sound(policy) || is_out_of_reach(policy))
    }

    async fn start_run(&self, policy: &Arc<Policy>) -> Result<PolicyRun<'a>, WorkError> {
        let Self { context, info, lease_guard, now, tally, is_racing, .. } = *self;
        let scheme = info.scheme(policy)?;
        // A policy that cannot read its documents claims no archive.
        info.access(&scheme.time_field, &policy.query())?;
        let found = info.family(&context.mongo, policy, context.config.audit.query_timeout).await?;
        let (family, infos) = found.map(|found| (found.family, found.children)).unzip();
        let links = family.as_ref().map(|family| family.all_links.clone()).unwrap_or_default();
        let control = context.control();
        let pipeline = async |info: Arc<CollectionInfo>, scheme, lease_guard, tally| {
            let destination =
                Destination::claim(&control, &context.config, policy, &info, &links, self.control_id).await?;
            let (policy, rollups, family, children) = (policy.clone(), None, None, Vec::new());
            Ok::<_, WorkError>(Pipeline {
                context,
                lease_guard,
                tally,
                info,
                policy,
                scheme,
                rollups,
                destination,
                now,
                is_racing,
                family,
                children,
            })
        };
        let mut children = Vec::new();
        for (child, member) in infos.into_iter().flatten().zip(family.iter().flat_map(|family| &family.members[1..])) {
            let lease_guard = self.child_leases.get(&member.namespace).ok_or(WorkError::LeaseHeld)?;
            children.push(
                pipeline(child, child_scheme(&scheme, member), lease_guard, tally.of_children(&member.namespace))
                    .await?,
            );
        }
        let (rollups, ttls) = (rollups(context, info, policy, lease_guard), self.ttls_of(policy));
        let pipeline =
            Pipeline { rollups, family, children, ..pipeline(info.clone(), scheme, lease_guard, tally.clone()).await? };
        PolicyRun::start(pipeline, ttls, self.silent).await
    }

    async fn watch_ttl(&self) -> Result<TurnOutcome, WorkError> {
        TtlWatcher { context: self.context, late: self.late }
            .watch(self.info.namespace())
            .await
            .map(|_| TurnOutcome::Done)
    }

    /// Saves what was done before `outcome`, even if that is a failure.
    async fn save(
        &self,
        run: &PolicyRun<'_>,
        outcome: Result<TurnOutcome, WorkError>,
    ) -> Result<TurnOutcome, WorkError> {
        // TTL may have overtaken a slow turn, and that can be seen only while the old checkpoint stands.
        if run.ttls.iter().any(|ttl| self.started.elapsed() > ttl.leads.period)
            && let Err(error) = self.watch_ttl().await
            && error.is_retryable()
        {
            return Err(error);
        }
        let saved = self.context.control().save_progress(&run.progress).await;
        outcome.and_then(|outcome| Ok(saved.map(|()| outcome)?))
    }

    fn ttls_of(&self, policy: &Policy) -> Vec<TrackedTtl> {
        if self.is_racing && policy.store().is_some() {
            TrackedTtl::all(self.info, policy, self.brake.as_ref())
        } else {
            Vec::new()
        }
    }

    async fn settle_brake(&self, clearances: &[Clearance], copies: &[&HoldCopies]) -> Result<(), WorkError> {
        let namespace = self.info.namespace();
        let braking = Braking::new(&self.context.mongo, &self.context.config, namespace);
        if !self.is_racing {
            self.context.control().forget_watches(namespace).await?;
        }
        if !self.assignment.races_ttl() {
            let is_handed_over = self.assignment.policies.iter().all(|policy| policy.expiry() != Expiry::Ttl);
            return match self
                .brake
                .clone()
                .filter(|brake| is_handed_over && is_brake_abandoned(brake, &self.assignment))
            {
                Some(brake) => braking.forget(brake).await,
                None => Ok(()),
            };
        }
        // After a reload, these policies may no longer be the operator's.
        if self.brake.is_none() || self.lease_guard.stop.is_cancelled() {
            return Ok(());
        }
        // A TTL that reaches no exporting policy's documents has nothing to wait for. One that has changed since
        // this turn looked waits for the next.
        let tracked = originals(self.brake.as_ref(), self.info.uuid, self.info.ttls());
        let limit = |ttl: &Ttl| {
            let is_known = tracked.iter().any(|(seen, _)| seen == ttl);
            let limits =
                clearances.iter().filter(|clearance| clearance.index == ttl.index).map(|clearance| clearance.until);
            is_known.then(|| limits.min().unwrap_or(Moment::MAX))
        };
        let least = |ttl: &Ttl| shortest_allowed(&self.assignment, self.info.collection.own_time_field(), ttl);
        braking.ease("the export has caught up", copies, least, limit).await
    }
}
