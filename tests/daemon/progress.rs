//! The backlog, the time to drain, and the state of each row on the pages.

use std::{io::Read, sync::LazyLock};

use serde_json::Value;

use crate::support::*;

const DRAIN: &str = "retentiond_drain_seconds";

/// The rows follow the audit, which the other tests' databases and load would hold up.
static QUIET: LazyLock<Server> = LazyLock::new(|| ServerBuilder::replica_set().start());

/// Far more than `count_limit`, and than goes in any test.
fn draining(keys: &str) -> Scenario {
    let scenario = Scenario::on(&*QUIET);
    let old = (0..6000).map(|id| doc! { "_id": id, "at": seconds_ago(40 * DAY - i64::from(id)), "odd": id % 2 });
    scenario.seed("events", old.chain(aged_documents(6000..9000, 1)));
    let policy = scenario.managed_policy("events", &format!("delete = true\nmax_rate = 10\n{keys}"));
    scenario.write_policies(&format!("[audit]\ncount_limit = 100\n{policy}"));
    scenario
}

fn while_draining(scenario: &Scenario) -> Value {
    wait_for("some have gone", || {
        Some(scenario.status("events")).filter(|row| row["deleted"].as_u64() > Some(60) && row["state"] == "draining")
    })
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap() / expected - 1.0).abs() < 0.15, "{found} for {expected}");
}

#[test]
fn a_backlog_above_the_count_limit_has_its_size_and_a_time_only_while_it_moves() {
    let scenario = draining("");
    let before = scenario.status("events");
    assert_near(&before["backlog"], 6000.0);
    assert_eq!((&before["drain_seconds"], &before["state"]), (&Value::Null, &"idle".into()));
    let (daemon, labels) = (scenario.start_daemon(), scenario.labels("events"));
    let row = while_draining(&scenario);
    assert_near(
        &row["drain_seconds"],
        row["backlog"].as_f64().unwrap() / row["documents_per_second"].as_f64().unwrap(),
    );
    wait_until("the metric has it", || daemon.metric(DRAIN, &labels).is_some());
    assert_near(
        &daemon.metric("retentiond_backlog_documents", &labels).into(),
        scenario.count("events") as f64 - 3000.0,
    );
    scenario.run(&["status"]).expect_stdout("gone in about").expect_stdout("of full speed");

    scenario.run(&["pause", "--reason", "test"]).expect_success();
    daemon.wait_for_log("deletion waits");
    let paused = scenario.status("events");
    assert_eq!((&paused["drain_seconds"], &paused["state"]), (&Value::Null, &"paused".into()));
    wait_until("the metric is gone", || daemon.metric(DRAIN, &labels).is_none());
    assert!(!daemon.log().contains("work stopped"), "{}", daemon.log());
}

#[test]
fn a_small_drain_goes_on_after_a_restart_and_has_no_time_while_no_daemon_runs() {
    let scenario = Scenario::on(&*QUIET);
    scenario.seed("events", (0..2000).map(|id| doc! { "_id": id, "at": seconds_ago(40 * DAY - i64::from(id)) }));
    scenario.manage("events", "delete = true\nmax_rate = 10\nbatch_age = '1h'");
    let daemon = scenario.start_daemon();
    wait_until("some have gone", || scenario.count("events") < 1990);
    wait_until("it is on record", || scenario.report(&["status"]).json()["daemons"][0].is_object());
    // Only a daemon that knows of its record takes it away.
    wait_until("it shows a time", || daemon.metric(DRAIN, &scenario.labels("events")).is_some());
    daemon.terminate().expect_success();
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(scenario.status("events")["drain_seconds"], Value::Null);
    scenario.run(&["status"]).expect_stdout("No daemon is running");

    scenario.manage("events", "delete = true\nbatch_age = '1h'");
    let _daemon = scenario.start_daemon();
    wait_until("the rest has gone", || scenario.count("events") == 0);
    scenario.insert("events", aged_documents(0..1, 40));
    let says_why = || scenario.run(&["status"]).stdout.contains("wait for a fuller batch");
    wait_until("`status` says that one document waits for more", says_why);
}

#[test]
fn a_backlog_whose_times_are_whole_days_has_its_size_too() {
    let scenario = Scenario::new();
    let days: Vec<_> = (31..131).map(days_ago).collect();
    scenario.seed("events", (0..12_000).map(|id: i32| doc! { "_id": id, "at": days[id as usize % days.len()] }));
    let policy = scenario.managed_policy("events", "delete = true");
    scenario.write_policies(&format!("[audit]\ncount_limit = 100\n{policy}"));
    assert_near(&scenario.status("events")["backlog"], 12_000.0);
}

#[test]
fn a_missing_archive_shows_on_an_idle_row_too_and_its_error_ends_with_the_first_delete() {
    let mut scenario = draining("");
    scenario.seed("young", aged_documents(0..1, 1));
    scenario.set_daemon("interval", "1s");
    let policies = [("events", "max_rate = 10"), ("young", "")];
    scenario.write_policies(
        &policies.map(|(name, keys)| scenario.managed_policy(name, &format!("delete = true\n{keys}"))).concat(),
    );
    scenario.run_on("events", &["pause", "--reason", "test"]).expect_success();
    let (daemon, folder, away) =
        (scenario.start_daemon(), scenario.folder().join("archive"), scenario.folder().join("away"));
    let page = |name: &str| daemon.get(&format!("/collection?name={}", scenario.namespace(name))).body;
    scenario.wait_for_turn("young");
    std::fs::rename(&folder, &away).unwrap();
    wait_until("the idle row fails", || page("young").contains(">failing<"));
    scenario.run_on("events", &["resume", "--reason", "test"]).expect_success();
    wait_until("a turn has failed", || scenario.status("events")["last_error"].is_string());
    std::fs::rename(&away, &folder).unwrap();
    wait_until("the page says so", || page("events").contains(">draining<"));
    wait_until("the metric too", || daemon.metric("retentiond_work_failing", &scenario.labels("events")) == Some(0.0));
    let row = scenario.status("events");
    assert!(row["last_error"].is_null() && row["deleted"].as_u64() < Some(600), "{row}");
    let resumed = format!("work resumed namespace={}", scenario.namespace("events"));
    assert!(!daemon.log().contains(&resumed), "the turn is over already:\n{}", daemon.log());
}

#[test]
fn an_empty_mount_point_shows_on_an_idle_row() {
    let mut scenario = Scenario::on(&*QUIET);
    scenario.set_daemon("interval", "1s");
    scenario.seed("events", aged_documents(0..1, 40));
    // With the tests' own `batch_age`, each cycle has a turn.
    scenario.manage("events", "delete = true\nbatch_age = '1h'");
    let (daemon, folder) = (scenario.start_daemon(), scenario.folder().join("archive"));
    let page = || daemon.get(&format!("/collection?name={}", scenario.namespace("events"))).body;
    wait_until("it has nothing left to do", || scenario.count("events") == 0 && page().contains(">fine<"));
    scenario.wait_for_turn("events");
    std::fs::rename(&folder, scenario.folder().join("away")).unwrap();
    std::fs::create_dir_all(folder.join("lost+found")).unwrap();
    wait_until("the row fails", || page().contains("no longer has the folder"));
    assert!(!daemon.log().contains("work stopped"), "a turn has found it:\n{}", daemon.log());
}

#[test]
fn what_a_hold_keeps_is_no_part_of_the_backlog() {
    let scenario = draining("");
    scenario.hold("case", "events", "{odd: 1}").expect_success();
    let _daemon = scenario.start_daemon();
    assert_near(&while_draining(&scenario)["backlog"], 2900.0);
}

#[test]
fn one_run_draws_a_bar_on_a_terminal() {
    let (scenario, terminal) = (draining(""), nix::pty::openpty(None, None).unwrap());
    let mut child = spawn(scenario.command(&["run", "--once"]).env("TERM", "xterm").stderr(terminal.slave));
    let (mut screen, mut shown, mut part) = (std::fs::File::from(terminal.master), String::new(), [0; 4096]);
    while !shown.contains(" left") && shown.len() < 100_000 {
        let size = screen.read(&mut part).unwrap();
        shown += &String::from_utf8_lossy(&part[..size]);
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(shown.contains(" of ") && shown.contains(" deleted, ") && shown.contains(" left"), "{shown}");
}

#[test]
fn each_row_names_its_state_and_none_is_green_while_its_work_has_stopped() {
    let (scenario, browser) = (Scenario::on(&*QUIET), Browser::start());
    for name in ["closed", "draining", "edited", "fine", "held", "paused"] {
        scenario.seed(
            name,
            aged_documents(0..if name == "draining" { 3000 } else { 1 }, if name == "draining" { 40 } else { 1 }),
        );
    }
    scenario.insert("failing", aged_documents(0..1, 40));
    scenario.insert("waived", [doc! { "at": "text" }]);
    scenario.create_ttl_index("waived", 30 * DAY);
    scenario.create_ttl_index("braked", 30 * DAY);
    let hour = (DateTime::now().timestamp_millis() / 3_600_000 + 6) % 23;
    let window = format!("delete_windows = ['{hour:02}:00-{:02}:00']\ntime_zone = 'UTC'", hour + 1);
    let waiver = format!(
        "[[waive]]\ncode = 'time-wrong-type'\ncollections = ['{}']\nreason = 'known'\nuntil = 2999-01-01\n",
        scenario.namespace("waived")
    );
    let keys = [
        ("closed", &*window),
        ("draining", "max_rate = 5"),
        ("failing", ""),
        ("fine", ""),
        ("held", ""),
        ("paused", ""),
    ];
    let others: String =
        keys.map(|(name, keys)| scenario.managed_policy(name, &format!("delete = true\n{keys}"))).concat();
    let others = others + &scenario.ttl_policy("braked", "") + &waiver;
    let edited = scenario.managed_policy("edited", "delete = true");
    scenario.write_policies(&edited);
    scenario.run_once().expect_success();
    scenario.write_policies(&(others + &edited.replace("30d", "20d")));
    scenario.hold_ahead("case", "held", "{}").expect_success();
    scenario.hold_ahead("brake", "braked", "{}").expect_success();
    scenario.run_on("paused", &["pause", "--reason", "incident <b>7</b>"]).expect_success();
    let _daemon = scenario.start_daemon();
    let expected = [
        ("closed", "waiting", "delete_windows"),
        ("draining", "draining", "max_rate is 5"),
        ("edited", "waiting", "retentiond approve"),
        ("failing", "failing", "index"),
        ("held", "held", "\"case\""),
        ("paused", "paused", "incident <b>7</b>"),
        ("braked", "braked", "the brake"),
        ("waived", "waived", "known"),
        ("fine", "fine", ""),
    ];
    for (name, state, why) in expected {
        let row = wait_for(&format!("{name} is {state}"), || {
            browser.open(&format!("http://127.0.0.1:{}/", scenario.port));
            let row = browser.texts("tr").into_iter().find(|row| row.contains(&scenario.namespace(name)));
            row.filter(|row| row.trim_start().starts_with(state) && row.contains(why))
        });
        assert_eq!(row.contains("fine"), name == "fine", "{row}");
    }
    browser.wait_for_text("Since this daemon started");
    super::chromium::check_layout(&browser, "states");
}
