//! From records to published batches that have been read back.

mod compare;
mod processor;
mod upload;
mod whereabouts;
mod writer;

pub use self::{
    compare::{Check, Comparer},
    processor::Processor,
    writer::{Publisher, Staged, Stager, VerifiedBatch},
};
