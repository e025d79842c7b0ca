//! Folders that no `archive_retain` reaches.

use serde::Serialize;

use crate::{
    archive::{ArchiveError, Shelf},
    policy::{Config, Namespace, Pattern, assign},
};

/// A folder that is not pruned.
#[derive(Serialize)]
pub struct Unreached {
    pub archive: String,
    pub namespace: Namespace,
    pub why: String,
}

/// Whether a policy on the folder's name exports to its archive, and so says how long its batches stay.
pub(super) fn is_covered(config: &Config, shelf: &Shelf) -> bool {
    let location = config.archives.get(shelf.archive()).map(|archive| &archive.location);
    let policies = assign(config, &shelf.namespace).policies;
    policies.iter().filter_map(|policy| policy.store()).any(|archive| Some(&archive.location) == location)
}

/// The folders of the collection's former names that have batches.
async fn former_shelves(shelf: &Shelf) -> Result<Vec<Shelf>, ArchiveError> {
    let mut stocked = Vec::new();
    for name in shelf.former_names().await?.iter().filter(|name| **name != shelf.namespace) {
        let former = shelf.store().shelf(name);
        if former.is_stocked().await? {
            stocked.push(former);
        }
    }
    Ok(stocked)
}

/// The collection by whose policies `shelf` is pruned, if it is among those that were `left_behind`.
pub fn heir_of<'a>(shelf: &Shelf, left_behind: &'a [(Shelf, Namespace)]) -> Option<&'a Namespace> {
    let is_same = |other: &Shelf| other.archive() == shelf.archive() && other.namespace == shelf.namespace;
    left_behind.iter().find(|(other, _)| is_same(other)).map(|(_, heir)| heir)
}

pub(super) fn how_to_cover(name: &Namespace) -> String {
    format!("add {:?} to `collections` in a policy with `archive_retain`", Pattern::escape(name))
}

/// What a prune of `shelf` passes over. Unless it `is_named`, copies that a policy keeps for good need no mention, and
/// the folders of its former names have their own turn.
pub async fn unreached(
    config: &Config,
    shelf: &Shelf,
    is_pruned: bool,
    is_named: bool,
    left_behind: &[(Shelf, Namespace)],
) -> Result<Vec<Unreached>, ArchiveError> {
    let entry =
        |shelf: &Shelf, why| Unreached { archive: shelf.archive().to_owned(), namespace: shelf.namespace.clone(), why };
    let uncovered = |shelf: &Shelf| {
        format!("no policy for this archive covers that name; to prune it, {}", how_to_cover(&shelf.namespace))
    };
    let (is_covered_here, mut found) = (is_covered(config, shelf), Vec::new());
    if !is_pruned && is_covered_here && is_named {
        found.push(entry(shelf, "its policy sets no `archive_retain`".to_owned()));
    } else if !is_pruned && !is_covered_here && shelf.is_stocked().await? {
        found.push(entry(shelf, uncovered(shelf)));
    }
    if is_named {
        for former in former_shelves(shelf)
            .await?
            .iter()
            .filter(|former| !is_covered(config, former) && heir_of(former, left_behind).is_none())
        {
            let present = shelf.namespace.escaped();
            found.push(entry(former, format!("it is a former name of {present}, and {}", uncovered(former))));
        }
    }
    Ok(found)
}
