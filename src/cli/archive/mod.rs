//! `archive`: commands on the archive. `list`, `verify` and `find` work without MongoDB.

mod erase;
mod evidence;
mod find;
mod list;
mod prune;
mod restore;
mod scope;
mod verify;
mod write_off;

use super::{Exit, Failure};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the batches
    List(scope::Review),
    /// Read every batch back and check it against its manifest
    Verify(scope::Review),
    /// Print archived documents
    Find(find::Args),
    /// Put archived documents into a collection, byte for byte
    Restore(restore::Args),
    /// Remove batches that are past `archive_retain`; previews unless given --yes
    Prune(prune::Args),
    /// Remove every version of matching documents; previews unless given --yes
    Erase(erase::Args),
    /// Give up batches whose data is gone for good; previews unless given --yes
    WriteOff(write_off::Args),
    /// Report for an auditor what was done between --from and --to
    #[command(
        mut_arg("from", |from| from.help("Only what was done from this time on, such as 2026-01-31 (UTC)")),
        mut_arg("to", |to| to.help("Only what was done before this time"))
    )]
    Evidence(scope::Review),
}

pub async fn run(command: &Command) -> Result<Exit, Failure> {
    match command {
        Command::List(args) => list::run(args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Prune(args) => prune::run(args).await,
        Command::Erase(args) => erase::run(args).await,
        Command::WriteOff(args) => write_off::run(args).await,
        Command::Evidence(args) => evidence::run(args).await,
        Command::Find(args) => find::run(args).await,
        Command::Restore(args) => restore::run(args).await,
    }
}
