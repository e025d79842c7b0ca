//! An archive, as the policy file names it.

use std::{collections::BTreeMap, path::PathBuf};

use super::{bucket::StoreBucket, options::StoreOptions};
use crate::{model::Namespace, policy::SecretSource};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchiveConfig {
    pub name: String,
    pub location: Location,
    /// Of new batches.
    pub format: ArchiveFormat,
    pub encryption: Option<Encryption>,
    pub signing_key: Option<SecretSource>,
    /// The fields by which each collection's batches can be looked up, besides `_id`.
    pub subject_fields: BTreeMap<Namespace, Vec<String>>,
}

impl ArchiveConfig {
    pub fn plain(name: String, location: Location) -> Self {
        let (format, encryption, signing_key, subject_fields) = <_>::default();
        Self { name, location, format, encryption, signing_key, subject_fields }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encryption {
    /// An age identity file. Each of its keys opens what is written.
    pub identities: SecretSource,
    /// Further public keys.
    pub recipients: Vec<String>,
}

/// `None` unless it is an age public key, classic or post-quantum.
#[expect(deprecated, reason = "`age-keygen` makes X25519 keys unless it is asked for others")]
pub fn age_recipient(text: &str) -> Option<Box<dyn age::Recipient + Send + Sync>> {
    match text.parse::<age::x25519::Recipient>() {
        Ok(classic) => Some(Box::new(classic)),
        Err(_) => Some(Box::new(text.parse::<age::pq::Recipient>().ok()?)),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ArchiveFormat {
    #[default]
    Bson,
    Parquet,
}

#[derive(Clone, Debug, Eq)]
pub enum Location {
    Folder(PathBuf),
    Bucket(StoreBucket, StoreOptions),
}

/// The same place, whatever the credentials.
impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder(a), Self::Folder(b)) => a == b,
            (Self::Bucket(a, _), Self::Bucket(b, _)) => a == b,
            _ => false,
        }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Bucket(bucket, _) => bucket.fmt(f),
        }
    }
}
