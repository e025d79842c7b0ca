//! Export where the daemon does not delete: forward from the checkpoint, then a rolling sweep behind it.

use bson::Document;

use super::{job::TurnOutcome, policy_run::PolicyRun};
use crate::{
    archive::Check,
    model::{Moment, Placeholders, TimeRange},
    mongo::{control::Progress, read::DueBy},
    policy::Expiry,
    retention::{
        base::WorkError,
        pipeline::{Limits, Mode, Pass, PassReport},
    },
};

/// A wait for more is pointless once this many documents are due.
const WORTH_A_BATCH: u64 = 5_000;

impl PolicyRun<'_> {
    fn pass(&self, range: TimeRange, limits: Limits) -> Pass {
        // TTL takes a placeholder for a date like any other.
        let placeholders =
            if self.policy.expiry() == Expiry::Ttl { Placeholders::Real } else { self.policy.placeholders };
        Pass { placeholders, ..Pass::exporting(self.access.clone(), range, self.policy.query(), Check::Digest, limits) }
    }

    /// Whether `at` is so recent that another small batch should wait. A one-off run never waits.
    pub fn is_recent(&self, at: Option<Moment>) -> bool {
        !self.context.is_one_off && at.is_some_and(|at| self.now.since(at) < self.policy.batch_age)
    }

    pub async fn should_gather(
        &self,
        last_batch_at: Option<Moment>,
        range: TimeRange,
        query: &Document,
        by: DueBy,
    ) -> Result<bool, WorkError> {
        Ok(self.is_recent(last_batch_at)
            && self.mongo.count_due(&self.access, range, query, by, WORTH_A_BATCH).await? < WORTH_A_BATCH)
    }

    /// Notes what a pass wrote, and returns its error if it had one.
    pub fn conclude(&self, passed: PassReport, progress: &mut Progress) -> Result<TurnOutcome, WorkError> {
        if let Some(written) = passed.written {
            progress.archived = Some(progress.archived.unwrap_or(written).joined(written));
        }
        match passed.error {
            Some(error) => Err(error),
            None if !passed.is_complete => Ok(TurnOutcome::More),
            None if passed.left > 0 => Ok(TurnOutcome::Unsettled),
            None => Ok(TurnOutcome::Done),
        }
    }

    pub async fn export(&self, cutoff: Moment, progress: &mut Progress) -> Result<TurnOutcome, WorkError> {
        let behind = progress.exported_through.unwrap_or(Moment::MIN).min(cutoff);
        let ahead = TimeRange { from: behind, to: cutoff };
        if !self.should_gather(progress.last_batch_at, ahead, &self.policy.query(), DueBy::Earliest).await? {
            let passed = self.pass(ahead, self.context.limits()).run(self).await;
            progress.exported_through = Some(passed.through);
            progress.last_batch_at = passed.written.map(|_| self.now).or(progress.last_batch_at);
            if self.conclude(passed, progress)? == TurnOutcome::More {
                return Ok(TurnOutcome::More);
            }
        }
        if !self.is_recent(progress.last_sweep_batch_at) {
            self.sweep(behind, progress).await?;
        }
        Ok(TurnOutcome::Done)
    }

    /// Finds edits and backdated inserts, a bounded stretch each cycle. It only ever adds. A round ends where the
    /// checkpoint was when it began, or it might chase the checkpoint for ever.
    async fn sweep(&self, checkpoint: Moment, progress: &mut Progress) -> Result<(), WorkError> {
        let range = progress.unswept.filter(|range| range.to <= checkpoint).unwrap_or(TimeRange::before(checkpoint));
        let passed = self
            .pass(range, Limits { documents: Some(self.policy.sweep_documents), ..self.context.limits() })
            .run(self)
            .await;
        progress.unswept = (!passed.is_complete).then_some(TimeRange { from: passed.through, ..range });
        if passed.written.is_some() {
            progress.last_sweep_batch_at = Some(self.now);
        }
        passed.error.map_or(Ok(()), Err)
    }

    /// Copies documents without a time. They have no order to resume by, so each look reads them all.
    pub async fn quarantine(&self, progress: &mut Progress) -> Result<(), WorkError> {
        if self.is_recent(progress.last_quarantine_at) {
            return Ok(());
        }
        progress.last_quarantine_at = Some(self.now);
        let pass = Pass { mode: Mode::Quarantine, ..self.pass(TimeRange::ALL, Limits::default()) };
        pass.run(self).await.error.map_or(Ok(()), Err)?;
        for range in self.policy.placeholders.ranges() {
            let pass = Pass { placeholders: Placeholders::Real, ..self.pass(*range, Limits::default()) };
            self.conclude(pass.run(self).await, progress)?;
        }
        Ok(())
    }
}
