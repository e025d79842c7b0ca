//! `_head` names the last batch, and each manifest the one before it. So a batch is missed though no file of it is left.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{ArchiveError, BatchId, BatchName, Damage, Manifest, Shelf, error::survive, listing::Listing};
use crate::policy::{Namespace, TimeRange};

pub(super) const HEAD_FILE: &str = "_head";
const MANIFESTS_AT_ONCE: usize = 16;

/// A published batch that has left neither a file nor a receipt.
pub struct LostBatch {
    pub id: BatchId,
    /// `None` if only the chain tells of it, so that it may have held any time.
    pub name: Option<BatchName>,
    pub damage: Damage,
}

#[derive(Serialize, Deserialize)]
struct Head {
    namespace: Namespace,
    last: BatchId,
}

impl Shelf {
    pub(super) async fn head(&self) -> Result<Option<BatchId>, ArchiveError> {
        let Some(head) = self.read_sealed::<Head>(HEAD_FILE).await? else { return Ok(None) };
        self.require_own(HEAD_FILE, &head.namespace)?;
        Ok(Some(head.last))
    }

    pub(super) async fn set_head(&self, last: BatchId) -> Result<(), ArchiveError> {
        self.replace_sealed(HEAD_FILE, &Head { namespace: self.namespace.clone(), last }).await
    }

    /// `None` if it is missing or damaged.
    pub(super) async fn sound_head(&self) -> Result<Option<BatchId>, ArchiveError> {
        Ok(survive(self.head().await)?.ok().flatten())
    }

    /// The lost batches that may have held a time in `range`.
    pub async fn lost_batches(&self, _range: TimeRange) -> Result<Vec<LostBatch>, ArchiveError> {
        let mut chain = Chain::start(self).await?;
        for partition in self.partitions(TimeRange::ALL).await? {
            let listing = self.listing(partition).await?;
            chain.enter(&listing);
            let reads = stream::iter(listing.batches).map(|name| async move { self.manifest(&name).await });
            let mut manifests = reads.buffered(MANIFESTS_AT_ONCE);
            while let Some(manifest) = manifests.next().await {
                survive(manifest)?.iter().for_each(|manifest| chain.follow(manifest));
            }
        }
        chain.lost(self).await
    }

    /// It takes a listing of every folder.
    pub(super) async fn newest_batch(&self) -> Result<Option<BatchId>, ArchiveError> {
        Ok(self.batches(TimeRange::ALL).await?.iter().map(|name| name.id).max())
    }
}

/// It runs in the order of writing, not of time, so only a reader of the whole folder can tell what is gone.
pub(super) struct Chain {
    last: Option<BatchId>,
    referred: BTreeSet<BatchId>,
    present: HashSet<BatchId>,
}

impl Chain {
    /// Call it before any listing, so that the head cannot name a batch that was published after that.
    pub async fn start(shelf: &Shelf) -> Result<Self, ArchiveError> {
        let last = shelf.sound_head().await?;
        Ok(Self { last, referred: last.into_iter().collect(), present: HashSet::new() })
    }

    pub fn enter(&mut self, listing: &Listing) {
        self.present.extend(listing.batches.iter().chain(&listing.orphans).map(|name| name.id));
    }

    pub fn follow(&mut self, manifest: &Manifest) {
        self.referred.extend(manifest.previous);
    }

    pub fn has_batches(&self) -> bool {
        !self.present.is_empty()
    }

    /// A first batch is not proof that there was a head: a kill may have come between the two.
    pub fn proves_a_head(&self) -> bool {
        !self.referred.is_empty()
    }

    /// The batches that have left neither a file nor a receipt.
    pub async fn gone(self, shelf: &Shelf) -> Result<Vec<Damage>, ArchiveError> {
        Ok(self.lost(shelf).await?.into_iter().map(|lost| lost.damage).collect())
    }

    async fn lost(self, shelf: &Shelf) -> Result<Vec<LostBatch>, ArchiveError> {
        let Self { last, referred: mut gone, present } = self;
        gone.retain(|id| last.is_none_or(|last| *id <= last) && !present.contains(id));
        if !gone.is_empty() {
            let receipts = shelf.receipts().await?.into_iter().flatten();
            for removed in receipts.flat_map(|receipt| receipt.batches).filter(|removed| removed.is_whole) {
                gone.remove(&removed.batch);
            }
        }
        let problem = |id: &BatchId| format!("batch {id} is missing: both its data file and its manifest are gone");
        Ok(gone
            .into_iter()
            .map(|id| LostBatch { id, name: None, damage: Damage::new(&shelf.folder, problem(&id)) })
            .collect())
    }
}
