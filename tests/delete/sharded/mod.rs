//! A real cluster of two shards, through `mongos`.

mod deletion;
mod state;
mod ttl;

use std::ops::Range;

use crate::support::*;

/// With `events` sharded by `k`: negative values lie on `a`, and the others on `b`.
fn sharded_events() -> Scenario {
    let scenario = two_shards().scenario();
    two_shards().split(&scenario, "events", "k", 0);
    scenario
}

fn with_key(ids: Range<i32>, days: i64, key: impl Fn(i32) -> i32) -> Vec<Document> {
    let mut documents = aged_documents(ids, days);
    for document in &mut documents {
        document.insert("k", key(document.get_i32("_id").unwrap()));
    }
    documents
}

fn on_both(id: i32) -> i32 {
    id % 2 * 2 - 1
}
