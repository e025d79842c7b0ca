//! What waits for an operator's approval, and giving it.

use std::collections::BTreeMap;

use bson::doc;
use serde::Serialize;

use super::{
    WorkError, discover,
    due::Due,
    facts::{FactReader, referrers},
    holds::{self, HoldCopies, LostHold},
    permit::Facts,
    steer::Operator,
    subject::Subject,
    task::has_vanished,
};
use crate::{
    archive::{Owner, Shelf, Standing, Store},
    audit::Count,
    mongo::{
        Mongo,
        control::{Control, Hold},
    },
    policy::{Approving, Config, Namespace, Policy, Reach, Referrer, TimeRange, all_of, assign},
};

pub struct Pending {
    pub approvals: Vec<Approval>,
    /// Holds that an archive records and the control database lacks. Approving puts them back.
    pub lost_holds: Vec<LostHold>,
}

#[derive(Serialize)]
pub struct Approval {
    pub namespace: Namespace,
    pub policy: String,
    pub changes: Vec<String>,
    /// What the policy would delete now. `None` if it cannot be counted.
    pub documents: Option<Count>,
    #[serde(skip)]
    repair: Option<Repair>,
    /// As they were when this was shown.
    #[serde(skip)]
    referrers: Vec<Referrer>,
}

/// What has to change for a folder to be used again.
enum Repair {
    Adopt { shelf: Box<Shelf>, owner: Owner },
    StartAnew { location: String },
}

/// `adopt_foreign` also offers folders that another cluster has written, as after a migration.
pub async fn pending_approvals(mongo: &Mongo, config: &Config, adopt_foreign: bool) -> Result<Pending, WorkError> {
    let control = mongo.control(&config.daemon.control_database);
    let copies = HoldCopies::wherever_readable(config).await;
    let mut holds = holds::as_followed(mongo, &control, config).await?;
    let lost_holds = copies.lost(&control, &holds).await?;
    holds.extend(lost_holds.iter().flatten().cloned());
    let (records, cluster) = (control.approval_records().await?, control.identity().await?.unwrap_or_default());
    let mut approvals = Vec::new();
    for namespace in discover(mongo, config).await?.namespaces {
        let Ok(Some(subject)) = Subject::observe(mongo, &namespace).await else { continue };
        let assignment = assign(config, &namespace);
        let referrers = referrers(mongo, &assignment).await?;
        for policy in &assignment.policies {
            let check = Approving::new(config, &namespace, &records, &referrers).check(policy);
            let (change, repair) = repair(&control, policy, &subject, &cluster, adopt_foreign).await.unzip();
            let mut changes: Vec<String> = check.changes.into_iter().chain(change).collect();
            if !check.spared.is_empty() {
                let shared = all_of([policy.query(), doc! { "$or": check.spared }]);
                let is_shared =
                    mongo.count_within(&namespace, &shared, 1, config.audit.query_timeout).await? != Some(0);
                changes
                    .extend(is_shared.then(|| "documents that a former policy also matched are no longer kept".into()));
            }
            if !changes.is_empty() {
                let reader =
                    FactReader { mongo, control: &control, config, subject: &subject, assignment: &assignment, policy };
                approvals.push(Approval {
                    namespace: namespace.clone(),
                    policy: policy.name.clone(),
                    changes,
                    documents: count_due(reader, &holds).await.ok(),
                    repair,
                    referrers: referrers.clone(),
                });
            }
        }
    }
    Ok(Pending { approvals, lost_holds })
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
        Standing::ControlReplaced => "the control database was replaced, and its pauses and approvals are gone".into(),
        Standing::Foreign if adopt_foreign => {
            format!("this cluster takes over the collection's folder in `{}`", archive.name)
        }
        _ => return None,
    };
    Some((change, Repair::Adopt { shelf: Box::new(shelf), owner }))
}

async fn count_due(reader: FactReader<'_>, holds: &[Hold]) -> Result<Count, WorkError> {
    let FactReader { mongo, config, subject, policy, .. } = reader;
    let Some(retain) = policy.retain.filter(|_| policy.delete) else { return Ok(Count::default()) };
    let restraints = reader.restraints(holds, &HoldCopies::default()).await?;
    let query = &Facts { restraints, approval: <_>::default(), ..reader.read().await?.0 }.deletable();
    let access = &subject.access(&subject.scheme(policy)?.time_field, &policy.query())?;
    let most = config.audit.count_limit.saturating_mul(10);
    let due = Due { mongo, access, query, placeholders: policy.placeholders };
    let count = due.count(TimeRange::before(subject.server.now - retain), most).await?;
    Ok(Count { count, exact: count < most })
}

impl Operator<'_> {
    /// With `is_for_new_collections`, the approved policies' patterns also cover collections that appear later.
    pub async fn approve(&self, pending: &Pending, is_for_new_collections: bool) -> Result<(), WorkError> {
        for hold in pending.lost_holds.iter().flatten() {
            self.restore_hold(hold).await?;
        }
        let mut by_collection: BTreeMap<&Namespace, (Vec<&Policy>, &[Referrer])> = BTreeMap::new();
        for approval in &pending.approvals {
            let namespace = &approval.namespace;
            let due = approval.documents.map_or_else(|| "an unknown number of".into(), |due| due.count.to_string());
            let detail = format!("policy {:?}, {due} documents due: {}", approval.policy, approval.changes.join("; "));
            self.control.record("approve", Some(namespace), detail, &self.signature).await?;
            match &approval.repair {
                Some(Repair::Adopt { shelf, owner }) => shelf.adopt(owner.clone(), &self.cluster).await?,
                Some(Repair::StartAnew { location }) => self.control.set_anchor(namespace, location, None).await?,
                None => {}
            }
            let deleting = self.config.policies.iter().find(|policy| policy.name == approval.policy && policy.delete);
            if let Some(policy) = deleting.filter(|_| assign(self.config, namespace).clash.is_none()) {
                by_collection.entry(namespace).or_insert((Vec::new(), &approval.referrers)).0.push(policy);
            }
        }
        let mut records = self.control.approval_records().await?;
        let mut reaches: BTreeMap<&str, Reach> = BTreeMap::new();
        for (namespace, (policies, referrers)) in by_collection {
            let (grant, ended) =
                Approving::new(self.config, namespace, &records, referrers).approve(&policies, is_for_new_collections);
            self.control.save_grant(&grant).await?;
            for shield in &ended {
                self.control.remove_shield(shield).await?;
            }
            for shield in &mut records.pattern_shields {
                if is_for_new_collections && shield.lift_for(&policies, namespace, &ended) {
                    self.control.save_pattern_shield(shield).await?;
                }
            }
            reaches.extend(policies.into_iter().map(|policy| (policy.name.as_str(), Reach::approved(policy))));
        }
        for reach in reaches.values().filter(|_| is_for_new_collections) {
            self.control.save_reach(reach).await?;
        }
        Ok(())
    }

    /// Its name may have been used again since it was lost.
    async fn restore_hold(&self, hold: &Hold) -> Result<(), WorkError> {
        self.record_on("hold-restore", hold).await?;
        if !self.control.add_hold(hold).await? {
            let name = format!("{} ({})", hold.name, hold.signature.at);
            self.control.add_hold(&Hold { name, ..hold.clone() }).await?;
            self.control.note_release(hold).await?;
        }
        holds::follow(self.mongo, &self.control, self.config).await?;
        Ok(self.control.revoke_fences(None).await?)
    }
}
