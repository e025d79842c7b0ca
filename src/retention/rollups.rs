//! A policy's rollups, as its turn writes them.

use super::{WorkError, task::Task};
use crate::{
    mongo::series::Rollups,
    policy::{Expiry, assign},
};

impl Task<'_> {
    pub(super) fn rollups(&self) -> Option<Rollups> {
        let series = self.subject.series().filter(|_| !self.policy.rollups.is_empty())?;
        let ttls = self.subject.ttls().into_iter().filter(|ttl| !ttl.is_parked()).map(|ttl| ttl.after);
        let lifetime = ttls.chain(self.policy.retain.filter(|_| self.policy.expiry != Expiry::Managed)).min();
        Some(Rollups {
            mongo: self.mongo.clone(),
            series,
            targets: assign(&self.job.config, self.subject.namespace()).rollup_targets(&self.policy),
            is_collated: self.subject.collection.is_collated(),
            lifetime,
            epoch: i64::try_from(self.tenure.lease.epoch).unwrap_or(i64::MAX),
        })
    }

    pub(super) async fn settle_rollups(&self, has_failed: bool) -> Result<(), WorkError> {
        let Some(rollups) = self.rollups() else { return Ok(()) };
        if has_failed {
            // A delete whose reply was lost may still be running.
            self.control.revoke_fences(Some(self.subject.namespace())).await?;
        }
        Ok(rollups.settle(self.subject.uuid, self.mongo.server().await?.now).await?)
    }
}
