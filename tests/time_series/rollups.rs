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
