//! The batches of one collection in every archive that holds some, since a later version can lie in any of them.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    archive::{
        format::{ArchiveError, BatchName, Damage, Partition, Result},
        store::{CollectionArchive, Listing, LostBatch, Store},
    },
    model::{Matcher, TimeRange},
    policy::Config,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Located {
    /// The position of its archive.
    pub archive: usize,
    pub name: BatchName,
}

#[derive(Default)]
pub struct ArchiveSet {
    /// Those that documents are given from come first. The rest only say what they replace.
    pub(in crate::archive) archives: Vec<CollectionArchive>,
    chosen: usize,
    pub(in crate::archive) unreachable: Vec<Damage>,
    listings: HashMap<(usize, Partition), Arc<Listing>>,
    /// For each archive whose lost batches have been looked for at all times, those whose names are known.
    lost: HashMap<usize, Vec<BatchName>>,
}

impl ArchiveSet {
    /// For a reader that goes by these archives alone.
    pub fn of(archives: &[CollectionArchive]) -> Self {
        let archives: Vec<_> = archives.iter().map(CollectionArchive::passing_unreadable).collect();
        Self { chosen: archives.len(), archives, ..Self::default() }
    }

    /// `chosen` are one collection's. The policy file's other archives, and its other names, may hold later versions.
    pub async fn around(chosen: &[CollectionArchive], config: &Config) -> Self {
        let mut set = Self::of(chosen);
        let Some(first) = chosen.first() else { return set };
        let names: Vec<&str> = chosen.iter().map(CollectionArchive::name).collect();
        for (name, store) in Store::open_others(config, &names).await {
            let archive = async {
                let archive = store?.archive(&first.namespace).passing_unreadable();
                Ok(archive.has_batches().await?.then_some(archive))
            };
            match archive.await {
                Ok(archive) => set.archives.extend(archive),
                Err(error) => set.note_unreachable(&name, &error),
            }
        }
        for archive in set.archives.clone() {
            // A UUID never leaves its database.
            let is_beside = |other: &CollectionArchive| other.namespace.database == archive.namespace.database;
            match archive.under_other_names().await {
                Ok(others) => set.archives.extend(others.into_iter().filter(is_beside)),
                Err(error) => set.note_unreachable(archive.name(), &error),
            }
        }
        set
    }

    fn note_unreachable(&mut self, name: &str, error: &ArchiveError) {
        self.unreachable.push(Damage::new(name, format!("may hold later versions, but {error}")));
    }

    pub fn chosen(&self) -> &[CollectionArchive] {
        &self.archives[..self.chosen]
    }

    /// Those of the chosen archives, in time order. One that lies in two archives comes once.
    pub(super) async fn selected(&mut self, range: TimeRange) -> Result<Vec<Located>> {
        let mut batches = Vec::new();
        for archive in 0..self.chosen {
            batches.extend(self.batches(archive, range).await?);
        }
        batches.sort_by_key(|one| (one.name.range.from, one.name.id, Reverse(one.name.revision), one.archive));
        batches.dedup_by_key(|one| (one.name.id, one.name.range));
        Ok(batches)
    }

    /// Leaves out the batches whose key filters rule a match out.
    pub(super) async fn retain_possible(&self, batches: &mut Vec<Located>, matcher: &Matcher) -> Result<()> {
        for (position, archive) in self.archives.iter().enumerate() {
            let own: Vec<BatchName> =
                batches.iter().filter(|one| one.archive == position).map(|one| one.name).collect();
            let without = archive.without_match(own.into_iter(), matcher).await?;
            batches.retain(|one| one.archive != position || !without.contains(&one.name));
        }
        Ok(())
    }

    /// As far as the index tells. It comes first, so that what follows lists no folder again.
    pub(super) async fn lost(&mut self, archive: usize, range: TimeRange) -> Result<Vec<LostBatch>> {
        let (lost, listings) = self.archives[archive].lost_and_listed(None, range).await?;
        self.listings.extend(listings.into_iter().map(|(partition, one)| ((archive, partition), Arc::new(one))));
        if range == TimeRange::ALL {
            self.lost.insert(archive, lost.iter().filter_map(|batch| batch.name).collect());
        }
        Ok(lost)
    }

    /// With those that are lost, as far as their names are known.
    pub(super) async fn all(&mut self) -> Result<Vec<Located>> {
        let mut all = Vec::new();
        for archive in 0..self.archives.len() {
            if !self.lost.contains_key(&archive) {
                self.lost(archive, TimeRange::ALL).await?;
            }
            all.extend(self.batches(archive, TimeRange::ALL).await?);
            all.extend(self.lost.get(&archive).into_iter().flatten().map(|name| Located { archive, name: *name }));
        }
        Ok(all)
    }

    async fn batches(&mut self, archive: usize, range: TimeRange) -> Result<Vec<Located>> {
        let mut batches = Vec::new();
        for partition in self.archives[archive].partitions(range).await? {
            let listing = self.listing(archive, partition).await?;
            let names = self.archives[archive].published_in(&listing, range).await?;
            batches.extend(names.into_iter().map(|name| Located { archive, name }));
        }
        Ok(batches)
    }

    pub(super) async fn listing(&mut self, archive: usize, partition: Partition) -> Result<Arc<Listing>> {
        if let Some(listing) = self.listings.get(&(archive, partition)) {
            return Ok(listing.clone());
        }
        let listing = Arc::new(self.archives[archive].listing(partition).await?);
        self.listings.insert((archive, partition), listing.clone());
        Ok(listing)
    }

    /// The later batches that share some time with `batch`, and those of them that have lost their manifest.
    pub(super) async fn later_in_its_time(&mut self, batch: &BatchName) -> Result<HashSet<Located>> {
        let mut later = HashSet::new();
        for archive in 0..self.archives.len() {
            let listing = self.listing(archive, batch.partition()).await?;
            let orphans = listing.orphans.iter().filter(|name| name.id > batch.id && name.range.overlaps(batch.range));
            let orphans = self.archives[archive].once_published(orphans.copied().collect()).await?;
            later.extend(listing.newer_than(batch).into_iter().chain(orphans).map(|name| Located { archive, name }));
        }
        Ok(later)
    }
}
