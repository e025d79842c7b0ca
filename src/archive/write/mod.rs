//! From records to published batches that have been read back.

mod compare;
mod effort;
mod upload;
mod writer;

pub use self::{
    compare::{Check, Comparer},
    effort::Effort,
    writer::{Publisher, Staged, Stager, VerifiedBatch},
};
