//! Remembers which batches hold which documents. Without it, each chunk of documents that share one time would be
//! looked for in every batch of that time. It is pure.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::archive::format::{BatchId, Identity};

/// They take about 25 MB. Batches past this are read as often as they are needed.
const MOST_ENTRIES: usize = 2_000_000;
/// The low bits of an entry are the batch's number, and the others are the start of an identity.
const BATCH_MASK: u64 = (1 << 21) - 1;

#[derive(Default)]
pub struct Whereabouts {
    numbers: HashMap<BatchId, u64>,
    entries: BTreeSet<u64>,
}

fn start_of(identity: Identity) -> u64 {
    (identity.0 >> 64) as u64 & !BATCH_MASK
}

impl Whereabouts {
    /// `identities` must be all that the batch holds.
    pub fn enter(&mut self, batch: BatchId, identities: impl ExactSizeIterator<Item = Identity>) {
        let number = self.numbers.len() as u64;
        let fits = self.entries.len() + identities.len() <= MOST_ENTRIES && number <= BATCH_MASK;
        if fits && !self.numbers.contains_key(&batch) {
            self.numbers.insert(batch, number);
            self.entries.extend(identities.map(|identity| start_of(identity) | number));
        }
    }

    /// Those of `batches` that are known to hold none of `identities`. If it knows none of them, the pass has moved on
    /// to another time, and it forgets the rest.
    pub fn without(&mut self, batches: &[BatchId], identities: impl Iterator<Item = Identity>) -> HashSet<BatchId> {
        let known: Vec<(BatchId, u64)> =
            batches.iter().filter_map(|batch| Some((*batch, *self.numbers.get(batch)?))).collect();
        if known.is_empty() {
            *self = Self::default();
            return HashSet::new();
        }
        let entries = identities.map(start_of).flat_map(|start| self.entries.range(start..=start | BATCH_MASK));
        let holding: HashSet<u64> = entries.map(|entry| entry & BATCH_MASK).collect();
        known.into_iter().filter(|(_, number)| !holding.contains(number)).map(|(batch, _)| batch).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rules_out_only_batches_that_it_has_seen_to_hold_none_of_the_documents() {
        let batches = [0, 1, 2, 3].map(|sequence| BatchId { epoch: 1, sequence });
        let (identity, mut known) = (|number: u128| Identity(number << 100), Whereabouts::default());
        for (batch, held) in batches.into_iter().zip([[1, 2], [2, 3], [4, 5]]) {
            known.enter(batch, held.map(identity).into_iter());
        }
        assert_eq!(known.without(&batches, [identity(2), identity(9)].into_iter()), [batches[2]].into());
        assert_eq!(known.without(&batches, [identity(5)].into_iter()), [batches[0], batches[1]].into());
    }
}
