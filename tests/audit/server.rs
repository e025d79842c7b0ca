//! What needs a server of its own: the monitor, privileges, slow queries and the exit status.

use super::*;

#[test]
fn the_exit_status_follows_the_worst_finding() {
    let server = ServerBuilder::standalone().ttl_monitor().start();
    let scenario = Scenario::on(&server);
    scenario.create_index("events", doc! { "at": 1 }, ttl(30 * DAY));
    scenario.insert("events", aged_documents(0..3, 1));
    let audit = || Process::run(&mut retentiond(&["audit", "--uri", &server.uri()]));
    audit().expect_success().expect_stdout("no findings");

    server.admin(doc! { "fsync": 1, "lock": true });
    audit().expect_code(1).expect_stdout("ERROR  monitor-stalled");
    server.admin(doc! { "fsyncUnlock": 1 });

    server.admin(doc! { "setParameter": 1, "ttlMonitorSleepSecs": 3600 });
    audit().expect_success().expect_stdout("WARNING  monitor-stalled");
    Process::run(&mut retentiond(&["audit", "--uri", &server.uri(), "--fail-on", "warning"])).expect_code(1);

    server.admin(doc! { "setParameter": 1, "ttlMonitorEnabled": false });
    Process::run(&mut retentiond(&["audit", "--uri", &server.uri(), "--fail-on", "critical"])).expect_success();
    audit().expect_code(1).expect_stdout("ERROR  monitor-disabled").expect_nowhere("legal hold");
    scenario
        .write_policies(&scenario.policy("events", "expiry = 'ttl'\ntime_field = 'at'\nretain = '30d'\nbrake = false"));
    scenario.hold("case", "events", "{}").expect_code(3);
    let findings = scenario.report(&["audit"]).json()["findings"].take();
    let disabled = findings.as_array().unwrap().iter().find(|finding| finding["code"] == "monitor-disabled").unwrap();
    assert!(disabled["fix"].to_string().contains("legal hold"), "{disabled}");

    server.kill();
    let uri = format!("{}?serverSelectionTimeoutMS=200", server.uri());
    Process::run(&mut retentiond(&["audit", "--uri", &uri])).expect_code(3).expect_stderr("cannot reach MongoDB");
}

#[test]
fn what_the_user_may_not_read_is_unknown_and_the_rest_is_audited() {
    let server = ServerBuilder::replica_set().auth().start();
    let (mut open, closed) = (Scenario::on(&server), Scenario::on(&server));
    for scenario in [&open, &closed] {
        scenario.create_index("events", doc! { "at": 1 }, ttl(30 * DAY));
        scenario.insert("events", aged_documents(0..3, 40));
    }
    let roles = [doc! { "role": "read", "db": open.database.name() }];
    server.admin(doc! { "createUser": "reader", "pwd": "reader-password", "roles": &roles[..] });
    open.mongodb_settings = format!("uri = {:?}", server.uri_as("reader", "reader-password"));

    let policies =
        open.policy("events", TTL_POLICY) + &closed.policy("events", &format!("{TTL_POLICY}name = 'closed'"));
    let mut audit = Audit::with(&open, &policies);
    assert_eq!(audit.counts("events"), ["3", "0"]);
    assert_eq!(audit.server_findings(), ["warning unreadable"]);
    audit.database = closed.database.name().to_owned();
    assert_eq!(audit.findings("events"), ["error unreadable"]);
    assert_eq!(audit.counts("events"), ["null", "null"]);
}

#[test]
fn a_collection_that_times_out_holds_up_no_other() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    for name in ["slow", "sound"] {
        scenario.create_index(name, doc! { "at": 1 }, ttl(30 * DAY));
        scenario.insert(name, aged_documents(0..3, 40));
    }
    FailPoint::time_out(&server, &scenario.namespace("slow"), "aggregate");
    let audit = Audit::with(&scenario, "");
    assert_eq!(audit.findings("slow"), ["error unreadable"]);
    assert_eq!(audit.counts("slow"), ["null", "null"]);
    assert_eq!(audit.counts("sound"), ["3", "0"]);
}

#[test]
fn the_table_puts_the_worst_first_and_fits_a_terminal() {
    let server = ServerBuilder::standalone().ttl_monitor().start();
    let scenario = Scenario::on(&server);
    let long_name = "a_healthy_collection_with_a_name_that_is_long";
    for name in [long_name, "broken\u{1b}[2J"] {
        scenario.create_index(name, doc! { "at": 1 }, ttl(30 * DAY));
    }
    scenario.insert("broken\u{1b}[2J", with_times([1_577_836_800]));
    let text = Process::run(&mut retentiond(&["audit", "--uri", &server.uri()])).expect_code(1).stdout;
    assert!(text.find("broken").unwrap() < text.find(long_name).unwrap(), "{text}");
    // A command is left whole, so that it can be pasted.
    let mut prose = text.lines().filter(|line| !line.contains("$set"));
    assert!(prose.all(|line| line.len() <= 100) && !text.contains('\u{1b}'), "{text}");
}
