//! What may be deleted. A unit comes from a verified batch, or from a policy that asks for no copy.

use std::{collections::HashSet, sync::Arc};

use bson::{RawBson, RawDocument};

use crate::{
    archive::{Digest, VerifiedBatch},
    model::{Moment, TimeRange, values_at},
    mongo::read::family::Volume,
    policy::{Policy, Retention},
};

/// Small enough to keep transactions short and off the server's cache limits.
const MAX_BYTES: usize = 2 << 20;
/// A family with more would keep its transaction open for too long.
const MOST_CHILDREN: u64 = 2000;

/// One version of one document or bucket.
#[derive(Clone, Debug)]
pub struct Target {
    pub(super) id: RawBson,
    pub(super) time: Moment,
    /// Of the whole document, whatever part of it is archived.
    pub(super) content: Digest,
    /// The documents that it stands for: more than one for a bucket.
    pub(super) weight: u64,
    /// The value of each field of the shard key, where that is known.
    pub(super) place: Vec<RawBson>,
    /// Its children do not fit in its transaction.
    is_oversized: bool,
    /// With its children.
    size: usize,
}

/// A child as it was archived: the position of its collection in the family, and its content.
pub type ChildCopy = (usize, Digest);

/// The children that may go with a unit's documents.
#[derive(Clone, Debug)]
pub(super) enum CopiedChildren {
    Verified(Arc<HashSet<ChildCopy>>),
    /// The policy asks for no copy.
    Any,
}

impl CopiedChildren {
    pub fn includes(&self, member: usize, content: Digest) -> bool {
        match self {
            Self::Verified(copies) => copies.contains(&(member, content)),
            Self::Any => true,
        }
    }
}

impl Target {
    /// `None` if the `_id` cannot be read, and so cannot be asked for.
    pub fn new(document: &RawDocument, time: Moment, content: Digest, weight: u64) -> Option<Self> {
        let id = document.get("_id").ok()??.into();
        Some(Self {
            id,
            time,
            content,
            weight,
            place: Vec::new(),
            is_oversized: false,
            size: document.as_bytes().len(),
        })
    }

    /// `children` is `None` if they were too large to be read at once. An oversized one makes a unit by itself.
    pub fn heading(self, children: Option<Volume>) -> Self {
        match children.filter(|children| children.documents <= MOST_CHILDREN) {
            Some(children) => Self { size: self.size + children.weight(), ..self },
            None => Self { is_oversized: true, size: self.size.max(MAX_BYTES + 1), ..self },
        }
    }

    pub fn placed(self, document: &RawDocument, shard_key: &[String]) -> Self {
        Self { place: place_of(document, shard_key), ..self }
    }
}

/// A missing field counts as null, as it does for the server.
pub(super) fn place_of(document: &RawDocument, shard_key: &[String]) -> Vec<RawBson> {
    let value = |path: &String| {
        let mut value = RawBson::Null;
        values_at(document, path, &mut |found| value = found.into());
        value
    };
    shard_key.iter().map(value).collect()
}

/// The targets of one transaction. Never empty.
#[derive(Debug)]
pub struct Unit {
    pub(super) targets: Vec<Target>,
    /// Another unit is known to share a time with this one. It is only a hint, which saves a futile read.
    pub(super) splits_a_tie: bool,
    pub(super) children: CopiedChildren,
}

impl Unit {
    pub fn from_verified(
        batch: VerifiedBatch<Target>,
        children: Vec<VerifiedBatch<ChildCopy>>,
        most: usize,
    ) -> Vec<Self> {
        let children = children.into_iter().flat_map(VerifiedBatch::into_items).collect();
        Self::pack(batch.into_items(), CopiedChildren::Verified(Arc::new(children)), most)
    }

    /// Nothing, unless the policy says `archive = "none"` and `delete = true`.
    pub fn without_copy(policy: &Policy, targets: Vec<Target>, most: usize) -> Vec<Self> {
        match policy.retention {
            Retention::Managed { archive: None, delete: true, .. } => Self::pack(targets, CopiedChildren::Any, most),
            _ => Vec::new(),
        }
    }

    fn pack(targets: Vec<Target>, children: CopiedChildren, most: usize) -> Vec<Self> {
        Self { targets, splits_a_tie: false, children }.cut(most).collect()
    }

    /// Units end where the time changes, unless one time has more documents than fit.
    fn cut(&self, most: usize) -> impl Iterator<Item = Self> {
        let (mut rest, mut begins_in_tie) = (&self.targets[..], self.splits_a_tie);
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let fits = |target: &&Target| {
                bytes += target.size;
                bytes <= MAX_BYTES
            };
            let room = rest.iter().take(most).take_while(fits).count().max(1);
            let is_clean_end = |end: &usize| rest.get(*end).is_none_or(|next| next.time != rest[end - 1].time);
            let clean_end = (1..=room).rev().find(is_clean_end);
            let taken;
            (taken, rest) = rest.split_at_checked(clean_end.unwrap_or(room))?;
            let splits_a_tie = std::mem::replace(&mut begins_in_tie, clean_end.is_none()) || clean_end.is_none();
            Some(Self { targets: taken.to_vec(), splits_a_tie, children: self.children.clone() })
        })
    }

    /// About its first `most` targets, and the rest. The parts are even, since a tiny rest would cost a commit too.
    pub fn split(mut self, most: usize) -> (Self, Option<Self>) {
        let parts = (self.targets.len() + most / 2) / most.max(1);
        let first = self.cut(self.targets.len().div_ceil(parts.max(1))).next();
        let Some(first) = first.filter(|first| first.targets.len() < self.targets.len()) else { return (self, None) };
        self.targets.drain(..first.targets.len());
        self.splits_a_tie |= first.splits_a_tie;
        (first, Some(self))
    }

    pub fn bytes(&self) -> usize {
        self.targets.iter().map(|target| target.size).sum()
    }

    pub fn documents(&self) -> u64 {
        self.targets.iter().map(|target| target.weight).sum()
    }

    /// As much of it as `budget` allows, or `None` if that is spent. The last bucket may overshoot, since one that
    /// is larger than the budget would otherwise never go.
    pub fn first(mut self, budget: u64) -> Option<Self> {
        let mut spent = 0;
        self.targets.retain(|target| {
            spent += target.weight;
            spent - target.weight < budget
        });
        (budget > 0).then_some(self)
    }

    pub(super) fn is_oversized(&self) -> bool {
        self.targets.iter().any(|target| target.is_oversized)
    }

    pub(super) fn range(&self) -> TimeRange {
        TimeRange::spanning(self.targets.iter().map(|target| target.time)).unwrap_or(TimeRange::before(Moment::MIN))
    }

    pub(super) fn halves(&self) -> Option<[Self; 2]> {
        let (first, second) = self.targets.split_at(self.targets.len() / 2);
        let half =
            |half: &[Target]| Self { targets: half.to_vec(), splits_a_tie: true, children: self.children.clone() };
        (!first.is_empty()).then(|| [second, first].map(half))
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    fn packed(times: &[i64]) -> Vec<(usize, bool)> {
        let target = |time: &i64| Target::new(&rawdoc! { "_id": 1 }, Moment::from_millis(*time), Digest::LOWEST, 1);
        let units = Unit::pack(times.iter().filter_map(target).collect(), CopiedChildren::Any, 3);
        units.iter().map(|unit| (unit.targets.len(), unit.splits_a_tie)).collect()
    }

    #[test]
    fn a_unit_ends_where_the_time_changes_unless_the_tie_is_too_large() {
        assert_eq!(packed(&[1, 2, 3, 3, 4]), [(2, false), (3, false)]);
        assert_eq!(packed(&[1, 2, 2, 2, 2, 3, 4, 5]), [(1, false), (3, true), (3, true), (1, false)]);
    }

    #[test]
    fn a_split_keeps_every_target_once_and_in_order() {
        let target = |n: i64| Target::new(&rawdoc! { "_id": n }, Moment::from_millis(n / 4), Digest::LOWEST, 1);
        for most in 0..30 {
            let (mut rest, mut ids) =
                (Unit::pack((0..25).filter_map(target).collect(), CopiedChildren::Any, 25).pop(), Vec::new());
            while let Some((first, later)) = rest.map(|unit| unit.split(most)) {
                assert!(first.targets.len() <= 1 + most * 3 / 2);
                ids.extend(first.targets.iter().filter_map(|target| target.id.as_i64()));
                rest = later;
            }
            assert_eq!(ids, Vec::from_iter(0..25));
        }
    }
}
