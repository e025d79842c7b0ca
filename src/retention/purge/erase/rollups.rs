//! The part of an erase that concerns rollups. A group goes if it stands for the subject alone. One that others
//! share stays, and is reported if it may still name the subject.

use std::collections::{BTreeSet, HashMap};

use bson::{Bson, Document, RawDocument};
use itertools::Itertools;
use serde::Serialize;

use super::EraseRequest;
use crate::{
    archive::{
        ArchiveError, ArchiveSet, CollectionArchive, ErasureSource, Found, HoldMatcher, Search, SearchDepth, Selection,
    },
    model::{Matcher, Namespace, TimeRange},
    mongo::{
        Mongo, MongoError,
        catalog::Kind,
        write::{RollupGroup, RollupRows},
    },
    policy::{Config, GroupKey, GroupTest, GroupVerdict, Rollup},
    retention::{base::WorkError, holds::keep_in, purge::archive_lock::ArchiveLock},
};

/// Its counts are of rows and parts together.
#[derive(Default, Serialize)]
pub struct ErasedRollup {
    pub collection: Namespace,
    pub erased: u64,
    pub held: u64,
    pub holds: BTreeSet<String>,
    /// They may name the data subject, but may also count the measurements of others.
    pub undecided: u64,
    /// For mongosh. It removes the undecided ones.
    pub command: Option<String>,
    /// This user may not read it, so nothing is known of what it holds.
    pub unreadable: bool,
}

pub struct RollupErasure<'a> {
    pub report: ErasedRollup,
    rows: RollupRows<'a>,
    going: Vec<Bson>,
}

/// What the archive has of one group.
#[derive(Default)]
struct ArchivedMeasurements {
    of_subject: u64,
    of_others: u64,
    holds: BTreeSet<String>,
}

struct GroupEvidence {
    groups: HashMap<GroupKey, ArchivedMeasurements>,
    is_collated: bool,
}

impl ArchivedMeasurements {
    fn is_subject_alone(&self) -> bool {
        self.of_subject > 0 && self.of_others == 0
    }

    /// A rollup outlives the archive, so it can count measurements of which nothing else is known.
    fn accounts_for(&self, group: &RollupGroup) -> bool {
        group.measurements <= self.of_subject + self.of_others
    }
}

/// The rollups that hold something of `source`, each with its groups, or with `None` if this user may not read it.
pub async fn rollups_of<'a>(
    mongo: &'a Mongo,
    config: &Config,
    source: &'a Namespace,
) -> Result<Vec<(RollupRows<'a>, Option<Vec<RollupGroup>>)>, MongoError> {
    let policies = config.policies.iter().filter(|policy| policy.covers(source));
    let configured = policies.flat_map(|policy| &policy.rollups).map(|rollup| rollup.into.clone());
    let mut targets: BTreeSet<Namespace> = configured.collect();
    let recorded = mongo.control(&config.daemon.control_database).rollups(source).await?;
    targets.extend(recorded.into_iter().map(|one| one.into));
    let may_be_series = match mongo.describe(source).await {
        Err(error) if error.is_forbidden() => true,
        described => described?.is_none_or(|found| found.kind == Kind::TimeSeries),
    };
    if may_be_series {
        targets.extend(mongo.visible_rollups().await?);
    }
    let mut found = Vec::new();
    for into in targets {
        let rows = RollupRows { mongo, source, into };
        match rows.groups().await {
            Err(error) if error.is_forbidden() => found.push((rows, None)),
            groups => found.extend(Some(groups?).filter(|all| !all.is_empty()).map(|all| (rows, Some(all)))),
        }
    }
    Ok(found)
}

impl<'a> RollupErasure<'a> {
    /// For each rollup that has something of the subject. It only reads, and needs `folders` as they were before the
    /// erase.
    pub async fn plan(request: &EraseRequest<'a>, folders: &[ErasureSource<'a>]) -> Result<Vec<Self>, WorkError> {
        let EraseRequest { mongo, config, collection, subject, .. } = *request;
        let archives: Vec<(&CollectionArchive, &[HoldMatcher])> =
            folders.iter().filter_map(|one| Some((one.archive, one.holds.as_deref()?))).collect();
        let mut found = Vec::new();
        let sources: BTreeSet<_> = archives.iter().map(|(archive, _)| &archive.namespace).chain([collection]).collect();
        for source in sources {
            found.extend(rollups_of(mongo, config, source).await?);
        }
        if found.is_empty() {
            return Ok(Vec::new());
        }
        // A policy can have a rollup and no archive.
        let in_force = mongo.control(&config.daemon.control_database).holds().await?;
        let on_name = in_force.iter().filter(|hold| hold.applies_to(collection, None));
        let on_name = on_name.filter_map(|hold| keep_in(hold, collection, None).transpose());
        let on_name: Vec<HoldMatcher> = on_name.collect::<Result<_, _>>()?;
        let test = GroupTest::new(subject.filter.query());
        let groups = found.iter().flat_map(|(_, groups)| groups.iter().flatten());
        let candidates = groups.filter(|one| test.judge(&one.by) != GroupVerdict::None);
        let evidence = GroupEvidence::gather(&archives, subject, candidates.collect()).await?;
        let holds = archives.iter().flat_map(|(_, holds)| *holds).chain(&on_name);
        let holds: Vec<_> = holds.map(|hold| (&hold.name, GroupTest::new(hold.matcher.filter.query()))).collect();
        let mut plans = Vec::new();
        for (rows, groups) in found {
            let Some(groups) = groups else {
                let report = ErasedRollup { collection: rows.into.clone(), unreadable: true, ..Default::default() };
                plans.push(Self { report, rows, going: Vec::new() });
                continue;
            };
            let plan = Self::decide(rows, groups, &test, &holds, &evidence).await?;
            let ErasedRollup { erased, held, undecided, .. } = plan.report;
            plans.extend((erased + held + undecided > 0).then_some(plan));
        }
        Ok(plans)
    }

    async fn decide(
        rows: RollupRows<'a>,
        groups: Vec<RollupGroup>,
        subject: &GroupTest,
        holds: &[(&String, GroupTest)],
        evidence: &GroupEvidence,
    ) -> Result<Self, MongoError> {
        let mut report = ErasedRollup { collection: rows.into.clone(), ..Default::default() };
        let (mut going, mut undecided, mut held, mut listed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut other_holds = BTreeSet::new();
        for group in groups {
            let archived = GroupKey::of(&group.by).and_then(|key| evidence.groups.get(&key));
            let complete = archived.filter(|archived| archived.accounts_for(&group));
            let keeps = |(name, hold): &&(&String, GroupTest)| match (hold.judge(&group.by), complete) {
                (GroupVerdict::All, _) => true,
                (_, Some(archived)) => archived.holds.contains(*name),
                (verdict, None) => verdict == GroupVerdict::Unknown || evidence.is_collated,
            };
            let keeping: Vec<String> = holds.iter().filter(keeps).map(|(name, _)| (*name).clone()).collect();
            let (verdict, by) = (subject.judge(&group.by), Bson::from(&group.by));
            let is_open = verdict == GroupVerdict::Unknown;
            let is_certain =
                verdict == GroupVerdict::All || is_open && complete.is_some_and(ArchivedMeasurements::is_subject_alone);
            // With nothing of a group in the archive, there is no telling whose it is.
            let may_be_own = archived.is_some_and(|archived| archived.of_others == 0);
            let is_suspect = is_open && (may_be_own || subject.is_named_in(&group.by));
            held.extend((!keeping.is_empty()).then(|| by.clone()));
            if !is_certain && !is_suspect {
                other_holds.extend(keeping);
                continue;
            }
            listed.push(by.clone());
            if !keeping.is_empty() {
                report.held += group.documents;
                report.holds.extend(keeping);
            } else if is_certain {
                report.erased += group.documents;
                going.push(by);
            } else {
                report.undecided += group.documents;
                undecided.push(by);
            }
        }
        let (in_values, mut is_in_values) = (subject.in_values(), false);
        for (by, documents) in rows.matching(&in_values).await?.into_iter().filter(|(by, _)| !listed.contains(by)) {
            if held.contains(&by) {
                report.held += documents;
                report.holds.append(&mut other_holds);
            } else {
                report.undecided += documents;
                is_in_values = true;
            }
        }
        let (queries, spared) = if is_in_values { (&in_values[..], &held[..]) } else { Default::default() };
        report.command = (report.undecided > 0).then(|| rows.removal_command(&undecided, queries, spared));
        Ok(Self { report, rows, going })
    }

    pub async fn carry_out(self, lock: &ArchiveLock<'_>) -> Result<ErasedRollup, WorkError> {
        if self.going.is_empty() {
            return Ok(self.report);
        }
        let detail = format!("{} documents in the rollup {}", self.report.erased, self.report.collection.escaped());
        lock.operator.control.record("erase", Some(self.rows.source), detail, &lock.operator.signature).await?;
        let mut removed = Ok(());
        let removal = async {
            removed = self.rows.remove(&self.going).await;
            Ok(())
        };
        lock.fenced(removal).await?;
        Ok(removed.map(|()| self.report)?)
    }
}

impl ErasedRollup {
    /// What of the subject stays in it, or may.
    pub fn remains(&self) -> Option<String> {
        let rollup = self.collection.escaped();
        if self.unreadable {
            return Some(format!("the rollup {rollup} could not be read"));
        }
        let documents = self.held + self.undecided;
        (documents > 0).then(|| format!("{documents} documents stay in the rollup {rollup}"))
    }

    pub fn describe(&self, verb: &str) -> String {
        let (rollup, parts) = (self.collection.escaped(), Rollup::parts_of(&self.collection).escaped());
        if self.unreadable {
            let fix = format!("Grant it `find` and `remove` there and on {parts}, then run this erase again");
            return format!("Not erased: this user may not read the rollup {rollup}. {fix}.");
        }
        let mut text = format!("{verb} {} documents from the rollup {rollup} and its parts.", self.erased);
        if self.held > 0 {
            let holds = self.holds.iter().map(|name| format!("{name:?}")).join(", ");
            text += &format!(" {} stay, in conflict with the hold {holds}.", self.held);
        }
        if let Some(command) = &self.command {
            text += &format!(
                " {} stay that may name the data subject, but may also count others. Check their `by`. To remove them all, run this in mongosh:\n  {command}",
                self.undecided
            );
        }
        text
    }
}

impl GroupEvidence {
    async fn gather(
        archives: &[(&CollectionArchive, &[HoldMatcher])],
        subject: &Matcher,
        groups: Vec<&RollupGroup>,
    ) -> Result<Self, ArchiveError> {
        let shapes: BTreeSet<Vec<String>> = groups.iter().map(|group| group.by.keys().cloned().collect()).collect();
        let keys = groups.iter().filter_map(|group| GroupKey::of(&group.by));
        let mut evidence =
            Self { groups: keys.map(|key| (key, ArchivedMeasurements::default())).collect(), is_collated: false };
        let everything =
            Selection { range: TimeRange::ALL, filter: None, all_versions: false, latest_export_first: false };
        for (archive, holds) in archives.iter().filter(|_| !groups.is_empty()) {
            let alone = ArchiveSet::of(std::slice::from_ref(archive));
            let mut search = Search::start(alone, everything.clone(), SearchDepth::Whole).await?;
            while let Some(found) = search.next().await? {
                // The erase of the archive reports a damaged batch.
                let Found::Documents { manifest, documents, .. } = found else { continue };
                let limits = manifest.origin.limits();
                evidence.is_collated |= limits.is_collated;
                for measurement in documents.iter().filter_map(|bytes| RawDocument::from_bytes(bytes).ok()) {
                    let Ok(fields) = Document::try_from(measurement) else { continue };
                    for key in shapes.iter().filter_map(|columns| GroupKey::of_measurement(&fields, columns)) {
                        let Some(archived) = evidence.groups.get_mut(&key) else { continue };
                        let is_subject = subject.surely_matches(measurement, &limits);
                        *if is_subject { &mut archived.of_subject } else { &mut archived.of_others } += 1;
                        let keeping = holds.iter().filter(|hold| hold.may_match(&manifest, measurement));
                        archived.holds.extend(keeping.map(|hold| hold.name.clone()));
                    }
                }
            }
        }
        Ok(evidence)
    }
}
