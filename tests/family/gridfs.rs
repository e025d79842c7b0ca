//! A bucket with a policy of its own, unfinished uploads, and chunks that belong to no file.

use bson::oid::ObjectId;

use super::*;

on_each_topology!(files_go_with_their_chunks_and_unfinished_ones_stay);

fn chunk(id: ObjectId, file: i32, n: i32) -> Document {
    let data = bson::Binary { subtype: bson::spec::BinarySubtype::Generic, bytes: vec![7; 100] };
    doc! { "_id": id, "files_id": file, "n": n, "data": data }
}

fn made_days_ago(days: i64) -> ObjectId {
    ObjectId::from_parts((days_ago(days).timestamp_millis() / 1000) as u32, rand::random(), rand::random())
}

fn files_go_with_their_chunks_and_unfinished_ones_stay(scenario: Scenario) {
    let contents = [0, 1, 1000, 6_000_000, 1000, 1000, 6_000_000].map(|size| noise(size).into_bytes());
    for (id, content) in (0..).zip(&contents) {
        upload(&scenario, "fs", id, content, if content.len() > 1000 { 255 << 10 } else { 300 });
        scenario.edit("fs.files", id, doc! { "uploadDate": days_ago(if id == 4 { 1 } else { 40 }) });
    }
    let lost = doc! { "files_id": { "$in": [5, 6] }, "n": 2 };
    scenario.collection("fs.chunks").delete_many(lost).run().unwrap();
    scenario.insert("fs.chunks", [chunk(ObjectId::new(), 9, 0), chunk(made_days_ago(50), 10, 0)]);
    let staying = scenario.matching("fs.chunks", doc! { "files_id": { "$gte": 4 } });
    scenario.manage("fs.files", "time_field = 'uploadDate'\ndelete = true");
    scenario.run(&["apply", "--yes"]).expect_success();
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario, "fs.files"), [4, 5, 6]);
    assert_same_documents(&scenario.documents("fs.chunks"), &staying);
    scenario.run_on("fs.files", &["explain", "--id", "5"]).expect_stdout("never expires").expect_stdout("number of");
    assert_sound(&scenario);

    let into = scenario.client.database(&format!("{}_back", scenario.database.name()));
    scenario.run_on("fs.files", &["archive", "restore", "--into-database", into.name()]).expect_success();
    (0..4).for_each(|id| assert!(download(&into, "fs", id) == contents[id as usize], "file {id} differs"));
    into.drop().run().unwrap();
}

#[test]
fn a_parent_waits_for_an_upload_but_not_for_one_that_was_abandoned() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..3, 40);
    scenario.edit("orders", 1, doc! { "invoice": [1, 8] });
    scenario.edit("orders", 2, doc! { "invoice": [2, 9] });
    scenario.insert("invoices.chunks", [chunk(ObjectId::new(), 8, 0), chunk(made_days_ago(2), 9, 0)]);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    assert_eq!((ids(&scenario, "orders"), ids(&scenario, "invoices.files")), (vec![1], vec![1]));
    assert_eq!(scenario.matching("invoices.chunks", doc! { "files_id": { "$gte": 8 } }).len(), 2);
}

#[test]
fn a_new_upload_under_the_id_of_a_deleted_file_is_left_alone() {
    let scenario = Scenario::on(standalone());
    upload(&scenario, "fs", 1, b"content", 2);
    scenario.edit("fs.files", 1, doc! { "at": days_ago(40) });
    scenario.create_index("fs.files", doc! { "at": 1 }, doc! {});
    scenario.manage("fs.files", "delete = true");
    scenario.run_once().expect_success();
    scenario.insert("fs.chunks", [chunk(ObjectId::new(), 1, 0)]);
    scenario.run_once().expect_success();
    assert_eq!(scenario.count("fs.chunks"), 1);
}

#[test]
fn the_audit_finds_chunks_without_a_file_and_its_fix_spares_an_upload() {
    let scenario = Scenario::new();
    upload(&scenario, "fs", 1, &invoice(1), 100);
    scenario.collection("fs.chunks").delete_many(doc! { "n": 0 }).run().unwrap();
    scenario.insert("fs.chunks", [chunk(made_days_ago(9), 1, 0)]);
    let sound = scenario.documents("fs.chunks");
    scenario.write_policies(&scenario.policy("fs.files", "expiry = 'never'"));
    assert!(!scenario.has_finding("fs.chunks", "gridfs-orphans"));

    let uploading = [chunk(ObjectId::new(), 2, 0), chunk(made_days_ago(2), 3, 1), chunk(ObjectId::new(), 3, 0)];
    scenario.insert("fs.chunks", uploading.clone());
    assert!(scenario.findings("fs.chunks").contains(&"info gridfs-orphans".to_owned()));
    scenario.insert("fs.chunks", [chunk(made_days_ago(3), 4, 0), chunk(made_days_ago(3), 4, 1)]);
    let finding = scenario.finding("fs.chunks", "gridfs-orphans").unwrap();
    assert!(
        finding["severity"] == "warning" && finding["message"].as_str().unwrap().contains("5 documents"),
        "{finding}"
    );
    mongosh(&replica_set().uri(), finding["fix"].as_str().unwrap());
    assert_same_documents(&scenario.documents("fs.chunks"), &[sound, uploading.iter().map(raw).collect()].concat());
}

#[test]
fn the_audit_reads_only_both_ends_of_a_large_bucket() {
    let scenario = Scenario::new();
    scenario.create_index("fs.chunks", doc! { "files_id": 1, "n": 1 }, doc! {});
    upload(&scenario, "fs", 1, b"x", 100);
    scenario.insert("fs.chunks", (2..100).map(|file| chunk(made_days_ago(3), file, 0)));
    scenario.write_policies("[audit]\ncount_limit = 20");
    let message = scenario.finding("fs.chunks", "gridfs-orphans").unwrap()["message"].to_string();
    assert!(message.contains("at least 19 documents"), "{message}");
}

#[test]
fn an_upload_is_seen_under_another_spelling_and_chunks_only_under_their_own() {
    let scenario = Scenario::new();
    seed_orders(&scenario, 0..2, 40);
    scenario.edit("orders", 0, doc! { "invoice": [0, "8"] });
    scenario.insert("invoices.chunks", [chunk(ObjectId::new(), 8, 0)]);
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    assert_eq!(ids(&scenario, "orders"), [0]);

    for (id, size) in [(Bson::from(1), 10), (2.into(), 5_000_000), ("1".into(), 10), ("2".into(), 10)] {
        upload(&scenario, "fs", id.clone(), noise(size).as_bytes(), 255 << 10);
        scenario.edit(
            "fs.files",
            id.clone(),
            doc! { "uploadDate": days_ago(if id.as_str().is_some() { 1 } else { 40 }) },
        );
    }
    scenario.create_index("fs.files", doc! { "uploadDate": 1 }, doc! {});
    scenario.manage("fs.files", "time_field = 'uploadDate'\ndelete = true");
    scenario.run_once().expect_success();
    assert_eq!((scenario.count("fs.files"), scenario.count("fs.chunks")), (2, 2));
}

#[test]
fn a_large_file_that_comes_late_is_archived_before_it_is_unlisted() {
    let server = ServerBuilder::standalone().test_commands().start();
    let scenario = Scenario::on(&server);
    seed_orders(&scenario, 0..1, 40);
    scenario.edit("orders", 0, doc! { "invoice": [0, 7] });
    manage_orders(&scenario, "");
    scenario.run_once().expect_success();
    let before = scenario.archive_of("invoices.chunks").documents().len();
    upload(&scenario, "invoices", 7, noise(5_000_000).as_bytes(), 255 << 10);
    let held = FailPoint::delay(
        &server,
        &scenario.namespace("invoices.files"),
        &["delete"],
        std::time::Duration::from_secs(2),
    );
    let mut run = scenario.spawn(&["run", "--once"]);
    held.wait_until_entered();
    assert_eq!(scenario.archive_of("invoices.chunks").documents().len(), before + 20);
    run.wait().expect_success();
    assert_eq!(scenario.count("invoices.chunks"), 0);
}
