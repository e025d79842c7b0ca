//! `archive erase` on a collection that was renamed, or lies in several archives.

use std::{fs, slice};

use super::*;

fn erase_under(scenario: &Scenario, namespace: &str, flags: &[&str]) -> Output {
    scenario.report(&[&["archive", "erase", "--collection", namespace, "--where", ALPHA], flags].concat())
}

fn archive_all(scenario: &Scenario) {
    scenario.manage("*", "delete = true");
    scenario.run_once();
    scenario.approve();
    scenario.run_once().expect_success();
}

/// Documents 0 to 5 were archived as `events`, which is now `orders`.
fn renamed() -> Scenario {
    let scenario = Scenario::new();
    scenario.seed("events", owned(0..6, 40));
    archive_all(&scenario);
    scenario.rename("events", "orders");
    scenario
}

/// And 6 to 8 as `orders`.
fn archived_under_both() -> Scenario {
    let scenario = renamed();
    scenario.insert("orders", owned(6..9, 40));
    archive_all(&scenario);
    scenario
}

#[test]
fn either_name_reaches_both_folders() {
    for name in ["events", "orders"] {
        let scenario = archived_under_both();
        assert_eq!(erase_under(&scenario, &scenario.namespace(name), &[]).json()["documents"], 3);
        erase_under(&scenario, &scenario.namespace(name), &["--yes"]).expect_success();
        assert_eq!(ids(&scenario.archive().documents()), [1, 2, 4, 5, 7, 8]);
        scenario.run(&["archive", "verify"]).expect_success();
    }
}

#[test]
fn a_name_that_no_daemon_has_seen_reaches_the_old_folder_even_without_the_control_database() {
    for is_control_lost in [false, true] {
        let scenario = renamed();
        if is_control_lost {
            scenario.control.drop().run().unwrap();
        }
        erase_under(&scenario, &scenario.namespace("orders"), &["--yes"]).expect_success();
        assert_eq!(ids(&scenario.archive().documents()), [1, 2, 4, 5]);
    }
}

#[test]
fn the_collection_that_took_the_old_name_keeps_its_documents() {
    for are_manifests_all_there_is in [false, true] {
        let scenario = renamed();
        scenario.seed("events", owned(9..12, 40));
        archive_all(&scenario);
        if are_manifests_all_there_is {
            scenario.control.collection::<bson::Document>("lineages").drop().run().unwrap();
            fs::remove_file(scenario.archive_of("events").root().join("_owner")).unwrap();
            archive_all(&scenario);
        }
        scenario.insert("events", owned(12..13, 1));
        erase_under(&scenario, &scenario.namespace("orders"), &["--yes"]).expect_success();
        assert_eq!(ids(&scenario.archive().documents()), [1, 2, 4, 5, 9, 10, 11]);
    }
}

#[test]
fn a_name_that_is_in_use_again_only_names_the_later_folder_of_its_former_bearer() {
    let scenario = archived_under_both();
    scenario.seed("events", owned(9..12, 40));
    archive_all(&scenario);
    let command = format!("erase --collection {}", scenario.namespace("orders"));
    erase(&scenario, ALPHA, &["--yes"]).expect_code(3).expect_stdout(&command);
    assert_eq!(ids(&scenario.archive().documents()), [1, 2, 4, 5, 6, 7, 8, 10, 11]);
}

#[test]
fn a_pause_a_hold_or_a_live_match_under_the_other_name_counts() {
    let scenario = archived_under_both();
    for (name, other) in [("events", "orders"), ("orders", "events")] {
        scenario.run_on(other, &["pause", "--reason", "test"]).expect_code(if other == "events" { 3 } else { 0 });
        erase_under(&scenario, &scenario.namespace(name), &["--yes"]).expect_code(3).expect_stderr("paused");
        scenario.run_on(other, &["resume"]).expect_success();
    }
    scenario.insert("orders", owned(9..10, 1));
    erase(&scenario, ALPHA, &["--yes"]).expect_code(3).expect_stderr("live in MongoDB");
    scenario.hold("case", "orders", r#"{"_id": 3}"#).expect_success();
    erase(&scenario, ALPHA, &["--yes", "--force"]).expect_code(3);
    assert_eq!(ids(&scenario.archive().documents()), [1, 2, 3, 4, 5, 7, 8]);
}

#[test]
fn live_matches_that_no_policy_exports_are_told_and_refuse_nothing() {
    let scenario = renamed();
    scenario.manage("events", "delete = true");
    scenario.insert("orders", owned(9..10, 1));
    scenario.run_on("orders", &["archive", "erase", "--where", ALPHA]).expect_stdout("1 matches are live");
    let erased = erase(&scenario, ALPHA, &["--yes"]).expect_success().json();
    assert_eq!(["documents", "live", "live_in_collection"].map(|key| erased[key].as_u64()), [2, 0, 1].map(Some));
}

/// Moves `events` into the database of `other`, and returns its new name. What is `live` goes along.
fn moved(scenario: &Scenario, other: &Scenario, live: &[bson::Document]) -> String {
    let name = other.namespace("events");
    scenario.seed("events", [&owned(0..6, 40), live].concat());
    scenario.manage("events", &format!("delete = true\ncollections = [{:?}, {name:?}]", scenario.namespace("events")));
    scenario.run_once().expect_success();
    let rename = doc! { "renameCollection": scenario.namespace("events"), "to": &name };
    scenario.client.database("admin").run_command(rename).run().unwrap();
    other.insert("events", owned(9..12, 40));
    scenario.run_once();
    scenario.approve();
    scenario.run_once().expect_success();
    name
}

#[test]
fn a_rename_into_another_database_is_followed_where_documents_prove_it() {
    let (scenario, other) = (Scenario::new(), Scenario::new());
    let name = moved(&scenario, &other, slice::from_ref(&doc! { "_id": 7, "at": days_ago(1) }));
    erase_under(&scenario, &name, &["--yes"]).expect_success();
    assert_eq!(ids(&scenario.archive().documents()), [1, 2, 4, 5, 10, 11]);
}

#[test]
fn the_archive_tells_of_a_rename_into_another_database_that_the_control_database_has_forgotten() {
    let (scenario, other) = (Scenario::new(), Scenario::new());
    let name = moved(&scenario, &other, slice::from_ref(&doc! { "_id": 7, "at": days_ago(1) }));
    scenario.control.collection::<bson::Document>("lineages").drop().run().unwrap();
    let command = format!("erase --collection {}", scenario.namespace("events"));
    erase_under(&scenario, &name, &["--yes"]).expect_code(3).expect_stdout(&command);
}

#[test]
fn where_nothing_proves_it_the_other_folder_is_named() {
    let (scenario, other) = (Scenario::new(), Scenario::new());
    let name = moved(&scenario, &other, &[]);
    let command = format!("erase --collection {}", scenario.namespace("events"));
    erase_under(&scenario, &name, &["--yes"]).expect_code(3).expect_stdout(&command).expect_nowhere("alpha@");
    assert_eq!(ids(&scenario.archive().documents()), [0, 1, 2, 3, 4, 5, 10, 11]);
    erase(&scenario, ALPHA, &["--yes"]).expect_success();
    erase_under(&scenario, &name, &["--yes"]).expect_success();
}

#[test]
fn copies_in_an_archive_that_was_not_chosen_are_named() {
    let mut scenario = Scenario::new();
    let other = scenario.folder().join("other");
    fs::create_dir(&other).unwrap();
    scenario.archive_settings += &format!("\n[archives.other]\nurl = {other:?}");
    scenario.seed("events", owned(0..3, 40));
    for keys in ["archive = 'other'", "delete = true"] {
        scenario.manage("events", keys);
        scenario.approve();
        scenario.run_once().expect_success();
    }
    let report = erase(&scenario, ALPHA, &["--yes", "--archive", "cold"]).expect_code(3).json();
    assert_eq!((&report["documents"], &report["left"][0]["archive"]), (&1.into(), &"other".into()));
    assert_eq!(ids(&Archive::at(&other).documents()), [0, 1, 2]);
    assert_eq!(finished(&scenario), [false]);
    erase(&scenario, ALPHA, &["--yes", "--archive", "other"]).expect_success();
    assert_eq!(finished(&scenario), [true, true]);

    fs::rename(&other, scenario.folder().join("unmounted")).unwrap();
    erase(&scenario, ALPHA, &["--yes", "--archive", "cold"]).expect_code(3).expect_stdout("cannot be searched");
}

#[test]
fn find_under_the_new_name_names_the_old_one() {
    let scenario = archived_under_both();
    let former = format!("--collection {}", scenario.namespace("events"));
    scenario.run_on("orders", &["archive", "find"]).expect_stderr(&former);
}
