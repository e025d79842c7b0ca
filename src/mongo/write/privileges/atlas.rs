//! The same privileges as a custom role of Atlas, which refuses `createRole`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Privileges, Resource};
use crate::{model::Namespace, mongo::catalog::Stored};

/// Atlas has no action for `indexStats`. This role brings it, with all that is needed of the cluster and of `config`.
const INHERITED: &str = "clusterMonitor";

pub struct AtlasRole<'a> {
    name: &'a str,
    /// By Atlas's name for the action.
    actions: BTreeMap<String, Vec<Namespace>>,
    /// Atlas reaches buckets only by the name of their collection, which a pattern does not give.
    pub lacks_buckets: bool,
}

impl<'a> AtlasRole<'a> {
    pub fn new(name: &'a str, privileges: &Privileges) -> Self {
        let mut role = Self { name, actions: BTreeMap::new(), lacks_buckets: false };
        for (resource, actions) in &privileges.actions {
            let place = match resource {
                Resource::Cluster => continue,
                Resource::Collections(place) if place.database == "config" => continue,
                Resource::Collections(place) => place.clone(),
                Resource::Buckets(series) if series.collection.is_empty() => {
                    role.lacks_buckets = true;
                    continue;
                }
                Resource::Buckets(series) => Stored::system_buckets(series).namespace,
            };
            // Atlas takes `listCollections` only for a whole database, and the role has that.
            let is_taken =
                |action: &str| action != "indexStats" && (action != "listCollections" || place.collection.is_empty());
            for action in actions.iter().filter(|action| is_taken(action)) {
                role.actions.entry(in_capitals(action)).or_default().push(place.clone());
            }
        }
        role
    }

    /// As the Administration API takes it.
    pub fn to_json(&self) -> Value {
        let resource =
            |place: &Namespace| json!({ "db": place.database, "collection": place.collection, "cluster": false });
        let action = |(action, places): (&String, &Vec<Namespace>)| json!({ "action": action, "resources": places.iter().map(resource).collect::<Vec<_>>() });
        json!({
            "roleName": self.name,
            "actions": self.actions.iter().map(action).collect::<Vec<_>>(),
            "inheritedRoles": [{ "db": "admin", "role": INHERITED }],
        })
    }

    /// For the Atlas CLI. `None` if a name has a character that the shell or that program would read as syntax.
    pub fn command(&self) -> Option<String> {
        let is_plain = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        let mut privileges = Vec::new();
        for (action, places) in &self.actions {
            for Namespace { database, collection } in places {
                let dot = if collection.is_empty() { "" } else { "." };
                let privilege = format!("{action}@{database}{dot}{collection}");
                privileges.push((is_plain(database) && is_plain(collection)).then_some(privilege)?);
            }
        }
        let (name, privileges) = (self.name, privileges.join(","));
        (is_plain(name) && !name.starts_with('-')).then(|| {
            format!("atlas customDbRoles create {name} --inheritedRole {INHERITED}@admin --privilege {privileges}")
        })
    }
}

/// `collMod` is `COLL_MOD`.
fn in_capitals(action: &str) -> String {
    let spell = |c: char| c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_uppercase()]);
    action.chars().flat_map(spell).collect()
}
