//! A hold as reports show it.

use itertools::Itertools;
use serde::Serialize;

use crate::{
    model::{Moment, Namespace},
    mongo::control::{Hold, Signature},
};

#[derive(Serialize)]
pub struct HoldView {
    pub name: String,
    /// The first of `collections`.
    pub namespace: String,
    pub collections: Vec<String>,
    pub collection_uuid: Option<String>,
    /// The names that it has followed its collections to, or back to.
    pub also_covers: Vec<Namespace>,
    /// Those of them that may never have had a held name.
    pub in_doubt: Vec<DoubtView>,
    #[serde(rename = "where")]
    pub condition: String,
    /// When it ends by itself.
    pub until: Option<Moment>,
    #[serde(flatten)]
    pub signature: Signature,
}

#[derive(Serialize)]
pub struct DoubtView {
    pub namespace: Namespace,
    pub cause: String,
}

impl From<&Hold> for HoldView {
    fn from(hold: &Hold) -> Self {
        let names = hold.followed.iter().map(|one| one.namespace.clone());
        let (only, collections) = (hold.namespace(), hold.collections());
        let named = hold.followed.iter().find(|one| Some(&one.namespace) == only.as_ref());
        Self {
            name: hold.name.clone(),
            namespace: only.as_ref().map(ToString::to_string).or(collections.first().cloned()).unwrap_or_default(),
            collection_uuid: named.map(|one| one.uuid.clone()),
            collections,
            also_covers: names.filter(|name| !hold.names(name)).sorted().dedup().collect(),
            in_doubt: (hold.in_doubt())
                .map(|(one, doubt)| DoubtView { namespace: one.namespace.clone(), cause: doubt.cause.clone() })
                .collect(),
            condition: hold.condition.clone(),
            until: hold.until,
            signature: hold.signature.clone(),
        }
    }
}
