//! One streaming cursor over a time range, as raw batches.

use std::{sync::Arc, time::Duration};

use bson::{Document, RawArrayBuf, RawDocument, cstr, doc};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use mongodb::{
    options::{FindOptions, ReadConcern},
    raw_batch_cursor::{RawBatch, RawBatchCursor},
};
use tokio::sync::{OnceCell, Semaphore, mpsc};

use super::{
    access::TimeAccess,
    lookup::top_fields,
    merge::Merge,
    source::{DueBy, Source},
};
use crate::{
    model::{Dates, Moment, Namespace, TimeRange, all_of},
    mongo::{
        catalog::{Need, Stored, TimeIndex},
        connect::{Mongo, MongoError, QUICK, within},
    },
};

/// The server fills a reply up to 16 MB, unless it is given a number of documents. The application feels one of 1 MB.
const REPLY_BYTES: u64 = 256 << 10;
/// For replies that wait for the reader. A larger one waits alone.
const AHEAD_BYTES: u32 = 4 << 20;
const DOCUMENTS_PER_REPLY: u32 = 4000;
/// The server's working time for a whole cursor. A pass is far shorter, and the next one resumes.
const CURSOR_LIMIT: Duration = Duration::from_secs(3600);
const REPLY_LIMIT: Duration = Duration::from_secs(600);

/// How many of a collection's documents make a reply. The first scan finds out, for all that are given this value.
#[derive(Clone, Default)]
pub struct ReplySize(OnceCell<Option<u32>>);

pub struct Scan {
    /// The cursors of each lane, to read one after another, the last first.
    lanes: Vec<Vec<RawBatchCursor>>,
    /// Where there are several lanes.
    merge: Option<(Merge, TimeAccess)>,
}

#[derive(Clone)]
pub enum Reply {
    Batch(Arc<RawBatch>),
    Merged(Arc<RawArrayBuf>),
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Batch(batch) => batch.as_raw_document().as_bytes(),
            Self::Merged(documents) => documents.as_bytes(),
        }
    }
}

impl Reply {
    /// All of the reply, of which each of its documents is a slice.
    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    pub fn documents(&self) -> Result<Vec<&RawDocument>, MongoError> {
        let documents = match self {
            Self::Batch(batch) => batch.doc_slices()?,
            Self::Merged(documents) => documents,
        };
        documents
            .into_iter()
            .map(|entry| {
                entry?
                    .as_document()
                    .ok_or_else(|| MongoError::Reply("a cursor holds something that is no document".into()))
            })
            .collect()
    }
}

async fn next_of(cursors: &mut Vec<RawBatchCursor>) -> Result<Option<Reply>, MongoError> {
    while let Some(mut cursor) = cursors.pop() {
        let fetch = async move { cursor.next().await.transpose().map(|batch| (cursor, batch)) };
        if let (cursor, Some(batch)) = within(REPLY_LIMIT, fetch).await? {
            cursors.push(cursor);
            if !batch.doc_slices()?.is_empty() {
                return Ok(Some(Reply::Batch(batch.into())));
            }
        }
    }
    Ok(None)
}

/// An array of several formats lies in several lanes, and belongs to that of its earliest time.
fn lane_of(access: &TimeAccess, document: &RawDocument, dates: Option<Dates>) -> Option<usize> {
    let (field, earliest) = (&access.field, dates.filter(|dates| !dates.is_single)?.earliest);
    field
        .formats
        .iter()
        .position(|format| field.narrowed(format).read(document).is_some_and(|own| own.earliest == earliest))
}

impl Scan {
    pub async fn next(&mut self) -> Result<Option<Reply>, MongoError> {
        let Some((merge, access)) = &mut self.merge else { return next_of(&mut self.lanes[0]).await };
        while let Some(lane) = merge.hungry() {
            let Some(reply) = next_of(&mut self.lanes[lane]).await? else {
                merge.end(lane);
                continue;
            };
            for document in reply.documents()? {
                let dates = access.dates(document);
                if lane_of(access, document, dates).is_none_or(|own| own == lane) {
                    merge.feed(lane, access.place(dates).unwrap_or(Moment::MIN), document);
                }
            }
        }
        Ok(Some(merge.take()).filter(|taken| !taken.is_empty()).map(|taken| Reply::Merged(taken.into())))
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
    pub async fn scan(
        &self,
        access: &TimeAccess,
        range: TimeRange,
        query: &Document,
        size: &ReplySize,
    ) -> Result<Scan, MongoError> {
        let is_sized = access.source.is_as_written() && !range.is_empty();
        let measure = || self.documents_per_reply(&access.namespace);
        let batch_size = if is_sized { *size.0.get_or_init(measure).await } else { None };
        let options = |lane: &TimeAccess| {
            let mut options = lane.options(range);
            options.batch_size = batch_size.or(options.batch_size);
            options
        };
        self.scan_with(access, range, query, options).await
    }

    /// The same in no order, with only the fields in which the time and `paths` start. It reads measurements, not
    /// buckets. Each format gives at most `most`, and gets `limit` of the server's time.
    pub(super) async fn scan_fields(
        &self,
        access: &TimeAccess,
        range: TimeRange,
        query: &Document,
        paths: &[&String],
        (most, limit): (u64, Duration),
    ) -> Result<Scan, MongoError> {
        let projection = top_fields(paths.iter().copied().chain([&access.field.path]));
        let options = |lane: &TimeAccess| {
            let mut options = lane.options(range);
            (options.projection, options.sort, options.allow_disk_use) = (Some(projection.clone()), None, None);
            (options.limit, options.max_time) = (i64::try_from(most).ok(), Some(limit));
            options
        };
        self.scan_with(&TimeAccess { source: Source::Documents, ..access.clone() }, range, query, options).await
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
        let cursor = self.open_cursor(&Stored::documents(&access.namespace), filter, options).await?;
        Ok(Scan { lanes: vec![vec![cursor]], merge: None })
    }

    async fn scan_with(
        &self,
        access: &TimeAccess,
        range: TimeRange,
        query: &Document,
        options: impl Fn(&TimeAccess) -> FindOptions,
    ) -> Result<Scan, MongoError> {
        let mut lanes = Vec::new();
        for lane in access.lanes() {
            lanes.push(self.open_lane(&lane, range, query, options(&lane)).await?);
        }
        Ok(Scan { merge: (lanes.len() > 1).then(|| (Merge::new(lanes.len()), access.clone())), lanes })
    }

    async fn open_lane(
        &self,
        access: &TimeAccess,
        range: TimeRange,
        query: &Document,
        options: FindOptions,
    ) -> Result<Vec<RawBatchCursor>, MongoError> {
        let (low, high) = access.format().bounds(range);
        if range.is_empty() || low == high {
            return Ok(Vec::new());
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
        Ok(cursors)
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
        options.max_time.get_or_insert(CURSOR_LIMIT);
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

    /// The time of the document that comes after `skip` others of its format in `range`.
    pub async fn nth_time(
        &self,
        access: &TimeAccess,
        range: TimeRange,
        query: &Document,
        skip: u64,
    ) -> Result<Option<Moment>, MongoError> {
        let options = |lane: &TimeAccess| {
            let mut options = lane.times_only(range);
            (options.skip, options.limit) = (Some(skip), Some(1));
            options
        };
        let mut times = Vec::new();
        for lane in access.lanes() {
            if let Some(reply) = self.scan_with(&lane, range, query, options).await?.next().await? {
                times.extend(reply.documents()?.first().and_then(|document| lane.dates(document)));
            }
        }
        Ok(times.iter().map(|dates| dates.earliest).min())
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
        let options = |lane: &TimeAccess| {
            let mut options = lane.times_only(range);
            (options.sort, options.batch_size) = (None, Some(most.clamp(100, DOCUMENTS_PER_REPLY.into()) as u32));
            options
        };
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
