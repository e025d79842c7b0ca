//! `init`, `explain`, `roles`, `plan` and `apply` against real servers.

mod explain;
mod init;

use serde_json::Value;

use crate::support::*;

const DAY: i64 = 86_400;
const TTL_POLICY: &str = "expiry = 'ttl'\ntime_field = 'at'\nretain = '30d'\n";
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

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// One field of each entry in a report's list.
#[track_caller]
fn column(report: &Value, list: &str, field: &str) -> Vec<String> {
    report[list].as_array().unwrap().iter().map(|entry| text(&entry[field])).collect()
}

#[track_caller]
fn expect_no_drift(audit: &Value) {
    let codes = column(audit, "findings", "code");
    assert!(!codes.iter().any(|code| DRIFT.contains(&code.as_str())), "{:#}", audit["findings"]);
}
