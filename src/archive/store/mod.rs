//! Folders and buckets, and the bookkeeping files in one collection's archive.

mod chain;
mod collection;
mod departures;
mod files;
mod folder;
mod hold_copies;
mod index;
mod keys;
mod listing;
mod lost;
mod owner;
mod remote;
mod renames;
mod signed;
mod version_pages;
mod versions;

pub use self::{
    chain::{Chain, HEAD_FILE},
    collection::{CollectionArchive, OWNER_FILE, READS_AT_ONCE},
    departures::{Deleting, Departures, Sighting, Unsettled},
    files::Store,
    hold_copies::HoldCopy,
    index::IndexEntry,
    keys::KeyCache,
    listing::Listing,
    lost::LostBatch,
    owner::{Claimant, Owner, Standing},
    version_pages::{ObjectVersion, VersionState},
};
