//! Finds the documents that another collection still points to.

use std::{collections::HashSet, time::Duration};

use bson::{Bson, RawDocument, doc};

use super::{Mongo, MongoError};
use crate::policy::{Reference, values_at};

const LOOKUP_LIMIT: Duration = Duration::from_secs(30);
const KEYS_PER_LOOKUP: usize = 1000;
/// The values do not fit one reply, as `mongod` and `mongos` report it.
const TOO_MANY_VALUES: [i32; 3] = [17217, 31299, 10334];

/// A value, and the position of the document that has it as its key.
type Key = (usize, Bson);

impl Mongo {
    /// For each of `documents`, whether any of `references` points to it. A key that cannot be read counts as yes.
    pub async fn referenced(
        &self,
        references: &[Reference],
        documents: &[&RawDocument],
    ) -> Result<Vec<bool>, MongoError> {
        let mut is_referenced = vec![false; documents.len()];
        for reference in references {
            let mut keys: Vec<Key> = Vec::new();
            for (position, document) in documents.iter().enumerate() {
                let mut is_readable = true;
                let is_whole = values_at(document, &reference.key, &mut |value| match Bson::try_from(value) {
                    // Null would match every document that lacks the field.
                    Ok(Bson::Null) => {}
                    Ok(Bson::RegularExpression(_)) | Err(_) => is_readable = false,
                    Ok(key) => keys.push((position, key)),
                });
                is_referenced[position] |= !is_readable || !is_whole;
            }
            if keys.is_empty() {
                continue;
            }
            for position in self.pointed_to(reference, keys).await? {
                is_referenced[position] = true;
            }
            // It may have been dropped or renamed since the turn began.
            self.require_referrer(&reference.collection).await?;
        }
        Ok(is_referenced)
    }

    /// The server has the last word on equality, which a collation can change: a key goes free only once a query
    /// for it has found nothing.
    async fn pointed_to(&self, reference: &Reference, keys: Vec<Key>) -> Result<Vec<usize>, MongoError> {
        let mut found = Vec::new();
        let mut waiting: Vec<Vec<Key>> = keys.chunks(KEYS_PER_LOOKUP).map(<[Key]>::to_vec).collect();
        while let Some(keys) = waiting.pop() {
            let values: Vec<&Bson> = keys.iter().map(|(_, key)| key).collect();
            let Reference { collection, field, .. } = reference;
            let distinct =
                doc! { "distinct": &collection.collection, "key": field, "query": { field: { "$in": values } } };
            let reply = match self.command(&collection.database, distinct, LOOKUP_LIMIT).await {
                // Where the field is an array, the reply holds every element of every match.
                Err(error) if error.code().is_some_and(|code| TOO_MANY_VALUES.contains(&code)) => {
                    for (position, key) in keys {
                        if self.has_match(collection, doc! { field: { "$in": [key] } }).await? {
                            found.push(position);
                        }
                    }
                    continue;
                }
                reply => reply?,
            };
            // As text, the same number is equal whatever its type.
            let seen: HashSet<String> = reply.get_array("values")?.iter().map(ToString::to_string).collect();
            if seen.is_empty() {
                continue;
            }
            let is_alone = keys.len() == 1;
            let (hits, mut rest): (Vec<Key>, Vec<Key>) =
                keys.into_iter().partition(|(_, key)| is_alone || seen.contains(&key.to_string()));
            if hits.is_empty() {
                waiting.push(rest.split_off(rest.len() / 2));
            }
            found.extend(hits.into_iter().map(|(position, _)| position));
            waiting.extend((!rest.is_empty()).then_some(rest));
        }
        Ok(found)
    }
}
