//! Each claim that something never expires, held against what the real TTL monitor does.

use bson::{Binary, Regex, Timestamp, bson, oid::ObjectId, spec::BinarySubtype};

use super::*;

/// Audits with the monitor off, then lets it run. Returns the audit, and what each collection held before.
fn audit_then_expire<const N: usize>(server: &Server, scenario: &Scenario, names: [&str; N]) -> (Audit, [u64; N]) {
    let (audit, before) = (Audit::with(scenario, ""), names.map(|name| scenario.count(name)));
    let passes = || {
        let status = server.admin(doc! { "serverStatus": 1 });
        status.get_document("metrics").unwrap().get_document("ttl").unwrap().get_i64("passes").unwrap()
    };
    let start = passes();
    server.admin(doc! { "setParameter": 1, "ttlMonitorEnabled": true });
    // The counter rises as a pass begins, or as it ends, depending on the version.
    wait_until("the monitor has made whole passes", || passes() >= start + 3);
    (audit, before)
}

fn paused_server() -> Server {
    ServerBuilder::standalone().parameter("ttlMonitorSleepSecs", "1").start()
}

#[test]
fn the_monitor_removes_what_is_overdue_and_leaves_what_never_expires() {
    let server = paused_server();
    let scenario = Scenario::on(&server);
    let (old, future) = (days_ago(9), days_ago(-9));
    let binary = Binary { subtype: BinarySubtype::Generic, bytes: vec![1] };
    let regex = Regex { pattern: "a".try_into().unwrap(), options: "".try_into().unwrap() };
    let values = bson!([
        old, DateTime::MIN, DateTime::from_millis(-300_000_000_000), [future, old], [old, "x"], null, "2020-01-01T00:00:00Z",
        1_577_836_800, 1_577_836_800_000_i64, Timestamp { time: 1_577_836_800, increment: 1 }, ObjectId::from_bytes([1; 12]),
        true, binary, regex, { "at": old }, Bson::MinKey, Bson::MaxKey, [], ["x"], [[old]],
    ]);
    let nested = bson!([{ "t": old }, [{ "t": future }, { "t": old }], [{ "t": [old] }], [{ "x": 1 }, { "t": old }], [[{ "t": old }]], [{ "x": 1 }], "x", old]);
    let names = ["scanned", "indexed", "nested_scanned", "nested_indexed"];
    for (name, field, values, young) in [
        (names[0], "at", &values, None),
        (names[1], "at", &values, Some(bson!(future))),
        (names[2], "at.t", &nested, None),
        (names[3], "at.t", &nested, Some(bson!({ "t": future }))),
    ] {
        scenario.create_index(name, doc! { field: 1 }, ttl(DAY));
        scenario.insert(name, with_times(values.as_array().unwrap().clone()));
        scenario.insert(name, [doc! {}]);
        young.into_iter().for_each(|at| scenario.insert(name, padding(doc! { "at": at })));
    }

    let (audit, before) = audit_then_expire(&server, &scenario, names);
    for (name, before) in names.into_iter().zip(before) {
        let (left, young) = (scenario.count(name), if name.ends_with("indexed") { 300 } else { 0 });
        assert!(left < before);
        assert_eq!(audit.counts(name), [before - left, left - young].map(|count| count.to_string()), "{name}");
        audit.finding(name, "ttl-array-path");
    }
}

#[test]
fn an_index_is_called_inert_exactly_when_the_monitor_ignores_it() {
    let server = paused_server();
    let scenario = Scenario::on(&server);
    scenario.execute(doc! { "create": "capped", "capped": true, "size": 100_000 });
    let shapes = [
        ("hashed", bson!("hashed"), doc! {}),
        ("text", bson!("text"), doc! {}),
        ("capped", bson!(1), doc! {}),
        ("descending", bson!(-1), doc! {}),
        ("hidden", bson!(1), doc! { "hidden": true }),
        ("sparse", bson!(1), doc! { "sparse": true }),
        ("beside_compound", bson!(1), doc! {}),
    ];
    scenario.create_index("beside_compound", doc! { "at": 1, "other": 1 }, doc! {});
    scenario.create_index("sphere", doc! { "at": "2dsphere" }, ttl(DAY));
    // 6.0 and 7.0 refuse TTL on a capped collection.
    let is_refused = |name| name == "capped" && mongodb_at_least(6, 0) && !mongodb_at_least(8, 0);
    let shapes: Vec<_> = shapes.into_iter().filter(|(name, ..)| !is_refused(*name)).collect();
    for (name, kind, mut options) in shapes.clone() {
        options.extend(ttl(DAY));
        scenario.create_index(name, doc! { "at": kind }, options);
        scenario.insert(name, aged_documents(0..2, 9));
    }

    let (audit, []) = audit_then_expire(&server, &scenario, []);
    for (name, ..) in shapes {
        let expected = if scenario.count(name) == 0 { "error overdue" } else { "error ttl-inert" };
        assert_eq!(audit.findings(name), [expected], "{name}");
    }
    assert_eq!(audit.findings("sphere"), ["error ttl-inert"]);
    audit.expect_text("hashed", "ttl-inert", "fix", "2 documents expire at once");
}

#[test]
fn a_clustered_collection_expires_only_dates_since_1970() {
    let server = paused_server();
    let scenario = Scenario::on(&server);
    let create = |name| {
        let key = doc! { "key": { "_id": 1 }, "unique": true };
        scenario.database.run_command(doc! { "create": name, "clusteredIndex": key, "expireAfterSeconds": DAY }).run()
    };
    if !mongodb_at_least(6, 0) {
        return assert!(create("refused").is_err());
    }
    let names = ["scanned", "ranged"];
    let ids = bson!([
        days_ago(9),
        days_ago(8),
        DateTime::from_millis(-300_000_000_000),
        ObjectId::from_bytes([1; 12]),
        7,
        "x"
    ]);
    for name in names {
        create(name).unwrap();
        scenario.insert(name, ids.as_array().unwrap().iter().map(|id| doc! { "_id": id }));
    }
    create("healthy").unwrap();
    for name in ["ranged", "healthy"] {
        scenario.insert(name, (1..=300).map(|days| doc! { "_id": days_ago(-days) }));
    }

    let (audit, before) = audit_then_expire(&server, &scenario, names);
    for (name, before) in names.into_iter().zip(before) {
        assert_eq!(before - scenario.count(name), 2);
        assert_eq!(audit.counts(name), ["2", "4"], "{name}");
        assert_eq!(audit.findings(name), ["error time-wrong-type", "error time-out-of-range", "error overdue"]);
    }
    assert_eq!(audit.counts("healthy"), ["0", "0"]);
}

#[test]
fn a_date_after_2038_is_an_error_where_it_stops_a_time_series_expiring() {
    let server = paused_server();
    let scenario = Scenario::on(&server);
    for (name, outlier) in [("late", 2_208_988_800_000), ("early", -300_000_000_000)] {
        scenario.execute(doc! { "create": name, "timeseries": { "timeField": "at" }, "expireAfterSeconds": DAY });
        scenario.insert(name, with_times([days_ago(9), DateTime::from_millis(outlier)]));
    }
    let (audit, []) = audit_then_expire(&server, &scenario, []);
    let has_stopped = scenario.count("late") == 2;
    assert_eq!(audit.finding("late", "time-out-of-range")["severity"] == "error", has_stopped);
    let has_stayed = scenario.count("early") > 0;
    assert_eq!(audit.finding("early", "time-out-of-range")["severity"] == "error", has_stayed);
}

#[test]
fn a_ttl_on_a_position_in_an_array_goes_by_that_element() {
    let server = paused_server();
    let scenario = Scenario::on(&server);
    let (old, future) = (doc! { "at": days_ago(9) }, doc! { "at": days_ago(-9) });
    let names = ["scanned", "indexed", "healthy", "named"];
    for name in names {
        scenario.create_index(name, doc! { "visits.0.at": 1 }, ttl(DAY));
    }
    for name in &names[..2] {
        let visits = [bson!([&old, &future]), bson!([&future, &old]), bson!([{ "at": "2020-01-01" }]), bson!([])];
        scenario.insert(name, visits.map(|visits| doc! { "visits": visits }));
    }
    for name in &names[1..3] {
        scenario.insert(name, padding(doc! { "visits": [&future, &old] }));
    }
    scenario.insert("named", [doc! { "visits": { "0": &future } }]);

    let (audit, before) = audit_then_expire(&server, &scenario, names);
    for (name, before) in names.into_iter().zip(before).take(2) {
        assert_eq!(before - scenario.count(name), 1);
        assert_eq!(audit.counts(name), ["1", "2"], "{name}");
        audit.expect_text(name, "ttl-array-path", "message", "position");
        assert!(!audit.finding(name, "time-wrong-type")["fix"].as_str().unwrap().contains("updateMany"));
    }
    assert_eq!(audit.findings("healthy"), ["warning ttl-array-path"]);
    assert_eq!(audit.findings("named"), [""; 0]);
}
