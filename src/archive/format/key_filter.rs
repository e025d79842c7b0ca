//! Which values a batch may hold in `_id` and in the fields of subjects: for each field, a split block Bloom filter as
//! Parquet specifies it.

use std::{cell::RefCell, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use bson::{Bson, RawBson, RawDocument, doc};
use parquet::bloom_filter::Sbbf;
use serde::{Deserialize, Serialize};

use super::Origin;
use crate::model::{Matcher, equality_key, values_compared};

const BLOCK_BYTES: usize = 32;
/// About one look-up in 800 then reads a batch in vain.
const VALUES_PER_BLOCK: usize = 16;
/// A field with more gets no filter.
const MOST_VALUES: usize = 200_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeyFilter {
    /// In Base64.
    fields: BTreeMap<String, String>,
    /// Text with other bytes may be equal.
    is_collated: bool,
}

impl KeyFilter {
    pub fn of<'a>(origin: &Origin, paths: &[String], documents: impl Iterator<Item = &'a RawDocument> + Clone) -> Self {
        let limits = origin.limits();
        let filter = |path: &String| {
            let values = RefCell::new(Vec::new());
            for document in documents.clone() {
                values_compared(document, path, &|value| {
                    let (key, mut values) = (equality_key(value), values.borrow_mut());
                    if values.last() != Some(&key) {
                        values.push(key);
                    }
                });
                if values.borrow().len() > MOST_VALUES {
                    return None;
                }
            }
            let (values, mut bits) = (values.into_inner(), Vec::new());
            let mut bloom = Sbbf::new(&vec![0; (values.len() / VALUES_PER_BLOCK + 1) * BLOCK_BYTES]);
            values.iter().for_each(|value| bloom.insert(value));
            bloom.write_bitset(&mut bits).ok()?;
            Some((path.clone(), BASE64_STANDARD.encode(bits)))
        };
        let fields = paths.iter().filter(|path| limits.holds_whole(path)).filter_map(filter).collect();
        Self { fields, is_collated: limits.is_collated }
    }

    pub fn bytes(&self) -> usize {
        self.fields.values().map(String::len).sum()
    }

    /// False only if no original of the batch's copies matches.
    pub fn may_match(&self, matcher: &Matcher) -> bool {
        matcher.may_match_among(&|path, values| {
            let bits = self.fields.get(path).and_then(|bits| BASE64_STANDARD.decode(bits).ok());
            let Some(bits) = bits.filter(|bits| bits.len() >= BLOCK_BYTES) else { return true };
            let bloom = Sbbf::new(&bits);
            values.iter().any(|value| {
                let may_hold_text =
                    matches!(value, RawBson::String(_) | RawBson::Symbol(_) | RawBson::Document(_) | RawBson::Array(_));
                self.is_collated && may_hold_text || bloom.check(&equality_key(value.as_raw_bson_ref()))
            })
        })
    }
}

/// The `_id`s of some documents, while they are so few that most filters rule all of them out.
pub struct FewIds(Option<Vec<Bson>>);

impl Default for FewIds {
    fn default() -> Self {
        Self(Some(Vec::new()))
    }
}

impl FewIds {
    const MOST: usize = 500;

    pub fn add(&mut self, document: &RawDocument) {
        self.0 = self.0.take().filter(|ids| ids.len() < Self::MOST).and_then(|mut ids| {
            ids.push(document.get("_id").ok()??.try_into().ok()?);
            Some(ids)
        });
    }

    pub fn matcher(&self) -> Option<Matcher> {
        Matcher::of(doc! { "_id": { "$in": self.0.as_ref()? } }).ok()
    }
}
