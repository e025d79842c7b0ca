//! What has been read of a folder's expired batches, so that those that stay are not read in every cycle.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::folders::PrunedFolder;
use crate::{
    archive::{ArchiveError, BatchName, CollectionArchive, Digest, HoldMatcher, Manifest},
    model::Moment,
    mongo::{
        MongoError,
        control::{BatchContents, BatchReading, Control},
    },
};

/// A damaged file may be put back from a backup, and a held batch may be a damaged one.
const DAMAGE_LASTS: Duration = Duration::from_secs(3600);
const HELD_LASTS: Duration = Duration::from_secs(30 * 86_400);

#[derive(Default)]
pub struct Readings {
    known: HashMap<String, BatchReading>,
    stored: HashSet<String>,
    unsaved: HashSet<String>,
    /// The batches that stay, by the last plan.
    staying: HashSet<String>,
}

/// It sorts as a plan goes through the batches.
fn key(archive: &CollectionArchive, name: &BatchName) -> String {
    archive.manifest_path(name)
}

pub fn digest(holds: &[HoldMatcher]) -> String {
    let mut described: Vec<String> =
        holds.iter().map(|hold| format!("{:?}", (&hold.name, hold.matcher.filter.canonical(), &hold.only))).collect();
    described.sort();
    Digest::of(described.concat().as_bytes()).hex()
}

fn is_current(reading: &BatchReading, now: Moment) -> bool {
    match &reading.contents {
        _ if reading.writer.is_none() => now.since(reading.at) < DAMAGE_LASTS,
        Some(BatchContents { held_by: Some(_), .. }) => now.since(reading.at) < HELD_LASTS,
        Some(BatchContents { latest: None, .. }) => now.since(reading.at) < DAMAGE_LASTS,
        _ => true,
    }
}

async fn manifest(archive: &CollectionArchive, name: &BatchName) -> Result<Option<Manifest>, ArchiveError> {
    match archive.manifest(name).await {
        Err(ArchiveError::Damaged(_)) => Ok(None),
        manifest => manifest.map(Some),
    }
}

impl Readings {
    pub async fn load(control: &Control, folder: &PrunedFolder, most: Option<u32>) -> Result<Self, MongoError> {
        let stored = control.batch_readings(&folder.archive.namespace, &folder.location, most).await?;
        let known: HashMap<_, _> = stored.into_iter().map(|reading| (reading.batch.clone(), reading)).collect();
        Ok(Self { stored: known.keys().cloned().collect(), known, ..Self::default() })
    }

    /// Stores those of the batches that stay. After a plan that `is_whole`, it forgets the others.
    pub async fn save(&mut self, control: &Control, folder: &PrunedFolder, is_whole: bool) -> Result<(), MongoError> {
        let new: Vec<BatchReading> =
            self.unsaved.intersection(&self.staying).filter_map(|key| self.known.get(key).cloned()).collect();
        let gone: Vec<String> = self.stored.difference(&self.staying).filter(|_| is_whole).cloned().collect();
        control.update_batch_readings(&folder.archive.namespace, &folder.location, &new, &gone).await?;
        self.unsaved.retain(|key| !self.staying.contains(key));
        self.stored.retain(|key| !is_whole || self.staying.contains(key));
        Ok(())
    }

    pub fn begin_plan(&mut self) {
        self.staying.clear();
    }

    pub fn note_staying(&mut self, archive: &CollectionArchive, name: &BatchName) {
        self.staying.insert(key(archive, name));
    }

    pub fn get(&self, archive: &CollectionArchive, name: &BatchName, now: Moment) -> Option<BatchReading> {
        self.known.get(&key(archive, name)).filter(|reading| is_current(reading, now)).cloned()
    }

    pub async fn read_manifest(
        &mut self,
        archive: &CollectionArchive,
        name: &BatchName,
        now: Moment,
    ) -> Result<BatchReading, ArchiveError> {
        Ok(self.note(archive, name, manifest(archive, name).await?, None, now))
    }

    /// `revisions` are all that is left of the batch.
    pub async fn read_contents(
        &mut self,
        archive: &CollectionArchive,
        name: &BatchName,
        revisions: &[BatchName],
        holds: &[HoldMatcher],
        now: Moment,
    ) -> Result<BatchReading, ArchiveError> {
        let manifest = manifest(archive, name).await?;
        let held_by = archive.held_by(name, manifest.as_ref(), holds).await?.map(|hold| hold.name.clone());
        let latest = if held_by.is_none() { archive.latest_date(revisions).await? } else { None };
        Ok(self.note(archive, name, manifest, Some(BatchContents { holds: digest(holds), held_by, latest }), now))
    }

    fn note(
        &mut self,
        archive: &CollectionArchive,
        name: &BatchName,
        manifest: Option<Manifest>,
        contents: Option<BatchContents>,
        at: Moment,
    ) -> BatchReading {
        let manifest = manifest.as_ref();
        let reading = BatchReading {
            batch: key(archive, name),
            at,
            writer: manifest.map(|manifest| manifest.origin.policy.clone()),
            path: manifest.map_or_else(|| archive.manifest_path(name), |manifest| archive.data_path(manifest)),
            documents: manifest.map_or(0, |manifest| manifest.count),
            bytes: manifest.map_or(0, |manifest| manifest.size),
            exported_at: manifest.map(|manifest| manifest.origin.exported_at),
            contents,
        };
        self.unsaved.insert(reading.batch.clone());
        self.known.insert(reading.batch.clone(), reading.clone());
        reading
    }
}
