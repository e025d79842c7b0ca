//! `status`, `explain` and `plan` name the same blockers, and they are the ones that stop the deleter.

use serde_json::Value;

use crate::support::*;

#[track_caller]
fn assert_blocked(scenario: &Scenario, word: &str) {
    let explained = scenario.report(&["explain", "--collection", &scenario.namespace("events"), "--id", "0"]).json();
    let shown = [
        scenario.status("events")["blocked_by"].clone(),
        explained["blocked_by"].clone(),
        scenario.report(&["plan"]).json()["managed"][0]["blocked_by"].clone(),
    ];
    let first = |blockers: &Value| blockers[0].as_str().unwrap_or_default().to_owned();
    assert!(first(&shown[0]).contains(word), "no {word:?} in {shown:?}");
    assert!(shown.iter().all(|blockers| first(blockers) == first(&shown[0])), "{shown:?}");
    scenario.run(&["plan"]).expect_stdout("BLOCKED");
    scenario.run_once().expect_stderr(word);
    assert_eq!(scenario.count("events"), 1, "{word}");
}

fn with_one_due(keys: &str) -> Scenario {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..1, 40));
    scenario.manage("events", &format!("delete = true\n{keys}"));
    scenario
}

#[test]
fn every_report_names_what_the_operator_has_stopped() {
    let scenario = with_one_due("");
    scenario.run(&["pause"]).expect_success();
    assert_blocked(&scenario, "paused");
    assert_blocked(&with_one_due("archive = 'none'"), "approve");
    let hour = (DateTime::now().timestamp_millis() / 3_600_000 + 12) % 24;
    let closed = format!("delete_windows = ['{hour:02}:00-{hour:02}:01']\ntime_zone = 'UTC'");
    assert_blocked(&with_one_due(&closed), "delete_windows");
}

#[test]
fn every_report_names_a_fault_before_any_daemon_has_met_it() {
    let scenario = with_one_due("");
    scenario.execute(doc! { "dropIndexes": "events", "index": "at_1" });
    assert_blocked(&scenario, "no usable index");

    assert_blocked(&with_one_due("keep_if_referenced = [{ collection = 'no.such', field = 'a' }]"), "no.such");

    let scenario = with_one_due("");
    let never = scenario.policy("events", "name = 'kept'\nexpiry = 'never'");
    scenario.write_policies(&(scenario.managed_policy("events", "delete = true") + &never));
    assert_blocked(&scenario, "clash");

    let scenario = with_one_due("");
    scenario.take_store_down();
    assert_blocked(&scenario, "archive");
}
