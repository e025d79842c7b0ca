//! Measures the margins. It only reads MongoDB, so it works while the store is down.

use std::sync::Arc;

use bson::doc;

use super::{
    margin::{Margin, is_new},
    tracked::TrackedTtl,
};
use crate::{
    model::{TimeRange, all_of},
    mongo::{
        Mongo,
        control::{Brake, Control, Progress},
    },
    policy::{Assignment, Policy},
    retention::base::{CollectionInfo, Refusal, WorkError},
};

/// Each TTL, once for each policy that exports ahead of it.
#[derive(Default)]
pub struct Margins {
    pub measured: Vec<Margin>,
    /// The TTLs that the export cannot follow. They must not cost the others their margins.
    pub refused: Vec<Unfollowed>,
}

pub struct Unfollowed {
    pub policy: Arc<Policy>,
    pub tracked: TrackedTtl,
    pub refusal: Refusal,
    pub is_new: bool,
}

pub async fn margins(
    mongo: &Mongo,
    control: &Control,
    info: &CollectionInfo,
    assignment: &Assignment,
    brake: Option<&Brake>,
) -> Result<Margins, WorkError> {
    let mut margins = Margins::default();
    for policy in assignment.policies.iter().filter(|policy| policy.store().is_some()) {
        let tracked_ttls = TrackedTtl::all(info, policy, brake);
        if tracked_ttls.is_empty() && !policy.exports_ahead_of_ttl() {
            continue;
        }
        let progress = info.progress(control, policy).await?;
        for tracked in tracked_ttls {
            match Margin::measure(mongo, info, policy, tracked.clone(), &progress).await {
                Err(WorkError::Refused(refusal)) => margins.refused.push(Unfollowed {
                    policy: policy.clone(),
                    is_new: is_new(&tracked, &progress),
                    tracked,
                    refusal,
                }),
                measured => margins.measured.push(measured?),
            }
        }
    }
    Ok(margins)
}

impl Margin {
    pub(super) async fn measure(
        mongo: &Mongo,
        info: &CollectionInfo,
        policy: &Arc<Policy>,
        tracked: TrackedTtl,
        progress: &Progress,
    ) -> Result<Self, WorkError> {
        let access = info.access(&tracked.field(), &tracked.query)?;
        let mut margin = Self::of_empty_collection(policy, tracked, progress, info.server.now);
        let Self { ref tracked, exported_through, read_until, .. } = margin;
        margin.oldest = mongo.nth_time(&access, TimeRange::before(read_until), &tracked.query, 0).await?;
        margin.oldest_unexported = match margin.oldest {
            Some(oldest) if oldest < exported_through => {
                let has_no_earlier_date = doc! { &tracked.ttl.field: { "$not": { "$lt": exported_through } } };
                let ahead = TimeRange { from: exported_through, to: read_until };
                mongo.nth_time(&access, ahead, &all_of([tracked.query.clone(), has_no_earlier_date]), 0).await?
            }
            oldest => oldest,
        };
        Ok(margin)
    }
}
