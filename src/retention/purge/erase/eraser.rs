//! One collection's part of an erase, under every name that it has had.

use std::collections::BTreeSet;

use bson::{Document, doc};
use itertools::Itertools;

use super::{
    EraseOutcome, EraseRequest, QueryTrust,
    folders::{Folder, Folders},
    outcome::{Left, left_in},
    rollups::rollups_of,
};
use crate::{
    archive::{
        ArchiveError, CollectionArchive, Digest, Erasure, ErasureSource, RemovalKind, RemovalReceipt, Removed, Rewrite,
        Store, Unfinished, VersioningProbe,
    },
    model::{Matcher, Moment, Namespace, TimeRange, all_of, shell},
    mongo::{catalog::Kind, control::Control},
    policy::assign,
    retention::{
        base::{Mistake, Refusal, WorkError},
        holds::{self, HoldCopies},
        mistakes,
        purge::{
            archive_lock::{ArchiveLock, BATCHES_PER_RECEIPT},
            folder_holds::{holds_among, require_own},
            former_archives::{identities, if_destroyed, is_unlisted, recorded_in},
        },
    },
};

const MOST_LIVE_COUNTED: u64 = 10_000;
const RUNS_PER_RECEIPT: usize = 100_000;
pub const INTERRUPTED: &str = "it was interrupted, or is still running";

/// An outcome that has only the counts of the matches in MongoDB.
async fn count_live(request: &EraseRequest<'_>, names: &BTreeSet<Namespace>) -> Result<EraseOutcome, WorkError> {
    let EraseRequest { mongo, config, subject, .. } = *request;
    let (query, mut live, mut in_all) = (subject.filter.query(), 0, Some(0));
    for name in names {
        let policies = assign(config, name).policies;
        let mut exported: Vec<Document> =
            policies.iter().filter(|policy| policy.store().is_some()).map(|policy| policy.query()).collect();
        // A bucket is exported whole, with the measurements that are outside the filter.
        if !exported.is_empty() && mongo.describe(name).await?.is_some_and(|found| found.kind == Kind::TimeSeries) {
            exported = vec![Document::new()];
        }
        for filter in exported {
            live += mongo.count_matches(name, all_of([filter, query.clone()]), MOST_LIVE_COUNTED).await?;
        }
        // No erasure depends on this one, so none fails for it.
        let count = mongo.count_within(name, query, MOST_LIVE_COUNTED, config.audit.query_timeout).await;
        in_all = in_all.zip(count.ok().flatten()).map(|(before, here)| MOST_LIVE_COUNTED.min(before + here));
    }
    Ok(EraseOutcome { live, live_in_collection: in_all, ..EraseOutcome::default() })
}

/// What a bucket keeps of a folder that is not erased from.
async fn hidden_in(archive: &CollectionArchive, probe: VersioningProbe) -> Result<Option<String>, WorkError> {
    let old = archive.old_versions(&[], Moment::MIN, probe).await?;
    Ok(old.may_hold_documents().then(|| "old versions in the bucket may hold copies".to_owned()))
}

/// Keeps each receipt, and its event, far below the size limit of a document.
fn by_receipt(rewrites: &[Rewrite]) -> Vec<&[Rewrite]> {
    let mut runs = 0;
    let parts = rewrites.chunk_by(|earlier, later| {
        runs += earlier.removed.positions.runs();
        let fits = earlier.source == later.source && runs + later.removed.positions.runs() <= RUNS_PER_RECEIPT;
        runs = if fits { runs } else { 0 };
        fits
    });
    parts.flat_map(|part| part.chunks(BATCHES_PER_RECEIPT)).collect()
}

/// `at` is the time of the receipt, which salts it.
fn filter_digest(subject: &Matcher, at: Moment) -> String {
    Digest::of(format!("{} {}", at.millis(), subject.filter.canonical()).as_bytes()).hex()
}

/// A request, with the archives open.
pub(super) struct Eraser<'a> {
    pub control: Control,
    pub request: EraseRequest<'a>,
    /// Takes the place of the subject in a collection of children, and matches nothing: they go by their parents.
    of_children: Option<Matcher>,
    pub stores: Vec<Store>,
    /// The archives that were not asked for and cannot be opened, each with the cause.
    unopened: Vec<(String, ArchiveError)>,
}

impl<'a> Eraser<'a> {
    pub async fn open(request: &EraseRequest<'a>) -> Result<Self, WorkError> {
        let (mut stores, mut unopened) = (Vec::new(), Vec::new());
        for settings in request.archives {
            stores.push(Store::open(settings).await?);
        }
        let chosen: Vec<&str> = request.archives.iter().map(|settings| settings.name.as_str()).collect();
        for (name, store) in Store::open_others(request.config, &chosen).await {
            match store {
                Ok(store) => stores.push(store),
                Err(error) => unopened.push((name, error)),
            }
        }
        let control = request.mongo.control(&request.config.daemon.control_database);
        Ok(Self { control, request: *request, of_children: None, stores, unopened })
    }

    pub fn for_children_in<'b>(&self, collection: &'b Namespace) -> Eraser<'b>
    where
        'a: 'b,
    {
        let (request, of_children) =
            (EraseRequest { collection, held_live: None, leads: &[], ..self.request }, Some(Matcher::nothing()));
        Eraser {
            control: self.control.clone(),
            request,
            of_children,
            stores: self.stores.clone(),
            unopened: Vec::new(),
        }
    }

    /// `None` if nothing was ever archived of the collection.
    pub async fn folders(&self) -> Result<Option<Folders>, WorkError> {
        let EraseRequest { mongo, config, collection, .. } = self.request;
        let found = Folders::find(&self.request, &self.control, &self.stores).await?;
        let is_archived =
            !found.certain.is_empty() || !found.doubtful.is_empty() || !self.unlisted(&found).await?.is_empty();
        let is_kept = is_archived || !rollups_of(mongo, config, collection).await?.is_empty();
        Ok(is_kept.then_some(found))
    }

    /// The archives that hold copies of the collection, and have left the policy file or lost its folder. Each
    /// comes with whether it is a mirror outside the policy file.
    async fn unlisted(&self, folders: &Folders) -> Result<Vec<(Left, bool)>, WorkError> {
        let (config, mut left) = (self.request.config, Vec::new());
        let reached = identities(folders.certain.iter().map(|folder| &folder.archive)).await;
        let absent = folders.absent.iter().map(|archive| archive.namespace.clone());
        for name in folders.names().into_iter().chain(absent).collect::<BTreeSet<_>>() {
            let own = folders.certain.iter().map(|one| &one.archive).filter(|archive| archive.namespace == name);
            // A copy that was made without MongoDB is on record in its original alone.
            let mut used = recorded_in(&own.cloned().collect_vec()).await.unwrap_or_default();
            used.retain(|used| reached.contains(&used.archive_id));
            used.extend(self.control.used_archives(Some(&name)).await?);
            for used in used.iter().dedup_by(|a, b| a.place == b.place) {
                let is_here = |archive: &CollectionArchive| {
                    let location = config.archives.get(archive.name()).map(|listed| listed.location.to_string());
                    archive.namespace == name && location.as_ref() == Some(&used.place.url)
                };
                let is_reached = reached.contains(&used.archive_id);
                let (cause, is_mirror) = if is_unlisted(config, used, is_reached) {
                    ("it holds copies, and is not in the policy file; add it under [archives]", is_reached)
                } else if folders.absent.iter().any(is_here) {
                    ("it held copies, and the collection's folder is gone from it; mount its disk", false)
                } else {
                    continue;
                };
                let problem = format!("{cause} and run this erase again. {}", if_destroyed(&used.place));
                left.push((Left { archive: used.place.url.clone(), collection: name.clone(), problem }, is_mirror));
            }
        }
        Ok(left)
    }

    fn is_chosen(&self, archive: &CollectionArchive) -> bool {
        self.request.archives.iter().any(|settings| settings.name == archive.name())
    }

    /// The folders to erase from come first, each with its holds. These have followed any rename that no daemon has seen.
    pub async fn sources<'f>(&self, folders: &'f Folders) -> Result<Vec<ErasureSource<'f>>, WorkError> {
        let mut listed = Vec::new();
        let (chosen, others): (Vec<_>, Vec<_>) = folders.certain.iter().partition(|one| self.is_chosen(&one.archive));
        for Folder { archive, is_left_behind, .. } in chosen {
            // `approve` adopts only the folder that is in use. The copies of the holds speak for the others.
            if !is_left_behind {
                require_own(&self.control, archive).await?;
            }
            listed.push((archive, HoldCopies::in_store(archive.store()).await?));
        }
        let holds = holds::as_followed(self.request.mongo, &self.control, self.request.config).await?;
        let mut sources = Vec::new();
        for (archive, copies) in listed {
            let mut holds =
                holds_among(&self.control, archive, Some(self.request.collection), &copies, holds.clone()).await?;
            holds.extend(self.request.held_live.cloned());
            sources.push(ErasureSource::new(archive, Some(holds)));
        }
        sources.extend(others.into_iter().map(|one| ErasureSource::new(&one.archive, None)));
        let is_partial = !self.unopened.is_empty() || !self.unlisted(folders).await?.is_empty();
        let is_partial_at = if is_partial { Some(self.request.mongo.server().await?.now) } else { None };
        for source in &mut sources {
            source.is_partial_at = is_partial_at;
            (source.is_of_children, source.leads) = (self.of_children.is_some(), self.request.leads.to_vec());
        }
        Ok(sources)
    }

    /// A query with a mistake would leave the subject's copies, or take those of others, and succeed.
    pub async fn refuse_mistakes(&self, folders: &Folders) -> Result<(), WorkError> {
        if self.request.trust != QueryTrust::Typed {
            return Ok(());
        }
        let archives = folders.certain.iter().map(|one| &one.archive).chain(&folders.doubtful).cloned().collect_vec();
        for mistake in mistakes::in_query(&archives, self.request.subject.filter.query(), TimeRange::ALL).await? {
            match &mistake {
                Mistake::Field { path, near: None } if self.is_outside_the_archive(path).await? => {}
                _ => return Err(mistake.into()),
            }
        }
        Ok(())
    }

    /// A new field is live long before it is archived, and a rollup can outlast the batches that had an old one.
    async fn is_outside_the_archive(&self, path: &str) -> Result<bool, WorkError> {
        let EraseRequest { mongo, config, collection, .. } = self.request;
        let (policies, limit) = (assign(config, collection).policies, config.audit.query_timeout);
        let mut grouped =
            policies.iter().flat_map(|policy| &policy.rollups).flat_map(|rollup| rollup.by.iter().flatten());
        Ok(grouped.any(|field| field == path)
            || mongo.count_within(collection, &doc! { path: { "$exists": true } }, 1, limit).await? == Some(1))
    }

    pub async fn plan(&self, sources: &[ErasureSource<'_>]) -> Result<Erasure, WorkError> {
        Ok(Erasure::plan(sources, self.of_children.as_ref().unwrap_or(self.request.subject), self.request.tick).await?)
    }

    /// All of the report but what becomes of the certain folders.
    pub async fn survey(&self, folders: &Folders, probe: VersioningProbe) -> Result<EraseOutcome, WorkError> {
        let names = folders.certain.iter().map(|folder| folder.archive.namespace.clone()).collect();
        let live =
            if self.of_children.is_none() { count_live(&self.request, &folders.live).await? } else { <_>::default() };
        let left = self.unlisted(folders).await?.into_iter().map(|(left, _)| left).collect();
        let mut erased = EraseOutcome { names, left, ..live };
        for (name, cause) in &self.unopened {
            let problem = format!("it cannot be searched: {cause}; then run this erase again without --archive");
            erased.left.push(Left { archive: name.clone(), collection: self.request.collection.clone(), problem });
        }
        for Folder { archive, .. } in &folders.certain {
            if self.is_chosen(archive) {
                erased.leftovers += archive.superseded().await?.len() as u64;
            } else if let Some(found) = hidden_in(archive, probe).await? {
                erased.leave(archive, format!("{found}; run this erase again without --archive"));
            }
        }
        for archive in &folders.absent {
            if let Some(found) = hidden_in(archive, VersioningProbe::Skip).await? {
                erased.leave(archive, format!("the folder is gone, but {found}; restore or delete them"));
            }
        }
        for archive in &folders.doubtful {
            let found = left_in(&self.plan(&[ErasureSource::new(archive, None)]).await?, 0);
            if let Some(found) = found.or(hidden_in(archive, VersioningProbe::Skip).await?) {
                let command =
                    format!("retentiond archive erase --collection {}", shell::word(&archive.namespace.to_string()));
                let advice = format!("if it is, run `{command}` with the same --where, and then this erase again");
                let doubt = "this may be the same collection under another name";
                erased.leave(archive, format!("{found}, and {doubt}; {advice}"));
            }
        }
        Ok(erased)
    }

    pub async fn carry_out(
        &self,
        lock: &ArchiveLock<'_>,
        folders: &Folders,
        sources: &[ErasureSource<'_>],
        erased: &mut EraseOutcome,
    ) -> Result<(), WorkError> {
        let targets = || sources.iter().filter_map(|one| Some((one.archive, one.holds.as_ref()?)));
        for (archive, _) in targets() {
            // Leftovers hold documents too.
            if let count @ 1.. = archive.superseded().await?.len() {
                let detail = format!("{count} earlier revisions of batches in `{}`", archive.name());
                self.control.record("erase", Some(&archive.namespace), detail, &lock.operator.signature).await?;
            }
            lock.tidy(archive).await?;
        }
        let erasure = self.plan(sources).await?;
        for (archive, _) in targets() {
            lock.fenced(archive.note_leads(&erasure.while_running)).await?;
        }
        for rewrites in by_receipt(&erasure.rewrites) {
            let archive = sources[rewrites[0].source].archive;
            self.record(lock, archive, rewrites.iter().map(|rewrite| rewrite.removed.clone()).collect()).await?;
            for rewrite in rewrites {
                (self.request.tick)();
                lock.fenced(archive.erase_from(rewrite, lock.lease_of(archive)?.lease.epoch)).await?;
            }
        }
        for (archive, _) in targets() {
            lock.fenced(archive.note_leads(&erasure.afterwards)).await?;
        }
        erased.add(sources, erasure);
        let mut versioned = Vec::new();
        for (archive, holds) in targets() {
            let purged = lock.purge(archive, holds).await?;
            versioned.extend(purged.has_versions.then_some((archive, holds)));
            for lingering in purged.lingering {
                erased.leave(archive, format!("{}; then run this erase again", lingering.problem));
            }
        }
        self.conclude(lock, folders, sources, erased).await?;
        // The receipts as they were a moment ago have the digest of the filter.
        for (archive, holds) in versioned.into_iter().filter(|_| erased.remains().is_empty()) {
            lock.purge(archive, holds).await?;
        }
        Ok(())
    }

    /// Puts on record what remains.
    pub async fn conclude(
        &self,
        lock: &ArchiveLock<'_>,
        folders: &Folders,
        sources: &[ErasureSource<'_>],
        erased: &EraseOutcome,
    ) -> Result<(), WorkError> {
        let remains = erased.remains();
        // An erasure that could remove nothing is open all the same.
        match sources.iter().find(|one| one.holds.is_some()) {
            _ if erased.batches > 0 || remains.is_empty() => {}
            Some(target) => self.record(lock, target.archive, Vec::new()).await?,
            None => {
                let detail = format!("unfinished: {}", remains.join("; "));
                self.control.record("erase", Some(self.request.collection), detail, &lock.operator.signature).await?;
            }
        }
        self.settle(lock, folders, &remains).await
    }

    /// The receipt stays unfinished until [`Self::settle`].
    async fn record(
        &self,
        lock: &ArchiveLock<'_>,
        archive: &CollectionArchive,
        batches: Vec<Removed>,
    ) -> Result<(), WorkError> {
        let mut receipt = lock.receipt(archive, RemovalKind::Erase, batches);
        let (collection, filter_digest) =
            (self.request.collection.clone(), filter_digest(self.request.subject, receipt.at));
        receipt.unfinished = Some(Unfinished { collection, filter_digest, remains: vec![INTERRUPTED.to_owned()] });
        if self.request.trust != QueryTrust::Doubted {
            let query = self.of_children.as_ref().unwrap_or(self.request.subject).filter.query();
            receipt.shapes = mistakes::shapes(receipt.at, query);
        }
        lock.record(archive, &receipt).await.map(drop)
    }

    /// Tells the receipts of this erasure, from this run and from earlier ones, what remains of it.
    async fn settle(&self, lock: &ArchiveLock<'_>, folders: &Folders, remains: &[String]) -> Result<(), WorkError> {
        // Under a name that another collection has had too, an erase was after more than this one reached.
        let is_reached = |name: &Namespace| {
            folders.names().contains(name)
                && folders.certain.iter().all(|folder| folder.is_whole || folder.archive.namespace != *name)
        };
        let (subject, now) = (self.request.subject, self.request.mongo.server().await?.now);
        let revise = |receipt: &mut RemovalReceipt| {
            let digest = filter_digest(subject, receipt.at);
            let is_ours = |open: &&mut Unfinished| open.filter_digest == digest && is_reached(&open.collection);
            let Some(open) = receipt.unfinished.as_mut().filter(is_ours).filter(|open| open.remains != remains) else {
                return false;
            };
            open.remains = remains.to_vec();
            if remains.is_empty() {
                (receipt.unfinished, receipt.finished_at) = (None, Some(now));
            }
            true
        };
        for folder in &folders.certain {
            lock.fenced(folder.archive.revise_unfinished(&revise)).await?;
        }
        Ok(())
    }
}

/// Where a collection's copies lie.
#[derive(Default)]
pub struct CopyFolders {
    /// Under every name that it has had.
    pub reached: Vec<CollectionArchive>,
    /// The archives that cannot be searched. A mirror of one that can is not among them.
    pub missed: Vec<Left>,
    pub has_unlisted_mirror: bool,
}

impl EraseRequest<'_> {
    pub async fn copy_folders(&self) -> Result<CopyFolders, WorkError> {
        let eraser = Eraser::open(self).await?;
        let Some(folders) = eraser.folders().await? else { return Ok(CopyFolders::default()) };
        let (mirrors, missed): (Vec<_>, Vec<_>) =
            eraser.unlisted(&folders).await?.into_iter().partition(|(_, is_mirror)| *is_mirror);
        Ok(CopyFolders {
            reached: folders.certain.into_iter().map(|one| one.archive).collect(),
            missed: missed.into_iter().map(|(left, _)| left).collect(),
            has_unlisted_mirror: !mirrors.is_empty(),
        })
    }

    pub async fn with_nothing_archived(&self, force: bool) -> Result<EraseOutcome, WorkError> {
        let outcome = count_live(self, &[self.collection.clone()].into()).await?;
        if outcome.live > 0 && !force { Err(Refusal::StillLive(outcome.live).into()) } else { Ok(outcome) }
    }
}
