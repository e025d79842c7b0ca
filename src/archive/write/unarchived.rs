//! Which records differ from their newest archived copy, or have none. It is all pure.

use std::ops::Range;

use crate::{
    archive::format::{BatchName, Record},
    model::TimeRange,
};

/// Takes in the batches from the newest to the oldest. The first that has a word on a record decides.
pub struct Unarchived {
    /// By time, each with whether it is archived, once that is known.
    records: Vec<(Record, Option<bool>)>,
}

impl Unarchived {
    pub fn among(mut records: Vec<Record>) -> Self {
        records.sort_by_key(|record| record.time);
        Self { records: records.into_iter().map(|record| (record, None)).collect() }
    }

    pub fn times(&self) -> Option<TimeRange> {
        TimeRange::spanning(self.records.iter().map(|(record, _)| record.time))
    }

    fn inside(&self, batch: &BatchName) -> Range<usize> {
        let position = |bound| self.records.partition_point(|(record, _)| record.time < bound);
        position(batch.range.from)..position(batch.range.to).max(position(batch.range.from))
    }

    /// Whether newer batches have left some record of this one's time undecided.
    pub fn needs(&self, batch: &BatchName) -> bool {
        self.records[self.inside(batch)].iter().any(|(_, is_archived)| is_archived.is_none())
    }

    pub fn in_time_of(&self, batch: &BatchName) -> impl Iterator<Item = &Record> {
        self.records[self.inside(batch)].iter().map(|(record, _)| record)
    }

    /// `equals_its_copy` gives `None` for a record of which the batch has no copy.
    pub fn compare(&mut self, batch: &BatchName, equals_its_copy: impl Fn(&Record) -> Option<bool>) {
        let inside = self.inside(batch);
        for (record, is_archived) in &mut self.records[inside] {
            *is_archived = is_archived.or_else(|| equals_its_copy(record));
        }
    }

    /// A batch that cannot be read may hold a newer version than any before it.
    pub fn doubt(&mut self, batch: &BatchName) {
        self.compare(batch, |_| Some(false));
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records.into_iter().filter(|(_, is_archived)| *is_archived != Some(true)).map(|(one, _)| one).collect()
    }
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, Uuid, rawdoc};

    use super::*;
    use crate::{
        archive::{BatchId, Scheme},
        model::{Moment, TimeField},
    };

    #[test]
    fn only_the_newest_copy_counts_and_none_behind_an_unreadable_batch() {
        let time_field = TimeField::date("t");
        let scheme = Scheme { collection_uuid: Uuid::new(), time_field, shard_key: Vec::new(), meta_field: None };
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
