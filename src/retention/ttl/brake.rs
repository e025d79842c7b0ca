//! The brake: parks a collection's TTLs, and gives them back in steps. Each value is recorded before it is changed.

use std::time::{Duration, Instant};

use bson::Uuid;
use tokio_util::sync::CancellationToken;

use crate::{
    model::{Moment, Namespace, format_duration},
    mongo::{
        Mongo, MongoError,
        catalog::{PARKED_TTL, Ttl},
        control::{Brake, BrakedTtl, Control},
    },
    policy::{Assignment, Config, assign},
    retention::{
        base::{CollectionInfo, LeaseGuard, WorkError, holder_name},
        holds::HoldCopies,
    },
};

/// Longer than a holder waits for a few `collMod`s.
const LOCK_PATIENCE: Duration = Duration::from_secs(120);
const LOCK_POLL: Duration = Duration::from_millis(50);

pub(super) fn whole_seconds(duration: Duration) -> u32 {
    u32::try_from(duration.min(PARKED_TTL).as_millis().div_ceil(1000)).unwrap_or(u32::MAX)
}

/// Each TTL with the value that it would have without our brake. A value that someone else has set since is theirs,
/// and becomes the original. A TTL that someone else parked is left out.
pub fn originals(brake: Option<&Brake>, uuid: Uuid, mut live: Vec<Ttl>) -> Vec<(Ttl, Duration)> {
    let recorded = brake.filter(|brake| brake.collection_uuid == uuid.to_string()).map_or(&[][..], |brake| &brake.ttls);
    // The expiry of a time series is parked by switching it off, so that only the record shows it.
    if live.iter().all(|ttl| ttl.index.is_some()) {
        let off = recorded.iter().find(|braked| braked.index.is_none());
        live.extend(off.map(|braked| Ttl {
            index: None,
            field: braked.field.clone(),
            after: PARKED_TTL,
            filter: bson::Document::new(),
        }));
    }
    let with_original = |ttl: Ttl| {
        let is_ours = |braked: &&BrakedTtl| {
            braked.index == ttl.index
                && braked.field == ttl.field
                && braked.our_seconds.contains(&whole_seconds(ttl.after))
        };
        let original = recorded
            .iter()
            .find(is_ours)
            .map_or(ttl.after, |braked| Duration::from_secs(braked.original_seconds.into()));
        (original < PARKED_TTL).then_some((ttl, original))
    };
    live.into_iter().filter_map(with_original).collect()
}

/// Whether the export that the brake waits for has left the policies. Its TTLs are then for `apply` to set.
pub fn is_brake_abandoned(brake: &Brake, assignment: &Assignment) -> bool {
    !brake.is_free_of_export && !assignment.policies.is_empty() && !assignment.races_ttl()
}

/// Only a policy can opt out.
pub fn may_brake(assignment: &Assignment) -> bool {
    assignment.policies.is_empty() || assignment.policies.iter().any(|policy| policy.brake)
}

struct TtlChange {
    ttl: Ttl,
    original: Duration,
    next: Duration,
    /// What `original` was, if the policies no longer allow that.
    overruled: Option<Duration>,
}

pub struct Braking<'a> {
    mongo: &'a Mongo,
    control: Control,
    namespace: &'a Namespace,
    term: Duration,
    has_ttl_export: bool,
}

impl<'a> Braking<'a> {
    pub fn new(mongo: &'a Mongo, config: &Config, namespace: &'a Namespace) -> Self {
        Self {
            mongo,
            control: mongo.control(&config.daemon.control_database),
            namespace,
            term: config.daemon.lease,
            has_ttl_export: assign(config, namespace).races_ttl(),
        }
    }

    pub async fn engage(&self, reason: &str) -> Result<(), WorkError> {
        self.locked(async |lock| self.change(lock, reason, |_| Duration::ZERO, |_, _, _| PARKED_TTL).await).await
    }

    /// Returns whether the brake is on.
    pub async fn engage_if_running(&self, reason: &str) -> Result<bool, WorkError> {
        // With a brake on record, another process may be restoring a TTL that looks parked.
        let is_recorded = self.control.brake(self.namespace).await?.is_some();
        let Some(info) = CollectionInfo::observe(self.mongo, self.namespace).await? else { return Ok(false) };
        let is_needed = is_recorded || info.has_ttl_to_park();
        if is_needed {
            self.engage(reason).await?;
        }
        Ok(is_needed)
    }

    /// Shortens each TTL so that it reaches up to `limit`, but never below its original value or `least`. With no
    /// limit it stays. Holds are read under the lock that `hold add` takes to park, so one of the two sees the other.
    pub async fn ease(
        &self,
        reason: &str,
        copies: &[&HoldCopies],
        least: impl Fn(&Ttl) -> Duration,
        limit: impl Fn(&Ttl) -> Option<Moment>,
    ) -> Result<(), WorkError> {
        let uuid = self.mongo.describe(self.namespace).await?.and_then(|collection| collection.uuid);
        let mut has_begun = false;
        let eased = self.locked(async |lock| {
            let holds = self.control.holds().await?;
            let mut is_kept = holds.iter().any(|hold| hold.applies_to(self.namespace, uuid));
            for copies in copies {
                is_kept |= !copies.lost_names(&self.control, &holds).await?.is_empty();
            }
            if is_kept || self.control.pause_on(self.namespace).await?.is_some() {
                return Ok(());
            }
            let next = |ttl: &Ttl, original: Duration, now: Moment| {
                limit(ttl).map_or(ttl.after, |limit| now.since(limit).min(ttl.after)).max(original)
            };
            has_begun = true;
            self.change(lock, reason, least, next).await
        });
        let eased = eased.await;
        // `collMod` takes no condition, so a process that froze and lost the lock may have shortened a held TTL.
        if has_begun && !self.control.holds_on(self.namespace, uuid).await?.is_empty() {
            self.engage("a hold is in force").await?;
        }
        eased
    }

    /// Once no policy exports ahead of them, the TTLs stay as they are and stop being ours to restore.
    pub async fn forget(&self, brake: Brake) -> Result<(), WorkError> {
        let signature = self.control.sign(&holder_name(), "no policy exports ahead of TTL any more").await?;
        let originals =
            brake.ttls.iter().map(|ttl| format!("`{}` is left as it is; it was {}s", ttl.field, ttl.original_seconds));
        self.control
            .record("brake-release", Some(self.namespace), originals.collect::<Vec<_>>().join("; "), &signature)
            .await?;
        Ok(self.control.save_brake(&Brake { ttls: Vec::new(), ..brake }).await?)
    }

    /// A lease of its own, under a name that no collection can have.
    async fn locked(&self, work: impl AsyncFnOnce(&LeaseGuard) -> Result<(), WorkError>) -> Result<(), WorkError> {
        let name = Namespace::new(&self.namespace.database, &format!("{}$brake", self.namespace.collection));
        let started = Instant::now();
        let lock = loop {
            match LeaseGuard::begin(&self.control, &name, self.term, &CancellationToken::new()).await? {
                Some(lock) => break lock,
                None if started.elapsed() > self.term + LOCK_PATIENCE => return Err(WorkError::LeaseHeld),
                None => tokio::time::sleep(LOCK_POLL).await,
            }
        };
        let outcome = work(&lock).await;
        // A `collMod` that we stopped waiting for may still run, so the lock is left to lapse.
        if !matches!(outcome, Err(WorkError::Mongo(MongoError::Deadline(_) | MongoError::Unreachable(_)))) {
            lock.end(None).await;
        }
        outcome
    }

    async fn change(
        &self,
        lock: &LeaseGuard,
        reason: &str,
        least: impl Fn(&Ttl) -> Duration,
        next: impl Fn(&Ttl, Duration, Moment) -> Duration,
    ) -> Result<(), WorkError> {
        let stored = self.control.brake(self.namespace).await?;
        let Some(info) = CollectionInfo::observe(self.mongo, self.namespace).await? else { return Ok(()) };
        let stored = match stored {
            Some(other) if other.collection_uuid != info.uuid.to_string() => {
                self.control.set_brake_aside(&other).await.map(|()| None)?
            }
            own => own,
        };
        let now = info.server.now;
        let is_series = info.series().is_some();
        let change = |(ttl, recorded): (Ttl, Duration)| {
            // A TTL that is not under the brake is for `apply` to lengthen.
            let least = Duration::from_secs(whole_seconds(least(&ttl)).into());
            let original = if recorded == ttl.after { recorded } else { recorded.max(least) };
            let overruled = (original != recorded).then_some(recorded);
            let next = Duration::from_secs(whole_seconds(next(&ttl, original, now)).into());
            // All shards get one value back, and none may come out shorter than it went in.
            let is_first_parking = next > ttl.after && original == ttl.after;
            let original = if is_first_parking { info.spread.longest_working(&ttl) } else { original };
            // A time series refuses an expiry that reaches back before 1970.
            let is_refused = is_series && now - next < Moment::from_millis(0);
            TtlChange { next: if is_refused { PARKED_TTL } else { next }, ttl, original, overruled }
        };
        let (covered, uncovered): (Vec<_>, Vec<_>) =
            originals(stored.as_ref(), info.uuid, info.ttls()).into_iter().partition(|(ttl, _)| info.can_change(ttl));
        let changes: Vec<TtlChange> = covered.into_iter().map(change).collect();
        let record = |is_done: bool| {
            let entry = |change: &TtlChange| BrakedTtl {
                index: change.ttl.index.clone(),
                field: change.ttl.field.clone(),
                original_seconds: whole_seconds(change.original),
                our_seconds: [change.next]
                    .into_iter()
                    .chain((!is_done).then_some(change.ttl.after))
                    .map(whole_seconds)
                    .collect(),
            };
            let ttls = changes.iter().filter(|change| !is_done || change.next != change.original).map(entry).collect();
            Brake {
                namespace: self.namespace.clone(),
                collection_uuid: info.uuid.to_string(),
                since: stored.as_ref().map_or(now, |stored| stored.since),
                ttls,
                is_free_of_export: !self.has_ttl_export
                    && stored.as_ref().is_none_or(|stored| stored.is_free_of_export),
            }
        };
        let is_moving = |change: &&TtlChange| change.next != change.ttl.after;
        let news: Vec<&TtlChange> =
            changes.iter().filter(|change| is_moving(change) || change.overruled.is_some()).collect();
        if !news.is_empty() {
            self.announce(reason, &news, &uncovered).await?;
            self.control.save_brake(&record(false)).await?;
            // One TTL that is refused must not leave the others running. The record then keeps both values of each.
            let mut outcome = Ok(());
            for change in changes.iter().filter(is_moving) {
                lock.confirm().await?;
                outcome = outcome.and(match is_series && change.next >= PARKED_TTL {
                    true => self.mongo.remove_own_ttl(self.namespace).await,
                    false => self.mongo.set_ttl(self.namespace, change.ttl.index.as_deref(), change.next).await,
                });
            }
            outcome?;
        }
        lock.confirm().await?;
        Ok(self.control.save_brake(&record(true)).await?)
    }

    async fn announce(
        &self,
        reason: &str,
        news: &[&TtlChange],
        uncovered: &[(Ttl, Duration)],
    ) -> Result<(), WorkError> {
        let is_engaging = news.iter().any(|change| change.next > change.ttl.after && change.overruled.is_none());
        let action = if is_engaging { "brake-engage" } else { "brake-release" };
        let value = |after: Duration| if after >= PARKED_TTL { "parked".to_owned() } else { format_duration(after) };
        let describe = |TtlChange { ttl, original, next, overruled }: &&TtlChange| {
            let origin = match overruled {
                Some(was) => format!("{}, but the policy now asks for {}", value(*was), value(*original)),
                None => value(*original),
            };
            format!("TTL on {:?}: {} to {} (originally {origin})", ttl.field, value(ttl.after), value(*next))
        };
        let running = uncovered.iter().filter_map(|(ttl, _)| ttl.index.as_ref());
        let running =
            running.map(|name| format!("the TTL index {name:?} cannot be parked, and keeps removing documents"));
        let detail = news.iter().map(describe).chain(running).collect::<Vec<_>>().join("; ");
        tracing::warn!(namespace = %self.namespace.escaped(), action, reason, detail, "the brake changes TTL");
        let signature = self.control.sign(&holder_name(), reason).await?;
        Ok(self.control.record(action, Some(self.namespace), detail, &signature).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_values_stand_for_the_original() {
        let uuid = Uuid::new();
        let braked = BrakedTtl {
            index: Some("t_1".into()),
            field: "t".into(),
            original_seconds: 60,
            our_seconds: vec![whole_seconds(PARKED_TTL)],
        };
        let brake = Brake {
            namespace: Namespace::new("a", "b"),
            collection_uuid: uuid.to_string(),
            since: Moment::MIN,
            ttls: vec![braked],
            is_free_of_export: false,
        };
        let original = |brake, uuid, after| {
            let ttl = Ttl { index: Some("t_1".into()), field: "t".into(), after, filter: bson::Document::new() };
            originals(brake, uuid, vec![ttl]).pop().map(|(_, original)| original.as_secs())
        };
        assert_eq!(original(Some(&brake), uuid, PARKED_TTL), Some(60));
        assert_eq!(original(Some(&brake), uuid, Duration::from_secs(90)), Some(90));
        assert_eq!(original(Some(&brake), Uuid::new(), PARKED_TTL), None);
        assert_eq!(original(None, uuid, PARKED_TTL), None);
    }
}
