//! Judges a policy by what is on record for its collection, so that no name, removal or return changes the answer.

use bson::Document;
use itertools::Itertools;

use super::{Approved, DeletionRule, Keeps, PatternShield, Reach, ReferrerState, Shield, stored_filter};
use crate::{
    model::Namespace,
    policy::{Assignment, Config, Expiry, Policy, assign},
};

/// What the control database remembers. The approvals of other collections matter only to one that has none.
#[derive(Clone, Debug, Default)]
pub struct ApprovalRecords {
    pub approvals: Vec<Approved>,
    pub shields: Vec<Shield>,
    pub pattern_shields: Vec<PatternShield>,
    pub reaches: Vec<Reach>,
}

impl ApprovalRecords {
    /// Those that a collection takes over when it appears. They no longer count once it has an approval.
    pub fn pattern_shields_on(&self, namespace: &Namespace, assignment: &Assignment) -> Vec<Shield> {
        let is_new = self.allowed(namespace).is_empty();
        self.pattern_shields.iter().filter(|_| is_new).filter_map(|shield| shield.on(namespace, assignment)).collect()
    }

    fn allowed(&self, namespace: &Namespace) -> &[DeletionRule] {
        self.approvals.iter().find(|approval| approval.namespace == *namespace).map_or(&[], |approval| &approval.rules)
    }
}

#[derive(Clone, Debug, Default)]
pub struct ApprovalCheck {
    /// The ways in which the policy deletes more than it may. It waits while there is one.
    pub changes: Vec<String>,
    /// The filters of former neighbours. They exclude this policy's on paper, and what matches both stays.
    pub spared: Vec<Document>,
}

impl ApprovalCheck {
    pub fn add_lookup(&mut self, change: Option<String>) {
        self.changes.extend(change);
    }
}

/// One collection, with all that decides its approvals.
pub struct Approving<'a> {
    config: &'a Config,
    namespace: &'a Namespace,
    assignment: Assignment,
    records: &'a ApprovalRecords,
    referrers: &'a [ReferrerState],
}

impl<'a> Approving<'a> {
    pub fn new(
        config: &'a Config,
        namespace: &'a Namespace,
        records: &'a ApprovalRecords,
        referrers: &'a [ReferrerState],
    ) -> Self {
        Self { config, namespace, assignment: assign(config, namespace), records, referrers }
    }

    /// While policies clash nothing is deleted, and there is nothing to approve.
    pub fn check(&self, policy: &Policy) -> ApprovalCheck {
        if !policy.deletes() || self.assignment.clash.is_some() {
            return ApprovalCheck::default();
        }
        let new = DeletionRule::of(policy, self.referrers);
        let mut changes = match self.allowed() {
            [] => self.as_first(policy, &new),
            allowed => closest(allowed.iter().filter(|old| old.may_overlap(&new) || old.policy == new.policy), &new)
                .unwrap_or_else(|| vec!["it deletes documents that no policy here was allowed to".into()]),
        };
        changes.extend(self.former_shields().filter_map(|shield| shield.breach_by(&new)));
        changes.extend(self.shields_below(policy).map(|shield| {
            format!("the policy `{}` covered its child {} until now", shield.policy, shield.namespace.escaped())
        }));
        let changes = changes.into_iter().unique().collect();
        let apart = self.former_shields().filter(|shield| !shield.may_overlap(&new));
        let apart = apart.filter(|shield| shield.policy != policy.name || shield.keeps == Keeps::Everything);
        let spared = apart.filter_map(|shield| stored_filter(shield.filter.as_deref()));
        ApprovalCheck { changes, spared: spared.map(|filter| filter.query().clone()).collect() }
    }

    /// What to store now that the policies that need no approval may delete. `None` if it is stored already.
    pub fn renewed(&self) -> Option<Approved> {
        Some(self.approval(&[], &[])).filter(|approval| approval.rules != self.allowed())
    }

    /// What to store when `approved` are approved, and the shields that end with that. Only with
    /// `is_for_new_collections` do their rules also count for collections that have none.
    pub fn approve(&self, approved: &[&Policy], is_for_new_collections: bool) -> (Approved, Vec<Shield>) {
        let ended: Vec<Shield> = self.former_shields().collect();
        let mut approval = self.approval(approved, &ended);
        for rule in approval.rules.iter_mut().filter(|rule| approved.iter().any(|policy| policy.name == rule.policy)) {
            rule.is_local = !is_for_new_collections;
        }
        let below = approved.iter().flat_map(|policy| self.shields_below(policy)).cloned();
        (approval, ended.into_iter().chain(below).collect())
    }

    fn allowed(&self) -> &'a [DeletionRule] {
        self.records.allowed(self.namespace)
    }

    fn former_shields(&self) -> impl Iterator<Item = Shield> {
        let own = self.records.shields.iter().filter(|shield| shield.namespace == *self.namespace).cloned();
        let ahead = self.records.pattern_shields_on(self.namespace, &self.assignment);
        own.chain(ahead).filter(|shield| !shield.is_standing(&self.assignment))
    }

    /// A policy that is still on a child clashes, so these are all of former ones.
    fn shields_below(&self, policy: &Policy) -> impl Iterator<Item = &'a Shield> + use<'a> {
        let members = policy.links(self.namespace).below(self.namespace);
        self.records.shields.iter().filter(move |shield| members.contains(&shield.namespace))
    }

    fn reach(&self, policy: &Policy) -> Option<Reach> {
        let reaches = Reach::update(self.config, &self.records.reaches, &self.records.approvals);
        reaches.into_iter().find(|reach| reach.policy == policy.name)
    }

    /// On a collection that nothing was ever allowed to delete from, a policy goes by its other collections.
    fn as_first(&self, policy: &Policy, new: &DeletionRule) -> Vec<String> {
        let is_anothers = |old: &DeletionRule, on: &Namespace| {
            assign(self.config, on).policies.iter().any(|other| other.name == old.policy)
        };
        let is_forerunner = |old: &DeletionRule, on: &Namespace| {
            old.policy == policy.name || policy.covers(on) && (old.may_overlap(new) || !is_anothers(old, on))
        };
        let approvals = self.records.approvals.iter();
        let forerunners: Vec<&DeletionRule> = approvals
            .flat_map(|approval| approval.rules.iter().filter(|old| is_forerunner(old, &approval.namespace)))
            .collect();
        let shared = forerunners.iter().copied().filter(|old| !old.is_local);
        let mut changes = closest(shared, new).unwrap_or_else(|| match forerunners.is_empty() {
            true => new.risks(self.referrers),
            false => vec!["it was approved only for other collections".into()],
        });
        let is_reached = match self.reach(policy) {
            Some(reach) => reach.includes(self.namespace),
            None => forerunners.is_empty() || forerunners.iter().any(|old| old.reaches(self.namespace)),
        };
        changes.extend((!is_reached).then(|| "`collections` has changed, and now reaches this collection".into()));
        let members = policy.links(self.namespace).below(self.namespace).into_iter();
        let formerly_managed = members.filter(|member| !self.records.allowed(member).is_empty());
        changes.extend(
            formerly_managed.map(|member| format!("its child {} had a retention of its own", member.escaped())),
        );
        changes
    }

    fn approval(&self, approved: &[&Policy], ended: &[Shield]) -> Approved {
        let is_approved = |policy: &Policy| approved.iter().any(|one| one.name == policy.name);
        let may_delete = |policy: &Policy| {
            policy.deletes()
                && self.assignment.clash.is_none()
                && (is_approved(policy) || self.check(policy).changes.is_empty())
        };
        let managed = self.assignment.policies.iter().filter(|policy| policy.expiry() == Expiry::Managed);
        let (deleting, waiting): (Vec<_>, Vec<_>) = managed.partition(|policy| may_delete(policy));
        let mut rules: Vec<DeletionRule> = deleting.iter().map(|policy| self.rule_to_store(policy)).collect();
        let mut kept = Vec::new();
        for old in self.allowed() {
            if rules.iter().all(|new| !new.may_overlap(old)) {
                kept.push(old.clone());
                continue;
            }
            // A part that was split off, and does not delete yet, must still find the rule that it follows.
            let heirs = waiting.iter().map(|policy| DeletionRule::of(policy, &[])).filter(|heir| old.covers(heir));
            kept.extend(heirs.map(|heir| old.left_to(heir)));
        }
        // Only what is approved now may pass a shield that ends now.
        kept.retain(|old| ended.iter().all(|shield| shield.breach_by(old).is_none()));
        rules.extend(kept);
        rules.sort_by(|a, b| a.policy.cmp(&b.policy));
        Approved { namespace: self.namespace.clone(), rules }
    }

    /// Wider patterns are never stored here, or this collection would vouch for others.
    fn rule_to_store(&self, policy: &Policy) -> DeletionRule {
        let mut new = DeletionRule::of(policy, self.referrers);
        let followed = self.allowed().iter().find(|old| old.policy == new.policy || old.may_overlap(&new));
        let patterns = followed.map(|old| old.patterns.clone()).or_else(|| Some(self.reach(policy)?.patterns));
        new.patterns = patterns.unwrap_or(new.patterns);
        followed.inspect(|old| new.remember_referrers_of(old));
        new.is_local = followed.is_some_and(|old| old.is_local);
        new
    }
}

/// How `new` exceeds the one of `allowed` that it exceeds least. `None` if there are none.
fn closest<'a>(allowed: impl Iterator<Item = &'a DeletionRule>, new: &DeletionRule) -> Option<Vec<String>> {
    allowed.map(|old| old.exceeded_by(new)).take_while_inclusive(|changes| !changes.is_empty()).min_by_key(Vec::len)
}
