//! `init`, `explain`, `roles`, `plan` and `apply` against real servers.

mod apply;
mod consent;
mod explain;
mod init;
mod previews;
mod roles;
mod safeguard;

use serde_json::Value;

use crate::support::*;

const DAY: i64 = 86_400;
const PARKED: i64 = i32::MAX as i64;
const TTL_POLICY: &str = "expiry = 'ttl'\ntime_field = 'at'\nretain = '30d'\n";
const EXPORTED: &str = "archive = 'cold'\nexport_after = '1d'\n";
const DRIFT: [&str; 7] = [
    "ttl-missing",
    "ttl-too-long",
    "ttl-too-short",
    "ttl-filter-mismatch",
    "ttl-unexpected",
    "time-index-missing",
    "policy-clash",
];

fn ttl(seconds: i64) -> Document {
    doc! { "expireAfterSeconds": seconds }
}

fn kept_by_claims(scenario: &Scenario) -> String {
    format!("keep_if_referenced = [{{ collection = '{}', field = 'event' }}]", scenario.namespace("claims"))
}

/// Each index but that of `_id`, with its TTL, by name.
fn indexes(scenario: &Scenario, collection: &str) -> Vec<(String, Option<i64>)> {
    let reply = Bson::from(scenario.execute(doc! { "listIndexes": collection })).into_relaxed_extjson();
    let listed = reply["cursor"]["firstBatch"].as_array().unwrap().iter().filter(|index| index["name"] != "_id_");
    let mut indexes: Vec<_> =
        listed.map(|index| (text(&index["name"]), index["expireAfterSeconds"].as_i64())).collect();
    indexes.sort();
    indexes
}

#[track_caller]
fn expect_indexes(scenario: &Scenario, collection: &str, expected: &[(&str, Option<i64>)]) {
    let expected: Vec<_> = expected.iter().map(|(name, ttl)| ((*name).to_owned(), *ttl)).collect();
    assert_eq!(indexes(scenario, collection), expected, "{collection}");
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// One field of each entry in a report's list.
#[track_caller]
fn column(report: &Value, list: &str, field: &str) -> Vec<String> {
    report[list].as_array().unwrap().iter().map(|entry| text(&entry[field])).collect()
}

/// Other tests share the server, so findings about their databases do not count.
#[track_caller]
fn expect_no_drift(scenario: &Scenario, audit: &Value) {
    let own = scenario.namespace("");
    for finding in audit["findings"].as_array().unwrap() {
        let is_own = finding["namespace"].as_str().is_none_or(|namespace| namespace.starts_with(&own));
        assert!(!(is_own && DRIFT.contains(&text(&finding["code"]).as_str())), "{finding:#}");
    }
}

/// Applies, and checks that neither the audit nor a second plan finds anything left. Returns the actions taken.
#[track_caller]
fn converge(scenario: &Scenario) -> Vec<String> {
    let applied = scenario.report(&["apply", "--yes"]).expect_success().json();
    expect_no_drift(scenario, &scenario.report(&["audit"]).json());
    assert_eq!(scenario.report(&["plan"]).expect_success().json()["steps"], serde_json::json!([]));
    column(&applied, "steps", "action")
}
