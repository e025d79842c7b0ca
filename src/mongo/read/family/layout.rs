//! The collections of a family as the server has them now.

use bson::{Document, RawDocument, Uuid, doc};
use serde::Serialize;

use crate::{
    model::{Link, Links, Namespace},
    mongo::{
        connect::{Mongo, MongoError},
        read::references::LinkTraits,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Family {
    /// The policy's own collection comes first, and each other after its parents.
    pub members: Vec<Member>,
    pub links: Vec<FamilyLink>,
    /// Every link that leads to a member, from whichever policy.
    pub all_links: Links,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub namespace: Namespace,
    pub uuid: Uuid,
    pub shard_key: Vec<String>,
    pub has_id_index: bool,
    /// The queries of the holds on it.
    pub held: Vec<Document>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FamilyLink {
    /// Positions among the members.
    pub parent: usize,
    pub child: usize,
    pub link: Link,
    pub traits: LinkTraits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Volume {
    pub documents: u64,
    pub bytes: u64,
}

impl Volume {
    /// Its bytes, and what it costs to keep track of each document.
    pub fn weight(self) -> usize {
        self.bytes.saturating_add(self.documents.saturating_mul(200)).try_into().unwrap_or(usize::MAX)
    }

    pub fn of(document: &RawDocument) -> Self {
        Self { documents: 1, bytes: document.as_bytes().len() as u64 }
    }
}

impl std::ops::AddAssign for Volume {
    fn add_assign(&mut self, more: Self) {
        self.documents = self.documents.saturating_add(more.documents);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

impl Member {
    /// Matches what no hold does.
    pub fn unheld(&self) -> Document {
        if self.held.is_empty() {
            doc! {}
        } else {
            doc! { "$nor": &self.held }
        }
    }
}

impl Family {
    /// `held` has the query of each hold, with the collection that it is on.
    pub fn under_holds(&self, held: &[(Namespace, Document)]) -> Self {
        let mut family = self.clone();
        for member in &mut family.members {
            member.held = held.iter().filter(|(on, _)| *on == member.namespace).map(|(_, one)| one.clone()).collect();
        }
        family
    }

    pub fn links_from(&self, parent: usize) -> impl Iterator<Item = &FamilyLink> {
        self.links.iter().filter(move |link| link.parent == parent)
    }

    /// `None` unless the member lists the files of a GridFS bucket.
    pub fn chunks_of(&self, files: usize) -> Option<&FamilyLink> {
        self.links_from(files).find(|link| link.link.leads_to_chunks())
    }

    pub fn below(&self, head: usize) -> Vec<usize> {
        let mut reached = vec![head];
        for member in head + 1..self.members.len() {
            let is_reached = self.links.iter().any(|link| link.child == member && reached.contains(&link.parent));
            reached.extend(is_reached.then_some(member));
        }
        reached.split_off(1)
    }
}

impl Mongo {
    /// Call it after a read of these members, each of which was found by its name.
    pub(in crate::mongo) async fn require_members(&self, family: &Family, members: &[usize]) -> Result<(), MongoError> {
        for Member { namespace, uuid, .. } in members.iter().map(|member| &family.members[*member]) {
            self.require_uuid(namespace, *uuid).await?;
        }
        Ok(())
    }
}
