//! What a sharded cluster knows about a collection, and the way past `mongos` to each shard.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use bson::{Bson, doc};
use futures::future::join_all;
use mongodb::{
    Client,
    options::{ClientOptions, ServerAddress},
};

use super::{Mongo, MongoError, client::QUICK, observe::Monitor};
use crate::policy::Namespace;

/// How long the deleter leaves a shard alone that did not answer, so that it does not wait for it at every unit.
const SILENCE: Duration = Duration::from_secs(60);

/// What `mongos` does not show of a shard.
#[derive(Clone, Debug)]
pub struct Shard {
    pub name: String,
    pub monitor: Result<Monitor, MongoError>,
    pub lag: Result<Duration, MongoError>,
}

/// Connections to the shards themselves, made on first use.
pub(super) struct Direct {
    /// Those of the cluster, whose TLS settings and login the shards get too.
    options: ClientOptions,
    /// By seed list, and by whether they log in.
    clients: Mutex<HashMap<(String, bool), Mongo>>,
    silent_since: Mutex<HashMap<String, Instant>>,
}

impl Direct {
    pub fn new(options: ClientOptions) -> Arc<Self> {
        Arc::new(Self { options, clients: Mutex::default(), silent_since: Mutex::default() })
    }

    /// `seeds` is `set/host,host`.
    fn to(&self, seeds: &str, logs_in: bool) -> Result<Mongo, MongoError> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shard) = clients.get(&(seeds.to_owned(), logs_in)) {
            return Ok(shard.clone());
        }
        let (set, hosts) = seeds.split_once('/').map_or((None, seeds), |(set, hosts)| (Some(set.to_owned()), hosts));
        let options = ClientOptions::builder()
            .hosts(hosts.split(',').map(ServerAddress::parse).collect::<Result<Vec<_>, _>>()?)
            .repl_set_name(set)
            .credential(self.options.credential.clone().filter(|_| logs_in))
            .tls(self.options.tls.clone())
            .app_name(self.options.app_name.clone())
            .server_selection_timeout(self.options.server_selection_timeout)
            .build();
        let shard = Mongo { client: Client::with_options(options.clone())?, direct: Self::new(options) };
        clients.insert((seeds.to_owned(), logs_in), shard.clone());
        Ok(shard)
    }

    /// A server tells anyone its last write, so this needs no user on the shard.
    async fn lag(&self, seeds: &str) -> Result<Duration, MongoError> {
        let shard = self.to(seeds, false)?;
        shard.lag_within_set(&shard.hello().await?).await
    }

    async fn lag_unless_silent(&self, name: &str, seeds: &str) -> Option<Duration> {
        let silent_since = || self.silent_since.lock().unwrap_or_else(PoisonError::into_inner);
        if silent_since().get(seeds).is_some_and(|since| since.elapsed() < SILENCE) {
            return None;
        }
        let lag = self.lag(seeds).await;
        if let Err(error) = &lag {
            tracing::warn!(shard = name, %error, "this shard's replication lag is unknown, and does not hold deletion back");
            silent_since().insert(seeds.to_owned(), Instant::now());
        }
        lag.ok()
    }
}

impl Mongo {
    /// The fields of the shard key. An unsharded collection has none.
    pub async fn shard_key(&self, namespace: &Namespace) -> Result<Vec<String>, MongoError> {
        let find = doc! { "find": "collections", "filter": { "_id": namespace.to_string() }, "limit": 1 };
        let entry = self.collect("config", find, QUICK).await?.pop().unwrap_or_default();
        Ok(entry
            .get_document("key")
            .map(|key| key.keys().filter(|field| *field != "_id").cloned().collect())
            .unwrap_or_default())
    }

    /// Fails only if the shards cannot be listed.
    pub async fn shards(&self, limit: Duration) -> Result<Vec<Shard>, MongoError> {
        let look = |(name, seeds): (String, String)| async move {
            let monitor = async { self.direct.to(&seeds, true)?.monitor(limit).await };
            let (monitor, lag) = tokio::join!(monitor, self.direct.lag(&seeds));
            Shard { name, monitor, lag }
        };
        Ok(join_all(self.seed_lists().await?.into_iter().map(look)).await)
    }

    /// Of the shards that can be seen.
    pub(super) async fn worst_shard_lag(&self) -> Result<Duration, MongoError> {
        let shards = match self.seed_lists().await {
            Err(error) if error.is_forbidden() => Vec::new(),
            shards => shards?,
        };
        let lags = join_all(shards.iter().map(|(name, seeds)| self.direct.lag_unless_silent(name, seeds))).await;
        Ok(lags.into_iter().flatten().max().unwrap_or_default())
    }

    /// By the shard's name.
    async fn seed_lists(&self) -> Result<Vec<(String, String)>, MongoError> {
        let reply = self.command("admin", doc! { "listShards": 1 }, QUICK).await?;
        let shards = reply.get_array("shards")?.iter().filter_map(Bson::as_document);
        shards.map(|shard| Ok((shard.get_str("_id")?.to_owned(), shard.get_str("host")?.to_owned()))).collect()
    }
}
