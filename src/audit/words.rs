//! Phrases that findings share.

use std::time::Duration;

use bson::{Bson, Document};

use crate::mongo::{MongoError, catalog::Ttl, read::observe::Count};

pub const PLACEHOLDER: &str = "a date that stands for \"not set\", such as year 1 or 1970-01-01";

/// `1 document`, `at least 1,200 documents`.
pub fn documents(size: Count) -> String {
    let number = Count::exactly(size.count);
    format!("{}{number} document{}", if size.exact { "" } else { "at least " }, if size.count == 1 { "" } else { "s" })
}

/// The form of a verb that agrees with `size`.
pub fn agree(size: Count, one: &'static str, many: &'static str) -> &'static str {
    if size.count == 1 { one } else { many }
}

/// `1 document has`, `2 documents have`.
pub fn documents_have(size: Count) -> String {
    format!("{} {}", documents(size), agree(size, "has", "have"))
}

pub fn ttl_name(ttl: &Ttl) -> String {
    match &ttl.index {
        Some(name) => format!("the TTL index `{name}`"),
        None => "the collection's expireAfterSeconds".into(),
    }
}

/// The documents that a filter reaches.
pub fn scope(filter: &Document) -> String {
    if filter.is_empty() { "all documents".into() } else { Bson::from(filter).into_relaxed_extjson().to_string() }
}

/// `None` stands for the list of databases itself.
pub fn unlisted(database: Option<&str>, error: &MongoError) -> String {
    match database {
        Some(database) => format!("Could not list the collections of `{database}`: {error}."),
        None => format!("Could not list the databases: {error}."),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}

/// A measured duration, rounded down to one unit.
pub fn rough_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(365 * 86_400, "y"), (86_400, "d"), (3600, "h"), (60, "min")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}
