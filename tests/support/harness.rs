//! The facts about the test servers on which other tests rely.

use crate::support::*;

#[test]
fn the_ttl_monitor_runs_only_where_it_is_asked_for() {
    let [off, on] = [Scenario::new(), Scenario::on(ttl_replica_set())];
    for scenario in [&off, &on] {
        scenario.create_index("events", doc! { "at": 1 }, doc! { "expireAfterSeconds": 1 });
        scenario.insert("events", aged_documents(0..3, 1));
    }
    wait_until("TTL has removed the documents", || on.count("events") == 0);
    assert_eq!(off.count("events"), 3);
}

#[test]
fn a_private_server_keeps_its_data_and_users_over_a_restart() {
    let server = ServerBuilder::replica_set().auth().start();
    let scenario = Scenario::on(&server);
    let seeded = scenario.seed("events", aged_documents(0..3, 1));
    server.stop();
    server.restart();
    assert_same_documents(&scenario.documents("events"), &seeded);
}
