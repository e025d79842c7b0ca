//! The archive browser's form and results, and the login.

use maud::{Markup, html};

use super::parts::{encoded, notice};
use crate::{
    http::{BrowseRequest, Extract},
    model::Namespace,
};

const ASK: &str = "&ask=true";

/// `next` is the page to go on to.
pub fn login(was_refused: bool, next: &str) -> Markup {
    html! {
        h1 { "Sign in" }
        @if was_refused { (notice("That is not the token.")) } @else { p.dim { "This page needs the daemon's token." } }
        form.card method="post" action="/login" {
            label.wide { "Token" input type="password" name="token" autocomplete="current-password" required autofocus; }
            input type="hidden" name="next" value=(next);
            button { "Sign in" }
        }
    }
}

/// A browser saves a file without showing its headers, so a person is asked first. `query` is the download's.
pub fn cut_download(extract: &Extract, query: &str) -> Markup {
    let count = extract.documents.len();
    html! {
        h1 { "This download would be incomplete" }
        @if extract.has_more {
            (notice(&format!("Only the first {count} documents fit. Narrow the search, or use `retentiond archive find`.")))
        }
        @for note in &extract.notes { (notice(note)) }
        a href={ "/archive/download?" (query.replace(ASK, "")) } { "Download it all the same" }
    }
}

/// `result` is `None` until a collection is chosen.
pub fn browser(request: &BrowseRequest, names: &[&Namespace], result: Option<Result<Extract, String>>) -> Markup {
    let BrowseRequest { collection, from, to, filter, skip, .. } = request;
    let fields = [("collection", collection), ("from", from), ("to", to), ("where", filter)];
    let search = fields.map(|(name, value)| format!("{name}={}", encoded(value))).join("&");
    html! {
        h1 { "Archive" }
        p.dim { "The newest version of each archived document. Times without an offset are UTC. Downloads keep every type exactly." }
        form.card action="/archive" {
            label.wide { "Collection" input name="collection" list="known" value=(collection) placeholder="database.collection" required; }
            datalist #known { @for namespace in names { option value=(namespace) {} } }
            label { "From" input name="from" value=(from) placeholder="2026-01-01"; }
            label { "Before" input name="to" value=(to) placeholder="2026-02-01"; }
            label.wide { "Filter" input name="where" value=(filter) placeholder=r#"{"customer": 4711}"#; }
            button { "Search" }
        }
        @match result {
            None => {}
            Some(Err(problem)) => (notice(&problem)),
            Some(Ok(listing)) => {
                @for note in &listing.notes { (notice(note)) }
                @if listing.documents.is_empty() { p.card { "No documents." } } @else {
                    div.actions {
                        strong { "Documents " (skip + 1) " to " (skip + listing.documents.len()) }
                        @if *skip > 0 { a href={ "/archive?" (search) } { "First page" } }
                        @if listing.has_more { a rel="next" href={ "/archive?" (search) "&skip=" (skip + listing.documents.len()) } { "Next page" } }
                        a href={ "/archive/download?" (search) (ASK) } { "Download JSON lines" }
                        a href={ "/archive/download?" (search) "&bson=true" (ASK) } { "Download BSON" }
                    }
                    div.card { @for document in &listing.documents { pre { (String::from_utf8_lossy(document)) } } }
                }
            }
        }
    }
}
