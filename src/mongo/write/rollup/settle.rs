//! What becomes of a bucket's share once the bucket is gone. It stays if our own delete or TTL removed the bucket. It
//! goes if the application did, which may have written the measurements again. Where that cannot be known, it stays and
//! its rows are marked.

use std::{collections::HashSet, time::Duration};

use bson::{Bson, Document, RawDocumentBuf, Uuid, doc, oid::ObjectId};
use itertools::Itertools;

use super::parts::{Rollups, VALUES_PER_COMMAND, state};
use crate::{
    model::{Moment, Namespace, TimeRange},
    mongo::{connect::MongoError, read::among},
};

const SPANS_PER_COMMAND: usize = 100;
/// The start in a bucket's `_id` wraps round after so many milliseconds.
const ID_PERIOD: i64 = 1000 << 32;

/// What the parts of one bucket say about it.
struct Share {
    bucket: ObjectId,
    span: TimeRange,
    expires: Option<Moment>,
}

fn ids<'a>(shares: impl IntoIterator<Item = &'a Share>) -> Vec<ObjectId> {
    shares.into_iter().map(|share| share.bucket).collect()
}

/// The same times, in order and without overlaps.
fn joined(mut spans: Vec<TimeRange>) -> Vec<TimeRange> {
    spans.sort_by_key(|span| span.from);
    let join = |a: TimeRange, b: TimeRange| if b.from <= a.to { Ok(a.joined(b)) } else { Err((a, b)) };
    spans.into_iter().coalesce(join).collect()
}

/// How far the delete of some buckets has come.
#[derive(Clone, Copy)]
pub enum Deletion {
    /// It is about to be sent, outside a transaction.
    Begun,
    /// It is known to have removed them, or will with this transaction.
    Done,
}

/// A query and an update for the parts of `buckets` that are in one of the states `from`.
fn transition(buckets: &[ObjectId], from: &[&str], to: Option<&str>) -> (Document, Bson) {
    // `$expr` keeps the server off the index of states, where it would walk every live part.
    let parts = doc! { "bucket": { "$in": buckets }, "$expr": { "$in": ["$state", from] } };
    (parts, to.map_or_else(|| doc! { "$unset": { "state": 1 } }, |to| doc! { "$set": { "state": to } }).into())
}

impl Rollups {
    /// The commands that note a delete in the parts, each with its database.
    pub(in crate::mongo) fn notes(&self, buckets: &[RawDocumentBuf], deletion: Deletion) -> Vec<(&str, Document)> {
        let buckets: Vec<ObjectId> = buckets.iter().filter_map(|bucket| bucket.get_object_id("_id").ok()).collect();
        let to = matches!(deletion, Deletion::Begun).then_some(state::LEAVING);
        let change = [transition(&buckets, &[state::LIVE, state::LEAVING], to)];
        self.collections.iter().map(|into| (into.database.as_str(), self.update_of_parts(into, &change))).collect()
    }

    /// Takes over a rollup in which deletes have not been noted, so that a bucket's absence means something from now on.
    pub async fn adopt(&self, into: &Namespace, collection: Uuid) -> Result<(), MongoError> {
        // A part without a stamp has no times either. Its bucket starts near its window.
        let in_id = doc! { "$toDate": "$bucket" };
        let wraps = doc! { "$toLong": { "$round": { "$divide": [{ "$subtract": ["$start", &in_id] }, ID_PERIOD] } } };
        let from = doc! { "$add": [in_id, { "$multiply": [wraps, ID_PERIOD] }] };
        let to = doc! { "$add": [&from, i64::try_from(self.series.span.as_millis()).unwrap_or_default() - 1] };
        let live = doc! { "from": from, "to": to, "state": state::LIVE, "stamp": { "epoch": 0, "sequence": 0 } };
        let unstamped = doc! { "stamp": { "$exists": false }, "state": { "$exists": false } };
        self.change_parts(into, &[(unstamped, vec![doc! { "$set": live }].into())]).await?;
        let gone = self.gone(self.shares(into, doc! { "state": state::LIVE }).await?, collection).await?;
        self.change_state(into, &ids(&gone), state::LIVE, state::LAPSED).await
    }

    /// Call it when no delete is under way. It also finishes what a crash left. It looks for the buckets for whose time
    /// measurements have arrived, and for those before `deleted_before`, of which few should be left.
    /// `shortest_lifetime` is the shortest TTL that the time series has ever had.
    pub async fn settle(
        &self,
        into: &Namespace,
        collection: Uuid,
        shortest_lifetime: Option<Duration>,
        deleted_before: Option<Moment>,
    ) -> Result<(), MongoError> {
        let arrived = self.shares(into, doc! { "arrived": true }).await?;
        for buckets in ids(&arrived).chunks(VALUES_PER_COMMAND) {
            self.void_replaced(into, buckets).await?;
        }
        let unanswered = self.shares(into, doc! { "state": state::LEAVING }).await?;
        let buckets = ids(&unanswered);
        let gone = self.gone(unanswered, collection).await?;
        self.change_state(into, &ids(&gone), state::LEAVING, state::DOUBTED).await?;
        self.change_state(into, &buckets, state::LEAVING, state::LIVE).await?;

        let arrivals = joined(arrived.iter().map(|share| share.span).collect());
        let mut suspects = self.overlapping(into, state::LIVE, &arrivals).await?;
        if let Some(cutoff) = deleted_before {
            suspects.extend(self.shares(into, doc! { "state": state::LIVE, "to": { "$lt": cutoff } }).await?);
        }
        let gone = self.gone(suspects, collection).await?;
        let now = self.mongo.server().await?.now;
        let lifetime = shortest_lifetime.into_iter().chain(self.lifetime).min();
        let ends = |share: &Share| [share.expires, lifetime.map(|lifetime| share.span.from + lifetime)];
        let may_have_expired = |share: &&Share| ends(share).into_iter().flatten().any(|end| end <= now);
        let (lapsed, withdrawn): (Vec<_>, _) = gone.iter().partition(may_have_expired);
        self.change_state(into, &ids(withdrawn), state::LIVE, state::VOID).await?;
        self.change_state(into, &ids(lapsed), state::LIVE, state::LAPSED).await?;
        let overlapped = self.overlapping(into, state::LAPSED, &arrivals).await?;
        self.change_state(into, &ids(&overlapped), state::LAPSED, state::DOUBTED).await?;

        self.remove_void(into).await?;
        self.mark_doubted(into).await?;
        for buckets in ids(&arrived).chunks(VALUES_PER_COMMAND) {
            let seen = (doc! { "bucket": { "$in": buckets } }, doc! { "$set": { "arrived": false } }.into());
            self.change_parts(into, &[seen]).await?;
        }
        Ok(())
    }

    async fn mark_doubted(&self, into: &Namespace) -> Result<(), MongoError> {
        let doubted = doc! { "state": state::DOUBTED };
        let windows = self.windows(into, doubted.clone()).await?;
        if windows.is_empty() {
            return Ok(());
        }
        self.add_up(into, &windows).await?;
        tracing::warn!(
            namespace = %self.series.namespace.escaped(), rollup = %into.escaped(), rows = windows.len(),
            "buckets are gone, and the application may have removed them; if it wrote their measurements again, the \
             rollup counts them twice: check the rows that have the field `unconfirmed`"
        );
        self.change_parts(into, &[(doubted, doc! { "$set": { "state": state::UNCONFIRMED } }.into())]).await
    }

    async fn change_state(&self, into: &Namespace, ids: &[ObjectId], from: &str, to: &str) -> Result<(), MongoError> {
        for buckets in ids.chunks(VALUES_PER_COMMAND) {
            self.change_parts(into, &[transition(buckets, &[from], Some(to))]).await?;
        }
        Ok(())
    }

    async fn shares(&self, into: &Namespace, parts: Document) -> Result<Vec<Share>, MongoError> {
        let group = doc! { "_id": "$bucket", "from": { "$min": "$from" }, "to": { "$max": "$to" }, "expires": { "$min": "$expires" } };
        let share = |row: &Document| {
            let time = |name: &str| row.get_datetime(name).ok().copied().map(Moment::from);
            let span = TimeRange { from: time("from")?, to: time("to")?.next() };
            Some(Share { bucket: row.get_object_id("_id").ok()?, span, expires: time("expires") })
        };
        Ok(self.group_parts(into, parts, group).await?.iter().filter_map(share).collect())
    }

    async fn overlapping(&self, into: &Namespace, state: &str, spans: &[TimeRange]) -> Result<Vec<Share>, MongoError> {
        let overlaps = |span: &TimeRange| {
            doc! { "state": state, "to": { "$gte": span.from, "$lt": span.to + self.series.span }, "from": { "$lt": span.to } }
        };
        let mut shares = Vec::new();
        for spans in spans.chunks(SPANS_PER_COMMAND) {
            shares.extend(self.shares(into, doc! { "$or": spans.iter().map(overlaps).collect::<Vec<_>>() }).await?);
        }
        Ok(shares)
    }

    async fn gone(&self, mut shares: Vec<Share>, collection: Uuid) -> Result<Vec<Share>, MongoError> {
        shares.sort_by_key(|share| share.bucket);
        let mut live = HashSet::new();
        for buckets in ids(&shares).chunks(VALUES_PER_COMMAND) {
            let only_ids = vec![doc! { "$project": { "_id": 1 } }];
            let found = self.mongo.aggregate_buckets(&self.series, among(buckets), only_ids, Document::new()).await?;
            self.mongo.require_uuid(&self.series.namespace, collection).await?;
            live.extend(found.iter().filter_map(|bucket| bucket.get_object_id("_id").ok()));
        }
        shares.retain(|share| !live.contains(&share.bucket));
        Ok(shares)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_that_overlap_are_joined() {
        let span = |from, to| TimeRange { from: Moment::from_millis(from), to: Moment::from_millis(to) };
        assert_eq!(joined(vec![span(40, 70), span(0, 20), span(10, 15), span(45, 50)]), [span(0, 20), span(40, 70)]);
    }
}
