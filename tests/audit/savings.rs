//! What retention would free, and what deletes have freed.

use bson::{Binary, spec::BinarySubtype};

use crate::support::*;

#[test]
fn a_uri_alone_gives_the_time_field_and_what_each_retention_would_free() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let document =
        |id: i64| doc! { "seenAt": days_ago(0), "createdAt": days_ago(500 - id / 60), "text": "x".repeat(500) };
    scenario.insert("log", (0..30_000).map(document));
    scenario.insert("names", (0..3000).map(|id| doc! { "_id": id, "text": "x".repeat(500) }));
    let audit = |format| Process::run(&mut retentiond(&["audit", "--uri", &server.uri(), "--format", format]));
    let savings = audit("json").expect_success().json()["savings"][0].clone();
    assert_eq!((&savings["time_field"], &savings["sampled"]), (&"createdAt".into(), &1000.into()));
    for (freed, share) in savings["estimates"].as_array().unwrap().iter().zip([0.94, 0.82, 0.27]) {
        let found = freed["bytes"].as_f64().unwrap() / savings["live_bytes"].as_f64().unwrap();
        assert!((found - share).abs() < 0.08, "{savings}");
    }
    audit("table")
        .expect_stdout("OVER 90d")
        .expect_stdout("Estimated from a sample")
        .expect_stdout("names has no estimate");
    audit("html").expect_stdout("90 days would free");
}

/// The server samples pages, so it favours the large documents, of which few share one.
#[test]
fn a_large_collections_estimate_does_not_follow_the_servers_uneven_sample() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let aged = |days, size| doc! { "createdAt": days_ago(days), "text": "x".repeat(size) };
    scenario.insert("log", (0..5_000).map(|_| aged(100, 1950)));
    scenario.insert("log", (0..100_000).map(|_| aged(1, 50)));
    server.client().database("admin").run_command(doc! { "fsync": 1 }).run().unwrap();
    let audit = Process::run(&mut retentiond(&["audit", "--uri", &server.uri(), "--format", "json"]));
    let savings = audit.expect_success().json()["savings"][0].clone();
    let share = savings["estimates"][1]["bytes"].as_f64().unwrap() / savings["live_bytes"].as_f64().unwrap();
    assert!((share - 0.5).abs() < 0.08, "{savings}");
}

#[test]
fn the_plan_gives_bytes_and_a_large_delete_leaves_space_to_reclaim() {
    let server = ServerBuilder::standalone().start();
    let scenario = Scenario::on(&server);
    let mut noise = Binary { subtype: BinarySubtype::Generic, bytes: vec![0; 1 << 20] };
    rand::fill(&mut noise.bytes[..]);
    let flush = || server.client().database("admin").run_command(doc! { "fsync": 1 }).run().unwrap();
    let old = scenario.seed("events", (0..45).map(|id| doc! { "_id": id, "at": days_ago(40), "noise": &noise }));
    flush();
    scenario.insert("events", (45..50).map(|id| doc! { "_id": id, "at": days_ago(1), "noise": &noise }));
    flush();
    let bytes = old.iter().map(|one| one.as_bytes().len()).sum::<usize>();
    for keys in ["", "delete = true"] {
        scenario.manage("events", keys);
        assert_eq!(scenario.report(&["plan"]).json()["managed"][0]["bytes"], bytes);
    }
    assert!(!scenario.has_finding("events", "space-reclaimable"));
    scenario.collection("events").delete_many(doc! { "_id": { "$lt": 45 } }).run().unwrap();
    let finding = wait_for("the space is free", || (flush(), scenario.finding("events", "space-reclaimable")).1);
    assert!(finding["fix"].as_str().unwrap().contains("compact: \"events\""), "{finding}");
}
