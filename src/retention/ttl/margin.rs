//! How far the export is ahead of each TTL, and what follows from that. Measuring works while the store is down.

use std::{sync::Arc, time::Duration};

use bson::doc;

use super::tracked::TrackedTtl;
use crate::{
    audit::{Severity, rough_duration},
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
    pub tracked: TrackedTtl,
    pub now: Moment,
    pub exported_through: Moment,
    pub reconciled_through: Moment,
    /// The times of the oldest live document and of the oldest unexported one, among those before `read_until`.
    pub oldest: Option<Moment>,
    pub oldest_unexported: Option<Moment>,
    pub read_until: Moment,
    pub progress: Arc<Progress>,
}

/// Whether the TTL was made after the policy's last turn.
pub fn is_new(tracked: &TrackedTtl, progress: &Progress) -> bool {
    progress.known_ttls.as_ref().is_some_and(|known| !known.contains(&tracked.name()))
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

    /// The margin before any document is found.
    fn of_empty_collection(policy: &Arc<Policy>, tracked: TrackedTtl, progress: &Progress, now: Moment) -> Self {
        let exported_through = tracked.exported_through(progress);
        let due_until = (now - tracked.original + tracked.leads.export).max(exported_through);
        Self {
            policy: policy.clone(),
            now,
            exported_through,
            reconciled_through: tracked.reconciled_through(progress),
            oldest: None,
            oldest_unexported: None,
            // A filter that matches nothing would have every young document read.
            read_until: if tracked.query.is_empty() { Moment::MAX } else { due_until },
            progress: Arc::new(progress.clone()),
            tracked,
        }
    }

    /// No unexported document has an earlier time, and none that is stamped from now on will.
    pub fn unexported_from(&self) -> Moment {
        self.oldest_unexported.unwrap_or(self.read_until).min(self.now.max(self.exported_through))
    }

    /// The earliest time of a document that TTL could take with an edit that nothing has seen, were this the last check.
    pub fn exposed_from(&self) -> Moment {
        let compared = if self.progress.changes.is_none() { self.reconciled_through } else { Moment::MIN };
        self.oldest.unwrap_or(self.unexported_from()).max(compared)
    }

    /// The time until TTL reaches unexported data. Negative once it has.
    pub fn seconds(&self) -> f64 {
        (self.unexported_from() + self.tracked.ttl.after).millis().saturating_sub(self.now.millis()) as f64 / 1000.0
    }

    fn expires_within(&self, time: Option<Moment>, after: Duration, limit: Duration) -> bool {
        time.is_some_and(|time| time + after < self.now + limit)
    }

    pub fn is_unexported_at_risk(&self) -> bool {
        self.expires_within(self.oldest_unexported, self.tracked.ttl.after, self.tracked.leads.danger())
    }

    /// TTL is about to pass the reconciled point, and there are documents for it to remove.
    pub fn needs_brake(&self) -> bool {
        let is_near = |time| self.expires_within(time, self.tracked.ttl.after, self.tracked.leads.danger());
        is_near(Some(self.reconciled_through)) && is_near(self.oldest)
    }

    /// The time until the next turn. It is short only while a comparison has something to find.
    pub fn turn_period(&self) -> Duration {
        let period = self.tracked.period(&self.progress);
        let is_near = self.expires_within(self.oldest, self.tracked.ttl.after, period * 6);
        if is_near { period } else { self.tracked.leads.period }
    }

    /// `None` while more than half of the planned lead is left.
    pub fn lateness(&self) -> Option<Severity> {
        match self.expires_within(self.oldest_unexported, self.tracked.original, self.tracked.leads.export / 2) {
            false => None,
            true if self.is_unexported_at_risk() => Some(Severity::Critical),
            true if self.tracked.is_braked() => Some(Severity::Warning),
            true => Some(Severity::Error),
        }
    }

    /// For a margin that has a [`Self::lateness`].
    pub fn describe(&self) -> String {
        let (expires, field) = (self.unexported_from() + self.tracked.original, &self.tracked.ttl.field);
        if self.tracked.is_braked() {
            format!(
                "The export is behind, and only the brake stops the TTL on `{field}` from removing unexported documents."
            )
        } else if expires > self.now {
            format!("The TTL on `{field}` reaches unexported documents in {}.", rough_duration(expires.since(self.now)))
        } else {
            format!("The TTL on `{field}` can remove unexported documents now.")
        }
    }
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
                Err(WorkError::Refused(refusal)) => {
                    let is_new = is_new(&tracked, &progress);
                    margins.refused.push(Unfollowed { policy: policy.clone(), tracked, refusal, is_new });
                }
                measured => margins.measured.push(measured?),
            }
        }
    }
    Ok(margins)
}

#[cfg(test)]
pub(super) mod tests {
    use bson::doc;

    use super::*;
    use crate::{
        mongo::catalog::Ttl,
        policy::{LeadTimes, load},
    };

    const NOW: Moment = Moment::from_millis(1_800_000_000_000);

    /// A TTL that was 1000 seconds and is `after` now. The export leads by 400, and the brake engages at 50.
    pub fn margin(after: u64, oldest_age: Option<u64>, reconciled_age: u64) -> Margin {
        let (file, seconds) = (tempfile::NamedTempFile::new().unwrap(), Duration::from_secs);
        let policy = "name = 'p'\ncollections = ['a.b']\nexpiry = 'never'";
        std::fs::write(&file, format!("[mongodb]\nuri = 'mongodb://127.0.0.1'\n[[policy]]\n{policy}")).unwrap();
        let ttl = Ttl { index: None, field: "t".into(), after: seconds(after), filter: doc! {} };
        let leads = LeadTimes { export: seconds(400), reconcile: seconds(100), period: seconds(20) };
        let tracked =
            TrackedTtl { ttl, original: seconds(1000), delay: seconds(0), query: doc! {}, leads, is_own: true };
        let mut progress = Progress::fresh(&"a.b".parse().unwrap(), "p", "");
        tracked.set_reconciled_through(&mut progress, NOW - seconds(reconciled_age));
        let margin = Margin::of_empty_collection(&load(file.path()).unwrap().policies[0], tracked, &progress, NOW);
        let oldest = oldest_age.map(|age| NOW - seconds(age));
        Margin { oldest, oldest_unexported: oldest.filter(|at| *at >= margin.exported_through), ..margin }
    }

    #[test]
    fn the_margin_shrinks_with_the_oldest_unexported_document_until_the_brake_is_needed() {
        for (after, oldest_age, reconciled_age, expected) in [
            (1000, None, 2000, (1000.0, None, false)),
            (1000, Some(800), 2000, (200.0, None, false)),
            (1000, Some(950), 2000, (50.0, Some(Severity::Error), false)),
            (1000, Some(951), 2000, (49.0, Some(Severity::Critical), true)),
            (1000, Some(1200), 2000, (-200.0, Some(Severity::Critical), true)),
            (5000, Some(1200), 2000, (3800.0, Some(Severity::Warning), false)),
            (1000, Some(1200), 900, (1000.0, None, false)),
            (1000, Some(1200), 960, (1000.0, None, true)),
        ] {
            let margin = margin(after, oldest_age, reconciled_age);
            assert_eq!((margin.seconds(), margin.lateness(), margin.needs_brake()), expected, "{oldest_age:?}");
        }
    }
}
