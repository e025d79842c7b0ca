//! Which policies apply to a collection, and whether they agree.

use std::{collections::BTreeSet, sync::Arc};

use bson::{Document, doc};
use itertools::Itertools;

use super::{Config, Policy, Rollup, RollupTarget};
use crate::model::{Namespace, all_of};

#[derive(Clone, Debug, Default)]
pub struct Assignment {
    pub policies: Vec<Arc<Policy>>,
    /// The names of two policies whose filters may overlap. Nothing is deleted while there is one.
    pub clash: Option<(String, String)>,
}

pub fn assign(config: &Config, namespace: &Namespace) -> Assignment {
    if namespace.is_reserved(&config.daemon.control_database) {
        return Assignment::default();
    }
    let policies: Vec<Arc<Policy>> =
        config.policies.iter().filter(|policy| policy.covers(namespace)).cloned().collect();
    let clash = policies.iter().array_combinations().find(|[first, second]| first.may_overlap(second));
    let clash = clash.map(|[first, second]| (first.name.clone(), second.name.clone()));
    Assignment { policies, clash }
}

impl Assignment {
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
