//! Formats, manifests and stores. Nothing here talks to MongoDB.

mod format;
mod read;
mod remove;
mod store;
mod write;

pub use self::{
    format::{
        ArchiveError, BatchId, BatchName, Codec, Damage, Digest, Fate, Identity, Manifest, Origin, Partition,
        Positions, Record, Scheme, UNDATED, WrittenFor, write_json,
    },
    read::{ArchiveSet, Found, Inventoried, Search, SearchDepth, Selection, Verification, verify_archive},
    remove::{
        Erasure, ErasureSource, HoldMatcher, Lingering, RemovalKind, RemovalReceipt, Removed, Replaced, Rewrite,
        Unfinished, VersioningProbe,
    },
    store::{
        Claimant, CollectionArchive, Deleting, Departures, HoldCopy, KeyCache, Listing, LostBatch, ObjectVersion,
        Owner, Sighting, Standing, Store, Unsettled,
    },
    write::{Check, Comparer, Publisher, Staged, Stager, VerifiedBatch},
};

/// The newest archive format that this build reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 2;

/// Runs hashing or compression away from the threads that serve sockets.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ArchiveError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ArchiveError::Interrupted)
}
