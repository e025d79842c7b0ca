//! `check`: validates the policy file without the network.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Exit, Failure,
    options::ReportOptions,
    output::{line, table},
};
use crate::{
    archive::Store,
    mongo,
    policy::{Expiry, Namespace, Pattern, Policy, assign, format_duration},
};

#[derive(Serialize)]
struct Report {
    valid: bool,
    policies: Vec<Row>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Row {
    name: String,
    collections: Vec<String>,
    expiry: Expiry,
    retain: Option<String>,
    archive: Option<String>,
    delete: bool,
    time_field: Option<String>,
    filter: Option<String>,
    archive_retain: Option<String>,
}

impl Row {
    pub fn new(policy: &Policy) -> Self {
        Self {
            name: policy.name.clone(),
            collections: policy.collections.iter().map(ToString::to_string).collect(),
            expiry: policy.expiry,
            retain: policy.retain.map(format_duration),
            archive: policy.store().map(|archive| archive.name.clone()),
            delete: policy.delete,
            time_field: policy.time_field.clone(),
            filter: policy.filter.as_ref().map(ToString::to_string),
            archive_retain: policy.archive_retain.map(format_duration),
        }
    }

    fn cells(&self) -> [String; 5] {
        let work = match (&self.archive, self.delete) {
            (Some(archive), true) => format!("exports to {archive}, then DELETES"),
            (Some(archive), false) => format!("exports to {archive}"),
            (None, true) => "DELETES with no copy".into(),
            (None, false) => "audits".into(),
        };
        let retain = self.retain.clone().unwrap_or_else(|| "-".into());
        [self.name.clone(), self.collections.join(", "), self.expiry.name().into(), retain, work]
    }
}

pub fn policy_table(rows: &[Row]) -> String {
    if rows.is_empty() {
        String::new()
    } else {
        table(["POLICY", "COLLECTIONS", "EXPIRY", "RETAIN", "THE DAEMON"], rows.iter().map(Row::cells))
    }
}

pub fn run(args: &ReportOptions) -> Result<Exit, Failure> {
    let config = args.config.load()?;
    let uri_warnings = mongo::check_uri(&config.uri.read()?)
        .map_err(|error| Failure::usage(format!("{}: {error}", config.uri.place)))?;
    config.archives.values().try_for_each(|archive| Store::check(archive))?;
    config.daemon.read_token()?;
    // Clashes between patterns show only against a server; those on a collection named in full show here.
    let patterns = config.policies.iter().flat_map(|policy| &policy.collections);
    let named: BTreeSet<Namespace> = patterns.filter_map(Pattern::literal).collect();
    let warnings = named.into_iter().filter_map(|namespace| {
        let (first, second) = assign(&config, &namespace).clash?;
        Some(format!(
            "the policies `{first}` and `{second}` may overlap on {namespace}, so nothing there will be deleted"
        ))
    });
    let report = Report {
        valid: true,
        policies: config.policies.iter().map(|policy| Row::new(policy)).collect(),
        warnings: uri_warnings.into_iter().chain(warnings).collect(),
    };
    args.format.print(&report, |report| {
        let mut text = String::from("The policy file is valid.\n");
        text += &policy_table(&report.policies);
        text.extend(report.warnings.iter().map(|warning| line(&format!("warning: {warning}"))));
        text
    })?;
    Ok(Exit::Fine)
}
