//! One collection: its figures, its data by age, its backlog and its findings.

use bytesize::ByteSize;
use maud::{Markup, html};

use super::{
    charts,
    parts::{encoded, figure, finding_card, or_dash, time_and_age},
    state::RowState,
};
use crate::{
    audit::{CollectionReport, Heading, Report, rough_duration},
    http::Snapshot,
};

pub fn collection(report: &Report, one: &CollectionReport, live: Option<&Snapshot>) -> Markup {
    let history = live.and_then(|live| live.history.get(&one.namespace)).map_or(&[][..], Vec::as_slice);
    let overdue = one.overdue.map(|count| live.map_or(count, |live| live.overdue(&one.namespace, count)));
    let findings = || report.findings.iter().filter(|finding| finding.namespace.as_ref() == Some(&one.namespace));
    let state = RowState::of(&one.namespace, findings().next().map(|finding| finding.severity), report, live);
    html! {
        h1 { (one.namespace) }
        p.dim { (one.retention.join(", ")) @if !one.policies.is_empty() { " · policy " (one.policies.join(", ")) } }
        div.card {
            (state.badges()) (state.lines())
            @if live.is_some() { small.why { "Audited at " (time_and_age(report.observed_at)) } }
        }
        div.figures {
            (figure(&or_dash(overdue), "documents overdue"))
            (figure(&or_dash(one.never_expiring), "never expire"))
            (figure(&or_dash(one.storage.map(|storage| ByteSize(storage.live_bytes))), "of live data"))
            (figure(&or_dash(one.storage.map(|storage| ByteSize(storage.reusable_bytes))), "reusable on disk"))
        }
        @if let Some(chart) = charts::ages(one, report.observed_at) {
            h2 { "Data by age" }
            div.card { (chart) }
        }
        @if live.is_some() && one.ages.archived.is_some() {
            a href={ "/archive?collection=" (encoded(&one.namespace.to_string())) } { "Browse its archive" }
        }
        @if let Some(chart) = charts::backlog(history) {
            h2 { "Backlog" }
            div.card {
                @if let Some(backlog) = one.backlog.filter(|_| !one.is_deleted_by_daemon) {
                    p { @match (backlog.heading, backlog.drains_in) {
                        (_, Some(time)) => { "Shrinking, and gone in about " (rough_duration(time)) "." }
                        (Heading::Growing, _) => "Growing.",
                        (Heading::Steady, _) => "Steady.",
                        (Heading::Shrinking, _) => "Shrinking.",
                    } }
                }
                (chart)
            }
        }
        h2 { "Findings" }
        @for finding in findings() { (finding_card(finding)) }
        @if findings().next().is_none() { p.card.dim { "None." } }
    }
}
