//! Families in the archive: restore, prune and erase.

use std::fs;

use super::*;

fn copies(scenario: &Scenario) -> Contents {
    MEMBERS.map(|name| scenario.archive_of(name).documents())
}

fn erase(scenario: &Scenario, collection: &str, query: &str) -> Output {
    scenario.run_on(collection, &["archive", "erase", "--where", query, "--yes", "--format", "json"])
}

#[test]
fn a_restore_needs_no_policy_and_says_what_the_archive_lacks() {
    let (scenario, into) = (Scenario::new(), Scenario::new());
    seed_orders(&scenario, 0..2, 100);
    seed_orders(&scenario, 2..4, 40);
    let older = families(&scenario, &[0, 1]);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    let own = ["archive", "restore", "--into-database", scenario.database.name()];
    scenario.run_on("orders", &own).expect_code(3).expect_stderr("would remove the documents again");
    scenario.write_policies("");
    let alone = ["archive", "restore", "--into", &scenario.namespace("back")];
    scenario.run_on("orders", &alone).expect_success().expect_stdout("--into-database");

    let before = days_ago(70).try_to_rfc3339_string().unwrap();
    assert_same_documents(&scenario.find_archived("notes", &["--to", &before]), &older[2]);
    let preview = restore(&scenario, &into, "orders", &["--to", &before, "--dry-run"]).expect_success().json();
    assert_eq!((preview["children"].as_array().unwrap().len(), into.count("items")), (4, 0));
    restore(&scenario, &into, "orders", &["--to", &before]).expect_success();
    assert_same_families(&live(&into), &older);

    fs::remove_dir_all(scenario.archive_of("invoices.chunks").root()).unwrap();
    fs::remove_dir_all(scenario.archive().root().join("_batch.index")).unwrap();
    assert_eq!(restore(&scenario, &into, "orders", &[]).expect_code(3).json()["incomplete_files"], 4);
}

#[test]
fn a_family_comes_back_from_parquet() {
    let (mut scenario, into) = (Scenario::new(), Scenario::new());
    scenario.archive_settings += "\nformat = 'parquet'";
    seed_orders(&scenario, 0..3, 40);
    let all = live(&scenario);
    manage_orders(&scenario, "columns = { payload = 'string' }");
    scenario.run_once().expect_success();
    restore(&scenario, &into, "orders", &[]).expect_success();
    assert_same_families(&live(&into), &all);
    assert_sound(&scenario);
}

#[test]
fn an_erase_takes_the_children_but_those_that_another_parent_has() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..4, 40);
    scenario.edit("orders", 3, doc! { "invoice": [3, 1] });
    let (others, shared) = (families(&scenario, &[0, 3]), families(&scenario, &[1]));
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    let all = copies(&scenario);
    let subject = "{_id: {$in: [1, 2]}}";
    scenario
        .run_on("orders", &["archive", "erase", "--where", subject])
        .expect_stdout("Would erase 4 copies of their children");
    assert_same_families(&copies(&scenario), &all);

    let erased = erase(&scenario, "orders", subject).expect_success().json();
    let files = erased["children"]
        .as_array()
        .unwrap()
        .iter()
        .find(|child| child["collection"] == *scenario.namespace(MEMBERS[3]));
    assert_eq!(files.map(|files| (&files["documents"], &files["shared"])), Some((&1.into(), &1.into())));
    let mut expected = others;
    (3..5).for_each(|member| expected[member].extend(shared[member].clone()));
    assert_same_families(&copies(&scenario), &expected);
    assert_sound(&scenario);

    erase(&scenario, "invoices.files", "{_id: 0}").expect_success();
    assert_eq!(counts(&copies(&scenario))[..4], [2, 4, 2, 2]);
    assert!(copies(&scenario)[4].iter().all(|chunk| chunk.get_i32("files_id").unwrap() != 0));
}

#[test]
fn a_hold_on_any_archived_member_keeps_its_family_from_an_erase() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..3, 40);
    // One time for all, so that only their keys tell the families apart.
    scenario.collection("orders").update_many(doc! {}, doc! { "$set": { "at": days_ago(40) } }).run().unwrap();
    let held = families(&scenario, &[0, 1]);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    scenario.hold("note", "notes", "{_id: 1}").expect_success();
    scenario.hold("order", "orders", "{_id: 0}").expect_success();
    for (collection, query, hold) in [("invoices.files", "{_id: 1}", "note"), ("notes", "{_id: 0}", "order")] {
        assert_eq!(erase(&scenario, collection, query).expect_code(3).json()["holds"][0], hold);
    }
    assert_eq!(erase(&scenario, "orders", "{_id: {$gte: 0}}").expect_code(3).json()["held"], 2);
    assert_same_families(&copies(&scenario), &held);

    ["note", "order"].iter().for_each(|name| drop(scenario.release_hold(name).expect_success()));
    erase(&scenario, "orders", "{_id: {$gte: 0}}").expect_success();
    assert_eq!(counts(&copies(&scenario)), [0; 5]);
}

#[test]
fn a_parent_is_not_erased_while_it_is_the_only_way_to_a_damaged_child() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..2, 40);
    let other = families(&scenario, &[1]);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    let file = scenario.archive_of("notes").data_files().remove(0);
    let sound = fs::read(&file).unwrap();
    Archive::damage(&file);
    erase(&scenario, "orders", "{_id: 0}").expect_code(3);
    assert_eq!(["orders", "items"].map(|name| scenario.archive_of(name).documents().len()), [2, 4]);
    fs::write(file, sound).unwrap();
    erase(&scenario, "orders", "{_id: 0}").expect_success();
    assert_same_families(&copies(&scenario), &other);
    let removals = scenario.report(&["archive", "evidence"]).expect_success().json()["removals"].take();
    assert!(removals.as_array().unwrap().iter().all(|removal| removal["finished"] == true), "{removals}");
}

#[test]
fn a_prune_takes_whole_families_and_a_hold_on_any_member_keeps_all_of_one() {
    let scenario = Scenario::new();
    for (order, days) in (0..).zip([400, 300, 200, 40]) {
        seed_orders(&scenario, order..order + 1, days);
    }
    let (kept, young) = (families(&scenario, &[0, 1, 3]), families(&scenario, &[3]));
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    scenario.hold("order", "orders", "{_id: 0}").expect_success();
    scenario.hold("chunk", "invoices.chunks", "{files_id: 1}").expect_success();
    manage_orders(&scenario, "archive_retain = '100d'");
    let preview = scenario.run_on("orders", &["archive", "prune", "--format", "json"]).expect_success().json();
    let batches: Vec<&Value> = preview["collections"].as_array().unwrap().iter().map(|one| &one["batches"]).collect();
    assert_eq!(batches, [&Value::from(1); 5]);
    scenario.run_on("items", &["archive", "prune", "--yes"]).expect_success().expect_stdout("their parents");
    assert_eq!(counts(&copies(&scenario))[..3], [4, 8, 4]);
    scenario.run(&["archive", "prune", "--yes"]).expect_success();
    assert_same_families(&copies(&scenario), &kept);

    ["order", "chunk"].iter().for_each(|name| drop(scenario.release_hold(name).expect_success()));
    scenario.run_once();
    assert_same_families(&copies(&scenario), &kept);
    scenario.approve();
    scenario.run_once().expect_success();
    assert_same_families(&copies(&scenario), &young);
    assert_sound(&scenario);
}

#[test]
fn a_childs_folder_that_has_vanished_stops_the_family_until_it_is_approved() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..1, 40);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    fs::remove_dir_all(scenario.archive_of("notes").root()).unwrap();
    seed_orders(&scenario, 1..2, 40);
    scenario.run_once().expect_code(3).expect_stderr("no longer has the folder");
    scenario.expect_blocker("orders", "no longer has the folder");
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("orders"), 0);
    scenario.expect_blocker("orders", "for its children in");
}

#[test]
fn children_come_back_with_parents_that_were_exported_before_they_had_any() {
    let (scenario, into) = (Scenario::new(), Scenario::new());
    seed_orders(&scenario, 0..3, 40);
    let all = live(&scenario);
    scenario.manage("orders", "");
    scenario.run_once().expect_success();
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    restore(&scenario, &into, "orders", &[]).expect_success();
    assert_same_families(&live(&into), &all);

    erase(&scenario, "invoices.files", "{_id: 1}").expect_success();
    restore(&scenario, &into, "orders", &[]).expect_stdout("lacks 1 of the documents");
}

#[test]
fn a_file_that_was_replaced_under_its_id_comes_back_as_the_last_one() {
    let (scenario, into) = (Scenario::new(), Scenario::new());
    seed_orders(&scenario, 30..31, 40);
    scenario.manage("orders", &children(&scenario));
    scenario.run_once().expect_success();
    bucket(&scenario.database, "invoices").delete(30.into()).run().unwrap();
    upload(&scenario, "invoices", 30, &[7; 250], 200);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    restore(&scenario, &into, "orders", &[]).expect_success();
    assert_eq!((download(&into.database, "invoices", 30), into.count("invoices.chunks")), (vec![7; 250], 2));
}

#[test]
fn an_erase_waits_for_a_late_child_and_a_held_one_keeps_its_family() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..1, 40);
    manage_items(&scenario, "field = 'order'");
    scenario.run_once().expect_success();
    scenario.insert("items", [doc! { "_id": 5, "order": 0 }]);
    erase(&scenario, "orders", "{_id: 0}").expect_code(3).expect_stderr("live in MongoDB");

    scenario.hold("case", "items", "{_id: 5}").expect_success();
    scenario.run_once().expect_success();
    let forced = scenario.run_on("orders", &["archive", "erase", "--where", "{_id: 0}", "--yes", "--force"]);
    forced.expect_code(3).expect_stdout("\"case\"");
    assert_eq!((ids(&scenario, "items"), counts(&copies(&scenario))), (vec![5], [1, 3, 0, 0, 0]));
}

#[test]
fn an_erase_counts_the_children_that_the_application_left_live() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..2, 40);
    scenario.manage("orders", &children(&scenario));
    scenario.run_once().expect_success();
    scenario.collection("orders").delete_one(doc! { "_id": 1 }).run().unwrap();
    let erased = erase(&scenario, "orders", "{_id: 1}").expect_success().json();
    let items =
        erased["children"].as_array().unwrap().iter().find(|one| one["collection"] == *scenario.namespace("items"));
    assert_eq!(items.unwrap()["live"], 2);
}
