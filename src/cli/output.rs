//! Results on standard output, as a table or as JSON.

use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use textwrap::{Options, WordSeparator, WordSplitter};

use super::Failure;

const WIDTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct FormatOption {
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub format: Format,
}

impl FormatOption {
    pub fn print(&self, report: &impl Serialize, as_text: impl FnOnce() -> String) -> io::Result<()> {
        match self.format {
            Format::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(report)?),
            Format::Table => as_text().trim_end().lines().try_for_each(say),
        }
    }
}

/// Names come from the database, and must not control the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A line of a report, which stays one line whatever names it holds.
pub fn line(text: &str) -> String {
    printable(text) + "\n"
}

/// A paragraph, with one indent for its first line and another for the rest.
pub fn wrap(text: &str, first: &str, others: &str) -> String {
    let options = Options::new(WIDTH)
        .initial_indent(first)
        .subsequent_indent(others)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options) + "\n"
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

/// One line of result.
pub fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}

/// Asks on the terminal. Anything but a yes is a no, and the error then ends with `otherwise`.
pub fn confirm(question: &str, otherwise: &str) -> Result<(), Failure> {
    if !io::stdin().is_terminal() {
        let cause = "there is no terminal to ask for confirmation";
        return Err(Failure::usage(format!("{cause}, so {otherwise}; pass --yes to go ahead")));
    }
    let mut answer = String::new();
    write!(io::stderr(), "{question} [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer))
        .map_err(|error| Failure::incomplete(format!("cannot ask: {error}; pass --yes")))?;
    let is_yes = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    if is_yes { Ok(()) } else { Err(Failure::incomplete(format!("cancelled; {otherwise}"))) }
}

/// A running count on standard error, drawn only on a terminal.
pub fn progress(unit: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {human_pos} {msg} in {elapsed}").expect("the template is valid");
    ProgressBar::new_spinner().with_style(style).with_message(unit)
}
