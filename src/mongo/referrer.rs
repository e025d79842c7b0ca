//! Whether a reference, as it is written, can find anything. One that cannot would keep nothing, without an error.

use std::time::Duration;

use bson::{doc, spec::ElementType};

use super::{Mongo, MongoError, code, observe::type_name};
use crate::policy::{Namespace, Reference, values_at};

/// MongoDB's own limit.
const MOST_NESTED_VIEWS: usize = 20;
const KEY_TYPES: [&str; 8] = ["number", "string", "object", "binData", "objectId", "bool", "date", "timestamp"];

/// The name for `$type`, under which all values that can equal each other fall.
fn key_type(kind: ElementType) -> &'static str {
    match kind {
        ElementType::Int32 | ElementType::Int64 | ElementType::Double | ElementType::Decimal128 => "number",
        other => type_name(other),
    }
}

impl Mongo {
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
