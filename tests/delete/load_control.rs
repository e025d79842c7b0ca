//! Rate, budget and time windows. Replication lag is in `failover`.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp, ZonedDateTime, tz::TimeZone};

use crate::support::*;

fn backlog(count: i32, keys: &str) -> Scenario {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..count, 40));
    scenario.manage("events", &format!("delete = true\n{keys}"));
    scenario
}

/// The time in Tokyo, which keeps no summer time, so many hours from now.
fn in_tokyo(hours: i64) -> ZonedDateTime {
    (Timestamp::now() + SignedDuration::from_hours(hours)).to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(9)))
}

fn between(from_hours: i64, to_hours: i64) -> String {
    format!("{}-{}", in_tokyo(from_hours).strftime("%H:%M"), in_tokyo(to_hours).strftime("%H:%M"))
}

fn is_open(windows: &[&str], zone: &str) -> bool {
    let scenario = backlog(5, &format!("delete_windows = {windows:?}\ntime_zone = '{zone}'"));
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().documents().len(), 5);
    let is_open = scenario.count("events") == 0;
    assert_eq!(scenario.blockers("events").iter().any(|text| text.contains("window")), !is_open);
    is_open
}

#[test]
fn max_rate_spreads_deletion_over_time() {
    let scenario = backlog(400, "max_rate = 100");
    let started = Instant::now();
    scenario.run_once().expect_success();
    // Only a lower bound, which a loaded machine cannot break. The first second's share may go at once.
    assert!(started.elapsed() >= Duration::from_secs(3), "{:?}", started.elapsed());
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn max_per_cycle_leaves_the_rest_for_later_cycles() {
    let scenario = backlog(250, "max_per_cycle = 100");
    let seeded = scenario.documents("events");
    for left in [150, 50, 0] {
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("events"), left);
    }
    assert_same_documents(&scenario.archive().documents(), &seeded);
}

#[test]
fn the_daemon_spends_one_budget_in_each_interval() {
    let mut scenario = backlog(250, "");
    scenario.set_daemon("interval", "1h");
    scenario.manage("events", "delete = true\nmax_per_cycle = 100");
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric("retentiond_deleted_documents_total", &scenario.labels("events"), 100.0);
    wait_until("the turn is over", || scenario.status("events")["lease_holder"].is_null());
    daemon.terminate().expect_success();
    assert_eq!(scenario.count("events"), 150);
}

#[test]
fn a_one_off_run_that_is_stopped_does_not_claim_to_be_done() {
    let scenario = backlog(400, "max_rate = 5");
    let mut run = scenario.spawn(&["run", "--once"]);
    wait_until("deletion has begun", || scenario.count("events") < 400);
    run.signal(Signal::SIGTERM);
    run.wait().expect_code(3).expect_stderr("a signal stopped it").expect_stdout("failed");
}

#[test]
fn documents_that_wait_for_a_window_are_not_overdue() {
    let scenario = Scenario::new();
    scenario.seed("events", [doc! { "at": days_ago(33) }]);
    for (window, is_overdue) in [("Mon 01:00-02:00", false), ("01:00-02:00", true)] {
        scenario.manage("events", &format!("delete = true\ndelete_windows = ['{window}']\ntime_zone = 'UTC'"));
        assert_eq!(scenario.has_finding("events", "overdue"), is_overdue, "{window}");
    }
}

#[test]
fn a_window_is_read_in_its_time_zone() {
    assert!(is_open(&[&between(-1, 1)], "Asia/Tokyo"));
    assert!(!is_open(&[&between(-1, 1)], "UTC"));
}

#[test]
fn a_window_can_span_midnight_and_any_of_several_will_do() {
    assert!(!is_open(&[&between(1, -1)], "Asia/Tokyo"));
    assert!(is_open(&[&between(2, 3), &between(-1, -2)], "Asia/Tokyo"));
}

#[test]
fn a_window_can_name_days() {
    let days = |from: i64, to: i64| {
        format!("{}-{} 00:00-24:00", in_tokyo(from * 24).strftime("%a"), in_tokyo(to * 24).strftime("%a"))
    };
    assert!(is_open(&[&days(-1, 1)], "Asia/Tokyo"));
    assert!(!is_open(&[&days(2, 5)], "Asia/Tokyo"));
}

#[test]
fn bad_or_contradictory_settings_are_refused() {
    let scenario = Scenario::new();
    let managed = |keys| scenario.managed_policy("events", &format!("delete = true\n{keys}"));
    let ttl = |keys| scenario.ttl_policy("events", keys);
    for (policy, named) in [
        (managed("max_rate = 0"), "max_rate"),
        (managed("max_per_cycle = -1"), "max_per_cycle"),
        (managed("delete_windows = ['22:00-06:00']"), "time_zone"),
        (managed("delete_windows = ['22:00-25:00']\ntime_zone = 'UTC'"), "delete_windows"),
        (managed("delete_windows = ['22:00-06:00']\ntime_zone = 'Europe/Atlantis'"), "time_zone"),
        (managed("fields = ['$a']"), "fields"),
        (ttl("export_after = '31d'"), "export_after"),
        (ttl("export_after = '1d'\nexport_before = '1d'"), "export_"),
        (ttl("keep_if_referenced = [{ collection = 'shop.orders', field = 'a' }]"), "keep_if_referenced"),
    ] {
        scenario.write_policies(&policy);
        scenario.run(&["check"]).expect_code(2).expect_stderr(named);
    }
}
