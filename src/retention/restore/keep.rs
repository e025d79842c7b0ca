//! The condition of the hold by which restored documents stay though they are expired.

use bson::{Bson, Document, RawDocument, doc};

use super::{Restore, in_place::Welcome, request::RestoreError};
use crate::{
    archive::{ArchiveSet, Found, Search, SearchDepth},
    model::{Filter, TimeField, TimeRange, all_of},
    mongo::MongoError,
};

/// Past these, the hold names their times instead. It must leave room for the others.
const MOST_IDS: usize = 5_000;
const MOST_ID_BYTES: usize = 200_000;

#[derive(Default)]
struct ToKeep {
    ids: Vec<Bson>,
    id_bytes: usize,
    has_unnamed: bool,
    times: Vec<(TimeField, TimeRange)>,
}

impl ToKeep {
    fn add(&mut self, document: &RawDocument, field: &TimeField) {
        let id = document.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok());
        self.id_bytes += id.as_ref().filter(|_| !self.has_unnamed).map_or(0, |id| id.to_string().len());
        self.has_unnamed |= id.is_none() || self.ids.len() >= MOST_IDS || self.id_bytes > MOST_ID_BYTES;
        self.ids.extend(id.filter(|_| !self.has_unnamed));
        let range = field.read(document).and_then(|dates| TimeRange::spanning([dates.earliest]));
        let range = range.unwrap_or(TimeRange::ALL);
        match self.times.iter_mut().find(|(known, _)| known == field) {
            Some((_, known)) => *known = known.joined(range),
            None => self.times.push((field.clone(), range)),
        }
    }

    /// `selected` is the restore's own filter.
    fn query(self, selected: Option<Document>) -> Option<Document> {
        if !self.has_unnamed {
            return (!self.ids.is_empty()).then(|| doc! { "_id": { "$in": self.ids } });
        }
        let spans = self.times.iter().flat_map(|(field, range)| {
            let bounds = field.formats.iter().map(|format| format.bounds(*range));
            bounds.map(|(low, high)| doc! { &field.path: { "$gte": low, "$lt": high } })
        });
        Some(all_of(selected.into_iter().chain([doc! { "$or": spans.collect::<Vec<_>>() }])))
    }
}

impl Restore<'_> {
    /// Matches each selected document that a policy would delete too soon. `None` if there is none. It only reads.
    pub async fn condition_to_keep(&self, archived: ArchiveSet) -> Result<Option<Filter>, RestoreError> {
        let Some(in_place) = self.in_place else { return Ok(None) };
        let mut search = Search::start(archived, self.selection.clone(), SearchDepth::Whole).await?;
        let mut expired = ToKeep::default();
        while let Some(found) = search.next().await? {
            let Found::Documents { manifest, documents, times } = found else { continue };
            self.refuse_partial(&manifest.origin)?;
            let parsed =
                documents.iter().zip(times).filter_map(|(one, at)| Some((RawDocument::from_bytes(one).ok()?, at)));
            let parsed: Vec<_> = parsed.collect();
            for ((document, _), verdict) in parsed.iter().zip(in_place.judge(self.mongo, &manifest, &parsed).await?) {
                if verdict == Welcome::Expired {
                    expired.add(document, &manifest.origin.scheme.time_field);
                }
            }
        }
        let query = expired.query(self.selection.filter.as_ref().map(|matcher| matcher.filter.query().clone()));
        Ok(query.map(Filter::portable).transpose().map_err(|error| MongoError::Reply(error.to_string()))?)
    }
}
