//! From records to published batches that have been read back.

mod compare;
mod upload;
mod writer;

pub use self::{
    compare::{Check, Comparer},
    writer::{Publisher, Staged, Stager, VerifiedBatch},
};
