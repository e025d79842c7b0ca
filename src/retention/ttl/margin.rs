//! How far the export is ahead of one TTL. It only reads MongoDB, so it works while the store is down.

use std::{sync::Arc, time::Duration};

use bson::doc;

use super::track::TrackedTtl;
use crate::{
    audit::Severity,
    model::{Moment, TimeRange, all_of},
    mongo::{
        Mongo,
        control::{Brake, Control, Progress},
    },
    policy::{Assignment, Policy},
    retention::base::{CollectionInfo, Refusal, WorkError},
};

#[derive(Clone, Debug)]
pub struct Margin {
    pub policy: Arc<Policy>,
    pub track: TrackedTtl,
    pub now: Moment,
    pub exported_through: Moment,
    pub reconciled_through: Moment,
    /// The times of the oldest live document and of the oldest unexported one, among those before `looked_until`.
    pub oldest: Option<Moment>,
    pub oldest_unexported: Option<Moment>,
    pub looked_until: Moment,
    pub progress: Arc<Progress>,
}

/// Each TTL, once for each policy that exports ahead of it.
#[derive(Default)]
pub struct Margins {
    pub measured: Vec<Margin>,
    /// The TTLs that the export cannot follow. They must not cost the others their margins.
    pub refused: Vec<Unfollowed>,
}

pub struct Unfollowed {
    pub policy: Arc<Policy>,
    pub track: TrackedTtl,
    pub refusal: Refusal,
    pub is_new: bool,
}

/// Whether the TTL was made after the policy's last turn.
pub fn is_new(track: &TrackedTtl, progress: &Progress) -> bool {
    progress.known_ttls.as_ref().is_some_and(|known| !known.contains(&track.name()))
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
        let tracks = TrackedTtl::all(info, policy, brake);
        if tracks.is_empty() && !policy.exports_ahead_of_ttl() {
            continue;
        }
        let progress = info.progress(control, policy).await?;
        for track in tracks {
            match Margin::measure(mongo, info, policy, track.clone(), &progress).await {
                Err(WorkError::Refused(refusal)) => margins.refused.push(Unfollowed {
                    policy: policy.clone(),
                    is_new: is_new(&track, &progress),
                    track,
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
        track: TrackedTtl,
        progress: &Progress,
    ) -> Result<Self, WorkError> {
        let now = info.server.now;
        let access = info.access(&track.field(), &track.query)?;
        let exported_through = track.exported_through(progress);
        // A filter that matches nothing would have every young document read.
        let looked_until = if track.query.is_empty() {
            Moment::MAX
        } else {
            (now - track.original + track.leads.export).max(exported_through)
        };
        let oldest = mongo.nth_time(&access, TimeRange::before(looked_until), &track.query, 0).await?;
        let oldest_unexported = match oldest {
            Some(oldest) if oldest < exported_through => {
                let has_no_earlier_date = doc! { &track.ttl.field: { "$not": { "$lt": exported_through } } };
                let ahead = TimeRange { from: exported_through, to: looked_until };
                mongo.nth_time(&access, ahead, &all_of([track.query.clone(), has_no_earlier_date]), 0).await?
            }
            oldest => oldest,
        };
        let reconciled_through = track.reconciled_through(progress);
        Ok(Self {
            policy: policy.clone(),
            track,
            now,
            exported_through,
            reconciled_through,
            oldest,
            oldest_unexported,
            looked_until,
            progress: Arc::new(progress.clone()),
        })
    }

    /// No unexported document has an earlier time, and none that is stamped from now on will.
    pub fn unexported_from(&self) -> Moment {
        self.oldest_unexported.unwrap_or(self.looked_until).min(self.now.max(self.exported_through))
    }

    /// The time until TTL reaches unexported data. Negative once it has.
    pub fn seconds(&self) -> f64 {
        (self.unexported_from() + self.track.ttl.after).millis().saturating_sub(self.now.millis()) as f64 / 1000.0
    }

    fn expires_within(&self, time: Option<Moment>, after: Duration, limit: Duration) -> bool {
        time.is_some_and(|time| time + after < self.now + limit)
    }

    pub fn is_unexported_at_risk(&self) -> bool {
        self.expires_within(self.oldest_unexported, self.track.ttl.after, self.track.leads.danger())
    }

    /// TTL is about to pass the reconciled point, and there are documents for it to remove.
    pub fn needs_brake(&self) -> bool {
        let is_near = |time| self.expires_within(time, self.track.ttl.after, self.track.leads.danger());
        is_near(Some(self.reconciled_through)) && is_near(self.oldest)
    }

    /// The time until the next turn. It is short only while a comparison has something to find.
    pub fn turn_period(&self) -> Duration {
        let period = self.track.period(&self.progress);
        let is_near = self.expires_within(self.oldest, self.track.ttl.after, period * 6);
        if is_near { period } else { self.track.leads.period }
    }

    /// `None` while more than half of the planned lead is left.
    pub fn lateness(&self) -> Option<Severity> {
        match self.expires_within(self.oldest_unexported, self.track.original, self.track.leads.export / 2) {
            false => None,
            true if self.is_unexported_at_risk() => Some(Severity::Critical),
            true if self.track.is_braked() => Some(Severity::Warning),
            true => Some(Severity::Error),
        }
    }
}
