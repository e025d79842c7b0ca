//! The state of the TTL monitor, on a server or on each shard.

use std::time::Duration;

use bson::doc;
use futures::future::join_all;

use crate::mongo::connect::{Mongo, MongoError, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Monitor {
    pub is_enabled: bool,
    /// The pause between two passes.
    pub sleep: Duration,
    /// Passes since the server started.
    pub passes: u64,
    pub uptime: Duration,
    /// `fsyncLock` is held, which stops every write.
    pub is_locked: bool,
}

impl Monitor {
    pub const DEFAULT_SLEEP: Duration = Duration::from_secs(60);
}

/// What `mongos` does not show of a shard.
#[derive(Clone, Debug)]
pub struct Shard {
    pub name: String,
    pub monitor: Result<Monitor, MongoError>,
    pub lag: Result<Duration, MongoError>,
}

impl Mongo {
    /// Fails only if the shards cannot be listed.
    pub async fn shards(&self, limit: Duration) -> Result<Vec<Shard>, MongoError> {
        let observe = |(name, seeds): (String, String)| async move {
            let monitor = async { self.direct(&seeds, true)?.monitor(limit).await };
            let (monitor, lag) = tokio::join!(monitor, self.lag_of_shard(&seeds));
            Shard { name, monitor, lag }
        };
        Ok(join_all(self.seed_lists().await?.into_iter().map(observe)).await)
    }

    /// Fails on a `mongos`, which has no monitor.
    pub async fn monitor(&self, limit: Duration) -> Result<Monitor, MongoError> {
        let parameters = doc! { "getParameter": 1, "ttlMonitorEnabled": 1, "ttlMonitorSleepSecs": 1 };
        let parameters = self.command("admin", parameters, limit).await?;
        let status = self.command("admin", doc! { "serverStatus": 1, "repl": 0, "wiredTiger": 0 }, limit).await?;
        // The filter matches no operation: only the flag beside the list is wanted.
        let operations = self.command("admin", doc! { "currentOp": 1, "op": "" }, limit).await?;
        let whole = |document, key| number(document, key).map(i64::unsigned_abs);
        Ok(Monitor {
            is_enabled: parameters.get_bool("ttlMonitorEnabled")?,
            sleep: whole(&parameters, "ttlMonitorSleepSecs").map_or(Monitor::DEFAULT_SLEEP, Duration::from_secs),
            passes: whole(status.get_document("metrics")?.get_document("ttl")?, "passes").unwrap_or(0),
            uptime: Duration::from_secs(whole(&status, "uptime").unwrap_or(0)),
            is_locked: operations.get_bool("fsyncLock").unwrap_or(false),
        })
    }
}
