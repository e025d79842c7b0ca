//! Which documents of a batch have left MongoDB since it was written. That tells an edit from an `_id` that is used again.

use std::collections::{BTreeMap, BTreeSet};

use bson::RawDocumentBuf;
use serde::{Deserialize, Serialize};

use super::{BatchId, BatchName, Fate, Identity, Manifest, Record, WrittenFor};
use crate::model::{Moment, TimeRange};

/// By default, all are live.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Departures {
    /// The fate of the copies before each time. The first that fits counts, and later copies are live.
    before: Vec<(Moment, Fate)>,
    except: BTreeMap<Identity, Sighting>,
    /// The copies whose later version has been pruned.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(in crate::archive) replaced: BTreeSet<Identity>,
    /// The copies whose document was seen to get another shard key.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    moved: BTreeSet<Identity>,
}

/// What a check in MongoDB found for one copy.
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
    pub(in crate::archive) fn presumed(manifest: &Manifest, unfinished: &[Deleting]) -> Self {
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
    pub(in crate::archive) fn sighting(&self, time: Moment, identity: impl FnOnce() -> Identity) -> Sighting {
        let own = if self.except.is_empty() { None } else { self.except.get(&identity()).copied() };
        let shared = || self.before.iter().find(|(end, _)| time < *end).map(|(_, fate)| Sighting::Settled(*fate));
        own.or_else(shared).unwrap_or(Sighting::Waiting)
    }

    pub(in crate::archive) fn fate(&self, time: Moment, identity: impl FnOnce() -> Identity) -> Fate {
        match self.sighting(time, identity) {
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

    pub(super) fn was_moved(&self, identity: impl FnOnce() -> Identity) -> bool {
        !self.moved.is_empty() && self.moved.contains(&identity())
    }

    /// Whether it had any of them.
    pub(in crate::archive) fn forget(&mut self, copies: &[Identity]) -> bool {
        let remove =
            |one: &&Identity| self.except.remove(one).is_some() | self.replaced.remove(one) | self.moved.remove(one);
        copies.iter().filter(remove).count() > 0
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

    /// Whether no copy before `end` needs a check.
    pub fn is_settled_before(&self, end: Moment) -> bool {
        self.covered() >= end && self.except.values().all(|sighting| sighting.is_settled())
    }

    /// Adds a check at `at` that took in every unsettled copy before `end`, and perhaps some later ones.
    pub fn after_check<'a>(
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_keeps_what_earlier_ones_settled() {
        let (batch, at) = (|epoch| BatchId { epoch, sequence: 0 }, Moment::from_millis);
        let copy = |n: i64| {
            let (identity, id) = (Identity(n as u128), RawDocumentBuf::new());
            Unsettled { identity, time: at(n), was_edited: false, place: Identity(0), id }
        };
        let copies = [0, 1, 2, 3, 4].map(copy);
        let (gone, edited) = (|epoch| Sighting::Settled(Fate::Gone(batch(epoch))), Sighting::Edited);
        let found = [gone(1), Sighting::Waiting, Sighting::Waiting, edited];
        let first = Departures::all(Fate::Live).after_check(batch(1), at(2), copies.iter().zip(found));
        assert!(!first.is_settled_before(at(2)));
        let second = first.after_check(batch(2), at(4), [(&copies[1], gone(2)), (&copies[2], gone(2))]);
        let stored: Departures = serde_json::from_value(serde_json::to_value(second).unwrap()).unwrap();
        let sightings: Vec<Sighting> = copies.iter().map(|copy| stored.sighting(copy.time, || copy.identity)).collect();
        assert_eq!(sightings, [gone(1), gone(2), gone(2), edited, Sighting::Waiting]);
        assert!(!stored.is_settled_before(at(4)));
        let third = stored.after_check(batch(3), at(4), [(&copies[3], gone(3))]);
        assert!(third.is_settled_before(at(4)) && !third.is_settled_before(at(5)));
    }
}
