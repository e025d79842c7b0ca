//! Records which archived documents have left MongoDB, by looking their `_id`s up after a deletion or their expiry.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{WorkError, task::Task};
use crate::{
    archive::{ArchiveError, BatchId, BatchName, Deleting, Departures, Fate, Scheme, Shelf, Sighting, Unsettled},
    mongo::{changes::DocumentId, control::Progress},
    policy::{Expiry, Moment, TimeRange},
};

/// A daemon's share of one turn, so that the export does not wait.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long an expired document that is still there is looked for again.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// Deletion goes in time order, so one that was cut off did not get past this many batches that lost nothing.
const UNTOUCHED_IN_A_ROW: usize = 16;

/// What may have removed the documents, and since when.
#[derive(Clone, Copy)]
enum Remover {
    /// This very turn, so hardly anyone has had the time to use an `_id` again.
    ThisTurn(Moment),
    CutOffTurn(Moment),
    Expiry(Duration),
    /// Its delete and insert cannot be told from an edit, unless a look falls between them.
    Application,
}

impl Remover {
    fn since(self, copy: &Unsettled) -> Moment {
        match self {
            Self::ThisTurn(started_at) | Self::CutOffTurn(started_at) => started_at,
            Self::Expiry(after) => copy.time + after,
            Self::Application => Moment::MAX,
        }
    }
}

/// One look at a stretch of time.
struct Look<'a> {
    task: &'a Task<'a>,
    shelf: &'a Shelf,
    remover: Remover,
    /// The copies before this time may be gone.
    end: Moment,
    /// Those up to this time are looked at too.
    ahead: Moment,
    /// Its batches are not presumed gone.
    round: Option<Deleting>,
}

#[derive(Default)]
struct Looked {
    has_losses: bool,
    earliest_waiting: Option<Moment>,
}

impl Task<'_> {
    /// A bucket is never edited into another, so a time series needs none of this.
    fn tracked_shelf(&self) -> Option<&Shelf> {
        self.destination.as_ref().map(|destination| &destination.shelf).filter(|_| self.access.series.is_none())
    }

    pub(super) async fn begin_deleting(&self, range: TimeRange) -> Result<Deleting, WorkError> {
        let round = Deleting { first: self.tenure.next_batch(), range, started_at: self.subject.server.now };
        if let Some(shelf) = self.tracked_shelf() {
            shelf.begin_deleting(&round).await?;
        }
        Ok(round)
    }

    /// `unsettled` spans the copies that the round took, unless it wrote and deleted every one.
    pub(super) async fn end_deleting(&self, round: Deleting, unsettled: Option<TimeRange>) -> Result<(), WorkError> {
        let Some(shelf) = self.tracked_shelf() else { return Ok(()) };
        if let Some(range) = unsettled {
            let remover = Remover::ThisTurn(round.started_at);
            let look = Look { task: self, shelf, remover, end: range.to, ahead: range.to, round: Some(round) };
            for name in shelf.batches(range).await? {
                look.at(&name).await?;
            }
        }
        Ok(shelf.end_deleting(&round).await?)
    }

    /// Finishes the record of each round of deletion that was cut off. It must come before any export.
    pub(super) async fn end_cut_off_deletions(&self) -> Result<(), WorkError> {
        let Some(shelf) = self.tracked_shelf() else { return Ok(()) };
        for round in shelf.unfinished_deletions().await? {
            let (remover, end) = (Remover::CutOffTurn(round.started_at), round.range.to);
            let (look, mut untouched) = (Look { task: self, shelf, remover, end, ahead: end, round: Some(round) }, 0);
            for name in shelf.batches(round.range).await? {
                if untouched < UNTOUCHED_IN_A_ROW || round.wrote(name.id) {
                    untouched =
                        if look.at(&name).await?.is_none_or(|seen| seen.has_losses) { 0 } else { untouched + 1 };
                }
            }
            shelf.end_deleting(&round).await?;
        }
        Ok(())
    }

    /// Looks for what is missing from the batches that a sweep has just compared: it was deleted, or its time edited.
    pub(super) async fn follow_sweep(&self, swept: TimeRange, unchanged: &HashSet<BatchId>) -> Result<(), WorkError> {
        let Some(shelf) = self.tracked_shelf() else { return Ok(()) };
        // What has expired gets a look of its own.
        let expires = self.policy.delete || self.policy.expiry != Expiry::Managed;
        let range =
            TimeRange { from: if expires { swept.from.max(self.retention_cutoff()) } else { swept.from }, ..swept };
        let look =
            Look { task: self, shelf, remover: Remover::Application, end: Moment::MIN, ahead: range.to, round: None };
        let started = Instant::now();
        for name in if range.is_empty() { Vec::new() } else { shelf.batches(range).await? } {
            let is_due = name.id.epoch < self.tenure.lease.epoch && !unchanged.contains(&name.id);
            if is_due && (self.job.is_one_off || started.elapsed() < PATIENCE) {
                look.at(&name).await?;
            }
        }
        Ok(())
    }

    /// Follows behind a TTL, or whatever else removes the documents at their age.
    pub(super) async fn follow_expiry(&self, progress: &mut Progress) -> Result<(), WorkError> {
        let ttls = self.subject.ttls().into_iter().filter(|ttl| ttl.field == self.scheme.time_field.path);
        let external = self.policy.retain.filter(|_| self.policy.expiry == Expiry::External);
        let after = ttls.filter(|ttl| !ttl.is_parked()).map(|ttl| ttl.after).chain(external).min();
        let (Some(shelf), Some(after)) = (self.tracked_shelf(), after) else { return Ok(()) };
        if self.is_recent(progress.departures_at) {
            return Ok(());
        }
        let (end, started) = (self.now - after, Instant::now());
        // Without a change stream, only an edit that is seen before its document can expire is certainly one.
        let until_next = self.policy.batch_age + 2 * self.job.config.daemon.interval;
        let ahead = if progress.changes.is_some() { end } else { end + until_next };
        let look = Look { task: self, shelf, remover: Remover::Expiry(after), end, ahead, round: None };
        let (from, mut through) = (progress.departures_through.unwrap_or(Moment::MIN).min(end), end);
        for name in shelf.batches(TimeRange { from, to: ahead }).await? {
            if !self.job.is_one_off && started.elapsed() > PATIENCE && name.range.from > from {
                progress.departures_through = Some(name.range.from.min(end));
                return Ok(());
            }
            through =
                look.at(&name).await?.and_then(|seen| seen.earliest_waiting).map_or(through, |at| at.min(through));
        }
        (progress.departures_at, progress.departures_through) = (Some(self.now), Some(through.max(end - LONGEST_WAIT)));
        Ok(())
    }
}

impl Look<'_> {
    /// `None` if the batch needs no look, or allows none.
    async fn at(&self, name: &BatchName) -> Result<Option<Looked>, WorkError> {
        match self.record(name).await {
            // Its documents must not pass for deleted once it is mended.
            Err(WorkError::Archive(ArchiveError::Damaged(_)))
                if self.round.is_some_and(|round| round.wrote(name.id)) =>
            {
                Ok(self.shelf.record_departures(name.id, &Departures::unknown(name.id)).await.map(|()| None)?)
            }
            Err(WorkError::Archive(ArchiveError::Damaged(_))) => Ok(None),
            looked => looked,
        }
    }

    async fn record(&self, name: &BatchName) -> Result<Option<Looked>, WorkError> {
        let manifest = self.shelf.manifest(name).await?;
        let known = self.shelf.departures(&manifest, self.round.as_slice()).await?.map_err(ArchiveError::from)?;
        let is_own_round = self.round.is_some_and(|round| round.wrote(name.id));
        // The times of a batch that was filed by another field say nothing of what has expired.
        let is_comparable = manifest.origin.scheme.collection_uuid == self.task.subject.uuid
            && (is_own_round || manifest.origin.scheme.time_field == self.task.scheme.time_field);
        if !is_comparable || known.is_settled_before(self.ahead.min(name.range.to)) {
            return Ok(None);
        }
        let (scheme, copies) = self.shelf.unsettled(name, &known, self.ahead).await?;
        let sightings = self.sight(&scheme, &copies).await?;
        let is_any_waiting = sightings.contains(&Some(Sighting::Waiting));
        let end = if is_any_waiting { self.end } else { self.ahead };
        let (at, end) = (self.task.tenure.next_batch(), end.min(name.range.to));
        let sightings: Vec<Sighting> =
            sightings.into_iter().map(|sighting| sighting.unwrap_or(Sighting::Settled(Fate::Gone(at)))).collect();
        let found = || copies.iter().zip(sightings.iter().copied());
        let waiting = found().filter(|(_, sighting)| *sighting == Sighting::Waiting).map(|(copy, _)| copy.time);
        if is_own_round || sightings.iter().any(|sighting| *sighting != Sighting::Waiting) {
            self.shelf.record_departures(name.id, &known.after_look(at, end, found())).await?;
        }
        let has_losses = sightings.iter().any(|sighting| matches!(sighting, Sighting::Settled(Fate::Gone(_))));
        Ok(Some(Looked { has_losses, earliest_waiting: waiting.min() }))
    }

    /// `None` for each copy whose `_id` is not in the collection.
    async fn sight(&self, scheme: &Scheme, copies: &[Unsettled]) -> Result<Vec<Option<Sighting>>, WorkError> {
        let Task { mongo, subject, tenure, .. } = self.task;
        let ids: Vec<DocumentId> = copies.iter().filter_map(|copy| DocumentId::of(&copy.id)).collect();
        let paths = scheme.shard_key.iter().chain([&scheme.time_field.path]);
        let live = mongo.parts_of(subject.namespace(), &ids, paths).await?;
        mongo.require_uuid(subject.namespace(), subject.uuid).await?;
        let now = mongo.server().await?.now;
        let same: HashSet<_> = live.iter().map(|one| scheme.identity_of(one, scheme.time_of(one))).collect();
        let times: HashMap<_, _> = live.iter().map(|one| (scheme.key_of(one), scheme.time_of(one))).collect();
        let new_time =
            |copy: &Unsettled| times.get(&scheme.key_of(&copy.id)).filter(|_| !same.contains(&copy.identity)).copied();
        let doubtful = copies.iter().filter(|copy| new_time(copy).is_some() && self.remover.since(copy) <= now);
        let deletes = match doubtful.clone().map(|copy| self.remover.since(copy)).min() {
            Some(since) if subject.has_change_stream() => {
                let ids: Vec<DocumentId> = doubtful.filter_map(|copy| DocumentId::of(&copy.id)).collect();
                mongo.first_deletes(subject.namespace(), &ids, since).await?
            }
            _ => None,
        };
        let next = tenure.next_batch();
        let sight = |copy: &Unsettled| {
            // An `_id` that no query can name is never seen to leave.
            if same.contains(&copy.identity) || !DocumentId::of(&copy.id).is_some_and(|id| id.can_be_asked_for()) {
                return Some(Sighting::Waiting);
            }
            let deleted_at = deletes.as_ref().map(|deletes| deletes.get(&DocumentId::of(&copy.id)?).copied());
            let changed = Changed { time: copy.time, new_time: new_time(copy)?, deleted_at };
            Some(Sighting::Settled(changed.fate(self.remover, self.remover.since(copy), now, next)))
        };
        Ok(copies.iter().map(sight).collect())
    }
}

/// A copy whose `_id` is in the collection with another time or shard key.
struct Changed {
    time: Moment,
    new_time: Moment,
    /// What the change stream shows, where it can be read.
    deleted_at: Option<Option<Moment>>,
}

impl Changed {
    /// `since` is when it could first be removed, and `next` comes before any batch that is yet to be written.
    fn fate(&self, remover: Remover, since: Moment, now: Moment, next: BatchId) -> Fate {
        let was_touched_in_time = self.time < self.new_time && self.new_time < since;
        match (self.deleted_at, remover) {
            (Some(Some(at)), _) => Fate::Gone(BatchId::at(at).min(next)),
            (Some(None), _) | (None, Remover::ThisTurn(_) | Remover::Application) => Fate::Live,
            (None, Remover::Expiry(_)) if since > now || was_touched_in_time => Fate::Live,
            (None, _) => Fate::Unknown(BatchId::at(since)),
        }
    }
}
