//! Managed expiry. No checkpoint hides anything here: whatever is still there and eligible is unfinished work.

use super::{
    arm::Arming,
    departures::{begin_deleting, end_deleting},
    export::should_gather,
    facts::FactReader,
    orphans::{IntentScope, finish_families},
    search::DueSearch,
};
use crate::{
    archive::Standing,
    model::{ControlId, Moment, TimeRange},
    mongo::{
        control::{Progress, foldable_before},
        read::DueBy,
    },
    policy::{Approving, assign},
    retention::{
        base::{LookupEdit, Refusal, TurnOutcome, WorkError},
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
    search: &mut Option<DueSearch>,
) -> Result<Result<TurnOutcome, Vec<Blocker>>, WorkError> {
    let Pipeline { context, info, policy, .. } = pipeline;
    let (mongo, control, assignment) = (&context.mongo, &context.control(), &assign(&context.config, info.namespace()));
    let reader = FactReader { mongo, control, config: &context.config, info, assignment, policy };
    let (mut facts, approvals) = reader.read().await?;
    facts.now = pipeline.now;
    facts.holds_and_pauses = reader.holds_and_pauses(&context.known_holds.get(control).await?, hold_copies).await?;
    let is_replaced =
        pipeline.members().flat_map(|one| &one.destination).any(|archive| archive.standing != Standing::Ours);
    facts.faults.extend(is_replaced.then_some(Refusal::ControlReplaced));
    let decision = decide(&facts);
    // Rules that could not work are not recorded, or correcting them would need approval.
    let is_sound = |blocker: &Blocker| matches!(blocker, Blocker::Paused(_) | Blocker::Window);
    let approving = Approving::new(reader.config, info.namespace(), &approvals.records, &approvals.referrers);
    let last_search = search.take();
    if decision.as_ref().err().is_none_or(|blockers| blockers.iter().all(is_sound)) {
        if let Some(approval) = approving.renewed() {
            control.save_approved(&approval).await?;
        }
        if let Some(edit) = &approvals.lookup {
            edit.accept(control).await?;
        }
        let shortened_at = approvals.lookup.as_ref().map(LookupEdit::shortened_at);
        *search = Some(DueSearch::for_deletion(pipeline, &facts, shortened_at, last_search)?);
    }
    let (permit, search) = match (decision, search) {
        (Ok(permit), Some(search)) => (permit, search),
        (decision, _) => return Ok(Err(decision.err().unwrap_or_default())),
    };
    let arming = Arming { pipeline, reader, facts, copies: hold_copies, control_id };
    let (access, cutoff) = (pipeline.access()?, permit.cutoff());
    let mut outcome = finish_families(&arming, IntentScope::All).await?;
    if outcome == TurnOutcome::More {
        return Ok(Ok(outcome));
    }
    let ranges = match progress.deleting_from {
        Some(from) => vec![TimeRange { from, to: cutoff }],
        None => search.ranges(pipeline.now, cutoff).await?,
    };
    for range in ranges {
        let from = match work_in(pipeline, &permit, range, progress).await? {
            DueWork::Gathering => continue,
            DueWork::Nothing => {
                search.note_read(range, cutoff);
                continue;
            }
            DueWork::From(from) => from,
        };
        let pacer = Pacer::start(context, info, policy.load().clone()).await?;
        let (permit, deleters) = arming.arm(0).await?;
        let pass = Pass::comparing(&access, TimeRange { from, to: permit.cutoff() }, permit.query().clone());
        let (mode, held_children) = (Mode::Delete(deleters, Box::new(pacer)), permit.held_children().to_vec());
        let pass = Pass { scan_end: range.to, placeholders: policy.placeholders, held_children, mode, ..pass };
        let pass = Pass { groups: permit.groups().cloned(), ..pass };
        let (is_resumed, before) = (progress.deleting_from.is_some(), pipeline.tally.deleted.get());
        let passed = run_pass(&arming, pass, progress).await?;
        if passed == TurnOutcome::More
            || range.to < cutoff && search.starts_over(range, pipeline.tally.deleted.get() - before)
        {
            return Ok(Ok(TurnOutcome::More));
        }
        // A long round ends as unsettled, and would otherwise start over for ever. The slow round sees to the rest.
        if passed == TurnOutcome::Done || is_resumed || range.to < cutoff {
            search.note_read(range, cutoff);
        }
        outcome = outcome.max(passed);
    }
    Ok(Ok(outcome))
}

async fn run_pass(arming: &Arming<'_>, pass: Pass, progress: &mut Progress) -> Result<TurnOutcome, WorkError> {
    let pipeline = arming.pipeline;
    // A budget is for one cycle, so it is spent in one turn.
    let (has_budget, is_new_round) = (pipeline.policy.load().max_per_cycle.is_some(), progress.deleting_from.is_none());
    let limits = if has_budget { Limits::default() } else { Limits::one_turn() };
    let is_old_stretch = pass.scan_end < pass.range.to;
    let mut rounds = Vec::new();
    for member in pipeline.members() {
        rounds.push(begin_deleting(member, pass.range).await?);
    }
    let (mut passed, mut of_children) = (pipeline.run(Pass { limits, ..pass }).await, TurnOutcome::Done);
    // After a failure, a write may yet arrive. The next turn checks then.
    if passed.error.is_none() {
        let ending = async {
            of_children = finish_families(arming, IntentScope::Open).await?;
            for (member, round) in rounds.into_iter().enumerate() {
                let own = if member == 0 { Some(&passed) } else { passed.children.get(&member) };
                end_deleting(pipeline.member(member), round, own.and_then(|own| own.unsettled())).await?;
            }
            Ok(())
        };
        passed.error = ending.await.err();
    }
    progress.deleting_from = Some(passed.through).filter(|through| !passed.is_complete && *through > Moment::MIN);
    // What a reload, a hold or a failure has cut off is no trickle that is worth gathering.
    if !passed.is_complete {
        progress.last_expiry_batch_at = None;
    } else if passed.written.is_some() && !is_old_stretch {
        progress.last_expiry_batch_at = Some(pipeline.now);
    }
    let concluded = passed.conclude(progress)?;
    fold_receipts(pipeline, progress).await;
    match concluded {
        _ if has_budget => Ok(TurnOutcome::Done),
        _ if of_children > concluded => Ok(of_children),
        // The stretch before the resume point has not been looked at for a while.
        TurnOutcome::Done if !is_new_round => Ok(TurnOutcome::Unsettled),
        outcome => Ok(outcome),
    }
}

/// Once a day. Receipts that stay unfolded only take up room, so a failure stops nothing.
async fn fold_receipts(pipeline: &Pipeline<'_>, progress: &mut Progress) {
    let (namespace, end) = (pipeline.info.namespace(), foldable_before(pipeline.now));
    if progress.folded_before == Some(end) {
        return;
    }
    let _step = pipeline.mongo().step().await;
    let folded = pipeline.control().fold_receipts(namespace, end).await;
    if let Err(error) = &folded {
        tracing::warn!(namespace = %namespace.escaped(), %error, "old receipts could not be folded together");
    }
    progress.folded_before = folded.unwrap_or(true).then_some(end);
}

enum DueWork {
    Nothing,
    /// Too little for another batch yet.
    Gathering,
    From(Moment),
}

async fn work_in(
    pipeline: &Pipeline<'_>,
    permit: &Permit,
    range: TimeRange,
    progress: &Progress,
) -> Result<DueWork, WorkError> {
    let (mongo, access, query) = (pipeline.mongo(), &pipeline.access()?, permit.query());
    if progress.deleting_from.is_some() {
        return Ok(DueWork::From(range.from));
    }
    // An array can reach out of a stretch, and still be due.
    let is_old_stretch = range.to < permit.cutoff();
    let by = if is_old_stretch { DueBy::Earliest } else { access.source.due_by() };
    if mongo.count_due(access, range, query, by, 1).await? == 0 {
        return Ok(DueWork::Nothing);
    }
    let (real, _) = Due { mongo, access, query, placeholders: pipeline.policy.placeholders }.start(range).await?;
    if real != range && mongo.count_due(access, real, query, by, 1).await? == 0 {
        return Ok(DueWork::Nothing);
    }
    // The slow round must move on, and a stretch that waits would not grow.
    let gathers =
        !is_old_stretch && should_gather(pipeline, progress.last_expiry_batch_at, real, query, DueBy::Latest).await?;
    Ok(if gathers { DueWork::Gathering } else { DueWork::From(real.from) })
}
