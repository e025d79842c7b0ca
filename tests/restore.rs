//! `archive restore`.

use bson::{Decimal128, Timestamp};
use serde_json::json;

use crate::support::*;

/// Moves everything in `events` to the archive, and returns it.
fn archive_events(scenario: &Scenario, documents: Vec<Document>) -> Vec<RawDocumentBuf> {
    let seeded = scenario.seed("events", documents);
    scenario.manage("events", "delete = true\nbatch_size = '8KiB'");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    seeded
}

fn restore(scenario: &Scenario, into: &str, arguments: &[&str]) -> Output {
    let (source, target) = (scenario.namespace("events"), scenario.namespace(into));
    let command = ["archive", "restore", "--collection", &source, "--into", &target];
    scenario.report(&[&command, arguments].concat())
}

#[test]
fn restore_is_byte_exact() {
    let scenario = Scenario::new();
    let at = days_ago(40);
    let duplicate_keys = rawdoc! { "_id": "duplicate keys", "at": at, "k": 1, "k": 2 };
    scenario.database.collection::<RawDocumentBuf>("events").insert_one(duplicate_keys).run().unwrap();
    // An insert would replace a top-level zero timestamp with the time of day.
    let zero = Timestamp { time: 0, increment: 0 };
    scenario.insert("events", [doc! { "_id": "zero", "at": at }]);
    let replace = vec![doc! { "$replaceWith": { "$literal": { "_id": "zero", "ts": zero, "at": at } } }];
    scenario.collection("events").update_one(doc! { "_id": "zero" }, replace).run().unwrap();
    let numbers = doc! {
        "_id": "numbers", "z": -0.0, "at": at, "nan": f64::NAN, "long": 1_i64, "double": 1.0,
        "decimal": "1.00".parse::<Decimal128>().unwrap(), "min": DateTime::MIN,
    };
    let names = doc! { "_id": "names", "at": at, "a.b": 1, "nested": { "$x": "$y", "": null } };
    let seeded = archive_events(&scenario, [vec![numbers, names], aged_documents(0..200, 40)].concat());

    let report = restore(&scenario, "restored", &[]).expect_success().json();
    assert_eq!(report["restored"], 204);
    assert_same_documents(&scenario.documents("restored"), &seeded);
}

#[test]
fn restore_is_safe_to_repeat() {
    let scenario = Scenario::new();
    let seeded = archive_events(&scenario, aged_documents(0..100, 40));
    restore(&scenario, "restored", &[]).expect_success();
    scenario.collection("restored").delete_many(doc! { "_id": { "$lt": 10 } }).run().unwrap();
    let report = restore(&scenario, "restored", &[]).expect_success().json();
    assert_eq!(report["restored"], 10);
    assert_eq!(report["already_present"], 90);
    assert_same_documents(&scenario.documents("restored"), &seeded);
}

#[test]
fn restore_takes_a_time_range() {
    let scenario = Scenario::new();
    let seeded = archive_events(&scenario, aged_documents(0..100, 40));
    let time = |index: usize| seeded[index].get_datetime("at").unwrap().try_to_rfc3339_string().unwrap();
    restore(&scenario, "restored", &["--from", &time(20), "--to", &time(70)]).expect_success();
    assert_same_documents(&scenario.documents("restored"), &seeded[20..70]);
}

#[test]
fn restore_lists_conflicts_and_overwrites_nothing() {
    let scenario = Scenario::new();
    let mut expected = archive_events(&scenario, aged_documents(0..10, 40));
    let live = doc! { "_id": 7, "state": "live" };
    scenario.insert("restored", [live.clone()]);
    expected[7] = raw(&live);
    let report = restore(&scenario, "restored", &[]).expect_code(3).json();
    assert_eq!(report["restored"], 9);
    assert_only_id(&report["conflicts"], 7);
    assert_same_documents(&scenario.documents("restored"), &expected);
}

#[test]
fn restore_lists_ids_that_two_archived_documents_share() {
    let scenario = Scenario::new();
    archive_events(&scenario, aged_documents(0..10, 50));
    archive_events(&scenario, aged_documents(7..8, 40));
    let report = restore(&scenario, "restored", &[]).expect_code(3).json();
    assert_only_id(&report["collisions"], 7);
    assert_eq!(report["conflicts"]["count"], 0);
    assert_eq!(scenario.count("restored"), 10);
}

#[track_caller]
fn assert_only_id(list: &serde_json::Value, id: i32) {
    assert_eq!(list["count"], 1);
    assert_eq!(Bson::try_from(list["ids"].clone()).unwrap(), Bson::from(vec![id]));
}

#[test]
fn restore_recreates_options_and_indexes_without_ttl() {
    let scenario = Scenario::new();
    scenario.execute(doc! {
        "create": "events",
        "collation": { "locale": "fr", "strength": 2 },
        "validator": { "payload": { "$type": "string" } },
    });
    scenario.create_index("events", doc! { "payload": 1 }, doc! { "unique": true });
    scenario.create_index("events", doc! { "seen": 1 }, doc! { "expireAfterSeconds": 60 });
    archive_events(&scenario, aged_documents(0..10, 40));
    restore(&scenario, "restored", &[]).expect_success();

    let first_batch =
        |command| Bson::from(scenario.execute(command)).into_relaxed_extjson()["cursor"]["firstBatch"].take();
    let options = |name| first_batch(doc! { "listCollections": 1, "filter": { "name": name } })[0]["options"].take();
    assert_eq!(options("restored"), options("events"));
    let indexes = first_batch(doc! { "listIndexes": "restored" });
    let index = |name| indexes.as_array().unwrap().iter().find(|index| index["name"] == name).unwrap();
    assert_eq!(index("payload_1")["unique"], true);
    assert_eq!(index("at_1")["key"], json!({ "at": 1 }));
    assert_eq!(index("seen_1").get("expireAfterSeconds"), None);
}

#[test]
fn restore_refuses_a_target_whose_ttl_would_remove_the_data() {
    let scenario = Scenario::new();
    archive_events(&scenario, aged_documents(0..10, 40));
    scenario.create_index("expiring", doc! { "at": 1 }, doc! { "expireAfterSeconds": 3600 });
    restore(&scenario, "expiring", &[]).expect_code(3).expect_stderr("TTL");
    assert_eq!(scenario.count("expiring"), 0);
}

#[test]
fn restore_refuses_a_target_whose_policy_would_remove_the_data() {
    let scenario = Scenario::new();
    archive_events(&scenario, aged_documents(0..10, 40));
    scenario.manage("event*", "name = 'sweeper'\ndelete = true");
    for target in ["events", "events_restored"] {
        restore(&scenario, target, &[]).expect_code(3).expect_stderr("sweeper");
        assert_eq!(scenario.count(target), 0);
    }
}

#[test]
fn the_archive_alone_restores_onto_another_server() {
    let origin = Scenario::new();
    let seeded = archive_events(&origin, aged_documents(0..100, 40));
    let elsewhere = Scenario::on(standalone());
    std::fs::rename(origin.archive().root(), elsewhere.archive().root()).unwrap();
    elsewhere.write_policies("");
    let (source, target) = (origin.namespace("events"), elsewhere.namespace("events"));
    elsewhere.run(&["archive", "restore", "--collection", &source, "--into", &target]).expect_success();
    assert_same_documents(&elsewhere.documents("events"), &seeded);
}

#[test]
fn a_document_that_got_its_time_wins_over_its_quarantined_copy() {
    let scenario = Scenario::new();
    scenario.seed("events", [doc! { "_id": 1 }]);
    scenario.manage("events", "delete = true\nundated = 'quarantine'");
    scenario.run_once().expect_success();
    scenario.edit("events", 1, doc! { "at": days_ago(40) });
    let dated = scenario.documents("events");
    scenario.run_once().expect_success();
    assert_eq!(restore(&scenario, "back", &[]).expect_code(3).json()["collisions"]["count"], 1);
    assert_same_documents(&scenario.documents("back"), &dated);
}

#[test]
fn a_unique_key_that_was_not_archived_keeps_no_copy_out() {
    let scenario = Scenario::new();
    scenario.create_index("events", doc! { "payload": 1 }, doc! { "unique": true });
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true\nfields = ['other']");
    scenario.approve();
    scenario.run_once().expect_success();
    restore(&scenario, "back", &[]).expect_success().expect_stdout("is not unique").expect_stdout("hold only");
    assert_eq!(scenario.count("back"), 5);
}
