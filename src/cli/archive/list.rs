//! `archive list`: the catalogue.

use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;

use super::scope::ReportArgs;
use crate::{
    archive::{CollectionArchive, InventoryEntry, Manifest, UNDATED},
    cli::{Exit, Failure, table},
    model::{Moment, Namespace},
};

#[derive(Serialize)]
struct BatchRow {
    archive: String,
    namespace: Namespace,
    batch: String,
    path: String,
    policy: String,
    count: u64,
    size: u64,
    /// Both are null for documents without a time. `to` is exclusive.
    from: Option<Moment>,
    to: Option<Moment>,
    exported_at: Moment,
}

impl BatchRow {
    fn new(archive: &CollectionArchive, manifest: Manifest) -> Self {
        let bounds = Some(manifest.bounds).filter(|bounds| bounds.from < UNDATED);
        Self {
            archive: archive.name().to_owned(),
            batch: manifest.batch.to_string(),
            path: archive.data_path(&manifest),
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

pub async fn run(args: &ReportArgs) -> Result<Exit, Failure> {
    let config = args.scope.place.config.load()?;
    let range = args.scope.range()?;
    let (mut batches, mut problems) = (Vec::new(), Vec::new());
    let archives = args.scope.place.archives(&config, args.collection.as_ref()).await?;
    for archive in &archives {
        let note = |InventoryEntry { manifest, problem, .. }| {
            batches.extend(manifest.map(|manifest| BatchRow::new(archive, manifest)));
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
        let total =
            format!("{} batches, {} documents, {}", batches.len(), sum(|row| row.count), ByteSize(sum(|row| row.size)));
        let header = ["ARCHIVE", "COLLECTION", "FROM", "TO", "DOCUMENTS", "SIZE"];
        if batches.is_empty() { total } else { table(header, batches.iter().map(BatchRow::cells)) + &total }
    });
    let exit = if problems.is_empty() { Exit::Fine } else { Exit::Incomplete };
    exit.after(printed)
}
