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
    restore(&scenario, "back", &[]).expect_success();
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

/// Of the target `back`.
fn index(scenario: &Scenario, name: &str) -> Option<serde_json::Value> {
    let mut listed = Bson::from(scenario.execute(doc! { "listIndexes": "back" })).into_relaxed_extjson();
    listed["cursor"]["firstBatch"].take().as_array().unwrap().iter().find(|index| index["name"] == name).cloned()
}

fn ignoring_case(scenario: &Scenario) {
    scenario.execute(doc! { "create": "events", "collation": { "locale": "en", "strength": 2 } });
}

#[test]
fn an_index_keeps_its_simple_collation_in_a_collection_that_ignores_case() {
    let scenario = Scenario::new();
    ignoring_case(&scenario);
    scenario.create_index("events", doc! { "code": 1 }, doc! { "unique": true, "collation": { "locale": "simple" } });
    scenario.create_index("events", doc! { "code": "text" }, doc! { "collation": { "locale": "simple" } });
    let codes = ["ab", "aB", "Ab", "AB"].map(|code| doc! { "at": days_ago(40), "code": code });
    let seeded = archive_events(&scenario, codes.to_vec());
    assert_eq!(restore(&scenario, "back", &[]).expect_success().json()["notes"], json!([]));
    assert_same_documents(&scenario.documents("back"), &seeded);
    let unique = index(&scenario, "code_1").unwrap();
    assert_eq!((&unique["unique"], unique.get("collation")), (&json!(true), None));
}

#[test]
fn no_index_keeps_an_archived_document_out() {
    let scenario = Scenario::new();
    scenario.create_index("events", doc! { "mail": 1 }, doc! { "unique": true });
    let early = doc! { "at": days_ago(50), "mail": "a", "place": "home", "x": [1], "y": [2] };
    let mut seeded = archive_events(&scenario, vec![early]);
    scenario.create_index("events", doc! { "place": "2dsphere" }, doc! {});
    scenario.create_index("events", doc! { "x": 1, "y": 1 }, doc! {});
    seeded.extend(archive_events(&scenario, vec![doc! { "at": days_ago(40), "mail": "a" }]));
    // The second target is as an interrupted restore leaves it.
    for is_resumed in [false, true] {
        scenario.collection("back").drop().run().unwrap();
        if is_resumed {
            scenario.insert("back", [Document::try_from(seeded[1].clone()).unwrap()]);
        }
        restore(&scenario, "back", &[])
            .expect_success()
            .expect_stdout("mail_1 is not unique")
            .expect_stdout("place_2dsphere was not recreated")
            .expect_stdout("x_1_y_1 was not recreated");
        assert_same_documents(&scenario.documents("back"), &seeded);
        assert_eq!(index(&scenario, "mail_1").unwrap().get("unique"), None);
    }

    scenario.create_index("own", doc! { "place": "2dsphere" }, doc! {});
    let report = restore(&scenario, "own", &[]).expect_code(3).json();
    assert_eq!((&report["restored"], &report["conflicts"]["count"]), (&json!(1), &json!(1)));
}

#[test]
fn ids_that_a_collation_takes_for_equal_collide_only_under_it() {
    let scenario = Scenario::new();
    ignoring_case(&scenario);
    archive_events(&scenario, vec![doc! { "_id": "a", "at": days_ago(50) }]);
    archive_events(&scenario, vec![doc! { "_id": "A", "at": days_ago(40) }]);
    let report = restore(&scenario, "back", &[]).expect_code(3).expect_stdout("without a collation").json();
    assert_eq!(report["collisions"]["ids"], json!(["a"]));
    scenario.execute(doc! { "create": "plain" });
    assert_eq!(restore(&scenario, "plain", &[]).expect_success().json()["restored"], 2);
}

#[test]
fn ids_from_before_a_collection_had_its_collation_all_come_back() {
    let scenario = Scenario::new();
    let mut seeded = archive_events(&scenario, ["a", "A"].map(|id| doc! { "_id": id, "at": days_ago(50) }).to_vec());
    scenario.collection("events").drop().run().unwrap();
    ignoring_case(&scenario);
    seeded.extend(archive_events(&scenario, vec![doc! { "_id": "b", "at": days_ago(40) }]));
    restore(&scenario, "back", &[]).expect_success().expect_stdout("no default collation");
    assert_same_documents(&scenario.documents("back"), &seeded);
}

#[test]
fn a_clustered_collection_comes_back_past_its_validator_and_unique_index() {
    if !mongodb_at_least(6, 0) {
        return;
    }
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "events", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } });
    scenario.create_index("events", doc! { "n": 1 }, doc! { "unique": true });
    let mut seeded = archive_events(&scenario, vec![doc! { "_id": days_ago(50), "at": days_ago(50), "n": 1 }]);
    scenario.execute(doc! { "collMod": "events", "validator": { "new": true } });
    seeded
        .extend(archive_events(&scenario, vec![doc! { "_id": days_ago(40), "at": days_ago(40), "n": 1, "new": true }]));
    restore(&scenario, "back", &[]).expect_success();
    assert_same_documents(&scenario.documents("back"), &seeded);
    assert_eq!(index(&scenario, "_id_").unwrap()["clustered"], true);
    assert!(scenario.collection("back").insert_one(doc! {}).run().is_err());
}

#[test]
fn a_collection_with_queryable_encryption_comes_back_without_naming_its_source() {
    if !mongodb_at_least(7, 0) {
        return;
    }
    let scenario = Scenario::new();
    let field = doc! { "path": "secret", "keyId": bson::Uuid::new(), "bsonType": "string", "queries": { "queryType": "equality" } };
    let state =
        doc! { "escCollection": "enxcol_.events.esc", "ecocCollection": "enxcol_.events.ecoc", "fields": [field] };
    scenario.execute(doc! { "create": "events", "encryptedFields": state });
    scenario.create_index("events", doc! { "__safeContent__": 1 }, doc! {});
    let binary =
        |subtype: u8, first: u8| bson::Binary { subtype: subtype.into(), bytes: [&[first][..], &[2; 31]].concat() };
    let stored = doc! { "_id": 1, "at": days_ago(40), "secret": binary(6, 14), "__safeContent__": [binary(0, 1)] };
    // As mongorestore loads it.
    scenario.execute(doc! { "insert": "events", "documents": [&stored], "bypassDocumentValidation": true });
    scenario.create_index("events", doc! { "at": 1 }, doc! {});
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    restore(&scenario, "back", &[]).expect_success().expect_stdout("encryptedFields");
    assert_eq!(scenario.documents("back"), [raw(&stored)]);
    let listed = scenario.execute(doc! { "listCollections": 1, "filter": { "name": "back" } }).to_string();
    assert!(!listed.contains("events"), "{listed}");
    restore(&scenario, "events", &[]).expect_code(3).expect_stderr("Queryable Encryption");
}
