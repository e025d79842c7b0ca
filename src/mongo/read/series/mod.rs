//! Time series, by whole bucket. Their measurements cannot be told apart or deleted under a guard; buckets can.

mod unpack;

use std::time::Duration;

use bson::{Bson, Document, RawArrayBuf, RawBson, RawDocument, RawDocumentBuf, cstr, doc, oid::ObjectId, rawdoc};

pub use self::unpack::TAG;
use crate::{
    model::{Dates, Moment, Namespace, TimeFormat, TimeRange, all_of},
    mongo::catalog::{Collection, Kind},
};

/// A bucket's `_id` holds its start in 32 unsigned bits, so starts before 1970 wrap round to here and beyond.
const WRAPPED_FROM: Moment = Moment::from_millis(2_000_000_000_000);
const EPOCH: Moment = Moment::from_millis(0);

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
        Some(Dates {
            earliest: self.control_time(bucket, "min")?,
            latest: self.control_time(bucket, "max")?,
            is_single: true,
        })
    }

    /// The number of measurements. Only a compressed bucket states it.
    pub fn size(&self, bucket: &RawDocument) -> Option<usize> {
        match bucket.get_document("control").ok()?.get_i32("count") {
            Ok(count) => usize::try_from(count).ok(),
            Err(_) => {
                Some(bucket.get_document("data").ok()?.get_document(&self.time_field).ok()?.iter_elements().count())
            }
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
}

/// Matches `buckets` in whatever state.
pub fn with_ids(buckets: &[&RawDocument]) -> RawDocumentBuf {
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
