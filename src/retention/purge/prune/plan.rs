//! Decides which of a folder's batches go, from the rules and from what has been read of them. It is all pure.

use std::{collections::HashSet, fmt, time::Duration};

use serde::{Serialize, Serializer};

use crate::{
    archive::BatchName,
    model::{Moment, TimeRange},
    mongo::control::{BatchContents, BatchReading},
    policy::{PruneCheck, PruneRule, PruneRules},
};

pub struct PruneCriteria<'a> {
    pub rules: &'a PruneRules,
    /// With it, only what is approved goes.
    pub approval: Option<&'a PruneCheck>,
    pub now: Moment,
    pub damaged: Damaged,
}

/// What becomes of a damaged batch whose name says that it has expired. The name has only each array's earliest date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Damaged {
    Stay,
    Go,
}

/// A batch that may have expired.
pub struct BatchFacts {
    pub name: BatchName,
    /// All that is left of it, with `name` last. Otherwise a revision that an erase replaced would take its place.
    pub revisions: Vec<BatchName>,
    /// The earlier batches that share some of its time.
    pub older: Vec<BatchName>,
    /// It holds children, and a batch of parents that shares some of its time stays.
    pub has_parents: bool,
    /// It has `contents` only if they were compared with the holds that are in force.
    pub reading: Option<BatchReading>,
}

#[derive(Default)]
pub struct PrunePlan {
    /// Oldest first in each time folder.
    pub expired: Vec<Expired>,
    /// Expired batches that stay.
    pub kept: Vec<Kept>,
    /// Expired batches whose rule is not approved.
    pub unapproved: u64,
    /// Expired batches that have not been read, each with the time at which it expired.
    pub unread: Vec<(BatchName, Moment)>,
    /// Batches that have expired under one policy, and may be another's.
    pub doubtful: u64,
    /// All that it went through and that stay, for whatever reason.
    pub staying: Vec<BatchName>,
    /// Whether it went through all the batches that may have expired.
    pub is_whole: bool,
}

pub struct Expired {
    pub name: BatchName,
    pub revisions: Vec<BatchName>,
    pub reading: BatchReading,
    pub since: Moment,
}

#[derive(Serialize)]
pub struct Kept {
    pub path: String,
    pub why: Cause,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Held(String),
    LaterDate,
    Damaged,
    Placeholders,
    Replaces,
    Parents,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Held(hold) => return write!(f, "the hold {hold:?} matches it, or cannot be evaluated on it"),
            Self::LaterDate => "an array of dates in it has one that is not yet expired, or cannot be read",
            Self::Damaged => "it is damaged, so its dates cannot be read; restore it from a backup, or add --include-damaged",
            Self::Placeholders => {
                "it may hold dates that stand for \"not set\"; if they are real, write placeholder_dates = \"real\" in the policy"
            }
            Self::Replaces => "it may replace versions in an older batch that stays",
            Self::Parents => "it holds children, and a batch that may hold their parents stays",
        })
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub enum BatchVerdict<'a> {
    Young,
    Unapproved,
    /// It depends on the policy that wrote it.
    NeedsManifest,
    /// With the time at which it expired, as in `Goes`.
    NeedsContents(Moment),
    Stays(&'a BatchReading, Cause),
    Goes(&'a BatchReading, Moment),
}

impl PruneCriteria<'_> {
    /// `batches` are in the order of their export within each time folder. No more than `most` go.
    pub fn plan(&self, batches: Vec<BatchFacts>, most: usize) -> PrunePlan {
        let (mut plan, mut going) = (PrunePlan::default(), HashSet::new());
        for BatchFacts { name, revisions, older, has_parents, reading } in batches {
            if plan.expired.len() == most {
                return plan;
            }
            match self.judge(&name, reading.as_ref()) {
                BatchVerdict::Young => {}
                BatchVerdict::Unapproved => plan.unapproved += 1,
                BatchVerdict::NeedsManifest => plan.doubtful += 1,
                BatchVerdict::NeedsContents(since) => plan.unread.push((name, since)),
                BatchVerdict::Stays(reading, why) => plan.kept.push(Kept { path: reading.path.clone(), why }),
                BatchVerdict::Goes(reading, _) if has_parents => {
                    plan.kept.push(Kept { path: reading.path.clone(), why: Cause::Parents })
                }
                BatchVerdict::Goes(reading, _) if older.iter().any(|older| !going.contains(&older.id)) => {
                    plan.kept.push(Kept { path: reading.path.clone(), why: Cause::Replaces })
                }
                BatchVerdict::Goes(reading, since) => {
                    plan.expired.push(Expired { name, revisions, reading: reading.clone(), since });
                    going.insert(name.id);
                }
            }
            plan.staying.extend(Some(name).filter(|name| !going.contains(&name.id)));
        }
        PrunePlan { is_whole: true, ..plan }
    }

    /// One batch by itself. It asks for no more reading than it takes.
    pub fn judge<'r>(&self, name: &BatchName, reading: Option<&'r BatchReading>) -> BatchVerdict<'r> {
        if reading.is_none() && !self.approval.is_some_and(PruneCheck::is_uniform) {
            return BatchVerdict::NeedsManifest;
        }
        let writer = reading.and_then(|reading| reading.writer.as_deref());
        let ends = |rule: &PruneRule| rule.retain().end(name.range.to - Duration::from_millis(1));
        let Some(rule) = self.rules.rule(writer).filter(|rule| ends(rule) < self.now) else {
            return BatchVerdict::Young;
        };
        if self.approval.is_some_and(|approval| approval.change(writer).is_some()) {
            return BatchVerdict::Unapproved;
        }
        let since = ends(rule).next();
        let Some(reading @ BatchReading { contents: Some(contents), .. }) = reading else {
            return BatchVerdict::NeedsContents(since);
        };
        match self.cause_to_keep(name.range, contents, rule) {
            Some(cause) => BatchVerdict::Stays(reading, cause),
            None => BatchVerdict::Goes(reading, since),
        }
    }

    /// `range` spans the batch's earliest dates.
    fn cause_to_keep(&self, range: TimeRange, contents: &BatchContents, rule: &PruneRule) -> Option<Cause> {
        let end = TimeRange::spanning(contents.latest).map_or(range.to, |end| range.to.max(end.to));
        let span = TimeRange { to: end, ..range };
        match (&contents.held_by, contents.latest) {
            (Some(hold), _) => Some(Cause::Held(hold.clone())),
            (_, Some(latest)) if rule.retain().end(latest) >= self.now => Some(Cause::LaterDate),
            (_, None) if self.damaged == Damaged::Stay => Some(Cause::Damaged),
            _ => rule.placeholders().ranges().iter().any(|one| one.overlaps(span)).then_some(Cause::Placeholders),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::archive::BatchId;

    const DAY: i64 = 86_400_000;
    const TODAY: i64 = 20_000;

    /// The policy `short` keeps copies for 10 days, and any other for 100.
    fn plan(batches: Vec<BatchFacts>, most: usize, damaged: Damaged) -> PrunePlan {
        let rule = |days: i64| json!({ "retain_millis": days * DAY, "prunes_placeholders": false, "times": [] });
        let rules = &serde_json::from_value(json!({ "named": [["short", rule(10)]], "others": rule(100) })).unwrap();
        PruneCriteria { rules, approval: None, now: Moment::from_millis(TODAY * DAY), damaged }.plan(batches, most)
    }

    fn batch(sequence: u64, age_days: i64, edit: impl Fn(&mut BatchReading)) -> BatchFacts {
        let at = Moment::from_millis((TODAY - age_days) * DAY);
        let name =
            BatchName { id: BatchId { epoch: 1, sequence }, revision: 0, range: TimeRange { from: at, to: at.next() } };
        let contents = Some(BatchContents { holds: String::new(), held_by: None, latest: Some(at) });
        let (batch, path, writer) = (String::new(), String::new(), Some("short".to_owned()));
        let mut reading = BatchReading { batch, at, writer, path, documents: 1, bytes: 1, exported_at: None, contents };
        edit(&mut reading);
        BatchFacts { name, revisions: vec![name], older: Vec::new(), has_parents: false, reading: Some(reading) }
    }

    fn contents(edit: impl Fn(&mut BatchContents)) -> impl Fn(&mut BatchReading) {
        move |reading| edit(reading.contents.as_mut().unwrap())
    }

    fn going(plan: &PrunePlan) -> Vec<u64> {
        plan.expired.iter().map(|batch| batch.name.id.sequence).collect()
    }

    fn causes(plan: &PrunePlan) -> Vec<Cause> {
        plan.kept.iter().map(|kept| kept.why.clone()).collect()
    }

    #[test]
    fn a_batch_goes_by_the_rule_of_its_writer_and_only_once_it_was_read() {
        let batches = vec![
            batch(0, 11, |_| ()),
            batch(1, 10, |_| ()),
            batch(2, 11, |reading| reading.writer = Some("gone".into())),
            batch(3, 101, |reading| reading.writer = Some("gone".into())),
            batch(4, 11, |reading| reading.contents = None),
            BatchFacts { reading: None, ..batch(5, 500, |_| ()) },
        ];
        let plan = plan(batches, usize::MAX, Damaged::Stay);
        assert_eq!((going(&plan), plan.unread.len(), plan.doubtful, plan.staying.len()), (vec![0, 3], 1, 1, 4));
    }

    #[test]
    fn a_hold_a_later_date_damage_or_a_placeholder_keeps_it() {
        let batches = || {
            vec![
                batch(0, 50, contents(|read| (read.held_by, read.latest) = (Some("case".into()), None))),
                batch(1, 50, contents(|read| read.latest = Some(Moment::from_millis((TODAY - 10) * DAY)))),
                batch(2, 50, contents(|read| read.latest = None)),
                batch(3, TODAY, |_| ()),
                batch(4, TODAY + 7000, contents(|read| read.latest = Some(Moment::from_millis(0)))),
            ]
        };
        let expected =
            [Cause::Held("case".into()), Cause::LaterDate, Cause::Damaged, Cause::Placeholders, Cause::Placeholders];
        assert!(causes(&plan(batches(), usize::MAX, Damaged::Stay)) == expected);
        assert_eq!(going(&plan(batches(), usize::MAX, Damaged::Go)), [2]);
    }

    #[test]
    fn no_batch_goes_before_an_older_one_that_it_may_replace() {
        let after =
            |older: &BatchFacts, sequence| BatchFacts { older: vec![older.name], ..batch(sequence, 50, |_| ()) };
        let (unread, expired) = (batch(0, 50, |reading| reading.contents = None), batch(1, 50, |_| ()));
        let (blocked, free) = (after(&unread, 2), after(&expired, 3));
        let behind_blocked = after(&blocked, 4);
        let plan = plan(vec![unread, expired, blocked, free, behind_blocked], usize::MAX, Damaged::Stay);
        assert!(going(&plan) == [1, 3] && causes(&plan) == [Cause::Replaces, Cause::Replaces]);
    }

    #[test]
    fn a_plan_that_stops_at_its_slice_is_not_whole() {
        for (most, is_whole) in [(0, false), (2, false), (3, true)] {
            let plan = plan((0..3).map(|sequence| batch(sequence, 50, |_| ())).collect(), most, Damaged::Stay);
            assert_eq!((plan.expired.len(), plan.is_whole), (most, is_whole));
        }
    }
}
