//! Legal holds.

use std::time::Duration;

use crate::support::*;

on_each_topology!(held_documents_stay_until_the_release, a_hold_added_between_two_deletes_keeps_every_match);

const OF_ALPHA: &str = r#"{"owner": "alpha"}"#;

/// Old documents, of which each fourth is alpha's.
fn owned(count: i32) -> Vec<Document> {
    let mut documents = aged_documents(0..count, 40);
    for (document, owner) in documents.iter_mut().zip(["alpha", "beta", "beta", "beta"].iter().cycle()) {
        document.insert("owner", *owner);
    }
    documents
}

fn of_alpha(scenario: &Scenario) -> Vec<RawDocumentBuf> {
    scenario.matching("events", doc! { "owner": "alpha" })
}

fn listed(scenario: &Scenario) -> Vec<serde_json::Value> {
    scenario.report(&["hold", "list"]).expect_success().json()["holds"].as_array().unwrap().clone()
}

fn held_documents_stay_until_the_release(scenario: Scenario) {
    let seeded = scenario.seed("events", owned(40));
    scenario.seed("events_elsewhere", owned(4));
    let held = of_alpha(&scenario);
    scenario.manage("events*", "delete = true");
    scenario.hold("case-7", "events", OF_ALPHA).expect_success();
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &held);
    assert_eq!(scenario.count("events_elsewhere"), 0);

    let files = scenario.archive().data_files();
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().data_files(), files, "held documents are exported over and over");
    assert_eq!(scenario.finding("events", "overdue"), None);

    scenario.release_hold("case-7").expect_success();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &seeded);
}

/// No transaction is open for the hold to abort, so only the check of the fence can stop the next one.
fn a_hold_added_between_two_deletes_keeps_every_match(scenario: Scenario) {
    scenario.seed("events", owned(2000));
    scenario.manage("events", "delete = true\nmax_rate = 20");
    let _daemon = scenario.start_daemon();
    wait_until("it is at work", || scenario.count("events") < 2000);

    scenario.hold("case-7", "events", OF_ALPHA).expect_success();
    let (held, left) = (of_alpha(&scenario), scenario.count("events"));
    wait_until("deletion has gone on", || scenario.count("events") < left - 20);
    assert_same_documents(&of_alpha(&scenario), &held);
}

/// The server holds up each delete command, so that some are in flight when the hold is added.
fn a_hold_added_in_mid_run_keeps_every_match(server: ServerBuilder) {
    let server = server.test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.seed("events", owned(4000));
    scenario.manage("events", "delete = true\nbatch_size = '16KiB'");
    let slow = FailPoint::delay(&server, &scenario.namespace("events"), &["delete"], Duration::from_millis(1500));
    let mut run = scenario.spawn(&["run", "--once"]);
    slow.wait_until_entered();

    scenario.hold("case-7", "events", OF_ALPHA).expect_success();
    let held = of_alpha(&scenario);
    assert!(held.len() > 500, "the run was nearly over");
    slow.release();
    run.wait().expect_success();
    assert_same_documents(&scenario.documents("events"), &held);
}

#[test]
fn a_hold_added_in_mid_run_keeps_every_match_on_a_replica_set() {
    a_hold_added_in_mid_run_keeps_every_match(ServerBuilder::replica_set());
}

#[test]
fn a_hold_added_in_mid_run_keeps_every_match_on_a_standalone() {
    a_hold_added_in_mid_run_keeps_every_match(ServerBuilder::standalone());
}

#[test]
fn holds_add_up_and_bind_a_policy_without_an_archive_too() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..10, 40));
    scenario.edit("events", 5, doc! { "flag": { "by": "$alpha" } });
    scenario.manage("events", "delete = true\narchive = 'none'");
    scenario.approve();
    for (name, query) in [
        ("list", r#"{"_id": {"$in": [0, 1]}}"#),
        ("range", r#"{"$and": [{"_id": {"$gte": 1}}, {"_id": {"$lt": 3}}]}"#),
        ("either", r#"{"$or": [{"flag.by": "$alpha"}, {"absent": {"$exists": true}}]}"#),
    ] {
        scenario.hold(name, "events", query).expect_success();
    }
    scenario.release_hold("list").expect_success();
    let held = scenario.matching("events", doc! { "_id": { "$in": [1, 2, 5] } });
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &held);
}

#[test]
fn the_list_and_the_trail_say_who_when_and_why() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(4));
    scenario.manage("events", "delete = true");
    scenario.hold("case-7", "events", OF_ALPHA).expect_success();
    let [hold] = &listed(&scenario)[..] else { panic!("not one hold") };
    assert_eq!(
        [&hold["name"], &hold["namespace"], &hold["reason"]],
        ["case-7", &scenario.namespace("events"), "a lawsuit"]
    );
    assert!(hold["where"].to_string().contains("alpha") && hold["by"].is_string() && hold["at"].is_string(), "{hold}");
    scenario.run(&["hold", "list"]).expect_success().expect_stdout("case-7");

    scenario.release_hold("case-7").expect_success();
    assert_eq!(listed(&scenario).len(), 0);
    assert_eq!(scenario.trail_actions(), ["hold-add", "hold-release"]);
    for (event, reason) in scenario.trail().iter().zip(["a lawsuit", "settled"]) {
        assert_eq!([&event["reason"], &event["namespace"]], [reason, &scenario.namespace("events")]);
        assert!(event["by"].is_string() && event["at"].is_string(), "{event}");
    }
}

#[test]
fn a_bad_hold_is_refused_and_changes_nothing() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(4));
    scenario.manage("events", "delete = true");
    for query in ["owner", "[]", r#"{"$where": "true"}"#, r#"{"owner": {"$regex": "a"}}"#, r#"{"_id": {"$in": 1}}"#] {
        scenario.hold("case-7", "events", query).expect_code(2);
    }
    scenario.hold("case-7", "events", OF_ALPHA).expect_success();
    assert!(!scenario.hold("case-7", "events", r#"{"owner": "beta"}"#).expect_stderr("case-7").status.success());
    assert!(!scenario.release_hold("case-8").expect_stderr("case-8").status.success());
    assert_eq!(scenario.trail_actions(), ["hold-add"]);
    let held = of_alpha(&scenario);
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &held);
}

#[test]
fn a_hold_that_ttl_can_defeat_fails_but_is_kept_and_reported() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", 60 * DAY);
    scenario.insert("events", owned(4));
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '60d'\nbrake = false"));
    scenario.hold("case-7", "events", OF_ALPHA).expect_code(3).expect_stderr("TTL");
    assert_eq!(listed(&scenario).len(), 1);
    assert!(scenario.findings("events").contains(&"critical hold-exposed".to_owned()));
    assert_eq!(scenario.ttls("events"), [60 * DAY]);

    scenario.write_policies(&scenario.ttl_policy("events", "retain = '60d'"));
    scenario.run_once().expect_success();
    assert_eq!(scenario.ttls("events"), [PARKED]);
    assert_eq!(scenario.finding("events", "hold-exposed"), None);
}

#[test]
fn a_partial_ttl_exposes_a_hold_only_if_a_document_can_match_both() {
    let scenario = Scenario::new();
    let partial = doc! { "expireAfterSeconds": 60 * DAY, "partialFilterExpression": { "tags": "temporary" } };
    scenario.create_index("events", doc! { "at": 1 }, partial);
    scenario.insert("events", [doc! { "tags": "audit" }, doc! { "tags": ["temporary", "legal"] }]);
    scenario.write_policies(&scenario.ttl_policy("events", "brake = false"));
    scenario.hold("apart", "events", r#"{"tags": "audit"}"#).expect_success();
    scenario.hold("both", "events", r#"{"tags": "legal"}"#).expect_code(3).expect_stderr("TTL");
}

#[test]
fn a_ttl_index_that_appears_later_exposes_the_hold() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(4));
    scenario.manage("events", "delete = true");
    scenario.hold("case-7", "events", OF_ALPHA).expect_success();
    assert_eq!(scenario.finding("events", "hold-exposed"), None);
    scenario.create_index("events", doc! { "at": -1 }, doc! { "expireAfterSeconds": 60 * DAY });
    assert!(scenario.has_finding("events", "hold-exposed"));
    scenario.rename("events", "renamed");
    assert!(scenario.has_finding("renamed", "hold-exposed"));
}

#[test]
fn a_hold_that_cannot_be_read_stops_deletion() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(8));
    scenario.manage("events", "delete = true");
    scenario.hold("case-7", "events", OF_ALPHA).expect_success();
    let holds = scenario.control.collection::<Document>("holds");
    holds.replace_one(doc! {}, doc! { "namespace": scenario.namespace("events") }).run().unwrap();
    scenario.run_once().expect_code(3).expect_stderr("hold");
    assert_eq!(scenario.count("events"), 8);
}

#[test]
fn a_dropped_control_database_does_not_read_as_no_holds() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(8));
    scenario.manage("events", "delete = true");
    scenario.hold("case-7", "events", OF_ALPHA).expect_success();
    scenario.run_once().expect_success();
    scenario.control.drop().run().unwrap();
    scenario.run_once().expect_code(3).expect_stderr("approve");
    assert_eq!(scenario.count("events"), 2);

    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 2);

    scenario.release_hold("case-7").expect_success();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn holds_up_to_their_limit_stop_no_cycle_and_one_more_is_refused() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(8));
    scenario.manage("events", "delete = true");
    scenario.hold("first", "events", OF_ALPHA).expect_success();
    // Most are written directly, which is quicker.
    let among =
        |count| format!(r#"{{"owner":{{"$in":[{}"alpha"]}}}}"#, format!(r#""{}","#, "x".repeat(992)).repeat(count));
    let holds = scenario.control.collection::<bson::Document>("holds");
    let mut large = holds.find_one(doc! {}).run().unwrap().unwrap();
    for name in (0..36).map(|number| format!("large {number}")) {
        large.extend(doc! { "_id": &name, "name": name, "where": among(115) });
        holds.insert_one(&large).run().unwrap();
    }
    scenario.hold("too much", "events", &among(100)).expect_code(2).expect_stderr("4 MiB in all");
    scenario.hold("small", "events", &among(1)).expect_success();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 2);
    assert_eq!(scenario.findings("events").iter().filter(|code| *code == "unreadable").count(), 0);
}
