//! Single questions about a collection: one document by its `_id`, whether a query matches, and how often.

use std::time::Duration;

use bson::{Bson, Document, RawDocumentBuf, doc};

use crate::{
    model::{Namespace, all_of},
    mongo::connect::{Mongo, MongoError, QUICK, number},
};

const COUNT_LIMIT: Duration = Duration::from_secs(3600);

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
        self.find(namespace, doc! { "filter": filter, "limit": 2 }, limit).await
    }

    pub async fn is_empty(&self, namespace: &Namespace) -> Result<bool, MongoError> {
        Ok(self.find(namespace, doc! { "limit": 1 }, QUICK).await?.is_empty())
    }

    pub async fn has_match(&self, namespace: &Namespace, query: Document, limit: Duration) -> Result<bool, MongoError> {
        let find = doc! { "filter": query, "projection": { "_id": 1 }, "limit": 1 };
        Ok(!self.find(namespace, find, limit).await?.is_empty())
    }

    /// Counts up to `most` matches. `None` if that takes longer than `limit`.
    pub async fn count_within(
        &self,
        namespace: &Namespace,
        query: &Document,
        most: u64,
        limit: Duration,
    ) -> Result<Option<u64>, MongoError> {
        match self.count(namespace, query.clone(), most, limit).await {
            Err(error) if error.is_timeout() => Ok(None),
            count => count.map(Some),
        }
    }

    /// Up to `most` matches, in the order of `sort` if there is one.
    pub async fn first_matches(
        &self,
        namespace: &Namespace,
        query: Document,
        sort: Document,
        most: u32,
        limit: Duration,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        self.find(namespace, doc! { "filter": query, "sort": sort, "limit": most }, limit).await
    }

    /// Counts up to `most`. It may read the whole collection, so it is for commands that a person runs.
    pub async fn count_matches(&self, namespace: &Namespace, query: Document, most: u64) -> Result<u64, MongoError> {
        self.count(namespace, query, most, COUNT_LIMIT).await
    }

    pub(super) async fn count(
        &self,
        namespace: &Namespace,
        query: Document,
        most: u64,
        limit: Duration,
    ) -> Result<u64, MongoError> {
        let command =
            doc! { "count": &namespace.collection, "query": query, "limit": i64::try_from(most).unwrap_or(i64::MAX) };
        Ok(number(&self.command(&namespace.database, command, limit).await?, "n").unwrap_or(0).unsigned_abs())
    }
}
