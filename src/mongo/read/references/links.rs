//! The same care for the link between a parent and its children, which is looked up in both directions.

use std::time::Duration;

use bson::{Document, doc};

use super::flaw::{MOST_READ, ReferenceFlaw};
use crate::{
    model::Link,
    mongo::{
        catalog::Index,
        connect::{Mongo, MongoError},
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
}

/// Whether a value of `field` can be looked up without reading the whole collection.
pub fn has_lookup_index(indexes: &[Index], field: &str) -> bool {
    let serves = |index: &Index| {
        let is_first =
            |(name, kind): (String, bson::Bson)| name == field && kind.as_str().is_none_or(|kind| kind == "hashed");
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
        let wrappers = doc! { &link.field: { "$type": "object" } };
        Ok(LinkTraits {
            collations: own.into_iter().chain(referrer.other_collations().await?).collect(),
            has_wrappers: self.count_within(&link.child, &wrappers, 1, limit).await? != Some(0),
        })
    }
}
