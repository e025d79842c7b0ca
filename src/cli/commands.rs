//! Parses the command line, runs the command, and turns its outcome into an exit status.

use std::{io::Write, process::ExitCode};

use clap::{
    CommandFactory, Parser, Subcommand,
    error::{ContextKind, ContextValue},
};

use super::{
    Exit, Failure, acknowledge, apply, approve, archive, audit, check, explain, failure, hold, init, options, output,
    pause, plan, roles, run, shell_help, status, subject, trail,
};

/// A retention daemon for MongoDB: it audits TTL, archives, and deletes only what it has verified.
#[derive(Parser)]
#[command(name = "retentiond", version, after_help = failure::EXIT_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Validate the policy file, offline
    Check(options::ReportOptions),
    /// Run the daemon, or one cycle with --once
    Run(run::RunArgs),
    /// Report what is overdue or never expires, and why; changes nothing
    Audit(audit::AuditArgs),
    /// Write a policy file that describes what exists and enables no deletion
    Init(init::InitArgs),
    /// Say when one document is removed, or why it never will
    Explain(explain::ExplainArgs),
    /// Print the least-privilege role for the policy file, offline
    Roles(roles::RolesArgs),
    /// Show what `apply` would change, and what would expire at once; changes nothing
    Plan(plan::PlanArgs),
    /// Make TTLs and time indexes match the policy file
    Apply(apply::ApplyArgs),
    /// Show each collection's progress, and what blocks it
    Status(options::ReportOptions),
    /// Accept a policy that deletes more than the one before it
    Approve(approve::ApproveArgs),
    /// Stop all deletion by retentiond
    Pause(pause::PauseArgs),
    /// Lift a pause
    Resume(pause::PauseArgs),
    /// Add, list and release legal holds
    #[command(subcommand)]
    Hold(hold::HoldCommand),
    /// Acknowledge a collection's export gaps
    Acknowledge(acknowledge::AcknowledgeArgs),
    /// Show the audit trail of holds, approvals, pauses and TTL changes
    Trail(options::ReportOptions),
    /// List, verify, search, restore, copy, prune and erase what is archived
    #[command(subcommand)]
    Archive(Box<archive::ArchiveCommand>),
    /// Show, hold or erase one person's data, live and archived
    #[command(subcommand)]
    Subject(subject::SubjectCommand),
    /// Print a completion script for a shell
    Completions(shell_help::CompletionsArgs),
    /// Write a man page for each command into a folder
    Manpages(shell_help::ManpagesArgs),
}

pub fn main() -> ExitCode {
    let command = Cli::try_parse().unwrap_or_else(|error| without_uris(error).exit()).command;
    let outcome = tokio::runtime::Runtime::new().map_err(Failure::incomplete).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(command));
        // A store that hangs in a blocking call must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    let exit = outcome.unwrap_or_else(|failure| {
        if let Some(message) = &failure.message {
            let _ = write!(std::io::stderr(), "error: {}", message.lines().map(output::line).collect::<String>());
        }
        failure.exit
    });
    ExitCode::from(exit as u8)
}

/// A URI that was given without `--uri` can hold a password.
fn without_uris(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if matches!(error.get(kind), Some(ContextValue::String(text)) if text.contains("://")) {
            error.insert(kind, ContextValue::String("<a URI>".into()));
        }
    }
    error
}

async fn dispatch(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Check(args) => check::run(&args),
        Command::Init(args) => init::run(&args).await,
        Command::Explain(args) => explain::run(&args).await,
        Command::Roles(args) => roles::run(&args),
        Command::Plan(args) => plan::run(&args).await,
        Command::Apply(args) => apply::run(&args).await,
        Command::Run(args) => run::run(&args).await,
        Command::Status(args) => status::run(&args).await,
        Command::Approve(args) => approve::run(&args).await,
        Command::Pause(args) => pause::pause(&args).await,
        Command::Resume(args) => pause::resume(&args).await,
        Command::Hold(command) => hold::run(&command).await,
        Command::Acknowledge(args) => acknowledge::run(&args).await,
        Command::Trail(args) => trail::run(&args).await,
        Command::Archive(command) => archive::run(&command).await,
        Command::Subject(command) => subject::run(&command).await,
        Command::Audit(args) => audit::run(&args).await,
        Command::Completions(args) => shell_help::completions(&args, Cli::command()),
        Command::Manpages(args) => shell_help::manpages(&args, Cli::command()),
    }
}
