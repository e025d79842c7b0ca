//! What a prune needs beside a folder's own batches: the holds on it, and the other folders of its families.
//!
//! A batch of parents stays while a child of its time is held. A batch of children stays while a parent of its time does.

use std::collections::HashSet;

use itertools::Itertools;

use crate::{
    archive::{ArchiveError, BatchId, BatchName, CollectionArchive, Digest, HoldMatcher, Manifest, Partition},
    model::{Namespace, TimeRange},
    mongo::control::Control,
    retention::{
        base::WorkError,
        purge::{family_holds::HeldFolder, folder_holds::holds_on},
    },
};

/// Batches that a preview takes for gone, each with the name of its archive and its collection.
pub type Foregone = HashSet<(String, Namespace, BatchId)>;

#[derive(Default)]
pub struct PruneContext {
    pub holds: Vec<HoldMatcher>,
    /// Those that some hold reaches.
    children: Vec<HeldFolder>,
    /// The folders at the top of its families.
    roots: Vec<CollectionArchive>,
    pub foregone: Foregone,
}

impl PruneContext {
    /// `heir` is another name of the collection whose batches `archive` holds.
    pub async fn read(
        control: &Control,
        archive: &CollectionArchive,
        heir: Option<&Namespace>,
    ) -> Result<Self, WorkError> {
        let (holds, links) = (holds_on(control, archive, heir).await?, archive.links().await?);
        let mut children = Vec::new();
        for archive in links.below(&archive.namespace).iter().map(|name| archive.store().archive(name)) {
            let holds =
                if archive.has_batches().await? { holds_on(control, &archive, None).await? } else { Vec::new() };
            children.extend((!holds.is_empty()).then_some(HeldFolder { archive, holds }));
        }
        let roots = links.roots_of(&archive.namespace).iter().map(|name| archive.store().archive(name)).collect();
        Ok(Self { holds, children, roots, foregone: Foregone::new() })
    }

    /// It changes with the holds.
    pub(super) fn digest(&self) -> String {
        let holds = self.holds.iter().chain(self.children.iter().flat_map(|child| &child.holds));
        Digest::of(holds.map(HoldMatcher::describe).sorted().join("").as_bytes()).hex()
    }

    /// The name of a hold that keeps some of the batch, or of its children.
    pub(super) async fn held_by(
        &self,
        archive: &CollectionArchive,
        name: &BatchName,
        manifest: Option<&Manifest>,
    ) -> Result<Option<String>, ArchiveError> {
        let mut found = archive.held_by(name, manifest, &self.holds).await?;
        for HeldFolder { archive, holds } in &self.children {
            for batch in if found.is_none() { archive.batches(name.range).await? } else { Vec::new() } {
                if found.is_none() {
                    found = archive.held_by(&batch, archive.sound_manifest(&batch).await?.as_ref(), holds).await?;
                }
            }
        }
        Ok(found.map(|hold| hold.name.clone()))
    }

    /// The times of the parents that the archive has in one time folder.
    pub(super) async fn parents_in(&self, partition: Partition) -> Result<Vec<TimeRange>, ArchiveError> {
        let mut times = Vec::new();
        for root in &self.roots {
            // One that has lost its manifest may yet be repaired.
            let listing = root.listing(partition).await?;
            let stays =
                |name: &&BatchName| !self.foregone.contains(&(root.name().to_owned(), root.namespace.clone(), name.id));
            times.extend(listing.batches.iter().chain(&listing.orphans).filter(stays).map(|name| name.range));
        }
        Ok(times)
    }
}
