//! The JSON file that makes a batch exist, and the sealed form that all of the archive's bookkeeping takes.

use bson::{Bson, Document};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{
    codec::{Codec, MAPPING_VERSION, Misfits},
    digest::Digest,
    error::{ArchiveError, Damage},
    id_span::IdSpan,
    layout::{BatchId, BatchName},
    limits::MAX_MANIFEST_VALUES,
    positions::Positions,
    record::{Bucket, Scheme},
};
use crate::{
    archive::FORMAT_VERSION,
    model::{CopyLimits, Matcher, Moment, Namespace, TimeRange},
};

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
    #[serde(default, skip_serializing_if = "Misfits::is_empty")]
    pub misfits: Misfits,
}

/// Where and why a batch was read, and the form that it is written in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    #[serde(flatten)]
    pub codec: Codec,
    /// The identity of the cluster's control database.
    pub cluster: String,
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
        if self.erased.is_empty() {
            Some(self.revision).filter(|revision| *revision > 0)
        } else {
            self.erased_from_revision
        }
    }
}

mod extended_json {
    use serde::{Deserializer, Serializer, de::Error};

    use super::{Bson, Deserialize, Document, Map, Serialize, Value};

    pub fn serialize<S: Serializer>(document: &Document, serializer: S) -> Result<S::Ok, S::Error> {
        Bson::from(document).into_canonical_extjson().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Document, D::Error> {
        Document::try_from(Map::<String, Value>::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// JSON with the format version first and a checksum of the rest last.
pub fn seal<T: Serialize>(path: &str, content: &T) -> Result<Vec<u8>, Damage> {
    let mut fields = Map::from_iter([("format_version".to_owned(), FORMAT_VERSION.into())]);
    match serde_json::to_value(content) {
        Ok(Value::Object(content)) => fields.extend(content),
        _ => return Err(Damage::new(path, "cannot be written as JSON")),
    }
    let mut sealed = Value::Object(fields);
    sealed["checksum"] = checksum(&sealed).into();
    Ok(format!("{sealed:#}\n").into_bytes())
}

pub fn unseal<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> Result<T, ArchiveError> {
    let unreadable = |error: serde_json::Error| Damage::new(path, format!("is not readable JSON: {error}"));
    // Each value follows one of these, or a key that does.
    if bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).nth(MAX_MANIFEST_VALUES).is_some() {
        return Err(Damage::new(path, format!("has more values than the limit of {MAX_MANIFEST_VALUES}")).into());
    }
    let mut fields: Map<String, Value> = serde_json::from_slice(bytes).map_err(unreadable)?;
    let recorded = fields.shift_remove("checksum");
    let is_intact = |content: &Value| recorded == Some(checksum(content).into());
    let mut content = Value::Object(fields);
    let newer = |content: &Value, key: &str, ours: u32| content[key].as_u64().filter(|version| *version > ours.into());
    if let Some(version) = newer(&content, "format_version", FORMAT_VERSION) {
        // A later format may be sealed in another way. But one flipped bit must not pass for it, and stop all reading.
        for known in 1..=FORMAT_VERSION {
            content["format_version"] = known.into();
            if is_intact(&content) {
                let problem = format!("names the newer format version {version}, but was written as version {known}");
                return Err(Damage::new(path, problem).into());
            }
        }
        return Err(ArchiveError::NewerFormat { path: path.to_owned(), version });
    }
    if !is_intact(&content) {
        return Err(Damage::new(path, "does not match its own checksum").into());
    }
    // Before the fields are read, since a later mapping can have other column types.
    if let Some(version) = newer(&content, "mapping_version", MAPPING_VERSION) {
        return Err(ArchiveError::NewerFormat { path: path.to_owned(), version });
    }
    Ok(serde_json::from_value(content).map_err(unreadable)?)
}

fn checksum(content: &Value) -> String {
    Digest::of(content.to_string().as_bytes()).hex()
}
