//! Signatures on manifests and receipts.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::damage::reseal;
use crate::support::*;

const SIGNED: &str = "signing_key_file = 'sign.key'";

/// With two batches, and the path of the public key.
fn signed() -> (Scenario, String) {
    let mut scenario = Scenario::new();
    let public = scenario.signing_key("sign.key");
    scenario.set_archive_keys(SIGNED);
    scenario.seed("events", [aged_documents(0..5, 160), aged_documents(5..10, 60)].concat());
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    (scenario, public)
}

/// As an auditor would, with no policy file.
fn verify(scenario: &Scenario, public_key: &str) -> Output {
    let url = scenario.archive().root().display().to_string();
    Process::run(&mut retentiond(&["archive", "verify", "--url", &url, "--public-key", public_key]))
}

fn take_signature_off(file: &Path) {
    let mut fields: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    fields.as_object_mut().unwrap().shift_remove("ed25519").unwrap();
    fs::write(file, fields.to_string()).unwrap();
    reseal(file, json!({}));
}

#[test]
fn a_consistent_rewrite_and_a_missing_signature_are_caught() {
    let (mut scenario, public) = signed();
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: 1}", "--yes"]).expect_success();
    verify(&scenario, &public).expect_success().expect_stdout("signatures checked");
    let folder = scenario.archive_of("events");
    let receipt = Archive::at(folder.root().join("_removals")).files().pop().unwrap();
    let manifests = folder.data_files().into_iter().map(|file| Archive::manifest_path(&file));
    scenario.set_archive_keys("");
    scenario.manage("events", "delete = true");
    for file in manifests.chain([receipt, folder.root().join("_head")]) {
        let sound = fs::read(&file).unwrap();
        reseal(&file, json!({ "policy": "another" }));
        scenario.run(&["archive", "verify"]).expect_success();
        verify(&scenario, &public).expect_code(1).expect_stdout("does not match its signature");
        take_signature_off(&file);
        verify(&scenario, &public).expect_code(1).expect_stdout("has no signature");
        fs::write(file, sound).unwrap();
    }
    verify(&scenario, &scenario.signing_key("other.key")).expect_code(1).expect_stdout("another key");
    verify(&scenario, &scenario.file("sign.key")).expect_code(2).expect_stderr("-pubout");
}

#[test]
fn neither_an_erase_nor_a_copy_vouches_for_a_file_that_was_changed() {
    let (scenario, _) = signed();
    let [first, second] = scenario.archive().data_files().try_into().unwrap();
    take_signature_off(&Archive::manifest_path(&first));
    reseal(&Archive::manifest_path(&second), json!({ "policy": "another" }));
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: 1}", "--yes"]).expect_success();
    scenario.run(&["archive", "verify"]).expect_code(1).expect_stdout("has no signature");

    let (warm, table) = scenario.second_archive(SIGNED);
    scenario.write_policies(&(table + &scenario.managed_policy("events", "delete = true")));
    scenario.run(&["archive", "copy", "--archive", "cold", "--into", "warm"]).expect_code(3);
    assert!(warm.data_files().is_empty());
    scenario.run(&["archive", "protect", "--archive", "cold", "--yes"]).expect_code(3);
    let problems =
        scenario.report(&["archive", "verify", "--archive", "cold"]).expect_code(1).json()["problems"].take();
    assert_eq!(problems.as_array().unwrap().len(), 1, "{problems}");
}

#[test]
fn protect_signs_what_is_older_than_the_key_and_encryption_keeps_signatures() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 60));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let public = scenario.signing_key("sign.key");
    scenario.set_archive_keys(SIGNED);
    scenario.manage("events", "delete = true");
    scenario.run(&["archive", "verify"]).expect_code(1).expect_stdout("archive protect");
    scenario.run(&["archive", "protect", "--archive", "cold", "--yes"]).expect_success();
    verify(&scenario, &public).expect_success();

    scenario.age_key("archive.key");
    let (_, table) = scenario.second_archive("encryption = { identity_file = 'archive.key' }");
    scenario.write_policies(&table);
    scenario.run(&["archive", "copy", "--archive", "cold", "--into", "warm"]).expect_success();
    scenario.run(&["archive", "verify", "--archive", "warm", "--public-key", &public]).expect_success();
}
