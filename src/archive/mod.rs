//! Formats, manifests and stores. Nothing here talks to MongoDB.

mod format;
mod read;
mod remove;
mod store;
mod write;

pub use self::{
    format::{
        ArchiveError, BatchId, BatchName, Codec, Damage, Deleting, Departures, Digest, Effort, Entry, Fate, Identity,
        Manifest, Origin, Partition, Record, RemovalKind, RemovalReceipt, Removed, Scheme, Sighting, UNDATED,
        Unfinished, Unsettled, WrittenFor, write_json,
    },
    read::{ArchiveSet, CopyTest, Found, InventoryEntry, Search, SearchDepth, Selection, Verification, verify_archive},
    remove::{Erasure, ErasureSource, HoldMatcher, Lingering, Replaced, Rewrite, VersioningProbe},
    store::{
        Claimant, CollectionArchive, HoldCopy, KeyCache, LostBatch, ObjectVersion, OtherArchive, Owner, Standing, Store,
    },
    write::{Check, Comparer, Processor, Publisher, Staged, Stager, VerifiedBatch},
};
