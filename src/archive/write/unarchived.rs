//! Which records of a chunk have an equal copy that is their newest. It is pure.

use std::ops::Range;

use itertools::Itertools;

use crate::{
    archive::format::{BatchId, BatchName, Identity, Record},
    model::TimeRange,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Open,
    ArchivedIn(BatchId),
    Unarchived,
}

/// Takes in the batches from the newest to the oldest. The first that has a word on a record decides.
pub struct Unarchived {
    /// By time.
    records: Vec<(Record, Verdict)>,
}

impl Unarchived {
    pub fn among(records: Vec<Record>) -> Self {
        Self { records: records.into_iter().sorted_by_key(|one| one.time).map(|one| (one, Verdict::Open)).collect() }
    }

    pub fn times(&self) -> Option<TimeRange> {
        TimeRange::spanning(self.records.iter().map(|(record, _)| record.time))
    }

    pub fn identities(&self) -> impl Iterator<Item = Identity> {
        self.records.iter().map(|(record, _)| record.identity)
    }

    fn inside(&self, range: TimeRange) -> Range<usize> {
        let position = |bound| self.records.partition_point(|(record, _)| record.time < bound);
        position(range.from)..position(range.to).max(position(range.from))
    }

    /// Whether newer batches have left some record of this one's time undecided.
    pub fn needs(&self, batch: &BatchName) -> bool {
        self.records[self.inside(batch.range)].iter().any(|(_, verdict)| *verdict == Verdict::Open)
    }

    pub fn in_time_of(&self, batch: &BatchName) -> impl Iterator<Item = &Record> {
        self.records[self.inside(batch.range)].iter().map(|(record, _)| record)
    }

    /// `equals_its_copy` gives `None` for a record of which the batch has no copy.
    pub fn compare(&mut self, batch: &BatchName, equals_its_copy: impl Fn(&Record) -> Option<bool>) {
        let inside = self.inside(batch.range);
        for (record, verdict) in self.records[inside].iter_mut().filter(|(_, verdict)| *verdict == Verdict::Open) {
            *verdict = match equals_its_copy(record) {
                Some(true) => Verdict::ArchivedIn(batch.id),
                Some(false) => Verdict::Unarchived,
                None => Verdict::Open,
            };
        }
    }

    /// A batch that cannot be read may hold a newer version than any before it.
    pub fn doubt(&mut self, batch: &BatchName) {
        self.compare(batch, |_| Some(false));
    }

    /// The earliest batch in which an equal copy was found.
    pub fn oldest_copy(&self) -> Option<BatchId> {
        let batch = |(_, verdict): &(Record, Verdict)| match verdict {
            Verdict::ArchivedIn(batch) => Some(*batch),
            Verdict::Open | Verdict::Unarchived => None,
        };
        self.records.iter().filter_map(batch).min()
    }

    /// For a batch of another folder, which comes after all of this one's have been taken in.
    pub fn overrule(&mut self, batch: BatchId, range: TimeRange, has_other_version: impl Fn(&Record) -> bool) {
        let inside = self.inside(range);
        for (record, verdict) in &mut self.records[inside] {
            if matches!(*verdict, Verdict::ArchivedIn(own) if own < batch) && has_other_version(record) {
                *verdict = Verdict::Unarchived;
            }
        }
    }

    pub fn into_records(self) -> Vec<Record> {
        let is_new = |(_, verdict): &(Record, Verdict)| !matches!(verdict, Verdict::ArchivedIn(_));
        self.records.into_iter().filter(is_new).map(|(record, _)| record).collect()
    }
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, Uuid, rawdoc};

    use super::*;
    use crate::{
        archive::Scheme,
        model::{Moment, TimeField},
    };

    #[test]
    fn only_the_newest_copy_counts_and_none_behind_an_unreadable_batch() {
        let time_field = TimeField::date("t");
        let scheme = Scheme::new(Uuid::new(), time_field);
        let record = |time| scheme.record(&rawdoc! { "_id": 1, "t": DateTime::from_millis(time) }, Default::default());
        let batch = |from, to| BatchName {
            id: BatchId { epoch: 1, sequence: 0 },
            revision: 0,
            range: TimeRange { from: Moment::from_millis(from), to: Moment::from_millis(to) },
        };
        let mut unarchived = Unarchived::among([4, 3, 2, 1, 0].map(record).into());
        unarchived.compare(&batch(0, 3), |record| [Some(true), Some(false), None][record.time.millis() as usize]);
        assert!(!unarchived.needs(&batch(0, 2)) && unarchived.needs(&batch(0, 3)));
        unarchived.doubt(&batch(3, 4));
        unarchived.compare(&batch(0, 4), |_| Some(true));
        let left: Vec<i64> = unarchived.into_records().iter().map(|record| record.time.millis()).collect();
        assert_eq!(left, [1, 3, 4]);
    }
}
