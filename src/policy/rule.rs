//! One validated policy.

use std::{sync::Arc, time::Duration};

use bson::Document;
use serde::{Deserialize, Serialize};

use super::{columns::Column, config::ArchiveConfig, rollup::Rollup, timing::Timing};
use crate::model::{Filter, Namespace, Pattern, Placeholders, TimeField, TimeFormat, Windows};

/// Who removes a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Expiry {
    Ttl,
    Managed,
    External,
    Never,
}

impl Expiry {
    pub const NAMES: [(&'static str, Self); 4] =
        [("ttl", Self::Ttl), ("managed", Self::Managed), ("external", Self::External), ("never", Self::Never)];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, expiry)| *expiry == self).map_or("", |(name, _)| name)
    }
}

/// What becomes of documents without a readable time. None of these deletes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Undated {
    #[default]
    Report,
    /// A missing time means "keep", and is no fault.
    Keep,
    /// They are copied to a separate part of the archive.
    Quarantine,
}

impl Undated {
    pub const NAMES: [(&'static str, Self); 3] =
        [("report", Self::Report), ("keep", Self::Keep), ("quarantine", Self::Quarantine)];
}

#[derive(Clone, Debug)]
pub enum ArchiveChoice {
    /// Nothing is exported. Under `managed`, this was asked for by name.
    None,
    Store(Arc<ArchiveConfig>),
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: String,
    pub collections: Vec<Pattern>,
    pub expiry: Expiry,
    /// Absent where the collection supplies its own.
    pub time_field: Option<String>,
    pub time_format: TimeFormat,
    pub undated: Undated,
    pub placeholders: Placeholders,
    /// Absent only under `never`.
    pub retain: Option<Duration>,
    pub archive: ArchiveChoice,
    pub delete: bool,
    pub filter: Option<Filter>,
    /// Bytes of BSON at which a batch closes.
    pub batch_size: usize,
    /// The shortest time between two small batches.
    pub batch_age: Duration,
    /// Documents behind the checkpoint that one cycle compares with the archive.
    pub sweep_documents: u64,
    /// The age of a document at which its archived copies may be pruned.
    pub archive_retain: Option<Duration>,
    pub timing: Timing,
    /// Whether a TTL may be parked, for a hold or for an export that is behind.
    pub brake: bool,
    /// Documents that one step of the brake's release hands back to TTL.
    pub brake_step: u64,
    /// What to archive of each document, beside `_id`, the time and the shard key.
    pub fields: Option<Vec<String>>,
    /// The typed columns of Parquet files.
    pub columns: Vec<Column>,
    pub references: Vec<Reference>,
    pub load: Load,
    pub rollups: Vec<Rollup>,
    /// Allows deleting buckets on a server newer than any that was tested.
    pub allow_untested_server: bool,
}

/// A document is kept while `field` of some document in `collection` equals its `key`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub collection: Namespace,
    pub field: String,
    pub key: String,
}

/// Limits on deletion.
#[derive(Clone, Debug)]
pub struct Load {
    /// Documents a second.
    pub max_rate: Option<u64>,
    pub max_per_cycle: Option<u64>,
    pub windows: Option<Windows>,
}

impl Policy {
    pub fn covers(&self, namespace: &Namespace) -> bool {
        self.collections.iter().any(|pattern| pattern.matches(namespace))
    }

    pub fn store(&self) -> Option<&Arc<ArchiveConfig>> {
        match &self.archive {
            ArchiveChoice::Store(archive) => Some(archive),
            ArchiveChoice::None => None,
        }
    }

    /// Whether the daemon does more than audit.
    pub fn has_work(&self) -> bool {
        self.delete || self.store().is_some()
    }

    pub fn exports_ahead_of_ttl(&self) -> bool {
        self.expiry == Expiry::Ttl && self.store().is_some()
    }

    /// The filter as a query, empty if there is none.
    pub fn query(&self) -> Document {
        self.filter.as_ref().map(|filter| filter.query().clone()).unwrap_or_default()
    }

    /// The time field, given the one that a time series or clustered collection supplies.
    pub fn time(&self, supplied: Option<&str>) -> Option<TimeField> {
        let path = self.time_field.as_deref().or(supplied)?;
        Some(TimeField { path: path.to_owned(), format: self.time_format })
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        !matches!((&self.filter, &other.filter), (Some(a), Some(b)) if Filter::are_disjoint(a.query(), b.query()))
    }
}
