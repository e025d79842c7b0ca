//! What the daemon last knew.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    audit::Report,
    policy::{Moment, Namespace},
    retention::{Outlook, Tally},
};

/// The loop turns several times a second, and never waits for MongoDB or a store.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Snapshot {
    pub heartbeat: Instant,
    pub is_mongodb_up: bool,
    pub was_reload_successful: bool,
    pub report: Option<Arc<Report>>,
    /// The last time that the audit ran and no collection's work was failing.
    pub last_success: Option<Moment>,
    pub work: BTreeMap<Namespace, Work>,
}

#[derive(Clone, Default)]
pub struct Work {
    pub tally: Arc<Tally>,
    pub last_success: Option<Moment>,
    pub error: Option<String>,
    pub outlook: Option<Outlook>,
}

impl Default for Snapshot {
    fn default() -> Self {
        Self {
            heartbeat: Instant::now(),
            is_mongodb_up: false,
            was_reload_successful: true,
            report: None,
            last_success: None,
            work: BTreeMap::new(),
        }
    }
}

impl Snapshot {
    pub(super) fn unhealthy(&self) -> Option<&'static str> {
        (self.heartbeat.elapsed() > LONGEST_SILENCE).then_some("the main loop has stopped\n")
    }

    pub(super) fn unready(&self) -> Option<&'static str> {
        match self.report {
            _ if !self.is_mongodb_up => Some("MongoDB is not reachable\n"),
            None => Some("the first audit has not finished\n"),
            Some(_) => self.unhealthy(),
        }
    }
}
