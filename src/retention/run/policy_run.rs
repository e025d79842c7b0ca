//! One policy's run in a collection's turn: it takes each step that `next_step` names.

use std::time::Duration;

use super::{
    delete::delete,
    departures::{end_cut_off_deletions, follow_departures},
    export::{export, quarantine},
    recheck::recheck,
    rollups::{prepare_rollups, settle_rollups},
    search::DueSearch,
    steps::{NextStep, StepsTaken, export_age_cutoff, next_step},
};
use crate::{
    model::ControlId,
    mongo::control::Progress,
    policy::Undated,
    retention::{
        base::{TurnOutcome, WorkError},
        holds::{HoldCopies, SilentArchives},
        pipeline::Pipeline,
        ttl::{TrackedTtl, export_cutoff},
    },
};

/// For a collection with nothing in its archive, whose turns only check that the archive is there.
const LONGEST_REST: Duration = Duration::from_secs(3600);

pub struct PolicyRun<'a> {
    pub pipeline: Pipeline<'a>,
    pub hold_copies: HoldCopies,
    /// The TTLs that it has to keep ahead of.
    pub ttls: Vec<TrackedTtl>,
    pub progress: Progress,
    /// That of the rounds over each child's folder.
    of_children: Vec<Progress>,
    has_intents: bool,
    /// From the last turn, and then for the next.
    pub search: Option<DueSearch>,
}

/// Ends what was cut off in one member's folder, and gives its checkpoints.
async fn resume(pipeline: &Pipeline<'_>) -> Result<Progress, WorkError> {
    end_cut_off_deletions(pipeline).await?;
    let mut progress = pipeline.info.progress_under(&pipeline.control(), &pipeline.policy, &pipeline.scheme).await?;
    // Checkpoints belong to one archive, so they start over when its files do.
    let archive_id = pipeline.destination.as_ref().map(|destination| destination.owner.archive_id.clone());
    if progress.archive_id != archive_id {
        progress = Progress { archive_id, ..Progress::fresh(&progress.namespace, &progress.policy, &progress.scope) };
    }
    pipeline.tally.set_damaged(&pipeline.policy, &progress.recheck);
    Ok(progress)
}

impl<'a> PolicyRun<'a> {
    pub async fn start(
        pipeline: Pipeline<'a>,
        ttls: Vec<TrackedTtl>,
        silent: &SilentArchives,
    ) -> Result<Self, WorkError> {
        let (control, destination) = (pipeline.control(), pipeline.destination.as_ref());
        let hold_copies = match destination {
            Some(destination) => HoldCopies::in_store(destination.archive.store()).await?,
            None => HoldCopies::without_waiting_again(&pipeline.context.config, silent).await,
        };
        // A hold that cannot be read stops deletion by itself, and must not stop the export.
        if let Err(error) = hold_copies.bring_up_to_date(&control, &pipeline.context.known_holds).await {
            tracing::warn!(%error, "the copies of the holds in the archive are not up to date");
        }
        prepare_rollups(&pipeline).await?;
        let (progress, mut of_children) = (resume(&pipeline).await?, Vec::new());
        for child in &pipeline.children {
            of_children.push(resume(child).await?);
        }
        Ok(Self { pipeline, hold_copies, ttls, progress, of_children, has_intents: false, search: None })
    }

    /// All its work that no TTL presses for. `is_spent` says that it has used up its `max_per_cycle`.
    pub async fn advance(&mut self, control_id: &ControlId, is_spent: bool) -> Result<TurnOutcome, WorkError> {
        // An edit can be seen only until its document is deleted.
        let followed = follow_departures(&self.pipeline, &mut self.progress).await;
        let mut outcome = self.take_steps(control_id, is_spent).await.and_then(|outcome| followed.map(|()| outcome));
        let is_through = |outcome: &Result<_, _>| matches!(outcome, Ok(TurnOutcome::Done | TurnOutcome::Unsettled));
        if is_through(&outcome) {
            outcome = recheck(&self.pipeline, 0, &mut self.progress).await.and(self.tend_children().await).and(outcome);
        }
        let Self { pipeline, progress, .. } = self;
        let has_deleted = pipeline.policy.deletes() && !is_spent && progress.waiting.is_none();
        let settled = settle_rollups(pipeline, outcome.is_err(), has_deleted && is_through(&outcome)).await;
        pipeline.tally.set_damaged(&pipeline.policy, &progress.recheck);
        outcome.and_then(|outcome| settled.map(|()| outcome))
    }

    /// The slow rounds over the children's folders.
    async fn tend_children(&mut self) -> Result<(), WorkError> {
        let Self { pipeline, of_children, .. } = self;
        for (position, (child, progress)) in pipeline.children.iter().zip(of_children).enumerate() {
            let stored = progress.clone();
            let tended = follow_departures(child, progress).await.and(recheck(pipeline, position + 1, progress).await);
            child.tally.set_damaged(&child.policy, &progress.recheck);
            if *progress != stored {
                pipeline.control().save_progress(progress).await?;
            }
            tended?;
        }
        self.has_intents = pipeline.family.is_some() && pipeline.control().has_intents(pipeline.info.uuid).await?;
        Ok(())
    }

    /// What tells whether it has work again, and how soon its slow rounds want a turn anyway. `None` if every cycle does.
    pub fn rest(&self) -> Option<(DueSearch, Duration)> {
        let Self { pipeline, progress, .. } = self;
        let (policy, exports_early) = (&pipeline.policy, export_age_cutoff(&pipeline.policy, pipeline.now).is_some());
        if !policy.rollups.is_empty() || policy.exports_ahead_of_ttl() || self.has_intents {
            return None;
        }
        let for_deletion = if policy.deletes() { Some(self.search.clone()?) } else { None };
        let search = for_deletion.filter(|_| !exports_early).or_else(|| DueSearch::for_export(pipeline).ok())?;
        let has_rounds = progress.archived.is_some() || policy.undated == Undated::Quarantine;
        Some((search, if has_rounds { policy.batch_age } else { LONGEST_REST.max(policy.batch_age) }))
    }

    async fn take_steps(&mut self, control_id: &ControlId, is_spent: bool) -> Result<TurnOutcome, WorkError> {
        let Self { pipeline, hold_copies, ttls, progress, search, .. } = self;
        let mut taken = StepsTaken { deletion: is_spent.then_some(Ok(TurnOutcome::Done)), ..StepsTaken::default() };
        loop {
            match next_step(&pipeline.policy, pipeline.now, &taken) {
                NextStep::Quarantine => taken.is_quarantined = quarantine(pipeline, progress).await.map(|()| true)?,
                NextStep::Delete => {
                    taken.deletion = Some(delete(pipeline, hold_copies, control_id, progress, search).await?)
                }
                NextStep::Export(cutoff) => taken.export = Some(export(pipeline, cutoff, progress).await?),
                NextStep::ExportAheadOfTtl => {
                    let cutoff = export_cutoff(&pipeline.policy, ttls, pipeline.now);
                    taken.export = Some(export(pipeline, cutoff, progress).await?);
                    if let (Some(destination), Some(_), false) =
                        (&pipeline.destination, progress.archived, progress.is_bound)
                    {
                        destination.bind(&pipeline.control()).await?;
                        progress.is_bound = true;
                    }
                }
                NextStep::Fail(fault) => return Err(fault.into()),
                NextStep::End(outcome, waiting) => {
                    if let Some(why) =
                        waiting.as_ref().filter(|_| pipeline.context.is_one_off || waiting != progress.waiting)
                    {
                        tracing::warn!(namespace = %pipeline.info.namespace().escaped(), why, "deletion waits");
                    }
                    progress.waiting = waiting;
                    return Ok(outcome);
                }
            }
        }
    }
}
