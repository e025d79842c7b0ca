//! How far a folder's index is complete. It is built for a folder of format version 1, and for one that lost it.
//! Whoever writes here holds the collection's lease.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{
    chain::Chain,
    collection::{CollectionArchive, READS_AT_ONCE},
    owner::Owner,
};
use crate::{
    archive::format::{ArchiveError, BatchId, BatchName, Damage, Manifest, survive},
    model::{Namespace, TimeRange},
};

const STATE_FILE: &str = "_state";
/// A long history is entered over several turns, since export and the brake wait meanwhile.
const STEP_BATCHES: usize = 2000;

#[derive(Serialize, Deserialize)]
pub struct IndexState {
    pub namespace: Namespace,
    /// Of the folder that was indexed.
    archive_id: String,
    entered_through: Option<BatchId>,
    is_complete: bool,
    /// The chain misses a batch that went before it could be entered.
    is_chain_broken: bool,
}

impl CollectionArchive {
    pub(in crate::archive) async fn index_state(&self) -> Result<Result<Option<IndexState>, Damage>, ArchiveError> {
        let path = self.index_path(STATE_FILE);
        Ok(survive(self.read_sealed::<IndexState>(&path).await)?
            .and_then(|state| state.map(|state| self.require_own(&path, &state.namespace).map(|()| state)).transpose()))
    }

    /// Whether a batch went before it could be entered. `None` while the index is being built.
    pub async fn misses_unindexed(&self) -> Result<Option<bool>, ArchiveError> {
        let state = self.index_state().await?.ok().flatten();
        Ok(state.filter(|state| state.is_complete).map(|state| state.is_chain_broken))
    }

    /// If a batch went before it could be entered, says so, and has the folder indexed again: it may since have been
    /// put back or written off.
    pub async fn review_broken_chain(&self) -> Result<Option<Damage>, ArchiveError> {
        let Ok(Some(state)) = self.index_state().await? else { return Ok(None) };
        let damage = state.is_chain_broken.then(|| Damage::new(&self.folder, "a batch is missing"));
        if state.is_chain_broken && state.is_complete {
            let anew = IndexState { entered_through: None, is_complete: false, is_chain_broken: false, ..state };
            self.store.replace_sealed(&self.index_path(STATE_FILE), &anew).await?;
        }
        Ok(damage)
    }

    /// Enters the next batches, if any are left.
    pub async fn extend_index(&self, owner: &Owner) -> Result<(), ArchiveError> {
        let archive = &self.passing_unreadable();
        let state = archive.index_state().await?.ok().flatten().filter(|state| state.archive_id == owner.archive_id);
        let (entered_through, was_broken) = match state {
            Some(state) if state.is_complete => return Ok(()),
            Some(state) => (state.entered_through, state.is_chain_broken),
            None => (None, false),
        };
        let mut chain = Chain::start(archive).await?;
        let mut waiting: Vec<BatchName> = Vec::new();
        for partition in archive.partitions(TimeRange::ALL).await? {
            let listing = archive.listing(partition).await?;
            chain.enter(&listing);
            waiting.extend(archive.once_published(listing.orphans).await?);
            waiting.extend(listing.batches);
        }
        waiting.retain(|name| Some(name.id) > entered_through);
        waiting.sort_by_key(|name| name.id);
        let is_complete = waiting.len() <= STEP_BATCHES;
        waiting.truncate(STEP_BATCHES);
        let entered_through = waiting.last().map(|name| name.id).or(entered_through);
        let entering = stream::iter(waiting).map(|name| async move { archive.enter_published(&name).await });
        let mut manifests = entering.buffer_unordered(READS_AT_ONCE);
        while let Some(manifest) = manifests.try_next().await? {
            manifest.iter().for_each(|manifest| chain.follow(manifest));
        }
        let mut unknown: HashSet<BatchId> = chain.broken_links(archive).await?.into_iter().collect();
        if !unknown.is_empty() {
            for name in archive.absent_batches(TimeRange::ALL).await? {
                unknown.remove(&name.id);
            }
        }
        let (namespace, archive_id) = (owner.namespace.clone(), owner.archive_id.clone());
        let is_chain_broken = was_broken || !unknown.is_empty();
        let state = IndexState { namespace, archive_id, entered_through, is_complete, is_chain_broken };
        self.store.replace_sealed(&self.index_path(STATE_FILE), &state).await
    }

    /// Returns the batch's manifest, if that can be read.
    pub(super) async fn enter_published(&self, name: &BatchName) -> Result<Option<Manifest>, ArchiveError> {
        let manifest = self.readable_manifest(name).await?;
        self.ensure_entry(name, manifest.as_ref()).await.map(|()| manifest)
    }
}
