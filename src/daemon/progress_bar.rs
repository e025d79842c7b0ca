//! The bar that `run --once` shows on a terminal.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{
    model::Namespace,
    mongo::read::observe::Count,
    retention::{Context, Tally, status_without_totals},
};

const REDRAWN_EVERY: Duration = Duration::from_millis(250);
const COUNTS_ONLY: &str = "{spinner} {human_pos} deleted, {msg} archived in {elapsed}";
const WITH_BACKLOG: &str = "{wide_bar} {human_pos} of {human_len} deleted, {msg} archived, {eta} left";

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

/// It draws until it is dropped. Without a terminal it does nothing.
pub async fn show(context: &Context, tallies: &BTreeMap<Namespace, Arc<Tally>>) -> Infallible {
    let bar =
        ProgressBar::no_length().with_style(style(COUNTS_ONLY)).with_message("0").with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        return std::future::pending().await;
    }
    let total = |of: fn(&Tally) -> u64| tallies.values().map(|tally| of(tally)).sum::<u64>();
    let measure = async {
        let namespaces = tallies.keys().cloned().collect();
        let rows = status_without_totals(&context.mongo, &context.config, namespaces, &[]).await.unwrap_or_default();
        let moving = rows.iter().filter(|row| !row.state.is_stopped());
        if let left @ 1.. = moving.filter_map(|row| row.drain.backlog).sum::<u64>() {
            bar.set_length(left + total(|tally| tally.deleted.get()));
            bar.set_style(style(WITH_BACKLOG));
        }
    };
    let draw = async {
        loop {
            bar.set_position(total(|tally| tally.deleted.get()));
            bar.set_message(Count::exactly(total(|tally| tally.archived.get())).to_string());
            tokio::time::sleep(REDRAWN_EVERY).await;
        }
    };
    futures::future::join(measure, draw).await.1
}
