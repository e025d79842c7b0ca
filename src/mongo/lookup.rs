//! One document, by its `_id`.

use std::time::Duration;

use bson::{Bson, Document, RawDocumentBuf, doc};

use super::{Mongo, MongoError};
use crate::policy::{Namespace, all_of};

impl Mongo {
    /// Up to two matches of `query` with this `_id`, which is not unique in a time series or across shards.
    pub async fn look_up(
        &self,
        namespace: &Namespace,
        id: &Bson,
        query: &Document,
        limit: Duration,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let filter = all_of([doc! { "_id": { "$eq": id } }, query.clone()]);
        let command = doc! { "find": &namespace.collection, "filter": filter, "limit": 2 };
        self.collect_raw(&namespace.database, command, limit).await
    }
}
