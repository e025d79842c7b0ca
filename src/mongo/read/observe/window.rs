//! One bounded read: a window of at most so many documents, sorted into a tally as they arrive.

use bson::{Bson, Document, RawDocumentBuf, doc};

use super::{
    position::projection,
    probe::{Probe, ProbeTarget},
    tally::TimeTally,
};
use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError, number, prepare, within},
    policy::AuditSettings,
};

/// Small enough that a query which runs out of time has delivered most of what it read.
const BATCH_DOCUMENTS: u32 = 5_000;

/// One probe of one collection, and what it has found so far.
pub(super) struct TimeSurvey<'a> {
    pub mongo: &'a Mongo,
    pub target: ProbeTarget<'a>,
    pub probe: &'a Probe,
    pub limits: &'a AuditSettings,
    pub tally: TimeTally,
    /// What the planner said of the route's index, once it has been asked.
    pub is_multikey: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ReadWindow {
    /// What the index, or the order of the collection, finds without reading anything else.
    pub bounds: Document,
    pub hint: Option<Bson>,
    pub sort: Option<Document>,
    pub most: u64,
    /// Applied after the limit, so that the limit bounds what is examined and not only what matches.
    pub residual: Document,
}

impl TimeSurvey<'_> {
    pub fn namespace(&self) -> &Namespace {
        &self.target.collection.namespace
    }

    /// The tally of a window, and whether that is all that lies within its bounds.
    pub async fn read(&self, window: ReadWindow) -> Result<(TimeTally, bool), MongoError> {
        let project = doc! { "$project": projection(&self.probe.time.path) };
        if window.residual.is_empty() {
            return self.stream(self.aggregate(&window, window.most + 1, [project]), window.most).await;
        }
        let size = self.window_size(&window).await?;
        if size == 0 {
            return Ok((TimeTally::default(), true));
        }
        let command = self.aggregate(&window, window.most, [doc! { "$match": &window.residual }, project]);
        let (tally, is_whole) = self.stream(command, window.most).await?;
        Ok((tally, is_whole && size <= window.most))
    }

    /// How many documents lie within the window's bounds, up to one more than its limit.
    pub async fn window_size(&self, window: &ReadWindow) -> Result<u64, MongoError> {
        let count = self.aggregate(window, window.most + 1, [doc! { "$count": "n" }]);
        let rows = self.mongo.collect(&self.namespace().database, count, self.limits.query_timeout).await?;
        Ok(rows.first().and_then(|row| number(row, "n")).unwrap_or(0).unsigned_abs())
    }

    fn aggregate(&self, window: &ReadWindow, most: u64, then: impl IntoIterator<Item = Document>) -> Document {
        let mut pipeline = vec![doc! { "$match": &window.bounds }];
        pipeline.extend(window.sort.iter().map(|sort| doc! { "$sort": sort }));
        pipeline.push(doc! { "$limit": i64::try_from(most).unwrap_or(i64::MAX) });
        pipeline.extend(then);
        let name = &self.namespace().collection;
        // A sort that spilled to disk would be a write.
        let mut command = doc! { "aggregate": name, "pipeline": pipeline, "cursor": {}, "allowDiskUse": false };
        command.extend(window.hint.iter().map(|hint| ("hint".to_owned(), hint.clone())));
        command
    }

    async fn stream(&self, mut command: Document, most: u64) -> Result<(TimeTally, bool), MongoError> {
        prepare(&mut command, self.limits.query_timeout);
        let (database, probe) = (self.mongo.client.database(&self.namespace().database), self.probe.clone());
        within(self.limits.query_timeout, async move {
            let cursor = database.run_cursor_command(command).batch_size(BATCH_DOCUMENTS).await?;
            let mut cursor = cursor.with_type::<RawDocumentBuf>();
            let (mut tally, mut seen) = (TimeTally::default(), 0);
            loop {
                match cursor.advance().await.map_err(MongoError::from) {
                    Ok(false) => return Ok((tally, seen <= most)),
                    Ok(true) if seen >= most => {}
                    Ok(true) => tally.add(&probe, cursor.current()),
                    Err(error) if error.is_timeout() => {
                        return Ok((TimeTally { is_cut_short: true, ..tally }, false));
                    }
                    Err(error) => return Err(error),
                }
                seen += 1;
            }
        })
        .await
    }
}
