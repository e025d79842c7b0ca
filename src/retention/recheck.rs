//! The daemon's slow round over old batches, which finds damage while there may still be something to do about it.

use std::collections::BTreeSet;

use super::{
    WorkError,
    pass::{Limits, Pass},
    task::Task,
};
use crate::{
    archive::{BatchName, Check, Damage, Partition, Shelf},
    mongo::control::{Progress, Recheck},
    policy::{Moment, TimeRange},
};

/// What one step reads. There is one step for each `batch_age`.
const STEP_BATCHES: usize = 16;
const STEP_BYTES: u64 = 8 << 20;

fn place(name: &BatchName) -> (Moment, String) {
    (name.range.from, name.id.to_string())
}

fn note(state: &mut Recheck, damage: Damage) {
    if !state.damaged_before.contains(&damage.path) {
        tracing::error!(%damage, "an archived batch failed verification");
    }
    state.note_damaged(damage.path);
}

impl Task<'_> {
    pub(super) async fn recheck(&self, progress: &mut Progress) -> Result<(), WorkError> {
        let Some(shelf) = self.destination.as_ref().map(|destination| &destination.shelf) else { return Ok(()) };
        // The round has moved on, so a range that fails must not keep the next from being exported.
        let mut outcome = Ok(());
        if !self.job.is_one_off && !self.is_recent(progress.recheck.at) {
            progress.recheck.at = Some(self.now);
            for range in self.step(&shelf.passing_unreadable(), &mut progress.recheck).await? {
                // Whatever is still live goes out again. Where the daemon deletes, its own read-back sees to that.
                if !self.policy.delete {
                    let pass = Pass::exporting(
                        self.access.clone(),
                        range,
                        self.policy.query(),
                        Check::ReadBack,
                        Limits::default(),
                    );
                    outcome = outcome.and(self.conclude(pass.run(self).await, progress).map(drop));
                }
            }
        }
        outcome
    }

    /// Returns the time ranges of the damaged batches that it met.
    async fn step(&self, shelf: &Shelf, state: &mut Recheck) -> Result<Vec<TimeRange>, WorkError> {
        let from = state.after.as_ref().map_or(Moment::MIN, |(from, _)| *from);
        let (mut batches, mut bytes, mut ranges) = (0, 0, Vec::new());
        let ahead = TimeRange { from, to: Moment::MAX };
        let mut partitions = BTreeSet::from_iter(shelf.partitions(ahead).await?);
        partitions.extend(shelf.indexed_partitions(ahead).await?);
        for partition in partitions {
            let (listing, absent) = shelf.listing_and_absent(partition).await?;
            for damage in shelf.lost_manifests(listing.orphans).await? {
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
                    let verified = shelf.verify(&name).await?;
                    shelf.ensure_entry(&name, verified.as_ref().ok()).await?;
                    bytes += verified.as_ref().map_or(0, |manifest| manifest.size);
                    verified.err()
                } else {
                    shelf.confirm_lost(name).await?.map(|lost| lost.damage)
                };
                if let Some(damage) = damage {
                    note(state, damage);
                    ranges.extend((partition != Partition::Undated).then_some(name.range));
                }
                (batches, state.after) = (batches + 1, Some(place(&name)));
                self.tally.rechecked_batches.add(1);
            }
        }
        if let Some(damage) = shelf.review_broken_chain().await? {
            note(state, damage);
        }
        (state.after, state.damaged_before) = (None, std::mem::take(&mut state.damaged));
        Ok(ranges)
    }
}
