//! Finds the collections that had a held name only between two looks.

use std::collections::BTreeMap;

use super::origins::{Origin, is_half_built, origins};
use crate::{
    archive::Digest,
    mongo::{
        Mongo, MongoError,
        catalog::Collection,
        changes::{ClusterTime, NameChange, StreamScope},
        control::{Hold, RenameLook},
    },
    policy::{Config, Namespace},
    retention::discover::list,
};

/// It is taken before the collections are listed, so that the next look overlaps this one.
pub async fn begin_look(mongo: &Mongo) -> Result<RenameLook, MongoError> {
    Ok(RenameLook { at: mongo.cluster_time().await?, fingerprint: mongo.rename_counter().await? })
}

pub async fn every_collection(mongo: &Mongo, config: &Config) -> Result<Vec<Collection>, MongoError> {
    Ok(list(mongo, config, &"*.*".parse().iter().collect::<Vec<_>>(), &[]).await?.collections)
}

pub struct StraySearch<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    /// From the listing that followed [`begin_look`].
    pub listed: &'a [Collection],
    /// Whether it is new, under a policy or a hold, and not known to be an old one. Only those are held in doubt.
    pub is_unexplained: &'a (dyn Fn(&Collection) -> bool + Sync),
}

impl StraySearch<'_> {
    /// Each stray with the position of its hold. It completes `look`.
    pub async fn run(
        &self,
        holds: &[(usize, &Hold)],
        look: &mut RenameLook,
    ) -> Result<Vec<(usize, Collection)>, MongoError> {
        if holds.is_empty() {
            return Ok(Vec::new());
        }
        // The oplog is read only after a rename or, where nothing counts those, after a change to the collections.
        let is_due = |hold: &Hold, now: &Option<String>| {
            hold.rename_look.as_ref().is_some_and(|last| last.fingerprint.is_none() || last.fingerprint != *now)
        };
        if look.fingerprint.is_some() {
            let now = self.mongo.rename_counter().await?;
            if !holds.iter().any(|(_, hold)| is_due(hold, &now)) {
                return Ok(Vec::new());
            }
        }
        let mut all = every_collection(self.mongo, self.config).await?;
        let now = match look.fingerprint {
            Some(_) => self.mongo.rename_counter().await?,
            None => Some(look.fingerprint.insert(digest(&all)).clone()),
        };
        all.extend_from_slice(self.listed);
        all.sort_by_cached_key(identity);
        all.dedup_by_key(|one| identity(one));

        let (mut by_start, mut strays) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (position, hold) in holds.iter().filter(|(_, hold)| is_due(hold, &now)) {
            by_start.entry(hold.rename_look.as_ref().and_then(|last| last.at)).or_default().push((*position, *hold));
        }
        for (after, holds) in by_start {
            let origins = self.origins(&all, after.zip(look.at)).await?;
            for (one, origin) in all.iter().filter_map(|one| Some((one, origins.get(&one.namespace)?))) {
                let has_had_name = |hold: &Hold| {
                    let may_have = origin.is_unknown || origin.possible_names.iter().any(|name| hold.names(name));
                    origin.names.iter().any(|name| hold.names(name)) || may_have && (self.is_unexplained)(one)
                };
                strays.extend(holds.iter().filter(|(_, hold)| has_had_name(hold)).map(|(at, _)| (*at, one.clone())));
            }
        }
        Ok(strays)
    }

    /// `times` are those of the last look and of this one. A standalone server has none.
    async fn origins(
        &self,
        all: &[Collection],
        times: Option<(ClusterTime, ClusterTime)>,
    ) -> Result<BTreeMap<Namespace, Origin>, MongoError> {
        let until = self.mongo.cluster_time().await?;
        let read = async |scope| match times.zip(until) {
            Some(((after, _), until)) => self.mongo.name_changes(&scope, after, until).await,
            None => Ok(None),
        };
        if let Some((changes, (_, listed_at))) = read(StreamScope::Cluster).await?.zip(times) {
            return Ok(origins(&changes, listed_at));
        }
        // A collection's own stream needs no privilege elsewhere, and still shows whether it came by a rename.
        let mut unknown = BTreeMap::new();
        for Collection { namespace, .. } in all.iter().filter(|one| (self.is_unexplained)(one)).collect::<Vec<_>>() {
            let is_arrival = |one: &NameChange| one.to.as_ref() == Some(namespace) && !is_half_built(&one.from);
            let changes = read(StreamScope::Collection(namespace.clone())).await?;
            if changes.is_none_or(|changes| changes.iter().any(is_arrival)) {
                unknown.insert(namespace.clone(), Origin { is_unknown: true, ..Origin::default() });
            }
        }
        Ok(unknown)
    }
}

fn identity(collection: &Collection) -> String {
    format!("{:?} {}", collection.uuid.map(|uuid| uuid.bytes()), collection.namespace)
}

fn digest(collections: &[Collection]) -> String {
    let mut identities: Vec<String> = collections.iter().map(identity).collect();
    identities.sort();
    Digest::of(identities.join("\0").as_bytes()).hex()
}
