//! Export ahead of TTL: the last reconciliation, which catches edits and backdated inserts just before expiry.

use super::{
    gap::{Loss, record_gap},
    margin::Margin,
    ranges::Reconciliation,
    tracked::TrackedTtl,
};
use crate::{
    model::{Moment, TimeRange},
    mongo::{
        control::Progress,
        read::{DueBy, TimeAccess},
    },
    retention::{
        base::{TurnOutcome, WorkError},
        pipeline::{Pass, PassReport, Pipeline},
    },
};

/// How far the brake may let one TTL go, as far as one policy is concerned.
pub struct Clearance {
    pub index: Option<String>,
    pub until: Moment,
}

pub async fn reconcile(
    pipeline: &Pipeline<'_>,
    tracked: &TrackedTtl,
    progress: &mut Progress,
) -> Result<(TurnOutcome, Clearance), WorkError> {
    let access = pipeline.info.access(&tracked.field(), &tracked.query)?;
    let plan =
        Reconciliation { ttl: tracked, now: pipeline.now, step_end: step_end(pipeline, tracked, &access).await? };
    let margin = Margin::measure(pipeline.mongo(), pipeline.info, &pipeline.policy, tracked.clone(), progress).await?;
    let period = (!pipeline.context.is_one_off).then(|| tracked.period(progress));
    let (expiring, range) = plan.ranges(margin.reconciled_through, period);
    if let Some(expiring) = expiring {
        compare(pipeline, tracked, &access, expiring).await.conclude(progress)?;
    }
    let passed = match margin.oldest_unexported.filter(|_| margin.is_unexported_at_risk()) {
        Some(oldest) => race(pipeline, &margin, &access, range, oldest, progress).await?,
        None => compare(pipeline, tracked, &access, range).await,
    };
    tracked.set_reconciled_through(progress, passed.through.max(margin.reconciled_through.min(plan.end())));
    let clearance = Clearance { index: tracked.ttl.index.clone(), until: plan.clearance(passed.through) };
    Ok((passed.conclude(progress)?, clearance))
}

/// How far the brake may let go in this turn with no delete storm. `None` if it need not stop short.
async fn step_end(
    pipeline: &Pipeline<'_>,
    tracked: &TrackedTtl,
    access: &TimeAccess,
) -> Result<Option<Moment>, WorkError> {
    if !tracked.is_braked() {
        return Ok(None);
    }
    let overdue = TimeRange::before(pipeline.now - tracked.original);
    let end = pipeline.mongo().nth_time(access, overdue, &tracked.query, pipeline.policy.brake_step()).await?;
    Ok(end.map(|end| end.max(pipeline.now - tracked.ttl.after)))
}

async fn compare(pipeline: &Pipeline<'_>, tracked: &TrackedTtl, access: &TimeAccess, range: TimeRange) -> PassReport {
    pipeline.run(Pass::comparing(access, range, tracked.query.clone())).await
}

/// TTL may overtake the cursor here, so what is read is held against what was there at the start.
async fn race(
    pipeline: &Pipeline<'_>,
    margin: &Margin,
    access: &TimeAccess,
    range: TimeRange,
    oldest: Moment,
    progress: &mut Progress,
) -> Result<PassReport, WorkError> {
    let (tracked, exposed) = (&margin.tracked, TimeRange { from: oldest, to: range.to });
    let waiting = pipeline.mongo().count_due(access, exposed, &tracked.query, DueBy::Earliest, u64::MAX).await?;
    let passed = compare(pipeline, tracked, access, exposed).await;
    let reached = pipeline.mongo().server().await?.now - tracked.ttl.after;
    let lost = TimeRange { from: oldest, to: reached.min(range.to) };
    // The count cannot apply a filter to buckets.
    let is_comparable = access.source.is_as_written() || tracked.query.is_empty();
    if is_comparable && passed.is_complete && passed.taken < waiting && !lost.is_empty() {
        let loss = Loss { range: lost, is_certain: true };
        record_gap(&pipeline.control(), pipeline.info, &pipeline.policy.name, tracked, margin.exported_through, loss)
            .await?;
    }
    if !passed.is_complete {
        return Ok(PassReport { through: range.from, ..passed });
    }
    passed.conclude(progress)?;
    let behind = compare(pipeline, tracked, access, TimeRange { from: range.from, to: oldest }).await;
    Ok(PassReport { through: if behind.is_complete { range.to } else { behind.through }, ..behind })
}
