//! Random samples, for estimates.

use std::{collections::HashMap, ops::RangeInclusive, time::Duration};

use bson::{Document, RawDocumentBuf, doc};
use itertools::Itertools;

use super::Storage;
use crate::{
    model::Namespace,
    mongo::{
        connect::{Mongo, MongoError, number},
        read::changes::DocumentId,
    },
    policy::AuditSettings,
};

const MOST_BYTES: u64 = 32 << 20;
const MOST_SCANNED_BYTES: u64 = 128 << 20;
const SAMPLED: u64 = 1000;
const SMALL_BYTES: i32 = 2048;
const FEWEST: u64 = 20;
/// For a twentieth of the documents or more, `$sample` reads them all.
const SHARE_READ_AT_RANDOM: u64 = 21;
/// Documents per record number. With fewer, deletes may have left holes. With more, the numbers are several shards'.
const EVENLY_NUMBERED: RangeInclusive<f64> = 0.75..=1.05;

pub struct SampledDocument {
    /// In proportion to the bytes of the documents that it stands for.
    pub weight: u64,
    /// Those that may hold its time.
    pub fields: Document,
}

fn sample_of(storage: Storage) -> Document {
    let size = match storage.documents.filter(|_| storage.live_bytes > MOST_BYTES) {
        Some(all) => {
            (all.saturating_mul(MOST_BYTES) / storage.live_bytes).min(all / SHARE_READ_AT_RANDOM).clamp(FEWEST, SAMPLED)
        }
        None => SAMPLED,
    };
    doc! { "$sample": { "size": size as i64 } }
}

/// How many of `all` lie nearer to each of `sampled` than to any other.
fn neighbourhoods(sampled: impl Iterator<Item = i64>, all: &RangeInclusive<i64>) -> HashMap<i64, u64> {
    let sampled = sampled.filter(|number| all.contains(number)).sorted().dedup().collect_vec();
    let ends = sampled.iter().tuple_windows().map(|(one, next)| one.midpoint(*next));
    let borders = [all.start().saturating_sub(1)].into_iter().chain(ends).chain([*all.end()]);
    sampled.iter().copied().zip(borders.tuple_windows().map(|(before, last)| last.abs_diff(before))).collect()
}

impl Mongo {
    /// The `_id` and record number of each document that a `find` gives.
    async fn numbered(
        &self,
        namespace: &Namespace,
        mut find: Document,
        limit: Duration,
    ) -> Option<HashMap<DocumentId, i64>> {
        find.extend(doc! { "projection": { "_id": 1 }, "showRecordId": true });
        let found = self.find(namespace, find, limit).await.ok()?;
        found.iter().map(|row| Some((DocumentId::of(row)?, row.get_i64("$recordId").ok()?))).collect()
    }

    /// How many documents each of `rows` stands for. The server numbers records as they are inserted, so the distance
    /// to the next sampled one shows how thinly that stretch was sampled. `None` where the numbers do not tell.
    async fn represented(
        &self,
        namespace: &Namespace,
        documents: u64,
        rows: &[Document],
        limit: Duration,
    ) -> Option<Vec<u64>> {
        let end = async |order: i32| {
            self.numbered(namespace, doc! { "sort": { "$natural": order }, "limit": 1 }, limit)
                .await?
                .into_values()
                .next()
        };
        let all = end(1).await?..=end(-1).await?;
        let density = documents as f64 / (*all.end() as f64 - *all.start() as f64 + 1.0);
        EVENLY_NUMBERED.contains(&density).then_some(())?;
        let ids = rows.iter().filter_map(|row| row.get("_id")).collect_vec();
        let numbers = self.numbered(namespace, doc! { "filter": { "_id": { "$in": ids } } }, limit).await?;
        let sizes = neighbourhoods(numbers.values().copied(), &all);
        let size = |row: &Document| {
            let id = DocumentId::of(&RawDocumentBuf::try_from(row).ok()?)?;
            sizes.get(numbers.get(&id)?).copied()
        };
        Some(rows.iter().map(|row| size(row).unwrap_or(0)).collect()).filter(|_| !sizes.is_empty())
    }

    /// Each with its dates and ObjectIds, its small subdocuments, and the field `also`.
    pub async fn sample_times(
        &self,
        namespace: &Namespace,
        storage: Storage,
        also: &str,
        limits: &AuditSettings,
    ) -> Result<Vec<SampledDocument>, MongoError> {
        let is_time = doc! { "$in": [{ "$type": "$$this.v" }, ["date", "objectId"]] };
        let is_object = doc! { "$eq": [{ "$type": "$$this.v" }, "object"] };
        let is_small = doc! { "$cond": [is_object, { "$lte": [{ "$bsonSize": "$$this.v" }, SMALL_BYTES] }, false] };
        let is_wanted = doc! { "$or": [is_time, is_small, { "$eq": ["$$this.k", { "$literal": also }] }] };
        let fields = doc! { "$filter": { "input": { "$objectToArray": "$$ROOT" }, "cond": is_wanted } };
        let kept = doc! { "bytes": { "$bsonSize": "$$ROOT" }, "fields": { "$arrayToObject": [fields] } };
        let mut pipeline = vec![sample_of(storage), doc! { "$project": kept }];
        // As the first stage, `$sample` walks the tree at random, and favours some pages several times over.
        let is_small = |all: &u64| *all <= limits.count_limit && storage.live_bytes <= MOST_SCANNED_BYTES;
        let scanned = storage.documents.filter(is_small);
        if let Some(all) = scanned {
            let rate = (2.0 * SAMPLED as f64 / all.max(1) as f64).min(1.0);
            pipeline.insert(0, doc! { "$match": { "$sampleRate": rate } });
        }
        let rows = self.aggregate(namespace, &pipeline, limits.query_timeout).await?;
        let represented = match storage.documents.filter(|_| scanned.is_none()) {
            Some(documents) => self.represented(namespace, documents, &rows, limits.query_timeout).await,
            None => None,
        };
        let sampled = |(row, documents): (&Document, u64)| {
            let weight = number(row, "bytes")?.unsigned_abs().saturating_mul(documents);
            Some(SampledDocument { weight, fields: row.get_document("fields").ok()?.clone() })
        };
        Ok(rows.iter().zip(represented.unwrap_or_else(|| vec![1; rows.len()])).filter_map(sampled).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_is_counted_for_the_nearest_sampled_one() {
        let sizes = neighbourhoods([90, 10, 12, 12, 500].into_iter(), &(1..=100));
        assert_eq!(sizes, [(10, 11), (12, 40), (90, 49)].into());
    }
}
