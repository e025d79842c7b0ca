//! What a sharded cluster knows about a collection, and the way past the URI to each shard and member.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bson::{Bson, Document, doc};
use futures::future::join_all;
use mongodb::options::{ClientOptions, ServerAddress};

use super::buckets::Stored;
use crate::{
    model::Namespace,
    mongo::{
        connect::{Mongo, MongoError, QUICK},
        read::Monitor,
    },
};

/// How long a shard or member that did not answer is not waited for, so that it does not slow every unit.
const SILENCE: Duration = Duration::from_secs(60);

/// What `mongos` does not show of a shard.
#[derive(Clone, Debug)]
pub struct Shard {
    pub name: String,
    pub monitor: Result<Monitor, MongoError>,
    pub lag: Result<Duration, MongoError>,
}

/// Connections to the shards and members themselves, made on first use.
pub struct Direct {
    /// Those of the cluster, whose TLS settings and login the shards get too.
    options: ClientOptions,
    /// By seed list, and by whether they log in.
    clients: Mutex<HashMap<(String, bool), Mongo>>,
    silent_since: Mutex<HashMap<String, Instant>>,
    reported: Mutex<HashSet<String>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Direct {
    pub fn new(options: ClientOptions) -> Arc<Self> {
        Arc::new(Self {
            options,
            clients: Mutex::default(),
            silent_since: Mutex::default(),
            reported: Mutex::default(),
        })
    }

    /// `seeds` is `set/host,host`, or one server.
    pub fn to(&self, seeds: &str, logs_in: bool) -> Result<Mongo, MongoError> {
        let mut clients = locked(&self.clients);
        if let Some(shard) = clients.get(&(seeds.to_owned(), logs_in)) {
            return Ok(shard.clone());
        }
        let (set, hosts) = seeds.split_once('/').map_or((None, seeds), |(set, hosts)| (Some(set.to_owned()), hosts));
        let options = ClientOptions::builder()
            .hosts(hosts.split(',').map(ServerAddress::parse).collect::<Result<Vec<_>, _>>()?)
            .direct_connection(set.is_none() && !hosts.contains(','))
            .repl_set_name(set)
            .credential(self.options.credential.clone().filter(|_| logs_in))
            .tls(self.options.tls.clone())
            .app_name(self.options.app_name.clone())
            .server_selection_timeout(self.options.server_selection_timeout)
            .build();
        let shard = Mongo::with_options(options)?;
        clients.insert((seeds.to_owned(), logs_in), shard.clone());
        Ok(shard)
    }

    /// A server tells anyone its last write, so this needs no user on the shard.
    async fn lag(&self, seeds: &str) -> Result<Duration, MongoError> {
        let shard = self.to(seeds, false)?;
        shard.lag_within_set(&shard.hello().await?).await
    }

    async fn lag_unless_silent(&self, name: &str, seeds: &str) -> Option<Duration> {
        if self.is_silent(seeds) {
            return None;
        }
        let lag = self.lag(seeds).await;
        if let Err(error) = &lag {
            self.note_silence(seeds);
            self.report_unseen(&format!("the shard `{name}`"), error);
        }
        lag.ok()
    }

    pub fn is_silent(&self, seeds: &str) -> bool {
        locked(&self.silent_since).get(seeds).is_some_and(|since| since.elapsed() < SILENCE)
    }

    pub fn note_silence(&self, seeds: &str) {
        locked(&self.silent_since).insert(seeds.to_owned(), Instant::now());
    }

    /// Logs it the first time.
    pub fn report_unseen(&self, what: &str, error: &MongoError) {
        if locked(&self.reported).insert(what.to_owned()) {
            tracing::warn!(
                %error,
                "the replication lag is unknown for {what}, so deletion is paced by how long majority commits take"
            );
        }
    }
}

fn key_fields(entry: &Document) -> Vec<String> {
    entry
        .get_document("key")
        .map(|key| key.keys().filter(|field| *field != "_id").cloned().collect())
        .unwrap_or_default()
}

impl Mongo {
    /// The fields of the shard key. An unsharded collection has none, nor has a time series: its key is on its buckets.
    pub async fn shard_key(&self, namespace: &Namespace) -> Result<Vec<String>, MongoError> {
        let entry = self.sharding_entry(namespace).await?;
        Ok(entry.filter(|entry| !entry.contains_key("timeseriesFields")).as_ref().map(key_fields).unwrap_or_default())
    }

    /// From 9.0 it is filed under the name of the time series itself.
    pub(in crate::mongo) async fn bucket_shard_key(&self, series: &Namespace) -> Result<Vec<String>, MongoError> {
        let entry = match self.sharding_entry(series).await? {
            None => self.sharding_entry(&Stored::system_buckets(series).namespace).await?,
            entry => entry,
        };
        Ok(entry.as_ref().map(key_fields).unwrap_or_default())
    }

    async fn sharding_entry(&self, namespace: &Namespace) -> Result<Option<Document>, MongoError> {
        let find = doc! { "find": "collections", "filter": { "_id": namespace.to_string() }, "limit": 1 };
        Ok(self.collect("config", find, QUICK).await?.pop())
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

    /// `None` for one that cannot be seen.
    pub(in crate::mongo) async fn shard_lags(&self) -> Result<Vec<Option<Duration>>, MongoError> {
        let shards = match self.seed_lists().await {
            Err(error) if error.is_forbidden() => {
                self.direct.report_unseen("the shards", &error);
                return Ok(vec![None]);
            }
            shards => shards?,
        };
        Ok(join_all(shards.iter().map(|(name, seeds)| self.direct.lag_unless_silent(name, seeds))).await)
    }

    /// By the shard's name.
    async fn seed_lists(&self) -> Result<Vec<(String, String)>, MongoError> {
        let reply = self.command("admin", doc! { "listShards": 1 }, QUICK).await?;
        let shards = reply.get_array("shards")?.iter().filter_map(Bson::as_document);
        shards.map(|shard| Ok((shard.get_str("_id")?.to_owned(), shard.get_str("host")?.to_owned()))).collect()
    }
}
