//! Folders and buckets, and the bookkeeping files in one collection's archive.

mod chain;
mod collection;
mod departures;
mod elsewhere;
mod files;
mod folder;
mod hold_copies;
mod index;
mod key_packs;
mod key_ring;
mod keys;
mod leads;
mod listing;
mod lost;
mod owner;
mod pending;
mod protection;
mod receipts;
mod remote;
mod replies;
mod signed;
mod version_pages;
mod versions;

pub use self::{
    chain::Chain,
    collection::{CollectionArchive, HEAD_FILE, INDEX_FOLDER, OWNER_FILE, READS_AT_ONCE},
    elsewhere::OtherArchive,
    files::{Store, compute},
    hold_copies::HoldCopy,
    index::{IndexEntry, Summary},
    key_packs::KeyPacks,
    keys::KeyCache,
    leads::{LEADS_FILE, Lead, Leads},
    listing::Listing,
    lost::LostBatch,
    owner::{Claimant, Owner, Standing},
    pending::PENDING_FOLDER,
    protection::{MAX_SEALED_BYTES, stored_name},
    receipts::{Erasures, RECEIPTS_FOLDER},
    version_pages::{ObjectVersion, VersionState},
};
