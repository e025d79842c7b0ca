//! `archive prune`: expires old batches. Without `--yes` it only shows them.

use bytesize::ByteSize;
use serde::Serialize;

use super::scope::ArchiveOptions;
use crate::{
    archive::CollectionArchive,
    cli::{Exit, Failure, FormatOption, connect, line, progress},
    model::Namespace,
    retention::{
        Damaged, Operator, Pruning, Unreached, WorkError, heir_of, is_child, left_behind, plan_pruning, unreached,
    },
};

#[derive(clap::Args)]
pub struct PruneArgs {
    /// Only this collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Option<Namespace>,
    #[command(flatten)]
    place: ArchiveOptions,
    /// Remove the batches, rather than only show them
    #[arg(long)]
    yes: bool,
    /// Also remove damaged batches, going by the times in their names
    #[arg(long)]
    include_damaged: bool,
    /// The reason, for the receipt
    #[arg(long, value_name = "TEXT", default_value = "past archive_retain")]
    reason: String,
    #[command(flatten)]
    format: FormatOption,
}

#[derive(Serialize)]
struct PruneReport {
    preview: bool,
    collections: Vec<Pruning>,
    not_pruned: Vec<Unreached>,
}

/// A folder that cannot be read counts, since pruning it tells what is wrong.
async fn any_exists(archives: &[CollectionArchive]) -> bool {
    for archive in archives {
        if !matches!(archive.has_batches().await, Ok(false)) || !matches!(archive.owner().await, Ok(None)) {
            return true;
        }
    }
    false
}

pub async fn run(args: &PruneArgs) -> Result<Exit, Failure> {
    let config = args.place.config.load()?;
    let mongo = connect(&config).await?;
    let control = mongo.control(&config.daemon.control_database);
    let mut archives = args.place.archives(&config, args.collection.as_ref()).await?;
    let left = left_behind(&control, &config, &args.place.configured(&config)?).await?;
    let under_former_names =
        left.iter().filter(|(archive, heir)| Some(heir) == args.collection.as_ref() && archive.namespace != *heir);
    archives.extend(under_former_names.map(|(archive, _)| archive.clone()));
    for parent in archives.clone().iter().filter(|_| args.collection.is_some()) {
        archives
            .extend(parent.links().await?.below(&parent.namespace).iter().map(|child| parent.store().archive(child)));
    }
    // Children wait for their parents.
    archives.sort_by_cached_key(|archive| is_child(&config, archive));
    if let Some(collection) = &args.collection
        && !any_exists(&archives).await
    {
        args.place.require_expected(&config, collection).await?;
    }
    let operator = if args.yes { Some(Operator::sign_in(&mongo, &config, &args.reason).await?) } else { None };
    let (bar, mut exit) = (progress("batches"), Exit::Fine);
    let mut report = PruneReport { preview: !args.yes, collections: Vec::new(), not_pruned: Vec::new() };
    let damaged = if args.include_damaged { Damaged::Go } else { Damaged::Stay };
    for archive in archives {
        let (tick, heir) = (|| bar.inc(1), heir_of(&archive, &left));
        let pruned = match &operator {
            Some(operator) => operator.prune(&archive, heir, damaged, &tick).await,
            None => plan_pruning(&mongo, &config, &archive, heir, damaged, &report.collections, &tick).await,
        };
        let passed_over = match pruned {
            Ok(pruning) => {
                let is_pruned = pruning.is_some();
                report.collections.extend(pruning);
                unreached(&config, &archive, is_pruned, args.collection.is_some(), &left).await.map_err(WorkError::from)
            }
            Err(error) => Err(error),
        };
        match passed_over {
            Ok(folders) => report.not_pruned.extend(folders),
            Err(error) => {
                tracing::error!(namespace = %archive.namespace.escaped(), %error, "pruning stopped");
                exit = Exit::Incomplete;
            }
        }
    }
    bar.finish_and_clear();
    let is_told = exit == Exit::Fine || !report.collections.is_empty();
    let text = || if is_told { describe(&report) } else { String::new() };
    args.format.print(&report, text).map_err(Failure::incomplete)?;
    let is_refused = report.collections.iter().flat_map(|pruning| &pruning.old_versions).any(|one| one.is_refused);
    Ok(if is_refused { Exit::Incomplete } else { exit })
}

fn describe(report: &PruneReport) -> String {
    let verb = if report.preview { "would remove" } else { "removed" };
    let one = |pruning: &Pruning| {
        let Pruning { namespace, archive, batches, documents, bytes, kept, old_versions, .. } = pruning;
        let kept = kept.iter().map(|kept| format!("  kept {}: {}\n", kept.path, kept.why));
        let kept: String = kept.chain(old_versions.iter().map(|one| format!("  {}\n", one.problem))).collect();
        let size = ByteSize(*bytes);
        line(&format!("{namespace} in {archive}: {verb} {batches} batches, {documents} documents, {size}")) + &kept
    };
    let passed_over = |Unreached { archive, namespace, why }: &Unreached| {
        line(&format!("{namespace} in {archive} is not pruned: {why}"))
    };
    let text: String = report.collections.iter().map(one).chain(report.not_pruned.iter().map(passed_over)).collect();
    if text.is_empty() {
        return "No archived collection has a policy with `archive_retain`.".into();
    }
    let can_go_ahead = report.preview && !report.collections.is_empty();
    text + if can_go_ahead { "This was a preview. Add --yes to remove them." } else { "" }
}
