//! `audit`: a read-only report on what expires, what does not, and why.

use std::io::{self, Write};

use super::{Exit, Failure, Format, FormatOption, SourceOption, audit_text, connect};
use crate::{
    audit::Severity,
    http,
    retention::{audit, estimate_savings},
};

#[derive(clap::Args)]
pub struct AuditArgs {
    #[command(flatten)]
    source: SourceOption,
    /// How to print the report
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: ReportFormat,
    /// Exit with status 1 on a finding of this severity or worse
    #[arg(long, value_enum, ignore_case = true, value_name = "SEVERITY", default_value = "error")]
    fail_on: Threshold,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ReportFormat {
    Table,
    Json,
    /// One self-contained page
    Html,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Threshold {
    Info,
    Warning,
    Error,
    Critical,
    Never,
}

impl Threshold {
    fn is_reached_by(self, severity: Severity) -> bool {
        match self {
            Self::Info => true,
            Self::Warning => severity >= Severity::Warning,
            Self::Error => severity >= Severity::Error,
            Self::Critical => severity == Severity::Critical,
            Self::Never => false,
        }
    }
}

pub async fn run(args: &AuditArgs) -> Result<Exit, Failure> {
    let config = args.source.load()?;
    let mongo = connect(&config).await?;
    let mut report = audit(&mongo, &config, &<_>::default()).await?;
    (report.savings, report.unestimated) = estimate_savings(&mongo, &config, &report).await;
    let printed = match args.format {
        ReportFormat::Table => FormatOption { format: Format::Table }.print(&report, || audit_text::render(&report)),
        ReportFormat::Json => FormatOption { format: Format::Json }.print(&report, || audit_text::render(&report)),
        ReportFormat::Html => writeln!(io::stdout(), "{}", http::report_file(&report)),
    };
    let fails = report.findings.iter().any(|finding| args.fail_on.is_reached_by(finding.severity));
    let exit = if fails { Exit::Findings } else { Exit::Fine };
    exit.after(printed)
}
