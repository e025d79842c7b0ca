//! Fixes to paste into mongosh. Names and values stay strings, and advice stays in comments.

use std::time::Duration;

use bson::{Bson, Document};

use super::{AuditedCollection, PLACEHOLDER, Way, spare_name, way_to, words};
use crate::{
    model::{Namespace, collection, one_line, quote, shell},
    mongo::{
        catalog::{PARKED_TTL, Ttl},
        read::observe::{Count, TimeTally},
    },
};

pub const HELD_TOO: &str = " Documents under a legal hold are not in that number, and TTL would remove them too.";

/// Advice as a comment, then the commands.
pub fn script(advice: &str, commands: &str) -> String {
    format!("// {}\n{commands}", one_line(advice))
}

/// What a fix that creates or shortens a TTL must say.
pub fn at_once(audited: &AuditedCollection, due: Option<Count>) -> String {
    expiring(due) + if audited.recorded.holds.is_empty() { "" } else { HELD_TOO }
}

/// The same, with a warning if some of the tally's documents have placeholder dates.
pub fn effect_of_ttl(audited: &AuditedCollection, tally: Option<&TimeTally>) -> String {
    let mut effect = at_once(audited, tally.map(|tally| tally.overdue.size));
    if let Some(found) = tally.map(|tally| &tally.placeholder).filter(|found| !found.is_empty()) {
        let who_has = words::documents_have(found.size);
        effect += &format!(" Among those, {who_has} {PLACEHOLDER}, and may be in use: unset that date first.");
    }
    effect
}

pub fn expiring(due: Option<Count>) -> String {
    match due {
        Some(Count { count: 0, exact: true }) => "This makes 0 documents expire at once.".into(),
        Some(due) if due.count > 0 => format!("This makes {} expire at once.", words::documents(due)),
        _ => "How many documents this makes expire at once could not be counted: it may be all of them.".into(),
    }
}

/// A JavaScript expression for a query.
pub fn literal(query: &Document) -> String {
    fn is_plain(value: &Bson) -> bool {
        match value {
            Bson::Document(inner) => inner.iter().all(|(key, value)| key != "__proto__" && is_plain(value)),
            Bson::Array(items) => items.iter().all(is_plain),
            Bson::Double(number) => number.is_finite(),
            Bson::Int64(number) => i32::try_from(*number).is_ok(),
            other => matches!(other, Bson::String(_) | Bson::Boolean(_) | Bson::Null | Bson::Int32(_)),
        }
    }
    let query = Bson::from(query);
    if is_plain(&query) {
        return query.into_relaxed_extjson().to_string();
    }
    format!("EJSON.parse({}, {{relaxed: false}})", quote(&query.into_canonical_extjson().to_string()))
}

/// Changes the duration of a TTL, or makes one of a plain index.
pub fn change_ttl(namespace: &Namespace, index: Option<&str>, after: Duration) -> String {
    let seconds = format!("expireAfterSeconds: {}", after.min(PARKED_TTL).as_secs());
    match index {
        Some(name) => coll_mod(namespace, &format!("index: {{name: {}, {seconds}}}", quote(name))),
        None => coll_mod(namespace, &seconds),
    }
}

/// Stops a TTL and keeps its index.
pub fn switch_off(namespace: &Namespace, ttl: &Ttl) -> String {
    match &ttl.index {
        Some(name) => change_ttl(namespace, Some(name), PARKED_TTL),
        None => coll_mod(namespace, "expireAfterSeconds: \"off\""),
    }
}

pub fn drop_index(namespace: &Namespace, name: &str) -> String {
    format!("{}.dropIndex({});", collection(namespace), quote(name))
}

pub fn coll_mod(namespace: &Namespace, change: &str) -> String {
    let (database, name) = (quote(&namespace.database), quote(&namespace.collection));
    format!("db.getSiblingDB({database}).runCommand({{\n  collMod: {name}, {change}}});")
}

/// The commands that give a collection this TTL (whose `index` is not read), or why it can have none.
pub fn establish_ttl(audited: &AuditedCollection, wanted: &Ttl) -> Result<String, &'static str> {
    let direction = match way_to(audited, wanted)? {
        Way::Change(index) => return Ok(change_ttl(audited.namespace(), index.as_deref(), wanted.after)),
        Way::Create { direction } => direction,
    };
    let mut options = format!("expireAfterSeconds: {}", wanted.after.as_secs());
    if let Some(name) = spare_name(audited, &wanted.field, direction) {
        options += &format!(", name: {}", quote(&name));
    }
    if !wanted.filter.is_empty() {
        options += &format!(",\n  partialFilterExpression: {}", literal(&wanted.filter));
    }
    let (target, field) = (collection(audited.namespace()), quote(&wanted.field));
    Ok(format!("{target}.createIndex(\n  {{{field}: {direction}}}, {{{options}}});"))
}

/// A plain index on the time field.
pub fn create_time_index(audited: &AuditedCollection, field: &str) -> String {
    let target = collection(audited.namespace());
    match spare_name(audited, field, 1) {
        Some(name) => format!("{target}.createIndex(\n  {{{}: 1}}, {{name: {}}});", quote(field), quote(&name)),
        None => shell::create_index(audited.namespace(), field) + ";",
    }
}
