//! How much a collection holds, from the server's statistics.

use std::time::Duration;

use bson::doc;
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
}
