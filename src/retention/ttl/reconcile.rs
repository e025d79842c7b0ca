//! Export ahead of TTL: the last reconciliation, which catches edits and backdated inserts just before expiry.

use std::time::Duration;

use super::{
    gap::{Loss, record_gap},
    margin::Margin,
    tracked::TrackedTtl,
};
use crate::{
    model::{Moment, TimeRange},
    mongo::{
        control::Progress,
        read::{DueBy, TimeAccess},
    },
    policy::Policy,
    retention::{
        base::{TurnOutcome, WorkError},
        pipeline::{Pass, PassReport, Pipeline},
    },
};

/// Turns in which each document is compared once more, right before it expires.
const LAST_COMPARISONS: u32 = 3;

/// The ordinary export keeps ahead of the earliest TTL on the policy's field, or of `retain` if there is none.
pub fn export_cutoff(policy: &Policy, ttls: &[TrackedTtl], now: Moment) -> Moment {
    let earliest = ttls.iter().filter(|ttl| ttl.is_own).map(|ttl| ttl.original - ttl.delay).min();
    let after = earliest.or(policy.shortest_life()).unwrap_or_default();
    now - after + policy.leads(after).export
}

/// One turn's comparison with the archive, for one TTL.
struct Reconciliation<'a> {
    ttl: &'a TrackedTtl,
    now: Moment,
    /// Where the brake's next step ends, if it has to stop short.
    step_end: Option<Moment>,
}

impl Reconciliation<'_> {
    fn end(&self) -> Moment {
        self.step_end.unwrap_or(self.now - self.ttl.original) + self.ttl.leads.reconcile
    }

    /// What is about to expire, if that is compared apart, and then the rest. `through` is the checkpoint, and `period`
    /// the time to the next turn, if there is one.
    fn ranges(&self, through: Moment, period: Option<Duration>) -> (Option<TimeRange>, TimeRange) {
        let (from, to) = (through.min(self.end()), self.end());
        match period.map(|period| self.now - self.ttl.ttl.after + period * LAST_COMPARISONS) {
            // A TTL is restored only over what was compared in this very turn.
            Some(expiring) if from > expiring && !self.ttl.is_braked() => {
                (Some(TimeRange::before(expiring)), TimeRange { from, to })
            }
            _ => (None, TimeRange::before(to)),
        }
    }

    /// The time up to which the TTL may remove documents, once those before `compared` are in the archive.
    fn clearance(&self, compared: Moment) -> Moment {
        // A quarter of the lead is the time that this turn may take.
        let lead = self.ttl.leads.reconcile;
        (compared - (lead - lead / 4)).min(self.step_end.unwrap_or(Moment::MAX)) + self.ttl.delay
    }
}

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
    // The brake lets go of only so many documents in one turn, or there would be a delete storm.
    let mut plan = Reconciliation { ttl: tracked, now: pipeline.now, step_end: None };
    if tracked.is_braked() {
        let overdue = TimeRange::before(pipeline.now - tracked.original);
        let end = pipeline.mongo().nth_time(&access, overdue, &tracked.query, pipeline.policy.brake_step()).await?;
        plan.step_end = end.map(|end| end.max(pipeline.now - tracked.ttl.after));
    }
    let margin = Margin::measure(pipeline.mongo(), &pipeline.info, &pipeline.policy, tracked.clone(), progress).await?;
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
        record_gap(&pipeline.control(), &pipeline.info, &pipeline.policy.name, tracked, margin.exported_through, loss)
            .await?;
    }
    if !passed.is_complete {
        return Ok(PassReport { through: range.from, ..passed });
    }
    passed.conclude(progress)?;
    let behind = compare(pipeline, tracked, access, TimeRange { from: range.from, to: oldest }).await;
    Ok(PassReport { through: if behind.is_complete { range.to } else { behind.through }, ..behind })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::retention::ttl::margin::tests::margin;

    fn at(seconds: i64) -> Moment {
        Moment::from_millis(seconds * 1000)
    }

    /// It was 1,000 seconds, and what expires in the next 100 is compared.
    fn ttl(seconds_now: u64) -> TrackedTtl {
        margin(seconds_now, None, 0).tracked
    }

    #[test]
    fn a_turn_skips_what_is_compared_only_if_a_later_one_comes_back_to_it() {
        let (ttl, period) = (ttl(1000), Some(Duration::from_secs(10)));
        let turn = Reconciliation { ttl: &ttl, now: at(5000), step_end: None };
        let rest = TimeRange { from: at(4090), to: at(4100) };
        assert_eq!(turn.ranges(at(4090), period), (Some(TimeRange::before(at(4030))), rest));
        for all in [turn.ranges(at(4030), period), turn.ranges(at(4090), None)] {
            assert_eq!(all, (None, TimeRange::before(at(4100))));
        }
    }

    #[test]
    fn the_brake_lets_go_only_over_what_this_turn_compared_and_one_step_at_most() {
        let ttl = ttl(4000);
        let turn = Reconciliation { ttl: &ttl, now: at(5000), step_end: Some(at(2000)) };
        assert_eq!(turn.ranges(at(4090), Some(Duration::ZERO)), (None, TimeRange::before(at(2100))));
        assert_eq!([turn.clearance(at(2100)), turn.clearance(at(1500))], [at(2000), at(1425)]);
    }
}
