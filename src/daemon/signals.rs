//! Signals, as requests to the main loop.

use futures::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;

use super::DaemonError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Reload,
    Stop,
}

pub struct Requests(Signals);

impl Requests {
    pub fn listen() -> Result<Self, DaemonError> {
        Signals::new([SIGHUP, SIGINT, SIGTERM]).map(Self).map_err(DaemonError::Signals)
    }

    pub async fn next(&mut self) -> Request {
        if self.0.next().await == Some(SIGHUP) { Request::Reload } else { Request::Stop }
    }
}
