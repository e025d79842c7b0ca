//! Reads whole families into memory.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use itertools::Itertools;

use super::{
    children::{ChildCursor, FamilyReader, key_of},
    keepers::{Keeper, id_key, is_complete, keys_along, promised},
    layout::{Family, FamilyLink, Volume},
};
use crate::{
    model::{Namespace, all_of, equality_key, values_at},
    mongo::{
        connect::{Mongo, MongoError, within},
        read::references::keys_of,
    },
    policy::Reference,
};

const GATHER_LIMIT: Duration = Duration::from_secs(600);

/// A document, with the positions of the heads of the families that it belongs to.
pub struct Relative {
    pub document: RawDocumentBuf,
    pub heads: Vec<usize>,
}

pub struct Gathered {
    /// For each member, the heads included.
    pub relatives: Vec<Vec<Relative>>,
    /// For each head.
    pub keepers: Vec<Option<Keeper>>,
    /// The weight of all but the heads.
    pub bytes: usize,
    /// Of each relative, by its member and its `_id` and shard key.
    positions: HashMap<(usize, Vec<u8>), usize>,
}

impl Gathered {
    fn documents(&self, member: usize) -> Vec<&RawDocument> {
        self.relatives[member].iter().map(|one| one.document.as_ref()).collect()
    }

    fn keep(&mut self, member: usize, positions: impl IntoIterator<Item = usize>, keeper: &Keeper) {
        for head in positions.into_iter().flat_map(|position| &self.relatives[member][position].heads) {
            self.keepers[*head].get_or_insert_with(|| keeper.clone());
        }
    }

    fn add(&mut self, link: &FamilyLink, shard_key: &[String], document: RawDocumentBuf, parents: &[usize]) {
        let mut place = id_key(&document);
        for path in shard_key {
            place.push(0);
            values_at(&document, path, &mut |value| place.extend(equality_key(value)));
        }
        let heads =
            parents.iter().flat_map(|parent| &self.relatives[link.parent][*parent].heads).copied().collect_vec();
        let relatives = &mut self.relatives[link.child];
        let position = *self.positions.entry((link.child, place)).or_insert_with(|| {
            self.bytes += Volume::of(&document).weight();
            relatives.push(Relative { document, heads: Vec::new() });
            relatives.len() - 1
        });
        let known = &mut relatives[position].heads;
        known.extend(heads);
        known.sort_unstable();
        known.dedup();
    }
}

impl FamilyReader<'_> {
    /// `heads` are documents of the member `head`. `None` if all that is below them takes more than `most_bytes`.
    pub async fn gather(
        &mut self,
        head: usize,
        heads: Vec<RawDocumentBuf>,
        most_bytes: usize,
    ) -> Result<Option<Gathered>, MongoError> {
        let (family, keepers) = (self.family, vec![None; heads.len()]);
        let mut relatives: Vec<Vec<Relative>> = family.members.iter().map(|_| Vec::new()).collect();
        relatives[head]
            .extend(heads.into_iter().enumerate().map(|(at, document)| Relative { document, heads: vec![at] }));
        let (mut gathered, below) =
            (Gathered { relatives, keepers, bytes: 0, positions: HashMap::new() }, family.below(head));
        for member in [head].into_iter().chain(below.iter().copied()) {
            // The holds on the policy's own collection are in its query.
            if member > 0 {
                let held = self.held(member, &gathered.documents(member)).await?;
                gathered.keep(member, held, &Keeper::Held(family.members[member].namespace.clone()));
            }
            for link in family.links_from(member) {
                if !self.follow(link, &mut gathered, most_bytes).await? {
                    return Ok(None);
                }
            }
        }
        self.mongo.require_members(family, &below).await?;
        Ok(Some(gathered))
    }

    /// False if they do not fit.
    async fn follow(
        &mut self,
        link: &FamilyLink,
        gathered: &mut Gathered,
        most_bytes: usize,
    ) -> Result<bool, MongoError> {
        let (parents, is_to_chunks) = (gathered.documents(link.parent), link.link.leads_to_chunks());
        let files = parents.iter().filter(|_| is_to_chunks).filter_map(|file| promised(file));
        if files.fold(gathered.bytes as u64, |sum, file| sum.saturating_add(file.bytes)) > most_bytes as u64 {
            return Ok(false);
        }
        let ((keys, unreadable), mut counts) = (keys_along(link, &parents), vec![0; parents.len()]);
        let uploading = self.uploading(link, &keys).await?;
        gathered.keep(link.parent, uploading, &Keeper::Incomplete(link.link.child.clone()));
        let mut children =
            ChildCursor::new(link, keys).sized_for(gathered.documents(link.parent).into_iter().map(promised));
        while let Some((child, parents)) = children.next(self).await? {
            self.mongo.make_way(gathered.relatives[link.child].len());
            parents.iter().for_each(|parent| counts[*parent] += 1);
            gathered.add(link, &self.family.members[link.child].shard_key, child, &parents);
            if gathered.bytes > most_bytes {
                return Ok(false);
            }
        }
        let unclear = Keeper::UnclearKey(link.link.parent.clone(), link.link.key.clone());
        gathered.keep(link.parent, unreadable.into_iter().chain(children.unclear), &unclear);
        let files = gathered.documents(link.parent).into_iter().zip(counts).filter(|_| is_to_chunks);
        let incomplete = files.positions(|(file, chunks)| !is_complete(file, chunks)).collect_vec();
        gathered.keep(link.parent, incomplete, &Keeper::Incomplete(link.link.parent.clone()));
        Ok(true)
    }
}

impl Mongo {
    /// With majority reads, so that nothing is archived that a rollback could take back.
    pub async fn gather(
        &self,
        family: &Arc<Family>,
        head: usize,
        heads: &[&RawDocument],
        most_bytes: usize,
    ) -> Result<Option<Gathered>, MongoError> {
        let (mongo, family, heads) =
            (self.clone(), family.clone(), heads.iter().map(|one| (*one).to_owned()).collect());
        let gathering = async move {
            let (session, concern) = (&mut mongo.client.start_session().await?, Some(doc! { "level": "majority" }));
            let mut reader = FamilyReader { mongo: &mongo, family: &family, session, concern, limit: GATHER_LIMIT };
            reader.gather(head, heads, most_bytes).await
        };
        within(GATHER_LIMIT, gathering).await
    }

    /// For each of a member's `documents`, whether it has a parent anywhere. `among` gives the query for those that count.
    pub(in crate::mongo) async fn have_parents(
        &self,
        family: &Family,
        member: usize,
        documents: &[&RawDocument],
        among: &HashMap<&Namespace, Document>,
    ) -> Result<Vec<bool>, MongoError> {
        let (namespace, mut found) = (&family.members[member].namespace, vec![false; documents.len()]);
        for link in family.all_links.up_from(namespace).filter(|_| !documents.is_empty()) {
            let among = among.get(&link.parent).cloned().unwrap_or_default();
            match link.leads_to_chunks() {
                true => self.mark_listed(&link.parent, among, documents, &mut found).await?,
                false => {
                    self.mark_referenced(namespace, &Reference::from_parent(link), &among, documents, &mut found)
                        .await?
                }
            }
        }
        Ok(found)
    }

    /// A chunk has its file's `_id` as it is, and another spelling is another file.
    async fn mark_listed(
        &self,
        files: &Namespace,
        among: Document,
        chunks: &[&RawDocument],
        found: &mut [bool],
    ) -> Result<(), MongoError> {
        let ids = chunks.iter().map(|chunk| keys_of(chunk, "files_id").and_then(|mut ids| ids.pop())).collect_vec();
        let filter = all_of([doc! { "_id": { "$in": ids.iter().flatten().dedup().collect_vec() } }, among]);
        let listed = self.find(files, doc! { "filter": filter, "projection": { "_id": 1 } }, GATHER_LIMIT).await?;
        let listed: HashSet<Vec<u8>> = listed.iter().map(|file| id_key(file)).collect();
        for (found, id) in found.iter_mut().zip(&ids) {
            *found |= id.as_ref().and_then(key_of).is_none_or(|id| listed.contains(&id));
        }
        Ok(())
    }
}
