//! Finds the collections that patterns match, and those that policies give the daemon work on.

use futures::{StreamExt, stream};

use crate::{
    model::{Namespace, Pattern},
    mongo::{
        Mongo, MongoError,
        catalog::{Collection, Kind},
    },
    policy::{Config, assign},
};

#[derive(Default)]
pub struct CollectionListing {
    pub collections: Vec<Collection>,
    /// Databases that could not be listed.
    pub unreadable: Vec<(String, MongoError)>,
}

#[derive(Default)]
pub struct Discovery {
    pub namespaces: Vec<Namespace>,
    /// Databases that could not be listed.
    pub unreadable: Vec<(String, MongoError)>,
}

/// Every collection of the databases that `patterns` reach, and of `others`.
pub async fn list(
    mongo: &Mongo,
    config: &Config,
    patterns: &[&Pattern],
    others: &[String],
) -> Result<CollectionListing, MongoError> {
    let mut databases: Vec<String> =
        patterns.iter().filter_map(|pattern| pattern.literal_database()).map(str::to_owned).collect();
    if databases.len() < patterns.len() {
        let visible = mongo.databases().await?.into_iter();
        databases.extend(visible.filter(|database| patterns.iter().any(|pattern| pattern.matches_database(database))));
    }
    databases.extend_from_slice(others);
    databases.retain(|database| !Namespace::is_reserved_database(database, &config.daemon.control_database));
    databases.sort();
    databases.dedup();

    let listings: Vec<_> = databases.into_iter().map(|name| async { (mongo.collections(&name).await, name) }).collect();
    let (mut listings, mut listing) =
        (stream::iter(listings).buffered(config.audit.concurrency), CollectionListing::default());
    while let Some((collections, database)) = listings.next().await {
        match collections {
            Ok(collections) => listing.collections.extend(collections),
            Err(error) if error.code().is_some() => listing.unreadable.push((database, error)),
            Err(error) => return Err(error),
        }
    }
    Ok(listing)
}

pub async fn discover(mongo: &Mongo, config: &Config) -> Result<Discovery, MongoError> {
    let working = config.policies.iter().filter(|policy| policy.has_work());
    let patterns: Vec<&Pattern> = working.flat_map(|policy| &policy.collections).collect();
    let CollectionListing { collections, unreadable } = list(mongo, config, &patterns, &[]).await?;
    let has_work = |Collection { namespace, kind, .. }: &Collection| {
        let is_named =
            || patterns.iter().any(|pattern| pattern.literal_collection().is_some() && pattern.matches(namespace));
        // A pattern passes over views; naming one is a mistake worth reporting.
        assign(config, namespace).policies.iter().any(|policy| policy.has_work()) && (*kind != Kind::View || is_named())
    };
    Ok(Discovery {
        namespaces: collections.into_iter().filter(has_work).map(|one| one.namespace).collect(),
        unreadable,
    })
}
