//! The first stage: from the cursor to chunks.

use std::{ops::ControlFlow, sync::Arc, time::Instant};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    chunker::{Chunk, Chunker},
    eligibility::Purpose,
    source::{GROUP_BYTES, Selected, Selector},
};
use crate::{
    archive::{Partition, Stager},
    model::{Dates, Moment},
    retention::base::{KeptBuckets, TURN, WorkError},
};

/// So that the server unpacks one group of buckets while we hash another.
const GROUPS_AT_ONCE: usize = 2;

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

pub struct Reader {
    chunks: mpsc::Sender<Chunk>,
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
        chunks: mpsc::Sender<Chunk>,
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
            _ => selector.mongo.scan(&selector.access, selector.scanned(), &selector.query).await?,
        };
        selector.require_same_collection().await?;
        let is_in_index_order = selector.access.is_in_index_order();
        // Only a document whose place in the cursor's order is certain may move the checkpoint.
        let position = |dates: Option<Dates>| {
            let is_placed = |dates: &Dates| {
                selector.purpose != Purpose::Quarantine
                    && dates.latest < Moment::MAX
                    && (dates.is_single || is_in_index_order)
            };
            dates.filter(is_placed).map_or(Moment::MIN, |dates| {
                (dates.earliest - selector.access.field.format.disorder()).min(selector.range.to)
            })
        };
        let mut replies = scan.read_ahead(selector.mongo.clone());
        while let Some(reply) = replies.try_next().await? {
            let (bytes, documents) = (reply.bytes(), reply.documents()?);
            let selecting: Vec<_> =
                selector.groups(&documents).into_iter().map(|group| selector.select(&bytes, group)).collect();
            let is_huge = documents.iter().any(|one| selector.access.source.unpacked_bytes(one) > GROUP_BYTES);
            let at_once = if is_huge || selector.mongo.pace_ratio() < 1.0 { 1 } else { GROUPS_AT_ONCE };
            let mut groups = stream::iter(selecting).buffered(at_once);
            while let Some(group) = groups.next().await {
                for selected in group? {
                    if self.accept(position(selected.dates), selected).await?.is_break() {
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

    async fn accept(&mut self, position: Moment, selected: Selected) -> Result<ControlFlow<()>, WorkError> {
        if let Some(stager) = self.seams_from.as_ref().filter(|_| position > self.chunker.position())
            && self.seams.0 != Some(Partition::of(position))
        {
            self.seams = (Some(Partition::of(position)), stager.comparer.seams(Partition::of(position)).await?);
        }
        let size = selected.taken.as_ref().map_or(0, |(record, _)| record.bytes.len());
        let closed = self.chunker.advance(position, size, &self.seams.1);
        if !closed.is_empty() && (!self.send(closed).await || self.is_spent()) {
            return Ok(ControlFlow::Break(()));
        }
        self.read += selected.weight;
        match selected.taken {
            Some(taken) => self.chunker.push(taken),
            None => selected.bucket.into_iter().for_each(|id| self.passed_over.add(id)),
        }
        let closed = self.chunker.cut_if_overfull();
        let goes_on = closed.is_empty() || self.send(closed).await && !self.is_spent();
        Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    async fn finish(mut self, through: Option<Moment>) -> KeptBuckets {
        let last = self.chunker.cut(through.unwrap_or(self.chunker.position()));
        self.send(last).await;
        self.passed_over
    }

    fn is_spent(&self) -> bool {
        let is_over = self.limits.documents.is_some_and(|most| self.read >= most)
            || self.limits.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        is_over && self.chunker.position() > self.started_at
    }

    /// False once nobody is listening. It returns when the last has been taken up, so that no further chunk fills
    /// memory while the later stages are busy.
    async fn send(&self, mut closed: Vec<Chunk>) -> bool {
        let (taken_up, wait) = oneshot::channel();
        if let Some(last) = closed.last_mut() {
            last.taken_up = Some(taken_up);
        }
        for chunk in closed {
            if self.chunks.send(chunk).await.is_err() {
                return false;
            }
        }
        let _ = wait.await;
        !self.chunks.is_closed()
    }
}
