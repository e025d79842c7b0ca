//! The first stage: from the cursor to chunks.

use std::{ops::ControlFlow, sync::Arc, time::Instant};

use bson::RawDocument;
use futures::TryStreamExt;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    chunker::{Chunk, Chunker},
    eligibility::Purpose,
    source::{FamilySelector, Relatives, Selected, Selector},
};
use crate::{
    archive::{Partition, Stager},
    model::{Dates, Moment},
    mongo::Mongo,
    retention::base::{KeptBuckets, TURN, WorkError},
};

/// Children count towards a limit on documents by their size, since a file can have any.
const BYTES_PER_DOCUMENT: u64 = 1000;

/// When a pass stops early. It never stops before it has moved its checkpoint, so that the next one gets further.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub documents: Option<u64>,
    pub deadline: Option<Instant>,
}

impl Limits {
    pub fn one_turn() -> Self {
        Self { documents: None, deadline: Some(Instant::now() + TURN) }
    }
}

pub struct ChunkSender(pub mpsc::Sender<Chunk>);

impl ChunkSender {
    /// False once nobody is listening. It returns when the last has been taken up, so that no further chunk fills
    /// memory while the later stages are busy.
    pub async fn send(&self, mut closed: Vec<Chunk>) -> bool {
        let (taken_up, wait) = oneshot::channel();
        match closed.last_mut() {
            Some(last) => last.taken_up = Some(taken_up),
            None => return true,
        }
        for chunk in closed {
            if self.0.send(chunk).await.is_err() {
                return false;
            }
        }
        let _ = wait.await;
        !self.0.is_closed()
    }

    /// Sends all that is below a head ahead of it. False if that was cut short, or its family has to stay after all.
    pub async fn send_below(
        &self,
        mongo: &Mongo,
        families: &FamilySelector,
        (head, time): (&RawDocument, Moment),
        mut chunker: Chunker,
        stop: &CancellationToken,
    ) -> Result<bool, WorkError> {
        let mut pieces = mongo.walk(&families.family, families.head, head);
        while let Some(piece) = pieces.next().await? {
            for (document, _) in piece.documents.into_iter().filter(|_| piece.member > families.head) {
                let child = families.record(piece.member, document, time);
                let closed = chunker.advance(chunker.position(), child.record.bytes.len(), &[]);
                if !self.send(closed).await || stop.is_cancelled() {
                    return Ok(false);
                }
                chunker.push_child(child);
            }
        }
        let is_sent = self.send(chunker.cut(chunker.position())).await;
        // That may have taken long, and its delete cannot look at the family again.
        Ok(is_sent
            && (!families.is_deleting || mongo.measure(&families.family, families.head, head).await?.1.is_none()))
    }
}

pub struct Reader {
    chunks: ChunkSender,
    chunker: Chunker,
    seams_from: Option<Arc<Stager>>,
    seams: (Option<Partition>, Vec<Moment>),
    stop: CancellationToken,
    limits: Limits,
    started_at: Moment,
    read: u64,
    passed_over: KeptBuckets,
}

impl Reader {
    pub fn new(
        chunks: ChunkSender,
        chunker: Chunker,
        seams_from: Option<Arc<Stager>>,
        stop: CancellationToken,
        limits: Limits,
    ) -> Self {
        Self {
            chunks,
            started_at: chunker.position(),
            chunker,
            seams_from,
            seams: (None, Vec::new()),
            stop,
            limits,
            read: 0,
            passed_over: KeptBuckets::default(),
        }
    }

    /// Returns the buckets that it read and did not take.
    pub async fn read(mut self, selector: Selector) -> Result<KeptBuckets, WorkError> {
        let scan = match selector.purpose {
            Purpose::Quarantine => selector.mongo.scan_undated(&selector.access, &selector.query).await?,
            _ => selector.scan().await?,
        };
        selector.require_same_collection().await?;
        // Only a document whose place in the cursor's order is certain may move the checkpoint.
        let position = |dates: Option<Dates>| {
            let place = selector.access.place(dates).filter(|_| selector.purpose != Purpose::Quarantine);
            place.map_or(Moment::MIN, |at| (at - selector.access.field.formats.disorder()).min(selector.range.to))
        };
        let mut replies = scan.read_ahead(selector.mongo.clone());
        while let Some(reply) = replies.try_next().await? {
            let (bytes, documents) = (reply.bytes(), reply.documents()?);
            let mut groups = selector.select(&bytes, &documents);
            while let Some(group) = groups.try_next().await? {
                for selected in group {
                    if self.accept(&selector, position(selected.dates), selected).await?.is_break() {
                        return Ok(self.passed_over);
                    }
                }
                if self.stop.is_cancelled() {
                    return Ok(self.passed_over);
                }
            }
            // A long run of documents that are passed over closes no chunk.
            if !self.chunker.has_records() && self.is_spent() {
                return Ok(self.finish(None).await);
            }
        }
        Ok(self.finish(Some(selector.range.to)).await)
    }

    async fn accept(
        &mut self,
        selector: &Selector,
        position: Moment,
        selected: Selected,
    ) -> Result<ControlFlow<()>, WorkError> {
        if let Some(stager) = self.seams_from.as_ref().filter(|_| position > self.chunker.position())
            && self.seams.0 != Some(Partition::of(position))
        {
            self.seams = (Some(Partition::of(position)), stager.comparer.seams(Partition::of(position)).await?);
        }
        let size = selected.taken.as_ref().map_or(0, |(record, _)| record.bytes.len());
        let closed = self.chunker.advance(position, size, &self.seams.1);
        if !closed.is_empty() && (!self.chunks.send(closed).await || self.is_spent()) {
            return Ok(ControlFlow::Break(()));
        }
        self.read += selected.weight;
        let Some(taken) = selected.taken else {
            selected.bucket.into_iter().for_each(|id| self.passed_over.add(id));
            return Ok(ControlFlow::Continue(()));
        };
        let closed = match selected.relatives {
            Relatives::Read(children) => {
                self.read += children.iter().map(|one| one.record.bytes.len() as u64).sum::<u64>() / BYTES_PER_DOCUMENT;
                self.chunker.push(taken, children);
                self.chunker.cut_if_overfull()
            }
            Relatives::Oversized { head, volumes } => {
                self.read += volumes.iter().map(|volume| volume.bytes / BYTES_PER_DOCUMENT).sum::<u64>();
                if self.send_children(selector, &head, taken.0.time).await? {
                    self.chunker.push(taken, Vec::new());
                }
                self.chunker.cut(self.chunker.position())
            }
        };
        let goes_on = closed.is_empty() || self.chunks.send(closed).await && !self.is_spent();
        Ok(if goes_on && !self.stop.is_cancelled() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    async fn send_children(&self, selector: &Selector, head: &RawDocument, time: Moment) -> Result<bool, WorkError> {
        let Some(families) = &selector.families else { return Ok(false) };
        self.chunks.send_below(&selector.mongo, families, (head, time), self.chunker.for_children(), &self.stop).await
    }

    async fn finish(mut self, through: Option<Moment>) -> KeptBuckets {
        let last = self.chunker.cut(through.unwrap_or(self.chunker.position()));
        self.chunks.send(last).await;
        self.passed_over
    }

    fn is_spent(&self) -> bool {
        let is_over = self.limits.documents.is_some_and(|most| self.read >= most)
            || self.limits.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        is_over && self.chunker.position() > self.started_at
    }
}
