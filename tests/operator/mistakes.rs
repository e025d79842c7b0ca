//! A mistake in a command is named, and an honest "no match" is not taken for one.

use bson::{Uuid, oid::ObjectId};

use crate::support::*;

const ID: &str = "65f000000000000000000001";
const KEY: &str = "00112233-4455-6677-8899-aabbccddeeff";

/// 300 documents of one shape over several batches, and before them the only one with `email`.
fn archived() -> Scenario {
    let scenario = Scenario::new();
    let ordinary = (0..300).map(|n| doc! { "at": days_ago(40), "customer": n, "note": "ObjectId(\"x\")" });
    let rare = doc! {
        "_id": ObjectId::parse_str(ID).unwrap(), "at": DateTime::parse_rfc3339_str("2020-01-31T00:00:00Z").unwrap(),
        "email": "a@example.com", "key": Uuid::parse_str(KEY).unwrap(), "big": 9_007_199_254_740_993_i64,
    };
    scenario.seed("events", ordinary.chain([rare]));
    scenario.write_policies(&policies(&scenario));
    scenario.run_once().expect_success();
    scenario
}

fn policies(scenario: &Scenario) -> String {
    scenario.managed_policy("events", "delete = true\nbatch_size = '8KiB'")
}

/// `find`, `restore`, and `erase` as a preview and in earnest.
fn each_command(scenario: &Scenario, collection: &str, query: &str) -> [Output; 4] {
    let into = scenario.namespace("back");
    [&["find"][..], &["restore", "--into", &into], &["erase"], &["erase", "--yes"]]
        .map(|command| scenario.run_on(collection, &[&["archive"], command, &["--where", query]].concat()))
}

#[test]
fn every_command_names_the_same_cause() {
    let scenario = archived();
    let bare_id = format!(r#"{{"_id": "{ID}"}}"#);
    let cases = [
        ("events", r#"{"customer": "42"}"#, "without quotes"),
        ("events", &bare_id, "ObjectId("),
        ("events", r#"{"at": {"$gte": "2020-01-01"}}"#, "ISODate("),
        ("events", r#"{"Customer ": 42}"#, r#"did you mean "customer""#),
        ("events", r#"{"account": 42}"#, r#"the field "account""#),
        ("evnts", r#"{"customer": 42}"#, ".events\"?"),
        ("Events ", r#"{"customer": 42}"#, ".events\"?"),
    ];
    for (collection, query, cause) in cases {
        for output in each_command(&scenario, collection, query) {
            output.expect_code(3).expect_stderr(cause);
        }
    }
    for output in each_command(&scenario, "events", "{at: {$gte: ISODate('2021-01-01'), $lt: ISODate('2020-01-01')}}") {
        output.expect_code(2).expect_stderr("swap");
    }
    // It would otherwise leave one of the two, and say that it was done.
    let partly = ["archive", "erase", "--yes", "--where", r#"{"customer": {"$in": [1, "2"]}}"#];
    scenario.run_on("events", &partly).expect_code(3).expect_stderr("without quotes");
    assert_eq!(scenario.find_archived("events", &[]).len(), 301);
    let one_day = ["archive", "find", "--from", "2020-01-31", "--to", "2020-01-31"];
    scenario.run_on("events", &one_day).expect_code(2).expect_stderr("not included");
    for (number, (collection, query, cause)) in cases.into_iter().enumerate().take(6) {
        scenario.hold(&format!("case{number}"), collection, query).expect_code(3).expect_stderr(cause);
    }
}

#[test]
fn a_decimal_is_asked_for_as_one() {
    let scenario = Scenario::new();
    let amount = |text: &str| Bson::Decimal128(text.parse().unwrap());
    let documents = [(amount("19.90"), amount("1.1")), (amount("2.5"), 1.1.into()), (amount("3"), amount("3"))];
    scenario.seed("events", documents.map(|(amt, mixed)| doc! { "at": days_ago(40), "amt": amt, "mixed": mixed }));
    scenario.write_policies(&policies(&scenario));
    scenario.run_once().expect_success();
    for query in [r#"{amt: "19.90"}"#, "{amt: 19.90}", r#"{mixed: "1.1"}"#] {
        for output in each_command(&scenario, "events", query) {
            output.expect_code(3).expect_stderr(r#"Decimal128("19.90")"#);
        }
    }
    for query in [r#"{amt: Decimal128("19.90")}"#, "{amt: 2.5}", "{amt: {$gt: 19.1}}", "{mixed: 1.1}"] {
        assert_eq!(scenario.find_archived("events", &["--where", query]).len(), 1, "{query}");
    }
    for _ in 0..2 {
        scenario.run_on("events", &["archive", "erase", "--yes", "--where", "{mixed: 1.1}"]).expect_success();
    }
}

#[test]
fn an_honest_no_match_succeeds() {
    let scenario = archived();
    scenario.create_index("fresh", doc! { "at": 1 }, doc! {});
    scenario.insert("events", [doc! { "at": days_ago(0), "phone": "1" }]);
    let later = scenario.managed_policy("later", "") + &scenario.managed_policy("fre*", "");
    scenario.write_policies(&(policies(&scenario) + &later));
    let subject = r#"{"email": "a@example.com"}"#;
    scenario.run_on("events", &["archive", "find", "--from", "2021-01-01", "--where", subject]).expect_success();
    scenario.run_on("events", &["archive", "erase", "--where", r#"{"phone": "2"}"#]).expect_success();
    for (collection, query) in [
        ("events", r#"{"customer": {"$in": [999, "999"]}, "removed": null}"#),
        ("events", r#"{"email": "b@example.com"}"#),
        ("events", subject),
        ("events", subject),
        ("later", subject),
        ("fresh", subject),
    ] {
        for output in each_command(&scenario, collection, query) {
            output.expect_success();
        }
    }
    assert_eq!(scenario.find_archived("events", &[]).len(), 300);
    scenario.run_on("fres", &["archive", "find"]).expect_code(3).expect_stderr("no archive holds");
    scenario.run_on("events", &["archive", "erase", "--where", r#"{"account": 1}"#]).expect_code(3);
}

#[test]
fn what_is_pasted_from_mongosh_is_read() {
    let scenario = archived();
    let pasted = format!(
        "{{ _id: ObjectId('{ID}'), at: {{ $gte: ISODate(\"2020-01-31T00:00:00.000Z\"), $lt: new Date('2020-02-01') }},\n  \
         key: UUID('{KEY}'), big: Long('9007199254740993'), }}"
    );
    assert_eq!(scenario.find_archived("events", &["--where", &pasted]).len(), 1);
    assert_eq!(scenario.find_archived("events", &["--where", r#"{note: 'ObjectId("x")'}"#]).len(), 300);
    let range = ["--from", "ISODate('2020-01-31')", "--to", "new Date(\"2020-02-01T00:00:00Z\")"];
    assert_eq!(scenario.find_archived("events", &range).len(), 1);
    scenario.hold("case", "events", &pasted).expect_success().expect_stdout("1 archived");
    scenario.insert("events", [doc! { "_id": { "n": 5_i64 }, "at": days_ago(0) }]);
    scenario.run_on("events", &["explain", "--id", "{ n: NumberLong(5) }"]).expect_success();
}

/// One old document with "José" in Latin-1.
pub fn insert_latin1(scenario: &Scenario) {
    let mut bytes = rawdoc! { "_id": 1, "at": days_ago(40), "inner": [{ "name": "Jos~" }] }.into_bytes();
    let last = bytes.iter().rposition(|byte| *byte == b'~').unwrap();
    bytes[last] = 0xe9;
    scenario.create_index("events", doc! { "at": 1 }, doc! {});
    let document = RawDocumentBuf::from_bytes(bytes).unwrap();
    let insert = rawdoc! { "insert": "events", "documents": [document] };
    scenario.database.run_raw_command(insert).run().unwrap();
}

#[test]
fn text_that_is_not_utf8_is_exact_or_reported() {
    let scenario = Scenario::new();
    insert_latin1(&scenario);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.find_archived("events", &[]), &scenario.documents("events"));
    scenario.run_on("events", &["archive", "find"]).expect_code(3).expect_stdout("Jos").expect_stderr("--output bson");
    for output in each_command(&scenario, "events", r#"{"inner.name": "José"}"#) {
        output.expect_code(3).expect_stderr("UTF-8");
    }
    scenario.run_on("events", &["archive", "find", "--where", r#"{"inner.name": "Zoë"}"#]).expect_success();
}
