//! Decides what a pass takes from the cursor, and makes records and delete targets of it.

use std::{collections::HashMap, sync::Arc};

use bson::{Document, RawDocument, RawDocumentBuf, oid::ObjectId};
use bytes::Bytes;

use super::eligibility::{Eligibility, Purpose, judge};
use crate::{
    archive::{Digest, Record, Scheme},
    model::{Dates, Moment, Placeholders, TimeRange},
    mongo::{
        Mongo, MongoError,
        delete::Target,
        read::{Series, TimeAccess},
        write::Rollups,
    },
    policy::{Policy, Reference},
};

/// Bounds what is unpacked at once, which can be a hundred times the size of its buckets.
const GROUP_MEASUREMENTS: usize = 10_000;
const GROUP_BYTES: usize = 2 << 20;
/// How often a bucket that changed while it was unpacked is read again.
const BUCKET_TRIES: usize = 3;

type Taken = (Record, Option<Target>);

/// One document or bucket from the cursor.
pub struct Selected {
    pub dates: Option<Dates>,
    /// The documents that it stands for.
    pub weight: u64,
    /// `None` too for a bucket with nothing in the policy's filter, which may well be another policy's to delete.
    pub bucket: Option<ObjectId>,
    pub taken: Option<Taken>,
}

pub struct Selector {
    pub mongo: Mongo,
    pub scheme: Scheme,
    pub policy: Arc<Policy>,
    pub access: TimeAccess,
    pub range: TimeRange,
    pub query: Document,
    pub purpose: Purpose,
    pub placeholders: Placeholders,
    /// What ends before this is passed over.
    pub pruned_before: Moment,
    pub rollups: Option<Rollups>,
}

impl Selector {
    /// Splits a reply into the pieces that are sifted at once.
    pub fn groups<'a, 'b>(&self, reply: &'a [&'b RawDocument]) -> Vec<&'a [&'b RawDocument]> {
        let (mut measurements, mut bytes) = (0, 0);
        let stays_together = |before: &&RawDocument, next: &&RawDocument| {
            measurements += self.access.series.as_ref().and_then(|series| series.size(before)).unwrap_or(0);
            bytes += before.as_bytes().len();
            let fits = measurements < GROUP_MEASUREMENTS && bytes + next.as_bytes().len() < GROUP_BYTES;
            if !fits {
                (measurements, bytes) = (0, 0);
            }
            fits
        };
        reply.chunk_by(stays_together).collect()
    }

    pub async fn select(&self, reply: &Bytes, group: &[&RawDocument]) -> Result<Vec<Selected>, MongoError> {
        match &self.access.series {
            Some(series) => self.select_buckets(series, group).await,
            None => self.select_documents(reply, group).await,
        }
    }

    /// Call it after any read that found its collection by name. A successor's documents must not be archived under
    /// this one's UUID.
    pub async fn require_same_collection(&self) -> Result<(), MongoError> {
        self.mongo.require_uuid(&self.access.namespace, self.scheme.collection_uuid).await
    }

    fn references(&self) -> &[Reference] {
        if self.purpose == Purpose::Delete { self.policy.references() } else { &[] }
    }

    fn is_due(&self, dates: Option<Dates>) -> bool {
        judge(dates, self.range, self.purpose) == Eligibility::Take
            && dates.is_none_or(|dates| dates.latest >= self.pruned_before && !self.placeholders.covers(dates))
    }

    async fn select_documents(&self, reply: &Bytes, documents: &[&RawDocument]) -> Result<Vec<Selected>, MongoError> {
        let is_referenced = self.mongo.referenced(&self.access.namespace, self.references(), documents).await?;
        let dates: Vec<Option<Dates>> = documents.iter().map(|document| self.access.field.read(document)).collect();
        let is_taken = |position: &usize| self.is_due(dates[*position]) && !is_referenced[*position];
        let taken_bytes: usize = (0..documents.len()).filter(is_taken).map(|at| documents[at].as_bytes().len()).sum();
        // A few documents are copied, so that they do not keep a whole reply alive.
        let shared = (taken_bytes >= reply.len() / 4 * 3).then_some(reply);
        let reads_filing_field = self.access.field == self.scheme.time_field;
        let select = |(position, document): (usize, &&RawDocument)| {
            let record = is_taken(&position).then(|| {
                // A TTL can be on another field than the one that the archive files documents under.
                let filed_by = if reads_filing_field { dates[position] } else { self.scheme.time_field.read(document) };
                self.scheme.record_to_archive(document, filed_by, self.policy.fields(), shared)
            });
            let taken = record.flatten().map(|record| self.with_target(record, document, 1));
            Selected { dates: dates[position], weight: 1, bucket: None, taken }
        };
        Ok(documents.iter().enumerate().map(select).collect())
    }

    /// The target guards all of what is stored, whatever part or form of it is archived.
    fn with_target(&self, record: Record, stored: &RawDocument, weight: usize) -> Taken {
        if self.purpose != Purpose::Delete {
            return (record, None);
        }
        let is_verbatim = self.policy.fields().is_none() && record.bucket.is_none();
        let content = if is_verbatim { record.content } else { Digest::of(stored.as_bytes()) };
        let target = Target::new(stored, record.time, content, weight as u64);
        (record, target.map(|target| target.placed(stored, &self.scheme.shard_key)))
    }

    async fn select_buckets(&self, series: &Series, buckets: &[&RawDocument]) -> Result<Vec<Selected>, MongoError> {
        let mut taken: HashMap<ObjectId, Taken> = HashMap::new();
        let mut changed = self.take_buckets(series, buckets, &mut taken).await?;
        let reads_again = !changed.is_empty();
        for _ in 1..BUCKET_TRIES {
            if changed.is_empty() {
                break;
            }
            let fresh = self.mongo.read_buckets_again(series, &borrowed(&changed)).await?;
            changed = self.take_buckets(series, &borrowed(&fresh), &mut taken).await?;
        }
        // A bucket that never rests can wait for its deletion, but TTL would not wait for its export.
        for bucket in changed.iter().filter(|_| self.purpose == Purpose::Export) {
            taken.extend(self.take_as_it_is(series, bucket).await?);
        }
        if let Some(rollups) = &self.rollups {
            rollups.add(&taken.keys().copied().collect::<Vec<_>>()).await?;
        }
        if reads_again {
            self.require_same_collection().await?;
        }
        let foreign = self.outside_filter(series, buckets, &taken).await?;
        let select = |bucket: &&RawDocument| Selected {
            bucket: bucket.get_object_id("_id").ok().filter(|id| !foreign.contains(id)),
            dates: series.dates(bucket),
            weight: series.size(bucket).unwrap_or(1) as u64,
            taken: bucket.get_object_id("_id").ok().and_then(|id| taken.remove(&id)),
        };
        Ok(buckets.iter().map(select).collect())
    }

    /// Of the buckets that a round of deletion leaves.
    async fn outside_filter(
        &self,
        series: &Series,
        buckets: &[&RawDocument],
        taken: &HashMap<ObjectId, Taken>,
    ) -> Result<Vec<ObjectId>, MongoError> {
        let with_id = buckets.iter().filter_map(|bucket| Some((bucket.get_object_id("_id").ok()?, *bucket)));
        let (mut ids, left): (Vec<ObjectId>, Vec<&RawDocument>) =
            with_id.filter(|(id, _)| !taken.contains_key(id)).unzip();
        if self.purpose != Purpose::Delete || self.policy.filter.is_none() || left.is_empty() {
            return Ok(Vec::new());
        }
        let matches = self.mongo.matches_in_buckets(series, &left, &self.policy.query(), false).await?;
        ids.retain(|id| !matches.contains_key(id));
        Ok(ids)
    }

    async fn take_as_it_is(
        &self,
        series: &Series,
        bucket: &RawDocument,
    ) -> Result<Option<(ObjectId, Taken)>, MongoError> {
        let measurements = self.mongo.unpack_unguarded(series, bucket).await?;
        let measurements = borrowed(&measurements);
        let latest = measurements.iter().map(|measurement| self.scheme.time_of(measurement)).max();
        let take = || {
            let (id, dates) = (bucket.get_object_id("_id").ok()?, Dates { latest: latest?, ..series.dates(bucket)? });
            let record = self.scheme.bucket_to_archive(id, dates, &measurements, self.policy.fields())?;
            Some((id, (record, None)))
        };
        Ok(take())
    }

    /// A bucket is exported if any measurement in it matches, and deleted only if every one is eligible.
    /// Returns the buckets that changed meanwhile.
    async fn take_buckets(
        &self,
        series: &Series,
        buckets: &[&RawDocument],
        taken: &mut HashMap<ObjectId, Taken>,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let mut due: Vec<&RawDocument> =
            buckets.iter().copied().filter(|bucket| self.is_due(series.dates(bucket))).collect();
        if !self.query.is_empty() && !due.is_empty() {
            let is_deleting = self.purpose == Purpose::Delete;
            let matches = self.mongo.matches_in_buckets(series, &due, &self.query, is_deleting).await?;
            due.retain(|bucket| {
                let matches = bucket.get_object_id("_id").ok().and_then(|id| matches.get(&id).copied());
                matches.is_some() && (!is_deleting || matches == series.size(bucket))
            });
        }
        let mut changed = Vec::new();
        for (bucket, measurements) in due.iter().zip(self.mongo.unpack(series, &due).await?) {
            let Some(measurements) = measurements else {
                changed.push((*bucket).to_owned());
                continue;
            };
            let measurements = borrowed(&measurements);
            if self.mongo.referenced(&self.access.namespace, self.references(), &measurements).await?.contains(&true) {
                continue;
            }
            let Some((id, dates)) = bucket.get_object_id("_id").ok().zip(series.dates(bucket)) else { continue };
            if let Some(record) = self.scheme.bucket_to_archive(id, dates, &measurements, self.policy.fields()) {
                taken.insert(id, self.with_target(record, bucket, measurements.len()));
            }
        }
        Ok(changed)
    }
}

fn borrowed(documents: &[RawDocumentBuf]) -> Vec<&RawDocument> {
    documents.iter().map(AsRef::as_ref).collect()
}
