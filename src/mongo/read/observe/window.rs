//! One bounded read: a window of at most so many documents, sorted into a tally as they arrive.

use std::time::Duration;

use bson::{Bson, Document, RawDocumentBuf, doc};

use super::{position::before_position, probe::Probe, tally::TimeTally};
use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError, number, prepare, within},
};

/// Small enough that a query which runs out of time has delivered most of what it read.
const BATCH_DOCUMENTS: u32 = 5_000;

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

impl ReadWindow {
    fn aggregate(&self, namespace: &Namespace, most: u64, then: impl IntoIterator<Item = Document>) -> Document {
        let mut pipeline = vec![doc! { "$match": &self.bounds }];
        pipeline.extend(self.sort.iter().map(|sort| doc! { "$sort": sort }));
        pipeline.push(doc! { "$limit": i64::try_from(most).unwrap_or(i64::MAX) });
        pipeline.extend(then);
        // A sort that spilled to disk would be a write.
        let mut command =
            doc! { "aggregate": &namespace.collection, "pipeline": pipeline, "cursor": {}, "allowDiskUse": false };
        command.extend(self.hint.iter().map(|hint| ("hint".to_owned(), hint.clone())));
        command
    }
}

impl Mongo {
    /// The tally of a window, and whether that is all that lies within its bounds.
    pub(super) async fn read_window(
        &self,
        namespace: &Namespace,
        probe: &Probe,
        window: &ReadWindow,
        limit: Duration,
    ) -> Result<(TimeTally, bool), MongoError> {
        let project = doc! { "$project": projection(&probe.time.path) };
        if window.residual.is_empty() {
            let command = window.aggregate(namespace, window.most + 1, [project]);
            return self.stream(namespace, probe, command, window.most, limit).await;
        }
        let size = self.window_size(namespace, window, limit).await?;
        if size == 0 {
            return Ok((TimeTally::default(), true));
        }
        let command = window.aggregate(namespace, window.most, [doc! { "$match": &window.residual }, project]);
        let (tally, is_whole) = self.stream(namespace, probe, command, window.most, limit).await?;
        Ok((tally, is_whole && size <= window.most))
    }

    /// How many documents lie within the window's bounds, up to one more than its limit.
    pub(super) async fn window_size(
        &self,
        namespace: &Namespace,
        window: &ReadWindow,
        limit: Duration,
    ) -> Result<u64, MongoError> {
        let count = window.aggregate(namespace, window.most + 1, [doc! { "$count": "n" }]);
        let rows = self.collect(&namespace.database, count, limit).await?;
        Ok(rows.first().and_then(|row| number(row, "n")).unwrap_or(0).unsigned_abs())
    }

    async fn stream(
        &self,
        namespace: &Namespace,
        probe: &Probe,
        mut command: Document,
        most: u64,
        limit: Duration,
    ) -> Result<(TimeTally, bool), MongoError> {
        prepare(&mut command, limit);
        let (database, probe) = (self.client.database(&namespace.database), probe.clone());
        within(limit, async move {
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

/// `_id` comes by itself, and naming a path inside it would hide the rest of it.
pub(super) fn projection(path: &str) -> Document {
    if path.starts_with("_id.") {
        doc! { "_id": 1 }
    } else {
        doc! { before_position(path): 1 }
    }
}
