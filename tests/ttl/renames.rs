//! TTL goes on through a rename. An edit that it takes before retentiond has seen the new name is a gap.

use mongodb::sync::Collection;

use crate::support::*;

const HOUR: i64 = 3600;

/// Its policy covers a second database too. Document 0 is exported, and expires in five minutes.
fn exported(server: &Server) -> Scenario {
    let mut scenario = Scenario::on(server);
    scenario.daemon_settings.remove("interval");
    scenario.create_ttl_index("events", HOUR);
    let keys = format!("retain = '1h'\ncollections = ['{}*.events*']", scenario.database.name());
    scenario.write_policies(&scenario.ttl_policy("events", &keys));
    scenario
        .insert("events", [doc! { "_id": 0, "at": seconds_ago(HOUR - 300) }, doc! { "_id": 1, "at": seconds_ago(0) }]);
    scenario.run_once().expect_success();
    scenario
}

fn in_another_database(scenario: &Scenario) -> Collection<Document> {
    scenario.client.database(&format!("{}_other", scenario.database.name())).collection("events")
}

fn rename(scenario: &Scenario, to: &Collection<Document>) {
    let command = doc! { "renameCollection": scenario.namespace("events"), "to": to.namespace().to_string() };
    scenario.client.database("admin").run_command(command).run().unwrap();
}

/// A TTL that is shorter by eight minutes stands in for the wait.
fn has_gap_once_expired(scenario: &Scenario, collection: &Collection<Document>) -> bool {
    let index = doc! { "keyPattern": { "at": 1 }, "expireAfterSeconds": HOUR - 480 };
    let database = scenario.client.database(&collection.namespace().db);
    database.run_command(doc! { "collMod": collection.name(), "index": index }).run().unwrap();
    wait_until("TTL has removed it", || collection.find_one(doc! { "_id": 0 }).run().unwrap().is_none());
    // A majority write, after which no majority read sees it any more.
    scenario.insert("other", [doc! {}]);
    scenario.run_once();
    let findings = scenario.report(&["audit"]).json()["findings"].take();
    findings.as_array().unwrap().iter().any(|finding| finding["code"] == "export-gap")
}

fn has_gap_after_edit(scenario: &Scenario, to: Collection<Document>, edited: Document) -> bool {
    rename(scenario, &to);
    to.update_many(edited, doc! { "$set": { "edited": true } }).run().unwrap();
    has_gap_once_expired(scenario, &to)
}

#[test]
fn within_its_database() {
    for (edited, is_gap) in [(0, true), (1, false)] {
        let scenario = exported(ttl_replica_set());
        assert_eq!(has_gap_after_edit(&scenario, scenario.collection("events_2"), doc! { "_id": edited }), is_gap);
    }
}

#[test]
fn into_another_database() {
    for (edited, is_gap) in [(0, true), (2, false)] {
        let scenario = exported(ttl_replica_set());
        assert_eq!(has_gap_after_edit(&scenario, in_another_database(&scenario), doc! { "_id": edited }), is_gap);
    }
}

#[test]
fn with_no_document_left_to_know_it_by() {
    let scenario = exported(ttl_replica_set());
    assert!(has_gap_after_edit(&scenario, in_another_database(&scenario), doc! {}));
}

#[test]
fn with_no_change_stream() {
    let server = ServerBuilder::standalone().ttl_monitor().start();
    let scenario = exported(&server);
    rename(&scenario, &scenario.collection("events_2"));
    scenario.edit("events_2", 0, doc! { "edited": true });
    // Its last comparison was ten minutes ahead, and the export is further still.
    let index = doc! { "keyPattern": { "at": 1 }, "expireAfterSeconds": HOUR - 660 };
    scenario.execute(doc! { "collMod": "events_2", "index": index });
    wait_until("TTL has removed it", || scenario.count("events_2") == 1);
    scenario.run_once();
    assert!(scenario.has_finding("events_2", "export-gap"));
}

#[test]
fn a_new_collection_inherits_no_gap_from_one_that_was_dropped() {
    let scenario = exported(ttl_replica_set());
    scenario.collection("events").drop().run().unwrap();
    let new = in_another_database(&scenario);
    let index = doc! { "key": { "at": 1 }, "name": "at_1", "expireAfterSeconds": HOUR };
    let database = scenario.client.database(&new.namespace().db);
    database.run_command(doc! { "createIndexes": "events", "indexes": [index] }).run().unwrap();
    assert!(!has_gap_once_expired(&scenario, &new));
}
