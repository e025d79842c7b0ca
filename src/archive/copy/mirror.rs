//! Brings a copy of one collection's folder up to date. It takes no lease, so the daemon works on meanwhile.
//!
//! The copy loses a batch only where the source has a receipt for it and no longer has the batch. What the source has
//! merely lost stays in the copy.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::Serialize;

use crate::{
    archive::{
        format::{
            AGE_SUFFIX, ArchiveError, Batch, BatchId, BatchName, Damage, KeyFilter, Manifest, RemovalKind,
            RemovalReceipt, Result, Sealed, StoredFile, survive,
        },
        remove::{HoldMatcher, VersioningProbe},
        store::{
            CollectionArchive, Erasures, HEAD_FILE, IndexEntry, KeyPacks, OWNER_FILE, READS_AT_ONCE, RECEIPTS_FOLDER,
            Store, compute, stored_name,
        },
    },
    model::{Moment, TimeRange},
};

const BATCHES_AT_ONCE: usize = 4;
/// Each further one follows a prune or an erase that ran meanwhile.
const MOST_PASSES: usize = 5;
/// Room for twenty recipients. With more, the batch is read for nothing.
const AGE_HEADER_BYTES: u64 = 2400;

#[derive(Default, Serialize)]
pub struct Copied {
    pub batches: u64,
    pub documents: u64,
    pub bytes: u64,
    pub already_present: u64,
    /// Batches that were pruned or erased whole in the source.
    pub removed: u64,
    /// Batches that an erase has rewritten in the source.
    pub rewritten: u64,
    pub problems: Vec<Damage>,
}

pub struct Mirror<'a> {
    pub source: CollectionArchive,
    pub copy: CollectionArchive,
    /// Each with the time when it was placed. One that came after a removal may cover what the copy alone still has.
    pub holds: Vec<(Moment, HoldMatcher)>,
    /// A policy exports to the copy.
    pub is_in_use: bool,
    pub tick: &'a dyn Fn(),
}

/// The batches of one folder.
#[derive(Default)]
struct Holdings {
    current: BTreeMap<BatchId, BatchName>,
    /// They lack their data file, or their writer was cut off.
    incomplete: HashSet<BatchId>,
    replaced: Vec<BatchName>,
    sizes: HashMap<BatchName, StoredSize>,
}

#[derive(Clone, Copy)]
struct StoredSize {
    bytes: u64,
    is_encrypted: bool,
}

impl StoredSize {
    /// Whether the two can hold the same data file.
    fn agrees_with(self, other: Self) -> bool {
        let slack = if self.is_encrypted || other.is_encrypted { AGE_HEADER_BYTES + self.bytes / 1000 } else { 0 };
        self.bytes > 0 && self.bytes.abs_diff(other.bytes) <= slack
    }
}

/// What the receipts of one folder say has gone from each batch.
#[derive(Default)]
struct Removals {
    /// The last revision of a batch that went whole.
    whole: HashMap<BatchId, u64>,
    first_at: HashMap<BatchId, Moment>,
    erasures: Erasures,
}

impl CollectionArchive {
    async fn holdings(&self) -> Result<Holdings> {
        let mut found = Holdings::default();
        for partition in self.partitions(TimeRange::ALL).await? {
            let listing = self.listing(partition).await?;
            for (file, bytes) in self.store.sizes(&self.path(&partition.folder())).await? {
                let size = StoredSize { bytes, is_encrypted: file.ends_with(AGE_SUFFIX) };
                found.sizes.extend(BatchName::from_data_file(&file).map(|name| (name, size)));
            }
            let without_data = listing.batches.iter().filter(|name| !found.sizes.contains_key(name));
            found.incomplete.extend(without_data.map(|name| name.id));
            found.current.extend(listing.batches.iter().map(|name| (name.id, *name)));
            found.replaced.extend(listing.replaced);
        }
        found.incomplete.extend(self.pending().await?.iter().map(|name| name.id));
        Ok(found)
    }

    /// A file that the archive's own signing key does not vouch for is damaged.
    async fn read_trusted(&self, path: &str) -> Result<Option<StoredFile>> {
        let Some(file) = self.read_file(path).await? else { return Ok(None) };
        let doubt = self.store.authenticity(path, &file.sealed)?.and_then(|found| found.damage(path));
        doubt.map_or(Ok(Some(file)), |damage| Err(damage.into()))
    }

    async fn removals(&self, problems: &mut Vec<Damage>) -> Result<Removals> {
        let (mut found, folder) =
            (Removals { erasures: self.erasures().await?, ..Removals::default() }, self.path(RECEIPTS_FOLDER));
        for file in self.store.entries(&folder).await?.files {
            let path = format!("{folder}/{file}");
            let read =
                self.read_trusted(&path).await.and_then(|file| file.map(|one| one.sealed.parse(&path)).transpose());
            let receipt: Option<RemovalReceipt> = survive(read)?.map_err(|damage| problems.push(damage)).ok().flatten();
            let Some(receipt) = receipt.filter(|receipt| receipt.kind != RemovalKind::WriteOff) else { continue };
            for removed in &receipt.batches {
                found.first_at.entry(removed.batch).and_modify(|at| *at = receipt.at.min(*at)).or_insert(receipt.at);
                let last = found.whole.get(&removed.batch).copied();
                found.whole.extend(removed.is_whole.then(|| (removed.batch, last.unwrap_or(0).max(removed.revision))));
            }
        }
        Ok(found)
    }
}

impl Removals {
    fn took_whole(&self, name: &BatchName) -> bool {
        self.whole.get(&name.id).is_some_and(|last| *last >= name.revision)
    }
}

impl Store {
    /// Gives `copy` the holds that it lacks. The daemon removes those that were released.
    pub async fn copy_holds_to(&self, copy: &Self) -> Result<()> {
        let present = copy.hold_copies().await?;
        for hold in self.hold_copies().await?.iter().filter(|hold| !present.contains(hold)) {
            copy.write_hold(hold, &self.read_hold::<serde_json::Value>(hold).await?).await?;
        }
        Ok(())
    }
}

impl Mirror<'_> {
    pub async fn run(&self, report: &mut Copied) -> Result<()> {
        let Some(owner) = survive(self.source.owner().await)?.ok().flatten() else {
            let problem = "is missing or damaged, so the collection is not copied; the daemon writes it again";
            let damage = Damage::new(&self.source.path(OWNER_FILE), problem);
            report.problems.extend(self.source.has_batches().await?.then_some(damage));
            return Ok(());
        };
        let is_another = match survive(self.copy.owner().await)? {
            Ok(Some(own)) => own.archive_id != owner.archive_id,
            _ => false,
        };
        if is_another {
            let problem = format!("`{}` has an archive of its own here; copy into an empty folder", self.copy.name());
            report.problems.push(Damage::new(&self.copy.folder, problem));
            return Ok(());
        }
        for pass in 1.. {
            let mut problems = Vec::new();
            let listed = self.pass(report, &mut problems, pass == 1).await?;
            let now = self.source.holdings().await?.current;
            let is_settled = listed.iter().all(|(id, name)| now.get(id) == Some(name));
            if is_settled || pass == MOST_PASSES {
                let busy = || Damage::new(&self.source.folder, "is being pruned or erased; copy it again afterwards");
                report
                    .problems
                    .extend(problems.into_iter().chain((!is_settled).then(busy)).unique_by(Damage::to_string));
                break;
            }
        }
        Ok(())
    }

    /// Gives the batches that the source had.
    async fn pass(
        &self,
        report: &mut Copied,
        problems: &mut Vec<Damage>,
        is_first: bool,
    ) -> Result<BTreeMap<BatchId, BatchName>> {
        let Self { source, copy, .. } = self;
        // Before the listing, so that it names no batch that is not copied.
        let head = survive(source.read_file(&source.path(HEAD_FILE)).await)?.map_err(|damage| problems.push(damage));
        // A daemon has written to the copy, whose bookkeeping is then the later one.
        let order = copy.sound_head().await?.cmp(&source.sound_head().await?);
        let is_ahead = order.is_gt() || order.is_eq() && self.is_in_use;
        let (theirs, ours) = (source.holdings().await?, copy.holdings().await?);
        let (gone_there, gone_here) = (source.removals(problems).await?, copy.removals(&mut Vec::new()).await?);
        problems.extend(source.lost_batches(TimeRange::ALL).await?.into_iter().map(|lost| lost.damage));
        for partition in source.partitions(TimeRange::ALL).await? {
            problems.extend(source.lost_manifests(source.listing(partition).await?.orphans).await?);
        }
        self.copy_file(&source.path(OWNER_FILE), is_ahead).await?;

        let mut wanted = Vec::new();
        for name in theirs.current.values() {
            let sizes = ours.sizes.get(name).zip(theirs.sizes.get(name));
            // Two sound files can differ too, after erases that went separate ways.
            let is_damaged =
                sizes.is_some_and(|(own, its)| !own.agrees_with(*its)) && survive(copy.read(name).await)?.is_err();
            let is_whole = !ours.incomplete.contains(&name.id) && !is_damaged;
            match ours.current.get(&name.id) {
                None if gone_here.took_whole(name) && !gone_there.took_whole(name) => {}
                Some(own) if own.revision < name.revision => {
                    let is_free = self.may_go(own, &gone_there, problems).await?;
                    wanted.extend(is_free.then_some(*name));
                }
                Some(own) if own.revision > name.revision || is_whole => report.already_present += u64::from(is_first),
                _ => wanted.push(*name),
            }
        }
        let erasures = [&gone_there.erasures, &gone_here.erasures];
        let copies = wanted.iter().map(|name| async move { (name, survive(self.copy_batch(name, erasures).await)) });
        let (mut copies, mut packs) = (stream::iter(copies).buffered(BATCHES_AT_ONCE), KeyPacks::of(copy));
        let mut rewritten = 0;
        while let Some((name, copied)) = copies.next().await {
            (self.tick)();
            match copied? {
                Ok((manifest, filter)) => {
                    packs.set(name, Some(filter)).await?;
                    rewritten += u64::from(ours.current.get(&name.id).is_some_and(|own| own.revision < name.revision));
                    report.batches += 1;
                    (report.documents, report.bytes) =
                        (report.documents + manifest.count, report.bytes + manifest.size);
                }
                Err(_) if source.was_removed(name).await? => {}
                Err(damage) => problems.push(damage),
            }
        }
        packs.flush().await?;

        // The receipts go ahead of the removals.
        self.copy_bookkeeping(is_ahead, problems).await?;
        report.rewritten += rewritten;
        if rewritten > 0 || !ours.replaced.is_empty() {
            for earlier in copy.superseded().await? {
                copy.remove_revision(&earlier).await?;
            }
        }
        for own in ours.current.values().filter(|own| !theirs.current.contains_key(&own.id)) {
            if gone_there.took_whole(own) && self.may_go(own, &gone_there, problems).await? {
                copy.remove_batch(own).await?;
                copy.remove_departures(own).await?;
                report.removed += 1;
            }
        }
        if !gone_there.first_at.is_empty() {
            self.finish_removals(&gone_there, problems).await?;
        }
        problems.extend(self.shortfalls(&gone_there.erasures).await?);
        if let Some(head) = head.ok().flatten().filter(|_| !is_ahead) {
            self.write(&source.path(HEAD_FILE), head.sealed).await?;
        }
        Ok(theirs.current)
    }

    /// What copying cannot mend: copies that the source has erased, in a batch that an erase of its own has rewritten
    /// here, and files from before the copy had a key.
    async fn shortfalls(&self, erased_there: &Erasures) -> Result<Vec<Damage>> {
        let (copy, mut found, mut plain) = (&self.copy, Vec::new(), 0);
        for name in copy.batches(TimeRange::ALL).await?.iter().filter(|name| erased_there.touch(name.id)) {
            let undone = erased_there.undone_in(copy, name, copy.sound_manifest(name).await?.as_ref());
            let problem = "holds documents that were erased in the source; run that erase again without --archive";
            found.extend(undone.filter(|_| name.revision > 0).map(|undone| Damage::new(&undone.damage.path, problem)));
        }
        for partition in if copy.store.encrypts() { copy.partitions(TimeRange::ALL).await? } else { Vec::new() } {
            let files = copy.store.entries(&copy.path(&partition.folder())).await?.files;
            let is_plain = |file: &&String| BatchName::from_data_file(file).is_some() && !file.ends_with(AGE_SUFFIX);
            plain += files.iter().filter(is_plain).count();
        }
        let problem = format!("{plain} batches in `{}` are not encrypted; run `archive protect` on it", copy.name());
        found.extend((plain > 0).then(|| Damage::new(&copy.folder, problem)));
        Ok(found)
    }

    /// For a batch of the copy, something of which the source has removed.
    async fn may_go(&self, own: &BatchName, removals: &Removals, problems: &mut Vec<Damage>) -> Result<bool> {
        let Some(removed_at) = removals.first_at.get(&own.id) else {
            let problem = "is rewritten in the source, which has no receipt for that; the copy stays as it is";
            problems.push(Damage::new(&self.copy.manifest_path(own), problem));
            return Ok(false);
        };
        let later = self.holds.iter().filter(|(at, _)| at >= removed_at).map(|(_, hold)| hold.clone()).collect_vec();
        let Some(hold) = self.copy.held_by(own, None, &later).await? else { return Ok(true) };
        let problem = format!("was pruned or erased in the source, and stays in the copy for the hold {:?}", hold.name);
        problems.push(Damage::new(&self.copy.data_path_with(own, ""), problem));
        Ok(false)
    }

    /// Clears what a removal that was cut off has left, and the old versions in a bucket.
    async fn finish_removals(&self, removals: &Removals, problems: &mut Vec<Damage>) -> Result<()> {
        let copy = &self.copy;
        for name in copy.pending().await?.iter().filter(|name| removals.first_at.contains_key(&name.id)) {
            if copy.remove_unpublished(name).await? {
                copy.store.remove(&copy.pending_path(name)).await?;
            }
        }
        let holds = self.holds.iter().map(|(_, hold)| hold.clone()).collect_vec();
        let (mut old, mut refusal) = (copy.old_versions(&holds, Moment::MIN, VersioningProbe::Write).await?, None);
        for version in old.spent.iter().chain(&old.traces) {
            refusal = refusal.or(copy.store.remove_version(version).await?);
        }
        old.spent.retain(|_| refusal.is_some());
        let refused = old.lingering(copy, refusal.as_deref()).into_iter().filter(|one| one.is_refused);
        problems.extend(refused.map(|one| Damage::new(&copy.folder, one.problem)));
        Ok(())
    }

    async fn copy_batch(&self, name: &BatchName, erasures: [&Erasures; 2]) -> Result<(Manifest, KeyFilter)> {
        let (Self { source, copy, .. }, manifest_path) = (self, self.source.manifest_path(name));
        let missing = |path: &str| Damage::new(path, "is missing");
        let stored = source.read_trusted(&manifest_path).await?.ok_or_else(|| missing(&manifest_path))?;
        let manifest = source.manifest_in(name, &stored)?;
        if let Some(undone) = erasures.iter().find_map(|known| known.undone_in(source, name, Some(&manifest))) {
            return Err(undone.damage.into());
        }
        let path = source.data_path(&manifest);
        let file = source.read_data(&path, manifest.size).await?.ok_or_else(|| missing(&path))?;
        let checked = compute({
            let (path, file, paths) = (path.clone(), file.clone(), copy.keyed_paths());
            move || {
                let batch = Batch::decode(manifest, path, &file)?;
                batch.check_content()?;
                let filter = KeyFilter::of(&batch.manifest.origin, &paths, batch.documents());
                Ok::<_, Damage>((batch.manifest, filter))
            }
        });
        let (manifest, filter) = checked.await??;
        copy.mark_pending(name).await?;
        // After a run that was cut off, the copy may have all of it, and may be what a daemon deletes against.
        if survive(copy.read_data_as(&path, manifest.size, copy.store.encrypts()).await)?.ok().flatten().as_ref()
            != Some(&file)
        {
            copy.put_data(&path, file).await?;
        } else if copy.store.encrypts() {
            // The keys may have changed since, and the manifest will vouch for the present ones.
            copy.encrypt_again(&path, file).await?;
        }
        // A run that was cut off before the copy had a key may have left the plain file.
        if copy.store.encrypts() {
            copy.store.remove(&stored_name(&path, false)).await?;
        }
        self.write(&manifest_path, stored.sealed).await?;
        copy.store.replace_sealed(&copy.entry_path(name), &IndexEntry::of(&manifest)).await?;
        // A prune of the copy takes an upload without a manifest for an abandoned one.
        if !copy.has_data_file(name).await? {
            return Err(Damage::new(&path, "was removed from the copy meanwhile; copy again").into());
        }
        copy.store.remove(&copy.pending_path(name)).await?;
        Ok((manifest, filter))
    }

    async fn copy_bookkeeping(&self, is_ahead: bool, problems: &mut Vec<Damage>) -> Result<()> {
        let Self { source, copy, .. } = self;
        let theirs: HashSet<String> = source.bookkeeping().await?.into_iter().collect();
        let is_wanted = |path: &&String| **path != source.path(HEAD_FILE) && !(is_ahead && source.is_transient(path));
        let copies =
            theirs.iter().filter(is_wanted).map(|path| async move { survive(self.copy_file(path, is_ahead).await) });
        let copied: Vec<_> = stream::iter(copies).buffer_unordered(READS_AT_ONCE).try_collect().await?;
        problems.extend(copied.into_iter().filter_map(Result::err));
        for path in copy.bookkeeping().await? {
            if !is_ahead && copy.is_transient(&path) && !theirs.contains(&path) {
                copy.store.remove(&path).await?;
            }
        }
        Ok(())
    }

    async fn copy_file(&self, path: &str, only_if_absent: bool) -> Result<()> {
        let Self { source, copy, .. } = self;
        if (only_if_absent || source.is_marker(path)) && copy.exists(path).await? {
            return Ok(());
        }
        if source.is_marker(path) {
            return copy.store.replace(path, Bytes::new()).await;
        }
        match source.read_file(path).await? {
            Some(file) => self.write(path, file.sealed).await,
            None => Ok(()),
        }
    }

    /// Unless the copy has it already. The copy's key vouches only for what the source's does, if that has one.
    async fn write(&self, path: &str, sealed: Sealed) -> Result<()> {
        let Self { source, copy, .. } = self;
        let is_trusted = source.store.authenticity(path, &sealed)?.is_none_or(|found| found.damage(path).is_none());
        let sealed = if is_trusted { copy.store.signed(path, sealed)? } else { sealed };
        let is_there = async || {
            let found = survive(copy.read_file(path).await)?.ok().flatten();
            let is_same = |own: StoredFile| own.sealed == sealed && own.has_present_keys;
            Ok::<_, ArchiveError>(found.is_some_and(is_same))
        };
        if is_there().await? {
            return Ok(());
        }
        copy.store.replace(path, copy.store.stored_form(path, sealed.clone())?).await?;
        if is_there().await? { Ok(()) } else { Err(copy.read_back_differently(path)) }
    }
}

impl CollectionArchive {
    fn read_back_differently(&self, path: &str) -> ArchiveError {
        let cause = format!("{path} was read back different from what was written");
        ArchiveError::Store { archive: self.name().to_owned(), cause, may_be_one_file: false }
    }

    /// Writes a data file, and reads it back. One that differs is removed again.
    pub(super) async fn put_data(&self, path: &str, file: Bytes) -> Result<()> {
        let (stored_path, stored) = self.store.stored_data(path, file.clone()).await?;
        self.store.replace(&stored_path, stored).await?;
        let found = survive(self.read_data_as(path, file.len() as u64, self.store.encrypts()).await)?;
        if found.ok().flatten() == Some(file) {
            return Ok(());
        }
        self.store.remove(&stored_path).await?;
        Err(self.read_back_differently(&stored_path))
    }
}
