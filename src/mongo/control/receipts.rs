//! The totals of the receipts, and the folding of old ones into one for each day.
//!
//! A folded receipt keeps its counts by the second, so a period that cuts through its day still has true totals. It is
//! written before the receipts in it are removed, and from then on those count for nothing.

use std::time::Duration;

use bson::{Bson, DateTime, Document, doc};
use serde::{Deserialize, Serialize};

use super::database::{Control, RECEIPTS};
use crate::{
    model::{Moment, Namespace, TimeRange},
    mongo::connect::{MongoError, QUICK},
};

const DAY: Duration = Duration::from_secs(86_400);
const SECOND: Duration = Duration::from_secs(1);
const FOLDED_AFTER: Duration = DAY.saturating_mul(7);
const FOLDED_AT_ONCE: Duration = DAY.saturating_mul(10);
const COUNTS: [&str; 3] = ["deleted", "skipped", "unconfirmed"];
/// Receipts are folded together only if these are equal.
const KIND: [&str; 5] = ["namespace", "collection_uuid", "policy", "archive", "archive_url"];

#[derive(Deserialize)]
pub struct ReceiptSum {
    pub namespace: Namespace,
    pub policy: String,
    pub archive_url: Option<String>,
    pub deleted: u64,
    pub without_copy: u64,
    pub skipped: u64,
    pub unconfirmed: u64,
}

/// What one worker has deleted in one turn.
#[derive(Clone, Copy, Deserialize)]
pub struct RecentReceipt {
    /// Of its last delete.
    #[serde(deserialize_with = "date")]
    pub at: Moment,
    /// How long it had been at work by then.
    pub worked_ms: u64,
    pub deleted: u64,
    /// The times of the documents.
    #[serde(deserialize_with = "date")]
    pub from: Moment,
    #[serde(deserialize_with = "date")]
    pub to: Moment,
}

fn date<'de, D: serde::Deserializer<'de>>(stored: D) -> Result<Moment, D::Error> {
    DateTime::deserialize(stored).map(Moment::from)
}

#[derive(Serialize, Deserialize)]
struct SecondCounts {
    /// Of its last receipt.
    at: DateTime,
    deleted: i64,
    skipped: i64,
    unconfirmed: i64,
}

#[derive(Serialize, Deserialize)]
struct Folded {
    #[serde(rename = "_id")]
    id: Document,
    from: DateTime,
    to: DateTime,
    cutoff: DateTime,
    /// In time order.
    seconds: Vec<SecondCounts>,
}

impl Folded {
    /// What an interrupted folding has left behind is in `stored` already.
    fn after(mut self, mut stored: Self) -> Self {
        let through = stored.seconds.last().map(|second| second.at);
        self.seconds.retain(|second| Some(second.at) > through);
        stored.seconds.append(&mut self.seconds);
        let (from, to, cutoff) = (self.from.min(stored.from), self.to.max(stored.to), self.cutoff.max(stored.cutoff));
        Self { from, to, cutoff, ..stored }
    }

    /// With the fields of any other receipt.
    fn whole(&self) -> Result<Document, MongoError> {
        let total = |count: fn(&SecondCounts) -> i64| self.seconds.iter().map(count).sum::<i64>();
        let mut whole = bson::serialize_to_document(self)?;
        whole.extend(self.id.clone());
        whole.extend(doc! {
            "at": self.seconds.last().map(|second| second.at),
            "deleted": total(|second| second.deleted),
            "skipped": total(|second| second.skipped),
            "unconfirmed": total(|second| second.unconfirmed),
        });
        Ok(whole)
    }
}

/// The receipts before this are old enough to fold.
pub fn foldable_before(now: Moment) -> Moment {
    start_of_day(now - FOLDED_AFTER)
}

fn start_of_day(at: Moment) -> Moment {
    Moment::from_millis(at.millis().saturating_sub(at.millis().rem_euclid(DAY.as_millis() as i64)))
}

/// The start of the day or the second of a receipt, in UTC.
fn start_on_server(span: Duration) -> Document {
    doc! { "$subtract": ["$at", { "$mod": [{ "$toLong": "$at" }, span.as_millis() as i64] }] }
}

/// The `_id` of the folded receipt that a receipt is, or goes into.
fn kind_and_day() -> Document {
    let kind = KIND.map(|field| (field.to_owned(), doc! { "$ifNull": [format!("${field}"), null] }.into()));
    kind.into_iter().chain([("day".to_owned(), start_on_server(DAY).into())]).collect()
}

fn for_each_count(value: impl Fn(&str) -> Document) -> impl Iterator<Item = (String, Bson)> {
    COUNTS.into_iter().map(move |count| (count.to_owned(), value(count).into()))
}

fn summing(mut group: Document) -> Document {
    group.extend(for_each_count(|count| doc! { "$sum": format!("${count}") }));
    doc! { "$group": group }
}

impl Control {
    /// By collection, policy and archive, for the receipts that were last added to in `period`.
    pub async fn receipt_sums(&self, period: TimeRange) -> Result<Vec<ReceiptSum>, MongoError> {
        let (from, to, is_folded) = (period.from, period.to, doc! { "$isArray": "$seconds" });
        let is_inside = doc! { "$and": [{ "$gte": ["$$this.at", from] }, { "$lt": ["$$this.at", to] }] };
        let is_cut = doc! { "$or": [{ "$lt": ["$day", from] }, { "$gte": ["$at", to] }] };
        let inside = |count: &str| {
            let seconds = doc! { "$filter": { "input": "$seconds", "cond": &is_inside } };
            let part = doc! { "$sum": { "$map": { "input": seconds, "in": format!("$$this.{count}") } } };
            doc! { "$cond": [{ "$and": [&is_folded, &is_cut] }, part, format!("${count}")] }
        };
        let is_unfolded = doc! { "$gt": ["$first_unfolded", "$folded_through"] };
        let counted = |count: &str| {
            let of_kind = doc! { "input": "$kinds", "cond": { "$or": ["$$this.is_folded", &is_unfolded] } };
            doc! { "$sum": { "$map": { "input": { "$filter": of_kind }, "in": format!("$$this.{count}") } } }
        };
        let pipeline = [
            doc! { "$match": { "at": { "$gte": from }, "$or": [{ "at": { "$lt": to } }, { "day": { "$lt": to } }] } },
            doc! { "$set": Document::from_iter(for_each_count(inside)) },
            summing(doc! {
                "_id": { "day": kind_and_day(), "is_folded": &is_folded },
                "is_folded": { "$first": &is_folded },
                "first": { "$min": "$at" },
            }),
            doc! { "$group": {
                "_id": "$_id.day",
                "kinds": { "$push": "$$ROOT" },
                "folded_through": { "$max": { "$cond": ["$is_folded", "$first", null] } },
                "first_unfolded": { "$max": { "$cond": ["$is_folded", null, "$first"] } },
            } },
            doc! { "$project": Document::from_iter(for_each_count(counted)) },
            summing(doc! {
                "_id": ["$_id.namespace", "$_id.policy", "$_id.archive_url"],
                "namespace": { "$first": "$_id.namespace" },
                "policy": { "$first": "$_id.policy" },
                "archive_url": { "$first": "$_id.archive_url" },
                "without_copy": { "$sum": { "$cond": [{ "$eq": ["$_id.archive", null] }, "$deleted", 0] } },
            }),
        ];
        self.over_receipts(&pipeline).await?.into_iter().map(|row| Ok(bson::deserialize_from_document(row)?)).collect()
    }

    pub async fn receipts_since(
        &self,
        namespace: &Namespace,
        policy: &str,
        since: Moment,
    ) -> Result<Vec<RecentReceipt>, MongoError> {
        let mut query = doc! { "namespace": namespace.to_string(), "policy": policy, "at": { "$gte": since } };
        query.extend(doc! { "worked_ms": { "$exists": true }, "deleted": { "$gt": 0 } });
        self.all(RECEIPTS, query).await
    }

    /// Folds the oldest of a collection's receipts before `end`. False if that leaves some for another call.
    pub async fn fold_receipts(&self, namespace: &Namespace, end: Moment) -> Result<bool, MongoError> {
        let unfolded = |end: Moment| doc! { "namespace": namespace.to_string(), "at": { "$lt": end }, "day": { "$exists": false } };
        let oldest = [doc! { "$match": unfolded(end) }, doc! { "$group": { "_id": null, "at": { "$min": "$at" } } }];
        let Some(oldest) = self.over_receipts(&oldest).await?.pop() else { return Ok(true) };
        let through = end.min(start_of_day(Moment::from(*oldest.get_datetime("at")?)) + FOLDED_AT_ONCE);
        let bounds = doc! { "from": { "$min": "$from" }, "to": { "$max": "$to" }, "cutoff": { "$max": "$cutoff" } };
        let mut by_second =
            doc! { "_id": { "day": kind_and_day(), "second": start_on_server(SECOND) }, "at": { "$max": "$at" } };
        let second = doc! { "at": "$at", "deleted": "$deleted", "skipped": "$skipped", "unconfirmed": "$unconfirmed" };
        let mut by_day = doc! { "_id": "$_id.day", "seconds": { "$push": second } };
        by_second.extend(bounds.clone());
        by_day.extend(bounds);
        let pipeline = [doc! { "$match": unfolded(through) }, summing(by_second), doc! { "$group": by_day }];
        for day in self.over_receipts(&pipeline).await? {
            let mut day: Folded = bson::deserialize_from_document(day)?;
            day.seconds.sort_by_key(|second| second.at);
            // Read only now: if the sums above missed some receipts, these were in it before they went.
            if let Some(stored) = self.get(RECEIPTS, day.id.clone().into()).await? {
                day = day.after(stored);
            }
            self.put(RECEIPTS, day.id.clone().into(), &day.whole()?).await?;
        }
        self.remove(RECEIPTS, unfolded(through)).await?;
        Ok(through == end)
    }

    async fn over_receipts(&self, pipeline: &[Document]) -> Result<Vec<Document>, MongoError> {
        let command = doc! { "aggregate": RECEIPTS, "pipeline": pipeline, "cursor": {}, "allowDiskUse": true };
        self.mongo.collect(&self.database, command, QUICK).await
    }
}
