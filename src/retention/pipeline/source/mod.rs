//! Makes records and delete targets of what a cursor gives. Each kind of [`Source`] has a file here.

mod buckets;
mod documents;
mod selection;

use bson::RawDocument;
use bytes::Bytes;
use futures::TryStreamExt;

pub use self::selection::{Selected, Selector, Taken};
use crate::mongo::{MongoError, read::Source};

/// Bounds what is unpacked at once, which can be a hundred times the size of its buckets.
pub const GROUP_DOCUMENTS: u64 = 10_000;
pub const GROUP_BYTES: usize = 2 << 20;

impl Selector {
    /// Splits a reply into the pieces that are selected from at once.
    pub fn groups<'a, 'b>(&self, reply: &'a [&'b RawDocument]) -> Vec<&'a [&'b RawDocument]> {
        let (mut documents, mut bytes) = (0, 0);
        let stays_together = |before: &&RawDocument, next: &&RawDocument| {
            documents += self.access.source.weight(before);
            bytes += self.access.source.unpacked_bytes(before);
            let fits = documents < GROUP_DOCUMENTS && bytes + self.access.source.unpacked_bytes(next) < GROUP_BYTES;
            if !fits {
                (documents, bytes) = (0, 0);
            }
            fits
        };
        reply.chunk_by(stays_together).collect()
    }

    /// Whether a pass would take anything. It only reads.
    pub async fn takes_any(&self) -> Result<bool, MongoError> {
        let scan = self.mongo.scan(&self.access, self.scanned(), &self.query).await?;
        let mut replies = scan.read_ahead(self.mongo.clone());
        while let Some(reply) = replies.try_next().await? {
            for group in self.groups(&reply.documents()?) {
                if self.select(&reply.bytes(), group).await?.iter().any(|one| one.taken.is_some()) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// It only reads.
    pub async fn select(&self, reply: &Bytes, group: &[&RawDocument]) -> Result<Vec<Selected>, MongoError> {
        match &self.access.source {
            Source::Documents => documents::select(self, reply, group).await,
            Source::Buckets(series) => buckets::select(self, series, group).await,
        }
    }
}
