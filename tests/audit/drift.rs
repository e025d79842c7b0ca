//! TTLs and collections against what the policies say.

use super::*;

#[test]
fn a_ttl_is_compared_with_its_policy() {
    let scenario = Scenario::new();
    for (name, options) in
        [("right", ttl(30 * DAY)), ("long", ttl(60 * DAY)), ("short", ttl(DAY)), ("plain", Document::new())]
    {
        scenario.create_index(name, doc! { "at": 1 }, options);
    }
    scenario.create_index("elsewhere", doc! { "made": 1 }, ttl(30 * DAY));
    for name in ["long", "plain"] {
        scenario.insert(name, aged_documents(0..7, 40));
    }
    let audit = Audit::with(&scenario, &scenario.policy("*", TTL_POLICY));
    assert_eq!(audit.findings("right"), [""; 0]);
    assert_eq!(audit.findings("long"), ["error ttl-too-long", "error overdue"]);
    assert_eq!(audit.findings("short"), ["critical ttl-too-short"]);
    assert_eq!(audit.findings("plain"), ["error ttl-missing", "error overdue"]);
    assert_eq!(audit.findings("elsewhere"), ["error ttl-missing", "error ttl-unexpected"]);
    audit.expect_text("long", "ttl-too-long", "fix", "7 documents expire at once");
    audit.expect_text("plain", "ttl-missing", "fix", "7 documents expire at once");
}

#[test]
fn a_partial_filter_is_compared_by_meaning() {
    let scenario = Scenario::new();
    for (name, filter) in [
        ("same", doc! { "done": { "$eq": true }, "at": { "$exists": true } }),
        ("narrower", doc! { "done": true, "kind": 1 }),
        ("wider", doc! { "at": { "$type": "date" } }),
        ("apart", doc! { "done": false }),
    ] {
        scenario.create_index(
            name,
            doc! { "at": 1 },
            doc! { "expireAfterSeconds": 30 * DAY, "partialFilterExpression": filter },
        );
    }
    let audit = Audit::with(&scenario, &scenario.policy("*", &format!("{TTL_POLICY}filter = '{{\"done\": true}}'")));
    assert_eq!(audit.findings("same"), [""; 0]);
    assert_eq!(audit.findings("narrower"), ["error ttl-filter-mismatch"]);
    assert_eq!(audit.findings("wider"), ["critical ttl-filter-mismatch"]);
    assert_eq!(audit.findings("apart"), ["error ttl-missing"]);
}

#[test]
fn a_ttl_under_managed_or_never_is_critical_until_it_is_parked() {
    let scenario = Scenario::new();
    let names = ["managed", "never"];
    for name in names {
        scenario.create_index(name, doc! { "at": 1 }, ttl(90 * DAY));
    }
    let policies = scenario.managed_policy("managed", "") + &scenario.policy("never", "expiry = 'never'");
    let audit = Audit::with(&scenario, &policies);
    for name in names {
        assert_eq!(audit.findings(name), ["critical ttl-unexpected"]);
        scenario.execute(doc! { "collMod": name, "index": { "name": "at_1", "expireAfterSeconds": i32::MAX } });
    }
    let audit = Audit::with(&scenario, &policies);
    assert_eq!(names.map(|name| audit.findings(name).len()), [0, 0]);
    assert_eq!(audit.counts("never"), ["null", "null"]);
}

#[test]
fn a_policy_that_cannot_work_says_why() {
    let scenario = Scenario::new();
    for name in ["shared", "fs.files"] {
        scenario.seed(name, aged_documents(0..1, 1));
    }
    scenario.insert("unindexed", aged_documents(0..1, 1));
    scenario.execute(doc! { "create": "view", "viewOn": "shared" });
    let policies =
        ["shared", "share*", "fs.files", "unindexed", "view", "unindexd"].map(|name| scenario.managed_policy(name, ""));
    let audit = Audit::with(&scenario, &policies.concat());
    assert_eq!(audit.findings("shared"), ["error policy-clash"]);
    assert_eq!(audit.counts("shared"), ["null", "null"]);
    assert_eq!(audit.findings("fs.files"), ["error unsupported"]);
    assert_eq!(audit.findings("view"), ["error unsupported"]);
    assert_eq!(audit.findings("unindexed"), ["error time-index-missing"]);
    audit.expect_text("unindexd", "policy-unmatched", "message", &scenario.namespace("unindexed"));
}
