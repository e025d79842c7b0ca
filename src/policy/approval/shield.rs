//! What one policy keeps from the others on its collection. It is remembered, so that it outlasts that policy.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{DeletionRule, may_overlap};
use crate::{
    model::{Filter, Namespace, Pattern},
    policy::{Assignment, Config, Expiry, Policy},
};

/// It is on one collection, or on the text of a pattern for those that do not exist yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shield<On = Namespace> {
    pub namespace: On,
    pub policy: String,
    /// Canonical Extended JSON.
    pub filter: Option<String>,
    pub(super) keeps: Keeps,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Keeps {
    /// Documents that an array or a collation puts inside another policy's filter too.
    Shared,
    /// It deletes too, and a clash kept the other policy from deleting sooner.
    Within(Box<DeletionRule>),
    Everything,
}

impl<On: Clone> Shield<On> {
    /// Those that a collection's policies give it now.
    pub fn all(namespace: &On, assignment: &Assignment) -> Vec<Self> {
        let shield = |policy: &Policy| {
            let mut deleting = assignment.policies.iter().filter(|other| other.deletes() && other.name != policy.name);
            let is_clashing = deleting.clone().any(|other| policy.may_overlap(other))
                || assignment.parents.iter().any(|parent| parent.name != policy.name);
            let keeps = match is_clashing {
                _ if policy.expiry() == Expiry::Never => Keeps::Everything,
                true if policy.deletes() => Keeps::Within(Box::new(DeletionRule::of(policy, &[]))),
                true => Keeps::Everything,
                false => deleting.next().map(|_| Keeps::Shared)?,
            };
            let filter = policy.filter.as_ref().map(Filter::canonical);
            Some(Self { namespace: namespace.clone(), policy: policy.name.clone(), filter, keeps })
        };
        assignment.policies.iter().filter_map(|policy| shield(policy)).collect()
    }

    pub fn under(&self, namespace: &Namespace) -> Shield {
        let Self { policy, filter, keeps, .. } = self.clone();
        Shield { namespace: namespace.clone(), policy, filter, keeps }
    }
}

/// For the collections that do not exist yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PatternShield {
    #[serde(flatten)]
    shield: Shield<String>,
    /// The pattern of the deleting policy that it kept documents from. It reaches only what both patterns match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    against: Option<String>,
    /// What has been approved in spite of it. It still stands against anything else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    approved: Vec<DeletionRule>,
}

impl PatternShield {
    /// Those that a new collection would get from the patterns with a wildcard.
    pub fn ahead(config: &Config) -> Vec<Self> {
        let wildcards: Vec<(&Arc<Policy>, &Pattern)> = (config.policies.iter())
            .flat_map(|policy| policy.collections.iter().map(move |pattern| (policy, pattern)))
            .filter(|(_, pattern)| pattern.literal().is_none())
            .collect();
        let mut shields = Vec::new();
        for &(keeper, pattern) in &wildcards {
            let mut add = |policies: Vec<Arc<Policy>>, against: Option<String>| {
                let all = Shield::all(&pattern.to_string(), &Assignment { policies, ..<_>::default() }).into_iter();
                let own = all.filter(|shield| shield.policy == keeper.name);
                shields.extend(own.map(|shield| Self { shield, against: against.clone(), approved: Vec::new() }));
            };
            if keeper.expiry() == Expiry::Never {
                add(vec![keeper.clone()], None);
                continue;
            }
            for &(other, against) in wildcards.iter().filter(|(_, other)| other.may_overlap(pattern)) {
                add(vec![keeper.clone(), other.clone()], Some(against.to_string()));
            }
        }
        shields
    }

    /// As it was first recorded.
    pub fn unapproved(&self) -> Self {
        Self { approved: Vec::new(), ..self.clone() }
    }

    /// What it gives a new collection that has these policies.
    pub(super) fn on(&self, namespace: &Namespace, assignment: &Assignment) -> Option<Shield> {
        let is_approved = |policy: &Arc<Policy>| {
            self.approved.iter().any(|old| old.reaches(namespace) && old.covers(&DeletionRule::of(policy, &[])))
        };
        let mut deleting = assignment.policies.iter().filter(|policy| policy.deletes()).peekable();
        let is_lifted = deleting.peek().is_some() && deleting.all(is_approved);
        (self.reaches(namespace) && !is_lifted).then(|| self.shield.under(namespace))
    }

    /// Lets `policies` pass, if it is one of the shields that their approval for `namespace` has ended there.
    pub fn lift_for(&mut self, policies: &[&Policy], namespace: &Namespace, ended: &[Shield]) -> bool {
        let is_ended = self.reaches(namespace) && ended.contains(&self.shield.under(namespace));
        let before = self.approved.len();
        for rule in policies.iter().filter(|_| is_ended).map(|policy| DeletionRule::of(policy, &[])) {
            self.approved.extend((!self.approved.contains(&rule)).then_some(rule));
        }
        self.approved.len() > before
    }

    fn reaches(&self, namespace: &Namespace) -> bool {
        let mut patterns = [&self.shield.namespace].into_iter().chain(&self.against);
        patterns.all(|text| Pattern::text_matches(text, namespace))
    }
}

impl Shield {
    /// Whether a policy with its filter is still there, and keeps its documents without this record.
    pub(super) fn is_standing(&self, assignment: &Assignment) -> bool {
        let is_it = |policy: &Policy| {
            policy.filter.as_ref().map(Filter::canonical) == self.filter
                && (!policy.deletes() || self.keeps == Keeps::Shared)
        };
        assignment.policies.iter().any(|policy| is_it(policy))
    }

    pub(super) fn may_overlap(&self, rule: &DeletionRule) -> bool {
        may_overlap(self.filter.as_deref(), rule.filter.as_deref())
    }

    /// Why `new` would delete what this kept.
    pub(super) fn breach_by(&self, new: &DeletionRule) -> Option<String> {
        let name = &self.policy;
        match &self.keeps {
            _ if !self.may_overlap(new) => None,
            Keeps::Shared => None,
            Keeps::Everything => Some(format!("the policy `{name}` kept these documents until now")),
            Keeps::Within(old) => {
                let changes = old.exceeded_within_filter_by(new);
                (!changes.is_empty())
                    .then(|| format!("it deletes more than `{name}` would have: {}", changes.join(", ")))
            }
        }
    }
}
