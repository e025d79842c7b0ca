//! Batches, months and folders that are gone are named by every command, and are never taken for empty.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::archive::damage::{batch_id, data_files, date, lose_batch, monthly, reseal};
use crate::support::*;

const SPRING: [&str; 4] = ["--from", "2010-03-01", "--to", "2010-06-01"];
const SUMMER: [&str; 4] = ["--from", "2010-06-01", "--to", "2010-09-01"];

/// With a batch in each month from January to August 2010.
fn archived(keys: &str) -> (Scenario, Vec<PathBuf>) {
    let scenario = Scenario::new();
    scenario.seed("events", monthly(0..8, 10));
    scenario.manage("events", keys);
    scenario.run_once().expect_success();
    let files = data_files(&scenario, "events");
    assert_eq!(files.len(), 8);
    (scenario, files)
}

fn index(scenario: &Scenario) -> PathBuf {
    scenario.archive().root().join("_batch.index")
}

fn lose_month(data_file: &Path) {
    fs::remove_dir_all(data_file.parent().unwrap()).unwrap();
}

fn write_off(scenario: &Scenario) -> Output {
    scenario.run_on("events", &["archive", "write-off", "--yes", "--reason", "disk 7 failed"])
}

/// Each of `commands` names exactly the `lost` among `files`, and fails unless there are none.
#[track_caller]
fn expect_named(scenario: &Scenario, commands: &[&str], range: &[&str], files: &[PathBuf], lost: &[PathBuf]) {
    let into = scenario.namespace("back");
    for command in commands {
        let (options, failure): (&[&str], _) = match *command {
            "restore" => (&["--into", &into], 3),
            "verify" | "evidence" => (&[], 1),
            _ => (&[], 3),
        };
        let output = scenario.run_on("events", &[&["archive", command], options, range].concat());
        let output = output.expect_code(if lost.is_empty() { 0 } else { failure });
        let said = format!("{}{}", output.stdout, output.stderr);
        let named: Vec<PathBuf> = files.iter().filter(|file| said.contains(batch_id(file))).cloned().collect();
        assert_eq!(named, lost, "{command}: {said}");
    }
}

const READERS: [&str; 4] = ["list", "verify", "find", "restore"];
const ALL: [&str; 5] = ["list", "verify", "evidence", "find", "restore"];

#[test]
fn lost_months_are_named_with_and_without_a_time_range() {
    let (scenario, files) = archived("delete = true");
    files[2..5].iter().for_each(|file| lose_month(file));
    expect_named(&scenario, &ALL, &[], &files, &files[2..5]);
    expect_named(&scenario, &READERS, &SPRING, &files, &files[2..5]);
    expect_named(&scenario, &READERS, &SUMMER, &files, &[]);
    let erase = ["archive", "erase", "--where", r#"{"_id": 3}"#, "--yes"];
    scenario.run_on("events", &erase).expect_code(3).expect_stdout(batch_id(&files[3]));
}

#[test]
fn a_lost_folder_is_named_until_it_is_written_off() {
    let (scenario, files) = archived("delete = true");
    fs::remove_dir_all(scenario.archive_of("events").root().parent().unwrap()).unwrap();
    scenario.run(&["archive", "verify"]).expect_code(1).expect_stdout("8 problems");
    scenario.run(&["archive", "list"]).expect_code(3);
    expect_named(&scenario, &ALL, &[], &files, &files);
    expect_named(&scenario, &READERS, &SPRING, &files, &files[2..5]);

    // A new folder does not make up for the old one.
    let later = scenario.seed("events", monthly(8..9, 10));
    scenario.run_once().expect_code(3);
    scenario.approve();
    scenario.run_once().expect_success();
    expect_named(&scenario, &ALL, &[], &files, &files);

    write_off(&scenario).expect_success();
    expect_named(&scenario, &ALL, &[], &files, &[]);
    assert_same_documents(&scenario.find_archived("events", &[]), &later);
}

#[test]
fn evidence_and_list_fail_for_data_files_that_are_gone_or_cut() {
    let (scenario, files) = archived("");
    fs::write(&files[0], "cut").unwrap();
    files[1..].iter().for_each(|file| fs::remove_file(file).unwrap());
    expect_named(&scenario, &["evidence", "list"], &[], &files, &files);
    let account = &scenario.report(&["archive", "evidence"]).expect_code(1).json()["collections"][0];
    assert_eq!((&account["reconciles"], &account["in_archive"]), (&json!(false), &json!(0)));
}

#[test]
fn evidence_misses_an_archive_that_lost_its_index_too() {
    let (scenario, _) = archived("");
    fs::remove_dir_all(index(&scenario)).unwrap();
    fs::remove_dir_all(scenario.archive_of("events").root()).unwrap();
    scenario.run(&["archive", "evidence"]).expect_code(1).expect_stdout("no archive has its folder");
}

#[test]
fn a_long_history_is_indexed_over_several_turns() {
    let (scenario, files) = archived("");
    fs::remove_dir_all(index(&scenario)).unwrap();
    // In a month that holds no live document, so that the export passes them by.
    let month = scenario.archive_of("events").root().join("year=2001/month=09");
    fs::create_dir_all(&month).unwrap();
    for sequence in 0..2000 {
        fs::write(month.join(format!("_0000000000001-{sequence:06}_0_1000000000000_1000000000001.json")), "").unwrap();
    }
    for entries in [2000, 2000 + files.len()] {
        scenario.run_once().expect_success();
        assert_eq!(Archive::at(index(&scenario)).files().len(), entries + 1);
    }
}

#[test]
fn a_write_off_is_previewed_signed_and_shown_as_evidence() {
    let (scenario, files) = archived("delete = true");
    lose_batch(&files[1]);
    fs::remove_file(&files[2]).unwrap();
    // Its documents can still be had.
    let manifest = (Archive::manifest_path(&files[3]), fs::read(Archive::manifest_path(&files[3])).unwrap());
    fs::remove_file(&manifest.0).unwrap();

    let before = scenario.archive().files();
    scenario.run_on("events", &["archive", "write-off"]).expect_success().expect_stdout("Would write off 2 batches");
    scenario.run_on("events", &["archive", "write-off", "--yes"]).expect_code(2).expect_stderr("--reason");
    assert_eq!(scenario.archive().files(), before);

    write_off(&scenario).expect_success().expect_stdout("Wrote off 2 batches");
    expect_named(&scenario, &["verify"], &[], &files, &files[3..4]);
    fs::write(manifest.0, manifest.1).unwrap();
    expect_named(&scenario, &ALL, &[], &files, &[]);
    write_off(&scenario).expect_success().expect_stdout("nothing to write off");
    let evidence = scenario.report(&["archive", "evidence"]).json();
    let counts = ["archived", "in_archive", "written_off"].map(|name| evidence["collections"][0][name].clone());
    assert_eq!(counts, [8, 6, 2]);
    let removal = &evidence["removals"][0];
    assert_eq!((&removal["kind"], &removal["reason"]), (&json!("write-off"), &json!("disk 7 failed")));
    assert_eq!(scenario.trail_actions(), ["write-off", "restore"]);
}

#[test]
fn a_lost_or_damaged_index_is_no_loss_and_is_written_again() {
    let (scenario, files) = archived("delete = true");
    fs::remove_dir_all(index(&scenario)).unwrap();
    expect_named(&scenario, &ALL, &[], &files, &[]);
    scenario.run_once().expect_success();

    let entries = Archive::at(index(&scenario)).files();
    assert_eq!(entries.len(), files.len() + 1);
    Archive::damage(&entries[0]);
    fs::remove_file(&entries[1]).unwrap();
    scenario.run(&["archive", "verify"]).expect_code(1).expect_stdout("no document is affected");
    expect_named(&scenario, &["list", "find"], &[], &files, &[]);
    let daemon = scenario.start_daemon();
    wait_until("the entries are written again", || entries[1].exists());
    drop(daemon);
    scenario.run(&["archive", "verify"]).expect_success();

    files[..5].iter().for_each(|file| lose_month(file));
    expect_named(&scenario, &["verify"], &[], &files, &files[..5]);
}

#[test]
fn a_loss_from_before_the_index_is_named_in_every_range_and_outlasts_indexing() {
    let (scenario, files) = archived("delete = true");
    fs::remove_dir_all(index(&scenario)).unwrap();
    lose_month(&files[3]);
    for _ in ["without an index", "with one"] {
        expect_named(&scenario, &READERS, &SPRING, &files, &files[3..4]);
        expect_named(&scenario, &["evidence"], &[], &files, &files[3..4]);
        scenario.run_once().expect_success();
    }
    write_off(&scenario).expect_success().expect_stdout("an unknown number of documents");
    expect_named(&scenario, &READERS, &SPRING, &files, &[]);
}

#[test]
fn a_batch_that_went_with_its_entry_is_still_missed() {
    let (scenario, files) = archived("");
    let named_so = |file: &PathBuf| file.to_string_lossy().contains(batch_id(&files[3]));
    scenario.archive().files().into_iter().filter(named_so).for_each(|file| fs::remove_file(file).unwrap());
    expect_named(&scenario, &ALL, &[], &files, &files[3..4]);
}

#[test]
fn a_batch_that_a_kill_left_without_its_entry_gets_one_before_any_delete() {
    let (scenario, files) = archived("");
    let stem = files[3].file_name().unwrap().to_str().unwrap().split('.').next().unwrap();
    fs::remove_file(&Archive::at(index(&scenario)).files()[3]).unwrap();
    fs::write(scenario.archive_of("events").root().join("_pending").join(stem), "").unwrap();
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), data_files(&scenario, "events")), (0, files.clone()));
    lose_month(&files[3]);
    expect_named(&scenario, &["verify"], &SPRING, &files, &files[3..4]);
}

#[test]
fn what_was_pruned_or_erased_is_not_missed_and_a_rewritten_batch_is() {
    let scenario = Scenario::new();
    let recent = |id: i32| doc! { "_id": id, "at": days_ago(40) };
    scenario.seed("events", [monthly(0..3, 10), vec![recent(10), recent(11)]].concat());
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let files = data_files(&scenario, "events");
    scenario
        .run_on("events", &["archive", "erase", "--where", r#"{"_id": {"$in": [0, 10]}}"#, "--yes"])
        .expect_success();
    scenario.manage("events", "delete = true\narchive_retain = '365d'");
    scenario.run(&["archive", "prune", "--yes"]).expect_success();
    expect_named(&scenario, &ALL, &[], &files, &[]);

    let rewritten = data_files(&scenario, "events").remove(0);
    lose_batch(&rewritten);
    let stem = rewritten.file_name().unwrap().to_str().unwrap().split('.').next().unwrap();
    let verified = scenario.run(&["archive", "verify", "--from", "2020-01-01"]).expect_code(1);
    verified.expect_stdout(&format!("{stem}: a batch of 1 documents is missing"));
}

/// The document goes from A to B and back. Were it deleted against the first copy, the backup would bring B back.
#[test]
fn a_lost_newer_version_lets_no_older_copy_allow_a_delete() {
    let scenario = Scenario::new();
    let seeded = scenario.seed("events", monthly(0..1, 10));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario.edit("events", 0, doc! { "edited": true });
    scenario.run_once().expect_success();
    scenario.collection("events").update_one(doc! {}, doc! { "$unset": { "edited": true } }).run().unwrap();
    let newer = data_files(&scenario, "events").remove(1);
    let backups = [Archive::manifest_path(&newer), newer.clone()].map(|file| (fs::read(&file).unwrap(), file));
    lose_batch(&newer);
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    backups.into_iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
    assert_same_documents(&scenario.find_archived("events", &[]), &seeded);
}

#[test]
fn the_daemon_counts_lost_months() {
    let (scenario, files) = archived("delete = true");
    files[2..5].iter().for_each(|file| lose_month(file));
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric("retentiond_damaged_batches", &scenario.labels("events"), 3.0);
    wait_until("status shows them", || scenario.status("events")["blocked_by"].to_string().contains("at least 3"));
}

/// `status` and the audit both tell of `count` missing batches.
#[track_caller]
fn expect_reported(scenario: &Scenario, count: usize) {
    for said in [scenario.status("events")["blocked_by"].to_string(), scenario.run(&["audit"]).stdout] {
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let told = said.split_once("is missing at least ").map(|(_, rest)| rest.split(' ').next().unwrap());
        assert_eq!(told.map_or(0, |told| told.parse().unwrap()), count, "{said}");
    }
}

#[test]
fn a_run_finds_lost_batches_and_reports_show_them_until_they_are_back_or_written_off() {
    let (scenario, files) = archived("delete = true");
    let result = || scenario.report(&["run", "--once"]).expect_success().json()["collections"][0]["result"].clone();
    let put_back = back_up(&files[2]);
    files[2..4].iter().for_each(|file| lose_month(file));
    fs::remove_file(&files[5]).unwrap();
    assert_eq!(result(), "waiting");
    expect_reported(&scenario, 3);
    scenario.run(&["audit"]).expect_code(1);
    put_back();
    assert_eq!(result(), "waiting");
    expect_reported(&scenario, 2);
    write_off(&scenario).expect_success();
    expect_reported(&scenario, 0);
    assert_eq!(result(), "done");
}

#[test]
fn runs_share_out_the_months_of_a_long_archive() {
    let scenario = Scenario::new();
    let one =
        |month: i32| doc! { "_id": month, "at": date(&format!("{}-{:02}-15", 2010 + month / 12, month % 12 + 1)) };
    scenario.seed("events", (0..50).map(one));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    data_files(&scenario, "events").iter().for_each(|file| lose_month(file));
    for found in [24, 48, 50] {
        scenario.run_once().expect_success();
        expect_reported(&scenario, found);
    }
}

#[test]
fn a_loss_from_before_the_index_is_reported_until_it_is_written_off() {
    let (scenario, files) = archived("delete = true");
    fs::remove_dir_all(index(&scenario)).unwrap();
    lose_month(&files[3]);
    for _ in 0..2 {
        scenario.run_once().expect_success();
        expect_reported(&scenario, 1);
    }
    write_off(&scenario).expect_success();
    scenario.run_once().expect_success();
    expect_reported(&scenario, 0);
}

#[test]
fn a_bucket_s_lost_and_cut_files_are_named() {
    let mut scenario = Scenario::new();
    scenario.seed("events", monthly(0..2, 10));
    scenario.use_store(Service::Minio, Service::Minio.port(), &Service::Minio.credentials());
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    scenario.run(&["archive", "evidence"]).expect_success();
    let stored = scenario.stored(Some(Service::Minio));
    let paths = stored.paths();
    stored.put(paths.iter().find(|path| path.ends_with(".zst")).unwrap(), b"cut".to_vec());
    // The entry of a batch that is not there.
    let entry = paths.iter().find(|path| path.contains("/2010-02/")).unwrap();
    stored.put(&entry.replace("/2010-02/_", "/2010-02/_9"), stored.get(entry));
    scenario.run(&["archive", "evidence"]).expect_code(1).expect_stdout("has 3 bytes").expect_stdout("month=02/9");
}

#[test]
fn an_empty_mount_point_is_no_new_archive_under_ttl_either() {
    let scenario = Scenario::new();
    scenario.create_ttl_index("events", 30 * DAY);
    scenario.insert("events", aged_documents(0..3, 20));
    scenario.write_policies(&scenario.ttl_policy("events", "export_after = '1d'"));
    scenario.run_once().expect_success();
    scenario.take_store_down();
    fs::create_dir(scenario.archive().root()).unwrap();
    scenario.run_once().expect_code(3).expect_stderr("no longer has the folder");
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.find_archived("events", &[]).len(), 3);
}

/// Two documents in January 2010, three in February and one in March.
fn archived_in_groups() -> (Scenario, Vec<PathBuf>) {
    let scenario = Scenario::new();
    let one = |(id, month): (i32, i32)| doc! { "_id": id, "at": date(&format!("2010-0{month}-15")) };
    scenario.seed("events", [(0, 1), (1, 1), (2, 2), (3, 2), (4, 2), (5, 3)].map(one));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let files = data_files(&scenario, "events");
    (scenario, files)
}

/// Returns what puts the batch back.
fn back_up(data_file: &Path) -> impl Fn() + use<> {
    let files = [Archive::manifest_path(data_file), data_file.to_owned()].map(|file| (fs::read(&file).unwrap(), file));
    move || {
        for (bytes, file) in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, bytes).unwrap();
        }
    }
}

fn erase(scenario: &Scenario, id: i32) {
    scenario
        .run_on("events", &["archive", "erase", "--where", &format!(r#"{{"_id": {id}}}"#), "--yes"])
        .expect_success();
}

const NOTICING: [&str; 4] = ["verify", "evidence", "find", "restore"];

#[test]
fn erased_copies_that_a_backup_brings_back_fail_until_an_erase_is_run_again() {
    let (scenario, files) = archived_in_groups();
    let backups = [back_up(&files[1]), back_up(&files[2])];
    [2, 3, 5].into_iter().for_each(|id| erase(&scenario, id));
    lose_month(&files[1]);
    backups.iter().for_each(|put_back| put_back());
    expect_named(&scenario, &NOTICING, &[], &files, &files[1..]);
    expect_named(&scenario, &["verify", "find"], &["--to", "2010-02-01"], &files, &[]);
    assert_eq!(scenario.count("back"), 2);
    scenario.run(&["archive", "evidence"]).expect_stdout("Run that erase again").expect_stdout("is unfinished");

    erase(&scenario, 2);
    expect_named(&scenario, &ALL, &[], &files, &[]);
    assert_eq!(scenario.archive().documents().len(), 3);
    let account = &scenario.report(&["archive", "evidence"]).json()["collections"][0];
    assert_eq!((&account["archived"], &account["erased"]), (&json!(6), &json!(3)));
}

#[test]
fn an_erased_revision_is_noticed_beside_the_later_one_and_without_its_receipt() {
    let (scenario, files) = archived_in_groups();
    let put_back = back_up(&files[0]);
    erase(&scenario, 0);
    put_back();
    expect_named(&scenario, &["verify", "evidence"], &[], &files, &files[..1]);
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: 0}"]).expect_stdout("1 earlier revisions");
    erase(&scenario, 0);
    assert_eq!(scenario.run(&["trail"]).stdout.matches("erase").count(), 2);
    expect_named(&scenario, &ALL, &[], &files, &[]);

    fs::remove_dir_all(scenario.archive_of("events").root().join("_removals")).unwrap();
    lose_month(&files[0]);
    put_back();
    expect_named(&scenario, &NOTICING, &[], &files, &files[..1]);
    erase(&scenario, 0);
    expect_named(&scenario, &ALL, &[], &files, &[]);
}

#[test]
fn an_erased_copy_that_is_back_goes_though_nothing_matches_unless_it_is_held() {
    let scenario = Scenario::new();
    scenario.seed("events", monthly(0..1, 10));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let put_back = back_up(&data_files(&scenario, "events")[0]);
    scenario.edit("events", 0, doc! { "owner": "alpha" });
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let erase = || scenario.run_on("events", &["archive", "erase", "--where", r#"{"owner": "alpha"}"#, "--yes"]);
    erase().expect_success().expect_stdout("Erased 2 copies");
    put_back();
    scenario.run_on("events", &["hold", "add", "case", "--reason", "why", "--allow-empty"]).expect_success();
    erase().expect_code(3).expect_stdout("1 copies stay");
    scenario.release_hold("case").expect_success();
    erase().expect_success();
    assert_eq!(scenario.archive().documents().len(), 0);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn an_erase_from_a_batch_that_version_1_rewrote_is_judged_by_its_revision() {
    let (scenario, files) = archived_in_groups();
    let put_back = back_up(&files[1]);
    erase(&scenario, 2);
    // Version 1 recorded no positions.
    reseal(&Archive::manifest_path(&data_files(&scenario, "events")[1]), json!({ "erased": "" }));
    let erased = scenario
        .archive()
        .files()
        .into_iter()
        .filter(|file| ["_erased", "_removals"].iter().any(|folder| file.parent().unwrap().ends_with(folder)));
    erased.for_each(|file| fs::remove_file(file).unwrap());
    erase(&scenario, 4);
    lose_month(&files[1]);
    put_back();
    expect_named(&scenario, &NOTICING, &[], &files, &files[1..2]);
    [2, 4].into_iter().for_each(|id| erase(&scenario, id));
    expect_named(&scenario, &ALL, &[], &files, &[]);
    assert_eq!(scenario.archive().documents().len(), 4);
    scenario.run_on("events", &["archive", "erase", "--where", r#"{"_id": 9}"#, "--yes"]).expect_success();
}

#[test]
fn a_batch_that_was_erased_whole_is_noticed_without_its_receipt() {
    let (scenario, files) = archived_in_groups();
    let put_back = back_up(&files[2]);
    erase(&scenario, 5);
    fs::remove_dir_all(scenario.archive_of("events").root().join("_removals")).unwrap();
    put_back();
    expect_named(&scenario, &NOTICING, &[], &files, &files[2..]);
    erase(&scenario, 5);
    expect_named(&scenario, &ALL, &[], &files, &[]);
}

#[test]
fn evidence_knows_from_the_trail_of_an_erase_that_a_backup_of_the_whole_archive_undid() {
    let (scenario, files) = archived_in_groups();
    let backup: Vec<_> = scenario.archive().files().into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect();
    erase(&scenario, 3);
    fs::remove_dir_all(scenario.archive().root()).unwrap();
    for (bytes, file) in backup {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, bytes).unwrap();
    }
    erase(&scenario, 2);
    expect_named(&scenario, &["evidence"], &[], &files, &files[1..2]);
    erase(&scenario, 3);
    expect_named(&scenario, &ALL, &[], &files, &[]);
}

#[test]
fn a_pruned_batch_that_a_backup_brings_back_is_reported_and_pruned_again() {
    let (scenario, files) = archived_in_groups();
    let put_back = back_up(&files[1]);
    scenario.manage("events", "delete = true\narchive_retain = '365d'");
    scenario.approve();
    scenario.run_once().expect_success();
    put_back();
    scenario.run(&["archive", "evidence"]).expect_stdout("are back in the archive").expect_nowhere("interrupted");
    assert!(scenario.has_finding("events", "archive-overdue"));
    scenario.run_once().expect_success();
    assert!(data_files(&scenario, "events").is_empty());
    let report = scenario.report(&["archive", "evidence"]).expect_success().expect_nowhere("are back").json();
    assert_eq!((&report["collections"][0]["archived"], &report["collections"][0]["pruned"]), (&json!(6), &json!(6)));
}

#[test]
fn a_search_tells_of_written_off_batches_until_they_are_put_back() {
    let (scenario, files) = archived_in_groups();
    let put_back = back_up(&files[1]);
    lose_month(&files[1]);
    write_off(&scenario).expect_success();
    let (note, into) = ("1 batches of 3 documents were written off", scenario.namespace("back"));
    scenario.run_on("events", &["archive", "find"]).expect_success().expect_stderr(note);
    scenario.run_on("events", &["archive", "restore", "--into", &into]).expect_success().expect_stdout(note);
    scenario.run_on("events", &["archive", "find", "--from", "2010-03-01"]).expect_nowhere("written off");
    put_back();
    scenario.run_on("events", &["archive", "find"]).expect_success().expect_nowhere("written off");
    scenario.run(&["archive", "evidence"]).expect_success().expect_nowhere("unfinished");
}

#[test]
fn evidence_accounts_for_an_erasure_whose_receipt_went_with_the_folder() {
    let (scenario, _) = archived_in_groups();
    erase(&scenario, 0);
    fs::remove_dir_all(scenario.archive_of("events").root()).unwrap();
    scenario.run(&["archive", "evidence"]).expect_code(1);
    write_off(&scenario).expect_success();
    scenario.run(&["archive", "evidence"]).expect_success().expect_stdout("according to the trail, 1 more copies");
}

#[test]
fn a_report_on_a_mistyped_collection_fails() {
    let scenario = Scenario::new();
    scenario.seed("held", monthly(0..1, 10));
    scenario.manage("events", "");
    scenario
        .run(&["hold", "add", "case", "--collection", &scenario.namespace("he*"), "--reason", "why"])
        .expect_success();
    for command in ["list", "verify", "evidence"] {
        let run = |name| scenario.run_on(name, &["archive", command, "--from", "2010-01-01"]);
        run("evnets").expect_code(3).expect_stderr("did you mean");
        run("ev*").expect_code(3);
        run("helt").expect_code(3);
        run("events").expect_success();
        run("held").expect_success();
    }
    let report = scenario.run(&["archive", "evidence"]).stdout;
    let event = report.lines().find(|line| line.contains("hold-add")).unwrap();
    assert_eq!(event.matches(&scenario.namespace("he*")).count(), 2, "{event}");
}

#[test]
fn evidence_gives_former_names_and_knows_whether_pruning_is_approved() {
    let (scenario, _) = archived("");
    scenario.rename("events", "later");
    scenario.manage("later", "");
    scenario.run_once().expect_success();
    scenario.manage("later", "archive_retain = '36500d'");
    let evidence = || scenario.run_on("later", &["archive", "evidence"]).expect_success();
    evidence().expect_stdout(&format!("is under {}", scenario.namespace("events"))).expect_stdout("once approved");
    scenario.approve();
    evidence().expect_stdout("prunes at").expect_nowhere("once approved");
}

fn erase_first(scenario: &Scenario) -> Output {
    scenario.run_on("events", &["archive", "erase", "--where", "{_id: 0}", "--yes"])
}

fn write_off_whole(scenario: &Scenario, url: &str) -> Output {
    scenario.run_on("events", &["archive", "write-off", "--archive", url, "--yes", "--reason", "shredded"])
}

#[test]
fn an_archive_that_left_the_policy_file_keeps_an_erase_open_and_is_reported() {
    for keys in ["delete = true", "delete = false"] {
        let mut scenario = Scenario::new();
        scenario.seed("events", monthly(0..1, 3));
        scenario.manage("events", keys);
        scenario.run_once().expect_success();
        scenario.collection("events").delete_many(doc! {}).run().unwrap();
        let (former, url) =
            (scenario.archive_settings.clone(), scenario.folder().join("archive").display().to_string());
        fs::create_dir(scenario.folder().join("second")).unwrap();
        scenario.archive_settings = "url = 'second'".into();
        scenario.manage("events", keys);
        erase_first(&scenario).expect_code(3).expect_stdout("is not in the policy file").expect_stdout(&url);
        scenario.run(&["trail"]).expect_stdout("unfinished");
        scenario.run_on("events", &["archive", "find"]).expect_code(3).expect_stderr(&url);
        assert!(scenario.has_finding("events", "unreadable"));
        write_off_whole(&scenario, &url).expect_code(2).expect_stderr("still has the folder");

        scenario.archive_settings = format!("url = 'second'\n[archives.former]\n{former}");
        scenario.manage("events", keys);
        erase_first(&scenario).expect_success().expect_stdout("Erased 1 copies");
        assert!(!scenario.has_finding("events", "unreadable"));
    }
}

#[test]
fn a_copied_or_unmounted_archive_keeps_an_erase_open_until_it_is_moved_whole_or_written_off() {
    let (mut scenario, _) = archived_in_groups();
    let (folder, moved) = (scenario.folder().join("archive"), scenario.folder().join("moved"));
    let url = folder.display().to_string();
    fs::rename(&folder, &moved).unwrap();
    fs::create_dir(&folder).unwrap();
    erase_first(&scenario).expect_code(3).expect_stdout("mount its disk");

    scenario.archive_settings = "url = 'moved'".into();
    scenario.manage("events", "delete = true");
    erase_first(&scenario).expect_code(3).expect_stdout("is not in the policy file");
    fs::remove_dir(&folder).unwrap();
    erase_first(&scenario).expect_success();

    fs::remove_dir_all(&moved).unwrap();
    fs::create_dir(&moved).unwrap();
    erase_first(&scenario).expect_code(3);
    write_off_whole(&scenario, "/no/such").expect_code(2).expect_stderr(&url);
    write_off_whole(&scenario, &url).expect_success();
    erase_first(&scenario).expect_success();
    scenario.run_once().expect_success();
    scenario.run(&["archive", "evidence"]).expect_success();
}

/// Deletes three documents against the first archive and three against a second, and leaves only that one listed.
fn archived_in_two_places() -> (Scenario, String) {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..3, 40));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    fs::create_dir(scenario.folder().join("second")).unwrap();
    scenario.archive_settings = "url = 'second'".into();
    scenario.manage("events", "delete = true");
    scenario.approve();
    scenario.insert("events", aged_documents(3..6, 40));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    let url = scenario.folder().join("archive").display().to_string();
    (scenario, url)
}

#[test]
fn a_search_without_mongodb_misses_no_archive_that_left_the_policy_file() {
    let (mut scenario, url) = archived_in_two_places();
    let mut find_without_mongodb = |write_off: bool| {
        if write_off {
            scenario.manage("events", "delete = true");
            fs::remove_dir_all(&url).unwrap();
            write_off_whole(&scenario, &url).expect_success();
        }
        let closed = format!("uri = 'mongodb://127.0.0.1:{}'", free_port());
        let settings = std::mem::replace(&mut scenario.mongodb_settings, closed);
        scenario.manage("events", "delete = true");
        scenario.mongodb_settings = settings;
        scenario.run_on("events", &["archive", "find"])
    };
    find_without_mongodb(false).expect_code(3).expect_stderr(&url);
    assert_eq!(find_without_mongodb(true).expect_success().stdout.lines().count(), 3);
}

#[test]
fn a_write_off_accounts_only_for_what_was_deleted_into_that_archive() {
    let (mut scenario, url) = archived_in_two_places();
    fs::remove_dir_all(&url).unwrap();
    write_off_whole(&scenario, &url).expect_success();
    let report = scenario.report(&["archive", "evidence"]).expect_success().json();
    let counts = ["archived", "written_off", "deleted"].map(|count| &report["collections"][0][count]);
    assert_eq!((counts, &report["removals"][0]["documents"]), ([&json!(6), &json!(3), &json!(6)], &json!(3)));
    fs::create_dir(scenario.folder().join("third")).unwrap();
    scenario.archive_settings = "url = 'third'".into();
    scenario.manage("events", "delete = true");
    scenario.run(&["archive", "evidence"]).expect_code(1).expect_stdout("more documents were deleted");
}

#[test]
fn the_archives_of_two_policies_know_of_each_other_after_one_run() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..2, 40));
    fs::create_dir(scenario.folder().join("second")).unwrap();
    let policy = |id: i32, archive: &str| {
        scenario.managed_policy(
            "events",
            &format!("name = '{archive}'\narchive = '{archive}'\nfilter = '{{\"_id\": {id}}}'"),
        )
    };
    let (first, second) = (policy(0, "cold"), policy(1, "second"));
    scenario.write_policies(&format!("[archives.second]\nurl = 'second'\n{first}{second}"));
    scenario.run_once().expect_success();
    scenario.mongodb_settings = format!("uri = 'mongodb://127.0.0.1:{}'", free_port());
    scenario.write_policies(&first);
    scenario.run_on("events", &["archive", "find"]).expect_code(3).expect_stderr("second\" is not searched");
}
