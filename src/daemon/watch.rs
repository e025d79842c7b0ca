//! `watch = true`: notices that the policy file, or a secret that it names, has changed.
//!
//! It reads them again and again. Kubernetes swaps a link to their folder, which gives no event on the files.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use super::{reload::load, state::Daemon};
use crate::policy::Secret;

const PERIOD: Duration = Duration::from_secs(2);

/// What a reload would find, or why it would fail.
type FileState = Result<(String, Secret, Option<Secret>), String>;

pub struct FileWatch {
    next: Instant,
    last: Option<FileState>,
    /// So that a bad file is reported once.
    tried: Option<FileState>,
}

impl FileWatch {
    pub fn new() -> Self {
        Self { next: Instant::now(), last: None, tried: None }
    }

    /// A change counts once two readings agree, since a file that is half written can be valid.
    pub fn wants_reload(&mut self, daemon: &Daemon, path: &Path) -> bool {
        let began = Instant::now();
        if !daemon.config.daemon.watch || began < self.next {
            return false;
        }
        let reading = load(path).map_err(|error| error.to_string());
        let reading = reading.map(|(config, (uri, token))| (config.edition.of_text, uri, token));
        self.next = began + PERIOD.max(began.elapsed() * 50);
        let is_settled = self.last.replace(reading.clone()).as_ref() == Some(&reading);
        let snapshot = daemon.snapshot.borrow();
        let in_force = Ok((daemon.config.edition.of_text.clone(), daemon.uri.clone(), snapshot.token.clone()));
        if reading == in_force && snapshot.reload_error.is_none() {
            self.tried = None;
            return false;
        }
        is_settled && self.tried.replace(reading.clone()) != Some(reading)
    }
}
