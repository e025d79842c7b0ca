//! What a versioned bucket keeps of a collection's files after they were removed.
//!
//! An old version is also what brings back a file that was lost or overwritten. So it goes only if a receipt, a sound
//! later revision or the lack of any manifest shows that nothing needs it.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::HoldMatcher;
use crate::{
    archive::{
        format::{BatchId, BatchName, RemovalKind, RemovalReceipt, Result, survive},
        store::{CollectionArchive, LEADS_FILE, ObjectVersion, RECEIPTS_FOLDER, VersionState},
    },
    model::Moment,
};

const NEEDED: &str =
    "may be the only copy of a batch that is missing or damaged; restore its files, or delete those versions";

#[derive(Default)]
pub struct OldVersions {
    /// Of data files that nothing needs.
    pub spent: Vec<ObjectVersion>,
    /// Of their manifests, of receipts and of `_erasing`. They hold digests, but no document.
    pub traces: Vec<ObjectVersion>,
    /// Paths, like the next two.
    soft_deleted: Vec<String>,
    /// Of data files that are missing or damaged.
    needed: Vec<String>,
    held: Vec<String>,
    /// Why there is no listing.
    unlisted: Option<String>,
}

/// Copies that stay in the bucket, or may, in words that say how to remove them.
#[derive(Serialize)]
pub struct Lingering {
    pub problem: String,
    /// They should have gone. The others go in time, or have a reason to stay.
    pub is_refused: bool,
}

/// What to do where a bucket does not list its versions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VersioningProbe {
    /// Learn from a write whether it has any.
    Write,
    /// Report none.
    Skip,
}

impl OldVersions {
    pub fn may_hold_documents(&self) -> bool {
        let paths = [&self.soft_deleted, &self.needed, &self.held];
        self.unlisted.is_some() || !self.spent.is_empty() || paths.iter().any(|paths| !paths.is_empty())
    }

    /// `refusal` is what the store answered to a delete of one that is spent.
    pub fn lingering(&self, archive: &CollectionArchive, refusal: Option<&str>) -> Vec<Lingering> {
        let permissions = archive.store.version_permissions();
        let some = |paths: &[String], is_refused, why: &str| {
            let problem = format!("{} old versions of data files, such as {}, {why}", paths.len(), paths.first()?);
            Some(Lingering { problem, is_refused })
        };
        let spent: Vec<String> =
            self.spent.iter().filter_map(|one| archive.store.path_of(one).map(Into::into)).collect();
        let unremoved = match refusal {
            Some(refusal) => format!(
                "cannot be deleted ({refusal}); allow {permissions}, or lift the lock on them or wait until it ends"
            ),
            None => "are still in the bucket; delete them there".to_owned(),
        };
        let unlisted = self.unlisted.as_ref().map(|cause| Lingering {
            problem: format!("the bucket may keep old versions, which cannot be listed ({cause}); allow {permissions}"),
            is_refused: true,
        });
        let lingering = [
            unlisted,
            some(&spent, true, &unremoved),
            some(&self.soft_deleted, false, "are soft-deleted; wait until the bucket's soft delete period ends"),
            some(&self.needed, false, NEEDED),
            some(&self.held, false, "were pruned earlier, and a hold may cover them; release it, or delete them"),
        ];
        lingering.into_iter().flatten().collect()
    }
}

impl CollectionArchive {
    /// What a prune other than the one of `at` left stays while one of `holds` reaches the folder: the hold may have
    /// come since, and cover it.
    pub async fn old_versions(&self, holds: &[HoldMatcher], at: Moment, probe: VersioningProbe) -> Result<OldVersions> {
        let versions = match self.store.versions(&self.folder, probe == VersioningProbe::Write).await? {
            Ok(versions) => versions,
            Err(_) if probe == VersioningProbe::Skip => Vec::new(),
            Err(cause) => return Ok(OldVersions { unlisted: Some(cause), ..OldVersions::default() }),
        };
        let mut old = OldVersions::default();
        if versions.iter().all(|version| version.state == VersionState::Current) {
            return Ok(old);
        }
        let uuids = if holds.is_empty() { None } else { self.collections().await? }.unwrap_or_default();
        let is_held = holds.iter().any(|hold| {
            hold.only.as_ref().is_none_or(|only| only.iter().any(|uuid| uuids.contains(&uuid.to_string())))
        });
        let mut fates = Fates::default();
        for receipt in self.receipts().await?.into_iter().flatten() {
            // Whoever wrote a batch off did not know that it could be brought back.
            if receipt.kind == RemovalKind::WriteOff {
                fates.published.extend(receipt.batches.iter().map(|removed| (removed.batch, removed.revision)));
                continue;
            }
            let is_spared = is_held && receipt.kind == RemovalKind::Prune && receipt.at != at;
            let whole = receipt.batches.iter().filter(|removed| removed.is_whole);
            fates.removed.extend(whole.map(|removed| (removed.batch, (removed.revision, is_spared))));
        }
        let (mut data, mut manifests) = (Vec::new(), Vec::new());
        for version in &versions {
            let Some(path) = self.store.path_of(version) else { continue };
            let (folder, file) = path.rsplit_once('/').unwrap_or_default();
            let is_in_place = |name: &BatchName| folder == self.path(&name.partition().folder());
            if let Some(name) = BatchName::from_manifest_file(file).filter(is_in_place) {
                fates.published.insert((name.id, name.revision));
                if version.state == VersionState::Current {
                    let newest = fates.current.entry(name.id).or_insert(name);
                    *newest = if name.revision > newest.revision { name } else { *newest };
                } else {
                    manifests.push((name, version));
                }
            } else if version.state == VersionState::Current {
                continue;
            } else if let Some(name) = BatchName::from_data_file(file).filter(is_in_place) {
                data.push((name, path, version));
            } else if folder == self.folder && file.starts_with(LEADS_FILE)
                || folder == self.path(RECEIPTS_FOLDER) && self.has_sound_receipt(path).await?
            {
                old.traces.push(version.clone());
            }
        }
        let mut spent = HashSet::new();
        for (name, path, version) in data {
            if version.state == VersionState::SoftDeleted {
                old.soft_deleted.push(path.to_owned());
                continue;
            }
            // A removal takes the entry out first, and a receipt is written before it is sure to be carried out.
            let is_indexed = !fates.current.contains_key(&name.id)
                && survive(self.entry(&name).await)?
                    .map_or(true, |entry| entry.is_some_and(|entry| entry.revision == name.revision));
            let is_spent = match (fates.current.get(&name.id), fates.removed.get(&name.id)) {
                _ if is_indexed => false,
                (Some(current), _) if current.revision >= name.revision => self.verify(current).await?.is_ok(),
                (None, Some((last, true))) if *last >= name.revision => {
                    old.held.push(path.to_owned());
                    continue;
                }
                (None, Some((last, false))) if *last >= name.revision => true,
                // An upload that never became a batch.
                _ => !fates.published.contains(&(name.id, name.revision)),
            };
            if is_spent {
                spent.insert((name.id, name.revision));
                old.spent.push(version.clone());
            } else {
                old.needed.push(path.to_owned());
            }
        }
        manifests.retain(|(name, _)| spent.contains(&(name.id, name.revision)));
        old.traces.extend(manifests.into_iter().map(|(_, version)| version.clone()));
        Ok(old)
    }

    /// Otherwise an old version may be the only one.
    async fn has_sound_receipt(&self, path: &str) -> Result<bool> {
        Ok(matches!(survive(self.read_sealed::<RemovalReceipt>(path).await)?, Ok(Some(_))))
    }
}

/// What has become of the batches.
#[derive(Default)]
struct Fates {
    /// Each revision that has a manifest, or had one.
    published: HashSet<(BatchId, u64)>,
    current: HashMap<BatchId, BatchName>,
    /// By the receipts: the last revision, and whether it is left to the holds.
    removed: HashMap<BatchId, (u64, bool)>,
}
