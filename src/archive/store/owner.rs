//! Which cluster a collection's folder belongs to.

use std::{collections::BTreeSet, time::Duration};

use bson::Uuid;
use serde::{Deserialize, Serialize};

use super::collection::{CollectionArchive, OWNER_FILE};
use crate::{
    archive::format::{ArchiveError, Damage, seal, survive},
    model::{Moment, Namespace, TimeRange},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// New whenever the folder is, so that no checkpoint outlives the files that it describes.
    pub archive_id: String,
    pub namespace: Namespace,
    /// The identity of the control database.
    pub cluster: String,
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
}

/// Who wants to write.
pub struct Claimant<'a> {
    pub cluster: &'a str,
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
        match (self.cluster == claimant.cluster, self.collection_uuid == claimant.collection_uuid.to_string()) {
            _ if self.namespace != *namespace => Standing::Foreign,
            (true, _) => Standing::Ours,
            (false, true) => Standing::ControlReplaced,
            (false, false) => Standing::Foreign,
        }
    }
}

impl CollectionArchive {
    pub async fn owner(&self) -> Result<Option<Owner>, ArchiveError> {
        let Some(owner) = self.read_sealed::<Owner>(&self.path(OWNER_FILE)).await? else { return Ok(None) };
        self.require_own(&self.path(OWNER_FILE), &owner.namespace)?;
        Ok(Some(owner))
    }

    /// Reads the owner, and becomes it if the folder is new.
    pub async fn claim(&self, claimant: &Claimant<'_>) -> Result<Owner, ArchiveError> {
        // Another collection's is not to be removed: where names ignore case, it is in its right place.
        let mut owner = match survive(self.read_sealed::<Owner>(&self.path(OWNER_FILE)).await)? {
            Ok(Some(owner)) => owner,
            Ok(None) => {
                let (owner, path) = (self.first_owner(claimant).await?, self.path(OWNER_FILE));
                self.store.create(&path, seal(&path, &owner)?.into()).await?;
                owner
            }
            Err(damage) => {
                let problem = format!("{}; remove it, and it is written again", damage.problem);
                return Err(Damage { problem, ..damage }.into());
            }
        };
        let mut current =
            Owner { overhang_seconds: owner.overhang_seconds.max(claimant.overhang.as_secs()), ..owner.clone() };
        let standing = owner.standing(&self.namespace, claimant);
        if standing == Standing::Ours && owner.collection_uuid != claimant.collection_uuid.to_string() {
            if let Some(earlier) = &mut current.earlier_uuids {
                earlier.insert(owner.collection_uuid.clone());
            }
            current.collection_uuid = claimant.collection_uuid.to_string();
        }
        if standing != Standing::Foreign && current != owner {
            owner = current;
            self.replace_sealed(OWNER_FILE, &owner).await?;
        }
        Ok(owner)
    }

    /// If batches are here already, removing the owner file must not hand them to whoever comes next.
    async fn first_owner(&self, claimant: &Claimant<'_>) -> Result<Owner, ArchiveError> {
        let mut owner = Owner {
            archive_id: Uuid::new().to_string(),
            namespace: self.namespace.clone(),
            cluster: claimant.cluster.to_owned(),
            collection_uuid: claimant.collection_uuid.to_string(),
            earlier_uuids: None,
            former_names: BTreeSet::new(),
            overhang_seconds: claimant.overhang.as_secs(),
            pruned_before: None,
        };
        let mut names = self.batches(TimeRange::ALL).await?;
        owner.earlier_uuids = (!self.has_batches().await?).then(BTreeSet::new);
        names.sort_by_key(|name| name.id);
        for name in names.iter().rev() {
            if let Some(manifest) = self.sound_manifest(name).await? {
                owner.cluster = manifest.origin.cluster;
                owner.collection_uuid = manifest.origin.scheme.collection_uuid.to_string();
                break;
            }
        }
        Ok(owner)
    }

    /// Hands the folder to `cluster`, on an operator's word.
    pub async fn adopt(&self, owner: Owner, cluster: &str) -> Result<(), ArchiveError> {
        let owner = Owner { cluster: cluster.to_owned(), ..owner };
        self.replace_sealed(OWNER_FILE, &owner).await
    }
}
