//! `audit`: a read-only report on what expires, what does not, and why.

use super::{
    Exit, Failure, audit_text,
    options::{self, ConfigOption},
    output::FormatOption,
};
use crate::{
    audit::{Known, Severity},
    policy::{Config, SecretSource},
    retention::inspect,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceOption,
    #[command(flatten)]
    format: FormatOption,
}

/// A policy file, or only a server.
#[derive(clap::Args)]
pub struct SourceOption {
    #[command(flatten)]
    config: ConfigOption,
    /// Look at this server with no policy file
    #[arg(long, value_name = "URI")]
    uri: Option<String>,
}

impl SourceOption {
    /// Given both, the file's policies are held against the server at `--uri`.
    pub fn load(&self) -> Result<Config, Failure> {
        let Some(uri) = &self.uri else { return self.config.load() };
        let uri = SecretSource::inline("--uri", uri);
        if self.config.path.as_os_str() == options::DEFAULT_CONFIG {
            return Ok(Config::for_uri(uri));
        }
        Ok(Config { uri, ..self.config.load()? })
    }
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let config = args.source.load()?;
    let mongo = options::connect(&config).await?;
    let report = inspect::audit(&mongo, &config, &Known::default()).await?;
    args.format.print(&report, audit_text::render)?;
    Ok(if report.worst() >= Some(Severity::Error) { Exit::Findings } else { Exit::Fine })
}
