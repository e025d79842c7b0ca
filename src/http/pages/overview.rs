//! Every collection on one page, worst first.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use bytesize::ByteSize;
use maud::{Markup, html};

use super::{
    charts,
    collection::collection,
    parts::{Medium, figure, finding_card, fragment, frame, link, or_dash, time, time_and_age},
    state::RowState,
};
use crate::{
    audit::{CollectionReport, Finding, Report, Severity},
    http::Snapshot,
    model::Namespace,
    mongo::read::observe::Count,
    policy::Code,
    retention::Tally,
};

const LARGEST_UNCOVERED: usize = 15;

/// The whole audit as one self-contained page.
pub fn report_file(report: &Report) -> String {
    let body = html! {
        (overview(report, None))
        @for one in &report.collections {
            section id=(fragment(&one.namespace)) { br; (collection(report, one, None)) }
        }
    };
    frame("Audit", Medium::File, body).into_string()
}

/// What the daemon has done, and the backlog of all collections over time.
fn work_done(live: &Snapshot) -> Markup {
    let total = |of: fn(&Tally) -> u64| {
        let with_children = |tally: &Tally| of(tally) + tally.children().values().map(|one| of(one)).sum::<u64>();
        live.work.values().map(|work| with_children(&work.tally)).sum::<u64>()
    };
    let count = |of: fn(&Tally) -> u64| Count::exactly(total(of)).to_string();
    let mut history = BTreeMap::new();
    live.history.values().flatten().for_each(|(at, count)| *history.entry(*at).or_default() += count);
    let chart = charts::backlog(&Vec::from_iter(history));
    html! {
        @if !live.work.is_empty() {
            h2 { "Since this daemon started" }
            div.figures {
                (figure(&count(|tally| tally.archived.get()), &format!("archived, in {}", ByteSize(total(|tally| tally.archived_bytes.get())))))
                (figure(&count(|tally| tally.deleted.get()), &format!("deleted, which freed about {}", ByteSize(total(|tally| tally.deleted_bytes.get())))))
                (figure(&count(Tally::damaged_batches), &format!("damaged batches, among {} checked again", count(|tally| tally.rechecked_batches.get()))))
                @if live.is_mongodb_up { (figure(&format!("{:.0}%", live.pace_ratio * 100.0), "of full speed is allowed now")) }
            }
        }
        @if let Some(chart) = chart { div.card { (chart) } }
    }
}

/// `live` is `None` in a file.
pub fn overview(report: &Report, live: Option<&Snapshot>) -> Markup {
    let (worst_findings, medium) =
        (report.worst_findings(), if live.is_some() { Medium::Served } else { Medium::File });
    let worst = |one: &CollectionReport| worst_findings.get(&one.namespace).copied();
    let state = |one: &CollectionReport| RowState::of(&one.namespace, worst(one).map(|it| it.severity), report, live);
    let mut rows: Vec<_> = report.worst_first().into_iter().map(|one| (one, state(one))).collect();
    rows.sort_by_key(|(_, state)| Reverse(state.severity()));
    let is_all_read = report.findings.iter().all(|finding| finding.code != Code::Unreadable);
    let overdue = |one: &CollectionReport| {
        one.overdue.map(|count| live.map_or(count, |live| live.overdue(&one.namespace, count)))
    };
    let total = |of: &dyn Fn(&CollectionReport) -> Option<Count>| {
        let sum: Count = report.collections.iter().filter_map(of).sum();
        Count { exact: sum.exact && is_all_read, ..sum }.to_string()
    };
    let serious = report.findings.iter().filter(|finding| finding.severity >= Severity::Error).count();
    let others = without_a_page(report);
    html! {
        h1 { "Retention overview" }
        p.dim {
            "Audited at " @if live.is_some() { (time_and_age(report.observed_at)) } @else { (time(report.observed_at)) }
            @if let Some(at) = live.and_then(|live| live.status_at) { ". States as of " (time_and_age(at)) }
        }
        div.figures {
            (figure(&report.collections.len().to_string(), if report.collections.len() == 1 { "collection audited" } else { "collections audited" }))
            (figure(&serious.to_string(), if serious == 1 { "finding of error or worse" } else { "findings of error or worse" }))
            (figure(&total(&overdue), "documents overdue"))
            (figure(&total(&|one| one.never_expiring), "that their policy or TTL never reaches"))
        }
        @if let Some(live) = live { (work_done(live)) }
        @if !others.is_empty() {
            h2 { "Server and policy file" }
            @for finding in &others {
                @if let Some(namespace) = &finding.namespace { p.dim { (namespace) } }
                (finding_card(finding))
            }
        }
        h2 { "Collections" }
        div.card { table.stacked {
            tr { th { "State" } th { "Collection" } th.optional { "Retention" } th { "Overdue" } th.optional { "No expiry" } th.optional { "Size" } }
            @for (one, state) in rows {
                tr {
                    td { (state.badges()) }
                    td { (link(&one.namespace, medium)) @if let Some(finding) = worst(one) { br; small { (finding.code.name()) } } (state.lines()) }
                    td.optional { (one.retention.join(", ")) }
                    td.number { (or_dash(overdue(one))) }
                    td.optional.number { (or_dash(one.never_expiring)) }
                    td.optional.number { (or_dash(one.storage.map(|storage| ByteSize(storage.live_bytes)))) }
                }
            }
        } }
        @if !report.savings.is_empty() || !report.unestimated.is_empty() {
            h2 { "What retention would free" }
            p.dim { "The largest collections by age. Estimated from a sample, before compression." }
            @for one in &report.savings { div.card { (charts::savings(one)) } }
            @for one in &report.unestimated { p { (one.namespace) " has no estimate: " (one.reason) "." } }
        }
        @if !report.uncovered.is_empty() {
            h2 { "With no policy and no TTL: " (report.uncovered.len()) ", largest first" }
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
