//! What waits for an operator's approval, and giving it.

use std::collections::BTreeMap;

use bson::doc;
use bytesize::ByteSize;
use itertools::Itertools;
use serde::Serialize;

use super::blockers::BlockerFinder;
use crate::{
    archive::{CollectionArchive, Owner, Standing, Store},
    audit::{Estimate, FamilyPart},
    model::{ControlId, Moment, Namespace, all_of},
    mongo::{
        Mongo,
        control::{Control, Hold},
    },
    policy::{Approving, Config, Policy, Reach, ReferrerState, assign},
    retention::{
        base::{CollectionInfo, LookupEdit, Operator, Refusal, WorkError, discover},
        holds::{self, HoldCopies, LostHold},
        permit::Blocker,
        pipeline::has_vanished,
        purge::{PruneApproval, pending_prunes},
        run::{FactReader, referrers},
    },
};

pub struct PendingApproval {
    pub approvals: Vec<Approval>,
    /// Holds that an archive records and the control database lacks. Approving restores them.
    pub lost_holds: Vec<LostHold>,
    /// Why it is unknown what some archive would lose to `archive_retain`.
    pub unseen: Vec<String>,
}

#[derive(Serialize)]
pub struct Approval {
    pub namespace: Namespace,
    pub policy: String,
    pub changes: Vec<String>,
    /// What approving lets the policy delete now. `None` if it cannot be counted, or the daemon refuses to delete.
    pub documents: Option<Estimate>,
    /// Their families, where the policy has `children`.
    pub family: Vec<FamilyPart>,
    /// What keeps it from deleting even so.
    pub blocked_by: Vec<String>,
    /// What approving lets the daemon prune now.
    pub prunes: Option<PruneApproval>,
    /// Otherwise only pruning waits.
    #[serde(skip)]
    is_for_deletion: bool,
    #[serde(skip)]
    is_refused: bool,
    #[serde(skip)]
    repair: Option<Repair>,
    /// As they were when this was shown.
    #[serde(skip)]
    referrers: Vec<ReferrerState>,
    #[serde(skip)]
    lookup: Option<LookupEdit>,
}

/// What has to change for a folder to be used again.
enum Repair {
    Adopt { archive: Box<CollectionArchive>, owner: Box<Owner> },
    StartAnew { location: String },
}

/// `adopt_foreign` also offers folders that another cluster has written, as after a migration.
pub async fn pending_approvals(
    mongo: &Mongo,
    config: &Config,
    adopt_foreign: bool,
) -> Result<PendingApproval, WorkError> {
    let control = mongo.control(&config.daemon.control_database);
    let copies = HoldCopies::wherever_readable(config).await;
    let lost_holds = copies.lost(&control, &holds::as_followed(mongo, &control, config).await?).await?;
    let lost: Vec<Hold> = lost_holds.iter().flatten().cloned().collect();
    let (records, control_id) = (control.approval_records().await?, control.identity().await?.unwrap_or_default());
    let (mut approvals, mut finder) = (Vec::new(), BlockerFinder::new(mongo, config));
    let live = discover(mongo, config).await?.namespaces;
    for namespace in &live {
        let Ok(Some(info)) = CollectionInfo::observe(mongo, namespace).await else { continue };
        let assignment = assign(config, namespace);
        let referrers = referrers(mongo, &assignment).await?;
        for policy in &assignment.policies {
            for child in policy.links(namespace).below(namespace) {
                let Ok(Some(info)) = CollectionInfo::observe(mongo, &child).await else { continue };
                let Some((change, repair)) = repair(&control, policy, &info, &control_id, adopt_foreign).await else {
                    continue;
                };
                approvals.push(Approval {
                    changes: vec![change],
                    repair: Some(repair),
                    ..Approval::new(&child, &policy.name)
                });
            }
            let mut check = Approving::new(config, namespace, &records, &referrers).check(policy);
            let reader = FactReader { mongo, control: &control, config, info: &info, assignment: &assignment, policy };
            let lookup = match reader.groups().await {
                // It is among the blockers.
                Err(WorkError::Refused(_)) => None,
                found => found?.1,
            };
            check.add_lookup(lookup.as_ref().and_then(|edit| edit.change.clone()));
            let (change, repair) = repair(&control, policy, &info, &control_id, adopt_foreign).await.unzip();
            let mut changes: Vec<String> = check.changes.into_iter().chain(change).collect();
            if !check.spared.is_empty() {
                let shared = all_of([policy.query(), doc! { "$or": check.spared }]);
                let is_shared = mongo.count_within(namespace, &shared, 1, config.audit.query_timeout).await? != Some(0);
                let change = "documents that a former policy also matched are no longer kept";
                changes.extend(is_shared.then(|| change.into()));
            }
            if !changes.is_empty() {
                let mut blockers = finder.of(namespace, policy).await;
                blockers.retain(|blocker| !is_ended_by_approval(blocker));
                let is_refused = blockers.iter().any(Blocker::is_lasting);
                let counting = finder.deletable(namespace, policy, Moment::MAX, Some(&lost));
                let counted = if is_refused { None } else { counting.await.ok() };
                let (documents, family) = counted.map(|counted| (counted.documents, counted.family)).unzip();
                approvals.push(Approval {
                    changes,
                    documents,
                    family: family.unwrap_or_default(),
                    blocked_by: blockers.iter().map(ToString::to_string).collect(),
                    is_for_deletion: true,
                    is_refused,
                    repair,
                    referrers: referrers.clone(),
                    lookup,
                    ..Approval::new(namespace, &policy.name)
                });
            }
        }
    }
    let (prunes, unseen) = pending_prunes(mongo, &control, config, &live).await?;
    for prune in prunes {
        let is_same =
            |one: &Approval| one.namespace == prune.namespace && one.policy == prune.policy && one.prunes.is_none();
        let at = approvals.iter().position(is_same).unwrap_or_else(|| {
            approvals.push(Approval::new(&prune.namespace, &prune.policy));
            approvals.len() - 1
        });
        approvals[at].changes.push(prune.change.clone());
        approvals[at].prunes = Some(prune);
    }
    Ok(PendingApproval { approvals, lost_holds, unseen })
}

impl Approval {
    fn new(namespace: &Namespace, policy: &str) -> Self {
        Self {
            namespace: namespace.clone(),
            policy: policy.to_owned(),
            changes: Vec::new(),
            documents: Some(Estimate::exactly(0)),
            family: Vec::new(),
            blocked_by: Vec::new(),
            prunes: None,
            is_for_deletion: false,
            is_refused: false,
            repair: None,
            referrers: Vec::new(),
            lookup: None,
        }
    }

    /// What the policy would do now, as the end of a sentence.
    pub fn effect(&self) -> String {
        let deletion = self.is_for_deletion.then(|| {
            let due = self.documents.map_or("an unknown number of documents".into(), |due| due.to_string());
            let due = due + &FamilyPart::with_children(&self.family);
            match self.blocked_by.is_empty() {
                _ if self.is_refused => "deletes nothing while it is blocked".to_owned(),
                true => format!("would delete {due} now"),
                false => format!("would delete {due} once nothing blocks it"),
            }
        });
        let pruning = self.prunes.as_ref().map(|prune| {
            let PruneApproval { archive, former_name, batches, documents, bytes, .. } = prune;
            let further = match prune.further_batches {
                Some(0) => String::new(),
                Some(most) => format!(", and at most {most} more batches, which were not read"),
                None => ", and an unknown number that were not read".into(),
            };
            let size = ByteSize(*bytes);
            let under = former_name.as_ref().map_or_else(String::new, |name| format!(" under its former name {name}"));
            format!("would prune {batches} batches, {documents} documents, {size} from `{archive}`{under}{further}")
        });
        let repair =
            (deletion.is_none() && self.repair.is_some()).then(|| "would archive children here again".to_owned());
        deletion.into_iter().chain(repair).chain(pruning).join(", and ")
    }
}

/// A store that is down has nothing to offer.
async fn repair(
    control: &Control,
    policy: &Policy,
    info: &CollectionInfo,
    control_id: &ControlId,
    adopt_foreign: bool,
) -> Option<(String, Repair)> {
    let settings = policy.store()?;
    let archive = Store::open(settings).await.ok()?.archive(info.namespace());
    if has_vanished(control, settings, &archive, info).await.ok()? {
        let name = &settings.name;
        let change =
            format!("the folder in `{name}` is gone, with the deleted documents that it held; a new one is started");
        return Some((change, Repair::StartAnew { location: settings.location.to_string() }));
    }
    let owner = archive.owner().await.ok()??;
    let change = match owner.standing(info.namespace(), &info.claimant(control_id)) {
        Standing::ControlReplaced => "the control database was replaced, and its pauses and approvals are gone".into(),
        Standing::Foreign if adopt_foreign => {
            format!("this cluster takes over the collection's folder in `{}`", settings.name)
        }
        _ => return None,
    };
    Some((change, Repair::Adopt { archive: Box::new(archive), owner: Box::new(owner) }))
}

fn is_ended_by_approval(blocker: &Blocker) -> bool {
    use Refusal::{ControlReplaced, ForeignArchive, LostHolds, VanishedArchive};
    matches!(blocker, Blocker::Approval(_) | Blocker::ExportOnly)
        || matches!(blocker, Blocker::Fault(ControlReplaced | ForeignArchive(_) | LostHolds(_) | VanishedArchive(_)))
}

impl Operator<'_> {
    /// With `is_for_new_collections`, the approved policies' patterns also cover collections that appear later.
    pub async fn approve(&self, pending: &PendingApproval, is_for_new_collections: bool) -> Result<(), WorkError> {
        for hold in pending.lost_holds.iter().flatten() {
            self.restore_hold(hold).await?;
        }
        let mut by_collection: BTreeMap<&Namespace, (Vec<&Policy>, &[ReferrerState])> = BTreeMap::new();
        for approval in &pending.approvals {
            let namespace = &approval.namespace;
            let detail = format!("policy {:?} {}: {}", approval.policy, approval.effect(), approval.changes.join("; "));
            self.control.record("approve", Some(namespace), detail, &self.signature).await?;
            match &approval.repair {
                Some(Repair::Adopt { archive, owner }) => archive.adopt(Owner::clone(owner), &self.control_id).await?,
                Some(Repair::StartAnew { location }) => self.control.forget_archive(namespace, location).await?,
                None => {}
            }
            let policy = self.config.policies.iter().find(|policy| policy.name == approval.policy && policy.deletes());
            let is_approved = approval.is_for_deletion && assign(self.config, namespace).clash.is_none();
            if let Some(policy) = policy.filter(|_| is_approved) {
                by_collection.entry(namespace).or_insert((Vec::new(), &approval.referrers)).0.push(policy);
                if let Some(edit) = &approval.lookup {
                    edit.approve(&self.control).await?;
                }
            }
        }
        let mut records = self.control.approval_records().await?;
        let mut reaches: BTreeMap<&str, Reach> = BTreeMap::new();
        for (namespace, (policies, referrers)) in by_collection {
            let (approved, ended) =
                Approving::new(self.config, namespace, &records, referrers).approve(&policies, is_for_new_collections);
            self.control.save_approved(&approved).await?;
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
        self.approve_pruning(pending, is_for_new_collections).await
    }

    async fn approve_pruning(&self, pending: &PendingApproval, is_for_new_collections: bool) -> Result<(), WorkError> {
        let mut by_archive = BTreeMap::new();
        for prune in pending.approvals.iter().filter_map(|approval| approval.prunes.as_ref()) {
            let key = (&prune.namespace, &prune.former_name, &prune.location);
            let (_, policies) = by_archive.entry(key).or_insert((&prune.check, Vec::new()));
            policies.extend(self.config.policies.iter().find(|one| one.name == prune.policy).map(|one| &**one));
        }
        for (check, policies) in by_archive.into_values() {
            let approved = check.approve(&policies, is_for_new_collections, self.signature.at);
            self.control.save_approved_pruning(&approved).await?;
        }
        Ok(())
    }

    /// Its name may have been used again since it was lost.
    async fn restore_hold(&self, hold: &Hold) -> Result<(), WorkError> {
        self.record_on("hold-restore", hold).await?;
        if !self.control.add_hold(hold).await? {
            let name = format!("{} ({})", hold.name, hold.signature.at);
            self.control.add_hold(&hold.clone().named(name)).await?;
            self.control.note_release(hold).await?;
        }
        holds::follow(self.mongo, &self.control, self.config).await?;
        Ok(self.control.revoke_fences(None).await?)
    }
}
