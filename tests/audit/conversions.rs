//! The fix for `time-wrong-type`, run in mongosh: each value becomes the right date, or stays as it is.

use bson::{bson, oid::ObjectId};

use super::*;

const CODE: &str = "time-wrong-type";
const SECONDS: i64 = 1_767_014_505;

fn date(millis: i64) -> Bson {
    DateTime::from_millis(SECONDS * 1000 + millis).into()
}

fn list(values: Bson) -> Vec<Bson> {
    values.as_array().unwrap().clone()
}

fn with_ttl(scenario: &Scenario, name: &str, values: Vec<Bson>) {
    scenario.create_index(name, doc! { "at": 1 }, ttl(DAY));
    scenario.insert(name, with_times(values));
}

fn stored(scenario: &Scenario, name: &str) -> Vec<Bson> {
    let documents = scenario.collection(name).find(doc! {}).sort(doc! { "_id": 1 }).run().unwrap();
    documents.map(|document| document.unwrap().remove("at").unwrap()).collect()
}

/// What a conversion of some format could take for an earlier time, or for any.
fn traps() -> Vec<Bson> {
    list(bson!([
        "2025-12-29T13:21:45",
        "2025-12-29 13:21:45,123",
        "2025-12-29",
        "2025-12-29T13:21:45[America/Lima]",
        "2025-12-29T13:21:45 CST",
        "2025-02-30T00:00:00Z",
        "0025-12-29T13:21:45Z",
        "1970-01-21T10:50:14Z",
        "0001-01-01T00:00:00Z",
        "12/01/2025",
        "",
        20_251_229,
        2_025_122_913,
        2_025_122_913.0,
        202_512_291_321_i64,
        20_251_229_132_145_i64,
        251_229_132_145_i64,
        SECONDS * 1_000_000,
        788_707_305,
        253_402_300_799_i64,
        0,
        -1,
        f64::INFINITY,
        ObjectId::from_bytes([1; 12]),
        ["2025-12-29T13:21:45Z"],
        [SECONDS],
        true,
    ]))
}

#[test]
fn what_is_certain_is_converted_and_what_the_audit_did_not_see_is_safe() {
    let scenario = Scenario::new();
    let id = ObjectId::from_parts(SECONDS.try_into().unwrap(), [0; 5], [0; 3]);
    let decimal: bson::Decimal128 = "1767014505.25".parse().unwrap();
    let (values, dates): (Vec<Bson>, Vec<Bson>) = [
        (bson!("2025-12-29T13:21:45Z"), 0),
        (bson!("2025-12-29T13:21:45,123Z"), 123),
        (bson!("2025-12-29 08:21:45.1230000-0500"), 123),
        (bson!("2025-12-29T14:21:45+01:00[Europe/Paris]"), 0),
        (bson!("2025-12-29T14:21+01"), -45_000),
        (bson!(i32::try_from(SECONDS).unwrap()), 0),
        (bson!(SECONDS as f64 + 0.5), 500),
        (bson!(decimal), 250),
        (bson!(SECONDS * 1000 + 7), 7),
        (bson!(SECONDS as f64 * 1000.0), 0),
        (bson!(id), 0),
    ]
    .map(|(value, millis)| (value, date(millis)))
    .into_iter()
    .unzip();
    for name in ["sound", "later"] {
        with_ttl(&scenario, name, values.clone());
    }
    let nested = [doc! { "a": { "at": SECONDS }, "due": true }, doc! { "a": [{ "at": SECONDS }], "due": true }];
    let partial = doc! { "expireAfterSeconds": DAY, "partialFilterExpression": { "due": true } };
    scenario.create_index("nested", doc! { "a.at": 1 }, partial);
    scenario.insert("nested", nested.into_iter().chain([doc! { "a": { "at": SECONDS } }]));

    let audit = Audit::with(&scenario, "");
    audit.expect_text("sound", CODE, "fix", "makes 11 documents expire at once");
    audit.expect_text("nested", CODE, "fix", "makes 1 document expire at once");
    scenario.insert("later", with_times(traps()));
    let script = ["sound", "later", "nested"].map(|name| audit.finding(name, CODE)["fix"].as_str().unwrap());
    mongosh(&replica_set().uri(), &script.join("\n"));

    assert_eq!(stored(&scenario, "sound"), dates);
    assert_eq!(stored(&scenario, "later"), [dates, traps()].concat());
    assert_eq!(scenario.matching("nested", doc! { "a.at": date(0) }).len(), 1);
    assert_eq!(scenario.matching("nested", doc! { "a.at": SECONDS }).len(), 2);
    assert_eq!(Audit::with(&scenario, "").findings("sound"), ["error overdue"]);
}

#[test]
fn a_doubt_withholds_the_conversion_and_is_named() {
    let scenario = Scenario::new();
    let cases = [
        ("local", bson!(["2025-12-29T13:21:45", "2025-12-29 13:21:45,123", "2025-12-29"]), "no time zone"),
        ("minutes", bson!([202_512_291_321_i64]), "digits of a date"),
        ("hours", bson!([2_025_122_913]), "digits of a date"),
        ("days", bson!([20_251_229]), "digits of a date"),
        ("since_2001", bson!([788_707_305]), "implausible"),
        ("random", bson!([SECONDS, 400_000_000, 4_000_000_000_i64]), "too many"),
        ("basic", bson!(["2025-12-29T132145Z"]), "does not parse"),
    ];
    for (name, values, _) in &cases {
        with_ttl(&scenario, name, list(values.clone()));
    }
    let audit = Audit::with(&scenario, "");
    for (name, _, reason) in cases {
        audit.expect_text(name, CODE, "fix", reason);
        // To declare a unit would make the daemon delete them as early.
        let finding = audit.finding(name, CODE).to_string();
        assert!(!finding.contains("updateMany") && !finding.contains("epoch"), "{finding}");
    }
}

#[test]
fn no_conversion_is_offered_that_the_server_would_refuse() {
    let scenario = two_shards().scenario();
    two_shards().split(&scenario, "events", "at", 0);
    scenario.insert("events", with_times([SECONDS]));
    let audit = Audit::with(&scenario, &scenario.managed_policy("events", ""));
    audit.expect_text("events", CODE, "fix", "in the shard key");
}
