//! `/metrics`, `/healthz` and `/readyz`.

use std::net::TcpListener;

use crate::support::*;

const OVERDUE: &str = "retentiond_overdue_documents";
const LAST_SUCCESS: &str = "retentiond_last_success_timestamp_seconds";
const EXTERNAL: &str = "expiry = 'external'\ntime_field = 'at'\nretain = '30d'";

#[test]
fn health_and_readiness_answer_and_other_paths_do_not() {
    let scenario = Scenario::new();
    scenario.manage("events", "");
    let daemon = scenario.start_daemon();
    wait_until("it is ready", || daemon.get("/readyz").status == 200);
    assert_eq!(daemon.get("/healthz").status, 200);
    assert_eq!(daemon.get("/metrics").content_type, "text/plain");
    assert_eq!(daemon.get("/no-such-page").status, 404);
}

#[test]
fn metrics_report_the_work_and_the_audit() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..20, 40));
    scenario.seed("neglected", aged_documents(0..7, 40));
    scenario.insert("neglected", [doc! { "at": "text" }, doc! { "at": 5 }, doc! { "at": days_ago(1) }]);
    let managed = scenario.managed_policy("events", "delete = true");
    scenario.write_policies(&(managed + &scenario.policy("neglected", EXTERNAL)));
    let started = DateTime::now().timestamp_millis() / 1000;
    let daemon = scenario.start_daemon();
    let (events, neglected) = (scenario.labels("events"), scenario.labels("neglected"));
    daemon.wait_for_metric("retentiond_archived_documents_total", &events, 20.0);
    daemon.wait_for_metric("retentiond_deleted_documents_total", &events, 20.0);
    daemon.wait_for_metric(OVERDUE, &events, 0.0);
    daemon.wait_for_metric(OVERDUE, &neglected, 7.0);
    wait_until("a success is recorded", || daemon.metric(LAST_SUCCESS, &events) >= Some(started as f64));

    let metrics = daemon.metrics();
    assert_eq!(metrics.value("retentiond_never_expiring_documents", &neglected), Some(2.0));
    let age = metrics.value("retentiond_oldest_overdue_age_seconds", &neglected).unwrap();
    assert_eq!((age / 86_400.0).round(), 10.0);
    assert!(metrics.value("retentiond_findings", &[]) >= Some(2.0));
    assert_eq!(metrics.value("retentiond_mongodb_up", &[]), Some(1.0));
    for line in metrics.text.lines().filter(|line| !line.starts_with('#')) {
        assert!(line.starts_with("retentiond_"), "{line}");
    }
}

#[test]
fn series_carry_any_collection_name_and_go_with_their_collection() {
    let scenario = Scenario::new();
    let name = "a\"b\\c} 1\nd";
    scenario.seed(name, aged_documents(0..3, 40));
    scenario.write_policies(&scenario.policy("*", EXTERNAL));
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric(OVERDUE, &scenario.labels(name), 3.0);
    scenario.collection(name).drop().run().unwrap();
    wait_until("the series is gone", || daemon.metric(OVERDUE, &scenario.labels(name)).is_none());
}

#[test]
fn a_scrape_never_queries_mongodb() {
    const ROUNDS: i64 = 100;
    let server = ServerBuilder::standalone().start();
    let mut scenario = Scenario::on(&server);
    scenario.seed("events", aged_documents(0..3, 40));
    scenario.set_daemon("interval", "1h");
    scenario.write_policies(&scenario.policy("events", EXTERNAL));
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric(OVERDUE, &scenario.labels("events"), 3.0);

    let requests = || {
        let status = scenario.execute(doc! { "serverStatus": 1 });
        status.get_document("network").unwrap().get_i64("numRequests").unwrap()
    };
    let before = requests();
    for _ in 0..ROUNDS {
        for path in ["/metrics", "/healthz", "/readyz"] {
            daemon.get(path);
        }
    }
    // Not zero, since the drivers send heartbeats.
    assert!(requests() - before < ROUNDS / 2);
}

#[test]
fn a_port_in_use_is_named_but_does_not_stop_run_once() {
    let scenario = Scenario::new();
    let taken = TcpListener::bind(("127.0.0.1", scenario.port)).unwrap();
    scenario.manage("events", "");
    scenario.run(&["run"]).expect_code(3).expect_stderr(&taken.local_addr().unwrap().to_string());
    scenario.run_once().expect_success();
}
