//! `archive write-off`: records batches as lost when their data is gone. Without `--yes` it only shows them.

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::scope::ArchiveOptions;
use crate::{
    archive::{CollectionArchive, LostBatch, Store},
    cli::{Exit, Failure, FormatOption, connect, line, not_blank},
    model::Namespace,
    policy::Config,
    retention::{Operator, is_intact, recorded_in},
};

#[derive(clap::Args)]
pub struct WriteOffArgs {
    /// The collection, as database.collection
    #[arg(long, value_name = "NS")]
    collection: Namespace,
    #[command(flatten)]
    place: ArchiveOptions,
    /// Write them off, rather than only show them
    #[arg(long, requires = "reason")]
    yes: bool,
    /// What became of them, for the receipt
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: Option<String>,
    #[command(flatten)]
    format: FormatOption,
}

#[derive(Serialize)]
struct WriteOffRow {
    archive: String,
    batch: String,
    path: String,
    /// Null if nothing records it.
    documents: Option<u64>,
}

impl WriteOffRow {
    fn new(archive: &CollectionArchive, LostBatch { id, damage, removed, .. }: LostBatch) -> Self {
        let documents = removed.exported_at.map(|_| removed.documents);
        Self { archive: archive.name().to_owned(), batch: id.to_string(), path: damage.path, documents }
    }
}

pub async fn run(args: &WriteOffArgs) -> Result<Exit, Failure> {
    let config = args.place.config.load()?;
    if let Some(url) =
        args.place.archive.as_ref().filter(|url| url.contains('/') && !config.archives.contains_key(*url))
    {
        return write_off_archive(args, &config, url).await;
    }
    let archives = args.place.archives_with_batches(&config, &args.collection).await?;
    let mut batches = Vec::new();
    for archive in &archives {
        let lost = match args.reason.as_ref().filter(|_| args.yes) {
            Some(reason) => {
                Operator::sign_in(&connect(&config).await?, &config, reason).await?.write_off(archive).await?
            }
            None => archive.batches_without_data().await?,
        };
        batches.extend(lost.into_iter().map(|lost| WriteOffRow::new(archive, lost)));
    }
    let report = json!({ "preview": !args.yes, "batches": batches });
    args.format.print(&report, || describe(!args.yes, &batches)).map_err(Failure::incomplete)?;
    Ok(Exit::Fine)
}

/// For an archive that was destroyed whole.
async fn write_off_archive(args: &WriteOffArgs, config: &Config, url: &str) -> Result<Exit, Failure> {
    let (mongo, name) = (connect(config).await?, args.collection.escaped());
    let mut folders = Vec::new();
    // An archive that is out of reach must not stand in the way.
    for (_, store) in Store::open_others(config, &[]).await {
        folders.extend(store.map(|store| store.archive(&args.collection)));
    }
    let mut used = mongo.control(&config.daemon.control_database).used_archives(Some(&args.collection)).await?;
    used.extend(recorded_in(&folders).await.unwrap_or_default());
    let Some(used) = used.iter().find(|used| used.place.url == url) else {
        let known: Vec<&String> = used.iter().map(|used| &used.place.url).dedup().collect();
        let cause = format!("no archive of {name} is on record at {url:?}; give one of {known:?}");
        return Err(Failure::usage(cause));
    };
    if is_intact(config, &args.collection, url).await {
        return Err(Failure::usage(format!(
            "{url:?} still has the folder of {name}, or cannot be read; keep it under [archives], or destroy it and remove it there"
        )));
    }
    let mut said = format!("Would write off the archive at {url:?}. If it is destroyed, add --yes and --reason.");
    if let Some(reason) = args.reason.as_ref().filter(|_| args.yes) {
        Operator::sign_in(&mongo, config, reason).await?.write_off_archive(used, &folders).await?;
        said = format!("Wrote off the archive at {url:?}.");
    }
    args.format.print(&json!({ "preview": !args.yes, "batches": [] }), || said)?;
    Ok(Exit::Fine)
}

fn describe(preview: bool, batches: &[WriteOffRow]) -> String {
    let one = |WriteOffRow { archive, batch, path, documents }: &WriteOffRow| {
        let documents = documents.map_or_else(|| "an unknown number of".to_owned(), |count| count.to_string());
        line(&format!("{path} in {archive}: batch {batch}, {documents} documents"))
    };
    let last = match batches.len() {
        0 => "No batch has lost its data file, so there is nothing to write off.".to_owned(),
        count if preview => format!(
            "Would write off {count} batches. Look for a backup or an unmounted disk first, then add --yes and --reason."
        ),
        count => format!("Wrote off {count} batches."),
    };
    batches.iter().map(one).collect::<String>() + &last
}
