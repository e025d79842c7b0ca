//! What a hold reaches: patterns, renames, TTLs and caps, and a control database that loses it.

use serde_json::{Value, json};

use crate::support::*;

const FIRST_FIVE: &str = r#"{"_id": {"$lt": 5}}"#;

fn listed(scenario: &Scenario) -> Value {
    scenario.report(&["hold", "list"]).expect_success().json()["holds"][0].take()
}

/// Another database, which the scenario's policy covers too.
fn with_a_second_database(scenario: &Scenario, keys: &str) -> mongodb::sync::Database {
    let name = scenario.database.name();
    scenario.manage("events", &format!("delete = true\ncollections = ['{name}*.*']\n{keys}"));
    scenario.client.database(&format!("{name}_other"))
}

fn rename(scenario: &Scenario, from: &str, to: &str) {
    scenario.client.database("admin").run_command(doc! { "renameCollection": from, "to": to }).run().unwrap();
}

fn count(database: &mongodb::sync::Database, collection: &str) -> u64 {
    database.collection::<Document>(collection).count_documents(doc! {}).run().unwrap()
}

/// Without a change stream, a hold would doubt the collections of other tests.
fn on_a_replica_set_and_a_standalone_server_of_its_own(test: fn(Scenario)) {
    test(Scenario::new());
    test(Scenario::on(&ServerBuilder::standalone().start()));
}

#[test]
fn a_hold_follows_its_collection_into_another_database() {
    on_a_replica_set_and_a_standalone_server_of_its_own(follow_into_another_database);
}

#[test]
fn a_hold_follows_a_collection_that_no_run_has_met() {
    on_a_replica_set_and_a_standalone_server_of_its_own(follow_what_no_run_has_met);
}

#[test]
fn a_hold_takes_patterns_and_several_collections_and_covers_later_ones() {
    let scenario = Scenario::new();
    for name in ["log_a", "log_b", "orders", "other"] {
        scenario.seed(name, aged_documents(0..10, 40));
    }
    scenario.manage("*", "delete = true");
    let orders = scenario.namespace("orders");
    let add = ["hold", "add", "case", "--where", FIRST_FIVE, "--reason", "a lawsuit", "--collection", &orders];
    scenario.run_on("log_*", &add).expect_success().expect_stdout("15 live and 0 archived");

    scenario.seed("log_c", aged_documents(0..10, 40));
    scenario.run_once().expect_success();
    scenario.rename("log_c", "moved");
    scenario.run_once().expect_success();
    assert_eq!(["log_a", "log_b", "moved", "orders", "other"].map(|name| scenario.count(name)), [5, 5, 5, 5, 0]);
    assert_eq!(listed(&scenario)["live"], json!({ "count": 20, "exact": true }));
}

#[test]
fn a_hold_that_matches_nothing_is_recorded_and_fails_with_the_cause() {
    for (collection, query, cause) in [
        ("events", r#"{"customerId": "42"}"#, "without quotes"),
        ("events", r#"{"customerID": 42}"#, r#"did you mean "customerId""#),
        ("evnts", r#"{"customerId": 42}"#, ".events\"?"),
        ("events", r#"{"customerId": 43}"#, "these values"),
    ] {
        let scenario = Scenario::new();
        scenario.seed("events", [doc! { "at": days_ago(1), "customerId": 42 }]);
        scenario.manage("events", "delete = true");
        scenario.hold("case", collection, query).expect_code(3).expect_stderr(cause);
        assert!(listed(&scenario)["unmatched"].as_str().unwrap().contains(cause));
        assert!(scenario.findings(collection).contains(&"error hold-unmatched".to_owned()));

        scenario.release_hold("case").expect_success();
        scenario.hold_ahead("case", collection, query).expect_success();
        assert!(scenario.findings(collection).contains(&"warning hold-unmatched".to_owned()));
    }
}

#[test]
fn a_match_in_the_archive_alone_is_enough() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..10, 40));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    scenario.hold("case", "events", FIRST_FIVE).expect_success().expect_stdout("0 live and 5 archived");
    assert_eq!(scenario.finding("events", "hold-unmatched"), None);
}

fn follow_into_another_database(scenario: Scenario) {
    let other = with_a_second_database(&scenario, "");
    scenario.seed("events", aged_documents(0..10, 40));
    scenario.seed("bystander", aged_documents(0..10, 40));
    scenario.hold("case", "events", FIRST_FIVE).expect_success();

    rename(&scenario, &scenario.namespace("events"), &format!("{}.moved", other.name()));
    rename(&scenario, &scenario.namespace("bystander"), &format!("{}.bystander", other.name()));
    // Without a change stream, nothing shows that it did not go by way of the held name.
    let bystander = format!("{}.bystander", other.name());
    let is_standalone = !scenario.execute(doc! { "hello": 1 }).contains_key("setName");
    scenario
        .run(&["hold", "dismiss", "case", "--collection", &bystander, "--reason", "x"])
        .expect_code(if is_standalone { 0 } else { 2 });
    assert_eq!(listed(&scenario)["live"]["count"], 5);
    scenario.run_once().expect_success();
    assert_eq!([count(&other, "moved"), count(&other, "bystander")], [5, 0]);

    // With every document edited, nothing but its `_id`s shows what it was.
    rename(&scenario, &format!("{}.moved", other.name()), &scenario.namespace("back"));
    scenario.collection("back").update_many(doc! {}, doc! { "$set": { "edited": true } }).run().unwrap();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("back"), 5);
    other.drop().run().unwrap();
}

fn follow_what_no_run_has_met(scenario: Scenario) {
    let other = with_a_second_database(&scenario, "");
    scenario.hold_ahead("pattern", "log_*", FIRST_FIVE).expect_success();
    scenario.hold_ahead("name", "events", r#"{"_id": 9}"#).expect_success();
    for name in ["log_a", "log_b", "events"] {
        scenario.seed(name, aged_documents(0..10, 40));
    }
    scenario.rename("events", "rotated");
    scenario.rename("log_a", "near");
    scenario.rename("log_b", "step");
    rename(&scenario, &scenario.namespace("step"), &format!("{}.step", other.name()));
    rename(&scenario, &format!("{}.step", other.name()), &format!("{}.far", other.name()));

    for _ in 0..2 {
        scenario.run_once().expect_success();
        let matches = |of: &mongodb::sync::Database, name, query| {
            of.collection::<Document>(name).count_documents(query).run().unwrap()
        };
        assert_eq!(matches(&scenario.database, "rotated", doc! { "_id": 9 }), 1);
        assert_eq!(matches(&scenario.database, "near", doc! { "_id": { "$lt": 9 } }), 5);
        assert_eq!(matches(&other, "far", doc! { "_id": { "$lt": 9 } }), 5);
    }
    other.drop().run().unwrap();
}

#[test]
fn the_change_stream_shows_which_collections_left_a_pattern_and_where_to() {
    for scenario in [Scenario::new(), two_shards().scenario()] {
        scenario.manage("live_*", "delete = true");
        scenario.seed("log_early", aged_documents(0..10, 40));
        scenario.rename("log_early", "live_early");
        scenario.hold_ahead("case", "log_*", FIRST_FIVE).expect_success();
        for (name, to) in [("log_a", "uncovered"), ("staging", "live_staged")] {
            scenario.seed(name, aged_documents(0..10, 40));
            scenario.rename(name, to);
        }
        scenario.run_once().expect_success();
        assert_eq!(listed(&scenario)["also_covers"], json!([scenario.namespace("uncovered")]));

        scenario.rename("uncovered", "live_held");
        scenario.run_once().expect_success();
        assert_eq!(["live_early", "live_staged", "live_held"].map(|name| scenario.count(name)), [0, 0, 5]);
    }
}

#[test]
fn a_standalone_server_has_a_new_collection_held_only_if_it_may_have_renamed_one() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    scenario.manage("*", "delete = true");
    scenario.hold_ahead("case", "log_*", FIRST_FIVE).expect_success();
    scenario.seed("created", aged_documents(0..10, 40));
    scenario.run_once().expect_success();

    // The restart takes the server's count of renames back to what it was.
    scenario.seed("log_a", aged_documents(0..10, 40));
    scenario.rename("log_a", "moved");
    server.stop();
    server.restart();
    scenario.run_once().expect_success();
    assert_eq!(["created", "moved"].map(|name| scenario.count(name)), [0, 5]);
}

/// One passes through a held name and ends under no policy, and another was on record before.
pub fn expect_passing_collections_to_be_held(scenario: &Scenario) {
    for name in ["live_known", "live_plain"] {
        scenario.seed(name, aged_documents(0..1, 1));
    }
    scenario.hold_ahead("case", "live_held*", "{}").expect_success();
    scenario.rename("live_plain", "live_renamed");
    scenario.run_once().expect_success();

    scenario.seed("live_held", aged_documents(1..2, 40));
    scenario.rename("live_held", "uncovered");
    scenario.rename("live_known", "live_held");
    scenario.rename("live_held", "live_passed");
    scenario.run_once().expect_success();
    scenario.rename("uncovered", "live_later");
    for name in ["live_renamed", "live_passed"] {
        scenario.insert(name, aged_documents(1..2, 40));
    }
    scenario.run_once().expect_success();
    assert_eq!(["live_renamed", "live_passed", "live_later"].map(|name| scenario.count(name)), [1, 2, 1]);
}

#[test]
fn with_no_change_stream_whatever_may_have_passed_through_a_held_name_is_held() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    scenario.manage("live_*", "delete = true");
    expect_passing_collections_to_be_held(&scenario);
}

#[test]
fn a_copy_does_not_account_for_a_rename_out_of_a_held_name() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let documents = aged_documents(0..10, 1);
    scenario.seed("first", documents.clone());
    scenario.manage("*", "delete = true");
    scenario.hold_ahead("case", "log_*", "{}").expect_success();
    scenario.run_once().expect_success();
    scenario.seed("log_a", [documents, aged_documents(10..20, 40)].concat());
    scenario.collection("first").drop().run().unwrap();
    scenario.rename("log_a", "moved");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("moved"), 20);
}

fn rename_an_unrelated_collection(scenario: &Scenario) {
    let unrelated = scenario.client.database(&format!("unrelated_{}", scenario.database.name()));
    unrelated.create_collection("x").run().unwrap();
    rename(scenario, &format!("{}.x", unrelated.name()), &format!("{}.y", unrelated.name()));
    unrelated.drop().run().unwrap();
}

#[test]
fn a_database_that_could_not_be_listed_is_searched_for_renames_later() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.manage("*", "delete = true");
    scenario.hold_ahead("case", "log_*", FIRST_FIVE).expect_success();
    scenario.seed("log_a", aged_documents(0..10, 40));
    scenario.rename("log_a", "moved");
    FailPoint::time_out(&server, scenario.database.name(), "listCollections");
    scenario.run_once().expect_code(3);
    server.admin(doc! { "configureFailPoint": "failCommand", "mode": "off" });
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("moved"), 5);
}

#[test]
fn a_new_collection_with_a_held_name_is_parked_though_the_search_for_renames_fails() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.manage("events", "delete = true");
    scenario.hold_ahead("case", "log_*", "{}").expect_success();
    scenario.create_ttl_index("log_a", DAY);
    rename_an_unrelated_collection(&scenario);
    let data = doc! { "failCommands": ["aggregate"], "errorCode": 133 };
    server.admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": data });
    scenario.run_once().expect_code(3);
    assert_eq!(scenario.ttls("log_a"), [PARKED]);
}

#[test]
fn a_restored_hold_doubts_only_the_collections_that_appeared_since_its_last_look() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    scenario.manage("*", "delete = true");
    scenario.seed("early", aged_documents(0..1, 1));
    scenario.hold_ahead("case", "log_*", "{}").expect_success();
    scenario.seed("later", aged_documents(0..1, 1));
    scenario.run_once().expect_success();

    scenario.control.drop().run().unwrap();
    scenario.seed("log_a", aged_documents(0..1, 1));
    scenario.rename("log_a", "moved");
    scenario.run_once().expect_code(3);
    scenario.approve();
    let names = ["early", "later", "moved"];
    names.iter().for_each(|name| scenario.insert(name, aged_documents(1..2, 40)));
    scenario.run_once().expect_success();
    assert_eq!(names.map(|name| scenario.count(name)), [1, 1, 2]);
}

#[test]
fn a_hold_that_is_restored_before_any_run_takes_in_no_old_collection() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    scenario.manage("*", "delete = true");
    scenario.seed("events", aged_documents(0..1, 40));
    scenario.hold_ahead("case", "log_*", "{}").expect_success();
    rename_an_unrelated_collection(&scenario);
    scenario.control.drop().run().unwrap();
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn an_old_collection_that_gets_its_first_policy_joins_no_hold() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let other = scenario.client.database(&format!("{}_other", scenario.database.name()));
    other.collection("log_a").insert_many(aged_documents(0..10, 1)).run().unwrap();
    scenario.manage("events", "delete = true");
    let pattern = format!("{}.log_*", other.name());
    scenario.run(&["hold", "add", "case", "--reason", "a lawsuit", "--collection", &pattern]).expect_success();
    scenario.seed("big", aged_documents(0..10, 40));
    scenario.run_once().expect_success();

    rename_an_unrelated_collection(&scenario);
    other.drop().run().unwrap();
    scenario.manage("big", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("big"), 0);
}

#[test]
fn a_doubt_is_shown_with_its_cause_and_can_be_dismissed_while_the_hold_stays() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let other = with_a_second_database(&scenario, "");
    other.collection("log_a").insert_one(doc! { "_id": "gone" }).run().unwrap();
    let pattern = format!("{}*.log_*", scenario.database.name());
    scenario.run(&["hold", "add", "case", "--reason", "a lawsuit", "--collection", &pattern]).expect_success();
    for name in ["new", "log_b"] {
        scenario.seed(name, aged_documents(0..10, 40));
    }
    rename_an_unrelated_collection(&scenario);
    other.drop().run().unwrap();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("new"), 10);
    scenario.run(&["hold", "list"]).expect_stdout(".new, in doubt: its name is new");
    assert_eq!(listed(&scenario)["in_doubt"][0]["namespace"], *scenario.namespace("new"));

    let dismiss = ["hold", "dismiss", "case", "--reason", "it was created under this name"];
    scenario.run_on("log_b", &dismiss).expect_code(2);
    scenario.run_on("new", &dismiss).expect_success();
    scenario.run_once().expect_success();
    assert_eq!(["new", "log_b"].map(|name| scenario.count(name)), [0, 10]);
    assert_eq!(scenario.trail_actions(), ["hold-add", "hold-dismiss"]);
}

#[test]
fn on_shards_the_stream_is_read_only_once_a_policy_or_a_ttl_can_reach_a_new_collection() {
    let cluster = ServerBuilder::replica_set().start_two_shards();
    let scenario = cluster.scenario();
    let streams = || {
        let status = cluster.admin(doc! { "serverStatus": 1 });
        status.get_document("metrics").unwrap().get_document("aggStageCounters").unwrap()["$changeStream"].clone()
    };
    scenario.manage("live_*", "delete = true");
    scenario.hold_ahead("case", "log_*", FIRST_FIVE).expect_success();
    scenario.insert("log_a", aged_documents(0..10, 40));
    scenario.rename("log_a", "uncovered");
    let before = streams();
    for command in [&["status"][..], &["hold", "list"], &["run", "--once"]] {
        scenario.run(command).expect_success();
    }
    assert_eq!(streams(), before);

    scenario.create_ttl_index("uncovered", 90 * DAY);
    scenario.run_once().expect_success();
    assert_ne!(streams(), before);
    assert_eq!(scenario.ttls("uncovered"), [PARKED]);
}

#[test]
fn a_hold_under_the_new_name_keeps_the_archive_under_the_old_one() {
    let scenario = Scenario::new();
    let other = with_a_second_database(&scenario, "archive_retain = '35d'");
    scenario.seed("events", [aged_documents(0..5, 40), aged_documents(5..10, 1)].concat());
    scenario.run_once().expect_success();
    let moved = format!("{}.moved", other.name());
    rename(&scenario, &scenario.namespace("events"), &moved);

    let add = ["hold", "add", "case", "--where", FIRST_FIVE, "--reason", "a lawsuit", "--collection", &moved];
    scenario.run(&add).expect_success().expect_stdout("5 archived");
    scenario.run(&["archive", "prune", "--yes"]);
    assert_eq!(scenario.archive_of("events").documents().len(), 5);
    other.drop().run().unwrap();
}

#[test]
fn a_control_database_that_has_lost_a_hold_stops_deletion_until_approve_puts_it_back() {
    for is_dropped in [true, false] {
        let scenario = Scenario::new();
        scenario.seed("events", aged_documents(0..10, 40));
        scenario.manage("events", "delete = true");
        scenario.hold("case", "events", FIRST_FIVE).expect_success();
        match is_dropped {
            true => scenario.control.drop().run().unwrap(),
            false => scenario.control.collection::<Document>("holds").drop().run().unwrap(),
        }

        scenario.expect_blocker("events", "\"case\"");
        scenario.run(&["hold", "list"]).expect_code(3).expect_stderr("\"case\"");
        scenario.run_once().expect_code(3).expect_stderr("\"case\"");
        assert_eq!(scenario.count("events"), 10);
        scenario.approve();
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("events"), 5);

        scenario.take_store_down();
        scenario.release_hold("case").expect_success();
        scenario.bring_store_back();
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("events"), 0);
        assert_eq!(Archive::at(scenario.archive().root().join("_holds")).files().len(), 0);
    }
}

#[test]
fn with_no_archive_to_check_the_holds_by_nothing_is_deleted_and_no_ttl_restored() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..10, 40));
    scenario.create_ttl_index("sessions", DAY);
    scenario.manage("events", "delete = true\narchive = 'none'");
    scenario.approve();
    scenario.hold("case", "events", FIRST_FIVE).expect_success();
    scenario.hold_ahead("other", "sessions", "{}").expect_success();
    scenario.control.collection::<Document>("holds").drop().run().unwrap();
    scenario.take_store_down();

    scenario.run_once().expect_code(3).expect_stderr("no archive can be read");
    assert_eq!((scenario.count("events"), scenario.ttls("sessions")), (10, vec![PARKED]));
    scenario.expect_blocker("events", "no archive can be read");
}

#[test]
fn a_hold_that_the_archive_could_not_record_fails_and_a_run_records_it() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..10, 40));
    scenario.manage("events", "delete = true");
    scenario.take_store_down();
    scenario.hold("case", "events", FIRST_FIVE).expect_code(3).expect_stderr("no copy");
    scenario.bring_store_back();
    scenario.run_once().expect_success();

    scenario.control.collection::<Document>("holds").drop().run().unwrap();
    scenario.run_once().expect_code(3);
    assert_eq!(scenario.count("events"), 5);
}

#[test]
fn a_hold_parks_ttl_with_or_without_an_archive_or_a_policy_until_its_release() {
    for archive in [Some("cold"), Some("none"), None] {
        let scenario = Scenario::on(ttl_replica_set());
        scenario.create_ttl_index("events", 30 * DAY);
        scenario.insert("events", aged_documents(0..1, 1));
        let policy = archive.map(|archive| scenario.ttl_policy("events", &format!("archive = '{archive}'")));
        scenario.write_policies(&policy.unwrap_or_default());
        scenario.hold("case", "events", FIRST_FIVE).expect_success().expect_stdout("parked");

        scenario.insert("events", aged_documents(1..5, 40));
        scenario.run_once().expect_success();
        scenario.wait_for_ttl_pass();
        assert_eq!(scenario.count("events"), 5, "{archive:?}");
        assert_eq!(scenario.finding("events", "ttl-too-long"), None);

        scenario.release_hold("case").expect_success();
        scenario.run_once().expect_success();
        assert_eq!(scenario.ttls("events"), [30 * DAY], "{archive:?}");
    }
}

#[test]
fn the_daemon_parks_a_ttl_that_comes_after_the_hold_and_restores_it_under_a_new_name() {
    let scenario = Scenario::new();
    scenario.write_policies("");
    scenario.hold_ahead("case", "log_*", "{}").expect_success();
    let _daemon = scenario.start_daemon();
    scenario.create_ttl_index("log_a", DAY);
    scenario.wait_for_ttls("log_a", &[PARKED]);

    scenario.rename("log_a", "moved");
    scenario.release_hold("case").expect_success();
    scenario.wait_for_ttls("moved", &[DAY]);
}

#[test]
fn a_cap_or_a_date_that_a_parked_ttl_still_takes_exposes_a_hold() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "capped", "capped": true, "size": 4096, "max": 3 });
    scenario.insert("capped", aged_documents(0..1, 1));
    scenario.create_ttl_index("unset", DAY);
    scenario.insert("unset", [doc! { "_id": 0, "at": DateTime::from_millis(-62_135_596_800_000) }]);
    scenario.write_policies("");
    for (name, cause) in [("capped", "is capped"), ("unset", "year 1")] {
        scenario.hold(name, name, FIRST_FIVE).expect_code(3).expect_stderr(cause);
        assert!(scenario.findings(name).contains(&"critical hold-exposed".to_owned()), "{name}");
    }
}

#[test]
fn a_hold_that_is_put_back_still_covers_what_it_had_followed() {
    let scenario = Scenario::new();
    let other = with_a_second_database(&scenario, "");
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.hold("case", "events", "{}").expect_success();
    rename(&scenario, &scenario.namespace("events"), &format!("{}.moved", other.name()));
    scenario.run_once().expect_success();

    scenario.control.drop().run().unwrap();
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(count(&other, "moved"), 5);
    other.drop().run().unwrap();
}

#[test]
fn a_hold_that_only_the_archive_remembers_parks_ttl() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", DAY);
    scenario.write_policies("");
    scenario.hold_ahead("case", "events", "{}").expect_success();
    scenario.control.drop().run().unwrap();
    scenario.set_ttl("events", DAY);

    for _ in 0..2 {
        scenario.run_once().expect_code(3).expect_stderr("approve");
        assert_eq!(scenario.ttls("events"), [PARKED]);
    }
}

#[test]
fn parked_ttls_get_their_own_values_back_after_a_swap_of_names_or_a_rebuild() {
    let scenario = Scenario::new();
    for (name, days) in [("a", 2), ("b", 3), ("c", 4)] {
        scenario.create_ttl_index(name, days * DAY);
        scenario.insert(name, aged_documents(0..1, 1));
    }
    scenario.write_policies("");
    scenario.hold("case", "*", "{}").expect_success();
    for (from, to) in [("a", "spare"), ("b", "a"), ("spare", "b")] {
        scenario.rename(from, to);
    }
    let dumped = scenario.collection("c").find_one(doc! {}).run().unwrap();
    scenario.collection("c").drop().run().unwrap();
    scenario.create_ttl_index("c", DAY);
    scenario.set_ttl("c", PARKED);
    scenario.insert("c", dumped);

    scenario.release_hold("case").expect_success();
    assert_eq!(["a", "b", "c"].map(|name| scenario.ttls(name)), [[3 * DAY], [2 * DAY], [4 * DAY]]);
}

#[test]
fn a_value_of_the_wrong_type_is_named_though_the_hold_matches_elsewhere() {
    let scenario = Scenario::new();
    scenario.insert("log_a", [doc! { "customer": 3 }, doc! { "customer": 4 }]);
    scenario.insert("log_b", [doc! { "customer": "3" }]);
    scenario.write_policies("");
    scenario.hold("both", "log_*", r#"{"customer": 3}"#).expect_code(3).expect_stderr("log_b");
    scenario.hold("list", "log_a", r#"{"customer": {"$in": [3, "4"]}}"#).expect_code(3).expect_stderr("without quotes");
    scenario.hold("either", "log_*", r#"{"customer": {"$in": [3, "3"]}}"#).expect_success();
}

#[test]
fn a_parked_ttl_is_restored_though_nothing_shows_for_certain_where_its_collection_went() {
    let scenario = Scenario::new();
    let name = scenario.database.name();
    scenario.create_ttl_index("events", DAY);
    scenario.insert("events", aged_documents(0..1, 0));
    scenario
        .write_policies(&scenario.ttl_policy("events", &format!("retain = '1d'\ncollections = ['{name}*.events']")));
    scenario.hold("case", "events", "{}").expect_success();
    let away = format!("{name}_other.events");
    rename(&scenario, &scenario.namespace("events"), &away);
    rename(&scenario, &away, &scenario.namespace("events"));
    scenario.edit("events", 0, doc! { "edited": true });

    scenario.release_hold("case").expect_success();
    scenario.run_once().expect_success();
    assert_eq!(scenario.ttls("events"), [DAY]);
}
