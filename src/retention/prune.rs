//! Expires whole batches once their newest document is past `archive_retain`.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde::Serialize;

use super::{
    Operator, WorkError,
    custody::{BATCHES_PER_RECEIPT, Custody, holds_on},
};
use crate::{
    archive::{ArchiveError, BatchName, Manifest, Partition, RemovalKind, Removed, Shelf},
    mongo::{Mongo, control::Control},
    policy::{Config, Moment, Namespace, Policy, TimeRange, assign},
};

#[derive(Serialize)]
pub struct Pruning {
    pub archive: String,
    pub namespace: Namespace,
    pub batches: u64,
    pub documents: u64,
    pub bytes: u64,
    /// Expired batches that stay.
    pub kept: Vec<Kept>,
    #[serde(skip)]
    expired: Vec<Expired>,
}

/// What becomes of a damaged batch whose name says that it has expired. The name has only each array's earliest date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Damaged {
    Stay,
    Go,
}

struct Expired {
    /// The current one comes last. Otherwise a revision that an erase replaced would take its place.
    revisions: Vec<BatchName>,
    removed: Removed,
}

#[derive(Serialize)]
pub struct Kept {
    pub path: String,
    pub why: String,
}

/// The policy that wrote the batch. If it is gone, all that took over.
fn in_charge<'a>(policies: &'a [Arc<Policy>], manifest: Option<&Manifest>) -> &'a [Arc<Policy>] {
    let writer = policies.iter().find(|policy| manifest.is_some_and(|manifest| manifest.origin.policy == policy.name));
    writer.map_or(policies, std::slice::from_ref)
}

fn longest_archive_retain(policies: &[Arc<Policy>]) -> Option<Duration> {
    policies.iter().map(|policy| policy.archive_retain).collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// Such documents count as undated. `range` spans the batch's earliest dates.
fn objection_to_placeholders(
    policies: &[Arc<Policy>],
    range: TimeRange,
    latest: Option<Moment>,
) -> Option<&'static str> {
    let span = TimeRange::spanning(latest).map_or(range, |end| TimeRange { to: range.to.max(end.to), ..range });
    let mut placeholders = policies.iter().flat_map(|policy| policy.placeholders.ranges());
    placeholders.any(|placeholder| placeholder.overlaps(span)).then_some(
        "it may hold dates that stand for \"not set\"; if they are real, write placeholder_dates = \"real\" in the policy",
    )
}

/// `latest` is `None` for a batch that cannot be read.
fn objection_to_dates(latest: Option<Moment>, cutoff: Moment, damaged: Damaged) -> Option<&'static str> {
    match latest {
        Some(latest) if latest >= cutoff => {
            Some("an array of dates in it has one that is not yet expired, or cannot be read")
        }
        None if damaged == Damaged::Stay => {
            Some("it is damaged, so its dates cannot be read; mend it, or add --include-damaged")
        }
        _ => None,
    }
}

/// It only reads. `None` if no policy sets `archive_retain` for the shelf.
pub async fn plan_pruning(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    shelf: &Shelf,
    damaged: Damaged,
    tick: &dyn Fn(),
) -> Result<Option<Pruning>, WorkError> {
    let mut policies = assign(config, &shelf.namespace).policies;
    let location = config.archives.get(shelf.archive()).map(|archive| &archive.location);
    policies.retain(|policy| policy.store().map(|archive| &archive.location) == location);
    let Some(shortest) = policies.iter().filter_map(|policy| policy.archive_retain).min() else { return Ok(None) };
    let (holds, server) = (holds_on(control, shelf).await?, mongo.server().await?);
    let now = server.now.min(Moment::host_now());
    let mut pruning = Pruning {
        archive: shelf.archive().to_owned(),
        namespace: shelf.namespace.clone(),
        batches: 0,
        documents: 0,
        bytes: 0,
        kept: Vec::new(),
        expired: Vec::new(),
    };
    // Undated documents are never deleted, and nor are their copies.
    for partition in shelf
        .partitions(TimeRange::before(now - shortest))
        .await?
        .into_iter()
        .filter(|partition| *partition != Partition::Undated)
    {
        let listing = shelf.listing(partition).await?;
        let mut candidates: Vec<BatchName> =
            listing.batches.iter().filter(|name| name.range.to <= now - shortest).copied().collect();
        candidates.sort_by_key(|name| name.id);
        let mut going = HashSet::new();
        for name in candidates {
            tick();
            let manifest = match shelf.manifest(&name).await {
                Err(ArchiveError::Damaged(_)) => None,
                manifest => Some(manifest?),
            };
            let policies = in_charge(&policies, manifest.as_ref());
            let cutoff = longest_archive_retain(policies).map(|retain| now - retain);
            let Some(cutoff) = cutoff.filter(|cutoff| name.range.to <= *cutoff) else { continue };
            let revisions = listing.revisions_of(&name);
            let why = match shelf.held_by(&name, manifest.as_ref(), &holds).await? {
                Some(hold) => Some(format!("the hold {:?} matches it, or cannot be evaluated on it", hold.name)),
                None => {
                    let latest = shelf.latest_date(&revisions).await?;
                    let objection = objection_to_dates(latest, cutoff, damaged);
                    objection.or(objection_to_placeholders(policies, name.range, latest)).map(str::to_owned)
                }
            };
            let may_replace = |older: &BatchName| older.id < name.id && !going.contains(&older.id);
            let why = why.or_else(|| {
                (listing.overlapping(name.range).iter().any(may_replace))
                    .then(|| "it may replace versions in an older batch that stays".to_owned())
            });
            if let Some(why) = why {
                let path = manifest.map_or_else(|| shelf.manifest_path(&name), |manifest| shelf.data_path(&manifest));
                pruning.kept.push(Kept { path, why });
                continue;
            }
            let (documents, bytes, exported_at) = manifest
                .map_or((0, 0, None), |manifest| (manifest.count, manifest.size, Some(manifest.origin.exported_at)));
            pruning.batches += 1;
            pruning.documents += documents;
            pruning.bytes += bytes;
            pruning.expired.push(Expired {
                revisions,
                removed: Removed { batch: name.id, revision: name.revision, documents, is_whole: true, exported_at },
            });
            going.insert(name.id);
        }
    }
    Ok(Some(pruning))
}

impl Operator<'_> {
    /// Under the lease no delete is relying on a batch, and a later one reads its copy back or exports it again.
    pub async fn prune(&self, shelf: &Shelf, damaged: Damaged, tick: &dyn Fn()) -> Result<Option<Pruning>, WorkError> {
        Custody::with(self, &shelf.namespace, async |custody| {
            let Some(pruning) = plan_pruning(self.mongo, &self.control, self.config, shelf, damaged, tick).await?
            else {
                return Ok(None);
            };
            custody.fenced(shelf.tidy(custody.epoch())).await?;
            if let Some(end) = pruning.expired.iter().flat_map(|batch| &batch.revisions).map(|name| name.range.to).max()
            {
                custody.fenced(shelf.note_pruned(end)).await?;
            }
            // Oldest first, so that a crash never uncovers a replaced version.
            for batches in pruning.expired.chunks(BATCHES_PER_RECEIPT) {
                custody
                    .record(shelf, RemovalKind::Prune, batches.iter().map(|batch| batch.removed.clone()).collect())
                    .await?;
                for name in batches.iter().flat_map(|batch| &batch.revisions) {
                    tick();
                    custody.fenced(shelf.remove_batch(name)).await?;
                }
            }
            Ok(Some(pruning))
        })
        .await
    }
}
