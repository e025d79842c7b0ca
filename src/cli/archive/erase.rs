//! `archive erase`: removes a subject from the archive. Without `--yes` it only shows what it would.

use itertools::Itertools;
use serde::Serialize;

use super::scope::ArchiveOptions;
use crate::{
    cli::{Exit, Failure, FormatOption, connect, progress},
    model::{Matcher, Namespace},
    retention::{EraseOutcome, EraseRequest, Operator, QueryTrust},
};

#[derive(clap::Args)]
pub struct EraseArgs {
    /// The collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    /// The documents to erase, in Extended JSON or as in mongosh
    #[arg(long = "where", value_name = "JSON", value_parser = Matcher::parse)]
    subject: Matcher,
    #[command(flatten)]
    place: ArchiveOptions,
    /// Erase them, rather than only count them
    #[arg(long)]
    yes: bool,
    /// Go ahead though matches are live in MongoDB and will be exported again
    #[arg(long)]
    force: bool,
    /// The reason, for the receipt; give a ticket's number, not a person's name
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,
    #[command(flatten)]
    format: FormatOption,
}

#[derive(Serialize)]
struct EraseReport {
    preview: bool,
    #[serde(flatten)]
    erased: EraseOutcome,
}

pub async fn run(args: &EraseArgs) -> Result<Exit, Failure> {
    if args.subject.filter.query().is_empty() {
        return Err(Failure::usage(
            "an empty --where would erase everything; name the documents to erase, or use `archive prune`",
        ));
    }
    let config = args.place.config.load()?;
    let archives = args.place.configured(&config)?;
    let (mongo, bar) = (connect(&config).await?, progress("batches"));
    let EraseArgs { collection, subject, .. } = args;
    let tick = &|| bar.inc(1);
    let request = EraseRequest {
        held_live: None,
        leads: &[],
        mongo: &mongo,
        config: &config,
        collection,
        archives: &archives,
        subject,
        trust: QueryTrust::Typed,
        tick,
    };
    let erased = match args.yes {
        true => Operator::sign_in(&mongo, &config, &args.reason).await?.erase(&request, args.force).await?,
        false => request.preview().await?,
    };
    bar.finish_and_clear();
    let erased = match erased {
        Some(erased) => erased,
        None => {
            args.place.require_expected(&config, &args.collection).await?;
            request.with_nothing_archived(args.force || !args.yes).await?
        }
    };
    let is_complete = erased.remains().is_empty();
    let report = EraseReport { preview: !args.yes, erased };
    args.format.print(&report, || describe(&report)).map_err(Failure::incomplete)?;
    Ok(if is_complete || !args.yes { Exit::Fine } else { Exit::Incomplete })
}

fn describe(EraseReport { preview, erased }: &EraseReport) -> String {
    let verb = if *preview { "Would erase" } else { "Erased" };
    let EraseOutcome { documents, batches, leftovers, held, live, .. } = *erased;
    let holds = erased.holds.iter().map(|name| format!("{name:?}")).join(", ");
    let names = erased.names.iter().map(Namespace::escaped).join(" and ");
    let lines = [
        Some(format!("{verb} {documents} copies from {batches} batches.")),
        (leftovers > 0).then(|| format!("{verb} {leftovers} earlier revisions of batches, which hold erased copies.")),
        (erased.names.len() > 1).then(|| format!("The collection is archived as {names}.")),
        (held > 0).then(|| format!("{held} copies stay, in conflict with the hold {holds}.")),
        (live > 0).then(|| format!("{live} matches are live in MongoDB and would be exported again.")),
        match erased.live_in_collection {
            Some(all) => (all > live).then(|| {
                format!("In all, {all} matches are live in MongoDB. An erase does not touch them: delete them there.")
            }),
            None => Some("The matches that are live in MongoDB could not be counted: look for them there.".to_owned()),
        },
    ];
    let problems = erased.problems.iter().map(|problem| format!("Not certain: {problem}"));
    let left = (erased.left.iter())
        .map(|left| format!("Not erased: {} in `{}`: {}.", left.collection.escaped(), left.archive, left.problem));
    let rollups = erased.rollups.iter().map(|rollup| rollup.describe(verb));
    let children = erased.children.iter().map(|child| {
        let shared = (child.shared > 0)
            .then(|| format!(" {} more stay, since other archived parents have them too.", child.shared));
        let live = (child.live > 0)
            .then(|| format!(" {} are live in MongoDB. An erase does not touch them: delete them there.", child.live));
        let (documents, collection) = (child.documents, child.collection.escaped());
        format!("{verb} {documents} copies of their children in {collection}.")
            + &shared.into_iter().chain(live).join("")
    });
    let last = preview.then(|| "This was a preview. Add --yes to erase them.".to_owned());
    lines.into_iter().flatten().chain(children).chain(rollups).chain(problems).chain(left).chain(last).join("\n")
}
