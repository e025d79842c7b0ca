//! The re-read and the comparison that both ways of deleting share.

use std::collections::HashSet;

use bson::{RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, cstr, rawdoc};
use futures::FutureExt;
use mongodb::ClientSession;

use super::{
    spec::{DeleteError, FamilySpec},
    unit::{Unit, place_of},
    worker::{Worker, raw},
};
use crate::{
    archive::Digest,
    model::{Moment, all_of},
    mongo::{
        catalog::{Need, Stored},
        connect::{MongoError, latest, max_time_ms},
        control::STEP_LIMIT,
        read::{Source, TimeAccess},
    },
};

/// What the server holds now under a unit's identifiers, or in its time range.
pub(super) struct Current {
    /// Verified, past the cutoff and not referenced. Nothing else is deleted.
    pub unchanged: Vec<RawDocumentBuf>,
    pub others: Vec<RawDocumentBuf>,
}

impl Current {
    pub fn all(self) -> Vec<RawDocumentBuf> {
        [self.unchanged, self.others].concat()
    }
}

pub(super) fn id_of(document: &RawDocument) -> RawBsonRef<'_> {
    document.get("_id").ok().flatten().unwrap_or(RawBsonRef::Undefined)
}

/// `{_id: {$in: ids}}`. Identifiers stay raw, so that every type goes back exactly as it came.
pub(super) fn with_ids<'a>(ids: impl Iterator<Item = RawBsonRef<'a>>) -> RawDocumentBuf {
    rawdoc! { "_id": { "$in": ids.collect::<RawArrayBuf>() } }
}

fn condition(path: &str, test: RawDocumentBuf) -> Result<RawDocumentBuf, MongoError> {
    let mut condition = RawDocumentBuf::new();
    condition.append(<&bson::raw::CStr>::try_from(path)?, test);
    Ok(condition)
}

/// Whether `$in` takes this for a value, and not for a pattern or an operator.
fn is_literal(value: &RawBson) -> bool {
    match value {
        RawBson::Document(inner) => inner.iter().flatten().all(|(key, _)| !key.as_str().starts_with('$')),
        other => !matches!(other, RawBson::RegularExpression(_) | RawBson::Undefined),
    }
}

/// Whether every date of a document or bucket is before `cutoff`. One that cannot be read is not. A child's time
/// was checked when its parent was deleted.
fn is_expired(access: &TimeAccess, stored: &RawDocument, cutoff: Moment) -> bool {
    matches!(access.source, Source::Children) || access.dates(stored).is_some_and(|dates| dates.latest < cutoff)
}

impl Worker {
    pub async fn stored(&self, need: Need) -> Result<Stored, MongoError> {
        self.control.mongo.stored(&self.spec.access, need).await
    }

    /// Matches the documents in the unit's time range that are in the filter and not held.
    pub fn due_in_range(&self, unit: &Unit) -> Result<RawDocumentBuf, MongoError> {
        raw(&all_of([self.spec.access.within(unit.range()), self.spec.query.clone()]))
    }

    /// Matches the documents among `ids` that are still due.
    /// The unit's shard key values let `mongos` leave out the shards that hold none of them.
    pub fn still_due(&self, unit: &Unit, ids: RawDocumentBuf) -> Result<RawArrayBuf, MongoError> {
        let mut conditions: RawArrayBuf = [ids, self.due_in_range(unit)?].into_iter().collect();
        for (position, path) in self.spec.shard_key.iter().enumerate() {
            let values = unit.targets.iter().map(|target| target.place.get(position).filter(|value| is_literal(value)));
            if let Some(values) = values.map(|value| Some(value?.as_raw_bson_ref())).collect::<Option<RawArrayBuf>>() {
                conditions.push(condition(path, rawdoc! { "$in": values })?);
            }
        }
        Ok(conditions)
    }

    /// The number of documents, or of measurements in buckets.
    pub fn weigh(&self, stored: &[RawDocumentBuf]) -> u64 {
        stored.iter().map(|one| self.spec.access.source.weight(one)).sum()
    }

    pub fn hint(&self, command: &mut RawDocumentBuf) {
        if self.spec.has_id_index {
            command.append(cstr!("hint"), rawdoc! { "_id": 1 });
        }
    }

    pub async fn read_again(&self, session: &mut ClientSession, unit: &Unit) -> Result<Current, DeleteError> {
        let ids = with_ids(unit.targets.iter().map(|target| target.id.as_raw_bson_ref()));
        let mut search = rawdoc! { "filter": { "$and": self.still_due(unit, ids)? } };
        self.hint(&mut search);
        self.compare(session, unit, search).await
    }

    /// A child that heads what is left of its family stays if it has a parent again.
    async fn referenced(&self, documents: &[&RawDocument]) -> Result<Vec<bool>, MongoError> {
        let (mongo, spec) = (&self.control.mongo, &self.spec);
        match spec.family.as_ref().filter(|family| family.head > 0) {
            Some(FamilySpec { family, head }) => mongo.have_parents(family, *head, documents, &<_>::default()).await,
            None => mongo.referenced(&spec.access.namespace, &spec.references, documents).await,
        }
    }

    /// Sorts what a `find` with these arguments gives.
    pub async fn compare(
        &self,
        session: &mut ClientSession,
        unit: &Unit,
        search: RawDocumentBuf,
    ) -> Result<Current, DeleteError> {
        let stored = self.stored(Need::Read).await?;
        let mut find = stored.command(cstr!("find"));
        find.append(cstr!("batchSize"), i32::MAX);
        find.append(cstr!("maxTimeMS"), max_time_ms(STEP_LIMIT));
        if !self.in_transactions() {
            find.append(cstr!("readConcern"), raw(&latest())?);
        }
        for argument in &search {
            let (name, value) = argument.map_err(MongoError::from)?;
            find.append(name, value);
        }
        let verified: HashSet<Digest> = unit.targets.iter().map(|target| target.content).collect();
        let mut current = Current { unchanged: Vec::new(), others: Vec::new() };
        let database = self.control.mongo.client.database(&stored.namespace.database);
        let mut cursor = database.run_raw_cursor_command(find).session(&mut *session).await?;
        while cursor.advance(session).await? {
            self.control.mongo.make_way(current.unchanged.len() + current.others.len());
            let document = cursor.current().to_owned();
            if verified.contains(&Digest::of(document.as_bytes()))
                && is_expired(&self.spec.access, &document, self.spec.cutoff)
            {
                current.unchanged.push(document);
            } else {
                current.others.push(document);
            }
        }
        // Looked up as late as can be. A reference that is added after this does not conflict with the delete.
        let candidates: Vec<&RawDocument> = current.unchanged.iter().map(AsRef::as_ref).collect();
        let mut is_referenced = self.referenced(&candidates).boxed().await?.into_iter();
        self.require_same_referrers().await?;
        current.others.extend(current.unchanged.extract_if(.., |_| is_referenced.next().unwrap_or(true)));
        if let Some(rules) = &self.spec.groups {
            let candidates: Vec<&RawDocument> = current.unchanged.iter().map(AsRef::as_ref).collect();
            let mut is_kept = rules.still_keep(&self.control.mongo, &candidates).boxed().await?.into_iter();
            current.others.extend(current.unchanged.extract_if(.., |_| is_kept.next().unwrap_or(true)));
        }
        Ok(current)
    }
}

/// Names one document among those that share an `_id` across shards.
pub(super) fn on_its_shard(document: &RawDocument, shard_key: &[String]) -> Result<RawDocumentBuf, MongoError> {
    let mut conditions = RawArrayBuf::new();
    conditions.push(rawdoc! { "_id": { "$eq": RawBson::from(id_of(document)) } });
    for (path, value) in shard_key.iter().zip(place_of(document, shard_key)) {
        conditions.push(condition(path, rawdoc! { "$eq": value })?);
    }
    Ok(rawdoc! { "$and": conditions })
}

#[cfg(test)]
mod tests {
    use bson::{Bson, DateTime, Document, bson, doc};

    use super::*;
    use crate::{
        model::{Namespace, TimeField},
        mongo::{
            catalog::{Collection, Kind},
            connect::Topology,
        },
    };

    fn expires_by_10(kind: Kind, stored: Document) -> bool {
        let (namespace, options) = (Namespace::new("shop", "events"), doc! { "timeseries": { "timeField": "at" } });
        let source =
            Source::of(&Collection { namespace: namespace.clone(), kind, uuid: None, options, is_gridfs: false });
        let access =
            TimeAccess { namespace, field: TimeField::date("at"), index: None, topology: Topology::Standalone, source };
        is_expired(&access, &raw(&stored).unwrap(), Moment::from_millis(10))
    }

    #[test]
    fn a_document_is_expired_only_if_all_its_dates_are_before_the_cutoff() {
        let (at, expires) = (DateTime::from_millis, |at: Bson| expires_by_10(Kind::Ordinary, doc! { "at": at }));
        assert!(expires(bson!(at(9))) && expires(bson!([at(1), at(9)])));
        for kept in [bson!(at(10)), bson!(at(11)), bson!([at(1), at(10)]), bson!([at(1), "x"]), bson!(1), bson!(null)] {
            assert!(!expires(kept.clone()), "{kept}");
        }
        assert!(!expires_by_10(Kind::Ordinary, doc! {}));
    }

    #[test]
    fn a_bucket_is_expired_only_if_its_newest_measurement_is_before_the_cutoff() {
        let at = |millis| doc! { "at": DateTime::from_millis(millis) };
        let expires = |control: Document| expires_by_10(Kind::TimeSeries, doc! { "control": control });
        assert!(expires(doc! { "min": at(1), "max": at(9) }));
        assert!(!expires(doc! { "min": at(1), "max": at(10) }));
        assert!(!expires(doc! { "min": at(1) }));
    }
}
