//! What a sharded cluster holds: its shards, shard keys, and each shard's indexes and TTLs.

use std::{collections::BTreeMap, time::Duration};

use bson::{Bson, Document, doc};

use super::{
    buckets::Stored,
    collection::{Collection, PARKED_TTL, Ttl},
    index::Index,
};
use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError, QUICK, Server, Topology, Version},
};

fn key_fields(entry: Option<Document>) -> Vec<String> {
    let key = entry.iter().filter_map(|entry| entry.get_document("key").ok());
    key.flat_map(Document::keys).filter(|field| *field != "_id").cloned().collect()
}

/// Empty unless the collection is on several shards, of which `listIndexes` and `listCollections` ask only one.
#[derive(Clone, Debug, Default)]
pub struct Spread {
    pub parts: Vec<ShardPart>,
    /// Why this user may not see the shards one by one.
    pub refusal: Option<MongoError>,
}

#[derive(Clone, Debug)]
pub struct ShardPart {
    pub shard: String,
    pub indexes: Vec<Index>,
    pub ttls: Vec<Ttl>,
}

impl ShardPart {
    pub fn has(&self, index: &Index) -> bool {
        self.indexes.iter().any(|own| own.name() == index.name() && own.covers_the_same_as(index))
    }

    /// Its own value of `ttl`. Having none is the same as having it parked.
    pub fn value_of(&self, ttl: &Ttl) -> Duration {
        self.ttls.iter().find(|own| is_same_ttl(own, ttl)).map_or(PARKED_TTL, |own| own.after)
    }
}

fn is_same_ttl(a: &Ttl, b: &Ttl) -> bool {
    (&a.index, &a.field, &a.filter) == (&b.index, &b.field, &b.filter)
}

impl Spread {
    /// Each TTL of any shard, at its shortest. `listed` stands where there is only one place to look.
    pub fn shortest(&self, listed: Vec<Ttl>) -> Vec<Ttl> {
        if self.parts.is_empty() {
            return listed;
        }
        let mut shortest: Vec<Ttl> = Vec::new();
        for ttl in self.parts.iter().flat_map(|part| &part.ttls) {
            match shortest.iter_mut().find(|known| is_same_ttl(known, ttl)) {
                Some(known) => known.after = known.after.min(ttl.after),
                None => shortest.push(ttl.clone()),
            }
        }
        shortest.sort_by(|a, b| a.index.cmp(&b.index));
        shortest
    }

    pub fn longest(&self, ttl: &Ttl) -> Duration {
        self.parts.iter().map(|part| part.value_of(ttl)).max().unwrap_or(ttl.after)
    }

    /// The longest value among the shards on which `ttl` is at work.
    pub fn longest_working(&self, ttl: &Ttl) -> Duration {
        let values = self.parts.iter().map(|part| part.value_of(ttl));
        values.filter(|after| *after < PARKED_TTL).max().unwrap_or(ttl.after)
    }

    /// The index behind `ttl`, if some shard lacks it.
    pub fn uneven_index(&self, ttl: &Ttl) -> Option<&Index> {
        let owner = self.parts.iter().find(|part| part.ttls.iter().any(|own| is_same_ttl(own, ttl)))?;
        let index = owner.indexes.iter().find(|index| Some(index.name()) == ttl.index.as_deref())?;
        (!self.is_everywhere(index)).then_some(index)
    }

    fn is_everywhere(&self, index: &Index) -> bool {
        index.is_clustered() || self.parts.iter().all(|part| part.has(index))
    }
}

impl Mongo {
    /// The fields of the shard key. An unsharded collection has none, nor has a time series: its key is on its buckets.
    pub async fn shard_key(&self, namespace: &Namespace) -> Result<Vec<String>, MongoError> {
        let entry = self.sharding_entry(namespace).await?;
        Ok(key_fields(entry.filter(|entry| !entry.contains_key("timeseriesFields"))))
    }

    /// From 9.0 it is filed under the name of the time series itself.
    pub(in crate::mongo) async fn bucket_shard_key(&self, series: &Namespace) -> Result<Vec<String>, MongoError> {
        match self.sharding_entry(series).await? {
            None => self.sharding_entry(&Stored::system_buckets(series).namespace).await.map(key_fields),
            entry => Ok(key_fields(entry)),
        }
    }

    async fn sharding_entry(&self, namespace: &Namespace) -> Result<Option<Document>, MongoError> {
        let find = doc! { "find": "collections", "filter": { "_id": namespace.to_string() }, "limit": 1 };
        Ok(self.collect("config", find, QUICK).await?.pop())
    }

    /// By the shard's name.
    pub(in crate::mongo) async fn seed_lists(&self) -> Result<Vec<(String, String)>, MongoError> {
        let reply = self.command("admin", doc! { "listShards": 1 }, QUICK).await?;
        let shards = reply.get_array("shards")?.iter().filter_map(Bson::as_document);
        shards.map(|shard| Ok((shard.get_str("_id")?.to_owned(), shard.get_str("host")?.to_owned()))).collect()
    }

    /// The indexes that every shard has, which alone can be hinted, and what each shard has.
    pub async fn layout(&self, server: &Server, collection: &Collection) -> Result<(Vec<Index>, Spread), MongoError> {
        let mut indexes = self.indexes(&collection.namespace).await?;
        if server.topology != Topology::Sharded {
            return Ok((indexes, Spread::default()));
        }
        let spread = match self.parts(server.version, collection).await {
            Ok(parts) if parts.len() > 1 => Spread { parts, refusal: None },
            Err(error) if error.is_forbidden() => Spread { parts: Vec::new(), refusal: Some(error) },
            parts => parts.map(|_| Spread::default())?,
        };
        indexes.retain(|index| spread.is_everywhere(index));
        Ok((indexes, spread))
    }

    async fn parts(&self, version: Version, collection: &Collection) -> Result<Vec<ShardPart>, MongoError> {
        let namespace = &collection.namespace;
        let mut shards: BTreeMap<String, (Document, Vec<Index>)> = BTreeMap::new();
        let shard_of = |row: &Document| row.get_str("shard").unwrap_or_default().to_owned();
        let pipeline = [doc! { "$indexStats": {} }, doc! { "$match": { "building": { "$ne": true } } }];
        for row in self.aggregate(namespace, &pipeline, QUICK).await? {
            shards.entry(shard_of(&row)).or_default().1.push(Index(row.get_document("spec")?.clone()));
        }
        // Such a collection has a TTL among its options. 5.0 shards none of them.
        if collection.own_time_field().is_some() && version >= Version(6, 0) {
            let options = doc! { "pipeline": [{ "$listCatalog": {} }] };
            for row in self.aggregate_as_stored(collection, version, options, QUICK).await? {
                shards.entry(shard_of(&row)).or_default().0 = row.get_document("md")?.get_document("options")?.clone();
            }
        }
        let part = |(shard, (options, indexes)): (String, (Document, Vec<Index>))| {
            let ttls = Collection { options, ..collection.clone() }.working_ttls(&indexes, version);
            ShardPart { shard, indexes, ttls }
        };
        Ok(shards.into_iter().map(part).collect())
    }
}
