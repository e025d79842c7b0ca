//! Has the server unpack buckets, each tied to the version that was read.

use std::{collections::HashMap, time::Duration};

use bson::{Document, RawArrayBuf, RawDocument, RawDocumentBuf, cstr, doc, oid::ObjectId, rawdoc};
use futures::TryStreamExt;

use super::{Series, unchanged, with_ids};
use crate::{
    model::{Moment, Namespace, TimeField, TimeRange, all_of},
    mongo::{
        catalog::Need,
        connect::{Mongo, MongoError, latest, max_time_ms, number, within},
    },
};

const UNPACK_LIMIT: Duration = Duration::from_secs(120);
/// Carries a bucket's `_id` and metadata through the unpacking, which keeps only the metadata.
pub const TAG: &str = "__retentiond_bucket";

impl Series {
    fn unpacking(&self) -> Document {
        let mut specification = doc! { "timeField": &self.time_field };
        specification.extend(self.meta_field.iter().map(|field| ("metaField".to_owned(), field.into())));
        doc! { "$_unpackBucket": specification }
    }

    /// Stages that turn buckets into measurements, each with its bucket's `_id` in `TAG.id` and its times beside it.
    pub(in crate::mongo) fn tagged_measurements(&self) -> Vec<Document> {
        let [from, to] = ["min", "max"].map(|end| format!("$control.{end}.{}", self.time_field));
        let mut stages = vec![
            doc! { "$set": { "meta": { "$mergeObjects": [{ "id": "$_id", "meta": "$meta", "from": from, "to": to }] } } },
            doc! { "$_unpackBucket": { "timeField": &self.time_field, "metaField": TAG } },
            // Keeps later filters on the measurements, where the server would try them on each bucket's bounds.
            doc! { "$limit": i64::from(i32::MAX) },
        ];
        stages.extend(self.meta_field.iter().map(|field| doc! { "$set": { field: format!("${TAG}.meta") } }));
        stages
    }
}

impl Mongo {
    pub(in crate::mongo) async fn aggregate_buckets(
        &self,
        series: &Series,
        buckets: RawDocumentBuf,
        stages: Vec<Document>,
        mut options: Document,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let mut pipeline: RawArrayBuf = [rawdoc! { "$match": buckets }].into_iter().collect();
        for stage in &stages {
            pipeline.push(RawDocumentBuf::try_from(stage)?);
        }
        let mut command = self.buckets(&series.namespace, Need::Read).await?.command(cstr!("aggregate"));
        command.append(cstr!("pipeline"), pipeline);
        command.append(cstr!("cursor"), rawdoc! { "batchSize": i32::MAX });
        command.append(cstr!("maxTimeMS"), max_time_ms(UNPACK_LIMIT));
        options.entry("readConcern").or_insert(latest().into());
        for element in &RawDocumentBuf::try_from(&options)? {
            let (name, value) = element?;
            command.append(name, value);
        }
        let database = self.client.database(&series.namespace.database);
        within(UNPACK_LIMIT, async move {
            database.run_raw_cursor_command(command).await?.with_type::<RawDocumentBuf>().try_collect().await
        })
        .await
    }

    /// The measurements of each of `buckets`, or `None` for one that has changed since it was read.
    pub async fn unpack(
        &self,
        series: &Series,
        buckets: &[&RawDocument],
    ) -> Result<Vec<Option<Vec<RawDocumentBuf>>>, MongoError> {
        let mut unpacked = vec![None; buckets.len()];
        let mut order: Vec<usize> = (0..buckets.len()).filter(|index| series.size(buckets[*index]).is_some()).collect();
        order.sort_by_key(|index| buckets[*index].get_object_id("_id").ok());
        let mut waiting = vec![&order[..]];
        while let Some(group) = waiting.pop().filter(|group| !group.is_empty()) {
            let members: Vec<&RawDocument> = group.iter().map(|index| buckets[*index]).collect();
            let sizes = members.iter().filter_map(|bucket| series.size(bucket));
            let stages =
                vec![doc! { "$sort": { "_id": 1 } }, doc! { "$limit": group.len() as i64 }, series.unpacking()];
            let measurements = self
                .aggregate_buckets(series, unchanged(&members), stages, doc! { "collation": { "locale": "simple" } })
                .await?;
            // A stale guard unpacks to nothing without an error, so only the right total ties them to their buckets.
            if measurements.len() == sizes.clone().sum::<usize>() {
                let mut measurements = measurements.into_iter();
                for (index, size) in group.iter().zip(sizes) {
                    unpacked[*index] = Some(measurements.by_ref().take(size).collect());
                }
            } else if group.len() > 1 {
                waiting.extend(<[&[usize]; 2]>::from(group.split_at(group.len() / 2)));
            }
        }
        Ok(unpacked)
    }

    /// The measurements of whichever version of `bucket` there is now. No delete can be guarded by them.
    pub async fn unpack_unguarded(
        &self,
        series: &Series,
        bucket: &RawDocument,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let stages = vec![doc! { "$limit": 1 }, series.unpacking()];
        self.aggregate_buckets(series, with_ids(&[bucket]), stages, doc! { "readConcern": { "level": "majority" } })
            .await
    }

    /// The present state of `buckets`.
    pub async fn read_buckets_again(
        &self,
        series: &Series,
        buckets: &[&RawDocument],
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        self.aggregate_buckets(series, with_ids(buckets), Vec::new(), doc! { "readConcern": { "level": "majority" } })
            .await
    }

    /// How many measurements of each bucket match `query`. With `as_read`, a bucket that has changed has none.
    pub async fn matches_in_buckets(
        &self,
        series: &Series,
        buckets: &[&RawDocument],
        query: &Document,
        as_read: bool,
    ) -> Result<HashMap<ObjectId, usize>, MongoError> {
        let mut stages = series.tagged_measurements();
        stages.extend([
            doc! { "$match": query },
            doc! { "$group": { "_id": format!("${TAG}.id"), "matches": { "$sum": 1 } } },
        ]);
        let chosen = if as_read { unchanged(buckets) } else { with_ids(buckets) };
        let rows = self.aggregate_buckets(series, chosen, stages, Document::new()).await?;
        let count = |row: RawDocumentBuf| {
            let row = Document::try_from(row).ok()?;
            Some((row.get_object_id("_id").ok()?, usize::try_from(number(&row, "matches")?).ok()?))
        };
        Ok(rows.into_iter().filter_map(count).collect())
    }

    /// The measurements of one source from `first` to `last`.
    pub async fn measurements(
        &self,
        namespace: &Namespace,
        series: &Series,
        source: Document,
        first: Moment,
        last: Moment,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let filter =
            all_of([source, TimeField::date(&series.time_field).within(TimeRange { from: first, to: last.next() })]);
        self.collect_raw(&namespace.database, doc! { "find": &namespace.collection, "filter": filter }, UNPACK_LIMIT)
            .await
    }
}
