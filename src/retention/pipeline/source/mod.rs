//! Makes records and delete targets of what a cursor gives. Each kind of [`Source`] has a file here.

mod buckets;
mod documents;
mod selection;

use bson::RawDocument;
use bytes::Bytes;

pub use self::selection::{Selected, Selector, Taken};
use crate::mongo::{MongoError, read::Source};

/// Bounds what is unpacked at once, which can be a hundred times the size of its buckets.
pub const GROUP_DOCUMENTS: u64 = 10_000;
const GROUP_BYTES: usize = 2 << 20;

impl Selector {
    /// Splits a reply into the pieces that are selected from at once.
    pub fn groups<'a, 'b>(&self, reply: &'a [&'b RawDocument]) -> Vec<&'a [&'b RawDocument]> {
        let (mut documents, mut bytes) = (0, 0);
        let stays_together = |before: &&RawDocument, next: &&RawDocument| {
            documents += self.access.source.weight(before);
            bytes += before.as_bytes().len();
            let fits = documents < GROUP_DOCUMENTS && bytes + next.as_bytes().len() < GROUP_BYTES;
            if !fits {
                (documents, bytes) = (0, 0);
            }
            fits
        };
        reply.chunk_by(stays_together).collect()
    }

    /// It only reads.
    pub async fn select(&self, reply: &Bytes, group: &[&RawDocument]) -> Result<Vec<Selected>, MongoError> {
        match &self.access.source {
            Source::Documents => documents::select(self, reply, group).await,
            Source::Buckets(series) => buckets::select(self, series, group).await,
        }
    }
}
