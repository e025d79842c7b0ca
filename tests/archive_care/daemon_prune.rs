//! The daemon prunes by `archive_retain`, once that is approved.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::*;

const YEAR: &str = "archive_retain = '365d'\ndelete = true";

fn seed(scenario: &Scenario, collection: &str) {
    scenario.seed(collection, [owned(0..1, 500), owned(1..3, 420), owned(3..6, 100)].concat());
}

fn archived(keys: &str) -> Scenario {
    let scenario = Scenario::new();
    seed(&scenario, "events");
    scenario.manage("events", keys);
    scenario.run_once().expect_success();
    scenario
}

/// The `_id`s in the archive after one more cycle.
#[track_caller]
fn left(scenario: &Scenario) -> Vec<i32> {
    scenario.run_once().expect_success();
    ids(&scenario.archive().documents())
}

#[track_caller]
fn severity(scenario: &Scenario) -> Value {
    scenario.finding("events", "archive-overdue").map_or(Value::Null, |finding| finding["severity"].clone())
}

#[test]
fn a_new_value_waits_for_approval_and_deletion_does_not() {
    let scenario = archived(YEAR);
    assert_eq!((scenario.count("events"), left(&scenario).len()), (0, 6));
    assert_eq!(severity(&scenario), "error");
    let cycle = scenario.report(&["run", "--once"]).expect_success().json();
    assert_eq!(cycle["collections"][0]["result"], "waiting");
    scenario.run(&["approve", "--dry-run"]).expect_stdout("would prune 2 batches, 3 documents");
    scenario.approve();
    assert_eq!(severity(&scenario), "warning");
    assert_eq!(scenario.report(&["run", "--once"]).expect_success().json()["collections"][0]["pruned"], 3);
    assert_eq!(ids(&scenario.archive().documents()), [3, 4, 5]);
    assert_eq!(severity(&scenario), Value::Null);
    assert_eq!(scenario.trail_actions(), ["approve", "prune"]);
    scenario.run(&["archive", "verify"]).expect_success();
    scenario.run(&["archive", "evidence"]).expect_success();
}

#[test]
fn a_longer_value_needs_no_approval_and_going_back_does() {
    let scenario = archived(YEAR);
    scenario.approve();
    scenario.manage("events", "name = 'renamed'\narchive_retain = '450d'\ndelete = true");
    assert_eq!(left(&scenario), [1, 2, 3, 4, 5]);
    scenario.write_policies("");
    left(&scenario);
    scenario.manage("events", YEAR);
    assert_eq!(left(&scenario), [1, 2, 3, 4, 5]);
    scenario.run(&["approve", "--yes"]).expect_stdout("365d in place of 450d");
    assert_eq!(left(&scenario), [3, 4, 5]);
}

#[test]
fn the_copies_of_a_policy_that_kept_them_for_good_wait_when_it_goes() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(0..2, 500));
    let policy = |name: &str, keys: &str| {
        let filter = format!(r#"filter = '{{"owner": "{name}@example.com"}}'"#);
        scenario.managed_policy("events", &format!("name = '{name}'\n{filter}\n{keys}"))
    };
    scenario.write_policies(&(policy("alpha", "archive_retain = '365d'") + &policy("beta", "")));
    scenario.approve();
    assert_eq!(left(&scenario), [1]);
    assert_eq!(severity(&scenario), Value::Null);
    scenario.write_policies(&policy("alpha", "archive_retain = '365d'"));
    assert_eq!(left(&scenario), [1]);
    assert_eq!(severity(&scenario), "error");
    scenario.approve();
    assert!(left(&scenario).is_empty());
}

#[test]
fn another_time_field_or_archive_waits() {
    let mut scenario = archived(YEAR);
    scenario.approve();
    scenario.create_index("events", doc! { "made": 1 }, doc! {});
    scenario.manage("events", "archive_retain = '365d'\ntime_field = 'made'");
    assert_eq!(left(&scenario).len(), 6);
    let moved = scenario.folder().join("moved");
    fs::rename(scenario.archive().root(), &moved).unwrap();
    scenario.archive_settings = format!("url = {moved:?}");
    scenario.manage("events", YEAR);
    scenario.run_once().expect_success();
    assert_eq!((Archive::at(moved).documents().len(), severity(&scenario)), (6, "error".into()));
}

#[test]
fn a_pattern_reaches_collections_that_were_dropped_or_appear_later() {
    let scenario = Scenario::new();
    seed(&scenario, "events");
    scenario.manage("*", YEAR);
    scenario.run_once().expect_success();
    scenario.collection("events").drop().run().unwrap();
    assert_eq!(severity(&scenario), "error");
    scenario.approve();
    seed(&scenario, "later");
    assert_eq!(left(&scenario), [3, 3, 4, 4, 5, 5]);
}

#[test]
fn a_pause_or_a_hold_keeps_batches_and_a_held_one_is_read_once() {
    let scenario = archived(YEAR);
    scenario.approve();
    hold(&scenario, ALPHA);
    scenario.run(&["pause"]).expect_success();
    assert_eq!((left(&scenario).len(), severity(&scenario)), (6, "warning".into()));
    scenario.run(&["resume"]).expect_success();
    assert_eq!((left(&scenario), severity(&scenario)), (vec![0, 3, 4, 5], "info".into()));
    // Each reading is stored with its time.
    let reading = || scenario.control.collection::<bson::Document>("batch_readings").find_one(doc! {}).run().unwrap();
    let first = reading().expect("the held batch was read");
    scenario.run_once().expect_success();
    assert_eq!(reading(), Some(first));
    scenario.release_hold("case").expect_success();
    assert_eq!((left(&scenario), reading()), (vec![3, 4, 5], None));
}

#[test]
fn nothing_is_pruned_while_a_hold_is_lost() {
    let scenario = archived(YEAR);
    scenario.approve();
    hold(&scenario, ALPHA);
    scenario.control.collection::<bson::Document>("holds").drop().run().unwrap();
    scenario.run_once().expect_code(3);
    assert_eq!((scenario.archive().documents().len(), severity(&scenario)), (6, "error".into()));
}

#[test]
fn a_running_daemon_keeps_an_approval_that_came_before_its_reload() {
    let scenario = archived("delete = true");
    let mut daemon = scenario.start_daemon();
    scenario.manage("events", YEAR);
    scenario.approve();
    scenario.wait_for_turn("events");
    assert_eq!(scenario.archive().data_files().len(), 3);
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_log("pruned");
    assert_eq!(ids(&scenario.archive().documents()), [3, 4, 5]);
}

#[test]
fn an_export_ahead_of_ttl_is_pruned_in_slices() {
    let scenario = Scenario::new();
    scenario.seed("events", (0..25).flat_map(|id| owned(id..id + 1, 400 + 31 * i64::from(id))));
    scenario.manage("events", "");
    assert_eq!(left(&scenario).len(), 25);
    scenario.write_policies(&scenario.ttl_policy("events", "archive_retain = '365d'"));
    scenario.approve();
    assert!(left(&scenario).is_empty());
    assert_eq!(scenario.trail_actions(), ["approve", "prune", "prune"]);
}

#[test]
fn batches_under_a_former_name_are_reported_until_a_policy_covers_it() {
    let scenario = archived(YEAR);
    scenario.rename("events", "orders");
    assert!(scenario.has_finding("events", "policy-unmatched"));
    scenario.manage("orders", YEAR);
    scenario.approve();
    assert_eq!(left(&scenario).len(), 6);
    assert_eq!(severity(&scenario), "error");
    for name in ["events", "orders"] {
        scenario
            .run_on(name, &["archive", "prune", "--yes"])
            .expect_success()
            .expect_stdout("no policy for this archive");
    }
    scenario.run_on("evnts", &["archive", "prune", "--yes"]).expect_code(3).expect_stderr("no archive holds");

    let fix = || scenario.finding("events", "archive-overdue").unwrap()["fix"].to_string();
    scenario.create_index("events", doc! { "at": 1 }, doc! {});
    assert!(fix().contains("Another collection"));
    scenario.collection("events").drop().run().unwrap();
    assert!(fix().contains("To prune them"));

    let both = ["orders", "events"].map(|name| scenario.namespace(name));
    scenario.manage("orders", &format!("{YEAR}\ncollections = {both:?}"));
    scenario.approve();
    assert_eq!(left(&scenario), [3, 4, 5]);
    assert_eq!(scenario.findings("events"), [""; 0]);
    scenario.run(&["plan"]).expect_nowhere("matches no collection");

    scenario.manage("orders", "delete = true");
    scenario.run_on("orders", &["archive", "prune"]).expect_success().expect_stdout("sets no `archive_retain`");
}
