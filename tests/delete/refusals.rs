//! Where `managed` keeps the data and says why.

use std::fs;

use crate::support::*;

#[test]
fn a_missing_archive_folder_is_an_error_and_is_not_created() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true");
    let archive = scenario.archive();
    fs::remove_dir(archive.root()).unwrap();
    scenario.run_once().expect_code(3).expect_stderr(archive.root().to_str().unwrap());
    assert!(!archive.root().exists());
    assert_eq!(scenario.count("events"), 5);
}

#[test]
fn an_archive_folder_that_vanishes_under_the_daemon_is_not_created_again() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true");
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric("retentiond_deleted_documents_total", &scenario.labels("events"), 5.0);

    let (archive, elsewhere) = (scenario.archive(), scenario.folder().join("unmounted"));
    let logged = daemon.log().len();
    fs::rename(archive.root(), &elsewhere).unwrap();
    scenario.insert("events", aged_documents(5..10, 40));
    wait_until("the folder is missed", || {
        assert!(!archive.root().exists());
        daemon.log()[logged..].contains(archive.root().to_str().unwrap())
    });
    assert_eq!(scenario.count("events"), 5);

    fs::rename(&elsewhere, archive.root()).unwrap();
    wait_until("the work resumes", || scenario.count("events") == 0);
    assert_eq!(archive.documents().len(), 10);
}

#[test]
fn a_store_that_cannot_be_written_stops_deletion() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    // A file in the place of a folder stops root too, which permissions would not.
    fs::write(scenario.archive().root().join(scenario.database.name()), "").unwrap();
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_code(3).expect_stderr(&scenario.namespace("events"));
    assert_eq!(scenario.count("events"), 5);
}

#[test]
fn without_a_usable_time_index_it_gives_the_command_and_does_the_other_collections() {
    let scenario = Scenario::new();
    let unusable = [
        ("unindexed", doc! { "payload": 1 }, doc! {}),
        ("second_key", doc! { "payload": 1, "at": 1 }, doc! {}),
        ("hashed", doc! { "at": "hashed" }, doc! {}),
        ("hidden", doc! { "at": 1 }, doc! { "hidden": true }),
        ("partial", doc! { "at": 1 }, doc! { "partialFilterExpression": { "kind": "a" } }),
    ];
    let usable = [
        ("descending", doc! { "at": -1 }, doc! {}),
        ("compound", doc! { "at": 1, "payload": 1 }, doc! {}),
        ("sparse", doc! { "at": 1 }, doc! { "sparse": true }),
    ];
    for (name, key, options) in unusable.iter().chain(&usable) {
        scenario.create_index(name, key.clone(), options.clone());
        scenario.insert(name, aged_documents(0..5, 40));
    }
    scenario.manage("*", "delete = true");
    scenario.run_once().expect_code(3).expect_stderr(&scenario.namespace("unindexed")).expect_stderr("createIndex(");
    assert_eq!(unusable.map(|(name, ..)| scenario.count(name)), [5; 5]);
    assert_eq!(usable.map(|(name, ..)| scenario.count(name)), [0; 3]);
}

#[test]
fn clocks_that_disagree_stop_deletion_and_only_the_servers_sets_the_cutoff() {
    let mut scenario = Scenario::new();
    scenario.seed("events", [aged_documents(0..5, 40), aged_documents(5..7, 29)].concat());
    scenario.manage("events", "delete = true");
    let run_with_skew = |scenario: &Scenario, skew| {
        let clock = [("FAKETIME", skew), ("DONT_FAKE_MONOTONIC", "1")];
        Process::run(scenario.command(&["run", "--once"]).env("LD_PRELOAD", libfaketime()).envs(clock))
    };
    for skew in ["+1h", "-1h"] {
        run_with_skew(&scenario, skew).expect_code(3).expect_stderr("synchronise the clocks");
        assert_eq!(scenario.count("events"), 7);
    }
    scenario.set_daemon("max_clock_skew", "3d");
    scenario.manage("events", "delete = true");
    run_with_skew(&scenario, "+2d").expect_success();
    assert_eq!(scenario.count("events"), 2);
}

#[test]
fn gridfs_is_refused_under_a_wildcard() {
    let scenario = Scenario::new();
    let at = days_ago(40);
    scenario.seed("fs.files", [doc! { "_id": 1, "length": 1, "chunkSize": 1, "at": at }]);
    scenario.seed("fs.chunks", [doc! { "files_id": 1, "n": 0, "at": at }]);
    scenario.manage("fs.*", "delete = true");
    scenario.run_once().expect_code(3).expect_stderr("GridFS");
    assert_eq!((scenario.count("fs.files"), scenario.count("fs.chunks")), (1, 1));
}

#[test]
fn run_once_fails_when_mongodb_is_down() {
    let mut scenario = Scenario::new();
    let address = format!("127.0.0.1:{}", free_port());
    scenario.mongodb_settings = format!("uri = 'mongodb://{address}/?serverSelectionTimeoutMS=300'");
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_code(3).expect_stderr(&address);
}
