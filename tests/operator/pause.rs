//! The stop switch, and what `status` says.

use std::time::Duration;

use crate::support::*;

fn two_collections() -> Scenario {
    let scenario = Scenario::new();
    for name in ["log_a", "log_b"] {
        scenario.seed(name, aged_documents(0..5, 40));
    }
    scenario.manage("log_*", "delete = true\nname = 'logs'");
    scenario
}

fn left_after_a_run(scenario: &Scenario) -> [u64; 2] {
    scenario.run_once().expect_success();
    ["log_a", "log_b"].map(|name| scenario.count(name))
}

#[test]
fn a_pause_stops_deletion_but_not_export_and_leaves_a_trail() {
    let scenario = two_collections();
    scenario.run(&["pause", "--reason", "a migration"]).expect_success();
    assert_eq!(left_after_a_run(&scenario), [5, 5]);
    assert_eq!(scenario.archive().documents().len(), 10);
    scenario.expect_blocker("log_a", "a migration");

    scenario.run(&["resume"]).expect_success();
    assert_eq!(left_after_a_run(&scenario), [0, 0]);
    assert_eq!(scenario.archive().documents().len(), 10);
    assert_eq!(scenario.trail_actions(), ["pause", "resume"]);
}

#[test]
fn one_collection_can_be_paused_alone() {
    let scenario = two_collections();
    scenario.run_on("log_a", &["pause"]).expect_success();
    assert_eq!(left_after_a_run(&scenario), [5, 0]);
    scenario.run_on("log_a", &["resume"]).expect_success();
    assert_eq!(left_after_a_run(&scenario), [0, 0]);
}

#[test]
fn resuming_one_collection_does_not_lift_a_pause_of_all() {
    let scenario = two_collections();
    scenario.run(&["pause"]).expect_success();
    scenario.run_on("log_a", &["resume"]);
    assert_eq!(left_after_a_run(&scenario), [5, 5]);
}

#[test]
fn nothing_is_deleted_once_pause_has_returned() {
    for server in [ServerBuilder::replica_set(), ServerBuilder::standalone()] {
        let server = server.test_commands().start();
        let scenario = Scenario::on(&server);
        scenario.seed("events", aged_documents(0..4000, 40));
        scenario.manage("events", "delete = true\nbatch_size = '16KiB'");
        let slow = FailPoint::delay(&server, &scenario.namespace("events"), &["delete"], Duration::from_millis(1500));
        let mut run = scenario.spawn(&["run", "--once"]);
        slow.wait_until_entered();
        scenario.run(&["pause"]).expect_success();
        let left = scenario.count("events");
        assert!(left > 2000, "the run was nearly over");
        slow.release();
        run.wait().expect_success();
        assert_eq!(scenario.count("events"), left);
    }
}

#[test]
fn status_says_how_far_each_collection_is_and_writes_nothing() {
    let scenario = two_collections();
    assert!(scenario.status("log_a")["exported_through"].is_null());
    assert_eq!(scenario.control.list_collection_names().run().unwrap(), [""; 0]);

    scenario.manage("log_*", "name = 'logs'");
    scenario.run_once().expect_success();
    assert!(scenario.status("log_a")["oldest_due"].is_string());
    scenario.manage("log_*", "name = 'logs'\ndelete = true");
    scenario.run_once().expect_success();
    let status = scenario.status("log_a");
    assert_eq!([&status["policy"], &status["expiry"]], ["logs", "managed"]);
    assert_eq!(status["deleted"], 5);
    assert!(status["oldest_due"].is_null(), "{status}");
    let through = DateTime::parse_rfc3339_str(status["exported_through"].as_str().unwrap()).unwrap();
    assert!(days_ago(41) < through && through < days_ago(29), "{status}");
    assert!(status["lease_holder"].is_null() && status["last_error"].is_null(), "{status}");
    assert_eq!(scenario.blockers("log_a"), [""; 0]);
    scenario.run(&["status"]).expect_success().expect_stdout(&scenario.namespace("log_b"));
}

#[test]
fn a_pause_that_covers_no_collection_does_not_succeed() {
    let scenario = two_collections();
    for command in ["pause", "resume"] {
        scenario.run_on("log_*", &[command]).expect_code(2).expect_stderr("no pattern");
    }
    scenario.run_on("lag_a", &["pause"]).expect_code(3).expect_stderr(".log_a\"?").expect_nowhere("Deletion is paused");
    assert_eq!(scenario.trail_actions(), ["pause"]);
    scenario.run_on("lag_a", &["resume"]).expect_success().expect_stdout("is lifted");
    scenario.run_on("lag_a", &["resume"]).expect_success().expect_stdout("no pause");

    scenario.seed("log_*", aged_documents(0..5, 40));
    scenario.run_on("log_*", &["pause"]).expect_success();
    scenario.collection("log_*").drop().run().unwrap();
    scenario.run_on("log_*", &["resume"]).expect_success().expect_stdout("is lifted");
}
