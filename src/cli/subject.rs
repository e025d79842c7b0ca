//! `subject`: requests about one person's data, live and archived.

use std::io::{self, BufWriter, Write};

use bson::RawDocument;

use super::{
    ConfigOption, Exit, Failure, Format, FormatOption, connect, hold::report_placement, line, not_blank, progress, say,
    table,
};
use crate::{
    archive::write_json,
    model::Namespace,
    mongo::control::{Signature, SubjectCount, SubjectReceipt},
    policy::Config,
    retention::{Operator, SubjectErasure, SubjectError, SubjectRequest, Whence},
};

#[derive(clap::Subcommand)]
pub enum SubjectCommand {
    /// Print all of a person's documents, live and archived, with their children
    Show {
        #[command(flatten)]
        person: Person,
        #[command(flatten)]
        format: FormatOption,
    },
    /// Place a legal hold on all of them
    Hold {
        #[command(flatten)]
        person: Person,
        /// The reason, for the audit trail
        #[arg(long, value_name = "TEXT", value_parser = not_blank)]
        reason: String,
        /// Exit with 0 even if nothing matches yet
        #[arg(long)]
        allow_empty: bool,
    },
    /// End the holds that `subject hold` placed
    Release {
        #[command(flatten)]
        person: Person,
        /// The reason, for the audit trail
        #[arg(long, value_name = "TEXT", value_parser = not_blank)]
        reason: String,
    },
    /// Remove all of them from MongoDB and from every archive; previews unless given --yes
    Erase {
        #[command(flatten)]
        person: Person,
        /// The reason, for the receipt; give a ticket's number, not a person's name
        #[arg(long, value_name = "TEXT", default_value = "no reason given")]
        reason: String,
        /// Erase them, rather than only count them
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        format: FormatOption,
    },
}

#[derive(clap::Args)]
pub struct Person {
    /// The name under [subjects] in the policy file, such as customer
    subject: String,
    /// The person's identifier: a number, a text, or the digits of an ObjectId or UUID
    #[arg(allow_negative_numbers = true)]
    identifier: String,
    #[command(flatten)]
    config: ConfigOption,
}

impl Person {
    fn request<'a>(&'a self, config: &'a Config) -> Result<SubjectRequest<'a>, Failure> {
        SubjectRequest::new(config, &self.subject, &self.identifier)
            .map_err(|error: SubjectError| Failure::usage(error))
    }
}

pub async fn run(command: &SubjectCommand) -> Result<Exit, Failure> {
    use SubjectCommand::{Erase, Hold, Release, Show};
    let (Show { person, .. } | Hold { person, .. } | Release { person, .. } | Erase { person, .. }) = command;
    let config = &person.config.load()?;
    let (request, mongo) = (person.request(config)?, &connect(config).await?);
    let sign_in = async |reason: &str| Operator::sign_in(mongo, config, &request.without_identifier(reason)).await;
    match command {
        Show { format, .. } => {
            let mut printer = DocumentList::start(format.format, request.name)?;
            let problems =
                request.show(mongo, &mut |name, whence, document| printer.add(name, whence, document)).await?;
            printer.finish(problems)
        }
        Hold { reason, allow_empty, .. } => {
            let unsafe_yet =
                |error| Failure::incomplete(format!("{error}; the hold is not safely in force, so run this again"));
            let (holds, doubts) = request.hold(&sign_in(reason).await?).await.map_err(unsafe_yet)?;
            let reports: Vec<_> = holds.iter().map(|(name, placed)| report_placement(name, placed, true)).collect();
            reports.into_iter().collect::<Result<(), _>>()?;
            let is_empty =
                holds.iter().all(|(_, placed)| placed.matches.live.count + placed.matches.archived.count == 0);
            let empty = "they match nothing; check the identifier, or add --allow-empty".to_owned();
            match doubts.into_iter().chain((is_empty && !allow_empty).then_some(empty)).next() {
                Some(problem) => Err(Failure::incomplete(format!("the holds are recorded, but {problem}"))),
                None => Ok(Exit::Fine),
            }
        }
        Release { reason, .. } => {
            let released = request.release(&sign_in(reason).await?).await?;
            released.iter().try_for_each(|name| say(&format!("Released the hold {name:?}.")))?;
            match released.is_empty() {
                true => {
                    Err(Failure::usage("`subject hold` has placed no hold for this person; see `retentiond hold list`"))
                }
                false => Ok(say("The next cycle restores any TTL that was parked for them.").map(|()| Exit::Fine)?),
            }
        }
        Erase { reason, yes, format, .. } => {
            let (operator, bar) = (if *yes { Some(sign_in(reason).await?) } else { None }, progress("steps"));
            let erased = request.erase(mongo, operator.as_ref(), &|| bar.inc(1)).await?;
            bar.finish_and_clear();
            format.print(&erased, || describe(&erased)).map_err(Failure::incomplete)?;
            Ok(if erased.finished || erased.preview { Exit::Fine } else { Exit::Incomplete })
        }
    }
}

fn counts_and_remains(receipt: &SubjectReceipt) -> String {
    let row = |SubjectCount { collection, live, archived }: &SubjectCount| {
        [collection.to_string(), live.to_string(), archived.to_string()]
    };
    let remains: String = receipt.remains.iter().map(|rest| line(&format!("Remains: {rest}"))).collect();
    table(["COLLECTION", "LIVE", "COPIES IN ALL ARCHIVES"], receipt.collections.iter().map(row)) + &remains
}

pub fn receipt_text(receipt: &SubjectReceipt) -> String {
    let (SubjectReceipt { id, subject, finished_at, .. }, Signature { at, by, reason }) = (receipt, &receipt.signature);
    let state = finished_at.map_or_else(|| "UNFINISHED".to_owned(), |at| format!("finished at {at}"));
    line(&format!("Receipt {id}: erasure of one {subject}, asked by {by} at {at} ({reason}), {state}"))
        + &counts_and_remains(receipt)
}

fn describe(SubjectErasure { preview, finished, receipt, advice }: &SubjectErasure) -> String {
    let mut text =
        if *preview { "Would erase:\n".to_owned() + &counts_and_remains(receipt) } else { receipt_text(receipt) };
    text.extend(advice.iter().map(|one| line(&format!("To finish: {one}"))));
    if *finished && receipt.collections.iter().all(|count| count.live + count.archived == 0) {
        text += "Nothing of this person could be erased. If you expected data, check the identifier, and its capital letters.\n";
    }
    text + if *preview { "This was a preview. Add --yes to erase them." } else { "" }
}

/// Prints documents as they are found, since a person's files may not fit in memory.
struct DocumentList {
    out: BufWriter<io::Stdout>,
    is_json: bool,
    last: Option<(Namespace, Whence)>,
    count: u64,
    problems: Vec<String>,
    written: io::Result<()>,
}

impl DocumentList {
    fn start(format: Format, subject: &str) -> io::Result<Self> {
        let (mut out, is_json) = (BufWriter::new(io::stdout()), format == Format::Json);
        if is_json {
            write!(out, "{{\"subject\":{},\"documents\":[", serde_json::json!(subject))?;
        }
        Ok(Self { out, is_json, last: None, count: 0, problems: Vec::new(), written: Ok(()) })
    }

    fn add(&mut self, collection: &Namespace, whence: Whence, document: &RawDocument) {
        let mut json = Vec::new();
        match write_json(&mut json, document) {
            Ok(true) => {}
            Ok(false) => {
                self.problems.push(format!("{}: text that is not UTF-8 had bytes replaced", collection.escaped()))
            }
            Err(error) => return self.problems.push(format!("{}: {error}", collection.escaped())),
        }
        let (json, place) = (String::from_utf8_lossy(&json), Some((collection.clone(), whence)));
        let text = if self.is_json {
            let (name, source) = (serde_json::json!(collection), serde_json::json!(whence));
            format!(
                "{}\n{{\"collection\":{name},\"source\":{source},\"document\":{json}}}",
                if self.count > 0 { "," } else { "" }
            )
        } else {
            let heading = line(&format!("{collection}, {}:", if whence == Whence::Live { "live" } else { "archived" }));
            (if place == self.last { String::new() } else { heading }) + &line(&json)
        };
        (self.last, self.count) = (place, self.count + 1);
        if self.written.is_ok() {
            self.written = self.out.write_all(text.as_bytes());
        }
    }

    fn finish(mut self, mut problems: Vec<String>) -> Result<Exit, Failure> {
        problems.append(&mut self.problems);
        let end = match self.is_json {
            true => format!("\n],\"problems\":{}}}\n", serde_json::json!(problems)),
            false => {
                problems.iter().map(|one| line(&format!("Not certain: {one}"))).collect::<String>()
                    + &format!("{} documents.\n", self.count)
            }
        };
        let printed = self.written.and_then(|()| self.out.write_all(end.as_bytes())).and_then(|()| self.out.flush());
        if problems.is_empty() { Exit::Fine } else { Exit::Incomplete }.after(printed)
    }
}
