//! Lost replies, interrupted and stalled commands, and a cluster whose default read concern is not ours.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::support::*;

/// A server has one `failCommand` at a time, so the tests take turns.
pub fn faulty() -> MutexGuard<'static, Server> {
    static SERVER: LazyLock<Mutex<Server>> = LazyLock::new(|| {
        let server = ServerBuilder::replica_set().test_commands().start();
        server.admin(doc! { "setDefaultRWConcern": 1, "defaultReadConcern": { "level": "majority" } });
        Mutex::new(server)
    });
    let server = SERVER.lock().unwrap_or_else(PoisonError::into_inner);
    for fail_point in ["failCommand", "disableSnapshotting"] {
        server.admin(doc! { "configureFailPoint": fail_point, "mode": "off" });
    }
    server
}

fn fail(server: &Server, command: &str, times: i32, mut how: Document) {
    how.extend(doc! { "failCommands": [command], "appName": "retentiond" });
    server.admin(doc! { "configureFailPoint": "failCommand", "mode": { "times": times }, "data": how });
}

#[test]
fn a_commit_of_unknown_outcome_is_counted_once_or_only_in_its_receipt() {
    let server = faulty();
    // The commit takes effect each time. Three such replies use up the tries.
    for (replies, reported) in [(2, 20), (3, 0)] {
        let scenario = Scenario::on(&*server);
        let seeded = scenario.seed("events", aged_documents(0..20, 40));
        scenario.manage("events", "delete = true");
        let timed_out = doc! { "writeConcernError": { "code": 64, "errmsg": "waiting for replication timed out" } };
        fail(&server, "commitTransaction", replies, timed_out);
        let report = scenario.report(&["run", "--once"]).expect_success().json();
        assert_eq!(report["collections"][0]["deleted"], reported);
        assert_eq!((scenario.count("events"), scenario.deleted_by_receipts("events")), (0, 20));
        assert_same_documents(&scenario.archive().documents(), &seeded);
    }
}

#[test]
fn a_lost_cursor_or_a_new_primary_only_makes_the_turn_start_over() {
    let server = faulty();
    for code in [43, 134] {
        let scenario = Scenario::on(&*server);
        let seeded = scenario.seed("events", aged_documents(0..4100, 40));
        scenario.manage("events", "");
        fail(&server, "getMore", 1, doc! { "errorCode": code });
        scenario.run_once().expect_success().expect_stderr("starting over");
        assert_same_documents(&scenario.archive().documents(), &seeded);
    }
}

#[test]
fn a_collection_that_is_re_created_before_the_cursor_opens_is_not_archived_as_its_predecessor() {
    let server = faulty();
    let scenario = Scenario::on(&*server);
    scenario.seed("events", aged_documents(0..5, 40));
    let successors = scenario.seed("next", aged_documents(5..10, 40));
    scenario.manage("events", "");
    let delay = FailPoint::delay(&server, &scenario.namespace("events"), &["find"], Duration::from_secs(3));
    let mut run = scenario.spawn(&["run", "--once"]);
    delay.wait_until_entered();
    let (from, to) = (scenario.namespace("next"), scenario.namespace("events"));
    server.admin(doc! { "renameCollection": from, "to": to, "dropTarget": true });
    delay.release();
    run.wait().expect_success();
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.find_archived("events", &[]), &successors);
}

#[test]
fn a_delete_whose_reply_mongos_lost_is_waited_for() {
    let server = faulty();
    let mut scenario = Scenario::on(&*server);
    // Of these two, each version deletes from one without a transaction.
    let collection = if mongodb_at_least(6, 0) {
        scenario.execute(doc! { "create": "events", "capped": true, "size": 1 << 20 });
        scenario.create_index("events", doc! { "at": 1 }, doc! {});
        "events"
    } else {
        scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at" } });
        "system.buckets.events"
    };
    scenario.insert("events", aged_documents(0..20, 40));
    scenario.set_daemon("lease", "3s");
    scenario.manage("events", "delete = true");
    fail(&server, "delete", 1, doc! { "errorCode": 89, "namespace": scenario.namespace(collection) });
    let started = Instant::now();
    scenario.run_once().expect_success();
    assert!(started.elapsed() >= Duration::from_secs(3), "the next turn did not wait out the announcement");
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn a_restore_does_not_go_on_without_an_index_that_an_election_interrupted() {
    let server = faulty();
    let scenario = Scenario::on(&*server);
    scenario.seed("events", aged_documents(0..20, 40));
    scenario.manage("events", "");
    scenario.run_once().expect_success();
    let restore = ["archive", "restore", "--into", &scenario.namespace("back")];
    fail(&server, "createIndexes", 1, doc! { "errorCode": 11602 });
    scenario.run_on("events", &restore).expect_code(3);
    scenario.run_on("events", &restore).expect_success();
    assert_eq!(scenario.count("back"), 20);
    assert_eq!(scenario.collection("back").list_index_names().run().unwrap(), ["_id_", "at_1"]);
}

#[test]
fn leases_are_renewed_while_many_commands_hang() {
    const COLLECTIONS: u64 = 12;
    // The fail point cannot be lifted while it holds a command, so this server is not shared.
    let server = ServerBuilder::replica_set().test_commands().start();
    let mut scenario = Scenario::on(&server);
    for number in 0..COLLECTIONS {
        scenario.seed(&format!("events{number}"), aged_documents(0..1, 40));
    }
    scenario.set_daemon("lease", "2s");
    scenario.set_daemon("concurrency", COLLECTIONS as i64);
    scenario.manage("events*", "delete = true");
    let longer_than_patience = 2 * PATIENCE.as_millis() as i32;
    fail(&server, "delete", 100, doc! { "blockConnection": true, "blockTimeMS": longer_than_patience });
    let _run = scenario.spawn(&["run", "--once"]);
    let leases = scenario.control.collection::<Document>("leases");
    let all_last_past = |time: DateTime| {
        leases.count_documents(doc! { "expires": { "$gt": time } }).run().is_ok_and(|count| count == COLLECTIONS)
    };
    wait_until("each lease is taken", || all_last_past(DateTime::now()));
    let later = seconds_ago(-3);
    wait_until("each lease is renewed", || all_last_past(later));
}

#[test]
fn the_clusters_default_read_concern_hides_no_hold() {
    let server = faulty();
    let scenario = Scenario::on(&*server);
    scenario.manage("events", "");
    scenario.hold_ahead("first", "events", "{}").expect_success();
    let mut hold = scenario.control.collection::<Document>("holds").find_one(doc! {}).run().unwrap().unwrap();
    hold.extend(doc! { "_id": "second", "name": "second" });
    // Majority reads stay in the past, as they do on a primary that has just been elected.
    server.admin(doc! { "configureFailPoint": "disableSnapshotting", "mode": "alwaysOn" });
    let insert = doc! { "insert": "holds", "documents": [hold], "writeConcern": { "w": 1 } };
    scenario.control.run_command(insert).run().unwrap();
    scenario.run(&["hold", "list"]).expect_success().expect_stdout("second");
}

#[test]
fn holds_and_pauses_are_read_as_of_the_fence() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true");
    scenario.control.run_command(doc! { "profile": 2 }).run().unwrap();
    scenario.run_once().expect_success();
    scenario.control.run_command(doc! { "profile": 0 }).run().unwrap();
    let profile = scenario.control.collection::<Document>("system.profile");
    for collection in ["holds", "pauses"] {
        let reads = profile.find(doc! { "command.find": collection, "command.readConcern.level": "majority" });
        let times = reads.run().unwrap().map(|read| {
            let read = read.unwrap();
            let concern = read.get_document("command").unwrap().get_document("readConcern").unwrap();
            concern.get_timestamp("afterClusterTime").unwrap()
        });
        let raised = doc! { "ns": format!("{}.fences", scenario.control.name()), "op": "i" };
        let oplog = scenario.client.database("local").collection::<Document>("oplog.rs");
        let raised = oplog.find_one(raised).sort(doc! { "$natural": -1 }).run().unwrap().unwrap();
        assert!(times.max() >= Some(raised.get_timestamp("ts").unwrap()), "{collection}");
    }
}
