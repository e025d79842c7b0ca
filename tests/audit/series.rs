//! How a time series is laid out, and what `apply` does about it.

use super::*;

const POLICY: &str = "expiry = 'ttl'\nretain = '90d'\n";

/// With the index that servers before 6.3 leave out, and `each` measurements of every source, `interval` apart.
pub(super) fn fill(scenario: &Scenario, name: &str, granularity: &str, [sources, each, interval]: [i64; 3]) {
    let series = doc! { "timeField": "at", "metaField": "source", "granularity": granularity };
    scenario.execute(doc! { "create": name, "timeseries": series, "expireAfterSeconds": 90 * DAY });
    scenario.create_index(name, doc! { "source": 1, "at": 1 }, doc! {});
    let of_source = |source| (0..each).rev().map(move |n| doc! { "at": seconds_ago(n * interval), "source": source });
    scenario.insert(name, (0..sources).flat_map(of_source));
}

fn options(scenario: &Scenario, name: &str) -> Value {
    let listed = scenario.execute(doc! { "listCollections": 1, "filter": { "name": name } });
    Bson::from(listed).into_relaxed_extjson()["cursor"]["firstBatch"][0]["options"].take()
}

#[test]
fn badly_filled_buckets_are_told_from_healthy_ones() {
    let scenario = Scenario::new();
    fill(&scenario, "dense", "seconds", [25, 200, 1]);
    fill(&scenario, "hourly", "hours", [25, 200, 3600]);
    fill(&scenario, "young", "minutes", [150, 5, 60]);
    fill(&scenario, "slow", "seconds", [5, 200, 300]);
    fill(&scenario, "slower", "seconds", [3, 50, 7200]);
    fill(&scenario, "unique", "seconds", [500, 1, 1]);
    let audit = Audit::with(&scenario, "");
    for name in ["dense", "hourly", "young"] {
        assert_eq!(audit.findings(name), [""; 0], "{name}");
    }
    for (name, granularity) in [("slow", "minutes"), ("slower", "hours")] {
        assert_eq!(audit.findings(name), ["warning timeseries-granularity"]);
        audit.expect_text(name, "timeseries-granularity", "fix", granularity);
    }
    assert_eq!(audit.findings("unique"), ["warning timeseries-cardinality"]);
    audit.expect_text("unique", "timeseries-cardinality", "message", "500 different values of `source`");

    scenario.execute(doc! { "dropIndexes": "dense", "index": "source_1_at_1" });
    assert_eq!(Audit::with(&scenario, "").findings("dense"), ["info time-index-missing"]);
}

#[test]
fn apply_sets_expiry_and_coarsens_only_as_far_as_the_retention_allows() {
    let scenario = Scenario::new();
    let retentions = [("long", 60), ("week", 7), ("waived", 60)];
    let mut policies = String::new();
    for (name, days) in retentions {
        fill(&scenario, name, "seconds", [3, 50, 7200]);
        policies += &scenario.policy(name, &format!("expiry = 'ttl'\nretain = '{days}d'"));
    }
    let waived = scenario.namespace("waived");
    policies += &format!(
        "[[waive]]\ncode = 'timeseries-granularity'\ncollections = ['{waived}']\nreason = 'meant'\nuntil = 2999-01-01\n"
    );
    assert_eq!(Audit::with(&scenario, &policies).findings("long")[0], "error ttl-too-long");
    scenario.run(&["plan"]).expect_stdout("Coarsen the granularity to hours");
    scenario.run(&["apply", "--yes"]).expect_success();
    for ((name, days), granularity) in retentions.into_iter().zip(["hours", "minutes", "seconds"]) {
        let options = options(&scenario, name);
        assert_eq!(options["timeseries"]["granularity"], granularity, "{name}");
        assert_eq!(options["expireAfterSeconds"], days * DAY, "{name}");
    }
    let audit = Audit::with(&scenario, &policies);
    assert_eq!(audit.findings("long"), [""; 0]);
    assert_eq!(audit.findings("week"), ["info timeseries-granularity"]);
}

#[test]
fn a_partial_ttl_is_held_against_the_policy() {
    let scenario = Scenario::new();
    for name in ["by_source", "by_value"] {
        fill(&scenario, name, "seconds", [2, 2, 1]);
        scenario.execute(doc! { "collMod": name, "expireAfterSeconds": "off" });
    }
    let policies = scenario.policy("by_source", &format!("{POLICY}filter = '{{\"source\": 1}}'"))
        + &scenario.policy("by_value", &format!("{POLICY}filter = '{{\"value\": 1}}'"));
    let audit = Audit::with(&scenario, &policies);
    assert_eq!(audit.findings("by_source"), ["error ttl-missing"]);
    let obstacle = if mongodb_at_least(7, 0) { "only on its metadata" } else { "only from MongoDB 7.0" };
    audit.expect_text("by_value", "ttl-missing", "fix", obstacle);
    scenario.run(&["apply", "--yes"]).expect_code(3);
    let after = |policies: &str| Audit::with(&scenario, policies).findings("by_source");
    if mongodb_at_least(7, 0) {
        assert_eq!(after(&policies), [""; 0]);
        assert_eq!(after(&policies.replace("90d", "120d")), ["critical ttl-too-short"]);
    } else {
        assert_eq!(after(&policies), ["error ttl-missing"]);
    }
}
