//! What a sharded cluster knows about a collection.

use bson::doc;

use super::{Mongo, MongoError, client::QUICK};
use crate::policy::Namespace;

impl Mongo {
    /// The fields of the shard key. An unsharded collection has none.
    pub async fn shard_key(&self, namespace: &Namespace) -> Result<Vec<String>, MongoError> {
        let find = doc! { "find": "collections", "filter": { "_id": namespace.to_string() }, "limit": 1 };
        let entry = self.collect("config", find, QUICK).await?.pop().unwrap_or_default();
        Ok(entry
            .get_document("key")
            .map(|key| key.keys().filter(|field| *field != "_id").cloned().collect())
            .unwrap_or_default())
    }
}
