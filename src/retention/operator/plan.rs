//! `plan`: gathers what the planner needs, and adds what the daemon would then do. It only reads.

use super::{audit::observe_with, blockers::BlockerFinder, control_facts, preflight::objection};
use crate::{
    audit::{Action, Estimate, Plan, Prospect, Remark, Step, Workload, plan},
    model::{Moment, Namespace},
    mongo::{
        Mongo, MongoError,
        read::{ReferenceFlaw, groups::GroupFlaw},
    },
    policy::{Code, Config, Expiry, Policy, assign},
    retention::{
        base::{Refusal, WorkError, discover},
        permit::Blocker,
        purge::overdue_copies,
    },
};

pub async fn plan(mongo: &Mongo, config: &Config) -> Result<Plan, MongoError> {
    let recorded = control_facts::load(mongo, config).await?;
    let mut plan = plan::plan(config, &observe_with(mongo, config, &recorded).await?);
    let relevant =
        recorded.findings.into_iter().filter(|finding| matches!(finding.code, Code::ApprovalNeeded | Code::Unreadable));
    let overdue = overdue_copies(mongo, config).await;
    plan.notes.retain(|note| note.namespace.as_ref().is_none_or(|name| !overdue.former_names.contains(name)));
    let relevant = relevant.chain(overdue.findings);
    plan.notes.extend(relevant.map(|finding| Remark { namespace: finding.namespace, message: finding.message }));
    let mut finder = BlockerFinder::new(mongo, config);
    add_refused(mongo, config, &finder, &mut plan).await;
    for work in &mut plan.managed {
        if let Some(policy) = config.policies.iter().find(|policy| policy.name == work.policy) {
            let prospect = foresee(&mut finder, policy, &plan.steps, work).await;
            work.settle(policy, prospect);
        }
    }
    for step in &mut plan.steps {
        step.objection = objection(mongo, config, step).await;
    }
    Ok(plan)
}

/// Whether the plan's own steps end the refusal.
fn is_planned(refusal: &Refusal, namespace: &Namespace, steps: &[Step]) -> bool {
    if let Refusal::Reference(ReferenceFlaw::Unindexed(side)) = refusal {
        return steps
            .iter()
            .any(|step| step.namespace == side.collection && matches!(step.action, Action::CreateLookupIndex(_)));
    }
    if let Refusal::Groups(GroupFlaw::Unindexed(_)) = refusal {
        return steps
            .iter()
            .any(|step| step.namespace == *namespace && matches!(step.action, Action::CreateLookupIndex(_)));
    }
    use Action::{CreateTimeIndex, CreateTtlIndex, SpreadIndex, Unhide};
    let mut actions = steps.iter().filter(|step| step.namespace == *namespace).map(|step| &step.action);
    matches!(refusal, Refusal::NoTimeIndex { .. })
        && actions
            .any(|action| matches!(action, CreateTimeIndex(_) | CreateTtlIndex { .. } | Unhide(_) | SpreadIndex(_)))
}

/// The work that the daemon would refuse, and that has no workload to say so: on views, and ahead of a TTL.
async fn add_refused(mongo: &Mongo, config: &Config, finder: &BlockerFinder<'_>, plan: &mut Plan) {
    // The plan has named the databases that cannot be listed.
    for namespace in discover(mongo, config).await.unwrap_or_default().namespaces {
        for policy in assign(config, &namespace).policies.iter().filter(|policy| policy.has_work()) {
            if plan.managed.iter().any(|work| work.namespace == namespace && work.policy == policy.name) {
                continue;
            }
            let Ok(Some(refusal)) = finder.refusal(&namespace, policy).await else { continue };
            if policy.expiry() == Expiry::Managed {
                plan.managed.push(Workload::new(&namespace, policy, None));
            } else if !is_planned(&refusal, &namespace, &plan.steps) {
                let message = format!("The daemon exports nothing for the policy `{}`: {refusal}.", policy.name);
                plan.notes.push(Remark { namespace: Some(namespace.clone()), message });
            }
        }
    }
}

/// Puts the daemon's own blockers and count in `work`.
async fn foresee(finder: &mut BlockerFinder<'_>, policy: &Policy, steps: &[Step], work: &mut Workload) -> Prospect {
    if !policy.has_work() {
        return Prospect::Works;
    }
    let namespace = &work.namespace;
    let refusal = finder.refusal(namespace, policy).await;
    let blockers = match &refusal {
        _ if policy.deletes() => finder.of(namespace, policy).await,
        Ok(refusal) => refusal.iter().cloned().map(Blocker::Fault).collect(),
        Err(error) => vec![Blocker::Unknown(error.to_string())],
    };
    work.blocked_by = blockers.iter().map(ToString::to_string).collect();
    let stands = |refusal: &Refusal| !is_planned(refusal, namespace, steps);
    if refusal.ok().flatten().is_some_and(|refusal| stands(&refusal) && refusal != Refusal::ControlReplaced) {
        return Prospect::Refused;
    }
    if blockers.iter().any(|blocker| blocker.is_lasting() && matches!(blocker, Blocker::Fault(one) if stands(one))) {
        return Prospect::NeverDeletes;
    }
    if policy.deletes() {
        // Without the index only the audit has counted, and it knows nothing of references.
        let audited = work.past_retention.and_then(|due| match policy.references().is_empty() {
            true => Some(due),
            false => due.exact.then(|| Estimate::at_most(due.count)),
        });
        work.past_retention = match finder.deletable(namespace, policy, Moment::MAX, None).await {
            Ok(counted) => {
                (work.family, work.bytes) = (counted.family, Some(counted.bytes));
                Some(counted.documents)
            }
            Err(WorkError::Refused(Refusal::NoTimeIndex { .. })) => audited,
            Err(_) => audited.filter(|due| due.exact).map(|due| Estimate::at_most(due.count)).or(audited),
        };
    }
    if blockers.is_empty() { Prospect::Works } else { Prospect::Waits }
}
