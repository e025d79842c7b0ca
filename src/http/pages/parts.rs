//! The frame of a page, and the pieces that several pages show.

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{
    audit::{Finding, rough_duration},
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

pub fn notice(text: &str) -> Markup {
    html! { p.card.notice role="status" { (prose(text)) } }
}

/// Messages mark names and commands with backticks, as they do on a terminal.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub fn fragment(namespace: &Namespace) -> String {
    hex::encode(namespace.to_string())
}

pub fn link(namespace: &Namespace, medium: Medium) -> Markup {
    let target = match medium {
        Medium::Served => format!("/collection?name={}", encoded(&namespace.to_string())),
        Medium::File => format!("#{}", fragment(namespace)),
    };
    html! { a href=(target) { (namespace) } }
}

pub fn time(at: Moment) -> String {
    at.timestamp().map_or_else(|| at.to_string(), |at| at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "–".to_owned(), |value| value.to_string())
}

pub fn figure(value: &str, caption: &str) -> Markup {
    html! { div.card { b { (value) } small { (caption) } } }
}

/// A time, and how long ago that is.
pub fn time_and_age(at: Moment) -> String {
    format!("{} ({} ago)", time(at), rough_duration(Duration::from_secs(Moment::host_now().since(at).as_secs())))
}

pub fn sign_out() -> Markup {
    html! { form.actions method="post" action="/logout" { button #sign-out { "Sign out" } } }
}

pub fn finding_card(finding: &Finding) -> Markup {
    html! {
        article.card {
            span class={ "badge " (finding.severity.name()) } { (finding.severity.name()) } " " strong { (finding.code.name()) }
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
