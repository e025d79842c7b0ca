//! Retention by the calendar, by tenant and by place in a group, over times as drivers store them.

mod calendar;
mod formats;
mod model;
mod newest;
mod tenants;

use serde_json::Value;

use crate::support::*;

fn ids(scenario: &Scenario, collection: &str) -> Vec<i32> {
    let mut ids: Vec<i32> = scenario.documents(collection).iter().map(|one| one.get_i32("_id").unwrap()).collect();
    ids.sort_unstable();
    ids
}

/// For `events`, by the `plan` of the tenant in `t`.
fn by_plan(scenario: &Scenario, values: &str) -> String {
    let tenants = scenario.namespace("tenants");
    format!("retain_by = {{ field = 't', collection = '{tenants}', value = 'plan', {values} }}\n")
}

#[track_caller]
fn explain(scenario: &Scenario, id: i32) -> Value {
    scenario.run_on("events", &["explain", "--id", &id.to_string(), "--format", "json"]).expect_success().json()
}

fn audited(scenario: &Scenario) -> Value {
    scenario.entries(&["audit"], "collections", "events").remove(0)
}

/// `plan`, the audit and `status` agree on how many go, and a run then leaves just `staying`.
#[track_caller]
fn assert_only_these_stay(scenario: &Scenario, staying: &[i32]) {
    let due = scenario.count("events") - staying.len() as u64;
    let planned = scenario.entries(&["plan"], "managed", "events").remove(0);
    assert_eq!(
        (&planned["past_retention"]["count"], &audited(scenario)["overdue"]["count"]),
        (&due.into(), &due.into())
    );
    assert_eq!(scenario.status("events")["oldest_due"].is_null(), due == 0);
    let before = scenario.documents("events");
    scenario.run_once().expect_success();
    assert_eq!(ids(scenario, "events"), staying);
    assert_none_lost(&[scenario.documents("events"), scenario.archive_of("events").documents()].concat(), &before);
    assert_eq!(audited(scenario)["overdue"]["count"], 0);
}

/// After an edit to `keys`, nothing goes until `change` is approved.
#[track_caller]
fn assert_waits(scenario: &Scenario, keys: &str, change: &str) {
    let before = scenario.count("events");
    scenario.manage("events", &format!("delete = true\n{keys}"));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), before);
    scenario.expect_blocker("events", change);
}

#[track_caller]
fn assert_refused(scenario: &Scenario, keys: &str, cause: &str) {
    scenario.manage("events", keys);
    scenario.run(&["check"]).expect_code(2).expect_stderr(cause);
}
