//! The brake for a hold: it parks the TTLs without waiting for anything, and restores them when the hold ends.

use std::time::Duration;

use super::{
    brake::Braking,
    brake_plan::{may_brake, shortest_allowed},
};
use crate::{
    model::{Moment, Namespace, Pattern},
    mongo::{Mongo, MongoError, catalog::Ttl, control::Hold},
    policy::{Config, assign},
    retention::{
        base::{CollectionInfo, WorkError, list},
        holds::HoldCopies,
    },
};

/// How long a TTL is left running for the sake of the search.
const PATIENCE: Duration = Duration::from_secs(1);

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
    match tokio::time::timeout(PATIENCE, &mut search).await {
        Ok(Ok(found)) => Ok(found),
        Ok(Err(error)) => {
            park_by_name(mongo, config, holds).await;
            Err(error)
        }
        Err(_) => tokio::join!(search, park_by_name(mongo, config, holds)).0,
    }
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
