//! `plan` and `apply`: gathers what the planner needs, and carries its steps out one at a time.

use serde::Serialize;

use super::{blockers::BlockerFinder, control_facts, inspect, preflight};
use crate::{
    audit::{Action, AuditedCollection, ControlFacts, Estimate, Plan, Prospect, Remark, Step, Workload, plan, steps},
    model::{Moment, Namespace},
    mongo::{
        Mongo, MongoError,
        catalog::{Kind, PARKED_TTL},
    },
    policy::{Code, Config, Expiry, Policy, assign},
    retention::{
        base::{Refusal, TrailWriter, WorkError, discover},
        permit::Blocker,
        purge::overdue_copies,
        ttl::{Braking, is_brake_abandoned},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", content = "reason", rename_all = "lowercase")]
pub enum StepOutcome {
    Done,
    Refused(String),
    Failed(String),
    Skipped(String),
}

/// Only reads.
pub async fn plan(mongo: &Mongo, config: &Config) -> Result<Plan, MongoError> {
    let known = control_facts::load(mongo, config).await?;
    let mut plan = plan::plan(config, &inspect::observe(mongo, config, &known).await?);
    let relevant =
        known.findings.into_iter().filter(|finding| matches!(finding.code, Code::ApprovalNeeded | Code::Unreadable));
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
    let gives_index = |step: &Step| {
        matches!(
            step.action,
            Action::CreateTimeIndex(_) | Action::CreateTtlIndex { .. } | Action::Unhide(_) | Action::SpreadIndex(_)
        )
    };
    matches!(refusal, Refusal::NoTimeIndex { .. })
        && steps.iter().any(|step| step.namespace == *namespace && gives_index(step))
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
        work.past_retention = match finder.deletable(namespace, policy, Moment::MAX).await {
            Ok(count) => Some(count),
            Err(WorkError::Refused(Refusal::NoTimeIndex { .. })) => audited,
            Err(_) => audited.filter(|due| due.exact).map(|due| Estimate::at_most(due.count)).or(audited),
        };
    }
    if blockers.is_empty() { Prospect::Works } else { Prospect::Waits }
}

/// Not being able to tell is an objection too.
async fn objection(mongo: &Mongo, config: &Config, step: &Step) -> Option<String> {
    preflight::objection_to_ttl(mongo, config, &step.namespace, step.action.removes_more()?)
        .await
        .unwrap_or_else(|error| Some(format!("cannot tell whether TTL would reach unarchived or held data: {error}")))
}

/// What `apply` puts in the trail.
struct StepRecord<'a> {
    trail: TrailWriter<'a>,
    plan: &'a str,
    /// Why something could not be recorded.
    note: Option<String>,
}

impl StepRecord<'_> {
    async fn add(&mut self, step: &Step, what: &str) {
        let detail = format!("plan {}, policy {:?}: {what}", self.plan, step.policy);
        self.note = self.trail.record("apply", &step.namespace, detail).await.or(self.note.take());
    }
}

/// An outcome for each step, in order, and a note if the trail lacks one. `starting` hears of a step before it is tried.
pub async fn apply(
    mongo: &Mongo,
    config: &Config,
    plan: &Plan,
    reason: &str,
    mut starting: impl FnMut(&Step),
) -> (Vec<StepOutcome>, Option<String>) {
    let mut record = StepRecord { trail: TrailWriter { mongo, config, reason }, plan: &plan.id, note: None };
    let known = match control_facts::load(mongo, config).await {
        Ok(known) => known,
        Err(error) => return (vec![StepOutcome::Failed(error.to_string()); plan.steps.len()], None),
    };
    let mut outcomes = Vec::new();
    // The order of a collection's steps is what makes them safe, so none may follow one that failed.
    let mut halted: Option<&Namespace> = None;
    for step in &plan.steps {
        let outcome = if halted == Some(&step.namespace) {
            StepOutcome::Skipped("an earlier step on this collection failed".into())
        } else {
            starting(step);
            take(&known, step, &mut record).await.unwrap_or_else(|error| StepOutcome::Failed(error.to_string()))
        };
        if matches!(outcome, StepOutcome::Failed(_)) {
            halted = Some(&step.namespace);
            record.add(step, &format!("failed: {}", step.action)).await;
        }
        outcomes.push(outcome);
    }
    (outcomes, record.note)
}

async fn take(known: &ControlFacts, step: &Step, record: &mut StepRecord<'_>) -> Result<StepOutcome, WorkError> {
    let TrailWriter { mongo, config, .. } = record.trail;
    let subject = inspect::subject(mongo, config, known, &step.namespace).await?;
    let Some(subject) = subject.filter(|subject| still_needs(subject, step)) else {
        return Ok(StepOutcome::Failed("the collection changed while the plan was applied; run `apply` again".into()));
    };
    if let Some(reason) = objection(mongo, config, step).await {
        return Ok(StepOutcome::Refused(reason));
    }
    record.add(step, &step.description).await;
    let namespace = &step.namespace;
    if step.action.removes_more().is_some()
        && let Err(error) = forget_brake(mongo, config, namespace).await
    {
        // The role for `apply` cannot change the brakes.
        tracing::warn!(%error, "an old brake may stay on record; if a TTL index is left parked, a later policy with an archive would restore its TTL");
    }
    match &step.action {
        Action::SwitchOff(ttl) if ttl.index.is_none() => mongo.remove_own_ttl(namespace).await?,
        Action::SwitchOff(ttl) => mongo.set_ttl(namespace, ttl.index.as_deref(), PARKED_TTL).await?,
        Action::SetTtl { ttl, .. } => mongo.set_ttl(namespace, ttl.index.as_deref(), ttl.after).await?,
        // `collMod` cannot start the TTL of a time series' index.
        Action::CreateTtlIndex { index, .. } if subject.collection.kind == Kind::TimeSeries => {
            mongo.create_index(namespace, index).await?
        }
        Action::CreateTtlIndex { ttl, index } => {
            // A hold can be placed during a long build, so the TTL starts only after a second look.
            mongo.create_dormant_ttl_index(namespace, index).await?;
            if let Some(reason) = objection(mongo, config, step).await {
                record.add(step, "the index is built, and its TTL stays switched off").await;
                return Ok(StepOutcome::Refused(format!("the index is built, with its TTL switched off: {reason}")));
            }
            mongo.set_ttl(namespace, Some(index.name()), ttl.after).await?
        }
        Action::CreateTimeIndex(index) => mongo.create_index(namespace, index).await?,
        Action::SpreadIndex(index) => mongo.spread_ttl_index(namespace, index).await?,
        Action::Coarsen { bucketing, .. } => mongo.set_bucketing(namespace, bucketing).await?,
        Action::Unhide(name) => mongo.unhide_index(namespace, name).await?,
    }
    Ok(StepOutcome::Done)
}

/// Otherwise a later policy with an archive would give back a TTL that these steps leave off.
async fn forget_brake(mongo: &Mongo, config: &Config, namespace: &Namespace) -> Result<(), WorkError> {
    match mongo.control(&config.daemon.control_database).brake(namespace).await {
        Ok(Some(brake)) if is_brake_abandoned(&brake, &assign(config, namespace)) => {
            Braking::new(mongo, config, namespace).forget(brake).await
        }
        Ok(_) => Ok(()),
        // A user who never runs the daemon needs no control database.
        Err(error) if error.is_forbidden() => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// An earlier step can be an index build that took hours.
fn still_needs(subject: &AuditedCollection, step: &Step) -> bool {
    subject.collection.uuid == step.collection_uuid && steps::is_needed(subject, &step.action)
}
