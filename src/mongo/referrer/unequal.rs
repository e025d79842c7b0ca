//! Whether a key and a referring field have any type in common.

use std::time::Duration;

use bson::doc;

use super::forms::{KEY_TYPES, family};
use crate::{
    mongo::{Mongo, MongoError, observe::type_name},
    policy::{Namespace, Reference, values_at},
};

impl Mongo {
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
                found = found.or(Some(family(type_name(value.element_type()))).filter(|name| types.contains(name)));
            });
        }
        Ok(found)
    }
}
