//! `completions` and `manpages`: help for the shell, generated from the command line's own definition.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use clap::Command;

use super::{Exit, Failure};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to write the script for
    #[arg(value_enum, ignore_case = true)]
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManpagesArgs {
    /// An existing folder, such as /usr/local/share/man/man1
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn completions(args: &CompletionsArgs, mut root: Command) -> Result<Exit, Failure> {
    // The generator panics when a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "retentiond", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Fine)
}

pub fn manpages(args: &ManpagesArgs, root: Command) -> Result<Exit, Failure> {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    write_pages(&root, &args.folder).map_err(|error| {
        let folder = args.folder.display();
        Failure::incomplete(format!("cannot write to {folder}: {error}; name a folder that exists and is writable"))
    })?;
    Ok(Exit::Fine)
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("retentiond ", env!("CARGO_PKG_VERSION")));
    // An empty date would be left out of the title line, and the source would take its place.
    page.date("\"\"").generate_to(folder)?;
    command.get_subcommands().try_for_each(|subcommand| write_pages(subcommand, folder))
}
