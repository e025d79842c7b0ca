//! Restores parents with their children, a collection at a time, by the links that the archive records.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use bson::{RawBsonRef, RawDocument, RawDocumentBuf};
use itertools::Itertools;

use super::{
    Restore, Restored,
    load::{Loading, Narrowed},
    request::{RestoreError, RestoredChildren},
};
use crate::{
    archive::{ArchiveSet, BatchId, CollectionArchive, Entry, Manifest, Selection, Store},
    model::{Link, Links, Moment, Namespace, TimeRange, equality_key, values_at},
    mongo::read::family::{is_complete, place_in},
    retention::base::LinkKeys,
};

/// What the documents that were restored so far say of their children.
#[derive(Default)]
struct Restoring {
    /// A parent's batch can be older than a link, so those of its folder count too.
    links: Links,
    keys: BTreeMap<Link, LinkKeys>,
    /// Where the selected families lie.
    times: Vec<TimeRange>,
    /// The `_id`s that they name in each collection.
    named: BTreeMap<Namespace, HashSet<Vec<u8>>>,
    /// For each GridFS file, by the name of its chunks: its entry's sizes, and the numbers of the chunks that were found.
    files: BTreeMap<(Namespace, Vec<u8>), (RawDocumentBuf, HashSet<u64>)>,
}

fn key_at(document: &RawDocument, field: &str) -> Vec<u8> {
    document.get(field).ok().flatten().map(equality_key).unwrap_or_default()
}

impl Restoring {
    /// Gives whether each document is to be restored.
    fn note(&mut self, manifest: &Manifest, documents: &[(&RawDocument, Moment)]) -> Vec<bool> {
        let own = &manifest.origin.namespace;
        self.links.0.extend(manifest.origin.links.iter().cloned());
        for link in self.links.down_from(own) {
            let keys = self.keys.entry(link.clone()).or_insert_with(|| LinkKeys::of_parents(link));
            documents.iter().for_each(|(document, time)| keys.add(document, *time, 0));
            for (parent, _) in documents.iter().filter(|_| link.field == "_id" && link.key != "_id") {
                let named = self.named.entry(link.child.clone()).or_default();
                values_at(parent, &link.key, &mut |key| {
                    named.extend((key != RawBsonRef::Null).then(|| equality_key(key)))
                });
            }
            for (file, _) in documents.iter().filter(|_| link.leads_to_chunks()) {
                let sizes = file.iter().flatten().filter(|(name, _)| ["length", "chunkSize"].contains(&name.as_str()));
                self.files
                    .entry((link.child.clone(), key_at(file, "_id")))
                    .or_insert((sizes.collect(), HashSet::new()));
            }
        }
        self.times.extend(TimeRange::spanning(documents.iter().map(|(_, time)| *time)));
        let are_chunks = self.links.up_from(own).any(Link::leads_to_chunks);
        // The latest export comes first. The chunks of an earlier file under the same `_id` would corrupt it.
        let mut is_wanted = |chunk: &RawDocument| {
            let (file, found) = self.files.get_mut(&(own.clone(), key_at(chunk, "files_id")))?;
            Some(place_in(file, chunk).is_some_and(|number| found.insert(number)))
        };
        documents.iter().map(|(document, _)| !are_chunks || is_wanted(document).unwrap_or(true)).collect()
    }
}

impl Restore<'_> {
    /// Like [`Self::run`], with each of the children in a collection of its own name: beside `into`, or in place.
    pub async fn run_family(
        &self,
        chosen: &[CollectionArchive],
        report: &mut Restored,
        tick: &dyn Fn(),
    ) -> Result<(), RestoreError> {
        let Some(root) = chosen.first().map(|archive| &archive.namespace) else { return Ok(()) };
        let mut links = Links::default();
        for archive in chosen {
            links.0.extend(archive.links().await?.0);
        }
        let names = links.top_down([root]);
        if let Some(name) = names.iter().duplicates_by(|name| self.place_of(name)).next() {
            let reason = "two collections of the family have this name in different databases".to_owned();
            return Err(RestoreError::Refused { into: self.place_of(name), reason });
        }
        let mut restoring = Restoring { links, ..Restoring::default() };
        let archived = ArchiveSet::around(chosen, self.config).await;
        self.load(archived, Loading { report, tick, narrowed: None, found: &mut |at, all| restoring.note(at, all) })
            .await?;
        let mut done = BTreeSet::from([root.clone()]);
        while let Some(child) = restoring.links.below(root).into_iter().find(|name| !done.contains(name)) {
            let stores: Vec<&Store> = chosen.iter().map(CollectionArchive::store).collect();
            self.restore_children(&child, &stores, &mut restoring, report, tick).await?;
            let found = report.children.iter().filter(|one| one.collection == child).map(|one| one.report.found());
            let absent =
                restoring.named.remove(&child).map_or(0, |named| named.len() as u64).saturating_sub(found.sum());
            let note =
                format!("the archive lacks {absent} of the documents that their parents name in {}", child.escaped());
            report.notes.extend((absent > 0).then_some(note));
            done.insert(child);
        }
        let incomplete =
            restoring.files.into_values().filter(|(sizes, chunks)| !is_complete(sizes, chunks.len() as u64));
        report.incomplete_files = incomplete.count() as u64;
        Ok(())
    }

    fn place_of(&self, member: &Namespace) -> Namespace {
        if self.in_place.is_some() { member.clone() } else { Namespace::new(&self.into.database, &member.collection) }
    }

    async fn restore_children(
        &self,
        child: &Namespace,
        stores: &[&Store],
        restoring: &mut Restoring,
        report: &mut Restored,
        tick: &dyn Fn(),
    ) -> Result<(), RestoreError> {
        let keys = restoring.keys.extract_if(.., |link, _| link.child == *child).map(|(_, keys)| keys).collect_vec();
        let (keys, times) = (Arc::new(keys), merged(restoring.times.clone()));
        let Some(mut range) = times.iter().copied().reduce(TimeRange::joined).filter(|_| !keys.is_empty()) else {
            return Ok(());
        };
        let into = self.place_of(child);
        report.children.push(RestoredChildren {
            collection: child.clone(),
            into: into.clone(),
            report: Restored::default(),
        });
        let (archives, position) =
            (stores.iter().map(|store| store.archive(child)).collect_vec(), report.children.len() - 1);
        let mut batches = HashSet::<BatchId>::new();
        for archive in &archives {
            let overlaps = |range: TimeRange| {
                times.get(times.partition_point(|one| one.to <= range.from)).is_some_and(|one| one.overlaps(range))
            };
            batches
                .extend(archive.batches(range).await?.iter().filter(|name| overlaps(name.range)).map(|name| name.id));
        }
        let mut searched = batches.clone();
        // A child that outlived these parents has its newest copy with a later one.
        loop {
            let keys = keys.clone();
            let belongs =
                move |at: &Manifest, copy: &Entry<'_>| keys.iter().any(|keys| !keys.parents_of(at, copy).is_empty());
            let selection = Selection { range, filter: None, ..self.selection.clone() };
            let restore = Restore { into: into.clone(), selection, ..*self };
            let (report, narrowed) =
                (&mut report.children[position].report, Some(Narrowed { batches, belongs: Arc::new(belongs) }));
            let loading = Loading { report, tick, narrowed, found: &mut |at, all| restoring.note(at, all) };
            let mut later = restore.load(ArchiveSet::around(&archives, self.config).await, loading).await?;
            later.retain(|(batch, _)| !searched.contains(batch));
            let Some(span) = TimeRange::spanning(later.iter().map(|(_, time)| *time)) else { return Ok(()) };
            (range, batches) = (span, later.iter().map(|(batch, _)| *batch).collect());
            searched.extend(&batches);
        }
    }
}

/// In order, and apart.
fn merged(mut ranges: Vec<TimeRange>) -> Vec<TimeRange> {
    ranges.sort_by_key(|range| range.from);
    ranges.into_iter().coalesce(|a, b| if b.from <= a.to { Ok(a.joined(b)) } else { Err((a, b)) }).collect()
}
