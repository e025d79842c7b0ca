//! The JSON file that makes a batch exist.

use bson::Document;
use serde::{Deserialize, Serialize};

use super::{BatchId, BatchName, Bucket, Codec, IdSpan, Misfits, ParentTimes, Positions, Scheme};
use crate::model::{ControlId, CopyLimits, Links, Matcher, Moment, Namespace, TimeRange};

/// The largest `batch_size`, the last document past it, and room to spare.
const MAX_RAW_BYTES: u64 = 256 << 20;
/// Parquet's typed columns repeat what is in `_bson`.
const MAX_FILE_BYTES: u64 = 2 * MAX_RAW_BYTES;
/// Documents or buckets. Each costs memory however small it is.
const MAX_RECORDS: u64 = 100_000;
const MAX_MEASUREMENTS: u64 = 16_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub mapping_version: u32,
    pub batch: BatchId,
    pub revision: u64,
    /// The batch published before this one, by which a removed batch is noticed.
    pub previous: Option<BatchId>,
    #[serde(flatten)]
    pub origin: Origin,
    pub bounds: TimeRange,
    pub count: u64,
    /// Bytes in the data file.
    pub size: u64,
    /// Bytes of BSON.
    pub raw_size: u64,
    pub sha256: String,
    pub identifiers_digest: String,
    pub content_digest: String,
    /// The copies that erasures have taken out of the batch.
    #[serde(default, skip_serializing_if = "Positions::is_empty")]
    pub erased: Positions,
    /// The revision in which `erased` counts its positions. See [`Self::positions_base`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased_from_revision: Option<u64>,
    /// Version 1 has none, and nor has a time series.
    pub ids: Option<IdSpan>,
    /// Of a time series, in the order of the data file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<Bucket>,
    /// Of children, which have no time of their own.
    #[serde(default, skip_serializing_if = "ParentTimes::is_empty")]
    pub parent_times: ParentTimes,
    #[serde(default, skip_serializing_if = "Misfits::is_empty")]
    pub misfits: Misfits,
}

/// Where and why a batch was read, and the form that it is written in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    #[serde(flatten)]
    pub codec: Codec,
    #[serde(rename = "cluster")]
    pub control_id: ControlId,
    pub namespace: Namespace,
    #[serde(flatten)]
    pub scheme: Scheme,
    #[serde(with = "extended_json")]
    pub options: Document,
    pub indexes: Vec<Specification>,
    /// The fields that were archived, where that is not all of them.
    pub fields: Option<Vec<String>>,
    pub policy: String,
    pub cutoff: Moment,
    pub exported_at: Moment,
    /// Version 1 does not say.
    pub written_for: Option<WrittenFor>,
    /// Those of the whole family, and of other parents of its children.
    #[serde(default, skip_serializing_if = "Links::is_empty")]
    pub links: Links,
    /// A collation may have tied some of these children to a parent whose key is another text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub linked_by_collation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WrittenFor {
    /// Its documents stayed in MongoDB, where they can still be edited.
    Export,
    /// Its documents were deleted straight away, unless its departures say otherwise.
    Deletion,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Specification(#[serde(with = "extended_json")] pub Document);

impl Origin {
    /// Whether `matcher` gives the same answer on these copies as the server would on the originals.
    pub fn can_decide(&self, matcher: &Matcher) -> bool {
        matcher.is_decidable(&self.limits())
    }

    pub fn limits(&self) -> CopyLimits<'_> {
        let archived_paths = self.fields.as_deref().map(|fields| self.scheme.archived_paths(fields));
        CopyLimits { archived_paths, is_collated: self.options.contains_key("collation") }
    }

    pub fn specifications(indexes: impl IntoIterator<Item = Document>) -> Vec<Specification> {
        indexes.into_iter().map(Specification).collect()
    }
}

impl Manifest {
    pub fn name(&self) -> BatchName {
        BatchName { id: self.batch, revision: self.revision, range: self.bounds }
    }

    /// The revision in which positions are counted: the first, unless format version 1 rewrote the batch. That did not
    /// record what it took out.
    pub fn positions_base(&self) -> Option<u64> {
        let own = Some(self.revision).filter(|revision| *revision > 0);
        if self.erased.is_empty() { own } else { self.erased_from_revision }
    }

    /// Why the data file that it describes may not be read. Nor is such a batch written: nothing could restore it.
    pub(in crate::archive) fn excess(&self) -> Option<String> {
        let buckets = self.buckets.len() as u64;
        let limits = [
            (self.raw_size, MAX_RAW_BYTES, "bytes of BSON"),
            (self.size, MAX_FILE_BYTES, "bytes in its data file"),
            (self.count, if buckets == 0 { MAX_RECORDS } else { MAX_MEASUREMENTS }, "documents"),
            (buckets, MAX_RECORDS, "buckets"),
        ];
        if let Some((found, limit, what)) = limits.into_iter().find(|(found, limit, _)| found > limit) {
            return Some(format!("describes a batch of {found} {what}, past the limit of {limit}"));
        }
        let dated = self.parent_times.count();
        if dated != if self.origin.scheme.dated_by_parent { self.count } else { 0 } {
            return Some(format!("has {dated} parent times, but a count of {}", self.count));
        }
        let in_buckets = self.buckets.iter().map(|bucket| bucket.count as u64).fold(0, u64::saturating_add);
        (buckets > 0 && in_buckets != self.count)
            .then(|| format!("has {in_buckets} measurements in its buckets, but a count of {}", self.count))
    }
}

mod extended_json {
    use bson::{Bson, Document};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
    use serde_json::{Map, Value};

    pub fn serialize<S: Serializer>(document: &Document, serializer: S) -> Result<S::Ok, S::Error> {
        Bson::from(document).into_canonical_extjson().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Document, D::Error> {
        Document::try_from(Map::<String, Value>::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
