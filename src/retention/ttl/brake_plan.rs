//! The brake's arithmetic: which value each TTL gets, and what is recorded so that it can be restored. Pure.

use std::{sync::Arc, time::Duration};

use bson::Uuid;
use itertools::Itertools;

use crate::{
    model::{Filter, Moment, format_duration},
    mongo::{
        catalog::{PARKED_TTL, Spread, Ttl},
        control::{Brake, BrakedTtl},
    },
    policy::{Assignment, Expiry, Policy},
};

pub fn whole_seconds(duration: Duration) -> u32 {
    u32::try_from(duration.min(PARKED_TTL).as_millis().div_ceil(1000)).unwrap_or(u32::MAX)
}

fn rounded_up(duration: Duration) -> Duration {
    Duration::from_secs(whole_seconds(duration).into())
}

/// Each TTL with the value that it would have without our brake. A value that someone else has set since is theirs,
/// and becomes the original. A TTL that someone else parked is left out.
pub fn originals(brake: Option<&Brake>, uuid: Uuid, mut live: Vec<Ttl>) -> Vec<(Ttl, Duration)> {
    let recorded = brake.filter(|brake| brake.collection_uuid == uuid.to_string()).map_or(&[][..], |brake| &brake.ttls);
    // The expiry of a time series is parked by switching it off, so that only the record shows it.
    if live.iter().all(|ttl| ttl.index.is_some()) {
        let off = recorded.iter().find(|braked| braked.index.is_none());
        let parked = |field| Ttl { index: None, field, after: PARKED_TTL, filter: bson::Document::new() };
        live.extend(off.map(|braked| parked(braked.field.clone())));
    }
    let with_original = |ttl: Ttl| {
        let mut same = recorded.iter().filter(|braked| braked.index == ttl.index && braked.field == ttl.field);
        let ours = same.find(|braked| braked.our_seconds.contains(&whole_seconds(ttl.after)));
        let original = ours.map_or(ttl.after, |braked| Duration::from_secs(braked.original_seconds.into()));
        (original < PARKED_TTL).then_some((ttl, original))
    };
    live.into_iter().filter_map(with_original).collect()
}

/// The TTLs that the brake has lengthened and will restore, each with its original value.
pub fn held_back(brake: Option<&Brake>, assignment: &Assignment, uuid: Uuid, live: Vec<Ttl>) -> Vec<Ttl> {
    let ttls = originals(brake.filter(|brake| !is_brake_abandoned(brake, assignment)), uuid, live);
    ttls.into_iter().filter(|(ttl, original)| ttl.after != *original).map(|(ttl, after)| Ttl { after, ..ttl }).collect()
}

/// Whether the export that the brake waits for has left the policies. Its TTLs are then for `apply` to set.
pub fn is_brake_abandoned(brake: &Brake, assignment: &Assignment) -> bool {
    !brake.is_free_of_export && !assignment.policies.is_empty() && !assignment.races_ttl()
}

/// Only a policy can opt out.
pub fn may_brake(assignment: &Assignment) -> bool {
    assignment.policies.is_empty() || assignment.policies.iter().any(|policy| policy.brake)
}

/// The policies may have changed while the brake was on, and `apply` cannot follow them then.
pub fn shortest_allowed(assignment: &Assignment, own_field: Option<&str>, ttl: &Ttl) -> Duration {
    let allowed = |policy: &Arc<Policy>| match policy.expiry() {
        _ if Filter::are_disjoint(&ttl.filter, &policy.query()) => None,
        Expiry::Managed | Expiry::Never => Some(PARKED_TTL),
        Expiry::Ttl if policy.time(own_field).is_some_and(|time| time.path == ttl.field) => policy.shortest_life(),
        Expiry::Ttl | Expiry::External => None,
    };
    assignment.policies.iter().filter_map(allowed).max().unwrap_or_default()
}

pub enum TtlGoal {
    Park,
    /// Shorten it so that it reaches documents up to `limit`, but never below its original value or `least`. With no
    /// limit it stays.
    Restore {
        least: Duration,
        limit: Option<Moment>,
    },
}

pub struct BrakeFacts<'a> {
    pub now: Moment,
    pub is_time_series: bool,
    pub spread: &'a Spread,
}

pub struct TtlChange {
    pub ttl: Ttl,
    pub next: Duration,
    original: Duration,
    /// What `original` was, if the policies no longer allow that.
    overruled: Option<Duration>,
}

impl TtlChange {
    /// `recorded` is the value that [`originals`] gives.
    pub fn new(facts: &BrakeFacts<'_>, goal: TtlGoal, ttl: Ttl, recorded: Duration) -> Self {
        let (original, next) = match goal {
            TtlGoal::Park => (recorded, PARKED_TTL),
            TtlGoal::Restore { least, limit } => {
                // A TTL that is not under the brake is for `apply` to lengthen.
                let original = if recorded == ttl.after { recorded } else { recorded.max(rounded_up(least)) };
                let step = limit.map_or(ttl.after, |limit| facts.now.since(limit).min(ttl.after));
                (original, rounded_up(step.max(original)))
            }
        };
        let overruled = (original != recorded).then_some(recorded);
        // All shards are restored to one value, and none may come out shorter than it went in.
        let is_first_parking = next > ttl.after && original == ttl.after;
        let original = if is_first_parking { facts.spread.longest_working(&ttl) } else { original };
        // A time series refuses an expiry that reaches back before 1970.
        let is_refused = facts.is_time_series && facts.now - next < Moment::from_millis(0);
        Self { next: if is_refused { PARKED_TTL } else { next }, ttl, original, overruled }
    }

    pub fn needs_collmod(&self) -> bool {
        self.next != self.ttl.after
    }

    /// The record to store before the `collMod`. After a crash the server may have either value.
    pub fn record_before(&self) -> BrakedTtl {
        self.record(&[self.next, self.ttl.after])
    }

    /// `None` once the TTL has its original value.
    pub fn record_after(&self) -> Option<BrakedTtl> {
        (self.next != self.original).then(|| self.record(&[self.next]))
    }

    fn record(&self, values: &[Duration]) -> BrakedTtl {
        BrakedTtl {
            index: self.ttl.index.clone(),
            field: self.ttl.field.clone(),
            original_seconds: whole_seconds(self.original),
            our_seconds: values.iter().copied().map(whole_seconds).collect(),
        }
    }
}

/// The action and the detail for the trail. `None` if nothing changes. `fixed` are the TTLs that cannot be changed.
pub fn trail_entry(changes: &[TtlChange], fixed: &[(Ttl, Duration)]) -> Option<(&'static str, String)> {
    let news: Vec<_> = changes.iter().filter(|change| change.needs_collmod() || change.overruled.is_some()).collect();
    let is_engaging = news.iter().any(|change| change.next > change.ttl.after && change.overruled.is_none());
    let value = |after: Duration| if after >= PARKED_TTL { "parked".to_owned() } else { format_duration(after) };
    let describe = |TtlChange { ttl, original, next, overruled }: &&TtlChange| {
        let origin = match overruled {
            Some(was) => format!("{}, but the policy now asks for {}", value(*was), value(*original)),
            None => value(*original),
        };
        format!("TTL on {:?}: {} to {} (originally {origin})", ttl.field, value(ttl.after), value(*next))
    };
    let running = fixed.iter().filter_map(|(ttl, _)| ttl.index.as_ref());
    let running = running.map(|name| format!("the TTL index {name:?} cannot be parked, and keeps removing documents"));
    let detail = news.iter().map(describe).chain(running).join("; ");
    (!news.is_empty()).then_some((if is_engaging { "brake-engage" } else { "brake-release" }, detail))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment::from_millis(1_800_000_000_000);
    const PARKED: u64 = PARKED_TTL.as_secs();

    fn ttl(seconds: u64) -> Ttl {
        let after = Duration::from_secs(seconds);
        Ttl { index: Some("t_1".into()), field: "t".into(), after, filter: <_>::default() }
    }

    /// For a TTL that was 60 seconds.
    fn change(is_time_series: bool, goal: TtlGoal, live: u64) -> TtlChange {
        let facts = BrakeFacts { now: NOW, is_time_series, spread: &Spread::default() };
        TtlChange::new(&facts, goal, ttl(live), Duration::from_secs(60))
    }

    fn restore(least: u64, limit_millis_ago: Option<u64>) -> TtlGoal {
        let limit = limit_millis_ago.map(|ago| NOW - Duration::from_millis(ago));
        TtlGoal::Restore { least: Duration::from_secs(least), limit }
    }

    #[test]
    fn the_original_survives_a_crash_at_any_point_but_not_a_change_by_someone_else() {
        let (uuid, step) = (Uuid::new(), change(false, restore(0, Some(500_000)), PARKED));
        let original = |record: BrakedTtl, of: Uuid, live: Vec<Ttl>| {
            let (namespace, collection_uuid) = ("a.b".parse().unwrap(), uuid.to_string());
            let brake = Brake { namespace, collection_uuid, since: NOW, ttls: vec![record], is_free_of_export: false };
            originals(Some(&brake), of, live).pop().map(|(_, original)| original.as_secs())
        };
        for (live, expected) in [(PARKED, 60), (500, 60), (90, 90)] {
            assert_eq!(original(step.record_before(), uuid, vec![ttl(live)]), Some(expected));
        }
        assert_eq!(original(step.record_after().unwrap(), uuid, vec![ttl(PARKED)]), None, "someone else parked it");
        assert_eq!(original(step.record_before(), Uuid::new(), vec![ttl(PARKED)]), None, "another collection");
        assert_eq!(original(step.record_before(), uuid, vec![]), None, "the index was dropped");
        assert_eq!(original(BrakedTtl { index: None, ..step.record_before() }, uuid, vec![]), Some(60));
    }

    #[test]
    fn a_step_reaches_no_further_than_its_limit_the_original_or_the_policies() {
        for (goal, live, next, is_still_braked) in [
            (TtlGoal::Park, 60, PARKED, true),
            (restore(0, None), PARKED, PARKED, true),
            (restore(0, Some(500_001)), PARKED, 501, true),
            (restore(0, Some(900_000)), 500, 500, true),
            (restore(0, Some(0)), 500, 60, false),
            (restore(700, Some(0)), 500, 700, false),
            (restore(700, Some(0)), 60, 60, false),
            (restore(PARKED, Some(0)), PARKED, PARKED, false),
        ] {
            let change = change(false, goal, live);
            assert_eq!((change.next.as_secs(), change.record_after().is_some()), (next, is_still_braked));
        }
        assert_eq!(change(true, restore(0, Some(1_900_000_000_000)), PARKED).next, PARKED_TTL, "before 1970");
    }

    #[test]
    fn only_a_change_enters_the_trail_and_a_longer_retention_is_no_engagement() {
        let action = |goal, live| trail_entry(&[change(false, goal, live)], &[]).map(|(action, _)| action);
        assert_eq!([action(TtlGoal::Park, 60), action(TtlGoal::Park, PARKED)], [Some("brake-engage"), None]);
        assert_eq!(action(restore(700, Some(0)), 500), Some("brake-release"));
    }
}
