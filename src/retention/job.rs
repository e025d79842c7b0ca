//! One turn on one collection: take its lease, do each policy's work for a bounded time, give the lease back.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
    Tally, WorkError,
    pass::Limits,
    subject::Subject,
    task::{Destination, Task},
    tenure::Tenure,
};
use crate::{
    mongo::{Mongo, control::Progress},
    policy::{Assignment, Config, Moment, Namespace, Policy, assign},
};

/// How long a pass reads before the collection goes to the back of the queue.
pub const TURN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Job {
    pub mongo: Mongo,
    pub config: Arc<Config>,
    pub stop: CancellationToken,
    /// `run --once`, which holds nothing back for a fuller batch.
    pub is_one_off: bool,
    /// The control database that this process first met. With no archive to record it, this is how a dropped
    /// one is noticed.
    pub first_cluster: Arc<OnceLock<String>>,
}

/// In order of how soon the collection wants another turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done,
    /// The round is finished, but documents changed under it.
    Unsettled,
    /// Someone else holds the lease.
    Busy,
    /// The turn ended before the backlog did.
    More,
}

impl Job {
    pub(super) fn limits(&self) -> Limits {
        Limits { documents: None, deadline: Some(Instant::now() + TURN) }
    }

    /// `not_after` fixes the cutoff across the turns of one cycle.
    pub async fn work_on(
        &self,
        namespace: &Namespace,
        not_after: Moment,
        tally: &Arc<Tally>,
    ) -> Result<Outcome, WorkError> {
        let control = self.mongo.control(&self.config.daemon.control_database);
        let cluster = control.establish().await?;
        let Some(tenure) = Tenure::begin(&control, namespace, self.config.daemon.lease, &self.stop).await? else {
            return Ok(Outcome::Busy);
        };
        let before = (tally.archived.get(), tally.deleted.get());
        let outcome = self.each_policy(namespace, &tenure, &cluster, not_after, tally).await;
        tenure.end().await;
        let (archived, deleted) = (tally.archived.get() - before.0, tally.deleted.get() - before.1);
        if archived + deleted > 0 {
            tracing::info!(namespace = %namespace.escaped(), archived, deleted, "made progress");
        }
        outcome
    }

    /// A policy that fails does not keep the others on the collection from their work.
    async fn each_policy(
        &self,
        namespace: &Namespace,
        tenure: &Tenure,
        cluster: &str,
        not_after: Moment,
        tally: &Arc<Tally>,
    ) -> Result<Outcome, WorkError> {
        let Some(subject) = Subject::observe(&self.mongo, namespace).await? else { return Ok(Outcome::Done) };
        let assignment = assign(&self.config, namespace);
        // If the clocks disagree, the earlier one exports less.
        let is_skewed = subject.server.skew > self.config.daemon.max_clock_skew;
        let now = subject.server.now.min(not_after).min(if is_skewed { Moment::host_now() } else { Moment::MAX });
        let mut overall = Ok(Outcome::Done);
        for policy in assignment.policies.iter().filter(|policy| policy.has_work()) {
            let outcome = async {
                let task = self.task(&subject, policy, tenure, cluster, now, tally).await?;
                task.run(&assignment).await
            };
            overall = match (overall, outcome.await) {
                (Ok(so_far), Ok(outcome)) => Ok(outcome.max(so_far)),
                (Err(error), _) | (_, Err(error)) => Err(error),
            };
        }
        overall
    }

    async fn task<'a>(
        &'a self,
        subject: &'a Subject,
        policy: &Arc<Policy>,
        tenure: &'a Tenure,
        cluster: &'a str,
        now: Moment,
        tally: &'a Arc<Tally>,
    ) -> Result<Task<'a>, WorkError> {
        let scheme = subject.scheme(policy)?;
        Ok(Task {
            access: subject.access(&scheme.time_field, &policy.query())?,
            destination: Destination::claim(policy, subject, cluster).await?,
            control: self.mongo.control(&self.config.daemon.control_database),
            job: self,
            mongo: &self.mongo,
            policy: policy.clone(),
            scheme,
            tally,
            tenure,
            subject,
            cluster,
            now,
        })
    }
}

impl Task<'_> {
    async fn run(&self, assignment: &Assignment) -> Result<Outcome, WorkError> {
        let stored = self.progress().await?;
        let mut progress = stored.clone();
        let outcome = self.advance(assignment, &mut progress).await;
        // What was done before a failure still counts.
        let saved = if progress == stored { Ok(()) } else { self.control.save_progress(&progress).await };
        outcome.and_then(|outcome| Ok(saved.map(|()| outcome)?))
    }

    async fn advance(&self, assignment: &Assignment, progress: &mut Progress) -> Result<Outcome, WorkError> {
        let objection = self.objection(assignment).filter(|_| self.policy.delete);
        if self.policy.delete && objection.is_none() {
            return self.expire(assignment, progress).await;
        }
        let outcome = match self.destination {
            Some(_) => self.export(self.retention_cutoff(), progress).await?,
            None => Outcome::Done,
        };
        match objection {
            Some(objection) if outcome != Outcome::More => Err(objection.into()),
            _ => Ok(outcome),
        }
    }
}
