//! Export ahead of a time series' native expiry, with the brake and holds.

use super::*;

const TTL: i64 = 30 * DAY;

fn expiring(server: &Server) -> Scenario {
    let scenario = Scenario::on(server);
    create_series(&scenario, "m");
    scenario.execute(doc! { "collMod": "m", "expireAfterSeconds": TTL });
    scenario.write_policies(&scenario.ttl_policy("m", "brake = true\nreconcile_before = '1d'"));
    scenario
}

#[test]
fn the_brake_keeps_what_is_held_or_unexported_and_then_gives_expiry_back() {
    let scenario = expiring(ttl_replica_set());
    scenario.hold_ahead("case", "m", r#"{"source.sensor": 1}"#).expect_success();
    scenario.insert("m", measurements(days_ago(40), 300));
    let old = scenario.documents("m");
    scenario.run_once().expect_success();
    scenario.wait_for_ttl_pass();
    assert_eq!(scenario.count("m"), 300);
    let findings = scenario.findings("m");
    assert!(findings.iter().any(|finding| finding.ends_with("brake-engaged")), "{findings:?}");
    assert!(!findings.iter().any(|finding| finding.contains(" ttl-") || finding.contains("hold-")), "{findings:?}");
    scenario.run(&["apply", "--yes"]);
    assert_eq!(expiry(&scenario, "m"), None);

    scenario.release_hold("case").expect_success();
    scenario.take_store_down();
    let late = measurements(days_ago(40), 3);
    scenario.insert("m", late.clone());
    scenario.run_once().expect_code(3);
    scenario.wait_for_ttl_pass();
    assert_eq!(scenario.count("m"), 303);

    scenario.bring_store_back();
    scenario.run_once().expect_success();
    assert_eq!(expiry(&scenario, "m"), Some(TTL));
    wait_until("TTL has removed everything", || scenario.count("m") == 0);
    let all = [old, late.iter().map(raw).collect()].concat();
    assert_eq!(unordered(&scenario.find_archived("m", &[])), unordered(&all));
    assert_eq!(scenario.finding("m", "export-gap"), None);
}

#[test]
fn a_short_margin_engages_the_brake_and_an_index_that_it_cannot_park_is_named() {
    let scenario = expiring(replica_set());
    // Older servers have no TTL indexes on time series.
    let has_index = mongodb_at_least(7, 0);
    if has_index {
        let partial = doc! { "expireAfterSeconds": TTL - 60, "partialFilterExpression": { "source.sensor": 1 } };
        scenario.create_index("m", doc! { "at": 1 }, partial);
    }
    scenario.insert("m", measurements(seconds_ago(TTL - 3600), 30));
    scenario.take_store_down();
    for _ in 0..2 {
        let run = scenario.run_once().expect_code(3);
        assert_eq!(run.stderr.contains("the brake cannot park"), has_index, "{run}");
    }
    assert_eq!((expiry(&scenario, "m"), scenario.trail_actions()), (None, vec!["brake-engage".to_owned()]));
    assert_eq!(scenario.trail()[0].to_string().contains("cannot be parked"), has_index);

    scenario.bring_store_back();
    scenario.hold("two", "m", r#"{"source.sensor": 2}"#).expect_success();
    let within_the_index = scenario.hold("one", "m", r#"{"source.sensor": 1}"#);
    assert_eq!(within_the_index.stderr.contains("drop that index"), has_index, "{within_the_index}");
    for hold in ["one", "two"] {
        scenario.release_hold(hold).expect_success();
    }
    scenario.run_once().expect_success();
    assert_eq!((expiry(&scenario, "m"), scenario.find_archived("m", &[]).len()), (Some(TTL), 30));
}
