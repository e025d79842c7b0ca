//! A small file for each published batch, outside the collection's folder. So any number of batches are missed when
//! they go, and the folder itself too.
//!
//! An entry is written after its manifest and removed before it, under the batch's pending mark. So neither a kill nor
//! a reader can find an entry whose batch is absent for a good reason.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Chain, CollectionArchive, INDEX_FOLDER, Listing, Owner, READS_AT_ONCE};
use crate::{
    archive::format::{BatchId, BatchName, Damage, IdSpan, Manifest, Partition, Result, survive},
    model::{Moment, Namespace, TimeRange},
};

const STATE_FILE: &str = "_state";
/// A long history is entered over several turns, since export and the brake wait meanwhile.
const STEP_BATCHES: usize = 2000;

#[derive(Serialize, Deserialize)]
pub struct IndexEntry {
    pub revision: u64,
    /// `None` if the manifest could not be read when the batch was entered.
    pub summary: Option<Summary>,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub count: u64,
    pub exported_at: Moment,
    pub collection_uuid: String,
    pub ids: Option<IdSpan>,
}

impl IndexEntry {
    pub fn of(manifest: &Manifest) -> Self {
        let Manifest { revision, count, ids, ref origin, .. } = *manifest;
        let collection_uuid = origin.scheme.collection_uuid.to_string();
        Self { revision, summary: Some(Summary { count, exported_at: origin.exported_at, collection_uuid, ids }) }
    }
}

/// Without `year=`, so that no query engine takes it for data.
pub(super) fn month_folder(partition: Partition) -> String {
    match partition {
        Partition::Month { year, month } => format!("{year:04}-{month:02}"),
        Partition::Undated => partition.folder(),
    }
}

fn month_of(folder: &str) -> Option<Partition> {
    let Some((year, month)) = folder.rsplit_once('-') else {
        return (folder == Partition::Undated.folder()).then_some(Partition::Undated);
    };
    Some(Partition::Month { year: year.parse().ok()?, month: month.parse().ok()? })
}

/// How far a folder's index is complete. It is built for a folder of format version 1, and for one that lost it.
/// Whoever writes it holds the collection's lease.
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
    pub(in crate::archive) fn index_path(&self, file: &str) -> String {
        format!("{INDEX_FOLDER}/{}", self.path(file))
    }

    /// All revisions of a batch share one entry.
    pub(in crate::archive) fn entry_path(&self, name: &BatchName) -> String {
        self.index_path(&format!("{}/_{}", month_folder(name.partition()), BatchName { revision: 0, ..*name }.stem()))
    }

    pub(in crate::archive) async fn entry(&self, name: &BatchName) -> Result<Option<IndexEntry>> {
        self.read_sealed(&self.entry_path(name)).await
    }

    /// `None` if it is missing or damaged.
    pub(in crate::archive) async fn summary(&self, name: &BatchName) -> Result<Option<Summary>> {
        Ok(survive(self.entry(name).await)?.ok().flatten().and_then(|entry| entry.summary))
    }

    pub(in crate::archive) async fn remove_entry(&self, name: &BatchName) -> Result<()> {
        self.store.remove(&self.entry_path(name)).await
    }

    /// Writes the batch's entry, unless it has one that says as much. The caller holds the collection's lease.
    pub async fn ensure_entry(&self, name: &BatchName, manifest: Option<&Manifest>) -> Result<()> {
        let entry = manifest.map_or(IndexEntry { revision: name.revision, summary: None }, IndexEntry::of);
        let worth = |entry: &IndexEntry| (entry.revision, entry.summary.is_some());
        match survive(self.entry(name).await)? {
            Ok(Some(found)) if worth(&found) >= worth(&entry) => Ok(()),
            _ => self.store.replace_sealed(&self.entry_path(name), &entry).await,
        }
    }

    /// The time folders that the index has for `range`, in order.
    pub async fn indexed_partitions(&self, range: TimeRange) -> Result<Vec<Partition>> {
        let wanted = self.partitions_reaching(range).await?;
        let folders = self.store.entries(&format!("{INDEX_FOLDER}/{}", self.folder)).await?.folders;
        Ok(folders
            .iter()
            .filter_map(|folder| month_of(folder))
            .filter(|one| wanted.contains(one))
            .sorted()
            .dedup()
            .collect())
    }

    async fn indexed_in(&self, partition: Partition) -> Result<impl Iterator<Item = BatchName>> {
        let names = self.marked_in(&self.index_path(&month_folder(partition))).await?;
        Ok(names.into_iter().filter(move |name| name.partition() == partition))
    }

    /// A time folder, and the batches that the index has for it and that have no file in it. Without the collection's
    /// lease, those can include one that was removed just now.
    pub async fn listing_and_absent(&self, partition: Partition) -> Result<(Listing, Vec<BatchName>)> {
        // The index first, so that it cannot name a batch that was published after the listing.
        let (indexed, listing) = (self.indexed_in(partition).await?, self.listing(partition).await?);
        let present: BTreeSet<BatchId> = listing.ids().collect();
        let absent = indexed.filter(|name| !present.contains(&name.id));
        Ok((listing, absent.sorted_by_key(|name| (name.range.from, name.id)).collect()))
    }

    /// How many batches of a time folder have an entry and no data file. The caller holds the collection's lease.
    pub async fn count_missing(&self, partition: Partition) -> Result<usize> {
        let (indexed, present) = (self.indexed_in(partition).await?, self.with_data_file(partition).await?);
        Ok(indexed.filter(|name| !present.contains(&name.id)).count())
    }

    pub(in crate::archive) async fn index_state(&self) -> Result<Result<Option<IndexState>, Damage>> {
        let path = self.index_path(STATE_FILE);
        Ok(survive(self.read_sealed::<IndexState>(&path).await)?
            .and_then(|state| state.map(|state| self.require_own(&path, &state.namespace).map(|()| state)).transpose()))
    }

    /// Whether a batch went before it could be entered. `None` while the index is being built.
    pub async fn misses_unindexed(&self) -> Result<Option<bool>> {
        let state = self.index_state().await?.ok().flatten();
        Ok(state.filter(|state| state.is_complete).map(|state| state.is_chain_broken))
    }

    /// If a batch went before it could be entered, says so, and has the folder indexed again: it may since have been
    /// put back or written off.
    pub async fn review_broken_chain(&self) -> Result<Option<Damage>> {
        let Ok(Some(state)) = self.index_state().await? else { return Ok(None) };
        let damage = state.is_chain_broken.then(|| Damage::new(&self.folder, "a batch is missing"));
        if state.is_chain_broken && state.is_complete {
            let anew = IndexState { entered_through: None, is_complete: false, is_chain_broken: false, ..state };
            self.store.replace_sealed(&self.index_path(STATE_FILE), &anew).await?;
        }
        Ok(damage)
    }

    /// Enters the next batches, if any are left.
    pub async fn extend_index(&self, owner: &Owner) -> Result<()> {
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
        let broken = chain.broken_links(archive).await?;
        let absent = if broken.is_empty() { Vec::new() } else { archive.absent_batches(TimeRange::ALL).await?.0 };
        let absent: HashSet<BatchId> = absent.iter().map(|name| name.id).collect();
        let (namespace, archive_id) = (owner.namespace.clone(), owner.archive_id.clone());
        let is_chain_broken = was_broken || broken.iter().any(|id| !absent.contains(id));
        let state = IndexState { namespace, archive_id, entered_through, is_complete, is_chain_broken };
        self.store.replace_sealed(&self.index_path(STATE_FILE), &state).await
    }

    /// Returns the batch's manifest, if that can be read.
    pub(super) async fn enter_published(&self, name: &BatchName) -> Result<Option<Manifest>> {
        let manifest = self.readable_manifest(name).await?;
        self.ensure_entry(name, manifest.as_ref()).await.map(|()| manifest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_s_name_tells_its_month() {
        for time in [Moment::MIN, Moment::from_millis(-62_200_000_000_000), Moment::from_millis(0), Moment::MAX] {
            let partition = Partition::of(time);
            assert_eq!(month_of(&month_folder(partition)), Some(partition));
        }
    }
}
