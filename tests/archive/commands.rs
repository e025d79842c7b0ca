//! `archive list`, `verify` and `find`.

use std::fs;
use std::io::Read;
use std::path::Path;

use crate::support::*;

fn day(number: i32) -> String {
    format!("2020-01-{number:02}T00:00:00Z")
}

/// Archives `events`, with one document at the start of each day of January 2020, and `other`, with five.
fn archived() -> (Scenario, Vec<RawDocumentBuf>) {
    let scenario = Scenario::new();
    let events = (1..=31).map(|number| {
        let at = DateTime::parse_rfc3339_str(day(number)).unwrap();
        doc! { "_id": number, "at": at, "long": 1_i64, "double": 1.0, "payload": noise(1000) }
    });
    let events = scenario.seed("events", events);
    scenario.seed("other", aged_documents(0..5, 40));
    scenario.manage("*", "delete = true\nbatch_size = '8KiB'");
    scenario.run_once().expect_success();
    (scenario, events)
}

fn batches(scenario: &Scenario, arguments: &[&str]) -> Vec<serde_json::Value> {
    let output = scenario.report(&[&["archive", "list"], arguments].concat()).expect_success();
    output.json()["batches"].as_array().unwrap().clone()
}

#[test]
fn list_describes_every_data_file() {
    let (scenario, _) = archived();
    let listed = batches(&scenario, &[]);
    assert_eq!(listed.len(), scenario.archive().data_files().len());
    for batch in listed {
        let file = scenario.archive().root().join(batch["path"].as_str().unwrap());
        let documents = Archive::read(&file);
        assert_eq!(batch["count"], documents.len());
        assert_eq!(batch["size"], fs::metadata(file).unwrap().len());
        let bound = |key| DateTime::parse_rfc3339_str(batch[key].as_str().unwrap()).unwrap();
        for document in documents {
            assert!((bound("from")..=bound("to")).contains(&document.get_datetime("at").unwrap()));
        }
    }
    scenario.run(&["archive", "list"]).expect_success().expect_stdout(&scenario.namespace("events"));
}

#[test]
fn list_narrows_by_collection_and_time() {
    let (scenario, _) = archived();
    let events = scenario.namespace("events");
    let all = batches(&scenario, &["--collection", &events]);
    assert!(all.len() > 1 && all.iter().all(|batch| batch["namespace"] == events));
    let one_day = ["--collection", &events, "--from", &day(10), "--to", &day(11)];
    assert_eq!(batches(&scenario, &one_day).len(), 1);
}

#[test]
fn an_empty_archive_lists_nothing_and_a_missing_one_is_an_error() {
    let scenario = Scenario::new();
    scenario.manage("events", "");
    assert!(batches(&scenario, &[]).is_empty());
    fs::remove_dir(scenario.archive().root()).unwrap();
    scenario.run(&["archive", "list"]).expect_code(3);
    scenario.run(&["archive", "verify"]).expect_code(3);
}

#[test]
fn verify_counts_a_sound_archive() {
    let (scenario, _) = archived();
    let report = scenario.report(&["archive", "verify"]).expect_success().json();
    let batches = scenario.archive().data_files().len();
    assert_eq!(report["batches"], batches);
    assert_eq!(report["documents"], 36);
    assert_eq!(report["problems"], serde_json::json!([]));
}

#[test]
fn verify_names_each_harmed_batch_and_no_other() {
    let (scenario, _) = archived();
    let files = scenario.archive_of("events").data_files();
    Archive::damage(&files[0]);
    fs::remove_file(&files[1]).unwrap();
    fs::write(Archive::manifest_path(&files[2]), "{").unwrap();

    let report = scenario.report(&["archive", "verify"]).expect_code(1).json();
    let problems = report["problems"].as_array().unwrap();
    let is_named = |file: &Path| {
        let name = file.file_name().unwrap().to_str().unwrap();
        let stem = name.trim_end_matches(".bson.zst");
        problems.iter().any(|problem| problem["path"].as_str().unwrap().contains(stem))
    };
    assert!(files[..3].iter().all(|file| is_named(file)), "{report}");
    assert!(!is_named(&files[3]), "{report}");
}

#[test]
fn a_newer_format_version_is_refused() {
    let (scenario, _) = archived();
    let file = &scenario.archive_of("events").data_files()[0];
    let mut manifest = Archive::manifest(file);
    manifest["format_version"] = 999.into();
    fs::write(Archive::manifest_path(file), manifest.to_string()).unwrap();
    scenario.report(&["archive", "verify"]).expect_code(1).expect_stdout("999");
}

#[test]
fn find_prints_canonical_extended_json_lines() {
    let (scenario, events) = archived();
    let output = scenario
        .run(&["archive", "find", "--collection", &scenario.namespace("events")])
        .expect_success()
        .expect_stdout("$numberInt")
        .expect_stdout("$numberDouble");
    assert_same_documents(&parse_json_lines(&output.stdout), &events);
}

#[test]
fn find_includes_from_and_excludes_to() {
    let (scenario, events) = archived();
    let find = |arguments: &[&str]| scenario.find_archived("events", arguments);
    assert_same_documents(&find(&["--from", &day(5), "--to", &day(20)]), &events[4..19]);
    assert_same_documents(&find(&["--from", &day(31)]), &events[30..]);
    assert_same_documents(&find(&["--to", &day(1)]), &[]);
}

#[test]
fn find_refuses_a_time_that_it_cannot_read() {
    let scenario = Scenario::new();
    scenario.manage("events", "");
    scenario
        .run(&["archive", "find", "--collection", "a.b", "--from", "03/04/2020"])
        .expect_code(2)
        .expect_stderr("--from");
}

#[test]
fn find_gives_the_newest_version_unless_asked_for_all() {
    let scenario = Scenario::new();
    scenario.manage("events", "delete = true");
    let at = days_ago(40);
    let versions = ["first", "second"].map(|state| {
        let seeded = scenario.seed("events", [doc! { "_id": 1, "at": at, "state": state }]);
        scenario.run_once().expect_success();
        seeded
    });
    assert_same_documents(&scenario.find_archived("events", &[]), &versions[1]);
    assert_same_documents(&scenario.find_archived("events", &["--all-versions"]), &versions.concat());
}

#[test]
fn find_does_not_pass_over_a_damaged_file_in_silence() {
    let (scenario, _) = archived();
    let file = &scenario.archive_of("events").data_files()[1];
    Archive::damage(file);
    let output = scenario
        .run(&["archive", "find", "--collection", &scenario.namespace("events")])
        .expect_stderr(file.file_name().unwrap().to_str().unwrap());
    assert!(matches!(output.status.code(), Some(1 | 3)), "{output}");
}

#[test]
fn the_archive_is_readable_without_mongodb() {
    let (mut scenario, events) = archived();
    scenario.mongodb_settings = format!("uri = 'mongodb://127.0.0.1:{}'", free_port());
    scenario.manage("*", "");
    assert!(!batches(&scenario, &[]).is_empty());
    scenario.run(&["archive", "verify"]).expect_success();
    assert_same_documents(&scenario.find_archived("events", &[]), &events);
}

#[test]
fn each_archive_is_read_unless_one_is_named() {
    let mut scenario = Scenario::new();
    fs::create_dir(scenario.folder().join("second")).unwrap();
    scenario.archive_settings += "\n[archives.second]\nurl = 'second'";
    let seeded = scenario.seed("events", aged_documents(0..2, 40));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    let later = scenario.seed("events", aged_documents(2..5, 40));
    scenario.manage("events", "archive = 'second'");
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.find_archived("events", &["--archive", "cold"]), &seeded);
    assert_same_documents(&scenario.find_archived("events", &["--archive", "second"]), &later);
    assert_eq!(scenario.find_archived("events", &[]).len(), 5);
    scenario.run(&["archive", "list", "--archive", "third"]).expect_code(2).expect_stderr("[archives.third]");
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() {
    let (scenario, _) = archived();
    assert_eq!(scenario.run(&["archive", "verify"]).expect_success().stderr, "");
    let terminal = nix::pty::openpty(None, None).unwrap();
    let verified =
        scenario.command(&["archive", "verify"]).env("TERM", "xterm").stderr(terminal.slave).output().unwrap();
    let mut shown = [0; 4096];
    let length = fs::File::from(terminal.master).read(&mut shown).unwrap();
    assert!(verified.status.success() && String::from_utf8_lossy(&shown[..length]).contains("batches in"));
}
