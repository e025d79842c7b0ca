//! `archive restore --in-place`.

use serde_json::Value;

use crate::support::*;

#[track_caller]
fn restore(scenario: &Scenario, arguments: &[&str]) -> Output {
    scenario.run_on("events", &[&["archive", "restore", "--in-place", "--format", "json"], arguments].concat())
}

fn counts(report: &Value) -> [u64; 3] {
    [&report["restored"], &report["expired"]["count"], &report["left_to_ttl"]["count"]]
        .map(|count| count.as_u64().unwrap())
}

/// Five documents of 20 days and five of 200, all deleted under these keys.
fn deleted(keys: &str) -> (Scenario, Vec<RawDocumentBuf>) {
    let scenario = Scenario::new();
    let documents = scenario.seed("events", [aged_documents(0..5, 20), aged_documents(5..10, 200)].concat());
    scenario.manage("events", &format!("delete = true\nretain = '9d'\n{keys}"));
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    (scenario, documents)
}

#[test]
fn it_undoes_a_wrong_retain_and_the_evidence_still_reconciles() {
    let (scenario, documents) = deleted("");
    restore(&scenario, &[]).expect_code(3).expect_stderr("--keep");
    scenario.manage("events", "delete = true\nretain = '90d'");
    assert_eq!(counts(&restore(&scenario, &["--dry-run"]).expect_success().json()), [5, 5, 0]);
    assert_eq!(scenario.count("events"), 0);
    assert_eq!(counts(&restore(&scenario, &[]).expect_success().json()), [5, 5, 0]);
    assert_eq!(restore(&scenario, &[]).expect_success().json()["already_present"], 5);
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &documents[..5]);

    scenario.manage("events", "delete = true\nretain = '10d'");
    scenario.approve();
    scenario.run_once().expect_success();
    let account = scenario.report(&["archive", "evidence"]).expect_success().json()["collections"][0].take();
    assert_eq!([&account["deleted"], &account["restored"]], [15, 5]);
    assert_same_documents(&scenario.find_archived("events", &[]), &documents);
}

#[test]
fn it_goes_by_the_filter_the_tenants_and_the_references_of_today() {
    let (scenario, documents) = deleted("");
    scenario.insert("tenants", (0..10).map(|id| doc! { "_id": id, "days": if id == 7 { 365 } else { 10 } }));
    scenario.insert("disputes", [doc! { "event": 8 }]);
    scenario.create_index("disputes", doc! { "event": 1 }, doc! {});
    let [tenants, disputes] = ["tenants", "disputes"].map(|name| scenario.namespace(name));
    let mut expected = Vec::new();
    let on_the_server = mongodb_at_least(5, 1).then(|| ("filter = '{\"_id\": {\"$ne\": 6}}'".to_owned(), 6));
    let rules = [
        ("filter = '{\"_id\": {\"$gt\": 0}}'".to_owned(), 0),
        (format!("retain_by = {{ field = '_id', collection = '{tenants}', value = 'days', unit = 'd' }}"), 7),
        (format!("keep_if_referenced = [{{ collection = '{disputes}', field = 'event' }}]"), 8),
    ];
    for (keys, id) in rules.into_iter().chain(on_the_server) {
        scenario.manage("events", &format!("delete = true\nretain = '9d'\n{keys}"));
        restore(&scenario, &[]).expect_success();
        expected.push(documents[id].clone());
        assert_same_documents(&scenario.documents("events"), &expected);
    }
}

#[test]
fn an_expired_document_comes_back_under_a_hold() {
    let (scenario, documents) = deleted("");
    scenario.hold("case", "events", "{_id: 7}").expect_success();
    assert_eq!(counts(&restore(&scenario, &[]).expect_success().json()), [1, 9, 0]);
    scenario.run_once().expect_success();
    assert_eq!(scenario.documents("events"), documents[7..8]);
}

#[test]
fn keep_has_it_stay_that_long_and_no_longer() {
    let (scenario, documents) = deleted("");
    let daemon = scenario.start_daemon();
    restore(&scenario, &["--id", "7", "--keep", "30d"]).expect_success();
    restore(&scenario, &["--id", "8", "--keep", "3s"]).expect_success();
    scenario.insert("events", aged_documents(20..21, 200));
    wait_until("the shorter hold has ended", || scenario.count("events") == 1);
    daemon.terminate();
    scenario.run_once().expect_success();
    assert_eq!(scenario.documents("events"), documents[7..8]);
    scenario.run(&["hold", "list"]).expect_success().expect_stdout("ends by itself");
    assert!(scenario.trail_actions().contains(&"hold-release".to_owned()));
    scenario.run(&["archive", "evidence"]).expect_success();
    restore(&scenario, &["--keep", "30"]).expect_code(2);
}

#[test]
fn keep_covers_more_documents_than_a_hold_can_name() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..6000, 200));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    assert_eq!(counts(&restore(&scenario, &["--keep", "1d"]).expect_success().json()), [6000, 0, 0]);
    scenario.insert("events", aged_documents(6000..6010, 100));
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 6000);
}

#[test]
fn what_a_ttl_would_take_again_is_refused_whatever_is_asked() {
    let (scenario, documents) = deleted("");
    scenario.collection("events").drop_indexes().run().unwrap();
    scenario.create_ttl_index("events", 30 * DAY);
    scenario.write_policies(&scenario.ttl_policy("events", ""));
    restore(&scenario, &["--id", "7"]).expect_code(3).expect_stderr("TTL would remove");
    restore(&scenario, &["--id", "1", "--keep", "20d"]).expect_code(3).expect_stderr("TTL would remove");
    assert_eq!(scenario.count("events"), 0);
    assert_eq!(counts(&restore(&scenario, &[]).expect_success().json()), [5, 0, 5]);
    assert_same_documents(&scenario.documents("events"), &documents[..5]);

    // The index counts, whatever the policy says.
    scenario.write_policies(&scenario.ttl_policy("events", "retain = '300d'"));
    assert_eq!(counts(&restore(&scenario, &[]).json()), [0, 0, 5]);
    scenario.write_policies(&scenario.ttl_policy("events", ""));
    scenario.hold("case", "events", "{_id: 7}").expect_success().expect_stdout("parked");
    assert_eq!(counts(&restore(&scenario, &["--id", "7"]).expect_success().json()), [1, 0, 0]);
}

#[test]
fn part_of_a_document_is_never_put_back_and_a_live_one_is_never_replaced() {
    let (scenario, _) = deleted("fields = ['payload']");
    restore(&scenario, &["--keep", "1d"]).expect_code(3).expect_stderr("`fields`");
    assert_eq!(scenario.count("events"), 0);

    let (scenario, _) = deleted("");
    scenario.manage("events", "delete = true\nretain = '90d'");
    scenario.insert("events", [doc! { "_id": 1, "at": days_ago(0) }]);
    assert_eq!(restore(&scenario, &[]).expect_code(3).json()["conflicts"]["count"], 1);
    assert!(scenario.matching("events", doc! { "_id": 1 })[0].get("payload").unwrap().is_none());
}
