//! Fixes to paste into mongosh. Names and values stay strings, and advice stays in comments.

use std::time::Duration;

use bson::{Bson, Document};

use super::{Count, Subject, words};
use crate::{
    mongo::{
        catalog::{Direction, Index, Kind, PARKED_TTL, Ttl},
        server::Version,
    },
    policy::{
        Filter, Namespace,
        shell::{collection, quote},
    },
};

/// Advice as a comment, then the commands.
pub fn script(advice: &str, commands: &str) -> String {
    // JavaScript ends a comment at these two as well.
    let advice = advice.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ");
    format!("// {advice}\n{commands}")
}

/// What a fix that creates or shortens a TTL must say.
pub fn at_once(subject: &Subject, due: Option<Count>) -> String {
    let held = " Documents under a legal hold are not in that number, and TTL would remove them too.";
    expiring(due) + if subject.known.kept.is_empty() { "" } else { held }
}

pub(super) fn expiring(due: Option<Count>) -> String {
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

pub(super) fn coll_mod(namespace: &Namespace, change: &str) -> String {
    let (database, name) = (quote(&namespace.database), quote(&namespace.collection));
    format!("db.getSiblingDB({database}).runCommand({{\n  collMod: {name}, {change}}});")
}

/// The commands that give a collection this TTL (whose `index` is not read), or why it can have none.
pub fn establish_ttl(subject: &Subject, wanted: &Ttl) -> Result<String, &'static str> {
    Ok(match way_to(subject, wanted)? {
        Way::Change(index) => change_ttl(subject.namespace(), index.as_deref(), wanted.after),
        Way::Create { direction } => create_ttl_index(subject, wanted, direction),
    })
}

/// How a collection can come by a TTL.
pub(super) enum Way {
    /// `collMod` on this index, or on the collection's own option.
    Change(Option<String>),
    Create {
        direction: i32,
    },
}

pub(super) fn way_to(subject: &Subject, wanted: &Ttl) -> Result<Way, &'static str> {
    let (version, kind) = (subject.server.version, subject.collection.kind);
    let is_own_field = subject.collection.own_time_field() == Some(&wanted.field);
    if is_own_field && wanted.filter.is_empty() {
        return Ok(Way::Change(None));
    }
    let obstacles = [
        (kind == Kind::Capped && version < Version(8, 0), "TTL works on a capped collection only from MongoDB 8.0"),
        (kind == Kind::TimeSeries && !is_own_field, "a time series expires only by its own time field"),
        (
            kind == Kind::TimeSeries && version < Version(7, 0),
            "a time series takes a partial TTL only from MongoDB 7.0",
        ),
        (
            kind == Kind::TimeSeries
                && !names_only(&wanted.filter, subject.collection.meta_field().unwrap_or_default()),
            "the partial TTL of a time series can go only by its metadata",
        ),
        (wanted.field == "_id", "`_id` cannot have a TTL index"),
        (!suits_partial_index(&wanted.filter, version), "a partial index cannot have this filter"),
    ];
    if let Some((_, obstacle)) = obstacles.into_iter().find(|(applies, _)| *applies) {
        return Err(obstacle);
    }
    let serves = |index: &&Index| {
        index.key().len() == 1
            && index.leading_field().is_some_and(|(field, _)| field == wanted.field)
            && is_same_filter(&wanted.field, &index.partial_filter().cloned().unwrap_or_default(), &wanted.filter)
    };
    let has_ttl = |index: &Index| index.0.contains_key("expireAfterSeconds");
    let serving: Vec<&Index> = subject.indexes.iter().filter(serves).collect();
    match serving.iter().min_by_key(|index| !has_ttl(index)) {
        Some(index) if version > Version(5, 0) || has_ttl(index) => Ok(Way::Change(Some(index.name().to_owned()))),
        _ if serving.len() > 1 => Err("MongoDB 5.0 cannot add TTL to an index, and both directions have one"),
        // 5.0 cannot add TTL to an index. One in the other direction can stand beside it, and keeps `unique` intact.
        Some(index) => {
            let is_ascending = index.leading_field().is_some_and(|(_, way)| way == Direction::Ascending);
            Ok(Way::Create { direction: if is_ascending { -1 } else { 1 } })
        }
        None => Ok(Way::Create { direction: 1 }),
    }
}

fn create_ttl_index(subject: &Subject, wanted: &Ttl, direction: i32) -> String {
    let mut options = format!("expireAfterSeconds: {}", wanted.after.as_secs());
    if let Some(name) = spare_name(subject, &wanted.field, direction) {
        options += &format!(", name: {}", quote(&name));
    }
    if !wanted.filter.is_empty() {
        options += &format!(",\n  partialFilterExpression: {}", literal(&wanted.filter));
    }
    let (target, field) = (collection(subject.namespace()), quote(&wanted.field));
    format!("{target}.createIndex(\n  {{{field}: {direction}}}, {{{options}}});")
}

/// Whether every path in `filter` is `field` or lies inside it.
fn names_only(filter: &Document, field: &str) -> bool {
    filter.iter().all(|(key, value)| match value {
        Bson::Array(parts) if key.starts_with('$') => {
            parts.iter().filter_map(Bson::as_document).all(|part| names_only(part, field))
        }
        _ => key.split('.').next() == Some(field),
    })
}

fn suits_partial_index(filter: &Document, version: Version) -> bool {
    filter.iter().all(|(key, value)| match (key.as_str(), value) {
        ("$in" | "$or", _) if version < Version(6, 0) => false,
        ("$and" | "$or", Bson::Array(parts)) => {
            parts.iter().filter_map(Bson::as_document).all(|part| suits_partial_index(part, version))
        }
        ("$exists", value) => *value == Bson::Boolean(true),
        ("$eq" | "$gt" | "$gte" | "$lt" | "$lte" | "$type" | "$in", _) => true,
        (_, Bson::RegularExpression(_)) => false,
        (key, _) if key.starts_with('$') => false,
        (_, Bson::Document(inner)) => suits_partial_index(inner, version),
        _ => true,
    })
}

/// Whether every document with a date in `field` that `narrow` matches is one that `wide` matches.
pub(super) fn is_within(field: &str, narrow: &Document, wide: &Document) -> bool {
    // TTL needs a date there anyway, so a filter that asks for one narrows nothing.
    let essence = |filter: &Document| {
        let needless =
            [bson::bson!({ "$exists": true }), bson::bson!({ "$type": "date" }), bson::bson!({ "$type": 9 })];
        filter
            .clone()
            .into_iter()
            .filter(|(key, value)| key != field || !needless.contains(value))
            .collect::<Document>()
    };
    let (narrow, wide) = (essence(narrow), essence(wide));
    narrow == wide || Filter::implies(&narrow, &wide)
}

pub fn is_same_filter(field: &str, a: &Document, b: &Document) -> bool {
    is_within(field, a, b) && is_within(field, b, a)
}

/// A plain index on the time field.
pub fn create_time_index(subject: &Subject, field: &str) -> String {
    let target = collection(subject.namespace());
    match spare_name(subject, field, 1) {
        Some(name) => format!("{target}.createIndex(\n  {{{}: 1}}, {{name: {}}});", quote(field), quote(&name)),
        None => format!("{target}.createIndex({{{}: 1}});", quote(field)),
    }
}

/// A name for a new index, if another has the one that the server would choose.
pub(super) fn spare_name(subject: &Subject, field: &str, direction: i32) -> Option<String> {
    let usual = format!("{field}_{direction}");
    let is_taken = |name: &str| subject.indexes.iter().any(|index| index.name() == name);
    (2..).map(|number| format!("{usual}_{number}")).find(|name| !is_taken(name)).filter(|_| is_taken(&usual))
}
