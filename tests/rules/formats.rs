//! Times as drivers store them, alone and mixed in one field.

use bson::{DateTime, Timestamp, bson, oid::ObjectId};

use super::*;

on_each_topology!(a_field_with_every_format_expires_by_each);

const ALL: &str = "['date', 'iso8601', 'epoch_seconds', 'epoch_millis', 'epoch_micros', 'epoch_nanos', 'dotnet_ticks', \
                   'objectid', 'timestamp']";

fn ticks(millis: i64) -> i64 {
    (millis + 62_135_596_800_000) * 10_000
}

/// One time in each encoding, with the name of its format. The pair comes last.
pub(super) fn encodings(at: DateTime) -> Vec<(&'static str, Bson)> {
    let (millis, seconds) = (at.timestamp_millis(), (at.timestamp_millis() / 1000) as u32);
    vec![
        ("date", at.into()),
        ("iso8601", at.try_to_rfc3339_string().unwrap().into()),
        ("epoch_seconds", f64::from(seconds).into()),
        ("epoch_millis", millis.into()),
        ("epoch_micros", (millis * 1000).into()),
        ("epoch_nanos", (millis * 1_000_000).into()),
        ("objectid", ObjectId::from_parts(seconds, [1; 5], [2; 3]).into()),
        ("timestamp", Timestamp { time: seconds, increment: 3 }.into()),
        ("dotnet_ticks", ticks(millis).into()),
        ("dotnet_ticks", bson!([ticks(millis - 5 * 3_600_000), -300])),
    ]
}

fn documents(first_id: i32, at: DateTime) -> Vec<Document> {
    (first_id..).zip(encodings(at)).map(|(id, (_, at))| doc! { "_id": id, "at": at }).collect()
}

fn a_field_with_every_format_expires_by_each(scenario: Scenario) {
    let [just_due, nearly_due] = [3600, -3600].map(|seconds| seconds_ago(30 * 86_400 + seconds));
    let old = (1..40).flat_map(|age| documents(1000 * age, days_ago(30 + 3 * i64::from(age))));
    scenario.seed("events", [documents(0, nearly_due), documents(100, just_due), old.collect()].concat());
    scenario.insert("events", [doc! { "_id": 50, "at": [days_ago(50), days_ago(1).timestamp_millis()] }]);
    scenario.insert("events", [doc! { "_id": 200, "at": [days_ago(50), days_ago(60).timestamp_millis()] }]);
    scenario.manage("events", &format!("delete = true\nbatch_size = '1KiB'\ntime_format = {ALL}"));
    assert_only_these_stay(&scenario, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 50]);
    assert_eq!(scenario.archive_of("events").documents().len(), 401);
    assert_eq!(scenario.find_archived("events", &["--from", &days_ago(31).try_to_rfc3339_string().unwrap()]).len(), 10);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn no_value_is_read_in_another_format() {
    for (format, _) in &encodings(days_ago(1))[..9] {
        let scenario = Scenario::new();
        scenario.seed("events", documents(0, days_ago(40)));
        scenario.manage("events", &format!("delete = true\ntime_format = '{format}'"));
        scenario.run_once().expect_success();
        let others = (0..).zip(encodings(days_ago(1))).filter(|(_, (own, _))| own != format);
        assert_eq!(ids(&scenario, "events"), others.map(|(id, _)| id).collect::<Vec<_>>(), "{format}");
    }
}

#[test]
fn each_format_is_read_through_the_index_and_counted_exactly() {
    for (formats, encodings_used, direction) in
        [(ALL.replace("'iso8601', ", ""), 9, 1), (ALL.into(), 10, 1), (ALL.into(), 10, -1)]
    {
        let scenario = Scenario::new();
        scenario.create_index("events", doc! { "at": direction }, doc! {});
        let listed = |all: Vec<Document>| {
            all.into_iter()
                .take(encodings_used)
                .filter(|one| encodings_used == 10 || one.get_str("at").is_err())
                .collect::<Vec<_>>()
        };
        scenario.insert("events", (0..150).flat_map(|step| listed(documents(100 * step, days_ago(5)))));
        let young = ids(&scenario, "events");
        scenario.insert("events", listed(documents(90_000, days_ago(40))));
        let policy = scenario.managed_policy("events", &format!("delete = true\ntime_format = {formats}"));
        scenario.write_policies(&format!("[audit]\ncount_limit = 100\n{policy}"));
        scenario.execute(doc! { "profile": 2 });
        assert_only_these_stay(&scenario, &young);
        let costly =
            doc! { "ns": scenario.namespace("events"), "appName": "retentiond", "docsExamined": { "$gt": 200 } };
        let costly = scenario.matching("system.profile", costly);
        assert!(costly.is_empty() || direction < 0, "{costly:?}");
        assert_eq!(audited(&scenario)["overdue"]["exact"], true);
    }
}

#[test]
fn an_export_in_small_steps_misses_nothing_of_a_mixed_field() {
    let scenario = Scenario::new();
    let all = scenario.seed("events", (0..60).flat_map(|age| documents(100 * age, days_ago(31 + i64::from(age)))));
    scenario.manage("events", &format!("delete = true\nmax_per_cycle = 130\nbatch_size = '1KiB'\ntime_format = {ALL}"));
    (0..5).for_each(|_| drop(scenario.run_once().expect_success()));
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &all);
}

#[test]
fn a_further_format_needs_approval_and_one_fewer_does_not() {
    let scenario = Scenario::new();
    scenario.seed("events", documents(0, days_ago(40)));
    scenario.manage("events", "delete = true\ntime_format = ['epoch_millis', 'Date']");
    scenario.run_once().expect_success();
    assert_waits(&scenario, "time_format = ['date', 'iso8601']", "time_format");
    scenario.manage("events", "delete = true");
    assert_eq!(scenario.blockers("events"), [""; 0]);
    assert_refused(&scenario, "time_format = []", "is empty");
    assert_refused(&scenario, "time_format = ['date', 'ticks']", "dotnet_ticks");
    assert_refused(&scenario, "expiry = 'ttl'\ntime_format = ['date', 'iso8601']", "only acts on dates");
}

#[test]
fn the_year_9999_is_not_read_in_a_finer_unit() {
    let scenario = Scenario::new();
    let never = [253_402_300_799_i64, 253_402_300_799_999, 3_155_378_975_999_999_999];
    scenario.seed(
        "events",
        (0..).zip(never.into_iter().chain([1_000_000_000])).map(|(id, at): (i32, _)| doc! { "_id": id, "at": at }),
    );
    scenario.manage("events", &format!("delete = true\ntime_format = {ALL}"));
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario, "events"), [0, 1, 2]);
}
