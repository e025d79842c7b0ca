//! A few documents of each collection, by which to know it again under a new UUID.

use std::collections::HashSet;

use bson::{Document, RawDocumentBuf, doc};

use super::succession::Likeness;
use crate::{
    archive::Digest,
    mongo::{
        Mongo, MongoError,
        catalog::{Collection, Kind},
        control::{Lineage, Sample},
        read::DocumentId,
    },
    policy::Config,
};

/// From each end of the `_id` index.
const SAMPLES_PER_END: u32 = 4;
const LARGEST_SAMPLE_ID: usize = 256;
const SAMPLES_PER_QUERY: usize = 500;

fn id_of(sample: &Sample) -> Option<DocumentId> {
    DocumentId::of(&RawDocumentBuf::try_from(&doc! { "_id": &sample.id }).ok()?)
}

/// The identifier and digest of each sample of `gone` that the collection has.
pub async fn find_samples(
    mongo: &Mongo,
    collection: &Collection,
    gone: &[Lineage],
) -> Result<Vec<(DocumentId, String)>, MongoError> {
    let ids: HashSet<DocumentId> = gone.iter().flat_map(|lineage| &lineage.samples).filter_map(id_of).collect();
    let (ids, mut found) = (Vec::from_iter(ids), Vec::new());
    for part in ids.chunks(SAMPLES_PER_QUERY).filter(|_| collection.kind != Kind::TimeSeries) {
        for document in mongo.find_ids(&collection.namespace, part, &Document::new(), false).await? {
            found.extend(DocumentId::of(&document).map(|id| (id, Digest::of(document.as_bytes()).hex())));
        }
    }
    Ok(found)
}

pub fn likeness(gone: &Lineage, found: &[(DocumentId, String)]) -> Likeness {
    let of_sample = |sample: &Sample| {
        let id = id_of(sample);
        match found.iter().find(|(other, _)| Some(other) == id.as_ref()) {
            Some((_, sha256)) if *sha256 == sample.sha256 => Likeness::Documents,
            Some(_) => Likeness::Ids,
            None => Likeness::Nothing,
        }
    };
    gone.samples.iter().map(of_sample).max().unwrap_or(Likeness::Nothing)
}

/// Samples only narrow the search, so a failure keeps the old ones.
pub async fn resample(mongo: &Mongo, config: &Config, mut lineage: Lineage, is_due: bool) -> Lineage {
    let mut samples: Vec<Sample> = Vec::new();
    for direction in [1, -1].into_iter().filter(|_| is_due) {
        let (namespace, sort) = (&lineage.current.namespace, doc! { "_id": direction });
        let end =
            mongo.first_matches(namespace, Document::new(), sort, SAMPLES_PER_END, config.audit.query_timeout).await;
        samples.extend(end.unwrap_or_default().iter().filter_map(|document| {
            DocumentId::of(document).filter(|id| id.size() <= LARGEST_SAMPLE_ID)?;
            let id = document.get("_id").ok()??.try_into().ok()?;
            Some(Sample { id, sha256: Digest::of(document.as_bytes()).hex() })
        }));
    }
    if !samples.is_empty() {
        lineage.samples = samples;
    }
    lineage
}
