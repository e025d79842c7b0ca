//! The way of children whose parent has gone without them: each heads what is left of its family.

use std::{collections::HashSet, sync::Arc, time::Instant};

use bson::{Bson, RawDocument, RawDocumentBuf};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use super::{
    chunker::Chunker,
    pass::{Mode, Pipeline, Stages},
    report::PassReport,
    select::ChunkSender,
    source::{FamilySelector, Relatives, Selected},
};
use crate::{
    archive::Check,
    model::{Moment, TimeRange},
    mongo::{
        Mongo, MongoError,
        delete::Target,
        read::family::{Family, Piece, Pieces},
    },
    retention::base::{KeptBuckets, TURN, WorkError},
};

/// The keys of parents that have gone, along one link of a family.
#[derive(Clone)]
pub struct LostParents {
    pub family: Arc<Family>,
    pub link: usize,
    /// Each with the time of its family.
    pub keys: Vec<(Moment, Bson)>,
}

pub enum Orphans {
    Deletable,
    /// The positions of the keys that have some, all of which are kept for now.
    Kept(HashSet<usize>),
}

impl LostParents {
    pub fn member(&self) -> usize {
        self.family.links[self.link].child
    }

    pub fn times(&self) -> TimeRange {
        TimeRange::spanning(self.keys.iter().map(|(time, _)| *time)).unwrap_or(TimeRange::before(Moment::MIN))
    }

    fn orphans(&self, mongo: &Mongo) -> Pieces {
        mongo.orphans(&self.family, self.link, self.keys.iter().map(|(_, key)| key.clone()).collect())
    }

    /// Each orphan of `piece`, before its own children are known.
    fn heads<'a>(&self, selector: &FamilySelector, piece: &'a Piece) -> Vec<(&'a RawDocument, Selected)> {
        let select = |(document, parents): &'a (RawDocumentBuf, Vec<usize>)| {
            let time = parents.iter().map(|parent| self.keys[*parent].0).max().unwrap_or(Moment::MIN);
            let record = selector.record(piece.member, document.clone(), time).record;
            let target = Target::new(document, time, record.content, 1);
            let target = target.map(|target| target.placed(document, &self.family.members[piece.member].shard_key));
            (document.as_ref(), Selected::document(None, Some((record, target))))
        };
        piece.documents.iter().map(select).collect()
    }

    async fn read(
        self,
        mongo: Mongo,
        selector: FamilySelector,
        mut chunker: Chunker,
        chunks: ChunkSender,
        stop: CancellationToken,
    ) -> Result<KeptBuckets, WorkError> {
        let (mut pieces, deadline) = (self.orphans(&mongo), Instant::now() + TURN);
        while let Some(piece) = pieces.next().await? {
            let mut families = std::pin::pin!(selector.with_children(&mongo, self.heads(&selector, &piece).into()));
            while let Some(few) = families.try_next().await? {
                for Selected { taken, relatives, .. } in few {
                    let Some(taken) = taken else { continue };
                    let closed = match relatives {
                        Relatives::Read(children) => {
                            chunker.push(taken, children);
                            chunker.advance(Moment::MIN, 0, &[])
                        }
                        Relatives::Oversized { head, .. } => {
                            let (head, ahead) = ((head.as_ref(), taken.0.time), chunker.for_children());
                            if chunks.send_below(&mongo, &selector, head, ahead, &stop).await? {
                                chunker.push(taken, Vec::new());
                            }
                            chunker.cut(Moment::MIN)
                        }
                    };
                    if !closed.is_empty() && (!chunks.send(closed).await || Instant::now() >= deadline) {
                        return Ok(KeptBuckets::default());
                    }
                }
            }
        }
        chunks.send(chunker.cut(Moment::MAX)).await;
        Ok(KeptBuckets::default())
    }
}

impl Pipeline<'_> {
    /// It only reads.
    pub async fn find_orphans(&self, lost: &LostParents) -> Result<Orphans, MongoError> {
        let selector = FamilySelector::new(lost.family.clone(), lost.member(), &self.scheme, true);
        let (mut pieces, mut kept) = (lost.orphans(self.mongo()), HashSet::new());
        while let Some(piece) = pieces.next().await? {
            let mut families =
                std::pin::pin!(selector.with_children(self.mongo(), lost.heads(&selector, &piece).into()));
            while let Some(few) = families.try_next().await? {
                if few.iter().any(|one| one.taken.is_some()) {
                    return Ok(Orphans::Deletable);
                }
            }
            kept.extend(piece.documents.iter().flat_map(|(_, parents)| parents));
        }
        Ok(Orphans::Kept(kept))
    }

    /// Archives them and, in that mode, deletes them, for one turn at most.
    pub async fn run_orphans(&self, lost: LostParents, mode: Mode) -> PassReport {
        let (head, mongo, stop) = (lost.member(), self.mongo().clone(), self.lease_guard.stop.clone());
        let pacer = if let Mode::Delete(_, pacer) = &mode { Some(pacer) } else { None };
        let selector = FamilySelector::new(lost.family.clone(), head, &self.scheme, pacer.is_some());
        let chunker = Chunker::new(self.policy.batch_size, pacer.and_then(|pacer| pacer.chunk_size()), Moment::MIN);
        let stages = Stages::start(self, head, Check::ReadBack, TimeRange::before(lost.times().to), mode);
        stages.run(move |chunks| lost.read(mongo, selector, chunker, chunks, stop)).await
    }
}
