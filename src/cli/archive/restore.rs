//! `archive restore`: puts archived documents into a collection.

use super::scope::Scope;
use crate::{
    archive::{ArchiveSet, Selection},
    cli::{Exit, Failure, FormatOption, connect, database_name, progress},
    model::{Matcher, Namespace},
    retention::{Listed, Restore, Restored, TrailWriter, mistakes},
};

const IDS_IN_TEXT: usize = 20;

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The archived collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    /// The collection to restore into; it is created if it does not exist
    #[arg(long, value_name = "NS", required_unless_present = "into_database")]
    into: Option<Namespace>,
    /// Restore the documents with their children and GridFS files into this database, each collection under its own name
    #[arg(long, value_name = "DB", conflicts_with = "into", value_parser = database_name)]
    into_database: Option<String>,
    /// Only documents that match this query, in Extended JSON or as in mongosh
    #[arg(long = "where", value_name = "JSON", value_parser = Matcher::parse)]
    filter: Option<Matcher>,
    #[command(flatten)]
    scope: Scope,
    /// The reason, for the audit trail
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,
    /// Count what would be restored, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: FormatOption,
}

impl RestoreArgs {
    fn target(&self) -> Namespace {
        let in_database =
            || Namespace::new(self.into_database.as_deref().unwrap_or_default(), &self.collection.collection);
        self.into.clone().unwrap_or_else(in_database)
    }
}

pub async fn run(args: &RestoreArgs) -> Result<Exit, Failure> {
    let config = args.scope.place.config.load()?;
    let (range, filter) = (args.scope.range()?, args.filter.clone());
    let selection = Selection { range, filter, all_versions: false, latest_export_first: true };
    let archives = args.scope.place.archives_with_batches(&config, &args.collection).await?;
    // Before anything is written, and so whether or not it will find something.
    if let Some(mistake) = mistakes::in_search(&archives, &selection, false).await? {
        return Err(mistake.into());
    }
    let mongo = &connect(&config).await?;
    let restore = Restore { mongo, config: &config, into: args.target(), selection, is_dry_run: args.dry_run };
    let (mut report, bar) = (Restored::default(), progress("batches"));
    report.notes.extend(args.dry_run.then(|| "this was a dry run, and nothing was written".to_owned()));
    report.notes.extend(args.scope.written_off(&config, &args.collection).await?);
    let missed = args.scope.place.unlisted(&config, &args.collection).await?;
    report.notes.extend_from_slice(&missed);
    if !args.dry_run {
        let trail = TrailWriter { mongo, config: &config, reason: &args.reason };
        report.notes.extend(record(args, trail).await);
    }
    let restored = match args.into_database {
        Some(_) => restore.run_family(&archives, &mut report, &|| bar.inc(1)).await,
        None => restore.run(ArchiveSet::around(&archives, &config).await, &mut report, &|| bar.inc(1)).await,
    };
    restored.map_err(|error| match report.restored {
        0 => Failure::incomplete(error),
        done => Failure::incomplete(format!(
            "{error}; at least {done} documents were restored, and it is safe to run this again"
        )),
    })?;
    bar.finish_and_clear();
    let printed = args.format.print(&report, || {
        let own = args.into_database.as_ref().map(|_| format!("{}: ", args.target().escaped()));
        own.unwrap_or_default() + &describe(&report)
    });
    let exit = if report.is_whole() && missed.is_empty() { Exit::Fine } else { Exit::Incomplete };
    exit.after(printed)
}

/// The filter may name a person, so the trail says only that there was one.
async fn record(args: &RestoreArgs, trail: TrailWriter<'_>) -> Option<String> {
    let mut detail = format!("into {}", args.target().escaped());
    detail.extend(args.into_database.as_ref().map(|_| ", with its children"));
    detail.extend(args.scope.from.map(|from| format!(", from {from}")));
    detail.extend(args.scope.to.map(|to| format!(", before {to}")));
    detail.extend(args.filter.as_ref().map(|_| ", with a filter"));
    trail.record_if_in_use("restore", &args.collection, detail).await
}

fn describe(report: &Restored) -> String {
    let listed = |Listed { count, ids, .. }: &Listed, what: &str| {
        let ids: String = ids.iter().take(IDS_IN_TEXT).map(|id| format!("  _id {id}\n")).collect();
        if *count == 0 { String::new() } else { format!("{count} {what}:\n{ids}") }
    };
    let mut text = format!("{} restored, {} already present\n", report.restored, report.already_present);
    text += &listed(&report.conflicts, "in conflict with a live document, and not restored");
    text += &listed(
        &report.collisions,
        "colliding with another archived document of the same _id; `archive find` gives each, or restore them elsewhere with --from and --to",
    );
    text.extend(report.damaged.iter().map(|damage| format!("not read: {damage}\n")));
    for child in &report.children {
        text += &format!("{}: {}", child.into.escaped(), describe(&child.report));
    }
    let incomplete = report.incomplete_files;
    text.extend(
        (incomplete > 0).then(|| format!("{incomplete} GridFS files lack chunks, which the archive does not have\n")),
    );
    text.extend(report.notes.iter().map(|note| format!("note: {note}\n")));
    text
}
