//! What the daemon's change stream has seen of late writes. It only saves time: a turn reads the changes of its
//! collection itself, unless this vouches that there were none.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bson::RawDocumentBuf;
use tokio::sync::watch;

use super::zone::Zone;
use crate::{
    model::{Moment, Namespace},
    mongo::read::{ClusterTime, DocumentId},
};

/// A late write gets a turn at once when its document can expire within this long, beside the time between turns.
const URGENT: Duration = Duration::from_secs(30);
const HASTEN_PAUSE: Duration = Duration::from_secs(1);
/// An edit that no turn has archived for this long engages the brake.
const STALLED: Duration = Duration::from_secs(15);
/// For all collections together.
const CAPTURED_BYTES: usize = 32 << 20;
const MOST_NOTES: usize = 1000;

/// The late writes in one reply of the stream.
pub struct Note {
    pub first: ClusterTime,
    pub last: ClusterTime,
    /// When TTL can take the first of their documents. `None` if they are gone already.
    pub expires: Option<Moment>,
    /// When the brake has to step in. `None` if the oplog has these documents whole.
    pub stalls_at: Option<Instant>,
    /// The stream was so far behind that TTL had time to take a document before it was checked.
    pub is_delayed: bool,
}

/// Documents that were edited, as they were then. The oplog has only the difference.
pub type Edited = Vec<RawDocumentBuf>;

struct WatchedCollection {
    zones: Vec<Zone>,
    from: ClusterTime,
    through: ClusterTime,
    pending: Vec<Note>,
    captured: HashMap<DocumentId, (ClusterTime, RawDocumentBuf)>,
    hastened_at: Option<Instant>,
}

#[derive(Default)]
struct LateWriteState {
    watched: BTreeMap<Namespace, WatchedCollection>,
    captured_bytes: usize,
}

#[derive(Default)]
pub struct LateWrites {
    state: Mutex<LateWriteState>,
    /// Tells the stream that it has other collections or zones to look at.
    pub(super) retargeted: watch::Sender<()>,
}

/// What a turn may take on trust.
pub struct Vouched {
    /// There was no late write before this.
    pub until: ClusterTime,
    pub has_late_writes: bool,
    /// Each edit before this was checked at once.
    pub prompt_until: ClusterTime,
}

impl LateWrites {
    fn state(&self) -> MutexGuard<'_, LateWriteState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_watching(&self, namespace: &Namespace, zones: &[Zone]) -> bool {
        self.state().watched.get(namespace).map_or(zones.is_empty(), |watched| watched.zones == zones)
    }

    pub fn watch(&self, namespace: &Namespace, zones: Vec<Zone>, from: ClusterTime) {
        let mut state = self.state();
        let (pending, captured) =
            state.watched.remove(namespace).map(|old| (old.pending, old.captured)).unwrap_or_default();
        if !zones.is_empty() {
            let watched = WatchedCollection { zones, from, through: from, pending, captured, hastened_at: None };
            state.watched.insert(namespace.clone(), watched);
        }
        state.recount();
        self.retargeted.send_replace(());
    }

    pub fn keep_only(&self, namespaces: &[Namespace]) {
        self.forget(|namespace| !namespaces.contains(namespace));
    }

    /// The next check of each of these collections starts the watch anew.
    pub(super) fn forget(&self, is_forgotten: impl Fn(&Namespace) -> bool) {
        let mut state = self.state();
        if state.watched.extract_if(.., |namespace, _| is_forgotten(namespace)).count() > 0 {
            state.recount();
            self.retargeted.send_replace(());
        }
    }

    /// Each collection with its zones, and where its watch has got to.
    pub(super) fn targets(&self) -> BTreeMap<Namespace, (Vec<Zone>, ClusterTime)> {
        let state = self.state();
        state.watched.iter().map(|(name, watched)| (name.clone(), (watched.zones.clone(), watched.through))).collect()
    }

    /// `zones` are those that the stream went by.
    pub fn advance(&self, namespace: &Namespace, zones: &[Zone], seen: Option<(Note, Edited)>, through: ClusterTime) {
        let LateWriteState { watched, captured_bytes } = &mut *self.state();
        let Some(watched) = watched.get_mut(namespace).filter(|watched| watched.zones == zones) else { return };
        watched.through = watched.through.max(through);
        let Some((mut note, edited)) = seen else { return };
        note.stalls_at = (!edited.is_empty()).then(|| Instant::now() + STALLED);
        for document in edited {
            match DocumentId::of(&document).filter(|_| *captured_bytes < CAPTURED_BYTES) {
                Some(id) => {
                    *captured_bytes += document.as_bytes().len();
                    watched.captured.insert(id, (note.last, document));
                }
                None => note.stalls_at = Some(Instant::now()),
            }
        }
        if watched.pending.len() >= MOST_NOTES
            && let Some(old) = watched.pending.pop()
        {
            let (expires, stalls_at) =
                (old.expires.into_iter().chain(note.expires).min(), old.stalls_at.or(note.stalls_at));
            note = Note { first: old.first, expires, stalls_at, is_delayed: note.is_delayed || old.is_delayed, ..note };
        }
        watched.pending.push(note);
    }

    /// `None` if the stream was not watching at `position`.
    pub fn vouch(&self, namespace: &Namespace, position: ClusterTime) -> Option<Vouched> {
        let state = self.state();
        let watched = state.watched.get(namespace).filter(|watched| watched.from <= position)?;
        let first = watched.pending.iter().filter(|note| note.last >= position).map(|note| note.first).min();
        let delayed = watched.pending.iter().find(|note| note.last >= position && note.is_delayed);
        Some(Vouched {
            prompt_until: delayed.map_or(watched.through, |_| ClusterTime::new(0, 0)),
            until: first.unwrap_or(watched.through).max(position),
            has_late_writes: first.is_some(),
        })
    }

    /// The document as it was after the write at `at`, or later.
    pub fn captured(&self, namespace: &Namespace, id: &DocumentId, at: ClusterTime) -> Option<RawDocumentBuf> {
        let state = self.state();
        let (seen, document) = state.watched.get(namespace)?.captured.get(id)?;
        (*seen >= at).then(|| document.clone())
    }

    /// Some daemon has dealt with every write before `position`.
    pub fn settle(&self, namespace: &Namespace, position: ClusterTime) {
        let mut state = self.state();
        let Some(watched) = state.watched.get_mut(namespace).filter(|watched| !watched.pending.is_empty()) else {
            return;
        };
        watched.pending.retain(|note| note.last >= position);
        watched.captured.retain(|_, (seen, _)| *seen >= position);
        state.recount();
    }

    /// Whether an edit has waited too long for its turn, and TTL can take its document before `limit`.
    pub fn is_stalled(&self, namespace: &Namespace, limit: Moment) -> bool {
        let is_stalled = |note: &Note| {
            note.stalls_at.is_some_and(|at| at <= Instant::now()) && note.expires.is_some_and(|at| at < limit)
        };
        self.state().watched.get(namespace).is_some_and(|watched| watched.pending.iter().any(is_stalled))
    }

    /// The collections whose late writes cannot wait for a turn that is `period` away. Each is named once a second.
    pub fn urgent(&self, period: Duration) -> Vec<Namespace> {
        let (limit, mut state) = (Moment::host_now() + period + URGENT, self.state());
        let mut due = Vec::new();
        for (namespace, watched) in &mut state.watched {
            let is_urgent = watched.pending.iter().any(|note| note.expires.is_some_and(|at| at < limit));
            if is_urgent && watched.hastened_at.is_none_or(|at| at.elapsed() >= HASTEN_PAUSE) {
                watched.hastened_at = Some(Instant::now());
                due.push(namespace.clone());
            }
        }
        due
    }
}

impl LateWriteState {
    fn recount(&mut self) {
        let captured = self.watched.values().flat_map(|watched| watched.captured.values());
        self.captured_bytes = captured.map(|(_, document)| document.as_bytes().len()).sum();
    }
}
