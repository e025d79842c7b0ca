//! From records to published batches that have been read back.

mod compare;
mod processor;
mod unarchived;
mod upload;
mod whereabouts;
mod writer;

pub use self::{
    compare::{Check, Comparer, OtherFolders},
    processor::Processor,
    writer::{Publisher, Staged, Stager, VerifiedBatch},
};
