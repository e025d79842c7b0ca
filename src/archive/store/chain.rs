//! `_head` names the last batch, and each manifest the one before it. So a batch is missed though no file of it is left.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{CollectionArchive, HEAD_FILE, Listing, READS_AT_ONCE};
use crate::{
    archive::format::{BatchId, Manifest, Result, survive},
    model::{Namespace, TimeRange},
};

#[derive(Serialize, Deserialize)]
struct Head {
    namespace: Namespace,
    last: BatchId,
}

impl CollectionArchive {
    pub(in crate::archive) async fn head(&self) -> Result<Option<BatchId>> {
        let Some(head) = self.read_sealed::<Head>(&self.path(HEAD_FILE)).await? else { return Ok(None) };
        self.require_own(&self.path(HEAD_FILE), &head.namespace)?;
        Ok(Some(head.last))
    }

    pub(in crate::archive) async fn set_head(&self, last: BatchId) -> Result<()> {
        self.replace_sealed(HEAD_FILE, &Head { namespace: self.namespace.clone(), last }).await
    }

    /// `None` if it is missing or damaged.
    pub async fn sound_head(&self) -> Result<Option<BatchId>> {
        Ok(survive(self.head().await)?.ok().flatten())
    }
}

/// It runs in the order of writing, not of time, so only a reader of the whole folder can tell what is gone.
pub struct Chain {
    last: Option<BatchId>,
    referred: BTreeSet<BatchId>,
    present: HashSet<BatchId>,
}

impl Chain {
    /// Call it before any listing, so that the head cannot name a batch that was published after that.
    pub async fn start(archive: &CollectionArchive) -> Result<Self> {
        let last = archive.sound_head().await?;
        Ok(Self { last, referred: last.into_iter().collect(), present: HashSet::new() })
    }

    /// Reads every manifest.
    pub async fn walk(archive: &CollectionArchive) -> Result<Self> {
        let mut chain = Self::start(archive).await?;
        for partition in archive.partitions(TimeRange::ALL).await? {
            let listing = archive.listing(partition).await?;
            chain.enter(&listing);
            let reads = stream::iter(listing.batches).map(|name| async move { archive.readable_manifest(&name).await });
            let previous = reads.buffer_unordered(READS_AT_ONCE).map_ok(|manifest| manifest?.previous);
            chain.referred.extend(previous.try_collect::<Vec<_>>().await?.into_iter().flatten());
        }
        Ok(chain)
    }

    pub fn enter(&mut self, listing: &Listing) {
        self.present.extend(listing.ids());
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

    /// The batches that have left neither a file nor a receipt. Of several in a row, it knows only the last.
    pub async fn broken_links(self, archive: &CollectionArchive) -> Result<Vec<BatchId>> {
        let Self { last, referred: mut gone, present } = self;
        gone.retain(|id| last.is_none_or(|last| *id <= last) && !present.contains(id));
        if !gone.is_empty() {
            let receipts = archive.receipts().await?.into_iter().flatten();
            for removed in receipts.flat_map(|receipt| receipt.batches).filter(|removed| removed.is_whole) {
                gone.remove(&removed.batch);
            }
        }
        Ok(gone.into_iter().collect())
    }
}
