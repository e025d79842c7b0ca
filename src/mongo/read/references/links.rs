//! The same care for the link between a parent and its children, which is looked up in both directions.

use std::time::Duration;

use bson::{Bson, Document, doc};

use super::{
    flaw::{MOST_READ, ReferenceFlaw},
    forms::{KEY_TYPES, family_of},
    lookup::keys_of,
    spelling::spellings,
};
use crate::{
    model::Link,
    mongo::{
        catalog::Index,
        connect::{Mongo, MongoError, Tolerate},
        read::lookup::top_fields,
    },
    policy::Reference,
};

/// What a search for children has to allow for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkTraits {
    /// Those under which the application may take the child's text for the parent's.
    pub collations: Vec<Document>,
    /// Some child has a subdocument, such as a DBRef, in place of the key.
    pub has_wrappers: bool,
    /// The one type that all children have there. A search for another would cross every index entry that was
    /// deleted in the last minutes.
    pub only_type: Option<&'static str>,
}

impl LinkTraits {
    /// `key`, and those of its other spellings that a child may have.
    pub fn spellings(&self, key: Bson) -> Vec<Bson> {
        if matches!((&key, self.only_type), (Bson::ObjectId(_), Some("objectId"))) {
            return vec![key];
        }
        let mut all = spellings(&key);
        all.retain(|one| *one == key || self.only_type.is_none_or(|only| only == family_of(one)));
        all
    }
}

/// Whether a value of `field` can be looked up without reading the whole collection.
pub fn has_lookup_index(indexes: &[Index], field: &str) -> bool {
    let serves = |index: &Index| {
        let is_first =
            |(name, kind): (String, Bson)| name == field && kind.as_str().is_none_or(|kind| kind == "hashed");
        !index.flag("hidden")
            && index.partial_filter().is_none()
            && index.key().into_iter().next().is_some_and(is_first)
    };
    field == "_id" || indexes.iter().any(serves)
}

impl Mongo {
    /// The side of `link` that cannot be looked up at a bounded cost, if there is one.
    pub async fn unindexed_side(&self, link: &Link, limit: Duration) -> Result<Option<ReferenceFlaw>, MongoError> {
        for side in [Reference::from_child(link), Reference::from_parent(link)] {
            let most = MOST_READ.unsigned_abs();
            if side.field != "_id"
                && !has_lookup_index(&self.indexes(&side.collection).await?, &side.field)
                && self.count_within(&side.collection, &doc! {}, most + 1, limit).await?.is_none_or(|all| all > most)
            {
                return Ok(Some(ReferenceFlaw::Unindexed(side.into())));
            }
        }
        Ok(None)
    }

    /// What would make a look-up along `link` miss a child, or a parent that keeps one. Each query has `limit`.
    pub async fn link_flaw(&self, link: &Link, limit: Duration) -> Result<Option<ReferenceFlaw>, MongoError> {
        let mut flaw = None;
        // Drivers write a file's `_id` into its chunks as it is.
        for (referenced, reference) in Reference::within(link).iter().filter(|_| !link.leads_to_chunks()) {
            if flaw.is_none() {
                flaw = self.reference_flaw(referenced, reference, limit).await?;
            }
        }
        Ok(flaw)
    }

    pub async fn link_traits(&self, link: &Link, limit: Duration) -> Result<LinkTraits, MongoError> {
        if link.leads_to_chunks() {
            return Ok(LinkTraits::default());
        }
        let reference = Reference::from_child(link);
        let referrer = self.referrer(&link.parent, &reference, limit).await?;
        let own = referrer.source.collation().cloned();
        let has_any = async |types: Vec<&str>| {
            let query = doc! { &link.field: { "$type": types } };
            Ok::<_, MongoError>(self.count_within(&link.child, &query, 1, limit).await? != Some(0))
        };
        let any_key = doc! { &link.field: { "$type": &KEY_TYPES[..] } };
        let first = doc! { "filter": any_key, "projection": top_fields([&link.field].into_iter()), "limit": 1 };
        let first = self.find(&link.child, first, limit).await.tolerate(MongoError::is_timeout)?.unwrap_or_default();
        let mut only_type = first.first().and_then(|child| keys_of(child, &link.field)?.first().map(family_of));
        let others = KEY_TYPES.into_iter().filter(|name| Some(*name) != only_type).chain(["symbol"]).collect();
        if only_type == Some("object") || only_type.is_some() && has_any(others).await? {
            only_type = None;
        }
        Ok(LinkTraits {
            collations: own.into_iter().chain(referrer.other_collations().await?).collect(),
            has_wrappers: only_type.is_none() && has_any(vec!["object"]).await?,
            only_type,
        })
    }
}
