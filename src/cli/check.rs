//! `check`: validates the policy file without the network.

use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::{Exit, Failure, ReportOptions, line, table};
use crate::{
    archive::Store,
    model::{Namespace, Pattern},
    mongo::{
        self,
        catalog::{gridfs_partner, is_gridfs},
    },
    policy::{Config, Expiry, KeepLast, Policy, assign},
    retention::Refusal,
};

#[derive(Serialize)]
pub struct CheckRow {
    name: String,
    collections: Vec<String>,
    expiry: Expiry,
    retain: Option<String>,
    archive: Option<String>,
    delete: bool,
    time_field: Option<String>,
    filter: Option<String>,
    archive_retain: Option<String>,
    /// The collections whose documents go with its own, at any depth.
    children: Vec<String>,
    /// The collection that it reads.
    retain_by: Option<String>,
    keep_last: Option<KeepLast>,
    /// The one that stands in the way on all of its collections.
    #[serde(skip)]
    obstacle: Option<Obstacle>,
    #[serde(skip)]
    has_exceptions: bool,
    #[serde(skip)]
    is_approved_to_prune: bool,
}

/// What the file alone shows that the daemon will refuse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    MaybeGridFs,
    Clash,
    GridFs,
}

/// With its warning.
fn obstacle(config: &Config, policy: &Policy, pattern: &Pattern) -> Option<(Obstacle, String)> {
    let is_named = |partner: &str| {
        let partner = Namespace::new(pattern.literal_database().unwrap_or_default(), partner);
        let mut patterns = config.policies.iter().flat_map(|policy| &policy.collections);
        patterns.any(|other| other.literal().as_ref() == Some(&partner))
    };
    let (name, refusal, text) = (&policy.name, Refusal::GridFs, pattern.to_string());
    let collection = pattern.literal_collection().filter(|_| policy.has_work());
    let is_bucket = policy.has_work() && text.split_once('.').is_some_and(|(_, collection)| collection == "fs.*");
    let collection = collection
        .filter(|name| !name.ends_with(".files") || policy.expiry() != Expiry::Managed || policy.fields().is_some());
    if is_bucket || collection.is_some_and(|collection| is_gridfs(collection, is_named)) {
        return Some((Obstacle::GridFs, format!("the daemon refuses the policy `{name}` on {pattern}: {refusal}")));
    }
    if let Some(clash) =
        pattern.literal().and_then(|name| assign(config, &name).clash).filter(|clash| clash.child.is_some())
    {
        return Some((Obstacle::Clash, format!("{}, so nothing will be deleted; {}", clash.cause(), clash.fix())));
    }
    let covers_all = |other: &&Arc<Policy>| other.collections.iter().any(|wider| wider.contains(pattern));
    let mut rivals = config.policies.iter().filter(|other| other.name != *name && other.may_overlap(policy));
    if let Some(rival) = rivals.find(covers_all) {
        let (first, second) = (name.min(&rival.name), name.max(&rival.name));
        let warning =
            format!("the policies `{first}` and `{second}` may overlap on {pattern}, so nothing there will be deleted");
        return Some((Obstacle::Clash, warning));
    }
    let partner = gridfs_partner(collection?)?;
    let warning = format!("if `{partner}` exists, the daemon refuses the policy `{name}` on {pattern}: {refusal}");
    Some((Obstacle::MaybeGridFs, warning))
}

impl CheckRow {
    pub fn new(policy: &Policy, is_approved_to_prune: bool) -> Self {
        Self {
            name: policy.name.clone(),
            collections: policy.collections.iter().map(ToString::to_string).collect(),
            expiry: policy.expiry(),
            retain: policy.retain().map(ToString::to_string),
            archive: policy.store().map(|archive| archive.name.clone()),
            delete: policy.deletes(),
            time_field: policy.time_field.clone(),
            filter: policy.filter.as_ref().map(ToString::to_string),
            archive_retain: policy.archive_retain().map(ToString::to_string),
            children: policy.named_members().iter().map(ToString::to_string).collect(),
            retain_by: policy.retain_by.as_ref().map(|rule| rule.collection.to_string()),
            keep_last: policy.keep_last.clone(),
            obstacle: None,
            has_exceptions: false,
            is_approved_to_prune,
        }
    }

    /// `obstacles` has an entry for each of its patterns.
    fn facing(self, obstacles: &[Option<(Obstacle, String)>]) -> Self {
        let obstacle = obstacles.iter().map(|one| one.as_ref().map(|(obstacle, _)| *obstacle)).min().flatten();
        let delete = self.delete && obstacle < Some(Obstacle::Clash);
        Self { obstacle, delete, has_exceptions: delete && obstacles.iter().any(Option::is_some), ..self }
    }

    fn cells(&self) -> [String; 5] {
        let mut work = match (&self.archive, self.delete) {
            _ if self.obstacle == Some(Obstacle::GridFs) => "refuses GridFS".into(),
            _ if self.obstacle == Some(Obstacle::MaybeGridFs) => "refuses it if it is GridFS".into(),
            (Some(archive), true) => format!("exports to {archive}, then DELETES"),
            (Some(archive), false) => format!("exports to {archive}"),
            (None, true) => "DELETES with no copy".into(),
            (None, false) => "audits".into(),
        };
        work.extend((!self.children.is_empty()).then(|| format!(", with children in {}", self.children.join(", "))));
        work.extend(self.retain_by.as_ref().map(|tenants| format!(", later where {tenants} says so")));
        work.extend(self.keep_last.as_ref().map(|rule| format!(", but keeps {}", rule.describe())));
        work.extend((self.has_exceptions && self.obstacle.is_none()).then_some(", but see the warnings"));
        let pruning = self.archive_retain.as_ref().filter(|_| self.obstacle != Some(Obstacle::GridFs));
        let condition = if self.is_approved_to_prune { "" } else { ", once approved" };
        work.extend(pruning.map(|retain| format!("; prunes at {retain}{condition}")));
        let retain = self.retain.clone().unwrap_or_else(|| "-".into());
        [self.name.clone(), self.collections.join(", "), self.expiry.name().into(), retain, work]
    }
}

pub fn policy_table(rows: &[CheckRow]) -> String {
    let header = ["POLICY", "COLLECTIONS", "EXPIRY", "RETAIN", "THE DAEMON"];
    if rows.is_empty() { String::new() } else { table(header, rows.iter().map(CheckRow::cells)) }
}

pub fn run(args: &ReportOptions) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    let uri_warnings = mongo::check_uri(&config.uri.read()?)
        .map_err(|error| Failure::usage(format!("{}: {error}", config.uri.place)))?;
    config.archives.values().try_for_each(|archive| Store::check(archive))?;
    config.daemon.read_token()?;
    let (mut policies, mut of_policies) = (Vec::new(), Vec::new());
    for policy in &config.policies {
        let obstacles: Vec<_> = policy.collections.iter().map(|pattern| obstacle(&config, policy, pattern)).collect();
        policies.push(CheckRow::new(policy, false).facing(&obstacles));
        of_policies.extend(obstacles.into_iter().flatten().map(|(_, warning)| warning));
    }
    let warnings = uri_warnings.into_iter().chain(of_policies.into_iter().unique()).collect_vec();
    args.format.print(&json!({ "valid": true, "policies": policies, "warnings": warnings }), || {
        let mut text = format!("The policy file is valid.\n{}", policy_table(&policies));
        text.extend(warnings.iter().map(|warning| line(&format!("warning: {warning}"))));
        if config.policies.iter().any(|policy| policy.has_work()) {
            text += "This check reads only the file. `retentiond plan` shows what the daemon would do on the server.";
        }
        text
    })?;
    Ok(Exit::Fine)
}
