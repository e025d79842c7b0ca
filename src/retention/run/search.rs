//! Finds a policy's work by reads alone, and remembers enough not to read the documents that stay in every cycle.

use bson::Document;
use itertools::Itertools;

use super::steps::export_age_cutoff;
use crate::{
    model::{Moment, Namespace, Period, TimeRange},
    mongo::{Mongo, MongoError, catalog::TimeIndex, read::groups::GroupRules},
    retention::{
        base::WorkError,
        permit::PermitFacts,
        pipeline::{Due, Pipeline, Purpose, Selector},
    },
};

/// The old documents that one cycle reads again. It doubles as a round goes on, so that any round ends in a day or so.
const STRETCH: u64 = 1000;
const STRETCHES_PER_DOUBLING: u32 = 100;
const LONGEST_DELAY: u32 = 512;

/// The slow round over old documents that a filter, a hold or a reference keeps. Any of them may change.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Revisit {
    /// Later documents have not been judged yet.
    kept_before: Moment,
    /// Of this round, which ends where `kept_before` was when it began.
    left: TimeRange,
    stretches: u32,
    /// How many times too long the stretch is that was last given out: documents with one time cannot be parted.
    excess: u32,
    /// The cycles that go without a stretch, to make up for that.
    delay: u32,
}

impl Revisit {
    const NONE: Self = Self {
        kept_before: Moment::MIN,
        left: TimeRange { from: Moment::MIN, to: Moment::MIN },
        stretches: 0,
        excess: 0,
        delay: 0,
    };

    fn size(self) -> u64 {
        STRETCH << (self.stretches / STRETCHES_PER_DOUBLING).min(20)
    }

    /// `last` is the time of the document that lies [`Self::size`] places into what is left.
    fn ranges(self, last: Option<Moment>, cutoff: Moment) -> Vec<TimeRange> {
        let Self { kept_before, left: TimeRange { from, to }, .. } = self;
        // An array can put a document's earliest date anywhere.
        match last.filter(|last| self.left.contains(*last)).map(Moment::next) {
            None if from == Moment::MIN => vec![TimeRange::before(cutoff)],
            end => {
                vec![TimeRange { from: kept_before, to: cutoff }, TimeRange { from, to: end.unwrap_or(to) }]
            }
        }
    }

    fn after(self, read: TimeRange, cutoff: Moment) -> Self {
        let new_round = |kept_before| Self { kept_before, left: TimeRange::before(kept_before), ..Self::NONE };
        match read.to {
            to if to == cutoff && (read.from == Moment::MIN || self.left.is_empty()) => new_round(cutoff),
            to if to == cutoff => Self { kept_before: cutoff, ..self },
            to if to >= self.left.to => Self { delay: self.excess, ..new_round(self.kept_before) },
            from => Self {
                left: TimeRange { from, ..self.left },
                stretches: self.stretches + 1,
                delay: self.excess,
                ..self
            },
        }
    }
}

#[derive(Clone)]
pub struct DueSearch {
    selector: Selector,
    revisit: Revisit,
    /// When an edit of the lookup last made old documents due.
    shortened_at: Option<Moment>,
    /// Under `retain_by`, each retention has a cutoff of its own. They have been followed up to this time, but for
    /// the stretches in `passed`.
    followed_to: Moment,
    passed: Vec<TimeRange>,
}

impl DueSearch {
    fn new(
        pipeline: &Pipeline<'_>,
        purpose: Purpose,
        query: Document,
        held: &[(Namespace, Document)],
    ) -> Result<Self, WorkError> {
        let (policy, scheme, nothing) = (&pipeline.policy, pipeline.scheme.clone(), TimeRange::before(Moment::MIN));
        let selector = Selector::new(pipeline.mongo(), policy.clone(), scheme, pipeline.access()?, nothing, query);
        let selector = Selector { purpose, placeholders: policy.placeholders, ..selector };
        let selector = selector.heading(pipeline.family.as_ref(), held);
        Ok(Self { selector, revisit: Revisit::NONE, shortened_at: None, followed_to: pipeline.now, passed: Vec::new() })
    }

    pub fn for_export(pipeline: &Pipeline<'_>) -> Result<Self, WorkError> {
        Self::new(pipeline, Purpose::Export, pipeline.policy.query(), &[])
    }

    /// What `last` knew holds only while nothing that keeps documents has changed.
    pub fn for_deletion(
        pipeline: &Pipeline<'_>,
        facts: &PermitFacts<'_>,
        shortened_at: Option<Moment>,
        last: Option<Self>,
    ) -> Result<Self, WorkError> {
        let mut new = Self::new(pipeline, Purpose::Delete, facts.deletable(), &facts.holds_and_pauses.held_children)?;
        new.selector.groups = facts.groups.clone().map(GroupRules::resting);
        let family = |selector: &Selector| selector.families.as_ref().map(|families| families.family.clone());
        let is_same = |Self { selector: old, .. }: &Self| {
            (old.purpose, &old.scheme, &old.query) == (Purpose::Delete, &new.selector.scheme, &new.selector.query)
                && family(old) == family(&new.selector)
        };
        Ok(match last.filter(|last| is_same(last) && last.shortened_at == shortened_at) {
            Some(last) => Self { selector: new.selector, ..last },
            None => Self { shortened_at, ..new },
        })
    }

    pub fn is_for_deletion(&self) -> bool {
        self.selector.purpose == Purpose::Delete
    }

    fn mongo(&self) -> &Mongo {
        &self.selector.mongo
    }

    /// What to read in this cycle: all before `cutoff`, or else what is new and a stretch of the old.
    pub async fn ranges(&mut self, now: Moment, cutoff: Moment) -> Result<Vec<TimeRange>, MongoError> {
        let mut ranges = self.stretches(cutoff).await?;
        let tenants = self.selector.groups.as_ref().and_then(|rules| rules.tenants.as_ref());
        if ranges == [TimeRange::before(cutoff)] {
            (self.followed_to, self.passed) = (now, Vec::new());
        } else if self.passed.is_empty() && now.since(self.followed_to) >= self.selector.policy.batch_age {
            let passed = |period: &Period| TimeRange { from: period.cutoff(self.followed_to), to: period.cutoff(now) };
            let all = tenants.iter().flat_map(|tenants| tenants.periods()).map(passed);
            self.passed = all.filter(|range| !range.is_empty() && range.to < cutoff).unique().collect();
            self.followed_to = now;
        }
        ranges.extend(&self.passed);
        Ok(ranges)
    }

    async fn stretches(&mut self, cutoff: Moment) -> Result<Vec<TimeRange>, MongoError> {
        let (Revisit { left, kept_before, delay, .. }, size) = (self.revisit, self.revisit.size());
        if delay > 0 {
            self.revisit.delay -= 1;
            return Ok(vec![TimeRange { from: kept_before, to: cutoff }]);
        }
        let (last, mut shares) = (self.nth_time(left, size).await?, 1);
        while let Some(last) = last.filter(|_| shares < LONGEST_DELAY)
            && self.nth_time(TimeRange { from: last, to: last.next() }, 2 * size * u64::from(shares)).await?.is_some()
        {
            shares *= 2;
        }
        self.revisit.excess = shares - 1;
        Ok(self.revisit.ranges(last, cutoff))
    }

    /// It counts keys of the index, and reads no documents.
    async fn nth_time(&self, range: TimeRange, skip: u64) -> Result<Option<Moment>, MongoError> {
        if range.is_empty() {
            return Ok(None);
        }
        let (access, _step) = (&self.selector.access, self.mongo().step().await);
        self.mongo()
            .nth_time(access, range, &access.index.as_ref().map(TimeIndex::scope).unwrap_or_default(), skip)
            .await
    }

    /// Nothing in one of those ranges is left to delete. The buckets of a time series are all counted in each round.
    pub fn note_read(&mut self, range: TimeRange, cutoff: Moment) {
        if self.passed.contains(&range) {
            return self.passed.retain(|other| *other != range);
        }
        let Selector { query, policy, access, families, groups, .. } = &self.selector;
        let keeps_some = !query.is_empty() || !policy.references().is_empty() || families.is_some() || groups.is_some();
        // A pass that spends its budget ends anywhere.
        if keeps_some
            && policy.load().max_per_cycle.is_none()
            && self.is_for_deletion()
            && access.source.is_as_written()
        {
            self.revisit = self.revisit.after(range, cutoff);
        }
    }

    /// Whether so much of an old stretch was deleted that all is read again, as after an import.
    pub fn starts_over(&mut self, range: TimeRange, deleted: u64) -> bool {
        let is_backlog = deleted >= STRETCH / 4 && !self.passed.contains(&range);
        self.revisit = if is_backlog { Revisit::NONE } else { self.revisit };
        is_backlog
    }

    /// Whether a turn at `now` would find a document to export or delete.
    pub async fn finds_any(&mut self, now: Moment) -> Result<bool, MongoError> {
        let policy = &self.selector.policy;
        let cutoff = policy.cutoff(now).max(export_age_cutoff(policy, now).unwrap_or(Moment::MIN));
        self.selector.groups.iter_mut().for_each(|rules| rules.now = now);
        for range in self.ranges(now, cutoff).await? {
            let (Selector { mongo, access, query, placeholders, .. }, step) =
                (&self.selector, self.mongo().step().await);
            // An old stretch was cut to hold documents, so there is no need to ask whether it has any.
            let is_stretch = range.to < cutoff && placeholders.ranges().iter().all(|skipped| !skipped.overlaps(range));
            let (real, first) = match is_stretch {
                true => (range, Some(range.from)),
                false => Due { mongo, access, query, placeholders: *placeholders }.start(range).await?,
            };
            drop(step);
            (self.selector.range, self.selector.scan_end) = (TimeRange { to: cutoff, ..real }, real.to);
            if first.is_some() && self.selector.takes_any().await? {
                return Ok(true);
            }
            self.note_read(range, cutoff);
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each cycle reads of one kept document at each of the times `0..kept`, with the cutoff moving on from there.
    fn cycles(kept: i64) -> impl Iterator<Item = Vec<TimeRange>> {
        let mut revisit = Revisit::NONE;
        (kept..).map(Moment::from_millis).map(move |cutoff| {
            let last = revisit.left.from.millis().max(0) + revisit.size() as i64;
            let ranges = revisit.ranges((last < kept).then(|| Moment::from_millis(last)), cutoff);
            revisit = ranges.iter().fold(revisit, |revisit, range| revisit.after(*range, cutoff));
            ranges
        })
    }

    #[test]
    fn a_few_kept_documents_are_all_read_in_each_cycle() {
        assert!(cycles(900).take(5).all(|ranges| ranges.len() == 1 && ranges[0].from == Moment::MIN));
    }

    #[test]
    fn many_are_read_in_stretches_that_leave_no_gap_and_come_round_within_a_day() {
        for (kept, most_cycles) in [(95_000, 96), (1_000_000_000, 1440)] {
            let mut cycles = cycles(kept);
            let mut new_end = cycles.next().unwrap()[0].to;
            for _round in 0..2 {
                let mut old_end = Moment::MIN;
                let came_round = cycles.by_ref().take(most_cycles).any(|ranges| {
                    let [new, old] = ranges[..] else { panic!("{ranges:?}") };
                    assert_eq!((new.from, old.from), (new_end, old_end));
                    (old_end, new_end) = (old.to, new.to);
                    old_end >= Moment::from_millis(kept)
                });
                assert!(came_round, "{kept}");
            }
        }
    }
}
