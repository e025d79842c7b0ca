//! Whether a reference, as it is written, finds all that it should. One that does not would lose documents without an
//! error.

mod forms;
mod recheck;
mod survey;

use std::time::Duration;

use bson::{Bson, Document, doc};

pub use self::recheck::ReferenceRecheck;
use self::{
    forms::Forms,
    survey::{MOST_READ, ReferrerSurvey},
};
use crate::{
    model::Namespace,
    mongo::{
        catalog::{Collection, Index, Kind},
        connect::{Mongo, MongoError, code},
    },
    policy::Reference,
};

/// MongoDB's own limit.
const MOST_NESTED_VIEWS: usize = 20;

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
        "{} holds {found}, which cannot be compared with the key `{}` (type {key_types}), so nothing is deleted; correct those references, or name the field that holds the key itself, or a view that converts them", place(.reference), .reference.key
    )]
    Incomparable { reference: Box<Reference>, found: String, key_types: String },
    #[error(
        "{} misses what some documents hold in `{parent}`, such as a bare key{culprit}, so nothing is deleted; correct those documents, or name `{parent}` itself, or a view that converts them", place(.reference)
    )]
    PassedBy { reference: Box<Reference>, parent: String, culprit: String },
    #[error(
        "{} holds over {MOST_READ} subdocuments (type object), which no index can search, so nothing is deleted; name and index the field in them that holds the key, which in a DBRef is `$id`", place(.0)
    )]
    TooManySubdocuments(Box<Reference>),
    #[error(
        "{} must also be compared under a collation that none of its indexes has, so nothing is deleted; create one with: {command}", place(.reference)
    )]
    NoCollatedIndex { reference: Box<Reference>, command: String },
    #[error(
        "{} could not be compared with its key in time, so nothing is deleted; give both an index that is not hashed, sparse or partial, or raise query_timeout under [audit]", place(.0)
    )]
    Slow(Box<Reference>),
    #[error(
        "{} is missing from too many documents to search them in time for a bare key, so nothing is deleted; raise query_timeout under [audit], or run: {command}", place(.reference)
    )]
    SlowPath { reference: Box<Reference>, command: String },
    #[error(
        "{} could not be searched in time for subdocuments of another shape than the key's, so nothing is deleted; name and index one plain field of the key on both sides, or raise query_timeout under [audit]", place(.0)
    )]
    SlowSubdocuments(Box<Reference>),
}

fn place(reference: &Reference) -> String {
    format!("`{}` of {}, in `keep_if_referenced`,", reference.field, reference.collection.escaped())
}

/// A referring collection or view, down to where its documents are stored.
pub struct Referrer {
    /// The one by which it compares unless it is told otherwise. A view does not inherit its source's.
    collation: Option<Document>,
    pub source: Collection,
    /// Those of the source.
    indexes: Vec<Index>,
    /// What makes the view of the source.
    pub stages: Vec<Bson>,
}

impl Referrer {
    fn indexes_on(&self, field: &str) -> impl Iterator<Item = &Index> {
        leading_with(&self.indexes, field)
    }

    /// Whether the source's indexes hold the very values that a query sees.
    fn shows_stored_values(&self) -> bool {
        let only_selects = |stage: &Bson| stage.as_document().is_some_and(|stage| stage.contains_key("$match"));
        self.source.kind != Kind::TimeSeries && self.stages.iter().all(only_selects)
    }
}

fn leading_with<'a>(indexes: &'a [Index], field: &str) -> impl Iterator<Item = &'a Index> {
    let usable = indexes.iter().filter(|index| !index.flag("hidden") && !index.is_clustered());
    usable.filter(move |index| index.leading_field().is_some_and(|(leading, _)| leading == field))
}

fn collation_in(options: &Document) -> Option<&Document> {
    options.get_document("collation").ok().filter(|collation| collation.get_str("locale").ok() != Some("simple"))
}

impl Mongo {
    /// What stops `reference` from protecting the documents of `subject`, if anything. Each query has `limit`.
    pub async fn reference_flaw(
        &self,
        subject: &Namespace,
        reference: &Reference,
        limit: Duration,
    ) -> Result<Option<ReferenceFlaw>, MongoError> {
        let referrer = match self.referrer(&reference.collection).await {
            Err(MongoError::NoReferrer(missing)) => return Ok(Some(ReferenceFlaw::NoReferrer(missing))),
            referrer => referrer?,
        };
        for (collection, field) in [(&reference.collection, &reference.field), (subject, &reference.key)] {
            if self.knows_nothing_of(collection, field, limit).await? {
                return Ok(Some(ReferenceFlaw::UnknownField { collection: collection.clone(), field: field.clone() }));
            }
        }
        ReferrerSurvey { mongo: self, subject, reference, referrer, limit }.flaw(&[], &mut Forms::default()).await
    }

    /// Fails if the collection is missing, or is a view on one that is. Either answers a query as if it were empty.
    pub async fn require_referrer(&self, collection: &Namespace) -> Result<(), MongoError> {
        self.resolve(collection).await.map(drop)
    }

    /// The collection itself, or the one that a view reads. `None` if it is missing.
    pub async fn source_of(&self, namespace: &Namespace) -> Result<Option<(Namespace, bson::Uuid)>, MongoError> {
        match self.resolve(namespace).await {
            Err(MongoError::NoReferrer(_)) => Ok(None),
            resolved => resolved.map(|(_, source)| source.uuid.map(|uuid| (source.namespace, uuid))),
        }
    }

    /// The views that lead from `collection`, outermost first, and the collection in which they end.
    async fn resolve(&self, collection: &Namespace) -> Result<(Vec<Collection>, Collection), MongoError> {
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

    pub(in crate::mongo) async fn referrer(&self, collection: &Namespace) -> Result<Referrer, MongoError> {
        let (views, source) = self.resolve(collection).await?;
        let indexes = match self.indexes(&source.namespace).await {
            // A user may be allowed the view alone.
            Err(error) if error.is_forbidden() => Vec::new(),
            indexes => indexes?,
        };
        let stages = views.iter().rev().filter_map(|view| view.options.get_array("pipeline").ok()).flatten();
        let collation = collation_in(&views.first().unwrap_or(&source).options).cloned();
        Ok(Referrer { collation, stages: stages.cloned().collect(), source, indexes })
    }

    /// The collations, beside the referrer's own, under which an application may take a reference to equal a key: those
    /// of the two collections, and of the indexes that look either up.
    pub(in crate::mongo) async fn other_collations(
        &self,
        subject: &Namespace,
        reference: &Reference,
        referrer: &Referrer,
    ) -> Result<Vec<Document>, MongoError> {
        let parent = self.describe(subject).await?.ok_or(MongoError::Replaced)?;
        let indexes = self.indexes(subject).await?;
        let of_key = indexes.iter().filter(|index| {
            index.key().keys().position(|name| *name == reference.key).is_some_and(|at| at == 0 || index.flag("unique"))
        });
        let of_indexes = of_key.chain(referrer.indexes_on(&reference.field)).map(|index| &index.0);
        let mut others = Vec::new();
        for collation in
            [&parent.options, &referrer.source.options].into_iter().chain(of_indexes).filter_map(collation_in)
        {
            if referrer.collation.as_ref() != Some(collation) && !others.contains(collation) {
                others.push(collation.clone());
            }
        }
        Ok(others)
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
}
