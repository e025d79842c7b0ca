//! The control database itself: its identity, and how it is read and written.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bson::{Bson, Document, Timestamp, Uuid, doc};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    model::{ControlId, Namespace},
    mongo::connect::{Mongo, MongoError, QUICK, code, locked, max_time_ms},
};

const FORMAT_VERSION: i32 = 1;
pub const META: &str = "meta";
pub const FENCES: &str = "fences";
pub const RECEIPTS: &str = "receipts";

#[derive(Clone)]
pub struct Control {
    pub(in crate::mongo) mongo: Mongo,
    pub(in crate::mongo) database: String,
    /// The cluster time of the last write through this value or a clone of it. A standalone server gives none.
    written_at: Arc<Mutex<Option<Timestamp>>>,
}

#[derive(Deserialize)]
struct Meta {
    format_version: i32,
    identity: ControlId,
}

/// Names the `$$NOW` of the server plus `duration`, in an update pipeline.
pub(super) fn now_plus(duration: Duration) -> Document {
    doc! { "$add": ["$$NOW", i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)] }
}

pub(super) fn id(namespace: &Namespace, key: &str) -> Bson {
    bson::bson!({ "namespace": namespace.to_string(), "key": key })
}

pub fn majority() -> Document {
    doc! { "w": "majority", "wtimeout": max_time_ms(QUICK) }
}

impl Mongo {
    pub fn control(&self, database: &str) -> Control {
        Control { mongo: self.clone(), database: database.to_owned(), written_at: Arc::default() }
    }
}

impl Control {
    /// `None` if nothing has been written here yet, or the database was dropped.
    pub async fn identity(&self) -> Result<Option<ControlId>, MongoError> {
        match self.get::<Meta>(META, "identity".into()).await? {
            Some(meta) if meta.format_version > FORMAT_VERSION => Err(MongoError::Reply(format!(
                "the control database has format version {}, newer than this retentiond reads; upgrade retentiond",
                meta.format_version
            ))),
            meta => Ok(meta.map(|meta| meta.identity)),
        }
    }

    /// Sets the database up if it is new, and returns its identity.
    pub async fn establish(&self) -> Result<ControlId, MongoError> {
        if let Some(identity) = self.identity().await? {
            return Ok(identity);
        }
        // A transaction cannot create the collection that it writes its receipt to.
        for collection in [RECEIPTS, FENCES] {
            let indexes = [doc! { "key": { "namespace": 1 }, "name": "namespace_1" }];
            self.write(doc! { "createIndexes": collection, "indexes": &indexes[..] }, QUICK).await?;
        }
        let meta = doc! { "_id": "identity", "format_version": FORMAT_VERSION, "identity": Uuid::new().to_string() };
        self.insert_new(META, meta).await?;
        self.identity()
            .await?
            .ok_or_else(|| MongoError::Reply("the control database was dropped while it was set up".into()))
    }

    /// Whether this user may only read it, and so is no daemon's.
    pub async fn is_read_only(&self) -> Result<bool, MongoError> {
        Ok(self.mongo.rights().await?.lacks("update", &Namespace::new(&self.database, META)))
    }

    pub(super) async fn remove(&self, collection: &str, query: Document) -> Result<(), MongoError> {
        self.write(doc! { "delete": collection, "deletes": [{ "q": query, "limit": 0 }] }, QUICK).await.map(drop)
    }

    pub(super) async fn write(&self, mut command: Document, limit: Duration) -> Result<Document, MongoError> {
        command.insert("writeConcern", majority());
        let reply = self.mongo.command(&self.database, command, limit).await?;
        let mut written_at = locked(&self.written_at);
        *written_at = reply.get_timestamp("operationTime").ok().max(*written_at);
        Ok(reply)
    }

    /// A read that follows a write sees all that was committed before that write, and nothing that can be rolled
    /// back, even if it reaches a deposed primary. Holds that are read behind a fence rely on this.
    pub(super) fn find(&self, collection: &str, query: Document) -> Document {
        let mut find = doc! { "find": collection, "filter": query };
        if let Some(time) = *locked(&self.written_at) {
            find.insert("readConcern", doc! { "level": "majority", "afterClusterTime": time });
        }
        find
    }

    /// False if the `_id` is taken.
    pub(super) async fn insert_new(&self, collection: &str, document: Document) -> Result<bool, MongoError> {
        match self.write(doc! { "insert": collection, "documents": [document] }, QUICK).await {
            Err(error) if error.code() == Some(code::DUPLICATE_KEY) => Ok(false),
            written => written.map(|_| true),
        }
    }

    /// Changes one document and returns its new state, or `None` if the query matched nothing.
    pub(super) async fn modify(
        &self,
        collection: &str,
        query: Document,
        update: impl Into<Bson>,
        upsert: bool,
    ) -> Result<Option<Document>, MongoError> {
        let command = doc! { "findAndModify": collection, "query": query, "update": update.into(), "upsert": upsert, "new": true };
        match self.write(command, QUICK).await {
            // The document exists, and the rest of the query ruled it out.
            Err(error) if upsert && error.code() == Some(code::DUPLICATE_KEY) => Ok(None),
            reply => Ok(reply?.get_document("value").ok().cloned()),
        }
    }

    pub(super) async fn all<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: Document,
    ) -> Result<Vec<T>, MongoError> {
        let found = self.mongo.collect(&self.database, self.find(collection, query), QUICK).await?;
        let decode = |document| {
            bson::deserialize_from_document(document)
                .map_err(|_| MongoError::Reply(format!("a document in {}.{collection} is damaged", self.database)))
        };
        found.into_iter().map(decode).collect()
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, collection: &str, id: Bson) -> Result<Option<T>, MongoError> {
        Ok(self.all(collection, doc! { "_id": id }).await?.pop())
    }

    pub(super) async fn put<T: Serialize>(&self, collection: &str, id: Bson, value: &T) -> Result<(), MongoError> {
        self.put_all(collection, [(id, value)]).await
    }

    /// In their order, and in one command.
    pub(super) async fn put_all<T: Serialize>(
        &self,
        collection: &str,
        values: impl IntoIterator<Item = (Bson, T)>,
    ) -> Result<(), MongoError> {
        let mut updates = Vec::new();
        for (id, value) in values {
            updates.push(doc! { "q": { "_id": id }, "u": bson::serialize_to_document(&value)?, "upsert": true });
        }
        self.write(doc! { "update": collection, "updates": updates }, QUICK).await.map(drop)
    }
}
