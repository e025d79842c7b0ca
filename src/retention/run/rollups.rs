//! A policy's rollups, as its turn writes them.

use super::policy_run::PolicyRun;
use crate::{
    mongo::{control::KnownRollup, write::Rollups},
    policy::{Expiry, assign},
    retention::{base::WorkError, ttl::originals},
};

impl PolicyRun<'_> {
    pub fn rollups(&self) -> Option<Rollups> {
        let series = self.info.series()?;
        let assignment = assign(&self.context.config, self.info.namespace());
        let collections = Some(assignment.rollup_collections()).filter(|all| !all.is_empty())?;
        let ttls = self.info.ttls().into_iter().filter(|ttl| !ttl.is_parked()).map(|ttl| ttl.after);
        let lifetime = ttls.chain(self.policy.retain().filter(|_| self.policy.expiry() != Expiry::Managed)).min();
        Some(Rollups {
            mongo: self.mongo.clone(),
            series,
            targets: assignment.rollup_targets(&self.policy),
            collections,
            is_collated: self.info.collection.is_collated(),
            lifetime,
            epoch: i64::try_from(self.lease_guard.lease.epoch).unwrap_or(i64::MAX),
        })
    }

    pub async fn prepare_rollups(&self) -> Result<(), WorkError> {
        if self.info.series().is_some() {
            let (source, rollups) = (self.info.namespace(), self.rollups());
            // The brake may have parked a TTL before any turn saw it at work.
            let braked = originals(self.control.brake(source).await?.as_ref(), self.info.uuid, self.info.ttls());
            let lifetime = braked.iter().map(|(_, after)| *after).chain(rollups.as_ref().and_then(|one| one.lifetime));
            let lifetime = lifetime.min();
            self.control
                .record_rollups(source, &rollups.map(|one| one.collections).unwrap_or_default(), lifetime)
                .await?;
        }
        for rollup in &self.policy.rollups {
            self.mongo.prepare_rollup(rollup).await?;
        }
        Ok(())
    }

    /// `has_caught_up` says that a round of deletion has reached the cutoff.
    pub async fn settle_rollups(&self, has_failed: bool, has_caught_up: bool) -> Result<(), WorkError> {
        let Some(rollups) = self.rollups() else { return Ok(()) };
        if has_failed {
            // A delete whose reply was lost may still be running.
            self.control.revoke_fences(Some(self.info.namespace())).await?;
        }
        let (source, uuid) = (self.info.namespace(), self.info.uuid);
        let known = self.control.rollups(source).await?;
        for into in rollups.targets.iter().map(|target| &target.into) {
            let record = known.iter().find(|one| one.into == *into);
            let shortest_lifetime = record.and_then(|record| record.shortest_lifetime);
            if !record.is_some_and(|record| record.is_followed) {
                rollups.adopt(into, uuid).await?;
                let followed =
                    KnownRollup { source: source.clone(), into: into.clone(), is_followed: true, shortest_lifetime };
                self.control.save_rollup(&followed).await?;
            }
            rollups.settle(into, uuid, shortest_lifetime, has_caught_up.then(|| self.retention_cutoff())).await?;
        }
        Ok(())
    }
}
