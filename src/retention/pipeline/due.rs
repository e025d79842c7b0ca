//! Looks for documents that are past retention, and passes over placeholder dates without reading them.

use bson::Document;

use crate::{
    model::{Moment, Placeholders, TimeRange},
    mongo::{
        Mongo, MongoError,
        read::{DueBy, TimeAccess},
    },
};

pub struct Due<'a> {
    pub mongo: &'a Mongo,
    pub access: &'a TimeAccess,
    pub query: &'a Document,
    pub placeholders: Placeholders,
}

impl Due<'_> {
    /// `range` without the placeholders that its matches begin with, and the time of the first match that is left.
    pub async fn start(&self, mut range: TimeRange) -> Result<(TimeRange, Option<Moment>), MongoError> {
        loop {
            let first = self.mongo.nth_time(self.access, range, self.query, 0).await?;
            match first.and_then(|at| self.placeholders.range_of(at)) {
                Some(skipped) if skipped.to > range.from => range.from = skipped.to.min(range.to),
                skipped => return Ok((range, first.filter(|at| skipped.is_none() && *at < range.to))),
            }
        }
    }

    /// Up to `most`.
    pub async fn count(&self, range: TimeRange, most: u64) -> Result<u64, MongoError> {
        let (mut from, mut count) = (range.from, 0);
        for skipped in self.placeholders.ranges().iter().chain([&TimeRange { from: range.to, to: range.to }]) {
            let stretch = TimeRange { from, to: skipped.from.min(range.to) };
            count += self.mongo.count_due(self.access, stretch, self.query, DueBy::Latest, most).await?;
            from = from.max(skipped.to);
        }
        Ok(count.min(most))
    }
}
