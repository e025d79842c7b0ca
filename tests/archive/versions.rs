//! One document stays one whatever is edited, and an `_id` that is used again makes a second.

use std::fs;

use serde_json::json;

use crate::{archive::damage::reseal, delete::server_faults::faulty, support::*};

fn with_owner(id: i32, days: i64, owner: &str) -> Document {
    doc! { "_id": id, "at": days_ago(days), "owner": owner }
}

fn restore(scenario: &Scenario, arguments: &[&str]) -> Output {
    let (source, target) = (scenario.namespace("events"), scenario.namespace("back"));
    scenario.report(&[&["archive", "restore", "--collection", &source, "--into", &target], arguments].concat())
}

fn found(scenario: &Scenario) -> Vec<RawDocumentBuf> {
    scenario.find_archived("events", &[])
}

/// Exports ten documents, moves the time of each into another month, and runs again under `keys`.
fn slid(scenario: &Scenario, days: i64, keys: &str) -> Vec<RawDocumentBuf> {
    scenario.seed("events", (0..10).map(|id| with_owner(id, 100, "alpha")));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    (0..10).for_each(|id| scenario.edit("events", id, doc! { "at": days_ago(days), "owner": "beta" }));
    let edited = scenario.documents("events");
    scenario.manage("events", keys);
    scenario.run_once().expect_success();
    edited
}

#[test]
fn an_edit_of_the_time_makes_a_version() {
    for (days, keys) in [(40, ""), (40, "delete = true"), (200, ""), (200, "delete = true")] {
        let scenario = Scenario::new();
        let edited = slid(&scenario, days, keys);
        assert_same_documents(&found(&scenario), &edited);
        assert_eq!(scenario.find_archived("events", &["--all-versions"]).len(), 20);
        let (from, to) =
            (days_ago(101).try_to_rfc3339_string().unwrap(), days_ago(99).try_to_rfc3339_string().unwrap());
        assert_eq!(scenario.find_archived("events", &["--from", &from, "--to", &to]), []);
        assert_eq!(scenario.find_archived("events", &["--where", r#"{"owner": "alpha"}"#]), []);
        restore(&scenario, &[]).expect_success();
        assert_same_documents(&scenario.documents("back"), &edited);
    }
}

fn with_a_second_archive() -> Scenario {
    let mut scenario = Scenario::new();
    let folder = scenario.folder().join("warm");
    fs::create_dir(&folder).unwrap();
    scenario.archive_settings += &format!("\n[archives.warm]\nurl = '{}'", folder.display());
    scenario
}

#[test]
fn a_version_in_another_archive_replaces_it() {
    let scenario = with_a_second_archive();
    let edited = slid(&scenario, 40, "delete = true\narchive = 'warm'");
    assert_same_documents(&found(&scenario), &edited);
    assert_eq!(scenario.find_archived("events", &["--archive", "cold"]), []);
    restore(&scenario, &[]).expect_success();
    assert_same_documents(&scenario.documents("back"), &edited);

    fs::rename(scenario.folder().join("warm"), scenario.folder().join("away")).unwrap();
    scenario.run_on("events", &["archive", "find", "--archive", "cold"]).expect_code(3).expect_stderr("warm");
}

/// The first is deleted straight after its export, or after an earlier one.
fn reused(scenario: &Scenario, is_exported_early: bool, second: Document) -> Vec<RawDocumentBuf> {
    let first = scenario.seed("events", [with_owner(1, 100, "alpha")]).remove(0);
    if is_exported_early {
        scenario.manage("events", "");
        scenario.run_once().expect_success();
    }
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    scenario.insert("events", [second.clone()]);
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    vec![first, raw(&second)]
}

#[test]
fn an_id_that_is_used_again_after_its_deletion_makes_a_second_document() {
    for is_exported_early in [false, true] {
        for second in [with_owner(1, 200, "beta"), with_owner(1, 40, "beta")] {
            let scenario = Scenario::new();
            let both = reused(&scenario, is_exported_early, second);
            assert_same_documents(&found(&scenario), &both);
            assert_eq!(restore(&scenario, &[]).expect_code(3).json()["collisions"]["count"], json!(1));
            assert_same_documents(&scenario.documents("back"), &both[1..]);
        }
    }
}

#[test]
fn a_document_that_a_deletion_left_behind_can_still_be_edited() {
    for scenario in [Scenario::new(), Scenario::on(standalone())] {
        let seeded = scenario.seed("events", (0..4).map(|id| with_owner(id, 100, "alpha")));
        scenario.manage("events", "delete = true\nmax_per_cycle = 2");
        scenario.run_once().expect_success();
        let left: Vec<i32> = scenario.documents("events").iter().map(|one| one.get_i32("_id").unwrap()).collect();
        left.iter().for_each(|id| scenario.edit("events", *id, doc! { "at": days_ago(40) }));
        let mut expected = scenario.documents("events");
        expected.extend(seeded.into_iter().filter(|one| !left.contains(&one.get_i32("_id").unwrap())));
        scenario.run_once().expect_success();
        assert_same_documents(&found(&scenario), &expected);
    }
}

#[test]
fn a_deletion_that_was_cut_off_does_not_pass_for_done() {
    let server = faulty();
    let scenario = Scenario::on(&*server);
    scenario.seed("events", (0..4).map(|id| with_owner(id, 100, "alpha")));
    scenario.manage("events", "delete = true");
    FailPoint::time_out(&server, &scenario.namespace("events"), "delete");
    scenario.run_once().expect_code(3);
    server.admin(doc! { "configureFailPoint": "failCommand", "mode": "off" });
    assert_eq!((scenario.count("events"), found(&scenario).len()), (4, 4));

    (0..4).for_each(|id| scenario.edit("events", id, doc! { "at": days_ago(40) }));
    let edited = scenario.documents("events");
    scenario.run_once().expect_success();
    assert_same_documents(&found(&scenario), &edited);
}

#[test]
fn under_ttl_a_sliding_time_and_an_id_that_is_used_again_are_told_apart() {
    let scenario = Scenario::on(ttl_replica_set());
    let expiring = |id: i32, seconds: i64| doc! { "_id": id, "at": seconds_ago(DAY - seconds) };
    scenario.create_ttl_index("events", DAY);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '1d'\nexport_after = '1h'\nbrake = false"));
    scenario.run_once().expect_success();
    let taken = expiring(1, 8);
    scenario.insert("events", [taken.clone(), expiring(2, 8)]);
    scenario.run_once().expect_success();
    assert_eq!(found(&scenario).len(), 2);
    scenario.edit("events", 2, doc! { "at": seconds_ago(7200) });
    wait_until("TTL has removed the first", || scenario.count("events") == 1);
    scenario.insert("events", [doc! { "_id": 1, "at": seconds_ago(7200) }]);

    scenario.run_once().expect_success();
    assert_same_documents(&found(&scenario), &[scenario.documents("events"), vec![raw(&taken)]].concat());
}

fn erase(scenario: &Scenario, owner: &str, arguments: &[&str]) -> Output {
    let filter = json!({ "owner": owner }).to_string();
    scenario
        .run_on("events", &[&["archive", "erase", "--yes", "--format", "json", "--where", &filter], arguments].concat())
}

#[test]
fn an_erase_takes_the_versions_of_other_times_and_archives() {
    for (owner, keys) in [("alpha", "delete = true"), ("beta", "delete = true\narchive = 'warm'")] {
        let scenario = with_a_second_archive();
        slid(&scenario, 40, keys);
        assert_eq!(erase(&scenario, owner, &[]).expect_success().json()["documents"], 20);
        assert_eq!(scenario.find_archived("events", &["--all-versions"]), []);
    }
}

#[test]
fn an_erase_in_one_archive_leads_the_next_to_the_versions_in_another() {
    let scenario = with_a_second_archive();
    slid(&scenario, 40, "delete = true\narchive = 'warm'");
    erase(&scenario, "alpha", &["--archive", "cold"]).expect_code(3).expect_stdout("10 copies");
    assert_eq!(erase(&scenario, "alpha", &[]).expect_success().json()["documents"], 10);
}

#[test]
fn an_erase_leaves_another_document_that_had_the_same_id() {
    for is_exported_early in [false, true] {
        let scenario = Scenario::new();
        let both = reused(&scenario, is_exported_early, with_owner(1, 40, "beta"));
        assert_eq!(erase(&scenario, "beta", &[]).expect_success().json()["documents"], 1);
        assert_same_documents(&found(&scenario), &both[..1]);
    }
}

#[test]
fn where_version_1_cannot_tell_restore_takes_the_later_export_and_erase_names_the_other() {
    let scenario = Scenario::new();
    let edited = slid(&scenario, 200, "delete = true");
    for file in scenario.archive().data_files() {
        reseal(&Archive::manifest_path(&file), json!({ "format_version": 1, "written_for": null, "ids": null }));
    }
    assert_eq!(found(&scenario).len(), 20);
    restore(&scenario, &[]).expect_code(3);
    assert_same_documents(&scenario.documents("back"), &edited);
    let report = erase(&scenario, "beta", &[]).expect_code(3).json();
    let problem = report["problems"][0]["problem"].as_str().unwrap();
    assert!(report["documents"] == 10 && problem.starts_with("10 copies stay") && problem.contains("$in"), "{report}");
    assert_eq!(found(&scenario).len(), 10);
    erase(&scenario, "beta", &[]).expect_code(3).expect_stdout("10 copies stay");
    erase(&scenario, "alpha", &[]).expect_success();
    erase(&scenario, "beta", &[]).expect_success();
}

#[test]
fn a_replaced_version_does_not_come_back_when_its_successor_is_pruned() {
    let scenario = Scenario::new();
    slid(&scenario, 200, "delete = true\narchive_retain = '150d'");
    scenario.run(&["archive", "prune", "--yes"]).expect_success();
    assert_eq!((found(&scenario).len(), scenario.find_archived("events", &["--all-versions"]).len()), (0, 10));
}

#[test]
fn an_edit_of_the_time_that_is_undone_is_exported_again() {
    for keys in ["", "delete = true"] {
        let scenario = Scenario::new();
        let first = with_owner(1, 100, "alpha");
        let seeded = scenario.seed("events", [first.clone(), with_owner(2, 100, "alpha")]);
        scenario.manage("events", "");
        scenario.run_once().expect_success();
        scenario.edit("events", 1, doc! { "at": days_ago(40) });
        scenario.run_once().expect_success();
        scenario.edit("events", 1, doc! { "at": first.get("at") });
        scenario.manage("events", keys);
        for _ in 0..2 {
            scenario.run_once().expect_success();
        }
        assert_same_documents(&found(&scenario), &seeded);
        assert_eq!(scenario.find_archived("events", &["--all-versions"]).len(), 4);
    }
}

#[test]
fn an_id_that_the_application_was_seen_to_delete_makes_a_second_document() {
    let scenario = Scenario::new();
    let first = scenario.seed("events", [with_owner(1, 100, "alpha")]);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario.collection("events").delete_many(doc! {}).run().unwrap();
    scenario.run_once().expect_success();
    let second = scenario.seed("events", [with_owner(1, 40, "beta")]);
    scenario.run_once().expect_success();
    assert_same_documents(&found(&scenario), &[first, second].concat());
}

#[test]
fn the_applications_delete_is_seen_after_an_edit_and_while_deletion_waits() {
    for is_paused in [false, true] {
        let scenario = Scenario::new();
        let first = scenario.seed("events", [with_owner(1, if is_paused { 35 } else { 5 }, "alpha")]);
        scenario.manage("events", "delete = true\nexport_after = '1d'");
        if is_paused {
            scenario.run(&["pause"]).expect_success();
        }
        scenario.run_once().expect_success();
        if !is_paused {
            scenario.edit("events", 1, doc! { "at": days_ago(0) });
            scenario.run_once().expect_success();
        }
        scenario.collection("events").delete_many(doc! {}).run().unwrap();
        scenario.run_once().expect_success();
        scenario.run(&["resume"]);
        let second = scenario.seed("events", [with_owner(1, 31, "beta")]);
        scenario.run_once().expect_success();
        assert_same_documents(&found(&scenario), &[first, second.clone()].concat());
        erase(&scenario, "alpha", &[]).expect_success();
        assert_same_documents(&found(&scenario), &second);
    }
}

#[test]
fn a_version_in_another_archive_stays_replaced_when_its_successor_is_pruned() {
    let scenario = with_a_second_archive();
    slid(&scenario, 200, "delete = true\narchive = 'warm'\narchive_retain = '150d'");
    scenario.run(&["archive", "prune", "--yes"]).expect_success();
    assert_eq!((found(&scenario).len(), scenario.find_archived("events", &["--all-versions"]).len()), (0, 10));
}

#[test]
fn an_edit_under_a_new_name_replaces_the_version_under_the_old_one() {
    let scenario = Scenario::new();
    let seeded = scenario.seed("events", (0..2).map(|id| with_owner(id, 100, "alpha")));
    scenario.manage("*", "");
    scenario.run_once().expect_success();
    scenario.rename("events", "renamed");
    scenario.edit("renamed", 1, doc! { "owner": "beta" });
    scenario.run_once().expect_success();
    assert_same_documents(&found(&scenario), &seeded[..1]);
}

/// Exports a document, has `elsewhere` export an edit of it, undoes the edit, and deletes once `back` allows that.
fn assert_undone_edit_is_newest(scenario: &Scenario, elsewhere: impl Fn(), back: impl Fn()) {
    let first = with_owner(1, 100, "alpha");
    let seeded = scenario.seed("events", [first.clone()]);
    scenario.run_once().expect_success();
    elsewhere();
    scenario.collection("events").replace_one(doc! {}, first).run().unwrap();
    back();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&found(scenario), &seeded);
}

fn edits() -> [Document; 2] {
    [doc! { "owner": "beta" }, doc! { "at": days_ago(200) }]
}

#[test]
fn an_edit_that_was_archived_under_another_name_and_undone_is_not_the_newest() {
    for edit in edits() {
        let scenario = Scenario::new();
        scenario.manage("*", "");
        let elsewhere = || {
            scenario.rename("events", "renamed");
            scenario.edit("renamed", 1, edit.clone());
            scenario.run_once().expect_success();
            scenario.rename("renamed", "events");
        };
        assert_undone_edit_is_newest(&scenario, elsewhere, || scenario.manage("*", "delete = true"));
        assert_eq!(scenario.find_archived("renamed", &[]), []);
    }
}

#[test]
fn an_edit_that_went_to_another_archive_and_was_undone_is_not_the_newest() {
    // An earlier release kept no record of when it wrote where.
    for (edit, keys, is_recorded) in itertools::iproduct!(edits(), ["", "name = 'other'"], [true, false]) {
        let scenario = with_a_second_archive();
        scenario.manage("events", "");
        let elsewhere = || {
            scenario.edit("events", 1, edit.clone());
            scenario.manage("events", &format!("archive = 'warm'\n{keys}"));
            scenario.run_once().expect_success();
            if !is_recorded {
                scenario.control.collection::<Document>("export_spans").drop().run().unwrap();
            }
        };
        assert_undone_edit_is_newest(&scenario, elsewhere, || scenario.manage("events", "delete = true"));
    }
}

fn manage_by_owner(scenario: &Scenario, keys: &str) {
    let policy = |owner: &str, archive: &str| {
        let own = format!("name = '{owner}'\nfilter = '{{\"owner\": \"{owner}\"}}'\narchive = '{archive}'");
        scenario.managed_policy("events", &format!("{own}\n{keys}"))
    };
    scenario.write_policies(&(policy("alpha", "cold") + &policy("beta", "warm")));
}

/// Three documents are exported to `cold`. One is edited so that it goes to `warm`, and is then edited back.
fn after_a_visit_to_another_policy() -> (Scenario, Vec<RawDocumentBuf>) {
    let scenario = with_a_second_archive();
    let seeded = scenario.seed("events", (0..3).map(|id| with_owner(id, 100, "alpha")));
    manage_by_owner(&scenario, "");
    scenario.run_once().expect_success();
    scenario.edit("events", 1, doc! { "owner": "beta" });
    scenario.run_once().expect_success();
    scenario.edit("events", 1, doc! { "owner": "alpha" });
    (scenario, seeded)
}

/// Runs once, with an empty mount point in place of `warm`.
fn run_without_warm(scenario: &Scenario) {
    let (warm, away) = (scenario.folder().join("warm"), scenario.folder().join("away"));
    fs::rename(&warm, &away).unwrap();
    fs::create_dir(&warm).unwrap();
    scenario.run_once();
    fs::remove_dir_all(&warm).unwrap();
    fs::rename(&away, &warm).unwrap();
}

#[test]
fn a_document_that_visited_another_policys_archive_is_exported_again_and_no_other_is() {
    let (scenario, seeded) = after_a_visit_to_another_policy();
    run_without_warm(&scenario);
    for _ in 0..2 {
        scenario.run_once().expect_success();
        assert_same_documents(&found(&scenario), &seeded);
        assert_eq!(scenario.find_archived("events", &["--all-versions"]).len(), 5);
    }
}

#[test]
fn its_delete_does_not_rely_on_what_the_other_archive_shows() {
    let (scenario, seeded) = after_a_visit_to_another_policy();
    manage_by_owner(&scenario, "delete = true");
    run_without_warm(&scenario);
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&found(&scenario), &seeded);
}

#[test]
fn the_applications_delete_and_insert_between_two_runs_make_a_second_document() {
    for keys in ["", "delete = true"] {
        let scenario = Scenario::new();
        let first = scenario.seed("events", [with_owner(1, 100, "alpha")]);
        scenario.manage("events", "");
        scenario.run_once().expect_success();
        scenario.collection("events").delete_many(doc! {}).run().unwrap();
        let second = scenario.seed("events", [with_owner(1, 40, "beta")]);
        scenario.manage("events", keys);
        scenario.run_once().expect_success();
        assert_same_documents(&found(&scenario), &[first, second.clone()].concat());
        erase(&scenario, "alpha", &[]).expect_success();
        assert_same_documents(&found(&scenario), &second);
    }
}

#[test]
fn an_edit_of_the_shard_key_makes_a_version() {
    let cluster = two_shards();
    let scenario = cluster.scenario();
    cluster.split(&scenario, "events", "k", 0);
    scenario.seed("events", (0..2).map(|id| doc! { "_id": id, "at": days_ago(40), "k": -1, "owner": "alpha" }));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    // The first stays on its shard.
    for (id, key) in [(0, -2), (1, 1)] {
        let edit = doc! { "$set": { "k": key, "owner": "beta" } };
        scenario.collection("events").update_one(doc! { "_id": id, "k": -1 }, edit).run().unwrap();
    }
    let edited = scenario.documents("events");
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_same_documents(&found(&scenario), &edited);
    assert_eq!(erase(&scenario, "beta", &[]).expect_success().json()["documents"], 4);
}

#[test]
fn an_undone_edit_is_exported_again_though_no_run_saw_the_first_copy_change() {
    let scenario = Scenario::new();
    let first = with_owner(1, 100, "alpha");
    let seeded = scenario.seed("events", [first.clone()]);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    scenario.edit("events", 1, doc! { "at": days_ago(40) });
    scenario.run_once().expect_success();
    fs::remove_dir_all(scenario.archive_of("events").root().join("_departures")).unwrap();
    scenario.edit("events", 1, doc! { "at": first.get("at") });
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_same_documents(&found(&scenario), &seeded);
}

#[test]
fn a_delete_and_an_insert_in_one_transaction_make_a_second_document() {
    let scenario = Scenario::new();
    let first = scenario.seed("events", [with_owner(1, 100, "alpha")]);
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let (mut session, events) = (scenario.client.start_session().run().unwrap(), scenario.collection("events"));
    session.start_transaction().run().unwrap();
    events.delete_many(doc! {}).session(&mut session).run().unwrap();
    events.insert_one(with_owner(1, 40, "beta")).session(&mut session).run().unwrap();
    session.commit_transaction().run().unwrap();
    scenario.run_once().expect_success();
    assert_same_documents(&found(&scenario), &[first, scenario.documents("events")].concat());
}
