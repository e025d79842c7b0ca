//! Creates and changes indexes and TTLs. Nothing here drops an index.

use std::time::Duration;

use bson::{Document, doc};

use crate::{
    model::{Namespace, TimeField, TimeRange, all_of},
    mongo::{
        catalog::{Index, PARKED_TTL},
        connect::{Mongo, MongoError, QUICK, Tolerate, Version, code, number},
        control::majority,
    },
};

/// A build reads the whole collection, and someone asked for it.
const BUILD_LIMIT: Duration = Duration::from_secs(24 * 3600);
/// MongoDB 5.0 creates no TTL index that reaches back beyond 1970.
const LONGEST_NEW_TTL_ON_5: i32 = 55 * 365 * 86_400;

impl Mongo {
    pub async fn create_index(&self, namespace: &Namespace, index: &Index) -> Result<(), MongoError> {
        self.build_index(namespace, index.0.clone(), BUILD_LIMIT).await
    }

    pub(super) async fn build_index(&self, on: &Namespace, index: Document, limit: Duration) -> Result<(), MongoError> {
        self.write(&on.database, doc! { "createIndexes": &on.collection, "indexes": [index] }, limit).await
    }

    /// Waits for a majority.
    pub(super) async fn write(&self, database: &str, mut command: Document, limit: Duration) -> Result<(), MongoError> {
        command.insert("writeConcern", majority());
        self.command(database, command, limit).await.map(drop)
    }

    /// Creates a TTL index with its TTL switched off.
    pub async fn create_dormant_ttl_index(&self, namespace: &Namespace, index: &Index) -> Result<(), MongoError> {
        let mut dormant = index.clone();
        if self.server().await?.version >= Version(6, 0) {
            dormant.0.insert("expireAfterSeconds", i32::MAX);
            return self.create_index(namespace, &dormant).await;
        }
        let wanted = number(&index.0, "expireAfterSeconds").and_then(|seconds| i32::try_from(seconds).ok());
        dormant.0.insert("expireAfterSeconds", wanted.unwrap_or(i32::MAX).max(LONGEST_NEW_TTL_ON_5));
        self.create_index(namespace, &dormant).await?;
        self.set_ttl(namespace, Some(index.name()), PARKED_TTL).await
    }

    /// Builds a TTL index on the shards that lack it, and leaves its TTL switched off on all.
    pub async fn spread_ttl_index(&self, namespace: &Namespace, index: &Index) -> Result<(), MongoError> {
        self.require_no_ancient_dates(namespace, index).await?;
        // The shards that have it object, and the others build it all the same.
        let created = self.create_dormant_ttl_index(namespace, index).await;
        created.tolerate(|error| error.code() == Some(code::INDEX_OPTIONS_CONFLICT))?;
        self.set_ttl(namespace, Some(index.name()), PARKED_TTL).await
    }

    /// On MongoDB 5.0 a dormant index has a working TTL until it is parked.
    async fn require_no_ancient_dates(&self, namespace: &Namespace, index: &Index) -> Result<(), MongoError> {
        let server = self.server().await?;
        let Some((field, _)) = index.leading_field().filter(|_| server.version < Version(6, 0)) else { return Ok(()) };
        let reach = server.now - Duration::from_secs(LONGEST_NEW_TTL_ON_5.unsigned_abs().into()) + BUILD_LIMIT;
        let ancient = TimeField::date(field).within(TimeRange::before(reach));
        let query = all_of([ancient, index.partial_filter().cloned().unwrap_or_default()]);
        if self.count_matches(namespace, query, 1).await? == 0 { Ok(()) } else { Err(MongoError::AncientDates) }
    }

    /// `index` is `None` for the option of a time series or clustered collection. The value is rounded up, and
    /// is always a plain int32: a server reads NaN as zero.
    pub async fn set_ttl(&self, namespace: &Namespace, index: Option<&str>, after: Duration) -> Result<(), MongoError> {
        let seconds = i32::try_from(after.min(PARKED_TTL).as_millis().div_ceil(1000)).unwrap_or(i32::MAX);
        let change = match index {
            Some(name) => doc! { "index": { "name": name, "expireAfterSeconds": seconds } },
            None => doc! { "expireAfterSeconds": seconds },
        };
        self.modify_collection(namespace, change).await
    }

    pub async fn set_bucketing(&self, namespace: &Namespace, bucketing: &Document) -> Result<(), MongoError> {
        self.modify_collection(namespace, doc! { "timeseries": bucketing }).await
    }

    pub async fn unhide_index(&self, namespace: &Namespace, name: &str) -> Result<(), MongoError> {
        self.modify_collection(namespace, doc! { "index": { "name": name, "hidden": false } }).await
    }

    /// Removes the `expireAfterSeconds` of a time series or clustered collection.
    pub async fn remove_own_ttl(&self, namespace: &Namespace) -> Result<(), MongoError> {
        self.modify_collection(namespace, doc! { "expireAfterSeconds": "off" }).await
    }

    async fn modify_collection(&self, namespace: &Namespace, change: Document) -> Result<(), MongoError> {
        let mut command = doc! { "collMod": &namespace.collection };
        command.extend(change);
        self.write(&namespace.database, command, QUICK).await
    }
}
