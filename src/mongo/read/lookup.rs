//! Single questions about a collection: what became of some `_id`s, whether a query matches, and how often.

use std::{collections::HashMap, time::Duration};

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};

use super::changes::{Change, ClusterTime, DocumentId, StreamScope, Write};
use crate::{
    model::{Moment, Namespace, project},
    mongo::connect::{Mongo, MongoError, QUICK, Tolerate, number, within},
};

const COUNT_LIMIT: Duration = Duration::from_secs(3600);
const IDS_AT_ONCE: usize = 2_000;
const ID_BYTES_AT_ONCE: usize = 4 << 20;
const POLL: Duration = Duration::from_millis(50);

/// In parts that each fit one command.
fn values(ids: &[DocumentId], most: usize) -> impl Iterator<Item = Vec<Bson>> {
    let largest = ids.iter().map(DocumentId::size).max().unwrap_or(1);
    ids.chunks((ID_BYTES_AT_ONCE / largest).clamp(1, most))
        .map(|part| part.iter().filter_map(DocumentId::value).collect())
}

/// A projection of `_id`, and of the fields in which `paths` start.
pub(super) fn top_fields<'a>(paths: impl Iterator<Item = &'a String>) -> Document {
    let fields = paths.filter_map(|path| path.split('.').next()).chain(["_id"]);
    fields.map(|field| (field.to_owned(), Bson::Int32(1))).collect()
}

impl Mongo {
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
        self.count(namespace, query.clone(), most, limit).await.tolerate(MongoError::is_timeout)
    }

    /// How many of up to `most` matches have each value of `field`.
    pub async fn counts_by(
        &self,
        namespace: &Namespace,
        query: Document,
        field: &str,
        most: u32,
        limit: Duration,
    ) -> Result<Vec<u32>, MongoError> {
        let group = doc! { "$group": { "_id": format!("${field}"), "n": { "$sum": 1 } } };
        let rows =
            self.aggregate(namespace, &[doc! { "$match": query }, doc! { "$limit": most }, group], limit).await?;
        Ok(rows.iter().filter_map(|row| number(row, "n")?.try_into().ok()).collect())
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

    /// Up to 10,000 matches, with only the fields in which `paths` start.
    pub async fn first_fields(
        &self,
        namespace: &Namespace,
        query: Document,
        paths: impl Iterator<Item = &String>,
        limit: Duration,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        self.find(namespace, doc! { "filter": query, "projection": top_fields(paths), "limit": 10_000 }, limit).await
    }

    /// Shows every match, whole or with only the fields in which `paths` start. It may read the whole collection, so
    /// it is for commands that a person runs.
    pub async fn each_match(
        &self,
        namespace: &Namespace,
        query: Document,
        paths: Option<&[String]>,
        visit: &mut dyn FnMut(RawDocumentBuf),
    ) -> Result<(), MongoError> {
        let (collection, projection) = (self.collection(namespace), paths.map(|paths| top_fields(paths.iter())));
        let options = mongodb::options::FindOptions::builder().projection(projection).max_time(COUNT_LIMIT).build();
        let mut cursor = within(COUNT_LIMIT, async move { collection.find(query).with_options(options).await }).await?;
        let late = |_| MongoError::Deadline(COUNT_LIMIT);
        while tokio::time::timeout(COUNT_LIMIT, cursor.advance()).await.map_err(late)?? {
            visit(cursor.current().to_owned());
        }
        Ok(())
    }

    /// Whether each of `documents`, which need not be stored, matches under `collation`. It takes MongoDB 5.1.
    pub async fn would_match(
        &self,
        database: &str,
        documents: &[&RawDocument],
        query: &Document,
        collation: Option<&Document>,
    ) -> Result<Vec<bool>, MongoError> {
        const POSITION: &str = "_retentiond_position";
        let (mut matches, mut part, mut bytes) = (vec![false; documents.len()], Vec::new(), 0);
        for (position, document) in documents.iter().enumerate() {
            let mut numbered = bson::Utf8Lossy::<Document>::try_from(*document)?.0;
            numbered.insert(POSITION, position as i64);
            part.push(numbered);
            bytes += document.as_bytes().len();
            if documents.get(position + 1).is_some_and(|next| bytes + next.as_bytes().len() < 4 << 20) {
                continue;
            }
            let given = doc! { "$documents": { "$literal": std::mem::take(&mut part) } };
            let pipeline = vec![given, doc! { "$match": query }, doc! { "$project": { POSITION: 1 } }];
            let mut command = doc! { "aggregate": 1, "pipeline": pipeline, "cursor": {} };
            command.extend(collation.map(|collation| ("collation".to_owned(), collation.into())));
            for row in self.collect(database, command, QUICK).await? {
                number(&row, POSITION)
                    .and_then(|at| matches.get_mut(at as usize))
                    .into_iter()
                    .for_each(|one| *one = true);
            }
            bytes = 0;
        }
        Ok(matches)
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
        let most = i64::try_from(most).unwrap_or(i64::MAX);
        let command = doc! { "count": &namespace.collection, "query": query, "limit": most };
        Ok(number(&self.command(&namespace.database, command, limit).await?, "n").unwrap_or(0).unsigned_abs())
    }

    /// The documents that have these `_id`s, with only the fields in which `paths` start.
    pub async fn parts_of(
        &self,
        namespace: &Namespace,
        ids: &[DocumentId],
        paths: impl Iterator<Item = &String>,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let projection = top_fields(paths);
        let mut found = Vec::new();
        for part in values(ids, IDS_AT_ONCE) {
            let find = doc! { "filter": { "_id": { "$in": part } }, "projection": &projection };
            found.extend(self.find(namespace, find, QUICK).await?);
        }
        Ok(found)
    }

    /// The deletes and inserts of each of these `_id`s between two times. `None` if the oplog does not show them in time.
    /// Of an inserted document it gives the field at `time_path`.
    pub async fn deletes_and_inserts(
        &self,
        namespace: &Namespace,
        ids: &[DocumentId],
        time_path: &str,
        (since, until): (Moment, ClusterTime),
        patience: Duration,
    ) -> Result<Option<HashMap<DocumentId, Vec<Change>>>, MongoError> {
        let scope = StreamScope::Collection(namespace.clone());
        let reading = async {
            let mut found = HashMap::<_, Vec<_>>::new();
            for part in values(ids, usize::MAX) {
                let wanted =
                    doc! { "operationType": { "$in": ["delete", "insert"] }, "documentKey._id": { "$in": part } };
                let from = ClusterTime::at(since).min(until);
                let mut feed = self.changes(&scope, from, vec![doc! { "$match": wanted }], POLL).await?;
                loop {
                    let batch = feed.next().await?;
                    for mut change in batch.changes {
                        // A whole document for each insert could take any amount of memory.
                        if let Write::Whole(document) = &mut change.write {
                            let part = project(document, &[time_path]).map(RawDocumentBuf::from_bytes);
                            *document = part.and_then(Result::ok).unwrap_or_default();
                        }
                        found.entry(change.id.clone()).or_default().push(change);
                    }
                    if batch.is_last || batch.through >= until {
                        break;
                    }
                }
            }
            Ok::<_, MongoError>(found)
        };
        let Ok(read) = tokio::time::timeout(patience, reading).await else { return Ok(None) };
        read.tolerate(|error| error.rules_out_change_stream() || error.is_history_lost())
    }
}
