//! The server's own statistics: how much a collection holds, and the state of each TTL monitor.

use std::time::Duration;

use bson::doc;
use futures::future::join_all;
use serde::Serialize;

use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError, number},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Storage {
    /// An estimate, which on 5.0 includes orphans. A time series has none.
    pub documents: Option<u64>,
    /// The documents, before compression.
    pub live_bytes: u64,
    /// The files of the collection and its indexes.
    pub allocated_bytes: u64,
    /// The part of those files that deletes have freed for later writes.
    pub reusable_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Monitor {
    pub is_enabled: bool,
    /// The pause between two passes.
    pub sleep: Duration,
    /// Passes since the server started.
    pub passes: u64,
    pub uptime: Duration,
    /// `fsyncLock` is held, which stops every write.
    pub is_locked: bool,
}

impl Monitor {
    pub const DEFAULT_SLEEP: Duration = Duration::from_secs(60);
}

/// What `mongos` does not show of a shard.
#[derive(Clone, Debug)]
pub struct Shard {
    pub name: String,
    pub monitor: Result<Monitor, MongoError>,
    pub lag: Result<Duration, MongoError>,
}

impl Mongo {
    pub async fn storage(&self, namespace: &Namespace, limit: Duration) -> Result<Storage, MongoError> {
        let free_in_indexes = doc! { "$sum": { "$map": {
            "input": { "$objectToArray": "$storageStats.indexDetails" },
            "in": "$$this.v.block-manager.file bytes available for reuse",
        } } };
        let sizes = doc! {
            "documents": { "$subtract": ["$storageStats.count", { "$ifNull": ["$storageStats.numOrphanDocs", 0] }] },
            "live": "$storageStats.size",
            "allocated": { "$sum": ["$storageStats.storageSize", "$storageStats.totalIndexSize"] },
            "reusable": { "$sum": ["$storageStats.freeStorageSize", free_in_indexes] },
        };
        let pipeline = [doc! { "$collStats": { "storageStats": {} } }, doc! { "$project": sizes }];
        let shards = self.aggregate(namespace, &pipeline, limit).await?;
        let total =
            |key| shards.iter().map(|shard| number(shard, key).map(|n| n.max(0).unsigned_abs())).sum::<Option<u64>>();
        Ok(Storage {
            documents: total("documents"),
            live_bytes: total("live").unwrap_or(0),
            allocated_bytes: total("allocated").unwrap_or(0),
            reusable_bytes: total("reusable").unwrap_or(0),
        })
    }

    /// Whether pre-images have a time after which they expire. Otherwise they last as long as the oplog.
    pub async fn do_pre_images_expire(&self, limit: Duration) -> Result<bool, MongoError> {
        let reply = self.command("admin", doc! { "getClusterParameter": "changeStreamOptions" }, limit).await?;
        let options = reply.get_array("clusterParameters")?.iter().filter_map(|one| one.as_document());
        let mut images = options.filter_map(|one| one.get_document("preAndPostImages").ok());
        Ok(images.any(|images| number(images, "expireAfterSeconds").is_some()))
    }

    /// Fails only if the shards cannot be listed.
    pub async fn shards(&self, limit: Duration) -> Result<Vec<Shard>, MongoError> {
        let observe = |(name, seeds): (String, String)| async move {
            let monitor = async { self.direct(&seeds, true)?.monitor(limit).await };
            let (monitor, lag) = tokio::join!(monitor, self.lag_of_shard(&seeds));
            Shard { name, monitor, lag }
        };
        Ok(join_all(self.seed_lists().await?.into_iter().map(observe)).await)
    }

    /// Fails on a `mongos`, which has no monitor.
    pub async fn monitor(&self, limit: Duration) -> Result<Monitor, MongoError> {
        let parameters = doc! { "getParameter": 1, "ttlMonitorEnabled": 1, "ttlMonitorSleepSecs": 1 };
        let parameters = self.command("admin", parameters, limit).await?;
        let status = self.command("admin", doc! { "serverStatus": 1, "repl": 0, "wiredTiger": 0 }, limit).await?;
        // The filter matches no operation: only the flag beside the list is wanted.
        let operations = self.command("admin", doc! { "currentOp": 1, "op": "" }, limit).await?;
        let whole = |document, key| number(document, key).map(i64::unsigned_abs);
        Ok(Monitor {
            is_enabled: parameters.get_bool("ttlMonitorEnabled")?,
            sleep: whole(&parameters, "ttlMonitorSleepSecs").map_or(Monitor::DEFAULT_SLEEP, Duration::from_secs),
            passes: whole(status.get_document("metrics")?.get_document("ttl")?, "passes").unwrap_or(0),
            uptime: Duration::from_secs(whole(&status, "uptime").unwrap_or(0)),
            is_locked: operations.get_bool("fsyncLock").unwrap_or(false),
        })
    }
}
