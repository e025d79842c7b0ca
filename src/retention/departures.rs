//! Records which archived documents have left MongoDB, by looking their `_id`s up.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{WorkError, task::Task};
use crate::{
    archive::{ArchiveError, BatchId, BatchName, Deleting, Departures, Fate, Scheme, Shelf, Sighting, Unsettled},
    mongo::{catalog::Ttl, changes::DocumentId, control::Progress},
    policy::{Expiry, Filter, Moment, Policy, TimeRange, assign},
};

/// A daemon's share of one turn, so that the export does not wait.
const PATIENCE: Duration = Duration::from_secs(5);
/// An idle shard lets a change stream go on only every ten seconds.
const HISTORY_PATIENCE: Duration = Duration::from_secs(15);
/// What one step of the round takes in at most, besides `sweep_documents`.
const STEP_BATCHES: usize = 64;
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
    copies: u64,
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

    /// Looks at what has just expired, and then at the next stretch of a round over all that may still be live.
    pub(super) async fn follow_departures(&self, progress: &mut Progress) -> Result<(), WorkError> {
        let Some(shelf) = self.tracked_shelf().filter(|_| !self.is_recent(progress.departures_at)) else {
            return Ok(());
        };
        let (remover, end) = match self.expires_after() {
            Some(after) => (Remover::Expiry(after), self.now - after),
            None => (Remover::Application, Moment::MIN),
        };
        // Without a change stream, only an edit that is seen before its document can expire is certainly one.
        let until_next = self.policy.batch_age + 2 * self.job.config.daemon.interval;
        let ahead = if progress.changes.is_some() { end } else { end + until_next };
        let fresh = TimeRange { from: progress.departures_through.unwrap_or(end), to: ahead };
        let mut live = shelf.live_batches().await?;
        live.retain(|name| name.id.epoch < self.tenure.lease.epoch);
        let resume_at = live.partition_point(|name| Some(name.id.to_string()) <= progress.departures_after);
        live.rotate_left(resume_at);
        (progress.departures_at, progress.departures_through) =
            (Some(self.now), Some(end).filter(|end| *end > Moment::MIN));
        let (started, mut copies) = (Instant::now(), 0);
        let has_time = || self.job.is_one_off || started.elapsed() < PATIENCE.min(self.policy.batch_age);
        let mut look = Look { task: self, shelf, remover, end, ahead, round: None };
        for name in live.iter().filter(|name| name.range.overlaps(fresh)).take_while(|_| has_time()) {
            look.at_current_revision(name).await?;
        }
        look.ahead = Moment::MAX;
        for name in live.iter().take(STEP_BATCHES) {
            progress.departures_after = Some(name.id.to_string());
            copies += look.at_current_revision(name).await?.map_or(0, |seen| seen.copies);
            if copies >= self.policy.sweep_documents || !has_time() {
                break;
            }
        }
        Ok(())
    }

    /// The age at which a TTL, or whatever else the policy relies on, removes its documents.
    fn expires_after(&self) -> Option<Duration> {
        let reaches = |ttl: &Ttl| {
            ttl.field == self.scheme.time_field.path
                && !ttl.is_parked()
                && !Filter::are_disjoint(&ttl.filter, &self.policy.query())
        };
        let external = self.policy.retain.filter(|_| self.policy.expiry == Expiry::External);
        self.subject.ttls().into_iter().filter(reaches).map(|ttl| ttl.after).chain(external).min()
    }
}

impl Look<'_> {
    async fn at_current_revision(&self, first: &BatchName) -> Result<Option<Looked>, WorkError> {
        match self.shelf.manifest(first).await {
            Err(ArchiveError::Damaged(_)) => {}
            manifest => return self.at(&manifest?.name()).await,
        }
        let listing = self.shelf.listing(first.partition()).await?;
        match listing.batches.iter().find(|name| name.id == first.id) {
            Some(name) => self.at(name).await,
            None if listing.orphans.iter().any(|name| name.id == first.id) => Ok(None),
            None => Ok(self.shelf.note_none_live(first).await.map(|()| None)?),
        }
    }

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
        let Task { subject, policy, scheme, job, .. } = self.task;
        let (origin, policies) = (&manifest.origin, assign(&job.config, subject.namespace()).policies);
        let place = |policy: &Policy| policy.store().map(|archive| archive.location.to_string());
        let is_anothers = origin.policy != policy.name
            && policies.iter().any(|one| one.name == origin.policy && place(one) == place(policy));
        if origin.scheme.collection_uuid != subject.uuid || known.is_settled_before(name.range.to) {
            if self.round.is_none() {
                self.shelf.note_none_live(name).await?;
            }
            return Ok(None);
        }
        // The times of a batch that was filed by another field say nothing of what has expired.
        let is_comparable = is_own_round || origin.scheme.time_field == scheme.time_field;
        let (remover, end, ahead) = if is_comparable {
            (self.remover, self.end, self.ahead)
        } else {
            (Remover::Application, Moment::MIN, Moment::MAX)
        };
        if known.is_settled_before(ahead.min(name.range.to)) || is_anothers && self.round.is_none() {
            return Ok(None);
        }
        let (scheme, copies) = self.shelf.unsettled(name, &known, ahead).await?;
        let sightings = self.sight(&scheme, &copies, remover).await?;
        let end = if sightings.contains(&Some(Sighting::Waiting)) { end } else { ahead };
        let (at, end) = (self.task.tenure.next_batch(), end.min(name.range.to));
        let sightings: Vec<Sighting> =
            sightings.into_iter().map(|sighting| sighting.unwrap_or(Sighting::Settled(Fate::Gone(at)))).collect();
        let found = || copies.iter().zip(sightings.iter().copied());
        let is_news = |(copy, sighting): (&Unsettled, Sighting)| {
            sighting.is_settled() || (sighting == Sighting::Edited) != copy.was_edited
        };
        if is_own_round || found().any(is_news) {
            let departures = known.after_look(at, end, found());
            let is_settled = departures.is_settled_before(name.range.to);
            if is_own_round && !is_settled {
                self.shelf.note_some_live(name).await?;
            }
            self.shelf.record_departures(name.id, &departures).await?;
            if is_settled {
                self.shelf.note_none_live(name).await?;
            }
        }
        Ok(Some(Looked { has_losses: sightings.iter().any(|one| one.is_settled()), copies: copies.len() as u64 }))
    }

    /// `None` for each copy whose `_id` is not in the collection.
    async fn sight(
        &self,
        scheme: &Scheme,
        copies: &[Unsettled],
        remover: Remover,
    ) -> Result<Vec<Option<Sighting>>, WorkError> {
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
        let doubtful =
            copies.iter().filter(|copy| !copy.was_edited && new_time(copy).is_some() && remover.since(copy) <= now);
        let deletes = match doubtful.clone().map(|copy| remover.since(copy)).min() {
            Some(since) if subject.has_change_stream() => {
                let ids: Vec<DocumentId> = doubtful.filter_map(|copy| DocumentId::of(&copy.id)).collect();
                mongo
                    .first_deletes(
                        subject.namespace(),
                        &ids,
                        since,
                        HISTORY_PATIENCE.min(self.task.policy.batch_age.max(Duration::from_secs(1))),
                    )
                    .await?
            }
            _ => None,
        };
        let next = tenure.next_batch();
        let sight = |copy: &Unsettled| {
            if copy.was_edited {
                return times.contains_key(&scheme.key_of(&copy.id)).then_some(Sighting::Edited);
            }
            // An `_id` that no query can name is never seen to leave.
            if same.contains(&copy.identity) || !DocumentId::of(&copy.id).is_some_and(|id| id.can_be_asked_for()) {
                return Some(Sighting::Waiting);
            }
            let deleted_at = deletes.as_ref().map(|deletes| deletes.get(&DocumentId::of(&copy.id)?).copied());
            let changed = Changed { time: copy.time, new_time: new_time(copy)?, deleted_at };
            Some(changed.judge(remover, remover.since(copy), now, next))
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
    fn judge(&self, remover: Remover, since: Moment, now: Moment, next: BatchId) -> Sighting {
        let was_touched_in_time = self.time < self.new_time && self.new_time < since;
        match (self.deleted_at, remover) {
            (Some(Some(at)), _) => Sighting::Settled(Fate::Gone(BatchId::at(at).min(next))),
            (Some(None), _) | (None, Remover::ThisTurn(_) | Remover::Application) => Sighting::Edited,
            (None, Remover::Expiry(_)) if since > now || was_touched_in_time => Sighting::Edited,
            (None, _) => Sighting::Settled(Fate::Unknown(BatchId::at(since))),
        }
    }
}
