//! Archives the writes that came after the export had passed their documents, and records what TTL took first.

mod rescue;

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use bson::{RawDocumentBuf, doc};

use super::{
    gap::Loss,
    ledger::Ledger,
    track::TrackedTtl,
    watch::record_gap,
    zone::{IDS_PER_LOOKUP, Zone, late_inserts, look_up},
};
use crate::{
    archive::{Check, Identity, Manifest, Partition, Record, WrittenFor},
    model::{Moment, Namespace, TimeRange},
    mongo::{
        control::{ChangesRead, Progress},
        read::{ChangeFeed, ClusterTime, StreamScope},
    },
    retention::{
        base::WorkError,
        run::{PolicyRun, TURN, TurnOutcome},
    },
};

const WAIT: Duration = Duration::from_millis(50);
/// An idle shard can hold a stream back for ten seconds. The next turn reads the rest.
const PATIENCE: Duration = Duration::from_millis(1500);
/// The daemon's own stream is trusted while it is no further behind than this.
const FRESH: Duration = Duration::from_secs(20);
/// Changes are dealt with in parts of this size.
const PART_BYTES: usize = 8 << 20;
/// For documents that are gone, and whose deletes the stream has yet to show.
const MOST_OPEN_BYTES: usize = 32 << 20;
/// Two passes of the TTL monitor.
const MONITOR_DELAY: Duration = Duration::from_secs(120);

struct CatchUp<'a, 'b> {
    run: &'a PolicyRun<'b>,
    tracks: &'a [TrackedTtl],
    zones: Vec<Zone>,
    /// Since when the brake has been on.
    braked_since: Option<Moment>,
    /// The times of the documents that TTL may have removed since the last turn.
    expired: TimeRange,
    /// The daemon looked at each edited document at once, and has kept those that were late.
    was_watched: bool,
}

impl PolicyRun<'_> {
    pub(in crate::retention) async fn archive_late_writes(
        &self,
        tracks: &[TrackedTtl],
        braked_since: Option<Moment>,
        progress: &mut Progress,
    ) -> Result<TurnOutcome, WorkError> {
        let has_stream = !tracks.is_empty() && self.info.has_change_stream();
        let Some(now) = (if has_stream { self.mongo.cluster_time().await? } else { None }) else {
            if progress.changes.take().is_some() {
                self.control.forget_stream_start(self.info.uuid).await?;
            }
            return Ok(TurnOutcome::Done);
        };
        let mut oldest = None;
        for track in tracks.iter().filter(|track| track.ttl.field == self.scheme.time_field.path) {
            let Ok(access) = self.info.access(&track.field(), &track.query) else { continue };
            let first =
                self.mongo.nth_time(&access, TimeRange::before(self.now - track.original), &track.query, 0).await?;
            oldest = oldest.into_iter().chain(first).min();
        }
        let longest = tracks.iter().map(|track| track.original).max().unwrap_or_default();
        let read = |through: ClusterTime| {
            let expiring = through.moment() - longest - MONITOR_DELAY;
            Some(ChangesRead {
                collection_uuid: self.info.uuid,
                through,
                oldest: oldest.unwrap_or(Moment::MAX).min(expiring),
            })
        };
        let (before, former_name) = self.last_read(progress).await?;
        if former_name.is_none() {
            progress.changes = before;
        }
        let vouched = progress.changes.and_then(|read| self.context.late.vouch(self.info.namespace(), read.through));
        let vouched = vouched.filter(|_| former_name.is_none());
        let from = vouched.as_ref().map(|vouched| vouched.until).or(before.map(|before| before.through)).unwrap_or(now);
        if vouched.as_ref().is_some_and(|vouched| !vouched.has_late_writes && now.moment().since(from.moment()) < FRESH)
        {
            progress.changes = read(from);
            return Ok(TurnOutcome::Done);
        }
        let zone =
            |track: &TrackedTtl| Zone::new(track, track.leads.reconcile, track.exported_through(progress), self.now);
        let catch_up = CatchUp {
            run: self,
            tracks,
            zones: tracks.iter().map(zone).collect(),
            braked_since,
            expired: TimeRange {
                from: before.map_or(Moment::MAX, |before| before.oldest),
                to: oldest.map_or(Moment::MAX, Moment::next),
            },
            was_watched: vouched.is_some_and(|vouched| now.moment().since(vouched.prompt_until.moment()) < FRESH),
        };
        match catch_up.run(former_name, from, now, progress).await {
            Ok((through, TurnOutcome::Done)) => progress.changes = read(through),
            Ok((_, outcome)) => return Ok(outcome),
            Err(WorkError::Mongo(error)) if error.rules_out_change_stream() => {
                // Comparing covers this time, so a stream that is granted later need not go back to it.
                self.control.forget_stream_start(self.info.uuid).await?;
                progress.changes = None;
            }
            Err(WorkError::Mongo(error)) if error.is_history_lost() => {
                catch_up.record_unseen(from, progress).await?;
                progress.changes = read(now);
            }
            Err(error) => return Err(error),
        }
        Ok(TurnOutcome::Done)
    }

    /// Where to go on reading, and the name that the collection had then if it was another.
    async fn last_read(&self, progress: &Progress) -> Result<(Option<ChangesRead>, Option<Namespace>), WorkError> {
        let (namespace, uuid) = (self.info.namespace(), self.info.uuid);
        // An edit of the policy starts its checkpoints over, but TTL has not waited for that.
        let own = if progress.known_ttls.is_none() {
            let is_neighbour = |name: &str| {
                name != self.policy.name && self.context.config.policies.iter().any(|other| other.name == name)
            };
            // A neighbour may have read on in this very turn, for its own documents alone.
            match self.control.changes_read(namespace, uuid, |name| !is_neighbour(name)).await? {
                None => self.control.changes_read(namespace, uuid, |_| true).await?,
                own => own,
            }
        } else {
            progress.changes
        };
        Ok(match self.control.stream_start(uuid).await? {
            Some(start) if start.namespace != *namespace && own.is_none_or(|own| own.through < start.read.through) => {
                (Some(start.read), Some(start.namespace))
            }
            start => (own.or(start.map(|start| start.read)), None),
        })
    }
}

impl CatchUp<'_, '_> {
    async fn open(&self, namespace: &Namespace, from: ClusterTime) -> Result<ChangeFeed, WorkError> {
        let PolicyRun { mongo, now, .. } = self.run;
        let mut wanted = late_inserts(&self.zones, *now);
        // Where the archive cannot show a document's age, its insert may.
        let needs_all =
            !self.was_watched && self.tracks.iter().any(|track| !track.query.is_empty() || !self.is_filed_by(track));
        wanted.push(if needs_all {
            doc! {}
        } else {
            doc! { "operationType": { "$ne": "insert" } }
        });
        let scope = StreamScope::Collection(namespace.clone());
        Ok(mongo.changes(&scope, from, vec![doc! { "$match": { "$or": wanted } }], WAIT).await?)
    }

    /// Returns the place before which every write is dealt with.
    async fn run(
        &self,
        mut former_name: Option<Namespace>,
        from: ClusterTime,
        until: ClusterTime,
        progress: &mut Progress,
    ) -> Result<(ClusterTime, TurnOutcome), WorkError> {
        let name = self.run.info.namespace();
        let mut feed = match self.open(former_name.as_ref().unwrap_or(name), from).await {
            Err(WorkError::Mongo(error)) if error.rules_out_change_stream() && former_name.take().is_some() => {
                self.open(name, from).await?
            }
            feed => feed?,
        };
        let (mut ledger, mut bytes) = (Ledger::default(), 0);
        let (started, mut moved_at) = (Instant::now(), Instant::now());
        loop {
            let batch = feed.next().await?;
            let is_empty = batch.changes.is_empty();
            moved_at = if is_empty { moved_at } else { Instant::now() };
            bytes += batch.changes.into_iter().map(|change| ledger.note(change)).sum::<usize>();
            // No later turn comes back to the former name.
            let patience = if former_name.is_some() { TURN } else { PATIENCE };
            let is_there =
                batch.through > until || is_empty && (batch.through == until || moved_at.elapsed() > patience);
            let is_done = batch.is_last || is_there;
            if is_done && former_name.take().is_some() {
                feed = self.open(name, if batch.is_last { batch.through } else { from }).await?;
                continue;
            }
            if !is_done && bytes < PART_BYTES {
                continue;
            }
            bytes = 0;
            self.settle(&mut ledger, progress).await?;
            if ledger.open_bytes() > MOST_OPEN_BYTES {
                self.record_unseen(ledger.first_open().unwrap_or(from), progress).await?;
                ledger = Ledger::default();
            }
            // After a drop, no delete will ever be shown.
            let through = ledger.first_open().filter(|_| !batch.is_last).unwrap_or(batch.through);
            if former_name.is_some() {
                continue;
            }
            let (collection_uuid, oldest) = (self.run.info.uuid, self.expired.from);
            progress.changes = Some(ChangesRead { collection_uuid, through, oldest });
            if is_done || started.elapsed() > TURN && through > from {
                return Ok((through, if is_done { TurnOutcome::Done } else { TurnOutcome::More }));
            }
        }
    }

    /// What stays open is gone, but its delete has not been read.
    async fn settle(&self, ledger: &mut Ledger, progress: &mut Progress) -> Result<(), WorkError> {
        let PolicyRun { mongo, info, now, .. } = self.run;
        // These come first, since a live document with the same `_id` is newer.
        self.rescue(ledger.take_gone(), progress).await?;
        let (mut gathered, mut bytes) = (Vec::new(), 0);
        for ids in ledger.open_ids().chunks(IDS_PER_LOOKUP) {
            let (late, missing) = look_up(mongo, info.namespace(), &self.zones, ids, *now).await?;
            ids.iter().filter(|id| !missing.contains(id)).for_each(|id| ledger.close(id));
            bytes += late.iter().map(|document| document.as_bytes().len()).sum::<usize>();
            gathered.extend(late);
            if bytes > self.run.policy.batch_size {
                bytes = 0;
                self.archive(std::mem::take(&mut gathered), progress).await?;
            }
        }
        self.archive(gathered, progress).await
    }

    fn is_filed_by(&self, track: &TrackedTtl) -> bool {
        track.ttl.field == self.run.scheme.time_field.path
    }

    async fn archive(&self, documents: Vec<RawDocumentBuf>, progress: &mut Progress) -> Result<(), WorkError> {
        let run = self.run;
        let (Some(stager), Some(mut publisher), false) =
            (run.stager(Check::ReadBack, run.now, WrittenFor::Export), run.publisher(), documents.is_empty())
        else {
            return Ok(());
        };
        run.mongo.require_uuid(run.info.namespace(), run.info.uuid).await?;
        let mut by_partition: BTreeMap<Partition, HashMap<Identity, Record>> = BTreeMap::new();
        for document in &documents {
            let dates = run.scheme.time_field.read(document);
            if let Some(record) = run.scheme.record_to_archive(document, dates, run.policy.fields(), None) {
                by_partition.entry(Partition::of(record.time)).or_default().insert(record.identity, record);
            }
        }
        for records in by_partition.into_values() {
            let staged =
                stager.stage::<()>(run.lease_guard.next_batch(), records.into_values().collect(), Vec::new()).await?;
            run.lease_guard.confirm().await?;
            let count = |manifest: &Manifest| {
                progress.archived = Some(progress.archived.unwrap_or(manifest.bounds).joined(manifest.bounds));
                run.tally.count_batch(manifest);
            };
            publisher.publish(vec![staged], count).await?;
        }
        Ok(())
    }

    /// The times that TTL has gone over since `since`.
    fn removable(&self, track: &TrackedTtl, since: ClusterTime) -> TimeRange {
        let from = (since.moment() - track.original - MONITOR_DELAY).min(self.expired.from);
        TimeRange { from, to: self.run.now - track.original + Duration::from_secs(1) }
    }

    /// The changes from `since` on cannot be read, or are too many to follow.
    async fn record_unseen(&self, since: ClusterTime, progress: &Progress) -> Result<(), WorkError> {
        let was_parked =
            |track: &&TrackedTtl| track.ttl.is_parked() && self.braked_since.is_some_and(|at| at < since.moment());
        for track in self.tracks.iter().filter(|track| !was_parked(track)) {
            self.record(track, Loss { range: self.removable(track, since), is_certain: false }, progress).await?;
        }
        Ok(())
    }

    async fn record(&self, track: &TrackedTtl, loss: Loss, progress: &Progress) -> Result<(), WorkError> {
        let PolicyRun { control, info, policy, .. } = self.run;
        record_gap(control, info, &policy.name, track, track.exported_through(progress), loss).await
    }
}
