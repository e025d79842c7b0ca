//! `archive list`: the catalogue.

use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;

use super::scope::{ReaderOptions, ReportArgs};
use crate::{
    archive::{CollectionArchive, InventoryEntry, Manifest, UNDATED, stored_name},
    cli::{Exit, Failure, table},
    model::{Moment, Namespace},
};

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    reader: ReaderOptions,
}

#[derive(Serialize)]
struct BatchRow {
    archive: String,
    namespace: Namespace,
    batch: String,
    path: String,
    encrypted: bool,
    policy: String,
    count: u64,
    size: u64,
    /// Both are null for documents without a time. `to` is exclusive.
    from: Option<Moment>,
    to: Option<Moment>,
    exported_at: Moment,
}

impl BatchRow {
    fn new(archive: &CollectionArchive, manifest: Manifest, encrypted: bool) -> Self {
        let bounds = Some(manifest.bounds).filter(|bounds| bounds.from < UNDATED);
        Self {
            archive: archive.name().to_owned(),
            batch: manifest.batch.to_string(),
            path: stored_name(&archive.data_path(&manifest), encrypted),
            encrypted,
            count: manifest.count,
            size: manifest.size,
            from: bounds.map(|bounds| bounds.from),
            to: bounds.map(|bounds| bounds.to),
            namespace: manifest.origin.namespace,
            policy: manifest.origin.policy,
            exported_at: manifest.origin.exported_at,
        }
    }

    fn cells(&self) -> [String; 6] {
        let time = |at: Option<Moment>| at.map_or_else(|| "undated".to_owned(), |at| at.to_string());
        let (count, size) = (self.count.to_string(), ByteSize(self.size).to_string());
        [self.archive.clone(), self.namespace.to_string(), time(self.from), time(self.to), count, size]
    }
}

pub async fn run(ListArgs { report: args, reader }: &ListArgs) -> Result<Exit, Failure> {
    let config = reader.load(&args.scope.place).await?;
    let range = args.scope.range()?;
    let (mut batches, mut problems) = (Vec::new(), Vec::new());
    let archives = args.scope.place.archives(&config, args.collection.as_ref()).await?;
    for archive in &archives {
        let note = |InventoryEntry { manifest, problem, is_encrypted, .. }| {
            batches.extend(manifest.map(|manifest| BatchRow::new(archive, manifest, is_encrypted)));
            if let Some(error) = problem {
                tracing::error!(%error, "a batch is damaged or missing");
                problems.push(error.to_string());
            }
        };
        archive.inventory(range, note).await?;
    }
    if let Some(name) = args.collection.as_ref().filter(|_| batches.is_empty() && problems.is_empty()) {
        args.scope.place.require_on_record(&config, name, &archives).await?;
    }
    let printed = args.format.print(&json!({ "batches": batches, "problems": problems }), || {
        let sum = |of: fn(&BatchRow) -> u64| batches.iter().map(of).sum::<u64>();
        let mut total =
            format!("{} batches, {} documents, {}", batches.len(), sum(|row| row.count), ByteSize(sum(|row| row.size)));
        let encrypted = sum(|row| row.encrypted.into());
        total.extend((encrypted > 0).then(|| format!("; {encrypted} batches are encrypted")));
        let header = ["ARCHIVE", "COLLECTION", "FROM", "TO", "DOCUMENTS", "SIZE"];
        if batches.is_empty() { total } else { table(header, batches.iter().map(BatchRow::cells)) + &total }
    });
    let exit = if problems.is_empty() { Exit::Fine } else { Exit::Incomplete };
    exit.after(printed)
}
