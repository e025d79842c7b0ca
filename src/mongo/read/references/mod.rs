//! Finds the documents that another collection still points to.

mod lookup;
mod spelling;

use bson::{Bson, RawDocument};

use self::lookup::{Lookup, ReferenceKey};
pub use self::{
    lookup::values_as_rows,
    spelling::{ID_NAMES, spellings, wrapped_key},
};
use crate::{
    model::{Namespace, values_at},
    mongo::connect::{Mongo, MongoError},
    policy::Reference,
};

impl Mongo {
    /// For each of `documents` of `subject`, whether any of `references` points to it, in any spelling. A key that
    /// cannot be read counts as yes. What no spelling finds is for [`Self::reference_flaw`] to rule out.
    pub async fn referenced(
        &self,
        subject: &Namespace,
        references: &[Reference],
        documents: &[&RawDocument],
    ) -> Result<Vec<bool>, MongoError> {
        let mut is_referenced = vec![false; documents.len()];
        for reference in references {
            let mut keys = Vec::new();
            for (position, document) in documents.iter().enumerate() {
                match keys_of(document, &reference.key) {
                    Some(values) => keys.extend(values.iter().map(|value| ReferenceKey::new(position, value))),
                    None => is_referenced[position] = true,
                }
            }
            if keys.is_empty() {
                continue;
            }
            for lookup in self.lookups(subject, reference, &keys).await? {
                let open = keys.iter().filter(|key| !is_referenced[key.position] && lookup.suits(key)).collect();
                for position in self.pointed_to(&lookup, open).await? {
                    is_referenced[position] = true;
                }
            }
            // It may have been dropped or renamed since the turn began.
            self.require_referrer(&reference.collection).await?;
        }
        Ok(is_referenced)
    }

    /// In the field and in its subdocuments, under each collation by which either side compares.
    async fn lookups(
        &self,
        subject: &Namespace,
        reference: &Reference,
        keys: &[ReferenceKey],
    ) -> Result<Vec<Lookup>, MongoError> {
        let mut lookups = vec![Lookup::plain(reference)];
        if keys.iter().any(ReferenceKey::has_text) {
            let referrer = self.referrer(&reference.collection).await?;
            let collations = self.other_collations(subject, reference, &referrer).await?;
            lookups.extend(collations.into_iter().map(|collation| Lookup::collated(reference, &referrer, collation)));
        }
        let inside: Vec<Lookup> = lookups.iter().map(Lookup::in_subdocuments).collect();
        Ok([lookups, inside].concat())
    }
}

/// `None` if one of them cannot be looked up.
pub fn keys_of(document: &RawDocument, path: &str) -> Option<Vec<Bson>> {
    let (mut keys, mut is_readable) = (Vec::new(), true);
    let is_whole = values_at(document, path, &mut |value| match Bson::try_from(value) {
        // Null would match every document that lacks the field.
        Ok(Bson::Null | Bson::Undefined) => {}
        Ok(Bson::RegularExpression(_) | Bson::Array(_)) | Err(_) => is_readable = false,
        Ok(key) => keys.push(key),
    });
    (is_readable && is_whole).then_some(keys)
}
