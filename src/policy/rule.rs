//! One validated policy.

use std::{sync::Arc, time::Duration};

use bson::Document;
use serde::{Deserialize, Serialize};

use super::{ArchiveConfig, Column, ExportAt, KeepLast, LeadTimes, RetainBy, Rollup};
use crate::model::{Filter, Links, Moment, Namespace, Pattern, Period, Placeholders, TimeField, TimeFormats, Windows};

/// What the TTL monitor removes from one index before it turns to the next.
const DEFAULT_BRAKE_STEP: u64 = 50_000;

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
pub struct Policy {
    pub name: String,
    pub collections: Vec<Pattern>,
    pub filter: Option<Filter>,
    /// Absent where the collection supplies its own.
    pub time_field: Option<String>,
    pub time_formats: TimeFormats,
    pub undated: Undated,
    pub placeholders: Placeholders,
    pub retention: Retention,
    pub rollups: Vec<Rollup>,
    /// Only under `managed`.
    pub children: Children,
    /// Likewise. These two only ever keep a document past `retain`.
    pub retain_by: Option<RetainBy>,
    pub keep_last: Option<KeepLast>,
    /// Whether a TTL may be parked, for an export that is behind or, under any expiry, for a hold.
    pub brake: bool,
    /// Bytes of BSON at which a batch closes.
    pub batch_size: usize,
    /// The shortest time between two small batches.
    pub batch_age: Duration,
    /// Documents behind the checkpoint that one cycle compares with the archive.
    pub sweep_documents: u64,
    /// Allows deleting buckets on a server newer than any that was tested.
    pub allow_untested_server: bool,
    /// The daemon's.
    pub interval: Duration,
}

/// Each expiry, with the settings that have a meaning under it.
#[derive(Clone, Debug)]
pub enum Retention {
    /// MongoDB removes the documents.
    Ttl { retain: Period, export: Option<TtlExport> },
    /// The daemon does. Having no archive was asked for by name.
    Managed { retain: Period, archive: Option<Archiving>, delete: bool, references: Vec<Reference>, load: Load },
    /// The application does.
    External { retain: Period },
    /// Nothing may.
    Never,
}

/// Where a policy's copies go, and what they hold.
#[derive(Clone, Debug)]
pub struct Archiving {
    pub store: Arc<ArchiveConfig>,
    /// What to archive of each document, beside `_id`, the time and the shard key.
    pub fields: Option<Vec<String>>,
    /// The typed columns of Parquet files.
    pub columns: Vec<Column>,
    /// The age of a document at which its archived copies may be pruned.
    pub retain: Option<Period>,
    pub export_at: ExportAt,
}

/// An export that has to stay ahead of MongoDB's TTL.
#[derive(Clone, Debug)]
pub struct TtlExport {
    pub archive: Archiving,
    pub reconcile_before: Option<Duration>,
    pub brake_step: Option<u64>,
}

/// A document is kept while `field` of some document in `collection` equals its `key`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub collection: Namespace,
    pub field: String,
    pub key: String,
    /// It stands for a link between a parent and its children.
    #[serde(skip)]
    pub is_link: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Children {
    /// From each of the policy's collections down. They have no loop.
    pub links: Links,
    /// The links of other policies that lead to the same collections. Their parents keep a child too.
    pub other_parents: Links,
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

    pub fn expiry(&self) -> Expiry {
        match self.retention {
            Retention::Ttl { .. } => Expiry::Ttl,
            Retention::Managed { .. } => Expiry::Managed,
            Retention::External { .. } => Expiry::External,
            Retention::Never => Expiry::Never,
        }
    }

    /// Absent only under `never`.
    pub fn retain(&self) -> Option<&Period> {
        match &self.retention {
            Retention::Ttl { retain, .. } | Retention::Managed { retain, .. } | Retention::External { retain } => {
                Some(retain)
            }
            Retention::Never => None,
        }
    }

    /// Documents before this time are past `retain`.
    pub fn cutoff(&self, now: Moment) -> Moment {
        self.retain().map_or(Moment::MIN, |retain| retain.cutoff(now))
    }

    /// No document goes younger. Under `ttl` that is the TTL itself.
    pub fn shortest_life(&self) -> Option<Duration> {
        self.retain().map(Period::shortest)
    }

    pub fn has_group_rules(&self) -> bool {
        self.retain_by.is_some() || self.keep_last.is_some()
    }

    pub fn deletes(&self) -> bool {
        matches!(self.retention, Retention::Managed { delete: true, .. })
    }

    pub fn references(&self) -> &[Reference] {
        if let Retention::Managed { references, .. } = &self.retention { references } else { &[] }
    }

    pub fn load(&self) -> &Load {
        const UNLIMITED: &Load = &Load { max_rate: None, max_per_cycle: None, windows: None };
        if let Retention::Managed { load, .. } = &self.retention { load } else { UNLIMITED }
    }

    pub fn archive(&self) -> Option<&Archiving> {
        match &self.retention {
            Retention::Managed { archive, .. } => archive.as_ref(),
            _ => Some(&self.ttl_export()?.archive),
        }
    }

    pub fn store(&self) -> Option<&Arc<ArchiveConfig>> {
        Some(&self.archive()?.store)
    }

    pub fn fields(&self) -> Option<&[String]> {
        self.archive()?.fields.as_deref()
    }

    pub fn archive_retain(&self) -> Option<&Period> {
        self.archive()?.retain.as_ref()
    }

    pub fn export_at(&self) -> ExportAt {
        self.archive().map_or(ExportAt::Default, |archive| archive.export_at)
    }

    fn ttl_export(&self) -> Option<&TtlExport> {
        if let Retention::Ttl { export, .. } = &self.retention { export.as_ref() } else { None }
    }

    pub fn exports_ahead_of_ttl(&self) -> bool {
        self.ttl_export().is_some()
    }

    /// Documents that one step of the brake's release leaves to TTL.
    pub fn brake_step(&self) -> u64 {
        self.ttl_export().and_then(|export| export.brake_step).unwrap_or(DEFAULT_BRAKE_STEP)
    }

    /// For a TTL of `after`, which is the server's and may differ from the policy's.
    pub fn leads(&self, after: Duration) -> LeadTimes {
        let reconcile_before = self.ttl_export().and_then(|export| export.reconcile_before);
        LeadTimes::new(after, self.export_at(), reconcile_before, self.interval)
    }

    /// Whether the daemon does more than audit.
    pub fn has_work(&self) -> bool {
        self.deletes() || self.archive().is_some()
    }

    /// The filter as a query, empty if there is none.
    pub fn query(&self) -> Document {
        self.filter.as_ref().map(|filter| filter.query().clone()).unwrap_or_default()
    }

    /// The time field, given the one that a time series or clustered collection supplies.
    pub fn time(&self, supplied: Option<&str>) -> Option<TimeField> {
        let path = self.time_field.as_deref().or(supplied)?;
        Some(TimeField { path: path.to_owned(), formats: self.time_formats })
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        !matches!((&self.filter, &other.filter), (Some(a), Some(b)) if Filter::are_disjoint(a.query(), b.query()))
    }
}
