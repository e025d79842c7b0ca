//! `archive find`: streams archived documents to standard output.

use std::io::{self, BufWriter, IsTerminal, Write};

use bson::RawDocument;
use indicatif::ProgressBar;

use super::{
    csv::{CsvRows, field_name},
    scope::{ReaderOptions, Scope},
};
use crate::{
    archive::{ArchiveSet, Found, IdReadings, Search, SearchDepth, Selection, write_json},
    cli::{Exit, Failure, progress},
    model::{Matcher, Namespace, id_readings},
    retention::mistakes,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    /// Canonical Extended JSON, one document to a line
    Json,
    /// Concatenated BSON, exactly as it was stored
    Bson,
    /// The --fields of each document, for a spreadsheet
    Csv,
}

#[derive(clap::Args)]
pub struct FindArgs {
    /// The collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    /// Only documents that match this query, in Extended JSON or as in mongosh
    #[arg(long = "where", value_name = "JSON", value_parser = Matcher::parse)]
    filter: Option<Matcher>,
    /// Only the document with this _id: Extended JSON or as mongosh prints it, a bare string, or the digits of an ObjectId or UUID
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    id: Option<String>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    reader: ReaderOptions,
    /// The columns of --output csv, such as _id,total,customer.name
    #[arg(long, value_name = "FIELDS", value_delimiter = ',', value_parser = field_name)]
    fields: Vec<String>,
    /// How to write the documents
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    output: Output,
    /// Also print versions that a later export replaced
    #[arg(long)]
    all_versions: bool,
}

/// Writes what a search finds.
struct Printer {
    out: BufWriter<io::Stdout>,
    output: Output,
    rows: CsvRows,
    /// A document goes through it, so that a failure leaves no half of a line behind.
    line: Vec<u8>,
    has_found: bool,
    inexact: u64,
    exit: Exit,
}

pub async fn run(args: &FindArgs) -> Result<Exit, Failure> {
    if args.fields.is_empty() == (args.output == Output::Csv) {
        return Err(Failure::usage("--output csv and --fields go together, as in --output csv --fields _id,total"));
    }
    let config = args.reader.load(&args.scope.place).await?;
    let (range, filter) = (args.scope.range()?, args.filter.clone());
    let selection = Selection { range, filter, all_versions: args.all_versions, latest_export_first: false };
    let (out, rows) = (BufWriter::with_capacity(1 << 18, io::stdout()), CsvRows::new(&args.fields));
    let mut printer =
        Printer { out, output: args.output, rows, line: Vec::new(), has_found: false, inexact: 0, exit: Exit::Fine };
    let bar = if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress("batches") };
    if let Some(note) = args.scope.written_off(&config, &args.collection).await? {
        tracing::warn!("{note}");
    }
    let archives = args.scope.place.archives_with_batches(&config, &args.collection).await?;
    for missed in args.scope.place.unlisted(&config, &args.collection).await? {
        tracing::error!("{missed}");
        printer.exit = Exit::Incomplete;
    }
    if args.output == Output::Csv {
        printer.rows.header(&mut printer.line)?;
        printer.out.write_all(&printer.line)?;
    }
    let set = ArchiveSet::around(&archives, &config).await;
    if let Some(id) = &args.id {
        let (_, found) = look_up(set, &selection, id).await?;
        found.into_iter().try_for_each(|found| printer.print(found))?;
        if !printer.has_found {
            tracing::warn!("no archived document has this _id");
        }
    } else {
        let mut search = Search::start(set, selection.clone(), SearchDepth::Whole).await?;
        while let Some(found) = search.next().await? {
            bar.inc(1);
            printer.print(found)?;
        }
    }
    bar.finish_and_clear();
    let (has_found, exit) = (printer.has_found, printer.finish()?);
    mistakes::in_search(&archives, &selection, has_found).await?.map_or(Ok(exit), |mistake| Err(mistake.into()))
}

/// What the archive has under a typed `_id`. With it, if there is a document, the selection that gives just that.
pub async fn look_up(
    set: ArchiveSet,
    within: &Selection,
    id: &str,
) -> Result<(Option<Selection>, Vec<Found>), Failure> {
    let mut readings = IdReadings::new(id_readings(id));
    let narrow =
        |readings: &IdReadings| readings.narrow(within).map_err(|error| Failure::usage(format!("--id: {error}")));
    let mut found = Search::start(set, narrow(&readings)?, SearchDepth::Whole).await?.all().await?;
    Ok((readings.settle(&mut found).then(|| narrow(&readings)).transpose()?, found))
}

impl Printer {
    fn print(&mut self, found: Found) -> io::Result<()> {
        match found {
            Found::Documents { documents, .. } => {
                self.has_found |= !documents.is_empty();
                for document in &documents {
                    match self.render(document) {
                        Ok(()) if self.output == Output::Bson => self.out.write_all(document)?,
                        Ok(()) => self.out.write_all(&self.line)?,
                        Err(error) => {
                            tracing::error!(%error, "a document is left out");
                            self.exit = Exit::Incomplete;
                        }
                    }
                }
            }
            Found::Damaged { damage, is_replaced: true } => {
                tracing::warn!(%damage, "a batch is damaged, but newer ones hold all of its documents")
            }
            Found::Damaged { damage, .. } => {
                tracing::error!(%damage, "a batch is damaged or missing, so the result may be incomplete");
                self.exit = Exit::Incomplete;
            }
        }
        Ok(())
    }

    fn render(&mut self, document: &[u8]) -> io::Result<()> {
        let parsed = || RawDocument::from_bytes(document).map_err(io::Error::other);
        self.line.clear();
        match self.output {
            Output::Bson => {}
            Output::Csv => self.rows.row(parsed()?, &mut self.line)?,
            Output::Json => {
                self.inexact += u64::from(!write_json(&mut self.line, parsed()?)?);
                self.line.push(b'\n');
            }
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<Exit> {
        self.out.flush()?;
        for field in self.rows.empty().filter(|_| self.has_found) {
            tracing::warn!("none of these documents has the field {field:?}, so its column is empty");
        }
        if self.inexact > 0 {
            tracing::error!(
                documents = self.inexact,
                "text that is not UTF-8 had bytes replaced; --output bson is exact"
            );
            self.exit = Exit::Incomplete;
        }
        Ok(self.exit)
    }
}
