//! Time series: export and deletion by whole bucket, restore and rollups.

mod erase;
mod expiry;
mod managed;
mod races;
mod raw_data;
mod restore;
mod rollups;

use bson::{DateTime, Document, RawDocumentBuf, doc};

use crate::support::*;

fn create_series(scenario: &Scenario, name: &str) {
    scenario.execute(doc! { "create": name, "timeseries": { "timeField": "at", "metaField": "source" } });
}

/// One a minute from `start`, from three sensors in turn. `_id` repeats, as a time series allows.
fn measurements(start: DateTime, count: i32) -> Vec<Document> {
    let at = |n: i32| DateTime::from_millis(start.timestamp_millis() + i64::from(n) * 60_000);
    (0..count).map(|n| doc! { "_id": n % 7, "at": at(n), "source": { "sensor": n % 3 }, "value": n }).collect()
}

/// Sorted, with sorted fields: a time series keeps neither order.
fn unordered(documents: &[RawDocumentBuf]) -> Vec<String> {
    let describe = |document: &RawDocumentBuf| {
        let mut fields: Vec<String> = document.iter().map(|field| format!("{:?}", field.unwrap())).collect();
        fields.sort();
        fields.join(" ")
    };
    let mut described: Vec<String> = documents.iter().map(describe).collect();
    described.sort();
    described
}

fn options(scenario: &Scenario, name: &str) -> serde_json::Value {
    let reply = scenario.execute(doc! { "listCollections": 1, "filter": { "name": name } });
    Bson::from(reply).into_relaxed_extjson()["cursor"]["firstBatch"][0]["options"].take()
}

/// The collection's own `expireAfterSeconds`.
fn expiry(scenario: &Scenario, name: &str) -> Option<i64> {
    options(scenario, name)["expireAfterSeconds"].as_i64()
}
