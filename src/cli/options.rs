//! Options that several commands share.

use std::path::PathBuf;

use super::{Failure, logging, output::FormatOption};
use crate::{
    mongo::Mongo,
    policy::{self, Config, SecretSource},
};

const DEFAULT_CONFIG: &str = "/etc/retentiond/retentiond.toml";

#[derive(clap::Args)]
pub struct ConfigOption {
    /// The policy file
    #[arg(long = "config", value_name = "FILE", env = "RETENTIOND_CONFIG", default_value = DEFAULT_CONFIG)]
    pub path: PathBuf,
}

#[derive(clap::Args)]
pub struct ReportOptions {
    #[command(flatten)]
    pub config: ConfigOption,
    #[command(flatten)]
    pub format: FormatOption,
}

impl ConfigOption {
    /// Loads the file, and starts logging in the format that it asks for.
    pub fn load(&self) -> Result<Config, Failure> {
        let config = policy::load(&self.path)?;
        logging::start(config.daemon.log_format);
        Ok(config)
    }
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
        if self.config.path.as_os_str() == DEFAULT_CONFIG {
            let config = Config::for_uri(uri);
            logging::start(config.daemon.log_format);
            return Ok(config);
        }
        Ok(Config { uri, ..self.config.load()? })
    }
}

pub async fn connect(config: &Config) -> Result<Mongo, Failure> {
    Ok(Mongo::connect(&config.uri.read()?).await?)
}

pub fn not_blank(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it must not be empty")
}
