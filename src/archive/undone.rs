//! Copies that were erased and are back, as when a month is restored from a backup that is older than the erase.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};

use super::{ArchiveError, BatchId, BatchName, Damage, Removed, Shelf, error::survive, shelf::READS_AT_ONCE};
use crate::policy::{Moment, TimeRange};

pub struct Undone {
    pub damage: Damage,
    /// The times on the receipts of the erasures. Empty if only the index tells of one.
    pub erasures: BTreeSet<Moment>,
}

/// What the finished erasures took out of each batch. Read it before any listing, which could otherwise have a
/// revision that one of them has removed since.
#[derive(Default)]
pub(super) struct Erasures(HashMap<BatchId, Vec<(Moment, Removed)>>);

impl Erasures {
    /// A second erase gives a batch that is back a new revision, and then only its `count` tells of the first.
    fn undone_by(&self, name: &BatchName, count: Option<u64>) -> BTreeSet<Moment> {
        let is_undone = |removed: &Removed| {
            name.revision <= removed.revision || count.zip(removed.left).is_some_and(|(count, left)| count > left)
        };
        self.0
            .get(&name.id)
            .into_iter()
            .flatten()
            .filter(|(_, removed)| is_undone(removed))
            .map(|(at, _)| *at)
            .collect()
    }
}

impl Shelf {
    pub(super) async fn finished_erasures(&self) -> Result<Erasures, ArchiveError> {
        let mut erasures = Erasures::default();
        for receipt in self.passing_unreadable().receipts().await?.into_iter().flatten() {
            for removed in receipt.batches.into_iter().filter(|_| receipt.finished_at.is_some()) {
                erasures.0.entry(removed.batch).or_default().push((receipt.at, removed));
            }
        }
        Ok(erasures)
    }

    /// Among all the files of the batches that touch `range`. It reads no data file.
    pub async fn undone_erasures(&self, range: TimeRange) -> Result<Vec<Undone>, ArchiveError> {
        let shelf = &self.passing_unreadable();
        let (erasures, mut found) = (&shelf.finished_erasures().await?, Vec::new());
        for partition in shelf.partitions(range).await? {
            let listing = shelf.listing(partition).await?;
            // No search reads these, but they hold the documents all the same.
            for name in listing.replaced.iter().chain(&listing.orphans).filter(|name| name.range.overlaps(range)) {
                let undone = erasures.undone_by(name, None);
                found.extend((!undone.is_empty()).then(|| shelf.describe_undone(name, undone)));
            }
            let checks = stream::iter(listing.overlapping(range)).map(|name| async move {
                let count = if erasures.0.contains_key(&name.id) { shelf.count_of(&name).await? } else { None };
                shelf.undone_in(&name, count, erasures).await
            });
            let checked: Vec<Option<Undone>> = checks.buffered(READS_AT_ONCE).try_collect().await?;
            found.extend(checked.into_iter().flatten());
        }
        Ok(found)
    }

    /// `None` if the manifest cannot be read.
    pub(super) async fn count_of(&self, name: &BatchName) -> Result<Option<u64>, ArchiveError> {
        match self.manifest(name).await {
            Err(ArchiveError::Damaged(_) | ArchiveError::NewerFormat { .. }) => Ok(None),
            manifest => Ok(Some(manifest?.count)),
        }
    }

    /// For the newest revision of a batch, which holds `count` documents.
    pub(super) async fn undone_in(
        &self,
        name: &BatchName,
        count: Option<u64>,
        erasures: &Erasures,
    ) -> Result<Option<Undone>, ArchiveError> {
        let undone = erasures.undone_by(name, count);
        Ok((!undone.is_empty() || self.is_behind_its_entry(name).await?).then(|| self.describe_undone(name, undone)))
    }

    async fn is_behind_its_entry(&self, name: &BatchName) -> Result<bool, ArchiveError> {
        let entry = survive(self.passing_unreadable().entry(name).await)?.ok().flatten();
        // An erase publishes a revision before it enters it, so one that is running shows in a new listing.
        Ok(entry.is_some_and(|entry| entry.revision > name.revision)
            && self.listing(name.partition()).await?.batches.contains(name))
    }

    fn describe_undone(&self, name: &BatchName, erasures: BTreeSet<Moment>) -> Undone {
        let times: Vec<String> = erasures.iter().map(ToString::to_string).collect();
        let which =
            if times.is_empty() { "an erase".to_owned() } else { format!("the erase of {}", times.join(" and ")) };
        let problem = format!(
            "holds copies that {which} took out; was it put back from an older backup? Run that erase again \
             (`retentiond trail` lists them)"
        );
        Undone { damage: Damage::new(&self.data_path_with(name, ""), problem), erasures }
    }
}
