//! What became of an archived document, judged by what MongoDB shows of its `_id`. It is all pure.

use std::time::Duration;

use bson::RawDocument;

use crate::{
    archive::{BatchId, Fate, Identity, Sighting, Unsettled},
    model::Moment,
    mongo::read::{Change, Write},
};

/// What may have removed the documents, and since when.
#[derive(Clone, Copy)]
pub enum RemovedBy {
    /// This very turn, so hardly anyone has had the time to use an `_id` again.
    ThisTurn(Moment),
    CutOffTurn(Moment),
    Expiry(Duration),
    /// Without a change stream, its delete and insert look like an edit.
    Application,
}

impl RemovedBy {
    pub fn since(self, copy: &Unsettled) -> Moment {
        match self {
            Self::ThisTurn(started_at) | Self::CutOffTurn(started_at) => started_at,
            Self::Expiry(after) => copy.time + after,
            Self::Application => Moment::MAX,
        }
    }
}

/// A document in MongoDB.
#[derive(Clone, Copy)]
pub struct Live {
    pub time: Moment,
    pub place: Identity,
    pub identity: Identity,
}

/// What the change stream shows of an `_id`.
#[derive(Clone, Copy)]
pub struct IdHistory {
    pub reused_at: Option<Moment>,
    /// It reaches back to when the document was last seen unchanged.
    pub is_whole: bool,
}

pub struct LiveEvidence {
    /// The documents with the copy's `_id`. Two shards can each have one.
    pub live: Vec<Live>,
    pub history: Option<IdHistory>,
}

impl LiveEvidence {
    /// The document that has the copy's `_id`, if its time or its shard key is another.
    pub fn changed(&self, copy: &Unsettled) -> Option<Live> {
        let closest = self.live.iter().min_by_key(|live| live.place != copy.place);
        closest.filter(|live| live.identity != copy.identity).copied()
    }

    pub fn is_moved(&self, copy: &Unsettled) -> bool {
        let was_never_deleted = self.history.is_some_and(|history| history.is_whole && history.reused_at.is_none());
        !copy.was_edited && was_never_deleted && matches!(self.live[..], [only] if only.place != copy.place)
    }

    /// `next` comes before any batch that is yet to be written.
    pub fn judge(&self, copy: &Unsettled, remover: RemovedBy, now: Moment, next: BatchId) -> Sighting {
        let Some(changed) = self.changed(copy) else {
            return match (self.live.is_empty(), copy.was_edited) {
                (true, _) => Sighting::Settled(Fate::Gone(next)),
                (false, true) => Sighting::Edited,
                (false, false) => Sighting::Waiting,
            };
        };
        let since = remover.since(copy);
        let was_touched_in_time = copy.time < changed.time && changed.time < since;
        match (self.history.map(|history| history.reused_at), remover) {
            (Some(Some(at)), _) => Sighting::Settled(Fate::Gone(BatchId::at(at).min(next))),
            (Some(None), _) | (None, RemovedBy::ThisTurn(_) | RemovedBy::Application) => Sighting::Edited,
            (None, _) if copy.was_edited => Sighting::Edited,
            (None, RemovedBy::Expiry(_)) if since > now || was_touched_in_time => Sighting::Edited,
            (None, _) => Sighting::Settled(Fate::Unknown(BatchId::at(since))),
        }
    }
}

/// When the document of one `_id` was deleted, other than to be put back. `changes` are its deletes and inserts.
pub fn reused_at(changes: &[Change], has_moved: bool, is_another: impl Fn(&RawDocument) -> bool) -> Option<Moment> {
    let is_delete = |change: &Change| matches!(change.write, Write::Delete);
    // An edit of the shard key moves a document by a delete and an insert in one transaction.
    let is_half_a_move = |one: &Change| {
        let is_other_half = |other: &Change| other.transaction == one.transaction && is_delete(other) != is_delete(one);
        has_moved && one.transaction.is_some() && changes.iter().any(is_other_half)
    };
    let mut deleted_at = None;
    for change in changes.iter().filter(|change| !is_half_a_move(change)) {
        match &change.write {
            Write::Whole(document) if deleted_at.is_some() && is_another(document) => break,
            Write::Delete => deleted_at = Some(change.wall_time),
            _ => deleted_at = None,
        }
    }
    deleted_at
}
