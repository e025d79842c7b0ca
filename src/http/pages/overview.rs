//! Every collection on one page, worst first.

use std::{cmp::Reverse, collections::BTreeSet};

use bytesize::ByteSize;
use maud::{Markup, html};

use super::{
    collection::collection,
    parts::{Medium, badge, figure, finding_card, fragment, frame, link, or_dash, time},
};
use crate::{
    audit::{CollectionReport, Finding, Report, Severity},
    model::Namespace,
    mongo::read::observe::Count,
    policy::Code,
};

const LARGEST_UNCOVERED: usize = 15;

/// The whole audit as one self-contained page.
pub fn report_file(report: &Report) -> String {
    let body = html! {
        (overview(report, Medium::File))
        @for one in &report.collections {
            section id=(fragment(&one.namespace)) { br; (collection(report, one, &[], Medium::File)) }
        }
    };
    frame("Audit", Medium::File, body).into_string()
}

pub fn overview(report: &Report, medium: Medium) -> Markup {
    let worst_findings = report.worst_findings();
    let worst = |one: &CollectionReport| worst_findings.get(&one.namespace).copied();
    let mut rows: Vec<&CollectionReport> = report.collections.iter().collect();
    rows.sort_by_key(|one| Reverse(worst(one).map(|finding| finding.severity)));
    let is_all_read = report.findings.iter().all(|finding| finding.code != Code::Unreadable);
    let total = |of: fn(&CollectionReport) -> Option<Count>| {
        let sum: Count = report.collections.iter().filter_map(of).sum();
        Count { exact: sum.exact && is_all_read, ..sum }.to_string()
    };
    let serious = report.findings.iter().filter(|finding| finding.severity >= Severity::Error).count();
    let others = without_a_page(report);
    html! {
        h1 { "Retention overview" }
        p.dim { "Audited at " (time(report.observed_at)) }
        div.figures {
            (figure(&report.collections.len().to_string(), "collections audited"))
            (figure(&serious.to_string(), "errors or worse"))
            (figure(&total(|one| one.overdue), "documents overdue"))
            (figure(&total(|one| one.never_expiring), "never expire"))
        }
        @if !others.is_empty() {
            h2 { "Server and policy file" }
            @for finding in &others {
                @if let Some(namespace) = &finding.namespace { p.dim { (namespace) } }
                (finding_card(finding))
            }
        }
        h2 { "Collections" }
        div.card { table {
            tr { th { "State" } th { "Collection" } th.optional { "Retention" } th { "Overdue" } th.optional { "No expiry" } th.optional { "Size" } }
            @for one in rows {
                tr {
                    td { (badge(worst(one).map(|finding| finding.severity))) }
                    td { (link(&one.namespace, medium)) @if let Some(finding) = worst(one) { br; small { (finding.code.name()) } } }
                    td.optional { (one.retention.join(", ")) }
                    td.number { (or_dash(one.overdue)) }
                    td.optional.number { (or_dash(one.never_expiring)) }
                    td.optional.number { (or_dash(one.storage.map(|storage| ByteSize(storage.live_bytes)))) }
                }
            }
        } }
        @if !report.uncovered.is_empty() {
            h2 { "Largest of " (report.uncovered.len()) " with no policy and no TTL" }
            div.card { table {
                tr { th { "Collection" } th { "Size" } }
                @for one in report.uncovered.iter().take(LARGEST_UNCOVERED) {
                    tr { td { (one.namespace) } td.number { (or_dash(one.storage.map(|storage| ByteSize(storage.live_bytes)))) } }
                }
            } }
        }
    }
}

/// The findings about the server, or about a collection that was not audited, such as one that a policy misspells.
/// Uncovered collections have a table instead.
fn without_a_page(report: &Report) -> Vec<&Finding> {
    let audited: BTreeSet<&Namespace> = report.collections.iter().map(|one| &one.namespace).collect();
    let has_page = |finding: &Finding| finding.namespace.as_ref().is_some_and(|namespace| audited.contains(namespace));
    report.findings.iter().filter(|finding| finding.code != Code::Uncovered && !has_page(finding)).collect()
}
