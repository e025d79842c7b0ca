//! Why work on a collection stopped.

use std::time::Duration;

use crate::{
    archive::ArchiveError,
    mongo::{MongoError, delete::DeleteError},
    policy::{Namespace, format_duration},
};

#[derive(Debug, thiserror::Error)]
pub enum WorkError {
    #[error(transparent)]
    Mongo(#[from] MongoError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(transparent)]
    Delete(DeleteError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("another process does not let go of this collection's lease; `retentiond status` names it")]
    LeaseHeld,
    #[error("the work was interrupted")]
    Interrupted,
}

/// Work that is not attempted, because it could not be done safely.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "it is part of GridFS, whose files and chunks must go together; remove files through a driver's GridFS API"
    )]
    GridFs,
    #[error("it is a view; name the collection that it reads")]
    View,
    #[error("a time series is kept by its own date in `{0}`; remove `time_field` and `time_format`")]
    SeriesTime(String),
    #[error("it is not a time series, and only those have rollups; remove `rollup`, or narrow `collections`")]
    RollupSource,
    #[error(
        "deleting buckets has not been tested on this MongoDB version, so nothing is deleted; set allow_untested_server = true to go ahead"
    )]
    UntestedServer,
    #[error("MongoDB 5.0 cannot delete from a capped collection; set delete = false, or upgrade")]
    CappedDelete,
    #[error("the policy `{0}` has no `time_field`, and the collection supplies none; add one")]
    NoTimeField(String),
    #[error("there is no usable index on `{field}`, and reading without one has no bound; create it with: {mend}")]
    NoTimeIndex { field: String, mend: String },
    #[error(
        "the TTL on `{0}` may name a position in an array, which the export cannot follow; drop that index, and date the documents by a field of their own"
    )]
    TimeAtPosition(String),
    #[error(
        "the policies `{0}` and `{1}` clash: their filters may overlap, so nothing is deleted; make the filters exclude each other"
    )]
    Clash(String, String),
    #[error("the server's clock is {} away from this host's, so nothing is deleted; mend the clocks", format_duration(*.0))]
    ClockSkew(Duration),
    #[error(
        "the control database was dropped or replaced, and its holds with it, so nothing is deleted; add the holds again, then run `retentiond approve`"
    )]
    ControlReplaced,
    #[error(
        "the archive `{0}` holds another cluster's data for this collection; give each cluster a folder of its own"
    )]
    ForeignArchive(String),
    #[error(
        "its folder in the archive `{archive}` belongs to {}, as when a file system ignores case; give one of the two another archive", .owner.escaped()
    )]
    SharedFolder { archive: String, owner: Namespace },
    #[error(
        "the archive `{0}` no longer holds the folder that this collection was deleted against; mount its disk, or run `retentiond approve` to start a new one"
    )]
    VanishedArchive(String),
    #[error("{}", MongoError::NoReferrer(.0.clone()))]
    NoReferrer(Namespace),
    #[error(
        "`keep_if_referenced` names `{field}`, which was found in no document of {}, so nothing is deleted; mend the name, or index the field if it is right", .collection.escaped()
    )]
    UnknownField { collection: Namespace, field: String },
    #[error(
        "`keep_if_referenced` can match nothing, since `{field}` has the type {of_field} and its key the type {of_key}, so nothing is deleted; name the field that holds the key itself, which in a DBRef is `$id`, or a view that converts it"
    )]
    UnequalTypes { field: String, of_key: &'static str, of_field: &'static str },
    #[error(
        "`keep_if_referenced` could not compare the types of `{0}` and its key in time, so nothing is deleted; index both, or raise query_timeout under [audit]"
    )]
    SlowReference(String),
    #[error(
        "the folder in `{0}` belongs to another control database, so its holds are unknown; add them again, then run `retentiond approve`"
    )]
    UnknownHolds(String),
    #[error("deletion is paused; run `retentiond resume` first")]
    Paused,
    #[error("{0} matches are live in MongoDB and would be exported again; delete them there first, or add --force")]
    StillLive(u64),
    #[error("a secondary's replication lag is over {}, so deletion waits", format_duration(*.0))]
    Lag(Duration),
}

impl From<DeleteError> for WorkError {
    fn from(error: DeleteError) -> Self {
        match error {
            DeleteError::Mongo(error) => Self::Mongo(error),
            other => Self::Delete(other),
        }
    }
}

impl From<tokio::task::JoinError> for WorkError {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::Interrupted
    }
}

impl WorkError {
    /// Whether starting over soon may help, as it does after an election or when a hold was added.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Mongo(error) => error.is_passing(),
            Self::Delete(error) => matches!(error, DeleteError::Fenced),
            Self::Archive(error) => matches!(error, ArchiveError::Overtaken),
            Self::Refused(refusal) => matches!(refusal, Refusal::Lag(_)),
            Self::LeaseHeld | Self::Interrupted => false,
        }
    }
}
