//! A TTL that was changed on one shard, past `mongos`.

use mongodb::sync::Database;

use super::*;

const POLICY: &str = "expiry = 'ttl'\ntime_field = 'at'\nretain = '30d'";
const MISMATCH: &str = "ttl-shard-mismatch";

fn with_ttl(days: i64) -> (Scenario, [Database; 2]) {
    let scenario = sharded_events();
    scenario.create_ttl_index("events", 30 * DAY);
    scenario.insert("events", with_key(0..10, days, on_both));
    let shards = two_shards().directly(&scenario);
    (scenario, shards)
}

fn set_ttl(shard: &Database, seconds: i64) {
    let change = doc! { "collMod": "events", "index": { "name": "at_1", "expireAfterSeconds": seconds } };
    shard.run_command(change).run().unwrap();
}

fn ttls(shards: &[Database; 2]) -> [Option<i64>; 2] {
    shards.each_ref().map(|shard| {
        let reply = Bson::from(shard.run_command(doc! { "listIndexes": "events" }).run().unwrap());
        let indexes = reply.into_relaxed_extjson()["cursor"]["firstBatch"].take();
        indexes.as_array().unwrap().iter().find_map(|index| index["expireAfterSeconds"].as_i64())
    })
}

#[track_caller]
fn expect_mismatch(scenario: &Scenario, collection: &str, states: &str) {
    let finding = scenario.finding(collection, MISMATCH).expect("the shards disagree");
    assert!(finding["message"].as_str().unwrap().contains(states), "{finding}");
}

#[test]
fn apply_levels_a_ttl_that_was_changed_or_dropped_on_one_shard() {
    let (scenario, shards) = with_ttl(0);
    scenario.write_policies(&scenario.policy("events", POLICY));
    let mend = |states| {
        expect_mismatch(&scenario, "events", states);
        scenario.run(&["apply", "--yes"]).expect_success();
        assert_eq!(ttls(&shards), [Some(30 * DAY); 2]);
    };
    set_ttl(&shards[1], DAY);
    assert_eq!(scenario.ttls("events"), [30 * DAY], "mongos hides it");
    assert_eq!(scenario.findings("events"), ["critical ttl-too-short", "error ttl-shard-mismatch"]);
    mend("30d on `a`, 1d on `b`");
    set_ttl(&shards[0], DAY);
    set_ttl(&shards[1], 60 * DAY);
    mend("1d on `a`, 60d on `b`");
    for (shard, states) in shards.iter().zip(["missing on `a`, 30d on `b`", "30d on `a`, missing on `b`"]) {
        shard.run_command(doc! { "dropIndexes": "events", "index": "at_1" }).run().unwrap();
        mend(states);
    }
    assert_eq!(scenario.findings("events"), [""; 0]);
}

#[test]
fn spreading_an_index_exposes_no_date_from_1970() {
    let (scenario, shards) = with_ttl(0);
    shards[1].run_command(doc! { "dropIndexes": "events", "index": "at_1" }).run().unwrap();
    scenario.insert("events", [doc! { "k": 1, "at": DateTime::from_millis(0) }]);
    scenario.write_policies(&scenario.policy("events", &format!("{POLICY}\nbrake = false")));
    scenario.hold("case", "events", "{}").expect_code(3);
    let applied = scenario.run(&["apply", "--yes"]).expect_code(3);
    if mongodb_at_least(6, 0) {
        assert_eq!(ttls(&shards), [Some(PARKED); 2]);
    } else {
        applied.expect_stdout("55 years");
        assert_eq!(ttls(&shards), [Some(30 * DAY), None]);
    }
}

#[test]
fn apply_does_not_shorten_one_shard_onto_unarchived_documents() {
    let (scenario, shards) = with_ttl(40);
    set_ttl(&shards[1], 60 * DAY);
    scenario.write_policies(&scenario.ttl_policy("events", "export_after = '1d'"));
    scenario.run(&["apply", "--yes"]).expect_code(3);
    assert_eq!(ttls(&shards), [Some(30 * DAY), Some(60 * DAY)]);
    scenario.run_once().expect_success();
    scenario.run(&["apply", "--yes"]).expect_success();
    assert_eq!(ttls(&shards), [Some(30 * DAY); 2]);
}

#[test]
fn the_export_keeps_ahead_of_the_shortest_ttl() {
    let (scenario, shards) = with_ttl(5);
    scenario.write_policies(&scenario.ttl_policy("events", "export_before = '1d'"));
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().documents().len(), 0);
    set_ttl(&shards[1], 5 * DAY + 3600);
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.archive().documents(), &scenario.documents("events"));
}

#[test]
fn a_hold_is_exposed_by_a_ttl_on_any_shard() {
    let (scenario, shards) = with_ttl(0);
    scenario.set_ttl("events", PARKED);
    scenario.manage("events", "");
    scenario.hold("case", "events", "{}").expect_success();
    assert!(!scenario.has_finding("events", "hold-exposed"));
    set_ttl(&shards[1], DAY);
    assert!(scenario.has_finding("events", "hold-exposed"));
}

#[test]
fn the_brake_parks_every_shard_and_shortens_none_afterwards() {
    let (scenario, shards) = with_ttl(0);
    set_ttl(&shards[1], 10 * DAY);
    scenario.write_policies(&scenario.ttl_policy("events", "export_after = '1d'\nbrake = true"));
    scenario.hold("case", "events", "{}").expect_success();
    assert_eq!(ttls(&shards), [Some(PARKED); 2]);
    scenario.release_hold("case").expect_success();
    scenario.run_once().expect_success();
    assert_eq!(ttls(&shards), [Some(30 * DAY); 2]);
}

#[test]
fn a_time_series_is_judged_on_each_shard() {
    let (cluster, scenario) = (two_shards(), two_shards().scenario());
    let series = doc! { "timeField": "at", "metaField": "source" };
    scenario.execute(doc! { "create": "series", "timeseries": series, "expireAfterSeconds": 30 * DAY });
    let shard = doc! { "shardCollection": scenario.namespace("series"), "key": { "source": 1, "at": 1 } };
    let sharded = scenario.client.database("admin").run_command(shard).run();
    assert_eq!(sharded.is_ok(), mongodb_at_least(6, 0), "{sharded:?}");
    if sharded.is_err() {
        return;
    }
    let buckets = scenario.namespace("system.buckets.series");
    let middle = doc! { "meta": 0, "control.min.at": Bson::MinKey };
    cluster.admin(doc! { "split": &buckets, "middle": &middle });
    cluster.move_chunk(&buckets, middle, "b");
    scenario.write_policies(&scenario.policy("series", POLICY));
    assert_eq!(scenario.findings("series"), ["warning timeseries-shard-key"]);

    let [_, b] = cluster.directly(&scenario);
    b.run_command(doc! { "collMod": "series", "expireAfterSeconds": DAY }).run().unwrap();
    expect_mismatch(&scenario, "series", "30d on `a`, 1d on `b`");
    scenario.run(&["apply", "--yes"]).expect_success();
    assert!(!scenario.has_finding("series", MISMATCH));
}
