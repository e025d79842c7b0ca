//! The form that manifests and all of the archive's bookkeeping take: JSON with a version and a checksum.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{ArchiveError, Damage, Digest, MAPPING_VERSION, Result};

/// The newest archive format that this build reads, and the one that it writes.
const FORMAT_VERSION: u32 = 2;
pub const MAX_MANIFEST_BYTES: u64 = 16 << 20;
/// Parsed, a value of two bytes takes up a hundred or more.
const MAX_MANIFEST_VALUES: usize = 500_000;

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

pub fn unseal<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> Result<T> {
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
        for earlier in 1..=FORMAT_VERSION {
            content["format_version"] = earlier.into();
            if is_intact(&content) {
                let problem = format!("names the newer format version {version}, but was written as version {earlier}");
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
