//! The command line: a file for each command, arguments in and a report out.

mod acknowledge;
mod apply;
mod approve;
mod archive;
mod audit;
mod audit_text;
mod check;
mod commands;
mod explain;
mod failure;
mod hold;
mod init;
mod logging;
mod options;
mod output;
mod pause;
mod plan;
mod roles;
mod run;
mod shell_help;
mod status;
mod subject;
mod trail;

pub use self::commands::main;
use self::{
    failure::{Exit, Failure},
    options::{ConfigOption, ReasonOption, ReportOptions, SourceOption, connect, database_name, not_blank},
    output::{Format, FormatOption, confirm, line, printable, progress, say, table, wrap},
};
