//! The privileges that each use of retentiond needs, worked out from the policy file alone.

mod atlas;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub use self::atlas::AtlasRole;
use crate::{
    model::{Link, Namespace, Pattern},
    mongo::{
        catalog::RAW_DATA_SINCE,
        connect::Version,
        control::{META, RESTORES, RETURNS, TRAIL},
    },
    policy::{Config, Expiry},
};

/// On the buckets of a time series.
const SEE_SHARD_EXPIRY: [&str; 2] = ["listCollections", "listIndexes"];
/// To set a collection up, and to keep documents in it.
const CREATE_AND_WRITE: [&str; 5] = ["createCollection", "createIndex", "find", "insert", "update"];

const LIST: [&str; 4] = ["collStats", "indexStats", "listCollections", "listIndexes"];

pub enum Use {
    Daemon,
    /// `audit`, `plan` and `explain`.
    Audit,
    Apply,
    RestoreInto(Namespace),
    RestoreInPlace,
    Subject,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Resource {
    Cluster,
    /// An empty name stands for any.
    Collections(Namespace),
    /// Those of the time series among these collections.
    Buckets(Namespace),
}

#[derive(Default)]
pub struct Privileges {
    actions: BTreeMap<Resource, BTreeSet<&'static str>>,
    /// Patterns that got more than they match, because a role knows only one name or any.
    pub widened: BTreeSet<String>,
}

impl Privileges {
    pub fn needed(config: &Config, purpose: &Use) -> Self {
        let (mut role, control) = (Self::default(), &config.daemon.control_database);
        if matches!(purpose, Use::Apply | Use::RestoreInto(_)) {
            role.allow(control, TRAIL, &["insert"]);
        }
        if let Use::RestoreInto(into) = purpose {
            role.allow(control, META, &["find"]);
            role.allow(&into.database, "", &["listCollections"]);
            // `update` is how a document with an empty timestamp is inserted unchanged.
            role.allow(&into.database, &into.collection, &CREATE_AND_WRITE);
            role.allow(&into.database, &into.collection, &["bypassDocumentValidation", "indexStats", "listIndexes"]);
            role.actions.insert(Resource::Buckets(into.clone()), SEE_SHARD_EXPIRY.into());
            // Restores into a time series take turns, and wait for the inserts of one that was killed.
            role.allow(control, RESTORES, &["find", "insert", "remove", "update"]);
            role.actions.entry(Resource::Cluster).or_default().insert("inprog");
            role.allow(control, RETURNS, &["find", "insert", "update"]);
            return role;
        }
        // These two place holds and take leases, as a daemon does.
        let is_daemon = matches!(purpose, Use::Daemon | Use::RestoreInPlace | Use::Subject);
        let is_in_place = matches!(purpose, Use::RestoreInPlace);
        for name in
            config.subjects.values().flat_map(|subject| subject.0.keys()).filter(|_| matches!(purpose, Use::Subject))
        {
            let below = config.policies.iter().flat_map(|policy| policy.links(name).below(name));
            for member in below.chain(Link::to_chunks(name).map(|link| link.child)).chain([name.clone()]) {
                role.allow(&member.database, "", &LIST);
                role.allow(&member.database, &member.collection, &["find", "remove"]);
            }
        }
        // The state of the TTL monitor, `fsyncLock`, and where the shards are.
        role.actions.insert(Resource::Cluster, ["getParameter", "inprog", "listShards", "serverStatus"].into());
        if is_daemon && config.policies.iter().any(|policy| policy.deletes()) {
            // Replication lag.
            role.actions.entry(Resource::Cluster).or_default().insert("replSetGetStatus");
        }
        // Shard keys.
        role.allow("config", "collections", &["find"]);
        role.allow(control, "", &["find"]);
        if is_daemon {
            role.allow(control, "", &["createCollection", "createIndex", "insert", "remove", "update"]);
        }
        for policy in &config.policies {
            let is_apply = matches!(purpose, Use::Apply);
            let actions = [
                ("find", true),
                ("remove", is_daemon && policy.deletes()),
                ("collMod", is_apply || is_daemon && policy.brake),
                // Late writes to documents that a TTL is about to remove, and renames out of a hold.
                ("changeStream", is_daemon && (policy.deletes() || policy.store().is_some())),
                ("createIndex", is_apply && policy.expiry() != Expiry::Never),
            ];
            let mut actions: Vec<_> =
                actions.into_iter().filter_map(|(action, is_needed)| is_needed.then_some(action)).collect();
            if is_in_place && policy.store().is_some() {
                actions.extend(CREATE_AND_WRITE.iter().chain(&["bypassDocumentValidation"]));
            }
            for pattern in &policy.collections {
                role.allow_matches(pattern, &actions);
                let bucket = pattern.literal_collection().and_then(|name| name.strip_suffix(".files"));
                if let Some(bucket) = bucket.filter(|_| policy.expiry() == Expiry::Managed) {
                    role.allow(pattern.literal_database().unwrap_or_default(), &format!("{bucket}.chunks"), &actions);
                }
            }
            for Namespace { database, collection } in policy.children.links.iter().map(|link| &link.child) {
                role.allow(database, "", &LIST);
                role.allow(database, collection, &actions);
            }
            let tenants = policy.retain_by.as_ref().map(|by| &by.collection);
            for Namespace { database, collection } in
                policy.references().iter().map(|one| &one.collection).chain(tenants)
            {
                role.allow(database, "", &["listCollections"]);
                role.allow(database, collection, &["find", "listIndexes"]);
            }
            for rollup in policy.rollups.iter().filter(|_| is_daemon) {
                for Namespace { database, collection } in [&rollup.into, &rollup.parts()] {
                    role.allow(database, collection, &CREATE_AND_WRITE);
                    role.allow(database, collection, &["collMod", "listIndexes", "remove"]);
                }
            }
        }
        role
    }

    /// Older servers refuse a role that names the action for `rawData`, and 9.0 has no other way to the buckets.
    pub fn for_server(mut self, version: Version) -> Self {
        if version < RAW_DATA_SINCE {
            return self;
        }
        for (resource, actions) in std::mem::take(&mut self.actions) {
            let (resource, added) = match resource {
                Resource::Buckets(series) => (Resource::Collections(series), Some("performRawDataOperations")),
                other => (other, None),
            };
            self.actions.entry(resource).or_default().extend(actions.into_iter().chain(added));
        }
        self
    }

    fn allow_matches(&mut self, pattern: &Pattern, actions: &[&'static str]) {
        let (database, collection) = (pattern.literal_database(), pattern.literal_collection());
        let text = pattern.to_string();
        let is_any = |half: Option<&str>| half == Some("*");
        let (written_database, written_collection) = text.split_once('.').unzip();
        if database.is_none() && !is_any(written_database) || collection.is_none() && !is_any(written_collection) {
            self.widened.insert(text.clone());
        }
        let (database, collection) = (database.unwrap_or_default(), collection.unwrap_or_default());
        // The audit lists the neighbours that have no policy. None of these reads a document.
        self.allow(database, "", &LIST);
        self.allow(database, collection, actions);
        // The policy file does not say which collections are time series.
        let buckets = Resource::Buckets(Namespace::new(database, collection));
        let on_buckets = actions.iter().copied().filter(|action| ["find", "remove"].contains(action));
        self.actions.entry(buckets).or_default().extend(on_buckets.chain(SEE_SHARD_EXPIRY));
    }

    fn allow(&mut self, database: &str, collection: &str, actions: &[&'static str]) {
        self.actions.entry(Resource::Collections(Namespace::new(database, collection))).or_default().extend(actions);
    }

    /// As `createRole` takes them.
    pub fn to_json(&self) -> Vec<Value> {
        let privilege = |(resource, actions): (&Resource, _)| {
            let resource = match resource {
                Resource::Cluster => json!({ "cluster": true }),
                Resource::Collections(names) => json!({ "db": names.database, "collection": names.collection }),
                Resource::Buckets(names) => json!({ "db": names.database, "system_buckets": names.collection }),
            };
            json!({ "resource": resource, "actions": actions })
        };
        self.actions.iter().map(privilege).collect()
    }
}
