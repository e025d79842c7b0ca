//! Works off the intents: the children that deleted parents have left, by design, by a crash or by a late insert.

use std::{sync::Arc, time::Instant};

use itertools::Itertools;

use super::{
    arm::Arming,
    departures::{begin_deleting, end_deleting},
};
use crate::{
    model::Moment,
    mongo::{
        control::{INTENT_GRACE, Intent},
        read::family::Family,
    },
    policy::Load,
    retention::{
        base::{TURN, TurnOutcome, WorkError},
        pipeline::{LostParents, Mode, Orphans, Pacer},
    },
};

const KEYS_AT_ONCE: usize = 10_000;
/// Children that change under as many passes are left for the next turn.
const MOST_PASSES: usize = 3;

/// Which intents to look at.
#[derive(Clone, Copy)]
pub enum IntentScope {
    Open,
    /// Also those that were clear, where a child may have been added since.
    All,
}

pub async fn finish_families(arming: &Arming<'_>, which: IntentScope) -> Result<TurnOutcome, WorkError> {
    let pipeline = arming.pipeline;
    let Some(family) = &pipeline.family else { return Ok(TurnOutcome::Done) };
    let clear_before = match which {
        IntentScope::Open => Moment::MIN,
        // There may be no other run for a long time.
        IntentScope::All if pipeline.context.is_one_off => pipeline.now,
        IntentScope::All => pipeline.now - INTENT_GRACE,
    };
    let family = Arc::new(family.under_holds(&arming.facts.holds_and_pauses.held_children));
    let mut work = IntentWork { arming, family, deadline: Instant::now() + TURN, has_deleted: false };
    let mut outcome = work.through_all(clear_before).await?;
    // A child that went may have left intents of its own.
    for _ in 0..work.family.members.len() {
        if std::mem::take(&mut work.has_deleted) && outcome != TurnOutcome::More {
            outcome = work.through_all(Moment::MIN).await?;
        }
    }
    Ok(outcome)
}

struct IntentWork<'a> {
    arming: &'a Arming<'a>,
    family: Arc<Family>,
    deadline: Instant,
    has_deleted: bool,
}

impl IntentWork<'_> {
    /// One whose policy has been renamed or removed falls to another that archives.
    fn is_ours(&self, intent: &Intent) -> bool {
        let (policy, policies) = (&self.arming.pipeline.policy, &self.arming.reader.assignment.policies);
        intent.policy == policy.name || policy.store().is_some() && policies.iter().all(|one| one.name != intent.policy)
    }

    fn has_been_clear_for_long(&self, intent: &Intent) -> bool {
        intent.clear_since.is_some_and(|since| Moment::from(since) < self.arming.pipeline.now - INTENT_GRACE)
    }

    async fn through_all(&mut self, clear_before: Moment) -> Result<TurnOutcome, WorkError> {
        let (control, root) = (self.arming.reader.control, self.arming.pipeline.info.uuid);
        let (mut after, mut outcome) = (None, TurnOutcome::Done);
        loop {
            let page = control.intents(root, clear_before, after).await?;
            let Some(last) = page.last() else { return Ok(outcome) };
            after = Some(last.id);
            let ours = page.into_iter().filter(|intent| self.is_ours(intent));
            for (link, intents) in ours.into_group_map_by(|intent| intent.link_in(&self.family)) {
                let Some(link) = link else {
                    // The audit reports the others.
                    let done = intents.iter().filter(|intent| self.has_been_clear_for_long(intent));
                    control.remove_intents(&done.map(|intent| intent.id).collect_vec()).await?;
                    continue;
                };
                let mut intents = intents.into_iter().peekable();
                while intents.peek().is_some() {
                    let (mut lost, mut ends) =
                        (LostParents { family: self.family.clone(), link, keys: Vec::new() }, Vec::new());
                    while let Some(intent) = intents.next_if(|_| lost.keys.len() < KEYS_AT_ONCE) {
                        let start = lost.keys.len();
                        lost.keys.extend(intent.keys()?);
                        ends.push((intent, start..lost.keys.len()));
                    }
                    outcome = outcome.max(self.finish(lost, ends).await?);
                    if outcome == TurnOutcome::More {
                        return Ok(outcome);
                    }
                }
            }
        }
    }

    /// Each intent comes with the positions of its keys.
    async fn finish(
        &mut self,
        lost: LostParents,
        intents: Vec<(Intent, std::ops::Range<usize>)>,
    ) -> Result<TurnOutcome, WorkError> {
        let (pipeline, control) = (self.arming.pipeline, self.arming.reader.control);
        for _ in 0..MOST_PASSES {
            let Orphans::Kept(kept) = pipeline.find_orphans(&lost).await? else {
                let is_late = self.has_deleted && Instant::now() >= self.deadline;
                if is_late || !self.delete(lost.clone()).await? {
                    return Ok(TurnOutcome::More);
                }
                continue;
            };
            // Only by its copy does a held child keep the rest of its family from a prune or an erase.
            if !kept.is_empty() && pipeline.destination.is_some() {
                pipeline.run_orphans(lost.clone(), Mode::Export).await.error.map_or(Ok(()), Err)?;
            }
            // Later chunks under a deleted file's `_id` are those of a new upload.
            let is_final = self.family.links[lost.link].link.leads_to_chunks();
            let (mut open, mut done, mut clear) = (Vec::new(), Vec::new(), Vec::new());
            for (intent, keys) in &intents {
                match intent.clear_since {
                    since if keys.clone().any(|key| kept.contains(&key)) => open.extend(since.map(|_| intent.id)),
                    _ if is_final || self.has_been_clear_for_long(intent) => done.push(intent.id),
                    since => clear.extend(since.is_none().then_some(intent.id)),
                }
            }
            tokio::try_join!(control.note_open(&open), control.remove_intents(&done), control.note_clear(&clear))?;
            return Ok(TurnOutcome::Done);
        }
        Ok(TurnOutcome::Unsettled)
    }

    /// False if it did not get to the end.
    async fn delete(&mut self, mut lost: LostParents) -> Result<bool, WorkError> {
        let (pipeline, head) = (self.arming.pipeline, lost.member());
        // A family that has begun to go is finished, whatever the budget.
        let load = Load { max_per_cycle: None, ..pipeline.policy.load().clone() };
        let pacer = Pacer::start(pipeline.context, &pipeline.member(head).info, load).await?;
        let (permit, deleters) = self.arming.arm(head).await?;
        lost.family = Arc::new(lost.family.under_holds(permit.held_children()));
        let mut rounds = Vec::new();
        for member in [head].into_iter().chain(lost.family.below(head)) {
            rounds.push((member, begin_deleting(pipeline.member(member), lost.times()).await?));
        }
        let mut passed = pipeline.run_orphans(lost, Mode::Delete(deleters, Box::new(pacer))).await;
        passed.error.take().map_or(Ok(()), Err)?;
        for (member, round) in rounds {
            let own = if member == head { Some(&passed) } else { passed.children.get(&member) };
            end_deleting(pipeline.member(member), round, own.and_then(|own| own.unsettled())).await?;
        }
        self.has_deleted |= passed.deleted > 0;
        Ok(passed.is_complete)
    }
}
