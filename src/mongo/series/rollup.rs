//! Rollups. Each bucket's share of each window is kept as a part, and a window is the sum of its parts. So a window
//! never depends on raw data that may be gone, and doing a bucket twice counts it once.

use std::time::Duration;

use bson::{Bson, Document, RawDocument, doc};

use super::{Series, unchanged, unpack::TAG};
use crate::{
    mongo::{
        Mongo, MongoError,
        catalog::PARKED_TTL,
        client::{QUICK, number},
        control::majority,
    },
    policy::{Namespace, Rollup},
};

const ROLLUP_LIMIT: Duration = Duration::from_secs(120);
const WINDOWS_PER_COMMAND: usize = 5_000;
/// A window is named by its metadata, which can be large, and a command holds 16 MiB.
const WINDOW_BYTES_PER_COMMAND: usize = 4 << 20;

/// A stalled daemon may come back with an older version of a bucket, which never has more measurements.
fn merge_into(namespace: &Namespace) -> Document {
    let keep_fuller = doc! { "$replaceWith": { "$cond": [{ "$gte": ["$$new.count", "$count"] }, "$$new", "$$ROOT"] } };
    doc! { "$merge": { "into": { "db": &namespace.database, "coll": &namespace.collection }, "whenMatched": [keep_fuller] } }
}

/// Accumulators are named by position, since a group's names cannot hold dots.
fn each_field(rollup: &Rollup, entry: impl Fn(usize, &str) -> Document) -> Document {
    rollup.fields.iter().enumerate().flat_map(|(index, field)| entry(index, field)).collect()
}

fn values(rollup: &Rollup, with_average: bool) -> Document {
    each_field(rollup, |index, field| {
        let [count, sum, min, max] = ["count", "sum", "min", "max"].map(|name| format!("${name}{index}"));
        let mut value = doc! { "count": &count, "sum": &sum, "min": min, "max": max };
        if with_average {
            value.insert("avg", doc! { "$cond": [{ "$gt": [&count, 0] }, { "$divide": [&sum, &count] }, null] });
        }
        doc! { Rollup::column(field): value }
    })
}

fn part_stages(source: &Namespace, series: &Series, rollup: &Rollup) -> Vec<Document> {
    let start = doc! { "$dateTrunc": { "date": format!("${}", series.time_field), "unit": rollup.unit, "binSize": rollup.bin_size, "timezone": &rollup.time_zone } };
    let by = rollup.by.clone().unwrap_or_else(|| series.meta_field.iter().cloned().collect());
    let group: Document = by
        .iter()
        .map(|field| (Rollup::column(field), Bson::from(doc! { "$ifNull": [format!("${field}"), null] })))
        .collect();
    let window = doc! { "source": { "$literal": source.to_string() }, "every": { "$literal": rollup.every() }, "start": start, "by": group };
    let mut sums = doc! { "_id": { "bucket": format!("${TAG}.id"), "window": window }, "count": { "$sum": 1 } };
    sums.extend(each_field(rollup, |index, field| {
        let value = format!("${field}");
        doc! {
            format!("count{index}"): { "$sum": { "$cond": [{ "$isNumber": &value }, 1, 0] } },
            format!("sum{index}"): { "$sum": &value },
            format!("min{index}"): { "$min": &value },
            format!("max{index}"): { "$max": &value },
        }
    }));
    let part = doc! { "_id": "$_id", "bucket": "$_id.bucket", "window": "$_id.window", "start": "$_id.window.start", "count": "$count", "values": values(rollup, false) };
    vec![doc! { "$group": sums }, doc! { "$replaceWith": part }, merge_into(&rollup.parts())]
}

fn total_stages(rollup: &Rollup, windows: &[Bson]) -> Vec<Document> {
    let mut sums = doc! { "_id": "$window", "count": { "$sum": "$count" } };
    sums.extend(each_field(rollup, |index, field| {
        let of = |name: &str| format!("$values.{}.{name}", Rollup::column(field));
        doc! {
            format!("count{index}"): { "$sum": of("count") },
            format!("sum{index}"): { "$sum": of("sum") },
            format!("min{index}"): { "$min": of("min") },
            format!("max{index}"): { "$max": of("max") },
        }
    }));
    let total =
        doc! { "$mergeObjects": [{ "_id": "$_id" }, "$_id", { "count": "$count", "values": values(rollup, true) }] };
    vec![
        doc! { "$match": { "window": { "$in": windows } } },
        doc! { "$group": sums },
        doc! { "$replaceWith": total },
        merge_into(&rollup.into),
    ]
}

impl Mongo {
    /// Creates the indexes of a rollup. Its TTL is lengthened to match the policy, but never shortened, nor put on
    /// documents that are there already, which may be someone else's.
    pub async fn prepare_rollup(&self, rollup: &Rollup) -> Result<(), MongoError> {
        for (namespace, fields) in
            [(rollup.into.clone(), &["start"][..]), (rollup.parts(), &["start", "window", "bucket"])]
        {
            let existing = self.indexes(&namespace).await?;
            for field in fields {
                let name = format!("{field}_1");
                let wanted = rollup.retain.filter(|_| *field == "start");
                let Some(index) = existing.iter().find(|index| index.name() == name) else {
                    let mut index = doc! { "key": { *field: 1 }, "name": name };
                    match wanted {
                        Some(retain) if self.is_empty(&namespace).await? => {
                            index.insert("expireAfterSeconds", retain.as_secs() as i64);
                        }
                        Some(_) => tracing::warn!(
                            namespace = %namespace.escaped(),
                            "a rollup's collection holds documents already, so it gets no TTL; set one on `start_1` if all may expire"
                        ),
                        None => {}
                    }
                    self.build_index(&namespace, &index, QUICK).await?;
                    continue;
                };
                let wanted = wanted.unwrap_or(PARKED_TTL);
                if number(&index.0, "expireAfterSeconds")
                    .is_some_and(|seconds| seconds.unsigned_abs() < wanted.as_secs())
                {
                    self.set_ttl(&namespace, Some(&name), wanted).await?;
                }
            }
        }
        Ok(())
    }

    /// Makes the share of `buckets`, as they were read, durable in the rollup. One that has changed is left out,
    /// and its delete will fail for the same reason.
    pub async fn roll_up(
        &self,
        source: &Namespace,
        series: &Series,
        rollup: &Rollup,
        query: &Document,
        buckets: &[&RawDocument],
    ) -> Result<(), MongoError> {
        let mut stages = series.tagged_measurements();
        stages.push(doc! { "$match": query });
        stages.extend(part_stages(source, series, rollup));
        self.aggregate_buckets(series, unchanged(buckets), stages, doc! { "writeConcern": majority() }).await?;
        let parts = rollup.parts();
        let ids: Vec<_> = buckets.iter().filter_map(|bucket| bucket.get_object_id("_id").ok()).collect();
        let touched = [doc! { "$match": { "bucket": { "$in": ids } } }, doc! { "$group": { "_id": "$window" } }];
        let touched = self
            .collect(
                &parts.database,
                doc! { "aggregate": &parts.collection, "pipeline": &touched[..], "cursor": {} },
                ROLLUP_LIMIT,
            )
            .await?;
        let largest = touched.iter().filter_map(|row| row.to_vec().ok()).map(|row| row.len()).max().unwrap_or(1);
        let windows: Vec<Bson> = touched.into_iter().filter_map(|mut row| row.remove("_id")).collect();
        for windows in windows.chunks((WINDOW_BYTES_PER_COMMAND / largest).clamp(1, WINDOWS_PER_COMMAND)) {
            let total = doc! { "aggregate": &parts.collection, "pipeline": total_stages(rollup, windows), "cursor": {}, "writeConcern": majority() };
            self.command(&parts.database, total, ROLLUP_LIMIT).await?;
        }
        Ok(())
    }
}
