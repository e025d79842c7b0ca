//! Reads what a plan needs of a folder's batches, and remembers it, so that those that stay are not read in every cycle.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use itertools::Itertools;

use super::{
    family::PruneContext,
    folders::{PrunedFolder, partitions_before},
    plan::{BatchFacts, BatchVerdict, PruneCriteria, PrunePlan},
};
use crate::{
    archive::{ArchiveError, BatchName, CollectionArchive, Manifest},
    model::Moment,
    mongo::{
        MongoError,
        control::{BatchContents, BatchReading, Control},
    },
};

/// A damaged file may be restored from a backup, and a held batch may be a damaged one.
const DAMAGE_LASTS: Duration = Duration::from_secs(3600);
const HELD_LASTS: Duration = Duration::from_secs(30 * 86_400);

pub type Tick<'a> = &'a (dyn Fn() + Sync);

/// How much one plan may read. A batch that it does not get to stays.
#[derive(Clone, Copy)]
pub struct ReadBudget {
    pub names: usize,
    pub manifests: usize,
    pub data_files: usize,
    /// No more batches go than this, and it stops at the first that it cannot read. With `None` it counts the rest.
    pub slice: Option<usize>,
}

impl ReadBudget {
    pub const UNBOUNDED: Self = Self { names: usize::MAX, manifests: usize::MAX, data_files: usize::MAX, slice: None };
}

fn spend(left: &mut usize) -> bool {
    left.checked_sub(1).map(|rest| *left = rest).is_some()
}

/// By the path of each batch's manifest, which sorts as a plan goes through them.
#[derive(Default)]
pub struct Readings {
    by_batch: HashMap<String, BatchReading>,
    stored: HashSet<String>,
    unsaved: HashSet<String>,
}

fn is_current(reading: &BatchReading, now: Moment) -> bool {
    match &reading.contents {
        _ if reading.writer.is_none() => now.since(reading.at) < DAMAGE_LASTS,
        Some(BatchContents { held_by: Some(_), .. }) => now.since(reading.at) < HELD_LASTS,
        Some(BatchContents { latest: None, .. }) => now.since(reading.at) < DAMAGE_LASTS,
        _ => true,
    }
}

impl Readings {
    pub async fn load(control: &Control, folder: &PrunedFolder, most: Option<u32>) -> Result<Self, MongoError> {
        let stored = control.batch_readings(&folder.archive.namespace, &folder.location, most).await?;
        let by_batch: HashMap<_, _> = stored.into_iter().map(|reading| (reading.batch.clone(), reading)).collect();
        Ok(Self { stored: by_batch.keys().cloned().collect(), by_batch, ..Self::default() })
    }

    /// Stores those of the batches that stay. After a plan that `is_whole`, it forgets the others.
    pub async fn save(&mut self, control: &Control, folder: &PrunedFolder, plan: &PrunePlan) -> Result<(), MongoError> {
        let staying: HashSet<String> = plan.staying.iter().map(|name| folder.archive.manifest_path(name)).collect();
        let new: Vec<BatchReading> =
            self.unsaved.intersection(&staying).filter_map(|key| self.by_batch.get(key).cloned()).collect();
        let gone: Vec<String> = self.stored.difference(&staying).filter(|_| plan.is_whole).cloned().collect();
        control.update_batch_readings(&folder.archive.namespace, &folder.location, &new, &gone).await?;
        self.unsaved.retain(|key| !staying.contains(key));
        self.stored.retain(|key| !plan.is_whole || staying.contains(key));
        Ok(())
    }

    /// Reads what `criteria` ask for, as far as `budget` allows, and plans with that.
    pub async fn plan(
        &mut self,
        archive: &CollectionArchive,
        criteria: &PruneCriteria<'_>,
        context: &PruneContext,
        mut budget: ReadBudget,
        tick: Tick<'_>,
    ) -> Result<PrunePlan, ArchiveError> {
        let (now, holds_digest, most) = (criteria.now, context.digest(), budget.slice.unwrap_or(usize::MAX));
        let cutoff = criteria.rules.latest_cutoff(now).unwrap_or(Moment::MIN);
        let (mut batches, partial) =
            (Vec::new(), |batches| PrunePlan { is_whole: false, ..criteria.plan(batches, most) });
        for partition in partitions_before(archive, cutoff).await? {
            let (listing, parents) = (archive.listing(partition).await?, context.parents_in(partition).await?);
            let names = listing.batches.iter().filter(|name| name.range.to <= cutoff).copied();
            for name in names.sorted_by_key(|name| name.id) {
                if !spend(&mut budget.names) {
                    return Ok(partial(batches));
                }
                tick();
                let revisions = listing.revisions_of(&name);
                let mut reading =
                    self.by_batch.get(&archive.manifest_path(&name)).filter(|one| is_current(one, now)).cloned();
                reading.iter_mut().for_each(|one| drop(one.contents.take_if(|read| read.holds != holds_digest)));
                loop {
                    let needs_contents = match criteria.judge(&name, reading.as_ref()) {
                        BatchVerdict::NeedsManifest if spend(&mut budget.manifests) => false,
                        BatchVerdict::NeedsContents(_) if spend(&mut budget.data_files) => true,
                        BatchVerdict::NeedsManifest | BatchVerdict::NeedsContents(_) if budget.slice.is_some() => {
                            return Ok(partial(batches));
                        }
                        _ => break,
                    };
                    let (manifest, mut contents) = (archive.sound_manifest(&name).await?, None);
                    if needs_contents {
                        let held_by = context.held_by(archive, &name, manifest.as_ref()).await?;
                        let latest = if held_by.is_none() { archive.latest_date(&revisions).await? } else { None };
                        contents = Some(BatchContents { holds: holds_digest.clone(), held_by, latest });
                    }
                    let read = BatchReading { contents, ..reading_of(archive, &name, manifest.as_ref(), now) };
                    self.unsaved.insert(read.batch.clone());
                    self.by_batch.insert(read.batch.clone(), reading.insert(read).clone());
                }
                let older = listing.overlapping(name.range).into_iter().filter(|other| other.id < name.id).collect();
                let has_parents = parents.iter().any(|times| times.overlaps(name.range));
                batches.push(BatchFacts { name, revisions, older, has_parents, reading });
            }
        }
        Ok(criteria.plan(batches, most))
    }
}

fn reading_of(archive: &CollectionArchive, name: &BatchName, manifest: Option<&Manifest>, at: Moment) -> BatchReading {
    let batch = archive.manifest_path(name);
    let path = manifest.map_or_else(|| batch.clone(), |manifest| archive.data_path(manifest));
    let (documents, bytes) = manifest.map_or((0, 0), |manifest| (manifest.count, manifest.size));
    let (writer, exported_at) = manifest.map(|one| (one.origin.policy.clone(), one.origin.exported_at)).unzip();
    BatchReading { batch, at, writer, path, documents, bytes, exported_at, contents: None }
}
