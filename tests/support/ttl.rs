//! TTL indexes as the server has them.

use bson::{Bson, doc};

use super::{Scenario, wait_until};

pub const DAY: i64 = 86_400;
/// The longest TTL, at which the brake parks an index.
pub const PARKED: i64 = i32::MAX as i64;

impl Scenario {
    /// On `at`, under the name `at_1`.
    #[track_caller]
    pub fn create_ttl_index(&self, collection: &str, seconds: i64) {
        self.create_index(collection, doc! { "at": 1 }, doc! { "expireAfterSeconds": seconds });
    }

    /// Changes `at_1`, as an operator would.
    #[track_caller]
    pub fn set_ttl(&self, collection: &str, seconds: i64) {
        self.execute(doc! { "collMod": collection, "index": { "name": "at_1", "expireAfterSeconds": seconds } });
    }

    /// Every TTL of the collection, shortest first.
    pub fn ttls(&self, collection: &str) -> Vec<i64> {
        let reply = Bson::from(self.execute(doc! { "listIndexes": collection })).into_relaxed_extjson();
        let indexes = reply["cursor"]["firstBatch"].as_array().unwrap();
        let mut ttls: Vec<i64> = indexes.iter().filter_map(|index| index["expireAfterSeconds"].as_i64()).collect();
        ttls.sort_unstable();
        ttls
    }

    #[track_caller]
    pub fn wait_for_ttls(&self, collection: &str, ttls: &[i64]) {
        wait_until(&format!("the TTLs are {ttls:?}"), || self.ttls(collection) == ttls);
    }

    /// Returns once the TTL monitor has made a whole pass that began after this call.
    pub fn wait_for_ttl_pass(&self) {
        let passes = || {
            let status = self.execute(doc! { "serverStatus": 1 });
            Bson::from(status).into_relaxed_extjson()["metrics"]["ttl"]["passes"].as_i64().unwrap()
        };
        let before = passes();
        wait_until("the TTL monitor has made a pass", || passes() >= before + 2);
    }
}
