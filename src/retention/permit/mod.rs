//! The one permission to delete. [`decide`] is pure, and alone can make a [`Permit`].

mod blocker;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bson::{Document, doc};

pub use self::blocker::Blocker;
use super::base::Refusal;
use crate::{
    model::{Moment, Namespace, all_of},
    mongo::{
        connect::{Server, Version},
        control::Pause,
        read::groups::GroupRules,
    },
    policy::{ApprovalCheck, Assignment, DaemonSettings, Policy, ReferrerState},
};

/// The layout of buckets is not a public interface of MongoDB.
const NEWEST_TESTED: Version = Version(8, 3);

/// All that decides whether one policy may delete from one collection.
#[derive(Clone)]
pub struct PermitFacts<'a> {
    pub policy: &'a Policy,
    pub assignment: &'a Assignment,
    pub settings: &'a DaemonSettings,
    pub server: &'a Server,
    /// The time from which the cutoff is taken, if that is before the server's.
    pub now: Moment,
    pub is_time_series: bool,
    /// What is wrong with the collection, its archive or its references.
    pub faults: Vec<Refusal>,
    /// What could not be found out.
    pub unknown: Vec<String>,
    pub approval: ApprovalCheck,
    /// The policy's referring collections, as the approval was judged.
    pub referrers: Vec<ReferrerState>,
    /// With the lookup as the approval was judged.
    pub groups: Option<GroupRules>,
    pub holds_and_pauses: HoldsAndPauses,
    pub replication_lag: Duration,
}

/// What an operator can change at any moment. For a delete, it counts only when read behind the fences.
#[derive(Clone, Default)]
pub struct HoldsAndPauses {
    /// The query of each hold on the collection.
    pub held: Vec<Document>,
    /// The same for the collections of its children, each of which keeps its whole family.
    pub held_children: Vec<(Namespace, Document)>,
    pub pauses: Vec<Pause>,
    /// The names of holds that the archive records and the control database lacks.
    pub lost_holds: Vec<String>,
}

/// Leave to delete the matches of one query that are older than one cutoff.
#[derive(Debug)]
pub struct Permit {
    query: Document,
    held_children: Vec<(Namespace, Document)>,
    cutoff: Moment,
    groups: Option<GroupRules>,
    referrers: Vec<ReferrerState>,
}

impl Permit {
    /// The policy's filter, less what is held and what another policy claims.
    pub fn query(&self) -> &Document {
        &self.query
    }

    pub fn held_children(&self) -> &[(Namespace, Document)] {
        &self.held_children
    }

    /// What keeps documents past the cutoff, for their tenant or their place in a group.
    pub fn groups(&self) -> Option<&GroupRules> {
        self.groups.as_ref()
    }

    pub fn referrers(&self) -> &[ReferrerState] {
        &self.referrers
    }

    pub fn cutoff(&self) -> Moment {
        self.cutoff
    }
}

impl PermitFacts<'_> {
    /// What a permit covers, once nothing blocks it.
    pub fn deletable(&self) -> Document {
        let kept: Vec<&Document> = self.holds_and_pauses.held.iter().chain(&self.approval.spared).collect();
        let claimed = self.assignment.exclusive_query(self.policy);
        if kept.is_empty() { claimed } else { all_of([claimed, doc! { "$nor": kept }]) }
    }
}

/// Leave to delete a person's documents, of any age.
pub struct ErasurePermit {
    held: Vec<(Namespace, Document)>,
}

impl ErasurePermit {
    /// The queries of the holds on a collection.
    pub fn held_in(&self, namespace: &Namespace) -> Vec<&Document> {
        self.held.iter().filter(|(on, _)| on == namespace).map(|(_, query)| query).collect()
    }

    /// `query`, less what is held.
    pub fn query(&self, namespace: &Namespace, query: Document) -> Document {
        let held = self.held_in(namespace);
        if held.is_empty() { query } else { all_of([query, doc! { "$nor": held }]) }
    }
}

/// A request needs no policy, so only what an operator has set can block it. `held_children` has the holds on each
/// collection of the family.
pub fn decide_erasure(facts: HoldsAndPauses) -> Result<ErasurePermit, Refusal> {
    if !facts.lost_holds.is_empty() {
        return Err(Refusal::LostHolds(facts.lost_holds));
    }
    let permit = ErasurePermit { held: facts.held_children };
    if facts.pauses.is_empty() { Ok(permit) } else { Err(Refusal::Paused) }
}

/// Gives every blocker, the faults first.
pub fn decide(facts: &PermitFacts<'_>) -> Result<Permit, Vec<Blocker>> {
    let PermitFacts { policy, server, settings, holds_and_pauses, .. } = facts;
    let Some(retain) = policy.retain().filter(|_| policy.deletes()) else { return Err(vec![Blocker::ExportOnly]) };
    let is_untested = facts.is_time_series && server.version > NEWEST_TESTED && !policy.allow_untested_server;
    let faults = [
        facts.assignment.clash.clone().map(Refusal::Clash),
        is_untested.then_some(Refusal::UntestedServer),
        (server.skew > settings.max_clock_skew).then(|| Refusal::ClockSkew(Duration::from_secs(server.skew.as_secs()))),
        (!holds_and_pauses.lost_holds.is_empty()).then(|| Refusal::LostHolds(holds_and_pauses.lost_holds.clone())),
        settings.max_replication_lag.filter(|most| facts.replication_lag > *most).map(Refusal::Lag),
    ];
    let is_closed = policy.load().windows.as_ref().is_some_and(|windows| !windows.is_open(server.now));
    let changes = Some(&facts.approval.changes).filter(|changes| !changes.is_empty());
    let blockers: Vec<Blocker> = (facts.faults.iter().cloned().chain(faults.into_iter().flatten()).map(Blocker::Fault))
        .chain(facts.unknown.iter().cloned().map(Blocker::Unknown))
        .chain(changes.cloned().map(Blocker::Approval))
        .chain(holds_and_pauses.pauses.iter().cloned().map(Blocker::Paused))
        .chain(is_closed.then_some(Blocker::Window))
        .collect();
    if blockers.is_empty() {
        let now = facts.now.min(server.now);
        Ok(Permit {
            query: facts.deletable(),
            held_children: holds_and_pauses.held_children.clone(),
            cutoff: retain.cutoff(now),
            groups: facts.groups.as_ref().map(|rules| rules.at(now)),
            referrers: facts.referrers.clone(),
        })
    } else {
        Err(blockers)
    }
}
