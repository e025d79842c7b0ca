//! Finds every version of the documents that match a filter, and rewrites their batches without them.

use std::collections::{BTreeSet, HashSet};

use bson::RawDocument;
use serde::{Deserialize, Serialize};

use super::{
    ArchiveError, BatchName, Damage, Digest, Identity, Keep, Partition, Record, Removed, Shelf, batch::Batch, bson_zst,
    error::survive, record::Bucket,
};
use crate::policy::{Matcher, TimeRange};

/// While an erase runs, the identities that it is after. Once a matching version is gone, a second run could not
/// otherwise find the versions that never matched.
const UNFINISHED_FILE: &str = "_erasing";
const DISPUTED: &str = "since only some versions of MongoDB take their value for null; to erase them, name them by _id \
                        or with {\"$exists\": false}";

#[derive(Default, Serialize, Deserialize)]
struct Unfinished {
    identities: Vec<String>,
}

#[derive(Default)]
pub struct Erasure {
    pub batches: Vec<(BatchName, Removed)>,
    /// Copies that match, but stay for these holds.
    pub held: u64,
    pub holds: BTreeSet<String>,
    /// Files in which a match cannot be ruled out.
    pub problems: Vec<Damage>,
    doomed: HashSet<Identity>,
    /// Those among `doomed` that have a version that does not match.
    hidden: HashSet<Identity>,
    /// Those that this run cannot finish, for a hold or a damaged file, and that a later one might not find again.
    deferred: HashSet<Identity>,
}

impl Shelf {
    /// What would stop the next erase.
    pub(super) async fn check_unfinished(&self) -> Result<(), ArchiveError> {
        self.read_sealed::<Unfinished>(UNFINISHED_FILE).await.map(drop)
    }

    /// It only reads. `tick` is called for each batch.
    pub async fn plan_erasure(
        &self,
        subject: &Matcher,
        holds: &[Keep],
        tick: &dyn Fn(),
    ) -> Result<Erasure, ArchiveError> {
        let mut erasure = Erasure::default();
        let unfinished = self.read_sealed::<Unfinished>(UNFINISHED_FILE).await?.unwrap_or_default();
        let carried: HashSet<Identity> =
            unfinished.identities.iter().filter_map(|hex| u128::from_str_radix(hex, 16).ok()).map(Identity).collect();
        for partition in self.partitions(TimeRange::ALL).await? {
            self.plan_partition(partition, subject, holds, &carried, &mut erasure, tick).await?;
        }
        Ok(erasure)
    }

    async fn plan_partition(
        &self,
        partition: Partition,
        subject: &Matcher,
        holds: &[Keep],
        carried: &HashSet<Identity>,
        erasure: &mut Erasure,
        tick: &dyn Fn(),
    ) -> Result<(), ArchiveError> {
        let listing = self.listing(partition).await?;
        erasure.problems.extend(self.lost_manifests(listing.orphans.clone()).await?);
        let (mut matching, mut spans) = (carried.clone(), Vec::new());
        let (mut damaged, mut disputed) = (Vec::new(), Vec::new());
        for name in &listing.batches {
            tick();
            match survive(self.read(name).await)? {
                Ok(batch) if !self.includes(&batch.manifest) => {
                    spans.extend((!carried.is_empty()).then_some(name.range))
                }
                Ok(batch) => {
                    if !batch.manifest.origin.can_decide(subject) {
                        let problem = "was archived with `fields` or a collation, so the filter may miss matches in it";
                        erasure.problems.push(Damage::new(&self.data_path(&batch.manifest), problem));
                    }
                    let limits = batch.manifest.origin.limits();
                    let matches: Vec<Identity> = keyed(&batch, |document| subject.surely_matches(document, &limits))
                        .map(|(identity, _)| identity)
                        .collect();
                    spans.extend((!matches.is_empty() || !carried.is_empty()).then_some(name.range));
                    matching.extend(matches);
                    let depends_on_version = keyed(&batch, |document| subject.depends_on_version(document));
                    let identities: Vec<Identity> = depends_on_version.map(|(identity, _)| identity).collect();
                    disputed.extend((!identities.is_empty()).then(|| (self.data_path(&batch.manifest), identities)));
                }
                Err(damage) => {
                    erasure.problems.push(damage);
                    damaged.push(*name);
                }
            }
        }
        for (path, identities) in disputed {
            let staying = identities.iter().filter(|identity| !matching.contains(identity)).count();
            erasure
                .problems
                .extend((staying > 0).then(|| Damage::new(&path, format!("{staying} copies stay, {DISPUTED}"))));
        }
        let unread: Vec<TimeRange> = listing.orphans.iter().chain(&damaged).map(|name| name.range).collect();
        // Each batch that may hold another version, with the copies in it.
        let (mut copies, mut held) = (Vec::new(), HashSet::new());
        for name in listing.batches.iter().filter(|name| spans.iter().any(|span| span.overlaps(name.range))) {
            if damaged.contains(name) {
                continue;
            }
            // It was sound a moment ago. Going on without it could remove a newer version and leave an older one.
            let batch = self.read(name).await?;
            let (mut found, limits) = (Vec::new(), batch.manifest.origin.limits());
            for (identity, document) in keyed(&batch, |_| true).filter(|(identity, _)| matching.contains(identity)) {
                if let Some(hold) = holds.iter().find(|hold| hold.keeps(&batch.manifest, document)) {
                    held.insert(identity);
                    erasure.holds.insert(hold.name.clone());
                }
                erasure.hidden.extend((!subject.surely_matches(document, &limits)).then_some(identity));
                found.push(identity);
            }
            // Emptied buckets must stay for as long as they may replace older versions.
            let may_replace = !batch.manifest.buckets.is_empty()
                && listing.overlapping(name.range).iter().any(|older| older.id < name.id);
            let whole = (!may_replace).then_some(batch.manifest.count);
            copies.push((*name, whole, batch.manifest.origin.exported_at, found));
        }
        // Oldest first, so that a crash never uncovers a replaced version.
        copies.sort_by_key(|(name, ..)| name.id);
        for (name, whole, exported_at, found) in copies {
            let (kept, doomed): (Vec<Identity>, Vec<Identity>) =
                found.into_iter().partition(|identity| held.contains(identity));
            erasure.held += kept.len() as u64;
            let documents = doomed.len() as u64;
            let removed = Removed {
                batch: name.id,
                revision: name.revision,
                documents,
                is_whole: Some(documents) == whole,
                exported_at: Some(exported_at),
            };
            erasure.batches.extend((documents > 0).then_some((name, removed)));
            if unread.iter().any(|range| range.overlaps(name.range)) {
                erasure.deferred.extend(&doomed);
            }
            erasure.doomed.extend(doomed);
        }
        erasure.deferred.extend(carried.iter().filter(|identity| held.contains(identity) || !unread.is_empty()));
        erasure.hidden.retain(|identity| !held.contains(identity));
        Ok(())
    }

    pub async fn begin_erasure(&self, erasure: &Erasure) -> Result<(), ArchiveError> {
        self.note_unfinished(&(&erasure.hidden | &erasure.deferred)).await
    }

    pub async fn finish_erasure(&self, erasure: &Erasure) -> Result<(), ArchiveError> {
        self.note_unfinished(&erasure.deferred).await
    }

    async fn note_unfinished(&self, identities: &HashSet<Identity>) -> Result<(), ArchiveError> {
        if identities.is_empty() {
            return self.store.remove(&self.path(UNFINISHED_FILE)).await;
        }
        let identities = identities.iter().map(|identity| format!("{:x}", identity.0)).collect();
        self.replace_sealed(UNFINISHED_FILE, &Unfinished { identities }).await
    }

    /// `revision` must not have been used for this batch before.
    pub async fn erase_from(
        &self,
        name: &BatchName,
        removed: &Removed,
        erasure: &Erasure,
        revision: u64,
    ) -> Result<(), ArchiveError> {
        let batch = self.read(name).await?;
        let scheme = &batch.manifest.origin.scheme;
        let without_doomed = |record: Record| match record.bucket {
            None => (!erasure.doomed.contains(&record.identity)).then_some(record),
            // An emptied bucket keeps its entry, so that it still replaces its older versions.
            Some(bucket) => {
                let left = bson_zst::documents(&record.bytes)
                    .filter(|measurement| !erasure.doomed.contains(&measurement_key(measurement)));
                let left: Vec<&[u8]> = left.map(RawDocument::as_bytes).collect();
                Some(scheme.bucket_record(Bucket { count: left.len(), ..bucket }, left.concat().into()))
            }
        };
        let records: Vec<Record> = batch.records(scheme).into_iter().filter_map(without_doomed).collect();
        if removed.is_whole && records.iter().all(|record| record.documents() == 0) {
            return self.remove_batch(name).await;
        }
        self.rewrite(&batch.manifest, revision, records).await
    }
}

/// A measurement has no identity but its content.
fn measurement_key(measurement: &RawDocument) -> Identity {
    Identity(Digest::of(measurement.as_bytes()).short())
}

fn keyed(batch: &Batch, is_wanted: impl Fn(&RawDocument) -> bool) -> impl Iterator<Item = (Identity, &RawDocument)> {
    let scheme = &batch.manifest.origin.scheme;
    batch.documents().map(|(document, _)| document).filter(move |document| is_wanted(document)).map(|document| {
        match batch.manifest.buckets.is_empty() {
            true => (scheme.identity_of(document, scheme.time_of(document)), document),
            false => (measurement_key(document), document),
        }
    })
}
