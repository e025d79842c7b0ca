//! Export where the daemon does not delete: forward from the checkpoint, then a rolling sweep behind it.

use super::{
    WorkError,
    job::Outcome,
    pass::{Limits, Pass, Passed},
    task::Task,
};
use crate::{
    archive::Check,
    mongo::control::Progress,
    policy::{Moment, TimeRange},
};

/// A wait for more is pointless once this many documents are due.
const WORTH_A_BATCH: u64 = 5_000;

impl Task<'_> {
    pub(super) async fn export_range(&self, range: TimeRange, check: Check, limits: Limits) -> Passed {
        Pass { access: self.access.clone(), range, query: self.policy.query(), check, deleters: Vec::new(), limits }
            .run(self)
            .await
    }

    /// Whether the last batch is so recent that a small one should wait. A one-off run never waits.
    pub(super) fn wrote_recently(&self, progress: &Progress) -> bool {
        !self.job.is_one_off && progress.last_batch_at.is_some_and(|at| self.now.since(at) < self.policy.batch_age)
    }

    pub(super) async fn should_gather(
        &self,
        progress: &Progress,
        range: TimeRange,
        query: &bson::Document,
    ) -> Result<bool, WorkError> {
        Ok(self.wrote_recently(progress)
            && self.mongo.count_due(&self.access, range, query, WORTH_A_BATCH).await? < WORTH_A_BATCH)
    }

    /// Notes what a pass wrote, and returns its error if it had one.
    pub(super) fn conclude(&self, passed: Passed, progress: &mut Progress) -> Result<Outcome, WorkError> {
        if passed.batches_written > 0 {
            progress.last_batch_at = Some(self.now);
        }
        match passed.error {
            Some(error) => Err(error),
            None if !passed.is_complete => Ok(Outcome::More),
            None if passed.left > 0 => Ok(Outcome::Unsettled),
            None => Ok(Outcome::Done),
        }
    }

    pub(super) async fn export(&self, cutoff: Moment, progress: &mut Progress) -> Result<Outcome, WorkError> {
        let behind = progress.exported_through.unwrap_or(Moment::MIN).min(cutoff);
        let ahead = TimeRange { from: behind, to: cutoff };
        let may_sweep = !self.wrote_recently(progress);
        if !self.should_gather(progress, ahead, &self.policy.query()).await? {
            let passed = self.export_range(ahead, Check::Digest, self.job.limits()).await;
            progress.exported_through = Some(passed.through);
            if self.conclude(passed, progress)? == Outcome::More {
                return Ok(Outcome::More);
            }
        }
        if may_sweep {
            self.sweep(behind, progress).await?;
        }
        Ok(Outcome::Done)
    }

    /// Finds edits and backdated inserts before `end`, a bounded stretch each cycle. It only ever adds.
    async fn sweep(&self, end: Moment, progress: &mut Progress) -> Result<(), WorkError> {
        let range =
            TimeRange { from: progress.swept_through.filter(|from| *from < end).unwrap_or(Moment::MIN), to: end };
        let limits = Limits { documents: Some(self.policy.sweep_documents), ..self.job.limits() };
        let passed = self.export_range(range, Check::Digest, limits).await;
        progress.swept_through = Some(passed.through).filter(|_| !passed.is_complete);
        self.conclude(passed, progress).map(drop)
    }
}
