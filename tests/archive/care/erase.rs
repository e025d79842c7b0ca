//! `archive erase`.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use super::*;

/// Document 0 was alpha's and then nobody's; document 1 was beta's and then alpha's.
fn archived_with_versions(count: i32) -> Scenario {
    let mut scenario = Scenario::new();
    scenario.set_daemon("lease", "2s");
    scenario.seed("events", owned(0..count, 40));
    scenario.manage("events", "batch_size = '1KiB'");
    scenario.run_once().expect_success();
    scenario.edit("events", 0, doc! { "owner": "nobody" });
    scenario.edit("events", 1, doc! { "owner": "alpha@example.com" });
    scenario.manage("events", "batch_size = '1KiB'\ndelete = true");
    scenario.run_once().expect_success();
    scenario
}

fn assert_alpha_is_gone(scenario: &Scenario, count: i32) {
    let others: Vec<i32> = (2..count).filter(|id| id % 3 != 0).collect();
    assert_eq!(ids(&scenario.archive().documents()), others);
    assert_eq!(ids(&scenario.find_archived("events", &["--all-versions"])), others);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn every_version_goes_from_every_file_and_no_trace_stays() {
    let scenario = archived_with_versions(30);
    let files = scenario.archive().files();
    assert_eq!(erase(&scenario, ALPHA, &[]).expect_success().json()["documents"], 13);
    assert_eq!(scenario.archive().files(), files);
    assert_eq!(erase(&scenario, ALPHA, &["--yes"]).expect_success().expect_nowhere("alpha@").json()["documents"], 13);
    assert_alpha_is_gone(&scenario, 30);
    for file in scenario.archive().files() {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("alpha@"), "{}", file.display());
    }
    scenario.run(&["trail"]).expect_stdout("erase").expect_nowhere("alpha@");
}

#[test]
fn a_kill_at_any_point_leaves_an_archive_that_verifies_and_a_second_run_finishes() {
    let scenario = archived_with_versions(1500);
    let collection = scenario.namespace("events");
    for delay in [0, 3, 11, 23] {
        let before = scenario.archive().data_files();
        let mut erasing = scenario.spawn(&["archive", "erase", "--collection", &collection, "--where", ALPHA, "--yes"]);
        wait_until("a batch has been rewritten", || !erasing.is_running() || before.iter().any(|file| !file.exists()));
        thread::sleep(Duration::from_millis(delay));
        erasing.kill();
        scenario.run(&["archive", "verify"]).expect_success();
        assert_eq!(scenario.find_archived("events", &["--where", r#"{"owner": "gamma@example.com"}"#]).len(), 500);
    }
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_alpha_is_gone(&scenario, 1500);
    let account = &scenario.report(&["archive", "evidence"]).expect_success().json()["collections"][0];
    assert_eq!((&account["archived"], &account["erased"]), (&1502.into(), &503.into()));
}

#[test]
fn a_held_document_stays_and_is_reported() {
    let scenario = archived_with_versions(9);
    hold(&scenario, r#"{"owner": "nobody"}"#);
    let report = erase(&scenario, ALPHA, &["--yes"]).expect_code(3).json();
    assert_eq!((&report["held"], &report["holds"][0]), (&2.into(), &"case".into()));
    assert_eq!(ids(&scenario.archive().documents()), [0, 0, 2, 4, 5, 7, 8]);
}

#[test]
fn live_matches_stop_it_unless_it_is_forced() {
    let scenario = archived_with_versions(9);
    scenario.insert("events", owned(9..10, 1));
    erase(&scenario, ALPHA, &["--yes"]).expect_code(3).expect_stderr("live in MongoDB");
    assert_eq!(scenario.archive().documents().len(), 11);
    erase(&scenario, ALPHA, &["--yes", "--force"]).expect_success();
    assert_alpha_is_gone(&scenario, 9);
}

#[test]
fn a_live_measurement_outside_the_filter_stops_it_since_its_bucket_is_exported_whole() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at" } });
    scenario.insert("events", owned(0..9, 40));
    scenario.manage("events", r#"filter = '{"owner": "beta@example.com"}'"#);
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().documents().len(), 9);
    erase(&scenario, ALPHA, &["--yes"]).expect_code(3).expect_stderr("live in MongoDB");
    assert_eq!(scenario.archive().documents().len(), 9);
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let scenario = archived_with_versions(30);
    Archive::damage(&scenario.archive().data_files()[1]);
    erase(&scenario, ALPHA, &["--yes"]).expect_code(3).expect_stdout("SHA-256");
}

#[test]
fn it_gets_the_lease_from_a_running_daemon() {
    let scenario = archived_with_versions(9);
    let _daemon = scenario.start_daemon();
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_alpha_is_gone(&scenario, 9);
}

#[test]
fn measurements_go_one_by_one() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at" } });
    scenario.insert("events", owned(0..9, 40));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_eq!(ids(&scenario.find_archived("events", &[])), [1, 2, 4, 5, 7, 8]);
    scenario.run(&["archive", "verify"]).expect_success();
}

/// Runs an erase that stops when it comes to remove `data_file`, because a folder is in the way of its pending mark.
fn erase_up_to(scenario: &Scenario, data_file: &Path) {
    let stem = data_file.file_name().unwrap().to_str().unwrap().split('.').next().unwrap();
    let obstacle = scenario.archive_of("events").root().join("_pending").join(stem);
    fs::create_dir_all(&obstacle).unwrap();
    erase(scenario, ALPHA, &["--yes"]).expect_code(3);
    fs::remove_dir(obstacle).unwrap();
}

/// Two files: alpha's document, and a version of it that no longer matches.
fn archived_then_renamed() -> (Scenario, PathBuf) {
    let scenario = Scenario::new();
    scenario.seed("events", owned(0..1, 40));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario.edit("events", 0, doc! { "owner": "nobody" });
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let newer = scenario.archive().data_files().remove(1);
    (scenario, newer)
}

#[test]
fn a_second_run_finds_the_versions_that_never_matched() {
    let (scenario, newer) = archived_then_renamed();
    erase_up_to(&scenario, &newer);
    assert_eq!(scenario.archive().data_files(), [newer]);
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_eq!(scenario.archive().documents().len(), 0);
}

#[test]
fn a_hold_that_interrupts_it_only_delays_the_rest() {
    let (scenario, newer) = archived_then_renamed();
    erase_up_to(&scenario, &newer);
    hold(&scenario, r#"{"owner": "nobody"}"#);
    assert_eq!(erase(&scenario, ALPHA, &["--yes"]).expect_code(3).json()["held"], 1);
    scenario.release_hold("case").expect_success();
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_eq!(scenario.archive().documents().len(), 0);
}

#[test]
fn a_version_in_a_damaged_file_goes_once_the_file_is_mended() {
    let (scenario, newer) = archived_then_renamed();
    let backup = fs::read(&newer).unwrap();
    Archive::damage(&newer);
    erase(&scenario, ALPHA, &["--yes"]).expect_code(3);
    fs::write(&newer, backup).unwrap();
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_eq!(scenario.archive().documents().len(), 0);
    assert!(!scenario.archive_of("events").root().join("_erasing").exists());
}

#[test]
fn an_interruption_never_uncovers_a_replaced_version() {
    let scenario = Scenario::new();
    let at = |text| bson::DateTime::parse_rfc3339_str(text).unwrap();
    scenario.seed("events", [doc! { "_id": 0, "at": at("2020-01-20T00:00:00Z"), "owner": "beta@example.com" }]);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    // The newer batch starts at an earlier time.
    scenario.insert("events", [doc! { "_id": 1, "at": at("2020-01-10T00:00:00Z") }]);
    scenario.edit("events", 0, doc! { "owner": "alpha@example.com" });
    let newest = scenario.documents("events");
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    erase_up_to(&scenario, &scenario.archive().data_files()[0]);
    assert_same_documents(&scenario.find_archived("events", &[]), &newest);
}

#[test]
fn a_measurement_goes_with_its_version_under_other_metadata() {
    // Earlier servers cannot update a time series.
    if !mongodb_at_least(6, 0) {
        return;
    }
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at", "metaField": "owner" } });
    scenario.insert("events", owned(1..2, 40));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario
        .collection("events")
        .update_many(doc! {}, doc! { "$set": { "owner": "alpha@example.com" } })
        .run()
        .unwrap();
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(erase(&scenario, ALPHA, &["--yes"]).expect_success().json()["documents"], 2);
    assert_eq!(scenario.find_archived("events", &["--all-versions"]).len(), 0);
    scenario.run(&["archive", "verify"]).expect_success();
}

fn mark_pending(scenario: &Scenario, name: &str) {
    fs::write(scenario.archive_of("events").root().join("_pending").join(name.split('.').next().unwrap()), "").unwrap();
}

/// Takes back all that marks the batch as published.
fn unpublish(scenario: &Scenario, data_file: &Path) {
    let stem = data_file.file_name().unwrap().to_str().unwrap().split('.').next().unwrap();
    let marks =
        scenario.archive().files().into_iter().filter(|file| file.to_str().unwrap().contains(&format!("_{stem}")));
    marks.chain([scenario.archive_of("events").root().join("_head")]).for_each(|file| fs::remove_file(file).unwrap());
}

#[test]
fn the_temporary_file_of_a_killed_upload_goes_too() {
    let (scenario, newer) = archived_then_renamed();
    let name = newer.file_name().unwrap().to_str().unwrap();
    let temporary = newer.with_file_name(format!("{name}#1"));
    unpublish(&scenario, &newer);
    fs::rename(&newer, &temporary).unwrap();
    mark_pending(&scenario, name);
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert!(!temporary.exists());
}

#[test]
fn the_upload_of_a_later_holder_of_the_lease_stays() {
    let (scenario, newer) = archived_then_renamed();
    let (_, rest) = newer.file_name().unwrap().to_str().unwrap().split_once('-').unwrap();
    // As if the erase had been frozen until a daemon took over.
    let name = format!("{}-{rest}", days_ago(-1).timestamp_millis());
    let upload = newer.with_file_name(&name);
    fs::copy(&newer, &upload).unwrap();
    mark_pending(&scenario, &name);
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert!(upload.exists());
}

#[test]
fn an_upload_that_a_frozen_writer_makes_after_it_is_still_cleared() {
    let (scenario, newer) = archived_then_renamed();
    let (name, bytes) = (newer.file_name().unwrap().to_str().unwrap(), fs::read(&newer).unwrap());
    unpublish(&scenario, &newer);
    fs::remove_file(&newer).unwrap();
    mark_pending(&scenario, name);
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    fs::write(&newer, bytes).unwrap();
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert!(!newer.exists());
}

#[test]
fn the_mark_of_a_batch_that_was_published_goes_and_hides_no_later_damage() {
    let (scenario, newer) = archived_then_renamed();
    mark_pending(&scenario, newer.file_name().unwrap().to_str().unwrap());
    erase(&scenario, r#"{"_id": 9}"#, &["--yes"]).expect_success();
    fs::remove_file(Archive::manifest_path(&newer)).unwrap();
    scenario.run(&["archive", "verify"]).expect_code(1).expect_stdout("its data file is there");
}

#[test]
fn a_field_that_was_not_archived_does_not_count_as_missing() {
    let scenario = Scenario::new();
    scenario.seed("events", owned(0..3, 40));
    scenario.manage("events", "delete = true\nfields = ['other']");
    scenario.approve();
    scenario.run_once().expect_success();
    let ownerless_or_first = r#"{"$or": [{"owner": null}, {"owner": {"$exists": false}}, {"_id": 0}]}"#;
    assert_eq!(erase(&scenario, ownerless_or_first, &["--yes"]).expect_code(3).json()["documents"], 1);
    assert_eq!(ids(&scenario.archive().documents()), [1, 2]);
}

#[test]
fn under_a_collation_only_equal_text_is_a_certain_match() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "events", "collation": { "locale": "en", "numericOrdering": true } });
    scenario
        .seed("events", [(0, "10"), (1, "7")].map(|(id, code)| doc! { "_id": id, "at": days_ago(40), "code": code }));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    erase(&scenario, r#"{"$or": [{"code": {"$lt": "5"}}, {"code": "7"}]}"#, &["--yes"]).expect_code(3);
    assert_eq!(ids(&scenario.archive().documents()), [0]);
}

#[test]
fn an_interrupted_erasure_is_unfinished_until_the_same_erase_completes_it() {
    let (scenario, newer) = archived_then_renamed();
    erase_up_to(&scenario, &newer);
    scenario.run(&["archive", "evidence"]).expect_stdout("is unfinished: it was interrupted");
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_eq!(finished(&scenario), [true, true]);
    scenario.run(&["archive", "evidence"]).expect_success().expect_nowhere("unfinished");
    for receipt in Archive::at(scenario.archive_of("events").root().join("_removals")).files() {
        assert!(!fs::read_to_string(receipt).unwrap().contains("filter_digest"));
    }
}

#[test]
fn an_erasure_that_a_hold_stops_is_unfinished_whatever_else_is_erased() {
    let scenario = archived_with_versions(9);
    hold(&scenario, r#"{"_id": 2}"#);
    erase(&scenario, r#"{"_id": 2}"#, &["--yes"]).expect_code(3);
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_eq!(finished(&scenario), [false, true]);
    scenario.run(&["archive", "evidence", "--from", "2999-01-01"]).expect_stdout("1 copies are held");
    scenario.release_hold("case").expect_success();
    erase(&scenario, r#"{"_id": 2}"#, &["--yes"]).expect_success();
    assert_eq!(finished(&scenario), [true; 3]);
}

#[test]
fn an_erasure_is_unfinished_while_a_file_is_damaged() {
    let (scenario, newer) = archived_then_renamed();
    let backup = fs::read(&newer).unwrap();
    Archive::damage(&newer);
    erase(&scenario, ALPHA, &["--yes"]).expect_code(3);
    assert_eq!(finished(&scenario), [false]);
    fs::write(&newer, backup).unwrap();
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    assert_eq!(finished(&scenario), [true, true]);
}
