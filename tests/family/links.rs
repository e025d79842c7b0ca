//! How children and their parents find each other.

use bson::oid::ObjectId;

use super::*;

fn restored_items(scenario: &Scenario, arguments: &[&str]) -> Vec<i32> {
    let into = Scenario::new();
    restore(scenario, &into, "orders", arguments).expect_success();
    ids(&into, "items")
}

#[test]
fn a_child_is_found_in_every_form_of_its_parents_key() {
    let scenario = Scenario::new();
    let (old, other, young) = (ObjectId::new(), ObjectId::new(), ObjectId::new());
    let order = |id: Bson, days| doc! { "_id": id, "at": days_ago(days) };
    scenario
        .seed("orders", [order(old.into(), 40), order(other.into(), 40), order(young.into(), 1), order(42.into(), 41)]);
    let references = bson::bson!([
        old, old.to_hex(), { "$ref": "orders", "$id": old }, [other, old], 42.0, "42", other,
        young, young.to_hex(), [old, young.to_hex()], null,
    ]);
    let items = references.as_array().unwrap().iter().zip(0..).map(|(order, id)| doc! { "_id": id, "order": order });
    scenario.insert("items", items);
    manage_items(&scenario, "field = 'order'");
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario, "items"), [7, 8, 9, 10]);
    assert_eq!(restored_items(&scenario, &["--where", &format!("{{_id: ObjectId('{old}')}}")]), [0, 1, 2, 3, 9]);
    assert_eq!(restored_items(&scenario, &["--where", "{_id: 42}"]), [4, 5]);
}

#[test]
fn a_parent_can_hold_the_keys_of_its_children_in_subdocuments() {
    let scenario = Scenario::new();
    let order = |id, days, items: [i32; 2]| {
        doc! { "_id": id, "at": days_ago(days), "lines": items.map(|item| doc! { "item": item }).to_vec() }
    };
    scenario.seed("orders", [order(1, 40, [1, 2]), order(2, 1, [2, 3]), doc! { "_id": 3, "at": days_ago(40) }]);
    scenario.insert("items", (1..5).map(|id| doc! { "_id": id }));
    manage_items(&scenario, "key = 'lines.item'");
    scenario.run_once().expect_success();
    assert_eq!((ids(&scenario, "orders"), ids(&scenario, "items")), (vec![2], vec![2, 3, 4]));
    assert_eq!(restored_items(&scenario, &[]), [1, 2]);
}

#[test]
fn text_is_tied_under_the_collation_of_either_side() {
    let scenario = Scenario::new();
    scenario.execute(doc! { "create": "items", "collation": { "locale": "en", "strength": 2 } });
    let order = |id, code, days| doc! { "_id": id, "code": code, "at": days_ago(days) };
    scenario.seed("orders", [order(1, "ada", 40), order(2, "bob", 41), order(3, "BOB", 1), order(4, "eve", 42)]);
    scenario.insert(
        "items",
        ["ada", "ADA", "Bob", "EVE"].iter().zip(0..).map(|(code, id)| doc! { "_id": id, "code": code }),
    );
    manage_items(&scenario, "field = 'code', key = 'code'");
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario, "items"), [2]);
    assert_eq!(restored_items(&scenario, &["--where", "{_id: 1}"]), [0, 1]);
    scenario.run_on("orders", &["archive", "erase", "--where", "{_id: 1}", "--yes"]).expect_success();
    assert_eq!(scenario.archive_of("items").documents().len(), 2);
}

#[test]
fn a_shared_child_comes_back_with_any_one_of_its_parents() {
    let scenario = Scenario::new();
    scenario.seed("orders", [1, 2, 3].map(|id| doc! { "_id": id, "at": seconds_ago(100 * 86_400 - i64::from(id)) }));
    scenario.insert("orders", [doc! { "_id": 4, "at": days_ago(10) }]);
    scenario.insert("items", [doc! { "_id": 1, "order": [1, 3] }, doc! { "_id": 2, "order": [2, 4] }]);
    manage_items(&scenario, "field = 'order'");
    scenario.run_once().expect_success();
    scenario.edit("items", 2, doc! { "edited": true });
    let newest = scenario.documents("items");
    scenario.edit("orders", 4, doc! { "at": days_ago(31) });
    scenario.run_once().expect_success();
    for (order, item) in [(1, 1), (2, 2), (3, 1), (4, 2)] {
        assert_eq!(restored_items(&scenario, &["--where", &format!("{{_id: {order}}}")]), [item]);
    }
    let into = Scenario::new();
    restore(&scenario, &into, "orders", &["--where", "{_id: 2}"]).expect_success();
    assert_same_documents(&into.documents("items"), &newest);
}

#[test]
fn the_parents_of_another_policy_keep_a_child_until_that_is_approved_away() {
    let scenario = Scenario::new();
    let with_items = |name: &str, keys: &str| {
        let children = format!("children = [{{ collection = '{}', key = 'item' }}]", scenario.namespace("items"));
        scenario.managed_policy(name, &format!("{children}\n{keys}"))
    };
    scenario.seed("orders", (1..3).map(|id| doc! { "_id": id, "at": days_ago(40), "item": id }));
    scenario.seed("quotes", (2..4).map(|id| doc! { "_id": id, "at": days_ago(1), "item": id }));
    scenario.insert("items", (1..4).map(|id| doc! { "_id": id }));
    scenario.write_policies(&(with_items("orders", "delete = true") + &with_items("quotes", "delete = true")));
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario, "items"), [2, 3]);

    scenario.insert("orders", [doc! { "_id": 3, "at": days_ago(40), "item": 3 }]);
    scenario.write_policies(&with_items("orders", "delete = true"));
    scenario.run_once();
    scenario.expect_blocker("orders", "no longer keeps");
    assert_eq!(ids(&scenario, "items"), [2, 3]);
}

#[test]
fn a_link_that_may_miss_children_stops_deletion() {
    let scenario = Scenario::new();
    let id = ObjectId::new();
    scenario.seed("orders", [doc! { "_id": id, "at": days_ago(40) }]);
    scenario.insert("items", [doc! { "_id": 1, "order": id }, doc! { "_id": 2, "order": format!("order:{id}") }]);
    for (tie, cause) in [("field = 'order'", "cannot be compared"), ("field = 'ordre'", "found in no document")] {
        manage_items(&scenario, tie);
        scenario.run_once().expect_code(3).expect_stderr(cause).expect_stderr("`children`");
        scenario.expect_blocker("orders", cause);
    }
    assert_eq!((scenario.count("orders"), scenario.count("items")), (1, 2));
}

#[test]
fn a_large_child_collection_needs_an_index_which_apply_creates() {
    let scenario = Scenario::new();
    scenario.seed("orders", aged_documents(0..2, 40));
    scenario.insert("items", (0..20_001).map(|id| doc! { "_id": id, "order": id }));
    manage_items(&scenario, "field = 'order'");
    scenario.run_once().expect_code(3).expect_stderr("createIndex");
    assert_eq!(scenario.findings("items"), ["warning child-index-missing"]);
    scenario.run(&["plan"]).expect_stdout("CREATE-LOOKUP-INDEX").expect_stdout("DELETES");
    scenario.run(&["apply", "--yes"]).expect_success();
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("items"), scenario.findings("items")), (19_999, Vec::new()));
}
