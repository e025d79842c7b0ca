//! Reasoning about TTLs: which one a policy asks for, whether two reach the same documents, and how to get one.

use bson::{Bson, Document, bson};

use super::AuditedCollection;
use crate::{
    model::Filter,
    mongo::{
        catalog::{Direction, Index, Kind, Ttl},
        connect::Version,
    },
    policy::{Expiry, Policy},
};

/// The TTL that a policy asks for, with no index named.
pub fn wanted_ttl(audited: &AuditedCollection, policy: &Policy) -> Option<Ttl> {
    let field = audited.time_of(policy)?.path;
    let ttl = Ttl { index: None, field, after: policy.shortest_life()?, filter: policy.query() };
    (policy.expiry() == Expiry::Ttl).then_some(ttl)
}

pub fn is_same_rule(a: &Ttl, b: &Ttl) -> bool {
    a.field == b.field && is_same_filter(&a.field, &a.filter, &b.filter)
}

/// Whether every document with a date in `field` that `narrow` matches is one that `wide` matches.
pub fn is_within(field: &str, narrow: &Document, wide: &Document) -> bool {
    // TTL needs a date there anyway, so a filter that asks for one narrows nothing.
    let needless = [bson!({ "$exists": true }), bson!({ "$type": "date" }), bson!({ "$type": 9 })];
    let narrows = |(key, value): &(String, Bson)| key != field || !needless.contains(value);
    let essence = |filter: &Document| filter.clone().into_iter().filter(narrows).collect::<Document>();
    let (narrow, wide) = (essence(narrow), essence(wide));
    narrow == wide || Filter::implies(&narrow, &wide)
}

pub fn is_same_filter(field: &str, a: &Document, b: &Document) -> bool {
    is_within(field, a, b) && is_within(field, b, a)
}

/// How a collection can come by a TTL.
pub enum Way {
    /// `collMod` on this index, or on the collection's own option.
    Change(Option<String>),
    /// A new index, ascending (1) or descending (-1).
    Create { direction: i32 },
}

pub fn way_to(audited: &AuditedCollection, wanted: &Ttl) -> Result<Way, &'static str> {
    let (version, kind) = (audited.server.version, audited.collection.kind);
    let is_own_field = audited.collection.own_time_field() == Some(&wanted.field);
    if is_own_field && wanted.filter.is_empty() {
        return Ok(Way::Change(None));
    }
    let is_series = kind == Kind::TimeSeries;
    let is_by_meta = names_only(&wanted.filter, audited.collection.meta_field().unwrap_or_default());
    let obstacles = [
        (kind == Kind::Capped && version < Version(8, 0), "TTL works on a capped collection only from MongoDB 8.0"),
        (is_series && !is_own_field, "a time series expires only by its own time field"),
        (is_series && version < Version(7, 0), "a time series takes a partial TTL only from MongoDB 7.0"),
        (is_series && !is_by_meta, "the partial TTL of a time series can filter only on its metadata"),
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
    let serving: Vec<&Index> = audited.indexes.iter().filter(serves).collect();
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

/// A name for a new index, if another has the one that the server would choose.
pub fn spare_name(audited: &AuditedCollection, field: &str, direction: i32) -> Option<String> {
    let usual = format!("{field}_{direction}");
    let is_taken = |name: &str| audited.indexes.iter().any(|index| index.name() == name);
    (2..).map(|number| format!("{usual}_{number}")).find(|name| !is_taken(name)).filter(|_| is_taken(&usual))
}
