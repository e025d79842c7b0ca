//! The order of work within a turn: first what TTL is about to take, then the brake, then everything else.

use std::{sync::Arc, time::Instant};

use super::{
    Job, Outcome, Tally, WorkError, Worked,
    holds::HoldCopies,
    permit::Blocker,
    setback::Place,
    subject::Subject,
    task::{Destination, Task},
    tenure::Tenure,
    ttl::{Braking, Clearance, Track, is_brake_abandoned, originals, shortest_allowed},
};
use crate::{
    mongo::{
        catalog::Ttl,
        control::{Brake, Progress},
    },
    policy::{Assignment, Expiry, ExportAt, Moment, Policy, Undated},
};

pub struct Turn<'a> {
    pub job: &'a Job,
    pub subject: &'a Subject,
    pub assignment: Assignment,
    pub brake: Option<Brake>,
    /// Whether it has had its look for gaps, which must come before any export ahead of a TTL.
    pub is_racing: bool,
    /// Before that look.
    pub started: Instant,
    pub tenure: &'a Tenure,
    pub cluster: &'a str,
    pub now: Moment,
    pub tally: &'a Arc<Tally>,
}

impl<'a> Turn<'a> {
    /// A policy that fails does not keep the others from their work. `worked` comes with the last turn's setbacks.
    pub async fn run(&self, worked: &mut Worked) {
        let policies: Vec<&Arc<Policy>> = self.assignment.policies.iter().filter(|policy| policy.has_work()).collect();
        self.tally.keep_only(|name| policies.iter().any(|policy| policy.name == name));
        let place = |policy: &&Arc<Policy>| match worked.setback_of(&policy.name) {
            Some(setback) if policies.len() > 1 => setback.place(self.job.is_one_off, Instant::now()),
            _ => Place::First,
        };
        let places: Vec<Place> = policies.iter().map(place).collect();
        for now in [Place::First, Place::Last, Place::LastUnlessBacklog] {
            let group: Vec<&Arc<Policy>> =
                policies.iter().zip(&places).filter(|(_, place)| **place == now).map(|(policy, _)| *policy).collect();
            if group.is_empty() || now == Place::LastUnlessBacklog && worked.outcome() == Outcome::More {
                continue;
            }
            self.work(&group, worked).await;
        }
        if policies.is_empty() {
            worked.note(None, Instant::now(), self.settle_brake(&[], &[]).await.map(|()| Outcome::Done));
        }
        if self.is_racing && self.job.is_one_off {
            // The next run judges what was lost meanwhile by this last look.
            worked.note(None, Instant::now(), self.job.guard(self.subject.namespace()).await.map(|_| Outcome::Done));
        }
    }

    async fn work(&self, policies: &[&Arc<Policy>], worked: &mut Worked) {
        let mut tasks: Vec<(Task<'a>, Progress)> = Vec::new();
        for policy in policies {
            worked.try_again(&policy.name);
            let started = Instant::now();
            match self.task(policy).await {
                Ok(task) => tasks.push(task),
                Err(error) => {
                    worked.note(Some(&policy.name), started, Err(error));
                    // What is known of its archive stays true while that is out of reach.
                    if let Ok(progress) = self.subject.progress(&self.job.control(), policy).await {
                        self.tally.set_damaged(policy, &progress.recheck);
                    }
                }
            }
        }
        let mut clearances = Vec::new();
        for (task, progress) in &mut tasks {
            self.tally.set_damaged(&task.policy, &progress.recheck);
            clearances.extend(self.keep_ahead_of_ttl(task, progress, worked).await);
        }
        if self.is_clear_of_ttl(&tasks, worked) {
            if let Some(Some(read)) = tasks
                .iter()
                .filter(|(task, _)| task.destination.is_some())
                .map(|(_, progress)| progress.changes.map(|read| read.through))
                .min()
            {
                self.job.late.settle(self.subject.namespace(), read);
            }
            let copies: Vec<&HoldCopies> = tasks.iter().map(|(task, _)| &task.hold_copies).collect();
            worked.note(None, Instant::now(), self.settle_brake(&clearances, &copies).await.map(|()| Outcome::Done));
        }
        for (task, progress) in &mut tasks {
            let (stored, started) = (progress.clone(), Instant::now());
            let deleted = self.tally.deleted.get();
            let is_this_cycle = |at: &Instant| self.job.is_one_off || at.elapsed() < self.job.config.daemon.interval;
            let is_spent = worked.spent.get(&task.policy.name).is_some_and(is_this_cycle);
            // An edit can be seen only until its document is deleted.
            let looked = task.follow_departures(progress).await;
            let mut outcome = self.advance(task, progress, is_spent).await.and_then(|outcome| looked.map(|()| outcome));
            if task.policy.load.max_per_cycle.is_some() && self.tally.deleted.get() > deleted {
                worked.spent.insert(task.policy.name.clone(), started);
            }
            if matches!(outcome, Ok(Outcome::Done | Outcome::Unsettled)) {
                outcome = task.recheck(progress).await.and(outcome);
            }
            let has_deleted = task.policy.delete && !is_spent && progress.waiting.is_none();
            let has_caught_up = has_deleted && matches!(outcome, Ok(Outcome::Done | Outcome::Unsettled));
            let settled = task.settle_rollups(outcome.is_err(), has_caught_up).await;
            let outcome = outcome.and_then(|outcome| settled.map(|()| outcome));
            self.tally.set_damaged(&task.policy, &progress.recheck);
            let outcome = if *progress == stored { outcome } else { self.save(task, progress, outcome).await };
            worked.note(Some(&task.policy.name), started, outcome);
        }
    }

    async fn keep_ahead_of_ttl(&self, task: &Task<'_>, progress: &mut Progress, worked: &mut Worked) -> Vec<Clearance> {
        let (tracks, stored, started) = (self.tracks(&task.policy), progress.clone(), Instant::now());
        let caught_up = task.archive_late_writes(&tracks, self.brake.as_ref().map(|brake| brake.since), progress).await;
        if caught_up.is_ok() || progress.changes.is_some() {
            progress.known_ttls = Some(tracks.iter().map(Track::name).collect());
        }
        let caught_up = if *progress == stored { caught_up } else { self.save(task, progress, caught_up).await };
        worked.note(Some(&task.policy.name), started, caught_up);
        let mut clearances = Vec::new();
        for track in tracks {
            let started = Instant::now();
            let reconciled = task.reconcile(&track, progress).await.map(|(outcome, clearance)| {
                clearances.push(clearance);
                outcome
            });
            worked.note(Some(&task.policy.name), started, self.save(task, progress, reconciled).await);
        }
        clearances
    }

    /// Whether `tasks` have gone well so far, and speak for every policy whose documents a TTL can reach.
    fn is_clear_of_ttl(&self, tasks: &[(Task<'_>, Progress)], worked: &Worked) -> bool {
        let is_sound = |policy: &Policy| {
            worked.setback_of(&policy.name).is_none() && tasks.iter().any(|(task, _)| task.policy.name == policy.name)
        };
        let is_out_of_reach =
            |policy: &Policy| self.is_racing && !policy.exports_ahead_of_ttl() && self.tracks(policy).is_empty();
        let mut working = self.assignment.policies.iter().filter(|policy| policy.has_work());
        working.clone().any(|policy| is_sound(policy))
            && working.all(|policy| is_sound(policy) || is_out_of_reach(policy))
    }

    async fn task(&self, policy: &Arc<Policy>) -> Result<(Task<'a>, Progress), WorkError> {
        let Self { job, subject, tenure, cluster, now, tally, .. } = *self;
        let scheme = subject.scheme(policy)?;
        let access = subject.access(&scheme.time_field, &policy.query())?;
        let destination = Destination::claim(&job.control(), policy, subject, cluster).await?;
        let hold_copies = match &destination {
            Some(destination) => HoldCopies::in_store(destination.shelf.store()).await?,
            None => HoldCopies::without_waiting_again(&job.config, &job.silent).await,
        };
        // A hold that cannot be read stops deletion by itself, and must not stop the export.
        if let Err(error) = hold_copies.bring_up_to_date(&job.control()).await {
            tracing::warn!(%error, "the copies of the holds in the archive are not up to date");
        }
        let task = Task {
            access,
            destination,
            hold_copies,
            control: job.control(),
            mongo: &job.mongo,
            policy: policy.clone(),
            job,
            scheme,
            tally,
            tenure,
            subject,
            cluster,
            now,
        };
        task.prepare_rollups().await?;
        task.end_cut_off_deletions().await?;
        let progress = task.progress().await?;
        Ok((task, progress))
    }

    /// TTL may have overtaken a slow turn, and that can be seen only while the old checkpoint stands.
    async fn save(
        &self,
        task: &Task<'_>,
        progress: &Progress,
        outcome: Result<Outcome, WorkError>,
    ) -> Result<Outcome, WorkError> {
        let is_slow = self.tracks(&task.policy).iter().any(|track| self.started.elapsed() > track.leads.period);
        if is_slow
            && let Err(error) = self.job.guard(self.subject.namespace()).await
            && error.is_passing()
        {
            return Err(error);
        }
        task.save(progress, outcome).await
    }

    fn tracks(&self, policy: &Policy) -> Vec<Track> {
        if self.is_racing && policy.store().is_some() {
            Track::all(self.subject, policy, self.brake.as_ref())
        } else {
            Vec::new()
        }
    }

    async fn settle_brake(&self, clearances: &[Clearance], copies: &[&HoldCopies]) -> Result<(), WorkError> {
        let namespace = self.subject.namespace();
        let braking = Braking::new(&self.job.mongo, &self.job.config, namespace);
        if !self.is_racing {
            self.job.control().forget_watches(namespace).await?;
        }
        if !self.assignment.races_ttl() {
            let is_handed_over = self.assignment.policies.iter().all(|policy| policy.expiry != Expiry::Ttl);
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
        if self.brake.is_none() || self.tenure.stop.is_cancelled() {
            return Ok(());
        }
        // A TTL that reaches no exporting policy's documents has nothing to wait for. One that has changed since
        // this turn looked waits for the next.
        let tracked = originals(self.brake.as_ref(), self.subject.uuid, self.subject.ttls());
        let limit = |ttl: &Ttl| {
            let is_known = tracked.iter().any(|(seen, _)| seen == ttl);
            let limits =
                clearances.iter().filter(|clearance| clearance.index == ttl.index).map(|clearance| clearance.until);
            is_known.then(|| limits.min().unwrap_or(Moment::MAX))
        };
        let least = |ttl: &Ttl| shortest_allowed(&self.assignment, self.subject.collection.own_time_field(), ttl);
        braking.ease("the export has caught up", copies, least, limit).await
    }

    async fn advance(&self, task: &Task<'_>, progress: &mut Progress, is_spent: bool) -> Result<Outcome, WorkError> {
        let policy = &task.policy;
        if policy.undated == Undated::Quarantine && task.access.series.is_none() {
            task.quarantine(progress).await?;
        }
        if policy.exports_ahead_of_ttl() {
            let outcome = task.export(task.cutoff_ahead_of(&self.tracks(policy)), progress).await?;
            if progress.archived.is_some() && !progress.is_anchored {
                task.anchor_archive().await?;
                progress.is_anchored = true;
            }
            return Ok(outcome);
        }
        let expiry = if is_spent { Ok(Outcome::Done) } else { task.expire(&self.assignment, progress).await? };
        let (expired, blockers) = match expiry {
            Ok(outcome) => (outcome, Vec::new()),
            Err(blockers) => (Outcome::Done, blockers),
        };
        let early_cutoff = match policy.timing.export_at {
            ExportAt::Age(age) => Some(self.now - age),
            ExportAt::Lead(lead) => Some(task.retention_cutoff() + lead),
            ExportAt::Default => None,
        };
        let exported = match early_cutoff.or((!blockers.is_empty()).then(|| task.retention_cutoff())) {
            Some(cutoff) if task.destination.is_some() && expired != Outcome::More => {
                task.export(cutoff, progress).await?
            }
            _ => Outcome::Done,
        };
        let waiting = match blockers.into_iter().next() {
            Some(Blocker::Fault(fault)) if exported != Outcome::More => return Err(fault.into()),
            Some(Blocker::Fault(_) | Blocker::ExportOnly) | None => None,
            Some(wait) => Some(wait.to_string()),
        };
        if let Some(why) = waiting.as_ref().filter(|_| self.job.is_one_off || waiting != progress.waiting) {
            tracing::warn!(namespace = %self.subject.namespace().escaped(), why, "deletion waits");
        }
        progress.waiting = waiting;
        Ok(expired.max(exported))
    }
}
