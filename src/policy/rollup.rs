//! Summaries of a time series that outlive its measurements.

use std::time::Duration;

use bson::Document;

use crate::model::Namespace;

#[derive(Clone, Debug)]
pub struct Rollup {
    pub into: Namespace,
    /// As `$dateTrunc` takes them.
    pub unit: &'static str,
    pub bin_size: i64,
    pub time_zone: String,
    /// `None` groups by the whole metadata.
    pub by: Option<Vec<String>>,
    pub fields: Vec<String>,
    /// Counted from the start of a window. `None` keeps it for good.
    pub retain: Option<Duration>,
}

impl Rollup {
    pub fn parts(&self) -> Namespace {
        Self::parts_of(&self.into)
    }

    pub fn parts_of(into: &Namespace) -> Namespace {
        Namespace::new(&into.database, &format!("{}.parts", into.collection))
    }

    pub(super) fn has_the_windows_of(&self, other: &Self) -> bool {
        (self.unit, self.bin_size, &self.time_zone, &self.by)
            == (other.unit, other.bin_size, &other.time_zone, &other.by)
    }

    pub fn every(&self) -> String {
        format!("{} {}", self.bin_size, self.unit)
    }

    /// The name under which a field appears in a rollup.
    pub fn column(path: &str) -> String {
        path.replace('.', "_")
    }
}

/// All that a time series has in one collection of summaries. A bucket's share of it is written as a whole.
#[derive(Clone, Debug)]
pub struct RollupTarget {
    pub into: Namespace,
    /// Each with the query for its measurements.
    pub rollups: Vec<(Rollup, Document)>,
}
