//! Reads the collection's change stream from its checkpoint, and archives the writes that came behind the export.

use std::time::{Duration, Instant};

use bson::{Document, doc};

use super::{
    late::LateWrites,
    ledger::Ledger,
    rescue::{CatchUp, MONITOR_DELAY},
    tracked::TrackedTtl,
    zone::{IDS_PER_LOOKUP, Zone, late_inserts, look_up},
};
use crate::{
    model::{Moment, Namespace, TimeRange},
    mongo::{
        control::{ChangesRead, Progress},
        read::{ChangeFeed, ClusterTime, NameChange, StreamScope},
    },
    retention::{
        base::{TURN, TurnOutcome, WorkError},
        pipeline::Pipeline,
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

pub async fn archive_late_writes(
    pipeline: &Pipeline<'_>,
    late: &LateWrites,
    tracked_ttls: &[TrackedTtl],
    braked_since: Option<Moment>,
    progress: &mut Progress,
) -> Result<TurnOutcome, WorkError> {
    let has_stream = !tracked_ttls.is_empty() && pipeline.info.has_change_stream();
    let Some(now) = (if has_stream { pipeline.mongo().cluster_time().await? } else { None }) else {
        if progress.changes.take().is_some() {
            pipeline.control().forget_stream_start(pipeline.info.uuid).await?;
        }
        return Ok(TurnOutcome::Done);
    };
    let mut oldest = None;
    for tracked in tracked_ttls.iter().filter(|tracked| tracked.ttl.field == pipeline.scheme.time_field.path) {
        let Ok(access) = pipeline.info.access(&tracked.field(), &tracked.query) else { continue };
        let overdue = TimeRange::before(pipeline.now - tracked.original);
        let first = pipeline.mongo().nth_time(&access, overdue, &tracked.query, 0).await?;
        oldest = oldest.into_iter().chain(first).min();
    }
    let longest = tracked_ttls.iter().map(|tracked| tracked.original).max().unwrap_or_default();
    let read = |through: ClusterTime| {
        let oldest = oldest.unwrap_or(Moment::MAX).min(through.moment() - longest - MONITOR_DELAY);
        Some(ChangesRead { collection_uuid: pipeline.info.uuid, through, oldest })
    };
    let (before, former_name) = last_read(pipeline, progress).await?;
    if former_name.is_none() {
        progress.changes = before;
    }
    let vouched = progress.changes.and_then(|read| late.vouch(pipeline.info.namespace(), read.through));
    let vouched = vouched.filter(|_| former_name.is_none());
    let from = vouched.as_ref().map(|vouched| vouched.until).or(before.map(|before| before.through)).unwrap_or(now);
    if vouched.as_ref().is_some_and(|vouched| !vouched.has_late_writes && now.moment().since(from.moment()) < FRESH) {
        progress.changes = read(from);
        return Ok(TurnOutcome::Done);
    }
    let zone = |ttl: &TrackedTtl| Zone::new(ttl, ttl.leads.reconcile, ttl.exported_through(progress), pipeline.now);
    let zones = tracked_ttls.iter().map(zone).collect();
    let last_oldest = before.map_or(Moment::MAX, |before| before.oldest);
    let expired = TimeRange { from: last_oldest, to: oldest.map_or(Moment::MAX, Moment::next) };
    let was_watched = vouched.is_some_and(|vouched| now.moment().since(vouched.prompt_until.moment()) < FRESH);
    let catch_up = CatchUp { pipeline, late, tracked_ttls, zones, braked_since, expired, was_watched };
    match catch_up.run(former_name, from, now, progress).await {
        Ok((through, TurnOutcome::Done)) => progress.changes = read(through),
        Ok((_, outcome)) => return Ok(outcome),
        Err(WorkError::Mongo(error)) if error.rules_out_change_stream() => {
            // Comparing covers this time, so a stream that is granted later need not go back to it.
            pipeline.control().forget_stream_start(pipeline.info.uuid).await?;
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
async fn last_read(
    pipeline: &Pipeline<'_>,
    progress: &Progress,
) -> Result<(Option<ChangesRead>, Option<Namespace>), WorkError> {
    let (namespace, uuid) = (pipeline.info.namespace(), pipeline.info.uuid);
    // An edit of the policy starts its checkpoints over, but TTL has not waited for that.
    let own = if progress.known_ttls.is_none() {
        let is_neighbour = |name: &str| {
            name != pipeline.policy.name && pipeline.context.config.policies.iter().any(|other| other.name == name)
        };
        // A neighbour may have read on in this very turn, for its own documents alone.
        match pipeline.control().changes_read(namespace, uuid, |name| !is_neighbour(name)).await? {
            None => pipeline.control().changes_read(namespace, uuid, |_| true).await?,
            own => own,
        }
    } else {
        progress.changes
    };
    Ok(match pipeline.control().stream_start(uuid).await? {
        Some(start) if start.namespace != *namespace && own.is_none_or(|own| own.through < start.read.through) => {
            (Some(start.read), Some(start.namespace))
        }
        start => (own.or(start.map(|start| start.read)), None),
    })
}

impl CatchUp<'_> {
    async fn open(&self, namespace: &Namespace, from: ClusterTime) -> Result<ChangeFeed, WorkError> {
        let (mongo, now) = (self.pipeline.mongo(), self.pipeline.now);
        let mut wanted = late_inserts(&self.zones, now);
        // Where the archive cannot show a document's age, its insert may.
        let needs_all = !self.was_watched
            && self.tracked_ttls.iter().any(|tracked| !tracked.query.is_empty() || !self.is_filed_by(tracked));
        let not_inserts = doc! { "operationType": { "$ne": "insert" } };
        wanted.push(if needs_all { Document::new() } else { not_inserts });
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
        let name = self.pipeline.info.namespace();
        let mut feed = match self.open(former_name.as_ref().unwrap_or(name), from).await {
            Err(WorkError::Mongo(error)) if error.rules_out_change_stream() && former_name.take().is_some() => {
                self.record_unseen(from, progress).await?;
                self.open(name, from).await?
            }
            feed => feed?,
        };
        let (mut ledger, mut bytes) = (Ledger::default(), 0);
        let (started, mut moved_at) = (Instant::now(), Instant::now());
        loop {
            let batch = feed.next().await?;
            let leads_here =
                |change: &NameChange| former_name.as_ref().is_some_and(|former| change.leads(former, name));
            if !batch.name_changes.iter().all(leads_here) {
                // If it has left, the reading goes on from the checkpoint under its next name. If it is here, it has
                // had a name whose writes are not read.
                self.pipeline.mongo().require_uuid(name, self.pipeline.info.uuid).await?;
                self.record_unseen(from, progress).await?;
            }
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
            let (collection_uuid, oldest) = (self.pipeline.info.uuid, self.expired.from);
            progress.changes = Some(ChangesRead { collection_uuid, through, oldest });
            if is_done || started.elapsed() > TURN && through > from {
                return Ok((through, if is_done { TurnOutcome::Done } else { TurnOutcome::More }));
            }
        }
    }

    /// What stays open is gone, but its delete has not been read.
    async fn settle(&self, ledger: &mut Ledger, progress: &mut Progress) -> Result<(), WorkError> {
        let Pipeline { info, now, .. } = self.pipeline;
        // These come first, since a live document with the same `_id` is newer.
        self.rescue(std::mem::take(&mut ledger.gone), progress).await?;
        let (mut gathered, mut bytes) = (Vec::new(), 0);
        for ids in Vec::from_iter(ledger.open.keys().cloned()).chunks(IDS_PER_LOOKUP) {
            let (late, missing) = look_up(self.pipeline.mongo(), info.namespace(), &self.zones, ids, *now).await?;
            ids.iter().filter(|id| !missing.contains(id)).for_each(|id| drop(ledger.open.remove(id)));
            bytes += late.iter().map(|document| document.as_bytes().len()).sum::<usize>();
            gathered.extend(late);
            if bytes > self.pipeline.policy.batch_size {
                bytes = 0;
                self.archive(std::mem::take(&mut gathered), progress).await?;
            }
        }
        self.archive(gathered, progress).await
    }
}
