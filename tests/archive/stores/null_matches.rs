//! Filters on an archive that versions of MongoDB would answer differently.

use bson::bson;

use crate::support::*;

#[test]
fn an_erase_takes_only_what_every_version_matches_and_reports_the_rest() {
    let (scenario, at) = (Scenario::new(), days_ago(40));
    let values = [bson!({ "b": null }), bson!([]), bson!([1]), bson!({ "b": 1 })];
    scenario.seed("events", values.map(|a| doc! { "at": at, "a": a }));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let erase =
        |filter| scenario.run_on("events", &["archive", "erase", "--where", filter, "--reason", "asked", "--yes"]);

    erase(r#"{"a.b": null}"#).expect_code(3).expect_stdout("Erased 1 ").expect_stdout("2 copies stay");
    assert_eq!(scenario.archive().documents().len(), 3);
    scenario.run_on("events", &["archive", "find", "--where", r#"{"a.b": null}"#]).expect_stderr("left out");

    erase(r#"{"a.b": {"$exists": false}}"#).expect_success();
    erase(r#"{"a.b": null}"#).expect_success();
    assert_eq!(scenario.archive().documents().len(), 1);
}
