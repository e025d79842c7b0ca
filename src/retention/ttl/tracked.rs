//! One TTL on the server, as one policy has to keep ahead of it.

use std::time::Duration;

use bson::Document;

use super::brake_plan::originals;
use crate::{
    model::{Filter, Moment, TimeField, all_of},
    mongo::{
        catalog::Ttl,
        control::{Brake, Progress},
    },
    policy::{Expiry, LeadTimes, Policy},
    retention::base::CollectionInfo,
};

const UNSTREAMED_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct TrackedTtl {
    /// As it is now, which is longer than `original` under the brake. Both include `delay`.
    pub ttl: Ttl,
    pub original: Duration,
    /// A bucket expires only once its whole span has, counted from its start.
    pub delay: Duration,
    /// The documents that both the policy and this TTL cover.
    pub query: Document,
    pub leads: LeadTimes,
    /// Whether it is on the policy's own time field, so that the ordinary export runs ahead of it.
    pub is_own: bool,
}

impl TrackedTtl {
    /// The TTLs that can remove the policy's documents, or could but for the brake.
    pub fn all(info: &CollectionInfo, policy: &Policy, brake: Option<&Brake>) -> Vec<Self> {
        let own_field = policy.time(info.collection.own_time_field()).map(|field| field.path);
        // Under `managed` a TTL is a leftover, which stays off once it is parked.
        let is_wanted = policy.expiry() == Expiry::Ttl;
        let ttls = originals(brake.filter(|_| is_wanted), info.uuid, info.ttls());
        let reaching = ttls.into_iter().filter(|(ttl, _)| !Filter::are_disjoint(&ttl.filter, &policy.query()));
        let delay = info.collection.bucket_span().unwrap_or_default();
        let tracked = |(ttl, original): (Ttl, Duration)| {
            let is_own = is_wanted && own_field.as_ref() == Some(&ttl.field);
            let leads = policy.leads(original);
            let leads = if is_own { leads } else { LeadTimes { export: leads.reconcile, ..leads } };
            let (own, filter) = (policy.query(), &ttl.filter);
            let query = if Filter::implies(&own, filter) { own } else { all_of([own, filter.clone()]) };
            let (ttl, original) = (Ttl { after: ttl.after + delay, ..ttl }, original + delay);
            Self { ttl, original, delay, query, leads, is_own }
        };
        reaching.map(tracked).collect()
    }

    pub fn field(&self) -> TimeField {
        TimeField::date(&self.ttl.field)
    }

    /// Names the TTL and the documents that it covers, whatever the policy is called.
    pub fn key(&self) -> String {
        serde_json::json!([self.ttl.index, self.ttl.field, self.query.to_string()]).to_string()
    }

    pub fn name(&self) -> (Option<String>, String) {
        (self.ttl.index.clone(), self.ttl.field.clone())
    }

    /// The time between two comparisons of what is about to expire. With no change stream, only they find late writes.
    pub fn period(&self, progress: &Progress) -> Duration {
        if progress.changes.is_some() { self.leads.period } else { self.leads.period.min(UNSTREAMED_PERIOD) }
    }

    pub fn is_braked(&self) -> bool {
        self.ttl.after != self.original
    }

    pub fn reconciled_through(&self, progress: &Progress) -> Moment {
        let key = self.key();
        progress.reconciled.iter().find(|(tracked, _)| *tracked == key).map_or(Moment::MIN, |(_, through)| *through)
    }

    pub fn set_reconciled_through(&self, progress: &mut Progress, through: Moment) {
        let key = self.key();
        progress.reconciled.retain(|(tracked, _)| *tracked != key);
        progress.reconciled.push((key, through));
    }

    /// Every document before this time has been exported at least once.
    pub fn exported_through(&self, progress: &Progress) -> Moment {
        self.reconciled_through(progress).max(progress.exported_through.filter(|_| self.is_own).unwrap_or(Moment::MIN))
    }
}
