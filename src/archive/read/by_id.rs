//! Finds a document by an `_id` whose type the user did not give.

use bson::{Bson, RawDocument, doc};
use bytes::Bytes;

use super::{Found, Selection};
use crate::model::{FilterError, Matcher, all_of};

/// What a typed `_id` can mean, the most literal first. The first that some document has counts.
pub struct IdReadings(Vec<(Bson, Matcher)>);

fn with_ids(ids: Vec<&Bson>) -> bson::Document {
    doc! { "_id": { "$in": ids } }
}

impl IdReadings {
    pub fn new(readings: Vec<Bson>) -> Self {
        Self(readings.into_iter().filter_map(|id| Some((id.clone(), Matcher::of(with_ids(vec![&id])).ok()?))).collect())
    }

    pub fn narrow(&self, selection: &Selection) -> Result<Selection, FilterError> {
        let own = selection.filter.iter().map(|matcher| matcher.filter.query().clone());
        let query = all_of(own.chain([with_ids(self.0.iter().map(|(id, _)| id).collect())]));
        Ok(Selection { filter: Some(Matcher::of(query)?), ..selection.clone() })
    }

    /// Leaves only the reading that counts, here and in `found`. False if no document has any.
    pub fn settle(&mut self, found: &mut [Found]) -> bool {
        let has =
            |matcher: &Matcher, bytes: &Bytes| RawDocument::from_bytes(bytes).is_ok_and(|one| matcher.matches(one));
        let is_found = |(_, matcher): &(Bson, Matcher)| {
            let has_it = |one: &Found| matches!(one, Found::Documents { documents, .. } if documents.iter().any(|bytes| has(matcher, bytes)));
            found.iter().any(has_it)
        };
        let Some(position) = self.0.iter().position(is_found) else { return false };
        self.0 = vec![self.0.swap_remove(position)];
        for one in found {
            if let Found::Documents { documents, times, .. } = one {
                let copies = documents.drain(..).zip(times.drain(..));
                (*documents, *times) = copies.filter(|(bytes, _)| has(&self.0[0].1, bytes)).unzip();
            }
        }
        true
    }
}
