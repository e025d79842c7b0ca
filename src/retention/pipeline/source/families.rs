//! Documents with children, which are archived and deleted with them.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;
use futures::{Stream, stream};
use itertools::Itertools;

use super::selection::{ChildRecord, Relatives, Selected};
use crate::{
    archive::Scheme,
    model::Moment,
    mongo::{
        Mongo, MongoError,
        read::family::{Family, Gathered, Keeper, Volume},
    },
    retention::base::child_scheme,
};

/// A family with more below its head is streamed.
const MOST_BYTES: usize = 4 << 20;
/// Of the families that are read at once. The application feels larger reads.
const WANTED_BYTES: usize = 1 << 20;
const FIRST_HEADS: usize = 16;
const MOST_HEADS: usize = 2000;

#[derive(Clone)]
pub struct FamilySelector {
    pub family: Arc<Family>,
    /// The member whose documents head the families.
    pub head: usize,
    /// Otherwise a family is taken whatever keeps it.
    pub is_deleting: bool,
    /// That of each member, as a child.
    schemes: Arc<[Scheme]>,
    heads_at_once: Arc<AtomicUsize>,
}

impl FamilySelector {
    pub fn new(family: Arc<Family>, head: usize, root: &Scheme, is_deleting: bool) -> Self {
        let schemes = family.members.iter().map(|member| child_scheme(root, member)).collect();
        Self { family, head, is_deleting, schemes, heads_at_once: Arc::new(FIRST_HEADS.into()) }
    }

    /// `time` is that of its family.
    pub fn record(&self, member: usize, document: RawDocumentBuf, time: Moment) -> ChildRecord {
        let (scheme, bytes) = (&self.schemes[member], Bytes::copy_from_slice(document.as_bytes()));
        let place = scheme.place_of(&document, &scheme.shard_key);
        ChildRecord { member, place, record: scheme.record_at(time, &document, bytes) }
    }

    /// Gives `heads` again, in order and a few at a time, each that is taken with its children.
    pub fn with_children<'a>(
        &'a self,
        mongo: &'a Mongo,
        heads: VecDeque<(&'a RawDocument, Selected)>,
    ) -> impl Stream<Item = Result<Vec<Selected>, MongoError>> + Send + 'a {
        stream::try_unfold(heads, move |mut heads| async move {
            if heads.is_empty() {
                return Ok(None);
            }
            Ok(Some((self.next_few(mongo, &mut heads).await?, heads)))
        })
    }

    async fn next_few(
        &self,
        mongo: &Mongo,
        heads: &mut VecDeque<(&RawDocument, Selected)>,
    ) -> Result<Vec<Selected>, MongoError> {
        loop {
            let most = self.heads_at_once.load(Ordering::Relaxed);
            let taken = heads.iter().positions(|(_, selected)| selected.taken.is_some()).take(most).collect_vec();
            let documents = taken.iter().map(|position| heads[*position].0).collect_vec();
            let Some(last) = taken.last() else { return Ok(heads.drain(..).map(|(_, selected)| selected).collect()) };
            let step = mongo.step().await;
            let gathered = mongo.gather(&self.family, self.head, &documents, MOST_BYTES).await?;
            if gathered.is_none() && taken.len() > 1 {
                self.heads_at_once.store(taken.len().div_ceil(4), Ordering::Relaxed);
                continue;
            }
            let mut few = heads.drain(..=*last).map(|(_, selected)| selected).collect_vec();
            match gathered {
                Some(gathered) => {
                    let fitting = WANTED_BYTES * taken.len() / gathered.bytes.max(1);
                    self.heads_at_once.store(fitting.clamp(1, (4 * most).min(MOST_HEADS)), Ordering::Relaxed);
                    self.attach(mongo, gathered, few.iter_mut().filter(|one| one.taken.is_some()).collect());
                }
                None => {
                    drop(step);
                    let (volumes, keeper) = mongo.measure(&self.family, self.head, documents[0]).await?;
                    few[*last].relatives = Relatives::Oversized { head: documents[0].to_owned(), volumes };
                    self.settle(&mut few[*last], keeper, None);
                }
            }
            return Ok(few);
        }
    }

    fn attach(&self, mongo: &Mongo, gathered: Gathered, mut heads: Vec<&mut Selected>) {
        let times = heads.iter().filter_map(|head| Some(head.taken.as_ref()?.0.time)).collect_vec();
        let mut families: Vec<(Vec<ChildRecord>, Volume)> = heads.iter().map(|_| <_>::default()).collect();
        for (member, relatives) in gathered.relatives.into_iter().enumerate().filter(|(member, _)| *member != self.head)
        {
            for (position, relative) in relatives.into_iter().enumerate() {
                mongo.make_way(position);
                let Some((first, others)) = relative.heads.split_first() else { continue };
                let volume = Volume::of(&relative.document);
                relative.heads.iter().for_each(|head| families[*head].1 += volume);
                let identity = |head: &usize| self.schemes[member].identity_of(&relative.document, times[*head]);
                let identities = others.iter().map(identity).collect_vec();
                let child = self.record(member, relative.document, times[*first]);
                for (head, identity) in others.iter().zip(identities) {
                    let mut shared = child.clone();
                    (shared.record.time, shared.record.identity) = (times[*head], identity);
                    families[*head].0.push(shared);
                }
                families[*first].0.push(child);
            }
        }
        for ((head, (children, volume)), keeper) in heads.iter_mut().zip(families).zip(gathered.keepers) {
            head.relatives = Relatives::Read(children);
            self.settle(head, keeper, Some(volume));
        }
    }

    fn settle(&self, head: &mut Selected, keeper: Option<Keeper>, children: Option<Volume>) {
        let taken = head.taken.take().filter(|_| keeper.is_none() || !self.is_deleting);
        head.taken = taken.map(|(record, target)| (record, target.map(|target| target.heading(children))));
        head.keeper = keeper;
    }
}
