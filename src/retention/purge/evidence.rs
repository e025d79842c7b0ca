//! The report for an auditor: what the archive's manifests and the control database each say about a period.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use itertools::Itertools;
use serde::Serialize;

use super::{archive_lock::removed_in, erase::INTERRUPTED, former_archives::identities, prune::is_covered};
use crate::{
    archive::{ArchiveError, CollectionArchive, InventoryEntry, RemovalKind, RemovalReceipt},
    model::{Moment, Namespace, TimeRange},
    mongo::{
        Mongo,
        control::{Control, Gap, Signature, SubjectReceipt, TrailEvent},
    },
    policy::{Config, Policy, PruneCheck, assign},
    retention::{
        base::WorkError,
        holds::{ControlState, HoldView},
    },
};

const UNDONE: &str = "copies that it removed are back in the archive; run that erase again";
const PRUNED_AND_BACK: &str =
    "batches that it removed are back in the archive; the next prune removes those that have expired";
const MOST_HELD_COUNTED: u64 = 10_000_000;

#[derive(Serialize)]
pub struct EvidenceReport {
    pub generated_at: Moment,
    pub collections: Vec<Account>,
    /// In force now.
    pub holds: Vec<HoldView>,
    /// Holds, approvals, pauses, brakes, prunes and erasures in the period.
    pub events: Vec<TrailEvent>,
    pub gaps: Vec<Gap>,
    pub removals: Vec<RemovalEntry>,
    /// Those made in the period, and earlier ones that are unfinished.
    pub subject_requests: Vec<SubjectReceipt>,
    /// The policies whose `archive_retain` waits for no approval.
    #[serde(skip)]
    pub pruning: BTreeSet<String>,
}

/// `archived = in_archive + pruned + erased + written_off`, for the copies written in the period.
#[derive(Default, Serialize)]
pub struct Counts {
    pub archived: u64,
    pub in_archive: u64,
    pub pruned: u64,
    pub erased: u64,
    pub written_off: u64,
    pub deleted: u64,
    pub deleted_without_copy: u64,
    /// Deletes that were left out because the document had changed.
    pub skipped: u64,
    /// Deletes that were sent without a transaction, and whose reply was never recorded.
    pub unconfirmed: u64,
    /// Live documents under a hold now.
    pub held: u64,
    /// Into this collection itself.
    pub restored: u64,
    /// Since the beginning, up to the end of the period.
    pub restored_ever: u64,
    pub archived_ever: u64,
    pub deleted_with_copy_ever: u64,
    /// Copies that the trail shows as removed, and whose receipts were lost with batches that have been written off.
    pub removed_by_lost_receipts: u64,
}

impl Counts {
    /// The deleted documents of whose copies there is no record.
    fn unaccounted(&self) -> u64 {
        self.deleted_with_copy_ever
            .saturating_sub(self.archived_ever + self.restored_ever + self.removed_by_lost_receipts)
    }
}

#[derive(Serialize)]
pub struct Account {
    pub namespace: Namespace,
    /// What was archived and deleted under these has an account of its own.
    pub former_names: BTreeSet<Namespace>,
    #[serde(flatten)]
    pub counts: Counts,
    /// No batch is missing, every manifest could be read and has its data file, and they list at least as many copies as the receipts list deletions.
    pub reconciles: bool,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct RemovalEntry {
    pub kind: RemovalKind,
    pub namespace: Namespace,
    pub at: Moment,
    pub by: String,
    pub reason: String,
    pub documents: u64,
    pub finished: bool,
    /// Where its receipt has it.
    pub finished_at: Option<Moment>,
    /// Why it is not finished.
    pub remains: Vec<String>,
}

pub async fn evidence(
    mongo: &Mongo,
    config: &Config,
    archives: &[CollectionArchive],
    only: Option<&Namespace>,
    period: TimeRange,
) -> Result<EvidenceReport, WorkError> {
    let control = mongo.control(&config.daemon.control_database);
    let state = ControlState::read(mongo, &control, config).await?;
    let (mut holds, mut gaps) = (state.holds().to_vec(), state.gaps.clone());
    let is_wanted = |namespace: &Namespace| only.is_none_or(|only| only == namespace);
    holds.retain(|hold| only.is_none_or(|only| hold.concerns(only)));
    gaps.retain(|gap| is_wanted(&gap.namespace) && (period.contains(gap.noticed_at) || period.overlaps(gap.range)));
    let trail = control.trail().await?;
    let mut events = trail.clone();
    events.retain(|event| event.namespace.as_ref().is_none_or(is_wanted) && period.contains(event.signature.at));
    let mut accounts: BTreeMap<Namespace, (Counts, Vec<String>)> = BTreeMap::new();
    // Receipts first: a copy is archived before it is deleted, so a running daemon cannot make the sums disagree.
    for sum in control.receipt_sums(period).await?.into_iter().filter(|sum| is_wanted(&sum.namespace)) {
        let (counts, _) = accounts.entry(sum.namespace).or_default();
        counts.deleted += sum.deleted;
        counts.deleted_without_copy += sum.without_copy;
        counts.skipped += sum.skipped;
        counts.unconfirmed += sum.unconfirmed;
    }
    let ever = control.receipt_sums(TimeRange::before(period.to)).await?;
    for sum in ever.into_iter().filter(|sum| is_wanted(&sum.namespace)) {
        accounts.entry(sum.namespace).or_default().0.deleted_with_copy_ever += sum.deleted - sum.without_copy;
    }
    for one in control.returns().await?.into_iter().filter(|one| is_wanted(&one.namespace) && one.at < period.to) {
        let ((counts, _), documents) =
            (accounts.entry(one.namespace).or_default(), one.documents.max(0).unsigned_abs());
        counts.restored += if period.contains(one.at) { documents } else { 0 };
        counts.restored_ever += documents;
    }
    let mut removals = Vec::new();
    for archive in without_copies(config, archives).await? {
        let account = accounts.entry(archive.namespace.clone()).or_default();
        removals.extend(count_archive(archive, period, &trail, account).await?);
    }
    // Under TTL there are no receipts to miss an archive that has lost its index too.
    for progress in control.all_progress().await? {
        let exports = |policy: &Arc<Policy>| policy.name == progress.policy && policy.store().is_some();
        if progress.archived.is_some()
            && is_wanted(&progress.namespace)
            && assign(config, &progress.namespace).policies.iter().any(exports)
            && !has_any_trace(archives, &progress.namespace).await?
        {
            let problem =
                format!("the policy {:?} has exported from it, but no archive has its folder", progress.policy);
            accounts.entry(progress.namespace).or_default().1.push(problem);
        }
    }
    let mut held_by: BTreeMap<&Namespace, Vec<bson::Document>> = BTreeMap::new();
    for hold in &holds {
        let held = state.followed.iter().flat_map(|followed| followed.held_by(hold));
        for collection in held.filter(|one| is_wanted(&one.namespace)) {
            accounts.entry(collection.namespace.clone()).or_default();
            held_by.entry(&collection.namespace).or_default().push(hold.filter()?.query().clone());
        }
    }
    let (mut collections, lineages) = (Vec::new(), control.lineages().await?);
    for (namespace, (mut counts, mut problems)) in accounts {
        if let Some(held) = held_by.get(&namespace) {
            counts.held = mongo.count_matches(&namespace, bson::doc! { "$or": held }, MOST_HELD_COUNTED).await?;
        }
        let own: Vec<_> = archives.iter().filter(|archive| archive.namespace == namespace).collect();
        removals.extend(count_written_off(&control, &trail, &namespace, &own, period, &mut counts).await?);
        if counts.unaccounted() > 0 {
            let hint = match assign(config, &namespace).policies.is_empty() {
                true => "its archive may not be in this policy file",
                false => "is a batch or a whole archive missing, or were documents restored into it and deleted again?",
            };
            problems.push(format!("more documents were deleted than the manifests account for; {hint}"));
        }
        let lineages = lineages.iter().filter(|lineage| lineage.current.namespace == namespace);
        let mut former_names: BTreeSet<Namespace> = lineages.flat_map(|lineage| lineage.former_names()).collect();
        for archive in own {
            former_names.extend(archive.former_names().await?);
        }
        collections.push(Account { namespace, former_names, counts, reconciles: problems.is_empty(), problems });
    }
    let approvals = control.approved_prunings().await?;
    let is_pruning = |policy: &&Arc<Policy>| {
        let Some(location) = policy.store().map(|archive| archive.location.to_string()) else { return false };
        let named = policy.collections.iter().filter_map(|pattern| pattern.literal());
        let others =
            collections.iter().map(|account| &account.namespace).chain(approvals.iter().map(|one| &one.namespace));
        let names: BTreeSet<Namespace> =
            named.chain(others.cloned()).filter(|name| is_wanted(name) && policy.covers(name)).collect();
        let mut changes = names.iter().flat_map(|name| PruneCheck::new(config, name, &location, &approvals).changes());
        !names.is_empty() && changes.all(|(waiting, _)| waiting != policy.name)
    };
    let pruning = config.policies.iter().filter(is_pruning).map(|policy| policy.name.clone()).collect();
    let (generated_at, holds) = (mongo.server().await?.now, holds.iter().map(HoldView::from).collect());
    let mut subject_requests = control.subject_receipts().await?;
    subject_requests.retain_mut(|one| {
        one.digest = None;
        (period.contains(one.signature.at) || one.finished_at.is_none() && one.signature.at < period.to)
            && (only.is_none() || one.collections.iter().any(|count| is_wanted(&count.collection)))
    });
    Ok(EvidenceReport { generated_at, collections, holds, events, gaps, removals, subject_requests, pruning })
}

/// Of a folder and its copies, only the one that was last written to, so that nothing is counted twice.
async fn without_copies<'a>(
    config: &Config,
    archives: &'a [CollectionArchive],
) -> Result<Vec<&'a CollectionArchive>, ArchiveError> {
    let mut chosen: Vec<(Option<String>, _, &CollectionArchive)> = Vec::new();
    for archive in archives {
        let is_alone = archives.iter().filter(|other| other.namespace == archive.namespace).count() == 1;
        let identity = if is_alone { None } else { identities([archive]).await.pop() };
        let head = if identity.is_some() { archive.sound_head().await? } else { None };
        let rank = (head, is_covered(config, archive));
        match chosen.iter_mut().find(|(other, ..)| identity.is_some() && *other == identity) {
            Some(twin) if twin.1 < rank => *twin = (identity, rank, archive),
            Some(_) => {}
            None => chosen.push((identity, rank, archive)),
        }
    }
    Ok(chosen.into_iter().map(|(.., archive)| archive).collect())
}

/// An archive that was written off whole has left no manifests, so the receipts of its deleted documents stand for them.
async fn count_written_off(
    control: &Control,
    trail: &[TrailEvent],
    namespace: &Namespace,
    archives: &[&CollectionArchive],
    period: TimeRange,
    counts: &mut Counts,
) -> Result<Vec<RemovalEntry>, WorkError> {
    let own = trail.iter().rev().filter(|event| event.namespace.as_ref() == Some(namespace));
    let events: Vec<_> = own
        .filter_map(|event| Some((event.written_off.as_ref()?, &event.signature)))
        .unique_by(|(gone, _)| &gone.url)
        .collect();
    let mut removals = Vec::new();
    for (gone, Signature { at, by, reason }) in events {
        // If a copy of it is left, that has to account for them.
        if identities(archives.iter().copied()).await.contains(&gone.archive_id) {
            continue;
        }
        let mut copies = [0, 0];
        for (copies, from) in copies.iter_mut().zip([Moment::MIN, period.from]) {
            let mut sums = control.receipt_sums(TimeRange { from, to: period.to.min(*at) }).await?;
            // A receipt of format version 1 does not say where its archive was.
            sums.retain(|sum| {
                sum.namespace == *namespace && sum.archive_url.as_ref().is_none_or(|url| *url == gone.url)
            });
            *copies = sums.iter().map(|sum| sum.deleted - sum.without_copy).sum::<u64>().min(counts.unaccounted());
        }
        let [documents, in_period] = copies;
        counts.archived_ever += documents;
        (counts.archived, counts.written_off) = (counts.archived + in_period, counts.written_off + in_period);
        removals.extend(period.contains(*at).then(|| RemovalEntry {
            kind: RemovalKind::WriteOff,
            namespace: namespace.clone(),
            at: *at,
            by: by.clone(),
            reason: reason.clone(),
            documents,
            finished: true,
            finished_at: None,
            remains: Vec::new(),
        }));
    }
    Ok(removals)
}

/// Whether the server knows of a collection that has no archive. A pattern covers misspelt names too.
pub async fn is_on_record(mongo: &Mongo, config: &Config, name: &Namespace) -> Result<bool, WorkError> {
    let control = mongo.control(&config.daemon.control_database);
    let holds = control.holds().await?;
    let is_covered = !assign(config, name).policies.is_empty() || holds.iter().any(|hold| hold.concerns(name));
    Ok(is_covered && mongo.describe(name).await?.is_some()
        || holds.iter().flat_map(|hold| &hold.followed).any(|held| held.namespace == *name)
        || control.trail().await?.iter().any(|event| event.namespace.as_ref() == Some(name))
        || control.receipt_sums(TimeRange::ALL).await?.iter().any(|sum| sum.namespace == *name))
}

async fn has_any_trace(archives: &[CollectionArchive], namespace: &Namespace) -> Result<bool, WorkError> {
    for archive in archives.iter().filter(|archive| archive.namespace == *namespace) {
        if archive.has_any_trace().await? {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn count_archive(
    archive: &CollectionArchive,
    period: TimeRange,
    trail: &[TrailEvent],
    (counts, problems): &mut (Counts, Vec<String>),
) -> Result<Vec<RemovalEntry>, WorkError> {
    let mut add = |exported_at: Moment, documents: u64, fate: Option<RemovalKind>| {
        counts.archived_ever += if exported_at < period.to { documents } else { 0 };
        if period.contains(exported_at) {
            counts.archived += documents;
            *match fate {
                None => &mut counts.in_archive,
                Some(RemovalKind::Prune) => &mut counts.pruned,
                Some(RemovalKind::Erase) => &mut counts.erased,
                Some(RemovalKind::WriteOff) => &mut counts.written_off,
            } += documents;
        }
    };
    let mut names = Vec::new();
    let tally = |InventoryEntry { name, manifest, problem, .. }| {
        names.extend(name);
        match (problem, manifest) {
            (None, Some(manifest)) => add(manifest.origin.exported_at, manifest.count, None),
            (problem, _) => problems.extend(problem.map(|problem| problem.to_string())),
        }
    };
    archive.inventory(TimeRange::ALL, tally).await?;
    let receipts = archive.receipts().await?.into_iter().collect::<Result<Vec<_>, _>>().map_err(ArchiveError::from)?;
    let (mut erasures, mut undone) = (archive.erasures().await?, BTreeSet::new());
    // A backup of the whole archive takes the receipts back too.
    let with_receipt: HashSet<Moment> = receipts.iter().map(|receipt| receipt.at).collect();
    let own = trail.iter().filter(|event| event.namespace.as_ref() == Some(&archive.namespace));
    // Receipts lie in the collection's folder, and go with it. Only a write-off accepts such a loss.
    let accepted_at = receipts.iter().filter(|one| one.kind == RemovalKind::WriteOff).map(|one| one.at).max();
    for event in own.filter(|event| !with_receipt.contains(&event.signature.at)) {
        erasures.add(event.signature.at, event.erased.clone());
        if Some(event.signature.at) < accepted_at {
            counts.removed_by_lost_receipts += removed_in(event, archive).unwrap_or(0);
        }
    }
    for one in archive.undone(&erasures, TimeRange::ALL).await? {
        problems.push(one.damage.to_string());
        undone.extend(one.erasures);
    }
    // A receipt is written before its removal, and a backup can take a batch back to an earlier revision. So it counts
    // only if the batch's next receipt, or else the batch itself, has a later revision.
    let present: HashSet<_> = names.iter().map(|name| (name.id, name.revision)).collect();
    let (mut next, mut effective) = (present.iter().copied().collect::<HashMap<_, _>>(), HashSet::new());
    for (index, receipt) in receipts.iter().enumerate().rev() {
        for removed in &receipt.batches {
            if next.get(&removed.batch).is_none_or(|next| *next > removed.revision) {
                next.insert(removed.batch, removed.revision);
                effective.insert((index, removed.batch));
            }
        }
    }

    let mut removals = Vec::new();
    for (index, receipt) in receipts.into_iter().enumerate() {
        let mut documents = 0;
        for removed in receipt.batches.iter().filter(|removed| effective.contains(&(index, removed.batch))) {
            add(removed.exported_at.unwrap_or(Moment::MIN), removed.documents, Some(receipt.kind));
            documents += removed.documents;
        }
        let is_there = receipt.batches.iter().any(|removed| present.contains(&(removed.batch, removed.revision)));
        let remains = match (&receipt.unfinished, receipt.kind, receipt.finished_at) {
            (Some(unfinished), ..) => unfinished.remains.clone(),
            // It removes nothing, and a batch that turns up again is welcome.
            (_, RemovalKind::WriteOff, _) => Vec::new(),
            (_, _, None) => Vec::from_iter(is_there.then(|| INTERRUPTED.into())),
            (_, RemovalKind::Prune, _) => Vec::from_iter(is_there.then(|| PRUNED_AND_BACK.into())),
            (_, RemovalKind::Erase, _) => Vec::from_iter(undone.contains(&receipt.at).then(|| UNDONE.into())),
        };
        // What was begun before the period and is still open belongs in its report.
        if period.contains(receipt.at) || !remains.is_empty() && receipt.at < period.to {
            let RemovalReceipt { kind, namespace, at, by, reason, finished_at, .. } = receipt;
            let finished = remains.is_empty();
            removals.push(RemovalEntry { kind, namespace, at, by, reason, documents, finished, finished_at, remains });
        }
    }
    Ok(removals)
}
