//! The full read-back of a collection's archive.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, stream};
use serde::Serialize;

use super::{
    ArchiveError, BatchId, BatchName, Damage, KeyCache, Manifest, Shelf, compute,
    error::survive,
    search::is_replaced,
    shelf::{HEAD_FILE, Head},
};
use crate::policy::TimeRange;

const BATCHES_AT_ONCE: usize = 2;

#[derive(Default, Serialize)]
pub struct Verification {
    pub batches: u64,
    pub documents: u64,
    pub problems: Vec<Damage>,
}

impl Shelf {
    /// Reads one batch and checks all that its manifest says.
    pub async fn verify(&self, name: &BatchName) -> Result<Result<Manifest, Damage>, ArchiveError> {
        match survive(self.read(name).await) {
            Ok(Ok(batch)) => compute(move || batch.check_content().map(|()| batch.manifest)).await,
            Ok(Err(damage)) => Ok(Err(damage)),
            Err(error) => Err(error),
        }
    }

    /// Of the data files without a manifest, those that once had one.
    pub async fn lost_manifests(&self, orphans: Vec<BatchName>) -> Result<Vec<Damage>, ArchiveError> {
        let pending = if orphans.is_empty() { Vec::new() } else { self.pending().await? };
        let mut lost = Vec::new();
        for name in orphans.iter().filter(|name| !pending.contains(name)) {
            // It may have been published since the listing.
            if survive(self.manifest(name).await)?.is_err() {
                lost.push(Damage::new(&self.manifest_path(name), "is missing, though its data file is there"));
            }
        }
        Ok(lost)
    }
}

/// Adds to `report` what is found in the batches that touch `range`.
pub async fn verify_shelf(
    shelf: &Shelf,
    range: TimeRange,
    report: &mut Verification,
    tick: &dyn Fn(),
) -> Result<(), ArchiveError> {
    // Read first, so that it cannot name a batch that is published after the listing.
    let head = survive(shelf.read_sealed::<Head>(HEAD_FILE).await)?;
    let last = head.as_ref().ok().and_then(Option::as_ref).map(|head| head.last);
    report.problems.extend(head.err());
    report.problems.extend(survive(shelf.owner().await)?.err());
    let mut referred: BTreeSet<BatchId> = last.into_iter().collect();
    let mut present: HashSet<BatchId> = HashSet::new();
    let mut cache = KeyCache::new(shelf.clone(), None);
    for partition in shelf.partitions(range).await? {
        let listing = shelf.listing(partition).await?;
        let touching =
            |names: &[BatchName]| names.iter().filter(|name| name.range.overlaps(range)).copied().collect::<Vec<_>>();
        present.extend(listing.batches.iter().chain(&listing.orphans).map(|name| name.id));
        report.problems.extend(shelf.lost_manifests(touching(&listing.orphans)).await?);
        let checks =
            stream::iter(touching(&listing.batches)).map(|name| async move { (name, shelf.verify(&name).await) });
        let mut checks = checks.buffered(BATCHES_AT_ONCE);
        while let Some((name, checked)) = checks.next().await {
            tick();
            report.batches += 1;
            match checked {
                Ok(Ok(manifest)) => {
                    report.documents += manifest.count;
                    referred.extend(manifest.previous);
                }
                Ok(Err(mut damage)) => {
                    if is_replaced(shelf, &mut cache, &name, &listing.newer_than(&name)).await? {
                        damage.problem += "; newer batches hold all of its documents";
                    }
                    report.problems.push(damage);
                }
                Err(error @ ArchiveError::NewerFormat { .. }) => {
                    report.problems.push(Damage::new(&shelf.manifest_path(&name), error.to_string()))
                }
                Err(error) => return Err(error),
            }
        }
    }
    // The chain runs in the order of writing, not of time, so only a whole run can follow it.
    if range == TimeRange::ALL {
        match survive(shelf.removals().await)? {
            Ok(receipts) => present.extend(
                receipts
                    .iter()
                    .flat_map(|receipt| &receipt.batches)
                    .filter(|removed| removed.is_whole)
                    .map(|removed| removed.batch),
            ),
            Err(damage) => report.problems.push(damage),
        }
        let is_settled = |id: &&BatchId| last.is_none_or(|last| **id <= last);
        let gone = referred.iter().filter(is_settled).filter(|id| !present.contains(id));
        report.problems.extend(gone.map(|id| {
            Damage::new(&shelf.folder, format!("batch {id} is missing: both its data file and its manifest are gone"))
        }));
    }
    Ok(())
}
