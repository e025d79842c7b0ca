//! The buckets of a time series, each of which is archived as its measurements and deleted whole.

use std::collections::HashMap;

use bson::{RawDocument, RawDocumentBuf, oid::ObjectId};

use super::{
    selection::{Selected, Taken},
    selector::Selector,
};
use crate::{
    model::Dates,
    mongo::{MongoError, read::Series},
    retention::pipeline::eligibility::Purpose,
};

/// How often a bucket that changed while it was unpacked is read again.
const BUCKET_TRIES: usize = 3;

pub async fn select(
    selector: &Selector,
    series: &Series,
    buckets: &[&RawDocument],
) -> Result<Vec<Selected>, MongoError> {
    let _step = selector.mongo.step().await;
    let mut taken: HashMap<ObjectId, Taken> = HashMap::new();
    let mut changed = take_buckets(selector, series, buckets, &mut taken).await?;
    let reads_again = !changed.is_empty();
    for _ in 1..BUCKET_TRIES {
        if changed.is_empty() {
            break;
        }
        let fresh = selector.mongo.read_buckets_again(series, &borrowed(&changed)).await?;
        changed = take_buckets(selector, series, &borrowed(&fresh), &mut taken).await?;
    }
    // A bucket that never rests can wait for its deletion, but TTL would not wait for its export.
    for bucket in changed.iter().filter(|_| selector.purpose == Purpose::Export) {
        taken.extend(take_as_it_is(selector, series, bucket).await?);
    }
    if reads_again {
        selector.require_same_collection().await?;
    }
    let foreign = outside_filter(selector, series, buckets, &taken).await?;
    let select = |bucket: &&RawDocument| Selected {
        bucket: bucket.get_object_id("_id").ok().filter(|id| !foreign.contains(id)),
        weight: series.size(bucket).unwrap_or(1) as u64,
        ..Selected::document(series.dates(bucket), bucket.get_object_id("_id").ok().and_then(|id| taken.remove(&id)))
    };
    Ok(buckets.iter().map(select).collect())
}

/// Of the buckets that a round of deletion leaves.
async fn outside_filter(
    selector: &Selector,
    series: &Series,
    buckets: &[&RawDocument],
    taken: &HashMap<ObjectId, Taken>,
) -> Result<Vec<ObjectId>, MongoError> {
    let with_id = buckets.iter().filter_map(|bucket| Some((bucket.get_object_id("_id").ok()?, *bucket)));
    let (mut ids, left): (Vec<ObjectId>, Vec<&RawDocument>) = with_id.filter(|(id, _)| !taken.contains_key(id)).unzip();
    if selector.purpose != Purpose::Delete || selector.policy.filter.is_none() || left.is_empty() {
        return Ok(Vec::new());
    }
    let matches = selector.mongo.matches_in_buckets(series, &left, &selector.policy.query(), false).await?;
    ids.retain(|id| !matches.contains_key(id));
    Ok(ids)
}

async fn take_as_it_is(
    selector: &Selector,
    series: &Series,
    bucket: &RawDocument,
) -> Result<Option<(ObjectId, Taken)>, MongoError> {
    let measurements = selector.mongo.unpack_unguarded(series, bucket).await?;
    let measurements = borrowed(&measurements);
    let latest = measurements.iter().map(|measurement| selector.scheme.time_of(measurement)).max();
    let take = || {
        let (id, dates) = (bucket.get_object_id("_id").ok()?, Dates { latest: latest?, ..series.dates(bucket)? });
        let record = selector.scheme.bucket_to_archive(id, dates, &measurements, selector.policy.fields())?;
        Some((id, (record, None)))
    };
    Ok(take())
}

/// A bucket is exported if any measurement in it matches, and deleted only if every one is eligible.
/// Returns the buckets that changed meanwhile.
async fn take_buckets(
    selector: &Selector,
    series: &Series,
    buckets: &[&RawDocument],
    taken: &mut HashMap<ObjectId, Taken>,
) -> Result<Vec<RawDocumentBuf>, MongoError> {
    let dates: Vec<Option<Dates>> = buckets.iter().map(|bucket| series.dates(bucket)).collect();
    let are_due = buckets.iter().zip(selector.are_due(buckets, &dates).await?);
    let mut due: Vec<&RawDocument> = are_due.filter_map(|(bucket, is_due)| is_due.then_some(*bucket)).collect();
    if !selector.query.is_empty() && !due.is_empty() {
        let is_deleting = selector.purpose == Purpose::Delete;
        let matches = selector.mongo.matches_in_buckets(series, &due, &selector.query, is_deleting).await?;
        due.retain(|bucket| {
            let matches = bucket.get_object_id("_id").ok().and_then(|id| matches.get(&id).copied());
            matches.is_some() && (!is_deleting || matches == series.size(bucket))
        });
    }
    let mut changed = Vec::new();
    for (bucket, measurements) in due.iter().zip(selector.mongo.unpack(series, &due).await?) {
        let Some(measurements) = measurements else {
            changed.push((*bucket).to_owned());
            continue;
        };
        let measurements = borrowed(&measurements);
        if selector
            .mongo
            .referenced(&selector.access.namespace, selector.references(), &measurements)
            .await?
            .contains(&true)
        {
            continue;
        }
        let Some((id, dates)) = bucket.get_object_id("_id").ok().zip(series.dates(bucket)) else { continue };
        if let Some(record) = selector.scheme.bucket_to_archive(id, dates, &measurements, selector.policy.fields()) {
            taken.insert(id, selector.with_target(record, bucket, measurements.len()));
        }
    }
    Ok(changed)
}

fn borrowed(documents: &[RawDocumentBuf]) -> Vec<&RawDocument> {
    documents.iter().map(AsRef::as_ref).collect()
}
