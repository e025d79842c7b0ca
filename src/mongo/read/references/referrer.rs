//! A referring collection or view: where its documents are stored, how it compares them, and how to find one.

use std::{fmt, time::Duration};

use bson::{Binary, Bson, Document, doc, spec::BinarySubtype};

use crate::{
    model::Namespace,
    mongo::{
        catalog::{Collection, Direction, Index, Kind},
        connect::{Mongo, MongoError, Tolerate},
    },
    policy::Reference,
};

/// MongoDB's own limit.
const MOST_NESTED_VIEWS: usize = 20;
const LONGEST_SHOWN_ID: usize = 200;

/// A referring collection or view, down to where its documents are stored.
pub struct Referrer<'a> {
    pub mongo: &'a Mongo,
    pub referenced: &'a Namespace,
    pub reference: &'a Reference,
    /// For each query.
    pub limit: Duration,
    /// The one by which it compares unless it is told otherwise. A view does not inherit its source's.
    collation: Option<Document>,
    pub source: Collection,
    /// Those of the source.
    indexes: Vec<Index>,
    /// What makes the view of the source.
    pub stages: Vec<Bson>,
}

pub fn leading_with<'a>(indexes: &'a [Index], field: &str) -> impl Iterator<Item = &'a Index> {
    let usable = indexes.iter().filter(|index| !index.flag("hidden") && !index.is_clustered());
    usable.filter(move |index| index.leading_field().is_some_and(|(leading, _)| leading == field))
}

fn collation_in(options: &Document) -> Option<&Document> {
    options.get_document("collation").ok().filter(|collation| collation.get_str("locale").ok() != Some("simple"))
}

impl Mongo {
    /// The collection itself, or the one that a view reads. `None` if it is missing.
    pub async fn source_of(&self, namespace: &Namespace) -> Result<Option<(Namespace, bson::Uuid)>, MongoError> {
        match self.resolve(namespace).await {
            Err(MongoError::NoReferrer(_)) => Ok(None),
            resolved => resolved.map(|(_, source)| source.uuid.map(|uuid| (source.namespace, uuid))),
        }
    }

    /// The views that lead from `collection`, outermost first, and the collection in which they end.
    /// Fails if one of them is missing, since a query would take that for empty.
    pub(super) async fn resolve(&self, collection: &Namespace) -> Result<(Vec<Collection>, Collection), MongoError> {
        let (mut views, mut next) = (Vec::new(), collection.clone());
        for _ in 0..=MOST_NESTED_VIEWS {
            let Some(found) = self.describe(&next).await? else { break };
            match found.options.get_str("viewOn") {
                Ok(name) => next = Namespace::new(&collection.database, name),
                Err(_) => return Ok((views, found)),
            }
            views.push(found);
        }
        Err(MongoError::NoReferrer(next))
    }

    pub(super) async fn referrer<'a>(
        &'a self,
        referenced: &'a Namespace,
        reference: &'a Reference,
        limit: Duration,
    ) -> Result<Referrer<'a>, MongoError> {
        let (views, source) = self.resolve(&reference.collection).await?;
        // A user may be allowed the view alone.
        let indexes = self.indexes(&source.namespace).await.tolerate(MongoError::is_forbidden)?.unwrap_or_default();
        let stages = views.iter().rev().filter_map(|view| view.options.get_array("pipeline").ok()).flatten();
        let collation = collation_in(&views.first().unwrap_or(&source).options).cloned();
        let stages = stages.cloned().collect();
        Ok(Referrer { mongo: self, referenced, reference, limit, collation, stages, source, indexes })
    }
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

impl Referrer<'_> {
    pub fn indexes_on(&self, field: &str) -> impl Iterator<Item = &Index> {
        leading_with(&self.indexes, field)
    }

    /// Whether the source's indexes hold the very values that a query sees.
    pub fn shows_stored_values(&self) -> bool {
        let only_selects = |stage: &Bson| stage.as_document().is_some_and(|stage| stage.contains_key("$match"));
        self.source.kind != Kind::TimeSeries && self.stages.iter().all(only_selects)
    }

    /// The collations, beside its own, under which an application may take a reference to equal a key: those of the two
    /// collections, and of the indexes that look either up.
    pub async fn other_collations(&self) -> Result<Vec<Document>, MongoError> {
        let described = self.mongo.describe(self.referenced).await?.ok_or(MongoError::Replaced)?;
        let (indexes, Reference { key, field, .. }) = (self.mongo.indexes(self.referenced).await?, self.reference);
        let of_key = indexes.iter().filter(|index| {
            index.key().keys().position(|name| name == key).is_some_and(|at| at == 0 || index.flag("unique"))
        });
        let of_indexes = of_key.chain(self.indexes_on(field)).map(|index| &index.0);
        let options = [&described.options, &self.source.options].into_iter().chain(of_indexes);
        let mut others = Vec::new();
        for collation in options.filter_map(collation_in) {
            if self.collation.as_ref() != Some(collation) && !others.contains(collation) {
                others.push(collation.clone());
            }
        }
        Ok(others)
    }

    pub async fn find(&self, query: Document) -> Result<Option<Culprit>, MongoError> {
        self.find_in(&self.reference.collection, doc! { "filter": query }).await
    }

    async fn find_in(&self, namespace: &Namespace, search: Document) -> Result<Option<Culprit>, MongoError> {
        let mut find = doc! { "projection": { "_id": 1 }, "limit": 1 };
        find.extend(search);
        let found = self.mongo.find(namespace, find, self.limit).await?;
        Ok(found.first().map(|found| Culprit(found.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok()))))
    }

    /// One with an entry for every value at `path`, and if possible for every document.
    pub fn index_on(&self, path: &str) -> Option<&Index> {
        let whole = self.indexes_on(path).filter(|index| index.partial_filter().is_none());
        whole.filter(|_| self.shows_stored_values()).min_by_key(|index| index.flag("sparse"))
    }

    pub async fn find_nested_array(&self, path: &str) -> Result<Option<Culprit>, MongoError> {
        let arrays = [Bson::Array(Vec::new()), Binary { subtype: BinarySubtype::Generic, bytes: Vec::new() }.into()];
        self.find_between(self.index_on(path), arrays, nested_array(path)).await
    }

    /// For a query whose matches have an entry in `index` between the two values.
    pub async fn find_between(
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
            let collation = index.0.get_document("collation").cloned().unwrap_or(doc! { "locale": "simple" });
            let (hint, min, max) = (index.name(), bound(min), bound(max));
            let search = doc! { "filter": &query, "hint": hint, "min": min, "max": max, "collation": collation };
            let found = self.find_in(&self.source.namespace, search).await?;
            // A view may leave out what its source holds.
            if found.is_none() || self.stages.is_empty() {
                return Ok(found);
            }
        }
        self.find(query).await
    }
}

pub(super) fn nested_array(path: &str) -> Document {
    doc! { path: { "$elemMatch": { "$type": "array" } } }
}
