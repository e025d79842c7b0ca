//! The pace, as a daemon shows it. The benchmarks show what it does for the application.

use crate::support::*;

/// It has a backlog for the length of any test, and the server has no other client.
fn busy(server: &impl Deployment, pace: Option<&str>) -> (Scenario, Daemon) {
    let mut scenario = Scenario::on(server);
    scenario.seed("events", aged_documents(0..20_000, 40));
    pace.into_iter().for_each(|pace| scenario.set_daemon("pace", pace));
    scenario.manage("events", "delete = true\nmax_rate = 100");
    let daemon = scenario.start_daemon();
    (scenario, daemon)
}

fn ratio(daemon: &Daemon) -> f64 {
    daemon.metric("retentiond_pace_ratio", &[]).unwrap()
}

/// The lowest ratio while the next 200 documents go.
fn lowest_ratio(daemon: &Daemon) -> f64 {
    let deleted = || daemon.metric("retentiond_deleted_documents_total", &[]).unwrap_or(0.0);
    let (before, mut lowest) = (deleted(), 1.0);
    wait_until("deletion has gone on", || {
        lowest = ratio(daemon).min(lowest);
        deleted() >= before + 200.0
    });
    lowest
}

#[test]
fn the_daemon_yields_while_other_clients_write_and_takes_neither_itself_nor_replication_for_one() {
    let set = ReplicaSet::of_three();
    let (scenario, daemon) = busy(&set, None);
    wait_until("it stays at full speed", || lowest_ratio(&daemon) == 1.0);
    let writer = SteadyWriter::start(&scenario, "orders");
    wait_until("it yields", || ratio(&daemon) < 0.5);
    assert!(lowest_ratio(&daemon) > 0.0);
    writer.stop();
    wait_until("it is at full speed again", || ratio(&daemon) == 1.0);
}

#[test]
fn at_full_pace_it_does_not_yield() {
    let (scenario, daemon) = busy(replica_set(), Some("full"));
    let _writer = SteadyWriter::start(&scenario, "orders");
    assert_eq!(lowest_ratio(&daemon), 1.0);
}

#[test]
fn a_user_who_cannot_see_the_server_s_load_is_gentle_and_still_drains() {
    let server = ServerBuilder::replica_set().auth().start();
    server.admin(doc! { "createUser": "plain", "pwd": "secret", "roles": ["readWriteAnyDatabase"] });
    let mut scenario = Scenario::on(&server);
    scenario.mongodb_settings = format!("uri = {:?}", server.uri_as("plain", "secret"));
    scenario.seed("events", aged_documents(0..3000, 40));
    scenario.manage("events", "delete = true");
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric("retentiond_deleted_documents_total", &scenario.labels("events"), 3000.0);
    assert!(ratio(&daemon) < 0.5);
}

#[test]
fn an_unknown_pace_is_refused_with_the_choices() {
    let mut scenario = Scenario::new();
    scenario.set_daemon("pace", "slow");
    scenario.manage("events", "");
    scenario.run(&["check"]).expect_code(2).expect_stderr("adaptive").expect_stderr("full");
}
