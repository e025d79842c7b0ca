//! How well a time series fills its buckets, from a sample of them.

use std::{collections::HashMap, time::Duration};

use bson::{Document, doc};

use crate::{
    model::{Moment, TimeFormat, TimeRange},
    mongo::{
        catalog::Collection,
        connect::{Mongo, MongoError, Server, Topology, number},
    },
    policy::AuditSettings,
};

/// Full buckets are large, so a few are read first. Only where those are nearly empty do more follow.
const FIRST_SAMPLE: u64 = 100;
const SECOND_SAMPLE: u64 = 5_000;

#[derive(Clone, Debug)]
pub struct SeriesStats {
    pub sample: Result<BucketSample, MongoError>,
    pub is_sharded_by_time: bool,
}

#[derive(Clone, Debug, Default)]
pub struct BucketSample {
    pub buckets: u64,
    /// One for each distinct value of the metadata.
    pub sources: Vec<SeriesSource>,
}

#[derive(Clone, Copy, Debug)]
pub struct SeriesSource {
    pub measurements: u64,
    /// The start of its earliest bucket, which the server has rounded down.
    pub first: Moment,
    pub last: Moment,
}

impl BucketSample {
    /// Fewer say nothing about a collection.
    pub const LEAST_BUCKETS: u64 = 20;
    /// Measurements in a bucket, of the 1,000 that it can hold.
    pub const GOOD_FILL: u64 = 100;

    pub fn measurements(&self) -> u64 {
        self.sources.iter().map(|source| source.measurements).sum()
    }

    pub fn fill(&self) -> u64 {
        self.measurements() / self.buckets.max(1)
    }

    fn of(buckets: &[Document]) -> Result<Self, MongoError> {
        let mut sources: HashMap<Option<i64>, SeriesSource> = HashMap::new();
        for bucket in buckets {
            let (first, last) = ((*bucket.get_datetime("first")?).into(), (*bucket.get_datetime("last")?).into());
            let source =
                sources.entry(number(bucket, "source")).or_insert(SeriesSource { measurements: 0, first, last });
            source.measurements += number(bucket, "size").unwrap_or(0).unsigned_abs();
            (source.first, source.last) = (source.first.min(first), source.last.max(last));
        }
        Ok(Self { buckets: buckets.len() as u64, sources: sources.into_values().collect() })
    }
}

impl Mongo {
    pub async fn series(&self, server: &Server, collection: &Collection, limits: &AuditSettings) -> SeriesStats {
        let key = match server.topology {
            // A user who may not read this is told that the shards are unknown.
            Topology::Sharded => self.bucket_shard_key(&collection.namespace).await.unwrap_or_default(),
            _ => Vec::new(),
        };
        let is_sharded_by_time = key.iter().any(|field| field.starts_with("control.min."));
        SeriesStats { sample: self.sample(server, collection, limits).await, is_sharded_by_time }
    }

    async fn sample(
        &self,
        server: &Server,
        collection: &Collection,
        limits: &AuditSettings,
    ) -> Result<BucketSample, MongoError> {
        let newest = |before: Option<Moment>, most: u64| async move {
            let pipeline = newest_buckets(collection, before, most.min(limits.count_limit));
            let options = doc! { "pipeline": pipeline, "hint": { "$natural": -1 } };
            let buckets = self.aggregate_as_stored(collection, server.version, options, limits.query_timeout).await?;
            BucketSample::of(&buckets)
        };
        // Buckets whose span has not passed may be yet to fill, and count only where there are few others.
        let mut before = Some(server.now - collection.bucket_span().unwrap_or(Duration::ZERO));
        let mut sample = newest(before, FIRST_SAMPLE).await?;
        if sample.buckets < BucketSample::LEAST_BUCKETS {
            before = None;
            sample = newest(before, FIRST_SAMPLE).await?;
        }
        if sample.buckets == FIRST_SAMPLE && sample.fill() < BucketSample::GOOD_FILL {
            sample = newest(before, SECOND_SAMPLE).await?;
        }
        Ok(sample)
    }
}

/// Buckets are stored in the order of their `_id`, which starts with their earliest time. No metadata leaves the server.
fn newest_buckets(collection: &Collection, before: Option<Moment>, most: u64) -> Vec<Document> {
    let time = collection.own_time_field().unwrap_or_default();
    let bounds = before.map(|end| doc! { "_id": { "$lt": TimeFormat::ObjectId.bounds(TimeRange::before(end)).1 } });
    // Only a compressed bucket carries its count.
    let uncompressed_size = doc! { "$size": { "$objectToArray": format!("$data.{time}") } };
    let [first, last] = ["min", "max"].map(|end| format!("$control.{end}.{time}"));
    let summary = doc! {
        "_id": 0, "source": { "$toHashedIndexKey": { "$ifNull": ["$meta", null] } },
        "first": first, "last": last, "size": { "$ifNull": ["$control.count", uncompressed_size] },
    };
    vec![doc! { "$match": bounds.unwrap_or_default() }, doc! { "$limit": most as i64 }, doc! { "$project": summary }]
}
