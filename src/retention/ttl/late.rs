//! What the daemon's change stream has seen of late writes. It only saves time: a turn reads the changes of its
//! collection itself, unless this vouches that there were none.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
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
    /// Documents that were edited, as they were then. The oplog has only the difference.
    pub edited: Vec<RawDocumentBuf>,
    /// The stream was so far behind that TTL had time to take a document before it was looked at.
    pub is_delayed: bool,
}

struct PendingWrites {
    first: ClusterTime,
    last: ClusterTime,
    expires: Option<Moment>,
    /// When the brake has to step in. `None` if the oplog has these documents whole.
    stalls_at: Option<Instant>,
    is_delayed: bool,
}

struct WatchedCollection {
    zones: Vec<Zone>,
    from: ClusterTime,
    through: ClusterTime,
    pending: VecDeque<PendingWrites>,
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
    /// Each edit before this was looked at at once.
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
        if zones.is_empty() {
            state.watched.remove(namespace);
        } else {
            let (pending, captured) =
                state.watched.remove(namespace).map(|old| (old.pending, old.captured)).unwrap_or_default();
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
    pub(super) fn advance(&self, namespace: &Namespace, zones: &[Zone], note: Option<Note>, through: ClusterTime) {
        let LateWriteState { watched, captured_bytes } = &mut *self.state();
        let Some(watched) = watched.get_mut(namespace).filter(|watched| watched.zones == zones) else { return };
        watched.through = watched.through.max(through);
        let Some(Note { first, last, expires, edited, is_delayed }) = note else { return };
        let mut stalls_at = (!edited.is_empty()).then(|| Instant::now() + STALLED);
        for document in edited {
            match DocumentId::of(&document).filter(|_| *captured_bytes < CAPTURED_BYTES) {
                Some(id) => {
                    *captured_bytes += document.as_bytes().len();
                    watched.captured.insert(id, (last, document));
                }
                None => stalls_at = Some(Instant::now()),
            }
        }
        let mut new = PendingWrites { first, last, expires, stalls_at, is_delayed };
        if watched.pending.len() >= MOST_NOTES
            && let Some(old) = watched.pending.pop_back()
        {
            let (expires, stalls_at) = (old.expires.into_iter().chain(expires).min(), old.stalls_at.or(stalls_at));
            new =
                PendingWrites { first: old.first, last, expires, stalls_at, is_delayed: is_delayed || old.is_delayed };
        }
        watched.pending.push_back(new);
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
        let is_stalled = |note: &PendingWrites| {
            note.stalls_at.is_some_and(|at| at <= Instant::now()) && note.expires.is_some_and(|at| at < limit)
        };
        self.state().watched.get(namespace).is_some_and(|watched| watched.pending.iter().any(is_stalled))
    }

    /// The collections whose late writes cannot wait for a turn that is `period` away. Each is named once a second.
    pub fn urgent(&self, period: Duration) -> Vec<Namespace> {
        let (limit, mut state) = (Moment::host_now() + period + URGENT, self.state());
        let is_due = |watched: &WatchedCollection| {
            watched.hastened_at.is_none_or(|at| at.elapsed() >= HASTEN_PAUSE)
                && watched.pending.iter().any(|note| note.expires.is_some_and(|at| at < limit))
        };
        let due = state.watched.iter_mut().filter(|(_, watched)| is_due(watched));
        due.map(|(namespace, watched)| {
            watched.hastened_at = Some(Instant::now());
            namespace.clone()
        })
        .collect()
    }
}

impl LateWriteState {
    fn recount(&mut self) {
        let captured = self.watched.values().flat_map(|watched| watched.captured.values());
        self.captured_bytes = captured.map(|(_, document)| document.as_bytes().len()).sum();
    }
}
