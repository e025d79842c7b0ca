//! `check`, `plan`, `approve` and `run --once` say what the daemon does, and the trail says what people did.

use serde_json::json;

use super::*;

/// What `plan` and `approve` say would go is what goes.
#[track_caller]
fn expect_to_go(scenario: &Scenario, collection: &str, count: u64) {
    let (exact, before) = (json!({ "count": count, "exact": true }), scenario.count(collection));
    assert_eq!(scenario.report(&["plan"]).json()["managed"][0]["past_retention"], exact);
    assert_eq!(scenario.report(&["approve", "--yes"]).json()["approvals"][0]["documents"], exact);
    scenario.run_once().expect_success();
    assert_eq!(before - scenario.count(collection), count);
}

fn with_claims() -> Scenario {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..87, 40));
    scenario.create_index("claims", doc! { "event": 1 }, doc! {});
    scenario.insert("claims", (0..50).map(|id| doc! { "event": id }));
    let keys = format!("delete = true\narchive = 'none'\n{}", kept_by_claims(&scenario));
    scenario.manage("events", &keys);
    scenario
}

#[test]
fn counts_allow_for_references_and_holds() {
    let scenario = with_claims();
    scenario.hold("case", "events", r#"{"_id": {"$in": [0, 86]}}"#).expect_success();
    expect_to_go(&scenario, "events", 36);
}

#[test]
fn counts_allow_for_buckets_that_stay_whole() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "series", "timeseries": { "timeField": "at", "metaField": "source" } });
    let at = days_ago(40);
    scenario.insert("series", (0..9).map(|n| doc! { "at": at, "source": n % 3, "n": n }));
    scenario.manage("series", "delete = true\narchive = 'none'");
    scenario.hold("case", "series", r#"{"n": 0}"#).expect_success();
    expect_to_go(&scenario, "series", 6);
}

#[test]
fn a_count_that_cannot_allow_for_references_says_that_it_is_a_bound() {
    let scenario = with_claims();
    scenario.execute(doc! { "dropIndexes": "events", "index": "at_1" });
    let due = scenario.report(&["plan"]).json()["managed"][0]["past_retention"].take();
    assert_eq!(due, json!({ "count": 87, "exact": false, "bound": "upper" }));
    scenario.run(&["plan"]).expect_stdout("at most 87");
}

#[test]
fn no_preview_promises_what_the_daemon_refuses() {
    let scenario = Scenario::new();
    for name in ["fs.files", "fs.chunks", "events"] {
        scenario.seed(name, aged_documents(0..3, 40));
    }
    scenario.execute(doc! { "create": "view", "viewOn": "events", "pipeline": [] });
    for (name, keys, word) in [
        ("fs.chunks", "delete = true", "GridFS"),
        ("fs.chunks", "", "GridFS"),
        ("fs.files", "fields = ['at']", "GridFS"),
        ("view", "delete = true", "view"),
        ("fs.chunks", "delete = true\narchive = 'none'", "GridFS"),
    ] {
        scenario.manage(name, keys);
        let work = scenario.report(&["plan"]).json()["managed"][0].take();
        assert!(text(&work["blocked_by"][0]).contains(word) && work["delete"] == false, "{work}");
        assert!(text(&work["description"]).contains("neither exports nor deletes"), "{work}");
        scenario.run_once().expect_code(3).expect_stderr(word);
    }
    scenario.run(&["approve", "--dry-run"]).expect_stdout("GridFS").expect_nowhere("would delete");
    scenario.run(&["check"]).expect_success().expect_stdout("GridFS").expect_nowhere("DELETES");

    let never = scenario.policy("*", "name = 'kept'\nexpiry = 'never'");
    scenario.write_policies(&(scenario.managed_policy("e*", "delete = true") + &never));
    scenario.run(&["check"]).expect_success().expect_stdout("overlap").expect_nowhere("DELETES");
}

#[test]
fn a_single_run_does_not_call_work_that_waits_done() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..6, 40));
    let expect = |result: &str, word: &str| {
        let one = scenario.report(&["run", "--once"]).expect_success().json()["collections"][0].take();
        assert!(one["result"] == result && one["waiting"].to_string().contains(word), "{one}");
    };
    scenario.manage("events", "delete = true\nfields = ['n']\nmax_per_cycle = 3");
    scenario.run_once().expect_success().expect_stdout("waiting").expect_nowhere("done");
    expect("waiting", "approve");
    scenario.approve();
    scenario.run(&["pause"]).expect_success();
    expect("waiting", "paused");
    scenario.run(&["resume"]).expect_success();
    expect("waiting", "max_per_cycle");
    expect("done", "[]");
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn apply_and_restore_go_into_the_trail() {
    let scenario = Scenario::new();
    scenario.insert("events", aged_documents(0..3, 40));
    scenario.manage("events", "delete = true");
    scenario.run(&["apply", "--yes"]).expect_success();
    scenario.run_once().expect_success();
    let into = scenario.namespace("back");
    let restore =
        |flags: &[&str]| scenario.run_on("events", &[&["archive", "restore", "--into", &into], flags].concat());
    restore(&["--dry-run"]).expect_success();
    restore(&["--where", r#"{"_id": {"$in": [1, 4711471147]}}"#]).expect_success();
    assert_eq!(scenario.trail_actions(), ["apply", "restore"]);
    scenario.run(&["trail"]).expect_stdout(&into).expect_nowhere("4711471147");
    scenario.control.drop().run().unwrap();
    restore(&[]).expect_success().expect_stdout("no control database");
    assert!(scenario.trail().is_empty());
}
