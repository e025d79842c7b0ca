//! Whether a reference, as it is written, can find anything. One that cannot would keep nothing, without an error.

use std::time::Duration;

use bson::{doc, spec::ElementType};

use super::{Mongo, MongoError, code, observe::type_name};
use crate::policy::{Namespace, Reference, values_at};

/// MongoDB's own limit.
const MOST_NESTED_VIEWS: usize = 20;
const KEY_TYPES: [&str; 8] = ["number", "string", "object", "binData", "objectId", "bool", "date", "timestamp"];

/// Why a reference cannot be trusted to keep what it points to. Each one stops deletion.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReferenceFlaw {
    #[error("{}", MongoError::NoReferrer(.0.clone()))]
    NoReferrer(Namespace),
    #[error(
        "`keep_if_referenced` names `{field}`, which was found in no document of {}, so nothing is deleted; correct the name, or index the field if it is right", .collection.escaped()
    )]
    UnknownField { collection: Namespace, field: String },
    #[error(
        "`keep_if_referenced` can match nothing, since `{field}` has the type {of_field} and its key the type {of_key}, so nothing is deleted; name the field that holds the key itself, which in a DBRef is `$id`, or a view that converts it"
    )]
    UnequalTypes { field: String, of_key: &'static str, of_field: &'static str },
    #[error(
        "`keep_if_referenced` could not compare the types of `{0}` and its key in time, so nothing is deleted; index both, or raise query_timeout under [audit]"
    )]
    Slow(String),
}

/// The name for `$type`, under which all values that can equal each other fall.
fn key_type(kind: ElementType) -> &'static str {
    match kind {
        ElementType::Int32 | ElementType::Int64 | ElementType::Double | ElementType::Decimal128 => "number",
        other => type_name(other),
    }
}

impl Mongo {
    /// What stops `reference` from protecting the documents of `subject`, if anything. Each query has `limit`.
    pub async fn reference_flaw(
        &self,
        subject: &Namespace,
        reference: &Reference,
        limit: Duration,
    ) -> Result<Option<ReferenceFlaw>, MongoError> {
        match self.require_referrer(&reference.collection).await {
            Err(MongoError::NoReferrer(missing)) => return Ok(Some(ReferenceFlaw::NoReferrer(missing))),
            exists => exists?,
        }
        for (collection, field) in [(&reference.collection, &reference.field), (subject, &reference.key)] {
            if self.knows_nothing_of(collection, field, limit).await? {
                return Ok(Some(ReferenceFlaw::UnknownField { collection: collection.clone(), field: field.clone() }));
            }
        }
        let field = reference.field.clone();
        match self.unequal_types(subject, reference, limit).await {
            Err(error) if error.code() == Some(code::MAX_TIME_EXPIRED) => Ok(Some(ReferenceFlaw::Slow(field))),
            types => Ok(types?.map(|[of_key, of_field]| ReferenceFlaw::UnequalTypes { field, of_key, of_field })),
        }
    }

    /// Fails if the collection is missing, or is a view on one that is. Either answers a query as if it were empty.
    pub async fn require_referrer(&self, collection: &Namespace) -> Result<(), MongoError> {
        let mut source = collection.clone();
        for _ in 0..=MOST_NESTED_VIEWS {
            let Some(found) = self.describe(&source).await? else { break };
            match found.options.get_str("viewOn") {
                Ok(name) => source = Namespace::new(&collection.database, name),
                Err(_) => return Ok(()),
            }
        }
        Err(MongoError::NoReferrer(source))
    }

    /// Whether the collection has documents, but no index on `field` and none that is found to have it within `limit`,
    /// as when the name is mistyped.
    pub async fn knows_nothing_of(
        &self,
        collection: &Namespace,
        field: &str,
        limit: Duration,
    ) -> Result<bool, MongoError> {
        // A view has no indexes.
        if self.indexes(collection).await.unwrap_or_default().iter().any(|index| index.key().contains_key(field)) {
            return Ok(false);
        }
        match self.has_match_within(collection, doc! { field: { "$exists": true } }, limit).await {
            Err(error) if error.code() == Some(code::MAX_TIME_EXPIRED) => Ok(true),
            found => Ok(!found? && !self.is_empty(collection).await?),
        }
    }

    /// A type of the key and one of the field, if neither is found on the other side, as with a DBRef or an
    /// ObjectId's digits.
    pub async fn unequal_types(
        &self,
        subject: &Namespace,
        Reference { collection, field, key }: &Reference,
        limit: Duration,
    ) -> Result<Option<[&'static str; 2]>, MongoError> {
        let Some(of_field) = self.type_among(&KEY_TYPES, collection, field, limit).await? else { return Ok(None) };
        let Some(of_key) = self.type_among(&KEY_TYPES, subject, key, limit).await? else { return Ok(None) };
        let can_match = of_key == of_field
            || self.type_among(&[of_key], collection, field, limit).await?.is_some()
            || self.type_among(&[of_field], subject, key, limit).await?.is_some();
        Ok((!can_match).then_some([of_key, of_field]))
    }

    /// One of `types` that some document has at `path`.
    async fn type_among(
        &self,
        types: &[&str],
        namespace: &Namespace,
        path: &str,
        limit: Duration,
    ) -> Result<Option<&'static str>, MongoError> {
        let find = doc! { "find": &namespace.collection, "filter": { path: { "$type": types } }, "limit": 1 };
        let mut found = None;
        for document in &self.collect_raw(&namespace.database, find, limit).await? {
            values_at(document, path, &mut |value| {
                found = found.or(Some(key_type(value.element_type())).filter(|name| types.contains(name)));
            });
        }
        Ok(found)
    }
}
