//! `apply`: carries out the steps of a plan, one at a time.

use serde::Serialize;

use super::{audit, control_facts, preflight::objection};
use crate::{
    audit::{Action, ControlFacts, Plan, Step, steps},
    model::Namespace,
    mongo::{
        Mongo,
        catalog::{Kind, PARKED_TTL},
    },
    policy::{Config, assign},
    retention::{
        base::{TrailWriter, WorkError},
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
    let recorded = match control_facts::load(mongo, config).await {
        Ok(recorded) => recorded,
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
            take(&recorded, step, &mut record).await.unwrap_or_else(|error| StepOutcome::Failed(error.to_string()))
        };
        if matches!(outcome, StepOutcome::Failed(_)) {
            halted = Some(&step.namespace);
            record.add(step, &format!("failed: {}", step.action)).await;
        }
        outcomes.push(outcome);
    }
    (outcomes, record.note)
}

async fn take(recorded: &ControlFacts, step: &Step, record: &mut StepRecord<'_>) -> Result<StepOutcome, WorkError> {
    let TrailWriter { mongo, config, .. } = record.trail;
    let audited = audit::collection(mongo, config, recorded, &step.namespace).await?;
    // An earlier step can be an index build that took hours.
    let audited =
        audited.filter(|one| one.collection.uuid == step.collection_uuid && steps::is_needed(one, &step.action));
    let Some(audited) = audited else {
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
        Action::CreateTtlIndex { index, .. } if audited.collection.kind == Kind::TimeSeries => {
            mongo.create_index(namespace, index).await?
        }
        Action::CreateTtlIndex { ttl, index } => {
            // A hold can be placed during a long build, so the TTL starts only after a second check.
            mongo.create_dormant_ttl_index(namespace, index).await?;
            if let Some(reason) = objection(mongo, config, step).await {
                record.add(step, "the index is built, and its TTL stays switched off").await;
                return Ok(StepOutcome::Refused(format!("the index is built, with its TTL switched off: {reason}")));
            }
            mongo.set_ttl(namespace, Some(index.name()), ttl.after).await?
        }
        Action::CreateTimeIndex(index) | Action::CreateLookupIndex(index) => {
            mongo.create_index(namespace, index).await?
        }
        Action::SpreadIndex(index) => mongo.spread_ttl_index(namespace, index).await?,
        Action::Coarsen { bucketing, .. } => mongo.set_bucketing(namespace, bucketing).await?,
        Action::Unhide(name) => mongo.unhide_index(namespace, name).await?,
    }
    Ok(StepOutcome::Done)
}

/// Otherwise a later policy with an archive would restore a TTL that these steps leave off.
async fn forget_brake(mongo: &Mongo, config: &Config, namespace: &Namespace) -> Result<(), WorkError> {
    let brake = match mongo.control(&config.daemon.control_database).brake(namespace).await {
        // A user who never runs the daemon needs no control database.
        Err(error) if error.is_forbidden() => None,
        brake => brake?.filter(|brake| is_brake_abandoned(brake, &assign(config, namespace))),
    };
    let Some(brake) = brake else { return Ok(()) };
    Braking::new(mongo, config, namespace).forget(brake).await
}
