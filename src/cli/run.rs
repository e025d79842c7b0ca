//! `run`: the daemon, or one cycle.

use super::{
    Exit, Failure,
    options::ConfigOption,
    output::{FormatOption, table},
};
use crate::daemon;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigOption,
    /// Finish all the work that is due, then exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    format: FormatOption,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    if !args.once {
        daemon::run(&args.config.path, config).await?;
        return Ok(Exit::Fine);
    }
    let cycle = daemon::run_once(config).await?;
    cycle.errors.iter().for_each(|error| tracing::error!(%error, "the cycle is incomplete"));
    let is_complete = cycle.errors.is_empty() && cycle.collections.iter().all(|one| one.error.is_none());
    // The exit status matters more than a reader that has gone.
    let _ = args.format.print(&cycle, |cycle| {
        let eventful = cycle.collections.iter().filter(|one| one.archived + one.deleted > 0 || one.error.is_some());
        let result = |error: &Option<String>| if error.is_some() { "failed" } else { "done" }.to_owned();
        let rows: Vec<_> = eventful
            .map(|one| {
                [one.namespace.to_string(), one.archived.to_string(), one.deleted.to_string(), result(&one.error)]
            })
            .collect();
        if rows.is_empty() { String::new() } else { table(["COLLECTION", "ARCHIVED", "DELETED", "RESULT"], rows) }
    });
    Ok(if is_complete { Exit::Fine } else { Exit::Incomplete })
}
