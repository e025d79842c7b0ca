//! The documents that the export has passed for one TTL. A write to one of them is late.

use std::{collections::HashSet, time::Duration};

use bson::{Document, RawDocument, RawDocumentBuf, doc};

use super::tracked::TrackedTtl;
use crate::{
    model::{Moment, Namespace, TimeField, all_of},
    mongo::{Mongo, MongoError, read::DocumentId},
};

/// Bounds the documents that one look-up brings back.
pub const IDS_PER_LOOKUP: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Zone {
    pub field: String,
    pub query: Document,
    /// Without the brake.
    pub ttl: Duration,
    /// How long before expiry the zone begins.
    lead: Duration,
    /// Where the export is further than that.
    floor: Option<Moment>,
}

impl Zone {
    pub fn new(tracked: &TrackedTtl, lead: Duration, exported_through: Moment, now: Moment) -> Self {
        let floor = Some(exported_through).filter(|through| *through > now - tracked.original + lead);
        Self { field: tracked.ttl.field.clone(), query: tracked.query.clone(), ttl: tracked.original, lead, floor }
    }

    pub fn end(&self, now: Moment) -> Moment {
        (now - self.ttl + self.lead).max(self.floor.unwrap_or(Moment::MIN))
    }

    /// The date that TTL goes by.
    pub fn time_of(&self, document: &RawDocument) -> Option<Moment> {
        TimeField::date(&self.field).read(document).map(|dates| dates.earliest)
    }
}

/// When the first TTL can take the document, if it lies in a zone.
pub fn late_expiry(zones: &[Zone], document: &RawDocument, now: Moment) -> Option<Moment> {
    zones.iter().filter_map(|zone| Some(zone.time_of(document).filter(|at| *at < zone.end(now))? + zone.ttl)).min()
}

/// For a change stream: the inserts that lie in a zone at `now`.
pub fn late_inserts(zones: &[Zone], now: Moment) -> Vec<Document> {
    zones.iter().map(|zone| doc! { format!("fullDocument.{}", zone.field): { "$lt": zone.end(now) } }).collect()
}

/// The live documents among `ids` that lie in a zone, and the identifiers that no live document has.
pub async fn look_up(
    mongo: &Mongo,
    namespace: &Namespace,
    zones: &[Zone],
    ids: &[DocumentId],
    now: Moment,
) -> Result<(Vec<RawDocumentBuf>, HashSet<DocumentId>), MongoError> {
    let in_zone = |zone: &Zone| all_of([doc! { &zone.field: { "$lt": zone.end(now) } }, zone.query.clone()]);
    let late =
        mongo.find_ids(namespace, ids, &doc! { "$or": zones.iter().map(in_zone).collect::<Vec<_>>() }, false).await?;
    let id_of = |document: &RawDocumentBuf| DocumentId::of(document);
    let mut missing = &ids.iter().cloned().collect::<HashSet<_>>() - &late.iter().filter_map(id_of).collect();
    let others = mongo.find_ids(namespace, &Vec::from_iter(missing.clone()), &Document::new(), true).await?;
    missing = &missing - &others.iter().filter_map(id_of).collect();
    Ok((late, missing))
}
