//! Takes every version of the documents that match a filter out of their batches.

mod plan;
mod rewrite;

pub use self::rewrite::{Erasure, ErasureSource, Rewrite};
