//! Dates that stand for "not set".

use bson::bson;

use super::*;

const YEAR_ONE: DateTime = DateTime::from_millis(-62_135_596_800_000);
const EPOCH: DateTime = DateTime::from_millis(0);
const YEAR_1950: DateTime = DateTime::from_millis(-631_152_000_000);

#[test]
fn they_count_as_undated_unless_the_policy_says_that_they_are_real() {
    let scenario = Scenario::new();
    let cases = [
        ("tiny", "", ["2", "3"], Some("error")),
        ("indexed", "", ["2", "3"], Some("error")),
        ("external", "", ["2", "3"], Some("error")),
        ("kept", "undated = 'keep'", ["2", "3"], None),
        ("real", "placeholder_dates = 'real'", ["5", "0"], None),
    ];
    let mut policies = String::new();
    for (name, keys, ..) in cases {
        let last = if name == "indexed" { bson!([EPOCH, days_ago(1)]) } else { bson!(EPOCH) };
        scenario.seed(name, with_times([YEAR_ONE, EPOCH, YEAR_1950, days_ago(40)]));
        scenario.insert(name, with_times([last]));
        if name != "tiny" {
            scenario.insert(name, padding(doc! { "at": days_ago(1) }));
        }
        policies += &match name {
            "external" => scenario.policy(name, "expiry = 'external'\ntime_field = 'at'\nretain = '30d'"),
            _ => scenario.managed_policy(name, keys),
        };
    }
    let audit = Audit::with(&scenario, &policies);
    for (name, _, counts, severity) in cases {
        assert_eq!(audit.counts(name), counts, "{name}");
        let findings = audit.findings(name);
        assert_eq!(findings.iter().find_map(|label| label.strip_suffix(" time-placeholder")), severity, "{name}");
    }
    scenario.manage("indexed", "");
    assert_eq!(scenario.report(&["plan"]).json()["managed"][0]["past_retention"]["count"], 2);
}

#[test]
fn they_are_known_in_every_time_format() {
    let scenario = Scenario::new();
    let now = DateTime::now().timestamp_millis();
    let cases = [
        ("iso8601", bson!(["0001-01-01T00:00:00Z", "1970-01-01", "0000-00-00 00:00:00"]), bson!("2090-01-01")),
        ("epoch_seconds", bson!([0, -1, -62_135_596_800_i64]), bson!(now / 1000)),
        ("epoch_millis", bson!([0.0, -1, -62_135_596_800_000_i64]), bson!(now)),
    ];
    let mut policies = String::new();
    for (format, values, young) in &cases {
        scenario.seed(format, with_times(values.as_array().unwrap().clone()));
        scenario.insert(format, padding(doc! { "at": young }));
        policies += &scenario.managed_policy(format, &format!("time_format = '{format}'"));
    }
    let audit = Audit::with(&scenario, &policies);
    for (format, ..) in cases {
        assert_eq!(audit.findings(format), ["error time-placeholder"], "{format}");
        assert_eq!(audit.counts(format), ["0", "3"], "{format}");
    }
}

#[test]
fn more_of_them_than_the_limit_do_not_hide_what_is_overdue() {
    let scenario = Scenario::new();
    scenario.seed("events", padding(doc! { "at": YEAR_ONE }));
    scenario.insert("events", with_times([YEAR_1950, EPOCH, days_ago(40)]));
    let audit = Audit::with(&scenario, &format!("[audit]\ncount_limit = 50\n{}", scenario.managed_policy("*", "")));
    assert_eq!(audit.counts("events"), ["2", "50+"]);
}

#[test]
fn a_ttl_that_reaches_them_is_critical_even_when_it_is_parked() {
    let scenario = Scenario::new();
    let names = ["bare", "ttl", "real", "parked", "managed", "never", "spared"];
    for name in names {
        scenario.create_index(name, doc! { "at": 1 }, ttl(30 * DAY));
        scenario.insert(name, padding(doc! { "at": days_ago(1) }));
        scenario.insert(name, with_times([if name == "spared" { EPOCH } else { YEAR_ONE }, EPOCH]));
    }
    for name in &names[3..] {
        scenario.execute(doc! { "collMod": *name, "index": { "name": "at_1", "expireAfterSeconds": i32::MAX } });
    }
    let policies = scenario.policy("ttl", &format!("{TTL_POLICY}undated = 'keep'"))
        + &scenario.policy("real", &format!("{TTL_POLICY}placeholder_dates = 'real'"))
        + &scenario.managed_policy("managed", "undated = 'keep'")
        + &scenario.policy("never", "expiry = 'never'")
        + &scenario.policy("spared", "expiry = 'never'");
    let audit = Audit::with(&scenario, &policies);
    for (name, count) in [("bare", 2), ("ttl", 2), ("parked", 1), ("managed", 1), ("never", 1)] {
        let finding = audit.finding(name, "time-placeholder");
        assert_eq!(
            (&finding["severity"], &finding["evidence"]["count"]),
            (&"critical".into(), &count.into()),
            "{name}"
        );
        audit.expect_text(name, "time-placeholder", "message", "68 years");
    }
    assert_eq!(audit.findings("real"), ["error overdue"]);
    assert_eq!(audit.findings("spared"), [""; 0]);
    assert_eq!(audit.counts("never"), ["null", "null"]);
}

#[test]
fn no_fix_hands_them_to_a_ttl_unannounced() {
    let scenario = Scenario::new();
    scenario.seed("wanted", with_times([YEAR_ONE, days_ago(40)]));
    scenario.create_index("inert", doc! { "at": "hashed" }, ttl(DAY));
    scenario.insert("inert", with_times([YEAR_ONE]));
    scenario.create_index("text", doc! { "at": 1 }, ttl(DAY));
    scenario.insert("text", with_times(["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "2020-01-01T00:00:00Z"]));
    let audit = Audit::with(&scenario, &scenario.policy("wanted", TTL_POLICY));
    assert_eq!(audit.finding("wanted", "time-placeholder")["severity"], "error");
    audit.expect_text("wanted", "ttl-missing", "fix", "not set");
    audit.expect_text("inert", "ttl-inert", "fix", "not set");
    audit.expect_text("text", "time-wrong-type", "fix", "makes 1 document expire");

    let fix = audit.finding("text", "time-wrong-type")["fix"].as_str().unwrap();
    let query = fix.lines().find(|line| line.contains("$regex")).unwrap().trim().trim_end_matches(',');
    let query: Value = serde_json::from_str(query).unwrap();
    let pattern = query["at"]["$regex"].as_str().unwrap();
    assert_eq!(scenario.matching("text", doc! { "at": { "$regex": pattern } }).len(), 1);
}
