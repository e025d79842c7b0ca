//! Managed expiry. There is no checkpoint to trust here: whatever is still there and eligible is unfinished work.

use super::{
    arm::Fences,
    departures::{begin_deleting, end_deleting},
    export::should_gather,
    facts::FactReader,
};
use crate::{
    archive::Standing,
    model::{ControlId, Moment, TimeRange},
    mongo::{control::Progress, read::DueBy},
    policy::{Approving, assign},
    retention::{
        base::{Refusal, TurnOutcome, WorkError},
        holds::HoldCopies,
        permit::{Blocker, Permit, decide},
        pipeline::{Due, Limits, Mode, Pacer, Pass, Pipeline},
    },
};

/// Deletes what is due, or says what blocks that. `control_id` is the control database's as the turn began.
pub async fn delete(
    pipeline: &Pipeline<'_>,
    hold_copies: &HoldCopies,
    control_id: &ControlId,
    progress: &mut Progress,
) -> Result<Result<TurnOutcome, Vec<Blocker>>, WorkError> {
    let Pipeline { context, info, policy, .. } = pipeline;
    let (mongo, control, assignment) = (&context.mongo, &context.control(), &assign(&context.config, info.namespace()));
    let reader = FactReader { mongo, control, config: &context.config, info, assignment, policy };
    let (mut facts, approvals) = reader.read().await?;
    facts.now = pipeline.now;
    facts.holds_and_pauses = reader.holds_and_pauses(&control.holds().await?, hold_copies).await?;
    let is_replaced = pipeline.destination.as_ref().is_some_and(|archive| archive.standing != Standing::Ours);
    facts.faults.extend(is_replaced.then_some(Refusal::ControlReplaced));
    let decision = decide(&facts);
    // Rules that could not work are not recorded, or correcting them would need approval.
    let is_sound = |blocker: &Blocker| matches!(blocker, Blocker::Paused(_) | Blocker::Window);
    let approving = Approving::new(reader.config, info.namespace(), &approvals.records, &approvals.referrers);
    if decision.as_ref().err().is_none_or(|blockers| blockers.iter().all(is_sound))
        && let Some(approval) = approving.renewed()
    {
        control.save_approved(&approval).await?;
    }
    let permit = match decision {
        Ok(permit) => permit,
        Err(blockers) => return Ok(Err(blockers)),
    };
    let Some(range) = range_to_delete(pipeline, &permit, progress).await? else { return Ok(Ok(TurnOutcome::Done)) };
    let (access, pacer) = (pipeline.access()?, Pacer::start(context, info, policy.load().clone()).await?);
    if let Some(destination) = &pipeline.destination {
        destination.bind(control, info).await?;
    }
    let fences = Fences::raise(reader, pipeline.lease_guard, control_id).await?;
    let (permit, deleters) = fences.arm(reader, facts, hold_copies, &access, pipeline.rollups.clone()).await?;
    let pass = Pass::comparing(&access, range, permit.query().clone());
    let mode = Mode::Delete(deleters, Box::new(pacer));
    run_pass(pipeline, Pass { placeholders: policy.placeholders, mode, ..pass }, progress).await.map(Ok)
}

async fn run_pass(pipeline: &Pipeline<'_>, pass: Pass, progress: &mut Progress) -> Result<TurnOutcome, WorkError> {
    // A budget is for one cycle, so it is spent in one turn.
    let (has_budget, is_new_round) = (pipeline.policy.load().max_per_cycle.is_some(), progress.deleting_from.is_none());
    let limits = if has_budget { Limits::default() } else { Limits::one_turn() };
    let round = begin_deleting(pipeline, pass.range).await?;
    let mut passed = pipeline.run(Pass { limits, ..pass }).await;
    // After a failure, a write may yet arrive. The next turn checks then.
    if passed.error.is_none() {
        passed.error = end_deleting(pipeline, round, passed.unsettled()).await.err();
    }
    progress.deleting_from = Some(passed.through).filter(|through| !passed.is_complete && *through > Moment::MIN);
    progress.last_expiry_batch_at = passed.written.map(|_| pipeline.now).or(progress.last_expiry_batch_at);
    match passed.conclude(progress)? {
        _ if has_budget => Ok(TurnOutcome::Done),
        // The stretch before the resume point has not been looked at for a while.
        TurnOutcome::Done if !is_new_round => Ok(TurnOutcome::Unsettled),
        outcome => Ok(outcome),
    }
}

/// `None` if nothing is due, or too little for another batch yet.
async fn range_to_delete(
    pipeline: &Pipeline<'_>,
    permit: &Permit,
    progress: &Progress,
) -> Result<Option<TimeRange>, WorkError> {
    let (mongo, access, query) = (pipeline.mongo(), &pipeline.access()?, permit.query());
    if let Some(from) = progress.deleting_from {
        return Ok(Some(TimeRange { from, to: permit.cutoff() }));
    }
    let (range, by) = (TimeRange::before(permit.cutoff()), access.source.due_by());
    if mongo.count_due(access, range, query, by, 1).await? == 0 {
        return Ok(None);
    }
    let (real, _) = Due { mongo, access, query, placeholders: pipeline.policy.placeholders }.start(range).await?;
    let is_idle = real != range && mongo.count_due(access, real, query, by, 1).await? == 0
        || should_gather(pipeline, progress.last_expiry_batch_at, real, query, DueBy::Latest).await?;
    Ok((!is_idle).then_some(real))
}
