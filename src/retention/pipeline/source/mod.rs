//! Makes records and delete targets of what a cursor gives. Documents, buckets and families have a file each.

mod buckets;
mod documents;
mod families;
mod selection;
mod selector;

use bson::RawDocument;
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

pub use self::{
    families::FamilySelector,
    selection::{ChildRecord, Relatives, Selected, Taken},
    selector::Selector,
};
use crate::mongo::{MongoError, read::Source};

/// Bounds what is unpacked at once, which can be a hundred times the size of its buckets.
pub const GROUP_DOCUMENTS: u64 = 10_000;
const GROUP_BYTES: usize = 2 << 20;
/// So that the server unpacks one group of buckets while we hash another.
const GROUPS_AT_ONCE: usize = 2;

impl Selector {
    /// Splits a reply into the pieces that are selected from at once.
    fn groups<'a, 'b>(&self, reply: &'a [&'b RawDocument]) -> Vec<&'a [&'b RawDocument]> {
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
        let mut replies = self.scan().await?.read_ahead(self.mongo.clone());
        while let Some(reply) = replies.try_next().await? {
            let (bytes, documents) = (reply.bytes(), reply.documents()?);
            let mut groups = self.select(&bytes, &documents);
            while let Some(group) = groups.try_next().await? {
                if group.iter().any(|one| one.taken.is_some()) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Each of a reply's `documents` in order, in groups that are bounded in bytes. It only reads.
    pub fn select<'a>(
        &'a self,
        reply: &'a Bytes,
        documents: &'a [&'a RawDocument],
    ) -> BoxStream<'a, Result<Vec<Selected>, MongoError>> {
        let selecting: Vec<_> =
            self.groups(documents).into_iter().map(|group| self.select_group(reply, group)).collect();
        let is_huge = documents.iter().any(|one| self.access.source.unpacked_bytes(one) > GROUP_BYTES);
        let Some(families) = &self.families else {
            let at_once = if is_huge || self.mongo.pace_ratio() < 1.0 { 1 } else { GROUPS_AT_ONCE };
            return stream::iter(selecting).buffered(at_once).boxed();
        };
        let mut heads = documents.iter().copied();
        let with_children = move |group: Vec<Selected>| {
            let group = group.into_iter().zip(&mut heads).map(|(selected, head)| (head, selected));
            families.with_children(&self.mongo, group.collect())
        };
        stream::iter(selecting).buffered(1).map_ok(with_children).try_flatten().boxed()
    }

    async fn select_group(&self, reply: &Bytes, group: &[&RawDocument]) -> Result<Vec<Selected>, MongoError> {
        match &self.access.source {
            Source::Documents | Source::Children => documents::select(self, reply, group).await,
            Source::Buckets(series) => buckets::select(self, series, group).await,
        }
    }
}
