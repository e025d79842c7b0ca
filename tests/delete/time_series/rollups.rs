//! Rollups equal the aggregation of all that was ever there.

use super::*;

fn rolled_up() -> Scenario {
    let mut scenario = Scenario::new();
    scenario.set_daemon("lease", "2s");
    create_series(&scenario, "m");
    let into = scenario.namespace("daily");
    let rollup =
        format!("{{ into = '{into}', unit = 'day', by = ['source.sensor'], fields = ['value'], retain = '900d' }}");
    scenario.manage("m", &format!("delete = true\nbatch_size = '16KiB'\nrollup = [{rollup}]"));
    scenario
}

/// Into the time series, and into `all`, which keeps everything.
fn record(scenario: &Scenario, fresh: Vec<Document>) {
    scenario.insert("m", fresh.clone());
    scenario.insert("all", fresh.into_iter().map(|mut one| one.remove("_id").map(|_| one).unwrap()));
}

#[track_caller]
fn assert_rollup_is_exact(scenario: &Scenario) {
    let rows = |collection: &str, stage: Document| -> Vec<Document> {
        let rows = scenario.collection(collection).aggregate([stage, doc! { "$sort": { "_id": 1 } }]).run().unwrap();
        rows.map(Result::unwrap).collect()
    };
    let day = doc! { "$dateTrunc": { "date": "$at", "unit": "day" } };
    let expected = doc! { "$group": {
        "_id": { "start": day, "sensor": "$source.sensor" }, "count": { "$sum": 1 },
        "sum": { "$sum": "$value" }, "min": { "$min": "$value" }, "max": { "$max": "$value" }, "avg": { "$avg": "$value" },
    } };
    let actual = doc! { "$replaceWith": {
        "_id": { "start": "$start", "sensor": "$by.source_sensor" }, "count": "$count",
        "sum": "$values.value.sum", "min": "$values.value.min", "max": "$values.value.max", "avg": "$values.value.avg",
    } };
    assert_eq!(rows("daily", actual), rows("all", expected));
}

#[test]
fn late_measurements_join_windows_whose_raw_data_is_gone() {
    let (scenario, start) = (rolled_up(), days_ago(60));
    for count in [2000, 100] {
        record(&scenario, measurements(start, count));
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("m"), 0);
    }
    assert_rollup_is_exact(&scenario);
    assert_eq!(unconfirmed(&scenario), 0);
    assert_eq!(["daily", "daily.parts"].map(|name| scenario.ttls(name)), [[900 * DAY]; 2]);
}

#[test]
fn a_collection_that_holds_other_documents_gets_no_ttl() {
    let scenario = rolled_up();
    scenario.insert("daily", [doc! { "start": days_ago(2000) }]);
    record(&scenario, measurements(days_ago(60), 3));
    scenario.run_once().expect_success().expect_stderr("gets no TTL");
    assert_eq!((scenario.ttls("daily"), scenario.count("m")), (vec![], 0));
}

#[test]
fn windows_have_their_bin_size_and_begin_in_their_time_zone() {
    let (scenario, at) = (Scenario::new(), |text| DateTime::parse_rfc3339_str(text).unwrap());
    create_series(&scenario, "m");
    scenario.insert("m", measurements(at("2020-03-01T17:00:00+05:30"), 90));
    let window = "unit = 'hour', bin_size = 6, time_zone = 'Asia/Kolkata', by = [], fields = ['value']";
    scenario.manage("m", &format!("rollup = [{{ into = '{}', {window} }}]", scenario.namespace("quarters")));
    scenario.run_once().expect_success();
    let rows = scenario.collection("quarters").find(doc! {}).sort(doc! { "start": 1 }).run().unwrap();
    let windows: Vec<_> = rows
        .map(Result::unwrap)
        .map(|row| (*row.get_datetime("start").unwrap(), row.get_i32("count").unwrap()))
        .collect();
    assert_eq!(windows, [(at("2020-03-01T12:00:00+05:30"), 60), (at("2020-03-01T18:00:00+05:30"), 30)]);
}

#[test]
fn kills_and_late_measurements_count_nothing_twice() {
    let (scenario, start) = (rolled_up(), days_ago(60));
    record(&scenario, measurements(start, 6_000));
    // Each kill follows the first sign of another stage: parts, totals, deletion.
    for stage in ["daily.parts", "daily", "m"] {
        let before = scenario.count(stage);
        let mut run = scenario.spawn(&["run", "--once"]);
        wait_until("the stage is reached", || scenario.count(stage) != before || !run.is_running());
        run.kill();
        record(&scenario, measurements(start, 600));
    }
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("m"), scenario.find_archived("m", &[]).len()), (0, 7_800));
    assert_rollup_is_exact(&scenario);
}

#[test]
fn raw_data_stays_while_its_rollup_cannot_be_written() {
    let scenario = rolled_up();
    scenario.execute(doc! { "create": "daily", "validator": { "never": { "$exists": true } } });
    record(&scenario, measurements(days_ago(60), 30));
    scenario.run_once().expect_code(3);
    assert_eq!(scenario.count("m"), 30);
    scenario.execute(doc! { "collMod": "daily", "validator": {} });
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("m"), 0);
    assert_rollup_is_exact(&scenario);
}

/// A policy on `m` with this rollup into `daily`, and further `keys`.
fn roll_up(scenario: &Scenario, rollup: &str, keys: &str) {
    scenario.manage("m", &format!("{keys}\nrollup = [{{ into = '{}', {rollup} }}]", scenario.namespace("daily")));
}

const BY_SENSOR: &str = "unit = 'day', by = ['source.sensor'], fields = ['value']";

/// 300 measurements that are exported and rolled up, and still live.
fn exported(start: DateTime, options: Document) -> Scenario {
    exported_in(Scenario::new(), start, options)
}

fn exported_in(scenario: Scenario, start: DateTime, options: Document) -> Scenario {
    let mut create = doc! { "create": "m", "timeseries": { "timeField": "at", "metaField": "source" } };
    create.extend(options);
    scenario.execute(create);
    scenario.insert("m", measurements(start, 300));
    roll_up(&scenario, BY_SENSOR, "");
    scenario.run_once().expect_success();
    assert_eq!(counted(&scenario, "daily"), 300);
    scenario
}

fn counted(scenario: &Scenario, collection: &str) -> i32 {
    scenario.documents(collection).iter().map(|row| row.get_i32("count").unwrap()).sum()
}

/// Deletes what is live, after a copy of it has gone into `all`.
fn expire(scenario: &Scenario, rollup: &str, keys: &str) {
    let live = scenario.collection("m").find(doc! {}).projection(doc! { "_id": 0 }).run().unwrap();
    scenario.insert("all", live.map(Result::unwrap));
    roll_up(scenario, rollup, &format!("delete = true\n{keys}"));
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("m"), 0);
}

/// Leaves the rollup and the control database as release dc2f4fb wrote them.
fn make_legacy(scenario: &Scenario) {
    let added = vec![doc! { "$unset": ["from", "to", "stamp", "state", "arrived", "epoch"] }];
    for collection in ["daily", "daily.parts"] {
        scenario.collection(collection).update_many(doc! {}, added.clone()).run().unwrap();
    }
    scenario.control.collection::<Document>("rollups").drop().run().unwrap();
}

fn delete_all(scenario: &Scenario) {
    // 5.0 deletes only from the buckets.
    let name = if mongodb_at_least(6, 0) { "m" } else { "system.buckets.m" };
    scenario.collection(name).delete_many(doc! {}).run().unwrap();
}

/// Moves the live measurements into new buckets.
fn write_again(scenario: &Scenario) {
    let live: Vec<Document> = scenario.collection("m").find(doc! {}).run().unwrap().map(Result::unwrap).collect();
    delete_all(scenario);
    scenario.insert("m", live);
}

fn unconfirmed(scenario: &Scenario) -> i32 {
    scenario.documents("daily").iter().filter_map(|row| row.get_i32("unconfirmed").ok()).sum()
}

fn rename_sensor(scenario: &Scenario, from: impl Into<Bson>, to: impl Into<Bson>) {
    let (sensor, renamed) = (doc! { "source.sensor": from.into() }, doc! { "$set": { "source.sensor": to.into() } });
    assert!(scenario.collection("m").update_many(sensor, renamed).run().unwrap().modified_count > 0);
}

#[test]
fn a_sensor_that_is_renamed_after_its_export_counts_once() {
    if !mongodb_at_least(6, 0) {
        return;
    }
    for is_from_an_earlier_release in [false, true] {
        let scenario = exported(days_ago(60), doc! {});
        if is_from_an_earlier_release {
            make_legacy(&scenario);
        }
        rename_sensor(&scenario, 1, 7);
        rename_sensor(&scenario, 2, 0);
        expire(&scenario, BY_SENSOR, "name = 'another'");
        assert_rollup_is_exact(&scenario);
        assert_eq!(counted(&scenario, "daily.parts"), 300);
    }
}

#[test]
fn a_rename_that_the_collation_ignores_counts_once() {
    if !mongodb_at_least(6, 0) {
        return;
    }
    let scenario = exported(days_ago(60), doc! { "collation": { "locale": "en", "strength": 2 } });
    scenario.insert("m", [doc! { "at": days_ago(30), "source": { "sensor": "ab" }, "value": 1 }]);
    scenario.run_once().expect_success();
    assert_eq!(counted(&scenario, "daily"), 301);
    rename_sensor(&scenario, "ab", "AB");
    expire(&scenario, BY_SENSOR, "");
    assert_rollup_is_exact(&scenario);
}

#[test]
fn measurements_that_are_deleted_and_written_again_count_once() {
    if !mongodb_at_least(7, 0) {
        return;
    }
    let start = days_ago(60);
    let scenario = exported(start, doc! {});
    // All of one sensor's buckets, and one measurement out of another's.
    let corrected = doc! { "$or": [{ "source.sensor": 1 }, { "value": 30 }] };
    let old: Vec<Document> =
        scenario.collection("m").find(corrected.clone()).run().unwrap().map(Result::unwrap).collect();
    scenario.collection("m").delete_many(corrected).run().unwrap();
    scenario.insert("m", old.iter().map(|one| doc! { "at": one.get("at"), "source": { "sensor": 9 }, "value": -1 }));
    expire(&scenario, BY_SENSOR, "");
    assert_rollup_is_exact(&scenario);
}

#[test]
fn a_time_series_that_is_dropped_and_loaded_again_counts_once() {
    let start = days_ago(60);
    let scenario = exported(start, doc! {});
    scenario.collection("m").drop().run().unwrap();
    create_series(&scenario, "m");
    scenario.insert("m", measurements(start, 300));
    expire(&scenario, BY_SENSOR, "");
    assert_rollup_is_exact(&scenario);
}

on_each_topology!(buckets_that_are_replaced_after_a_kill_count_once);

fn buckets_that_are_replaced_after_a_kill_count_once(scenario: Scenario) {
    let mut scenario = exported_in(scenario, days_ago(60), doc! {});
    scenario.set_daemon("lease", "2s");
    // The rate keeps the second delete waiting, with its buckets read and rolled up.
    roll_up(&scenario, BY_SENSOR, "delete = true\nmax_rate = 1");
    scenario.approve();
    let mut run = scenario.spawn(&["run", "--once"]);
    wait_until("a bucket is deleted", || scenario.deleted_by_receipts("m") > 0);
    run.kill();
    write_again(&scenario);
    expire(&scenario, BY_SENSOR, "");
    assert_eq!((counted(&scenario, "daily"), unconfirmed(&scenario)), (300, 0));
}

#[test]
fn a_bucket_that_the_application_removed_stops_counting_however_little_comes_back() {
    let start = days_ago(60);
    for again in [measurements(start, 3), measurements(days_ago(50), 300)] {
        let scenario = exported(start, doc! {});
        delete_all(&scenario);
        scenario.insert("m", again);
        expire(&scenario, BY_SENSOR, "");
        assert_rollup_is_exact(&scenario);
    }
}

#[test]
fn buckets_that_an_earlier_release_counted_are_followed_from_the_first_turn() {
    let scenario = exported(days_ago(60), doc! {});
    make_legacy(&scenario);
    // So that this turn does not roll the buckets up again.
    roll_up(&scenario, BY_SENSOR, "retain = '90d'");
    scenario.run_once().expect_success();
    write_again(&scenario);
    expire(&scenario, BY_SENSOR, "");
    assert_rollup_is_exact(&scenario);
    assert_eq!(unconfirmed(&scenario), 0);
}

#[test]
fn a_share_stays_and_is_marked_where_nothing_shows_who_removed_its_bucket() {
    let killed_during_the_delete = |scenario: &Scenario| {
        scenario.collection("daily.parts").update_many(doc! {}, doc! { "$set": { "state": "leaving" } }).run().unwrap();
    };
    for lose_track in [killed_during_the_delete, make_legacy] {
        let scenario = exported(days_ago(60), doc! {});
        lose_track(&scenario);
        write_again(&scenario);
        roll_up(&scenario, BY_SENSOR, "delete = true");
        scenario.approve();
        scenario.run_once().expect_success().expect_stderr("`unconfirmed`");
        assert_eq!((counted(&scenario, "daily"), unconfirmed(&scenario)), (600, 300));
        let void = doc! { "$set": { "state": "void" } };
        scenario.collection("daily.parts").update_many(doc! { "state": "unconfirmed" }, void).run().unwrap();
        scenario.run_once().expect_success();
        assert_eq!((counted(&scenario, "daily"), unconfirmed(&scenario)), (300, 0));
    }
}

#[test]
fn what_was_deleted_while_the_policy_had_no_rollup_goes_on_counting() {
    let start = days_ago(60);
    let scenario = exported(start, doc! {});
    scenario.manage("m", "delete = true");
    scenario.approve();
    scenario.run_once().expect_success();
    roll_up(&scenario, BY_SENSOR, "delete = true");
    scenario.run_once().expect_success();
    assert_eq!((counted(&scenario, "daily"), unconfirmed(&scenario)), (300, 0));
    scenario.insert("m", measurements(start, 300));
    expire(&scenario, BY_SENSOR, "");
    assert_eq!((counted(&scenario, "daily"), unconfirmed(&scenario)), (600, 300));
}

#[test]
fn what_a_temporary_ttl_removed_goes_on_counting() {
    for is_parked_by_a_hold in [false, true] {
        let scenario = exported(days_ago(60), doc! {});
        scenario.execute(doc! { "collMod": "m", "expireAfterSeconds": 50 * DAY });
        // The TTL monitor's work, without waiting for it.
        delete_all(&scenario);
        if is_parked_by_a_hold {
            scenario.hold_ahead("case", "m", r#"{"source.sensor": 99}"#).expect_success();
        } else {
            scenario.run_once().expect_success();
            scenario.execute(doc! { "collMod": "m", "expireAfterSeconds": "off" });
        }
        scenario.insert("m", measurements(days_ago(40), 3));
        expire(&scenario, BY_SENSOR, "");
        assert_eq!((counted(&scenario, "daily"), unconfirmed(&scenario)), (303, 0), "{is_parked_by_a_hold}");
    }
}

#[test]
fn an_edited_rollup_counts_each_measurement_once() {
    for edited in ["unit = 'day', by = []", "unit = 'hour'", &format!("{BY_SENSOR}, time_zone = 'Asia/Tokyo'")] {
        let scenario = exported(days_ago(60), doc! {});
        expire(&scenario, edited, "");
        assert_eq!(counted(&scenario, "daily"), 300, "{edited}");
    }
}

#[test]
fn a_window_keeps_the_fields_that_its_rollup_no_longer_names() {
    let start = days_ago(60);
    let scenario = exported(start, doc! {});
    expire(&scenario, BY_SENSOR, "");
    scenario.insert("m", measurements(start, 3));
    expire(&scenario, "unit = 'day', by = ['source.sensor'], fields = ['other']", "");
    let numbers = |row: &RawDocumentBuf| row.get_document("values")?.get_document("value")?.get_i32("count");
    let rows = scenario.documents("daily");
    assert_eq!((counted(&scenario, "daily"), rows.iter().flat_map(numbers).sum()), (303, 300));
}

#[test]
fn policies_that_share_buckets_and_a_rollup_count_each_measurement_once() {
    let scenario = Scenario::new();
    create_series(&scenario, "m");
    record(&scenario, measurements(days_ago(60), 300));
    let rollup = format!("rollup = [{{ into = '{}', {BY_SENSOR} }}]", scenario.namespace("daily"));
    let policy = |name, test| {
        scenario
            .managed_policy("m", &format!("name = '{name}'\nfilter = '{{\"value\": {{\"{test}\": 100}}}}'\n{rollup}"))
    };
    scenario.write_policies(&(policy("low", "$lt") + &policy("high", "$gte")));
    scenario.run_once().expect_success();
    assert_rollup_is_exact(&scenario);
}

#[test]
fn rollups_and_the_lock_of_a_restore_work_through_mongos() {
    if !mongodb_at_least(6, 0) {
        return;
    }
    let scenario = two_shards().scenario();
    create_series(&scenario, "m");
    let shard = doc! { "shardCollection": scenario.namespace("m"), "key": { "source.sensor": 1 } };
    scenario.client.database("admin").run_command(shard).run().unwrap();
    scenario.insert("m", measurements(days_ago(60), 30));
    roll_up(&scenario, "unit = 'hour'", "");
    scenario.run_once().expect_success();
    expire(&scenario, BY_SENSOR, "");
    assert_rollup_is_exact(&scenario);

    let into = scenario.namespace("back");
    let of_a_killed_restore = doc! { "_id": &into, "expires": days_ago(1), "holders": 1, "users": [] };
    scenario.control.collection("restores").insert_one(of_a_killed_restore).run().unwrap();
    scenario.run_on("m", &["archive", "restore", "--into", &into]).expect_success();
    assert_eq!(scenario.count("back"), 30);
}
