//! Which part of the archives a command is about.

use crate::{
    archive::{Selection, Shelf, Store},
    cli::{
        Failure,
        options::{ConfigOption, connect},
        output::FormatOption,
    },
    policy::{ArchiveConfig, Config, Moment, Namespace, TimeRange, assign, parse_time},
    retention::mistakes,
};

#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    pub config: ConfigOption,
    /// Only this archive of the policy file
    #[arg(long, value_name = "NAME")]
    pub archive: Option<String>,
}

#[derive(clap::Args)]
pub struct Scope {
    #[command(flatten)]
    pub place: Place,
    /// Only documents from this time on, such as 2026-01-31 (UTC) or 2026-01-31T12:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub from: Option<Moment>,
    /// Only documents before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub to: Option<Moment>,
}

// The arguments of the commands that report on whole batches. A doc comment here would replace their help.
#[derive(clap::Args)]
pub struct Review {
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
}

impl Place {
    pub fn archives<'a>(&self, config: &'a Config) -> Result<Vec<&'a ArchiveConfig>, Failure> {
        let chosen = match &self.archive {
            Some(name) => config.archives.get(name).map(AsRef::as_ref).into_iter().collect(),
            None => config.distinct_archives(),
        };
        match &self.archive {
            Some(name) if chosen.is_empty() => Err(Failure::usage(format!("the policy file has no [archives.{name}]"))),
            None if chosen.is_empty() => {
                Err(Failure::usage("the policy file names no archive; add one, such as [archives.cold]"))
            }
            _ => Ok(chosen),
        }
    }

    /// One collection's folder in each archive, or every collection's.
    pub async fn shelves(&self, config: &Config, collection: Option<&Namespace>) -> Result<Vec<Shelf>, Failure> {
        let mut shelves = Vec::new();
        for archive in self.archives(config)? {
            let store = Store::open(archive).await?;
            match collection {
                Some(namespace) => shelves.push(store.shelf(namespace)),
                None => shelves.extend(store.shelves().await?),
            }
        }
        Ok(shelves)
    }

    /// For a collection that no archive holds: fails, unless a policy has yet to export it.
    pub async fn require_expected(&self, config: &Config, collection: &Namespace) -> Result<(), Failure> {
        let exists = async {
            let Ok(mongo) = connect(config).await else { return false };
            mongo.describe(collection).await.is_ok_and(|found| found.is_some())
        };
        if let Some(mistake) = mistakes::in_collection(config, &self.archives(config)?, collection, exists).await? {
            return Err(mistake.into());
        }
        tracing::warn!(namespace = %collection.escaped(), "its policy has archived nothing yet");
        Ok(())
    }

    /// The folders that hold batches of `collection` or have lost them, those of its policies first.
    pub async fn stocked_shelves(&self, config: &Config, collection: &Namespace) -> Result<Vec<Shelf>, Failure> {
        let mut stocked = Vec::new();
        for shelf in self.shelves(config, Some(collection)).await? {
            for former in shelf.former_names().await? {
                let former = former.escaped();
                tracing::warn!("the collection was renamed; for what was archived before, give --collection {former}");
            }
            if shelf.is_stocked().await? {
                stocked.push(shelf);
            }
        }
        let policies = assign(config, collection).policies;
        stocked.sort_by_key(|shelf| {
            !policies.iter().filter_map(|policy| policy.store()).any(|archive| archive.name == shelf.archive())
        });
        if stocked.is_empty() {
            self.require_expected(config, collection).await?;
        }
        Ok(stocked)
    }
}
