//! Options that several commands share.

use std::path::PathBuf;

use super::{Failure, FormatOption, logging};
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

    pub async fn connect(&self) -> Result<(Mongo, Config), Failure> {
        let config = self.load()?;
        Ok((connect(&config).await?, config))
    }
}

#[derive(clap::Args)]
pub struct ReasonOption {
    /// The reason, for the audit trail
    #[arg(long = "reason", value_name = "TEXT", default_value = "no reason given")]
    pub text: String,
}

/// A policy file, or only a server.
#[derive(clap::Args)]
pub struct SourceOption {
    /// The policy file [default, without --uri: /etc/retentiond/retentiond.toml]
    #[arg(long, value_name = "FILE", env = "RETENTIOND_CONFIG")]
    config: Option<PathBuf>,
    /// Connect to this server, with or without a policy file
    #[arg(long, value_name = "URI")]
    uri: Option<String>,
}

impl SourceOption {
    /// Given both, the file's policies are compared with the server at `--uri`.
    pub fn load(&self) -> Result<Config, Failure> {
        let file = ConfigOption { path: self.config.clone().unwrap_or_else(|| DEFAULT_CONFIG.into()) };
        let Some(uri) = &self.uri else { return file.load() };
        let uri = SecretSource::inline("--uri", uri);
        if self.config.is_some() {
            return Ok(Config { uri, ..file.load()? });
        }
        let config = Config::for_uri(uri);
        logging::start(config.daemon.log_format);
        Ok(config)
    }
}

pub async fn connect(config: &Config) -> Result<Mongo, Failure> {
    Ok(Mongo::connect(&config.uri.read()?).await?)
}

pub fn not_blank(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it must not be empty")
}

pub fn database_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && !text.contains(['.', '/', '\\', ' ', '"', '$', '\0']);
    if is_name { Ok(text.to_owned()) } else { Err("give only the name of a database, such as shop_restored") }
}
