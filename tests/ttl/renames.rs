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

fn rename(scenario: &Scenario, from: &Collection<Document>, to: &Collection<Document>) {
    let command = doc! { "renameCollection": from.namespace().to_string(), "to": to.namespace().to_string() };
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
    rename(scenario, &scenario.collection("events"), &to);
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
fn there_and_back() {
    let beside: fn(&Scenario) -> Collection<Document> = |scenario| scenario.collection("uncovered");
    for (away, edited) in
        [(beside, doc! { "_id": 0 }), (in_another_database, doc! { "_id": 0 }), (in_another_database, doc! {})]
    {
        let scenario = exported(ttl_replica_set());
        let (home, away) = (scenario.collection("events"), away(&scenario));
        rename(&scenario, &home, &away);
        away.update_many(edited.clone(), doc! { "$set": { "edited": true } }).run().unwrap();
        rename(&scenario, &away, &home);
        assert!(has_gap_once_expired(&scenario, &home), "{}: {edited}", away.namespace());
    }
}

#[test]
fn there_and_back_while_a_daemon_listens() {
    let mut scenario = exported(ttl_replica_set());
    scenario.set_daemon("interval", "5s");
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '1h'"));
    let last_turn = || scenario.status("events")["last_turn_at"].take();
    let (before, mut daemon) = (last_turn(), scenario.start_daemon());
    wait_until("it has had a turn", || last_turn() != before);
    daemon.signal(Signal::SIGSTOP);
    scenario.rename("events", "uncovered");
    scenario.edit("uncovered", 0, doc! { "edited": true });
    scenario.rename("uncovered", "events");
    daemon.signal(Signal::SIGCONT);
    wait_until("there is a gap", || scenario.has_finding("events", "export-gap"));
}

#[test]
fn in_a_rotation_each_collection_keeps_its_own_watch() {
    let scenario = exported(ttl_replica_set());
    let names = ["events", "events_1", "events_2", "events_3", "events_4"];
    for name in &names[..4] {
        scenario.create_ttl_index(name, HOUR);
        scenario.insert(name, [doc! { "_id": 2, "at": seconds_ago(600) }]);
    }
    scenario.run_once().expect_success();
    for pair in names.windows(2).rev() {
        scenario.rename(pair[0], pair[1]);
        scenario.set_ttl(pair[1], 300);
    }
    wait_until("TTL has removed them", || {
        names.iter().all(|name| scenario.matching(name, doc! { "_id": 2 }).is_empty())
    });
    scenario.run_once();
    assert!(names[1..].iter().all(|name| scenario.has_finding(name, "export-gap")));
}

#[test]
fn with_no_change_stream() {
    let server = ServerBuilder::standalone().ttl_monitor().start();
    let scenario = exported(&server);
    scenario.rename("events", "events_2");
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
