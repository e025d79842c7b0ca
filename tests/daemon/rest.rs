//! What a daemon does while nothing is due, and what wakes it.

use bson::Document;

use crate::support::*;

/// Its slow rounds come no sooner than any test ends. It does not yield to the other tests, since these count cycles.
fn start(scenario: &mut Scenario, keys: &str) -> Daemon {
    scenario.set_daemon("interval", "200ms");
    scenario.set_daemon("pace", "full");
    scenario.manage("events", &format!("delete = true\nbatch_age = '1h'\n{keys}"));
    let daemon = scenario.start_daemon();
    wait_for_cycles(scenario, &daemon, 3);
    daemon
}

fn wait_for_cycles(scenario: &Scenario, daemon: &Daemon, count: usize) {
    let times = || {
        let worked = daemon.metric("retentiond_last_success_timestamp_seconds", &scenario.labels("events"));
        [worked, daemon.metric("retentiond_last_audit_timestamp_seconds", &[])].map(Option::unwrap_or_default)
    };
    for _ in 0..count {
        let before = times();
        wait_until("a cycle has passed", || times().iter().zip(before).all(|(now, before)| *now > before));
    }
}

fn control_database(scenario: &Scenario) -> Document {
    scenario.control.run_command(doc! { "dbHash": 1 }).run().unwrap().get_document("collections").unwrap().clone()
}

#[test]
fn an_idle_collection_takes_no_lease_and_writes_nothing_until_a_document_is_due() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..10, 1));
    let daemon = start(&mut scenario, "");
    let before = control_database(&scenario);
    wait_for_cycles(&scenario, &daemon, 3);
    assert_eq!(control_database(&scenario), before);
    scenario.insert("events", aged_documents(10..15, 40));
    wait_until("the old ones are gone", || scenario.count("events") == 10);
    assert_eq!(scenario.archive().documents().len(), 5);
}

#[test]
fn a_released_hold_and_a_dropped_index_each_end_a_rest() {
    // Under a hold, any new collection on the server ends a rest too.
    let server = ServerBuilder::replica_set().start();
    let mut scenario = Scenario::on(&server);
    scenario.seed("events", aged_documents(0..10, 40));
    scenario.manage("events", "delete = true");
    scenario.hold("case", "events", "{}").expect_success();
    let daemon = start(&mut scenario, "");
    let lease = scenario.lease("events");
    wait_for_cycles(&scenario, &daemon, 2);
    assert_eq!((scenario.lease("events"), scenario.count("events")), (lease, 10));
    scenario.release_hold("case").expect_success();
    wait_until("what was held is gone", || scenario.count("events") == 0);
    wait_for_cycles(&scenario, &daemon, 2);
    scenario.execute(doc! { "dropIndexes": "events", "index": "*" });
    daemon.wait_for_metric("retentiond_work_failing", &scenario.labels("events"), 1.0);
}

#[test]
fn a_reference_that_ends_wakes_its_collection() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..2, 40));
    scenario.create_index("notes", doc! { "event": 1 }, doc! {});
    scenario.insert("notes", (0..2).map(|id| doc! { "_id": id, "event": id }));
    let keys = format!("keep_if_referenced = [{{ collection = '{}', field = 'event' }}]", scenario.namespace("notes"));
    let daemon = start(&mut scenario, &keys);
    let lease = scenario.lease("events");
    wait_for_cycles(&scenario, &daemon, 2);
    assert_eq!(scenario.lease("events"), lease);
    scenario.edit("notes", 0, doc! { "event": 1 });
    wait_until("the document without a reference is gone", || scenario.count("events") == 1);
}

#[test]
fn old_documents_that_a_filter_keeps_are_read_a_stretch_at_a_time_and_none_is_forgotten() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..12_000, 40));
    let daemon = start(&mut scenario, r#"filter = '{"closed": true}'"#);
    scenario.execute(doc! { "profile": 2 });
    wait_for_cycles(&scenario, &daemon, 3);
    scenario.execute(doc! { "profile": 0 });
    let profile = scenario.collection("system.profile").find(doc! { "appName": "retentiond" }).run().unwrap();
    let examined = profile.map(|operation| operation.unwrap().get_i32("docsExamined").unwrap_or(0)).max();
    assert!((Some(500)..Some(1500)).contains(&examined), "{examined:?}");

    // Enough to be worth a batch at once, behind the documents that stay.
    let mut import = aged_documents(12_000..18_000, 39);
    import.iter_mut().for_each(|document| _ = document.insert("closed", true));
    scenario.edit("events", 5500, doc! { "closed": true });
    scenario.insert("events", import);
    wait_until("all that is closed is gone", || scenario.count("events") == 11_999);

    // Each round finds its share, though a batch has just been written.
    for (id, left) in [(11_500, 11_998), (500, 11_997)] {
        wait_for_cycles(&scenario, &daemon, 15);
        scenario.edit("events", id, doc! { "closed": true });
        wait_until("the edited document is gone", || scenario.count("events") == left);
    }
}

#[test]
fn a_backlog_behind_a_filter_drains_under_a_budget_beside_new_documents() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..3000, 40));
    scenario.set_daemon("interval", "200ms");
    scenario.set_daemon("pace", "full");
    scenario.manage(
        "events",
        r#"delete = true
        max_per_cycle = 200
        filter = '{"kept": null}'"#,
    );
    let (_daemon, mut next) = (scenario.start_daemon(), 3000);
    wait_until("the backlog is gone", || {
        next += 1;
        scenario.insert("events", [doc! { "_id": next, "at": days_ago(30) }]);
        scenario.matching("events", doc! { "_id": 2999 }).is_empty()
    });
}

#[test]
fn a_sweep_over_many_batches_takes_several_runs_and_misses_no_edit() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..600, 40));
    scenario.manage("events", "batch_size = '1KiB'");
    scenario.run_once().expect_success();
    scenario.edit("events", 599, doc! { "edited": true });
    let copies_after_a_run = || (scenario.run_once().expect_success(), scenario.archive().documents().len()).1;
    assert_eq!([copies_after_a_run(), copies_after_a_run()], [600, 601]);
}

#[test]
fn kept_documents_with_one_time_are_not_all_read_in_each_cycle() {
    let mut scenario = Scenario::new();
    scenario.seed("events", vec![doc! { "at": days_ago(40) }; 20_000]);
    let daemon = start(&mut scenario, r#"filter = '{"closed": true}'"#);
    scenario.execute(doc! { "profile": 2 });
    wait_for_cycles(&scenario, &daemon, 8);
    scenario.execute(doc! { "profile": 0 });
    let count = |filter| scenario.collection("system.profile").count_documents(filter).run().unwrap();
    let searches = count(doc! { "command.find": "events", "command.filter.closed": true });
    let whole = count(doc! { "command.find": "events", "docsExamined": { "$gte": 20_000 } });
    assert!(searches >= 8 && whole * 6 <= searches, "{whole} of {searches}");
    scenario.collection("events").update_one(doc! {}, doc! { "$set": { "closed": true } }).run().unwrap();
    wait_until("the edited document is gone", || scenario.count("events") == 19_999);
}

#[test]
fn edits_among_many_batches_of_one_time_are_each_archived_once_before_their_delete() {
    let (scenario, at) = (Scenario::new(), days_ago(40));
    scenario.seed("events", (0..2000).map(|id| doc! { "_id": id, "at": at, "state": 0 }));
    scenario.manage("events", "batch_size = '4KiB'");
    // The last edit brings back the first version, whose copy is then not the newest.
    for state in [1, 0] {
        scenario.run_once().expect_success();
        [3, 1000, 1999].into_iter().for_each(|id| scenario.edit("events", id, doc! { "state": state }));
    }
    let live = scenario.documents("events");
    scenario.manage("events", "batch_size = '4KiB'\ndelete = true");
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("events"), scenario.archive().documents().len()), (0, 2006));
    assert_same_documents(&scenario.find_archived("events", &[]), &live);
}

#[test]
fn the_holds_are_not_read_again_for_each_collection() {
    let scenario = Scenario::new();
    (0..20).for_each(|number| _ = scenario.seed(&format!("events{number}"), aged_documents(0..2, 1)));
    scenario.manage("events*", "delete = true");
    scenario.hold("case", "events0", "{}").expect_success();
    scenario.control.run_command(doc! { "profile": 2 }).run().unwrap();
    scenario.run_once().expect_success();
    scenario.control.run_command(doc! { "profile": 0 }).run().unwrap();
    let profile = scenario.control.collection::<Document>("system.profile");
    let reads = profile.count_documents(doc! { "command.find": "holds" }).run().unwrap();
    assert!((1..20).contains(&reads), "{reads}");
}
