//! Time series whose buckets are badly filled, or that are awkward to query or to shard.

use std::time::Duration;

use bson::{Document, doc};

use crate::{
    audit::{AuditedCollection, Facts, Finding, Severity, fix, rough_duration},
    model::{collection, format_duration, quote},
    mongo::{
        catalog::Index,
        read::observe::{BucketSample, Count},
    },
    policy::Code,
};

/// With fewer, one-off metadata costs nothing worth a finding.
const MANY_SOURCES: usize = 100;
/// Even the largest measurements get this many to a bucket.
const LEAST_FILL: u64 = 10;
const FINEST_SPAN: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Granularity {
    pub name: &'static str,
    pub span: Duration,
    /// The arrival interval from which it is the best fit.
    suits_from: Duration,
}

/// Coarsest first. Nothing is ever changed to `seconds`.
const COARSER: [Granularity; 2] = [
    Granularity { name: "hours", span: Duration::from_secs(30 * 86_400), suits_from: Duration::from_secs(1800) },
    Granularity { name: "minutes", span: Duration::from_secs(86_400), suits_from: Duration::from_secs(45) },
];

/// The `timeseries` argument of the `collMod` that gives a collection this granularity.
pub fn bucketing(audited: &AuditedCollection, granularity: Granularity) -> Document {
    let seconds = granularity.span.as_secs() as i32;
    match audited.collection.options.get_document("timeseries").is_ok_and(|options| options.contains_key("granularity"))
    {
        true => doc! { "granularity": granularity.name },
        // Custom bucketing rounds to its span, and the rounding may not shrink.
        false => doc! { "bucketMaxSpanSeconds": seconds, "bucketRoundingSeconds": seconds },
    }
}

pub fn findings(facts: &Facts) -> Vec<Finding> {
    let (audited, Some(series)) = (&facts.audited, &facts.series) else { return Vec::new() };
    let fill = match &series.sample {
        Ok(sample) => poor_fill(audited, sample),
        Err(error) => {
            let message = format!("How well its buckets are filled is unknown: {error}.");
            let fix = "Let this user read the buckets; `retentiond roles` prints the privilege.";
            Some(audited.finding(Code::Unreadable, Severity::Info, message, fix))
        }
    };
    let shard_key = series.is_sharded_by_time.then(|| {
        let message = "Its shard key contains the time field. MongoDB 8.0 deprecates that, and all new measurements of \
                       a source go to one chunk.";
        let fix = "Move to a shard key on the metadata alone.";
        audited.finding(Code::TimeseriesShardKey, Severity::Warning, message, fix)
    });
    [fill, shard_key, missing_index(audited)].into_iter().flatten().collect()
}

/// The granularity that `apply` would set.
pub fn coarsening(facts: &Facts) -> Option<Granularity> {
    let sample = facts.series.as_ref()?.sample.as_ref().ok().filter(|sample| is_poorly_filled(sample))?;
    affordable(&facts.audited, interval(&facts.audited, sample)?)
}

fn is_poorly_filled(sample: &BucketSample) -> bool {
    sample.buckets >= BucketSample::LEAST_BUCKETS && sample.fill() < BucketSample::GOOD_FILL
}

/// The time between two measurements of the median source. `None` if most sources have too few to tell.
fn interval(audited: &AuditedCollection, sample: &BucketSample) -> Option<Duration> {
    // The start of a bucket is rounded down, which must not make a short burst look slow.
    let rounding = audited.collection.bucket_rounding();
    let repeating = sample.sources.iter().filter(|source| source.measurements > 2);
    let mut intervals: Vec<Duration> = repeating
        .map(|source| source.last.since(source.first + rounding).div_f64((source.measurements - 1) as f64))
        .collect();
    intervals.sort_unstable();
    intervals.get(intervals.len() / 2).copied().filter(|_| intervals.len() * 2 >= sample.sources.len())
}

fn fitting(audited: &AuditedCollection, interval: Duration) -> impl Iterator<Item = Granularity> {
    let span = audited.collection.bucket_span().unwrap_or_default();
    COARSER.into_iter().filter(move |coarser| coarser.span > span && interval >= coarser.suits_from)
}

/// A bucket expires whole, so its span must not be more than the retention itself.
fn affordable(audited: &AuditedCollection, interval: Duration) -> Option<Granularity> {
    let of_policies = audited.assignment.policies.iter().filter_map(|policy| policy.shortest_life()).min();
    let retention = of_policies.or(audited.unbraked_ttls().iter().map(|ttl| ttl.after).min());
    fitting(audited, interval).find(|coarser| retention.is_none_or(|retention| coarser.span <= retention))
}

fn poor_fill(audited: &AuditedCollection, sample: &BucketSample) -> Option<Finding> {
    if !is_poorly_filled(sample) {
        return None;
    }
    let [buckets, held] = [sample.buckets, sample.measurements()].map(Count::exactly);
    let state = format!("A sample of {buckets} buckets holds {held} measurements, where each bucket could hold 1,000.");
    let sources = sample.sources.len();
    let Some(interval) = interval(audited, sample) else {
        let meta = audited.collection.meta_field().filter(|_| sources >= MANY_SOURCES)?;
        let message = format!("{state} They have {} different values of `{meta}`.", Count::exactly(sources as u64));
        let fix =
            format!("Keep in `{meta}` only what names the source, and write whatever changes as an ordinary field.");
        return Some(audited.finding(Code::TimeseriesCardinality, Severity::Warning, message, fix));
    };
    let span = audited.collection.bucket_span()?;
    let rate = format!("A source reports about every {}", rough_duration(interval));
    if fitting(audited, interval).next().is_some() {
        let message = format!("{state} {rate}, and a bucket spans only {}.", format_duration(span));
        let (severity, fix) = match affordable(audited, interval) {
            Some(coarser) => {
                let change = format!("timeseries: {}", fix::literal(&bucketing(audited, coarser)));
                (Severity::Warning, fix::script(&price(coarser), &fix::coll_mod(audited.namespace(), &change)))
            }
            None => (Severity::Info, "Nothing: a coarser bucket would span more than the retention.".into()),
        };
        return Some(audited.finding(Code::TimeseriesGranularity, severity, message, fix));
    }
    // Buckets from before a coarsening keep their shorter span.
    let has_room = interval.saturating_mul(BucketSample::GOOD_FILL as u32) <= span.min(FINEST_SPAN);
    let closes_early = has_room && sample.fill() < LEAST_FILL && sample.buckets >= 2 * sources as u64;
    closes_early.then(|| {
        let message = format!("{state} {rate}, so they are closed long before their span has passed.");
        let fix = "Insert in time order, keep each field to one type, and give the server enough cache for one open \
                   bucket of every source.";
        audited.finding(Code::TimeseriesCardinality, Severity::Warning, message, fix)
    })
}

pub fn price(coarser: Granularity) -> String {
    format!("This cannot be undone, and lets measurements expire up to {} late.", format_duration(coarser.span))
}

fn missing_index(audited: &AuditedCollection) -> Option<Finding> {
    let (meta, time) = (audited.collection.meta_field()?, audited.collection.own_time_field()?);
    let serves = |index: &Index| {
        let starts_with_meta = index.key().keys().next().is_some_and(|field| field.split('.').next() == Some(meta));
        starts_with_meta && index.key().contains_key(time) && !index.flag("hidden")
    };
    (!audited.indexes.iter().any(serves)).then(|| {
        let message =
            format!("No index has `{meta}` followed by `{time}`, so a query for one source reads every bucket.");
        let command =
            format!("{}.createIndex({{{}: 1, {}: 1}});", collection(audited.namespace()), quote(meta), quote(time));
        let fix = fix::script("This index has no TTL, and removes nothing.", &command);
        audited.finding(Code::TimeIndexMissing, Severity::Info, message, fix)
    })
}
