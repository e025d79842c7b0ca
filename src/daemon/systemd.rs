//! Messages to systemd. Without its socket they go nowhere.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

pub struct Systemd {
    watchdog: Option<Duration>,
    fed: Instant,
    status: String,
}

impl Systemd {
    pub fn new() -> Self {
        Self { watchdog: sd_notify::watchdog_enabled(), fed: Instant::now(), status: String::new() }
    }

    /// `status` must be one line, since a newline would start another message.
    pub fn status(&mut self, status: String) {
        if status != self.status {
            notify(&[NotifyState::Status(&status)]);
            self.status = status;
        }
    }

    pub fn feed_watchdog(&mut self) {
        if self.watchdog.is_some_and(|limit| self.fed.elapsed() >= limit / 4) {
            self.fed = Instant::now();
            notify(&[NotifyState::Watchdog]);
        }
    }
}

pub fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!(%error, "cannot notify systemd");
    }
}
