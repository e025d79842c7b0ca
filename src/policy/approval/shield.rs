//! What one policy keeps from the others on its collection. It is remembered, so that it outlasts that policy.

use serde::{Deserialize, Serialize};

use super::terms::{Terms, may_overlap};
use crate::policy::{Assignment, Expiry, Filter, Namespace, Policy};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shield {
    pub namespace: Namespace,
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
    Within(Box<Terms>),
    Everything,
}

impl Shield {
    /// Those that a collection's policies give it now.
    pub fn all(namespace: &Namespace, assignment: &Assignment) -> Vec<Self> {
        let shield = |policy: &Policy| {
            let mut deleting = assignment.policies.iter().filter(|other| other.delete && other.name != policy.name);
            let is_clashing = deleting.clone().any(|other| policy.may_overlap(other));
            let keeps = match is_clashing {
                _ if policy.expiry == Expiry::Never => Keeps::Everything,
                true if policy.delete => Keeps::Within(Box::new(Terms::of(policy, &[]))),
                true => Keeps::Everything,
                false => deleting.next().map(|_| Keeps::Shared)?,
            };
            let filter = policy.filter.as_ref().map(Filter::canonical);
            Some(Self { namespace: namespace.clone(), policy: policy.name.clone(), filter, keeps })
        };
        assignment.policies.iter().filter_map(|policy| shield(policy)).collect()
    }

    pub fn under(&self, namespace: &Namespace) -> Self {
        Self { namespace: namespace.clone(), ..self.clone() }
    }

    /// Whether a policy with its filter is still there, and keeps its documents without this record.
    pub(super) fn is_standing(&self, assignment: &Assignment) -> bool {
        let is_it = |policy: &Policy| {
            policy.filter.as_ref().map(Filter::canonical) == self.filter
                && (!policy.delete || self.keeps == Keeps::Shared)
        };
        assignment.policies.iter().any(|policy| is_it(policy))
    }

    pub(super) fn may_overlap(&self, terms: &Terms) -> bool {
        may_overlap(self.filter.as_deref(), terms.filter.as_deref())
    }

    /// Why `new` would delete what this kept.
    pub(super) fn breach_by(&self, new: &Terms) -> Option<String> {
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
