//! `archive`: commands on the archive. Only those that write to MongoDB need it to be reachable.

mod find;
mod list;
mod restore;
mod scope;
mod verify;

use super::{Exit, Failure};
use crate::archive::ArchiveError;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the batches
    List(list::Args),
    /// Read every batch back and check it against its manifest
    Verify(verify::Args),
    /// Print archived documents
    Find(find::Args),
    /// Put archived documents into a collection, byte for byte
    Restore(restore::Args),
}

impl From<ArchiveError> for Failure {
    fn from(error: ArchiveError) -> Self {
        Self::incomplete(error)
    }
}

pub async fn run(command: &Command) -> Result<Exit, Failure> {
    match command {
        Command::List(args) => list::run(args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Find(args) => find::run(args).await,
        Command::Restore(args) => restore::run(args).await,
    }
}
