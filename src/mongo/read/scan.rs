//! One streaming cursor over a time range, as raw batches.

use std::{sync::Arc, time::Duration};

use bson::{Document, RawDocument, cstr, doc};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use mongodb::{
    options::{FindOptions, Hint, ReadConcern},
    raw_batch_cursor::{RawBatch, RawBatchCursor},
};
use tokio::sync::{Semaphore, mpsc};

use super::source::{DueBy, Source};
use crate::{
    model::{Dates, Moment, Namespace, TimeField, TimeFormat, TimeRange, all_of},
    mongo::{
        catalog::{Direction, Need, Stored, TimeIndex},
        connect::{Mongo, MongoError, QUICK, Topology, within},
    },
};

/// The server fills a reply up to 16 MB, unless it is given a number of documents. The application feels one of 1 MB.
const REPLY_BYTES: u64 = 256 << 10;
/// For replies that wait for the reader. A larger one waits alone.
const AHEAD_BYTES: u32 = 4 << 20;
const DOCUMENTS_PER_REPLY: u32 = 4000;
const BUCKETS_PER_REPLY: u32 = 500;
/// The server's working time for a whole cursor. A pass is far shorter, and the next one resumes.
const CURSOR_LIMIT: Duration = Duration::from_secs(3600);
const REPLY_LIMIT: Duration = Duration::from_secs(600);

/// How to reach a collection's documents in time order.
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
    pub fn is_in_index_order(&self) -> bool {
        let direction = self.index.as_ref().map(|index| index.direction);
        direction == Some(Direction::Ascending) && self.topology != Topology::Sharded
    }

    /// Whether a cursor's index bounds say all that a condition on the time would, so that the server need not test
    /// one on each document. A partial index may need the condition to be usable, and text depends on a collation.
    fn has_exact_bounds(&self) -> bool {
        let is_partial = self.index.as_ref().is_some_and(|time| time.index.partial_filter().is_some());
        self.is_in_index_order() && !is_partial && self.field.format == TimeFormat::Date
    }

    fn times_only(&self, range: TimeRange) -> FindOptions {
        let mut options = self.options(range);
        options.projection = Some(self.source.times_only(&self.field));
        options
    }

    fn options(&self, range: TimeRange) -> FindOptions {
        let mut options = FindOptions::builder().hint(self.hint()).build();
        match self.index.as_ref().filter(|_| self.is_in_index_order()) {
            // Once an index has held one array, a sort is a blocking one and a range is bounded on one side only.
            // Index bounds give the same order and stay cheap.
            Some(index) => {
                let (low, high) = self.field.format.bounds(range);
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

pub struct Scan {
    /// To read one after another, the last first.
    cursors: Vec<RawBatchCursor>,
}

#[derive(Clone)]
pub struct Reply(Arc<RawBatch>);

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        self.0.as_raw_document().as_bytes()
    }
}

impl Reply {
    /// All of the reply, of which each of its documents is a slice.
    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    pub fn documents(&self) -> Result<Vec<&RawDocument>, MongoError> {
        let documents = self.0.doc_slices()?.into_iter();
        documents
            .map(|entry| {
                entry?
                    .as_document()
                    .ok_or_else(|| MongoError::Reply("a cursor holds something that is no document".into()))
            })
            .collect()
    }
}

impl Scan {
    pub async fn next(&mut self) -> Result<Option<Reply>, MongoError> {
        while let Some(mut cursor) = self.cursors.pop() {
            let fetch = async move { cursor.next().await.transpose().map(|batch| (cursor, batch)) };
            if let (cursor, Some(batch)) = within(REPLY_LIMIT, fetch).await? {
                self.cursors.push(cursor);
                if !batch.doc_slices()?.is_empty() {
                    return Ok(Some(Reply(batch.into())));
                }
            }
        }
        Ok(None)
    }

    /// Keeps the server at work on the next replies while the caller is busy with one. A stream that is dropped
    /// closes its cursor once the reply that was asked for is in.
    pub fn read_ahead(mut self, mongo: Mongo) -> impl Stream<Item = Result<Reply, MongoError>> + Unpin {
        let (replies, mut received) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(AHEAD_BYTES as usize));
        tokio::spawn(async move {
            let mut size = 0;
            loop {
                // Before the reply is asked for, and so by the size of the one before it.
                let mut taken_up = room.clone().acquire_many_owned(size).await.ok();
                let step = mongo.step().await;
                let next = self.next().await;
                drop(step);
                let bytes = next.as_ref().map_or(0, |reply| reply.as_ref().map_or(0, |reply| reply.as_ref().len()));
                let (expected, is_last) = (size, !matches!(next, Ok(Some(_))));
                size = bytes.min(AHEAD_BYTES as usize) as u32;
                if expected == 0 {
                    taken_up = room.clone().acquire_many_owned(size).await.ok();
                }
                if replies.send((next, taken_up)).is_err() || is_last {
                    break;
                }
            }
        });
        // Only an explicit end is one: a task that died must not make a range look finished.
        stream::poll_fn(move |context| {
            received
                .poll_recv(context)
                .map(|next| next.map_or(Err(MongoError::stopped()), |(next, _)| next).transpose())
        })
    }
}

impl Mongo {
    pub(in crate::mongo) async fn stored(&self, access: &TimeAccess, need: Need) -> Result<Stored, MongoError> {
        match access.source {
            Source::Documents | Source::Children => Ok(Stored::documents(&access.namespace)),
            Source::Buckets(_) => self.buckets(&access.namespace, need).await,
        }
    }

    /// The matches of `query` with a time in `range`, and possibly a few with a time outside it.
    pub async fn scan(&self, access: &TimeAccess, range: TimeRange, query: &Document) -> Result<Scan, MongoError> {
        let mut options = access.options(range);
        if access.source.is_as_written() && !range.is_empty() {
            options.batch_size = self.documents_per_reply(&access.namespace).await;
        }
        self.scan_with(access, range, query, options).await
    }

    /// `None` if the size of its documents is not known.
    async fn documents_per_reply(&self, namespace: &Namespace) -> Option<u32> {
        let storage = self.storage(namespace, QUICK).await.ok()?;
        let fitting = REPLY_BYTES.saturating_mul(storage.documents?).checked_div(storage.live_bytes)?;
        // The floor keeps a wrong estimate from making a round trip of each document.
        Some(fitting.clamp(4, DOCUMENTS_PER_REPLY.into()) as u32)
    }

    /// The matches of `query` that may have no time, in no order.
    pub async fn scan_undated(&self, access: &TimeAccess, query: &Document) -> Result<Scan, MongoError> {
        let holds_all = access
            .index
            .as_ref()
            .is_some_and(|TimeIndex { index, .. }| !index.flag("sparse") && index.partial_filter().is_none());
        let options = FindOptions::builder().hint(access.hint().filter(|_| holds_all)).build();
        let filter = all_of([access.field.undated(), query.clone()]);
        Ok(Scan { cursors: vec![self.open_cursor(&Stored::documents(&access.namespace), filter, options).await?] })
    }

    async fn scan_with(
        &self,
        access: &TimeAccess,
        range: TimeRange,
        query: &Document,
        options: FindOptions,
    ) -> Result<Scan, MongoError> {
        let (low, high) = access.field.format.bounds(range);
        if range.is_empty() || low == high {
            return Ok(Scan { cursors: Vec::new() });
        }
        let filters = match &access.source {
            Source::Buckets(series) => series.stretches(range),
            Source::Documents if access.has_exact_bounds() => vec![query.clone()],
            Source::Documents | Source::Children => vec![all_of([access.within(range), query.clone()])],
        };
        let (stored, mut cursors) = (self.stored(access, Need::Read).await?, Vec::new());
        for filter in filters.into_iter().rev() {
            cursors.push(self.open_cursor(&stored, filter, options.clone()).await?);
        }
        Ok(Scan { cursors })
    }

    /// Majority reads, so that nothing is archived that a rollback could take back.
    async fn open_cursor(
        &self,
        stored: &Stored,
        filter: Document,
        mut options: FindOptions,
    ) -> Result<RawBatchCursor, MongoError> {
        options.read_concern = Some(ReadConcern::majority());
        let batch_size = *options.batch_size.get_or_insert(DOCUMENTS_PER_REPLY);
        options.max_time = Some(CURSOR_LIMIT);
        if stored.is_raw {
            // The driver's `find` has no such option.
            let mut find = Document::try_from(stored.command(cstr!("find")))?;
            find.insert("filter", filter);
            find.extend(bson::serialize_to_document(&options)?);
            find.insert("readConcern", doc! { "level": "majority" });
            let database = self.client.database(&stored.namespace.database);
            let open = async move { database.run_cursor_command(find).batch_size(batch_size).batch().await };
            return within(REPLY_LIMIT, open).await;
        }
        let collection = self.collection(&stored.namespace);
        within(REPLY_LIMIT, async move { collection.find(filter).with_options(options).batch().await }).await
    }

    /// The time of the document that comes after `skip` others in `range`.
    pub async fn nth_time(
        &self,
        access: &TimeAccess,
        range: TimeRange,
        query: &Document,
        skip: u64,
    ) -> Result<Option<Moment>, MongoError> {
        let mut options = access.times_only(range);
        (options.skip, options.limit) = (Some(skip), Some(1));
        let Some(reply) = self.scan_with(access, range, query, options).await?.next().await? else { return Ok(None) };
        Ok(reply.documents()?.first().and_then(|document| access.dates(document)).map(|dates| dates.earliest))
    }

    /// Counts up to `most` documents that a pass over `range` would take.
    pub async fn count_due(
        &self,
        access: &TimeAccess,
        range: TimeRange,
        query: &Document,
        by: DueBy,
        most: u64,
    ) -> Result<u64, MongoError> {
        let mut options = access.times_only(range);
        options.sort = None;
        options.batch_size = Some(most.clamp(100, DOCUMENTS_PER_REPLY.into()) as u32);
        let mut scan = self.scan_with(access, range, query, options).await?;
        let is_due =
            |dates: &Dates| range.contains(dates.earliest) && (by == DueBy::Earliest || dates.latest < range.to);
        let mut count = 0;
        while count < most
            && let Some(reply) = scan.next().await?
        {
            let due = reply
                .documents()?
                .into_iter()
                .filter(|stored| access.dates(stored).is_some_and(|dates| is_due(&dates)));
            count += due.map(|stored| access.source.weight(stored)).sum::<u64>();
        }
        Ok(count.min(most))
    }
}
