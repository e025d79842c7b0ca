//! Every kind of command that a finding offers, run in mongosh. Conversions have a file of their own.

use std::time::Duration;

use retentiond::{audit::without_a_pass, mongo::read::observe::Monitor};

use super::*;

/// A name that would run, or end a string or a comment, if it were not quoted.
const ODD: &str = "o'd\"d\\ `x` \u{2028}\n);throw 1;//";

#[track_caller]
fn script(finding: &Value) -> String {
    let fix = finding["fix"].as_str().unwrap();
    assert!(fix.starts_with("// "), "{finding}");
    format!("{fix}\n")
}

#[test]
fn each_fix_of_a_collection_ends_its_finding() {
    let scenario = Scenario::new();
    let index = |name, options| scenario.create_index(name, doc! { "at": 1 }, options);
    let partial = |filter| doc! { "expireAfterSeconds": 30 * DAY, "partialFilterExpression": filter };
    let series = |name: &str, seconds: i32| {
        let layout = doc! { "timeField": "at", "metaField": "source" };
        scenario.execute(doc! { "create": name, "timeseries": layout, "expireAfterSeconds": seconds });
    };
    for name in ["bare", "typed_filter", "unindexed", ODD] {
        scenario.execute(doc! { "create": name });
    }
    for (name, days) in [("long", 60), ("short", 1), ("managed", 90), ("millis", 1000), ("fs.files", 1)] {
        index(name, ttl(days * DAY));
    }
    index("plain", doc! {});
    index("hidden", doc! { "hidden": true });
    index("narrower", partial(doc! { "done": true }));
    scenario.insert("fs.chunks", [doc! { "files_id": 1, "n": 0 }]);
    scenario.create_index("second", doc! { "at": -1 }, ttl(30 * DAY));
    index("second", partial(doc! { "done": true }));
    for name in ["inert", "replaced"] {
        scenario.create_index(name, doc! { "at": "hashed" }, ttl(DAY));
    }
    index("replaced", ttl(DAY));
    scenario.execute(doc! { "create": "clustered", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } });
    series("series_long", 60 * DAY);
    series("series_never", DAY);
    series::fill(&scenario, "slow", "seconds", [3, 50, 7200]);
    series::fill(&scenario, "sourceless", "seconds", [1, 1, 1]);
    scenario.execute(doc! { "dropIndexes": "sourceless", "index": "source_1_at_1" });

    let filtered = |name, filter: &str| scenario.policy(name, &format!("{TTL_POLICY}filter = '{filter}'"));
    let policies = [
        ["bare", "plain", "long", "short", "narrower", "series_long"]
            .map(|name| scenario.policy(name, TTL_POLICY))
            .concat(),
        ["managed", "unindexed", "hidden"].map(|name| scenario.managed_policy(name, "")).concat(),
        scenario.policy("o*", TTL_POLICY),
        filtered(
            "typed_filter",
            r#"{"n": {"$gt": 9007199254740993}, "on": {"$lt": {"$date": "2030-01-01T00:00:00Z"}}}"#,
        ),
        filtered("second", r#"{"done": true}"#),
        scenario.policy("clustered", "expiry = 'ttl'\nretain = '30d'"),
        scenario.policy("series_never", "expiry = 'never'"),
    ]
    .concat();
    let cases = [
        ("bare", "ttl-missing"),
        ("plain", "ttl-missing"),
        ("typed_filter", "ttl-missing"),
        ("clustered", "ttl-missing"),
        (ODD, "ttl-missing"),
        ("long", "ttl-too-long"),
        ("series_long", "ttl-too-long"),
        ("short", "ttl-too-short"),
        ("narrower", "ttl-filter-mismatch"),
        ("second", "ttl-filter-mismatch"),
        ("managed", "ttl-unexpected"),
        ("series_never", "ttl-unexpected"),
        ("inert", "ttl-inert"),
        ("replaced", "ttl-inert"),
        ("millis", "ttl-suspect-value"),
        ("fs.files", "gridfs-orphans"),
        ("unindexed", "time-index-missing"),
        ("hidden", "time-index-missing"),
        ("sourceless", "time-index-missing"),
        ("slow", "timeseries-granularity"),
    ];
    let before = Audit::with(&scenario, &policies);
    mongosh(&replica_set().uri(), &cases.map(|(name, code)| script(before.finding(name, code))).concat());

    let after = Audit::with(&scenario, &policies);
    let remaining = |(name, code): (&str, &str)| {
        let is_left = |label: &String| label.ends_with(code) || label.starts_with("error") || label.starts_with("crit");
        after.findings(name).into_iter().filter(is_left).map(|label| format!("{name}: {label}")).collect::<Vec<_>>()
    };
    // The hashed index is now as needless as that of `replaced` was.
    assert_eq!(cases.map(remaining).concat(), ["inert: warning ttl-inert"]);
}

#[test]
fn each_fix_of_the_monitor_ends_its_finding() {
    let faults = [
        ("monitor-stalled", doc! { "setParameter": 1, "ttlMonitorSleepSecs": 3600 }),
        ("monitor-stalled", doc! { "fsync": 1, "lock": true }),
        ("monitor-disabled", doc! { "setParameter": 1, "ttlMonitorEnabled": false }),
    ];
    let server = ServerBuilder::standalone().ttl_monitor().start();
    let scenario = Scenario::on(&server);
    scenario.create_index("events", doc! { "at": 1 }, ttl(DAY));
    // Each fault hides those before it, so all three can be collected and then mended at once.
    let mut fixes = String::new();
    for (code, fault) in faults {
        server.admin(fault);
        let report = Audit::with(&scenario, "").report;
        fixes += &script(report["findings"].as_array().unwrap().iter().find(|one| one["code"] == code).unwrap());
    }
    // This one only looks, and is offered after many minutes without a pass.
    let uptime = Duration::from_secs(86_400);
    let idle = Monitor { is_enabled: true, sleep: Monitor::DEFAULT_SLEEP, passes: 0, uptime, is_locked: false };
    fixes += &without_a_pass(idle, uptime).unwrap().fix;
    mongosh(&server.uri(), &fixes);
    assert_eq!(Audit::with(&scenario, "").server_findings(), [""; 0]);
}

#[test]
fn the_fix_for_shards_that_disagree_ends_its_finding() {
    let scenario = two_shards().scenario();
    two_shards().split(&scenario, "events", "k", 0);
    scenario.create_index("events", doc! { "at": 1 }, ttl(30 * DAY));
    let [_, second] = two_shards().directly(&scenario);
    let change = doc! { "collMod": "events", "index": { "name": "at_1", "expireAfterSeconds": DAY } };
    second.run_command(change).run().unwrap();
    mongosh(&two_shards().uri(), &script(Audit::with(&scenario, "").finding("events", "ttl-shard-mismatch")));
    assert_eq!(Audit::with(&scenario, "").findings("events"), [""; 0]);
}

#[test]
fn the_printed_role_is_created() {
    let scenario = Scenario::new();
    scenario.manage("events", "delete = true");
    let name = scenario.database.name();
    mongosh(&replica_set().uri(), &scenario.run(&["roles", "--name", name]).expect_success().stdout);
    assert_eq!(replica_set().admin(doc! { "rolesInfo": name }).get_array("roles").unwrap().len(), 1);
}
