//! The way to a time series' buckets: its own name with `rawData`, or `system.buckets.NAME`, which 9.0 refuses.

use std::time::Duration;

use bson::{Document, RawArrayBuf, RawDocumentBuf, cstr, doc, raw::CStr, rawdoc};

use super::collection::{Collection, Kind};
use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError, QUICK, Version, code},
};

pub const RAW_DATA_SINCE: Version = Version(8, 3);

/// A role can allow one of these by one way, and the other by the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Read,
    Delete,
}

/// How a command names what the server stores: documents, or buckets.
#[derive(Clone)]
pub struct Stored {
    pub namespace: Namespace,
    pub is_raw: bool,
}

impl Stored {
    pub fn documents(namespace: &Namespace) -> Self {
        Self { namespace: namespace.clone(), is_raw: false }
    }

    pub fn system_buckets(series: &Namespace) -> Self {
        Self::documents(&Namespace::new(&series.database, &format!("system.buckets.{}", series.collection)))
    }

    /// The start of a command on it.
    pub fn command(&self, name: &CStr) -> RawDocumentBuf {
        let mut command = RawDocumentBuf::new();
        command.append(name, self.namespace.collection.as_str());
        if self.is_raw {
            command.append(cstr!("rawData"), true);
        }
        command
    }
}

impl Mongo {
    /// Aggregates what the server stores, which for a time series is its buckets. `options` hold the pipeline.
    pub(in crate::mongo) async fn aggregate_as_stored(
        &self,
        collection: &Collection,
        version: Version,
        options: Document,
        limit: Duration,
    ) -> Result<Vec<Document>, MongoError> {
        let stored = match collection.kind {
            Kind::TimeSeries if version >= RAW_DATA_SINCE => self.buckets(&collection.namespace, Need::Read).await?,
            Kind::TimeSeries => Stored::system_buckets(&collection.namespace),
            _ => Stored::documents(&collection.namespace),
        };
        let mut command = Document::try_from(stored.command(cstr!("aggregate")))?;
        command.extend(options);
        command.insert("cursor", doc! {});
        self.collect(&stored.namespace.database, command, limit).await
    }

    pub(in crate::mongo) async fn buckets(&self, series: &Namespace, need: Need) -> Result<Stored, MongoError> {
        let key = (series.clone(), if need == Need::Read { "find" } else { "remove" });
        let (raw, old) = (Stored { namespace: series.clone(), is_raw: true }, Stored::system_buckets(series));
        if let Some(is_raw) = self.shared.takes_raw_data.get(&key) {
            return Ok(if is_raw { raw } else { old });
        }
        let stored = self.find_way(raw, old, need).await?.ok_or_else(|| no_way(series, key.1))?;
        self.shared.takes_raw_data.insert(key, stored.is_raw);
        Ok(stored)
    }

    async fn find_way(&self, raw: Stored, old: Stored, need: Need) -> Result<Option<Stored>, MongoError> {
        if self.server().await?.version < RAW_DATA_SINCE {
            return Ok(Some(old));
        }
        match self.rehearse(&raw, need).await {
            // Its feature compatibility version has no `rawData`.
            Err(error) if error.code() == Some(code::INVALID_OPTIONS) => return Ok(Some(old)),
            // A role for older servers cannot name the action, since they would refuse the role.
            Err(error) if error.is_forbidden() => {}
            rehearsed => return rehearsed.map(|()| Some(raw)),
        }
        match self.rehearse(&old, need).await {
            Err(error) if error.is_forbidden() || error.code() == Some(code::SYSTEM_BUCKETS_REFUSED) => Ok(None),
            rehearsed => rehearsed.map(|()| Some(old)),
        }
    }

    /// `explain` asks for a command's privileges, and neither reads nor writes a bucket.
    async fn rehearse(&self, stored: &Stored, need: Need) -> Result<(), MongoError> {
        let mut command = stored.command(if need == Need::Read { cstr!("find") } else { cstr!("delete") });
        if need == Need::Delete {
            command.append(cstr!("deletes"), RawArrayBuf::from_iter([rawdoc! { "q": { "_id": null }, "limit": 0 }]));
        }
        let explain = doc! { "explain": Document::try_from(command)?, "verbosity": "queryPlanner" };
        self.command(&stored.namespace.database, explain, QUICK).await.map(drop)
    }
}

fn no_way(series: &Namespace, action: &str) -> MongoError {
    let detail = format!(
        "(Unauthorized): the buckets of {} need {action} and performRawDataOperations on it; grant this user the role \
         that `retentiond roles --server-version 8.3` prints",
        series.escaped()
    );
    MongoError::Server { code: code::UNAUTHORIZED, detail, is_transient: false }
}
