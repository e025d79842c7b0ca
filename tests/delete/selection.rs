//! Which collections and documents a policy reaches.

use std::fs;

use crate::support::*;

fn orders() -> Vec<Document> {
    let statuses = ["open", "closed", "void"].into_iter().cycle();
    aged_documents(0..30, 40)
        .into_iter()
        .zip(statuses)
        .map(|(mut order, status)| {
            order.insert("status", status);
            order
        })
        .collect()
}

#[test]
fn globs_match_whole_names() {
    let scenario = Scenario::new();
    let (matched, others) = (["log_", "log_a.b", "day1"], ["my_log_a", "LOG_a", "day", "day12"]);
    for name in matched.iter().chain(&others) {
        scenario.seed(name, aged_documents(0..3, 40));
    }
    let policies = ["log_*", "day?"].map(|glob| scenario.managed_policy(glob, "delete = true"));
    scenario.write_policies(&policies.concat());
    scenario.run_once().expect_success();
    assert_eq!(matched.map(|name| scenario.count(name)), [0; 3]);
    assert_eq!(others.map(|name| scenario.count(name)), [3; 4]);
}

#[test]
fn a_glob_never_reaches_internal_collections() {
    let server = ServerBuilder::replica_set().start();
    let scenario = Scenario::on(&server);
    scenario.seed("events", aged_documents(0..3, 40));
    let internal = [
        ("admin", "events"),
        ("config", "events"),
        ("local", "events"),
        (scenario.control.name(), "events"),
        (scenario.database.name(), "system.js"),
    ]
    .map(|(database, name)| scenario.client.database(database).collection::<Document>(name));
    for collection in &internal {
        let index = mongodb::IndexModel::builder().keys(doc! { "at": 1 }).build();
        collection.create_index(index).run().unwrap();
        // `local` refuses the retryable writes that the driver's own insert would send.
        let insert = doc! { "insert": collection.name(), "documents": aged_documents(0..3, 40) };
        scenario.client.database(&collection.namespace().db).run_command(insert).run().unwrap();
    }
    scenario.manage("all", "collections = ['*.*']\ndelete = true");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_eq!(internal.map(|c| c.count_documents(doc! {}).run().unwrap()), [3; 5]);
    assert_eq!(scenario.archive().documents().len(), 3);
}

#[test]
fn included_files_add_policies() {
    let scenario = Scenario::new();
    scenario.seed("events", aged_documents(0..3, 40));
    scenario.write_policies("");
    let main = fs::read_to_string(scenario.config_path()).unwrap();
    fs::write(scenario.config_path(), format!("include = ['conf.d/*.toml']\n{main}")).unwrap();
    fs::create_dir(scenario.folder().join("conf.d")).unwrap();
    let policy = scenario.managed_policy("events", "delete = true");
    fs::write(scenario.folder().join("conf.d/events.toml"), policy).unwrap();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
}

#[test]
fn only_documents_inside_the_filter_go() {
    let scenario = Scenario::new();
    scenario.seed("orders", orders());
    let going = scenario.matching("orders", doc! { "status": "closed", "_id": { "$lt": 20 } });
    let filter = r#"{"status": "closed", "_id": {"$lt": {"$numberLong": "20"}}}"#;
    scenario.manage("orders", &format!("delete = true\nfilter = '{filter}'"));
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.archive().documents(), &going);
    assert_eq!(scenario.count("orders"), 30 - 7);
}

#[test]
fn a_filter_on_the_time_field_narrows_retention_and_does_not_replace_it() {
    let scenario = Scenario::new();
    scenario.seed("events", [aged_documents(0..3, 40), aged_documents(3..5, 1)].concat());
    scenario.manage("events", "delete = true\nfilter = '{\"at\": {\"$exists\": true}}'");
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 2);
}

#[test]
fn policies_share_a_collection_when_their_filters_cannot_overlap() {
    let scenario = Scenario::new();
    scenario.seed("orders", orders());
    let staying = scenario.matching("orders", doc! { "status": "open" });
    let going = scenario.matching("orders", doc! { "status": { "$ne": "open" } });
    let policies = [("open", "365d"), ("closed", "30d"), ("void", "7d")].map(|(status, retain)| {
        let keys = format!("name = '{status}'\nretain = '{retain}'\ndelete = true");
        scenario.managed_policy("orders", &format!("{keys}\nfilter = '{{\"status\": \"{status}\"}}'"))
    });
    scenario.write_policies(&policies.concat());
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("orders"), &staying);
    assert_same_documents(&scenario.archive().documents(), &going);
}

#[test]
fn a_document_that_an_array_puts_under_two_policies_stays_for_the_longer_one() {
    let scenario = Scenario::new();
    let both = doc! { "_id": 1, "at": days_ago(40), "tag": ["short", "long"] };
    scenario.seed("events", [both.clone(), doc! { "_id": 2, "at": days_ago(40), "tag": "short" }]);
    let policies = [("short", "30d"), ("long", "365d")].map(|(tag, retain)| {
        let keys = format!("name = '{tag}'\nretain = '{retain}'\ndelete = true");
        scenario.managed_policy("events", &format!("{keys}\nfilter = '{{\"tag\": \"{tag}\"}}'"))
    });
    scenario.write_policies(&policies.concat());
    scenario.run_once().expect_success();
    assert_same_documents(&scenario.documents("events"), &[raw(&both)]);
}

#[test]
fn a_clash_is_reported_and_stops_deletion_only_there() {
    let scenario = Scenario::new();
    scenario.seed("orders", orders());
    scenario.seed("other", orders());
    let narrow = "name = 'narrow'\ndelete = true\nfilter = '{\"status\": \"closed\"}'";
    let policies =
        [scenario.managed_policy("o*", "name = 'wide'\ndelete = true"), scenario.managed_policy("ord*", narrow)];
    scenario.write_policies(&policies.concat());
    scenario.run_once().expect_code(3).expect_stderr("wide").expect_stderr("narrow");
    assert_eq!((scenario.count("orders"), scenario.count("other")), (30, 0));
}

#[test]
fn a_never_policy_wins_over_a_deleting_glob() {
    let scenario = Scenario::new();
    scenario.seed("invoices", aged_documents(0..3, 40));
    let policies = [scenario.managed_policy("*", "delete = true"), scenario.policy("invoices", "expiry = 'never'")];
    scenario.write_policies(&policies.concat());
    scenario.run_once().expect_code(3).expect_stderr("invoices");
    assert_eq!(scenario.count("invoices"), 3);
}

#[test]
fn the_other_modes_delete_nothing_and_their_findings_do_not_fail_the_run() {
    let scenario = Scenario::new();
    let timed = "time_field = 'at'\nretain = '30d'";
    let modes = [("ttl", timed), ("external", timed), ("never", "")];
    let policies = modes.map(|(mode, keys)| {
        scenario.seed(mode, aged_documents(0..3, 40));
        scenario.policy(mode, &format!("expiry = '{mode}'\n{keys}"))
    });
    scenario.write_policies(&policies.concat());
    scenario.run_once().expect_success();
    assert_eq!(modes.map(|(mode, _)| scenario.count(mode)), [3; 3]);
    assert!(scenario.archive().data_files().is_empty());
}
