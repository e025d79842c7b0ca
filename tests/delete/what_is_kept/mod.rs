//! `keep_if_referenced`, `fields`, quarantine, and an early export under `managed`.

mod spellings;

use std::time::Duration;

use crate::support::*;

on_each_topology!(a_referenced_document_stays_until_the_reference_goes);

fn keep_for_orders(scenario: &Scenario, rest: &str) {
    let orders = scenario.namespace("orders");
    scenario
        .manage("customers", &format!("delete = true\nkeep_if_referenced = [{{ collection = '{orders}', {rest} }}]"));
}

fn ids(scenario: &Scenario) -> Vec<i32> {
    let mut ids: Vec<_> = scenario.documents("customers").iter().map(|kept| kept.get_i32("_id").unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn a_referenced_document_stays_until_the_reference_goes(scenario: Scenario) {
    let seeded = scenario.seed("customers", aged_documents(0..10, 40));
    scenario.create_index("orders", doc! { "customer": 1 }, doc! {});
    // The server takes a long and a double for the same number, and an array for each of its elements.
    scenario.insert("orders", [doc! { "customer": 1 }, doc! { "customer": 2_i64 }, doc! { "customer": [3.0, 4.0] }]);
    keep_for_orders(&scenario, "field = 'customer'");
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario), [1, 2, 3, 4]);
    let files = scenario.archive().data_files();
    scenario.run_once().expect_success();
    assert_eq!(scenario.archive().data_files(), files, "kept documents are exported over and over");

    scenario.collection("orders").delete_many(doc! {}).run().unwrap();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("customers"), 0);
    assert_same_documents(&scenario.find_archived("customers", &[]), &seeded);
}

#[test]
fn a_reference_can_use_another_key_and_a_dotted_path() {
    let scenario = Scenario::new();
    scenario.seed("customers", (0..3).map(|id| doc! { "_id": id, "at": days_ago(40), "code": format!("c{id}") }));
    scenario.create_index("orders", doc! { "lines.buyer": 1 }, doc! {});
    scenario.insert("orders", [doc! { "lines": [{ "buyer": "c1" }, { "buyer": "2" }] }]);
    keep_for_orders(&scenario, "field = 'lines.buyer', key = 'code'");
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario), [1]);
}

#[test]
fn a_missing_referring_collection_stops_deletion() {
    let scenario = Scenario::new();
    scenario.seed("customers", aged_documents(0..3, 40));
    keep_for_orders(&scenario, "field = 'customer'");
    scenario.run_once().expect_code(3).expect_stderr(&scenario.namespace("orders"));
    assert_eq!(scenario.count("customers"), 3);
}

#[test]
fn a_referring_collection_that_goes_in_mid_turn_stops_deletion() {
    for server in [ServerBuilder::replica_set(), ServerBuilder::standalone()] {
        let server = server.test_commands().start();
        let scenario = Scenario::on(&server);
        scenario.seed("customers", aged_documents(0..3, 40));
        scenario.insert("orders", [doc! { "customer": 1 }]);
        keep_for_orders(&scenario, "field = 'customer'");
        let slow = FailPoint::delay(&server, &scenario.namespace("orders"), &["distinct"], Duration::from_secs(3));
        let mut run = scenario.spawn(&["run", "--once"]);
        slow.wait_until_entered();
        scenario.collection("orders").drop().run().unwrap();
        slow.release();
        let output = run.wait();
        assert!(ids(&scenario).contains(&1), "the referenced document is gone");
        output.expect_code(3).expect_stderr(&scenario.namespace("orders"));
    }
}

#[test]
fn a_position_in_an_array_is_refused_where_it_would_lose_data() {
    let scenario = Scenario::new();
    scenario.seed("customers", [doc! { "_id": 1, "at": days_ago(40), "codes": ["c1"] }]);
    scenario.insert("orders", [doc! { "code": "c1", "codes": ["c1"] }]);
    let expect_refusal = || {
        let output = scenario.run_once();
        assert_eq!(ids(&scenario), [1]);
        output.expect_code(2).expect_stderr("position");
    };
    for keys in ["field = 'code', key = 'codes.0'", "field = 'codes.0', key = 'codes'"] {
        keep_for_orders(&scenario, keys);
        expect_refusal();
    }
    let rollup =
        format!("rollup = [{{ into = '{}', unit = 'day', fields = ['codes.0'] }}]", scenario.namespace("days"));
    for keys in ["fields = ['codes.0']", "time_field = 'visits.0.at'", &rollup] {
        scenario.manage("customers", &format!("delete = true\n{keys}"));
        expect_refusal();
    }
}

#[test]
fn a_view_refers_only_while_its_collection_exists() {
    let scenario = Scenario::new();
    scenario.seed("customers", aged_documents(0..3, 40));
    scenario.execute(doc! { "create": "orders", "viewOn": "open" });
    scenario.execute(doc! { "create": "open", "viewOn": "sales", "pipeline": [{ "$match": { "open": true } }] });
    keep_for_orders(&scenario, "field = 'customer'");
    let output = scenario.run_once();
    assert_eq!(ids(&scenario), [0, 1, 2]);
    output.expect_code(3).expect_stderr(&scenario.namespace("sales"));
    let customers = scenario.namespace("customers");
    let explained = scenario.run(&["explain", "--collection", &customers, "--id", "1"]);
    explained.expect_success().expect_stdout(&scenario.namespace("sales"));

    scenario.insert("sales", [doc! { "customer": 1, "open": true }, doc! { "customer": 2 }]);
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario), [1]);
}

#[test]
fn a_field_that_holds_another_type_than_the_key_keeps_what_it_points_to() {
    for field in ["customer", "text", "customer.$id"] {
        let scenario = Scenario::new();
        scenario.seed("customers", aged_documents(0..3, 40));
        scenario.create_index("orders", doc! { "text": 1 }, doc! {});
        let order = doc! { "customer": { "$ref": "customers", "$id": 1 }, "text": ["1"] };
        scenario.insert("orders", [doc! { "customer": null, "text": [] }, order]);
        keep_for_orders(&scenario, &format!("field = '{field}'"));
        scenario.run_once().expect_success();
        assert_eq!(ids(&scenario), [1], "{field}");
    }
}

#[test]
fn a_reference_whose_types_cannot_be_compared_in_time_stops_deletion() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    scenario.seed("customers", aged_documents(0..3, 40));
    scenario.create_index("orders", doc! { "customer": 1 }, doc! {});
    scenario.insert("orders", [doc! { "customer": "1" }]);
    keep_for_orders(&scenario, "field = 'customer'");
    FailPoint::time_out(&server, &scenario.namespace("orders"), "find");
    let output = scenario.run_once();
    assert_eq!(ids(&scenario), [0, 1, 2]);
    output.expect_code(3).expect_stderr("query_timeout");
    assert_eq!(scenario.archive().documents().len(), 3);
}

#[test]
fn keys_of_several_types_allow_references_of_each() {
    let (scenario, at) = (Scenario::new(), days_ago(40));
    let keys = [bson::bson!(1), bson::bson!(["a", 2]), Bson::Null, bson::bson!("b")];
    scenario.seed("customers", (0..).zip(keys).map(|(id, keys)| doc! { "_id": id, "at": at, "codes": keys }));
    scenario.insert("orders", [doc! { "code": ["a", 1.0] }]);
    keep_for_orders(&scenario, "field = 'code', key = 'codes'");
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario), [0, 1]);
}

#[test]
fn a_mistyped_field_or_key_stops_deletion_unless_it_is_indexed() {
    let scenario = Scenario::new();
    scenario.seed("customers", aged_documents(0..3, 40));
    scenario.insert("orders", [doc! { "customer": 1 }]);
    for (keys, mistyped) in [("field = 'customer', key = 'id'", "`id`"), ("field = 'buyer'", "`buyer`")] {
        keep_for_orders(&scenario, keys);
        scenario.run_once().expect_code(3).expect_stderr(mistyped);
        assert_eq!(scenario.count("customers"), 3);
    }
    scenario.create_index("orders", doc! { "buyer": 1 }, doc! {});
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("customers"), 0);
}

#[test]
fn fields_limits_the_copy_and_keeps_the_identity() {
    let scenario = Scenario::new();
    let at = days_ago(40);
    scenario.seed("events", [doc! { "_id": 1, "at": at, "a": 1, "secret": "x", "b": { "c": 2, "d": 3 } }]);
    scenario.manage("events", "delete = true\nfields = ['a', 'b.c']");
    scenario.approve();
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("events"), 0);
    assert_same_documents(&scenario.archive().documents(), &[rawdoc! { "_id": 1, "at": at, "a": 1, "b": { "c": 2 } }]);
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn with_fields_the_guard_still_covers_the_whole_document() {
    for server in [ServerBuilder::replica_set(), ServerBuilder::standalone()] {
        let server = server.test_commands().start();
        let scenario = Scenario::on(&server);
        scenario.seed("events", (0..5).map(|id| doc! { "_id": id, "at": days_ago(40), "a": 1, "state": "closed" }));
        scenario.manage("events", "delete = true\nfields = ['a']\nfilter = '{\"state\": \"closed\"}'");
        scenario.approve();
        let slow = FailPoint::delay(&server, &scenario.namespace("events"), &["delete"], Duration::from_secs(3));
        let mut run = scenario.spawn(&["run", "--once"]);
        slow.wait_until_entered();
        scenario.edit("events", 3, doc! { "state": "reopened" });
        let reopened = scenario.matching("events", doc! { "_id": 3 });
        slow.release();
        run.wait().expect_success();
        assert_same_documents(&scenario.documents("events"), &reopened);
    }
}

#[test]
fn quarantine_copies_undated_documents_once_and_deletes_none() {
    let scenario = Scenario::new();
    let undated = scenario.seed("events", [doc! { "_id": "a" }, doc! { "_id": "b", "at": "May" }, doc! { "at": null }]);
    scenario.insert("events", aged_documents(0..5, 40));
    scenario.manage("events", "delete = true\nundated = 'quarantine'");
    let quarantine = Archive::at(scenario.archive_of("events").root().join("undated"));
    for _ in 0..2 {
        scenario.run_once().expect_success();
        assert_same_documents(&scenario.documents("events"), &undated);
        assert_same_documents(&quarantine.documents(), &undated);
    }
    scenario.edit("events", "b", doc! { "at": "June" });
    scenario.run_once().expect_success();
    assert_none_lost(&quarantine.documents(), &scenario.documents("events"));
    scenario.run(&["archive", "verify"]).expect_success();
}

#[test]
fn export_after_under_managed_copies_early_and_deletes_at_retention() {
    let scenario = Scenario::new();
    scenario.seed("events", [aged_documents(0..2, 40), aged_documents(2..5, 10), aged_documents(5..9, 1)].concat());
    let [copied, kept] =
        [doc! { "$lt": 5 }, doc! { "$gte": 2 }].map(|ids| scenario.matching("events", doc! { "_id": ids }));
    scenario.manage("events", "delete = true\nexport_after = '5d'");
    for _ in 0..2 {
        scenario.run_once().expect_success();
        assert_same_documents(&scenario.archive().documents(), &copied);
        assert_same_documents(&scenario.documents("events"), &kept);
    }
}
