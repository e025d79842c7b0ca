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

    pub fn ready(&self) {
        send(&[NotifyState::Ready]);
    }

    pub fn reloading(&self) {
        let now = NotifyState::monotonic_usec_now().ok();
        send(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
    }

    pub fn stopping(&self) {
        send(&[NotifyState::Stopping]);
    }

    /// `status` must be one line, since a newline would start another message.
    pub fn status(&mut self, status: String) {
        if status != self.status {
            send(&[NotifyState::Status(&status)]);
            self.status = status;
        }
    }

    pub fn feed_watchdog(&mut self) {
        if self.watchdog.is_some_and(|limit| self.fed.elapsed() >= limit / 4) {
            self.fed = Instant::now();
            send(&[NotifyState::Watchdog]);
        }
    }
}

fn send(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!(%error, "cannot notify systemd");
    }
}
