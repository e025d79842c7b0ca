//! Counts the chunks of a GridFS bucket that belong to no file, at a bounded cost.

use std::collections::HashMap;

use bson::{Bson, Document, doc};
use itertools::Itertools;

use super::Count;
use crate::{
    model::{Link, Moment},
    mongo::{
        catalog::Index,
        connect::{Mongo, MongoError, number},
        read::family::LONGEST_UPLOAD,
    },
    policy::AuditSettings,
};

/// Without an index, each chunk has to be read whole.
const MOST_UNINDEXED: i64 = 500;
const IDS_PER_QUERY: usize = 5000;
/// The files whose first chunk is read for its age.
const MOST_DATED: usize = 50;

#[derive(Clone, Copy, Debug, Default)]
pub struct OrphanedChunks {
    pub chunks: Count,
    /// Some are too old for an upload that is still going on.
    pub are_abandoned: bool,
}

impl Mongo {
    /// It reads the keys at both ends of the chunks' index: the files that are removed first, and the latest uploads.
    pub async fn orphaned_chunks(
        &self,
        link: &Link,
        indexes: &[Index],
        now: Moment,
        limits: &AuditSettings,
    ) -> Result<OrphanedChunks, MongoError> {
        let is_usable = |index: &&Index| !index.flag("hidden") && index.partial_filter().is_none();
        let index = indexes
            .iter()
            .filter(is_usable)
            .find(|index| index.leading_field().is_some_and(|(field, _)| field == "files_id"));
        let most = (limits.count_limit / 2).max(1) as i64;
        let most = if index.is_some() { most } else { most.min(MOST_UNINDEXED) };
        let (mut by_file, mut is_whole) = (HashMap::<String, (Bson, i64)>::new(), false);
        for direction in [1, -1].into_iter().take(if index.is_some() { 2 } else { 1 }) {
            let sort = index.map(|_| doc! { "$sort": { "files_id": direction } });
            let count = [doc! { "$limit": most }, doc! { "$group": { "_id": "$files_id", "chunks": { "$sum": 1 } } }];
            let rows =
                self.aggregate(&link.child, &sort.into_iter().chain(count).collect_vec(), limits.query_timeout).await?;
            let chunks = |row: &Document| number(row, "chunks").unwrap_or(0);
            is_whole = rows.iter().map(chunks).sum::<i64>() < most;
            by_file.extend(
                rows.iter()
                    .filter_map(|row| Some((row.get("_id")?.to_string(), (row.get("_id")?.clone(), chunks(row))))),
            );
            if is_whole {
                break;
            }
        }
        // After the chunks, since a driver writes a file's entry last.
        for part in by_file.values().map(|(id, _)| id.clone()).collect_vec().chunks(IDS_PER_QUERY) {
            let find = doc! { "find": &link.parent.collection, "filter": { "_id": { "$in": part } }, "projection": { "_id": 1 } };
            for file in self.collect(&link.parent.database, find, limits.query_timeout).await? {
                file.get("_id").inspect(|id| drop(by_file.remove(&id.to_string())));
            }
        }
        let chunks = Count { count: by_file.values().map(|(_, chunks)| chunks.unsigned_abs()).sum(), exact: is_whole };
        let dated =
            by_file.iter().sorted_by_key(|(text, _)| *text).take(MOST_DATED).map(|(_, (id, _))| id).collect_vec();
        if dated.is_empty() || index.is_none() {
            return Ok(OrphanedChunks { chunks, are_abandoned: !dated.is_empty() });
        }
        let first = doc! { "filter": { "files_id": { "$in": &dated }, "n": 0 }, "projection": { "_id": 1 }, "limit": MOST_DATED as i64 };
        let first = self.find(&link.child, first, limits.query_timeout).await?;
        let began =
            first.iter().filter_map(|chunk| chunk.get_object_id("_id").ok()).map(|id| Moment::from(id.timestamp()));
        Ok(OrphanedChunks {
            chunks,
            are_abandoned: began.filter(|at| now.since(*at) < LONGEST_UPLOAD).count() < dated.len(),
        })
    }
}
