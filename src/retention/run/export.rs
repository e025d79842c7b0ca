//! Export where the daemon does not delete: forward from the checkpoint, then a rolling sweep behind it.

use bson::Document;

use crate::{
    archive::Check,
    model::{Moment, Placeholders, TimeRange},
    mongo::{control::Progress, read::DueBy},
    policy::Expiry,
    retention::{
        base::{TurnOutcome, WorkError},
        pipeline::{Limits, Mode, Pass, Pipeline},
    },
};

/// A wait for more is pointless once this many documents are due.
pub const WORTH_A_BATCH: u64 = 5_000;
const SWEPT_BATCHES: usize = 64;
/// Any pass may go this many documents past its limit, to finish its batches.
const LONGEST_CHUNKS: u64 = 50_000;
const MOST_SWEEPS_OWED: u64 = 100;

fn exporting(pipeline: &Pipeline<'_>, range: TimeRange, limits: Limits) -> Result<Pass, WorkError> {
    // TTL takes a placeholder for a date like any other.
    let placeholders =
        if pipeline.policy.expiry() == Expiry::Ttl { Placeholders::Real } else { pipeline.policy.placeholders };
    Ok(Pass {
        placeholders,
        check: Check::Digest,
        limits,
        ..Pass::comparing(&pipeline.access()?, range, pipeline.policy.query())
    })
}

pub async fn should_gather(
    pipeline: &Pipeline<'_>,
    last_batch_at: Option<Moment>,
    range: TimeRange,
    query: &Document,
    by: DueBy,
) -> Result<bool, WorkError> {
    Ok(pipeline.is_recent(last_batch_at)
        && pipeline.mongo().count_due(&pipeline.access()?, range, query, by, WORTH_A_BATCH).await? < WORTH_A_BATCH)
}

pub async fn export(
    pipeline: &Pipeline<'_>,
    cutoff: Moment,
    progress: &mut Progress,
) -> Result<TurnOutcome, WorkError> {
    let behind = progress.exported_through.unwrap_or(Moment::MIN).min(cutoff);
    let ahead = TimeRange { from: behind, to: cutoff };
    if !should_gather(pipeline, progress.last_batch_at, ahead, &pipeline.policy.query(), DueBy::Earliest).await? {
        let passed = pipeline.run(exporting(pipeline, ahead, Limits::one_turn())?).await;
        progress.exported_through = Some(passed.through);
        progress.last_batch_at = passed.written.map(|_| pipeline.now).or(progress.last_batch_at);
        if passed.conclude(progress)? == TurnOutcome::More {
            return Ok(TurnOutcome::More);
        }
    }
    if !pipeline.is_recent(progress.last_sweep_batch_at) {
        sweep(pipeline, behind, progress).await?;
    }
    Ok(TurnOutcome::Done)
}

/// Finds edits and backdated inserts, a bounded stretch each cycle. It only ever adds. A round ends where the
/// checkpoint was when it began, or it might chase the checkpoint for ever.
async fn sweep(pipeline: &Pipeline<'_>, checkpoint: Moment, progress: &mut Progress) -> Result<(), WorkError> {
    if progress.sweeps_owed > 0 {
        progress.sweeps_owed -= 1;
        return Ok(());
    }
    let range = progress.unswept.filter(|range| range.to <= checkpoint).unwrap_or(TimeRange::before(checkpoint));
    let limits = Limits { documents: Some(pipeline.policy.sweep_documents), ..Limits::one_turn() };
    let stretch = TimeRange { to: end_of_stretch(pipeline, range).await?, ..range };
    let passed = pipeline.run(exporting(pipeline, stretch, limits)?).await;
    // A pass cannot stop among documents with one time, however many they are.
    if pipeline.access()?.source.is_as_written() {
        let shares = passed.taken / pipeline.policy.sweep_documents.max(LONGEST_CHUNKS);
        progress.sweeps_owed = shares.saturating_sub(1).min(MOST_SWEEPS_OWED);
    }
    let is_finished = passed.is_complete && stretch == range;
    progress.unswept = (!is_finished).then_some(TimeRange { from: passed.through, ..range });
    if passed.written.is_some() {
        progress.last_sweep_batch_at = Some(pipeline.now);
    }
    passed.error.map_or(Ok(()), Err)
}

/// Each batch and each time folder that a sweep meets costs a few requests to the store.
async fn end_of_stretch(pipeline: &Pipeline<'_>, range: TimeRange) -> Result<Moment, WorkError> {
    let Some(destination) = &pipeline.destination else { return Ok(range.to) };
    // What has left MongoDB is not swept.
    let oldest = pipeline.mongo().nth_time(&pipeline.access()?, range, &pipeline.policy.query(), 0).await?;
    let Some(from) = oldest.map(|oldest| oldest.max(range.from)) else { return Ok(range.to) };
    let mut spent = 0;
    for partition in destination.archive.partitions(TimeRange { from, ..range }).await? {
        spent += 2;
        for start in destination.archive.listing(partition).await?.batches.iter().map(|name| name.range.from) {
            spent += usize::from(start > from);
            if spent > SWEPT_BATCHES && start > from {
                return Ok(start.min(range.to));
            }
        }
    }
    Ok(range.to)
}

/// Copies documents without a time. They have no order to resume by, so each pass reads them all.
pub async fn quarantine(pipeline: &Pipeline<'_>, progress: &mut Progress) -> Result<(), WorkError> {
    if pipeline.is_recent(progress.last_quarantine_at) || !pipeline.access()?.source.is_as_written() {
        return Ok(());
    }
    progress.last_quarantine_at = Some(pipeline.now);
    let pass = Pass { mode: Mode::Quarantine, ..exporting(pipeline, TimeRange::ALL, Limits::default())? };
    pipeline.run(pass).await.error.map_or(Ok(()), Err)?;
    for range in pipeline.policy.placeholders.ranges() {
        let pass = Pass { placeholders: Placeholders::Real, ..exporting(pipeline, *range, Limits::default())? };
        pipeline.run(pass).await.conclude(progress)?;
    }
    Ok(())
}
