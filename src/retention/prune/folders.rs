//! Finds the folders that some policy prunes. The collection need not exist any more.

use std::collections::BTreeSet;

use super::plan::{Damaged, Planner, partitions_before};
use crate::{
    archive::{ArchiveError, Keep, Shelf, Store},
    policy::{ArchiveConfig, Config, Moment, Namespace, Pattern, PruneCheck, PruneGrant},
};

pub struct Folder {
    pub shelf: Shelf,
    pub location: String,
    pub check: PruneCheck,
}

fn patterns<'a>(config: &'a Config, archive: &ArchiveConfig) -> Vec<&'a Pattern> {
    let pruning = config.policies.iter().filter(|policy| policy.archive_retain.is_some());
    let here = pruning.filter(|policy| policy.store().is_some_and(|own| own.location == archive.location));
    here.flat_map(|policy| &policy.collections).collect()
}

/// The archives for which some policy sets `archive_retain`.
pub fn pruned_archives(config: &Config) -> Vec<&ArchiveConfig> {
    config.distinct_archives().into_iter().filter(|archive| !patterns(config, archive).is_empty()).collect()
}

/// `expected` are collections that may have no folder yet.
pub async fn folders(
    config: &Config,
    archive: &ArchiveConfig,
    grants: &[PruneGrant],
    expected: &[Namespace],
) -> Result<Vec<Folder>, ArchiveError> {
    let (store, patterns) = (Store::open(archive).await?, patterns(config, archive));
    let mut namespaces: BTreeSet<Namespace> = patterns.iter().filter_map(|pattern| pattern.literal()).collect();
    namespaces.extend(expected.iter().cloned());
    if patterns.iter().any(|pattern| pattern.literal().is_none()) {
        namespaces.extend(store.shelves().await?.into_iter().map(|shelf| shelf.namespace));
    }
    let location = archive.location.to_string();
    let folder = |namespace: &Namespace| Folder {
        shelf: store.shelf(namespace),
        check: PruneCheck::new(config, namespace, &location, grants),
        location: location.clone(),
    };
    Ok(namespaces.iter().map(folder).filter(|folder| folder.check.rules.shortest().is_some()).collect())
}

impl Folder {
    /// By the names of its files. It is all that an idle cycle asks.
    pub async fn may_have_expired(&self, now: Moment) -> Result<bool, ArchiveError> {
        let cutoff = self.check.rules.shortest().map_or(Moment::MIN, |shortest| now - shortest);
        for partition in partitions_before(&self.shelf, cutoff).await? {
            if self.shelf.listing(partition).await?.batches.iter().any(|name| name.range.to <= cutoff) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For what the daemon does.
    pub(super) fn planner<'a>(&'a self, holds: &'a [Keep], now: Moment) -> Planner<'a> {
        let Self { shelf, check, .. } = self;
        Planner { shelf, rules: &check.rules, approval: Some(check), holds, now, damaged: Damaged::Stay }
    }

    /// What waits for approval, in one phrase.
    pub fn changes(&self) -> String {
        let changes: BTreeSet<String> = self.check.changes().into_iter().map(|(_, change)| change).collect();
        Vec::from_iter(changes).join("; ")
    }
}
