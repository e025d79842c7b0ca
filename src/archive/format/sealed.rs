//! The form that manifests and all of the archive's bookkeeping take: JSON with a version and a checksum.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{ArchiveError, Damage, Digest, MAPPING_VERSION, Result};

/// The newest archive format that this build reads, and the one that it writes.
const FORMAT_VERSION: u32 = 2;
pub const MAX_MANIFEST_BYTES: u64 = 16 << 20;
/// Parsed, a value of two bytes takes up a hundred or more.
const MAX_MANIFEST_VALUES: usize = 500_000;

const SIGNATURE_FIELD: &str = "ed25519";

/// JSON with the format version first and a checksum of the rest last.
#[derive(Clone, PartialEq)]
pub struct Sealed {
    content: Value,
    pub signature: Option<Value>,
}

/// A JSON file of the archive, in its plain form.
pub struct StoredFile {
    pub sealed: Sealed,
    /// It is encrypted to the keys that the archive has now, or is plain and the archive has none.
    pub has_present_keys: bool,
}

impl Sealed {
    pub fn of<T: Serialize>(path: &str, content: &T) -> Result<Self, Damage> {
        let mut fields = Map::from_iter([("format_version".to_owned(), FORMAT_VERSION.into())]);
        match serde_json::to_value(content) {
            Ok(Value::Object(content)) => fields.extend(content),
            _ => return Err(Damage::new(path, "cannot be written as JSON")),
        }
        Ok(Self { content: Value::Object(fields), signature: None })
    }

    pub fn read(path: &str, bytes: &[u8]) -> Result<Self> {
        let mut content = unseal(path, bytes)?;
        let signature = content.as_object_mut().and_then(|fields| fields.shift_remove(SIGNATURE_FIELD));
        Ok(Self { content, signature })
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let mut sealed = self.content;
        self.signature.into_iter().for_each(|signature| sealed[SIGNATURE_FIELD] = signature);
        sealed["checksum"] = checksum(&sealed).into();
        format!("{sealed:#}\n").into_bytes()
    }

    pub fn parse<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(T::deserialize(&self.content).map_err(|error| unreadable(path, &error))?)
    }

    pub(super) fn text_of(&self, field: &str) -> Option<&str> {
        self.content[field].as_str()
    }

    /// What a signature is made of. With the path in it, no file can stand in for another.
    pub(super) fn signed_text(&self, path: &str) -> String {
        format!("retentiond\n{path}\n{}", self.content)
    }
}

fn unreadable(path: &str, error: &serde_json::Error) -> Damage {
    Damage::new(path, format!("is not readable JSON: {error}"))
}

fn unseal(path: &str, bytes: &[u8]) -> Result<Value> {
    // Each value follows one of these, or a key that does.
    if bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).nth(MAX_MANIFEST_VALUES).is_some() {
        return Err(Damage::new(path, format!("has more values than the limit of {MAX_MANIFEST_VALUES}")).into());
    }
    let mut fields: Map<String, Value> = serde_json::from_slice(bytes).map_err(|error| unreadable(path, &error))?;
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
    Ok(content)
}

fn checksum(content: &Value) -> String {
    Digest::of(content.to_string().as_bytes()).hex()
}
