//! The part of `subject erase` that takes copies out of the archives.

use bson::doc;
use itertools::Itertools;

use super::{
    eraser::SubjectEraser,
    live::LiveFamilies,
    request::{SubjectPlace, matcher_of},
};
use crate::{
    archive::HoldMatcher,
    model::Namespace,
    mongo::control::SubjectReceipt,
    retention::{
        base::{Refusal, WorkError},
        purge::{EraseOutcome, EraseRequest, QueryTrust},
    },
};

/// Stands for the holds on a live document where its archived versions are kept. No hold has an empty name.
const HELD_LIVE: &str = "";
const IDS_NAMED: usize = 20;

impl SubjectEraser<'_> {
    pub async fn erase_archived(&mut self, place: &SubjectPlace, trust: QueryTrust) -> Result<(), WorkError> {
        let (config, collection) = (self.request.config, &place.namespace);
        let (archives, subject, tick) = (&config.distinct_archives(), &place.matcher, self.tick);
        let is_held = self.held.contains_key(collection);
        let ids = self.held.get(collection).filter(|ids| !ids.is_empty());
        let ids = ids.map(|ids| matcher_of(doc! { "_id": { "$in": ids } })).transpose()?;
        let held_live = ids.map(|ids| HoldMatcher::new(HELD_LIVE, ids, None));
        let (mongo, held_live, leads) = (self.mongo, held_live.as_ref(), self.leads.remove(collection));
        let leads = leads.as_deref().unwrap_or_default();
        let request = EraseRequest { mongo, config, collection, archives, subject, held_live, leads, trust, tick };
        let shown = collection.escaped();
        let erased = match (self.erase_orphans(place, &request).await, self.operator) {
            (Err(error), _) => Err(error),
            (Ok(_), None) => request.preview().await,
            // What is still live is held.
            (Ok(true), Some(operator)) => operator.erase(&request, is_held).await,
            (Ok(false), Some(_)) => {
                self.open.insert(format!("the archived copies of {shown} stay, since they have live children"));
                return self.save().await;
            }
        };
        match erased {
            Ok(erased) => erased.into_iter().for_each(|erased| self.note(collection, &erased)),
            Err(
                error @ (WorkError::Archive(_) | WorkError::Refused(Refusal::StillLive(_) | Refusal::UnknownHolds(_))),
            ) => {
                self.open.insert(format!("the archived copies of {shown} are not erased"));
                self.advice.push(format!("{shown}: {error}"));
            }
            Err(error) => return Err(error),
        }
        self.save().await
    }

    /// Children that came after their parent was archived. Only its copies lead to them, so they go first. False if
    /// some are left.
    async fn erase_orphans(&mut self, place: &SubjectPlace, request: &EraseRequest<'_>) -> Result<bool, WorkError> {
        if place.links.down_from(&place.namespace).next().is_none() {
            return Ok(true);
        }
        let gone = |receipt: &SubjectReceipt| receipt.collections.iter().map(|count| count.live).sum::<u64>();
        let families = LiveFamilies { mongo: self.mongo, links: &place.links };
        loop {
            let (mut children, before) = (request.preview().await?.unwrap_or_default().children, gone(&self.receipt));
            children.retain(|child| child.live > 0);
            for child in &children {
                let ids = families.with_one_parent(&child.collection, &child.orphans).await?;
                if !ids.is_empty() {
                    self.erase_live(&place.of_members(&child.collection, &ids)?).await?;
                }
            }
            if self.operator.is_none() {
                return Ok(true);
            }
            if gone(&self.receipt) == before {
                self.advice.extend(children.iter().map(|child| {
                    let ids = child.orphans.iter().take(IDS_NAMED).map(|(_, id)| id).join(", ");
                    format!("{} live children in {} are held or may have another parent; delete them, or take this person's out of their references, and run it again: _id {ids}", child.live, child.collection.escaped())
                }));
                return Ok(children.is_empty());
            }
        }
    }

    fn note(&mut self, collection: &Namespace, erased: &EraseOutcome) {
        self.receipt.count_in(collection).archived += erased.documents;
        self.open.extend(erased.remains().iter().map(|rest| format!("{}: {rest}", collection.escaped())));
        self.advice.extend(erased.problems.iter().map(ToString::to_string));
        self.advice.extend(erased.left.iter().map(|left| format!("`{}`: {}", left.archive, left.problem)));
        let advise = |name: &String| match name.as_str() {
            HELD_LIVE => format!("release the holds on {} once they have ended", collection.escaped()),
            name => format!("release the hold {name:?} once it has ended"),
        };
        self.advice.extend(erased.holds.iter().map(advise));
        for child in &erased.children {
            self.receipt.count_in(&child.collection).archived += child.documents;
            let shown = child.collection.escaped();
            let shared = format!("{} archived copies in {shown} stay, since other parents have them too", child.shared);
            self.receipt.remains.extend((child.shared > 0).then_some(shared));
            let is_left = child.live > 0 && self.operator.is_some();
            self.open.extend(is_left.then(|| {
                format!("{} children in {shown} are live without their parent; delete them there", child.live)
            }));
        }
    }
}
