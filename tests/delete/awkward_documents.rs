//! Documents on which simple archivers lose or keep the wrong thing.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Decimal128, JavaScriptCodeWithScope, Timestamp, bson};

use crate::support::*;

on_each_topology!(
    every_id_type_mixed_on_one_timestamp,
    a_document_of_16_mib,
    an_array_goes_only_when_all_its_dates_are_old,
    a_dotted_path_goes_only_when_all_its_dates_are_old,
    a_missing_or_mistyped_time_never_permits_deletion,
    dates_at_the_extremes,
    ids_under_a_case_insensitive_collation,
);

/// Seeds both lists, runs a deleting policy, and expects exactly the first to move to the archive.
#[track_caller]
fn assert_sorted_out(scenario: &Scenario, field: &str, going: Vec<Document>, staying: Vec<Document>) {
    scenario.create_index("events", doc! { field: 1 }, doc! {});
    scenario.insert("events", going);
    let going = scenario.documents("events");
    if !staying.is_empty() {
        scenario.insert("events", staying);
    }
    let mut staying = scenario.documents("events");
    staying.retain(|document| !going.contains(document));

    let keys = format!("delete = true\nbatch_size = '4KiB'\ntime_field = '{field}'\nplaceholder_dates = 'real'");
    scenario.manage("events", &keys);
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &staying);
    let mut archived = scenario.archive().documents();
    archived.retain(|document| !staying.contains(document));
    assert_same_documents(&archived, &going);

    let files = scenario.archive().files();
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().files(), files, "what stays is not unfinished work");
}

fn with_values(field: &str, values: Bson) -> Vec<Document> {
    let values = values.as_array().unwrap();
    values.iter().map(|value| doc! { field: value }).collect()
}

fn every_id_type_mixed_on_one_timestamp(scenario: Scenario) {
    let binary = |subtype, length| Binary { subtype, bytes: vec![7; length] };
    let ids = bson!([
        Bson::MinKey, Bson::MaxKey, null, true, false,
        1, 2_i64, 2.5, f64::NAN, f64::INFINITY, -0.0, i64::MAX, i64::MAX - 1,
        "3.10".parse::<Decimal128>().unwrap(),
        "", "1", "$at", "a\0b", "é", Bson::Symbol("symbol".into()),
        ObjectId::new(), DateTime::MIN, days_ago(1), Timestamp { time: 5, increment: 1 },
        binary(BinarySubtype::Generic, 0), binary(BinarySubtype::Generic, 16), binary(BinarySubtype::Uuid, 16),
        {}, { "a": 1, "b": 2 }, { "b": 2, "a": 1 }, { "a": [1, 2] }, { "a.b": 1 }, { "$ref": "users", "$id": 1 },
        Bson::JavaScriptCode("1".into()),
        JavaScriptCodeWithScope { code: "x".into(), scope: doc! { "x": 1 } },
    ]);
    let at = days_ago(40);
    let mut documents = with_values("_id", ids);
    for document in &mut documents {
        // Large enough that batches end inside the tie.
        document.extend(doc! { "at": at, "payload": noise(1000) });
    }
    assert_sorted_out(&scenario, "at", documents, Vec::new());
}

fn a_document_of_16_mib(scenario: Scenario) {
    let mut largest = doc! { "_id": 100, "at": days_ago(40), "payload": "" };
    let room = 16 * 1024 * 1024 - raw(&largest).as_bytes().len();
    largest.insert("payload", &noise(1 << 16).repeat(256)[..room]);
    let documents = [aged_documents(0..3, 41), vec![largest], aged_documents(3..6, 39)];
    assert_sorted_out(&scenario, "at", documents.concat(), Vec::new());
}

fn an_array_goes_only_when_all_its_dates_are_old(scenario: Scenario) {
    let (older, old, young, future) = (days_ago(90), days_ago(40), days_ago(1), days_ago(-9));
    let going = bson!([old, [old], [older, old], [old, older, old]]);
    let staying = bson!([[old, young], [young, old], [older, future, old], [young], [], [[old]]]);
    assert_sorted_out(&scenario, "at", with_values("at", going), with_values("at", staying));
}

fn a_dotted_path_goes_only_when_all_its_dates_are_old(scenario: Scenario) {
    let (old, young) = (days_ago(40), days_ago(1));
    let going = bson!([{ "at": old }, [{ "at": old }, { "at": old }], [{ "at": [old] }]]);
    let staying = bson!([
        { "at": young },
        { "other": old },
        [{ "at": old }, { "at": young }],
        [{ "at": [old, young] }],
        old,
    ]);
    assert_sorted_out(&scenario, "log.at", with_values("log", going), with_values("log", staying));
}

fn a_missing_or_mistyped_time_never_permits_deletion(scenario: Scenario) {
    let old = days_ago(400);
    let mistyped = bson!([
        null, 0, 1_500_000_000, old.timestamp_millis(), 1.5, "2001-01-01T00:00:00Z", true,
        Timestamp { time: 5, increment: 1 }, ObjectId::from_bytes([0; 12]), { "date": old },
        Bson::MinKey, Bson::MaxKey, ["2001-01-01"],
    ]);
    let staying = [with_values("at", mistyped), vec![doc! { "At": old }]].concat();
    assert_sorted_out(&scenario, "at", aged_documents(0..2, 40), staying);
}

fn dates_at_the_extremes(scenario: Scenario) {
    let going = [i64::MIN, -62_200_000_000_000, -1, 0].map(DateTime::from_millis);
    let staying = [253_402_300_800_000, i64::MAX].map(DateTime::from_millis);
    let documents = |dates: &[DateTime]| dates.iter().map(|at| doc! { "at": at }).collect();
    assert_sorted_out(&scenario, "at", documents(&going), documents(&staying));
}

fn ids_under_a_case_insensitive_collation(scenario: Scenario) {
    scenario.execute(doc! { "create": "events", "collation": { "locale": "en", "strength": 2 } });
    let at = days_ago(40);
    let going = ["a", "B", "c", "D"].map(|id| doc! { "_id": id, "at": at, "payload": noise(3000) });
    assert_sorted_out(&scenario, "at", going.into(), vec![doc! { "_id": "b2", "at": days_ago(1) }]);
}

#[test]
fn a_hundred_thousand_documents_on_one_timestamp() {
    let mut scenario = Scenario::new();
    // Or it would make way for the other tests, as it does for an application.
    scenario.set_daemon("pace", "full");
    let at = days_ago(40);
    // Stored in another order than that of `_id`, which a time index does not sort by. They come in runs, since
    // a seek for each one takes the server minutes when other tests keep the processors busy.
    let documents = (0..100_000).map(|n| doc! { "_id": n / 1000 * 37 % 100 * 1000 + n % 1000, "at": at });
    let seeded = scenario.seed("events", documents);
    scenario.manage("events", "delete = true\nbatch_size = '256KiB'");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.archive().documents(), &seeded);
}

#[test]
fn an_export_resumes_inside_a_tie() {
    let scenario = Scenario::new();
    let at = days_ago(40);
    scenario.manage("events", "batch_size = '4KiB'");
    for ids in [1000..2000, 0..500, 2000..2500] {
        let all = scenario.seed("events", ids.map(|id| doc! { "_id": id, "at": at }));
        scenario.run_once().expect_success();
        assert_same_documents(&scenario.archive().documents(), &all);
    }
}
