//! The application, an operator or a crash comes between the steps of a family's deletion.

use std::time::Duration;

use super::*;

const DELAY: Duration = Duration::from_secs(3);

macro_rules! on_private_servers {
    ($($test:ident),+ $(,)?) => {
        mod on_replica_set {
            $(#[test] fn $test() { super::$test(&super::ServerBuilder::replica_set().test_commands().start()) })+
        }
        mod on_standalone {
            $(#[test] fn $test() { super::$test(&super::ServerBuilder::standalone().test_commands().start()) })+
        }
    };
}

on_private_servers!(
    children_that_change_after_their_export_are_archived_before_they_go,
    a_hold_on_a_child_stops_a_delete_that_is_on_its_way,
);

/// Runs once, and calls `meanwhile` when the first delete has verified its batches and is about to read them again.
fn before_the_delete(server: &Server, scenario: &Scenario, meanwhile: impl FnOnce()) -> Output {
    // A child's folder is bound to it before the pass, and its first export is recorded when that is staged.
    let exports = format!("{}.exports", scenario.control.name());
    let held = FailPoint::delay_once(server, &exports, &["update"], DELAY);
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();
    meanwhile();
    run.wait()
}

fn children_that_change_after_their_export_are_archived_before_they_go(server: &Server) {
    let scenario = Scenario::on(server);
    seed_orders(&scenario, 0..6, 40);
    manage_orders(&scenario, "");
    scenario.hold_ahead("case", "items", "{disputed: true}").expect_success();
    let mut expected = None;
    let run = before_the_delete(server, &scenario, || {
        scenario.edit("notes", 1, doc! { "text": "edited" });
        scenario.insert("items", [doc! { "_id": 25, "order": 2 }]);
        scenario.edit("items", 31, doc! { "disputed": true });
        scenario.edit("orders", 4, doc! { "at": days_ago(1) });
        expected = Some([families(&scenario, &[3, 4]), families(&scenario, &[0, 1, 2, 5])]);
    });
    run.expect_success();
    let [kept, gone] = expected.unwrap();
    assert_same_families(&live(&scenario), &kept);
    archived(&scenario).iter().zip(&gone).for_each(|(copies, gone)| assert_none_lost(copies, gone));

    // Once more at the last moment, where a transaction's snapshot cannot see a new child.
    scenario.edit("orders", 4, doc! { "at": days_ago(40) });
    let held = FailPoint::delay_once(server, &format!("{}.intents", scenario.control.name()), &["insert"], DELAY);
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();
    scenario.insert("items", [doc! { "_id": 45, "order": 4 }]);
    scenario.insert("notes", [doc! { "_id": 45, "item": 45 }]);
    let late = ["items", "notes"].map(|name| scenario.matching(name, doc! { "_id": 45 }));
    run.wait().expect_success();
    assert_same_families(&live(&scenario), &families(&scenario, &[3]));
    assert_eq!((ids(&scenario, "items"), ids(&scenario, "notes")), (vec![30, 31], vec![3]));
    ["items", "notes"]
        .iter()
        .zip(&late)
        .for_each(|(name, late)| assert_none_lost(&scenario.find_archived(name, &[]), late));
    assert_eq!(scenario.find_archived("invoices.files", &[]).len(), 6);
}

fn a_hold_on_a_child_stops_a_delete_that_is_on_its_way(server: &Server) {
    let scenario = Scenario::on(server);
    seed_orders(&scenario, 0..4, 40);
    let held = families(&scenario, &[2]);
    manage_orders(&scenario, "");
    let exports = format!("{}.exports", scenario.control.name());
    let paused = FailPoint::delay_once(server, &exports, &["update"], DELAY);
    let mut run = scenario.spawn(&["run", "--once"]);
    paused.wait_until_entered();
    run.signal(Signal::SIGSTOP);
    scenario.hold("case", "notes", "{_id: 2}").expect_success();
    run.signal(Signal::SIGCONT);
    run.wait().expect_success();
    assert_same_families(&live(&scenario), &held);
}

#[test]
fn a_family_that_fits_goes_in_one_transaction() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let scenario = Scenario::on(&server);
    seed_orders(&scenario, 0..3, 40);
    let all = live(&scenario);
    manage_orders(&scenario, "");
    FailPoint::time_out(&server, &scenario.namespace("notes"), "delete");
    scenario.run_once().expect_code(3);
    assert_same_families(&live(&scenario), &all);
}

#[test]
fn what_a_killed_run_leaves_is_no_half_file_and_the_next_run_finishes_it() {
    let server = ServerBuilder::standalone().test_commands().start();
    let mut scenario = Scenario::on(&server);
    scenario.set_daemon("lease", "2s");
    seed_orders(&scenario, 0..3, 40);
    let all = live(&scenario);
    manage_orders(&scenario, "");
    let held = FailPoint::delay(&server, &scenario.namespace("invoices.chunks"), &["delete"], DELAY);
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();
    run.signal(Signal::SIGKILL);
    assert_eq!((scenario.count("orders"), scenario.count("invoices.files")), (0, 0));
    held.release();

    scenario.manage("orders", &format!("name = 'renamed'\ndelete = true\n{}", children(&scenario)));
    scenario.run_once().expect_success();
    assert_eq!(counts(&live(&scenario)), [0; 5]);
    assert_same_families(&archived(&scenario), &all);
}

#[test]
fn children_that_are_left_are_reported_and_never_taken_for_those_of_a_new_collection() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.seed("orders", aged_documents(0..2, 40));
    scenario.insert("items", [doc! { "_id": 0, "order": 0 }, doc! { "_id": 1, "order": 1 }]);
    manage_items(&scenario, "field = 'order'");
    // The intent is written, and the parents stay.
    let held = FailPoint::delay_once(&server, &format!("{}.intents", scenario.control.name()), &["insert"], DELAY);
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();
    run.signal(Signal::SIGKILL);
    let intents = scenario.control.collection::<Document>("intents");
    let mut intent = wait_for("the intent is written", || intents.find_one_and_delete(doc! {}).run().unwrap());
    intent.insert("_id", bson::oid::ObjectId::from_parts(1_700_000_000, [0; 5], [0; 3]));
    intents.insert_one(intent).run().unwrap();
    assert!(scenario.has_finding("orders", "children-left"));

    scenario.collection("orders").drop().run().unwrap();
    scenario.seed("orders", aged_documents(5..6, 1));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("items"), 2);
    mongosh(&server.uri(), scenario.finding("orders", "children-left").unwrap()["fix"].as_str().unwrap());
    assert!(!scenario.has_finding("orders", "children-left"));
}
