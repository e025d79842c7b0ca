//! Writes rollups. Each bucket's share of each window is kept as a part, and a window is the sum of its parts. So a
//! window never depends on raw data that may be gone. A bucket's new parts replace all that it had, so doing it twice
//! counts it once, whatever has changed in between.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use bson::{Bson, Document, bson, doc, oid::ObjectId};

use crate::{
    model::Namespace,
    mongo::{
        catalog::PARKED_TTL,
        connect::{Mongo, MongoError, QUICK, number},
        control::majority,
        read::{Series, TAG, among},
    },
    policy::{Rollup, RollupTarget},
};

pub const ROLLUP_LIMIT: Duration = Duration::from_secs(120);
pub const VALUES_PER_COMMAND: usize = 5_000;
/// A window is named by its metadata, which can be large, and a command holds 16 MiB.
const BYTES_PER_COMMAND: usize = 4 << 20;

/// A part's `state`. One without any is final: our own delete removed its bucket, or it has no `stamp` and awaits
/// adoption.
pub mod state {
    pub const LIVE: &str = "live";
    /// The delete of its bucket is about to be sent outside a transaction, or has not been answered.
    pub const LEAVING: &str = "leaving";
    /// Its bucket went when TTL could take it, or when deletes were not noted. Nothing has arrived for its time since.
    pub const LAPSED: &str = "lapsed";
    /// Unconfirmed, once its window has been added up again.
    pub const DOUBTED: &str = "doubted";
    /// The application may have removed its bucket, and written the measurements again. It counts, and its row says so.
    pub const UNCONFIRMED: &str = "unconfirmed";
    /// It counts no more, and goes once its window has been added up again.
    pub const VOID: &str = "void";
}

/// Orders the writes under one lease.
static SEQUENCE: AtomicI64 = AtomicI64::new(0);

/// The rollups of one policy on one time series, for the holder of its lease.
#[derive(Clone)]
pub struct Rollups {
    pub mongo: Mongo,
    pub series: Series,
    pub targets: Vec<RollupTarget>,
    /// Those of all its policies. After an edit of the filters, one policy can delete what another has counted.
    pub collections: BTreeSet<Namespace>,
    pub is_collated: bool,
    /// How long after its start something other than retentiond may expire a bucket.
    pub lifetime: Option<Duration>,
    pub epoch: i64,
}

fn aggregation(on: &Namespace, pipeline: Vec<Document>) -> Document {
    doc! { "aggregate": &on.collection, "pipeline": pipeline, "cursor": {}, "allowDiskUse": true }
}

fn merge_into(namespace: &Namespace, is_newer: Document, replacement: impl Into<Bson>) -> Document {
    let keep_newer = doc! { "$replaceWith": { "$cond": [is_newer, replacement.into(), "$$ROOT"] } };
    doc! { "$merge": { "into": { "db": &namespace.database, "coll": &namespace.collection }, "whenMatched": [keep_newer] } }
}

/// Adds up whatever fields the parts have, which the policy may no longer name.
fn total_stages(into: &Namespace, windows: &[Bson], epoch: i64) -> Vec<Document> {
    let entries =
        doc! { "$concatArrays": [[{ "k": "", "v": { "count": "$count" } }], { "$objectToArray": "$values" }] };
    let average = doc! { "$cond": [{ "$gt": ["$count", 0] }, { "$divide": ["$sum", "$count"] }, null] };
    let value = doc! { "count": "$count", "sum": "$sum", "min": "$min", "max": "$max", "avg": average };
    let values = doc! { "$arrayToObject": { "$filter": { "input": "$entries", "cond": { "$ne": ["$$this.k", ""] } } } };
    let in_doubt = doc! { "$cond": [{ "$in": ["$state", [state::DOUBTED, state::UNCONFIRMED]] }, "$count", 0] };
    let unconfirmed = doc! { "$cond": [{ "$gt": ["$unconfirmed", 0] }, "$unconfirmed", "$$REMOVE"] };
    let total = doc! { "count": "$count", "unconfirmed": unconfirmed, "values": values, "epoch": epoch };
    vec![
        doc! { "$match": { "window": { "$in": windows }, "state": { "$ne": state::VOID } } },
        doc! { "$project": { "window": 1, "entry": entries, "unconfirmed": in_doubt } },
        doc! { "$unwind": { "path": "$entry", "includeArrayIndex": "position" } },
        doc! { "$group": {
            "_id": { "window": "$window", "column": "$entry.k" }, "position": { "$min": "$position" },
            "count": { "$sum": "$entry.v.count" }, "sum": { "$sum": "$entry.v.sum" },
            "min": { "$min": "$entry.v.min" }, "max": { "$max": "$entry.v.max" }, "unconfirmed": { "$sum": "$unconfirmed" },
        } },
        doc! { "$sort": { "position": 1 } },
        doc! { "$group": {
            "_id": "$_id.window", "count": { "$first": "$count" }, "unconfirmed": { "$first": "$unconfirmed" },
            "entries": { "$push": { "k": "$_id.column", "v": value } },
        } },
        doc! { "$replaceWith": { "$mergeObjects": [{ "_id": "$_id" }, "$_id", total] } },
        // A daemon that stalled must not put back an older total.
        merge_into(into, doc! { "$gte": ["$$new.epoch", "$epoch"] }, "$$new"),
    ]
}

/// Splits values into lists that each fit one command.
pub fn per_command(values: &[Bson]) -> std::slice::Chunks<'_, Bson> {
    let largest = values.iter().filter_map(|value| doc! { "": value }.to_vec().ok()).map(|bytes| bytes.len()).max();
    values.chunks((BYTES_PER_COMMAND / largest.unwrap_or(1)).clamp(1, VALUES_PER_COMMAND))
}

impl Rollups {
    /// Makes the share of `buckets` durable in each rollup. One that has changed since it was read is taken as it is
    /// now: its delete will fail, and it will come again.
    pub async fn add(&self, buckets: &[ObjectId]) -> Result<(), MongoError> {
        let stamp = doc! { "epoch": self.epoch, "sequence": SEQUENCE.fetch_add(1, Ordering::Relaxed) };
        for target in self.targets.iter().filter(|_| !buckets.is_empty()) {
            for (rollup, query) in &target.rollups {
                let mut stages = self.series.tagged_measurements();
                stages.push(doc! { "$match": query });
                stages.extend(self.part_stages(rollup, &stamp));
                let options = doc! { "writeConcern": majority() };
                self.mongo.aggregate_buckets(&self.series, among(buckets), stages, options).await?;
            }
            let has_void = self.void_replaced(&target.into, buckets).await?;
            let windows = self.windows(&target.into, doc! { "bucket": { "$in": buckets } }).await?;
            self.add_up(&target.into, &windows).await?;
            if has_void {
                self.remove_void(&target.into).await?;
            }
        }
        Ok(())
    }

    fn part_stages(&self, rollup: &Rollup, stamp: &Document) -> Vec<Document> {
        let series = &self.series;
        let start = doc! { "$dateTrunc": { "date": format!("${}", series.time_field), "unit": rollup.unit, "binSize": rollup.bin_size, "timezone": &rollup.time_zone } };
        let by = rollup.by.clone().unwrap_or_else(|| series.meta_field.iter().cloned().collect());
        let column = |field: &String| (Rollup::column(field), bson!({ "$ifNull": [format!("${field}"), null] }));
        let group = by.iter().map(column).collect::<Document>();
        let window = doc! { "source": { "$literal": series.namespace.to_string() }, "every": { "$literal": rollup.every() }, "start": start, "by": group };
        let mut id = doc! { "bucket": format!("${TAG}.id"), "window": window };
        if self.is_collated {
            // The merge compares as the source does, and would take a renamed group for the old one.
            id.insert("stamp", stamp);
        }
        let mut sums = doc! {
            "_id": id, "count": { "$sum": 1 }, "from": { "$first": format!("${TAG}.from") }, "to": { "$first": format!("${TAG}.to") },
        };
        let mut values = Document::new();
        // Accumulators are named by position, since a group's names cannot hold dots.
        for (index, field) in rollup.fields.iter().enumerate() {
            let (value, [count, sum, min, max]) =
                (format!("${field}"), ["count", "sum", "min", "max"].map(|name| format!("{name}{index}")));
            let of = |name: &str| format!("${name}");
            let entry = doc! { "count": of(&count), "sum": of(&sum), "min": of(&min), "max": of(&max) };
            values.insert(Rollup::column(field), entry);
            sums.extend(doc! {
                count: { "$sum": { "$cond": [{ "$isNumber": &value }, 1, 0] } },
                sum: { "$sum": &value }, min: { "$min": &value }, max: { "$max": &value },
            });
        }
        let mut part = doc! {
            "_id": "$_id", "bucket": "$_id.bucket", "window": "$_id.window", "start": "$_id.window.start", "count": "$count",
            "values": values, "from": "$from", "to": "$to", "stamp": stamp, "state": state::LIVE, "arrived": true,
        };
        if let Some(lifetime) = self.lifetime {
            part.insert("expires", doc! { "$add": ["$from", i64::try_from(lifetime.as_millis()).unwrap_or_default()] });
        }
        let has_arrived = doc! { "$or": ["$arrived", { "$gt": ["$$new.count", "$count"] }] };
        let replacement = doc! { "$mergeObjects": ["$$new", { "_id": "$_id", "arrived": has_arrived }] };
        let merge = merge_into(&rollup.parts(), doc! { "$gte": ["$$new.stamp", "$stamp"] }, replacement);
        vec![doc! { "$group": sums }, doc! { "$replaceWith": part }, merge]
    }

    /// Several time series can share a rollup.
    pub(super) fn ours(&self, mut parts: Document) -> Document {
        parts.insert("window.source", self.series.namespace.to_string());
        parts
    }

    pub(super) async fn group_parts(
        &self,
        into: &Namespace,
        parts: Document,
        group: Document,
    ) -> Result<Vec<Document>, MongoError> {
        self.mongo.grouped(&Rollup::parts_of(into), self.ours(parts), group, ROLLUP_LIMIT).await
    }

    /// Each change is a query and an update. It spares what a later holder of the lease has written.
    pub(super) fn update_of_parts(&self, into: &Namespace, changes: &[(Document, Bson)]) -> Document {
        let update = |(mut query, change): (Document, Bson)| {
            query.insert("stamp.epoch", doc! { "$not": { "$gt": self.epoch } });
            doc! { "q": self.ours(query), "u": change, "multi": true }
        };
        doc! { "update": Rollup::parts_of(into).collection, "updates": changes.iter().cloned().map(update).collect::<Vec<_>>() }
    }

    pub(super) async fn change_parts(&self, into: &Namespace, changes: &[(Document, Bson)]) -> Result<(), MongoError> {
        for changes in changes.chunks(VALUES_PER_COMMAND) {
            self.mongo.write(&into.database, self.update_of_parts(into, changes), ROLLUP_LIMIT).await?;
        }
        Ok(())
    }

    /// Voids the parts that their bucket's latest write did not renew. Returns whether there are any.
    pub(super) async fn void_replaced(&self, into: &Namespace, buckets: &[ObjectId]) -> Result<bool, MongoError> {
        let stamps = doc! { "_id": "$bucket", "newest": { "$max": "$stamp" }, "oldest": { "$min": { "$ifNull": ["$stamp", 0] } } };
        let mut changes = Vec::new();
        for row in self.group_parts(into, doc! { "bucket": { "$in": buckets } }, stamps).await? {
            if let Some(newest) = row.get_document("newest").ok().filter(|_| row.get("oldest") != row.get("newest")) {
                let older = doc! { "bucket": row.get("_id"), "stamp": { "$not": { "$gte": newest } } };
                changes.push((older, doc! { "$set": { "state": state::VOID } }.into()));
            }
        }
        self.change_parts(into, &changes).await.map(|()| !changes.is_empty())
    }

    pub(super) async fn windows(&self, into: &Namespace, parts: Document) -> Result<Vec<Bson>, MongoError> {
        let rows = self.group_parts(into, parts, doc! { "_id": "$window" }).await?;
        Ok(rows.into_iter().filter_map(|mut row| row.remove("_id")).collect())
    }

    pub(super) async fn add_up(&self, into: &Namespace, windows: &[Bson]) -> Result<(), MongoError> {
        let parts = Rollup::parts_of(into);
        for windows in per_command(windows) {
            let pipeline = total_stages(into, windows, self.epoch);
            self.mongo.write(&parts.database, aggregation(&parts, pipeline), ROLLUP_LIMIT).await?;
        }
        Ok(())
    }

    /// The void parts go last, since they are the only record that their windows are out of date.
    pub(super) async fn remove_void(&self, into: &Namespace) -> Result<(), MongoError> {
        for windows in per_command(&self.windows(into, doc! { "state": state::VOID }).await?) {
            let counted =
                doc! { "_id": "$window", "count": { "$sum": { "$toInt": { "$ne": ["$state", state::VOID] } } } };
            let (mut empty, mut smaller) = (Vec::new(), Vec::new());
            for mut row in self.group_parts(into, doc! { "window": { "$in": windows } }, counted).await? {
                if number(&row, "count") == Some(0) { &mut empty } else { &mut smaller }.extend(row.remove("_id"));
            }
            self.add_up(into, &smaller).await?;
            let rows = doc! { "_id": { "$in": empty }, "epoch": { "$not": { "$gt": self.epoch } } };
            self.mongo.remove_rows(into, rows, ROLLUP_LIMIT).await?;
            let void = doc! { "window": { "$in": windows }, "state": state::VOID };
            self.mongo.remove_rows(&Rollup::parts_of(into), void, ROLLUP_LIMIT).await?;
        }
        Ok(())
    }
}

impl Mongo {
    pub(super) async fn grouped(
        &self,
        namespace: &Namespace,
        query: Document,
        group: Document,
        limit: Duration,
    ) -> Result<Vec<Document>, MongoError> {
        let pipeline = vec![doc! { "$match": query }, doc! { "$group": group }];
        self.collect(&namespace.database, aggregation(namespace, pipeline), limit).await
    }

    pub(super) async fn remove_rows(&self, of: &Namespace, query: Document, limit: Duration) -> Result<(), MongoError> {
        self.write(&of.database, doc! { "delete": &of.collection, "deletes": [{ "q": query, "limit": 0 }] }, limit)
            .await
    }

    /// Creates the indexes of a rollup. Its TTL is lengthened to match the policy, but never shortened, nor put on
    /// documents that are there already, which may be someone else's.
    pub async fn prepare_rollup(&self, rollup: &Rollup) -> Result<(), MongoError> {
        let of_parts = [
            doc! { "key": { "window": 1 }, "name": "window_1" },
            doc! { "key": { "bucket": 1 }, "name": "bucket_1" },
            doc! { "key": { "state": 1, "to": 1 }, "name": "state_1_to_1", "partialFilterExpression": { "state": { "$exists": true } } },
            doc! { "key": { "arrived": 1 }, "name": "arrived_1", "partialFilterExpression": { "arrived": true } },
        ];
        for (namespace, further) in [(rollup.into.clone(), &[][..]), (rollup.parts(), &of_parts)] {
            let existing = self.indexes(&namespace).await?;
            let named = |name: &str| existing.iter().find(|index| index.name() == name);
            match named("start_1") {
                None => self.create_start_index(&namespace, rollup.retain).await?,
                Some(index) => {
                    let wanted = rollup.retain.unwrap_or(PARKED_TTL);
                    if number(&index.0, "expireAfterSeconds").is_some_and(|ttl| ttl.unsigned_abs() < wanted.as_secs()) {
                        self.set_ttl(&namespace, Some("start_1"), wanted).await?;
                    }
                }
            }
            for index in further.iter().filter(|index| index.get_str("name").is_ok_and(|name| named(name).is_none())) {
                self.build_index(&namespace, index.clone(), ROLLUP_LIMIT).await?;
            }
        }
        Ok(())
    }

    async fn create_start_index(&self, namespace: &Namespace, retain: Option<Duration>) -> Result<(), MongoError> {
        let mut index = doc! { "key": { "start": 1 }, "name": "start_1" };
        match retain {
            Some(retain) if self.is_empty(namespace).await? => {
                index.insert("expireAfterSeconds", retain.as_secs() as i64);
            }
            Some(_) => tracing::warn!(
                namespace = %namespace.escaped(),
                "a rollup's collection holds documents already, so it gets no TTL; set one on `start_1` if all may expire"
            ),
            None => {}
        }
        self.build_index(namespace, index, QUICK).await
    }
}
