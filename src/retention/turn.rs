//! The order of work within a turn: first what TTL is about to take, then the brake, then everything else.

use std::{sync::Arc, time::Duration};

use super::{
    Job, Outcome, Tally, WorkError,
    gate::Obstacle,
    subject::Subject,
    task::{Destination, Task},
    tenure::Tenure,
    ttl::{Braking, Clearance, Track, originals},
};
use crate::{
    mongo::{
        catalog::{PARKED_TTL, Ttl},
        control::{Brake, Progress},
    },
    policy::{Assignment, Expiry, ExportAt, Filter, Moment, Policy, Undated},
};

pub struct Turn<'a> {
    pub job: &'a Job,
    pub subject: &'a Subject,
    pub assignment: Assignment,
    pub brake: Option<Brake>,
    pub tenure: &'a Tenure,
    pub cluster: &'a str,
    pub now: Moment,
    pub tally: &'a Arc<Tally>,
}

/// A policy that fails does not keep the others on the collection from their work.
fn combine(so_far: Result<Outcome, WorkError>, next: Result<Outcome, WorkError>) -> Result<Outcome, WorkError> {
    Ok(so_far?.max(next?))
}

impl<'a> Turn<'a> {
    pub async fn run(&self) -> Result<Outcome, WorkError> {
        let mut overall = Ok(Outcome::Done);
        let mut tasks: Vec<(Task<'a>, Progress)> = Vec::new();
        for policy in self.assignment.policies.iter().filter(|policy| policy.has_work()) {
            match self.task(policy).await {
                Ok(task) => tasks.push(task),
                Err(error) => overall = combine(overall, Err(error)),
            }
        }
        let mut clearances = Vec::new();
        for (task, progress) in &mut tasks {
            for track in self.tracks(&task.policy) {
                let reconciled = task.reconcile(&track, progress).await.map(|(outcome, clearance)| {
                    clearances.push(clearance);
                    outcome
                });
                overall = combine(overall, task.save(progress, reconciled).await);
            }
        }
        if overall.is_ok() {
            overall = combine(overall, self.settle_brake(&clearances).await.map(|()| Outcome::Done));
        }
        for (task, progress) in &mut tasks {
            let stored = progress.clone();
            let mut outcome = self.advance(task, progress).await;
            if matches!(outcome, Ok(Outcome::Done | Outcome::Unsettled)) {
                outcome = combine(outcome, task.recheck(progress).await.map(|()| Outcome::Done));
            }
            overall = combine(overall, if *progress == stored { outcome } else { task.save(progress, outcome).await });
        }
        if self.job.races_ttl(self.subject.namespace()) && self.job.is_one_off {
            // The next run judges what was lost meanwhile by this last look.
            overall = combine(overall, self.job.guard(self.subject.namespace()).await.map(|_| Outcome::Done));
        }
        overall
    }

    async fn task(&self, policy: &Arc<Policy>) -> Result<(Task<'a>, Progress), WorkError> {
        let Self { job, subject, tenure, cluster, now, tally, .. } = *self;
        let scheme = subject.scheme(policy)?;
        let task = Task {
            access: subject.access(&scheme.time_field, &policy.query())?,
            destination: Destination::claim(&job.control(), policy, subject, cluster).await?,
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
        for rollup in &policy.rollups {
            job.mongo.prepare_rollup(rollup).await?;
        }
        let progress = task.progress().await?;
        Ok((task, progress))
    }

    fn tracks(&self, policy: &Policy) -> Vec<Track> {
        if policy.exports_ahead_of_ttl() { Track::all(self.subject, policy, self.brake.as_ref()) } else { Vec::new() }
    }

    async fn settle_brake(&self, clearances: &[Clearance]) -> Result<(), WorkError> {
        let namespace = self.subject.namespace();
        let braking = Braking::new(&self.job.mongo, &self.job.config, namespace);
        if !self.job.races_ttl(namespace) {
            self.job.control().forget_watches(namespace).await?;
            let is_handed_over = self.assignment.policies.iter().all(|policy| policy.expiry != Expiry::Ttl);
            return match self.brake.clone().filter(|_| is_handed_over) {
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
        braking.ease(|ttl| self.shortest_allowed(ttl), limit).await
    }

    /// The policies may have changed while the brake was on, and `apply` cannot follow them then.
    fn shortest_allowed(&self, ttl: &Ttl) -> Duration {
        let own_field = self.subject.collection.own_time_field();
        let allowed = |policy: &Arc<Policy>| match policy.expiry {
            _ if Filter::are_disjoint(&ttl.filter, &policy.query()) => None,
            Expiry::Managed | Expiry::Never => Some(PARKED_TTL),
            Expiry::Ttl if policy.time(own_field).is_some_and(|time| time.path == ttl.field) => policy.retain,
            Expiry::Ttl | Expiry::External => None,
        };
        self.assignment.policies.iter().filter_map(allowed).max().unwrap_or_default()
    }

    async fn advance(&self, task: &Task<'_>, progress: &mut Progress) -> Result<Outcome, WorkError> {
        let policy = &task.policy;
        if policy.undated == Undated::Quarantine && task.access.series.is_none() {
            task.quarantine(progress).await?;
        }
        if policy.exports_ahead_of_ttl() {
            return task.export(task.cutoff_ahead_of(&self.tracks(policy)), progress).await;
        }
        let obstacle = if policy.delete { task.obstacle(&self.assignment).await? } else { None };
        let will_delete = policy.delete && obstacle.is_none();
        let expired = if will_delete { task.expire(&self.assignment, progress).await? } else { Outcome::Done };
        let early_cutoff = match policy.timing.export_at {
            ExportAt::Age(age) => Some(self.now - age),
            ExportAt::Lead(lead) => Some(task.retention_cutoff() + lead),
            ExportAt::Default => None,
        };
        let exported = match early_cutoff.or((!will_delete).then(|| task.retention_cutoff())) {
            Some(cutoff) if task.destination.is_some() && expired != Outcome::More => {
                task.export(cutoff, progress).await?
            }
            _ => Outcome::Done,
        };
        let waiting = match obstacle {
            Some(Obstacle::Fault(fault)) if exported != Outcome::More => return Err(fault.into()),
            Some(Obstacle::Wait(wait)) => Some(wait.to_string()),
            _ => None,
        };
        if let Some(why) = waiting.as_ref().filter(|_| self.job.is_one_off || waiting != progress.waiting) {
            tracing::warn!(namespace = %self.subject.namespace().escaped(), why, "deletion waits");
        }
        progress.waiting = waiting;
        Ok(expired.max(exported))
    }
}
