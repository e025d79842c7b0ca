//! Managed expiry. There is no checkpoint to trust here: whatever is still there and eligible is unfinished work.

use std::sync::Arc;

use super::{Refusal, WorkError, job::Outcome, pass::Pass, task::Task};
use crate::{
    archive::{Check, Standing},
    mongo::{
        catalog::Kind,
        control::{Progress, Renewal},
        delete::{DeleteError, Deleter, FencedSession, Order},
    },
    policy::{Assignment, Moment, TimeRange},
};

const DELETERS: usize = 3;

impl Task<'_> {
    /// A reason to delete nothing, though export may go on.
    pub(super) fn objection(&self, assignment: &Assignment) -> Option<Refusal> {
        let skew = self.subject.server.skew;
        let is_control_ours = match &self.destination {
            Some(destination) => destination.standing == Standing::Ours,
            None => self.job.first_cluster.get_or_init(|| self.cluster.to_owned()) == self.cluster,
        };
        match assignment.clash.clone() {
            Some((first, second)) => Some(Refusal::Clash(first, second)),
            None if skew > self.job.config.daemon.max_clock_skew => {
                Some(Refusal::ClockSkew(std::time::Duration::from_secs(skew.as_secs())))
            }
            None => (!is_control_ours).then_some(Refusal::ControlReplaced),
        }
    }

    pub(super) async fn expire(&self, assignment: &Assignment, progress: &mut Progress) -> Result<Outcome, WorkError> {
        let cutoff = self.retention_cutoff();
        let range = TimeRange { from: progress.deleting_from.unwrap_or(Moment::MIN), to: cutoff };
        let query = assignment.exclusive_query(&self.policy);
        let is_new_round = progress.deleting_from.is_none();
        if is_new_round
            && (self.mongo.count_due(&self.access, range, &query, 1).await? == 0
                || self.should_gather(progress, range, &query).await?)
        {
            return Ok(Outcome::Done);
        }
        let sessions = self.raise_fences().await?;
        let order = Arc::new(Order {
            access: self.access.clone(),
            collection_uuid: self.subject.uuid,
            shard_key: self.subject.shard_key.clone(),
            query: query.clone(),
            in_transactions: self.subject.has_transactions(),
            is_collated: self.subject.collection.is_collated(),
            has_id_index: self.subject.collection.kind != Kind::Clustered,
            policy: self.policy.name.clone(),
            archive: self.policy.store().map(|archive| archive.name.clone()),
            cutoff,
        });
        let deleters = sessions.into_iter().map(|session| session.with_order(order.clone())).collect();
        let pass = Pass {
            access: self.access.clone(),
            range,
            query,
            check: Check::ReadBack,
            deleters,
            limits: self.job.limits(),
        };
        let passed = pass.run(self).await;
        progress.deleting_from = Some(passed.through).filter(|through| !passed.is_complete && *through > Moment::MIN);
        match self.conclude(passed, progress)? {
            // The stretch before the resume point has not been looked at for a while.
            Outcome::Done if !is_new_round => Ok(Outcome::Unsettled),
            outcome => Ok(outcome),
        }
    }

    async fn raise_fences(&self) -> Result<Vec<FencedSession>, WorkError> {
        let lease = &self.tenure.lease;
        let mut sessions = Vec::new();
        for number in 0..DELETERS {
            sessions.push(Deleter::fenced(&self.control, lease, number).await?);
        }
        // Anyone who takes the lease after this check will find the fences, and revoke them.
        let is_ours = self.control.renew(lease).await? == Renewal::Kept
            && self.control.identity().await?.as_deref() == Some(self.cluster);
        if is_ours { Ok(sessions) } else { Err(DeleteError::Fenced.into()) }
    }
}
