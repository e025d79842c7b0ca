//! An application that keeps inserting.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bson::{DateTime, RawDocumentBuf, doc};

use super::{Scenario, noise, raw};

const PAUSE: Duration = Duration::from_millis(40);

/// Inserts `{_id, at: now, payload}` until it is stopped or dropped.
pub struct SteadyWriter {
    keep_going: Sender<()>,
    thread: JoinHandle<Vec<RawDocumentBuf>>,
}

impl SteadyWriter {
    pub fn start(scenario: &Scenario, collection: &str) -> Self {
        let collection = scenario.collection(collection);
        let (keep_going, signal) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut written = Vec::new();
            while signal.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let id = i32::try_from(written.len()).unwrap();
                let document = doc! { "_id": id, "at": DateTime::now(), "payload": noise(100) };
                collection.insert_one(&document).run().unwrap();
                written.push(raw(&document));
            }
            written
        });
        Self { keep_going, thread }
    }

    /// Every document that the server acknowledged.
    pub fn stop(self) -> Vec<RawDocumentBuf> {
        drop(self.keep_going);
        self.thread.join().unwrap()
    }
}
