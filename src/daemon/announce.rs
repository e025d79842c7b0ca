//! Logs findings when they appear and when they go, rather than at every cycle.

use std::collections::BTreeSet;

use crate::{
    audit::{Finding, Report, Severity},
    model::Namespace,
};

pub fn changes(before: Option<&Report>, after: &Report) {
    let (old, new) = (before.map(keyed).unwrap_or_default(), keyed(after));
    for (namespace, code, severity) in new.difference(&old) {
        tracing::warn!(%namespace, %code, %severity, "new finding; `retentiond audit` has the details");
    }
    for (namespace, code, _) in old.difference(&new) {
        tracing::info!(%namespace, %code, "finding cleared");
    }
}

fn keyed(report: &Report) -> BTreeSet<(String, &'static str, &'static str)> {
    let serious = report.findings.iter().filter(|finding| finding.severity != Severity::Info);
    let namespace =
        |finding: &Finding| finding.namespace.as_ref().map_or_else(|| "server".to_owned(), Namespace::escaped);
    serious.map(|finding| (namespace(finding), finding.code.name(), finding.severity.name())).collect()
}
