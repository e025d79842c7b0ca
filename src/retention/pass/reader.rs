//! The first stage: from the cursor to chunks.

use std::{sync::Arc, time::Instant};

use bson::{Document, RawDocument};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Limits, Purpose, Verdict,
    chunker::{Chunk, Chunker},
    judge,
};
use crate::{
    archive::{Digest, Partition, Record, Scheme, Stager},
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
    pub most_records: Option<u64>,
    pub limits: Limits,
}

impl Reader {
    pub async fn read_into(self, chunks: mpsc::Sender<Chunk>) -> Result<(), WorkError> {
        let mut scan = match self.purpose {
            Purpose::Quarantine => self.mongo.scan_undated(&self.access, &self.query).await?,
            _ => self.mongo.scan(&self.access, self.range, &self.query).await?,
        };
        let references = if self.purpose == Purpose::Delete { &self.policy.references[..] } else { &[] };
        let mut chunker = Chunker::new(self.policy.batch_size, self.most_records, self.range.from);
        let mut seams: (Option<Partition>, Vec<Moment>) = (None, Vec::new());
        let is_in_index_order = self.access.is_in_index_order();
        let mut read: u64 = 0;
        while let Some(reply) = scan.next().await? {
            let documents = reply.documents()?;
            let is_referenced = self.mongo.referenced(references, &documents).await?;
            for (document, is_referenced) in documents.into_iter().zip(is_referenced) {
                let dates = self.access.field.read(document);
                let placed = dates.filter(|dates| {
                    self.purpose != Purpose::Quarantine
                        && dates.latest < Moment::MAX
                        && (dates.is_single || is_in_index_order)
                });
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
                if judge(dates, self.range, self.purpose) == Verdict::Take
                    && !is_referenced
                    && let Some((record, target)) = self.take(document)
                {
                    chunker.push(record, target);
                }
            }
            if self.stop.is_cancelled() {
                return Ok(());
            }
            // A long run of documents that are passed over closes no chunk.
            if !chunker.has_records() && self.is_spent(read) && chunker.position() > self.range.from {
                send(&chunks, chunker.cut(chunker.position())).await;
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

    fn take(&self, document: &RawDocument) -> Option<(Record, Option<Target>)> {
        let record = self.scheme.record_to_archive(document, self.policy.fields.as_deref())?;
        if self.purpose != Purpose::Delete {
            return Some((record, None));
        }
        let whole = if self.policy.fields.is_some() { Digest::of(document.as_bytes()) } else { record.content };
        let target = Target::new(document, record.time, whole);
        Some((record, target))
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
