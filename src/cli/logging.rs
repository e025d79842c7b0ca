//! Logs go to standard error, as text or JSON.

use std::{env, io};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::policy::LogFormat;

pub fn start(format: LogFormat) {
    let level = env::var("RETENTIOND_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    // Libraries stay silent at every level, because their logs can hold commands and credentials.
    let ours = Targets::new().with_target("retentiond", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines.with_filter(ours)).try_init();
}
