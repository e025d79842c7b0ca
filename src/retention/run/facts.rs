//! Reads the facts that the permit is decided on. The daemon and the reports share it, so they cannot disagree.

use std::time::Duration;

use crate::{
    model::{Moment, Namespace},
    mongo::{
        Mongo, MongoError, code,
        control::{Control, Hold},
        read::{ReferenceFlaw, groups::GroupRules},
    },
    policy::{ApprovalCheck, ApprovalRecords, Approving, Assignment, Config, Policy, ReferrerState},
    retention::{
        base::{CollectionInfo, LookupEdit, Refusal, WorkError},
        holds::HoldCopies,
        permit::{HoldsAndPauses, PermitFacts},
    },
};

/// What a collection's approvals are judged by.
pub struct ApprovalFacts {
    pub records: ApprovalRecords,
    pub referrers: Vec<ReferrerState>,
    pub lookup: Option<LookupEdit>,
}

/// The referring collections of the deleting policies. One that is missing is a fault, which is found apart.
pub async fn referrers(mongo: &Mongo, assignment: &Assignment) -> Result<Vec<ReferrerState>, MongoError> {
    let mut referrers: Vec<ReferrerState> = Vec::new();
    let deleting = assignment.policies.iter().filter(|policy| policy.deletes());
    for namespace in deleting.flat_map(|policy| policy.references()).map(|reference| &reference.collection) {
        if referrers.iter().all(|known| known.namespace != *namespace)
            && let Some((source, uuid)) = mongo.source_of(namespace).await?
        {
            let is_empty = match mongo.is_empty(&source).await {
                Err(error) if error.code() == Some(code::MAX_TIME_EXPIRED) => true,
                is_empty => is_empty?,
            };
            referrers.push(ReferrerState { namespace: namespace.clone(), uuid: uuid.to_string(), is_empty });
        }
    }
    Ok(referrers)
}

/// One policy on one collection.
#[derive(Clone, Copy)]
pub struct FactReader<'a> {
    pub mongo: &'a Mongo,
    pub control: &'a Control,
    pub config: &'a Config,
    pub info: &'a CollectionInfo,
    pub assignment: &'a Assignment,
    pub policy: &'a Policy,
}

impl<'a> FactReader<'a> {
    /// All but the restraints, the lag and the faults of the archive, which are the caller's to add.
    pub async fn read(self) -> Result<(PermitFacts<'a>, ApprovalFacts), WorkError> {
        let Self { mongo, config, info, assignment, policy, .. } = self;
        let namespace = info.namespace();
        let access = info.scheme(policy).and_then(|scheme| info.access(&scheme.time_field, &policy.query()));
        let mut faults: Vec<Refusal> = access.err().into_iter().collect();
        for reference in policy.references() {
            let flaw = mongo.reference_flaw(namespace, reference, config.audit.query_timeout).await?;
            faults.extend(flaw.map(Refusal::Reference));
        }
        faults.extend(self.family_faults().await?);
        let records =
            self.control.approval_records_of(namespace, &assignment.members(namespace), config.loaded).await?;
        let referrers = referrers(mongo, assignment).await?;
        let mut approval: ApprovalCheck = Approving::new(config, namespace, &records, &referrers).check(policy);
        let (groups, lookup) = match self.groups().await {
            Err(WorkError::Refused(refusal)) => {
                faults.extend((!faults.contains(&refusal)).then_some(refusal));
                (None, None)
            }
            found => found?,
        };
        approval.add_lookup(lookup.as_ref().and_then(|edit| edit.change.clone()));
        let is_its_own =
            |one: &&ReferrerState| policy.references().iter().any(|named| named.collection == one.namespace);
        // One may have gone since it was checked above.
        let is_found = |name: &&Namespace| referrers.iter().any(|one| one.namespace == **name);
        let missing =
            policy.references().iter().map(|named| &named.collection).find(|name| !is_found(name) && faults.is_empty());
        faults.extend(missing.map(|name| Refusal::Reference(ReferenceFlaw::NoReferrer(name.clone()))));
        let facts = PermitFacts {
            policy,
            assignment,
            settings: &config.daemon,
            server: &info.server,
            now: Moment::MAX,
            is_time_series: info.series().is_some(),
            faults,
            unknown: Vec::new(),
            approval,
            groups,
            referrers: referrers.iter().filter(is_its_own).cloned().collect(),
            holds_and_pauses: HoldsAndPauses::default(),
            replication_lag: Duration::ZERO,
        };
        Ok((facts, ApprovalFacts { records, referrers, lookup }))
    }

    pub async fn groups(self) -> Result<(Option<GroupRules>, Option<LookupEdit>), WorkError> {
        let Some(rules) = self.info.group_rules(self.mongo, self.policy).await? else { return Ok((None, None)) };
        let edit = LookupEdit::find(self.mongo, self.control, self.assignment, self.policy, &rules).await?;
        Ok((Some(rules), edit))
    }

    async fn family_faults(self) -> Result<Vec<Refusal>, WorkError> {
        let (limit, mut faults) = (self.config.audit.query_timeout, Vec::new());
        let family = match self.info.family(self.mongo, self.policy, limit).await {
            Err(WorkError::Refused(refusal)) => return Ok(vec![refusal]),
            found => found?.map(|info| info.family),
        };
        for link in family.iter().flat_map(|family| family.all_links.iter()) {
            faults.extend(self.mongo.link_flaw(link, limit).await?.map(Refusal::Reference));
        }
        Ok(faults)
    }

    /// `holds` are all that are in force, and must have been read after `copies` were listed.
    pub async fn holds_and_pauses(self, holds: &[Hold], copies: &HoldCopies) -> Result<HoldsAndPauses, WorkError> {
        let (namespace, uuid) = (self.info.namespace(), Some(self.info.uuid));
        let here = holds.iter().filter(|hold| hold.applies_to(namespace, uuid));
        let held = here.map(|hold| Ok(hold.filter()?.query().clone())).collect::<Result<_, MongoError>>()?;
        let mut pauses = self.control.pauses().await?;
        let (children, mut held_children) = (self.policy.links(namespace).below(namespace), Vec::new());
        pauses.retain(|pause| children.iter().chain([namespace]).any(|member| pause.applies_to(member)));
        for child in children.iter().filter(|_| !holds.is_empty()) {
            let uuid = self.mongo.describe(child).await?.and_then(|found| found.uuid);
            for hold in holds.iter().filter(|hold| hold.applies_to(child, uuid)) {
                held_children.push((child.clone(), hold.filter()?.query().clone()));
            }
        }
        Ok(HoldsAndPauses { held, held_children, pauses, lost_holds: copies.lost_names(self.control, holds).await? })
    }
}
