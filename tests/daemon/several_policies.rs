//! On a collection with several policies, none hides or stops another.

use std::fs;

use serde_json::Value;

use crate::support::*;

fn of_kind(kind: &str, mut documents: Vec<Document>) -> Vec<Document> {
    documents.iter_mut().for_each(|document| drop(document.insert("kind", kind)));
    documents
}

/// For the `events` of the kind `name`.
fn policy(scenario: &Scenario, name: &str, keys: &str) -> String {
    scenario.managed_policy("events", &format!("name = '{name}'\nfilter = '{{\"kind\": \"{name}\"}}'\n{keys}"))
}

/// An archive whose folder is not made.
fn folder_archive(scenario: &Scenario, name: &str) -> String {
    format!("[archives.{name}]\nurl = {:?}\n", scenario.folder().join(name))
}

fn last_errors(scenario: &Scenario) -> Vec<Value> {
    let status = scenario.report(&["status"]).expect_success().json();
    status["collections"].as_array().unwrap().iter().map(|row| row["last_error"].clone()).collect()
}

/// `a` has no folder, `b` a store that never answers, and `c` more work than fits in one turn.
fn backlog_behind_two_failures() -> Scenario {
    let mut scenario = Scenario::new();
    scenario.set_daemon("interval", "1h");
    scenario.seed("events", of_kind("c", aged_documents(0..900, 40)));
    scenario.insert(
        "events",
        [of_kind("a", aged_documents(900..901, 40)), of_kind("b", aged_documents(901..902, 40))].concat(),
    );
    let silent = format!(
        "[archives.silent]\nurl = 's3://{BUCKET}/x'\n[archives.silent.options]\nendpoint = 'http://127.0.0.1:{}'\n\
         allow_http = 'true'\ntimeout = '2s'\n{}\n",
        serve(|_| None),
        Service::Minio.credentials(),
    );
    let policies = [
        folder_archive(&scenario, "gone"),
        silent,
        policy(&scenario, "a", "delete = true\narchive = 'gone'"),
        policy(&scenario, "b", "delete = true\narchive = 'silent'"),
        policy(&scenario, "c", "delete = true\nmax_rate = 20"),
    ];
    scenario.write_policies(&policies.concat());
    scenario
}

#[test]
fn a_run_finishes_a_backlog_and_names_each_policy_that_failed() {
    let scenario = backlog_behind_two_failures();
    let run = scenario.run_once().expect_code(3);
    assert_eq!(scenario.count("events"), 2);
    run.expect_stderr("policy `a`: the archive folder")
        .expect_stderr("policy `b`: the archive `silent` did not answer");
    let errors = last_errors(&scenario);
    assert!(
        errors[0].as_str().unwrap().contains("gone") && errors[1].as_str().unwrap().contains("silent"),
        "{errors:?}"
    );
    assert!(errors[2].is_null(), "{errors:?}");
}

/// Eight collections under a policy with no archive, and an archive that never answers.
fn beside_a_silent_archive(scenario: &mut Scenario) -> Proxy {
    scenario.set_daemon("interval", "1h");
    (0..8).for_each(|number| drop(scenario.seed(&format!("logs{number}"), aged_documents(0..2, 40))));
    let store = Proxy::before(serve(|_| None));
    store.set(|_| Some(Fault::Hang));
    let silent = format!(
        "[archives.silent]\nurl = 's3://{BUCKET}/x'\n[archives.silent.options]\nendpoint = 'http://127.0.0.1:{}'\n\
         allow_http = 'true'\ntimeout = '1s'\n{}\n",
        store.port,
        Service::Minio.credentials(),
    );
    scenario.write_policies(&(silent + &scenario.managed_policy("logs*", "delete = true\narchive = 'none'")));
    scenario.approve();
    store
}

#[test]
fn a_silent_archive_is_not_waited_for_in_every_turn_of_other_policies() {
    let mut scenario = Scenario::new();
    let store = beside_a_silent_archive(&mut scenario);
    let before = store.requests().len();
    scenario.run(&["hold", "list"]);
    let one_look = store.requests().len() - before;
    scenario.run_once().expect_success();
    assert!((0..8).all(|number| scenario.count(&format!("logs{number}")) == 0));
    let looks = (store.requests().len() - before) / one_look - 1;
    assert!(looks < 8, "{looks} looks");
}

#[test]
fn a_budget_is_spent_once_however_many_turns_another_policy_takes() {
    let scenario = Scenario::on(standalone());
    scenario.seed("events", of_kind("a", aged_documents(0..20, 40)));
    // A standalone server cannot compare this one, so its policy goes round again.
    let twice = bson::rawdoc! { "_id": 20, "kind": "c", "at": days_ago(40), "x": 1, "x": 2 };
    scenario.collection("events").clone_with_type::<RawDocumentBuf>().insert_one(twice).run().unwrap();
    let policies =
        [policy(&scenario, "a", "delete = true\nmax_per_cycle = 2"), policy(&scenario, "c", "delete = true")];
    scenario.write_policies(&policies.concat());
    scenario.run_once();
    assert_eq!(scenario.count("events"), 19);
}

#[test]
fn the_daemon_does_not_wait_an_interval_with_a_backlog_because_another_policy_failed() {
    let scenario = backlog_behind_two_failures();
    let daemon = scenario.start_daemon();
    wait_until("the backlog is gone", || scenario.count("events") == 2);
    daemon.wait_for_metric("retentiond_work_failing", &scenario.labels("events"), 1.0);
}

#[test]
fn damage_counts_whichever_policy_found_it_and_once_in_a_shared_archive() {
    let scenario = Scenario::new();
    for (kind, first) in [("a", 0), ("b", 10), ("c", 20)] {
        scenario.seed("events", of_kind(kind, aged_documents(first..first + 5, 40)));
    }
    fs::create_dir(scenario.folder().join("other")).unwrap();
    let policies = [
        folder_archive(&scenario, "other"),
        policy(&scenario, "a", "delete = true"),
        policy(&scenario, "b", "delete = true"),
        policy(&scenario, "c", "delete = true\narchive = 'other'"),
    ];
    scenario.write_policies(&policies.concat());
    scenario.run_once().expect_success();
    Archive::damage(&scenario.archive().data_files()[0]);
    let (daemon, labels) = (scenario.start_daemon(), scenario.labels("events"));
    scenario.wait_for_turn("events");
    scenario.wait_for_turn("events");
    assert_eq!(daemon.metric("retentiond_damaged_batches", &labels), Some(1.0));

    daemon.terminate();
    scenario.take_store_down();
    scenario.start_daemon().wait_for_metric("retentiond_damaged_batches", &labels, 1.0);
}

#[test]
fn kept_buckets_add_up_over_the_policies() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at", "metaField": "kind" } });
    for (kind, case) in [("a", 1), ("a", 7), ("b", 1), ("b", 7), ("neither", 1)] {
        scenario.insert("events", [doc! { "at": days_ago(50), "kind": kind, "case": case }]);
    }
    scenario.write_policies(&["a", "b"].map(|name| policy(&scenario, name, "delete = true")).concat());
    scenario.hold("case", "events", r#"{"case": 7}"#).expect_success();
    let cycle = scenario.report(&["run", "--once"]).expect_success().json();
    assert_eq!(cycle["collections"][0]["kept_buckets"], 2, "{cycle}");
}

#[test]
fn a_bucket_that_two_policies_keep_counts_once() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "events", "timeseries": { "timeField": "at" } });
    let at = days_ago(50);
    scenario.insert("events", ["a", "b"].map(|kind| doc! { "at": at, "kind": kind }));
    scenario.write_policies(&["a", "b"].map(|name| policy(&scenario, name, "delete = true")).concat());
    let cycle = scenario.report(&["run", "--once"]).expect_success().json();
    assert_eq!(cycle["collections"][0]["kept_buckets"], 1, "{cycle}");
}

#[test]
fn status_keeps_the_last_turn_through_an_erase() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true");
    scenario.run_once().expect_success();
    scenario.take_store_down();
    scenario.run_once().expect_code(3);
    scenario.bring_store_back();
    let before = scenario.status("events");
    scenario
        .run_on("events", &["archive", "erase", "--where", r#"{"_id": 1}"#, "--reason", "asked", "--yes"])
        .expect_success();
    let after = scenario.status("events");
    assert!(after["last_error"].is_string(), "{after}");
    assert_eq!(after["last_turn_at"], before["last_turn_at"]);
}
