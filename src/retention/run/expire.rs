//! Managed expiry. There is no checkpoint to trust here: whatever is still there and eligible is unfinished work.

use bson::Document;

use super::{arm::Fences, facts::FactReader, job::TurnOutcome, policy_run::PolicyRun};
use crate::{
    archive::{Check, Standing},
    model::{Moment, TimeRange},
    mongo::{control::Progress, delete::largest_unit, read::DueBy},
    policy::{Approving, Assignment},
    retention::{
        base::{Refusal, WorkError},
        permit::{Blocker, Permit, PermitFacts, decide},
        pipeline::{Due, Limits, Mode, Pacer, Pass},
    },
};

impl PolicyRun<'_> {
    /// Deletes what is due, or says what blocks that.
    pub async fn expire(
        &self,
        assignment: &Assignment,
        progress: &mut Progress,
    ) -> Result<Result<TurnOutcome, Vec<Blocker>>, WorkError> {
        if !self.policy.deletes() {
            return Ok(Err(vec![Blocker::ExportOnly]));
        }
        let Self { mongo, control, info, policy, .. } = self;
        let reader = FactReader { mongo, control, config: &self.context.config, info, assignment, policy };
        let (mut facts, approvals) = reader.read().await?;
        facts.now = self.now;
        facts.holds_and_pauses = reader.holds_and_pauses(&control.holds().await?, &self.hold_copies).await?;
        let is_replaced = self.destination.as_ref().is_some_and(|archive| archive.standing != Standing::Ours);
        facts.faults.extend(is_replaced.then_some(Refusal::ControlReplaced));
        let decision = decide(&facts);
        // Terms that could not work are not recorded, or correcting them would need approval.
        let is_sound = |blocker: &Blocker| matches!(blocker, Blocker::Paused(_) | Blocker::Window);
        let approving = Approving::new(reader.config, info.namespace(), &approvals.records, &approvals.referrers);
        if decision.as_ref().err().is_none_or(|blockers| blockers.iter().all(is_sound))
            && let Some(grant) = approving.renewed_grant()
        {
            control.save_grant(&grant).await?;
        }
        match decision {
            Ok(permit) => self.delete_round(reader, facts, &permit, progress).await.map(Ok),
            Err(blockers) => Ok(Err(blockers)),
        }
    }

    async fn delete_round(
        &self,
        reader: FactReader<'_>,
        facts: PermitFacts<'_>,
        permit: &Permit,
        progress: &mut Progress,
    ) -> Result<TurnOutcome, WorkError> {
        let is_new_round = progress.deleting_from.is_none();
        let range = match progress.deleting_from {
            Some(from) => TimeRange { from, to: permit.cutoff() },
            None => match self.worth_a_round(TimeRange::before(permit.cutoff()), permit.query(), progress).await? {
                Some(range) => range,
                None => return Ok(TurnOutcome::Done),
            },
        };
        let mut pacer = Pacer::new(
            self.mongo.clone(),
            self.policy.load().clone(),
            largest_unit(self.info.has_transactions()),
            self.context.config.daemon.max_replication_lag,
            self.mongo.server().await?.now,
        );
        pacer.watch(self.info.namespace());
        pacer.wait_for_secondaries().await?;
        self.anchor_archive().await?;
        let fences = Fences::raise(reader, self.lease_guard, self.cluster).await?;
        let armed = fences.arm(reader, facts, &self.hold_copies, &self.access, self.rollups()).await?;
        // A budget is for one cycle, so it is spent in one turn.
        let has_budget = self.policy.load().max_per_cycle.is_some();
        let pass = Pass {
            access: self.access.clone(),
            range,
            query: armed.permit().query().clone(),
            check: Check::ReadBack,
            placeholders: self.policy.placeholders,
            limits: if has_budget { Limits::default() } else { self.context.limits() },
            mode: Mode::Delete { armed, pacer: Box::new(pacer) },
        };
        let round = self.begin_deleting(range).await?;
        let mut passed = pass.run(self).await;
        // After a failure, a write may yet arrive. The next turn looks then.
        if passed.error.is_none() {
            passed.error = self.end_deleting(round, passed.unsettled()).await.err();
        }
        progress.deleting_from = Some(passed.through).filter(|through| !passed.is_complete && *through > Moment::MIN);
        progress.last_expiry_batch_at = passed.written.map(|_| self.now).or(progress.last_expiry_batch_at);
        match self.conclude(passed, progress)? {
            _ if has_budget => Ok(TurnOutcome::Done),
            // The stretch before the resume point has not been looked at for a while.
            TurnOutcome::Done if !is_new_round => Ok(TurnOutcome::Unsettled),
            outcome => Ok(outcome),
        }
    }

    /// The part of `range` to go over. `None` if nothing is due, or too little for another batch yet.
    async fn worth_a_round(
        &self,
        range: TimeRange,
        query: &Document,
        progress: &Progress,
    ) -> Result<Option<TimeRange>, WorkError> {
        let Self { mongo, access, .. } = self;
        // A bucket that is only partly due still gets a pass, which counts it.
        let by = if access.series.is_some() { DueBy::Earliest } else { DueBy::Latest };
        if mongo.count_due(access, range, query, by, 1).await? == 0 {
            return Ok(None);
        }
        let (real, _) = Due { mongo, access, query, placeholders: self.policy.placeholders }.start(range).await?;
        let is_idle = real != range && mongo.count_due(access, real, query, by, 1).await? == 0
            || self.should_gather(progress.last_expiry_batch_at, real, query, DueBy::Latest).await?;
        Ok((!is_idle).then_some(real))
    }
}
