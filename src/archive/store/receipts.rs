//! Reads and writes the receipts of removals.

use std::collections::HashMap;

use super::collection::CollectionArchive;
use crate::{
    archive::format::{ArchiveError, BatchId, BatchName, Damage, RemovalKind, RemovalReceipt, Removed},
    model::TimeRange,
};

pub const RECEIPTS_FOLDER: &str = "_removals";

impl CollectionArchive {
    /// `id` only has to be unique.
    pub async fn record_removal(&self, id: BatchId, receipt: &RemovalReceipt) -> Result<(), ArchiveError> {
        self.replace_sealed(&format!("{RECEIPTS_FOLDER}/{id}"), receipt).await
    }

    /// Oldest first. It goes on past a damaged one.
    pub async fn receipts(&self) -> Result<Vec<Result<RemovalReceipt, Damage>>, ArchiveError> {
        Ok(self.read_folder(&self.path(RECEIPTS_FOLDER)).await?.into_iter().map(|(_, receipt)| receipt).collect())
    }

    /// The batches that may have held a time in `range`, were written off, and have not come back.
    pub async fn written_off(&self, range: TimeRange) -> Result<Vec<Removed>, ArchiveError> {
        let mut gone = HashMap::new();
        for receipt in self.passing_unreadable().receipts().await?.into_iter().flatten() {
            for removed in receipt.batches {
                match receipt.kind {
                    RemovalKind::WriteOff => gone.insert(removed.batch, removed),
                    _ => gone.remove(&removed.batch),
                };
            }
        }
        gone.retain(|_, removed| removed.range.is_none_or(|own| own.overlaps(range)));
        if !gone.is_empty() {
            let are_dated = gone.values().all(|removed| removed.range.is_some());
            for name in self.batches(if are_dated { range } else { TimeRange::ALL }).await? {
                gone.remove(&name.id);
            }
        }
        Ok(gone.into_values().collect())
    }

    /// Writes again each unfinished receipt for which `revise` returns true. A damaged one is left to `verify`.
    pub async fn revise_unfinished(&self, revise: impl Fn(&mut RemovalReceipt) -> bool) -> Result<(), ArchiveError> {
        let mut current: Option<HashMap<BatchId, BatchName>> = None;
        for (name, receipt) in self.read_folder::<RemovalReceipt>(&self.path(RECEIPTS_FOLDER)).await? {
            if let Ok(mut receipt) = receipt
                && receipt.unfinished.is_some()
                && revise(&mut receipt)
            {
                if !receipt.is_settled {
                    if current.is_none() {
                        current = Some(self.batches(TimeRange::ALL).await?.iter().map(|one| (one.id, *one)).collect());
                    }
                    self.settle(&mut receipt, current.get_or_insert_default()).await?;
                    self.index_erasure(&name, &receipt).await?;
                }
                self.replace_sealed(&format!("{RECEIPTS_FOLDER}/{name}"), &receipt).await?;
            }
        }
        Ok(())
    }

    /// An erase that is run again may rightly leave copies that an interrupted one had named.
    async fn settle(
        &self,
        receipt: &mut RemovalReceipt,
        current: &HashMap<BatchId, BatchName>,
    ) -> Result<(), ArchiveError> {
        let batches = &mut receipt.batches;
        batches.retain(|removed| current.get(&removed.batch).is_none_or(|name| name.revision > removed.revision));
        for removed in batches {
            if let Some(name) = current.get(&removed.batch)
                && let Some(manifest) = self.readable_manifest(name).await?
                && removed.counts_like(&manifest)
            {
                removed.positions = removed.positions.intersection(&manifest.erased);
            }
        }
        receipt.is_settled = true;
        Ok(())
    }
}
