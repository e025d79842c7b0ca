//! What makes a reference miss some of what it points to, which would lose documents without an error.

use crate::{
    model::{Namespace, shell},
    mongo::connect::MongoError,
    policy::Reference,
};

/// References that each look-up may have to read, because no index leads to the right ones.
pub(super) const MOST_READ: i64 = 20_000;

/// Why a reference cannot be trusted to keep what it points to. Each one stops deletion.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReferenceFlaw {
    #[error("{}", MongoError::NoReferrer(.0.clone()))]
    NoReferrer(Namespace),
    #[error(
        "`{setting}` names `{field}`, which was found in no document of {}, so nothing is deleted; correct the name, or index the field if it is right", .collection.escaped()
    )]
    UnknownField { setting: &'static str, collection: Namespace, field: String },
    #[error(
        "{} holds {found}, which cannot be compared with the key `{}` (type {key_types}), so nothing is deleted; correct those references, or {}", place(.reference), .reference.key,
        if .reference.is_link { "the child's `field` and `key`" } else { "name the field that holds the key itself, or a view that converts them" }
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
    #[error(
        "{} has no index, and over {MOST_READ} documents to read for each look-up, so nothing is deleted; run `retentiond apply`, or: {}", place(.0), shell::create_index(&.0.collection, &.0.field)
    )]
    Unindexed(Box<Reference>),
}

fn place(reference: &Reference) -> String {
    format!("`{}` of {}, in `{}`,", reference.field, reference.collection.escaped(), reference.setting())
}
