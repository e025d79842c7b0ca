//! Counts our own operations, so that those of other clients can be told from them.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use bson::Document;
use mongodb::event::cmap::CmapEvent;

use crate::mongo::pace::OwnTraffic;

/// The server counts these, and `getMore`, as reads and writes.
const READS_AND_WRITES: [&str; 8] =
    ["aggregate", "count", "delete", "distinct", "find", "findAndModify", "insert", "update"];

/// It goes by the connection pool's events, since those for commands would copy each reply.
#[derive(Default)]
pub struct Traffic {
    operations: AtomicI64,
    in_flight: AtomicI64,
}

/// It counts as in flight while it waits for a connection too, since the count of operations is one short until then.
pub struct OtherOperation<'a>(&'a Traffic);

impl Drop for OtherOperation<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

impl Traffic {
    pub(super) fn note_event(&self, event: &CmapEvent) {
        match event {
            CmapEvent::ConnectionCheckedOut(_) => {
                self.operations.fetch_add(1, Relaxed);
                self.in_flight.fetch_add(1, Relaxed);
            }
            CmapEvent::ConnectionCheckedIn(_) => _ = self.in_flight.fetch_sub(1, Relaxed),
            _ => {}
        }
    }

    pub(super) fn note_command(&self, command: &Document) -> Option<OtherOperation<'_>> {
        command.keys().next().filter(|name| !READS_AND_WRITES.contains(&name.as_str())).map(|_| self.note_other())
    }

    /// An operation that is neither a read nor a write. Keep the result until it has ended.
    pub fn note_other(&self) -> OtherOperation<'_> {
        self.operations.fetch_sub(1, Relaxed);
        self.in_flight.fetch_add(1, Relaxed);
        OtherOperation(self)
    }

    pub fn totals(&self) -> OwnTraffic {
        OwnTraffic { operations: self.operations.load(Relaxed), slow: 0, in_flight: self.in_flight.load(Relaxed) }
    }
}
