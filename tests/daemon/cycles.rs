//! `run`: cycles, signals, outages and logs.

use std::fs;
use std::time::Duration;

use crate::support::*;

const DELETED: &str = "retentiond_deleted_documents_total";
const RELOADED: &str = "retentiond_config_last_reload_successful";
const MONGODB_UP: &str = "retentiond_mongodb_up";

#[test]
fn each_cycle_finds_new_collections_and_new_work() {
    let scenario = Scenario::new();
    scenario.manage("log_*", "delete = true");
    let daemon = scenario.start_daemon();
    for (name, ids) in [("log_a", 0..5), ("log_b", 0..5), ("log_a", 5..10)] {
        let total = f64::from(ids.end);
        scenario.seed(name, aged_documents(ids, 40));
        daemon.wait_for_metric(DELETED, &scenario.labels(name), total);
    }
    assert_eq!(scenario.archive().documents().len(), 15);
    assert_eq!(daemon.terminate().expect_success().stdout, "");
}

#[test]
fn sighup_loads_the_new_policy() {
    let scenario = Scenario::new();
    scenario.seed("first", aged_documents(0..5, 40));
    scenario.seed("second", aged_documents(0..5, 40));
    scenario.manage("first", "delete = true");
    let mut daemon = scenario.start_daemon();
    wait_until("the first policy has run", || scenario.count("first") == 0);

    scenario.manage("second", "delete = true");
    daemon.signal(Signal::SIGHUP);
    wait_until("the second policy has run", || scenario.count("second") == 0);
    assert_eq!(daemon.metric(RELOADED, &[]), Some(1.0));

    scenario.insert("first", aged_documents(5..10, 40));
    for id in 5..7 {
        scenario.insert("second", aged_documents(id..id + 1, 40));
        wait_until("another cycle has run", || scenario.count("second") == 0);
    }
    assert_eq!(scenario.count("first"), 5, "the old policy is still at work");
}

#[test]
fn a_bad_file_keeps_the_old_policy_and_sets_the_metric() {
    let scenario = Scenario::new();
    scenario.manage("events", "delete = true");
    let mut daemon = scenario.start_daemon();
    daemon.wait_for_metric(RELOADED, &[], 1.0);

    scenario.manage("events", "delete = true\nretain = 90");
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_metric(RELOADED, &[], 0.0);
    daemon.wait_for_log("retentiond.toml:");
    scenario.seed("events", [aged_documents(0..5, 40), aged_documents(5..7, 1)].concat());
    daemon.wait_for_metric(DELETED, &scenario.labels("events"), 5.0);
    assert_eq!(scenario.count("events"), 2);

    scenario.manage("events", "delete = true");
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_metric(RELOADED, &[], 1.0);
}

#[test]
fn a_bad_file_at_start_is_fatal() {
    let scenario = Scenario::new();
    fs::write(scenario.config_path(), "[mongodb").unwrap();
    scenario.run(&["run"]).expect_code(2).expect_stderr("retentiond.toml:1:");
}

#[test]
fn sigterm_in_a_backlog_stops_at_a_safe_point() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let mut scenario = Scenario::on(&server);
    let seeded = scenario.seed("events", aged_documents(0..5000, 40));
    // Longer than the test waits, so the run below finishes only if the daemon gave its lease back.
    scenario.set_daemon("lease", "300s");
    scenario.manage("events", "delete = true\nbatch_size = '16KiB'");
    let namespace = scenario.namespace("events");
    let slow = FailPoint::delay(&server, &namespace, &["delete"], Duration::from_secs(1));
    let daemon = scenario.start_daemon();
    slow.wait_until_entered();
    daemon.terminate().expect_success();
    slow.release();

    let left = scenario.count("events");
    assert!(left > 0, "it finished the backlog instead of stopping");
    assert_eq!(scenario.deleted_by_receipts("events"), 5000 - left as i64);
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.archive().documents(), &seeded);
}

#[test]
fn it_starts_and_stays_up_while_mongodb_is_down_and_reconnects() {
    let server = ServerBuilder::replica_set().start();
    let mut scenario = Scenario::on(&server);
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.mongodb_settings = format!("uri = '{}?serverSelectionTimeoutMS=1000'", server.uri());
    scenario.manage("events", "delete = true");
    server.stop();
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric(MONGODB_UP, &[], 0.0);
    assert_eq!((daemon.get("/healthz").status, daemon.get("/readyz").status), (200, 503));

    server.restart();
    daemon.wait_for_metric(DELETED, &scenario.labels("events"), 5.0);
    daemon.wait_for_metric(MONGODB_UP, &[], 1.0);

    server.kill();
    daemon.wait_for_metric(MONGODB_UP, &[], 0.0);
    server.restart();
    scenario.insert("events", aged_documents(5..10, 40));
    daemon.wait_for_metric(DELETED, &scenario.labels("events"), 10.0);

    server.kill();
    daemon.terminate().expect_success();
}

#[test]
fn a_stuck_or_broken_collection_holds_up_no_other() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.insert("a_unindexed", aged_documents(0..5, 40));
    scenario.seed("b_stuck", aged_documents(0..5, 40));
    scenario.seed("c_healthy", aged_documents(0..1, 40));
    scenario.manage("*", "delete = true");
    let reads = ["find", "aggregate", "count"];
    let stuck = FailPoint::delay(&server, &scenario.namespace("b_stuck"), &reads, PATIENCE * 2);
    let _daemon = scenario.start_daemon();
    stuck.wait_until_entered();

    let mut cycles = 0;
    wait_until("the healthy collection has had six cycles", || {
        if scenario.count("c_healthy") == 0 {
            cycles += 1;
            scenario.insert("c_healthy", aged_documents(cycles..cycles + 1, 40));
        }
        cycles == 6
    });
}

#[test]
fn a_long_backlog_does_not_starve_the_audit() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.seed("events", aged_documents(0..10_000, 40));
    scenario.manage("events", "delete = true\nbatch_size = '4KiB'");
    let namespace = scenario.namespace("events");
    let slow = FailPoint::delay(&server, &namespace, &["delete"], Duration::from_secs(2));
    let daemon = scenario.start_daemon();
    slow.wait_until_entered();
    for undated in [1.0, 2.0] {
        scenario.insert("events", [doc! { "at": "yesterday" }]);
        daemon.wait_for_metric("retentiond_never_expiring_documents", &scenario.labels("events"), undated);
    }
    assert!(scenario.count("events") > 100, "the backlog was over");
}

#[test]
fn json_logs_are_one_object_to_a_line() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.set_daemon("log_format", "json");
    scenario.manage("events", "delete = true");
    let mut daemon = scenario.start_daemon();
    daemon.wait_for_log(&scenario.namespace("events"));
    scenario.manage("events", "retain = 90");
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_metric(RELOADED, &[], 0.0);
    for line in daemon.terminate().expect_success().stderr.lines() {
        let entry: serde_json::Value = serde_json::from_str(line).expect(line);
        assert!(entry["level"].is_string(), "{line}");
    }
}

#[test]
fn text_logs_name_the_collection_and_have_no_colour_off_a_terminal() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success().expect_stderr(&scenario.namespace("events")).expect_nowhere("\u{1b}[");
}

#[test]
fn an_early_export_and_deletion_do_not_wait_for_each_others_batches() {
    let scenario = Scenario::new();
    scenario.seed("events", [aged_documents(0..1, 40), aged_documents(1..2, 10)].concat());
    scenario.manage("events", "delete = true\nexport_after = '1d'\nbatch_age = '1h'");
    let _daemon = scenario.start_daemon();
    wait_until("the young document is exported", || scenario.archive().documents().len() == 2);

    let busy = Scenario::new();
    busy.seed("events", aged_documents(0..1, 10));
    busy.manage("events", "delete = true\nexport_after = '1d'\nbatch_age = '1h'");
    busy.run_once().expect_success();
    busy.insert("events", aged_documents(1..2, 40));
    let _daemon = busy.start_daemon();
    wait_until("the old document is deleted", || busy.count("events") == 1);
}
