//! `apply` lets no TTL reach unarchived or held data, and leaves the brake to the daemon.

use super::*;

#[track_caller]
fn outcomes(scenario: &Scenario) -> Vec<String> {
    column(&scenario.report(&["apply", "--yes"]).expect_code(3).json(), "steps", "outcome")
}

#[test]
fn a_first_ttl_waits_for_the_export() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.insert("clicks", aged_documents(0..20, 40));
    scenario.insert("other", aged_documents(0..1, 1));
    let clicks = scenario.policy("clicks", &format!("{TTL_POLICY}{EXPORTED}"));
    scenario.write_policies(&(clicks + &scenario.policy("other", TTL_POLICY)));
    let documents = scenario.documents("clicks");

    scenario.run(&["plan"]).expect_success().expect_stdout("REFUSED");
    assert_eq!(outcomes(&scenario), ["done", "refused", "done"]);
    expect_indexes(&scenario, "clicks", &[("at_1", None)]);

    scenario.run_once().expect_success();
    converge(&scenario);
    wait_until("TTL has removed them", || scenario.count("clicks") == 0);
    assert_same_documents(&scenario.find_archived("clicks", &[]), &documents);
}

#[test]
fn a_document_that_an_array_puts_under_never_keeps_the_ttl_from_being_built() {
    let scenario = Scenario::new();
    scenario.insert("events", [doc! { "at": days_ago(40), "tags": ["temporary", "legal"] }]);
    let kept = scenario.policy("events", "name = 'kept'\nexpiry = 'never'\nfilter = '{\"tags\": \"legal\"}'");
    let expiring = scenario.policy("events", &format!("{TTL_POLICY}filter = '{{\"tags\": \"temporary\"}}'"));
    scenario.write_policies(&(kept + &expiring));
    scenario.run(&["apply", "--yes"]).expect_code(3).expect_stdout("`kept`");
    assert_eq!(scenario.ttls("events"), [0; 0]);
}

#[test]
fn a_hold_placed_after_the_plan_stops_the_step() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.write_policies(&scenario.policy("events", TTL_POLICY));
    let id = text(&scenario.report(&["plan"]).json()["id"]);
    scenario.hold("case", "events", "{\"_id\": 1}").expect_success();
    scenario.run(&["apply", "--yes", "--plan", &id]).expect_code(3).expect_stdout("REFUSED").expect_stdout("case");
    expect_indexes(&scenario, "events", &[("at_1", None)]);
    scenario.release_hold("case").expect_success();
    assert_eq!(converge(&scenario).len(), 1);
}

#[test]
fn a_hold_placed_during_the_index_build_keeps_the_ttl_off() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.insert("events", aged_documents(0..5, 40));
    scenario.write_policies(&scenario.policy("events", TTL_POLICY));
    // The control database builds its own indexes on first use.
    scenario.hold_ahead("other", "other", "{}").expect_success();
    let hang = "hangAfterStartingIndexBuild";
    server.admin(doc! { "configureFailPoint": hang, "mode": "alwaysOn" });
    let mut apply = scenario.spawn(&["apply", "--yes"]);
    server.admin(doc! { "waitForFailPoint": hang, "timesEntered": 1, "maxTimeMS": 120_000 });
    // On 5.0 the index is built with a TTL of 55 years, which cannot be parked before it is finished.
    scenario.hold("case", "events", "{}").expect_code(if mongodb_at_least(6, 0) { 0 } else { 3 });
    server.admin(doc! { "configureFailPoint": hang, "mode": "off" });
    apply.wait().expect_code(3).expect_stdout("REFUSED");
    expect_indexes(&scenario, "events", &[("at_1", Some(PARKED))]);
}

#[test]
fn the_brake_is_neither_drift_nor_undone() {
    let scenario = Scenario::new();
    scenario.create_index("clicks", doc! { "at": 1 }, ttl(30 * DAY));
    let keys = format!("{TTL_POLICY}{EXPORTED}brake = true");
    scenario.write_policies(&scenario.policy("clicks", &keys));
    scenario.hold_ahead("case", "clicks", "{}").expect_success();
    assert_eq!(converge(&scenario), [] as [&str; 0]);

    scenario.release_hold("case").expect_success();
    scenario.write_policies(&scenario.policy("clicks", &keys.replace("30d", "20d")));
    assert_eq!(outcomes(&scenario), ["refused"]);
    expect_indexes(&scenario, "clicks", &[("at_1", Some(PARKED))]);
}
