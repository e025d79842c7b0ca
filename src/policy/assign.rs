//! Which policies apply to a collection, and whether they agree.

use std::sync::Arc;

use bson::{Document, doc};

use super::{config::Config, rule::Policy};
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
    let clash = policies.iter().enumerate().find_map(|(index, first)| {
        let second = policies[index + 1..].iter().find(|second| first.may_overlap(second))?;
        Some((first.name.clone(), second.name.clone()))
    });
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
}
