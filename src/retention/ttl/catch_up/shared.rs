//! What reading the stream and judging its deletes have in common.

use std::time::Duration;

use bson::RawDocumentBuf;

use crate::{
    model::{Moment, TimeRange},
    mongo::{control::Progress, read::ClusterTime},
    retention::{
        base::WorkError,
        pipeline::Pipeline,
        ttl::{
            gap::{Loss, record_gap},
            late::LateWrites,
            tracked::TrackedTtl,
            zone::Zone,
        },
    },
};

/// Two passes of the TTL monitor.
pub const MONITOR_DELAY: Duration = Duration::from_secs(120);

pub struct CatchUp<'a> {
    pub pipeline: &'a Pipeline<'a>,
    pub late: &'a LateWrites,
    pub tracked_ttls: &'a [TrackedTtl],
    pub zones: Vec<Zone>,
    /// Since when the brake has been on.
    pub braked_since: Option<Moment>,
    /// The times of the documents that TTL may have removed since the last turn.
    pub expired: TimeRange,
    /// The daemon looked at each edited document at once, and has kept those that were late.
    pub was_watched: bool,
}

impl CatchUp<'_> {
    pub async fn archive(&self, documents: Vec<RawDocumentBuf>, progress: &mut Progress) -> Result<(), WorkError> {
        self.pipeline.archive(&documents).await.conclude(progress).map(drop)
    }

    pub fn is_filed_by(&self, tracked: &TrackedTtl) -> bool {
        tracked.ttl.field == self.pipeline.scheme.time_field.path
    }

    /// The times that TTL has gone over since `since`.
    pub fn removable(&self, tracked: &TrackedTtl, since: ClusterTime) -> TimeRange {
        let from = (since.moment() - tracked.original - MONITOR_DELAY).min(self.expired.from);
        TimeRange { from, to: self.pipeline.now - tracked.original + Duration::from_secs(1) }
    }

    /// The changes from `since` on cannot be read, or are too many to follow.
    pub async fn record_unseen(&self, since: ClusterTime, progress: &Progress) -> Result<(), WorkError> {
        let was_parked =
            |tracked: &&TrackedTtl| tracked.ttl.is_parked() && self.braked_since.is_some_and(|at| at < since.moment());
        for tracked in self.tracked_ttls.iter().filter(|tracked| !was_parked(tracked)) {
            self.record(tracked, Loss { range: self.removable(tracked, since), is_certain: false }, progress).await?;
        }
        Ok(())
    }

    pub async fn record(&self, tracked: &TrackedTtl, loss: Loss, progress: &Progress) -> Result<(), WorkError> {
        let Pipeline { info, policy, .. } = self.pipeline;
        record_gap(&self.pipeline.control(), info, &policy.name, tracked, tracked.exported_through(progress), loss)
            .await
    }
}
