//! Gives a restore's target the archived collection's options and indexes, as far as its documents allow.

use bson::{Document, doc};

use crate::{
    archive::Origin,
    model::Namespace,
    mongo::{Mongo, MongoError, catalog::Index, code},
};

/// Options that decide what the documents mean.
const ESSENTIAL: [&str; 2] = ["timeseries", "collation"];
/// Any other removes documents, as TTL and capping do, or may name the source, as `encryptedFields` does.
const CARRIED: [&str; 7] = [
    "clusteredIndex",
    "validator",
    "validationLevel",
    "validationAction",
    "storageEngine",
    "indexOptionDefaults",
    "changeStreamPreAndPostImages",
];
/// The other settings follow from these, or mean nothing to another version.
const OF_SERIES: [&str; 3] = ["timeField", "metaField", "granularity"];

fn only(options: &Document, names: &[&str]) -> Document {
    options.clone().into_iter().filter(|(name, _)| names.contains(&name.as_str())).collect()
}

/// Whether the server objects to the request itself, so that asking again cannot help.
fn is_refusal(error: &MongoError) -> bool {
    error.code().is_some() && !error.is_retryable()
}

pub async fn create_collection(
    mongo: &Mongo,
    into: &Namespace,
    archived: &Document,
    notes: &mut Vec<String>,
) -> Result<(), MongoError> {
    let mut essential = only(archived, &ESSENTIAL);
    if let Ok(series) = essential.get_document_mut("timeseries") {
        *series = only(series, &OF_SERIES);
    }
    let mut all = only(archived, &CARRIED);
    let carried: Vec<String> = all.keys().cloned().collect();
    all.extend(essential.clone());
    match mongo.create_collection(into, all).await {
        Err(error) if is_refusal(&error) && !carried.is_empty() => {
            mongo.create_collection(into, essential).await?;
            notes.push(format!("the target was created without {}: {error}", carried.join(", ")));
        }
        created => created?,
    }
    if archived.contains_key("encryptedFields") {
        notes.push(
            "the target is an ordinary collection, without `encryptedFields`: a client with the keys can read the encrypted \
             values, but not query by them"
                .into(),
        );
    }
    Ok(())
}

pub async fn missing_indexes(mongo: &Mongo, into: &Namespace, origin: &Origin) -> Result<Vec<Index>, MongoError> {
    let existing = mongo.indexes(into).await?;
    let is_missing = |index: &Index| existing.iter().all(|other| other.name() != index.name());
    let archived = origin.indexes.iter().map(|specification| Index(specification.0.clone()));
    Ok(archived.filter(|index| !index.is_clustered() && index.name() != "_id_" && is_missing(index)).collect())
}

pub async fn create_indexes(
    mongo: &Mongo,
    into: &Namespace,
    origin: &Origin,
    indexes: Vec<Index>,
    notes: &mut Vec<String>,
) -> Result<(), MongoError> {
    let is_collated = mongo.describe(into).await?.is_some_and(|target| target.is_collated());
    for mut index in indexes {
        let name = index.name().to_owned();
        for option in ["expireAfterSeconds", "ns", "v", "background", "prepareUnique"] {
            index.0.remove(option);
        }
        // `listIndexes` leaves out the simple collation, and an index that names none gets the collection's.
        if is_collated && !index.0.contains_key("collation") {
            index.0.insert("collation", doc! { "locale": "simple" });
        }
        // Copies that lack the key would all have the same one.
        if index.flag("unique") && !index.key().keys().all(|path| origin.limits().holds_whole(path)) {
            index.0.remove("unique");
            notes.push(format!("the index {name} is not unique, since its key was not archived"));
        }
        let mut created = mongo.create_index(into, &index).await;
        if created.as_ref().is_err_and(|error| error.code() == Some(code::DUPLICATE_KEY)) {
            index.0.remove("unique");
            notes.push(format!("the index {name} is not unique, since archived documents share a key in it"));
            created = mongo.create_index(into, &index).await;
        }
        match created {
            Err(error) if is_refusal(&error) => notes.push(format!("the index {name} was not recreated: {error}")),
            created => created?,
        }
    }
    Ok(())
}
