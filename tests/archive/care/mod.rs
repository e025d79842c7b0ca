//! An archive over the years: searching it, expiring it, erasing from it, checking it and accounting for it.

mod daemon_prune;
mod erase;
mod erase_names;
mod evidence;
mod filters;
mod prune;
mod scale;

use bson::{RawDocumentBuf, doc};

use crate::support::*;

fn ids(documents: &[RawDocumentBuf]) -> Vec<i32> {
    let mut ids: Vec<i32> = documents.iter().map(|document| document.get_i32("_id").unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn hold(scenario: &Scenario, condition: &str) {
    scenario.hold("case", "events", condition).expect_success();
}

fn erase(scenario: &Scenario, condition: &str, flags: &[&str]) -> Output {
    let collection = scenario.namespace("events");
    scenario.report(&[&["archive", "erase", "--collection", &collection, "--where", condition], flags].concat())
}

/// Each belongs to one of three owners, in turn.
fn owned(ids: std::ops::Range<i32>, days: i64) -> Vec<bson::Document> {
    let owners = ["alpha@example.com", "beta@example.com", "gamma@example.com"];
    ids.map(|id| doc! { "_id": id, "at": seconds_ago(days * 86_400 - i64::from(id)), "owner": owners[id as usize % 3] })
        .collect()
}

const ALPHA: &str = r#"{"owner": "alpha@example.com"}"#;

/// What `evidence` says of each removal.
fn finished(scenario: &Scenario) -> Vec<bool> {
    let report = scenario.report(&["archive", "evidence"]).json();
    report["removals"].as_array().unwrap().iter().map(|removal| removal["finished"].as_bool().unwrap()).collect()
}
