//! `run`: the daemon, or one cycle.

use super::{Exit, Failure, ReportOptions, table};
use crate::daemon::{self, Finished, RunVerdict};

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    options: ReportOptions,
    /// Finish all the work that is due, then exit
    #[arg(long)]
    once: bool,
}

pub async fn run(args: &RunArgs) -> Result<Exit, Failure> {
    let config = args.options.config.load()?;
    if !args.once {
        daemon::run(&args.options.config.path, config).await?;
        return Ok(Exit::Fine);
    }
    let cycle = daemon::run_once(config).await?;
    cycle.errors.iter().for_each(|error| tracing::error!(%error, "the cycle is incomplete"));
    let is_complete = cycle.errors.is_empty() && cycle.collections.iter().all(|one| one.error.is_none());
    // The exit status matters more than a reader that has gone.
    let _ = args.options.format.print(&cycle, || {
        let is_eventful = |one: &&Finished| {
            one.archived + one.deleted + one.pruned > 0
                || one.result != RunVerdict::Done
                || one.children.iter().any(|child| child.archived + child.deleted > 0)
        };
        let rows: Vec<_> = cycle.collections.iter().filter(is_eventful).flat_map(cells).collect();
        let header = ["COLLECTION", "ARCHIVED", "DELETED", "PRUNED", "RESULT"];
        if rows.is_empty() { String::new() } else { table(header, rows) }
    });
    Ok(if is_complete { Exit::Fine } else { Exit::Incomplete })
}

fn cells(one: &Finished) -> Vec<[String; 5]> {
    let result = match one.result {
        RunVerdict::Done => "done".to_owned(),
        RunVerdict::Waiting => format!("waiting ({})", one.waiting.join("; ")),
        RunVerdict::Failed => "failed".to_owned(),
    };
    let own =
        [one.namespace.to_string(), one.archived.to_string(), one.deleted.to_string(), one.pruned.to_string(), result];
    let children = one.children.iter().map(|child| {
        [
            child.namespace.to_string(),
            child.archived.to_string(),
            child.deleted.to_string(),
            "-".into(),
            "with their parents".into(),
        ]
    });
    [own].into_iter().chain(children).collect()
}
