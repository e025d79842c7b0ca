//! Finds the collections that policies give the daemon work on.

use crate::{
    mongo::{Mongo, MongoError, catalog::Kind},
    policy::{Config, Namespace, Pattern, assign},
};

#[derive(Default)]
pub struct Discovery {
    pub namespaces: Vec<Namespace>,
    /// Databases that could not be listed.
    pub unreadable: Vec<(String, MongoError)>,
}

pub async fn discover(mongo: &Mongo, config: &Config) -> Result<Discovery, MongoError> {
    let working = config.policies.iter().filter(|policy| policy.has_work());
    let patterns: Vec<&Pattern> = working.flat_map(|policy| &policy.collections).collect();
    let mut databases: Vec<String> =
        patterns.iter().filter_map(|pattern| pattern.literal_database()).map(str::to_owned).collect();
    if databases.len() < patterns.len() {
        databases.extend(mongo.databases().await?);
    }
    databases.retain(|database| {
        !Namespace::is_reserved_database(database, &config.daemon.control_database)
            && patterns.iter().any(|pattern| pattern.matches_database(database))
    });
    databases.sort();
    databases.dedup();
    let mut discovery = Discovery::default();
    for database in databases {
        let collections = match mongo.collections(&database).await {
            Ok(collections) => collections,
            Err(error) if error.code().is_some() => {
                discovery.unreadable.push((database, error));
                continue;
            }
            Err(error) => return Err(error),
        };
        for collection in collections {
            let namespace = collection.namespace;
            let is_named =
                || patterns.iter().any(|pattern| pattern.literal_collection().is_some() && pattern.matches(&namespace));
            // A pattern passes over views; naming one is a mistake worth reporting.
            if assign(config, &namespace).policies.iter().any(|policy| policy.has_work())
                && (collection.kind != Kind::View || is_named())
            {
                discovery.namespaces.push(namespace);
            }
        }
    }
    Ok(discovery)
}
