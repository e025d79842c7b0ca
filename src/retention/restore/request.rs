//! What a restore is asked to do, and what it reports.

use bson::{Bson, RawDocument};
use serde::Serialize;

use super::in_place::InPlace;
use crate::{
    archive::{ArchiveError, Damage, Selection},
    model::{Moment, Namespace},
    mongo::{Mongo, MongoError},
    policy::Config,
    retention::base::WorkError,
};

const IDS_SHOWN: usize = 1_000;

#[derive(Default, Serialize)]
pub struct Restored {
    pub restored: u64,
    pub already_present: u64,
    /// Not restored, because another live document has the `_id` or a unique key.
    pub conflicts: Listed,
    /// Not restored, because another archived document with the same `_id` was.
    pub collisions: Listed,
    /// Not restored in place, because a policy would delete them again.
    pub expired: Listed,
    /// The same for a TTL, or for whatever expires them in its place.
    pub left_to_ttl: Listed,
    /// The hold that keeps the expired ones, and when it ends.
    pub hold: Option<String>,
    pub kept_until: Option<Moment>,
    pub damaged: Vec<Damage>,
    pub notes: Vec<String>,
    /// For a restore of whole families.
    pub children: Vec<RestoredChildren>,
    /// GridFS files of which the archive did not give all the chunks.
    pub incomplete_files: u64,
}

#[derive(Serialize)]
pub struct RestoredChildren {
    pub collection: Namespace,
    pub into: Namespace,
    #[serde(flatten)]
    pub report: Restored,
}

impl Restored {
    pub(super) fn found(&self) -> u64 {
        self.restored + self.already_present + self.conflicts.count
    }

    pub fn is_whole(&self) -> bool {
        self.conflicts.count + self.collisions.count + self.incomplete_files == 0
            && self.damaged.is_empty()
            && self.children.iter().all(|child| child.report.is_whole())
    }
}

#[derive(Default, Serialize)]
pub struct Listed {
    pub count: u64,
    /// The first thousand, as canonical Extended JSON.
    pub ids: Vec<serde_json::Value>,
}

impl Listed {
    pub(super) fn add(&mut self, document: &RawDocument) {
        self.count += 1;
        let id = document.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok());
        self.ids.extend(id.filter(|_| self.ids.len() < IDS_SHOWN).map(Bson::into_canonical_extjson));
    }
}

pub struct Restore<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub into: Namespace,
    pub selection: Selection,
    /// Each collection of the family goes back to where it came from, as far as it would stay there.
    pub in_place: Option<&'a InPlace>,
    /// Count what would happen, and write nothing.
    pub is_dry_run: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Mongo(#[from] MongoError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(transparent)]
    Work(#[from] WorkError),
    #[error("refusing to restore into {into}: {reason}; restore into another collection")]
    Refused { into: Namespace, reason: String },
}
