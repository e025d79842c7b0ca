//! `status`: how far each collection is, and what blocks it.

use std::time::Duration;

use serde::Serialize;

use super::{
    Exit, Failure,
    options::{ReportOptions, connect},
    output::{line, table},
};
use crate::{
    audit::rough_duration,
    model::Moment,
    mongo::control::PruneError,
    retention::{self, Discovery, Status},
};

#[derive(Serialize)]
struct StatusReport {
    collections: Vec<Status>,
    /// Apart from the rows, since a collection that is gone has none.
    prune_errors: Vec<PruneError>,
}

pub async fn run(args: &ReportOptions) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    let mongo = connect(&config).await?;
    let Discovery { namespaces, unreadable } = retention::discover(&mongo, &config).await?;
    let collections = retention::status(&mongo, &config, namespaces).await?;
    let prune_errors = retention::prune_errors(&mongo.control(&config.daemon.control_database), &config).await?;
    let report = StatusReport { collections, prune_errors };
    if let Some((database, error)) = unreadable.first() {
        // An empty table would say that there is no work.
        if !report.collections.is_empty() {
            print(args, &report)?;
        }
        return Err(Failure::incomplete(format!(
            "the database {database:?} cannot be listed, and is left out: {error}"
        )));
    }
    print(args, &report).map(|()| Exit::Fine)
}

fn print(args: &ReportOptions, report: &StatusReport) -> Result<(), Failure> {
    args.format.print(report, |StatusReport { collections, prune_errors }| {
        let failed = |PruneError { archive, namespace, at, error }: &PruneError| {
            let folder = namespace.as_ref().map_or_else(String::new, |namespace| format!("{namespace}: "));
            line(&format!("{folder}pruning `{archive}` failed at {at}: {error}"))
        };
        let failures: String = prune_errors.iter().map(failed).collect();
        if collections.is_empty() {
            return failures + "No policy exports or deletes from a collection that exists.";
        }
        let header = ["COLLECTION", "POLICY", "EXPORTED THROUGH", "OLDEST DUE", "DELETED", "MARGIN", "LAST TURN"];
        let is_shared = |row: &Status| collections.iter().filter(|one| one.namespace == row.namespace).count() > 1;
        let blocks = collections.iter().filter(|row| !row.blocked_by.is_empty()).flat_map(|row| {
            let policy = if is_shared(row) { format!("policy `{}`: ", row.policy) } else { String::new() };
            row.blocked_by.iter().map(move |why| line(&format!("{}: {policy}{why}", row.namespace)))
        });
        let workers = collections.chunk_by(|a, b| a.namespace == b.namespace).filter_map(|rows| {
            let row = rows.first()?;
            Some(line(&format!("{}: {} is working on it", row.namespace, row.lease_holder.as_ref()?)))
        });
        table(header, collections.iter().map(cells)) + "\n" + &blocks.chain(workers).collect::<String>() + &failures
    })?;
    Ok(())
}

fn cells(row: &Status) -> [String; 7] {
    let time =
        |at: Option<Moment>| at.and_then(Moment::timestamp).map_or_else(|| "-".to_owned(), |at| format!("{at:.0}"));
    let margin = match row.margin_seconds.map(Duration::try_from_secs_f64) {
        Some(Ok(margin)) => rough_duration(margin),
        Some(Err(_)) => "none left".into(),
        None => "-".into(),
    };
    [
        row.namespace.to_string(),
        row.policy.clone(),
        time(row.exported_through),
        time(row.oldest_due),
        row.deleted.to_string(),
        margin,
        time(row.last_turn_at),
    ]
}
