//! Records which archived documents have left MongoDB, by looking their `_id`s up.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{
    policy_run::PolicyRun,
    sighting::{IdHistory, Live, LiveEvidence, RemovedBy, reused_at},
};
use crate::{
    archive::{
        ArchiveError, BatchId, BatchName, CollectionArchive, Deleting, Departures, Identity, Manifest, Scheme,
        Sighting, Unsettled,
    },
    model::{Filter, Moment, TimeRange},
    mongo::{catalog::Ttl, control::Progress, read::DocumentId},
    policy::{Expiry, Policy, assign},
    retention::base::WorkError,
};

/// A daemon's share of one turn, so that the export does not wait.
const PATIENCE: Duration = Duration::from_secs(5);
/// A shard that has just become idle holds a change stream back for up to twenty seconds.
const HISTORY_PATIENCE: Duration = Duration::from_secs(25);
/// What one step of the round takes in at most, besides `sweep_documents`.
const STEP_BATCHES: usize = 64;
/// Deletion goes in time order, so one that was cut off did not get past this many batches that lost nothing.
const UNTOUCHED_IN_A_ROW: usize = 16;

/// One look at a stretch of time.
struct DepartureCheck<'a> {
    run: &'a PolicyRun<'a>,
    archive: &'a CollectionArchive,
    remover: RemovedBy,
    /// The copies before this time may be gone.
    end: Moment,
    /// Those up to this time are looked at too.
    ahead: Moment,
    /// Its batches are not presumed gone.
    round: Option<Deleting>,
    /// Each batch that was there at this time has been looked at since.
    seen_at: Moment,
    started: Instant,
    /// For a change stream.
    patience: Duration,
}

#[derive(Default)]
struct DepartureCount {
    has_losses: bool,
    copies: u64,
}

impl PolicyRun<'_> {
    /// A bucket is never edited into another, so a time series needs none of this.
    fn tracked_archive(&self) -> Option<&CollectionArchive> {
        self.destination.as_ref().map(|destination| &destination.archive).filter(|_| self.access.series.is_none())
    }

    fn look<'a>(
        &'a self,
        archive: &'a CollectionArchive,
        remover: RemovedBy,
        end: Moment,
        round: Option<Deleting>,
    ) -> DepartureCheck<'a> {
        let most = if self.context.is_one_off { HISTORY_PATIENCE } else { self.policy.batch_age };
        let (patience, started) = (most.clamp(Duration::from_secs(1), HISTORY_PATIENCE), Instant::now());
        DepartureCheck { run: self, archive, remover, end, ahead: end, round, seen_at: Moment::MIN, started, patience }
    }

    pub async fn begin_deleting(&self, range: TimeRange) -> Result<Deleting, WorkError> {
        let round = Deleting { first: self.lease_guard.next_batch(), range, started_at: self.info.server.now };
        if let Some(archive) = self.tracked_archive() {
            archive.begin_deleting(&round).await?;
        }
        Ok(round)
    }

    /// `unsettled` spans the copies that the round took, unless it wrote and deleted every one.
    pub async fn end_deleting(&self, round: Deleting, unsettled: Option<TimeRange>) -> Result<(), WorkError> {
        let Some(archive) = self.tracked_archive() else { return Ok(()) };
        if let Some(range) = unsettled {
            let look = self.look(archive, RemovedBy::ThisTurn(round.started_at), range.to, Some(round));
            for name in archive.batches(range).await? {
                look.at(&name).await?;
            }
        }
        Ok(archive.end_deleting(&round).await?)
    }

    /// Finishes the record of each round of deletion that was cut off. It must come before any export.
    pub async fn end_cut_off_deletions(&self) -> Result<(), WorkError> {
        let Some(archive) = self.tracked_archive() else { return Ok(()) };
        for round in archive.unfinished_deletions().await? {
            let look = self.look(archive, RemovedBy::CutOffTurn(round.started_at), round.range.to, Some(round));
            let mut untouched = 0;
            for name in archive.batches(round.range).await? {
                if untouched < UNTOUCHED_IN_A_ROW || round.wrote(name.id) {
                    untouched =
                        if look.at(&name).await?.is_none_or(|seen| seen.has_losses) { 0 } else { untouched + 1 };
                }
            }
            archive.end_deleting(&round).await?;
        }
        Ok(())
    }

    /// Looks at what has just expired, and then at the next stretch of a round over all that may still be live.
    pub async fn follow_departures(&self, progress: &mut Progress) -> Result<(), WorkError> {
        let Some(archive) = self.tracked_archive().filter(|_| !self.is_recent(progress.departures_at)) else {
            return Ok(());
        };
        let (remover, end) = match self.expires_after() {
            Some(after) => (RemovedBy::Expiry(after), self.now - after),
            None => (RemovedBy::Application, Moment::MIN),
        };
        // Without a change stream, only an edit that is seen before its document can expire is certainly one.
        let until_next = self.policy.batch_age + 2 * self.context.config.daemon.interval;
        let ahead = if progress.changes.is_some() { end } else { end + until_next };
        let fresh = TimeRange { from: progress.departures_through.unwrap_or(end), to: ahead };
        let mut live = archive.live_batches().await?;
        live.retain(|name| name.id.epoch < self.lease_guard.lease.epoch);
        let resume_at = live.partition_point(|name| Some(name.id.to_string()) <= progress.departures_after);
        live.rotate_left(resume_at);
        (progress.departures_at, progress.departures_through) =
            (Some(self.now), Some(end).filter(|end| *end > Moment::MIN));
        let (started, mut copies) = (Instant::now(), 0);
        let has_time = || self.context.is_one_off || started.elapsed() < PATIENCE.min(self.policy.batch_age);
        let seen_at = progress.departures_rounds[1].unwrap_or(Moment::MIN);
        let mut look = DepartureCheck { ahead, seen_at, ..self.look(archive, remover, end, None) };
        for name in live.iter().filter(|name| name.range.overlaps(fresh)).take_while(|_| has_time()) {
            look.at_current_revision(name).await?;
        }
        look.ahead = Moment::MAX;
        for name in live.iter().take(STEP_BATCHES) {
            let position = Some(name.id.to_string());
            if position <= std::mem::replace(&mut progress.departures_after, position.clone()) {
                progress.departures_rounds = [Some(self.now), progress.departures_rounds[0]];
            }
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
        let external = self.policy.retain().filter(|_| self.policy.expiry() == Expiry::External);
        self.info.ttls().into_iter().filter(reaches).map(|ttl| ttl.after).chain(external).min()
    }
}

impl DepartureCheck<'_> {
    async fn at_current_revision(&self, first: &BatchName) -> Result<Option<DepartureCount>, WorkError> {
        match self.archive.manifest(first).await {
            Err(ArchiveError::Damaged(_)) => {}
            manifest => return self.at(&manifest?.name()).await,
        }
        let listing = self.archive.listing(first.partition()).await?;
        match listing.batches.iter().find(|name| name.id == first.id) {
            Some(name) => self.at(name).await,
            None if listing.orphans.iter().any(|name| name.id == first.id) => Ok(None),
            None => Ok(self.archive.note_none_live(first).await.map(|()| None)?),
        }
    }

    /// `None` if the batch needs no look, or allows none.
    async fn at(&self, name: &BatchName) -> Result<Option<DepartureCount>, WorkError> {
        match self.record(name).await {
            // Its documents must not pass for deleted once it is mended.
            Err(WorkError::Archive(ArchiveError::Damaged(_)))
                if self.round.is_some_and(|round| round.wrote(name.id)) =>
            {
                Ok(self.archive.record_departures(name.id, &Departures::unknown(name.id)).await.map(|()| None)?)
            }
            Err(WorkError::Archive(ArchiveError::Damaged(_))) => Ok(None),
            looked => looked,
        }
    }

    async fn record(&self, name: &BatchName) -> Result<Option<DepartureCount>, WorkError> {
        let manifest = self.archive.manifest(name).await?;
        let known = self.known(&manifest).await?;
        let is_own_round = self.round.is_some_and(|round| round.wrote(name.id));
        let PolicyRun { info, policy, scheme, context, .. } = self.run;
        let (origin, policies) = (&manifest.origin, assign(&context.config, info.namespace()).policies);
        let place = |policy: &Policy| policy.store().map(|archive| archive.location.to_string());
        let is_anothers = origin.policy != policy.name
            && policies.iter().any(|one| one.name == origin.policy && place(one) == place(policy));
        if origin.scheme.collection_uuid != info.uuid || known.is_settled_before(name.range.to) {
            if self.round.is_none() {
                self.archive.note_none_live(name).await?;
            }
            return Ok(None);
        }
        // The times of a batch that was filed by another field say nothing of what has expired.
        let is_comparable = is_own_round || origin.scheme.time_field == scheme.time_field;
        let (remover, end, ahead) = if is_comparable {
            (self.remover, self.end, self.ahead)
        } else {
            (RemovedBy::Application, Moment::MIN, Moment::MAX)
        };
        if known.is_settled_before(ahead.min(name.range.to)) || is_anothers && self.round.is_none() {
            return Ok(None);
        }
        let (scheme, copies) = self.archive.unsettled(name, &known, ahead).await?;
        let evidence = self.evidence(&scheme, &copies, remover, self.seen_at.max(origin.exported_at)).await?;
        let (now, at) = (self.run.mongo.server().await?.now, self.run.lease_guard.next_batch());
        let judged = || copies.iter().zip(&evidence);
        let returned: Vec<Live> = judged().filter_map(|(copy, seen)| seen.changed(copy)).collect();
        self.note_returns(name.id, &returned).await?;
        let sightings: Vec<Sighting> = judged().map(|(copy, seen)| seen.judge(copy, remover, now, at)).collect();
        let end = if sightings.contains(&Sighting::Waiting) { end } else { ahead }.min(name.range.to);
        let found = || copies.iter().zip(sightings.iter().copied());
        let is_news = |(copy, sighting): (&Unsettled, Sighting)| {
            sighting.is_settled() || (sighting == Sighting::Edited) != copy.was_edited
        };
        if is_own_round || found().any(is_news) {
            let moved = judged().filter(|(copy, seen)| seen.is_moved(copy)).map(|(copy, _)| copy.identity);
            let departures = known.after_look(at, end, found()).with_moved(moved);
            let is_settled = departures.is_settled_before(name.range.to);
            if is_own_round && !is_settled {
                self.archive.note_some_live(name).await?;
            }
            self.archive.record_departures(name.id, &departures).await?;
            if is_settled {
                self.archive.note_none_live(name).await?;
            }
        }
        Ok(Some(DepartureCount {
            has_losses: sightings.iter().any(|one| one.is_settled()),
            copies: copies.len() as u64,
        }))
    }

    /// A document that is back at the time of an earlier copy must be exported again, since a later copy hides that one.
    async fn note_returns(&self, later: BatchId, returned: &[Live]) -> Result<(), WorkError> {
        let Some(times) = TimeRange::spanning(returned.iter().map(|live| live.time)) else { return Ok(()) };
        let identities: HashSet<Identity> = returned.iter().map(|live| live.identity).collect();
        for name in self.archive.batches(times).await?.iter().filter(|name| name.id < later) {
            let known = self.known(&self.archive.manifest(name).await?).await?;
            if known.is_settled_before(name.range.to) || !returned.iter().any(|live| name.range.contains(live.time)) {
                continue;
            }
            let (_, copies) = self.archive.unsettled(name, &known, Moment::MAX).await?;
            let back = copies.iter().filter(|copy| !copy.was_edited && identities.contains(&copy.identity));
            let departures = known.after_look(later, Moment::MIN, back.map(|copy| (copy, Sighting::Edited)));
            if departures != known {
                self.archive.record_departures(name.id, &departures).await?;
            }
        }
        Ok(())
    }

    async fn known(&self, manifest: &Manifest) -> Result<Departures, ArchiveError> {
        Ok(self.archive.departures(manifest, self.round.as_slice()).await??)
    }

    /// What MongoDB shows of each copy. They were last seen unchanged at `seen_at` or later.
    async fn evidence(
        &self,
        scheme: &Scheme,
        copies: &[Unsettled],
        remover: RemovedBy,
        seen_at: Moment,
    ) -> Result<Vec<LiveEvidence>, WorkError> {
        let PolicyRun { mongo, info, .. } = self.run;
        let ids: Vec<Option<DocumentId>> = copies.iter().map(|copy| DocumentId::of(&copy.id)).collect();
        let paths = scheme.shard_key.iter().chain([&scheme.time_field.path]);
        let mut namesakes = HashMap::<Identity, Vec<Live>>::new();
        for one in mongo.parts_of(info.namespace(), &Vec::from_iter(ids.iter().flatten().cloned()), paths).await? {
            let (time, place) = (scheme.time_of(&one), scheme.place_of(&one, &scheme.shard_key));
            let live = Live { time, place, identity: scheme.identity_of(&one, time) };
            namesakes.entry(scheme.key_of(&one)).or_default().push(live);
        }
        mongo.require_uuid(info.namespace(), info.uuid).await?;
        let evidence = |(copy, id): (&Unsettled, &Option<DocumentId>)| {
            // An `_id` that no query can name is never seen to leave.
            let itself = Live { time: copy.time, place: copy.place, identity: copy.identity };
            let is_askable = id.as_ref().is_some_and(DocumentId::can_be_asked_for);
            let live = if is_askable { namesakes.get(&scheme.key_of(&copy.id)).cloned() } else { Some(vec![itself]) };
            LiveEvidence { live: live.unwrap_or_default(), history: None }
        };
        let mut evidence: Vec<LiveEvidence> = copies.iter().zip(&ids).map(evidence).collect();
        let changed = || (0..copies.len()).filter(|at| evidence[*at].changed(&copies[*at]).is_some());
        let changed: Vec<usize> = changed().filter(|_| info.has_change_stream()).collect();
        let Some(removable_at) = changed.iter().map(|at| remover.since(&copies[*at])).min() else {
            return Ok(evidence);
        };
        let asked: Vec<DocumentId> = changed.iter().filter_map(|at| ids[*at].clone()).collect();
        // Where the oplog is too short or too slow for the whole stretch, it may still show the time of removal.
        let starts = [(seen_at, self.patience.saturating_sub(self.started.elapsed())), (removable_at, self.patience)];
        for (since, patience) in starts.into_iter().filter(|(since, _)| *since < Moment::host_now()) {
            let path = &scheme.time_field.path;
            let Some(changes) = mongo.deletes_and_inserts(info.namespace(), &asked, path, since, patience).await?
            else {
                continue;
            };
            for at in changed {
                let own = ids[at].as_ref().and_then(|id| changes.get(id)).map_or(&[][..], Vec::as_slice);
                let reused_at = reused_at(own, |inserted| scheme.time_of(inserted) != copies[at].time);
                evidence[at].history = Some(IdHistory { reused_at, is_whole: since == seen_at });
            }
            break;
        }
        Ok(evidence)
    }
}
