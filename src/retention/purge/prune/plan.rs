//! Decides which of a folder's batches go. It only reads.

use std::{collections::HashSet, fmt};

use serde::{Serialize, Serializer};

use super::readings::{Readings, digest};
use crate::{
    archive::{ArchiveError, BatchName, CollectionArchive, HoldMatcher, Lingering, Listing, Partition, Removed},
    model::{Moment, Namespace, TimeRange},
    mongo::control::{BatchContents, BatchReading},
    policy::{PruneCheck, PruneRule, PruneRules},
};

pub type Tick<'a> = &'a (dyn Fn() + Sync);

#[derive(Serialize)]
pub struct Pruning {
    pub archive: String,
    pub namespace: Namespace,
    pub batches: u64,
    pub documents: u64,
    pub bytes: u64,
    /// Expired batches that stay.
    pub kept: Vec<Kept>,
    /// What the bucket still has of removed files.
    pub old_versions: Vec<Lingering>,
    #[serde(skip)]
    pub(super) expired: Vec<Expired>,
    /// Expired batches whose rule is not approved.
    #[serde(skip)]
    pub(super) unapproved: u64,
    /// Expired batches that the effort did not suffice for, each with the time at which it expired.
    #[serde(skip)]
    pub(super) unread: Vec<(BatchName, Moment)>,
    /// Batches that have expired under one policy, and may be another's.
    #[serde(skip)]
    pub(super) doubtful: u64,
    /// Whether it went through all the batches that may have expired.
    #[serde(skip)]
    pub(super) is_whole: bool,
}

/// What becomes of a damaged batch whose name says that it has expired. The name has only each array's earliest date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Damaged {
    Stay,
    Go,
}

pub(super) struct Expired {
    /// The current one comes last. Otherwise a revision that an erase replaced would take its place.
    pub revisions: Vec<BatchName>,
    pub removed: Removed,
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
        })
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// How much one plan may look at. A batch that it does not get to stays.
#[derive(Clone, Copy)]
pub(super) struct ReadBudget {
    pub names: usize,
    pub manifests: usize,
    pub data_files: usize,
    /// It stops once this many batches go, or at the first that it cannot read. With `None` it counts the rest.
    pub slice: Option<usize>,
}

impl ReadBudget {
    pub const UNBOUNDED: Self = Self { names: usize::MAX, manifests: usize::MAX, data_files: usize::MAX, slice: None };
}

fn spend(left: &mut usize) -> bool {
    left.checked_sub(1).map(|rest| *left = rest).is_some()
}

enum BatchVerdict {
    Young,
    Doubtful,
    Unapproved,
    Unread { since: Moment },
    Stays(BatchReading, Cause),
    Goes { reading: BatchReading, since: Moment },
}

pub(super) struct PrunePlanner<'a> {
    pub archive: &'a CollectionArchive,
    pub rules: &'a PruneRules,
    /// With it, only what is approved goes.
    pub approval: Option<&'a PruneCheck>,
    pub holds: &'a [HoldMatcher],
    pub now: Moment,
    pub damaged: Damaged,
}

/// The time folders that reach before `cutoff`. Undated documents are never deleted, and nor are their copies.
pub(super) async fn partitions_before(
    archive: &CollectionArchive,
    cutoff: Moment,
) -> Result<Vec<Partition>, ArchiveError> {
    let mut partitions = archive.partitions(TimeRange::before(cutoff)).await?;
    partitions.retain(|partition| *partition != Partition::Undated);
    Ok(partitions)
}

impl PrunePlanner<'_> {
    pub async fn plan(
        &self,
        readings: &mut Readings,
        mut effort: ReadBudget,
        tick: Tick<'_>,
    ) -> Result<Pruning, ArchiveError> {
        let mut pruning = Pruning {
            archive: self.archive.name().to_owned(),
            namespace: self.archive.namespace.clone(),
            batches: 0,
            documents: 0,
            bytes: 0,
            kept: Vec::new(),
            old_versions: Vec::new(),
            expired: Vec::new(),
            unapproved: 0,
            unread: Vec::new(),
            doubtful: 0,
            is_whole: false,
        };
        readings.begin_plan();
        let cutoff = self.rules.shortest().map_or(Moment::MIN, |shortest| self.now - shortest);
        let holds = digest(self.holds);
        for partition in partitions_before(self.archive, cutoff).await? {
            let listing = self.archive.listing(partition).await?;
            let mut candidates: Vec<BatchName> =
                listing.batches.iter().filter(|name| name.range.to <= cutoff).copied().collect();
            candidates.sort_by_key(|name| name.id);
            let mut going = HashSet::new();
            for name in candidates {
                if !spend(&mut effort.names) || effort.slice == Some(pruning.expired.len()) {
                    return Ok(pruning);
                }
                tick();
                let may_replace = |older: &BatchName| older.id < name.id && !going.contains(&older.id);
                match self.fate(&name, &listing, &holds, readings, &mut effort).await? {
                    BatchVerdict::Young => {}
                    BatchVerdict::Doubtful | BatchVerdict::Unread { .. } if effort.slice.is_some() => {
                        return Ok(pruning);
                    }
                    BatchVerdict::Doubtful => pruning.doubtful += 1,
                    BatchVerdict::Unread { since } => pruning.unread.push((name, since)),
                    BatchVerdict::Unapproved => pruning.unapproved += 1,
                    BatchVerdict::Stays(reading, why) => pruning.kept.push(Kept { path: reading.path, why }),
                    BatchVerdict::Goes { reading, .. } if listing.overlapping(name.range).iter().any(may_replace) => {
                        pruning.kept.push(Kept { path: reading.path, why: Cause::Replaces })
                    }
                    BatchVerdict::Goes { reading, since } => {
                        pruning.add(&name, listing.revisions_of(&name), reading, since);
                        going.insert(name.id);
                        continue;
                    }
                }
                readings.note_staying(self.archive, &name);
            }
        }
        Ok(Pruning { is_whole: true, ..pruning })
    }

    /// Reads no more of the batch than it takes. `holds` is the digest of the holds.
    async fn fate(
        &self,
        name: &BatchName,
        listing: &Listing,
        holds: &str,
        readings: &mut Readings,
        effort: &mut ReadBudget,
    ) -> Result<BatchVerdict, ArchiveError> {
        let mut known = readings.get(self.archive, name, self.now);
        if known.is_none() && !self.approval.is_some_and(PruneCheck::is_uniform) {
            if !spend(&mut effort.manifests) {
                return Ok(BatchVerdict::Doubtful);
            }
            known = Some(readings.read_manifest(self.archive, name, self.now).await?);
        }
        let writer = known.as_ref().and_then(|reading| reading.writer.as_deref());
        let Some(rule) = self.rules.rule(writer).filter(|rule| name.range.to <= self.now - rule.retain()) else {
            return Ok(BatchVerdict::Young);
        };
        if self.approval.is_some_and(|approval| approval.change(writer).is_some()) {
            return Ok(BatchVerdict::Unapproved);
        }
        let since = name.range.to + rule.retain();
        let reading = match known.filter(|known| known.contents.as_ref().is_some_and(|read| read.holds == holds)) {
            Some(reading) => reading,
            None if spend(&mut effort.data_files) => {
                readings.read_contents(self.archive, name, &listing.revisions_of(name), self.holds, self.now).await?
            }
            None => return Ok(BatchVerdict::Unread { since }),
        };
        Ok(match reading.contents.as_ref().and_then(|contents| self.objection(name.range, contents, rule)) {
            Some(cause) => BatchVerdict::Stays(reading, cause),
            None => BatchVerdict::Goes { reading, since },
        })
    }

    /// `range` spans the batch's earliest dates.
    fn objection(&self, range: TimeRange, contents: &BatchContents, rule: &PruneRule) -> Option<Cause> {
        let end = TimeRange::spanning(contents.latest).map_or(range.to, |end| range.to.max(end.to));
        let span = TimeRange { to: end, ..range };
        match (&contents.held_by, contents.latest) {
            (Some(hold), _) => Some(Cause::Held(hold.clone())),
            (_, Some(latest)) if latest >= self.now - rule.retain() => Some(Cause::LaterDate),
            (_, None) if self.damaged == Damaged::Stay => Some(Cause::Damaged),
            _ => rule.placeholders().ranges().iter().any(|one| one.overlaps(span)).then_some(Cause::Placeholders),
        }
    }
}

impl Pruning {
    fn add(&mut self, name: &BatchName, revisions: Vec<BatchName>, reading: BatchReading, since: Moment) {
        let BatchReading { documents, bytes, exported_at, .. } = reading;
        self.batches += 1;
        self.documents += documents;
        self.bytes += bytes;
        let removed = Removed::whole(name, documents, exported_at);
        self.expired.push(Expired { revisions, removed, reading, since });
    }
}
