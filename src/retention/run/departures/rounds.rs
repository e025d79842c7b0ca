//! When the archived documents are looked up: after a round of deletion, once they expire, and in a slow round.

use std::time::{Duration, Instant};

use super::{check::DepartureCheck, sighting::RemovedBy};
use crate::{
    archive::{CollectionArchive, Deleting},
    model::{Filter, Moment, TimeRange},
    mongo::{catalog::Ttl, control::Progress, read::Source},
    policy::Expiry,
    retention::{base::WorkError, pipeline::Pipeline},
};

/// A daemon's share of one turn, so that the export does not wait.
const PATIENCE: Duration = Duration::from_secs(5);
/// What one step of the round takes in at most, besides `sweep_documents`.
const STEP_BATCHES: usize = 64;
/// Deletion goes in time order, so one that was cut off did not get past this many batches that lost nothing.
const UNTOUCHED_IN_A_ROW: usize = 16;

pub async fn begin_deleting(pipeline: &Pipeline<'_>, range: TimeRange) -> Result<Deleting, WorkError> {
    let round = Deleting { first: pipeline.lease_guard.next_batch(), range, started_at: pipeline.info.server.now };
    if let Some(archive) = tracked_archive(pipeline) {
        archive.begin_deleting(&round).await?;
    }
    Ok(round)
}

/// `unsettled` spans the copies that the round took, unless it wrote and deleted every one.
pub async fn end_deleting(
    pipeline: &Pipeline<'_>,
    round: Deleting,
    unsettled: Option<TimeRange>,
) -> Result<(), WorkError> {
    let Some(archive) = tracked_archive(pipeline) else { return Ok(()) };
    if let Some(range) = unsettled {
        let mut check =
            DepartureCheck::new(pipeline, archive, RemovedBy::ThisTurn(round.started_at), range.to, Some(round));
        for name in archive.batches(range).await? {
            check.at(&name).await?;
        }
    }
    Ok(archive.end_deleting(&round).await?)
}

/// Finishes the record of each round of deletion that was cut off. It must come before any export.
pub async fn end_cut_off_deletions(pipeline: &Pipeline<'_>) -> Result<(), WorkError> {
    let Some(archive) = tracked_archive(pipeline) else { return Ok(()) };
    for round in archive.unfinished_deletions().await? {
        let mut check = DepartureCheck::new(
            pipeline,
            archive,
            RemovedBy::CutOffTurn(round.started_at),
            round.range.to,
            Some(round),
        );
        let mut untouched = 0;
        for name in archive.batches(round.range).await? {
            if untouched < UNTOUCHED_IN_A_ROW || round.wrote(name.id) {
                untouched = if check.at(&name).await?.is_none_or(|seen| seen.has_losses) { 0 } else { untouched + 1 };
            }
        }
        archive.end_deleting(&round).await?;
    }
    Ok(())
}

/// Looks at what has just expired, and then at the next stretch of a round over all that may still be live.
pub async fn follow_departures(pipeline: &Pipeline<'_>, progress: &mut Progress) -> Result<(), WorkError> {
    let Some(archive) = tracked_archive(pipeline).filter(|_| !pipeline.is_recent(progress.departures_at)) else {
        return Ok(());
    };
    let (remover, end) = match expires_after(pipeline) {
        Some(after) => (RemovedBy::Expiry(after), pipeline.now - after),
        None => (RemovedBy::Application, Moment::MIN),
    };
    // Without a change stream, only an edit that is seen before its document can expire is certainly one.
    let until_next = pipeline.policy.batch_age + 2 * pipeline.context.config.daemon.interval;
    let ahead = if progress.changes.is_some() { end } else { end + until_next };
    let fresh = TimeRange { from: progress.departures_through.unwrap_or(end), to: ahead };
    let mut live = archive.live_batches().await?;
    live.retain(|name| name.id.epoch < pipeline.lease_guard.lease.epoch);
    let resume_at = live.partition_point(|name| Some(name.id.to_string()) <= progress.departures_after);
    live.rotate_left(resume_at);
    (progress.departures_at, progress.departures_through) =
        (Some(pipeline.now), Some(end).filter(|end| *end > Moment::MIN));
    let mut check = DepartureCheck::new(pipeline, archive, remover, end, None);
    (check.ahead, check.seen_at) = (ahead, progress.departures_rounds[1].unwrap_or(Moment::MIN));
    let (started, mut copies) = (Instant::now(), 0);
    let has_time = |check: &DepartureCheck<'_>| {
        pipeline.context.is_one_off || started.elapsed() < PATIENCE.min(pipeline.policy.batch_age) + check.waited()
    };
    for name in live.iter().filter(|name| name.range.overlaps(fresh)) {
        if has_time(&check) {
            check.at_current_revision(name).await?;
        }
    }
    check.ahead = Moment::MAX;
    for name in live.iter().take(STEP_BATCHES) {
        let position = Some(name.id.to_string());
        if position <= std::mem::replace(&mut progress.departures_after, position.clone()) {
            progress.departures_rounds = [Some(pipeline.now), progress.departures_rounds[0]];
        }
        // A batch that was passed over was last seen in some earlier round.
        let checked = check.at_current_revision(name).await.inspect_err(|_| progress.departures_rounds = [None; 2]);
        copies += checked?.map_or(0, |seen| seen.copies);
        if copies >= pipeline.policy.sweep_documents || !has_time(&check) {
            break;
        }
    }
    Ok(())
}

/// The age at which a TTL, or whatever else the policy relies on, removes its documents.
fn expires_after(pipeline: &Pipeline<'_>) -> Option<Duration> {
    let reaches = |ttl: &Ttl| {
        ttl.field == pipeline.scheme.time_field.path
            && !ttl.is_parked()
            && !Filter::are_disjoint(&ttl.filter, &pipeline.policy.query())
    };
    let external = pipeline.policy.shortest_life().filter(|_| pipeline.policy.expiry() == Expiry::External);
    pipeline.info.ttls().into_iter().filter(reaches).map(|ttl| ttl.after).chain(external).min()
}

/// A bucket is never edited into another, so a time series needs none of this.
fn tracked_archive<'a>(pipeline: &'a Pipeline<'_>) -> Option<&'a CollectionArchive> {
    let destination = pipeline.destination.as_ref().filter(|_| Source::of(&pipeline.info.collection).is_as_written());
    destination.map(|destination| &destination.archive)
}
