//! Which policies apply to a collection, and whether they agree.

use std::{collections::BTreeSet, sync::Arc};

use bson::{Document, doc};
use itertools::Itertools;

use super::{Config, Policy, Rollup, RollupTarget};
use crate::model::{Link, Namespace, all_of};

#[derive(Clone, Debug, Default)]
pub struct Assignment {
    pub policies: Vec<Arc<Policy>>,
    /// The policies under which its documents go with their parents.
    pub parents: Vec<Arc<Policy>>,
    /// Nothing is deleted while there is one.
    pub clash: Option<Clash>,
}

/// Two policies that may claim the same documents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clash {
    pub first: String,
    pub second: String,
    /// The child of the first that the second covers. Without one, their filters may overlap.
    pub child: Option<Namespace>,
}

impl Clash {
    pub fn cause(&self) -> String {
        let Self { first, second, child } = self;
        match child.as_ref().map(Namespace::escaped) {
            None => format!("the policies `{first}` and `{second}` clash: they may cover the same documents"),
            Some(child) => {
                format!(
                    "the policies `{first}` and `{second}` clash: {child} is a child in the first, and the second covers it"
                )
            }
        }
    }

    pub fn fix(&self) -> &'static str {
        match self.child {
            None => {
                "give them filters that exclude each other, or take the collection out of one; if only the type of their time differs, use one policy with a list as its time_format"
            }
            Some(_) => "take that collection out of one of them",
        }
    }
}

pub fn assign(config: &Config, namespace: &Namespace) -> Assignment {
    if namespace.is_reserved(&config.daemon.control_database) {
        return Assignment::default();
    }
    let policies: Vec<Arc<Policy>> =
        config.policies.iter().filter(|policy| policy.covers(namespace)).cloned().collect();
    let parents: Vec<Arc<Policy>> =
        config.policies.iter().filter(|policy| policy.has_member(namespace)).cloned().collect();
    let clash = |first: &Policy, second: &Policy, child| Clash {
        first: first.name.clone(),
        second: second.name.clone(),
        child,
    };
    let over_child = |parent: &Policy, child: Namespace| {
        let rival = config.policies.iter().find(|other| other.name != parent.name && other.covers(&child))?;
        Some(clash(parent, rival, Some(child)))
    };
    let overlap = policies.iter().array_combinations().find(|[first, second]| first.may_overlap(second));
    let below = policies
        .iter()
        .flat_map(|policy| policy.links(namespace).below(namespace).into_iter().map(move |child| (policy, child)));
    let mut children = below.chain(parents.iter().map(|parent| (parent, namespace.clone())));
    let clash = overlap.map(|[first, second]| clash(first, second, None));
    let clash = clash.or_else(|| children.find_map(|(parent, child)| over_child(parent, child)));
    drop(children);
    Assignment { policies, parents, clash }
}

impl Assignment {
    /// The policies that write its documents to an archive, be it with their parents.
    pub fn exporting(&self) -> impl Iterator<Item = &Arc<Policy>> {
        let all = self.policies.iter().chain(&self.parents).unique_by(|policy| &policy.name);
        all.filter(|policy| policy.store().is_some())
    }

    /// The collections whose documents go with those of `namespace`.
    pub fn members(&self, namespace: &Namespace) -> BTreeSet<Namespace> {
        let working = self.policies.iter().filter(|policy| policy.has_work());
        working.flat_map(|policy| policy.links(namespace).below(namespace)).collect()
    }

    /// The links of these policies that lead to `namespace` or from it, each with its policy.
    pub fn links_at(&self, namespace: &Namespace) -> Vec<(&Policy, Link)> {
        let of_policy = |policy: &Policy| {
            let of_bucket = Link::from_files(namespace).filter(|link| policy.names_bucket(&link.parent));
            let touches = |link: &&Link| link.parent == *namespace || link.child == *namespace;
            policy.children.links.iter().filter(touches).cloned().chain(of_bucket).collect_vec()
        };
        let all = self.policies.iter().chain(&self.parents).map(Arc::as_ref);
        all.flat_map(|policy| of_policy(policy).into_iter().map(move |link| (policy, link))).collect()
    }

    pub fn races_ttl(&self) -> bool {
        self.policies.iter().any(|policy| policy.exports_ahead_of_ttl())
    }

    /// What `policy` alone claims. An array or a collation can make a document match two filters that exclude each
    /// other on paper, and such a document is kept.
    pub fn exclusive_query(&self, policy: &Policy) -> Document {
        let others: Vec<Document> =
            self.policies.iter().filter(|other| other.name != policy.name).map(|other| other.query()).collect();
        if others.is_empty() { policy.query() } else { all_of([policy.query(), doc! { "$nor": others }]) }
    }

    pub fn rollup_collections(&self) -> BTreeSet<Namespace> {
        self.policies.iter().flat_map(|policy| &policy.rollups).map(|rollup| rollup.into.clone()).collect()
    }

    /// The collections that `policy` rolls up into, with what the other policies put there too.
    pub fn rollup_targets(&self, policy: &Policy) -> Vec<RollupTarget> {
        let targets: BTreeSet<&Namespace> = policy.rollups.iter().map(|rollup| &rollup.into).collect();
        targets.into_iter().map(|into| RollupTarget { into: into.clone(), rollups: self.rollups_into(into) }).collect()
    }

    fn rollups_into(&self, into: &Namespace) -> Vec<(Rollup, Document)> {
        let mut rollups: Vec<(Rollup, Document)> = Vec::new();
        for policy in &self.policies {
            for rollup in policy.rollups.iter().filter(|rollup| rollup.into == *into) {
                let Some((same, query)) = rollups.iter_mut().find(|(same, _)| same.has_the_windows_of(rollup)) else {
                    rollups.push((rollup.clone(), policy.query()));
                    continue;
                };
                let further: Vec<String> =
                    rollup.fields.iter().filter(|field| !same.fields.contains(field)).cloned().collect();
                same.fields.extend(further);
                *query = doc! { "$or": [query.clone(), policy.query()] };
            }
        }
        rollups
    }
}
