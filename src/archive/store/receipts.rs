//! The receipts of removals. They also tell of copies that were erased and are back, as after a restore from an older
//! backup: an erase records the positions that it took out of each batch, and a manifest those that its batch lacks.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{CollectionArchive, READS_AT_ONCE};
use crate::{
    archive::format::{BatchId, BatchName, Damage, Manifest, RemovalKind, RemovalReceipt, Removed, Result},
    model::{Moment, TimeRange},
};

pub const RECEIPTS_FOLDER: &str = "_removals";
/// In the index, so that it outlasts a backup of the collection's folder.
const ERASED_FOLDER: &str = "_erased";

pub struct Undone {
    pub damage: Damage,
    /// The times of the erasures.
    pub erasures: BTreeSet<Moment>,
}

#[derive(Serialize, Deserialize)]
struct IndexedErasure {
    at: Moment,
    batches: Vec<Removed>,
}

/// What was erased from each batch. Read it before any listing, which could otherwise have a revision that an erase
/// has removed since.
#[derive(Default)]
pub struct Erasures {
    taken: HashMap<BatchId, Vec<(Moment, Removed)>>,
    /// Files of the index. The receipts say the same.
    pub(in crate::archive) damaged: Vec<Damage>,
}

impl Erasures {
    pub fn add(&mut self, at: Moment, batches: Vec<Removed>) {
        for removed in batches.into_iter().filter(|removed| !removed.positions.is_empty()) {
            self.taken.entry(removed.batch).or_default().push((at, removed));
        }
    }

    pub(in crate::archive) fn touch(&self, batch: BatchId) -> bool {
        self.taken.contains_key(&batch)
    }

    /// The places in the batch's data file of the copies that are known to be back.
    pub(in crate::archive) fn back_in(&self, manifest: &Manifest) -> BTreeSet<usize> {
        let removals = self.taken.get(&manifest.batch).into_iter().flatten().map(|(_, removed)| removed);
        let comparable = removals.filter(|removed| removed.counts_like(manifest));
        comparable.flat_map(|removed| manifest.erased.after_removal(&removed.positions)).collect()
    }

    /// Without a manifest whose positions can be compared, only the revision can tell.
    pub(in crate::archive) fn undone_in(
        &self,
        archive: &CollectionArchive,
        name: &BatchName,
        manifest: Option<&Manifest>,
    ) -> Option<Undone> {
        let is_back = |removed: &Removed| match manifest.filter(|manifest| removed.counts_like(manifest)) {
            Some(manifest) => !manifest.erased.covers(&removed.positions),
            None => name.revision <= removed.revision,
        };
        let erasures: BTreeSet<Moment> =
            self.taken.get(&name.id)?.iter().filter(|(_, removed)| is_back(removed)).map(|(at, _)| *at).collect();
        let problem = format!(
            "holds copies that the erase of {} removed; was it restored from an older backup? Run that erase again \
             (`retentiond trail` lists them)",
            erasures.iter().join(" and ")
        );
        let damage = Damage::new(&archive.data_path_with(name, ""), problem);
        (!erasures.is_empty()).then_some(Undone { damage, erasures })
    }
}

impl CollectionArchive {
    /// `id` only has to be unique.
    pub async fn record_removal(&self, id: BatchId, receipt: &RemovalReceipt) -> Result<()> {
        self.replace_sealed(&format!("{RECEIPTS_FOLDER}/{id}"), receipt).await
    }

    /// Oldest first. It goes on past a damaged one.
    pub async fn receipts(&self) -> Result<Vec<Result<RemovalReceipt, Damage>>> {
        Ok(self.read_folder(&self.path(RECEIPTS_FOLDER)).await?.into_iter().map(|(_, receipt)| receipt).collect())
    }

    /// The batches that may have held a time in `range`, were written off, and have not come back.
    pub async fn written_off(&self, range: TimeRange) -> Result<Vec<Removed>> {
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
    pub async fn revise_unfinished(&self, revise: impl Fn(&mut RemovalReceipt) -> bool) -> Result<()> {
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
                    let erasure = IndexedErasure { at: receipt.at, batches: receipt.batches.clone() };
                    self.store.replace_sealed(&self.index_path(&format!("{ERASED_FOLDER}/{name}")), &erasure).await?;
                }
                let file = format!("{RECEIPTS_FOLDER}/{name}");
                self.for_rewriting(&self.path(&file)).await?.replace_sealed(&file, &receipt).await?;
            }
        }
        Ok(())
    }

    /// An erase that is run again may rightly leave copies that an interrupted one had named.
    async fn settle(&self, receipt: &mut RemovalReceipt, current: &HashMap<BatchId, BatchName>) -> Result<()> {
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

    /// By the receipts and by the index, since a backup may have replaced either.
    pub async fn erasures(&self) -> Result<Erasures> {
        let (archive, mut erasures) = (&self.passing_unreadable(), Erasures::default());
        for receipt in archive.receipts().await?.into_iter().flatten().filter(|receipt| receipt.is_settled) {
            erasures.add(receipt.at, receipt.batches);
        }
        for (_, read) in archive.read_folder(&archive.index_path(ERASED_FOLDER)).await? {
            match read {
                Ok(IndexedErasure { at, batches }) => erasures.add(at, batches),
                Err(damage) => erasures.damaged.push(damage),
            }
        }
        Ok(erasures)
    }

    /// Among all the files of the batches that touch `range`, also those that no search reads. It reads no data file.
    pub async fn undone(&self, erasures: &Erasures, range: TimeRange) -> Result<Vec<Undone>> {
        let (archive, mut found) = (&self.passing_unreadable(), Vec::new());
        for partition in archive.partitions(range).await? {
            let listing = archive.listing(partition).await?;
            let names = listing.batches.into_iter().chain(listing.replaced).chain(listing.orphans);
            let is_wanted = |name: &BatchName| name.range.overlaps(range) && erasures.taken.contains_key(&name.id);
            let names = names.filter(is_wanted).collect_vec();
            let checks = stream::iter(names).map(|name| async move {
                let manifest = archive.readable_manifest(&name).await;
                manifest.map(|manifest| erasures.undone_in(archive, &name, manifest.as_ref()))
            });
            let checked: Vec<Option<Undone>> = checks.buffered(READS_AT_ONCE).try_collect().await?;
            found.extend(checked.into_iter().flatten());
        }
        Ok(found)
    }
}
