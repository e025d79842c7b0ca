//! What a delete does for the children of its documents.
//!
//! A head goes only if all that is below it now was verified. In a transaction its children go with it, except those
//! that another parent keeps. Either way its keys are put on record first, so that no child is left behind for good.

use std::collections::{HashMap, HashSet};

use bson::{Bson, Document, RawArrayBuf, RawDocument, RawDocumentBuf, cstr, doc, rawdoc};
use itertools::Itertools;
use mongodb::ClientSession;

use super::{
    reread::{Current, id_of, on_its_shard, with_ids},
    spec::{DeleteError, FamilySpec},
    unit::Unit,
    worker::{Worker, raw},
};
use crate::{
    archive::Digest,
    model::{Moment, equality_key, values_at},
    mongo::{
        catalog::Stored,
        connect::{MongoError, latest},
        control::{INTENTS, Intent, STEP_LIMIT, majority},
        read::{
            family::{Family, FamilyLink, FamilyReader, Member},
            keys_of,
        },
    },
};

/// Beyond what the unit had when it was archived.
const ROOM_TO_GROW: usize = 1 << 20;

/// What goes of each member, the heads included, each with the time of its family. Empty without a family.
#[derive(Default)]
pub(super) struct Going(Vec<Vec<(RawDocumentBuf, Moment)>>);

impl Going {
    fn documents(&self, member: usize) -> Vec<&RawDocument> {
        self.0[member].iter().map(|(document, _)| document.as_ref()).collect()
    }

    /// For each document of the member, whether it names only `_id`s that go, which no other parent can have.
    fn have_no_other_parent(&self, family: &Family, member: usize) -> Vec<bool> {
        let is_only = family.all_links.up_from(&family.members[member].namespace).count() == 1;
        let is_unique = |link: &&FamilyLink| {
            link.link.key == "_id"
                && link.traits.collations.is_empty()
                && family.members[link.parent].shard_key.is_empty()
        };
        let link = family.links.iter().find(|link| link.child == member).filter(|link| is_only && is_unique(link));
        let Some(link) = link else { return vec![false; self.0[member].len()] };
        let ids: HashSet<Vec<u8>> = self.0[link.parent].iter().map(|(parent, _)| equality_key(id_of(parent))).collect();
        let is_theirs = |(child, _): &(RawDocumentBuf, Moment)| {
            let mut has_other = false;
            values_at(child, &link.link.field, &mut |key| has_other |= !ids.contains(&equality_key(key))) && !has_other
        };
        self.0[member].iter().map(is_theirs).collect()
    }
}

/// Matches just these documents of the member.
fn exactly(member: &Member, documents: &[&RawDocument]) -> Result<RawDocumentBuf, MongoError> {
    let ids = with_ids(documents.iter().map(|document| id_of(document)));
    if member.shard_key.is_empty() {
        return Ok(ids);
    }
    let each = documents.iter().map(|document| on_its_shard(document, &member.shard_key));
    Ok(rawdoc! { "$and": [ids, { "$or": each.collect::<Result<RawArrayBuf, _>>()? }] })
}

impl Worker {
    /// Moves the heads that must stay from `unchanged` to `others`.
    pub async fn whole_families(
        &self,
        session: &mut ClientSession,
        unit: &Unit,
        current: &mut Current,
    ) -> Result<Going, DeleteError> {
        let Some(FamilySpec { family, head }) = &self.spec.family else { return Ok(Going::default()) };
        let time_of: HashMap<Vec<u8>, Moment> =
            unit.targets.iter().map(|target| (equality_key(target.id.as_raw_bson_ref()), target.time)).collect();
        let time = |one: &RawDocumentBuf| time_of.get(&equality_key(id_of(one))).copied().unwrap_or(unit.range().from);
        let mut going = Going(vec![Vec::new(); family.members.len()]);
        if unit.is_oversized() {
            going.0[*head] = current.unchanged.iter().map(|one| (one.clone(), time(one))).collect();
            return Ok(going);
        }
        let (mongo, concern) = (&self.control.mongo, (!self.in_transactions()).then(latest));
        let mut reader = FamilyReader { mongo, family, session, concern, limit: STEP_LIMIT };
        let Some(gathered) = reader.gather(*head, current.unchanged.clone(), unit.bytes() + ROOM_TO_GROW).await? else {
            current.others.append(&mut current.unchanged);
            return Ok(going);
        };
        let mut times: Vec<Option<Moment>> = (current.unchanged.iter().zip(&gathered.keepers))
            .map(|(one, keeper)| keeper.is_none().then(|| time(one)))
            .collect();
        for member in family.below(*head) {
            for relative in &gathered.relatives[member] {
                if !unit.children.includes(member, Digest::of(relative.document.as_bytes())) {
                    relative.heads.iter().for_each(|head| times[*head] = None);
                }
            }
        }
        let mut stays = times.iter().map(Option::is_none);
        current.others.extend(current.unchanged.extract_if(.., |_| stays.next().unwrap_or(true)));
        let in_one_go =
            gathered.relatives.into_iter().enumerate().filter(|(at, _)| at == head || self.in_transactions());
        for (member, relatives) in in_one_go {
            let latest = |heads: &[usize]| heads.iter().filter_map(|head| times[*head]).max();
            going.0[member] =
                relatives.into_iter().filter_map(|one| Some((one.document, latest(&one.heads)?))).collect();
        }
        self.spare_shared(&mut going).await?;
        Ok(going)
    }

    /// From the top down, so that a child that stays keeps its own. It looks outside the transaction, to see more.
    async fn spare_shared(&self, going: &mut Going) -> Result<(), DeleteError> {
        let Some(FamilySpec { family, head }) = &self.spec.family else { return Ok(()) };
        let mut staying = HashMap::new();
        for member in *head..family.members.len() {
            if member > *head && !going.0[member].is_empty() {
                let is_theirs = going.have_no_other_parent(family, member);
                let others = going.documents(member).into_iter().zip(&is_theirs).filter(|(_, is_theirs)| !**is_theirs);
                let others = others.map(|(document, _)| document).collect_vec();
                let mut is_shared =
                    self.control.mongo.have_parents(family, member, &others, &staying).await?.into_iter();
                let mut is_theirs = is_theirs.into_iter();
                going.0[member].retain(|_| is_theirs.next() == Some(true) || is_shared.next() == Some(false));
            }
            if !going.0[member].is_empty() && family.links_from(member).next().is_some() {
                let (own, documents) = (&family.members[member], going.documents(member));
                let others = match own.shard_key.is_empty() {
                    true => {
                        rawdoc! { "_id": { "$nin": documents.iter().map(|one| id_of(one)).collect::<RawArrayBuf>() } }
                    }
                    false => rawdoc! { "$nor": [exactly(own, &documents)?] },
                };
                staying.insert(&own.namespace, Document::try_from(others).map_err(MongoError::from)?);
            }
        }
        Ok(())
    }

    /// It must be written before the parents are deleted, or with them.
    pub async fn record_intents(
        &self,
        session: &mut ClientSession,
        unit: &Unit,
        going: &Going,
    ) -> Result<(), DeleteError> {
        let Some(FamilySpec { family, .. }) = &self.spec.family else { return Ok(()) };
        let mut intents = Vec::new();
        // Nothing adds chunks to a file that has gone whole.
        let is_whole = self.in_transactions() && !unit.is_oversized();
        for link in family.links.iter().filter(|link| !is_whole || !link.link.leads_to_chunks()) {
            let keys = |(parent, time): &(RawDocumentBuf, Moment)| {
                keys_of(parent, &link.link.key).unwrap_or_default().into_iter().map(|key| (*time, key)).collect_vec()
            };
            let keys: Vec<(Moment, Bson)> = going.0[link.parent].iter().flat_map(keys).collect();
            if !keys.is_empty() {
                let intent = Intent::new(family, link, &self.spec.policy, keys)?;
                intents.push(bson::serialize_to_document(&intent).map_err(MongoError::from)?);
            }
        }
        if intents.is_empty() {
            return Ok(());
        }
        let mut insert = doc! { "insert": INTENTS, "documents": intents };
        insert.extend((!self.in_transactions()).then(|| ("writeConcern".to_owned(), majority().into())));
        self.write(session, &self.control.database, raw(&insert)?).await.map(drop)
    }

    /// In the transaction that deletes their heads. Returns how many went of each member.
    pub async fn delete_children(
        &self,
        session: &mut ClientSession,
        unit: &Unit,
        going: &Going,
    ) -> Result<Vec<u64>, DeleteError> {
        let Some(FamilySpec { family, head }) = &self.spec.family else { return Ok(Vec::new()) };
        let mut deleted = vec![0; family.members.len()];
        for position in family.below(*head).into_iter().filter(|member| !going.0[*member].is_empty()) {
            let (member, documents) = (&family.members[position], going.documents(position));
            let counts = doc! { "deleted": documents.len() as i64 };
            let receipt = self.receipt_for(&member.namespace, member.uuid, counts, unit.range());
            self.write(session, &self.control.database, raw(&receipt)?).await?;
            let mut statement = rawdoc! { "q": exactly(member, &documents)?, "limit": 0 };
            if member.has_id_index {
                statement.append(cstr!("hint"), rawdoc! { "_id": 1 });
            }
            let mut delete = Stored::documents(&member.namespace).command(cstr!("delete"));
            delete.append(cstr!("deletes"), RawArrayBuf::from_iter([statement]));
            deleted[position] = self.write(session, &member.namespace.database, delete).await?;
            if deleted[position] != documents.len() as u64 {
                return Err(DeleteError::Miscount);
            }
        }
        Ok(deleted)
    }
}
