//! `archive evidence`, and the daemon's round over old batches.

use std::fs;

use super::*;

#[test]
fn the_counts_reconcile_until_a_batch_goes_missing() {
    let scenario = Scenario::new();
    scenario.seed("events", [owned(0..6, 500), owned(6..15, 100)].concat());
    scenario.manage("events", "delete = true\narchive_retain = '365d'");
    hold(&scenario, r#"{"_id": 14}"#);
    scenario.run_once().expect_success();
    scenario.run(&["archive", "prune", "--yes"]).expect_success();
    erase(&scenario, ALPHA, &["--yes", "--reason", "ticket 7"]).expect_success();

    let report = scenario.report(&["archive", "evidence"]).expect_success().expect_nowhere("alpha@").json();
    let counts = ["archived", "in_archive", "pruned", "erased", "deleted", "held"]
        .map(|name| report["collections"][0][name].as_u64().unwrap());
    assert_eq!(counts, [14, 5, 6, 3, 14, 1]);
    let actions: Vec<_> =
        report["events"].as_array().unwrap().iter().map(|event| event["action"].as_str().unwrap()).collect();
    assert_eq!(actions, ["hold-add", "prune", "erase"]);
    assert_eq!(report["policies"][0]["retain"], "30d");
    scenario.run(&["archive", "evidence"]).expect_success().expect_stdout("ticket 7");
    scenario.run(&["archive", "evidence", "--archive", "cold"]).expect_code(2).expect_stderr("--collection");

    let earlier = scenario.report(&["archive", "evidence", "--to", "2020-01-01"]).expect_success().json();
    assert_eq!((&earlier["collections"][0]["deleted"], &earlier["events"]), (&0.into(), &serde_json::json!([])));

    let data_file = &scenario.archive().data_files()[0];
    fs::remove_file(Archive::manifest_path(data_file)).unwrap();
    fs::remove_file(data_file).unwrap();
    scenario.run(&["archive", "evidence"]).expect_code(1).expect_stdout("more documents were deleted");
    scenario.run(&["archive", "verify"]).expect_code(1).expect_stdout("is missing");
}

#[test]
fn the_daemon_finds_damage_and_exports_again_what_is_still_live() {
    let scenario = Scenario::new();
    let seeded = scenario.seed("events", owned(0..400, 40));
    scenario.manage("events", "batch_size = '1KiB'");
    scenario.run_once().expect_success();
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric("retentiond_damaged_batches", &scenario.labels("events"), 0.0);
    Archive::damage(scenario.archive().data_files().last().unwrap());
    daemon.wait_for_metric("retentiond_damaged_batches", &scenario.labels("events"), 1.0);
    assert_same_documents(&scenario.find_archived("events", &[]), &seeded);
}
