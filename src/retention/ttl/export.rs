//! Export ahead of TTL: the last reconciliation, which catches edits and backdated inserts just before expiry.

use super::{gap::Loss, margin::Margin, track::TrackedTtl, watch::record_gap};
use crate::{
    archive::Check,
    model::{Moment, TimeRange},
    mongo::{
        control::Progress,
        read::{DueBy, TimeAccess},
    },
    retention::{
        base::WorkError,
        pipeline::{Limits, Pass, PassReport},
        run::{PolicyRun, TurnOutcome},
    },
};

/// Turns in which each document is compared once more, right before it expires.
const LAST_LOOKS: u32 = 3;

/// How far the brake may let one TTL go, as far as one policy is concerned.
pub struct Clearance {
    pub index: Option<String>,
    pub until: Moment,
}

impl PolicyRun<'_> {
    /// The ordinary export keeps ahead of the earliest TTL on the policy's field, or of `retain` if there is none.
    pub(in crate::retention) fn cutoff_ahead_of(&self, tracks: &[TrackedTtl]) -> Moment {
        let earliest = tracks.iter().filter(|track| track.is_own).map(|track| track.original - track.delay).min();
        let after = earliest.or(self.policy.retain()).unwrap_or_default();
        self.now - after + self.policy.leads(after).export
    }

    pub(in crate::retention) async fn reconcile(
        &self,
        track: &TrackedTtl,
        progress: &mut Progress,
    ) -> Result<(TurnOutcome, Clearance), WorkError> {
        let access = self.info.access(&track.field(), &track.query)?;
        let lead = track.leads.reconcile;
        let step_end = self.step_end(track, &access).await?;
        let end = step_end.unwrap_or(self.now - track.original) + lead;
        let margin = Margin::measure(self.mongo, self.info, &self.policy, track.clone(), progress).await?;
        let last_look_end = self.now - track.ttl.after + track.period(progress) * LAST_LOOKS;
        // A TTL is given back only over what was compared in this very turn, and a one-off run has no next turn.
        let from = match margin.reconciled_through.min(end) {
            from if from > last_look_end && !track.is_braked() && !self.context.is_one_off => {
                let passed = self.compare(track, &access, TimeRange::before(last_look_end)).await;
                self.conclude(passed, progress)?;
                from
            }
            _ => Moment::MIN,
        };
        let range = TimeRange { from, to: end };
        let passed = match margin.oldest_unexported.filter(|_| margin.is_unexported_at_risk()) {
            Some(oldest) => self.race(&margin, &access, range, oldest, progress).await?,
            None => self.compare(track, &access, range).await,
        };
        track.set_reconciled_through(progress, passed.through.max(margin.reconciled_through.min(end)));
        // A quarter of the lead is the time that this turn may take.
        let until = (passed.through - (lead - lead / 4)).min(step_end.unwrap_or(Moment::MAX));
        let clearance = Clearance { index: track.ttl.index.clone(), until: until + track.delay };
        Ok((self.conclude(passed, progress)?, clearance))
    }

    /// How far the brake may let go in this turn with no delete storm. `None` if it need not stop short.
    async fn step_end(&self, track: &TrackedTtl, access: &TimeAccess) -> Result<Option<Moment>, WorkError> {
        if !track.is_braked() {
            return Ok(None);
        }
        let overdue = TimeRange::before(self.now - track.original);
        let end = self.mongo.nth_time(access, overdue, &track.query, self.policy.brake_step()).await?;
        Ok(end.map(|end| end.max(self.now - track.ttl.after)))
    }

    async fn compare(&self, track: &TrackedTtl, access: &TimeAccess, range: TimeRange) -> PassReport {
        Pass::exporting(access.clone(), range, track.query.clone(), Check::ReadBack, Limits::default()).run(self).await
    }

    /// TTL may overtake the cursor here, so what is read is held against what was there at the start.
    async fn race(
        &self,
        margin: &Margin,
        access: &TimeAccess,
        range: TimeRange,
        oldest: Moment,
        progress: &mut Progress,
    ) -> Result<PassReport, WorkError> {
        let (track, exposed) = (&margin.track, TimeRange { from: oldest, to: range.to });
        let waiting = self.mongo.count_due(access, exposed, &track.query, DueBy::Earliest, u64::MAX).await?;
        let passed = self.compare(track, access, exposed).await;
        let reached = self.mongo.server().await?.now - track.ttl.after;
        let lost = TimeRange { from: oldest, to: reached.min(range.to) };
        // The count cannot apply a filter to buckets.
        let is_comparable = access.series.is_none() || track.query.is_empty();
        if is_comparable && passed.is_complete && passed.taken < waiting && !lost.is_empty() {
            let loss = Loss { range: lost, is_certain: true };
            record_gap(&self.control, self.info, &self.policy.name, track, margin.exported_through, loss).await?;
        }
        if !passed.is_complete {
            return Ok(PassReport { through: range.from, ..passed });
        }
        self.conclude(passed, progress)?;
        let behind = self.compare(track, access, TimeRange { from: range.from, to: oldest }).await;
        Ok(PassReport { through: if behind.is_complete { range.to } else { behind.through }, ..behind })
    }
}
