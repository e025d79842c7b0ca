//! `plan` and `apply`: gathers what the planner needs, and carries its steps out one at a time.

use serde::Serialize;

use super::{
    Refusal, WorkError,
    blockers::BlockerFinder,
    inspect, known,
    permit::Blocker,
    safeguard,
    ttl::{Braking, is_brake_abandoned},
};
use crate::{
    audit::{
        Code, Known, Subject,
        plan::{self, Plan, Remark, Step},
        steps::{self, Action},
    },
    mongo::{
        Mongo, MongoError,
        catalog::{Kind, PARKED_TTL},
        code,
    },
    policy::{Config, Namespace, assign},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", content = "reason", rename_all = "lowercase")]
pub enum Outcome {
    Done,
    Refused(String),
    Failed(String),
    Skipped(String),
}

/// Only reads.
pub async fn plan(mongo: &Mongo, config: &Config) -> Result<Plan, MongoError> {
    let known = known::load(mongo, config).await?;
    let mut plan = plan::plan(config, &inspect::observe(mongo, config, &known).await?);
    let relevant =
        known.findings.into_iter().filter(|finding| matches!(finding.code, Code::ApprovalNeeded | Code::Unreadable));
    plan.notes.extend(relevant.map(|finding| Remark { namespace: finding.namespace, message: finding.message }));
    let mut finder = BlockerFinder::new(mongo, config);
    for work in plan.managed.iter_mut().filter(|work| work.delete) {
        if let Some(policy) = config.policies.iter().find(|policy| policy.name == work.policy) {
            let blockers = finder.of(&work.namespace, policy).await;
            let has_steps = plan.steps.iter().any(|step| step.namespace == work.namespace);
            let is_planned =
                |blocker: &Blocker| has_steps && matches!(blocker, Blocker::Fault(Refusal::NoTimeIndex { .. }));
            let is_lasting = blockers.iter().any(|blocker| blocker.is_lasting() && !is_planned(blocker));
            work.block(blockers.iter().map(ToString::to_string).collect(), is_lasting);
        }
    }
    for step in &mut plan.steps {
        step.objection = objection(mongo, config, step).await;
    }
    Ok(plan)
}

/// Not being able to tell is an objection too.
async fn objection(mongo: &Mongo, config: &Config, step: &Step) -> Option<String> {
    safeguard::objection_to_ttl(mongo, config, &step.namespace, step.action.removes_more()?)
        .await
        .unwrap_or_else(|error| Some(format!("cannot tell whether TTL would reach unarchived or held data: {error}")))
}

/// An outcome for each step, in order. `starting` hears of a step before it is tried.
pub async fn apply(mongo: &Mongo, config: &Config, plan: &Plan, mut starting: impl FnMut(&Step)) -> Vec<Outcome> {
    let known = match known::load(mongo, config).await {
        Ok(known) => known,
        Err(error) => return vec![Outcome::Failed(error.to_string()); plan.steps.len()],
    };
    let mut outcomes = Vec::new();
    // The order of a collection's steps is what makes them safe, so none may follow one that failed.
    let mut halted: Option<&Namespace> = None;
    for step in &plan.steps {
        let outcome = if halted == Some(&step.namespace) {
            Outcome::Skipped("an earlier step on this collection failed".into())
        } else {
            starting(step);
            take(mongo, config, &known, step).await.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
        };
        if matches!(outcome, Outcome::Failed(_)) {
            halted = Some(&step.namespace);
        }
        outcomes.push(outcome);
    }
    outcomes
}

async fn take(mongo: &Mongo, config: &Config, known: &Known, step: &Step) -> Result<Outcome, WorkError> {
    let subject = inspect::subject(mongo, config, known, &step.namespace).await?;
    let Some(subject) = subject.filter(|subject| still_needs(subject, step)) else {
        return Ok(Outcome::Failed("the collection changed while the plan was applied; run `apply` again".into()));
    };
    if let Some(reason) = objection(mongo, config, step).await {
        return Ok(Outcome::Refused(reason));
    }
    let namespace = &step.namespace;
    if step.action.removes_more().is_some()
        && let Err(error) = forget_brake(mongo, config, namespace).await
    {
        // The role for `apply` cannot write to the control database.
        tracing::warn!(%error, "an old brake may stay on record; if a TTL index is left parked, a later policy with an archive would set it going");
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
                return Ok(Outcome::Refused(format!("the index is built, with its TTL switched off: {reason}")));
            }
            mongo.set_ttl(namespace, Some(index.name()), ttl.after).await?
        }
        Action::CreateTimeIndex(index) => mongo.create_index(namespace, index).await?,
        Action::SpreadIndex(index) => mongo.spread_ttl_index(namespace, index).await?,
        Action::Coarsen { bucketing, .. } => mongo.set_bucketing(namespace, bucketing).await?,
        Action::Unhide(name) => mongo.unhide_index(namespace, name).await?,
    }
    Ok(Outcome::Done)
}

/// Otherwise a later policy with an archive would give back a TTL that these steps leave off.
async fn forget_brake(mongo: &Mongo, config: &Config, namespace: &Namespace) -> Result<(), WorkError> {
    match mongo.control(&config.daemon.control_database).brake(namespace).await {
        Ok(Some(brake)) if is_brake_abandoned(&brake, &assign(config, namespace)) => {
            Braking::new(mongo, config, namespace).forget(brake).await
        }
        Ok(_) => Ok(()),
        // A user who never runs the daemon needs no control database.
        Err(error) if error.code() == Some(code::UNAUTHORIZED) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// An earlier step can be an index build that took hours.
fn still_needs(subject: &Subject, step: &Step) -> bool {
    subject.collection.uuid == step.collection_uuid && steps::is_needed(subject, &step.action)
}
