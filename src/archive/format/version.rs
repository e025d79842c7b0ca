//! Whether two copies with one `_id` are versions of one document, or two documents. It is all pure.

use serde::{Deserialize, Serialize};

use super::{BatchId, Identity};
use crate::model::Moment;

/// What became of a document after a copy of it was made, as a place in the order of batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Nothing says that it has left MongoDB.
    Live,
    /// It had left by then, so a later copy is of another document.
    Gone(BatchId),
    /// From then on, it may have left and its `_id` been used again.
    Unknown(BatchId),
}

impl Fate {
    /// The last batch that can hold a later version with another time. `None` if none after `own` can.
    pub(in crate::archive) fn editable_through(self, own: BatchId) -> Option<BatchId> {
        match self {
            Self::Live => Some(BatchId { epoch: u64::MAX, sequence: 0 }),
            Self::Gone(last) | Self::Unknown(last) => Some(last).filter(|last| *last > own),
        }
    }
}

/// One copy among those that share a collection's UUID and an `_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DocumentVersion {
    pub batch: BatchId,
    pub time: Moment,
    /// Of its `_id` and shard key.
    pub place: Identity,
    pub fate: Fate,
    /// Its document was seen to get another shard key.
    pub was_moved: bool,
}

/// The closest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kinship {
    SameDocument,
    Unclear,
    Separate,
}

impl DocumentVersion {
    /// `later` is of the same batch or a later one. A batch can lie in two archives.
    pub fn kinship(&self, later: &Self) -> Kinship {
        let (is_same_place, is_same_time) = (self.place == later.place, self.time == later.time);
        match self.fate {
            // What comes back with the very same time was restored, or written again.
            _ if is_same_place && is_same_time => Kinship::SameDocument,
            _ if self.batch == later.batch => Kinship::Separate,
            Fate::Gone(by) if later.batch > by => Kinship::Separate,
            // The shard key was edited, or two shards have the `_id`.
            _ if !is_same_place && !self.was_moved => Kinship::Unclear,
            Fate::Unknown(from) if later.batch > from => Kinship::Unclear,
            _ => Kinship::SameDocument,
        }
    }
}

/// The versions of one document, as positions among the copies, oldest first.
pub struct History {
    pub positions: Vec<usize>,
    /// The earliest time at which one of them is known to have left.
    gone_by: Option<BatchId>,
}

impl History {
    /// `copies` share an `_id`, and are in the order of their batches.
    pub fn all(copies: &[DocumentVersion]) -> Vec<Self> {
        let mut histories: Vec<Self> = Vec::new();
        for (position, copy) in copies.iter().enumerate() {
            let gone_by = if let Fate::Gone(by) = copy.fate { Some(by) } else { None };
            match histories.iter_mut().rfind(|one| one.kinship(copies, position) == Kinship::SameDocument) {
                Some(history) => {
                    history.positions.push(position);
                    history.gone_by = history.gone_by.filter(|by| *by >= copy.batch).into_iter().chain(gone_by).min();
                }
                None => histories.push(Self { positions: vec![position], gone_by }),
            }
        }
        histories
    }

    /// Whether `other` may be more versions of this document.
    pub fn may_include(&self, other: &Self, copies: &[DocumentVersion]) -> bool {
        let (earlier, later) = if self.positions < other.positions { (self, other) } else { (other, self) };
        later.positions.iter().any(|position| earlier.kinship(copies, *position) == Kinship::Unclear)
    }

    fn kinship(&self, copies: &[DocumentVersion], position: usize) -> Kinship {
        let mut earlier = self.positions.iter().filter(|own| **own < position).map(|own| copies[*own]);
        let Some(last) = earlier.next_back() else { return Kinship::Separate };
        let copy = &copies[position];
        if earlier.any(|own| (own.place, own.time) == (copy.place, copy.time)) {
            return Kinship::SameDocument;
        }
        let gone = self.gone_by.filter(|by| copy.batch > *by).map(Fate::Gone);
        DocumentVersion { fate: gone.unwrap_or(last.fate), ..last }.kinship(copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(epoch: u64) -> BatchId {
        BatchId { epoch, sequence: 0 }
    }

    fn copy(epoch: u64, time: i64, fate: Fate) -> DocumentVersion {
        let time = Moment::from_millis(time);
        DocumentVersion { batch: batch(epoch), time, place: Identity(0), fate, was_moved: false }
    }

    fn documents(copies: &[DocumentVersion]) -> Vec<Vec<usize>> {
        History::all(copies).into_iter().map(|history| history.positions).collect()
    }

    #[test]
    fn an_id_makes_a_new_document_only_after_the_old_one_left() {
        let copies = [
            copy(1, 10, Fate::Live),
            copy(2, 20, Fate::Gone(batch(5))),
            copy(4, 15, Fate::Live),
            copy(6, 30, Fate::Gone(batch(6))),
            copy(7, 30, Fate::Gone(batch(7))),
            copy(8, 40, Fate::Live),
        ];
        assert_eq!(documents(&copies), [vec![0, 1, 2], vec![3, 4], vec![5]]);
        let histories = History::all(&copies);
        assert!(!histories[0].may_include(&histories[1], &copies));
    }

    #[test]
    fn an_unknown_fate_or_another_shard_key_leaves_it_unclear() {
        let unknown = copy(1, 10, Fate::Unknown(batch(2)));
        let moved = DocumentVersion { place: Identity(1), ..copy(3, 10, Fate::Live) };
        assert_eq!(documents(&[unknown, copy(2, 20, Fate::Live)]).len(), 1);
        assert_eq!(documents(&[unknown, copy(3, 10, Fate::Live)]).len(), 1);
        assert_eq!(documents(&[DocumentVersion { was_moved: true, ..copy(1, 10, Fate::Live) }, moved]).len(), 1);
        for copies in [[unknown, copy(3, 20, Fate::Live)], [copy(1, 10, Fate::Live), moved]] {
            let [first, second] = &History::all(&copies)[..] else { panic!("{copies:?} passed for one") };
            assert!(first.may_include(second, &copies) && second.may_include(first, &copies));
        }
    }
}
