//! Random samples, for estimates.

use bson::{Document, doc};

use super::Storage;
use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError, number},
    policy::AuditSettings,
};

const MOST_BYTES: u64 = 32 << 20;
const MOST_SCANNED_BYTES: u64 = 128 << 20;
const SAMPLED: u64 = 1000;
const SMALL_BYTES: i32 = 2048;
const FEWEST: u64 = 20;
/// For a twentieth of the documents or more, `$sample` reads them all.
const SHARE_READ_AT_RANDOM: u64 = 21;

/// A document's size, and those of its fields that may hold its time.
pub struct SampledDocument {
    pub bytes: u64,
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

impl Mongo {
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
        let kept = doc! { "_id": 0, "bytes": { "$bsonSize": "$$ROOT" }, "fields": { "$arrayToObject": [fields] } };
        let mut pipeline = vec![sample_of(storage), doc! { "$project": kept }];
        // As the first stage, `$sample` walks the tree at random, and favours some pages several times over.
        let is_small = |all: &u64| *all <= limits.count_limit && storage.live_bytes <= MOST_SCANNED_BYTES;
        if let Some(all) = storage.documents.filter(is_small) {
            let rate = (2.0 * SAMPLED as f64 / all.max(1) as f64).min(1.0);
            pipeline.insert(0, doc! { "$match": { "$sampleRate": rate } });
        }
        let rows = self.aggregate(namespace, &pipeline, limits.query_timeout).await?;
        let sampled = |row: Document| {
            let (bytes, fields) = (number(&row, "bytes")?.unsigned_abs(), row.get_document("fields").ok()?.clone());
            Some(SampledDocument { bytes, fields })
        };
        Ok(rows.into_iter().filter_map(sampled).collect())
    }
}
