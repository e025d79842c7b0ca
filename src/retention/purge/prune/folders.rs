//! Finds the folders that some policy prunes: those that it exports to, and those that its collections have left behind
//! under a former name or in a former archive. The collection need not exist any more.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::Serialize;

use super::{Damaged, family::PruneContext, plan::PruneCriteria};
use crate::{
    archive::{ArchiveError, CollectionArchive, Partition, Store},
    model::{Moment, Namespace, Pattern, TimeRange},
    mongo::{
        Mongo, MongoError,
        control::{Control, Lineage, Pause},
    },
    policy::{ApprovedPruning, ArchiveConfig, Config, PruneCheck, PruneRules, assign},
    retention::base::WorkError,
};

const OWNERS_AT_ONCE: usize = 16;

pub struct PrunedFolder {
    pub archive: CollectionArchive,
    pub location: String,
    pub check: PruneCheck,
}

/// What one archive has to prune.
#[derive(Default)]
pub struct Prunable {
    pub folders: Vec<PrunedFolder>,
    /// Left behind, but not surely the heir's alone. Each stays, and comes with the reason.
    pub disputed: Vec<(PrunedFolder, String)>,
    /// The former names of the collections that are pruned.
    pub former_names: BTreeSet<Namespace>,
}

/// What the control database says about the folders.
pub struct PruneRecords<'a> {
    config: &'a Config,
    approvals: Vec<ApprovedPruning>,
    lineages: Vec<Lineage>,
}

/// If the clocks disagree, the earlier one prunes less.
pub async fn earlier_now(mongo: &Mongo) -> Result<Moment, MongoError> {
    Ok(mongo.server().await?.now.min(Moment::host_now()))
}

fn patterns(config: &Config) -> Vec<&Pattern> {
    let pruning = config.policies.iter().filter(|policy| policy.archive_retain().is_some());
    pruning.flat_map(|policy| &policy.collections).collect()
}

/// Once a policy sets `archive_retain`, any archive may have batches that it exported earlier.
pub fn pruned_archives(config: &Config) -> Vec<&ArchiveConfig> {
    if patterns(config).is_empty() { Vec::new() } else { config.distinct_archives() }
}

/// The time folders that reach before `cutoff`. Undated documents are never deleted, and nor are their copies.
pub async fn partitions_before(archive: &CollectionArchive, cutoff: Moment) -> Result<Vec<Partition>, ArchiveError> {
    let mut partitions = archive.partitions(TimeRange::before(cutoff)).await?;
    partitions.retain(|partition| *partition != Partition::Undated);
    Ok(partitions)
}

/// Whether a policy on the folder's name exports to its archive, and so says how long its batches stay.
pub fn is_covered(config: &Config, archive: &CollectionArchive) -> bool {
    let location = config.archives.get(archive.name()).map(|archive| &archive.location);
    assign(config, &archive.namespace)
        .exporting()
        .filter_map(|policy| policy.store())
        .any(|archive| Some(&archive.location) == location)
}

pub fn is_child(config: &Config, archive: &CollectionArchive) -> bool {
    !assign(config, &archive.namespace).parents.is_empty()
}

impl<'a> PruneRecords<'a> {
    pub async fn read(control: &Control, config: &'a Config) -> Result<Self, MongoError> {
        Ok(Self { config, approvals: control.approved_prunings().await?, lineages: control.lineages().await? })
    }

    /// `expected` are collections that may have no folder yet.
    pub async fn prunable(&self, archive: &ArchiveConfig, expected: &[Namespace]) -> Result<Prunable, ArchiveError> {
        let (config, store, patterns) = (self.config, &Store::open(archive).await?, patterns(self.config));
        let mut names: BTreeSet<Namespace> = patterns.iter().filter_map(|pattern| pattern.literal()).collect();
        names.extend(expected.iter().cloned());
        let mut renamed = BTreeMap::<Namespace, BTreeSet<Namespace>>::new();
        for lineage in self.lineages.iter().filter(|lineage| !lineage.former_names().is_empty()) {
            renamed.entry(lineage.current.namespace.clone()).or_default().extend(lineage.former_names());
        }
        if patterns.iter().any(|pattern| pattern.literal().is_none()) {
            names.extend(store.archives().await?.into_iter().map(|archive| archive.namespace));
        }
        let is_pruned = |name: &Namespace| PruneRules::inherited(config, name).prunes();
        let children: Vec<Namespace> = names.iter().flat_map(|name| assign(config, name).members(name)).collect();
        names.extend(children);
        names.retain(is_pruned);
        renamed.retain(|name, _| is_pruned(name));
        // The control database forgets a collection that was dropped.
        let owners = stream::iter(names.clone())
            .map(|name| async move { store.archive(&name).former_names().await.map(|former| (name, former)) });
        let recorded: Vec<_> = owners.buffered(OWNERS_AT_ONCE).try_collect().await?;

        let (mut found, location) = (Prunable::default(), archive.location.to_string());
        let mut heirs = BTreeMap::<Namespace, BTreeSet<Namespace>>::new();
        for (heir, former) in recorded.into_iter().chain(renamed) {
            for name in former.iter().chain([&heir]) {
                heirs.entry(name.clone()).or_default().insert(heir.clone());
            }
            found.former_names.extend(former);
        }
        for (name, heirs) in heirs {
            let (archive, location) = (store.archive(&name), location.clone());
            if is_covered(config, &archive) {
                let check = PruneCheck::new(config, &name, &location, &self.approvals);
                if names.contains(&name) && check.rules.prunes() {
                    found.folders.push(PrunedFolder { archive, location, check });
                }
            } else if let Some(heir) = heirs.get(&name).or(heirs.first())
                && !partitions_before(&archive, Moment::MAX).await?.is_empty()
            {
                let check = PruneCheck::left_by(config, heir, &name, &location, &self.approvals);
                let folder = PrunedFolder { archive, location, check };
                match self.dispute(&folder, &heirs).await? {
                    Some(why) => found.disputed.push((folder, why)),
                    None => found.folders.push(folder),
                }
            }
        }
        // Children wait for their parents.
        found.folders.sort_by_cached_key(|folder| is_child(config, &folder.archive));
        Ok(found)
    }

    /// Why the folder may not be for the policies of `heirs` to prune.
    async fn dispute(
        &self,
        PrunedFolder { archive, check, .. }: &PrunedFolder,
        heirs: &BTreeSet<Namespace>,
    ) -> Result<Option<String>, ArchiveError> {
        let (config, name) = (self.config, &archive.namespace);
        let bearers = self.lineages.iter().filter(|lineage| lineage.former_names().contains(name));
        let named = (!assign(config, name).policies.is_empty()).then_some(name);
        let mut claimants = heirs.iter().chain(named).chain(bearers.map(|lineage| &lineage.current.namespace));
        if let Some(other) = claimants.find(|other| PruneRules::inherited(config, other) != check.rules) {
            return Ok(Some(format!("{} has or had this name too, and other policies", other.escaped())));
        }
        // A policy on the name answers for every collection that has had it.
        if heirs.contains(name) {
            return Ok(None);
        }
        let mut own = BTreeSet::new();
        for heir in heirs {
            own.extend(archive.store().archive(heir).collections().await?.into_iter().flatten());
            for lineage in self.lineages.iter().filter(|lineage| lineage.current.namespace == *heir) {
                own.extend(lineage.proven.iter().chain([&lineage.current.uuid]).cloned());
            }
        }
        let is_own = archive.collections().await?.is_some_and(|writers| !writers.is_empty() && writers.is_subset(&own));
        Ok((!is_own).then(|| "some may be those of another collection that had this name".to_owned()))
    }
}

/// The folders that were left behind in `archives`, each with the collection by whose policies it is pruned.
pub async fn left_behind(
    control: &Control,
    config: &Config,
    archives: &[&ArchiveConfig],
) -> Result<Vec<(CollectionArchive, Namespace)>, WorkError> {
    let (records, mut found) = (PruneRecords::read(control, config).await?, Vec::new());
    for archive in archives {
        for PrunedFolder { archive, check, .. } in records.prunable(archive, &[]).await?.folders {
            found.extend(check.heir().map(|heir| (archive, heir.clone())));
        }
    }
    Ok(found)
}

impl PrunedFolder {
    /// The name that the collection has now.
    pub fn present_name(&self) -> &Namespace {
        self.check.heir().unwrap_or(&self.archive.namespace)
    }

    /// A pause under either name stops its pruning.
    pub async fn pause(&self, control: &Control) -> Result<Option<Pause>, MongoError> {
        let names = [&self.archive.namespace, self.present_name()];
        Ok(control.pauses().await?.into_iter().find(|pause| names.iter().any(|name| pause.applies_to(name))))
    }

    /// By the names of its files. It is all that an idle cycle asks.
    pub async fn may_have_expired(&self, now: Moment) -> Result<bool, ArchiveError> {
        let cutoff = self.check.rules.latest_cutoff(now).unwrap_or(Moment::MIN);
        for partition in partitions_before(&self.archive, cutoff).await? {
            if self.archive.listing(partition).await?.batches.iter().any(|name| name.range.to <= cutoff) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn context(&self, control: &Control) -> Result<PruneContext, WorkError> {
        PruneContext::read(control, &self.archive, self.check.heir()).await
    }

    /// For what the daemon does.
    pub fn criteria(&self, now: Moment) -> PruneCriteria<'_> {
        PruneCriteria { rules: &self.check.rules, approval: Some(&self.check), now, damaged: Damaged::Stay }
    }

    /// What waits for approval, in one phrase.
    pub fn changes(&self) -> String {
        self.check.changes().into_iter().map(|(_, change)| change).sorted().dedup().join("; ")
    }
}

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
