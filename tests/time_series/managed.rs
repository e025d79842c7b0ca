//! Time series under `managed`.

use super::*;

fn archives_deletes_and_restores(scenario: &Scenario) {
    create_series(scenario, "m");
    scenario.insert("m", measurements(days_ago(70), 3000));
    let twin = doc! { "_id": 1, "at": days_ago(50), "value": 0 };
    scenario.insert("m", [twin.clone(), twin]);
    let old = scenario.documents("m");
    scenario.insert("m", measurements(days_ago(1), 30));
    scenario.manage("m", "delete = true\nbatch_size = '32KiB'");
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("m"), scenario.deleted_by_receipts("m")), (30, 3002));
    assert_eq!(unordered(&scenario.find_archived("m", &[])), unordered(&old));
    scenario.run(&["archive", "verify"]).expect_success();

    let (from, into) = (scenario.namespace("m"), scenario.namespace("back"));
    for expected in [3002, 0] {
        let report = scenario.report(&["archive", "restore", "--collection", &from, "--into", &into]);
        assert_eq!(report.expect_success().json()["restored"], expected);
        assert_eq!(unordered(&scenario.documents("back")), unordered(&old));
    }
}

#[test]
fn buckets_are_archived_deleted_and_restored() {
    archives_deletes_and_restores(&Scenario::new());
}

#[test]
fn buckets_are_archived_deleted_and_restored_without_transactions() {
    archives_deletes_and_restores(&Scenario::on(standalone()));
}

#[test]
fn one_measurement_that_must_stay_keeps_its_bucket_whole() {
    let scenario = Scenario::new();
    create_series(&scenario, "m");
    let bucket = |sensor: &str, odd: Document| {
        let plain = doc! { "at": days_ago(50), "source": sensor, "state": "done" };
        let mut other = plain.clone();
        other.extend(odd);
        [plain, other]
    };
    scenario.insert("m", bucket("free", doc! {}));
    scenario.insert("m", bucket("unfiltered", doc! { "state": "open" }));
    scenario.insert("m", bucket("held", doc! { "case": 7 }));
    scenario.insert("m", bucket("held by source", doc! {}));
    scenario.insert("m", bucket("referenced", doc! { "serial": 99 }));
    scenario.insert("alerts", [doc! { "reading": 99 }]);
    let references = format!(
        "keep_if_referenced = [{{ collection = '{}', field = 'reading', key = 'serial' }}]",
        scenario.namespace("alerts")
    );
    scenario.manage("m", &format!("delete = true\nfilter = '{{\"state\": \"done\"}}'\n{references}"));
    let held = r#"{"$or": [{"case": 7}, {"source": "held by source"}]}"#;
    scenario
        .run(&["hold", "add", "h", "--collection", &scenario.namespace("m"), "--where", held, "--reason", "a case"])
        .expect_success();
    let cycle = scenario.report(&["run", "--once"]).expect_success().json();
    assert_eq!((scenario.count("m"), scenario.matching("m", doc! { "source": "free" }).len()), (8, 0));
    assert!(cycle["collections"][0]["kept_buckets"].as_u64().unwrap() >= 4, "{cycle}");
}

#[test]
fn a_late_measurement_replaces_its_bucket_in_the_archive() {
    let scenario = Scenario::new();
    create_series(&scenario, "m");
    let start = days_ago(50);
    scenario.insert("m", measurements(start, 9));
    scenario.manage("m", "");
    scenario.run_once().expect_success();
    scenario.insert("m", measurements(start, 3));
    scenario.run_once().expect_success();
    assert_eq!(unordered(&scenario.find_archived("m", &[])), unordered(&scenario.documents("m")));
    let files = scenario.archive().data_files();
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().data_files(), files);
}

#[test]
fn a_search_finds_measurements_that_a_bucket_carried_into_the_next_month() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "m", "timeseries": { "timeField": "at", "granularity": "hours" } });
    let at = |text| DateTime::parse_rfc3339_str(text).unwrap();
    scenario.insert("m", ["2020-01-30T00:00:00Z", "2020-02-10T00:00:00Z"].map(|time| doc! { "at": at(time) }));
    scenario.manage("m", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.find_archived("m", &["--from", "2020-02-05"]).len(), 1);
}

#[test]
fn rollups_equal_the_aggregation_of_all_that_was_ever_there() {
    let scenario = Scenario::new();
    create_series(&scenario, "m");
    let into = scenario.namespace("daily");
    scenario.manage("m", &format!("delete = true\nrollup = [{{ into = '{into}', unit = 'day', by = ['source.sensor'], fields = ['value'], retain = '900d' }}]"));
    let start = days_ago(60);
    for count in [2000, 100] {
        let fresh = measurements(start, count);
        scenario.insert("m", fresh.clone());
        scenario.insert("all", fresh.into_iter().map(|mut one| one.remove("_id").map(|_| one).unwrap()));
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("m"), 0);
    }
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
