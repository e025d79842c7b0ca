//! Which collections have written to a folder. It is named after a namespace, and collections come and go under one.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{
    collection::{CollectionArchive, OWNER_FILE, READS_AT_ONCE},
    owner::Owner,
};
use crate::{
    archive::format::{ArchiveError, Digest, survive},
    model::{Namespace, TimeRange},
};

const RENAMED_FOLDER: &str = "_renamed";

#[derive(Serialize, Deserialize)]
struct Renamed {
    to: Namespace,
}

impl CollectionArchive {
    pub async fn note_former_names(&self, owner: &mut Owner, names: BTreeSet<Namespace>) -> Result<(), ArchiveError> {
        if names.is_subset(&owner.former_names) {
            return Ok(());
        }
        // In a file of its own, since another collection may have that name and its lease now.
        for former in names.difference(&owner.former_names).map(|name| self.store.archive(name)) {
            if former.has_batches().await? {
                let file = format!("{RENAMED_FOLDER}/{}", Digest::of(self.folder.as_bytes()).hex());
                former.replace_sealed(&file, &Renamed { to: self.namespace.clone() }).await?;
            }
        }
        owner.former_names.extend(names);
        self.replace_sealed(OWNER_FILE, owner).await
    }

    /// The names under which this collection was archived before, as far as a daemon has seen.
    pub async fn former_names(&self) -> Result<BTreeSet<Namespace>, ArchiveError> {
        let owner = survive(self.passing_unreadable().owner().await)?.ok().flatten();
        Ok(owner.map(|owner| owner.former_names).unwrap_or_default())
    }

    /// The names under which a collection of this folder has been archived since.
    pub async fn later_names(&self) -> Result<BTreeSet<Namespace>, ArchiveError> {
        let files = self.read_folder::<Renamed>(&self.path(RENAMED_FOLDER)).await?;
        files.into_iter().map(|(_, renamed)| Ok(renamed?.to)).collect()
    }

    /// The folders in which a collection of this one has been archived under another name, before or since.
    pub async fn under_other_names(&self) -> Result<Vec<Self>, ArchiveError> {
        let mut names = &self.former_names().await? | &self.later_names().await?;
        names.remove(&self.namespace);
        Ok(names.iter().map(|name| self.store.archive(name).passing_unreadable()).collect())
    }

    /// Their UUIDs, also of those whose batches are gone if `_owner` or the index still knows them. `None` if there
    /// never was a folder.
    pub async fn collections(&self) -> Result<Option<BTreeSet<String>>, ArchiveError> {
        let owner = survive(self.owner().await)?.ok().flatten();
        if owner.is_none() && !self.has_batches().await? {
            return Ok(None);
        }
        let (last, earlier) = owner.map(|owner| (owner.collection_uuid, owner.earlier_uuids)).unzip();
        let mut uuids = BTreeSet::from_iter(last);
        if let Some(earlier) = earlier.flatten() {
            uuids.extend(earlier);
            return Ok(Some(uuids));
        }
        uuids.extend(self.lost_batches(TimeRange::ALL).await?.into_iter().filter_map(|lost| lost.collection_uuid));
        let names = self.batches(TimeRange::ALL).await?;
        let mut manifests =
            stream::iter(names).map(|name| async move { self.manifest(&name).await }).buffered(READS_AT_ONCE);
        while let Some(manifest) = manifests.next().await {
            uuids.extend(survive(manifest)?.map(|manifest| manifest.origin.scheme.collection_uuid.to_string()));
        }
        Ok(Some(uuids))
    }
}
