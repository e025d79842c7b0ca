//! Looks up the `_id`s of a batch, and records what became of them.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use bson::RawDocumentBuf;

use super::sighting::{IdHistory, Live, LiveEvidence, RemovedBy, reused_at};
use crate::{
    archive::{
        ArchiveError, BatchId, BatchName, CollectionArchive, Deleting, Departures, Identity, Manifest, Scheme,
        Sighting, Unsettled,
    },
    model::{Moment, TimeRange},
    mongo::read::DocumentId,
    policy::{Policy, assign},
    retention::{base::WorkError, pipeline::Pipeline},
};

/// A shard that has just become idle holds a change stream back for up to twenty seconds.
const HISTORY_PATIENCE: Duration = Duration::from_secs(25);
const IDS_PER_STEP: usize = 1000;

/// One check of a stretch of time.
pub struct DepartureCheck<'a> {
    pipeline: &'a Pipeline<'a>,
    archive: &'a CollectionArchive,
    remover: RemovedBy,
    /// The copies before this time may be gone.
    end: Moment,
    /// Those up to this time are checked too.
    pub ahead: Moment,
    /// Its batches are not presumed gone.
    round: Option<Deleting>,
    /// Each batch that was there at this time has been checked since.
    pub seen_at: Moment,
    waited: Duration,
}

pub struct DepartureCount {
    pub has_losses: bool,
    pub copies: u64,
}

impl<'a> DepartureCheck<'a> {
    pub fn new(
        pipeline: &'a Pipeline<'a>,
        archive: &'a CollectionArchive,
        remover: RemovedBy,
        end: Moment,
        round: Option<Deleting>,
    ) -> Self {
        let (seen_at, waited) = (Moment::MIN, Duration::ZERO);
        Self { pipeline, archive, remover, end, ahead: end, round, seen_at, waited }
    }

    fn patience(&self) -> Duration {
        let most = if self.pipeline.context.is_one_off { HISTORY_PATIENCE } else { self.pipeline.policy.batch_age };
        most.clamp(Duration::from_secs(1), HISTORY_PATIENCE)
    }

    /// For the change stream, up to the time that one reading may take.
    pub fn waited(&self) -> Duration {
        self.waited.min(self.patience())
    }

    pub async fn at_current_revision(&mut self, first: &BatchName) -> Result<Option<DepartureCount>, WorkError> {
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

    /// `None` if the batch needs no check, or allows none.
    pub async fn at(&mut self, name: &BatchName) -> Result<Option<DepartureCount>, WorkError> {
        match self.record(name).await {
            // Its documents must not pass for deleted once it is repaired.
            Err(WorkError::Archive(ArchiveError::Damaged(_)))
                if self.round.is_some_and(|round| round.wrote(name.id)) =>
            {
                Ok(self.archive.record_departures(name.id, &Departures::unknown(name.id)).await.map(|()| None)?)
            }
            Err(WorkError::Archive(ArchiveError::Damaged(_))) => Ok(None),
            checked => checked,
        }
    }

    async fn record(&mut self, name: &BatchName) -> Result<Option<DepartureCount>, WorkError> {
        let manifest = self.archive.manifest(name).await?;
        let known = self.known(&manifest).await?;
        let is_own_round = self.round.is_some_and(|round| round.wrote(name.id));
        let Pipeline { info, policy, scheme, context, lease_guard, .. } = self.pipeline;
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
        let (now, at) = (context.mongo.server().await?.now, lease_guard.next_batch());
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
            let departures = known.after_check(at, end, found()).with_moved(moved);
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
            if !returned.iter().any(|live| name.range.contains(live.time)) {
                continue;
            }
            let unsettled = async {
                let known = self.known(&self.archive.manifest(name).await?).await?;
                let is_settled = known.is_settled_before(name.range.to);
                Ok((
                    if is_settled { Vec::new() } else { self.archive.unsettled(name, &known, Moment::MAX).await?.1 },
                    known,
                ))
            };
            let (copies, known) = match unsettled.await {
                // A damaged batch permits no deletion anyway.
                Err(ArchiveError::Damaged(_)) => continue,
                unsettled => unsettled?,
            };
            let back = copies.iter().filter(|copy| !copy.was_edited && identities.contains(&copy.identity));
            let departures = known.after_check(later, Moment::MIN, back.map(|copy| (copy, Sighting::Edited)));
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
        &mut self,
        scheme: &Scheme,
        copies: &[Unsettled],
        remover: RemovedBy,
        seen_at: Moment,
    ) -> Result<Vec<LiveEvidence>, WorkError> {
        let (mongo, info) = (self.pipeline.mongo(), &self.pipeline.info);
        let ids: Vec<Option<DocumentId>> = copies.iter().map(|copy| DocumentId::of(&copy.id)).collect();
        let paths = scheme.shard_key.iter().chain([&scheme.time_field.path]);
        let mut namesakes = HashMap::<Identity, Vec<RawDocumentBuf>>::new();
        let mut found = Vec::new();
        for part in Vec::from_iter(ids.iter().flatten().cloned()).chunks(IDS_PER_STEP) {
            let _step = mongo.step().await;
            found.extend(mongo.parts_of(info.namespace(), part, paths.clone()).await?);
        }
        for one in found {
            namesakes.entry(scheme.key_of(&one)).or_default().push(one);
        }
        mongo.require_uuid(info.namespace(), info.uuid).await?;
        let evidence = |(copy, id): (&Unsettled, &Option<DocumentId>)| {
            // An `_id` that no query can name is never seen to leave.
            let itself = Live { time: copy.time, place: copy.place, identity: copy.identity };
            let is_askable = id.as_ref().is_some_and(DocumentId::can_be_asked_for);
            let live = |one: &RawDocumentBuf| {
                let time = if scheme.dated_by_parent { copy.time } else { scheme.time_of(one) };
                Live { time, place: scheme.place_of(one, &scheme.shard_key), identity: scheme.identity_of(one, time) }
            };
            let found = namesakes.get(&scheme.key_of(&copy.id)).into_iter().flatten();
            LiveEvidence { live: if is_askable { found.map(live).collect() } else { vec![itself] }, history: None }
        };
        let mut evidence: Vec<LiveEvidence> = copies.iter().zip(&ids).map(evidence).collect();
        let changed = || (0..copies.len()).filter(|at| evidence[*at].changed(&copies[*at]).is_some());
        let changed: Vec<usize> = changed().filter(|_| info.has_change_stream()).collect();
        let Some(removable_at) = changed.iter().map(|at| remover.since(&copies[*at])).min() else {
            return Ok(evidence);
        };
        let asked: Vec<DocumentId> = changed.iter().filter_map(|at| ids[*at].clone()).collect();
        // It must come after the documents were read, or a delete and an insert in between would pass for an edit.
        let Some(until) = mongo.cluster_time().await? else { return Ok(evidence) };
        // Where the oplog is too short or too slow for the whole stretch, it may still show the time of removal.
        for since in [seen_at, removable_at].into_iter().filter(|since| *since < Moment::host_now()) {
            let (path, started) = (&scheme.time_field.path, Instant::now());
            let changes =
                mongo.deletes_and_inserts(info.namespace(), &asked, path, (since, until), self.patience()).await?;
            self.waited += started.elapsed();
            let Some(changes) = changes else { continue };
            for at in changed {
                let own = ids[at].as_ref().and_then(|id| changes.get(id)).map_or(&[][..], Vec::as_slice);
                let has_moved = evidence[at].changed(&copies[at]).is_some_and(|live| live.place != copies[at].place);
                let reused_at = reused_at(own, has_moved, |inserted| scheme.time_of(inserted) != copies[at].time);
                evidence[at].history = Some(IdHistory { reused_at, is_whole: since == seen_at });
            }
            break;
        }
        Ok(evidence)
    }
}
