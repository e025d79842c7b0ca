//! `trail`: who placed holds, approved, paused and braked, when and why.

use serde_json::json;

use super::{Exit, Failure, ReportOptions, table};
use crate::mongo::control::TrailEvent;

pub async fn run(args: &ReportOptions) -> Result<Exit, Failure> {
    let (mongo, config) = args.config.connect().await?;
    let events = mongo.control(&config.daemon.control_database).trail().await?;
    args.format.print(&json!({ "events": events }), || event_table(&events))?;
    Ok(Exit::Fine)
}

pub fn event_table(events: &[TrailEvent]) -> String {
    table(["WHEN", "WHO", "ACTION", "COLLECTION", "WHY", "DETAIL"], events.iter().cloned().map(cells))
}

fn cells(TrailEvent { action, namespace, detail, signature, .. }: TrailEvent) -> [String; 6] {
    // A hold on several collections has them after its quoted name.
    let patterns = detail.rsplit_once("\" on ").filter(|_| action.starts_with("hold-")).map(|(_, patterns)| patterns);
    let collections = namespace.map_or_else(|| patterns.unwrap_or("all").to_owned(), String::from);
    [signature.at.to_string(), signature.by, action, collections, signature.reason, detail]
}
