//! The daemon's slow round over old batches, which finds damage while there may still be something to do about it.

use super::{
    WorkError,
    pass::{Limits, Pass},
    task::Task,
};
use crate::{
    archive::{BatchName, Check, Partition, Shelf},
    mongo::control::{Progress, Recheck},
    policy::{Moment, TimeRange},
};

/// What one step reads. There is one step for each `batch_age`.
const STEP_BATCHES: usize = 16;
const STEP_BYTES: u64 = 8 << 20;

fn place(name: &BatchName) -> (Moment, String) {
    (name.range.from, name.id.to_string())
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
        for partition in shelf.partitions(TimeRange { from, to: Moment::MAX }).await? {
            let listing = shelf.listing(partition).await?;
            for damage in shelf.lost_manifests(listing.orphans.clone()).await? {
                state.note_damaged(damage.path);
            }
            let after = state.after.clone();
            for name in listing.batches.iter().filter(|name| Some(place(name)) > after) {
                if batches == STEP_BATCHES || bytes >= STEP_BYTES {
                    return Ok(ranges);
                }
                match shelf.verify(name).await? {
                    Ok(manifest) => bytes += manifest.size,
                    Err(damage) => {
                        if !state.damaged_before.contains(&damage.path) {
                            tracing::error!(%damage, "an archived batch failed verification");
                        }
                        state.note_damaged(damage.path);
                        ranges.extend((partition != Partition::Undated).then_some(name.range));
                    }
                }
                (batches, state.after) = (batches + 1, Some(place(name)));
                self.tally.rechecked_batches.add(1);
            }
        }
        (state.after, state.damaged_before) = (None, std::mem::take(&mut state.damaged));
        Ok(ranges)
    }
}
