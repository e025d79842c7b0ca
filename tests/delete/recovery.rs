//! A kill at any point, or a damaged archive, loses nothing.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use crate::support::*;

on_each_topology!(kills_at_each_stage_neither_lose_nor_repeat_a_document);

fn kill_when(scenario: &Scenario, mut reached: impl FnMut() -> bool) {
    let mut run = scenario.spawn(&["run", "--once"]);
    wait_until("the run gets there", || reached() || !run.is_running());
    let output = run.kill();
    assert!(matches!(output.status.code(), None | Some(0)), "{output}");
}

fn kills_at_each_stage_neither_lose_nor_repeat_a_document(mut scenario: Scenario) {
    scenario.set_daemon("lease", "2s");
    scenario.manage("events", "delete = true\nbatch_size = '16KiB'");
    let archive = scenario.archive_of("events");
    let stages: [&dyn Fn() -> usize; 4] =
        [&|| archive.files().len(), &|| archive.data_files().len(), &|| scenario.count("events") as usize, &|| {
            scenario.deleted_by_receipts("events") as usize
        }];
    let mut seeded = Vec::new();
    for (round, progress) in (0..).zip(stages) {
        let documents = aged_documents(round * 1000..(round + 1) * 1000, 40);
        seeded.extend(documents.iter().map(raw));
        scenario.create_index("events", doc! { "at": 1 }, doc! {});
        scenario.insert("events", documents);
        let before = progress();
        kill_when(&scenario, || progress() != before);

        let kept = [scenario.documents("events"), archive.documents()].concat();
        let kept: HashSet<&[u8]> = kept.iter().map(|document| document.as_bytes()).collect();
        assert!(seeded.iter().all(|document| kept.contains(document.as_bytes())));
    }
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&archive.documents(), &seeded);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn a_killed_export_resumes_without_repeating_a_batch() {
    let mut scenario = Scenario::new();
    let seeded = scenario.seed("events", aged_documents(0..5000, 40));
    scenario.set_daemon("lease", "2s");
    scenario.manage("events", "batch_size = '16KiB'");
    kill_when(&scenario, || scenario.archive().data_files().len() >= 3);
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.archive().documents(), &seeded);
}

/// Exports, harms one batch, turns deletion on, and expects a sound copy of everything that then goes.
fn assert_exported_again(harm: impl Fn(&Path)) {
    let scenario = Scenario::new();
    let seeded = scenario.seed("events", aged_documents(0..300, 40));
    scenario.manage("events", "batch_size = '16KiB'");
    scenario.run_once().expect_success();
    let harmed = scenario.archive().data_files().swap_remove(1);
    harm(&harmed);

    scenario.manage("events", "batch_size = '16KiB'\ndelete = true");
    let output = scenario.run_once();
    assert_eq!(scenario.count("events"), 0, "{output}");
    let mut sound = scenario.archive().data_files();
    sound.retain(|file| *file != harmed);
    let copies: Vec<_> = sound.iter().flat_map(|file| Archive::read(file)).collect();
    assert!(seeded.iter().all(|document| copies.contains(document)));
}

#[test]
fn a_damaged_copy_is_exported_again_before_its_documents_go() {
    assert_exported_again(Archive::damage);
}

#[test]
fn a_missing_data_file_is_exported_again_before_its_documents_go() {
    assert_exported_again(|file| fs::remove_file(file).unwrap());
}

#[test]
fn a_batch_without_a_manifest_is_exported_again_before_its_documents_go() {
    assert_exported_again(|file| fs::remove_file(Archive::manifest_path(file)).unwrap());
}
