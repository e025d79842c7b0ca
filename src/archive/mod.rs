//! Formats, manifests and stores. Nothing here talks to MongoDB.

mod copy;
mod format;
mod read;
mod remove;
mod store;
mod write;

pub use self::{
    copy::{Copied, Mirror, Unprotected},
    format::{
        ArchiveError, BatchId, BatchName, Codec, Damage, Deleting, Departures, Digest, Effort, Entry, Fate, Identity,
        Manifest, Origin, Partition, PublicKey, Record, RemovalKind, RemovalReceipt, Removed, Scheme, Sighting,
        UNDATED, Unfinished, Unsettled, WrittenFor, write_json,
    },
    read::{
        ArchiveSet, CopyTest, Found, IdReadings, InventoryEntry, Search, SearchDepth, Selection, Verification,
        verify_archive,
    },
    remove::{Erasure, ErasureSource, GoingDocuments, HoldMatcher, Lingering, Replaced, Rewrite, VersioningProbe},
    store::{
        Claimant, CollectionArchive, HoldCopy, KeyCache, Lead, LostBatch, ObjectVersion, OtherArchive, Owner, Standing,
        Store, stored_name,
    },
    write::{Check, Comparer, OtherFolders, Processor, Publisher, Staged, Stager, VerifiedBatch},
};
