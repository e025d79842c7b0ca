//! Ends a turn's work on rollups: notes which buckets the policy deleted, and drops the share of those that the
//! application removed and wrote again. Their measurements are in new buckets then, and would count twice.

use std::collections::HashSet;

use bson::{Document, Uuid, doc, oid::ObjectId};

use super::{
    Rollups, among,
    rollup::{VALUES_PER_COMMAND, state},
};
use crate::{
    mongo::MongoError,
    policy::{Moment, Namespace, TimeRange},
};

const SPANS_PER_COMMAND: usize = 100;

/// What the parts of one bucket say about it.
struct Share {
    bucket: ObjectId,
    span: TimeRange,
    expires: Option<Moment>,
    is_leaving: bool,
    /// It has measurements that were not counted before this turn.
    has_arrived: bool,
}

/// The same times, in order and without overlaps.
fn joined(mut spans: Vec<TimeRange>) -> Vec<TimeRange> {
    spans.sort_by_key(|span| span.from);
    spans.dedup_by(|next, last| {
        let touches = next.from <= last.to;
        if touches {
            last.to = last.to.max(next.to);
        }
        touches
    });
    spans
}

/// Whether `arrivals` cover half of `span`. A few late measurements replace nothing.
fn is_written_again(span: TimeRange, arrivals: &[TimeRange]) -> bool {
    let length = |from: Moment, to: Moment| i128::from(to.millis()) - i128::from(from.millis());
    let overlapping = arrivals[arrivals.partition_point(|arrival| arrival.to <= span.from)..]
        .iter()
        .take_while(|arrival| arrival.from < span.to);
    let covered: i128 = overlapping.map(|arrival| length(arrival.from.max(span.from), arrival.to.min(span.to))).sum();
    covered * 2 >= length(span.from, span.to)
}

impl Rollups {
    /// Call it when no delete is under way. It also finishes what a crash left.
    pub async fn settle(&self, collection: Uuid, now: Moment) -> Result<(), MongoError> {
        for into in self.targets.iter().map(|target| &target.into) {
            let open = doc! { "$or": [{ "state": state::LEAVING }, { "state": state::VOID }, { "arrived": true }] };
            if self.group_parts(into, open.clone(), doc! { "_id": null }).await?.is_empty() {
                continue;
            }
            let shares = self.shares(into, open).await?;
            let ids = |is_wanted: fn(&Share) -> bool| -> Vec<ObjectId> {
                shares.iter().filter(|share| is_wanted(share)).map(|share| share.bucket).collect()
            };
            let arrived = ids(|share| share.has_arrived);
            let mut withdrawn = HashSet::new();
            for buckets in arrived.chunks(VALUES_PER_COMMAND) {
                self.void_replaced(into, buckets).await?;
                withdrawn.extend(self.gone(buckets, collection).await?);
            }
            for buckets in ids(|share| share.is_leaving).chunks(VALUES_PER_COMMAND) {
                let leaving = |buckets: &[ObjectId]| doc! { "bucket": { "$in": buckets }, "state": state::LEAVING };
                let deleted = (leaving(&self.gone(buckets, collection).await?), doc! { "$unset": { "state": 1 } });
                self.change_parts(into, [deleted, (leaving(buckets), doc! { "$set": { "state": state::LIVE } })])
                    .await?;
            }
            // A bucket that the application has removed since it arrived is no replacement for itself.
            let stands = |share: &&Share| share.has_arrived && (share.is_leaving || !withdrawn.contains(&share.bucket));
            let standing: Vec<&Share> = shares.iter().filter(stands).collect();
            for buckets in self.overwritten(into, &standing, now).await?.chunks(VALUES_PER_COMMAND) {
                let removed = doc! { "bucket": { "$in": self.gone(buckets, collection).await? }, "state": state::LIVE };
                self.change_parts(into, [(removed, doc! { "$set": { "state": state::VOID } })]).await?;
            }
            self.remove_void(into).await?;
            for buckets in arrived.chunks(VALUES_PER_COMMAND) {
                let seen = (doc! { "bucket": { "$in": buckets } }, doc! { "$set": { "arrived": false } });
                self.change_parts(into, [seen]).await?;
            }
        }
        Ok(())
    }

    async fn shares(&self, into: &Namespace, parts: Document) -> Result<Vec<Share>, MongoError> {
        let group = doc! {
            "_id": "$bucket", "from": { "$min": "$from" }, "to": { "$max": "$to" }, "expires": { "$min": "$expires" },
            "leaving": { "$max": { "$eq": ["$state", state::LEAVING] } }, "arrived": { "$max": "$arrived" },
        };
        let share = |row: &Document| {
            let time = |name: &str| row.get_datetime(name).ok().copied().map(Moment::from);
            Some(Share {
                bucket: row.get_object_id("_id").ok()?,
                span: TimeRange { from: time("from")?, to: time("to")?.next() },
                expires: time("expires"),
                is_leaving: row.get_bool("leaving").unwrap_or(false),
                has_arrived: row.get_bool("arrived").unwrap_or(false),
            })
        };
        Ok(self.group_parts(into, parts, group).await?.iter().filter_map(share).collect())
    }

    /// The buckets that nothing can have expired, and for whose time other measurements have arrived.
    async fn overwritten(
        &self,
        into: &Namespace,
        arrived: &[&Share],
        now: Moment,
    ) -> Result<Vec<ObjectId>, MongoError> {
        let arrivals = joined(arrived.iter().map(|share| share.span).collect());
        let mut buckets = HashSet::new();
        for spans in arrivals.chunks(SPANS_PER_COMMAND) {
            let overlapping = |span: &TimeRange| {
                doc! { "state": state::LIVE, "to": { "$gte": span.from, "$lt": span.to + self.series.span }, "from": { "$lt": span.to } }
            };
            for share in self.shares(into, doc! { "$or": spans.iter().map(overlapping).collect::<Vec<_>>() }).await? {
                let ends = [share.expires, self.lifetime.map(|lifetime| share.span.from + lifetime)];
                let may_have_expired = ends.into_iter().flatten().any(|end| end <= now);
                buckets.extend((!may_have_expired && is_written_again(share.span, &arrivals)).then_some(share.bucket));
            }
        }
        Ok(buckets.into_iter().collect())
    }

    async fn gone(&self, buckets: &[ObjectId], collection: Uuid) -> Result<Vec<ObjectId>, MongoError> {
        let only_ids = vec![doc! { "$project": { "_id": 1 } }];
        let found = self.mongo.aggregate_buckets(&self.series, among(buckets), only_ids, Document::new()).await?;
        self.mongo.require_uuid(&self.series.namespace, collection).await?;
        let live: HashSet<ObjectId> = found.iter().filter_map(|bucket| bucket.get_object_id("_id").ok()).collect();
        Ok(buckets.iter().copied().filter(|bucket| !live.contains(bucket)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_arrivals_over_half_of_a_bucket_replace_it() {
        let span = |from, to| TimeRange { from: Moment::from_millis(from), to: Moment::from_millis(to) };
        let arrivals = joined(vec![span(40, 70), span(0, 20), span(10, 15), span(45, 50)]);
        assert_eq!(arrivals, [span(0, 20), span(40, 70)]);
        let replaced =
            [span(0, 100), span(0, 101), span(20, 40), span(69, 70)].map(|old| is_written_again(old, &arrivals));
        assert_eq!(replaced, [true, false, false, true]);
    }
}
