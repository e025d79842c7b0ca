//! Daemons that share a policy file, and clusters that must not share a folder.

use std::fs;
use std::time::Duration;

use crate::support::*;

on_each_topology!(a_daemon_frozen_between_deletes_is_replaced_and_deletes_nothing_when_it_wakes);

const DELETED: &str = "retentiond_deleted_documents_total";

/// An abandoned transaction outlasts any test here, unless a daemon ends it.
fn with_endless_transactions() -> ServerBuilder {
    ServerBuilder::replica_set().parameter("transactionLifetimeLimitSeconds", "3600")
}

/// Starts a daemon on a backlog, and sends it `signal` while the server holds up one of its deletes.
fn interrupt_in_mid_delete(server: &Server, scenario: &Scenario, signal: Signal) -> Daemon {
    scenario.manage("events", "delete = true\nbatch_size = '16KiB'");
    let slow = FailPoint::delay(server, &scenario.namespace("events"), &["delete"], Duration::from_secs(1));
    let mut daemon = scenario.start_daemon();
    slow.wait_until_entered();
    daemon.signal(signal);
    slow.release();
    daemon
}

#[test]
fn two_daemons_share_the_work_and_do_none_of_it_twice() {
    let mut scenario = Scenario::new();
    let names = ["log_a", "log_b", "log_c", "log_d"];
    let seeded = names.map(|name| scenario.seed(name, aged_documents(0..300, 40)));
    scenario.set_daemon("concurrency", 1);
    scenario.manage("log_*", "delete = true\nmax_rate = 100");
    let daemons = [scenario.start_daemon(), scenario.start_another_daemon()];
    let deleted = || daemons.each_ref().map(|daemon| daemon.metric(DELETED, &[]).unwrap_or_default());
    wait_until("everything is deleted", || deleted().iter().sum::<f64>() == 1200.0);
    assert!(!deleted().contains(&0.0), "one daemon did it all");
    for (name, seeded) in names.iter().zip(&seeded) {
        assert_eq!(scenario.count(name), 0);
        assert_same_documents(&scenario.archive_of(name).documents(), seeded);
    }
}

/// Lets a second daemon finish the work, brings the documents back under a hold, and wakes the first.
fn assert_replaced_and_harmless(scenario: &Scenario, mut frozen: Daemon, seeded: &[RawDocumentBuf]) {
    scenario.manage("events", "delete = true");
    let second = scenario.start_another_daemon();
    wait_until("the second daemon has done the work", || scenario.count("events") == 0);
    second.terminate().expect_success();
    assert_none_lost(&scenario.archive().documents(), seeded);

    // The sleeper still has verified batches of these very bytes in hand, and has never heard of the hold.
    scenario.hold("all", "events", "{}").expect_success();
    scenario.database.collection::<RawDocumentBuf>("events").insert_many(seeded).run().unwrap();
    frozen.signal(Signal::SIGCONT);
    scenario.wait_for_turn("events");
    assert_same_documents(&scenario.documents("events"), seeded);

    scenario.release_hold("all").expect_success();
    frozen.signal(Signal::SIGHUP);
    wait_until("the first daemon works again", || scenario.count("events") == 0);
    assert_same_documents(&scenario.find_archived("events", &[]), seeded);
    scenario.run(&["archive", "verify"]).expect_success();
}

fn a_daemon_frozen_between_deletes_is_replaced_and_deletes_nothing_when_it_wakes(mut scenario: Scenario) {
    let seeded = scenario.seed("events", aged_documents(0..500, 40));
    scenario.set_daemon("lease", "3s");
    scenario.manage("events", "delete = true\nmax_rate = 4");
    let mut daemon = scenario.start_daemon();
    wait_until("it is at work", || scenario.count("events") < 500);
    daemon.signal(Signal::SIGSTOP);
    assert_replaced_and_harmless(&scenario, daemon, &seeded);
}

#[test]
fn a_daemon_frozen_in_mid_delete_is_replaced_and_deletes_nothing_when_it_wakes() {
    for server in [with_endless_transactions(), ServerBuilder::standalone()] {
        let server = server.test_commands().start();
        let mut scenario = Scenario::on(&server);
        let seeded = scenario.seed("events", aged_documents(0..1000, 40));
        scenario.set_daemon("lease", "3s");
        let frozen = interrupt_in_mid_delete(&server, &scenario, Signal::SIGSTOP);
        assert_replaced_and_harmless(&scenario, frozen, &seeded);
    }
}

#[test]
fn a_killed_daemon_is_replaced_when_its_lease_lapses_whatever_the_interval_and_its_open_transaction() {
    let server = with_endless_transactions().test_commands().start();
    let mut scenario = Scenario::on(&server);
    let seeded = scenario.seed("events", aged_documents(0..3000, 40));
    scenario.set_daemon("interval", "1h");
    let killed = interrupt_in_mid_delete(&server, &scenario, Signal::SIGKILL);
    let holder = scenario.status("events")["lease_holder"].to_string();
    assert!(holder.contains(&killed.process.id().to_string()), "{holder}");
    let lapses = *scenario.lease("events").unwrap().get_datetime("expires").unwrap();
    assert!(lapses < seconds_ago(-20), "the default lease leaves no time to take over within 30 s");

    let _second = scenario.start_another_daemon();
    wait_until("the second daemon has done the work", || scenario.count("events") == 0);
    assert_same_documents(&scenario.archive().documents(), &seeded);
    assert_eq!(scenario.deleted_by_receipts("events"), 3000);
}

#[test]
fn a_takeover_ends_a_transaction_that_no_longer_blocks_the_fence() {
    let server = with_endless_transactions().start();
    let scenario = Scenario::on(&server);
    scenario.seed("events", aged_documents(0..10, 1));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    // As on a shard that missed the abort which the fence's shard had.
    let mut session = scenario.client.start_session().run().unwrap();
    session.start_transaction().run().unwrap();
    scenario.collection("events").delete_one(doc! { "_id": 0 }).session(&mut session).run().unwrap();
    let (name, control) = (scenario.namespace("events"), |name| scenario.control.collection::<bson::Document>(name));
    let epoch = scenario.lease("events").unwrap()["epoch"].clone();
    let fence = doc! { "namespace": &name, "epoch": epoch, "token": null, "session": session.id() };
    control("fences").insert_one(fence).run().unwrap();
    control("leases").update_one(doc! { "_id": &name }, doc! { "$set": { "holder": "dead:1" } }).run().unwrap();

    scenario.run_once().expect_success();
    assert!(session.commit_transaction().run().is_err());
    assert_eq!(scenario.count("events"), 10);
}

#[test]
fn run_once_waits_for_the_lease_of_a_dead_holder() {
    let mut scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..2000, 40));
    scenario.set_daemon("lease", "4s");
    scenario.manage("events", "delete = true\nmax_rate = 50");
    let mut daemon = scenario.start_daemon();
    wait_until("it is at work", || scenario.count("events") < 2000);
    daemon.process.kill();
    let lapses = *scenario.lease("events").unwrap().get_datetime("expires").unwrap();

    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert!(DateTime::now() >= lapses, "it took a lease that had not lapsed");
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn a_folder_with_another_clusters_data_for_the_namespace_is_refused_until_it_is_adopted() {
    let first = Scenario::new();
    first.seed("events", aged_documents(0..5, 40));
    first.manage("events", "delete = true");
    first.run_once().expect_success();
    let files = first.archive().files();

    let other_cluster = standalone();
    let mut second = Scenario::on(other_cluster);
    second.database = second.client.database(first.database.name());
    second.control = second.client.database(first.control.name());
    second.seed("events", aged_documents(5..10, 40));
    let policies = fs::read_to_string(first.config_path()).unwrap();
    fs::write(second.config_path(), policies.replace(&replica_set().uri(), &other_cluster.uri())).unwrap();
    second.run_once().expect_code(3).expect_stderr("another cluster");
    second.run(&["approve", "--yes"]);
    second.run_once().expect_code(3);
    assert_eq!((second.count("events"), first.archive().files()), (5, files));

    second.run_on("events", &["approve", "--adopt-archive", "--yes"]).expect_success();
    second.run_once().expect_success();
    assert_eq!((second.count("events"), first.archive().documents().len()), (0, 10));
}
