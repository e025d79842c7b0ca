//! Formats, manifests and stores. Nothing here talks to MongoDB.

mod batch;
mod bson_zst;
mod chain;
mod codec;
mod collections;
mod departures;
mod digest;
mod erasure;
mod error;
mod hold_copies;
mod id_span;
mod index;
mod indexing;
mod inventory;
mod json;
mod keep;
mod keys;
mod layout;
#[cfg(test)]
mod layout_properties;
mod limits;
mod listing;
mod lost;
mod manifest;
mod old_versions;
mod owner;
mod parquet;
mod positions;
mod record;
mod remote;
mod removal;
mod replaced;
mod search;
mod shelf;
mod shelf_set;
mod store;
mod structure;
mod successors;
mod undone;
mod upload;
mod verify;
mod version;
mod writer;

pub use codec::Codec;
pub use departures::{Deleting, Departures, Sighting, Unsettled};
pub use digest::Digest;
pub use erasure::{Erasure, ErasureSource, Rewrite};
pub use error::{ArchiveError, Damage};
pub use hold_copies::HoldCopy;
pub use id_span::IdSpan;
pub use inventory::Inventoried;
pub use json::write_json;
pub use keep::HoldMatcher;
pub use keys::KeyCache;
pub use layout::{BatchId, BatchName, Partition, UNDATED};
pub use listing::Listing;
pub use lost::LostBatch;
pub use manifest::{Manifest, Origin, WrittenFor};
pub use old_versions::{Lingering, VersioningProbe};
pub use owner::{Claimant, Owner, Standing};
pub use positions::Positions;
pub use record::{Identity, Record, Scheme};
pub use removal::{RemovalKind, RemovalReceipt, Removed, Unfinished};
pub use replaced::Replaced;
pub use search::{Found, Search, SearchDepth, Selection};
pub use shelf::CollectionArchive;
pub use shelf_set::ArchiveSet;
pub use store::{ObjectVersion, Store};
pub use verify::{Verification, verify_archive};
pub use version::Fate;
pub use writer::{Check, Publisher, Staged, Stager, VerifiedBatch};

/// The newest archive format that this build reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 2;

/// Runs hashing or compression away from the threads that serve sockets.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ArchiveError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ArchiveError::Interrupted)
}
