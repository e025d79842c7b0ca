//! The survey of a field with several formats, each of which has its own two ends in the index.

use bson::doc;
use itertools::Itertools;

use super::{
    route::Route,
    survey::through,
    tally::TallyPart::{Mistyped, Overdue, Placeholder, TooEarly, TooLate},
    window::{ReadWindow, TimeSurvey},
};
use crate::{
    model::{Moment, TimeRange},
    mongo::connect::MongoError,
};

impl TimeSurvey<'_> {
    /// The index must have held no array, whose document would lie in several stretches.
    pub(super) async fn mixed(&mut self, route: &Route) -> Result<(), MongoError> {
        let (probe, most) = (self.probe, self.limits.count_limit);
        let (path, formats) = (&probe.time.path, probe.time.formats.iter().collect_vec());
        let sort = (route.is_descending || self.target.is_sharded).then(|| doc! { path: 1 });
        for (position, format) in formats.iter().enumerate() {
            // Numbers share one type, and each unit's stretch ends where the next one's values begin.
            let follows =
                |position: usize| position > 0 && formats[position - 1].type_name() == formats[position].type_name();
            let start = |position: usize| formats[position].bounds(TimeRange::ALL).0;
            let stored = |at: Moment| format.bounds(TimeRange::before(at)).1;
            let old = doc! { "$gte": if follows(position) { start(position) } else { format.least_value() }, "$lt": stored(probe.cutoff) };
            let old = ReadWindow { sort: sort.clone(), ..through(route, path, old, most) };
            self.count(old, &[Overdue, Placeholder, TooEarly, Mistyped]).await?;
            let mut far = doc! { "$gte": stored(probe.horizon) };
            let next = Some(position + 1).filter(|next| *next < formats.len() && follows(*next));
            far.extend(next.map(|next| ("$lt".to_owned(), start(next))));
            self.count(through(route, path, far, most), &[TooLate, Mistyped]).await?;
        }
        self.tally.is_sample = !self.tally.overdue.size.exact && self.tally.overdue.is_empty();
        self.count_other_types(route).await
    }
}
