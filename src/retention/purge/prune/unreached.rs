//! Folders that no `archive_retain` reaches.

use serde::Serialize;

use super::folders::is_covered;
use crate::{
    archive::{ArchiveError, CollectionArchive},
    model::{Namespace, Pattern},
    policy::Config,
};

/// A folder that is not pruned.
#[derive(Serialize)]
pub struct Unreached {
    pub archive: String,
    pub namespace: Namespace,
    pub why: String,
}

/// The collection by whose policies `archive` is pruned, if it is among those that were `left_behind`.
pub fn heir_of<'a>(
    archive: &CollectionArchive,
    left_behind: &'a [(CollectionArchive, Namespace)],
) -> Option<&'a Namespace> {
    let is_same = |other: &CollectionArchive| other.name() == archive.name() && other.namespace == archive.namespace;
    left_behind.iter().find(|(other, _)| is_same(other)).map(|(_, heir)| heir)
}

pub(super) fn how_to_cover(name: &Namespace) -> String {
    format!("add {:?} to `collections` in a policy with `archive_retain`", Pattern::escape(name))
}

/// What a prune of `archive` passes over. Unless it `is_named`, copies that a policy keeps for good need no mention, and
/// the folders of its former names have their own turn.
pub async fn unreached(
    config: &Config,
    archive: &CollectionArchive,
    is_pruned: bool,
    is_named: bool,
    left_behind: &[(CollectionArchive, Namespace)],
) -> Result<Vec<Unreached>, ArchiveError> {
    let entry = |archive: &CollectionArchive, why| Unreached {
        archive: archive.name().to_owned(),
        namespace: archive.namespace.clone(),
        why,
    };
    let uncovered = |archive: &CollectionArchive| {
        format!("no policy for this archive covers that name; to prune it, {}", how_to_cover(&archive.namespace))
    };
    let (is_covered_here, mut found) = (is_covered(config, archive), Vec::new());
    if !is_pruned && is_covered_here && is_named {
        found.push(entry(archive, "its policy sets no `archive_retain`".to_owned()));
    } else if !is_pruned && !is_covered_here && archive.has_batches().await? {
        found.push(entry(archive, uncovered(archive)));
    }
    let former_names = if is_named { archive.former_names().await? } else { Default::default() };
    for name in former_names.iter().filter(|name| **name != archive.namespace) {
        let (former, present) = (&archive.store().archive(name), archive.namespace.escaped());
        if !is_covered(config, former) && heir_of(former, left_behind).is_none() && former.has_batches().await? {
            found.push(entry(former, format!("it is a former name of {present}, and {}", uncovered(former))));
        }
    }
    Ok(found)
}
