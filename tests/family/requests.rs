//! Families that are restored in place, and those of a person who asks for them.

use super::*;

/// Orders 0 to 2 are archived and 3 to 5 live. The even ones are those of customer 0.
fn shop() -> Scenario {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..3, 60);
    seed_orders(&scenario, 3..6, 1);
    (0..6).for_each(|id| scenario.edit("orders", id, doc! { "customer": id % 2 }));
    let subjects = format!("[subjects.customer]\n'{}' = 'customer'\n", scenario.namespace("orders"));
    let policy = scenario.managed_policy("orders", &format!("delete = true\n{}", children(&scenario)));
    scenario.write_policies(&(subjects + &policy));
    scenario
}

fn erase(scenario: &Scenario) -> Output {
    scenario.run(&["subject", "erase", "customer", "0", "--yes"])
}

#[test]
fn a_family_comes_back_in_place_under_keep_or_a_hold_on_any_member() {
    let scenario = shop();
    let expected = families(&scenario, &[0, 1, 3, 4, 5]);
    scenario.run_once().expect_success();
    scenario.run_on("orders", &["archive", "restore", "--in-place", "--id", "0", "--keep", "7d"]).expect_success();
    scenario.hold("case", "notes", "{_id: 1}").expect_success();
    scenario.run_on("orders", &["archive", "restore", "--in-place"]).expect_success().expect_stdout("1 left out");
    scenario.run_once().expect_success();
    assert_same_families(&live(&scenario), &expected);
    assert_eq!(download(&scenario.database, "invoices", 0), invoice(0));

    for hold in scenario.report(&["hold", "list"]).json()["holds"].as_array().unwrap() {
        scenario.release_hold(hold["name"].as_str().unwrap()).expect_success();
    }
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario, "orders"), [3, 4, 5]);
    assert_sound(&scenario);
}

#[test]
fn a_persons_families_are_shown_and_erased_whole() {
    let scenario = shop();
    let (theirs, archived_rest, live_rest) = [&[0, 2, 4][..], &[1], &[3, 5]].map(|ids| families(&scenario, ids)).into();
    scenario.run_once().expect_success();
    let shown = scenario.report(&["subject", "show", "customer", "0"]).expect_success().json();
    assert_eq!(shown["documents"].as_array().unwrap().len(), counts(&theirs).iter().sum::<usize>());
    let preview = scenario.report(&["subject", "erase", "customer", "0"]).expect_success().json();
    let erased = scenario.report(&["subject", "erase", "customer", "0", "--yes"]).expect_success().json();
    assert_eq!(preview["collections"], erased["collections"]);
    assert_same_families(&live(&scenario), &live_rest);
    assert_same_families(&archived(&scenario), &archived_rest);
    assert_sound(&scenario);
}

#[test]
fn a_hold_on_a_child_keeps_the_persons_family_and_a_shared_file_stays() {
    let scenario = shop();
    scenario.run_once().expect_success();
    let before = live(&scenario);
    scenario.hold("case", "notes", "{_id: 4}").expect_success();
    erase(&scenario).expect_code(3).expect_stdout("under a hold");
    assert_same_families(&live(&scenario), &before);
    scenario.release_hold("case").expect_success();

    scenario.edit("orders", 5, doc! { "invoice": [4, 5] });
    erase(&scenario).expect_success().expect_stdout("other parents");
    assert_eq!((ids(&scenario, "orders"), ids(&scenario, "notes")), (vec![3, 5], vec![3, 5]));
    assert_eq!(download(&scenario.database, "invoices", 4), invoice(4));
}

#[test]
fn a_hold_on_a_parent_keeps_a_persons_child() {
    let scenario = shop();
    let subjects = format!("[subjects.customer]\n'{}' = '_id'\n", scenario.namespace("items"));
    scenario.write_policies(&(subjects + &scenario.managed_policy("orders", &children(&scenario))));
    scenario.hold("case", "orders", "{_id: 0}").expect_success();
    erase(&scenario).expect_code(3);
    assert_eq!(counts(&live(&scenario))[1..3], [12, 6]);
    scenario.release_hold("case").expect_success();
    erase(&scenario).expect_success();
    assert_eq!(counts(&live(&scenario))[..3], [6, 11, 5]);
}

#[test]
fn a_child_that_came_after_its_parent_was_archived_is_erased_too() {
    let scenario = shop();
    let late = scenario.collection("items").find_one(doc! { "order": 0 }).run().unwrap().unwrap();
    scenario.run_once().expect_success();
    scenario.insert("items", [late, doc! { "_id": 99, "order": [0, 1] }]);
    erase(&scenario).expect_code(3).expect_stdout("may have another parent").expect_stdout("_id 99");
    scenario.edit("items", 99, doc! { "order": 1 });
    erase(&scenario).expect_success();
    assert_eq!(scenario.matching("items", doc! { "_id": 99 }).len(), 1);
    assert_eq!(scenario.matching("items", doc! { "order": 0 }).len(), 0);
}
