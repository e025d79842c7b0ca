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

/// Archived as `events`, and now `orders` with a policy that names nothing else.
fn renamed() -> Scenario {
    let scenario = archived(YEAR);
    scenario.rename("events", "orders");
    scenario.manage("orders", YEAR);
    scenario
}

#[test]
fn batches_under_a_former_name_go_by_the_approval_pauses_and_holds_of_the_present_one() {
    let scenario = renamed();
    assert_eq!((left(&scenario).len(), severity(&scenario)), (6, "error".into()));
    scenario.run_on("orders", &["approve", "--yes"]).expect_stdout("3 documents").expect_stdout("its former name");
    scenario.run_on("orders", &["pause"]).expect_success();
    assert_eq!((left(&scenario).len(), severity(&scenario)), (6, "warning".into()));
    scenario.run_on("orders", &["archive", "prune", "--yes"]).expect_code(3);
    scenario.run_on("orders", &["resume"]).expect_success();
    scenario.hold("case", "orders", ALPHA).expect_success();
    assert_eq!(left(&scenario), [0, 3, 4, 5]);

    scenario.manage("orders", "delete = true");
    scenario.release_hold("case").expect_success();
    scenario.run_on("orders", &["archive", "prune"]).expect_success().expect_stdout("sets no `archive_retain`");
    left(&scenario);
    scenario.manage("orders", YEAR);
    assert_eq!(left(&scenario), [0, 3, 4, 5]);
    scenario.run_on("evnts", &["archive", "prune", "--yes"]).expect_code(3).expect_stderr("no archive holds");
    scenario.run_on("orders", &["archive", "prune", "--yes"]).expect_success().expect_nowhere("is not pruned");
    assert_eq!((left(&scenario), severity(&scenario)), (vec![3, 4, 5], Value::Null));
}

#[test]
fn a_hold_on_the_present_name_covers_the_former_one_after_a_drop() {
    for (pattern, is_created_again) in [("orders", false), ("orders", true), ("*", false)] {
        let scenario = renamed();
        scenario.manage(pattern, YEAR);
        scenario.insert("orders", owned(6..7, 100));
        left(&scenario);
        scenario.approve();
        scenario.collection("orders").drop().run().unwrap();
        if is_created_again {
            scenario.seed("orders", owned(9..10, 1));
        }
        scenario.hold("case", "orders", ALPHA).expect_success();
        scenario.run_once();
        scenario.run(&["archive", "prune", "--yes"]).expect_success();
        assert_eq!(ids(&scenario.archive().documents()), [0, 3, 4, 5, 6]);
        for name in ["orders", "events"] {
            scenario.run_on(name, &["archive", "erase", "--where", ALPHA, "--yes", "--force"]).expect_code(3);
        }
        assert_eq!(ids(&scenario.archive().documents()), [0, 3, 4, 5, 6]);
    }
}

#[test]
fn a_former_name_that_another_policy_claims_is_kept_and_reported() {
    let scenario = renamed();
    let other = scenario.policy("events", "name = 'other'\nexpiry = 'never'");
    scenario.write_policies(&(scenario.managed_policy("orders", YEAR) + &other));
    left(&scenario);
    scenario.approve();
    assert_eq!((left(&scenario).len(), severity(&scenario)), (6, "warning".into()));
    scenario.manage("orders", YEAR);
    scenario.approve();
    assert_eq!(left(&scenario), [3, 4, 5]);
}

#[test]
fn a_former_name_that_another_collection_had_is_kept_until_a_policy_covers_it() {
    let scenario = archived(YEAR);
    scenario.collection("events").drop().run().unwrap();
    scenario.seed("events", owned(6..7, 600));
    left(&scenario);
    scenario.rename("events", "orders");
    scenario.manage("orders", YEAR);
    left(&scenario);
    scenario.approve();
    assert_eq!((left(&scenario).len(), severity(&scenario)), (7, "warning".into()));
    scenario.run_on("orders", &["archive", "prune", "--yes"]).expect_stdout("no policy for this archive");

    let both = ["orders", "events"].map(|name| scenario.namespace(name));
    scenario.manage("orders", &format!("{YEAR}\ncollections = {both:?}"));
    scenario.approve();
    assert_eq!(left(&scenario), [3, 4, 5]);
    assert_eq!(scenario.findings("events"), [""; 0]);
    scenario.run(&["plan"]).expect_nowhere("matches no collection");
}

#[test]
fn batches_in_a_former_archive_are_reported_and_go_once_approved() {
    let scenario = archived(YEAR);
    let warm = scenario.folder().join("warm");
    fs::create_dir(&warm).unwrap();
    let policy = scenario.managed_policy("events", &format!("{YEAR}\narchive = 'warm'"));
    scenario.write_policies(&format!("[archives.warm]\nurl = {warm:?}\n{policy}"));
    assert_eq!((left(&scenario).len(), severity(&scenario)), (6, "error".into()));
    scenario.run(&["approve", "--yes"]).expect_stdout("3 documents").expect_stdout("from `warm`");
    assert_eq!((left(&scenario), severity(&scenario)), (vec![3, 4, 5], Value::Null));
    scenario.run(&["archive", "evidence"]).expect_success();
}

#[test]
fn status_shows_a_prune_that_failed_until_one_succeeds() {
    let scenario = archived(YEAR);
    scenario.approve();
    let obstacle = scenario.archive_of("events").root().join("_removals");
    fs::write(&obstacle, "").unwrap();
    scenario.run_once().expect_code(3);
    scenario.run(&["status"]).expect_stdout("events: pruning `cold` failed");
    fs::remove_file(obstacle).unwrap();
    assert_eq!(left(&scenario), [3, 4, 5]);
    assert_eq!(scenario.report(&["status"]).json()["prune_errors"], serde_json::json!([]));
}
