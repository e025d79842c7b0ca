//! Nothing is lost to TTL in silence under default settings: late writes, leftover TTLs, and what must be a gap.

use std::{thread, time::Duration};

use crate::support::*;

const HOUR: i64 = 3600;

/// With every default: a turn each minute, and the last comparison ten minutes before expiry.
fn hourly(server: &Server) -> Scenario {
    let mut scenario = Scenario::on(server);
    scenario.daemon_settings.remove("interval");
    scenario.create_ttl_index("events", HOUR);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '1h'"));
    scenario
}

fn expiring_in(seconds: i64, ids: std::ops::Range<i32>) -> Vec<Document> {
    ids.map(|id| doc! { "_id": id, "at": seconds_ago(HOUR - seconds) }).collect()
}

fn edit_all(scenario: &Scenario) -> Vec<RawDocumentBuf> {
    scenario.collection("events").update_many(doc! {}, doc! { "$set": { "edited": true } }).run().unwrap();
    scenario.documents("events")
}

fn late_writes_are_archived(server: &Server) {
    let scenario = hourly(server);
    // Inside the brake's margin, so the first turn parks TTL until these are archived.
    scenario.insert("events", expiring_in(45, 0..50));
    let _daemon = scenario.start_daemon();
    wait_until("they are exported", || scenario.archive().documents().len() == 50 && scenario.ttls("events") == [HOUR]);
    wait_until("the turn is over", || !scenario.status("events")["last_turn_at"].is_null());

    let mut last_versions = edit_all(&scenario);
    assert_eq!(last_versions.len(), 50, "the machine is too slow for this test");
    let backdated = expiring_in(20, 50..100);
    scenario.insert("events", backdated.clone());
    last_versions.extend(backdated.iter().map(raw));
    wait_until("TTL has removed them", || scenario.count("events") == 0);
    assert_same_documents(&scenario.find_archived("events", &[]), &last_versions);
    assert_eq!(scenario.finding("events", "export-gap"), None);
}

#[test]
fn late_writes_are_archived_through_the_change_stream() {
    late_writes_are_archived(ttl_replica_set());
}

#[test]
fn late_writes_are_archived_where_there_is_no_change_stream() {
    late_writes_are_archived(&ServerBuilder::standalone().ttl_monitor().start());
}

#[test]
fn an_insert_that_ttl_took_before_anyone_looked_is_archived_from_the_oplog() {
    let scenario = hourly(ttl_replica_set());
    scenario.run_once().expect_success();
    let expired = expiring_in(-60, 0..20);
    scenario.insert("events", expired.clone());
    wait_until("TTL has removed them", || scenario.count("events") == 0);

    // A majority write, after which no majority read sees them any more.
    scenario.insert("other", [doc! {}]);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '1h'\nname = 'renamed'"));
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.find_archived("events", &[]), &expired.iter().map(raw).collect::<Vec<_>>());
    assert_eq!(scenario.finding("events", "export-gap"), None);
}

#[test]
fn an_edit_that_ttl_took_while_no_daemon_ran_is_a_gap() {
    for edit in [doc! { "edited": true }, doc! { "at": seconds_ago(2 * HOUR) }] {
        let scenario = hourly(ttl_replica_set());
        scenario.insert("events", expiring_in(if edit.contains_key("at") { HOUR } else { 20 }, 0..1));
        scenario.run_once().expect_success();
        scenario.edit("events", 0, edit);
        wait_until("TTL has removed it", || scenario.count("events") == 0);

        scenario.run_once().expect_success();
        assert!(scenario.findings("events").contains(&"critical export-gap".to_owned()));
    }
}

#[test]
fn an_edit_that_the_daemon_saw_is_kept_until_the_store_is_back() {
    let scenario = hourly(ttl_replica_set());
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '1h'\nbrake = false"));
    scenario.insert("events", expiring_in(HOUR, 0..1));
    let daemon = scenario.start_daemon();
    wait_until("the turn is over", || !scenario.status("events")["last_turn_at"].is_null());
    scenario.take_store_down();
    let last = doc! { "_id": 0, "at": seconds_ago(HOUR - 10), "edited": true };
    scenario.edit("events", 0, last.clone());
    wait_until("TTL has removed it", || scenario.count("events") == 0);
    daemon.wait_for_log("work stopped");

    scenario.bring_store_back();
    wait_until("it is archived", || scenario.archive().documents() == [raw(&last)]);
    assert_eq!(scenario.finding("events", "export-gap"), None);
}

#[test]
fn a_busy_collection_raises_no_gap() {
    let scenario = Scenario::on(ttl_replica_set());
    scenario.create_ttl_index("events", 20);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '20s'"));
    let _daemon = scenario.start_daemon();
    scenario.wait_for_turn("events");
    let events = scenario.collection("events");
    // Sessions that slide, jobs that the application edits and removes, and documents that are left to expire.
    for id in 0..250 {
        events.insert_one(doc! { "_id": id, "at": DateTime::now() }).run().unwrap();
        events.update_one(doc! { "_id": id - 10 }, doc! { "$inc": { "visits": 1 } }).run().unwrap();
        match id % 3 {
            0 => drop(events.delete_one(doc! { "_id": id - 10 }).run().unwrap()),
            1 => {
                drop(events.update_one(doc! { "_id": id - 60 }, doc! { "$currentDate": { "at": true } }).run().unwrap())
            }
            _ => thread::sleep(Duration::from_millis(300)),
        }
    }
    let left = scenario.documents("events");
    wait_until("TTL has removed the rest", || scenario.count("events") == 0);
    scenario.wait_for_turn("events");
    assert_none_lost(&scenario.archive().documents(), &left);
    assert_eq!(scenario.finding("events", "export-gap"), None);
}

#[test]
fn the_brake_is_on_by_default_under_ttl_and_for_a_ttl_left_on_a_managed_collection() {
    for expiry in ["expiry = 'ttl'", "delete = true"] {
        let scenario = Scenario::on(ttl_replica_set());
        scenario.create_ttl_index("events", 20);
        scenario.manage("events", &format!("{expiry}\nretain = '20s'"));
        let _daemon = scenario.start_daemon();
        scenario.wait_for_turn("events");
        scenario.take_store_down();
        scenario.insert("events", aged_documents(0..20, 0));
        let seeded = scenario.documents("events");
        scenario.wait_for_ttls("events", &[PARKED]);

        scenario.bring_store_back();
        wait_until("they are gone", || scenario.count("events") == 0);
        assert_same_documents(&scenario.find_archived("events", &[]), &seeded);
        assert_eq!(scenario.finding("events", "export-gap"), None, "{expiry}");
    }
}

#[test]
fn a_ttl_that_cannot_be_followed_or_that_came_between_two_runs_is_a_gap() {
    for (field, keys) in [("visits.0.at", "brake = false"), ("visits.0.at", ""), ("seen", "")] {
        let scenario = hourly(ttl_replica_set());
        scenario.write_policies(&scenario.ttl_policy("events", &format!("retain = '1h'\n{keys}")));
        let (now, old) = (DateTime::now(), days_ago(1));
        scenario.insert("events", [doc! { "at": now, "seen": old, "visits": [{ "at": old }] }]);
        scenario.run_once().expect_success();
        scenario.create_index("events", doc! { field: 1 }, doc! { "expireAfterSeconds": HOUR });
        wait_until("TTL has removed it", || scenario.count("events") == 0);

        scenario.run_once();
        assert!(scenario.findings("events").contains(&"critical export-gap".to_owned()), "{field} {keys}");
    }
}

#[test]
fn a_slow_collmod_does_not_outlast_the_brakes_lock() {
    let server = ServerBuilder::replica_set().test_commands().start();
    let mut scenario = Scenario::on(&server);
    scenario.set_daemon("lease", "2s");
    scenario.create_ttl_index("events", HOUR);
    scenario.insert("events", expiring_in(HOUR, 0..1));
    scenario.write_policies("");
    scenario.hold("first", "events", "{}").expect_success();

    let slow = FailPoint::delay(&server, &scenario.namespace("events"), &["collMod"], Duration::from_secs(8));
    let mut release = scenario.spawn(&["hold", "release", "first", "--reason", "settled"]);
    slow.wait_until_entered();
    slow.release();
    scenario.hold("second", "events", "{}").expect_success();
    let engaged = scenario.trail_actions().iter().filter(|action| *action == "brake-engage").count();
    assert_eq!(engaged, 2, "`hold add` returned while the TTL was yet to be shortened");
    release.wait().expect_success();
    assert_eq!(scenario.ttls("events"), [PARKED]);
}

#[test]
fn under_a_partial_ttl_only_an_edit_that_may_have_exposed_an_old_document_is_a_gap() {
    let scenario = Scenario::on(ttl_replica_set());
    let partial = doc! { "expireAfterSeconds": HOUR, "partialFilterExpression": { "state": "done" } };
    scenario.create_index("events", doc! { "at": 1 }, partial);
    scenario.insert("events", [doc! { "_id": 0, "at": days_ago(1) }, doc! { "_id": 1, "at": days_ago(0) }]);
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '1h'\nfilter = '{\"state\": \"done\"}'"));
    scenario.run_once().expect_success();

    scenario.insert("events", [doc! { "_id": 2, "at": days_ago(0) }]);
    for (id, state) in [(1, "running"), (2, "done")] {
        scenario.edit("events", id, doc! { "state": state });
        scenario.collection("events").delete_one(doc! { "_id": id }).run().unwrap();
    }
    scenario.run_once().expect_success();
    assert_eq!(scenario.finding("events", "export-gap"), None);

    scenario.edit("events", 0, doc! { "state": "done" });
    wait_until("TTL has removed it", || scenario.count("events") == 0);
    scenario.run_once().expect_success();
    assert!(scenario.has_finding("events", "export-gap"));
}

#[test]
fn an_insert_is_found_though_the_first_turn_failed_and_the_collection_was_renamed() {
    let scenario = hourly(ttl_replica_set());
    scenario.write_policies(&scenario.ttl_policy("events*", "retain = '1h'"));
    scenario.take_store_down();
    scenario.run_once().expect_code(3);
    let expired = expiring_in(-60, 0..4);
    scenario.insert("events", expired[..2].to_vec());
    scenario.rename("events", "events_2");
    scenario.insert("events_2", expired[2..].to_vec());
    wait_until("TTL has removed them", || scenario.count("events_2") == 0);

    scenario.bring_store_back();
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.find_archived("events_2", &[]), &expired.iter().map(raw).collect::<Vec<_>>());
}

#[test]
fn an_old_document_outside_a_partial_ttl_hides_no_lost_edit() {
    let scenario = Scenario::on(ttl_replica_set());
    let partial = doc! { "expireAfterSeconds": HOUR, "partialFilterExpression": { "state": "done" } };
    scenario.create_index("events", doc! { "at": 1 }, partial);
    scenario.create_index("events", doc! { "at": -1 }, doc! {});
    scenario.insert(
        "events",
        [doc! { "_id": 0, "at": days_ago(1) }, doc! { "_id": 1, "at": seconds_ago(HOUR - 20), "state": "done" }],
    );
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '1h'"));
    scenario.run_once().expect_success();
    scenario.edit("events", 1, doc! { "edited": true });
    wait_until("TTL has removed it", || scenario.count("events") == 1);

    scenario.run_once().expect_success();
    assert!(scenario.has_finding("events", "export-gap"));
}

#[test]
fn an_insert_into_a_recreated_collection_is_found_though_ttl_took_it_first() {
    let scenario = hourly(ttl_replica_set());
    scenario.run_once().expect_success();
    scenario.collection("events").drop().run().unwrap();
    scenario.create_ttl_index("events", HOUR);
    let expired = expiring_in(-60, 0..3);
    scenario.insert("events", expired.clone());
    wait_until("TTL has removed them", || scenario.count("events") == 0);

    scenario.run_once().expect_success();
    assert_same_documents(&scenario.find_archived("events", &[]), &expired.iter().map(raw).collect::<Vec<_>>());
}
