//! The changes to indexes that `apply` makes. None of them drops one.

use std::time::Duration;

use bson::{Document, doc};

use super::{Mongo, MongoError, catalog::Index, client::QUICK, control::majority};
use crate::policy::Namespace;

/// A build reads the whole collection, and someone asked for it.
const BUILD_LIMIT: Duration = Duration::from_secs(24 * 3600);

impl Mongo {
    pub async fn create_index(&self, namespace: &Namespace, index: &Index) -> Result<(), MongoError> {
        let command =
            doc! { "createIndexes": &namespace.collection, "indexes": [&index.0], "writeConcern": majority() };
        self.command(&namespace.database, command, BUILD_LIMIT).await.map(drop)
    }

    pub async fn unhide_index(&self, namespace: &Namespace, name: &str) -> Result<(), MongoError> {
        self.modify_collection(namespace, doc! { "index": { "name": name, "hidden": false } }).await
    }

    /// Removes the `expireAfterSeconds` of a time series or clustered collection.
    pub async fn remove_own_ttl(&self, namespace: &Namespace) -> Result<(), MongoError> {
        self.modify_collection(namespace, doc! { "expireAfterSeconds": "off" }).await
    }

    async fn modify_collection(&self, namespace: &Namespace, change: Document) -> Result<(), MongoError> {
        let mut command = doc! { "collMod": &namespace.collection, "writeConcern": majority() };
        command.extend(change);
        self.command(&namespace.database, command, QUICK).await.map(drop)
    }
}
