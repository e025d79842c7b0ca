//! Ties archived copies to each other along a link, without a server.

use std::collections::HashMap;

use bson::{Bson, RawBson, RawDocument};

use crate::{
    archive::{Entry, Manifest},
    model::{Link, Moment, equality_key},
    mongo::read::{keys_of, spellings},
};

/// The values that some copies have on one side of a link, each with a number that the caller gives that copy.
pub struct LinkKeys {
    own_path: String,
    other_path: String,
    /// Drivers write a file's `_id` into its chunks as it is.
    is_exact: bool,
    by_key: HashMap<Vec<u8>, Vec<usize>>,
    /// Of the copies whose key is text.
    by_time: HashMap<Moment, Vec<usize>>,
}

fn bytes_of(value: Bson) -> Option<Vec<u8>> {
    RawBson::try_from(value).ok().map(|value| equality_key(value.as_raw_bson_ref()))
}

fn has_text(value: &Bson) -> bool {
    matches!(value, Bson::String(_) | Bson::Symbol(_) | Bson::Document(_))
}

fn note(numbers: &mut Vec<usize>, number: usize) {
    numbers.extend((numbers.last() != Some(&number)).then_some(number));
}

impl LinkKeys {
    pub fn of_parents(link: &Link) -> Self {
        let (own_path, other_path, is_exact) = (link.key.clone(), link.field.clone(), link.leads_to_chunks());
        Self { own_path, other_path, is_exact, by_key: HashMap::new(), by_time: HashMap::new() }
    }

    pub fn of_children(link: &Link) -> Self {
        Self { own_path: link.field.clone(), other_path: link.key.clone(), ..Self::of_parents(link) }
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    fn forms(&self, value: Bson) -> impl Iterator<Item = Vec<u8>> {
        (if self.is_exact { vec![value] } else { spellings(&value) }).into_iter().filter_map(bytes_of)
    }

    /// `time` is that of its family.
    pub fn add(&mut self, document: &RawDocument, time: Moment, number: usize) {
        for value in keys_of(document, &self.own_path).unwrap_or_default() {
            if has_text(&value) {
                note(self.by_time.entry(time).or_default(), number);
            }
            // The other side is spelt out as it is looked up, but no spelling leads into a DBRef.
            let keys: Vec<_> = if value.as_document().is_some() {
                self.forms(value).collect()
            } else {
                bytes_of(value).into_iter().collect()
            };
            keys.into_iter().for_each(|key| note(self.by_key.entry(key).or_default(), number));
        }
    }

    /// Those whose key `document` has, on the other side of the link.
    pub fn surely_tied(&self, document: &RawDocument) -> Vec<usize> {
        let values = if self.is_empty() { None } else { keys_of(document, &self.other_path) };
        let keys = values.into_iter().flatten().flat_map(|value| self.forms(value));
        keys.filter_map(|key| self.by_key.get(&key)).flatten().copied().collect()
    }

    /// Also those that a collation may tie to it. Only a server can tell, but a family has one time.
    pub fn tied(&self, entry: &Entry<'_>, is_collated: bool) -> Vec<usize> {
        let is_text = || keys_of(entry.document, &self.other_path).is_some_and(|values| values.iter().any(has_text));
        let of_its_time = self.by_time.get(&entry.time).filter(|_| is_collated && is_text());
        self.surely_tied(entry.document).into_iter().chain(of_its_time.into_iter().flatten().copied()).collect()
    }

    /// The same for a child, whose batch says whether there is a collation.
    pub fn parents_of(&self, manifest: &Manifest, child: &Entry<'_>) -> Vec<usize> {
        self.tied(child, manifest.origin.linked_by_collation)
    }
}
