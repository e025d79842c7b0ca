//! What may be deleted. A unit comes from a verified batch, or from a policy that asks for no copy.

use bson::{RawBson, RawDocument};

use crate::{
    archive::{Digest, VerifiedBatch},
    policy::{ArchiveChoice, Moment, Policy, TimeRange, values_at},
};

/// Small enough to keep transactions short and off the server's cache limits.
const MAX_BYTES: usize = 4 << 20;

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
    size: usize,
}

impl Target {
    /// `None` if the `_id` cannot be read, and so cannot be asked for.
    pub fn new(document: &RawDocument, time: Moment, content: Digest, weight: u64) -> Option<Self> {
        let id = document.get("_id").ok()??.into();
        Some(Self { id, time, content, weight, place: Vec::new(), size: document.as_bytes().len() })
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
}

impl Unit {
    pub fn from_verified(batch: VerifiedBatch<Target>, most: usize) -> Vec<Self> {
        Self::pack(batch.into_items(), most)
    }

    /// Nothing, unless the policy says `archive = "none"` and `delete = true`.
    pub fn without_copy(policy: &Policy, targets: Vec<Target>, most: usize) -> Vec<Self> {
        match policy.archive {
            ArchiveChoice::None if policy.delete => Self::pack(targets, most),
            _ => Vec::new(),
        }
    }

    fn pack(targets: Vec<Target>, most: usize) -> Vec<Self> {
        let mut units: Vec<Self> = Vec::new();
        let mut bytes = 0;
        for target in targets {
            bytes += target.size;
            match units.last_mut() {
                Some(unit) if unit.targets.len() < most && bytes <= MAX_BYTES => unit.targets.push(target),
                _ => {
                    bytes = target.size;
                    units.push(Self { targets: vec![target] });
                }
            }
        }
        units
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

    pub(super) fn range(&self) -> TimeRange {
        TimeRange::spanning(self.targets.iter().map(|target| target.time)).unwrap_or(TimeRange::before(Moment::MIN))
    }

    pub(super) fn halves(&self) -> Option<[Self; 2]> {
        let (first, second) = self.targets.split_at(self.targets.len() / 2);
        (!first.is_empty()).then(|| [second, first].map(|half| Self { targets: half.to_vec() }))
    }
}
