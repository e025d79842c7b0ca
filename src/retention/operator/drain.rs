//! How much is left to delete, how fast it goes, and when it will be gone.

use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::Serialize;

use super::extrapolate::{Glimpse, extrapolate};
use crate::{
    audit::rough_duration,
    model::{Moment, Namespace, TimeRange, all_of},
    mongo::{
        Mongo, MongoError,
        control::{LeaseState, RecentReceipt},
        read::{DueBy, TimeAccess, observe::Count},
    },
    policy::{Config, Policy},
};

/// The rate is that of this much of the past, and documents that come due are counted for as long ahead.
const WINDOW: Duration = Duration::from_secs(900);
/// Turns that follow each other this closely are one stretch of work.
const BETWEEN_TURNS: Duration = Duration::from_secs(10);
/// A `run --once` begins its next turn within this.
const AT_ONCE: Duration = Duration::from_secs(2);
/// In a turn, the next batch may be on its way to the archive for this long.
const BETWEEN_BATCHES: Duration = Duration::from_secs(45);
/// Keys that an index answers alone cost far less than documents.
const KEYS_PER_DOCUMENT: u64 = 20;
/// So that an estimate costs about as much as the count that stopped at its limit.
const STRIDES_PER_LIMIT: u64 = 128;
/// Documents that share one time are counted past a stride, and up to this many limits in all.
const LIMITS_PER_ESTIMATE: u64 = 3;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Drain {
    /// An estimate where there are too many to count. `None` if it is unknown.
    pub backlog: Option<u64>,
    /// `None` while nothing is moving.
    pub documents_per_second: Option<f64>,
    /// `None` too if documents come due faster than they go.
    pub drain_seconds: Option<u64>,
}

impl Drain {
    /// `None` without a backlog.
    pub fn describe(&self) -> Option<String> {
        let left = format!("{} documents to delete", Count::exactly(self.backlog.filter(|left| *left > 0)?));
        let Some(rate) = self.documents_per_second else { return Some(left) };
        let end = match self.drain_seconds {
            Some(seconds) => format!("gone in about {}", rough_duration(Duration::from_secs(seconds))),
            None => "which is slower than they come due".to_owned(),
        };
        Some(format!("{left}, at {rate:.*} a second, {end}", usize::from(rate < 10.0)))
    }
}

struct WorkSpan {
    time: TimeRange,
    deleted: u64,
}

fn spans(receipts: &[RecentReceipt]) -> Vec<WorkSpan> {
    let span = |one: &RecentReceipt| WorkSpan {
        time: TimeRange { from: one.at - Duration::from_millis(one.worked_ms), to: one.at },
        deleted: one.deleted,
    };
    let join = |earlier: WorkSpan, later: WorkSpan| match later.time.from.since(earlier.time.to) <= BETWEEN_TURNS {
        true => Ok(WorkSpan { time: earlier.time.joined(later.time), deleted: earlier.deleted + later.deleted }),
        false => Err((earlier, later)),
    };
    receipts.iter().map(span).sorted_by_key(|span| span.time.from).coalesce(join).collect()
}

/// `None` if the last delete is more than `patience` ago. Breaks, as for a pause, are left out of the rate. One that
/// recurs is part of it, if the collection `may_queue` for its turns.
fn rate(receipts: &[RecentReceipt], now: Moment, patience: Duration, may_queue: bool) -> Option<f64> {
    let spans = spans(receipts);
    let (last, earlier) = spans.split_last()?;
    let length = |span: &WorkSpan| span.time.to.since(span.time.from);
    let shortest_break = spans.iter().tuple_windows().map(|(a, b)| b.time.from.since(a.time.to)).min();
    let takes_turns = may_queue && earlier.len() > 1 && earlier.iter().any(|span| length(last) <= length(span) * 3 / 2);
    let (deleted, time, patience) = match shortest_break.filter(|_| takes_turns) {
        Some(pause) => {
            let time = earlier.iter().map(|span| length(span) + pause).sum();
            (earlier.iter().map(|span| span.deleted).sum(), time, patience + pause)
        }
        None => (last.deleted, length(last), patience),
    };
    (now.since(last.time.to) <= patience).then(|| deleted as f64 / time.as_secs_f64().max(1.0))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attendance {
    InATurn,
    BetweenTurns,
    /// At most a `run --once` is between two turns.
    NoDaemon,
}

pub(super) struct DrainGauge<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub namespace: &'a Namespace,
    pub policy: &'a Policy,
    pub access: &'a TimeAccess,
    /// Of every collection.
    pub leases: &'a [LeaseState],
    /// Of the latest hold. What went before says nothing of what goes under it.
    pub held_since: Option<Moment>,
    pub is_stopped: bool,
    pub attendance: Attendance,
}

impl DrainGauge<'_> {
    pub async fn read(&self, oldest_due: Option<Moment>, now: Moment) -> Result<Drain, MongoError> {
        let Self { mongo, config, namespace, policy, .. } = *self;
        let Some(oldest) = oldest_due else { return Ok(Drain { backlog: Some(0), ..Drain::default() }) };
        let (control, cutoff) = (mongo.control(&config.daemon.control_database), policy.cutoff(now));
        let mut receipts = control.receipts_since(namespace, &policy.name, now - WINDOW).await?;
        receipts.retain(|one| Some(one.at) > self.held_since);
        let (budget, interval) = (policy.load().max_per_cycle, config.daemon.interval);
        let patience = if self.attendance == Attendance::InATurn { BETWEEN_BATCHES } else { BETWEEN_TURNS };
        let patience = patience + budget.map_or(Duration::ZERO, |_| interval);
        let rate = rate(&receipts, now, patience, budget.is_some() || self.may_queue(now));
        let most = budget.map_or(f64::MAX, |budget| budget as f64 / interval.as_secs_f64());
        let has_ended = self.attendance == Attendance::NoDaemon && receipts.iter().all(|one| one.at < now - AT_ONCE);
        let rate = rate.filter(|_| !self.is_stopped && !has_ended).map(|rate| rate.min(most));
        let (from, share) = match self.keeps_some() {
            false => (oldest, 1.0),
            true if rate.is_some() => self.position_and_share(&receipts).await?,
            true => return Ok(Drain::default()),
        };
        let backlog = self.count(TimeRange { from, to: cutoff }).await?.map(|due| due as f64 * share);
        let mut drain =
            Drain { backlog: backlog.map(|left| left as u64), documents_per_second: rate, drain_seconds: None };
        if let Some((left, rate)) = backlog.filter(|left| *left >= 1.0).zip(rate) {
            let coming = self.count(TimeRange { from: cutoff, to: policy.cutoff(now + WINDOW) }).await?;
            let net = rate - coming.unwrap_or(0) as f64 * share / WINDOW.as_secs_f64();
            drain.drain_seconds = (net > 0.0).then(|| (left / net).ceil() as u64);
        }
        Ok(drain)
    }

    /// Whether documents that are due may stay.
    fn keeps_some(&self) -> bool {
        self.held_since.is_some() || !self.policy.references().is_empty() || self.policy.has_group_rules()
    }

    /// Whether more collections have had turns of late than are worked on at once.
    fn may_queue(&self, now: Moment) -> bool {
        let last_used =
            |lease: &LeaseState| Moment::from(lease.last_turn_at.unwrap_or(lease.expires).max(lease.expires));
        self.leases.iter().filter(|lease| last_used(lease) > now - WINDOW).count() > self.config.daemon.concurrency
    }

    /// How far the last turn has got, and which share of the documents that it passed it has deleted.
    async fn position_and_share(&self, receipts: &[RecentReceipt]) -> Result<(Moment, f64), MongoError> {
        let began = receipts.iter().map(|one| one.at - Duration::from_millis(one.worked_ms)).max();
        let last = receipts.iter().filter(|one| Some(one.at) > began);
        let passed = TimeRange::spanning(last.clone().flat_map(|one| [one.from, one.to]));
        let Some(passed) = passed else { return Ok((Moment::MAX, 0.0)) };
        let (deleted, kept) = (last.map(|one| one.deleted).sum::<u64>(), self.count(passed).await?.unwrap_or(0));
        Ok((passed.to, deleted as f64 / (deleted + kept) as f64))
    }

    /// A count up to a limit, and beyond it an estimate.
    async fn count(&self, range: TimeRange) -> Result<Option<u64>, MongoError> {
        if range.is_empty() {
            return Ok(Some(0));
        }
        let (filter, limits) = (&self.policy.query(), &self.config.audit);
        let is_by_keys = filter.is_empty() && self.access.field.is_date();
        let most = limits.count_limit.saturating_mul(if is_by_keys { KEYS_PER_DOCUMENT } else { 1 });
        let counted = self.count_up_to(range, most).await?;
        // The index of a time series has buckets, whose sizes are unknown.
        if counted.is_some_and(|count| count < most) || !self.access.source.is_as_written() {
            return Ok(counted.filter(|count| *count < most));
        }
        // On a slow server, a rougher estimate is better than none.
        let started = Instant::now();
        let may_go_on = |counted| counted / LIMITS_PER_ESTIMATE < most && started.elapsed() < limits.query_timeout / 2;
        let estimate = extrapolate(range, may_go_on, |part| self.glimpse(part, most));
        let estimate = tokio::time::timeout(limits.query_timeout, estimate).await;
        Ok(estimate.ok().transpose()?.map(|estimate| estimate.max(counted.unwrap_or(0))))
    }

    /// Counts the first stride of `range`, or up to `most` documents if they share its first time.
    async fn glimpse(&self, range: TimeRange, most: u64) -> Result<Glimpse, MongoError> {
        let filter = self.policy.query();
        let nth = |from, skip| self.mongo.nth_time(self.access, TimeRange { from, ..range }, &filter, skip);
        let (first, end) = tokio::try_join!(nth(range.from, 0), nth(range.from, (most / STRIDES_PER_LIMIT).max(1)))?;
        let Some(first) = first else {
            return Ok(Glimpse { stretch: range, documents: 0, is_one_time: false });
        };
        // An array has its earliest date, which may lie before the range.
        let from = first.max(range.from);
        let is_one_time = end.is_some_and(|end| end <= from);
        let end = if is_one_time { nth(from.next(), 0).await? } else { end };
        let stretch = TimeRange { from, to: end.map_or(range.to, |end| end.max(from.next()).min(range.to)) };
        Ok(Glimpse { stretch, documents: self.count_up_to(stretch, most).await?.unwrap_or(0), is_one_time })
    }

    /// `None` if it takes too long.
    async fn count_up_to(&self, range: TimeRange, most: u64) -> Result<Option<u64>, MongoError> {
        let (filter, time) = (self.policy.query(), &self.access.field);
        if !time.is_date() {
            // The server cannot compare the other formats exactly.
            return self.mongo.count_due(self.access, range, &filter, DueBy::Latest, most).await.map(Some);
        }
        let query = all_of([time.within(range), filter]);
        self.mongo.count_within(self.namespace, &query, most, self.config.audit.query_timeout).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each turn is its start, its length in seconds, and what it deleted.
    fn rate_at(second: i64, turns: &[(i64, u64, u64)]) -> Option<f64> {
        let receipt = |&(start, seconds, deleted): &(i64, u64, u64)| {
            let at = Moment::from_millis(start * 1000) + Duration::from_secs(seconds);
            RecentReceipt { at, worked_ms: seconds * 1000, deleted, from: at, to: at }
        };
        rate(&turns.iter().map(receipt).collect_vec(), Moment::from_millis(second * 1000), BETWEEN_TURNS, true)
    }

    #[test]
    fn workers_add_up_and_a_pause_is_left_out() {
        assert_eq!(rate_at(61, &[(0, 30, 300), (0, 29, 300), (31, 29, 600)]), Some(20.0));
        assert_eq!(rate_at(520, &[(0, 30, 3000), (500, 20, 200)]), Some(10.0));
        assert_eq!(rate_at(700, &[(0, 30, 1200), (200, 30, 1200), (600, 100, 4000)]), Some(40.0));
    }

    #[test]
    fn repeated_pauses_do_not_slow_a_collection_that_never_queues() {
        let receipt = |second: i64| {
            let at = Moment::from_millis(second * 1000);
            RecentReceipt { at, worked_ms: 20_000, deleted: 1000, from: at, to: at }
        };
        assert_eq!(rate(&[20, 80, 140].map(receipt), Moment::from_millis(141_000), BETWEEN_TURNS, false), Some(50.0));
    }

    #[test]
    fn breaks_that_recur_count_and_a_stop_ends_the_rate() {
        let taking_turns = [(0, 30, 1200), (120, 30, 1200), (240, 30, 1200)];
        assert_eq!([300, 400].map(|second| rate_at(second, &taking_turns)), [Some(10.0), None]);
        assert_eq!((rate_at(45, &[(0, 30, 300)]), rate_at(0, &[])), (None, None));
    }
}
