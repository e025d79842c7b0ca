//! `archive find`: streams archived documents to standard output.

use std::io::{self, BufWriter, IsTerminal, Write};

use bson::RawDocument;
use indicatif::ProgressBar;

use super::scope::Scope;
use crate::{
    archive::{ArchiveSet, Found, Search, SearchDepth, Selection, write_json},
    cli::{Exit, Failure, progress},
    model::{Matcher, Namespace},
    retention::mistakes,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    /// Canonical Extended JSON, one document to a line
    Json,
    /// Concatenated BSON, exactly as it was stored
    Bson,
}

#[derive(clap::Args)]
pub struct FindArgs {
    /// The collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    /// Only documents that match this query, in Extended JSON or as in mongosh
    #[arg(long = "where", value_name = "JSON", value_parser = Matcher::parse)]
    filter: Option<Matcher>,
    #[command(flatten)]
    scope: Scope,
    /// How to write the documents
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    output: Output,
    /// Also print versions that a later export replaced
    #[arg(long)]
    all_versions: bool,
}

pub async fn run(args: &FindArgs) -> Result<Exit, Failure> {
    let config = args.scope.place.config.load()?;
    let (range, filter) = (args.scope.range()?, args.filter.clone());
    let selection = Selection { range, filter, all_versions: args.all_versions, latest_export_first: false };
    let mut out = BufWriter::with_capacity(1 << 18, io::stdout());
    let (mut exit, mut line) = (Exit::Fine, Vec::new());
    let bar = if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress("batches") };
    if let Some(note) = args.scope.written_off(&config, &args.collection).await? {
        tracing::warn!("{note}");
    }
    let archives = args.scope.place.archives_with_batches(&config, &args.collection).await?;
    for missed in args.scope.place.unlisted(&config, &args.collection).await? {
        tracing::error!("{missed}");
        exit = Exit::Incomplete;
    }
    let (mut has_found, mut inexact) = (false, 0_u64);
    let mut search =
        Search::start(ArchiveSet::around(&archives, &config).await, selection.clone(), SearchDepth::Whole).await?;
    while let Some(found) = search.next().await? {
        bar.inc(1);
        match found {
            Found::Documents { documents, .. } => {
                has_found |= !documents.is_empty();
                for document in &documents {
                    match render(document, args.output, &mut line) {
                        Ok((bytes, is_exact)) => {
                            inexact += u64::from(!is_exact);
                            out.write_all(bytes)?;
                        }
                        Err(error) => {
                            tracing::error!(%error, "a document is left out");
                            exit = Exit::Incomplete;
                        }
                    }
                }
            }
            Found::Damaged { damage, is_replaced: true } => {
                tracing::warn!(%damage, "a batch is damaged, but newer ones hold all of its documents")
            }
            Found::Damaged { damage, .. } => {
                tracing::error!(%damage, "a batch is damaged or missing, so the result may be incomplete");
                exit = Exit::Incomplete;
            }
        }
    }
    bar.finish_and_clear();
    out.flush()?;
    if inexact > 0 {
        tracing::error!(documents = inexact, "text that is not UTF-8 had bytes replaced; --output bson is exact");
        exit = Exit::Incomplete;
    }
    mistakes::in_search(&archives, &selection, has_found).await?.map_or(Ok(exit), |mistake| Err(mistake.into()))
}

/// Also whether it is exact. JSON goes through `line`, so that a failure leaves no half of a line behind.
fn render<'a>(document: &'a [u8], output: Output, line: &'a mut Vec<u8>) -> io::Result<(&'a [u8], bool)> {
    let Output::Json = output else { return Ok((document, true)) };
    line.clear();
    let is_exact = write_json(line, RawDocument::from_bytes(document).map_err(io::Error::other)?)?;
    line.push(b'\n');
    Ok((line, is_exact))
}
