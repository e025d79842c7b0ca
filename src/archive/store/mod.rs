//! Folders and buckets, and the bookkeeping files in one collection's archive.

mod chain;
mod collection;
mod departures;
mod erasures;
mod files;
mod folder;
mod hold_copies;
mod index;
mod index_state;
mod keys;
mod leads;
mod listing;
mod lost;
mod owner;
mod pending;
mod receipts;
mod remote;
mod renames;
mod replies;
mod signed;
mod version_pages;
mod versions;

pub use self::{
    chain::Chain,
    collection::{CollectionArchive, HEAD_FILE, OWNER_FILE, READS_AT_ONCE},
    erasures::Erasures,
    files::{Store, compute},
    hold_copies::HoldCopy,
    index::IndexEntry,
    keys::KeyCache,
    leads::{LEADS_FILE, Lead, Leads},
    listing::Listing,
    lost::LostBatch,
    owner::{Claimant, Owner, Standing},
    receipts::RECEIPTS_FOLDER,
    version_pages::{ObjectVersion, VersionState},
};
