//! The slow rounds over old batches, which find damage while there may still be something to do about it.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    archive::{BatchName, CollectionArchive, Damage, Partition},
    model::{Moment, Namespace, TimeRange},
    mongo::control::{Missing, Progress, Recheck},
    policy::Policy,
    retention::{
        base::WorkError,
        pipeline::{Destination, Pass, Pipeline},
    },
};

/// What one step reads. There is one step for each `batch_age`.
const STEP_BATCHES: usize = 16;
const STEP_BYTES: u64 = 8 << 20;
/// The time folders that one step lists. `run --once` has one step, and may run only daily.
const STEP_FOLDERS: usize = 2;
const ONE_OFF_FOLDERS: usize = 24;

fn place(name: &BatchName) -> (Moment, String) {
    (name.range.from, name.id.to_string())
}

fn note(state: &mut Recheck, damage: Damage) {
    if !state.damaged_before.contains(&damage.path) {
        tracing::error!(%damage, "an archived batch failed verification");
    }
    state.note_damaged(damage.path);
}

/// What the archives of a collection's `policies` are known to lack.
pub fn losses(progress: &[Progress], namespace: &Namespace, policies: &[Arc<Policy>]) -> BTreeSet<String> {
    let loss = |progress: &Progress, policy: &Policy| match &progress.namespace {
        own if own == namespace => progress.loss(policy),
        child if policy.links(namespace).up_from(child).next().is_some() => {
            Some(format!("for its children in {}, {}", child.escaped(), progress.loss(policy)?))
        }
        _ => None,
    };
    progress.iter().flat_map(|progress| policies.iter().filter_map(move |policy| loss(progress, policy))).collect()
}

/// Lists the next `most` time folders, and as many of those that lacked a batch, which may be back.
async fn look_for_missing(archive: &CollectionArchive, missing: &mut Missing, most: usize) -> Result<(), WorkError> {
    let all = archive.indexed_partitions(TimeRange::ALL).await?;
    missing.by_folder.retain(|folder, _| all.iter().any(|partition| partition.folder() == *folder));
    let lacking = all.iter().filter(|partition| missing.by_folder.contains_key(&partition.folder())).take(most);
    let next = all.iter().cycle().skip(missing.next).take(most);
    for partition in lacking.chain(next).collect::<BTreeSet<_>>() {
        match archive.count_missing(*partition).await? {
            0 => missing.by_folder.remove(&partition.folder()),
            count => missing.by_folder.insert(partition.folder(), count),
        };
    }
    missing.next = if all.len() > most { (missing.next + most) % all.len() } else { 0 };
    missing.has_unindexed = archive.misses_unindexed().await?.unwrap_or(missing.has_unindexed);
    Ok(())
}

/// In the folder of one member of the family, with its `progress`.
pub async fn recheck(pipeline: &Pipeline<'_>, member: usize, progress: &mut Progress) -> Result<(), WorkError> {
    let Some(Destination { archive, .. }) = &pipeline.member(member).destination else { return Ok(()) };
    // The round has moved on, so a range that fails must not keep the next from being exported.
    let mut outcome = Ok(());
    if pipeline.context.is_one_off {
        look_for_missing(archive, &mut progress.missing, ONE_OFF_FOLDERS).await?;
        if progress.missing.has_unindexed {
            archive.review_broken_chain().await?;
        }
    } else if !pipeline.is_recent(progress.recheck.at) {
        progress.recheck.at = Some(pipeline.now);
        outcome = look_for_missing(archive, &mut progress.missing, STEP_FOLDERS).await;
        for range in step(pipeline, &archive.passing_unreadable(), &mut progress.recheck).await? {
            // Whatever is still live goes out again. Where the daemon deletes, its own read-back sees to that.
            if !pipeline.policy.deletes() {
                let pass = Pass::comparing(&pipeline.access()?, range, pipeline.policy.query());
                outcome = outcome.and(pipeline.run(pass).await.conclude(progress).map(drop));
            }
        }
    }
    outcome
}

/// Returns the time ranges of the damaged batches that it met.
async fn step(
    pipeline: &Pipeline<'_>,
    archive: &CollectionArchive,
    state: &mut Recheck,
) -> Result<Vec<TimeRange>, WorkError> {
    let from = state.after.as_ref().map_or(Moment::MIN, |(from, _)| *from);
    let (mut batches, mut bytes, mut ranges) = (0, 0, Vec::new());
    let ahead = TimeRange { from, to: Moment::MAX };
    let mut partitions = BTreeSet::from_iter(archive.partitions(ahead).await?);
    partitions.extend(archive.indexed_partitions(ahead).await?);
    for partition in partitions {
        let (listing, absent) = archive.listing_and_absent(partition).await?;
        for damage in archive.lost_manifests(listing.orphans).await? {
            state.note_damaged(damage.path);
        }
        let present = listing.batches.into_iter().map(|name| (name, true));
        let mut names: Vec<_> = present.chain(absent.into_iter().map(|name| (name, false))).collect();
        names.retain(|(name, _)| Some(place(name)) > state.after);
        names.sort_by_key(|(name, _)| (name.range.from, name.id));
        for (name, is_present) in names {
            if batches == STEP_BATCHES || bytes >= STEP_BYTES {
                return Ok(ranges);
            }
            let damage = if is_present {
                let verified = archive.verify(&name).await?;
                archive.ensure_entry(&name, verified.as_ref().ok()).await?;
                bytes += verified.as_ref().map_or(0, |manifest| manifest.size);
                verified.err()
            } else {
                archive.confirm_lost(name).await?.map(|lost| lost.damage)
            };
            if let Some(damage) = damage {
                note(state, damage);
                ranges.extend((partition != Partition::Undated).then_some(name.range));
            }
            (batches, state.after) = (batches + 1, Some(place(&name)));
            pipeline.tally.rechecked_batches.add(1);
        }
    }
    if let Some(damage) = archive.review_broken_chain().await? {
        note(state, damage);
    }
    (state.after, state.damaged_before) = (None, std::mem::take(&mut state.damaged));
    Ok(ranges)
}
