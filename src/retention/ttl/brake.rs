//! The brake: parks a collection's TTLs, and restores them in steps. Each value is recorded before it is changed.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::brake_plan::{BrakeFacts, TtlChange, TtlGoal, may_brake, originals, shortest_allowed, trail_entry};
use crate::{
    model::{Moment, Namespace, Pattern},
    mongo::{
        Mongo, MongoError,
        catalog::{PARKED_TTL, Ttl},
        control::{Brake, BrakedTtl, Control, Hold},
    },
    policy::{Config, assign},
    retention::{
        base::{CollectionInfo, LeaseGuard, WorkError, holder_name, list},
        holds::HoldCopies,
    },
};

/// Longer than a holder waits for a few `collMod`s.
const LOCK_PATIENCE: Duration = Duration::from_secs(120);
const LOCK_POLL: Duration = Duration::from_millis(50);
/// How long a TTL is left running for the sake of the search.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Braking<'a> {
    mongo: &'a Mongo,
    control: Control,
    namespace: &'a Namespace,
    term: Duration,
    has_ttl_export: bool,
}

impl<'a> Braking<'a> {
    pub fn new(mongo: &'a Mongo, config: &Config, namespace: &'a Namespace) -> Self {
        let (control, term) = (mongo.control(&config.daemon.control_database), config.daemon.lease);
        Self { mongo, control, namespace, term, has_ttl_export: assign(config, namespace).races_ttl() }
    }

    pub async fn engage(&self, reason: &str) -> Result<(), WorkError> {
        self.locked(async |lock| self.change(lock, reason, |_| TtlGoal::Park).await).await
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

    /// Restores each TTL by one step, as [`TtlGoal::Restore`] says. Holds are read under the lock that `hold add` takes
    /// to park, so one of the two sees the other.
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
            has_begun = true;
            self.change(lock, reason, |ttl| TtlGoal::Restore { least: least(ttl), limit: limit(ttl) }).await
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
        let describe = |ttl: &BrakedTtl| format!("`{}` is left as it is; it was {}s", ttl.field, ttl.original_seconds);
        let detail = brake.ttls.iter().map(describe).join("; ");
        self.control.record("brake-release", Some(self.namespace), detail, &signature).await?;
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

    async fn change(&self, lock: &LeaseGuard, reason: &str, goal: impl Fn(&Ttl) -> TtlGoal) -> Result<(), WorkError> {
        let Self { mongo, ref control, namespace, .. } = *self;
        let mut stored = control.brake(namespace).await?;
        let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok(()) };
        if let Some(other) = stored.take_if(|stored| stored.collection_uuid != info.uuid.to_string()) {
            control.set_brake_aside(&other).await?;
        }
        let facts = BrakeFacts { now: info.server.now, is_time_series: info.series().is_some(), spread: &info.spread };
        let (changeable, fixed): (Vec<_>, Vec<_>) =
            originals(stored.as_ref(), info.uuid, info.ttls()).into_iter().partition(|(ttl, _)| info.can_change(ttl));
        let changes: Vec<_> =
            changeable.into_iter().map(|(ttl, original)| TtlChange::new(&facts, goal(&ttl), ttl, original)).collect();
        let record = |ttls| Brake {
            namespace: namespace.clone(),
            collection_uuid: info.uuid.to_string(),
            since: stored.as_ref().map_or(facts.now, |stored| stored.since),
            ttls,
            is_free_of_export: !self.has_ttl_export && stored.as_ref().is_none_or(|stored| stored.is_free_of_export),
        };
        if let Some((action, detail)) = trail_entry(&changes, &fixed) {
            tracing::warn!(namespace = %namespace.escaped(), action, reason, detail, "the brake changes TTL");
            control.record(action, Some(namespace), detail, &control.sign(&holder_name(), reason).await?).await?;
            control.save_brake(&record(changes.iter().map(TtlChange::record_before).collect())).await?;
            // One TTL that is refused must not leave the others running. The record then keeps both values of each.
            let mut outcome = Ok(());
            for TtlChange { ttl, next, .. } in changes.iter().filter(|change| change.needs_collmod()) {
                lock.confirm().await?;
                outcome = outcome.and(match facts.is_time_series && *next >= PARKED_TTL {
                    true => mongo.remove_own_ttl(namespace).await,
                    false => mongo.set_ttl(namespace, ttl.index.as_deref(), *next).await,
                });
            }
            outcome?;
        }
        lock.confirm().await?;
        Ok(control.save_brake(&record(changes.iter().filter_map(TtlChange::record_after).collect())).await?)
    }
}

/// By what the holds themselves say, with no search for renames.
async fn park_by_name(mongo: &Mongo, config: &Config, holds: &[Hold]) {
    let followed = holds.iter().flat_map(|hold| &hold.followed);
    let databases: Vec<String> = followed.map(|one| one.namespace.database.clone()).collect();
    // Only the others need the list of databases, which asks every shard.
    let (direct, others): (Vec<&Pattern>, Vec<&Pattern>) =
        holds.iter().flat_map(|hold| &hold.patterns).partition(|pattern| pattern.literal_database().is_some());
    for (patterns, databases) in [(direct, &databases[..]), (others, &[][..])] {
        // The search lists these too, and reports what fails.
        for one in list(mongo, config, &patterns, databases).await.unwrap_or_default().collections {
            let is_held = one.uuid.is_some() && holds.iter().any(|hold| hold.applies_to(&one.namespace, one.uuid));
            if is_held
                && may_brake(&assign(config, &one.namespace))
                && let Err(error) = park(mongo, config, &one.namespace).await
            {
                tracing::error!(namespace = %one.namespace.escaped(), %error, "its TTL could not be parked for a hold");
            }
        }
    }
}

async fn park(mongo: &Mongo, config: &Config, namespace: &Namespace) -> Result<(), WorkError> {
    if CollectionInfo::observe(mongo, namespace).await?.is_some_and(|info| info.has_ttl_to_park()) {
        Braking::new(mongo, config, namespace).engage("a hold is in force").await?;
    }
    Ok(())
}

/// TTL does not wait for `search`. So this parks beside it if it is slow, and after it if it fails.
pub async fn parking_meanwhile<T>(
    mongo: &Mongo,
    config: &Config,
    holds: &[Hold],
    search: impl Future<Output = Result<T, MongoError>>,
) -> Result<T, MongoError> {
    let mut search = Box::pin(search);
    let Ok(found) = tokio::time::timeout(PATIENCE, &mut search).await else {
        return tokio::join!(search, park_by_name(mongo, config, holds)).0;
    };
    if found.is_err() {
        park_by_name(mongo, config, holds).await;
    }
    found
}

/// Releases a brake that no `ttl` policy's export depends on, unless a hold or a pause remains.
pub async fn release_unexported(mongo: &Mongo, config: &Config, namespace: &Namespace) -> Result<(), WorkError> {
    let (control, assignment) = (mongo.control(&config.daemon.control_database), assign(config, namespace));
    if control.brake(namespace).await?.is_none_or(|brake| !brake.is_free_of_export || assignment.races_ttl()) {
        return Ok(());
    }
    let Some(collection) = mongo.describe(namespace).await? else { return Ok(()) };
    // This only saves reading the archives. The holds that count are read under the brake's lock.
    if !control.holds_on(namespace, collection.uuid).await?.is_empty() {
        return Ok(());
    }
    let copies = HoldCopies::wherever_readable(config).await;
    let least = |ttl: &Ttl| shortest_allowed(&assignment, collection.own_time_field(), ttl);
    Braking::new(mongo, config, namespace).ease("no hold is in force", &[&copies], least, |_| Some(Moment::MAX)).await
}
