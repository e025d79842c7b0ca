//! `archive`: commands on the archive. `list`, `verify`, `find` and `copy` work without MongoDB.

mod copy;
mod csv;
mod erase;
mod evidence;
mod find;
mod list;
mod protect;
mod prune;
mod restore;
mod scope;
mod verify;
mod write_off;

use super::{Exit, Failure};

#[derive(clap::Subcommand)]
pub enum ArchiveCommand {
    /// List the batches
    List(list::ListArgs),
    /// Read every batch back and check it against its manifest
    Verify(verify::VerifyArgs),
    /// Print archived documents
    Find(find::FindArgs),
    /// Put archived documents into a collection, byte for byte
    Restore(restore::RestoreArgs),
    /// Copy an archive into another and verify it; run it again to bring the copy up to date
    Copy(copy::CopyArgs),
    /// Encrypt and sign what was archived before the keys were set; previews unless given --yes
    Protect(protect::ProtectArgs),
    /// Remove batches that are past `archive_retain`; previews unless given --yes
    Prune(prune::PruneArgs),
    /// Remove every version of matching documents; previews unless given --yes
    Erase(erase::EraseArgs),
    /// Record batches as lost when their data is gone for good; previews unless given --yes
    WriteOff(write_off::WriteOffArgs),
    /// Report for an auditor what was done between --from and --to
    #[command(
        mut_arg("from", |from| from.help("Only what was done from this time on, such as 2026-01-31 (UTC)")),
        mut_arg("to", |to| to.help("Only what was done before this time"))
    )]
    Evidence(scope::ReportArgs),
}

pub async fn run(command: &ArchiveCommand) -> Result<Exit, Failure> {
    match command {
        ArchiveCommand::List(args) => list::run(args).await,
        ArchiveCommand::Verify(args) => verify::run(args).await,
        ArchiveCommand::Copy(args) => copy::run(args).await,
        ArchiveCommand::Protect(args) => protect::run(args).await,
        ArchiveCommand::Prune(args) => prune::run(args).await,
        ArchiveCommand::Erase(args) => erase::run(args).await,
        ArchiveCommand::WriteOff(args) => write_off::run(args).await,
        ArchiveCommand::Evidence(args) => evidence::run(args).await,
        ArchiveCommand::Find(args) => find::run(args).await,
        ArchiveCommand::Restore(args) => restore::run(args).await,
    }
}
