//! What every workflow needs: its context, the lease, and errors.

mod collection;
mod context;
mod discover;
mod error;
mod family;
mod lease_guard;
mod link_keys;
mod lookup_edit;
mod mistake;
mod operator;
mod refusal;
mod tally;
mod trail;

pub use self::{
    collection::CollectionInfo,
    context::{Context, TURN, TurnOutcome},
    discover::{CollectionListing, Discovery, discover, list},
    error::WorkError,
    family::child_scheme,
    lease_guard::{LeaseGuard, holder_name},
    link_keys::LinkKeys,
    lookup_edit::LookupEdit,
    mistake::{LEGACY_UUID, Mistake, hint},
    operator::{Operator, sign},
    refusal::Refusal,
    tally::{KeptBuckets, Tally},
    trail::TrailWriter,
};
