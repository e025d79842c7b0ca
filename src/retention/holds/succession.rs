//! Which new collection is an old one under another name. A rename into another database keeps only its data, so a
//! few documents of each collection are on record.

use std::{collections::HashSet, time::Duration};

use bson::{Document, RawDocumentBuf, doc};

use crate::{
    archive::Digest,
    model::Moment,
    mongo::{
        Mongo, MongoError,
        catalog::{Collection, Kind},
        control::{Identified, Lineage, Sample},
        read::DocumentId,
    },
    policy::Config,
};

/// The databases are listed one after another, so a collection can be missed in one listing and turn up in the next.
const LISTING_SLACK: Duration = Duration::from_secs(600);
/// From each end of the `_id` index.
const SAMPLES_PER_END: u32 = 4;
const LARGEST_SAMPLE_ID: usize = 256;
const SAMPLES_PER_QUERY: usize = 500;

/// What a new collection has of the samples of one that is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Nothing,
    Ids,
    Documents,
}

/// The candidates that are `gone`, or may be. In doubt a hold reaches too far.
pub fn successors<'a, T>(
    gone: &Lineage,
    now: Moment,
    mut candidates: Vec<(&'a Identified, Likeness, T)>,
) -> Vec<(&'a Identified, Likeness, T)> {
    // Within a database a rename keeps the UUID, and small numbers are the `_id`s of many collections.
    let database = &gone.current.namespace.database;
    candidates.retain(|(one, likeness, _)| *likeness == Likeness::Documents || one.namespace.database != *database);
    let best = candidates.iter().map(|(_, likeness, _)| *likeness).max();
    let has_just_gone = gone.gone_at.is_none_or(|at| gone.samples.is_empty() && now.since(at) < LISTING_SLACK);
    candidates.retain(|(_, likeness, _)| Some(*likeness) == best && (*likeness != Likeness::Nothing || has_just_gone));
    candidates
}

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

#[cfg(test)]
mod tests {
    use super::{Likeness::*, *};

    fn chosen(is_new_loss: bool, candidates: &[(&str, Likeness)]) -> Vec<usize> {
        let named = |name: &str| Identified { namespace: name.parse().unwrap(), uuid: name.into() };
        let samples = vec![Sample { id: 1.into(), sha256: String::new() }];
        let gone_at = (!is_new_loss).then_some(Moment::from_millis(0));
        let gone = Lineage { current: named("a.old"), former: Vec::new(), proven: Vec::new(), samples, gone_at };
        let names: Vec<Identified> = candidates.iter().map(|(name, _)| named(name)).collect();
        let candidates = names.iter().enumerate().map(|(at, name)| (name, candidates[at].1, at)).collect();
        successors(&gone, Moment::from_millis(1), candidates).into_iter().map(|(.., at)| at).collect()
    }

    #[test]
    fn the_same_documents_settle_it_wherever_they_are() {
        assert_eq!(chosen(true, &[("b.x", Ids), ("a.y", Documents), ("b.z", Nothing)]), [1]);
    }

    #[test]
    fn in_doubt_each_new_collection_of_another_database_may_be_it() {
        assert_eq!(chosen(false, &[("b.x", Ids), ("a.y", Ids), ("b.z", Nothing)]), [0]);
        assert_eq!(chosen(true, &[("b.x", Nothing), ("a.y", Nothing)]), [0]);
        assert_eq!(chosen(false, &[("b.x", Nothing)]), [0; 0]);
    }
}
