//! Capped and clustered collections, as far as each server version allows.

use crate::support::*;

on_each_topology!(a_capped_collection_is_archived_and_deleted_from, a_clustered_collection_goes_by_its_key);

fn a_capped_collection_is_archived_and_deleted_from(scenario: Scenario) {
    scenario.execute(doc! { "create": "log", "capped": true, "size": 1_000_000 });
    let old = scenario.seed("log", aged_documents(0..50, 40));
    scenario.insert("log", aged_documents(50..60, 1));
    scenario.manage("log", "delete = true");
    if mongodb_at_least(6, 0) {
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("log"), 10);
    } else {
        scenario.run_once().expect_code(3).expect_stderr("cannot delete from a capped collection");
        scenario.manage("log", "");
        scenario.run_once().expect_success();
        assert_eq!(scenario.count("log"), 60);
    }
    assert_same_documents(&scenario.archive().documents(), &old);
}

fn a_clustered_collection_goes_by_its_key(scenario: Scenario) {
    let create = doc! { "create": "readings", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } };
    let created = scenario.database.run_command(create).run();
    assert_eq!(created.is_ok(), mongodb_at_least(6, 0), "{created:?}");
    if created.is_err() {
        return;
    }
    let aged = |days: std::ops::Range<i64>| days.map(|days| doc! { "_id": days_ago(days), "payload": noise(50) });
    scenario.insert("readings", aged(40..90));
    let old = scenario.documents("readings");
    scenario.insert("readings", aged(0..10).chain([doc! { "_id": "no date" }]));
    let policy = "expiry = 'managed'\nretain = '30d'\narchive = 'cold'\nbatch_age = '0s'\ndelete = true";
    scenario.write_policies(&scenario.policy("readings", policy));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("readings"), 11);
    assert_same_documents(&scenario.archive().documents(), &old);
}
