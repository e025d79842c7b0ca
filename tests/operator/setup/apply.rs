//! What `plan` shows and `apply` does.

use serde_json::json;

use super::*;

#[test]
fn a_plan_counts_what_would_go_and_changes_nothing() {
    let scenario = Scenario::new();
    scenario.insert("clicks", [aged_documents(0..7, 40), aged_documents(7..10, 1)].concat());
    scenario.insert("events", [aged_documents(0..5, 40), aged_documents(5..6, 1)].concat());
    scenario
        .write_policies(&(scenario.policy("clicks", TTL_POLICY) + &scenario.managed_policy("events", "delete = true")));

    let plan = scenario.report(&["plan"]).expect_success().json();
    assert_eq!(column(&plan, "steps", "action"), ["create-ttl-index", "create-time-index"]);
    assert_eq!(plan["steps"][0]["expires_at_once"], json!({ "count": 7, "exact": true }));
    assert_eq!(plan["managed"][0]["past_retention"], json!({ "count": 5, "exact": true }));
    scenario.run(&["plan"]).expect_stdout("7 documents").expect_stdout("DELETES").expect_stdout(&text(&plan["id"]));
    expect_indexes(&scenario, "clicks", &[]);

    converge(&scenario);
    expect_indexes(&scenario, "clicks", &[("at_1", Some(30 * DAY))]);
    expect_indexes(&scenario, "events", &[("at_1", None)]);
}

#[test]
fn existing_indexes_are_changed_and_never_rebuilt() {
    let scenario = Scenario::new();
    for (collection, options) in [("long", ttl(90 * DAY)), ("plain", doc! { "unique": true }), ("short", ttl(DAY))] {
        scenario.create_index(
            collection,
            doc! { "at": 1 },
            doc! { "name": "mine" }.into_iter().chain(options).collect(),
        );
    }
    scenario.write_policies(&scenario.policy("*", TTL_POLICY));
    let added = if mongodb_at_least(6, 0) { "add-ttl" } else { "create-ttl-index" };
    assert_eq!(converge(&scenario), ["shorten-ttl", added, "lengthen-ttl"]);
    expect_indexes(&scenario, "long", &[("mine", Some(30 * DAY))]);
    expect_indexes(&scenario, "short", &[("mine", Some(30 * DAY))]);
    match mongodb_at_least(6, 0) {
        true => expect_indexes(&scenario, "plain", &[("mine", Some(30 * DAY))]),
        false => expect_indexes(&scenario, "plain", &[("at_-1", Some(30 * DAY)), ("mine", None)]),
    }
}

#[test]
fn a_ttl_with_another_filter_or_field_stops_before_its_successor_starts() {
    let scenario = Scenario::new();
    scenario.create_index("jobs", doc! { "at": 1 }, ttl(DAY));
    scenario.create_index("jobs", doc! { "seen": 1 }, ttl(DAY));
    scenario.create_index("other", doc! { "at": 1 }, ttl(DAY));
    let policy = |state: &str| {
        scenario.policy("jobs", &format!("{TTL_POLICY}name = '{state}'\nfilter = '{{\"state\": \"{state}\"}}'"))
    };
    scenario.write_policies(&(policy("done") + &policy("failed")));
    scenario.run(&["plan"]).expect_stdout("Documents outside");
    assert_eq!(converge(&scenario), ["switch-off-ttl", "switch-off-ttl", "create-ttl-index", "create-ttl-index"]);
    let (parked, live) = (Some(PARKED), Some(30 * DAY));
    expect_indexes(&scenario, "jobs", &[("at_1", parked), ("at_1_2", live), ("at_1_3", live), ("seen_1", parked)]);
    expect_indexes(&scenario, "other", &[("at_1", Some(DAY))]);
}

#[test]
fn expiry_is_handed_from_ttl_to_the_daemon_and_back() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_index("events", doc! { "at": 1 }, ttl(30 * DAY));
    scenario.manage("events", "delete = true");
    assert_eq!(converge(&scenario), ["switch-off-ttl"]);

    scenario.insert("events", aged_documents(0..20, 40));
    // The second of these goes in a pass that began after the insert.
    scenario.create_index("witness", doc! { "at": 1 }, ttl(1));
    for _ in 0..3 {
        scenario.insert("witness", aged_documents(0..1, 40));
        wait_until("the monitor has made a pass", || scenario.count("witness") == 0);
    }
    assert_eq!(scenario.count("events"), 20);
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), scenario.archive().documents().len()), (0, 20));

    scenario.insert("events", [aged_documents(20..25, 40), aged_documents(25..27, 1)].concat());
    scenario.write_policies(&scenario.policy("events", TTL_POLICY));
    assert_eq!(converge(&scenario), ["shorten-ttl"]);
    wait_until("TTL has removed the old documents", || scenario.count("events") == 2);
}

#[test]
fn never_and_external_switch_ttl_off_and_a_hidden_index_is_unhidden() {
    let scenario = Scenario::new();
    scenario.create_index("external", doc! { "at": 1 }, doc! { "expireAfterSeconds": 60, "hidden": true });
    scenario.create_index("never", doc! { "at": 1 }, ttl(DAY));
    let external = scenario.policy("external", &TTL_POLICY.replace("'ttl'", "'external'"));
    scenario.write_policies(&(external + &scenario.policy("never", "expiry = 'never'")));
    assert_eq!(converge(&scenario), ["switch-off-ttl", "unhide-index", "switch-off-ttl"]);
    expect_indexes(&scenario, "never", &[("at_1", Some(PARKED))]);
}

#[test]
fn time_series_and_clustered_collections_have_their_own_option_set() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "series", "timeseries": { "timeField": "at" } });
    let mut count = 1;
    if mongodb_at_least(6, 0) {
        scenario.execute(doc! { "create": "clustered", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } });
        count += 1;
    }
    for (keys, action) in [
        ("expiry = 'ttl'\nretain = '30d'", "add-ttl"),
        ("expiry = 'ttl'\nretain = '7d'", "shorten-ttl"),
        ("expiry = 'never'", "switch-off-ttl"),
    ] {
        scenario.write_policies(&scenario.policy("*", keys));
        assert_eq!(converge(&scenario), vec![action; count]);
    }
}

#[test]
fn a_time_series_takes_a_partial_ttl_from_7_0() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "series", "timeseries": { "timeField": "at", "metaField": "m" } });
    scenario.write_policies(&scenario.policy("series", &format!("{TTL_POLICY}filter = '{{\"m\": 1}}'")));
    if mongodb_at_least(7, 0) {
        assert_eq!(converge(&scenario), ["create-ttl-index"]);
        // That index cannot be switched off, so the collection's own TTL must not start.
        scenario.write_policies(&scenario.policy("series", &TTL_POLICY.replace("30d", "60d")));
    }
    scenario.run(&["apply", "--yes"]).expect_code(3).expect_stdout("CANNOT").expect_nowhere("DONE");
}

#[test]
fn what_cannot_be_mended_is_named_and_the_rest_is_applied() {
    let scenario = Scenario::new();
    for collection in ["clash", "fine", "fs.files", "regex"] {
        scenario.insert(collection, aged_documents(0..1, 1));
    }
    let policies = [
        scenario.policy("clash", TTL_POLICY),
        scenario.policy("clas?", "expiry = 'never'"),
        scenario.policy("fine", TTL_POLICY),
        scenario.policy("fs.files", TTL_POLICY),
        scenario.policy("regex", &format!("{TTL_POLICY}filter = '{{\"a\": {{\"$regex\": \"x\"}}}}'")),
    ];
    scenario.write_policies(&policies.concat());
    let report = scenario.report(&["apply", "--yes"]).expect_code(3).json();
    let blocked = ["clash", "fs.files", "regex"];
    assert_eq!(column(&report, "obstacles", "namespace"), blocked.map(|name| scenario.namespace(name)));
    blocked.iter().for_each(|collection| expect_indexes(&scenario, collection, &[]));
    expect_indexes(&scenario, "fine", &[("at_1", Some(30 * DAY))]);
}
