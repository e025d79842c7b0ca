//! Time series, by whole bucket. Their measurements cannot be told apart or deleted under a guard; buckets can.

use std::{collections::HashMap, time::Duration};

use bson::{Bson, Document, RawArrayBuf, RawBson, RawDocument, RawDocumentBuf, cstr, doc, oid::ObjectId, rawdoc};
use futures::TryStreamExt;

use crate::{
    model::{Dates, Moment, Namespace, TimeFormat, TimeRange, all_of},
    mongo::{
        catalog::{Collection, Kind, Need},
        connect::{Mongo, MongoError, latest, max_time_ms, number, within},
    },
};

/// A bucket's `_id` holds its start in 32 unsigned bits, so starts before 1970 wrap round to here and beyond.
const WRAPPED_FROM: Moment = Moment::from_millis(2_000_000_000_000);
const EPOCH: Moment = Moment::from_millis(0);
const UNPACK_LIMIT: Duration = Duration::from_secs(120);
/// Carries a bucket's `_id` and metadata through the unpacking, which keeps only the metadata.
pub const TAG: &str = "__retentiond_bucket";

#[derive(Clone, Debug)]
pub struct Series {
    pub(in crate::mongo) namespace: Namespace,
    pub time_field: String,
    pub meta_field: Option<String>,
    pub span: Duration,
}

impl Series {
    pub fn of(collection: &Collection) -> Option<Self> {
        let time_field = collection.own_time_field().filter(|_| collection.kind == Kind::TimeSeries)?;
        Some(Self {
            namespace: collection.namespace.clone(),
            time_field: time_field.to_owned(),
            meta_field: collection.meta_field().map(str::to_owned),
            span: collection.bucket_span()?,
        })
    }

    fn control_time(&self, bucket: &RawDocument, end: &str) -> Option<Moment> {
        let bounds = bucket.get_document("control").ok()?.get_document(end).ok()?;
        bounds.get_datetime(&self.time_field).ok().map(Moment::from)
    }

    /// From the bucket's start, which never moves, to its newest measurement.
    pub fn dates(&self, bucket: &RawDocument) -> Option<Dates> {
        let (earliest, latest) = (self.control_time(bucket, "min")?, self.control_time(bucket, "max")?);
        Some(Dates { earliest, latest, is_single: true })
    }

    /// The number of measurements. Only a compressed bucket states it.
    pub fn size(&self, bucket: &RawDocument) -> Option<usize> {
        let times = || bucket.get_document("data").ok()?.get_document(&self.time_field).ok();
        match bucket.get_document("control").ok()?.get_i32("count") {
            Ok(count) => usize::try_from(count).ok(),
            Err(_) => Some(times()?.iter_elements().count()),
        }
    }

    pub(in crate::mongo) fn starting_within(&self, range: TimeRange) -> Document {
        doc! { format!("control.min.{}", self.time_field): { "$gte": range.from, "$lt": range.to } }
    }

    /// Queries that between them match the buckets that start in `range`, each on a bounded stretch of `_id`s.
    pub(in crate::mongo) fn stretches(&self, range: TimeRange) -> Vec<Document> {
        let ids = |range: TimeRange| {
            let (low, high) = TimeFormat::ObjectId.bounds(range);
            doc! { "_id": { "$gte": low, "$lt": high } }
        };
        let before_1970 = self.starting_within(TimeRange::before(EPOCH));
        let wrapped = all_of([ids(TimeRange { from: WRAPPED_FROM, to: Moment::MAX }), before_1970]);
        let plain = all_of([ids(range), doc! { "$nor": [&wrapped] }]);
        let stretches = (range.from < EPOCH).then_some(wrapped).into_iter().chain([plain]);
        stretches.map(|stretch| all_of([stretch, self.starting_within(range)])).collect()
    }

    fn unpacking(&self) -> Document {
        let mut specification = doc! { "timeField": &self.time_field };
        specification.extend(self.meta_field.iter().map(|field| ("metaField".to_owned(), field.into())));
        doc! { "$_unpackBucket": specification }
    }

    /// Stages that turn buckets into measurements, each with its bucket's `_id` in `TAG.id` and its times beside it.
    pub(in crate::mongo) fn tagged_measurements(&self) -> Vec<Document> {
        let [from, to] = ["min", "max"].map(|end| format!("$control.{end}.{}", self.time_field));
        let mut stages = vec![
            doc! { "$set": { "meta": { "$mergeObjects": [{ "id": "$_id", "meta": "$meta", "from": from, "to": to }] } } },
            doc! { "$_unpackBucket": { "timeField": &self.time_field, "metaField": TAG } },
            // Keeps later filters on the measurements, where the server would try them on each bucket's bounds.
            doc! { "$limit": i64::from(i32::MAX) },
        ];
        stages.extend(self.meta_field.iter().map(|field| doc! { "$set": { field: format!("${TAG}.meta") } }));
        stages
    }
}

/// Matches `buckets` in whatever state.
fn with_ids(buckets: &[&RawDocument]) -> RawDocumentBuf {
    among(&buckets.iter().filter_map(|bucket| bucket.get_object_id("_id").ok()).collect::<Vec<_>>())
}

/// The range lets the server skip the rest of the collection.
pub fn among(ids: &[ObjectId]) -> RawDocumentBuf {
    let end = |id: Option<&ObjectId>| id.map_or(RawBson::Null, |id| RawBson::ObjectId(*id));
    let (first, last) = (end(ids.iter().min()), end(ids.iter().max()));
    rawdoc! { "_id": { "$gte": first, "$lte": last, "$in": ids.iter().copied().collect::<RawArrayBuf>() } }
}

/// Matches those of `buckets` that are unchanged. `control` alone can stay the same through an insert, and a
/// compressed bucket is refused as a literal in an expression.
pub fn unchanged(buckets: &[&RawDocument]) -> RawDocumentBuf {
    let guard = |bucket: &&RawDocument| {
        let mut guard = RawDocumentBuf::new();
        for field in [cstr!("_id"), cstr!("control"), cstr!("data"), cstr!("meta")] {
            match bucket.get(field.as_str()).ok().flatten() {
                Some(value) => guard.append(field, rawdoc! { "$eq": RawBson::from(value) }),
                None => guard.append(field, rawdoc! { "$exists": false }),
            }
        }
        guard
    };
    let mut query = with_ids(buckets);
    query.append(cstr!("$or"), buckets.iter().map(guard).collect::<RawArrayBuf>());
    query
}

/// The value of a measurement's metadata, as a query that finds its neighbours.
pub fn same_source(series: &Series, measurement: &RawDocument) -> Document {
    let Some(field) = &series.meta_field else { return Document::new() };
    match measurement.get(field).ok().flatten().and_then(|value| Bson::try_from(value).ok()) {
        Some(value) => doc! { field: { "$eq": value } },
        None => doc! { field: { "$exists": false } },
    }
}

impl Mongo {
    pub(in crate::mongo) async fn aggregate_buckets(
        &self,
        series: &Series,
        buckets: RawDocumentBuf,
        stages: Vec<Document>,
        mut options: Document,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let mut pipeline: RawArrayBuf = [rawdoc! { "$match": buckets }].into_iter().collect();
        for stage in &stages {
            pipeline.push(RawDocumentBuf::try_from(stage)?);
        }
        let mut command = self.buckets(&series.namespace, Need::Read).await?.command(cstr!("aggregate"));
        command.append(cstr!("pipeline"), pipeline);
        command.append(cstr!("cursor"), rawdoc! { "batchSize": i32::MAX });
        command.append(cstr!("maxTimeMS"), max_time_ms(UNPACK_LIMIT));
        options.entry("readConcern").or_insert(latest().into());
        for element in &RawDocumentBuf::try_from(&options)? {
            let (name, value) = element?;
            command.append(name, value);
        }
        let database = self.client.database(&series.namespace.database);
        let read = async move { database.run_raw_cursor_command(command).await?.with_type().try_collect().await };
        within(UNPACK_LIMIT, read).await
    }

    /// The measurements of each of `buckets`, or `None` for one that has changed since it was read.
    pub async fn unpack(
        &self,
        series: &Series,
        buckets: &[&RawDocument],
    ) -> Result<Vec<Option<Vec<RawDocumentBuf>>>, MongoError> {
        let mut unpacked = vec![None; buckets.len()];
        let mut order: Vec<usize> = (0..buckets.len()).filter(|index| series.size(buckets[*index]).is_some()).collect();
        order.sort_by_key(|index| buckets[*index].get_object_id("_id").ok());
        let mut waiting = vec![&order[..]];
        while let Some(group) = waiting.pop().filter(|group| !group.is_empty()) {
            let members: Vec<&RawDocument> = group.iter().map(|index| buckets[*index]).collect();
            let sizes = members.iter().filter_map(|bucket| series.size(bucket));
            let stages =
                vec![doc! { "$sort": { "_id": 1 } }, doc! { "$limit": group.len() as i64 }, series.unpacking()];
            let options = doc! { "collation": { "locale": "simple" } };
            let measurements = self.aggregate_buckets(series, unchanged(&members), stages, options).await?;
            // A stale guard unpacks to nothing without an error, so only the right total ties them to their buckets.
            if measurements.len() == sizes.clone().sum::<usize>() {
                let mut measurements = measurements.into_iter();
                for (index, size) in group.iter().zip(sizes) {
                    unpacked[*index] = Some(measurements.by_ref().take(size).collect());
                }
            } else if group.len() > 1 {
                waiting.extend(<[&[usize]; 2]>::from(group.split_at(group.len() / 2)));
            }
        }
        Ok(unpacked)
    }

    /// The measurements of whichever version of `bucket` there is now. No delete can be guarded by them.
    pub async fn unpack_unguarded(
        &self,
        series: &Series,
        bucket: &RawDocument,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let stages = vec![doc! { "$limit": 1 }, series.unpacking()];
        self.aggregate_buckets(series, with_ids(&[bucket]), stages, doc! { "readConcern": { "level": "majority" } })
            .await
    }

    /// The present state of `buckets`.
    pub async fn read_buckets_again(
        &self,
        series: &Series,
        buckets: &[&RawDocument],
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        self.aggregate_buckets(series, with_ids(buckets), Vec::new(), doc! { "readConcern": { "level": "majority" } })
            .await
    }

    /// How many measurements of each bucket match `query`. With `as_read`, a bucket that has changed has none.
    pub async fn matches_in_buckets(
        &self,
        series: &Series,
        buckets: &[&RawDocument],
        query: &Document,
        as_read: bool,
    ) -> Result<HashMap<ObjectId, usize>, MongoError> {
        let mut stages = series.tagged_measurements();
        stages.push(doc! { "$match": query });
        stages.push(doc! { "$group": { "_id": format!("${TAG}.id"), "matches": { "$sum": 1 } } });
        let chosen = if as_read { unchanged(buckets) } else { with_ids(buckets) };
        let rows = self.aggregate_buckets(series, chosen, stages, Document::new()).await?;
        let count = |row: RawDocumentBuf| {
            let row = Document::try_from(row).ok()?;
            Some((row.get_object_id("_id").ok()?, usize::try_from(number(&row, "matches")?).ok()?))
        };
        Ok(rows.into_iter().filter_map(count).collect())
    }

    /// The measurements that match `query`, which must bound their number.
    pub async fn measurements(&self, series: &Series, query: Document) -> Result<Vec<RawDocumentBuf>, MongoError> {
        self.find(&series.namespace, doc! { "filter": query }, UNPACK_LIMIT).await
    }
}
