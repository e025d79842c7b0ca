//! A family goes whole, or stays whole.

use super::*;

on_each_topology!(
    families_go_whole_and_come_back_whole,
    a_hold_on_any_member_keeps_its_family,
    a_shared_child_stays_until_its_last_parent_goes,
    a_family_of_any_size_goes,
    kills_neither_lose_nor_repeat_nor_orphan_a_child,
);

fn assert_whole_round_trip(scenario: &Scenario, into: &Scenario) {
    seed_orders(scenario, 0..30, 40);
    seed_orders(scenario, 30..35, 5);
    let [old, young] = [0..30, 30..35].map(|orders| families(scenario, &orders.collect::<Vec<_>>()));
    assert_eq!(counts(&young), [5, 10, 5, 5, 15]);
    manage_orders(scenario, "batch_size = '4KiB'");
    let run = scenario.report(&["run", "--once"]).expect_success().json();
    assert_same_families(&live(scenario), &young);
    assert_same_families(&archived(scenario), &old);
    for (name, documents) in MEMBERS.iter().zip(&old) {
        assert_same_documents(&scenario.archive_of(name).documents(), documents);
        assert_eq!(scenario.deleted_by_receipts(name), documents.len() as i64);
    }
    let children = run["collections"][0]["children"].as_array().unwrap();
    let items = children.iter().find(|child| child["namespace"] == *scenario.namespace("items")).unwrap();
    assert_eq!((&items["archived"], &items["deleted"]), (&60.into(), &60.into()));
    assert_sound(scenario);

    restore(scenario, into, "orders", &["--where", "{_id: {$in: [3, 17]}}"]).expect_success();
    assert_eq!((ids(into, "items"), ids(into, "notes")), (vec![30, 31, 170, 171], vec![3, 17]));
    assert_eq!((ids(into, "invoices.files"), download(&into.database, "invoices", 17)), (vec![3, 17], invoice(17)));
    restore(scenario, into, "orders", &[]).expect_success();
    assert_same_families(&live(into), &old);
}

fn families_go_whole_and_come_back_whole(scenario: Scenario) {
    let is_standalone = scenario.mongodb_settings.contains(&standalone().address());
    assert_whole_round_trip(&scenario, &if is_standalone { Scenario::on(standalone()) } else { Scenario::new() });
}

#[test]
fn families_go_whole_and_come_back_whole_across_shards() {
    let scenario = two_shards().scenario();
    for (collection, key, middle) in
        [("orders", "invoice", 10), ("items", "_id", 205), ("invoices.chunks", "files_id", 20)]
    {
        two_shards().split(&scenario, collection, key, middle);
    }
    assert_whole_round_trip(&scenario, &two_shards().scenario());
}

#[test]
fn a_child_stays_for_a_parent_with_the_same_id_on_another_shard() {
    let scenario = two_shards().scenario();
    two_shards().split(&scenario, "orders", "k", 0);
    scenario
        .seed("orders", [doc! { "_id": 1, "k": -1, "at": days_ago(40) }, doc! { "_id": 1, "k": 1, "at": days_ago(1) }]);
    scenario.insert("items", [doc! { "_id": 10, "order": 1 }]);
    manage_items(&scenario, "field = 'order'");
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("orders"), scenario.count("items")), (1, 1));
}

fn a_hold_on_any_member_keeps_its_family(scenario: Scenario) {
    seed_orders(&scenario, 0..8, 40);
    let (all, held) = (live(&scenario), families(&scenario, &[1, 2, 3, 4, 5]));
    manage_orders(&scenario, "");
    let queries = ["{_id: 1}", "{_id: 21}", "{_id: 3}", "{_id: 4}", "{files_id: 5, n: 1}"];
    for (number, (name, query)) in MEMBERS.iter().zip(queries).enumerate() {
        scenario.hold(&format!("case{number}"), name, query).expect_success();
    }
    scenario.run_once().expect_success();
    assert_same_families(&live(&scenario), &held);
    scenario.expect_blocker("orders", "case2");
    scenario.run_on("orders", &["explain", "--id", "3"]).expect_stdout("never expires").expect_stdout("notes");

    (0..5).for_each(|number| drop(scenario.release_hold(&format!("case{number}")).expect_success()));
    scenario.run_once().expect_success();
    assert_eq!(counts(&live(&scenario)), [0; 5]);
    assert_same_families(&archived(&scenario), &all);
}

fn a_shared_child_stays_until_its_last_parent_goes(scenario: Scenario) {
    seed_orders(&scenario, 0..3, 100);
    scenario.insert("orders", [doc! { "_id": 7, "at": days_ago(50), "invoice": [1, 2] }]);
    scenario.insert("orders", [doc! { "_id": 8, "at": days_ago(10), "invoice": 2 }]);
    scenario.edit("items", 0, doc! { "order": [0, 8] });
    let all = live(&scenario);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    assert_eq!(["orders", "items", "notes", "invoices.files"].map(|name| ids(&scenario, name)), [[8], [0], [0], [2]]);
    assert_eq!(download(&scenario.database, "invoices", 2), invoice(2));

    scenario.edit("orders", 8, doc! { "at": days_ago(31) });
    scenario.run_once().expect_success();
    assert_eq!(counts(&live(&scenario)), [0; 5]);
    archived(&scenario).iter().zip(&all).skip(1).for_each(|(copies, all)| assert_same_documents(copies, all));
    assert_sound(&scenario);
}

fn a_family_of_any_size_goes(scenario: Scenario) {
    seed_orders(&scenario, 0..4, 40);
    scenario.insert("items", (100..3100).map(|id| doc! { "_id": id, "order": 1 }));
    scenario.insert("items", (4000..4012).map(|id| doc! { "_id": id, "order": 2, "payload": noise(500_000) }));
    scenario.insert("notes", [doc! { "_id": 99, "item": 4011 }]);
    upload(&scenario, "invoices", 99, noise(5_000_000).as_bytes(), 255 << 10);
    scenario.edit("orders", 3, doc! { "invoice": [3, 99] });
    let all = live(&scenario);
    manage_orders(&scenario, "");
    scenario.hold("case", "notes", "{_id: 99}").expect_success();
    scenario.run_once().expect_success();
    assert_eq!((ids(&scenario, "orders"), scenario.count("items")), (vec![2], 14));

    scenario.release_hold("case").expect_success();
    scenario.run_once().expect_success();
    assert_eq!(counts(&live(&scenario)), [0; 5]);
    assert_same_families(&MEMBERS.map(|name| scenario.archive_of(name).documents()), &all);
    assert_sound(&scenario);
}

fn kills_neither_lose_nor_repeat_nor_orphan_a_child(mut scenario: Scenario) {
    scenario.set_daemon("lease", "2s");
    manage_orders(&scenario, "batch_size = '8KiB'");
    let mut seeded = Contents::default();
    let stages: [&dyn Fn() -> u64; 4] = [
        &|| scenario.archive_of("items").data_files().len() as u64,
        &|| scenario.count("orders"),
        &|| scenario.count("invoices.files"),
        &|| scenario.count("notes"),
    ];
    for (round, progress) in (0..).zip(stages) {
        let orders = round * 50..(round + 1) * 50;
        seed_orders(&scenario, orders.clone(), 40);
        seeded.iter_mut().zip(families(&scenario, &orders.collect::<Vec<_>>())).for_each(|(all, new)| all.extend(new));
        let (before, mut run) = (progress(), scenario.spawn(&["run", "--once"]));
        wait_until("the run gets there", || progress() != before || !run.is_running());
        run.kill();
    }
    scenario.run_once().expect_success();
    assert_eq!(counts(&live(&scenario)), [0; 5]);
    assert_same_families(&archived(&scenario), &seeded);
    assert_sound(&scenario);
}

#[test]
fn an_export_takes_the_children_along_and_deletion_later_writes_only_what_changed() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..10, 40);
    scenario.manage("orders", &children(&scenario));
    scenario.run_once().expect_success();
    assert_same_families(&archived(&scenario), &live(&scenario));

    scenario.edit("items", 41, doc! { "returned": true });
    let all = live(&scenario);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    assert_same_families(&archived(&scenario), &all);
    assert_eq!(MEMBERS.map(|name| scenario.archive_of(name).documents().len()), [10, 21, 10, 10, counts(&all)[4]]);
    assert_eq!(counts(&live(&scenario)), [0; 5]);
}

#[test]
fn a_family_can_go_without_a_copy() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..5, 40);
    seed_orders(&scenario, 5..6, 1);
    manage_orders(&scenario, "archive = 'none'");
    scenario.approve();
    scenario.run_once().expect_success();
    assert_same_families(&live(&scenario), &families(&scenario, &[5]));
    assert_eq!(scenario.count("items"), 2);
}

#[test]
fn a_damaged_copy_of_a_child_is_written_again_before_its_family_goes() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..5, 40);
    let notes = scenario.documents("notes");
    scenario.manage("orders", &children(&scenario));
    scenario.run_once().expect_success();
    let harmed = scenario.archive_of("notes").data_files().remove(0);
    Archive::damage(&harmed);
    manage_orders(&scenario, "");
    scenario.run_once();
    assert_eq!(scenario.count("notes"), 0);
    let sound = scenario.archive_of("notes").data_files().into_iter().filter(|file| *file != harmed);
    assert_same_documents(&sound.flat_map(|file| Archive::read(&file)).collect::<Vec<_>>(), &notes);
}

#[test]
fn a_daemon_counts_children_and_rests_once_its_intents_are_done() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..3, 40);
    manage_orders(&scenario, "batch_age = '1h'");
    let daemon = scenario.start_daemon();
    daemon.wait_for_metric("retentiond_deleted_children_total", &scenario.labels("orders"), 18.0);
    let intents = scenario.control.collection::<Document>("intents");
    wait_until("the intents are clear", || intents.count_documents(doc! { "clear_since": null }).run().unwrap() == 0);
    scenario.insert("items", [doc! { "_id": 9, "order": 0 }]);
    wait_until("the intents are done", || {
        intents.update_many(doc! {}, doc! { "$set": { "clear_since": seconds_ago(200) } }).run().unwrap().matched_count
            == 0
    });
    assert_eq!((scenario.count("items"), scenario.find_archived("items", &[]).len()), (0, 7));
    scenario.wait_for_turn("orders");
    let epoch = scenario.lease("items").unwrap()["epoch"].clone();
    scenario.wait_for_turn("orders");
    assert_eq!(scenario.lease("items").unwrap()["epoch"], epoch);
}
