//! Work that would not fit one command or one reply of 16 MiB.

use crate::support::*;

#[test]
fn references_among_more_values_than_one_reply_holds_are_found() {
    let scenario = Scenario::new();
    scenario.seed("events", (0..40).map(|id| doc! { "_id": id, "at": days_ago(40), "code": id.to_string() }));
    scenario.insert("claims", (0..18).map(|id| doc! { "events": [id, format!("{id}{}", "x".repeat(1 << 20))] }));
    let claims = scenario.namespace("claims");
    let kept = scenario.matching("events", doc! { "_id": { "$lt": 18 } });
    let references = format!("keep_if_referenced = [{{ collection = '{claims}', field = 'events', key = 'code' }}]");
    scenario.manage("events", &format!("delete = true\n{references}"));
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &kept);
}

#[test]
fn a_rollup_takes_more_metadata_than_one_command_holds() {
    let scenario = Scenario::new();
    let series = doc! { "timeField": "at", "metaField": "source", "granularity": "hours" };
    scenario.execute(doc! { "create": "m", "timeseries": series });
    let (start, source) = (days_ago(90).timestamp_millis(), "x".repeat(60_000));
    let at = |minute: i64| DateTime::from_millis(start + minute * 60_000);
    scenario.insert("m", (0..300).map(|minute| doc! { "at": at(minute), "source": &source, "value": 1 }));
    let into = scenario.namespace("minutes");
    scenario.manage("m", &format!("rollup = [{{ into = '{into}', unit = 'minute', fields = ['value'] }}]"));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("minutes"), 300);
}
