//! How to reach a collection's documents in time order.

use bson::{Document, RawDocument, doc};
use mongodb::options::{FindOptions, Hint};

use super::source::Source;
use crate::{
    model::{Dates, Moment, Namespace, TimeField, TimeFormat, TimeRange},
    mongo::{
        catalog::{Collection, Direction, Index, TimeIndex},
        connect::Topology,
    },
};

const BUCKETS_PER_REPLY: u32 = 500;

#[derive(Clone, Debug)]
pub struct TimeAccess {
    pub namespace: Namespace,
    pub field: TimeField,
    /// `None` where the collection itself is in the order of the field.
    pub index: Option<TimeIndex>,
    pub topology: Topology,
    pub source: Source,
}

impl TimeAccess {
    /// The way to the matches of `query`. `None` if no index has them in the order of `field`.
    pub fn find(
        collection: &Collection,
        indexes: &[Index],
        topology: Topology,
        field: &TimeField,
        query: &Document,
    ) -> Option<Self> {
        // An index of dates alone holds nothing of any other format.
        let dates_only = doc! { &field.path: { "$type": "date" } };
        let fitting = indexes.iter().filter(|index| field.is_date() || index.partial_filter() != Some(&dates_only));
        let fitting: Vec<Index> = fitting.cloned().collect();
        let index = match collection.own_time_field() == Some(field.path.as_str()) {
            true => None,
            false => Some(TimeIndex::best(&fitting, &field.path, query, collection.collation())?),
        };
        Some(Self { index, ..Self::unindexed(collection, topology, field) })
    }

    pub fn unindexed(collection: &Collection, topology: Topology, field: &TimeField) -> Self {
        let (namespace, source) = (collection.namespace.clone(), Source::of(collection));
        Self { namespace, field: field.clone(), index: None, topology, source }
    }

    /// One for each format, whose values are in a stretch of the index by themselves.
    pub(super) fn lanes(&self) -> impl Iterator<Item = Self> {
        self.field.formats.iter().map(|format| Self { field: self.field.narrowed(format), ..self.clone() })
    }

    /// That of a lane.
    pub(super) fn format(&self) -> TimeFormat {
        self.field.formats.only().unwrap_or_default()
    }

    /// The time at which the cursor met a document with these dates. `None` if its place in the order is not certain.
    pub fn place(&self, dates: Option<Dates>) -> Option<Moment> {
        let is_placed = |dates: &Dates| dates.latest < Moment::MAX && (dates.is_single || self.is_in_index_order());
        dates.filter(is_placed).map(|dates| dates.earliest)
    }

    pub(in crate::mongo) fn within(&self, range: TimeRange) -> Document {
        self.source.within(&self.field, range)
    }

    pub(in crate::mongo) fn dates(&self, stored: &RawDocument) -> Option<Dates> {
        self.source.dates(&self.field, stored)
    }

    pub(in crate::mongo) fn hint(&self) -> Option<Hint> {
        self.index.as_ref().map(|index| Hint::Name(index.name().to_owned()))
    }

    /// Whether the cursor walks the index forwards, and so meets each document at its earliest date.
    fn is_in_index_order(&self) -> bool {
        let direction = self.index.as_ref().map(|index| index.direction);
        direction == Some(Direction::Ascending) && self.topology != Topology::Sharded
    }

    /// Whether a cursor's index bounds say all that a condition on the time would, so that the server need not test
    /// one on each document. A partial index may need the condition to be usable, and text depends on a collation.
    pub(super) fn has_exact_bounds(&self) -> bool {
        let is_partial = self.index.as_ref().is_some_and(|time| time.index.partial_filter().is_some());
        self.is_in_index_order() && !is_partial && self.field.is_date()
    }

    pub(super) fn times_only(&self, range: TimeRange) -> FindOptions {
        let mut options = self.options(range);
        options.projection = Some(self.source.times_only(&self.field));
        options
    }

    pub(super) fn options(&self, range: TimeRange) -> FindOptions {
        let mut options = FindOptions::builder().hint(self.hint()).build();
        match self.index.as_ref().filter(|_| self.is_in_index_order()) {
            // Once an index has held one array, a sort is a blocking one and a range is bounded on one side only.
            // Index bounds give the same order and stay cheap.
            Some(index) => {
                let (low, high) = self.format().bounds(range);
                (options.min, options.max) = (Some(index.bound(low)), Some(index.bound(high)));
            }
            None => {
                (options.sort, options.batch_size) = match self.source {
                    Source::Documents | Source::Children => (Some(doc! { &self.field.path: 1 }), None),
                    Source::Buckets(_) => (Some(doc! { "_id": 1 }), Some(BUCKETS_PER_REPLY)),
                };
                options.allow_disk_use = Some(true);
            }
        }
        options
    }
}
