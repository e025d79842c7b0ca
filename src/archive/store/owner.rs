//! Whose folder it is: which cluster's, and which collections', since they come and go under its name.

use std::{collections::BTreeSet, time::Duration};

use bson::Uuid;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{CollectionArchive, OWNER_FILE, READS_AT_ONCE};
use crate::{
    archive::format::{Damage, Digest, Manifest, Result, survive},
    model::{ControlId, Links, Moment, Namespace, TimeRange},
};

const RENAMED_FOLDER: &str = "_renamed";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// New whenever the folder is, so that no checkpoint outlives the files that it describes.
    pub archive_id: String,
    pub namespace: Namespace,
    #[serde(rename = "cluster")]
    pub control_id: ControlId,
    pub collection_uuid: String,
    /// The collections that had the name before. `None` where only the manifests can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_uuids: Option<BTreeSet<String>>,
    /// The names that the collection had before, for readers that have only the archive.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_names: BTreeSet<Namespace>,
    /// How far a batch can reach past the end of its time folder: the longest span of a time series bucket.
    pub overhang_seconds: u64,
    pub pruned_before: Option<Moment>,
    /// Those of every family that its batches belong to.
    #[serde(default, skip_serializing_if = "Links::is_empty")]
    pub links: Links,
    /// The keys that new files are encrypted to. A change has this file written again, and a daemon that cannot open
    /// it writes nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
}

/// Who wants to write.
pub struct Claimant<'a> {
    pub control_id: &'a ControlId,
    pub collection_uuid: Uuid,
    pub overhang: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ours,
    /// The same collection under another control database: its holds may have been lost.
    ControlReplaced,
    Foreign,
}

impl Owner {
    pub fn standing(&self, namespace: &Namespace, claimant: &Claimant<'_>) -> Standing {
        match (self.control_id == *claimant.control_id, self.collection_uuid == claimant.collection_uuid.to_string()) {
            _ if self.namespace != *namespace => Standing::Foreign,
            (true, _) => Standing::Ours,
            (false, true) => Standing::ControlReplaced,
            (false, false) => Standing::Foreign,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Renamed {
    to: Namespace,
}

impl CollectionArchive {
    pub async fn owner(&self) -> Result<Option<Owner>> {
        let Some(owner) = self.read_sealed::<Owner>(&self.path(OWNER_FILE)).await? else { return Ok(None) };
        self.require_own(&self.path(OWNER_FILE), &owner.namespace)?;
        Ok(Some(owner))
    }

    /// Reads the owner, and becomes it if the folder is new.
    pub async fn claim(&self, claimant: &Claimant<'_>) -> Result<Owner> {
        // A signing key that cannot be read would otherwise fail each batch after its upload.
        self.store.public_key()?;
        // Another collection's is not to be removed: where names ignore case, it is in its right place.
        let owner = match survive(self.read_sealed::<Owner>(&self.path(OWNER_FILE)).await)? {
            Ok(Some(owner)) => owner,
            Ok(None) => {
                let (owner, path) = (self.first_owner(claimant).await?, self.path(OWNER_FILE));
                self.store.create(&path, self.store.seal(&path, &owner)?).await?;
                owner
            }
            Err(damage) => {
                let problem = format!("{}; remove it, and it is written again", damage.problem);
                return Err(Damage { problem, ..damage }.into());
            }
        };
        let overhang_seconds = owner.overhang_seconds.max(claimant.overhang.as_secs());
        let mut current = Owner { overhang_seconds, recipients: self.store.recipients(), ..owner.clone() };
        let standing = owner.standing(&self.namespace, claimant);
        if standing == Standing::Ours && owner.collection_uuid != claimant.collection_uuid.to_string() {
            if let Some(earlier) = &mut current.earlier_uuids {
                earlier.insert(owner.collection_uuid.clone());
            }
            current.collection_uuid = claimant.collection_uuid.to_string();
        }
        if standing == Standing::Foreign || current == owner {
            return Ok(owner);
        }
        if current.recipients != owner.recipients {
            let (archive, namespace) = (self.name(), self.namespace.escaped());
            tracing::warn!(archive, %namespace, "the keys have changed; `archive protect` gives them to older files");
        }
        self.replace_sealed(OWNER_FILE, &current).await.map(|()| current)
    }

    /// If batches are here already, removing the owner file must not hand them to whoever comes next.
    async fn first_owner(&self, claimant: &Claimant<'_>) -> Result<Owner> {
        let mut owner = Owner {
            archive_id: Uuid::new().to_string(),
            namespace: self.namespace.clone(),
            control_id: claimant.control_id.to_owned(),
            collection_uuid: claimant.collection_uuid.to_string(),
            earlier_uuids: None,
            former_names: BTreeSet::new(),
            overhang_seconds: claimant.overhang.as_secs(),
            pruned_before: None,
            links: Links::default(),
            recipients: self.store.recipients(),
        };
        owner.earlier_uuids = (!self.has_batches().await?).then(BTreeSet::new);
        if let Some(Manifest { origin, .. }) = self.newest_manifest().await? {
            (owner.control_id, owner.links) = (origin.control_id, origin.links);
            owner.collection_uuid = origin.scheme.collection_uuid.to_string();
        }
        Ok(owner)
    }

    /// Hands the folder to another control database, on an operator's word.
    pub async fn adopt(&self, owner: Owner, control_id: &ControlId) -> Result<()> {
        self.replace_sealed(OWNER_FILE, &Owner { control_id: control_id.to_owned(), ..owner }).await
    }

    pub async fn note_former_names(&self, owner: &mut Owner, names: BTreeSet<Namespace>) -> Result<()> {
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

    /// Those of every family that its batches belong to. The newest manifest stands in for an `_owner` that is lost.
    pub async fn links(&self) -> Result<Links> {
        if let Ok(Some(owner)) = survive(self.passing_unreadable().owner().await)? {
            return Ok(owner.links);
        }
        Ok(self.newest_manifest().await?.map(|manifest| manifest.origin.links).unwrap_or_default())
    }

    async fn newest_manifest(&self) -> Result<Option<Manifest>> {
        let mut names = self.batches(TimeRange::ALL).await?;
        names.sort_by_key(|name| name.id);
        for name in names.iter().rev() {
            if let Some(manifest) = self.sound_manifest(name).await? {
                return Ok(Some(manifest));
            }
        }
        Ok(None)
    }

    /// Call it before a batch of that family is published.
    pub async fn note_links(&self, owner: &mut Owner, links: &Links) -> Result<()> {
        if links.0.is_subset(&owner.links.0) {
            return Ok(());
        }
        owner.links.0.extend(links.iter().cloned());
        self.replace_sealed(OWNER_FILE, owner).await
    }

    /// The names under which this collection was archived before, as far as a daemon has seen.
    pub async fn former_names(&self) -> Result<BTreeSet<Namespace>> {
        let owner = survive(self.passing_unreadable().owner().await)?.ok().flatten();
        Ok(owner.map(|owner| owner.former_names).unwrap_or_default())
    }

    /// The names under which a collection of this folder has been archived since.
    pub async fn later_names(&self) -> Result<BTreeSet<Namespace>> {
        let files = self.read_folder::<Renamed>(&self.path(RENAMED_FOLDER)).await?;
        files.into_iter().map(|(_, renamed)| Ok(renamed?.to)).collect()
    }

    /// The folders in which a collection of this one has been archived under another name, before or since.
    pub async fn under_other_names(&self) -> Result<Vec<Self>> {
        let mut names = &self.former_names().await? | &self.later_names().await?;
        names.remove(&self.namespace);
        Ok(names.iter().map(|name| self.store.archive(name).passing_unreadable()).collect())
    }

    /// Their UUIDs, also of those whose batches are gone if `_owner` or the index still knows them. `None` if there
    /// never was a folder.
    pub async fn collections(&self) -> Result<Option<BTreeSet<String>>> {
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
        let reads = stream::iter(names).map(|name| async move { self.sound_manifest(&name).await });
        let mut manifests = reads.buffered(READS_AT_ONCE);
        while let Some(manifest) = manifests.next().await {
            uuids.extend(manifest?.map(|manifest| manifest.origin.scheme.collection_uuid.to_string()));
        }
        Ok(Some(uuids))
    }
}
