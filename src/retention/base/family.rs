//! The collections below a policy's own, as the server describes them now.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{collection::CollectionInfo, error::WorkError, refusal::Refusal};
use crate::{
    archive::Scheme,
    model::{Link, Links, Namespace},
    mongo::{
        Mongo,
        catalog::Kind,
        read::family::{Family, FamilyLink, Member},
    },
    policy::Policy,
};

pub struct FamilyInfo {
    pub family: Arc<Family>,
    /// Of each member but the first.
    pub children: Vec<Arc<CollectionInfo>>,
}

/// How the children in `member` are filed, given how the parents at the top are.
pub fn child_scheme(root: &Scheme, member: &Member) -> Scheme {
    let scheme = Scheme::new(member.uuid, root.time_field.clone());
    Scheme { shard_key: member.shard_key.clone(), dated_by_parent: true, ..scheme }
}

impl CollectionInfo {
    fn links(&self, policy: &Policy) -> Links {
        let is_real =
            |link: &Link| self.collection.is_gridfs || link.parent != *self.namespace() || !link.leads_to_chunks();
        policy.links(self.namespace()).0.into_iter().filter(is_real).collect()
    }

    fn as_member(&self) -> Member {
        Member {
            namespace: self.namespace().clone(),
            uuid: self.uuid,
            shard_key: self.shard_key.clone(),
            has_id_index: self.collection.kind != Kind::Clustered,
            held: Vec::new(),
        }
    }

    /// Why it cannot be in a family with these links.
    fn unfit_for(&self, links: &Links) -> Option<&'static str> {
        let (name, is_child) = (self.namespace(), links.up_from(self.namespace()).next().is_some());
        let is_in_bucket = links.down_from(name).any(Link::leads_to_chunks)
            || is_child && links.up_from(name).all(Link::leads_to_chunks);
        match self.collection.kind {
            Kind::TimeSeries => Some("it is a time series, whose measurements cannot be deleted one by one"),
            Kind::Capped => Some("it is capped, and drops documents by itself"),
            _ if self.collection.is_gridfs && !is_in_bucket => {
                Some("it is half of a GridFS bucket; name the bucket with `gridfs`, without .files or .chunks")
            }
            _ if is_child && self.ttls().iter().any(|ttl| !ttl.is_parked()) => {
                Some("its TTL removes documents that are not archived; switch that TTL off, or drop its index")
            }
            _ => None,
        }
    }

    /// `None` if the policy deletes this collection's documents by themselves. Each query has `limit`.
    pub async fn family(
        &self,
        mongo: &Mongo,
        policy: &Policy,
        limit: Duration,
    ) -> Result<Option<FamilyInfo>, WorkError> {
        let links = self.links(policy);
        if links.is_empty() {
            return Ok(None);
        }
        let (names, mut children) = (links.top_down([self.namespace()]), Vec::new());
        for name in &names[1..] {
            children.push(Arc::new(observe_relative(mongo, name).await?));
        }
        let infos = || [self].into_iter().chain(children.iter().map(Arc::as_ref));
        if let Some((info, why)) = infos().find_map(|info| Some((info, info.unfit_for(&links)?))) {
            return Err(Refusal::UnfitRelative(info.namespace().clone(), why).into());
        }
        let written = policy.children.links.iter().chain(policy.children.other_parents.iter());
        let all_links: Links =
            written.filter(|link| names.contains(&link.child)).chain(links.iter()).cloned().collect();
        let others = all_links.iter().map(|link| &link.parent).filter(|parent| !names.contains(parent));
        for other in others.collect::<BTreeSet<_>>() {
            observe_relative(mongo, other).await?;
        }
        for link in all_links.iter() {
            if let Some(flaw) = mongo.unindexed_side(link, limit).await? {
                return Err(Refusal::Reference(flaw).into());
            }
        }
        let mut family = Family { members: infos().map(Self::as_member).collect(), links: Vec::new(), all_links };
        for (parent, name) in names.iter().enumerate() {
            for link in links.down_from(name) {
                let child = names.iter().take_while(|name| **name != link.child).count();
                family.links.push(FamilyLink {
                    parent,
                    child,
                    link: link.clone(),
                    traits: mongo.link_traits(link, limit).await?,
                });
            }
        }
        Ok(Some(FamilyInfo { family: Arc::new(family), children }))
    }
}

async fn observe_relative(mongo: &Mongo, name: &Namespace) -> Result<CollectionInfo, WorkError> {
    match CollectionInfo::observe(mongo, name).await {
        Err(WorkError::Refused(Refusal::View)) => {
            Err(Refusal::UnfitRelative(name.clone(), "it is a view; name the collection that it reads").into())
        }
        observed => Ok(observed?.ok_or_else(|| Refusal::NoRelative(name.clone()))?),
    }
}
