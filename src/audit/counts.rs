//! Decides what to count in a collection.

use std::{sync::Arc, time::Duration};

use bson::{Document, doc};
use itertools::Itertools;

use super::{AuditedCollection, is_same_rule, rescaled, wanted_ttl};
use crate::{
    model::{Filter, Moment, Period, Placeholders, TimeField, all_of},
    mongo::{
        catalog::{Kind, Ttl},
        read::observe::Probe,
    },
    policy::{Expiry, Policy},
};

/// A date this far ahead is a mistake or a marker for "never".
const FAR_FUTURE: Duration = Duration::from_secs(100 * 365 * 86_400);
/// Buckets and clustered TTL go by 32-bit seconds since 1970.
const EPOCH: Moment = Moment::from_millis(0);
const END_OF_32_BIT_TIME: Moment = Moment::from_millis((i32::MAX as i64 + 1) * 1000);

#[derive(Clone, Debug)]
pub enum CountReason {
    Policy(Arc<Policy>),
    /// A TTL that no policy speaks for, or what any TTL takes of the earliest dates.
    Ttl(Ttl),
    /// One TTL's share of the totals, where several reach the same documents.
    Share,
    /// A TTL that a fix would create.
    Proposed(Ttl),
    /// What legal holds keep past its retention.
    Held,
    /// What is older than any policy allows, and outside all of their filters.
    Uncovered,
}

#[derive(Clone, Debug)]
pub struct CountPlan {
    pub reason: CountReason,
    pub retain: Period,
    pub probe: Probe,
}

impl CountPlan {
    pub fn policy(&self) -> Option<&Policy> {
        match &self.reason {
            CountReason::Policy(policy) => Some(policy),
            _ => None,
        }
    }

    /// Whether MongoDB's monitor is the remover.
    pub fn is_native(&self) -> bool {
        self.policy().is_none_or(|policy| policy.expiry() == Expiry::Ttl)
    }
}

impl AuditedCollection {
    pub fn count_plans(&self) -> Vec<CountPlan> {
        if self.collection.kind == Kind::View {
            return Vec::new();
        }
        let mut plans: Vec<CountPlan> =
            self.assignment.policies.iter().filter_map(|policy| self.count_policy(policy)).collect();
        let ttls =
            self.unbraked_ttls().into_iter().filter(|ttl| !ttl.is_parked() && self.policies_reached(ttl).is_empty());
        let of_ttls: Vec<CountPlan> = ttls.map(|ttl| self.count_ttl(&ttl, CountReason::Ttl(ttl.clone()))).collect();
        let held: Vec<CountPlan> = plans.iter().chain(&of_ttls).filter_map(held_part).collect();
        plans.extend(shares(&of_ttls));
        plans.extend(of_ttls);
        plans.extend(held);
        plans.extend(self.count_uncovered());
        plans.extend(self.proposed_ttls().iter().map(|ttl| self.count_proposed(ttl)));
        plans.extend(self.ttls().iter().filter_map(|ttl| self.count_earliest(ttl)));
        plans
    }

    /// The TTLs that fixes propose, so that they can say how much would expire at once.
    fn proposed_ttls(&self) -> Vec<Ttl> {
        let repaired = self.inert_ttls().into_iter().filter_map(|inert| inert.meant);
        let rescaled = self.unbraked_ttls().into_iter().filter_map(|ttl| rescaled(&ttl));
        repaired.chain(rescaled).filter(|ttl| self.policies_reached(ttl).is_empty()).collect()
    }

    fn count_policy(&self, policy: &Arc<Policy>) -> Option<CountPlan> {
        let (time, retain) = (self.time_of(policy)?, policy.retain()?);
        let is_native = policy.expiry() == Expiry::Ttl;
        let scope = if is_native { policy.query() } else { self.assignment.exclusive_query(policy) };
        let mut probe = self.probe(time, scope, retain, is_native);
        // A TTL that already runs has a count of its own for them.
        let runs =
            |wanted: Ttl| self.ttls().iter().any(|ttl| is_same_rule(ttl, &wanted) && ttl.after <= retain.shortest());
        if !wanted_ttl(self, policy).is_some_and(runs) {
            probe.placeholders = policy.placeholders;
        }
        Some(CountPlan { reason: CountReason::Policy(policy.clone()), retain: retain.clone(), probe })
    }

    fn count_uncovered(&self) -> Option<CountPlan> {
        let policies = &self.assignment.policies;
        let dated = policies.iter().filter_map(|policy| Some((self.time_of(policy)?, policy.retain()?)));
        let (time, retain) = dated.min_by_key(|(_, retain)| retain.cutoff(self.server.now))?;
        let of_ttls = self.unbraked_ttls().into_iter().filter(|ttl| !ttl.is_parked()).map(|ttl| ttl.filter);
        let covered: Vec<Document> = policies.iter().map(|policy| policy.query()).chain(of_ttls).collect();
        if covered.iter().any(Document::is_empty) {
            return None;
        }
        let probe = self.probe(time, doc! { "$nor": covered }, retain, false);
        let probe = Probe { placeholders: Placeholders::Undated, ..probe };
        Some(CountPlan { reason: CountReason::Uncovered, retain: retain.clone(), probe })
    }

    fn count_proposed(&self, ttl: &Ttl) -> CountPlan {
        let mut plan = self.count_ttl(ttl, CountReason::Proposed(ttl.clone()));
        plan.probe.placeholders = Placeholders::Undated;
        plan
    }

    /// TTL knows neither placeholders nor holds, and even a parked one reaches back 68 years.
    fn count_earliest(&self, ttl: &Ttl) -> Option<CountPlan> {
        let policies = self.policies_reached(ttl);
        let are_real = !policies.is_empty() && policies.iter().all(|policy| policy.placeholders == Placeholders::Real);
        let mut plan = self.count_ttl(ttl, CountReason::Ttl(ttl.clone()));
        let probe = &mut plan.probe;
        probe.is_early_only = true;
        probe.placeholders = Placeholders::Undated;
        probe.not_overdue.clear();
        if !ttl.is_parked() {
            probe.cutoff = probe.cutoff.min(Placeholders::END);
        }
        (probe.floor < probe.cutoff && (ttl.is_parked() || !are_real)).then_some(plan)
    }

    fn count_ttl(&self, ttl: &Ttl, reason: CountReason) -> CountPlan {
        let probe = self.probe(TimeField::date(&ttl.field), ttl.filter.clone(), &ttl.after.into(), true);
        CountPlan { reason, retain: ttl.after.into(), probe }
    }

    fn probe(&self, time: TimeField, scope: Document, retain: &Period, is_native: bool) -> Probe {
        let is_by_key = is_native && self.collection.own_time_field() == Some(&time.path);
        let is_by_bucket = is_by_key && self.collection.kind == Kind::TimeSeries;
        Probe {
            time,
            scope,
            now: self.server.now,
            cutoff: retain.cutoff(self.server.now),
            floor: if is_by_key { EPOCH } else { Moment::MIN },
            horizon: if is_by_bucket { END_OF_32_BIT_TIME } else { self.server.now + FAR_FUTURE },
            goes_by_latest: !is_native,
            placeholders: Placeholders::Real,
            is_early_only: false,
            clear_before: Moment::MIN,
            not_overdue: self.recorded.holds.clone(),
            not_undated: Vec::new(),
        }
    }
}

fn held_part(plan: &CountPlan) -> Option<CountPlan> {
    let mut probe = plan.probe.clone();
    let holds = std::mem::take(&mut probe.not_overdue);
    (!holds.is_empty()).then(|| {
        probe.scope = all_of([plan.probe.scope.clone(), doc! { "$or": holds }]);
        CountPlan { reason: CountReason::Held, retain: plan.retain.clone(), probe }
    })
}

/// Where TTLs overlap, a document is overdue once, and never expires only if none of them finds a date in it.
fn shares(plans: &[CountPlan]) -> Vec<CountPlan> {
    if plans.iter().array_combinations().all(|[a, b]| Filter::are_disjoint(&b.probe.scope, &a.probe.scope)) {
        return Vec::new();
    }
    let with_time = |plan: &CountPlan, condition: Document| {
        all_of([plan.probe.scope.clone(), doc! { &plan.probe.time.path: condition }])
    };
    let share = |(position, plan): (usize, &CountPlan)| {
        let (earlier, later) = (&plans[..position], &plans[position + 1..]);
        let mut probe = plan.probe.clone();
        probe.not_overdue.extend(earlier.iter().map(|other| with_time(other, doc! { "$lt": other.probe.cutoff })));
        probe.not_undated.extend(earlier.iter().map(|other| other.probe.scope.clone()));
        probe.not_undated.extend(later.iter().map(|other| with_time(other, doc! { "$type": "date" })));
        CountPlan { reason: CountReason::Share, retain: plan.retain.clone(), probe }
    };
    plans.iter().enumerate().map(share).collect()
}
