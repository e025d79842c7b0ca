//! The brake: TTL is parked while the export is behind, and given back afterwards.

use std::collections::BTreeSet;

use crate::support::*;

const ENGAGED: &str = "retentiond_brake_engaged";
const BRAKE: &str = "reconcile_before = '1d'";
const TTL: i64 = 30 * DAY;

/// Documents an hour from expiry and a store that is down, after one run.
fn braked(prepare: impl FnOnce(&Scenario)) -> Scenario {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", TTL);
    scenario.insert("events", (0..5).map(|id| doc! { "_id": id, "at": seconds_ago(TTL - 3600) }));
    prepare(&scenario);
    scenario.write_policies(&scenario.ttl_policy("events", BRAKE));
    scenario.take_store_down();
    scenario.run_once().expect_code(3);
    assert_eq!(scenario.ttls("events")[0], PARKED);
    scenario
}

fn recover(scenario: &Scenario) {
    scenario.bring_store_back();
    scenario.run_once().expect_success();
}

#[test]
fn with_the_store_down_for_longer_than_the_retention_the_brake_loses_nothing() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", 20);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '20s'\nreconcile_before = '18s'"));
    let daemon = scenario.start_daemon();
    scenario.wait_for_turn("events");
    scenario.take_store_down();
    let writer = SteadyWriter::start(&scenario, "events");
    let outlived = seconds_ago(0);
    wait_until("the outage has outlasted the retention", || seconds_ago(22) > outlived);
    let written = writer.stop();
    assert_same_documents(&scenario.documents("events"), &written);
    daemon.wait_for_metric(ENGAGED, &scenario.labels("events"), 1.0);

    scenario.bring_store_back();
    wait_until("TTL has removed everything", || scenario.count("events") == 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &written);
    scenario.wait_for_ttls("events", &[20]);
    daemon.wait_for_metric(ENGAGED, &scenario.labels("events"), 0.0);
    assert_eq!(scenario.finding("events", "export-gap"), None);
}

#[test]
fn it_is_reported_when_its_only_ttl_cannot_be_followed() {
    let scenario = Scenario::new();
    scenario.create_index("events", doc! { "at": 1 }, doc! {});
    scenario.create_index("events", doc! { "visits.0.at": 1 }, doc! { "expireAfterSeconds": TTL });
    scenario.write_policies(&scenario.ttl_policy("events", BRAKE));
    scenario.start_daemon().wait_for_metric(ENGAGED, &scenario.labels("events"), 1.0);
}

#[test]
fn a_ttl_on_a_position_in_an_array_cannot_be_followed_and_engages_it() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", TTL);
    scenario.create_index("events", doc! { "visits.0.at": 1 }, doc! { "expireAfterSeconds": TTL });
    scenario.insert("events", [doc! { "at": seconds_ago(0), "visits": [{ "at": seconds_ago(TTL - 3600) }] }]);
    scenario.write_policies(&scenario.ttl_policy("events", BRAKE));
    let output = scenario.run_once();
    assert_eq!(scenario.ttls("events"), [PARKED, PARKED]);
    output.expect_code(3).expect_stderr("`visits.0.at`");
    assert!(scenario.findings("events").contains(&"error export-behind".to_owned()));
}

#[test]
fn it_stays_off_while_the_margin_is_long() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", TTL);
    scenario.insert("events", aged_documents(0..5, 20));
    scenario.write_policies(&scenario.ttl_policy("events", BRAKE));
    scenario.take_store_down();
    scenario.run_once().expect_code(3);
    assert_eq!(scenario.ttls("events"), [TTL]);
}

#[test]
fn every_ttl_is_parked_and_a_later_process_gives_each_its_own_value_back() {
    let scenario = braked(|scenario| {
        scenario.create_index("events", doc! { "seen": 1 }, doc! { "expireAfterSeconds": 40 * DAY });
    });
    scenario.run_once().expect_code(3);
    assert_eq!(scenario.ttls("events"), [PARKED, PARKED]);
    recover(&scenario);
    assert_eq!(scenario.ttls("events"), [TTL, 40 * DAY]);
    assert_eq!(scenario.archive().documents().len(), 5);
    assert_eq!(scenario.trail_actions(), ["brake-engage", "brake-release"]);
}

#[test]
fn the_audit_reports_the_brake_and_does_not_call_it_drift() {
    let scenario = braked(|_| ());
    let findings = scenario.findings("events");
    assert!(findings.iter().any(|finding| finding.ends_with("brake-engaged")), "{findings:?}");
    assert!(!findings.iter().any(|finding| finding.contains(" ttl-")), "{findings:?}");
    scenario.expect_blocker("events", "brake");
    recover(&scenario);
    assert_eq!(scenario.findings("events"), [""; 0]);
}

#[test]
fn a_ttl_that_someone_sets_meanwhile_is_parked_again_and_is_the_one_given_back() {
    let scenario = braked(|_| ());
    scenario.set_ttl("events", TTL + 60);
    scenario.run_once().expect_code(3);
    assert_eq!(scenario.ttls("events"), [PARKED]);
    recover(&scenario);
    assert_eq!(scenario.ttls("events"), [TTL + 60]);
}

#[test]
fn it_gives_back_no_less_than_the_policy_now_retains() {
    let scenario = braked(|_| ());
    scenario.write_policies(&scenario.ttl_policy("events", &format!("{BRAKE}\nretain = '365d'")));
    let fix = scenario.finding("events", "ttl-too-short").unwrap()["fix"].to_string();
    assert!(fix.contains("brake") && !fix.contains("collMod"), "{fix}");
    recover(&scenario);
    assert_eq!((scenario.ttls("events"), scenario.findings("events")), (vec![365 * DAY], vec![]));
    assert!(scenario.trail().iter().any(|event| event["detail"].as_str().unwrap().contains("now asks for 365d")));
}

#[test]
fn a_ttl_that_now_reaches_a_never_policy_stays_parked_and_is_left_to_apply() {
    let scenario = braked(|_| ());
    let expiring = scenario.ttl_policy("events", &format!("{BRAKE}\nfilter = '{{\"kind\": \"a\"}}'"));
    let kept = scenario.policy("events", "name = 'kept'\nexpiry = 'never'\nfilter = '{\"kind\": \"b\"}'");
    scenario.write_policies(&(expiring + &kept));
    recover(&scenario);
    assert_eq!(scenario.ttls("events"), [PARKED]);
    assert_eq!(scenario.trail_actions(), ["brake-engage", "brake-release"]);
    scenario.run(&["apply", "--yes"]).expect_success();
    assert_eq!(scenario.ttls("events"), [TTL, PARKED]);
}

#[test]
fn apply_sets_a_parked_ttl_going_once_no_policy_would_give_it_back() {
    let scenario = braked(|_| ());
    scenario.write_policies(&scenario.policy("events", "expiry = 'ttl'\ntime_field = 'at'\nretain = '30d'"));
    assert_eq!(scenario.findings("events"), ["error ttl-too-long"]);
    scenario.run(&["apply", "--yes"]).expect_code(3);
    scenario.bring_store_back();
    scenario.run(&["apply", "--yes"]).expect_success();
    assert_eq!((scenario.ttls("events"), scenario.findings("events")), (vec![TTL], vec![]));
}

#[test]
fn a_ttl_that_apply_left_off_does_not_come_back_with_the_archive() {
    let scenario = braked(|_| ());
    let narrower = r#"filter = '{"kind": "a"}'"#;
    let unarchived = format!("expiry = 'ttl'\ntime_field = 'at'\nretain = '30d'\n{narrower}");
    scenario.write_policies(&scenario.policy("events", &unarchived));
    scenario.bring_store_back();
    scenario.run(&["apply", "--yes"]).expect_success();
    scenario.take_store_down();
    scenario.write_policies(&scenario.ttl_policy("events", &format!("{BRAKE}\n{narrower}")));
    recover(&scenario);
    assert_eq!(scenario.ttls("events"), [TTL, PARKED]);
}

#[test]
fn a_pause_keeps_it_on_while_the_export_catches_up() {
    let scenario = braked(|_| ());
    scenario.run(&["pause"]).expect_success();
    recover(&scenario);
    assert_eq!((scenario.ttls("events"), scenario.archive().documents().len()), (vec![PARKED], 5));
    scenario.run(&["resume"]).expect_success();
    scenario.run_once().expect_success();
    assert_eq!(scenario.ttls("events"), [TTL]);
}

#[test]
fn it_is_given_back_in_steps_and_only_over_what_is_archived() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", TTL);
    scenario.write_policies(&scenario.ttl_policy("events", &format!("{BRAKE}\nbrake_step = 100")));
    scenario.hold_ahead("all", "events", "{}").expect_success();
    // What piles up under a long hold: one document a minute, all past retention.
    let overdue = |id: i32| doc! { "_id": id, "at": seconds_ago(TTL + 60 * i64::from(id + 1)) };
    scenario.insert("events", (0..400).map(overdue));
    let seeded = scenario.documents("events");
    scenario.release_hold("all").expect_success();

    let _daemon = scenario.start_daemon();
    let mut seen = BTreeSet::new();
    wait_until("the TTL is back", || {
        let (ttl, left) = (scenario.ttls("events")[0], scenario.documents("events"));
        let expired = |document: &&RawDocumentBuf| document.get_datetime("at").unwrap() < seconds_ago(ttl);
        let exposed = left.iter().filter(expired).count();
        assert!(exposed <= 101, "{exposed} documents were given to TTL at once");
        assert_none_lost(&[left, scenario.archive().documents()].concat(), &seeded);
        seen.insert(ttl);
        ttl == TTL
    });
    assert!(seen.len() > 2, "{seen:?}");
    wait_until("TTL has removed everything", || scenario.count("events") == 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &seeded);
    assert_eq!(scenario.finding("events", "export-gap"), None);
}

#[test]
fn it_covers_a_hold_from_the_moment_the_command_returns_until_the_release() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", TTL);
    scenario.write_policies(&scenario.ttl_policy("events", BRAKE));
    scenario.hold_ahead("case", "events", r#"{"_id": 1}"#).expect_success();
    scenario.insert("events", aged_documents(0..5, 40));
    scenario.run_once().expect_success();
    scenario.wait_for_ttl_pass();
    assert_eq!(scenario.matching("events", doc! { "_id": 1 }).len(), 1);
    assert_eq!(scenario.finding("events", "hold-exposed"), None);

    scenario.release_hold("case").expect_success();
    let _daemon = scenario.start_daemon();
    wait_until("TTL has removed everything", || scenario.count("events") == 0);
    assert_eq!(scenario.find_archived("events", &[]).len(), 5);
}

#[test]
fn holds_that_cannot_be_read_engage_it() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", TTL);
    scenario.write_policies(&scenario.ttl_policy("events", BRAKE));
    scenario.control.collection("holds").insert_one(doc! { "_id": "damaged" }).run().unwrap();
    scenario.run_once();
    assert_eq!(scenario.ttls("events"), [PARKED]);
}

#[test]
fn a_hold_on_a_date_that_even_a_parked_ttl_reaches_is_not_called_safe() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", TTL);
    scenario
        .insert("events", [doc! { "_id": 1, "at": days_ago(70 * 365) }, doc! { "_id": 2, "at": days_ago(60 * 365) }]);
    scenario.write_policies(&scenario.ttl_policy("events", BRAKE));
    scenario.hold("ancient", "events", r#"{"_id": 1}"#).expect_code(3).expect_stderr("68 years");
    scenario.hold("old", "events", r#"{"_id": 2}"#).expect_success();
}
