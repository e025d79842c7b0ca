//! Documents that were written late and are gone: archives those that are known whole, and finds the gaps.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use bson::{Bson, RawDocument, RawDocumentBuf};

use super::{
    gap::{Loss, record_gap},
    late::LateWrites,
    ledger::Gone,
    tracked::TrackedTtl,
    zone::Zone,
};
use crate::{
    archive::{ArchiveSet, Found, Search, SearchDepth, Selection},
    model::{Filter, Matcher, Moment, TimeRange},
    mongo::{
        control::Progress,
        read::{ClusterTime, DocumentId},
    },
    retention::{base::WorkError, pipeline::Pipeline},
};

/// Two passes of the TTL monitor.
pub const MONITOR_DELAY: Duration = Duration::from_secs(120);
/// What is read of the archive to tell whether TTL or the application removed an edited document.
const MOST_SEARCHED_BYTES: u64 = 256 << 20;

pub struct CatchUp<'a> {
    pub pipeline: &'a Pipeline<'a>,
    pub late: &'a LateWrites,
    pub tracked_ttls: &'a [TrackedTtl],
    pub zones: Vec<Zone>,
    /// Since when the brake has been on.
    pub braked_since: Option<Moment>,
    /// The times of the documents that TTL may have removed since the last turn.
    pub expired: TimeRange,
    /// The daemon checked each edited document at once, and has kept those that were late.
    pub was_watched: bool,
}

impl CatchUp<'_> {
    pub async fn archive(&self, documents: Vec<RawDocumentBuf>, progress: &mut Progress) -> Result<(), WorkError> {
        self.pipeline.archive(&documents).await.conclude(progress).map(drop)
    }

    pub fn is_filed_by(&self, tracked: &TrackedTtl) -> bool {
        tracked.ttl.field == self.pipeline.scheme.time_field.path
    }

    /// The times that TTL has gone over since `since`.
    fn removable(&self, tracked: &TrackedTtl, since: ClusterTime) -> TimeRange {
        let from = (since.moment() - tracked.original - MONITOR_DELAY).min(self.expired.from);
        TimeRange { from, to: self.pipeline.now - tracked.original + Duration::from_secs(1) }
    }

    /// The changes from `since` on cannot be read, or are too many to follow.
    pub async fn record_unseen(&self, since: ClusterTime, progress: &Progress) -> Result<(), WorkError> {
        let was_parked =
            |tracked: &&TrackedTtl| tracked.ttl.is_parked() && self.braked_since.is_some_and(|at| at < since.moment());
        for tracked in self.tracked_ttls.iter().filter(|tracked| !was_parked(tracked)) {
            self.record(tracked, Loss { range: self.removable(tracked, since), is_certain: false }, progress).await?;
        }
        Ok(())
    }

    async fn record(&self, tracked: &TrackedTtl, loss: Loss, progress: &Progress) -> Result<(), WorkError> {
        let (Pipeline { info, policy, .. }, exported_through) = (self.pipeline, tracked.exported_through(progress));
        record_gap(&self.pipeline.control(), info, &policy.name, tracked, exported_through, loss).await
    }

    /// Whether this TTL could have removed a document of this time then.
    fn was_due(&self, tracked: &TrackedTtl, time: Moment, gone: &Gone) -> bool {
        let deleted_by = gone.deleted_at.moment() + Duration::from_secs(1);
        let was_parked =
            tracked.ttl.is_parked() && self.braked_since.is_some_and(|since| since + MONITOR_DELAY < deleted_by);
        time + if was_parked { tracked.ttl.after } else { tracked.original } <= deleted_by
    }

    /// `None` where only the server could tell.
    fn is_covered(&self, tracked: &TrackedTtl, document: &RawDocument) -> Option<bool> {
        if tracked.query.is_empty() {
            return Some(true);
        }
        let filter = Filter::parse_portable(&Bson::from(&tracked.query).into_canonical_extjson().to_string()).ok()?;
        let matches = Matcher::new(filter).ok()?.matches(document);
        (matches || !self.pipeline.info.collection.is_collated()).then_some(matches)
    }

    pub async fn rescue(&self, gone: Vec<Gone>, progress: &mut Progress) -> Result<(), WorkError> {
        let (mut rescued, mut edited, mut losses) = (Vec::new(), Vec::new(), BTreeMap::<usize, Loss>::new());
        let mut lose = |tracked: usize, range: TimeRange, is_certain: bool| {
            let loss = losses.entry(tracked).or_insert(Loss { range, is_certain });
            *loss = Loss { range: loss.range.joined(range), is_certain: loss.is_certain || is_certain };
        };
        let at = |time: Moment| TimeRange { from: time, to: time.next() };
        for one in gone {
            let captured = || self.late.captured(self.pipeline.info.namespace(), &one.id, one.writes.last_at);
            let Some(document) = one.writes.last_version().cloned().or_else(captured) else {
                let may_be_due = |tracked: &TrackedTtl| {
                    let time = one.writes.time(&tracked.ttl.field);
                    time.is_none_or(|time| time.is_some_and(|time| self.was_due(tracked, time, &one)))
                };
                edited.extend(self.tracked_ttls.iter().any(may_be_due).then_some(one));
                continue;
            };
            let mut is_rescued = false;
            for (position, (tracked, zone)) in self.tracked_ttls.iter().zip(&self.zones).enumerate() {
                let due = zone.time_of(&document).filter(|time| self.was_due(tracked, *time, &one));
                let Some(time) = due else { continue };
                match self.is_covered(tracked, &document) {
                    Some(is_covered) => is_rescued |= is_covered,
                    None => lose(position, at(time), false),
                }
            }
            rescued.extend(is_rescued.then_some(document));
        }
        self.archive(rescued, progress).await?;
        let (copies, is_searched) = self.copies_of(&edited).await?;
        let is_archived = |path: &str| {
            let top = |path: &str| path.split('.').next().map(str::to_owned);
            self.pipeline.policy.fields().is_none_or(|fields| fields.iter().any(|field| top(field) == top(path)))
        };
        let copied = edited.iter().map(|one| (one, copies.get(&one.id)));
        for (one, copy) in copied.filter(|(one, copy)| copy.is_none_or(|copy| !one.writes.are_in(copy, is_archived))) {
            for (position, (tracked, zone)) in self.tracked_ttls.iter().zip(&self.zones).enumerate() {
                // An old document that an edit moves into the filter was never archived, and can go at once.
                let may_be_unarchived = one.writes.may_enter(&tracked.query) || !self.is_filed_by(tracked);
                let may_be_unseen = !is_searched || may_be_unarchived && !self.was_watched;
                match one.writes.time(&zone.field).or_else(|| copy.map(|copy| zone.time_of(copy))) {
                    Some(Some(time)) if self.was_due(tracked, time, one) => {
                        lose(position, at(time), tracked.query.is_empty())
                    }
                    None if may_be_unseen => lose(position, self.removable(tracked, one.writes.first_at), false),
                    _ => {}
                }
            }
        }
        for (position, loss) in losses {
            self.record(&self.tracked_ttls[position], loss, progress).await?;
        }
        Ok(())
    }

    /// The newest archived copies of those that were about to expire, and whether all such copies were looked at.
    async fn copies_of(&self, gone: &[Gone]) -> Result<(HashMap<DocumentId, RawDocumentBuf>, bool), WorkError> {
        let (mut copies, mut bytes) = (HashMap::new(), 0);
        let filing = &self.pipeline.scheme.time_field.path;
        let filed = self.tracked_ttls.iter().filter(|tracked| self.is_filed_by(tracked));
        let shortest = filed.map(|tracked| tracked.original).min();
        let (Some(destination), Some(shortest), false) = (&self.pipeline.destination, shortest, gone.is_empty()) else {
            return Ok((copies, true));
        };
        let wanted: HashSet<&DocumentId> = gone.iter().map(|one| &one.id).collect();
        let expired = TimeRange { to: self.pipeline.mongo().server().await?.now - shortest, ..self.expired };
        let told = TimeRange::spanning(gone.iter().filter_map(|one| one.writes.time(filing)?));
        // After a rename, the copies lie under the former name and UUID until they are exported again.
        let folders = [vec![destination.archive.clone()], destination.archive.under_other_names().await?].concat();
        let lineage = self.pipeline.control().lineage(self.pipeline.info.uuid).await?;
        let mut uuids = lineage.map(|lineage| lineage.proven).unwrap_or_default();
        uuids.push(self.pipeline.info.uuid.to_string());
        for range in [Some(expired), told].into_iter().flatten().filter(|range| !range.is_empty()) {
            let selection = Selection { range, filter: None, all_versions: false, latest_export_first: false };
            let mut search = Search::start(ArchiveSet::of(&folders), selection, SearchDepth::Sample).await?;
            while let Some(found) = search.next().await? {
                let Found::Documents { manifest, documents, .. } = found else { return Ok((copies, false)) };
                let documents = documents.iter().filter_map(|bytes| RawDocument::from_bytes(bytes).ok());
                let is_own = uuids.contains(&manifest.origin.scheme.collection_uuid.to_string());
                for document in documents.filter(|_| is_own) {
                    let id = DocumentId::of(document).filter(|id| wanted.contains(id));
                    copies.extend(id.map(|id| (id, document.to_owned())));
                }
                bytes += manifest.raw_size;
                // The monitor goes in order of time, so it has not been past the oldest document that is left.
                if bytes > MOST_SEARCHED_BYTES {
                    return Ok((copies, manifest.bounds.from > self.expired.to));
                }
            }
        }
        Ok((copies, true))
    }
}
