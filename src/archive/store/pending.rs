//! Uploads and removals that are under way, or were cut off.

use std::time::Duration;

use bytes::Bytes;

use super::{CollectionArchive, stored_name};
use crate::{
    archive::format::{BatchId, BatchName, DATA_SUFFIXES, Damage, Result},
    model::Moment,
};

/// Holds an empty file for each upload under way, which tells an abandoned upload from a removed manifest.
pub const PENDING_FOLDER: &str = "_pending";
/// A writer checks its lease just before each group of manifests. Only one that is frozen for this long comes later.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

impl CollectionArchive {
    pub(in crate::archive) fn pending_path(&self, name: &BatchName) -> String {
        self.path(&format!("{PENDING_FOLDER}/{}", name.stem()))
    }

    pub(in crate::archive) async fn mark_pending(&self, name: &BatchName) -> Result<()> {
        self.store.replace(&self.pending_path(name), Bytes::new()).await
    }

    /// Names each of `orphans` that once had a manifest.
    pub async fn lost_manifests(&self, orphans: Vec<BatchName>) -> Result<Vec<Damage>> {
        let damage =
            |name: &BatchName| Damage::new(&self.manifest_path(name), "is missing, though its data file is there");
        Ok(self.once_published(orphans).await?.iter().map(damage).collect())
    }

    /// Of the data files without a manifest, those that once had one.
    pub(in crate::archive) async fn once_published(&self, orphans: Vec<BatchName>) -> Result<Vec<BatchName>> {
        let pending = if orphans.is_empty() { Vec::new() } else { self.pending().await? };
        let mut lost = Vec::new();
        for name in orphans.into_iter().filter(|name| !pending.contains(name)) {
            // It may have been published, or removed, since the listing.
            if !self.exists(&self.manifest_path(&name)).await? && self.has_data_file(&name).await? {
                lost.push(name);
            }
        }
        Ok(lost)
    }

    /// Only its manifest would say which format a batch has.
    fn possible_data_files(&self, name: &BatchName) -> Vec<String> {
        let plain = DATA_SUFFIXES.map(|suffix| self.data_path_with(name, suffix));
        plain.iter().flat_map(|path| [false, true].map(|is_encrypted| stored_name(path, is_encrypted))).collect()
    }

    pub(in crate::archive) async fn pending(&self) -> Result<Vec<BatchName>> {
        self.marked_in(&self.path(PENDING_FOLDER)).await
    }

    pub(in crate::archive) async fn has_data_file(&self, name: &BatchName) -> Result<bool> {
        for path in self.possible_data_files(name) {
            if self.exists(&path).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The uploads and removals that were begun under a lease from before `limit`, and not finished.
    pub(in crate::archive) async fn pending_before(&self, limit: Moment) -> Result<Vec<BatchName>> {
        let is_old = |name: &BatchName| name.id.epoch.max(name.revision) < BatchId::at(limit).epoch;
        Ok(self.pending().await?.into_iter().filter(is_old).collect())
    }

    pub async fn has_abandoned(&self, now: Moment) -> Result<bool> {
        Ok(!self.pending_before(now - ABANDONED_AFTER).await?.is_empty())
    }

    /// Deals with the uploads and removals that were not finished. The caller holds the lease, and has not yet deleted
    /// anything under it.
    pub async fn clear_abandoned(&self, now: Moment) -> Result<()> {
        for name in self.pending().await? {
            // A batch whose writer or remover was cut off may lack its entry in the index.
            if self.exists(&self.manifest_path(&name)).await? {
                self.enter_published(&name).await?;
                self.store.remove(&self.pending_path(&name)).await?;
            }
        }
        for name in self.pending_before(now - ABANDONED_AFTER).await? {
            self.clear_upload(&name).await?;
        }
        Ok(())
    }

    pub(in crate::archive) async fn clear_upload(&self, name: &BatchName) -> Result<()> {
        self.remove_unpublished(name).await?;
        self.store.remove(&self.pending_path(name)).await
    }

    /// False if it has a manifest, and so stays.
    pub(in crate::archive) async fn remove_unpublished(&self, name: &BatchName) -> Result<bool> {
        let is_unpublished = !self.exists(&self.manifest_path(name)).await?;
        if is_unpublished {
            for path in self.possible_data_files(name) {
                self.store.remove(&path).await?;
            }
        }
        Ok(is_unpublished)
    }
}
