//! What may be deleted. A unit comes from a verified batch, or from a policy that asks for no copy.

use bson::{RawBson, RawDocument};

use crate::{
    archive::{Digest, VerifiedBatch},
    policy::{ArchiveChoice, Moment, Policy, TimeRange},
};

/// Small enough to keep transactions short and off the server's cache limits.
const MAX_BYTES: usize = 4 << 20;

/// One version of one document.
#[derive(Clone, Debug)]
pub struct Target {
    pub(super) id: RawBson,
    pub(super) time: Moment,
    /// Of the whole document, whatever part of it is archived.
    pub(super) content: Digest,
    size: usize,
}

impl Target {
    /// `None` if the `_id` cannot be read, and so cannot be asked for.
    pub fn new(document: &RawDocument, time: Moment, content: Digest) -> Option<Self> {
        let id = document.get("_id").ok()??.into();
        Some(Self { id, time, content, size: document.as_bytes().len() })
    }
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
                Some(unit) if unit.len() < most && bytes <= MAX_BYTES => unit.targets.push(target),
                _ => {
                    bytes = target.size;
                    units.push(Self { targets: vec![target] });
                }
            }
        }
        units
    }

    #[expect(clippy::len_without_is_empty, reason = "a unit is never empty")]
    pub fn len(&self) -> usize {
        self.targets.len()
    }

    /// At most `most` of it, or `None` if that is nothing.
    pub fn first(mut self, most: usize) -> Option<Self> {
        self.targets.truncate(most);
        (most > 0).then_some(self)
    }

    pub(super) fn range(&self) -> TimeRange {
        TimeRange::spanning(self.targets.iter().map(|target| target.time)).unwrap_or(TimeRange::before(Moment::MIN))
    }

    pub(super) fn halves(&self) -> Option<[Self; 2]> {
        let (first, second) = self.targets.split_at(self.len() / 2);
        (!first.is_empty()).then(|| [second, first].map(|half| Self { targets: half.to_vec() }))
    }
}
