//! Batches that were published, were not removed, and are not there.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::{Chain, CollectionArchive, IndexEntry, Listing, READS_AT_ONCE, Summary};
use crate::{
    archive::format::{BatchId, BatchName, Damage, Partition, Removed, Result, survive},
    model::TimeRange,
};

const GONE: &str = "both its data file and its manifest are gone";
const REMEDY: &str = "restore it from a backup, or run `retentiond archive write-off`";
const LISTINGS_AT_ONCE: usize = 4;

type Listings = Vec<(Partition, Listing)>;

pub struct LostBatch {
    pub id: BatchId,
    /// `None` if only the chain tells of it, so that it may have held any time.
    pub name: Option<BatchName>,
    pub damage: Damage,
    pub(in crate::archive) collection_uuid: Option<String>,
    /// What a write-off records. It has no `exported_at`, and counts no documents, if those are unknown.
    pub removed: Removed,
}

impl LostBatch {
    fn new(id: BatchId, name: Option<BatchName>, damage: Damage, summary: Option<Summary>) -> Self {
        let (documents, exported_at) = summary.as_ref().map(|summary| (summary.count, summary.exported_at)).unzip();
        let whole = Removed::whole(id, name.map_or(0, |name| name.revision), documents.unwrap_or(0), exported_at);
        let removed = Removed { range: name.map(|name| name.range), ..whole };
        Self { id, name, damage, collection_uuid: summary.map(|summary| summary.collection_uuid), removed }
    }
}

impl CollectionArchive {
    /// The batches that have no file left, and may have held a time in `range`.
    pub async fn lost_batches(&self, range: TimeRange) -> Result<Vec<LostBatch>> {
        Ok(self.lost_and_listed(None, range).await?.0)
    }

    /// The same for all times, at the cost of reading every manifest.
    pub async fn all_lost_batches(&self) -> Result<Vec<LostBatch>> {
        self.lost_beside(Some(Chain::walk(self).await?), TimeRange::ALL).await
    }

    /// The same, for a reader that has followed `chain` through the whole folder. That also tells of a batch that went
    /// together with its entry in the index.
    pub async fn lost_beside(&self, chain: Option<Chain>, range: TimeRange) -> Result<Vec<LostBatch>> {
        Ok(self.lost_and_listed(chain, range).await?.0)
    }

    /// With the time folders that it had to list, which is most of its cost.
    pub(in crate::archive) async fn lost_and_listed(
        &self,
        chain: Option<Chain>,
        range: TimeRange,
    ) -> Result<(Vec<LostBatch>, Listings)> {
        let mut unnamed = match chain {
            Some(chain) => chain.broken_links(self).await?,
            None if self.misses_unindexed().await? == Some(false) => Vec::new(),
            None => Chain::walk(self).await?.broken_links(self).await?,
        };
        let (mut absent, listings) =
            self.absent_batches(if unnamed.is_empty() { range } else { TimeRange::ALL }).await?;
        let named: HashSet<BatchId> = absent.iter().map(|name| name.id).collect();
        unnamed.retain(|id| !named.contains(id));
        absent.retain(|name| name.range.overlaps(range));
        let confirmed = stream::iter(absent).map(|name| self.confirm_lost(name)).buffered(READS_AT_ONCE);
        let lost: Vec<Option<LostBatch>> = confirmed.try_collect().await?;
        let unnamed = unnamed.into_iter().map(|id| {
            let problem = format!("batch {id} is missing, and maybe some before it: {GONE}; {REMEDY}");
            LostBatch::new(id, None, Damage::new(&self.folder, problem), None)
        });
        Ok((lost.into_iter().flatten().chain(unnamed).collect(), listings))
    }

    pub(super) async fn absent_batches(&self, range: TimeRange) -> Result<(Vec<BatchName>, Listings)> {
        let list = |partition| async move { self.listing_and_absent(partition).await.map(|found| (partition, found)) };
        let mut folders = stream::iter(self.indexed_partitions(range).await?).map(list).buffered(LISTINGS_AT_ONCE);
        let (mut absent, mut listings) = (Vec::new(), Vec::new());
        while let Some((partition, (listing, own))) = folders.try_next().await? {
            absent.extend(own);
            listings.push((partition, listing));
        }
        Ok((absent, listings))
    }

    /// For a batch that [`Self::listing_and_absent`] gave. `None` if a prune or an erase has just removed it.
    pub async fn confirm_lost(&self, name: BatchName) -> Result<Option<LostBatch>> {
        let entry = match survive(self.entry(&name).await)? {
            Ok(None) => return Ok(None),
            entry => entry.ok().flatten(),
        };
        let (revision, summary) = entry.map_or((0, None), |entry| (entry.revision, entry.summary));
        let name = BatchName { revision, ..name };
        let size = summary.as_ref().map_or_else(String::new, |summary| format!(" of {} documents", summary.count));
        let (path, problem) = (self.data_path_with(&name, ""), format!("a batch{size} is missing: {GONE}; {REMEDY}"));
        Ok(Some(LostBatch::new(name.id, Some(name), Damage::new(&path, problem), summary)))
    }

    /// Whether a batch from an earlier listing has been pruned or erased whole since.
    pub(in crate::archive) async fn was_removed(&self, name: &BatchName) -> Result<bool> {
        Ok(matches!(survive(self.entry(name).await)?, Ok(None))
            && !self.exists(&self.manifest_path(name)).await?
            && self.once_published(vec![*name]).await?.is_empty())
    }

    /// Whether the folder holds batches, or ought to.
    pub async fn has_batches(&self) -> Result<bool> {
        Ok(!self.partitions(TimeRange::ALL).await?.is_empty() || !self.lost_batches(TimeRange::ALL).await?.is_empty())
    }

    /// Whether anything was ever archived here.
    pub async fn has_any_trace(&self) -> Result<bool> {
        Ok(self.has_batches().await? || self.owner().await?.is_some() || !self.receipts().await?.is_empty())
    }

    /// The batches whose documents are gone: the lost ones, and those of which only a manifest is left.
    pub async fn batches_without_data(&self) -> Result<Vec<LostBatch>> {
        let mut found = self.all_lost_batches().await?;
        for partition in self.partitions(TimeRange::ALL).await? {
            let listing = self.listing(partition).await?;
            let with_data = self.with_data_file(partition).await?;
            for name in listing.batches.into_iter().filter(|name| !with_data.contains(&name.id)) {
                let summary = match self.sound_manifest(&name).await? {
                    Some(manifest) => IndexEntry::of(&manifest).summary,
                    None => self.summary(&name).await?,
                };
                let damage = Damage::new(&self.data_path_with(&name, ""), "the batch's data file is missing");
                found.push(LostBatch::new(name.id, Some(name), damage, summary));
            }
        }
        Ok(found)
    }

    /// Removes the traces of a batch without data, once it has a receipt.
    pub async fn forget(&self, name: &BatchName) -> Result<()> {
        // It may have been put back just now.
        if self.has_data_file(name).await? {
            return Ok(());
        }
        self.set_key_filter(name, None).await?;
        self.store.remove(&self.manifest_path(name)).await?;
        self.remove_entry(name).await
    }
}
