//! `archive find`: streams archived documents to standard output.

use std::io::{self, BufWriter, Write};

use bson::{Bson, Document, RawDocument, Utf8Lossy};

use super::scope::Scope;
use crate::{
    archive::{Found, Search, Selection},
    cli::{Exit, Failure},
    policy::Namespace,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    /// Canonical Extended JSON, one document to a line
    Json,
    /// Concatenated BSON, exactly as it was stored
    Bson,
}

#[derive(clap::Args)]
pub struct Args {
    /// The collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    #[command(flatten)]
    scope: Scope,
    /// How to write the documents
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    output: Output,
    /// Also print versions that a later export replaced
    #[arg(long)]
    all_versions: bool,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let config = args.scope.config.load()?;
    let selection = Selection { range: args.scope.range()?, all_versions: args.all_versions, backwards: false };
    let mut out = BufWriter::with_capacity(1 << 18, io::stdout());
    let mut exit = Exit::Fine;
    for shelf in args.scope.stocked_shelves(&config, &args.collection).await? {
        let mut search = Search::start(shelf, selection.clone()).await?;
        while let Some(found) = search.next().await? {
            match found {
                Found::Documents { documents, .. } => {
                    documents.iter().try_for_each(|document| write(&mut out, document, args.output))?
                }
                Found::Damaged { damage, is_replaced: true } => {
                    tracing::warn!(%damage, "a batch is damaged, but newer ones hold all of its documents")
                }
                Found::Damaged { damage, .. } => {
                    tracing::error!(%damage, "a batch is damaged, so the result may be incomplete");
                    exit = Exit::Incomplete;
                }
            }
        }
    }
    out.flush()?;
    Ok(exit)
}

fn write(out: &mut impl Write, document: &[u8], output: Output) -> io::Result<()> {
    match output {
        Output::Bson => out.write_all(document),
        Output::Json => {
            let decoded = RawDocument::from_bytes(document)
                .and_then(Utf8Lossy::<Document>::try_from)
                .map_err(io::Error::other)?;
            serde_json::to_writer(&mut *out, &Bson::Document(decoded.0).into_canonical_extjson())?;
            out.write_all(b"\n")
        }
    }
}
