//! The order of work within a turn: first what TTL is about to take, then the brake, then everything else.

use std::{sync::Arc, time::Instant};

use super::{
    job::{Context, TurnOutcome},
    policy_run::{ClaimedArchive, PolicyRun},
    report::{TurnOrder, TurnReport},
};
use crate::{
    model::Moment,
    mongo::{
        catalog::Ttl,
        control::{Brake, Progress},
    },
    policy::{Assignment, Expiry, ExportAt, Policy, Undated},
    retention::{
        base::{CollectionInfo, LeaseGuard, Tally, WorkError},
        holds::HoldCopies,
        permit::Blocker,
        ttl::{Braking, Clearance, TrackedTtl, is_brake_abandoned, originals, shortest_allowed},
    },
};

pub struct Turn<'a> {
    pub context: &'a Context,
    pub info: &'a CollectionInfo,
    pub assignment: Assignment,
    pub brake: Option<Brake>,
    /// Whether it has had its look for gaps, which must come before any export ahead of a TTL.
    pub is_racing: bool,
    /// Before that look.
    pub started: Instant,
    pub lease_guard: &'a LeaseGuard,
    pub cluster: &'a str,
    pub now: Moment,
    pub tally: &'a Arc<Tally>,
}

impl<'a> Turn<'a> {
    /// A policy that fails does not keep the others from their work. `worked` comes with the last turn's setbacks.
    pub async fn run(&self, report: &mut TurnReport) {
        let policies: Vec<&Arc<Policy>> = self.assignment.policies.iter().filter(|policy| policy.has_work()).collect();
        self.tally.keep_only(|name| policies.iter().any(|policy| policy.name == name));
        let place = |policy: &&Arc<Policy>| match report.backoff_of(&policy.name) {
            Some(backoff) if policies.len() > 1 => backoff.place(self.context.is_one_off, Instant::now()),
            _ => TurnOrder::First,
        };
        let places: Vec<TurnOrder> = policies.iter().map(place).collect();
        for now in [TurnOrder::First, TurnOrder::Last, TurnOrder::LastUnlessBacklog] {
            let group: Vec<&Arc<Policy>> =
                policies.iter().zip(&places).filter(|(_, place)| **place == now).map(|(policy, _)| *policy).collect();
            if group.is_empty() || now == TurnOrder::LastUnlessBacklog && report.outcome() == TurnOutcome::More {
                continue;
            }
            self.work(&group, report).await;
        }
        if policies.is_empty() {
            report.note(None, Instant::now(), self.settle_brake(&[], &[]).await.map(|()| TurnOutcome::Done));
        }
        if self.is_racing && self.context.is_one_off {
            // The next run judges what was lost meanwhile by this last look.
            report.note(
                None,
                Instant::now(),
                self.context.guard(self.info.namespace()).await.map(|_| TurnOutcome::Done),
            );
        }
    }

    async fn work(&self, policies: &[&Arc<Policy>], report: &mut TurnReport) {
        let mut runs: Vec<(PolicyRun<'a>, Progress)> = Vec::new();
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
        for (run, progress) in &mut runs {
            self.tally.set_damaged(&run.policy, &progress.recheck);
            clearances.extend(self.keep_ahead_of_ttl(run, progress, report).await);
        }
        if self.is_clear_of_ttl(&runs, report) {
            if let Some(Some(read)) = runs
                .iter()
                .filter(|(run, _)| run.destination.is_some())
                .map(|(_, progress)| progress.changes.map(|read| read.through))
                .min()
            {
                self.context.late.settle(self.info.namespace(), read);
            }
            let copies: Vec<&HoldCopies> = runs.iter().map(|(run, _)| &run.hold_copies).collect();
            report.note(
                None,
                Instant::now(),
                self.settle_brake(&clearances, &copies).await.map(|()| TurnOutcome::Done),
            );
        }
        for (run, progress) in &mut runs {
            let (stored, started) = (progress.clone(), Instant::now());
            let deleted = self.tally.deleted.get();
            let is_this_cycle =
                |at: &Instant| self.context.is_one_off || at.elapsed() < self.context.config.daemon.interval;
            let is_spent = report.spent.get(&run.policy.name).is_some_and(is_this_cycle);
            // An edit can be seen only until its document is deleted.
            let looked = run.follow_departures(progress).await;
            let mut outcome = self.advance(run, progress, is_spent).await.and_then(|outcome| looked.map(|()| outcome));
            if run.policy.load().max_per_cycle.is_some() && self.tally.deleted.get() > deleted {
                report.spent.insert(run.policy.name.clone(), started);
            }
            if matches!(outcome, Ok(TurnOutcome::Done | TurnOutcome::Unsettled)) {
                outcome = run.recheck(progress).await.and(outcome);
            }
            let has_deleted = run.policy.deletes() && !is_spent && progress.waiting.is_none();
            let has_caught_up = has_deleted && matches!(outcome, Ok(TurnOutcome::Done | TurnOutcome::Unsettled));
            let settled = run.settle_rollups(outcome.is_err(), has_caught_up).await;
            let outcome = outcome.and_then(|outcome| settled.map(|()| outcome));
            self.tally.set_damaged(&run.policy, &progress.recheck);
            let outcome = if *progress == stored { outcome } else { self.save(run, progress, outcome).await };
            report.note(Some(&run.policy.name), started, outcome);
        }
    }

    async fn keep_ahead_of_ttl(
        &self,
        run: &PolicyRun<'_>,
        progress: &mut Progress,
        report: &mut TurnReport,
    ) -> Vec<Clearance> {
        let (tracks, stored, started) = (self.tracks(&run.policy), progress.clone(), Instant::now());
        let caught_up = run.archive_late_writes(&tracks, self.brake.as_ref().map(|brake| brake.since), progress).await;
        if caught_up.is_ok() || progress.changes.is_some() {
            progress.known_ttls = Some(tracks.iter().map(TrackedTtl::name).collect());
        }
        let caught_up = if *progress == stored { caught_up } else { self.save(run, progress, caught_up).await };
        report.note(Some(&run.policy.name), started, caught_up);
        let mut clearances = Vec::new();
        for track in tracks {
            let started = Instant::now();
            let reconciled = run.reconcile(&track, progress).await.map(|(outcome, clearance)| {
                clearances.push(clearance);
                outcome
            });
            report.note(Some(&run.policy.name), started, self.save(run, progress, reconciled).await);
        }
        clearances
    }

    /// Whether `tasks` have gone well so far, and speak for every policy whose documents a TTL can reach.
    fn is_clear_of_ttl(&self, runs: &[(PolicyRun<'_>, Progress)], report: &TurnReport) -> bool {
        let is_sound = |policy: &Policy| {
            report.backoff_of(&policy.name).is_none() && runs.iter().any(|(run, _)| run.policy.name == policy.name)
        };
        let is_out_of_reach =
            |policy: &Policy| self.is_racing && !policy.exports_ahead_of_ttl() && self.tracks(policy).is_empty();
        let mut working = self.assignment.policies.iter().filter(|policy| policy.has_work());
        working.clone().any(|policy| is_sound(policy))
            && working.all(|policy| is_sound(policy) || is_out_of_reach(policy))
    }

    async fn start_run(&self, policy: &Arc<Policy>) -> Result<(PolicyRun<'a>, Progress), WorkError> {
        let Self { context, info, lease_guard, cluster, now, tally, .. } = *self;
        let scheme = info.scheme(policy)?;
        let access = info.access(&scheme.time_field, &policy.query())?;
        let destination = ClaimedArchive::claim(&context.control(), policy, info, cluster).await?;
        let hold_copies = match &destination {
            Some(destination) => HoldCopies::in_store(destination.archive.store()).await?,
            None => HoldCopies::without_waiting_again(&context.config, &context.silent).await,
        };
        // A hold that cannot be read stops deletion by itself, and must not stop the export.
        if let Err(error) = hold_copies.bring_up_to_date(&context.control()).await {
            tracing::warn!(%error, "the copies of the holds in the archive are not up to date");
        }
        let run = PolicyRun {
            access,
            destination,
            hold_copies,
            control: context.control(),
            mongo: &context.mongo,
            policy: policy.clone(),
            context,
            scheme,
            tally,
            lease_guard,
            info,
            cluster,
            now,
        };
        run.prepare_rollups().await?;
        run.end_cut_off_deletions().await?;
        let progress = run.progress().await?;
        Ok((run, progress))
    }

    /// TTL may have overtaken a slow turn, and that can be seen only while the old checkpoint stands.
    async fn save(
        &self,
        run: &PolicyRun<'_>,
        progress: &Progress,
        outcome: Result<TurnOutcome, WorkError>,
    ) -> Result<TurnOutcome, WorkError> {
        let is_slow = self.tracks(&run.policy).iter().any(|track| self.started.elapsed() > track.leads.period);
        if is_slow
            && let Err(error) = self.context.guard(self.info.namespace()).await
            && error.is_retryable()
        {
            return Err(error);
        }
        run.save(progress, outcome).await
    }

    fn tracks(&self, policy: &Policy) -> Vec<TrackedTtl> {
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

    async fn advance(
        &self,
        run: &PolicyRun<'_>,
        progress: &mut Progress,
        is_spent: bool,
    ) -> Result<TurnOutcome, WorkError> {
        let policy = &run.policy;
        if policy.undated == Undated::Quarantine && run.access.series.is_none() {
            run.quarantine(progress).await?;
        }
        if policy.exports_ahead_of_ttl() {
            let outcome = run.export(run.cutoff_ahead_of(&self.tracks(policy)), progress).await?;
            if progress.archived.is_some() && !progress.is_anchored {
                run.anchor_archive().await?;
                progress.is_anchored = true;
            }
            return Ok(outcome);
        }
        let expiry = if is_spent { Ok(TurnOutcome::Done) } else { run.expire(&self.assignment, progress).await? };
        let (expired, blockers) = match expiry {
            Ok(outcome) => (outcome, Vec::new()),
            Err(blockers) => (TurnOutcome::Done, blockers),
        };
        let early_cutoff = match policy.export_at() {
            ExportAt::Age(age) => Some(self.now - age),
            ExportAt::Lead(lead) => Some(run.retention_cutoff() + lead),
            ExportAt::Default => None,
        };
        let exported = match early_cutoff.or((!blockers.is_empty()).then(|| run.retention_cutoff())) {
            Some(cutoff) if run.destination.is_some() && expired != TurnOutcome::More => {
                run.export(cutoff, progress).await?
            }
            _ => TurnOutcome::Done,
        };
        let waiting = match blockers.into_iter().next() {
            Some(Blocker::Fault(fault)) if exported != TurnOutcome::More => return Err(fault.into()),
            Some(Blocker::Fault(_) | Blocker::ExportOnly) | None => None,
            Some(wait) => Some(wait.to_string()),
        };
        if let Some(why) = waiting.as_ref().filter(|_| self.context.is_one_off || waiting != progress.waiting) {
            tracing::warn!(namespace = %self.info.namespace().escaped(), why, "deletion waits");
        }
        progress.waiting = waiting;
        Ok(expired.max(exported))
    }
}
