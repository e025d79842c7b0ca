//! A policy's rollups, as its turn writes them.

use crate::{
    mongo::{control::RollupRecord, write::Rollups},
    policy::{Expiry, Policy, assign},
    retention::{
        base::{CollectionInfo, Context, LeaseGuard, WorkError},
        pipeline::Pipeline,
        ttl::originals,
    },
};

pub fn rollups(context: &Context, info: &CollectionInfo, policy: &Policy, lease_guard: &LeaseGuard) -> Option<Rollups> {
    let series = info.series()?;
    let assignment = assign(&context.config, info.namespace());
    let collections = Some(assignment.rollup_collections()).filter(|all| !all.is_empty())?;
    let ttls = info.ttls().into_iter().filter(|ttl| !ttl.is_parked()).map(|ttl| ttl.after);
    let lifetime = ttls.chain(policy.shortest_life().filter(|_| policy.expiry() != Expiry::Managed)).min();
    Some(Rollups {
        mongo: context.mongo.clone(),
        series,
        targets: assignment.rollup_targets(policy),
        collections,
        is_collated: info.collection.is_collated(),
        lifetime,
        epoch: i64::try_from(lease_guard.lease.epoch).unwrap_or(i64::MAX),
    })
}

pub async fn prepare_rollups(pipeline: &Pipeline<'_>) -> Result<(), WorkError> {
    let (Pipeline { info, rollups, .. }, control) = (pipeline, pipeline.control());
    if info.series().is_some() {
        // The brake may have parked a TTL before any turn saw it at work.
        let braked = originals(control.brake(info.namespace()).await?.as_ref(), info.uuid, info.ttls());
        let lifetime =
            braked.iter().map(|(_, after)| *after).chain(rollups.as_ref().and_then(|one| one.lifetime)).min();
        let current = rollups.as_ref().map(|rollups| rollups.collections.clone()).unwrap_or_default();
        control.record_rollups(info.namespace(), &current, lifetime).await?;
    }
    for rollup in &pipeline.policy.rollups {
        pipeline.mongo().prepare_rollup(rollup).await?;
    }
    Ok(())
}

/// `has_caught_up` says that a round of deletion has reached the cutoff.
pub async fn settle_rollups(pipeline: &Pipeline<'_>, has_failed: bool, has_caught_up: bool) -> Result<(), WorkError> {
    let Some(rollups) = &pipeline.rollups else { return Ok(()) };
    if has_failed {
        // A delete whose reply was lost may still be running.
        pipeline.control().revoke_fences(Some(pipeline.info.namespace())).await?;
    }
    let (source, uuid) = (pipeline.info.namespace(), pipeline.info.uuid);
    let known = pipeline.control().rollups(source).await?;
    for into in rollups.targets.iter().map(|target| &target.into) {
        let record = known.iter().find(|one| one.into == *into);
        let shortest_lifetime = record.and_then(|record| record.shortest_lifetime);
        if !record.is_some_and(|record| record.is_followed) {
            rollups.adopt(into, uuid).await?;
            let followed =
                RollupRecord { source: source.clone(), into: into.clone(), is_followed: true, shortest_lifetime };
            pipeline.control().save_rollup(&followed).await?;
        }
        rollups
            .settle(into, uuid, shortest_lifetime, has_caught_up.then(|| pipeline.policy.cutoff(pipeline.now)))
            .await?;
    }
    Ok(())
}
