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
    policy::Moment,
    retention::{self, Discovery, Status},
};

#[derive(Serialize)]
struct Report {
    collections: Vec<Status>,
}

pub async fn run(args: &ReportOptions) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    let mongo = connect(&config).await?;
    let Discovery { namespaces, unreadable } = retention::discover(&mongo, &config).await?;
    let collections = retention::status(&mongo, &config, namespaces).await?;
    if let Some((database, error)) = unreadable.first() {
        // An empty table would say that there is no work.
        if !collections.is_empty() {
            print(args, collections)?;
        }
        return Err(Failure::incomplete(format!(
            "the database {database:?} cannot be listed, and is left out: {error}"
        )));
    }
    print(args, collections).map(|()| Exit::Fine)
}

fn print(args: &ReportOptions, collections: Vec<Status>) -> Result<(), Failure> {
    args.format.print(&Report { collections }, |Report { collections }| {
        if collections.is_empty() {
            return "No policy exports or deletes from a collection that exists.".into();
        }
        let header = ["COLLECTION", "POLICY", "EXPORTED THROUGH", "OLDEST DUE", "DELETED", "MARGIN", "LAST TURN"];
        let is_shared = |row: &Status| collections.iter().filter(|one| one.namespace == row.namespace).count() > 1;
        let blocks = collections.iter().filter(|row| !row.blocked_by.is_empty()).flat_map(|row| {
            let policy = if is_shared(row) { format!("policy `{}`: ", row.policy) } else { String::new() };
            row.blocked_by.iter().map(move |why| line(&format!("{}: {policy}{why}", row.namespace)))
        });
        let workers = collections.chunk_by(|a, b| a.namespace == b.namespace).filter_map(|rows| {
            let row = rows.first()?;
            Some(line(&format!("{}: {} is at work", row.namespace, row.lease_holder.as_ref()?)))
        });
        table(header, collections.iter().map(cells)) + "\n" + &blocks.chain(workers).collect::<String>()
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
