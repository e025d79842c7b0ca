//! What every workflow needs: its context, the lease, and errors.

mod collection;
mod discover;
mod error;
mod lease_guard;
mod refusal;
mod tally;
mod trail;

pub use self::{
    collection::CollectionInfo,
    discover::{CollectionListing, Discovery, discover, list},
    error::WorkError,
    lease_guard::{LeaseGuard, holder_name},
    refusal::Refusal,
    tally::{KeptBuckets, Tally},
    trail::TrailWriter,
};
