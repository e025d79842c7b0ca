//! Which documents of a batch have left MongoDB since it was written. That tells an edit from an `_id` that is used again.

use std::collections::{BTreeMap, BTreeSet};

use bson::RawDocumentBuf;
use serde::{Deserialize, Serialize};

use super::collection::CollectionArchive;
use crate::{
    archive::format::{
        ArchiveError, BatchId, BatchName, Damage, Entry, Fate, Identity, Manifest, Record, Scheme, WrittenFor, survive,
    },
    model::{Moment, TimeRange},
};

const DEPARTURES_FOLDER: &str = "_departures";
/// Has an empty file for each batch some of whose documents may still be in MongoDB.
const LIVE_FOLDER: &str = "_live";
/// Has a file for each round of deletion that has not yet recorded what it left behind.
const DELETING_FOLDER: &str = "_deleting";

/// By default, all are live.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Departures {
    /// The fate of the copies before each time. The first that fits counts, and later copies are live.
    before: Vec<(Moment, Fate)>,
    except: BTreeMap<Identity, Sighting>,
    /// The copies whose later version has been pruned.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    replaced: BTreeSet<Identity>,
    /// The copies whose document was seen to get another shard key.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    moved: BTreeSet<Identity>,
}

/// What a look at MongoDB found for one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sighting {
    /// Its document is still there with the same time.
    Waiting,
    /// Its document is still there, and has had another time.
    Edited,
    #[serde(untagged)]
    Settled(Fate),
}

/// A copy whose document may still be in MongoDB.
pub struct Unsettled {
    pub identity: Identity,
    pub time: Moment,
    pub was_edited: bool,
    /// Of its `_id` and shard key.
    pub place: Identity,
    /// A document that holds its `_id` alone.
    pub id: RawDocumentBuf,
}

/// A round of deletion, whose batches start at `first`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Deleting {
    pub first: BatchId,
    pub range: TimeRange,
    pub started_at: Moment,
}

impl Sighting {
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Settled(_))
    }
}

impl Deleting {
    pub fn wrote(&self, batch: BatchId) -> bool {
        batch.epoch == self.first.epoch && batch >= self.first
    }
}

impl Departures {
    fn all(fate: Fate) -> Self {
        let before = (fate != Fate::Live).then_some((Moment::MAX, fate));
        Self { before: before.into_iter().collect(), ..Self::default() }
    }

    /// For a batch whose record cannot be read, or which cannot be read itself.
    pub fn unknown(batch: BatchId) -> Self {
        Self::all(Fate::Unknown(batch))
    }

    /// What the manifest says, where nothing is recorded.
    fn presumed(manifest: &Manifest, unfinished: &[Deleting]) -> Self {
        match manifest.origin.written_for {
            _ if !manifest.buckets.is_empty() => Self::all(Fate::Live),
            None => Self::unknown(manifest.batch),
            Some(WrittenFor::Deletion) if !unfinished.iter().any(|round| round.wrote(manifest.batch)) => {
                Self::all(Fate::Gone(manifest.batch))
            }
            Some(_) => Self::all(Fate::Live),
        }
    }

    /// `identity` is worked out only where it matters.
    fn sighting(&self, time: Moment, identity: impl FnOnce() -> Identity) -> Sighting {
        let own = if self.except.is_empty() { None } else { self.except.get(&identity()).copied() };
        let shared = || self.before.iter().find(|(end, _)| time < *end).map(|(_, fate)| Sighting::Settled(*fate));
        own.or_else(shared).unwrap_or(Sighting::Waiting)
    }

    pub(in crate::archive) fn fate(&self, entry: &Entry<'_>) -> Fate {
        match self.sighting(entry.time, || entry.identity()) {
            Sighting::Waiting | Sighting::Edited => Fate::Live,
            Sighting::Settled(fate) => fate,
        }
    }

    pub(in crate::archive) fn is_waiting(&self, record: &Record) -> bool {
        self.sighting(record.time, || record.identity) == Sighting::Waiting
    }

    pub(in crate::archive) fn is_replaced(&self, identity: impl FnOnce() -> Identity) -> bool {
        !self.replaced.is_empty() && self.replaced.contains(&identity())
    }

    pub(in crate::archive) fn was_moved(&self, identity: impl FnOnce() -> Identity) -> bool {
        !self.moved.is_empty() && self.moved.contains(&identity())
    }

    pub fn with_moved(mut self, copies: impl IntoIterator<Item = Identity>) -> Self {
        self.moved.extend(copies);
        self
    }

    /// Whether some document of `batch` may still have been in MongoDB when `later` was written.
    pub(in crate::archive) fn may_outlive(&self, batch: &BatchName, later: BatchId) -> bool {
        let settled =
            self.except.values().filter_map(|one| if let Sighting::Settled(fate) = one { Some(fate) } else { None });
        let mut fates = self.before.iter().map(|(_, fate)| fate).chain(settled);
        !self.is_settled_before(batch.range.to) || fates.any(|fate| fate.editable_through(batch.id) >= Some(later))
    }

    fn covered(&self) -> Moment {
        self.before.last().map_or(Moment::MIN, |(end, _)| *end)
    }

    /// Whether no copy before `end` needs a look.
    pub fn is_settled_before(&self, end: Moment) -> bool {
        self.covered() >= end && self.except.values().all(|sighting| sighting.is_settled())
    }

    /// Adds a look at `at` that took in every unsettled copy before `end`, and perhaps some later ones.
    pub fn after_look<'a>(
        &self,
        at: BatchId,
        end: Moment,
        found: impl IntoIterator<Item = (&'a Unsettled, Sighting)>,
    ) -> Self {
        let (mut next, covered, usual) = (self.clone(), self.covered(), Sighting::Settled(Fate::Gone(at)));
        for (copy, sighting) in found {
            let implied = match copy.time {
                time if time < covered => None,
                time if time < end => Some(usual),
                _ => Some(Sighting::Waiting),
            };
            match implied == Some(sighting) {
                true => next.except.remove(&copy.identity),
                false => next.except.insert(copy.identity, sighting),
            };
        }
        next.before.extend((end > covered).then_some((end, Fate::Gone(at))));
        next
    }
}

fn file_of(batch: BatchId) -> String {
    format!("{DEPARTURES_FOLDER}/{batch}")
}

impl CollectionArchive {
    /// `unfinished` are from [`Self::unfinished_deletions`].
    pub async fn departures(
        &self,
        manifest: &Manifest,
        unfinished: &[Deleting],
    ) -> Result<Result<Departures, Damage>, ArchiveError> {
        let is_tracked = manifest.origin.written_for.is_some() && manifest.buckets.is_empty();
        let recorded = if is_tracked { self.recorded_departures(manifest.batch).await? } else { Ok(None) };
        Ok(recorded.map(|recorded| recorded.unwrap_or_else(|| Departures::presumed(manifest, unfinished))))
    }

    pub(in crate::archive) async fn recorded_departures(
        &self,
        batch: BatchId,
    ) -> Result<Result<Option<Departures>, Damage>, ArchiveError> {
        survive(self.read_sealed(&file_of(batch)).await)
    }

    pub async fn record_departures(&self, batch: BatchId, departures: &Departures) -> Result<(), ArchiveError> {
        self.replace_sealed(&file_of(batch), departures).await
    }

    pub async fn remove_departures(&self, name: &BatchName) -> Result<(), ArchiveError> {
        self.store.remove(&self.path(&file_of(name.id))).await?;
        self.note_none_live(name).await
    }

    /// A damaged record is left as it is, and goes on failing every search.
    pub async fn note_replaced(&self, name: &BatchName, copies: &[Identity]) -> Result<(), ArchiveError> {
        let Ok(manifest) = survive(self.manifest(name).await)? else { return Ok(()) };
        let Ok(mut departures) = self.departures(&manifest, &self.unfinished_deletions().await?).await? else {
            return Ok(());
        };
        departures.replaced.extend(copies);
        self.record_departures(name.id, &departures).await
    }

    fn live_path(&self, name: &BatchName) -> String {
        self.path(&format!("{LIVE_FOLDER}/{}", BatchName { revision: 0, ..*name }.stem()))
    }

    pub async fn note_some_live(&self, name: &BatchName) -> Result<(), ArchiveError> {
        self.store.replace(&self.live_path(name), bytes::Bytes::new()).await
    }

    pub async fn note_none_live(&self, name: &BatchName) -> Result<(), ArchiveError> {
        self.store.remove(&self.live_path(name)).await
    }

    /// Oldest first, each under its first revision.
    pub async fn live_batches(&self) -> Result<Vec<BatchName>, ArchiveError> {
        let files = self.store.entries(&self.path(LIVE_FOLDER)).await?.files;
        let mut names: Vec<BatchName> = files.iter().filter_map(|stem| BatchName::from_stem(stem)).collect();
        names.sort_by_key(|name| name.id);
        Ok(names)
    }

    /// Erased copies leave not even a digest of their `_id`.
    pub(in crate::archive) async fn forget_departures(
        &self,
        batch: BatchId,
        erased: &[Identity],
    ) -> Result<(), ArchiveError> {
        let Ok(Some(mut departures)) = self.recorded_departures(batch).await? else {
            return Ok(());
        };
        let removed = erased
            .iter()
            .filter(|one| {
                departures.except.remove(one).is_some() | departures.replaced.remove(one) | departures.moved.remove(one)
            })
            .count();
        if removed > 0 { self.record_departures(batch, &departures).await } else { Ok(()) }
    }

    /// Those before `end`, with the scheme that their identities follow.
    pub async fn unsettled(
        &self,
        name: &BatchName,
        departures: &Departures,
        end: Moment,
    ) -> Result<(Scheme, Vec<Unsettled>), ArchiveError> {
        let batch = self.read(name).await?;
        let scheme = batch.manifest.origin.scheme.clone();
        let unsettled = batch.documents().filter_map(|(document, _)| {
            let time = Some(scheme.time_of(document)).filter(|time| *time < end)?;
            let identity = scheme.identity_of(document, time);
            let id = [(bson::cstr!("_id"), document.get("_id").ok()??)].into_iter().collect();
            let sighting = departures.sighting(time, || identity);
            (!sighting.is_settled()).then_some(Unsettled {
                identity,
                time,
                was_edited: sighting == Sighting::Edited,
                place: scheme.place_of(document, &scheme.shard_key),
                id,
            })
        });
        let unsettled = unsettled.collect();
        Ok((scheme, unsettled))
    }

    pub async fn begin_deleting(&self, round: &Deleting) -> Result<(), ArchiveError> {
        self.replace_sealed(&format!("{DELETING_FOLDER}/{}", round.first), round).await
    }

    pub async fn end_deleting(&self, round: &Deleting) -> Result<(), ArchiveError> {
        self.store.remove(&self.path(&format!("{DELETING_FOLDER}/{}", round.first))).await
    }

    pub async fn unfinished_deletions(&self) -> Result<Vec<Deleting>, ArchiveError> {
        let mut rounds = Vec::new();
        for file in self.store.entries(&self.path(DELETING_FOLDER)).await?.files {
            let Some(first) = BatchId::parse(&file) else { continue };
            // The name alone is enough, at the price of a wider look.
            let widest = Deleting { first, range: TimeRange::ALL, started_at: first.leased_at() };
            rounds
                .extend(survive(self.read_sealed(&format!("{DELETING_FOLDER}/{file}")).await)?.unwrap_or(Some(widest)));
        }
        Ok(rounds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_look_keeps_what_earlier_ones_settled() {
        let (batch, at) = (|epoch| BatchId { epoch, sequence: 0 }, Moment::from_millis);
        let copies: Vec<Unsettled> = (0..5)
            .map(|n| Unsettled {
                identity: Identity(n as u128),
                time: at(n),
                was_edited: false,
                place: Identity(0),
                id: RawDocumentBuf::new(),
            })
            .collect();
        let (gone, edited) = (|epoch| Sighting::Settled(Fate::Gone(batch(epoch))), Sighting::Edited);
        let found = [gone(1), Sighting::Waiting, Sighting::Waiting, edited];
        let first = Departures::all(Fate::Live).after_look(batch(1), at(2), copies.iter().zip(found));
        assert!(!first.is_settled_before(at(2)));
        let second = first.after_look(batch(2), at(4), [(&copies[1], gone(2)), (&copies[2], gone(2))]);
        let stored: Departures = serde_json::from_value(serde_json::to_value(second).unwrap()).unwrap();
        let sightings: Vec<Sighting> = copies.iter().map(|copy| stored.sighting(copy.time, || copy.identity)).collect();
        assert_eq!(sightings, [gone(1), gone(2), gone(2), edited, Sighting::Waiting]);
        assert!(!stored.is_settled_before(at(4)));
        let third = stored.after_look(batch(3), at(4), [(&copies[3], gone(3))]);
        assert!(third.is_settled_before(at(4)) && !third.is_settled_before(at(5)));
    }
}
