//! What the audit asks about a time field, and of which collection.

use bson::Document;

use super::statistics::Storage;
use crate::{
    model::{Moment, Placeholders, TimeField},
    mongo::{
        catalog::{Collection, Index},
        connect::Version,
    },
};

/// One question: within `scope`, what does `time` hold?
#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub time: TimeField,
    pub scope: Document,
    pub now: Moment,
    /// Earlier times are overdue.
    pub cutoff: Moment,
    /// Times before `floor`, or from `horizon` on, are out of range.
    pub floor: Moment,
    pub horizon: Moment,
    /// Which date of an array decides.
    pub goes_by_latest: bool,
    /// The dates to count as placeholders.
    pub placeholders: Placeholders,
    /// Only what is overdue or a placeholder is counted, as for a cutoff that lies decades back.
    pub is_early_only: bool,
    /// Nothing before this time counted when it was last read, so it need not be read again.
    pub clear_before: Moment,
    /// Matches of these queries are not counted as overdue.
    pub not_overdue: Vec<Document>,
    /// Matches of these are not counted as missing or mistyped.
    pub not_undated: Vec<Document>,
}

#[derive(Clone, Copy)]
pub struct ProbeTarget<'a> {
    pub version: Version,
    /// `mongos` hands on what the shards send in any order, unless it is asked to sort.
    pub is_sharded: bool,
    pub collection: &'a Collection,
    pub indexes: &'a [Index],
    pub storage: Option<Storage>,
}
