//! Which documents a batch holds, kept for a bounded number of batches.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use itertools::Itertools;

use super::{CollectionArchive, Listing, compute};
use crate::{
    archive::format::{BatchName, Damage, Digest, Identity, Record, Result, Scheme, set_digest, survive},
    model::Moment,
};

/// About 19 MB.
const MAX_KEYS: usize = 300_000;
const MAX_BATCHES: usize = 256;

struct Key {
    identity: Identity,
    time: Moment,
    content: Digest,
}

/// Sorted by identity. Only a batch that passed its checks has keys.
pub struct Keys(Vec<Key>);

impl Keys {
    pub fn identities(&self) -> impl ExactSizeIterator<Item = Identity> {
        self.0.iter().map(|key| key.identity)
    }

    pub fn content_of(&self, identity: Identity) -> Option<Digest> {
        self.0.binary_search_by_key(&identity, |key| key.identity).ok().map(|index| self.0[index].content)
    }
}

type Loaded = Result<Arc<Keys>, Damage>;

/// It lives for one pass or one command, so what it holds was read from the store within it.
pub struct KeyCache {
    archive: CollectionArchive,
    /// Today's shard key, where it should be used in place of the one that a batch was written under.
    shard_key: Option<Vec<String>>,
    recent: VecDeque<(BatchName, Loaded)>,
}

impl KeyCache {
    pub fn new(archive: CollectionArchive, shard_key: Option<Vec<String>>) -> Self {
        Self { archive, shard_key, recent: VecDeque::new() }
    }

    pub(in crate::archive) async fn keys(&mut self, name: &BatchName) -> Result<Loaded> {
        let cached =
            self.recent.iter().position(|(cached, _)| cached == name).and_then(|index| self.recent.remove(index));
        let loaded = match cached {
            Some((_, loaded)) => loaded,
            None => survive(self.load(name).await)?,
        };
        self.recent.push_front((*name, loaded.clone()));
        let mut total = 0;
        let fits = |(_, loaded): &&(BatchName, Loaded)| {
            total += loaded.as_ref().map_or(0, |keys| keys.0.len());
            total <= MAX_KEYS
        };
        let kept = self.recent.iter().take(MAX_BATCHES).take_while(fits).count();
        self.recent.truncate(kept.max(1));
        Ok(loaded)
    }

    async fn load(&self, name: &BatchName) -> Result<Arc<Keys>> {
        let batch = self.archive.read(name).await?;
        let written = batch.manifest.origin.scheme.clone();
        let scheme = Scheme { shard_key: self.shard_key.clone().unwrap_or(written.shard_key), ..written };
        let key = |Record { identity, time, content, .. }| Key { identity, time, content };
        let keys =
            move || batch.records(&scheme).into_iter().map(key).sorted_unstable_by_key(|key| key.identity).collect();
        Ok(Arc::new(Keys(compute(keys).await?)))
    }

    /// Whether newer batches hold exactly the identifiers that the manifest of a damaged batch lists.
    pub(in crate::archive) async fn is_replaced(&mut self, name: &BatchName, listing: &Listing) -> Result<bool> {
        let Some(manifest) = self.archive.sound_manifest(name).await? else { return Ok(false) };
        let mut identities = HashSet::new();
        for newer in listing.newer_than(name) {
            if let Ok(keys) = self.keys(&newer).await? {
                identities.extend(keys.0.iter().filter(|key| name.range.contains(key.time)).map(|key| key.identity.0));
            }
            if identities.len() as u64 > manifest.count {
                return Ok(false);
            }
        }
        Ok(set_digest(identities) == manifest.identifiers_digest)
    }

    /// Whether any batch holds a document with exactly this content.
    pub async fn holds(&mut self, candidates: &[BatchName], time: Moment, content: Digest) -> Result<bool> {
        for name in candidates.iter().filter(|name| name.range.contains(time)) {
            if self.keys(name).await?.is_ok_and(|keys| keys.0.iter().any(|key| key.content == content)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
