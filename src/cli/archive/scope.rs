//! Which part of the archives a command is about.

use std::{path::PathBuf, sync::Arc, time::Duration};

use crate::{
    archive::{CollectionArchive, Selection, Store},
    cli::{ConfigOption, Failure, FormatOption, connect, logging},
    model::{Moment, Namespace, TimeRange, parse_time},
    policy::{ArchiveConfig, Config, Encryption, SecretSource, archive_at, assign},
    retention::{identities, if_destroyed, is_on_record, is_unlisted, mistakes, recorded_in},
};

pub const SERVER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct ArchiveOptions {
    #[command(flatten)]
    pub config: ConfigOption,
    /// Only this archive of the policy file; write-off also takes the url of one that was destroyed
    #[arg(long, value_name = "NAME")]
    pub archive: Option<String>,
}

#[derive(clap::Args)]
pub struct IdentityOption {
    /// Decrypt with the keys in this age identity file, in place of the policy file's
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
}

// For the commands that only read the archive. A doc comment here would replace their help.
#[derive(clap::Args)]
pub struct ReaderOptions {
    /// Read the archive in this folder or bucket, without a policy file or MongoDB. A bucket's credentials come from
    /// variables such as AWS_ACCESS_KEY_ID
    #[arg(long, value_name = "LOCATION", conflicts_with = "archive")]
    url: Option<String>,
    #[command(flatten)]
    identity: IdentityOption,
}

impl IdentityOption {
    pub fn apply(&self, mut config: Config) -> Config {
        for archive in config.archives.values_mut().filter(|_| self.identity.is_some()) {
            let identities = SecretSource::file("--identity", self.identity.clone().unwrap_or_default());
            Arc::make_mut(archive).encryption = Some(Encryption { identities, recipients: Vec::new() });
        }
        config
    }
}

impl ReaderOptions {
    pub async fn load(&self, place: &ArchiveOptions) -> Result<Config, Failure> {
        let Some(url) = &self.url else { return Ok(self.identity.apply(place.config.load()?)) };
        let config = self.identity.apply(Config::for_archive(archive_at(url)?));
        logging::start(config.daemon.log_format);
        for folder in place.archives(&config, None).await? {
            if folder.has_any_trace().await? {
                return Ok(config);
            }
        }
        Err(Failure::incomplete("nothing is archived at --url; give the folder that has one folder for each database"))
    }
}

#[derive(clap::Args)]
pub struct Scope {
    #[command(flatten)]
    pub place: ArchiveOptions,
    /// Only documents from this time on, such as 2026-01-31 (UTC) or 2026-01-31T12:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub from: Option<Moment>,
    /// Only documents before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub to: Option<Moment>,
}

// The arguments of the commands that report on whole batches. A doc comment here would replace their help.
#[derive(clap::Args)]
pub struct ReportArgs {
    /// Only this collection, as database.collection
    #[arg(long, value_name = "NS")]
    pub collection: Option<Namespace>,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub format: FormatOption,
}

impl Scope {
    pub fn range(&self) -> Result<TimeRange, Failure> {
        match mistakes::in_range(self.from, self.to) {
            Some(mistake) => Err(Failure::usage(format!("--from and --to: {mistake}"))),
            None => Ok(Selection::between(self.from, self.to)),
        }
    }

    /// What a search of `collection` lacks because it was written off.
    pub async fn written_off(&self, config: &Config, collection: &Namespace) -> Result<Option<String>, Failure> {
        let mut gone = Vec::new();
        for archive in self.place.archives(config, Some(collection)).await? {
            gone.extend(archive.written_off(self.range()?).await?);
        }
        let (batches, documents) = (gone.len(), gone.iter().map(|batch| batch.documents).sum::<u64>());
        let bound = if gone.iter().all(|batch| batch.exported_at.is_some()) { "" } else { "at least " };
        Ok((batches > 0).then(|| {
            format!("{batches} batches of {bound}{documents} documents were written off, and may have held some of this time")
        }))
    }
}

impl ArchiveOptions {
    pub fn configured<'a>(&self, config: &'a Config) -> Result<Vec<&'a ArchiveConfig>, Failure> {
        match &self.archive {
            Some(name) => match config.archives.get(name) {
                Some(archive) => Ok(vec![archive]),
                None => Err(Failure::usage(format!("the policy file has no [archives.{name}]"))),
            },
            None if config.archives.is_empty() => {
                Err(Failure::usage("the policy file names no archive; add one, such as [archives.cold]"))
            }
            None => Ok(config.distinct_archives()),
        }
    }

    /// One collection's folder in each archive, or every collection's.
    pub async fn archives(
        &self,
        config: &Config,
        collection: Option<&Namespace>,
    ) -> Result<Vec<CollectionArchive>, Failure> {
        let mut archives = Vec::new();
        for settings in self.configured(config)? {
            let store = Store::open(settings).await?;
            match collection {
                Some(namespace) => archives.push(store.archive(namespace)),
                None => archives.extend(store.archives().await?),
            }
        }
        Ok(archives)
    }

    /// Why a search of every archive of the policy file misses some. The archives record each other, so this waits
    /// for MongoDB only briefly.
    pub async fn unlisted(&self, config: &Config, name: &Namespace) -> Result<Vec<String>, Failure> {
        if self.archive.is_some() || !config.has_server() {
            return Ok(Vec::new());
        }
        let (folders, mut missed) = (self.archives(config, Some(name)).await?, Vec::new());
        let mut used = recorded_in(&folders).await.unwrap_or_else(|error| {
            missed.push(format!("the list of the collection's other archives cannot be read: {error}"));
            <_>::default()
        });
        let asking = async {
            let mongo = connect(config).await.ok()?;
            mongo.control(&config.daemon.control_database).used_archives(Some(name)).await.ok()
        };
        match tokio::time::timeout(SERVER_PATIENCE, asking).await.ok().flatten() {
            Some(recorded) => used.extend(recorded),
            None => tracing::warn!(
                "the control database cannot be read, so an archive that was begun after these, and is not in this policy file, goes unnoticed"
            ),
        }
        used.retain(|used| is_unlisted(config, used, false));
        let reached = identities(folders.iter().filter(|_| !used.is_empty())).await;
        // A copy of a whole archive has all that a search needs.
        for used in used.iter().filter(|used| !reached.contains(&used.archive_id)) {
            let (url, fix) = (&used.place.url, if_destroyed(&used.place));
            missed.push(format!("the archive at {url:?} is not searched; add it under [archives]. {fix}"));
        }
        missed.dedup();
        Ok(missed)
    }

    /// For a collection that no archive holds: fails, unless a policy has yet to export it.
    pub async fn require_expected(&self, config: &Config, collection: &Namespace) -> Result<(), Failure> {
        let exists = async {
            let Ok(mongo) = connect(config).await else { return false };
            mongo.describe(collection).await.is_ok_and(|found| found.is_some())
        };
        if let Some(mistake) = mistakes::in_collection(config, &self.configured(config)?, collection, exists).await? {
            return Err(mistake.into());
        }
        tracing::warn!(namespace = %collection.escaped(), "its policy has archived nothing yet");
        Ok(())
    }

    /// Fails for a name that no archive, policy, hold or receipt has, whose report would be empty and look sound.
    pub async fn require_on_record(
        &self,
        config: &Config,
        name: &Namespace,
        archives: &[CollectionArchive],
    ) -> Result<(), Failure> {
        for archive in archives {
            if archive.has_any_trace().await? {
                return Ok(());
            }
        }
        let mut patterns = config.policies.iter().flat_map(|policy| &policy.collections);
        if patterns.any(|pattern| pattern.literal().as_ref() == Some(name)) {
            return Ok(());
        }
        // `list` and `verify` work without a server.
        if let Ok(mongo) = connect(config).await
            && is_on_record(&mongo, config, name).await.unwrap_or(false)
        {
            return Ok(());
        }
        let archives = self.configured(config).unwrap_or_default();
        let mistake = mistakes::in_collection(config, &archives, name, async { false }).await?;
        mistake.map_or(Ok(()), |mistake| Err(mistake.into()))
    }

    /// The folders that hold batches of `collection` or have lost them, those of its policies first.
    pub async fn archives_with_batches(
        &self,
        config: &Config,
        collection: &Namespace,
    ) -> Result<Vec<CollectionArchive>, Failure> {
        let mut found = Vec::new();
        for archive in self.archives(config, Some(collection)).await? {
            for former in archive.former_names().await? {
                let former = former.escaped();
                tracing::warn!("the collection was renamed; for what was archived before, give --collection {former}");
            }
            if archive.has_batches().await? {
                found.push(archive);
            }
        }
        let policies = assign(config, collection).policies;
        found.sort_by_key(|archive| {
            !policies.iter().filter_map(|policy| policy.store()).any(|settings| settings.name == archive.name())
        });
        if found.is_empty() {
            self.require_expected(config, collection).await?;
        }
        Ok(found)
    }
}
