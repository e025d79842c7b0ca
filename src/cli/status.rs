//! `status`: how far each collection is, and what blocks it.

use std::time::Duration;

use serde_json::json;

use super::{Exit, Failure, ReportOptions, line, options::connect, table};
use crate::{
    audit::rough_duration,
    model::Moment,
    mongo::control::{PruneError, RunningDaemon},
    retention::{self, Discovery, Status},
};

#[derive(serde::Serialize)]
struct DaemonRow {
    #[serde(flatten)]
    daemon: RunningDaemon,
    policy_differs: bool,
}

impl DaemonRow {
    fn describe(&self, is_draining: bool, is_watched: bool) -> String {
        let RunningDaemon { name, pace_ratio, .. } = &self.daemon;
        let differs = format!(
            "has other policies than this file, and the rows go by the file; reload it{}",
            if is_watched { "" } else { ", with watch = true under [daemon] if it should follow later edits" }
        );
        let pace = format!("allows itself {:.0}% of full speed, by the server's load", pace_ratio * 100.0);
        let said = self.policy_differs.then_some(differs).into_iter().chain(is_draining.then_some(pace));
        said.map(|what| line(&format!("The daemon on {name} {what}."))).collect()
    }
}

pub async fn run(args: &ReportOptions) -> Result<Exit, Failure> {
    let config = args.config.load().map_err(|failure| {
        let cause = failure.message.as_deref().unwrap_or_default().trim_end();
        Failure::usage(format!("{cause}\nA daemon that is running keeps the last policy file that it could load."))
    })?;
    let mongo = connect(&config).await?;
    let Discovery { namespaces, unreadable } = retention::discover(&mongo, &config).await?;
    let collections = retention::status(&mongo, &config, namespaces).await?;
    let control = mongo.control(&config.daemon.control_database);
    let prune_errors = retention::prune_errors(&control, &config).await?;
    let row = |daemon: RunningDaemon| DaemonRow {
        policy_differs: daemon.policy_digest != config.edition.of_policies,
        daemon,
    };
    let daemons: Vec<DaemonRow> = control.daemons().await?.into_iter().map(row).collect();
    // The errors stand apart from the rows, since a collection that is gone has none.
    let report = json!({ "collections": collections, "prune_errors": prune_errors, "daemons": daemons });
    // An empty table would say that there is no work.
    if unreadable.is_empty() || !collections.is_empty() {
        args.format.print(&report, || {
            let is_waiting = |row: &Status| {
                row.drain.backlog > Some(0) && row.lease_holder.is_none() && row.drain.documents_per_second.is_none()
            };
            let is_unattended = daemons.is_empty() && collections.iter().any(is_waiting);
            let is_draining = collections.iter().any(|row| row.drain.documents_per_second.is_some());
            daemons.iter().map(|one| one.describe(is_draining, config.daemon.watch)).collect::<String>()
                + &describe(&collections, &prune_errors)
                + if is_unattended { "No daemon is running.\n" } else { "" }
        })?;
    }
    let Some((database, error)) = unreadable.first() else { return Ok(Exit::Fine) };
    Err(Failure::incomplete(format!("the database {database:?} cannot be listed, and is left out: {error}")))
}

fn describe(collections: &[Status], prune_errors: &[PruneError]) -> String {
    let failed = |PruneError { archive, namespace, at, error }: &PruneError| {
        let folder = namespace.as_ref().map_or_else(String::new, |namespace| format!("{namespace}: "));
        line(&format!("{folder}pruning `{archive}` failed at {at}: {error}"))
    };
    let failures: String = prune_errors.iter().map(failed).collect();
    if collections.is_empty() {
        return failures + "No policy exports or deletes from a collection that exists.";
    }
    let header = ["COLLECTION", "POLICY", "STATE", "EXPORTED THROUGH", "OLDEST DUE", "DELETED", "MARGIN", "LAST TURN"];
    let is_shared = |row: &Status| collections.iter().filter(|one| one.namespace == row.namespace).count() > 1;
    let blocks = collections.iter().flat_map(|row| {
        let policy = if is_shared(row) { format!("policy `{}`: ", row.policy) } else { String::new() };
        row.blocked_by
            .iter()
            .map(|one| one.text.clone())
            .chain(row.progress())
            .map(move |why| line(&format!("{}: {policy}{why}", row.namespace)))
    });
    let workers = collections.chunk_by(|a, b| a.namespace == b.namespace).filter_map(|rows| {
        let row = rows.first()?;
        Some(line(&format!("{}: {} is working on it", row.namespace, row.lease_holder.as_ref()?)))
    });
    table(header, collections.iter().map(cells)) + "\n" + &blocks.chain(workers).collect::<String>() + &failures
}

fn cells(row: &Status) -> [String; 8] {
    let time =
        |at: Option<Moment>| at.and_then(Moment::timestamp).map_or_else(|| "-".to_owned(), |at| format!("{at:.0}"));
    let margin = match row.margin_seconds.map(Duration::try_from_secs_f64) {
        Some(Ok(margin)) => rough_duration(margin),
        Some(Err(_)) => "none left".into(),
        None => "-".into(),
    };
    let [exported, due, last_turn] = [row.exported_through, row.oldest_due, row.last_turn_at].map(time);
    let state = <&str>::from(row.state).to_owned();
    [row.namespace.to_string(), row.policy.clone(), state, exported, due, row.deleted.to_string(), margin, last_turn]
}
