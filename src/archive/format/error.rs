//! What can go wrong with an archive. Damage to one batch is told apart from a store that cannot be used.

use std::path::PathBuf;

use serde::Serialize;

use crate::policy::PolicyError;

#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct Damage {
    pub path: String,
    pub problem: String,
}

impl Damage {
    pub(in crate::archive) fn new(path: &str, problem: impl Into<String>) -> Self {
        Self { path: path.to_owned(), problem: problem.into() }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("the archive folder {} does not exist; mount it or create it", .0.display())]
    MissingFolder(PathBuf),
    #[error("the bucket of {0} does not exist; create it, or correct `url`")]
    MissingBucket(String),
    #[error("{}", .0.in_one_line)]
    Options(#[from] PolicyError),
    #[error("the archive `{archive}` did not answer in time; check that it is reachable, and not overloaded")]
    Unanswered { archive: String },
    #[error(
        "the archive `{archive}` ignores create-only writes, so one writer could replace another's files; upgrade the store, or use another"
    )]
    Overwrites { archive: String },
    #[error(
        "the archive `{archive}` cannot be used: {cause}; check that it is reachable, not full, and writable (under systemd, see `ReadWritePaths=`)"
    )]
    Store {
        archive: String,
        cause: String,
        /// It failed in a way that one file can cause. An outage can look the same.
        may_be_one_file: bool,
    },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("{path} has format version {version}, which is newer than this retentiond reads; upgrade retentiond")]
    NewerFormat { path: String, version: u64 },
    #[error(
        "the archive `{archive}` is encrypted, and no key is given; set `encryption = {{ identity_file = \"…\" }}` for it, or give --identity FILE"
    )]
    NoKey { archive: String },
    #[error(
        "{path} in the archive `{archive}` is encrypted to other keys than those given; add the key that it was written with to `identity_file`, or give --identity FILE"
    )]
    WrongKey { archive: String, path: String },
    #[error("{path} was written by someone else; is a second cluster using this archive?")]
    Taken { path: String },
    #[error("the archive changed while it was being written; was it unmounted or emptied?")]
    Swapped,
    #[error("another daemon has taken over the collection, so this one stops working on it")]
    Overtaken,
    #[error("the work was interrupted")]
    Interrupted,
}

pub type Result<T, E = ArchiveError> = std::result::Result<T, E>;

/// Separates damage, after which work goes on, from errors that stop it.
pub fn survive<T>(result: Result<T>) -> Result<Result<T, Damage>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(ArchiveError::Damaged(damage)) => Ok(Err(damage)),
        Err(other) => Err(other),
    }
}
