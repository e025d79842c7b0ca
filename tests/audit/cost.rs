//! An audit writes nothing and reads a bounded amount, by the server's own account.

use bson::bson;

use super::*;

const LIMIT: i64 = 100;

#[test]
fn the_profiler_sees_no_write_and_no_unbounded_scan() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let many = |at: Bson| vec![doc! { "at": at, "kind": "a" }; 2_000];
    let (old, young) = (bson!(days_ago(40)), bson!(days_ago(1)));
    for (name, direction, mut options, at) in [
        ("healthy", 1, doc! {}, young.clone()),
        ("partial", 1, doc! { "partialFilterExpression": { "kind": "a" } }, young.clone()),
        ("arrays", 1, doc! {}, bson!([&young, &young])),
        ("sparse", 1, doc! { "sparse": true }, young.clone()),
        ("hidden", 1, doc! { "hidden": true }, young.clone()),
        ("behind", -1, doc! {}, old.clone()),
        ("behind_arrays", -1, doc! {}, bson!([&old, &old])),
        ("strings", 1, doc! {}, bson!("2020-01-01")),
        ("nulls", 1, doc! {}, Bson::Null),
    ] {
        options.extend(ttl(30 * DAY));
        scenario.create_index(name, doc! { "at": direction }, options);
        scenario.insert(name, many(at));
    }
    scenario.seed("filtered", many(old.clone()));
    scenario.seed("epoch", many(bson!(DateTime::now().timestamp_millis())));
    scenario.insert("unindexed", many(old));
    let mut policies = scenario.managed_policy("filtered", "filter = '{\"kind\": \"b\"}'")
        + &scenario.managed_policy("epoch", "time_format = 'epoch_millis'")
        + &scenario.managed_policy("unindexed", "");
    policies += &format!("[audit]\ncount_limit = {LIMIT}\nconcurrency = 1\nquery_timeout = '7s'\n");
    // 5.0 has no clustered collections, and there a small time series is scanned whole.
    if mongodb_at_least(6, 0) {
        let series = doc! { "timeField": "at", "metaField": "source" };
        scenario.execute(doc! { "create": "series", "timeseries": series, "expireAfterSeconds": 30 * DAY });
        scenario.insert("series", (0..500).map(|source| doc! { "at": days_ago(1), "source": source }));
        let key = doc! { "key": { "_id": 1 }, "unique": true };
        scenario.execute(doc! { "create": "clustered", "clusteredIndex": key, "expireAfterSeconds": DAY });
        scenario.insert("clustered", (1..2_000).map(|days| doc! { "_id": days_ago(-days) }));
    }

    scenario.execute(doc! { "profile": 2 });
    let databases = scenario.client.list_database_names().run().unwrap();
    let audit = Audit::with(&scenario, &policies);
    scenario.execute(doc! { "profile": 0 });
    assert_eq!(scenario.client.list_database_names().run().unwrap(), databases);
    assert_eq!(["healthy", "partial", "epoch"].map(|name| audit.counts(name)), [["0", "0"]; 3]);
    assert_eq!(audit.findings("arrays"), ["warning ttl-array-path"]);
    assert_eq!(audit.findings("filtered"), ["warning unreadable", "info filter-uncovered"]);

    let profile = scenario.collection("system.profile").find(doc! { "appName": "retentiond" }).run().unwrap();
    let operations: Vec<Document> = profile.map(Result::unwrap).collect();
    assert!(operations.len() > 50);
    let limit = |operation: &Document| Bson::from(operation).into_relaxed_extjson()["command"]["maxTimeMS"].as_i64();
    assert!(operations.iter().any(|operation| limit(operation) == Some(7_000)));
    for operation in operations {
        let command = operation.get_document("originatingCommand").or(operation.get_document("command")).unwrap();
        let name = command.keys().next().unwrap().as_str();
        assert!(["listCollections", "listIndexes", "aggregate", "find", "explain"].contains(&name), "{operation}");
        assert!(command.contains_key("maxTimeMS"), "{operation}");
        assert!(!["$out", "$merge"].iter().any(|stage| command.to_string().contains(stage)), "{operation}");
        let examined =
            |key| operation.get(key).map_or(0, |count| count.as_i64().or(count.as_i32().map(i64::from)).unwrap());
        let is_healthy = ["healthy", "partial", "epoch", "clustered"]
            .map(|name| scenario.namespace(name))
            .contains(&operation.get_str("ns").unwrap().to_owned());
        let most = if is_healthy { 3 } else { LIMIT + 3 };
        assert!(examined("docsExamined") <= most && examined("keysExamined") <= most, "{operation}");
    }
}
