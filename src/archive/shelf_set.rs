//! The batches of one collection in every archive that holds some, since a later version can lie in any of them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{ArchiveError, BatchName, Damage, Partition, Shelf, Store, listing::Listing};
use crate::policy::{Config, TimeRange};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Located {
    /// The position of its shelf.
    pub shelf: usize,
    pub name: BatchName,
}

#[derive(Default)]
pub struct ShelfSet {
    /// Those that documents are given from come first. The rest only say what they replace.
    pub(super) shelves: Vec<Shelf>,
    chosen: usize,
    pub(super) unreachable: Vec<Damage>,
    listings: HashMap<(usize, Partition), Arc<Listing>>,
}

impl ShelfSet {
    /// For a reader that goes by these shelves alone.
    pub fn of(shelves: &[Shelf]) -> Self {
        Self {
            shelves: shelves.iter().map(Shelf::passing_unreadable).collect(),
            chosen: shelves.len(),
            ..Self::default()
        }
    }

    /// `chosen` are one collection's. The policy file's other archives, and its other names, may hold later versions.
    pub async fn around(chosen: &[Shelf], config: &Config) -> Self {
        let mut set = Self::of(chosen);
        let Some(first) = chosen.first() else { return set };
        let location = |shelf: &Shelf| config.archives.get(shelf.archive()).map(|archive| archive.location.to_string());
        let known: Vec<String> = chosen.iter().filter_map(location).collect();
        for archive in config.distinct_archives().into_iter().filter(|one| !known.contains(&one.location.to_string())) {
            let shelf = async {
                let shelf = Store::open(archive).await?.shelf(&first.namespace).passing_unreadable();
                Ok::<_, ArchiveError>(shelf.is_stocked().await?.then_some(shelf))
            };
            match shelf.await {
                Ok(shelf) => set.shelves.extend(shelf),
                Err(error) => set.note_unreachable(&archive.name, &error),
            }
        }
        for shelf in set.shelves.clone() {
            match shelf.under_other_names().await {
                // A UUID never leaves its database.
                Ok(others) => set
                    .shelves
                    .extend(others.into_iter().filter(|one| one.namespace.database == shelf.namespace.database)),
                Err(error) => set.note_unreachable(shelf.archive(), &error),
            }
        }
        set
    }

    fn note_unreachable(&mut self, archive: &str, error: &ArchiveError) {
        self.unreachable.push(Damage::new(archive, format!("may hold later versions, but {error}")));
    }

    pub fn chosen(&self) -> &[Shelf] {
        &self.shelves[..self.chosen]
    }

    /// Those of the chosen shelves, in time order. One that lies in two archives comes once.
    pub(super) async fn selected(&self, range: TimeRange) -> Result<Vec<Located>, ArchiveError> {
        let mut batches = list(self.chosen(), range).await?;
        batches.sort_by_key(|one| (one.name.range.from, one.name.id, std::cmp::Reverse(one.name.revision), one.shelf));
        batches.dedup_by_key(|one| (one.name.id, one.name.range));
        Ok(batches)
    }

    /// With those that are lost, as far as their names are known.
    pub(super) async fn all(&self) -> Result<Vec<Located>, ArchiveError> {
        let mut all = list(&self.shelves, TimeRange::ALL).await?;
        for (position, shelf) in self.shelves.iter().enumerate() {
            let lost = shelf.lost_batches(TimeRange::ALL).await?.into_iter().filter_map(|lost| lost.name);
            all.extend(lost.map(|name| Located { shelf: position, name }));
        }
        Ok(all)
    }

    pub(super) async fn listing(&mut self, shelf: usize, partition: Partition) -> Result<Arc<Listing>, ArchiveError> {
        if let Some(listing) = self.listings.get(&(shelf, partition)) {
            return Ok(listing.clone());
        }
        let listing = Arc::new(self.shelves[shelf].listing(partition).await?);
        self.listings.insert((shelf, partition), listing.clone());
        Ok(listing)
    }

    /// The later batches that share some time with `batch`, and those of them that have lost their manifest.
    pub(super) async fn later_in_its_time(&mut self, batch: &BatchName) -> Result<HashSet<Located>, ArchiveError> {
        let mut later = HashSet::new();
        for shelf in 0..self.shelves.len() {
            let listing = self.listing(shelf, batch.partition()).await?;
            let orphans = listing.orphans.iter().filter(|name| name.id > batch.id && name.range.overlaps(batch.range));
            let orphans = self.shelves[shelf].once_published(orphans.copied().collect()).await?;
            later.extend(listing.newer_than(batch).into_iter().chain(orphans).map(|name| Located { shelf, name }));
        }
        Ok(later)
    }
}

async fn list(shelves: &[Shelf], range: TimeRange) -> Result<Vec<Located>, ArchiveError> {
    let mut batches = Vec::new();
    for (position, shelf) in shelves.iter().enumerate() {
        batches.extend(shelf.batches(range).await?.into_iter().map(|name| Located { shelf: position, name }));
    }
    Ok(batches)
}
