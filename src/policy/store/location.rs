//! An archive, as the policy file names it.

use std::path::PathBuf;

use super::{bucket::StoreBucket, options::StoreOptions};

#[derive(Debug, PartialEq, Eq)]
pub struct ArchiveConfig {
    pub name: String,
    pub location: Location,
    /// Of new batches.
    pub format: ArchiveFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ArchiveFormat {
    #[default]
    Bson,
    Parquet,
}

#[derive(Debug, Eq)]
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
