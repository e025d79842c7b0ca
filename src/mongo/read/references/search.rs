//! Finds one referring document, by an index range where the planner would see none.

use std::{fmt, time::Duration};

use bson::{Binary, Bson, Document, doc, spec::BinarySubtype};

use super::referrer::Referrer;
use crate::{
    model::Namespace,
    mongo::{
        catalog::{Direction, Index},
        connect::{Mongo, MongoError},
    },
    policy::Reference,
};

const LONGEST_SHOWN_ID: usize = 200;

pub(super) struct ReferrerSurvey<'a> {
    pub mongo: &'a Mongo,
    pub referenced: &'a Namespace,
    pub reference: &'a Reference,
    pub referrer: Referrer,
    pub limit: Duration,
}

/// The `_id` of a document at fault, as an aside in a message. A view may have none.
#[derive(Default)]
pub(super) struct Culprit(Option<Bson>);

impl fmt::Display for Culprit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.0.clone().map(|id| id.into_relaxed_extjson().to_string());
        id.filter(|id| id.len() <= LONGEST_SHOWN_ID).map_or(Ok(()), |id| write!(out, " (see _id {id})"))
    }
}

impl ReferrerSurvey<'_> {
    pub(super) async fn find(&self, query: Document) -> Result<Option<Culprit>, MongoError> {
        self.find_in(&self.reference.collection, doc! { "filter": query }).await
    }

    async fn find_in(&self, namespace: &Namespace, search: Document) -> Result<Option<Culprit>, MongoError> {
        let mut find = doc! { "projection": { "_id": 1 }, "limit": 1 };
        find.extend(search);
        let found = self.mongo.find(namespace, find, self.limit).await?;
        Ok(found.first().map(|found| Culprit(found.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok()))))
    }

    /// One with an entry for every value at `path`, and if possible for every document.
    pub(super) fn index_on(&self, path: &str) -> Option<&Index> {
        let whole = self.referrer.indexes_on(path).filter(|index| index.partial_filter().is_none());
        whole.filter(|_| self.referrer.shows_stored_values()).min_by_key(|index| index.flag("sparse"))
    }

    pub(super) async fn find_nested_array(&self, path: &str) -> Result<Option<Culprit>, MongoError> {
        let arrays = [Bson::Array(Vec::new()), Binary { subtype: BinarySubtype::Generic, bytes: Vec::new() }.into()];
        self.find_between(self.index_on(path), arrays, nested_array(path)).await
    }

    /// For a query whose matches have an entry in `index` between the two values.
    pub(super) async fn find_between(
        &self,
        index: Option<&Index>,
        [low, high]: [Bson; 2],
        query: Document,
    ) -> Result<Option<Culprit>, MongoError> {
        if let Some(index) = index {
            let bound = |value: Bson| {
                let values = [value].into_iter().chain(std::iter::repeat(Bson::MinKey));
                index.key().into_iter().map(|(name, _)| name).zip(values).collect::<Document>()
            };
            let is_descending = index.leading_field().is_some_and(|(_, way)| way == Direction::Descending);
            let (min, max) = if is_descending { (high, low) } else { (low, high) };
            let search = doc! {
                "filter": &query,
                "hint": index.name(),
                "min": bound(min),
                "max": bound(max),
                "collation": index.0.get_document("collation").cloned().unwrap_or(doc! { "locale": "simple" }),
            };
            let found = self.find_in(&self.referrer.source.namespace, search).await?;
            // A view may leave out what its source holds.
            if found.is_none() || self.referrer.stages.is_empty() {
                return Ok(found);
            }
        }
        self.find(query).await
    }
}

pub(super) fn nested_array(path: &str) -> Document {
    doc! { path: { "$elemMatch": { "$type": "array" } } }
}
