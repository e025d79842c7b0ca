//! The product under exactly the roles that `roles` prints.

use std::sync::LazyLock;

use super::*;

static SERVER: LazyLock<Server> = LazyLock::new(|| ServerBuilder::replica_set().auth().start());

/// The URI of a new user who has only the printed role, less the `withheld` actions.
fn user(scenario: &Scenario, arguments: &[&str], withheld: &[&str]) -> String {
    let name = format!("u{:08x}", rand::random::<u32>());
    let mut role = scenario.report(&[&["roles", "--name", &name], arguments].concat()).expect_success().json();
    let privileges = role["privileges"].as_array_mut().unwrap();
    privileges.retain_mut(|privilege| {
        let actions = privilege["actions"].as_array_mut().unwrap();
        actions.retain(|action| !withheld.contains(&action.as_str().unwrap()));
        !actions.is_empty()
    });
    SERVER.admin(bson::serialize_to_document(&role).unwrap());
    SERVER.admin(doc! { "createUser": &name, "pwd": "password", "roles": [&name] });
    SERVER.uri_as(&name, "password")
}

fn log_in(scenario: &mut Scenario, uri: &str, policies: &str) {
    scenario.mongodb_settings = format!("uri = {uri:?}");
    scenario.write_policies(policies);
}

#[track_caller]
fn unreadable(scenario: &Scenario) -> Vec<Value> {
    let mut audit = scenario.report(&["audit"]).json();
    let findings = std::mem::take(audit["findings"].as_array_mut().unwrap());
    findings.into_iter().filter(|finding| finding["code"] == "unreadable").collect()
}

#[test]
fn each_role_is_enough_for_its_use_and_no_more() {
    let mut scenario = Scenario::on(&*SERVER);
    for collection in ["clicks", "events", "uncovered"] {
        scenario.insert(collection, aged_documents(0..300, 40));
    }
    scenario.create_index("invoices", doc! { "at": 1 }, ttl(DAY));
    scenario.execute(doc! { "create": "series", "timeseries": { "timeField": "at" } });
    let policies = [
        scenario.policy("clicks", TTL_POLICY),
        scenario.managed_policy("events", "delete = true"),
        scenario.policy("invoices", "expiry = 'never'"),
        scenario.policy("series", TTL_POLICY),
    ]
    // The brake needs `collMod`, which would let the daemon's role do a part of `apply`.
    .map(|policy| policy + "brake = false\n")
    .concat();
    scenario.write_policies(&policies);
    let (events, restored) = (scenario.namespace("events"), scenario.namespace("restored"));
    let daemon = user(&scenario, &[], &[]);
    let [auditor, applier] = ["audit", "apply"].map(|purpose| user(&scenario, &["--for", purpose], &[]));
    let restorer = user(&scenario, &["--for", "restore", "--into", &restored], &[]);
    let restore = ["archive", "restore", "--collection", &events, "--into", &restored];

    log_in(&mut scenario, &daemon, &policies);
    let attempt = scenario.report(&["apply", "--yes"]).expect_code(3).json();
    assert_eq!(column(&attempt, "steps", "outcome"), ["failed"; 4]);

    log_in(&mut scenario, &applier, &policies);
    assert_eq!(converge(&scenario).len(), 4);

    log_in(&mut scenario, &auditor, &policies);
    assert_eq!(unreadable(&scenario), [] as [Value; 0]);
    scenario.run(&["explain", "--collection", &events, "--id", "1"]).expect_success();
    scenario.run_once().expect_code(3);
    assert_eq!(scenario.count("events"), 300);

    log_in(&mut scenario, &daemon, &policies);
    assert_eq!(unreadable(&scenario), [] as [Value; 0]);
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), scenario.archive().documents().len()), (0, 300));
    scenario.run(&restore).expect_code(3);
    let database = mongodb::sync::Client::with_uri_str(&daemon).unwrap().database(scenario.database.name());
    assert!(database.collection::<Document>("uncovered").find_one(doc! {}).run().is_err());
    assert!(database.collection::<Document>("clicks").delete_many(doc! {}).run().is_err());

    log_in(&mut scenario, &restorer, &policies);
    scenario.run(&restore).expect_success();
    assert_eq!(scenario.count("restored"), 300);

    let unrecorded = scenario.namespace("unrecorded");
    let without_trail = user(&scenario, &["--for", "restore", "--into", &unrecorded], &[]);
    let role = without_trail.split(['/', ':']).nth(3).unwrap();
    let trail = doc! { "resource": { "db": scenario.control.name(), "collection": "trail" }, "actions": ["insert"] };
    SERVER.admin(doc! { "revokePrivilegesFromRole": role, "privileges": [trail] });
    log_in(&mut scenario, &without_trail, &policies);
    let restored = scenario.run(&["archive", "restore", "--collection", &events, "--into", &unrecorded]);
    restored.expect_success().expect_stdout("300 restored").expect_stdout("not in the trail");

    log_in(&mut scenario, &auditor, &policies);
    let by = |event: &Value, uri: &str| uri.contains(text(&event["by"]).rsplit(' ').next().unwrap());
    let trail = scenario.trail();
    let count = |action: &str, uri: &str| trail.iter().filter(|one| one["action"] == action && by(one, uri)).count();
    assert_eq!((count("apply", &applier), count("restore", &restorer)), (4, 1));
}

#[test]
fn the_daemons_role_serves_references_holds_and_the_brake() {
    let mut scenario = Scenario::on(&*SERVER);
    scenario.seed("events", aged_documents(0..10, 40));
    scenario.seed("claims", [doc! { "event": 3 }]);
    scenario.create_index("clicks", doc! { "at": 1 }, ttl(30 * DAY));
    scenario.insert("clicks", aged_documents(0..10, 5));
    let policies = scenario.managed_policy("events", &format!("delete = true\n{}", kept_by_claims(&scenario)))
        + &scenario.policy("clicks", &format!("{TTL_POLICY}{EXPORTED}brake = true"));
    scenario.write_policies(&policies);
    let daemon = user(&scenario, &[], &[]);
    log_in(&mut scenario, &daemon, &policies);
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), scenario.archive_of("clicks").documents().len()), (1, 10));
    scenario.hold("case", "clicks", "{}").expect_success();
    expect_indexes(&scenario, "clicks", &[("at_1", Some(PARKED))]);
    assert_eq!(unreadable(&scenario), [] as [Value; 0]);
}

#[test]
fn the_daemons_role_tells_a_collection_that_left_a_hold_from_a_new_one() {
    for (withheld, kept_in_new) in [(&[][..], 0), (&["changeStream"], 10)] {
        let mut scenario = Scenario::on(&*SERVER);
        let policy = scenario.managed_policy("*", "delete = true");
        scenario.write_policies(&policy);
        let daemon = user(&scenario, &[], withheld);
        log_in(&mut scenario, &daemon, &policy);
        scenario.hold_ahead("case", "log_*", "{}").expect_success();
        for name in ["log_a", "new"] {
            scenario.seed(name, aged_documents(0..10, 40));
        }
        scenario.rename("log_a", "moved");
        scenario.run_once().expect_success();
        assert_eq!(["moved", "new"].map(|name| scenario.count(name)), [10, kept_in_new]);
    }
}

#[test]
fn under_the_daemons_role_whatever_may_have_passed_through_a_held_name_is_held() {
    let mut scenario = Scenario::on(&*SERVER);
    let policy = scenario.managed_policy("live_*", "delete = true");
    scenario.write_policies(&policy);
    let daemon = user(&scenario, &[], &[]);
    log_in(&mut scenario, &daemon, &policy);
    crate::operator::hold_reach::expect_passing_collections_to_be_held(&scenario);
}

#[test]
fn the_daemons_role_serves_a_reference_from_another_database() {
    let (mut scenario, other) = (Scenario::on(&*SERVER), Scenario::on(&*SERVER));
    scenario.seed("events", aged_documents(0..3, 40));
    other.create_index("claims", doc! { "event": 1 }, doc! {});
    other.insert("claims", [doc! { "state": "withdrawn" }]);
    let policy = scenario.managed_policy("events", &format!("delete = true\n{}", kept_by_claims(&other)));
    scenario.write_policies(&policy);
    let daemon = user(&scenario, &[], &[]);
    log_in(&mut scenario, &daemon, &policy);
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn status_does_not_hide_a_database_that_the_role_cannot_list() {
    let (mut scenario, closed) = (Scenario::on(&*SERVER), Scenario::on(&*SERVER));
    scenario.seed("events", aged_documents(0..1, 40));
    let policy = scenario.managed_policy("events", "");
    scenario.write_policies(&policy);
    let daemon = user(&scenario, &[], &[]);
    log_in(&mut scenario, &daemon, &(policy + &closed.managed_policy("added", "")));
    let status = scenario.run(&["status"]).expect_code(3);
    status.expect_stdout(&scenario.namespace("events")).expect_stderr(closed.database.name());
}

#[test]
fn a_pattern_over_databases_is_served() {
    let mut scenario = Scenario::on(&*SERVER);
    scenario.seed("tenant_events", aged_documents(0..10, 40));
    let pattern = format!("{}*.tenant_events", scenario.database.name());
    let policy = scenario.managed_policy("tenant_events", &format!("delete = true\ncollections = ['{pattern}']"));
    scenario.write_policies(&policy);
    scenario.run(&["roles"]).expect_stdout("reaches further").expect_stdout("db.getSiblingDB(\"admin\").createRole({");
    let daemon = user(&scenario, &[], &[]);
    log_in(&mut scenario, &daemon, &policy);
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("tenant_events"), 0);
}

#[test]
fn with_fewer_privileges_it_says_so_and_carries_on() {
    let mut scenario = Scenario::on(&*SERVER);
    scenario.create_index("clicks", doc! { "seen": 1 }, ttl(DAY));
    scenario.insert("clicks", aged_documents(0..10, 40));
    let policy = scenario.policy("clicks", TTL_POLICY);
    scenario.write_policies(&policy);
    for action in ["find", "listIndexes", "listCollections", "serverStatus"] {
        let uri = user(&scenario, &["--for", "audit"], &[action]);
        log_in(&mut scenario, &uri, &policy);
        assert!(!unreadable(&scenario).is_empty(), "without {action}");
        if action.starts_with("list") {
            scenario.run(&["plan"]).expect_code(3).expect_stdout("UNREADABLE").expect_nowhere("Nothing to change");
        }
    }

    // The old TTL cannot be stopped, so the new one must not start beside it.
    let uri = user(&scenario, &["--for", "apply"], &["collMod"]);
    log_in(&mut scenario, &uri, &policy);
    let report = scenario.report(&["apply", "--yes"]).expect_code(3).json();
    assert_eq!(column(&report, "steps", "outcome"), ["failed", "skipped"]);
    expect_indexes(&scenario, "clicks", &[("seen_1", Some(DAY))]);
}

#[test]
fn the_roles_serve_time_series_with_their_rollups_brake_and_restore() {
    let mut scenario = Scenario::on(&*SERVER);
    let series = doc! { "timeField": "at", "metaField": "source" };
    scenario.execute(doc! { "create": "readings", "timeseries": &series });
    scenario.execute(doc! { "create": "live_a", "timeseries": &series, "expireAfterSeconds": 30 * DAY });
    scenario.insert("readings", aged_documents(0..10, 40));
    scenario.insert("live_a", aged_documents(0..10, 20));
    let [readings, daily, restored] = ["readings", "daily", "restored"].map(|name| scenario.namespace(name));
    let rollup = format!("rollup = [{{ into = '{daily}', unit = 'day', retain = '900d' }}]");
    let policies = scenario.managed_policy("readings", &format!("delete = true\n{rollup}"))
        + &scenario.ttl_policy("live_*", "brake = true");
    scenario.write_policies(&policies);
    let daemon = user(&scenario, &[], &[]);
    let restorer = user(&scenario, &["--for", "restore", "--into", &restored], &[]);

    log_in(&mut scenario, &daemon, &policies);
    assert_eq!(unreadable(&scenario), [] as [Value; 0]);
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("readings"), scenario.find_archived("live_a", &[]).len()), (0, 10));
    assert!(scenario.count("daily") > 0);
    scenario.hold("case", "live_a", "{}").expect_success();

    log_in(&mut scenario, &restorer, &policies);
    for _ in 0..2 {
        scenario.run(&["archive", "restore", "--collection", &readings, "--into", &restored]).expect_success();
        assert_eq!(scenario.count("restored"), 10);
    }
}

#[test]
fn an_erase_names_a_former_rollup_that_its_user_cannot_see() {
    let mut scenario = Scenario::on(&*SERVER);
    scenario.execute(doc! { "create": "readings", "timeseries": { "timeField": "at", "metaField": "source" } });
    scenario.insert("readings", [doc! { "at": days_ago(60), "source": "ann" }]);
    let [readings, daily] = ["readings", "daily"].map(|name| scenario.namespace(name));
    let [with, without] = [format!("rollup = [{{ into = '{daily}', unit = 'day' }}]"), String::new()]
        .map(|rollup| scenario.managed_policy("readings", &format!("delete = true\n{rollup}")));
    scenario.write_policies(&with);
    scenario.run_once().expect_success();
    let former = user(&scenario, &[], &[]);
    scenario.write_policies(&without);
    let present = user(&scenario, &[], &[]);
    let erase = ["archive", "erase", "--collection", &readings, "--where", r#"{"source": "ann"}"#, "--yes"];

    log_in(&mut scenario, &present, &without);
    let report = scenario.report(&erase).expect_code(3).json();
    assert_eq!((&report["documents"], &report["rollups"][0]["unreadable"]), (&1.into(), &true.into()));
    scenario.run(&erase).expect_code(3).expect_stdout(&format!("may not read the rollup {daily}"));
    log_in(&mut scenario, &former, &without);
    scenario.run(&erase).expect_success();
    assert_eq!(scenario.count("daily") + scenario.count("daily.parts"), 0);
}

#[test]
fn a_missing_privilege_is_a_finding_before_it_matters() {
    let mut scenario = Scenario::on(&*SERVER);
    scenario.create_index("clicks", doc! { "at": 1 }, ttl(30 * DAY));
    let policies = scenario.ttl_policy("clicks", "");
    for (arguments, withheld, expected) in [
        (&[][..], &[][..], &[][..]),
        (&["--for", "audit"], &[], &[]),
        (&[], &["collMod"], &["critical privilege-missing"]),
        (&[], &["changeStream"], &["error privilege-missing"]),
    ] {
        scenario.write_policies(&policies);
        let uri = user(&scenario, arguments, withheld);
        log_in(&mut scenario, &uri, &policies);
        assert_eq!(scenario.findings("clicks"), expected);
    }
    // With no change stream it compares instead.
    scenario.run_once().expect_success();
}

#[test]
fn the_daemons_role_sees_a_late_edit_at_once() {
    let mut scenario = Scenario::on(&*SERVER);
    scenario.set_daemon("interval", "10min");
    scenario.create_index("clicks", doc! { "at": 1 }, ttl(30 * DAY));
    scenario.insert("clicks", aged_documents(0..1, 1));
    let policies = scenario.ttl_policy("clicks", "");
    scenario.write_policies(&policies);
    let uri = user(&scenario, &[], &[]);
    log_in(&mut scenario, &uri, &policies);
    let _daemon = scenario.start_daemon();
    wait_until("the first turn is over", || !scenario.status("clicks")["last_turn_at"].is_null());

    scenario.edit("clicks", 0, doc! { "at": seconds_ago(30 * DAY - 20) });
    wait_until("it is archived", || scenario.archive().documents() == scenario.documents("clicks"));
}

#[test]
fn the_roles_cover_a_family_in_other_databases() {
    let (mut scenario, other, into) = (Scenario::on(&*SERVER), Scenario::on(&*SERVER), Scenario::on(&*SERVER));
    scenario.insert("orders", aged_documents(0..2, 40));
    other.insert("items", [doc! { "order": 0 }]);
    for (bucket, id) in [("scans", 0), ("fs", 1)] {
        other.insert(
            &format!("{bucket}.files"),
            [doc! { "_id": id, "length": 1, "chunkSize": 1, "order": 1, "at": days_ago(40) }],
        );
        other.insert(&format!("{bucket}.chunks"), [doc! { "files_id": id, "n": 0 }]);
    }
    let [items, scans] = ["items", "scans"].map(|name| other.namespace(name));
    let children =
        format!("[{{ collection = '{items}', field = 'order' }}, {{ gridfs = '{scans}', field = 'order' }}]");
    let policies = scenario.managed_policy("orders", &format!("delete = true\nchildren = {children}"))
        + &other.managed_policy("fs.files", "delete = true");
    scenario.write_policies(&policies);
    let database = ["--into-database", into.database.name()];
    let (applier, daemon) = (user(&scenario, &["--for", "apply"], &[]), user(&scenario, &[], &[]));
    let restorer = user(&scenario, &[&["--for", "restore"], &database[..]].concat(), &[]);

    log_in(&mut scenario, &applier, &policies);
    scenario.run(&["apply", "--yes"]).expect_success();
    log_in(&mut scenario, &daemon, &policies);
    scenario.run_once().expect_success();
    assert_eq!(unreadable(&scenario), [] as [Value; 0]);
    assert_eq!(["items", "scans.chunks", "fs.chunks"].map(|name| other.count(name)), [0; 3]);
    log_in(&mut scenario, &restorer, &policies);
    scenario.run_on("orders", &[&["archive", "restore"], &database[..]].concat()).expect_success();
    assert_eq!(["orders", "items", "scans.chunks"].map(|name| into.count(name)), [2, 1, 1]);
}

#[test]
fn the_roles_for_a_restore_in_place_and_for_a_subject_are_enough() {
    let mut scenario = Scenario::on(&*SERVER);
    scenario.seed("events", aged_documents(0..5, 60));
    scenario.insert("people", [doc! { "_id": 1 }]);
    let [events, people] = ["events", "people"].map(|name| scenario.namespace(name));
    let subjects = format!("[subjects.person]\n'{events}' = '_id'\n'{people}' = '_id'\n");
    let policies = subjects + &scenario.managed_policy("events", "delete = true");
    scenario.write_policies(&policies);
    scenario.run_once().expect_success();
    let [in_place, subject] = ["in-place", "subject"].map(|purpose| user(&scenario, &["--for", purpose], &[]));
    log_in(&mut scenario, &in_place, &policies);
    scenario.run_on("events", &["archive", "restore", "--in-place", "--id", "2", "--keep", "1d"]).expect_success();
    log_in(&mut scenario, &subject, &policies);
    for command in [&["show"][..], &["hold", "--reason", "r"], &["release", "--reason", "r"], &["erase", "--yes"]] {
        scenario.run(&[&["subject"], command, &["person", "1"]].concat()).expect_success();
    }
    assert_eq!([scenario.count("events"), scenario.count("people")], [1, 0]);
}
