//! The numbers: the same through every kind of index as by a scan, and honest about their limits.

use bson::bson;

use super::*;

#[test]
fn every_kind_of_index_gives_the_same_counts() {
    let scenario = Scenario::new();
    let shapes = [
        ("plain", 1, doc! {}),
        ("descending", -1, doc! {}),
        ("sparse", 1, doc! { "sparse": true }),
        ("hidden", 1, doc! { "hidden": true }),
        ("partial", 1, doc! { "partialFilterExpression": { "kind": "a" } }),
        ("tiny", 1, doc! {}),
    ];
    let (old, young) = (days_ago(40), days_ago(1));
    let values =
        bson!([old, days_ago(35), [young, old], [old, "x"], young, [young, "x"], "2020-01-01", 7, null, [], [[old]]]);
    for (name, direction, mut options) in shapes.clone() {
        options.extend(ttl(30 * DAY));
        scenario.create_index(name, doc! { "at": direction }, options);
        scenario.insert(name, values.as_array().unwrap().iter().map(|value| doc! { "kind": "a", "at": value }));
        scenario.insert(name, [doc! { "kind": "a" }]);
        if name != "tiny" {
            scenario.insert(name, padding(doc! { "kind": "a", "at": young }));
        }
    }
    scenario.insert("partial", [doc! { "kind": "b", "at": old }, doc! { "kind": "b" }]);

    let audit = Audit::with(&scenario, "");
    for (name, ..) in shapes {
        assert_eq!(audit.counts(name), ["4", "6"], "{name}");
        let age = audit.collection(name)["oldest_overdue_age_seconds"].as_i64().unwrap();
        assert_eq!(age / i64::from(DAY), 10, "{name}");
        let evidence = &audit.finding(name, "time-wrong-type")["evidence"];
        assert_eq!(evidence["types"], serde_json::json!({ "array": 1, "int": 1, "string": 1 }), "{name}");
        assert_eq!(audit.finding(name, "time-missing")["severity"], "info");
        assert_eq!(audit.finding(name, "overdue")["severity"], "error");
    }
}

#[test]
fn past_the_limit_a_healthy_collection_is_exact_and_a_backlog_is_not() {
    let scenario = Scenario::new();
    for (name, days) in [("healthy", 1), ("behind", 40), ("blank", 1)] {
        scenario.create_index(name, doc! { "at": 1 }, ttl(30 * DAY));
        scenario.insert(name, aged_documents(0..300, days));
    }
    scenario.insert("blank", padding(doc! {}));
    scenario.insert("blank", with_times(["behind all the nulls"]));
    scenario.insert("unindexed", aged_documents(0..300, 1));

    let audit = Audit::with(&scenario, &format!("[audit]\ncount_limit = 50\n{}", scenario.policy("*", TTL_POLICY)));
    assert_eq!(audit.counts("healthy"), ["0", "0"]);
    assert_eq!(audit.findings("healthy"), [""; 0]);
    assert_eq!(audit.counts("behind"), ["50+", "0"]);
    assert_eq!(audit.counts("blank"), ["0", "51+"]);
    assert_eq!(audit.findings("blank"), ["error time-wrong-type", "error time-missing"]);
    assert_eq!(audit.counts("unindexed"), ["0+", "0+"]);
    assert_eq!(audit.findings("unindexed"), ["error ttl-missing", "warning unreadable"]);
    audit.expect_text("unindexed", "ttl-missing", "fix", "could not be counted");
}

#[test]
fn normal_lateness_is_counted_and_raises_nothing() {
    let scenario = Scenario::new();
    scenario.create_index("events", doc! { "at": 1 }, ttl(60));
    scenario.insert("events", with_times([seconds_ago(61)]));
    let audit = Audit::with(&scenario, "");
    assert_eq!(audit.counts("events"), ["1", "0"]);
    assert_eq!(audit.findings("events"), [""; 0]);
}

#[test]
fn managed_expiry_goes_by_the_latest_date_and_by_the_filter() {
    let scenario = Scenario::new();
    let (old, young) = (days_ago(40), days_ago(1));
    for name in ["deleting", "exporting"] {
        scenario.seed(name, padding(doc! { "at": young, "done": true }));
        let values = [bson!(old), bson!([old, old]), bson!([old, young]), bson!([old, "x"])];
        scenario.insert(name, values.map(|at| doc! { "at": at, "done": true }));
        scenario.insert(name, [doc! { "at": old, "done": false }, doc! { "done": false }]);
    }
    let policy = |name, keys| scenario.managed_policy(name, &format!("filter = '{{\"done\": true}}'\n{keys}"));
    let audit = Audit::with(&scenario, &(policy("deleting", "delete = true") + &policy("exporting", "")));
    assert_eq!(audit.counts("deleting"), ["2", "1"]);
    assert_eq!(audit.findings("deleting"), ["error time-wrong-type", "error overdue", "info filter-uncovered"]);
    assert_eq!(audit.counts("exporting"), ["2", "1"]);
    assert_eq!(audit.findings("exporting"), ["error time-wrong-type", "info overdue", "info filter-uncovered"]);
}

#[test]
fn a_document_counts_once_under_several_ttls() {
    let scenario = Scenario::new();
    for field in ["a", "b"] {
        scenario.create_index("tokens", doc! { field: 1 }, ttl(DAY));
    }
    let (old, young) = (days_ago(9), days_ago(0));
    scenario.insert("tokens", [doc! { "a": old, "b": old }, doc! { "b": old }, doc! { "a": young }, doc! {}]);
    assert_eq!(Audit::with(&scenario, "").counts("tokens"), ["2", "1"]);
    scenario.insert("tokens", padding(doc! { "b": young }));
    assert_eq!(Audit::with(&scenario, "").counts("tokens"), ["2", "1"]);
}

#[test]
fn a_time_series_may_be_late_by_a_bucket() {
    let scenario = Scenario::new();
    for (name, days) in [("healthy", 20), ("behind", 90)] {
        let series = doc! { "timeField": "at", "granularity": "hours" };
        scenario.execute(doc! { "create": name, "timeseries": series, "expireAfterSeconds": DAY });
        scenario.insert(name, with_times([days_ago(days), days_ago(0)]));
    }
    let audit = Audit::with(&scenario, "");
    assert_eq!(audit.counts("healthy"), ["1", "0"]);
    assert_eq!(audit.findings("healthy"), [""; 0]);
    assert_eq!(audit.findings("behind"), ["error overdue"]);
}

#[test]
fn a_long_backlog_is_counted_exactly_up_to_the_limit_with_or_without_arrays() {
    let scenario = Scenario::new();
    scenario.seed("plain", aged_documents(0..1_500, 40).into_iter().chain(aged_documents(2_000..2_100, 1)));
    scenario.seed("longer", aged_documents(0..1_601, 40));
    let partly_young = (2_000..2_050).map(|id| doc! { "_id": id, "at": [days_ago(35), days_ago(1)] });
    scenario.seed("arrays", aged_documents(0..1_500, 40).into_iter().chain(partly_young));
    scenario.write_policies(&format!("[audit]\ncount_limit = 1600\n{}", scenario.managed_policy("*", "")));
    let report = scenario.report(&["audit"]).json();
    for (name, count, exact) in [("plain", 1_500, true), ("longer", 1_600, false), ("arrays", 1_500, true)] {
        let mut all = report["collections"].as_array().unwrap().iter();
        let one = all.find(|one| one["namespace"] == *scenario.namespace(name)).unwrap();
        assert_eq!(one["overdue"], serde_json::json!({ "count": count, "exact": exact }), "{name}");
    }
}
