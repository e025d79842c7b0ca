//! The validated settings.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;

use super::{ArchiveConfig, Code, Policy, PolicyError, Secret, SecretSource};
use crate::model::{Moment, Namespace, Pattern};

#[derive(Clone, Debug)]
pub struct Config {
    pub uri: SecretSource,
    pub daemon: DaemonSettings,
    pub audit: AuditSettings,
    pub archives: BTreeMap<String, Arc<ArchiveConfig>>,
    pub policies: Vec<Arc<Policy>>,
    pub subjects: BTreeMap<String, Subject>,
    pub waivers: Vec<Waiver>,
    /// An approval that is later than this may be for a newer file.
    pub loaded: Instant,
    pub edition: Edition,
}

/// Digests that tell one state of the policy files from another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edition {
    pub of_text: String,
    /// Of the policies and the archives' places, without comments or secrets, so that it can be stored.
    pub of_policies: String,
}

impl Config {
    /// Each place once, even if it has two names.
    pub fn distinct_archives(&self) -> Vec<&ArchiveConfig> {
        self.archives.values().map(Arc::as_ref).unique_by(|archive| archive.location.to_string()).collect()
    }

    pub fn archive_at(&self, url: &str) -> Option<&Arc<ArchiveConfig>> {
        self.archives.values().find(|archive| archive.location.to_string() == url)
    }

    pub fn has_archive_at(&self, url: &str) -> bool {
        self.archive_at(url).is_some()
    }

    /// One archive and no server, for `--url`.
    pub fn for_archive(archive: ArchiveConfig) -> Self {
        Self { archives: [(archive.name.clone(), archive.into())].into(), ..Self::for_uri(Self::no_uri()) }
    }

    pub fn has_server(&self) -> bool {
        self.uri != Self::no_uri()
    }

    /// It cannot be read, so nothing connects.
    fn no_uri() -> SecretSource {
        SecretSource::inline("--url", "")
    }

    /// Default settings and no policies, for `--uri`.
    pub fn for_uri(uri: SecretSource) -> Self {
        Self {
            uri,
            daemon: DaemonSettings::default(),
            audit: AuditSettings::default(),
            archives: BTreeMap::new(),
            policies: Vec::new(),
            subjects: BTreeMap::new(),
            waivers: Vec::new(),
            loaded: Instant::now(),
            edition: Edition::default(),
        }
    }
}

/// Where one person's data lies: each collection, with the fields that can hold their identifier.
#[derive(Clone, Debug, Default)]
pub struct Subject(pub BTreeMap<Namespace, Vec<String>>);

#[derive(Clone, Debug)]
pub struct DaemonSettings {
    pub listen: SocketAddr,
    pub interval: Duration,
    pub control_database: String,
    /// How long a silent holder keeps a collection.
    pub lease: Duration,
    /// Collections exported or deleted from at once.
    pub concurrency: usize,
    pub max_clock_skew: Duration,
    /// Deletion waits while a secondary is further behind. `None` is "off".
    pub max_replication_lag: Option<Duration>,
    pub pace: Pace,
    /// Reload when the files change.
    pub watch: bool,
    pub log_format: LogFormat,
    /// Collections with series of their own in the metrics.
    pub max_metric_collections: usize,
    pub token: Option<SecretSource>,
}

impl DaemonSettings {
    pub fn read_token(&self) -> Result<Option<Secret>, PolicyError> {
        let Some(source) = &self.token else { return Ok(None) };
        let token = source.read()?;
        // Nothing limits how often one may be guessed.
        if token.expose().len() < 16 {
            let problem = "the token is shorter than 16 characters";
            return Err(PolicyError::at_place(&source.place, problem, "make one with `openssl rand -hex 24`"));
        }
        Ok(Some(token))
    }
}

impl Default for DaemonSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9478).into(),
            interval: Duration::from_secs(60),
            control_database: "retentiond".into(),
            lease: Duration::from_secs(15),
            concurrency: 4,
            max_clock_skew: Duration::from_secs(300),
            max_replication_lag: Some(Duration::from_secs(10)),
            pace: Pace::Adaptive,
            watch: false,
            log_format: LogFormat::Text,
            max_metric_collections: 2500,
            token: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Adaptive,
    /// It never yields to the application.
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub struct AuditSettings {
    /// Collections inspected at once.
    pub concurrency: usize,
    pub query_timeout: Duration,
    /// Counting stops here, and the count is then marked as not exact.
    pub count_limit: u64,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { concurrency: 8, query_timeout: Duration::from_secs(5), count_limit: 100_000 }
    }
}

/// A finding that someone has accepted, for a reason and for a time.
#[derive(Clone, Debug)]
pub struct Waiver {
    pub code: Code,
    /// Empty for findings about the server as a whole.
    pub collections: Vec<Pattern>,
    pub reason: String,
    /// The first moment at which it no longer holds.
    pub until: Moment,
}

impl Waiver {
    pub fn covers(&self, code: Code, namespace: Option<&Namespace>) -> bool {
        let is_listed = |namespace| self.collections.iter().any(|pattern| pattern.matches(namespace));
        code == self.code && namespace.map_or(self.collections.is_empty(), is_listed)
    }
}
