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
fn a_measurement_from_1960_goes_and_comes_back_like_any_other() {
    let scenario = Scenario::new();
    create_series(&scenario, "m");
    scenario.insert("m", measurements(DateTime::parse_rfc3339_str("1960-06-01T00:00:00Z").unwrap(), 3));
    scenario.insert("m", measurements(days_ago(50), 3));
    let old = scenario.documents("m");
    // The `_id` of this bucket wraps round to a date that is long past.
    scenario.insert("m", measurements(DateTime::parse_rfc3339_str("2110-06-01T00:00:00Z").unwrap(), 1));
    scenario.manage("m", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("m"), 1);
    assert_eq!(scenario.find_archived("m", &["--to", "1961-01-01"]).len(), 3);
    for _ in 0..2 {
        scenario.run_on("m", &["archive", "restore", "--into", &scenario.namespace("back")]).expect_success();
        assert_eq!(unordered(&scenario.documents("back")), unordered(&old));
    }
}
