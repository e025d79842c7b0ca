//! Takes batches and documents out of the archive, and leaves a receipt.

mod erase_plan;
mod erasure;
mod hold_matcher;
mod old_versions;
mod removal;
mod replaced;

pub use self::{
    erasure::{Erasure, ErasureSource, GoingDocuments, Rewrite},
    hold_matcher::HoldMatcher,
    old_versions::{Lingering, VersioningProbe},
    replaced::Replaced,
};
