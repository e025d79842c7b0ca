//! `/metrics`, `/healthz` and `/readyz`.

use std::net::TcpListener;

use crate::support::*;

const OVERDUE: &str = "retentiond_overdue_documents";
const LAST_SUCCESS: &str = "retentiond_last_success_timestamp_seconds";
const DELETED: &str = "retentiond_deleted_documents_total";
const STALE: &str = "retentiond_audit_stale";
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
fn counters_go_with_their_collection_too() {
    let scenario = Scenario::new();
    scenario.seed("passing", aged_documents(0..3, 40));
    scenario.seed("staying", aged_documents(0..2, 40));
    scenario.manage("*", "delete = true");
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric(DELETED, &[], 5.0);
    scenario.collection("passing").drop().run().unwrap();
    wait_until("no series names it", || !daemon.metrics().text.contains("\"passing\""));
    assert_eq!(daemon.metric(DELETED, &[]), Some(2.0));
}

#[test]
fn stale_figures_are_marked_while_mongodb_is_down() {
    const MARGIN: &str = "retentiond_export_margin_seconds";
    const AUDITED: &str = "retentiond_last_audit_timestamp_seconds";
    let server = ServerBuilder::standalone().start();
    let mut scenario = Scenario::on(&server);
    scenario.mongodb_settings = format!("uri = '{}?serverSelectionTimeoutMS=1000'", server.uri());
    scenario.seed("events", aged_documents(0..3, 40));
    scenario.create_ttl_index("sessions", 30 * DAY);
    scenario.write_policies(&(scenario.policy("events", EXTERNAL) + &scenario.ttl_policy("sessions", "")));
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric(STALE, &[], 0.0);
    wait_until("there is a margin", || daemon.metric(MARGIN, &[]).is_some());

    server.stop();
    let stopped = DateTime::now().timestamp_millis() as f64 / 1000.0;
    daemon.wait_for_metric("retentiond_mongodb_up", &[], 0.0);
    let metrics = daemon.metrics();
    assert_eq!(metrics.value(STALE, &[]), Some(1.0));
    assert!(metrics.value(AUDITED, &[]).is_some_and(|at| at > 0.0 && at <= stopped));
    assert_eq!(metrics.value(MARGIN, &[]), None);

    server.restart();
    daemon.wait_for_metric(STALE, &[], 0.0);
    assert!(daemon.metric(AUDITED, &[]) > Some(stopped));
}

#[test]
fn past_the_cap_the_worst_keep_their_series_and_the_rest_still_show() {
    const FOLDED: &str = "retentiond_folded_collections";
    // On a shared server, the TTL collections of other tests would compete for the places.
    let server = ServerBuilder::standalone().start();
    let mut scenario = Scenario::on(&server);
    scenario.set_daemon("max_metric_collections", 1);
    scenario.seed("b", [doc! { "at": "text" }]);
    scenario.manage("*", "delete = true");
    let mut daemon = scenario.start_daemon();
    let finding = |collection, code| [("collection", collection), ("code", code)];
    daemon.wait_for_metric("retentiond_findings", &finding("b", "time-wrong-type"), 1.0);
    for name in ["a", "c"] {
        scenario.create_index(name, doc! { "at": 1 }, doc! {});
        scenario.insert(name, aged_documents(0..4, 40));
    }
    daemon.wait_for_metric(DELETED, &[("collection", "(the rest)")], 8.0);

    scenario.create_index("c", doc! { "seen": 1 }, doc! { "expireAfterSeconds": DAY });
    daemon.wait_for_metric("retentiond_findings", &finding("c", "ttl-unexpected"), 1.0);
    let metrics = daemon.metrics();
    assert_eq!(metrics.value("retentiond_findings", &finding("(the rest)", "time-wrong-type")), Some(1.0));
    assert_eq!(metrics.value(FOLDED, &[]), Some(2.0));
    assert!(!metrics.text.contains("\"a\"") && !metrics.text.contains("\"b\""), "{}", metrics.text);

    scenario.set_daemon("max_metric_collections", 3);
    scenario.manage("*", "delete = true");
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_metric(FOLDED, &[], 0.0);
    assert_eq!(daemon.metric(DELETED, &[]), Some(8.0));

    scenario.set_daemon("max_metric_collections", 0);
    scenario.manage("*", "");
    scenario.run(&["check"]).expect_code(2).expect_stderr("`max_metric_collections` is out of range");
}

/// A managed collection with a backlog, whose store is behind the proxy.
fn behind_a_proxy() -> (Scenario, Proxy) {
    let (mut scenario, proxy) = (Scenario::new(), Proxy::before(Service::Minio.port()));
    scenario.use_store(Service::Minio, proxy.port, &Service::Minio.credentials());
    scenario.seed("events", aged_documents(0..3, 40));
    scenario.manage("events", "delete = true");
    (scenario, proxy)
}

#[test]
fn a_new_batch_that_reads_back_wrong_is_reported() {
    let (scenario, proxy) = behind_a_proxy();
    proxy.set(|request| {
        (request.method == "GET" && request.path().ends_with(".zst")).then(|| Fault::Answer(reply(200, "other bytes")))
    });
    let daemon = scenario.start_daemon();
    let failed_at = || daemon.metric("retentiond_last_verification_failure_timestamp_seconds", &[]);
    wait_until("the failure shows", || failed_at() > Some(0.0));
    assert_eq!(scenario.count("events"), 3);
}

#[test]
fn finding_the_lease_taken_is_no_success_for_the_collection() {
    let (scenario, proxy) = behind_a_proxy();
    proxy.set(|request| request.writes(".zst").then_some(Fault::Hang));
    let _holder = scenario.start_daemon();
    wait_until("the holder is stuck", || proxy.requests().iter().any(|request| request.writes(".zst")));
    let other = scenario.start_another_daemon();
    wait_until("the other has had a cycle", || other.metric(LAST_SUCCESS, &[]) > Some(0.0));
    assert_eq!(other.metric(LAST_SUCCESS, &scenario.labels("events")), Some(0.0));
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
