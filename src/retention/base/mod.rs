//! What every workflow needs: its context, the lease, and errors.

mod collection;
mod context;
mod discover;
mod error;
mod lease_guard;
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
    lease_guard::{LeaseGuard, holder_name},
    mistake::{LEGACY_UUID, Mistake, hint},
    operator::Operator,
    refusal::Refusal,
    tally::{KeptBuckets, Tally},
    trail::TrailWriter,
};
