//! From records to published batches that have been read back.

mod indexing;
mod upload;
mod writer;

pub use self::writer::{Check, Publisher, Staged, Stager, VerifiedBatch};
