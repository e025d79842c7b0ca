//! What a pass did.

use std::collections::BTreeMap;

use crate::{
    model::{Moment, TimeRange},
    mongo::control::Progress,
    retention::base::{TurnOutcome, WorkError},
};

pub struct PassReport {
    /// All the work before this time is done, whether or not the pass then failed.
    pub through: Moment,
    pub is_complete: bool,
    pub taken: u64,
    /// The times of what it took, and how much of that it wrote and deleted.
    pub taken_times: Option<TimeRange>,
    pub archived: u64,
    pub deleted: u64,
    /// The times of the new batches, if there are any.
    pub written: Option<TimeRange>,
    /// Documents that changed under the pass, and were not deleted.
    pub left: u64,
    pub error: Option<WorkError>,
    /// By the position of their collection in the family.
    pub children: BTreeMap<usize, Self>,
}

impl PassReport {
    pub fn starting_at(through: Moment) -> Self {
        let (taken, archived, deleted, left) = Default::default();
        Self {
            through,
            is_complete: false,
            taken,
            taken_times: None,
            archived,
            deleted,
            written: None,
            left,
            error: None,
            children: BTreeMap::new(),
        }
    }

    pub(super) fn of_children(&mut self, member: usize) -> &mut Self {
        self.children.entry(member).or_insert_with(|| Self::starting_at(Moment::MIN))
    }

    /// The times of the copies whose manifests do not show what became of their documents.
    pub fn unsettled(&self) -> Option<TimeRange> {
        self.taken_times.filter(|_| self.archived != self.taken || self.deleted != self.taken)
    }

    /// Notes what it wrote, and returns its error if it had one.
    pub fn conclude(self, progress: &mut Progress) -> Result<TurnOutcome, WorkError> {
        progress.archived = self.written.into_iter().chain(progress.archived).reduce(TimeRange::joined);
        match self.error {
            Some(error) => Err(error),
            None if !self.is_complete => Ok(TurnOutcome::More),
            None if self.left > 0 => Ok(TurnOutcome::Unsettled),
            None => Ok(TurnOutcome::Done),
        }
    }
}
