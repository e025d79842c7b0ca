//! What a sharded cluster knows: its shards, and the shard key of a collection.

use bson::{Bson, Document, doc};

use super::buckets::Stored;
use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError, QUICK},
};

fn key_fields(entry: &Document) -> Vec<String> {
    entry
        .get_document("key")
        .map(|key| key.keys().filter(|field| *field != "_id").cloned().collect())
        .unwrap_or_default()
}

impl Mongo {
    /// The fields of the shard key. An unsharded collection has none, nor has a time series: its key is on its buckets.
    pub async fn shard_key(&self, namespace: &Namespace) -> Result<Vec<String>, MongoError> {
        let entry = self.sharding_entry(namespace).await?;
        Ok(entry.filter(|entry| !entry.contains_key("timeseriesFields")).as_ref().map(key_fields).unwrap_or_default())
    }

    /// From 9.0 it is filed under the name of the time series itself.
    pub(in crate::mongo) async fn bucket_shard_key(&self, series: &Namespace) -> Result<Vec<String>, MongoError> {
        let entry = match self.sharding_entry(series).await? {
            None => self.sharding_entry(&Stored::system_buckets(series).namespace).await?,
            entry => entry,
        };
        Ok(entry.as_ref().map(key_fields).unwrap_or_default())
    }

    async fn sharding_entry(&self, namespace: &Namespace) -> Result<Option<Document>, MongoError> {
        let find = doc! { "find": "collections", "filter": { "_id": namespace.to_string() }, "limit": 1 };
        Ok(self.collect("config", find, QUICK).await?.pop())
    }

    /// By the shard's name.
    pub(in crate::mongo) async fn seed_lists(&self) -> Result<Vec<(String, String)>, MongoError> {
        let reply = self.command("admin", doc! { "listShards": 1 }, QUICK).await?;
        let shards = reply.get_array("shards")?.iter().filter_map(Bson::as_document);
        shards.map(|shard| Ok((shard.get_str("_id")?.to_owned(), shard.get_str("host")?.to_owned()))).collect()
    }
}
