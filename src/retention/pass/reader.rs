//! The first stage: from the cursor to chunks.

use std::{sync::Arc, time::Instant};

use bson::{Document, RawDocument};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Limits, Purpose, Verdict,
    chunker::{Chunk, Chunker},
    judge,
};
use crate::{
    archive::{Partition, Record, Scheme, Stager},
    mongo::{Mongo, delete::Target, scan::TimeAccess},
    policy::{Moment, Policy, TimeRange},
    retention::WorkError,
};

pub struct Reader {
    pub mongo: Mongo,
    pub scheme: Scheme,
    pub policy: Arc<Policy>,
    pub seams_from: Option<Arc<Stager>>,
    pub stop: CancellationToken,
    pub access: TimeAccess,
    pub range: TimeRange,
    pub query: Document,
    pub purpose: Purpose,
    pub limits: Limits,
}

impl Reader {
    pub async fn read_into(self, chunks: mpsc::Sender<Chunk>) -> Result<(), WorkError> {
        let mut scan = self.mongo.scan(&self.access, self.range, &self.query, None).await?;
        let mut chunker = Chunker::new(self.policy.batch_size, self.range.from);
        let mut seams: (Option<Partition>, Vec<Moment>) = (None, Vec::new());
        let is_in_index_order = self.access.is_in_index_order();
        let mut read: u64 = 0;
        while let Some(reply) = scan.next().await? {
            for document in reply.documents()? {
                let dates = self.access.field.read(document);
                let placed = dates.filter(|dates| dates.is_single || is_in_index_order);
                let position = placed.map_or(Moment::MIN, |dates| {
                    (dates.earliest - self.access.field.format.disorder()).min(self.range.to)
                });
                if let Some(stager) = self.seams_from.as_ref().filter(|_| position > chunker.position())
                    && seams.0 != Some(Partition::of(position))
                {
                    seams = (Some(Partition::of(position)), stager.seams(Partition::of(position)).await?);
                }
                let closed = chunker.advance(position, document.as_bytes().len(), &seams.1);
                let was_cut = !closed.is_empty();
                if !send(&chunks, closed).await
                    || (was_cut && self.is_spent(read) && chunker.position() > self.range.from)
                {
                    return Ok(());
                }
                read += 1;
                if judge(dates, self.range, self.purpose) == Verdict::Take {
                    let (record, target) = self.take(document);
                    chunker.push(record, target);
                }
            }
            if self.stop.is_cancelled() {
                return Ok(());
            }
        }
        send(&chunks, chunker.cut(self.range.to)).await;
        Ok(())
    }

    fn is_spent(&self, read: u64) -> bool {
        self.stop.is_cancelled()
            || self.limits.documents.is_some_and(|most| read >= most)
            || self.limits.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// The bytes are copied, since a slice would keep a whole reply alive for the sake of one document.
    fn take(&self, document: &RawDocument) -> (Record, Option<Target>) {
        let record = self.scheme.record(document, Bytes::copy_from_slice(document.as_bytes()));
        let target =
            (self.purpose == Purpose::Delete).then(|| Target::new(document, record.time, record.content)).flatten();
        (record, target)
    }
}

/// False once nobody is listening.
async fn send(chunks: &mpsc::Sender<Chunk>, closed: Vec<Chunk>) -> bool {
    for chunk in closed {
        if chunks.send(chunk).await.is_err() {
            return false;
        }
    }
    true
}
