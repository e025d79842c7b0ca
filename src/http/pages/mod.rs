//! HTML, as pure functions of what is known. `maud` escapes every name and value.

mod archive;
mod charts;
mod collection;
mod overview;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use archive::{ArchivePage, browser, login};
pub use collection::collection;
pub use overview::overview;

use crate::{
    audit::{Finding, Report, Severity},
    model::{Moment, Namespace},
};

pub const STYLE: &str = include_str!("../assets/style.css");
pub const SCRIPT: &str = include_str!("../assets/copy.js");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Served,
    /// One file, with its assets and every collection inside.
    File,
}

pub fn frame(title: &str, medium: Medium, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) " · retentiond" }
                @match medium {
                    Medium::Served => { link rel="stylesheet" href="/assets/style.css"; script src="/assets/copy.js" defer {} }
                    Medium::File => { style { (PreEscaped(STYLE)) } script { (PreEscaped(SCRIPT)) } }
                }
            }
            body {
                header { nav {
                    strong { "retentiond" }
                    @if medium == Medium::Served { a href="/" { "Overview" } a href="/archive" { "Archive" } }
                } }
                main { (body) }
            }
        }
    }
}

/// The whole audit as one self-contained page.
pub fn report_file(report: &Report) -> String {
    let body = html! {
        (overview(report, Medium::File))
        @for one in &report.collections {
            section id=(anchor(&one.namespace)) { br; (collection(report, one, &[], Medium::File)) }
        }
    };
    frame("Audit", Medium::File, body).into_string()
}

pub fn notice(text: &str) -> Markup {
    html! { p.card.notice role="status" { (prose(text)) } }
}

/// Messages mark names and commands with backticks, as they do on a terminal.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn anchor(namespace: &Namespace) -> String {
    hex::encode(namespace.to_string())
}

fn link(namespace: &Namespace, medium: Medium) -> Markup {
    let target = match medium {
        Medium::Served => format!("/collection?name={}", encoded(&namespace.to_string())),
        Medium::File => format!("#{}", anchor(namespace)),
    };
    html! { a href=(target) { (namespace) } }
}

fn time(at: Moment) -> String {
    at.timestamp().map_or_else(|| at.to_string(), |at| at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "–".to_owned(), |value| value.to_string())
}

fn figure(value: &str, caption: &str) -> Markup {
    html! { div.card { b { (value) } small { (caption) } } }
}

fn badge(severity: Option<Severity>) -> Markup {
    let name = severity.map_or("fine", Severity::name);
    html! { span class={ "badge " (name) } { (name) } }
}

fn finding_card(finding: &Finding) -> Markup {
    html! {
        article.card {
            (badge(Some(finding.severity))) " " strong { (finding.code.name()) }
            p { (prose(&finding.message)) }
            @if finding.has_script() {
                pre { (finding.fix) }
                button.copy type="button" { "Copy for mongosh" }
            } @else {
                p.dim { (prose(&finding.fix)) }
            }
        }
    }
}
