//! What waits for an operator's approval, and giving it.

use serde::Serialize;

use super::{WorkError, discover, gate::without_held, steer::Operator, subject::Subject, task::has_vanished};
use crate::{
    archive::{Owner, Shelf, Standing, Store},
    audit::Count,
    mongo::{Mongo, control::Control, scan::DueBy},
    policy::{Config, Grant, Namespace, Policy, Ruling, TimeRange, assign, rule_on},
};

#[derive(Serialize)]
pub struct Approval {
    pub namespace: Namespace,
    pub policy: String,
    pub changes: Vec<String>,
    /// What the policy would delete now. `None` if it cannot be counted.
    pub documents: Option<Count>,
    #[serde(skip)]
    repair: Option<Repair>,
}

/// What has to change for a folder to be used again.
enum Repair {
    Adopt { shelf: Box<Shelf>, owner: Owner },
    StartAnew { location: String },
}

/// `adopt_foreign` also offers folders that another cluster has written, as after a migration.
pub async fn pending_approvals(
    mongo: &Mongo,
    config: &Config,
    adopt_foreign: bool,
) -> Result<Vec<Approval>, WorkError> {
    let control = mongo.control(&config.daemon.control_database);
    let (grants, cluster) = (control.grants().await?, control.identity().await?.unwrap_or_default());
    let mut pending = Vec::new();
    for namespace in discover(mongo, config).await?.namespaces {
        let Ok(Some(subject)) = Subject::observe(mongo, &namespace).await else { continue };
        let assignment = assign(config, &namespace);
        for policy in &assignment.policies {
            let mut changes = unapproved(config, policy, &namespace, &grants);
            let (change, repair) = repair(&control, policy, &subject, &cluster, adopt_foreign).await.unzip();
            changes.extend(change);
            if !changes.is_empty() {
                let query = without_held(
                    assignment.exclusive_query(policy),
                    &control.holds_on(&namespace, Some(subject.uuid)).await?,
                )?;
                let documents = count_due(mongo, config, &subject, policy, &query).await.ok();
                pending.push(Approval {
                    namespace: namespace.clone(),
                    policy: policy.name.clone(),
                    changes,
                    documents,
                    repair,
                });
            }
        }
    }
    Ok(pending)
}

pub(super) fn unapproved(config: &Config, policy: &Policy, namespace: &Namespace, grants: &[Grant]) -> Vec<String> {
    match policy.delete.then(|| rule_on(config, policy, namespace, grants)) {
        Some(Ruling::NeedsApproval(changes, _)) => changes,
        _ => Vec::new(),
    }
}

/// A store that is down has nothing to offer.
async fn repair(
    control: &Control,
    policy: &Policy,
    subject: &Subject,
    cluster: &str,
    adopt_foreign: bool,
) -> Option<(String, Repair)> {
    let archive = policy.store()?;
    let shelf = Store::open(archive).await.ok()?.shelf(subject.namespace());
    if has_vanished(control, archive, &shelf, subject).await.ok()? {
        let change =
            format!("the folder in `{}` is gone, with what was deleted into it; a new one is started", archive.name);
        return Some((change, Repair::StartAnew { location: archive.location.to_string() }));
    }
    let owner = shelf.owner().await.ok()??;
    let change = match owner.standing(subject.namespace(), &subject.claimant(cluster)) {
        Standing::ControlReplaced => "the control database was replaced: holds placed before then are gone".into(),
        Standing::Foreign if adopt_foreign => {
            format!("this cluster takes over the collection's folder in `{}`", archive.name)
        }
        _ => return None,
    };
    Some((change, Repair::Adopt { shelf: Box::new(shelf), owner }))
}

async fn count_due(
    mongo: &Mongo,
    config: &Config,
    subject: &Subject,
    policy: &Policy,
    query: &bson::Document,
) -> Result<Count, WorkError> {
    let Some(retain) = policy.retain.filter(|_| policy.delete) else { return Ok(Count::default()) };
    let access = subject.access(&subject.scheme(policy)?.time_field, &policy.query())?;
    let most = config.audit.count_limit.saturating_mul(10);
    let count =
        mongo.count_due(&access, TimeRange::before(subject.server.now - retain), query, DueBy::Latest, most).await?;
    Ok(Count { count, exact: count < most })
}

impl Operator<'_> {
    pub async fn approve(&self, approvals: &[Approval]) -> Result<(), WorkError> {
        for approval in approvals {
            let namespace = &approval.namespace;
            let due = approval.documents.map_or_else(|| "an unknown number of".into(), |due| due.count.to_string());
            let detail = format!("policy {:?}, {due} documents due: {}", approval.policy, approval.changes.join("; "));
            self.control.record("approve", Some(namespace), detail, &self.signature).await?;
            match &approval.repair {
                Some(Repair::Adopt { shelf, owner }) => shelf.adopt(owner.clone(), &self.cluster).await?,
                Some(Repair::StartAnew { location }) => self.control.set_anchor(namespace, location, None).await?,
                None => {}
            }
            let grants = self.control.grants().await?;
            let deleting = self.config.policies.iter().find(|policy| policy.name == approval.policy && policy.delete);
            if let Some(Ruling::NeedsApproval(_, grant)) =
                deleting.map(|policy| rule_on(self.config, policy, namespace, &grants))
            {
                self.control.save_grant(&grant).await?;
            }
        }
        if !self.control.is_vouched_for().await? {
            if approvals.is_empty() {
                self.control
                    .record("approve", None, "this control database and its holds".into(), &self.signature)
                    .await?;
            }
            self.control.vouch_for().await?;
        }
        Ok(())
    }
}
