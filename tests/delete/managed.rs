//! `expiry = "managed"`: export, verify, delete.

use std::fs;
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::support::*;

on_each_topology!(
    old_documents_move_to_the_archive_and_leave_receipts,
    without_delete_it_only_exports_and_only_once,
    archive_none_deletes_with_receipts_and_no_copy,
    a_document_edited_after_its_export_is_exported_again_before_it_goes,
    a_document_made_young_after_its_export_stays,
    a_backdated_insert_behind_the_checkpoint_goes_too,
    a_reused_id_is_another_document,
    an_edit_from_a_to_b_and_back_leaves_a_as_the_newest,
    a_recreated_collection_is_exported_from_its_start,
);

/// Returns the documents past retention and those inside it.
fn seed_old_and_young(scenario: &Scenario) -> (Vec<RawDocumentBuf>, Vec<RawDocumentBuf>) {
    let old = [aged_documents(0..300, 400), aged_documents(300..600, 31)].concat();
    let old = scenario.seed("events", old);
    let young = [aged_documents(600..650, 29), aged_documents(650..660, -5)].concat();
    scenario.insert("events", young.clone());
    (old, young.iter().map(raw).collect())
}

fn run_with(scenario: &Scenario, keys: &str) {
    scenario.manage("events", keys);
    scenario.run_once().expect_success();
}

fn old_documents_move_to_the_archive_and_leave_receipts(scenario: Scenario) {
    let (old, young) = seed_old_and_young(&scenario);
    run_with(&scenario, "delete = true\nbatch_size = '16KiB'");
    assert_same_documents(&scenario.documents("events"), &young);
    assert_same_documents(&scenario.archive().documents(), &old);
    assert!(scenario.archive().data_files().len() >= 5);
    assert_eq!(scenario.deleted_by_receipts("events"), 600);
}

fn without_delete_it_only_exports_and_only_once(scenario: Scenario) {
    let (old, _) = seed_old_and_young(&scenario);
    run_with(&scenario, "batch_size = '16KiB'");
    assert_same_documents(&scenario.archive().documents(), &old);

    let files = scenario.archive().files();
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().files(), files);
    assert_eq!(scenario.count("events"), 660);
    assert_eq!(scenario.deleted_by_receipts("events"), 0);
}

fn archive_none_deletes_with_receipts_and_no_copy(scenario: Scenario) {
    let (_, young) = seed_old_and_young(&scenario);
    let keys = "expiry = 'managed'\ntime_field = 'at'\nretain = '30d'\narchive = 'none'\ndelete = true";
    scenario.write_policies(&scenario.policy("events", keys));
    scenario.approve();
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &young);
    assert!(scenario.archive().files().is_empty());
    assert_eq!(scenario.deleted_by_receipts("events"), 600);
}

fn a_document_edited_after_its_export_is_exported_again_before_it_goes(scenario: Scenario) {
    scenario.seed("events", (0..20).map(|id| doc! { "_id": id, "at": days_ago(40), "n": 1 }));
    run_with(&scenario, "");
    scenario.edit("events", 3, doc! { "n": 2 });
    scenario.edit("events", 4, doc! { "n": 1.0 });
    let latest = scenario.documents("events");
    run_with(&scenario, "delete = true");
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &latest);
}

fn a_document_made_young_after_its_export_stays(scenario: Scenario) {
    scenario.seed("events", aged_documents(0..20, 40));
    run_with(&scenario, "");
    scenario.edit("events", 3, doc! { "at": days_ago(1) });
    let young = scenario.matching("events", doc! { "_id": 3 });
    run_with(&scenario, "delete = true");
    assert_same_documents(&scenario.documents("events"), &young);
}

fn a_backdated_insert_behind_the_checkpoint_goes_too(scenario: Scenario) {
    let first = scenario.seed("events", aged_documents(0..20, 40));
    run_with(&scenario, "delete = true");
    let backdated = scenario.seed("events", aged_documents(20..25, 900));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.archive().documents(), &[first, backdated].concat());
}

fn a_reused_id_is_another_document(scenario: Scenario) {
    let mut lives = Vec::new();
    for days in [50, 40, 60] {
        lives.extend(scenario.seed("events", aged_documents(0..1, days)));
        run_with(&scenario, "delete = true");
        assert_eq!(scenario.count("events"), 0);
    }
    assert_same_documents(&scenario.find_archived("events", &[]), &lives);
}

fn an_edit_from_a_to_b_and_back_leaves_a_as_the_newest(scenario: Scenario) {
    let at = days_ago(40);
    let versions = ["A", "B", "A"].map(|state| doc! { "_id": 1, "at": at, "state": state });
    for version in &versions {
        scenario.seed("events", [version.clone()]);
        run_with(&scenario, "delete = true");
        assert_eq!(scenario.count("events"), 0);
        assert_same_documents(&scenario.find_archived("events", &[]), &[raw(version)]);
    }
}

fn a_recreated_collection_is_exported_from_its_start(scenario: Scenario) {
    let first = scenario.seed("events", aged_documents(0..20, 40));
    run_with(&scenario, "");
    scenario.collection("events").drop().run().unwrap();
    let second = scenario.seed("events", aged_documents(0..20, 50));
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.archive().documents(), &[first, second].concat());
}

#[test]
fn edits_from_a_to_b_and_back_are_each_exported_when_nothing_is_deleted() {
    let scenario = Scenario::new();
    scenario.seed("events", [doc! { "_id": 1, "at": days_ago(40), "state": "" }]);
    for state in ["A", "B", "A"] {
        scenario.edit("events", 1, doc! { "state": state });
        run_with(&scenario, "");
        assert_same_documents(&scenario.find_archived("events", &[]), &scenario.documents("events"));
    }
}

#[test]
fn a_backdated_insert_is_exported_when_nothing_is_deleted() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..20, 40));
    run_with(&scenario, "");
    let all = scenario.seed("events", aged_documents(20..25, 900));
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.archive().documents(), &all);
}

#[test]
fn zero_retention_treats_the_field_as_the_expiry_time() {
    let scenario = Scenario::new();
    let future = doc! { "_id": 2, "at": seconds_ago(-3600) };
    scenario.seed("events", [doc! { "_id": 1, "at": seconds_ago(5) }, future.clone()]);
    run_with(&scenario, "delete = true\nretain = '0s'");
    assert_same_documents(&scenario.documents("events"), &[raw(&future)]);
}

#[test]
fn run_once_flushes_a_batch_that_is_neither_full_nor_old() {
    let scenario = Scenario::new();
    let old = scenario.seed("events", [doc! { "at": seconds_ago(30 * 86_400 + 5) }]);
    run_with(&scenario, "delete = true\nbatch_age = '1h'");
    assert_same_documents(&scenario.archive().documents(), &old);
}

#[test]
fn a_data_file_lies_in_its_month_and_its_manifest_describes_it() {
    let scenario = Scenario::new();
    let at = DateTime::parse_rfc3339_str("2020-03-15T12:00:00Z").unwrap();
    scenario.seed("events", (0..7).map(|id| doc! { "_id": id, "at": at }));
    run_with(&scenario, "delete = true");
    let archive = scenario.archive_of("events");
    let [file] = archive.data_files().try_into().unwrap();
    assert_eq!(file.parent().unwrap(), archive.root().join("year=2020/month=03"));
    let (manifest, bytes) = (Archive::manifest(&file), fs::read(&file).unwrap());
    assert_eq!(manifest["format_version"], 2);
    assert_eq!(manifest["count"], 7);
    assert_eq!(manifest["size"], bytes.len());
    assert_eq!(manifest["sha256"], hex::encode(Sha256::digest(&bytes)));
}

#[test]
fn zstd_and_bsondump_read_a_data_file() {
    let scenario = Scenario::new();
    let documents = aged_documents(0..50, 40);
    scenario.seed("events", documents.clone());
    run_with(&scenario, "delete = true");
    let mut pipeline = Command::new("sh");
    pipeline
        .args(["-c", r#"zstd=$0 bsondump=$1; shift; "$zstd" -dc "$@" | "$bsondump""#])
        .args([mongo_tool("zstd"), mongo_tool("bsondump")])
        .args(scenario.archive().data_files());
    let dumped = Process::run(&mut pipeline).expect_success().stdout;
    let documents: Vec<_> = documents.iter().map(raw).collect();
    assert_same_documents(&parse_json_lines(&dumped), &documents);
}

#[test]
fn collection_names_are_escaped_before_they_become_paths() {
    let scenario = Scenario::new();
    let names = ["a/../../../out", "a%2Fb", "a/b", "_x", "é \"q\""];
    let seeded = names.map(|name| scenario.seed(name, aged_documents(0..2, 40)));
    scenario.manage("*", "delete = true");
    scenario.run_once().expect_success();
    for (name, documents) in names.iter().zip(&seeded) {
        assert_eq!(scenario.count(name), 0, "{name}");
        assert_same_documents(&scenario.find_archived(name, &[]), documents);
    }
    let database = scenario.archive().root().join(scenario.database.name());
    assert_same_documents(&Archive::at(database).documents(), &seeded.concat());
}
