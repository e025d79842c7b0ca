//! Export ahead of native TTL: what is exported when, the margin, and gaps.

use std::thread;
use std::time::Duration;

use crate::support::*;

const MARGIN: &str = "retentiond_export_margin_seconds";

/// One document for each age in days, which is also its `_id`.
fn of_ages(days: &[i32]) -> Vec<Document> {
    days.iter().map(|&age| doc! { "_id": age, "at": days_ago(age.into()) }).collect()
}

fn archived_ids(scenario: &Scenario) -> Vec<i32> {
    let documents = scenario.archive_of("events").documents();
    let mut ids: Vec<_> = documents.iter().map(|document| document.get_i32("_id").unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn export(scenario: &Scenario, keys: &str) {
    scenario.write_policies(&scenario.ttl_policy("events", keys));
    scenario.run_once().expect_success();
}

#[test]
fn a_live_ttl_index_with_a_steady_writer_loses_no_document() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", 20);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '20s'\nexport_after = '2s'"));
    let daemon = scenario.start_daemon();
    let writer = SteadyWriter::start(&scenario, "events");
    let has_first = || !scenario.matching("events", doc! { "_id": 0 }).is_empty();
    wait_until("the first document is there", has_first);
    wait_until("TTL has removed it", || !has_first());
    let written = writer.stop();
    wait_until("TTL has removed the rest", || scenario.count("events") == 0);

    assert_same_documents(&scenario.find_archived("events", &[]), &written);
    assert!(daemon.metric(MARGIN, &scenario.labels("events")) > Some(0.0));
    assert_eq!(scenario.deleted_by_receipts("events"), 0);
    assert_eq!(scenario.ttls("events"), [20]);
    assert_eq!(scenario.finding("events", "export-gap"), None);
}

#[test]
fn documents_are_exported_at_the_chosen_age_once_and_are_left_to_ttl() {
    for (keys, expected) in
        [("", &[16, 26][..]), ("export_after = '5d'", &[6, 14, 16, 26]), ("export_before = '5d'", &[26])]
    {
        let scenario = Scenario::new();
        scenario.create_ttl_index("events", 30 * DAY);
        scenario.insert("events", of_ages(&[1, 6, 14, 16, 26]));
        export(&scenario, keys);
        export(&scenario, keys);
        assert_eq!(archived_ids(&scenario), expected, "{keys}");
        assert_eq!(scenario.count("events"), 5);
    }
}

#[test]
fn what_a_ttl_on_another_field_is_about_to_take_is_filed_under_the_policys_field() {
    let scenario = Scenario::new();
    scenario.create_index("events", doc! { "seen": 1 }, doc! { "expireAfterSeconds": 100 * DAY });
    let seen = seconds_ago(100 * DAY - 600);
    let seeded = scenario.seed("events", [doc! { "_id": 1, "at": days_ago(1), "seen": seen }]);
    export(&scenario, "reconcile_before = '1h'");
    export(&scenario, "reconcile_before = '1h'");
    assert_same_documents(&scenario.archive().documents(), &seeded);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn export_before_serves_a_field_that_holds_the_expiry_time() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", 0);
    scenario.insert("events", of_ages(&[-1, -9]));
    export(&scenario, "retain = '0s'\nexport_before = '2d'");
    assert_eq!(archived_ids(&scenario), [-1]);
}

#[test]
fn the_earliest_ttl_on_the_server_counts_and_not_the_policy() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", 30 * DAY);
    scenario.create_index("events", doc! { "at": -1 }, doc! { "expireAfterSeconds": 10 * DAY });
    scenario.insert("events", of_ages(&[1, 9]));
    export(&scenario, "export_before = '2d'");
    assert_eq!(archived_ids(&scenario), [9]);
}

#[test]
fn an_export_age_beyond_the_real_ttl_is_brought_forward() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", 10 * DAY);
    scenario.insert("events", [doc! { "_id": 1, "at": seconds_ago(10 * DAY - 3600) }]);
    export(&scenario, "export_after = '20d'");
    assert_eq!(archived_ids(&scenario), [1]);
}

#[test]
fn an_array_of_dates_is_exported_by_its_earliest() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", 30 * DAY);
    let dates = |id: i32, ages: [i64; 2]| doc! { "_id": id, "at": ages.map(days_ago).to_vec() };
    scenario.insert("events", [dates(1, [1, 20]), dates(2, [1, 2])]);
    export(&scenario, "");
    assert_eq!(archived_ids(&scenario), [1]);
}

#[test]
fn the_last_reconciliation_catches_edits_and_backdated_inserts() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", 20);
    let keys = "retain = '20s'\nexport_after = '1s'\nreconcile_before = '8s'\nbatch_age = '1h'";
    scenario.write_policies(&scenario.ttl_policy("events", keys));
    let _daemon = scenario.start_daemon();
    scenario.wait_for_turn("events");
    let at = seconds_ago(1);
    scenario.insert("events", (0..20).map(|id| doc! { "_id": id, "at": at }));
    wait_until("all are exported", || scenario.archive().documents().len() == 20);
    // Once the rolling sweep has written a batch it rests for `batch_age`, and finds none of the later changes.
    scenario.edit("events", 1, doc! { "edited": "early" });
    wait_until("the sweep has found the edit", || scenario.archive().documents().len() > 20);

    scenario.edit("events", 2, doc! { "edited": "late" });
    scenario.insert("events", [doc! { "_id": 20, "at": at }]);
    let last_versions = scenario.documents("events");
    assert_eq!(last_versions.len(), 21);
    wait_until("TTL has removed them", || scenario.count("events") == 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &last_versions);
}

#[test]
fn the_most_urgent_collection_goes_first() {
    let mut scenario = Scenario::new();
    let by_urgency = [("log_b", 29), ("log_c", 25), ("log_a", 20)];
    for (name, age) in by_urgency {
        scenario.create_ttl_index(name, 30 * DAY);
        scenario.insert(name, of_ages(&[age]));
    }
    scenario.set_daemon("concurrency", 1);
    scenario.write_policies(&scenario.ttl_policy("log_*", ""));
    scenario.run_once().expect_success();
    let written = by_urgency.map(|(name, _)| scenario.archive_of(name).data_files()[0].metadata().unwrap().modified());
    assert!(written.map(Result::unwrap).is_sorted());
}

#[test]
fn a_short_margin_is_published_and_raises_export_behind() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", 30 * DAY);
    scenario.insert("events", [doc! { "at": seconds_ago(30 * DAY - 3600) }]);
    scenario.write_policies(&scenario.ttl_policy("events", "reconcile_before = '1d'\nbrake = false"));
    scenario.take_store_down();
    let daemon = scenario.start_daemon();
    let margin = || daemon.metric(MARGIN, &scenario.labels("events"));
    let short = wait_for("the margin is published", margin);
    assert!((3000.0..=3600.0).contains(&short), "{short}");
    assert!(scenario.has_finding("events", "export-behind"));
    wait_until("status has the error", || !scenario.status("events")["last_error"].is_null());
    assert!(scenario.status("events")["margin_seconds"].as_f64() <= Some(3600.0));
    assert_eq!(scenario.ttls("events"), [30 * DAY], "the TTL changed although the policy has no brake");

    scenario.bring_store_back();
    wait_until("the margin is back", || margin() > Some(DAY as f64 / 2.0));
    assert_eq!(scenario.finding("events", "export-behind"), None);
    assert_eq!(scenario.finding("events", "export-gap"), None);
    wait_until("the error is gone", || scenario.status("events")["last_error"].is_null());
}

/// Recovers from an outage in which TTL removed documents, and expects that to stay on record.
fn assert_gap_is_kept(scenario: &Scenario) {
    scenario.run_once().expect_success();
    scenario.run_once().expect_success();
    assert!(scenario.findings("events").contains(&"critical export-gap".to_owned()));
    scenario.run(&["audit"]).expect_code(1);

    scenario.run_on("events", &["acknowledge", "--reason", "told the owner"]).expect_success();
    let findings = scenario.findings("events");
    assert!(findings.contains(&"info export-gap".to_owned()), "{findings:?}");
    assert!(!findings.contains(&"critical export-gap".to_owned()), "{findings:?}");
    assert_eq!(scenario.trail_actions(), ["acknowledge"]);
}

#[test]
fn without_the_brake_a_store_outage_is_reported_as_a_gap() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", 8);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '8s'\nbrake = false"));
    let daemon = scenario.start_daemon();
    scenario.wait_for_turn("events");
    scenario.take_store_down();
    scenario.insert("events", aged_documents(0..20, 0));
    wait_until("TTL has removed them", || scenario.count("events") == 0);
    wait_until("the gap is reported during the outage", || scenario.has_finding("events", "export-gap"));
    daemon.terminate().expect_success();
    scenario.bring_store_back();
    assert_gap_is_kept(&scenario);
}

#[test]
fn a_daemon_that_was_down_for_longer_than_the_margin_reports_a_gap() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", 6);
    export(&scenario, "retain = '6s'");
    scenario.insert("events", aged_documents(0..20, 0));
    wait_until("TTL has removed them", || scenario.count("events") == 0);
    assert_gap_is_kept(&scenario);
}

#[test]
fn a_ttl_that_cannot_be_followed_leaves_no_margin_and_hides_no_gap_of_another() {
    for (field, is_hidden) in [("visits.0.at", false), ("seen", true)] {
        let scenario = Scenario::on(ttl_replica_set());
        scenario.create_ttl_index("events", 6);
        scenario.create_index("events", doc! { field: 1 }, doc! { "expireAfterSeconds": 6, "hidden": is_hidden });
        scenario.write_policies(&scenario.ttl_policy("events", "retain = '6s'\nbrake = false"));
        scenario.run_once().expect_code(3);
        scenario.insert("events", aged_documents(0..20, 0));
        wait_until("TTL has removed them", || scenario.count("events") == 0);
        scenario.run_once().expect_code(3);
        assert!(scenario.has_finding("events", "export-gap"), "{field}");
        assert!(scenario.status("events")["margin_seconds"].is_null(), "{field}");
    }
}

#[test]
fn an_idle_collection_under_a_running_daemon_has_no_gap_and_gets_no_file() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", 10);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '10s'"));
    let _daemon = scenario.start_daemon();
    scenario.wait_for_turn("events");
    thread::sleep(Duration::from_secs(11));
    assert_eq!(scenario.finding("events", "export-gap"), None);
    assert_eq!(scenario.archive().data_files().len(), 0);
}
