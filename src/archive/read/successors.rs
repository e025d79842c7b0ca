//! Finds the later copies of many documents in one reading of the batches that can hold them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{ArchiveSet, Located};
use crate::archive::{
    format::{
        Batch, BatchId, Damage, Departures, Digest, DocumentVersion, Entry, Fate, FewIds, IdSpan, Identity, Kinship,
        Result, survive,
    },
    store::{CollectionArchive, READS_AT_ONCE, compute},
};

/// The copies whose later versions are looked for in one reading of the archive. They take about 16 MB.
pub const MOST_WANTED: usize = 500_000;
const BATCHES_AT_ONCE: usize = 2;

/// The copies that something may replace.
#[derive(Default)]
pub struct WantedCopies {
    keys: Vec<(Identity, BatchId)>,
    pub batches: HashSet<Located>,
    /// Where to look for copies whose time may have been edited.
    at_any_time: Option<SearchReach>,
    few_ids: FewIds,
}

#[derive(Clone, Copy)]
struct SearchReach {
    after: BatchId,
    through: BatchId,
    ids: IdSpan,
}

/// What is known of every batch, once a copy's time may have been edited. `None` where its `_id`s are not.
#[derive(Default)]
pub struct Spans(Option<HashMap<Located, Option<Option<IdSpan>>>>);

struct Later {
    version: DocumentVersion,
    /// That of its batch.
    shard_key: Arc<[String]>,
    /// Of a copy under another name. A rename has everything exported again, and only an edit replaces a copy then.
    content: Option<Digest>,
}

#[derive(Default)]
pub struct Successors {
    copies: HashMap<Identity, Vec<Later>>,
    /// Batches that may hold more, and could not be read.
    pub unread: Vec<(BatchId, Damage)>,
}

impl WantedCopies {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn add(&mut self, entry: &Entry<'_>, batch: BatchId) {
        let key = (entry.key(), batch);
        // The measurements of a bucket share one.
        self.keys.extend((self.keys.last() != Some(&key)).then_some(key));
    }

    pub fn add_at_any_time(&mut self, entry: &Entry<'_>, after: BatchId, through: BatchId) {
        let own = SearchReach { after, through, ids: IdSpan::of(entry.document) };
        let all = self.at_any_time.unwrap_or(own);
        let (after, through, ids) = (after.min(all.after), through.max(all.through), own.ids.joined(all.ids));
        self.at_any_time = Some(SearchReach { after, through, ids });
        self.few_ids.add(entry.document);
    }

    /// Adds the batches that may hold a version with another time.
    pub async fn reach_all_times(&mut self, set: &mut ArchiveSet, spans: &mut Spans) -> Result<()> {
        if let Some(reach) = self.at_any_time {
            self.batches.extend(spans.within(set, reach, &self.few_ids).await?);
        }
        Ok(())
    }

    pub async fn find(mut self, set: &ArchiveSet) -> Result<Successors> {
        let mut found = Successors::default();
        self.keys.sort_unstable();
        let keys = Arc::new(self.keys);
        let reads = stream::iter(self.batches).map(|one| {
            let (archive, keys) = (set.archives[one.archive].clone(), keys.clone());
            let is_renamed = archive.namespace != set.archives[0].namespace;
            async move {
                let batch = survive(archive.read(&one.name).await)?;
                if batch.is_err() && archive.was_removed(&one.name).await? {
                    return Ok((one.name.id, Ok(Vec::new())));
                }
                compute(move || (one.name.id, batch.map(|batch| copies_in(&batch, &keys, is_renamed)))).await
            }
        });
        let mut reads = reads.buffer_unordered(BATCHES_AT_ONCE);
        while let Some(read) = reads.next().await {
            match read? {
                (_, Ok(copies)) => {
                    copies.into_iter().for_each(|(key, later)| found.copies.entry(key).or_default().push(later))
                }
                (batch, Err(damage)) => found.unread.push((batch, damage)),
            }
        }
        Ok(found)
    }
}

/// Those that come after a wanted one. `keys` are sorted.
fn copies_in(batch: &Batch, keys: &[(Identity, BatchId)], is_renamed: bool) -> Vec<(Identity, Later)> {
    let (id, scheme) = (batch.manifest.batch, &batch.manifest.origin.scheme);
    let is_wanted = |key: &Identity| {
        let first = keys.get(keys.partition_point(|(wanted, _)| wanted < key));
        first.is_some_and(|(wanted, earliest)| wanted == key && *earliest < id)
    };
    let shard_key: Arc<[String]> = scheme.shard_key.clone().into();
    let later = |version, content| Later { version, shard_key: shard_key.clone(), content };
    if batch.manifest.buckets.is_empty() {
        let wanted = batch.entries().map(|entry| (entry.key(), entry)).filter(|(key, _)| is_wanted(key));
        let copy = |entry: Entry<'_>| {
            later(entry.version(id, &Departures::default(), &shard_key), is_renamed.then(|| Digest::of(&entry.bytes)))
        };
        return wanted.map(|(key, entry)| (key, copy(entry))).collect();
    }
    // By the manifest, since a bucket that an erase has emptied still replaces its older versions.
    let buckets = batch.manifest.buckets.iter().map(|bucket| (scheme.bucket_identity(*bucket), bucket.start));
    let wanted = buckets.filter(|(key, _)| is_wanted(key));
    let version = |place, time| DocumentVersion { batch: id, time, place, fate: Fate::Live, was_moved: false };
    wanted.map(|(key, time)| (key, later(version(key, time), None))).collect()
}

impl Spans {
    async fn within(&mut self, set: &mut ArchiveSet, reach: SearchReach, ids: &FewIds) -> Result<Vec<Located>> {
        let spans = match &mut self.0 {
            Some(spans) => spans,
            empty => empty.insert(set.all().await?.into_iter().map(|one| (one, None)).collect()),
        };
        let is_in_turn = |one: &Located| reach.after < one.name.id && one.name.id <= reach.through;
        let mut possible: Vec<Located> = spans.keys().copied().filter(is_in_turn).collect();
        if let Some(ids) = ids.matcher() {
            set.retain_possible(&mut possible, &ids).await?;
        }
        let unread: Vec<Located> = possible.iter().copied().filter(|one| spans[one].is_none()).collect();
        let reads = stream::iter(unread).map(|one| ids_of(set.archives[one.archive].clone(), one));
        let read: Vec<_> = reads.buffer_unordered(READS_AT_ONCE).try_collect().await?;
        spans.extend(read.into_iter().map(|(one, ids)| (one, Some(ids))));
        possible.retain(|one| spans[one].flatten().is_none_or(|ids| ids.overlaps(reach.ids)));
        Ok(possible)
    }
}

async fn ids_of(archive: CollectionArchive, one: Located) -> Result<(Located, Option<IdSpan>)> {
    match archive.sound_manifest(&one.name).await? {
        Some(manifest) => Ok((one, manifest.ids)),
        None => Ok((one, archive.summary(&one.name).await?.and_then(|summary| summary.ids))),
    }
}

impl Successors {
    pub fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    /// How the closest of the later copies is related to `entry`.
    pub fn kinship(&self, entry: &Entry<'_>, batch: BatchId, departures: &Departures) -> Kinship {
        self.later(entry, batch, departures).map(|(kinship, _)| kinship).min().unwrap_or(Kinship::Separate)
    }

    /// Each later copy with the `_id` of `entry`.
    pub fn later<'a>(
        &'a self,
        entry: &'a Entry<'_>,
        batch: BatchId,
        departures: &'a Departures,
    ) -> impl Iterator<Item = (Kinship, DocumentVersion)> {
        let later = if self.is_empty() { None } else { self.copies.get(&entry.key()) };
        let is_news = move |later: &&Later| {
            later.version.batch > batch && later.content.is_none_or(|other| other != Digest::of(&entry.bytes))
        };
        let later = later.into_iter().flatten().filter(is_news);
        later.map(move |later| {
            (entry.version(batch, departures, &later.shard_key).kinship(&later.version), later.version)
        })
    }
}
