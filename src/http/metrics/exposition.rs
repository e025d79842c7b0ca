//! Renders the metrics in the background, so a scrape only hands out bytes that are ready.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::watch;

use super::{cap::LabelCap, figures::Figures, text};
use crate::http::Snapshot;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Keeps rendering to a twentieth of one core.
const PAUSE_PER_WORK: u32 = 19;

#[derive(Clone)]
pub struct Exposition(watch::Receiver<Bytes>);

impl Exposition {
    pub fn follow(snapshots: watch::Receiver<Snapshot>) -> std::io::Result<Self> {
        let (mut cap, mut last) = (LabelCap::default(), None);
        let mut changed_text = move || {
            // A copy, since the daemon's loop waits for as long as the snapshot is borrowed.
            let snapshot = snapshots.borrow().clone();
            let mut figures = Figures::of(&snapshot);
            figures.folded = cap.apply(&mut figures.collections, snapshot.config.daemon.max_metric_collections);
            let text = (last.as_ref() != Some(&figures)).then(|| text::encode(last.insert(figures)).map(Bytes::from));
            text.transpose().map_err(std::io::Error::other)
        };
        let (sender, receiver) = watch::channel(changed_text()?.unwrap_or_default());
        // It polls, since the counters move during a turn without a new snapshot.
        std::thread::Builder::new().name("metrics".into()).spawn(move || {
            while !sender.is_closed() {
                let started = Instant::now();
                match changed_text() {
                    Ok(Some(text)) => drop(sender.send_replace(text)),
                    Ok(None) => {}
                    Err(error) => return tracing::error!(%error, "the metrics cannot be rendered"),
                }
                std::thread::sleep((started.elapsed() * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            }
        })?;
        Ok(Self(receiver))
    }

    /// `None` if rendering has stopped, so that old figures never pass for current ones.
    pub fn text(&self) -> Option<Bytes> {
        self.0.has_changed().is_ok().then(|| self.0.borrow().clone())
    }
}
