//! What one policy keeps from the others on its collection. It is remembered, so that it outlasts that policy.

use serde::{Deserialize, Serialize};

use super::terms::{Terms, may_overlap};
use crate::policy::{Assignment, Config, Expiry, Filter, Namespace, Pattern, Policy};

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
    Within(Box<Terms>),
    Everything,
}

impl<On: Clone> Shield<On> {
    /// Those that a collection's policies give it now.
    pub fn all(namespace: &On, assignment: &Assignment) -> Vec<Self> {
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

    pub fn under(&self, namespace: &Namespace) -> Shield {
        let Self { policy, filter, keeps, .. } = self.clone();
        Shield { namespace: namespace.clone(), policy, filter, keeps }
    }
}

pub type PatternShield = Shield<String>;

impl PatternShield {
    /// Those that a new collection would get from each pattern with a wildcard.
    pub fn ahead(config: &Config) -> Vec<Self> {
        let shields = |pattern: &Pattern| {
            let covering =
                config.policies.iter().filter(|policy| policy.collections.iter().any(|own| own.contains(pattern)));
            Self::all(&pattern.to_string(), &Assignment { policies: covering.cloned().collect(), clash: None })
        };
        let patterns = config.policies.iter().flat_map(|policy| &policy.collections);
        patterns.filter(|pattern| pattern.literal().is_none()).flat_map(shields).collect()
    }

    pub(super) fn reaches(&self, namespace: &Namespace) -> bool {
        self.namespace.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(namespace))
    }
}

impl Shield {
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
