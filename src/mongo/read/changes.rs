//! Change streams, one reply at a time.

use std::time::{Duration, Instant};

use bson::{Bson, Document, RawBson, RawDocument, RawDocumentBuf, Timestamp, doc};
use futures::StreamExt;
use mongodb::{options::ReadConcern, raw_batch_cursor::RawBatchCursor};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Moment, Namespace, all_of},
    mongo::connect::{Mongo, MongoError, QUICK, code, within},
};

/// The server may have to read a long stretch of its oplog for one reply.
const REPLY_LIMIT: Duration = Duration::from_secs(300);
const PATIENCE: Duration = Duration::from_secs(2);

/// A place in the oplog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterTime(Timestamp);

impl ClusterTime {
    pub const fn new(seconds: u32, increment: u32) -> Self {
        Self(Timestamp { time: seconds, increment })
    }

    /// The start of the second that `time` lies in.
    pub fn at(time: Moment) -> Self {
        Self::new(time.millis().div_euclid(1000).clamp(1, u32::MAX.into()) as u32, 0)
    }

    pub fn next(self) -> Self {
        Self::new(self.0.time, self.0.increment.saturating_add(1))
    }

    /// The start of its second.
    pub fn moment(self) -> Moment {
        Moment::from_millis(i64::from(self.0.time) * 1000)
    }

    /// A resume token starts with the byte 130 and then its cluster time.
    fn of_token(token: &RawDocument) -> Option<Self> {
        let digits = token.get_str("_data").ok()?.strip_prefix("82")?;
        let number = |range| u32::from_str_radix(digits.get(range)?, 16).ok();
        Some(Self::new(number(0..8)?, number(8..16)?))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamScope {
    Cluster,
    Database(String),
    Collection(Namespace),
}

/// An `_id`, as the bytes of a document that holds nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DocumentId(Vec<u8>);

impl DocumentId {
    pub fn of(document: &RawDocument) -> Option<Self> {
        Some(Self(bson::rawdoc! { "_id": RawBson::from(document.get("_id").ok()??) }.into_bytes()))
    }

    pub(in crate::mongo) fn value(&self) -> Option<Bson> {
        RawDocument::from_bytes(&self.0).ok()?.get("_id").ok()??.try_into().ok()
    }

    pub fn can_be_asked_for(&self) -> bool {
        self.value().is_some()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

pub struct Change {
    pub namespace: Namespace,
    pub id: DocumentId,
    pub at: ClusterTime,
    pub write: Write,
    /// By the server's clock. Before MongoDB 6.0 it is the start of the second.
    pub wall_time: Moment,
    /// Its session and number, if it was part of one.
    pub transaction: Option<(RawDocumentBuf, i64)>,
}

pub enum Write {
    /// An insert or a replacement.
    Whole(RawDocumentBuf),
    /// The server's `updateDescription`.
    Update(RawDocumentBuf),
    Delete,
}

/// A rename, or with no `to` a drop.
pub struct NameChange {
    pub from: Namespace,
    pub to: Option<Namespace>,
    pub at: ClusterTime,
}

impl NameChange {
    pub fn concerns(&self, name: &Namespace) -> bool {
        self.from == *name || self.to.as_ref() == Some(name)
    }

    /// A rename into another database shows as a drop.
    pub fn leads(&self, from: &Namespace, to: &Namespace) -> bool {
        self.from == *from && self.to.as_ref().map_or(from.database != to.database, |own| own == to)
    }
}

pub struct ChangeBatch {
    pub changes: Vec<Change>,
    pub name_changes: Vec<NameChange>,
    /// Every earlier change has been given.
    pub through: ClusterTime,
    /// A drop or a rename has ended the stream.
    pub is_last: bool,
}

pub struct ChangeFeed {
    /// Lost if a reply outlives its deadline.
    cursor: Option<RawBatchCursor>,
    through: ClusterTime,
}

impl MongoError {
    /// Whether this server, or this user, has no change stream.
    pub fn rules_out_change_stream(&self) -> bool {
        self.is_forbidden() || self.is_among(code::NO_CHANGE_STREAM)
    }

    pub fn is_history_lost(&self) -> bool {
        self.is_among(code::UNREADABLE_HISTORY)
    }
}

impl Mongo {
    /// `None` on a standalone server.
    pub async fn cluster_time(&self) -> Result<Option<ClusterTime>, MongoError> {
        Ok(self.hello().await?.get_timestamp("operationTime").ok().map(ClusterTime))
    }

    /// The changes from `from` on that pass `stages`. An empty reply comes after `wait`.
    pub async fn changes(
        &self,
        scope: &StreamScope,
        from: ClusterTime,
        stages: Vec<Document>,
        wait: Duration,
    ) -> Result<ChangeFeed, MongoError> {
        let mut start = doc! { "startAtOperationTime": from.0 };
        if *scope == StreamScope::Cluster {
            start.insert("allChangesForCluster", true);
        }
        let pipeline: Vec<Document> = [doc! { "$changeStream": start }].into_iter().chain(stages).collect();
        let (database, collection) = match scope {
            StreamScope::Cluster => (self.client.database("admin"), None),
            StreamScope::Database(name) => (self.client.database(name), None),
            StreamScope::Collection(name) => (self.client.database(&name.database), Some(self.collection(name))),
        };
        let opening = async move {
            let aggregate = match &collection {
                Some(collection) => collection.aggregate(pipeline),
                None => database.aggregate(pipeline),
            };
            aggregate.read_concern(ReadConcern::majority()).max_await_time(wait).batch().await
        };
        Ok(ChangeFeed { cursor: Some(within(REPLY_LIMIT, opening).await?), through: from })
    }

    /// Just after the last drop or rename of the collection between the two times, as far as a short search shows.
    pub async fn last_drop(
        &self,
        namespace: &Namespace,
        from: ClusterTime,
        until: ClusterTime,
    ) -> Result<Option<ClusterTime>, MongoError> {
        let (scope, started, mut last) = (StreamScope::Collection(namespace.clone()), Instant::now(), None);
        let ends = doc! { "$match": { "operationType": "invalidate" } };
        let open = |from| self.changes(&scope, from, vec![ends.clone()], PATIENCE / 40);
        let mut feed = open(from).await?;
        loop {
            let batch = feed.next().await?;
            if batch.is_last && last < Some(batch.through) {
                (last, feed) = (Some(batch.through), open(batch.through).await?);
            } else if batch.is_last || batch.through >= until || started.elapsed() > PATIENCE {
                return Ok(last);
            }
        }
    }

    /// The documents with these identifiers that match `query`, as a majority has them.
    pub async fn find_ids(
        &self,
        namespace: &Namespace,
        ids: &[DocumentId],
        query: &Document,
        ids_only: bool,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let values: Vec<Bson> = ids.iter().filter_map(DocumentId::value).collect();
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let filter = all_of([doc! { "_id": { "$in": values } }, query.clone()]);
        let mut find = doc! { "filter": filter, "readConcern": { "level": "majority" } };
        if ids_only {
            find.insert("projection", doc! { "_id": 1 });
        }
        self.find(namespace, find, QUICK).await
    }
}

impl ChangeFeed {
    pub async fn next(&mut self) -> Result<ChangeBatch, MongoError> {
        let mut cursor = self.cursor.take().ok_or_else(MongoError::stopped)?;
        let fetch = async move { cursor.next().await.transpose().map(|reply| (cursor, reply)) };
        let (cursor, reply) = within(REPLY_LIMIT, fetch).await?;
        self.cursor = Some(cursor);
        let (mut changes, mut name_changes, mut is_last) = (Vec::new(), Vec::new(), false);
        let Some(reply) = reply else {
            return Ok(ChangeBatch { changes, name_changes, through: self.through, is_last: true });
        };
        for event in reply.doc_slices()? {
            let event = event?.as_document().ok_or_else(|| MongoError::Reply("a change is no document".into()))?;
            let at = ClusterTime(event.get_timestamp("clusterTime")?);
            let kind = event.get_str("operationType")?;
            is_last |= kind == "invalidate";
            self.through = self.through.max(if is_last { at.next() } else { at });
            match kind {
                "rename" | "drop" => {
                    let to = (kind == "rename").then(|| name_in(event, "to")).transpose()?;
                    name_changes.push(NameChange { from: name_in(event, "ns")?, to, at });
                }
                _ => changes.extend(change(event, at)?),
            }
        }
        let token = reply.as_raw_document().get_document("cursor")?.get_document("postBatchResumeToken").ok();
        self.through = self.through.max(token.and_then(ClusterTime::of_token).unwrap_or(self.through));
        Ok(ChangeBatch { changes, name_changes, through: self.through, is_last })
    }
}

fn name_in(event: &RawDocument, field: &str) -> Result<Namespace, MongoError> {
    let names = event.get_document(field)?;
    Ok(Namespace::new(names.get_str("db")?, names.get_str("coll")?))
}

fn change(event: &RawDocument, at: ClusterTime) -> Result<Option<Change>, MongoError> {
    let part = |name| event.get_document(name).map(RawDocument::to_owned).unwrap_or_default();
    let write = match event.get_str("operationType")? {
        "insert" | "replace" => Write::Whole(part("fullDocument")),
        "update" => Write::Update(part("updateDescription")),
        "delete" => Write::Delete,
        _ => return Ok(None),
    };
    let namespace = name_in(event, "ns")?;
    let wall_time = event.get_datetime("wallTime").map_or(at.moment(), Moment::from);
    let transaction = event.get_i64("txnNumber").ok().map(|number| (part("lsid"), number));
    let id = DocumentId::of(event.get_document("documentKey")?);
    Ok(id.map(|id| Change { namespace, id, at, write, wall_time, transaction }))
}
