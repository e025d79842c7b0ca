//! Puts documents back, byte for byte, without ever replacing one.

use std::sync::Arc;

use bson::{
    Bson, Document, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, Timestamp, cstr, doc, rawdoc,
    spec::ElementType,
};

use crate::{
    model::Namespace,
    mongo::{
        connect::{Mongo, MongoError, QUICK, Tolerate, check_write, code, max_time_ms, number, within},
        control::{RestoreLock, WRITE_LIMIT, majority},
        read::Series,
    },
};

/// Where restored documents go.
#[derive(Clone)]
pub struct Inserter {
    pub namespace: Namespace,
    /// Old documents may predate the collection's validator.
    pub bypass_validation: bool,
    pub series: Option<Series>,
    /// For a time series, which has no unique index to stop a second insert.
    pub lock: Option<Arc<RestoreLock>>,
}

impl Mongo {
    pub async fn create_collection(&self, namespace: &Namespace, options: Document) -> Result<(), MongoError> {
        let mut command = doc! { "create": &namespace.collection };
        command.extend(options);
        let created = self.write(&namespace.database, command, QUICK).await;
        created.tolerate(|error| error.code() == Some(code::NAMESPACE_EXISTS)).map(drop)
    }

    /// The documents that have the `_id` of one of `documents`.
    pub async fn with_same_ids(
        &self,
        namespace: &Namespace,
        documents: &[&RawDocument],
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let ids = documents.iter().filter_map(|document| document.get("_id").ok()?);
        let ids: Vec<Bson> = ids.map(Bson::try_from).collect::<Result<_, _>>()?;
        self.find(namespace, doc! { "filter": { "_id": { "$in": ids } } }, WRITE_LIMIT).await
    }

    /// Inserts `documents`, which must fit one command. Returns the positions of those that an index refused.
    pub async fn insert_absent(&self, into: &Inserter, documents: &[&RawDocument]) -> Result<Vec<usize>, MongoError> {
        let (stamped, plain): (Vec<usize>, Vec<usize>) =
            (0..documents.len()).partition(|index| into.series.is_none() && has_empty_timestamp(documents[*index]));
        let name = into.namespace.collection.as_str();
        let mut refused = Vec::new();
        if !plain.is_empty() {
            let mut command = rawdoc! { "insert": name };
            command.append(cstr!("documents"), plain.iter().map(|index| documents[*index]).collect::<RawArrayBuf>());
            refused.extend(self.refusals(into, command).await?.into_iter().filter_map(|at| plain.get(at)));
        }
        if !stamped.is_empty() {
            let updates: RawArrayBuf = stamped.iter().map(|index| insert_by_upsert(documents[*index])).collect();
            let command = rawdoc! { "update": name, "updates": updates };
            refused.extend(self.refusals(into, command).await?.into_iter().filter_map(|at| stamped.get(at)));
        }
        Ok(refused)
    }

    async fn refusals(&self, into: &Inserter, mut command: RawDocumentBuf) -> Result<Vec<usize>, MongoError> {
        command.append(cstr!("ordered"), false);
        command.append(cstr!("writeConcern"), RawDocumentBuf::try_from(&majority())?);
        command.append(cstr!("maxTimeMS"), max_time_ms(WRITE_LIMIT));
        if into.bypass_validation {
            command.append(cstr!("bypassDocumentValidation"), true);
        }
        if let Some(lock) = &into.lock {
            command.append(cstr!("comment"), lock.comment());
            lock.confirm().await?;
        }
        let database = self.client.database(&into.namespace.database);
        let reply = within(WRITE_LIMIT, async move { database.run_raw_command(command).as_raw().await }).await?;
        let mut reply = bson::Utf8Lossy::<Document>::try_from(reply.as_ref())?.0;
        let is_refusal = |code| i32::try_from(code).is_ok_and(|code| code::REFUSED_BY_INDEX.contains(&code));
        let mut refused = Vec::new();
        if let Ok(errors) = reply.get_array_mut("writeErrors") {
            errors.retain(|error| match error.as_document() {
                Some(error) if number(error, "code").is_some_and(is_refusal) => {
                    refused.extend(number(error, "index").and_then(|index| usize::try_from(index).ok()));
                    false
                }
                _ => true,
            });
        }
        check_write(&reply).map(|()| refused)
    }
}

/// An insert replaces a top-level `Timestamp(0, 0)` with the current time.
fn has_empty_timestamp(document: &RawDocument) -> bool {
    let empty = RawBsonRef::Timestamp(Timestamp { time: 0, increment: 0 });
    let mut elements = document.iter_elements().map_while(Result::ok);
    elements.any(|element| element.element_type() == ElementType::Timestamp && element.value().ok() == Some(empty))
}

/// The query can match no stored document, so the upsert either inserts or meets a duplicate key.
fn insert_by_upsert(document: &RawDocument) -> RawDocumentBuf {
    let id = document.get("_id").ok().flatten().map_or(RawBson::Null, RawBson::from);
    rawdoc! {
        "q": { "_id": { "$eq": id }, "$nor": [{ "_id": { "$exists": true } }] },
        "u": [{ "$replaceWith": { "$literal": document.to_owned() } }],
        "upsert": true,
    }
}
