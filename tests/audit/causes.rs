//! The audit names the real cause, stays quiet where there is none, and agrees with `init`.

use bson::{DateTime, Timestamp, bson};
use serde_json::Value;

use crate::support::*;

/// 2024-01-31T12:00:00Z.
const NOON: i64 = 1_706_702_400_000;
const TICKS: i64 = (NOON + 62_135_596_800_000) * 10_000;

/// It is too long to remove any of these documents.
fn with_ttl(scenario: &Scenario, collection: &str, field: &str, options: Document, documents: Vec<Document>) {
    let mut all = doc! { "expireAfterSeconds": 20 * 365 * 86_400 };
    all.extend(options);
    scenario.create_index(collection, doc! { field: 1 }, all);
    scenario.insert(collection, documents);
    scenario.write_policies("");
}

#[track_caller]
fn expect(scenario: &Scenario, collection: &str, code: &str, severity: &str, words: &[&str]) -> Value {
    let finding = scenario.finding(collection, code).unwrap_or_else(|| panic!("{:?}", scenario.findings(collection)));
    let text = format!("{} {}", finding["message"].as_str().unwrap(), finding["fix"].as_str().unwrap());
    assert!(finding["severity"] == severity && words.iter().all(|word| text.contains(word)), "{finding}");
    finding
}

fn times(scenario: &Scenario) -> Vec<Option<i64>> {
    scenario.documents("events").iter().map(|one| one.get_datetime("at").ok().map(DateTime::timestamp_millis)).collect()
}

fn with_values(values: &[Bson]) -> Scenario {
    let scenario = Scenario::new();
    let documents = (0..).zip(values).map(|(id, at): (i32, _)| doc! { "_id": id, "at": at });
    with_ttl(&scenario, "events", "at", doc! {}, documents.collect());
    scenario
}

#[test]
fn each_encoding_is_named_and_its_fix_converts_it() {
    let (values, names): (Vec<Bson>, Vec<&str>) = [
        (Timestamp { time: (NOON / 1000) as u32, increment: 1 }.into(), "BSON Timestamp"),
        (bson!(NOON * 1000), "epoch microseconds"),
        (bson!(NOON * 1_000_000), "epoch nanoseconds"),
        (bson!(TICKS), ".NET ticks"),
        (bson!([TICKS + 36_000_000_000, 60]), "\"epoch_micros\", \"dotnet_ticks\", \"epoch_nanos\", \"timestamp\"]"),
        (bson!("1706702400"), "epoch seconds as text"),
        (bson!("1706702400000"), "epoch milliseconds as text"),
        (bson!("/Date(1706702400000+0100)/"), "ASP.NET"),
        (bson!("Wed Jan 31 2024 13:00:00 GMT+0100 (Central European Standard Time)"), "Date.toString()"),
        (bson!("Wed, 31 Jan 2024 12:00:00 GMT"), "RFC 2822"),
        (bson!("2024/01/31"), "year/month/day"),
        (bson!("31/01/2024"), "day/month/year"),
        (bson!("1/31/2024, 12:00:00 AM"), "month/day/year"),
    ]
    .into_iter()
    .unzip();
    let scenario = with_values(&values);
    let finding = expect(&scenario, "events", "time-wrong-type", "error", &names);
    assert_eq!(scenario.findings("events"), ["error time-wrong-type"]);
    mongosh(&replica_set().uri(), finding["fix"].as_str().unwrap());
    assert_eq!(times(&scenario), vec![Some(NOON); values.len()]);
}

#[test]
fn a_day_and_month_that_could_be_swapped_get_a_question() {
    let scenario = with_values(&[bson!("31.01.2024"), bson!("01.02.2024")]);
    let finding = expect(&scenario, "events", "time-wrong-type", "error", &["or January 2nd?"]);
    let fix = finding["fix"].as_str().unwrap();
    mongosh(&replica_set().uri(), fix);
    assert_eq!(times(&scenario), [Some(NOON), None]);
    let answer = fix.split("// Only if").nth(1).unwrap().split_once('\n').unwrap().1;
    mongosh(&replica_set().uri(), &answer.replace("// ", ""));
    assert_eq!(times(&scenario), [Some(NOON), Some(NOON + 86_400_000)]);
}

#[test]
fn a_time_inside_a_subdocument_gets_its_path() {
    let offset = bson!({ "DateTime": DateTime::from_millis(NOON), "Ticks": TICKS, "Offset": 0 });
    let scenario = with_values(&[offset, bson!({ "seconds": NOON / 1000, "nanos": 500_000_000 })]);
    let paths = ["time_field = \"at.DateTime\"", "time_field = \"at.seconds\" and time_format = \"epoch_seconds\""];
    let finding = expect(&scenario, "events", "time-wrong-type", "error", &paths);
    assert!(!finding.to_string().contains("nanos") && !finding.to_string().contains("Ticks"), "{finding}");
}

/// The policies that `init` writes for the scenario's database, with their comments.
fn drafted(scenario: &Scenario) -> String {
    let file = scenario.run(&["init"]).stdout;
    file.split("\n\n").filter(|part| part.contains(scenario.database.name())).collect::<Vec<_>>().join("\n\n")
}

#[test]
fn ttls_that_do_not_do_what_was_meant_are_named_and_init_marks_them() {
    let (scenario, young) = (Scenario::new(), days_ago(1));
    let many = |document: Document| vec![document; 300];
    let only = |filter: Document| doc! { "partialFilterExpression": filter };
    with_ttl(&scenario, "typo", "craetedAt", doc! { "sparse": true }, many(doc! { "createdAt": young }));
    with_ttl(&scenario, "other", "createdAt", doc! {}, many(doc! { "ts": young }));
    with_ttl(
        &scenario,
        "flag",
        "at",
        only(doc! { "verified": false }),
        many(doc! { "at": young, "isVerified": false }),
    );
    with_ttl(
        &scenario,
        "text",
        "at",
        only(doc! { "verified": "false" }),
        many(doc! { "at": young, "verified": false }),
    );
    with_ttl(&scenario, "case", "at", only(doc! { "state": "done" }), many(doc! { "at": young, "state": "DONE" }));
    with_ttl(&scenario, "users", "otpExpires", doc! {}, vec![doc! { "otpExpires": young }, doc! { "name": "a" }]);
    let doubts = [
        ("typo", "time-missing", "error", "`createdAt`?"),
        ("other", "time-missing", "error", "`ts`"),
        ("flag", "ttl-filter-empty", "error", "`isVerified`?"),
        ("text", "ttl-filter-empty", "error", "a bool"),
        ("case", "ttl-filter-empty", "error", "capital"),
        ("users", "ttl-whole-document", "warning", "whole document"),
    ];
    for (collection, code, severity, word) in doubts {
        expect(&scenario, collection, code, severity, &[word]);
    }
    assert_eq!(scenario.findings("users").len(), 1);
    assert_eq!(drafted(&scenario).matches("CHECK:").count(), doubts.len());
}

#[test]
fn healthy_ttls_raise_nothing_and_pass_under_the_file_from_init() {
    let (scenario, young) = (Scenario::new(), days_ago(1));
    with_ttl(&scenario, "posts", "expDate", doc! {}, vec![doc! { "expDate": young }, doc! { "createdAt": young }]);
    with_ttl(&scenario, "users", "expiresAt", doc! {}, vec![doc! { "createdAt": young, "emailVerified": true }]);
    with_ttl(&scenario, "access_tokens", "refreshTokenExpiresAt", doc! {}, vec![doc! { "expires": young }]);
    let filter = doc! { "partialFilterExpression": { "deleted": true, "state": "done" } };
    with_ttl(&scenario, "jobs", "at", filter, vec![doc! { "at": young, "state": "open", "deletedAt": young }]);
    let alarms = || {
        let all = ["posts", "users", "access_tokens", "jobs"].into_iter().flat_map(|name| scenario.findings(name));
        all.filter(|finding| !finding.starts_with("info")).collect::<Vec<_>>()
    };
    let file = drafted(&scenario);
    assert!(alarms().is_empty() && !file.contains("CHECK") && file.matches("\n[[policy]]").count() == 4, "{file}");
    scenario.write_policies(&file);
    assert_eq!(alarms(), [""; 0]);
}

#[test]
fn old_documents_outside_every_filter_are_reported() {
    let scenario = Scenario::new();
    scenario.seed(
        "events",
        [(0, 1), (1, 1), (2, 800), (3, 40)].map(|(tenant, days)| doc! { "t": tenant, "at": days_ago(days) }),
    );
    let policy = |tenant, keys| {
        scenario.managed_policy("events", &format!("name = 't{tenant}'\nfilter = '{{\"t\": {tenant}}}'\n{keys}"))
    };
    scenario.write_policies(&(policy(0, "") + &policy(1, "retain = '90d'")));
    expect(&scenario, "events", "filter-uncovered", "warning", &["1 document is"]);
    scenario.write_policies(
        &(policy(0, "") + &scenario.policy("events", "expiry = 'never'\nfilter = '{\"t\": {\"$ne\": 0}}'")),
    );
    assert_eq!(scenario.findings("events"), [""; 0]);
}

#[test]
fn pre_images_of_deleted_documents_are_reported() {
    let scenario = Scenario::new();
    let create = doc! { "create": "events", "changeStreamPreAndPostImages": { "enabled": true } };
    if let Err(error) = scenario.database.run_command(create).run() {
        return assert!(scenario.execute(doc! { "buildInfo": 1 }).get_str("version").unwrap() < "6", "{error}");
    }
    scenario.seed("events", aged_documents(0..1, 1));
    scenario.manage("events", "");
    assert!(!scenario.has_finding("events", "pre-images"));
    scenario.manage("events", "delete = true");
    let finding = expect(&scenario, "events", "pre-images", "warning", &["config.system.preimages"]);
    mongosh(&replica_set().uri(), finding["fix"].as_str().unwrap());
    assert!(!scenario.has_finding("events", "pre-images"));
}
