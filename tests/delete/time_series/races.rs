//! Writers that put late measurements into the very buckets that are being archived.

use std::{
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
    thread,
};

use super::*;

on_each_topology!(late_measurements_are_neither_lost_nor_doubled);

/// Runs `work` while writers insert serial numbers into a few old buckets. Returns how many they inserted.
fn with_late_writers(scenario: &Scenario, source_of: fn(i32) -> u32, work: impl FnOnce(&AtomicI32) + Send) -> i32 {
    let (at, next, is_over) = (days_ago(50), AtomicI32::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..2 {
            let (next, is_over, collection) = (&next, &is_over, scenario.collection("m"));
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    let serial = next.fetch_add(1, Relaxed);
                    let source = source_of(serial);
                    collection.insert_one(doc! { "at": at, "source": source, "serial": serial }).run().unwrap();
                }
            });
        }
        let outcome = scope.spawn(|| work(&next)).join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    next.into_inner()
}

fn archived_serials(scenario: &Scenario) -> Vec<i32> {
    let mut serials: Vec<i32> =
        scenario.find_archived("m", &[]).iter().map(|measurement| measurement.get_i32("serial").unwrap()).collect();
    serials.sort_unstable();
    serials
}

fn late_measurements_are_neither_lost_nor_doubled(mut scenario: Scenario) {
    create_series(&scenario, "m");
    scenario.set_daemon("interval", "100ms");
    scenario.manage("m", "delete = true");
    let daemon = scenario.start_daemon();
    let total = |name: &str| daemon.metric(name, &scenario.labels("m")).unwrap_or(0.0);
    // Each source is half as busy as the one before, so that on any machine some race the delete closely.
    let written = with_late_writers(
        &scenario,
        |serial| (serial / 3).trailing_zeros(),
        |_| {
            let [archived, deleted, skipped] =
                ["archived", "deleted", "skipped"].map(|what| format!("retentiond_{what}_documents_total"));
            for _ in 0..3 {
                let before = total(&deleted);
                wait_until("more is deleted", || total(&deleted) > before);
            }
            // A guard stops such a delete. Without one, it takes more than was archived.
            wait_until("a delete has met a late measurement", || {
                total(&skipped) > 0.0 || total(&deleted) > total(&archived)
            });
        },
    );
    wait_until("everything is deleted", || scenario.count("m") == 0);
    daemon.terminate().expect_success();
    let serials = archived_serials(&scenario);
    assert_eq!(serials.len(), usize::try_from(written).unwrap());
    assert!(serials.into_iter().eq(0..written));
    assert_eq!(scenario.deleted_by_receipts("m"), i64::from(written));
}

#[test]
fn a_bucket_that_never_rests_is_exported_all_the_same() {
    let scenario = Scenario::on(standalone());
    create_series(&scenario, "m");
    scenario.manage("m", "");
    with_late_writers(
        &scenario,
        |_| 0,
        |next| {
            wait_until("the writer has begun", || next.load(Relaxed) > 2);
            for _ in 0..3 {
                let stored = scenario.documents("m");
                scenario.run_once().expect_success();
                let serials = archived_serials(&scenario);
                assert!(stored.iter().all(|one| serials.binary_search(&one.get_i32("serial").unwrap()).is_ok()));
            }
        },
    );
}
