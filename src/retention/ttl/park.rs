//! Parks the TTLs of held collections by what the holds themselves say, with no search for renames.

use std::time::Duration;

use super::brake::{Braking, may_brake};
use crate::{
    model::{Namespace, Pattern},
    mongo::{Mongo, MongoError, control::Hold},
    policy::{Config, assign},
    retention::base::{CollectionInfo, WorkError, list},
};

/// How long a TTL is left running for the sake of the search.
const PATIENCE: Duration = Duration::from_secs(1);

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
