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

    pub(super) fn note_command(&self, command: &Document) {
        if command.keys().next().is_some_and(|name| !READS_AND_WRITES.contains(&name.as_str())) {
            self.note_other();
        }
    }

    /// An operation that is neither a read nor a write.
    pub fn note_other(&self) {
        self.operations.fetch_sub(1, Relaxed);
    }

    pub fn totals(&self) -> OwnTraffic {
        OwnTraffic { operations: self.operations.load(Relaxed), slow: 0, in_flight: self.in_flight.load(Relaxed) }
    }
}
