//! A three-member replica set: a secondary that stalls or dies, and a primary that steps down.

use std::time::Duration;

use crate::support::*;

/// Stops the member's replication, and writes until it is so far behind.
fn stall(scenario: &Scenario, secondary: &Server, seconds: i64) {
    secondary.admin(doc! { "fsync": 1, "lock": true });
    let stalled = DateTime::now();
    wait_until("the secondary is behind", || {
        let is_behind = seconds_ago(seconds) > stalled;
        scenario.insert("traffic", [doc! {}]);
        is_behind
    });
}

#[test]
fn a_stalled_secondary_stops_deletion_by_default_and_a_dead_one_does_not() {
    let set = ReplicaSet::of_three();
    let mut scenario = Scenario::on(&set);
    let seeded = scenario.seed("events", aged_documents(0..50, 40));
    scenario.seed("unguarded", aged_documents(0..5, 40));
    let secondary = set.secondary();
    stall(&scenario, secondary, 12);

    scenario.set_daemon("max_replication_lag", "off");
    scenario.manage("unguarded", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("unguarded"), 0);

    scenario.daemon_settings.remove("max_replication_lag");
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_code(3).expect_stderr("lag");
    scenario.expect_blocker("events", "lag");
    let daemon = scenario.start_daemon();
    scenario.wait_for_turn("events");
    assert_eq!(scenario.count("events"), 50);

    secondary.admin(doc! { "fsyncUnlock": 1 });
    wait_until("deletion goes on", || scenario.count("events") == 0);
    assert_same_documents(&scenario.archive_of("events").documents(), &seeded);
    daemon.terminate().expect_success();

    stall(&scenario, secondary, 3);
    secondary.kill();
    scenario.insert("events", aged_documents(50..60, 40));
    scenario.set_daemon("max_replication_lag", "1s");
    scenario.manage("events", "delete = true");
    let _daemon = scenario.start_daemon();
    wait_until("the dead member is ignored", || scenario.count("events") == 0);
}

#[test]
fn a_primary_that_steps_down_in_mid_delete_loses_nothing() {
    let set = ReplicaSet::of_three();
    let scenario = Scenario::on(&set);
    let seeded = scenario.seed("events", aged_documents(0..6000, 40));
    scenario.insert("events", aged_documents(6000..6010, 1));
    let young = scenario.matching("events", doc! { "_id": { "$gte": 6000 } });
    scenario.manage("events", "delete = true\nbatch_size = '16KiB'\nmax_rate = 1500");
    let slow = FailPoint::delay(set.primary(), &scenario.namespace("events"), &["delete"], Duration::from_secs(1));
    let mut daemon = scenario.start_daemon();
    slow.wait_until_entered();
    set.fail_over();
    slow.release();

    // The second time it comes at no chosen point, and may meet a commit.
    let before = scenario.count("events");
    wait_until("deletion goes on under the new primary", || scenario.count("events") < before);
    set.fail_over();
    wait_until("the backlog is gone", || scenario.count("events") <= 10);
    assert!(daemon.process.is_running());
    assert_same_documents(&scenario.documents("events"), &young);
    assert_same_documents(&scenario.archive().documents(), &seeded);
    assert_eq!(scenario.deleted_by_receipts("events"), 6000);
    scenario.run(&["archive", "verify"]).expect_success();
}
