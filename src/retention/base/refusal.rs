//! Work that is not attempted, because it could not be done safely.

use std::time::Duration;

use crate::{
    model::{Namespace, format_duration},
    mongo::control::{MOST_HOLD_BYTES, MOST_HOLDS},
    mongo::read::{ReferenceFlaw, groups::GroupFlaw},
    policy::Clash,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "it is part of GridFS, whose files and chunks must go together; name only the bucket's .files collection, in full, in a managed policy without `fields`"
    )]
    GridFs,
    #[error("{} is named in `children`, and does not exist; correct its name in the policy file, or create it", .0.escaped())]
    NoRelative(Namespace),
    #[error("{} cannot be part of a family: {}", .0.escaped(), .1)]
    UnfitRelative(Namespace, &'static str),
    #[error("it is a view; name the collection that it reads")]
    View,
    #[error("a time series expires by its own time field `{0}`; remove `time_field` and `time_format`")]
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
    #[error(
        "there is no usable index on `{field}`, and without one every read is a collection scan; create it with: {fix}"
    )]
    NoTimeIndex { field: String, fix: String },
    #[error(
        "the TTL on `{0}` may name a position in an array, which the export cannot follow; drop that index, and date the documents by a field of their own"
    )]
    TimeAtPosition(String),
    #[error("{}, so nothing is deleted; {}", .0.cause(), .0.fix())]
    Clash(Clash),
    #[error("the server's clock is {} away from this host's, so nothing is deleted; synchronise the clocks", format_duration(*.0))]
    ClockSkew(Duration),
    #[error(
        "the control database was dropped or replaced, so nothing is deleted; run `retentiond approve`, which restores the holds that the archive records"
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
        "the archive `{0}` no longer has the folder that holds this collection's deleted documents; mount its disk, or run `retentiond approve` to start a new one"
    )]
    VanishedArchive(String),
    #[error(
        "the archive `{copy}` is a copy of `{original}`, and lacks its newest batches; with both in the policy file, run `retentiond archive copy` again"
    )]
    StaleCopy { copy: String, original: String },
    #[error(transparent)]
    Reference(ReferenceFlaw),
    #[error(transparent)]
    Groups(GroupFlaw),
    #[error(
        "the control database lacks holds that the archive records ({}), as after a restore from an older backup, so nothing is deleted; run `retentiond approve`, which restores them", .0.join(", ")
    )]
    LostHolds(Vec<String>),
    #[error(
        "no archive can be read to check that the control database still has every hold, so nothing is deleted: {0}. If an archive is no longer in use, remove it from the policy file"
    )]
    HoldsUnchecked(String),
    #[error(
        "the folder in `{0}` belongs to another control database, so its holds are unknown; run `retentiond approve`"
    )]
    UnknownHolds(String),
    #[error("the collection was renamed meanwhile; run the command again")]
    Renamed,
    #[error(
        "the folder in `{0}` belongs to another control database; use its cluster's policy file, or run `retentiond approve`"
    )]
    OtherControlDatabase(String),
    #[error(
        "the hold is not recorded: a cluster can have {MOST_HOLDS} holds, whose conditions take {} MiB in all. `retentiond pause` stops the daemon's deletes meanwhile, but not a TTL. Release holds that have ended, or set a field on the documents and hold them by that",
        MOST_HOLD_BYTES >> 20
    )]
    TooManyHolds,
    #[error("deletion is paused; run `retentiond resume` first")]
    Paused,
    #[error("{0} matches are live in MongoDB and would be exported again; delete them there first, or add --force")]
    StillLive(u64),
    #[error("a secondary's replication lag is over {}, so deletion waits", format_duration(*.0))]
    Lag(Duration),
}
