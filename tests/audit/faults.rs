//! Kinds of fault that are told by more than a count, and what the policy file can say about them.

use bson::{bson, oid::ObjectId};
use retentiond::{
    audit::{ControlFacts, Finding, RecordedState, Severity, judge},
    model::Namespace,
    mongo::{Mongo, catalog::Ttl},
    policy::{self, Code},
    retention::observe_with,
};

use super::*;

#[test]
fn mistyped_times_are_named_with_their_likely_format() {
    let scenario = Scenario::new();
    scenario.create_index("queue", doc! { "at": 1 }, ttl(DAY));
    let values = bson!(["2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z", 1_577_836_800, 1_577_836_800_000_i64, "soon"]);
    scenario.insert("queue", values.as_array().unwrap().iter().zip(1..).map(|(at, id)| doc! { "_id": id, "at": at }));
    let audit = Audit::with(&scenario, "");
    let guesses = "2 look like ISO 8601 times, 1 looks like epoch seconds, 1 looks like epoch milliseconds";
    audit.expect_text("queue", "time-wrong-type", "message", guesses);
    audit.expect_text("queue", "time-wrong-type", "fix", "3 documents expire at once");
    assert_eq!(audit.finding("queue", "time-wrong-type")["evidence"]["example_ids"], serde_json::json!([1, 2, 3]));
}

#[test]
fn each_time_format_counts_and_deletes_its_own_values_and_keeps_the_rest() {
    let scenario = Scenario::new();
    let (old, young) = (days_ago(40).timestamp_millis(), days_ago(1).timestamp_millis());
    let iso = |millis| DateTime::from_millis(millis).try_to_rfc3339_string().unwrap();
    let id = |millis: i64| ObjectId::from_parts((millis / 1000).try_into().unwrap(), [0; 5], [0; 3]);
    let formats = [
        (
            "iso8601",
            bson!(iso(young)),
            bson!([iso(old), "2020-01-01T09:00:00+09:00", "2020-13-45", "yesterday", days_ago(40)]),
        ),
        ("epoch_seconds", bson!(young / 1000), bson!([old / 1000, (old / 1000) as f64, old, 0, f64::NAN])),
        ("epoch_millis", bson!(young), bson!([old, old as f64, old / 1000, old * 1000, "x"])),
        ("objectid", bson!(id(young)), bson!([id(old), id(old), id(old).to_hex(), 7, days_ago(40)])),
    ];
    let mut policies = String::new();
    for (format, young, values) in &formats {
        scenario.seed(format, padding(doc! { "at": young }));
        scenario.insert(format, with_times(values.as_array().unwrap().clone()));
        policies += &scenario.managed_policy(format, &format!("time_format = '{format}'\ndelete = true"));
    }
    let audit = Audit::with(&scenario, &policies);
    let seeded = formats.each_ref().map(|(format, ..)| scenario.documents(format));
    scenario.run_once().expect_success();
    for ((format, ..), mut kept) in formats.into_iter().zip(seeded) {
        assert_eq!(audit.counts(format), ["2", "3"], "{format}");
        let due: Vec<RawDocumentBuf> = kept.drain(300..302).collect();
        assert_same_documents(&scenario.archive_of(format).documents(), &due);
        assert_same_documents(&scenario.documents(format), &kept);
    }
}

#[test]
fn undated_decides_how_much_a_missing_field_matters() {
    let scenario = Scenario::new();
    let mut policies = String::new();
    for undated in ["report", "keep", "quarantine"] {
        scenario.create_index(undated, doc! { "createdDate": 1 }, doc! {});
        scenario.insert(undated, [doc! { "created_at": days_ago(1) }]);
        policies += &scenario.managed_policy(undated, &format!("time_field = 'createdDate'\nundated = '{undated}'"));
    }
    let audit = Audit::with(&scenario, &policies);
    assert_eq!(audit.findings("report"), ["error time-missing"]);
    audit.expect_text("report", "time-missing", "message", "Did you mean `created_at`?");
    // Once a document has the field, its name is beyond doubt.
    for name in ["quarantine", "keep"] {
        scenario.insert(name, [doc! { "createdDate": days_ago(1) }]);
    }
    let audit = Audit::with(&scenario, &policies);
    assert_eq!(audit.findings("quarantine"), ["warning time-missing"]);
    assert_eq!(audit.findings("keep"), [""; 0]);
    assert_eq!(audit.counts("keep"), ["0", "1"]);

    scenario.manage("keep", "undated = 'quarantine'\narchive = 'none'");
    scenario.run(&["check"]).expect_code(2).expect_stderr("needs an archive");
}

#[test]
fn a_ttl_on_gridfs_files_alone_orphans_chunks() {
    let scenario = Scenario::new();
    for name in ["fs.files", "both.files", "both.chunks", "lone.files"] {
        scenario.create_index(name, doc! { "uploadDate": 1 }, ttl(DAY));
    }
    scenario.insert("fs.chunks", [doc! { "files_id": 1, "n": 0, "data": noise(100 << 10) }]);
    let audit = Audit::with(&scenario, "");
    audit.expect_text("fs.files", "gridfs-orphans", "message", "About 100.0 KiB");
    assert_eq!(["both.files", "both.chunks", "lone.files"].map(|name| audit.findings(name).len()), [0; 3]);
}

#[test]
fn milliseconds_are_suspect_and_the_fix_says_what_it_would_remove() {
    let scenario = Scenario::new();
    scenario.create_index("sessions", doc! { "at": 1 }, ttl(1000 * DAY));
    scenario.insert("sessions", aged_documents(0..4, 2));
    let audit = Audit::with(&scenario, "");
    assert_eq!(audit.findings("sessions"), ["warning ttl-suspect-value"]);
    assert_eq!(audit.counts("sessions"), ["0", "0"]);
    audit.expect_text("sessions", "ttl-suspect-value", "fix", "4 documents expire at once");
}

#[test]
fn uncovered_collections_come_largest_first() {
    let scenario = Scenario::new();
    for (name, count) in [("a", 1), ("b", 30), ("c", 5)] {
        scenario.insert(name, aged_documents(0..count, 1));
    }
    let audit = Audit::with(&scenario, "");
    let names = audit.report["uncovered"].as_array().unwrap().iter().map(|entry| entry["namespace"].as_str().unwrap());
    let prefix = scenario.namespace("");
    assert_eq!(names.filter_map(|name| name.strip_prefix(&prefix)).collect::<Vec<_>>(), ["b", "c", "a"]);
    assert_eq!(audit.findings("a"), ["info uncovered"]);
    let storage = &audit.about("uncovered", "b")[0]["storage"];
    let [live, allocated, reusable] =
        ["live_bytes", "allocated_bytes", "reusable_bytes"].map(|name| storage[name].as_u64().unwrap());
    assert_eq!(live, scenario.documents("b").iter().map(|document| document.as_bytes().len() as u64).sum::<u64>());
    assert!(reusable < allocated, "{storage}");
}

#[test]
fn a_waiver_holds_for_its_code_and_collections_until_it_ends() {
    let scenario = Scenario::new();
    for name in ["waived", "lapsed", "other"] {
        scenario.seed(name, aged_documents(0..1, 40));
    }
    let waiver = |code: &str, name, until| {
        format!(
            "[[waive]]\ncode = '{code}'\ncollections = ['{}']\nreason = 'migrating'\nuntil = {until}\n",
            scenario.namespace(name)
        )
    };
    let waivers = waiver("ttl-missing", "waived", "2999-01-01") + &waiver("ttl-missing", "lapsed", "'2020-01-01'");
    let audit = Audit::with(&scenario, &(scenario.policy("*", TTL_POLICY) + &waivers));
    assert_eq!(audit.findings("waived"), ["error overdue"]);
    assert_eq!(audit.about("waived", "waived")[0]["reason"], "migrating");
    audit.expect_text("lapsed", "ttl-missing", "message", "waiver ended at 2020-01-02");
    audit.finding("other", "ttl-missing");

    scenario.write_policies(&waiver("ttl-mising", "waived", "2999-01-01"));
    scenario.run(&["check"]).expect_code(2).expect_stderr("\"ttl-missing\"");
}

#[test]
fn our_own_brake_is_no_drift_and_held_documents_are_not_overdue() {
    let scenario = Scenario::new();
    for name in ["braked", "held"] {
        scenario.create_index(name, doc! { "at": 1 }, ttl(30 * DAY));
        scenario.insert(name, aged_documents(0..5, 40));
    }
    scenario.execute(doc! { "collMod": "braked", "index": { "name": "at_1", "expireAfterSeconds": i32::MAX } });
    scenario.write_policies(&scenario.policy("*", TTL_POLICY));
    let config = policy::load(&scenario.config_path()).unwrap();
    let namespace = |name| Namespace::new(scenario.database.name(), name);
    let original = Ttl {
        index: Some("at_1".into()),
        field: "at".into(),
        after: config.policies[0].shortest_life().unwrap(),
        filter: doc! {},
    };
    let control = ControlFacts {
        former_names: <_>::default(),
        findings: vec![Finding::new(Code::BrakeEngaged, Severity::Warning, Some(namespace("braked")), "", "")],
        collections: [
            (namespace("braked"), RecordedState { braked: vec![original], ..<_>::default() }),
            (namespace("held"), RecordedState { holds: vec![doc! { "_id": { "$lt": 3 } }], ..<_>::default() }),
        ]
        .into(),
    };
    let report = tokio::runtime::Runtime::new().unwrap().block_on(async move {
        let mongo = Mongo::connect(&config.uri.read().unwrap()).await.unwrap();
        judge(&config, &control, &observe_with(&mongo, &config, &control).await.unwrap())
    });
    let audit = Audit { report: serde_json::to_value(report).unwrap(), database: scenario.database.name().to_owned() };
    assert_eq!(audit.findings("braked"), ["warning brake-engaged"]);
    assert_eq!(audit.counts("held"), ["2", "0"]);
}

#[test]
fn the_manual_has_a_section_for_each_code() {
    let manual = include_str!("../../docs/findings.md");
    for code in Code::ALL {
        assert!(manual.contains(&format!("\n### {}\n", code.name())), "{}", code.name());
    }
}
