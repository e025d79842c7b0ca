//! Reads children piece by piece, however many there are.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bson::{Bson, RawDocument, RawDocumentBuf, doc};
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::mpsc;

use super::{
    children::{Child, ChildCursor, FamilyReader},
    keepers::{Keeper, is_complete, keys_along, promised},
    layout::{Family, Volume},
};
use crate::{
    model::Link,
    mongo::{
        connect::{Mongo, MongoError},
        read::references::{keys_of, spellings},
    },
};

const PIECE_BYTES: usize = 1 << 20;
const PIECE_DOCUMENTS: usize = 2000;
const CURSOR_LIMIT: Duration = Duration::from_secs(3600);
const PIECE_LIMIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Piece {
    pub member: usize,
    /// Each with the positions of its parents, among the keys that were asked for.
    pub documents: Vec<Child>,
    keeper: Option<Keeper>,
}

/// It stops reading when it is dropped.
pub struct Pieces(mpsc::Receiver<Result<Option<Piece>, MongoError>>);

impl Pieces {
    pub async fn next(&mut self) -> Result<Option<Piece>, MongoError> {
        // Only an explicit end is one: a task that died must not make a family look finished.
        let next = tokio::time::timeout(PIECE_LIMIT, self.0.recv()).await;
        next.map_err(|_| MongoError::Deadline(PIECE_LIMIT))?.unwrap_or(Err(MongoError::stopped()))
    }
}

struct Walk<'a> {
    reader: FamilyReader<'a>,
    pieces: &'a mpsc::Sender<Result<Option<Piece>, MongoError>>,
}

impl Piece {
    fn borrowed(&self) -> Vec<&RawDocument> {
        self.documents.iter().map(|(document, _)| document.as_ref()).collect()
    }
}

impl Walk<'_> {
    async fn send(&self, piece: Piece) -> Result<(), MongoError> {
        self.pieces.send(Ok(Some(piece))).await.map_err(|_| MongoError::stopped())
    }

    async fn next_piece(&mut self, children: &mut ChildCursor<'_>) -> Result<Option<Piece>, MongoError> {
        let (mut piece, mut bytes) = (Piece { member: children.link.child, ..Piece::default() }, 0);
        let _step = self.reader.mongo.step().await;
        while bytes < PIECE_BYTES
            && piece.documents.len() < PIECE_DOCUMENTS
            && let Some(child) = children.next(&mut self.reader).await?
        {
            bytes += child.0.as_bytes().len();
            piece.documents.push(child);
        }
        self.reader.mongo.require_members(self.reader.family, &[piece.member]).await?;
        Ok(Some(piece).filter(|piece| !piece.documents.is_empty()))
    }

    /// Gives `piece` and all below it. A survey gives what keeps them too, and counts chunks in place of reading them.
    async fn descend(&mut self, top: Piece, is_survey: bool) -> Result<(), MongoError> {
        let (family, mut next, mut stack) = (self.reader.family, Some(top), Vec::<ChildCursor<'_>>::new());
        loop {
            if let Some(mut piece) = next.take() {
                piece.keeper = if is_survey { self.keeper(&piece).await? } else { None };
                let links = family.links_from(piece.member).filter(|link| !is_survey || !link.link.leads_to_chunks());
                let parents = piece.borrowed();
                stack.extend(links.map(|link| {
                    ChildCursor::new(link, keys_along(link, &parents).0)
                        .sized_for(parents.iter().map(|file| promised(file)))
                }));
                self.send(piece).await?;
            }
            let Some(children) = stack.last_mut() else { return Ok(()) };
            next = self.next_piece(children).await?;
            if let Some(ended) = stack.pop_if(|_| next.is_none()).filter(|ended| !ended.unclear.is_empty()) {
                let keeper = Some(Keeper::UnclearKey(ended.link.link.parent.clone(), ended.link.link.key.clone()));
                self.send(Piece { keeper, ..Piece::default() }).await?;
            }
        }
    }

    async fn keeper(&mut self, piece: &Piece) -> Result<Option<Keeper>, MongoError> {
        let (family, documents) = (self.reader.family, piece.borrowed());
        let own = &family.members[piece.member].namespace;
        if piece.member > 0 && !self.reader.held(piece.member, &documents).await?.is_empty() {
            return Ok(Some(Keeper::Held(own.clone())));
        }
        for link in family.links_from(piece.member) {
            let (keys, unreadable) = keys_along(link, &documents);
            if !unreadable.is_empty() {
                return Ok(Some(Keeper::UnclearKey(own.clone(), link.link.key.clone())));
            }
            if !self.reader.uploading(link, &keys).await?.is_empty() {
                return Ok(Some(Keeper::Incomplete(link.link.child.clone())));
            }
        }
        let Some(chunks) = family.chunks_of(piece.member).map(|link| &family.members[link.child]) else {
            return Ok(None);
        };
        for file in documents {
            let (mongo, _step) = (self.reader.mongo, self.reader.mongo.step().await);
            let its_own = doc! { "files_id": { "$in": keys_of(file, "_id").unwrap_or_default() } };
            if !is_complete(file, mongo.count(&chunks.namespace, its_own.clone(), u64::MAX, PIECE_LIMIT).await?) {
                return Ok(Some(Keeper::Incomplete(own.clone())));
            }
            let held = doc! { "$and": [its_own, { "$or": &chunks.held }] };
            if !chunks.held.is_empty() && mongo.has_match(&chunks.namespace, held, PIECE_LIMIT).await? {
                return Ok(Some(Keeper::Held(chunks.namespace.clone())));
            }
        }
        Ok(None)
    }

    async fn orphans(&mut self, link: usize, keys: Vec<Bson>) -> Result<(), MongoError> {
        let (mongo, family) = (self.reader.mongo, self.reader.family);
        // A late child may be the first to spell its key in another way.
        let mut link = family.links[link].clone();
        link.traits.only_type = None;
        let mut children = ChildCursor::new(&link, keys.into_iter().enumerate().collect());
        while let Some(mut piece) = self.next_piece(&mut children).await? {
            let has_parent = mongo.have_parents(family, piece.member, &piece.borrowed(), &HashMap::new()).await?;
            let mut has_parent = has_parent.into_iter();
            piece.documents.retain(|_| has_parent.next() == Some(false));
            if !piece.documents.is_empty() {
                self.send(piece).await?;
            }
        }
        Ok(())
    }
}

impl Mongo {
    /// With majority reads, so that nothing is archived that a rollback could take back.
    fn walk_with<W>(&self, family: &Arc<Family>, work: W) -> Pieces
    where
        W: for<'a> FnOnce(&'a mut Walk<'_>) -> BoxFuture<'a, Result<(), MongoError>> + Send + 'static,
    {
        let (mongo, family, (pieces, received)) = (self.clone(), family.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let walking = async {
                let (session, concern) = (&mut mongo.client.start_session().await?, Some(doc! { "level": "majority" }));
                let reader = FamilyReader { mongo: &mongo, family: &family, session, concern, limit: CURSOR_LIMIT };
                work(&mut Walk { reader, pieces: &pieces }).await
            };
            pieces.send(walking.await.map(|()| None)).await.is_ok()
        });
        Pieces(received)
    }

    fn walk_down(&self, family: &Arc<Family>, member: usize, head: &RawDocument, is_survey: bool) -> Pieces {
        let top = Piece { member, documents: vec![(head.to_owned(), Vec::new())], keeper: None };
        self.walk_with(family, move |walk| walk.descend(top, is_survey).boxed())
    }

    /// `head`, which is a document of `member`, and all below it.
    pub fn walk(&self, family: &Arc<Family>, member: usize, head: &RawDocument) -> Pieces {
        self.walk_down(family, member, head, false)
    }

    /// What each member has of that family, `head` included, as far as to the first thing that keeps it.
    pub async fn measure(
        &self,
        family: &Arc<Family>,
        member: usize,
        head: &RawDocument,
    ) -> Result<(Vec<Volume>, Option<Keeper>), MongoError> {
        self.survey(family, member, head, true).await
    }

    async fn survey(
        &self,
        family: &Arc<Family>,
        member: usize,
        head: &RawDocument,
        ends_at_keeper: bool,
    ) -> Result<(Vec<Volume>, Option<Keeper>), MongoError> {
        let (mut pieces, mut volumes) =
            (self.walk_down(family, member, head, true), vec![Volume::default(); family.members.len()]);
        while let Some(Piece { member, documents, keeper }) = pieces.next().await? {
            for (document, _) in documents {
                volumes[member] += Volume::of(&document);
                if let Some(chunks) = family.chunks_of(member) {
                    volumes[chunks.child] += promised(&document).unwrap_or_default();
                }
            }
            if ends_at_keeper && keeper.is_some() {
                return Ok((volumes, keeper));
            }
        }
        Ok((volumes, None))
    }

    /// The same for all of it, whatever keeps it.
    pub async fn volumes(
        &self,
        family: &Arc<Family>,
        member: usize,
        head: &RawDocument,
    ) -> Result<Vec<Volume>, MongoError> {
        Ok(self.survey(family, member, head, false).await?.0)
    }

    /// The children of `keys` along one of the family's links that have no parent left.
    pub fn orphans(&self, family: &Arc<Family>, link: usize, keys: Vec<Bson>) -> Pieces {
        self.walk_with(family, move |walk| walk.orphans(link, keys).boxed())
    }

    /// Up to `most` documents that `child` belongs to along `link`.
    pub async fn parents_along(
        &self,
        link: &Link,
        child: &RawDocument,
        most: u32,
        limit: Duration,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let keys = keys_of(child, &link.field).unwrap_or_default();
        let values: Vec<Bson> = keys.iter().flat_map(spellings).collect();
        self.first_matches(&link.parent, doc! { &link.key: { "$in": values } }, doc! {}, most, limit).await
    }
}
