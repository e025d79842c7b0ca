//! Restoring measurements, which have no key to tell what is there already.

use std::time::Duration;

use super::*;

#[test]
fn a_restore_that_was_cut_off_is_finished_by_repeating_it() {
    let scenario = Scenario::new();
    create_series(&scenario, "m");
    // Each measurement has an equal twin, which must come back too.
    let half = measurements(days_ago(60), 1500);
    scenario.insert("m", half.iter().flat_map(|one| [one.clone(), one.clone()]));
    let old = scenario.documents("m");
    scenario.manage("m", "delete = true\nbatch_size = '16KiB'");
    scenario.run_once().expect_success();

    // As after an insert that the server cut short: part of a batch is there, and only one of each twin.
    create_series(&scenario, "back");
    scenario.insert("back", half[700..710].to_vec());
    let (from, into) = (scenario.namespace("m"), scenario.namespace("back"));
    let restore = ["archive", "restore", "--collection", &from, "--into", &into];
    let mut attempt = scenario.spawn(&restore);
    wait_until("the restore has begun", || scenario.count("back") > 10);
    attempt.kill();

    let report = scenario.report(&restore).expect_success().json();
    assert!(report["already_present"].as_u64().unwrap() > 10, "{report}");
    assert_eq!(unordered(&scenario.documents("back")), unordered(&old));
}

#[test]
fn an_archive_is_restored_on_another_server_and_version_without_its_expiry() {
    let mut scenario = Scenario::new();
    let series = doc! { "timeField": "at", "metaField": "source", "granularity": "minutes" };
    scenario.execute(doc! { "create": "m", "timeseries": series, "expireAfterSeconds": 30 * DAY });
    scenario.insert("m", measurements(days_ago(25), 3300));
    scenario.insert("m", [doc! { "at": days_ago(20), "nested": { "b": [1.5, null], "a": 1_i64 << 60 } }]);
    scenario.write_policies(&scenario.ttl_policy("m", ""));
    scenario.run_once().expect_success();
    let old = scenario.documents("m");

    let other = ServerBuilder::standalone().other_version().start();
    scenario.database = other.client().database(scenario.database.name());
    scenario.mongodb_settings = format!("uri = {:?}", other.uri());
    scenario.write_policies(&scenario.ttl_policy("m", ""));
    for _ in 0..2 {
        scenario.run_on("m", &["archive", "restore", "--into", &scenario.namespace("back")]).expect_success();
        assert_eq!(unordered(&scenario.documents("back")), unordered(&old));
    }
    assert_eq!(options(&scenario, "back")["timeseries"]["granularity"], "minutes");
    assert_eq!(expiry(&scenario, "back"), None);
}

#[test]
fn a_restore_waits_for_another_and_for_the_slow_insert_of_one_that_was_killed() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    create_series(&scenario, "m");
    scenario.insert("m", measurements(days_ago(60), 200));
    scenario.manage("m", "delete = true");
    scenario.run_once().expect_success();
    // The longer delay outlasts the lock of the killed restore.
    for (target, seconds, is_killed) in [("twice", 2, false), ("again", 14, true)] {
        let (from, into) = (scenario.namespace("m"), scenario.namespace(target));
        let restore = ["archive", "restore", "--collection", &from, "--into", &into];
        let slow = FailPoint::delay_once(&server, &into, &["insert"], Duration::from_secs(seconds));
        let mut first = scenario.spawn(&restore);
        slow.wait_until_entered();
        if is_killed {
            first.kill();
        }
        scenario.run(&restore).expect_success();
        wait_until("the first restore has ended", || {
            let running = server.admin(doc! { "currentOp": 1, "command.insert": target });
            running.get_array("inprog").unwrap().is_empty() && (is_killed || !first.is_running())
        });
        assert_eq!(scenario.count(target), 200, "{target}");
    }
}
