//! The writes to each document that a change stream has shown, and what they mean once the document is gone. Pure.

use std::collections::{BTreeMap, HashMap};

use bson::{Bson, Document, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};

use crate::{
    model::{Filter, Moment, TimeField},
    mongo::read::{Change, ClusterTime, DocumentId, Write},
};

/// What an entry costs beside its content.
const ENTRY_BYTES: usize = 200;

pub struct Writes {
    pub first_at: ClusterTime,
    pub last_at: ClusterTime,
    /// The last insert or replacement.
    whole: Option<RawDocumentBuf>,
    /// What updates have set since, by path. `None` for a field that they removed.
    updated: BTreeMap<String, Option<RawBson>>,
    /// An update shortened an array, which no value describes.
    is_truncated: bool,
    bytes: usize,
}

pub struct Gone {
    pub id: DocumentId,
    pub writes: Writes,
    pub deleted_at: ClusterTime,
}

#[derive(Default)]
pub struct Ledger {
    /// The documents whose writes are not dealt with yet.
    pub open: HashMap<DocumentId, Writes>,
    pub gone: Vec<Gone>,
}

impl Ledger {
    /// Returns about how many bytes that added.
    pub fn note(&mut self, Change { id, at, write, .. }: Change) -> usize {
        let updated = BTreeMap::new();
        let new = Writes { first_at: at, last_at: at, whole: None, updated, is_truncated: false, bytes: 0 };
        let (writes, size) = match write {
            Write::Delete => {
                self.gone.extend(self.open.remove(&id).map(|writes| Gone { id, writes, deleted_at: at }));
                return 0;
            }
            Write::Whole(document) => {
                let size = document.as_bytes().len();
                (self.open.entry(id).insert_entry(Writes { whole: Some(document), ..new }).into_mut(), size)
            }
            Write::Update(description) => {
                let writes = self.open.entry(id).or_insert(new);
                writes.update(&description, at);
                (writes, description.as_bytes().len())
            }
        };
        writes.bytes += size + ENTRY_BYTES;
        size + ENTRY_BYTES
    }

    pub fn open_bytes(&self) -> usize {
        self.open.values().map(|writes| writes.bytes).sum()
    }

    /// The first write that is not dealt with.
    pub fn first_open(&self) -> Option<ClusterTime> {
        self.open.values().map(|writes| writes.first_at).min()
    }
}

/// Whether one path is the other, or lies inside it.
fn within<'a>(inner: &'a str, outer: &str) -> Option<&'a str> {
    inner.strip_prefix(outer).filter(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Writes {
    fn update(&mut self, description: &RawDocument, at: ClusterTime) {
        let set = description.get_document("updatedFields").into_iter().flat_map(|fields| fields.iter().flatten());
        let set = set.map(|(path, value)| (path.as_str(), Some(RawBson::from(value))));
        let removed = description.get_array("removedFields").into_iter().flatten().flatten();
        for (path, value) in set.chain(removed.filter_map(|path| Some((path.as_str()?, None)))) {
            self.updated.retain(|earlier, _| within(earlier, path).is_none());
            self.updated.insert(path.to_owned(), value);
        }
        self.is_truncated |= description.get_array("truncatedArrays").is_ok_and(|arrays| !arrays.is_empty());
        self.last_at = at;
    }

    /// The document's last version, if the stream has shown it whole.
    pub fn last_version(&self) -> Option<&RawDocumentBuf> {
        self.whole.as_ref().filter(|_| self.updated.is_empty() && !self.is_truncated)
    }

    /// The earliest date at `path` after these writes, or that there is none. `None` if they do not show it.
    pub fn time(&self, path: &str) -> Option<Option<Moment>> {
        let read =
            |document: &RawDocument, path: &str| TimeField::date(path).read(document).map(|dates| dates.earliest);
        let mut replaced = None;
        // An update of one element leaves the others, which may be earlier.
        let mut of_element: Option<Moment> = None;
        for (updated, value) in &self.updated {
            let wrapped = value.clone().map(|value| rawdoc! { "v": value });
            if let Some(rest) = within(path, updated) {
                replaced = Some(wrapped.and_then(|wrapped| read(&wrapped, &format!("v{rest}"))));
            } else if within(updated, path).is_some() {
                of_element = of_element.into_iter().chain(wrapped.and_then(|wrapped| read(&wrapped, "v"))).min();
            }
        }
        let known = replaced.or_else(|| self.whole.as_ref().map(|whole| read(whole, path)))?;
        Some(known.into_iter().chain(of_element).min())
    }

    /// Whether the updates can have made the document a match of `query`.
    pub fn may_enter(&self, query: &Document) -> bool {
        let single = |(path, value): (&String, &Option<RawBson>)| match Bson::try_from(value.clone()?).ok()? {
            Bson::Array(_) | Bson::Document(_) | Bson::RegularExpression(_) => None,
            value => Some((path.clone(), value)),
        };
        self.touches(query) && !Filter::are_disjoint(&self.updated.iter().filter_map(single).collect(), query)
    }

    fn touches(&self, query: &Document) -> bool {
        query.iter().any(|(key, condition)| match condition {
            Bson::Array(branches) if key.starts_with('$') => {
                branches.iter().filter_map(Bson::as_document).any(|branch| self.touches(branch))
            }
            _ => self.updated.keys().any(|path| within(path, key).or(within(key, path)).is_some()),
        })
    }

    /// Whether `copy` shows every update. `is_archived` says which paths a copy holds at all.
    pub fn are_in(&self, copy: &RawDocument, is_archived: impl Fn(&str) -> bool) -> bool {
        let is_shown = |(path, value): (&String, &Option<RawBson>)| {
            !is_archived(path) || value_at(copy, path) == value.as_ref().map(RawBson::as_raw_bson_ref)
        };
        !self.is_truncated && self.updated.iter().all(is_shown)
    }
}

/// An update names an array's elements by position.
fn value_at<'a>(document: &'a RawDocument, path: &str) -> Option<RawBsonRef<'a>> {
    path.split('.').try_fold(RawBsonRef::Document(document), |value, part| match value {
        RawBsonRef::Document(inner) => inner.get(part).ok()?,
        RawBsonRef::Array(items) => items.get(part.parse().ok()?).ok()?,
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, doc};

    use super::*;
    use crate::model::Namespace;

    fn gone_after(writes: Vec<Write>) -> Writes {
        let (mut ledger, id) = (Ledger::default(), DocumentId::of(&rawdoc! { "_id": 1 }).unwrap());
        for (second, write) in (1..).zip(writes.into_iter().chain([Write::Delete])) {
            let (namespace, at) = (Namespace::new("a", "b"), ClusterTime::new(second, 0));
            ledger.note(Change { namespace, id: id.clone(), at, write, wall_time: Moment::MIN, transaction: None });
        }
        assert_eq!(ledger.first_open(), None);
        ledger.gone.pop().unwrap().writes
    }

    fn set(fields: RawDocumentBuf) -> Write {
        Write::Update(rawdoc! { "updatedFields": fields, "removedFields": ["old"], "truncatedArrays": [] })
    }

    #[test]
    fn only_a_whole_document_that_no_update_followed_is_the_last_version() {
        let whole = || Write::Whole(rawdoc! { "_id": 1 });
        assert!(gone_after(vec![set(rawdoc! { "a": 1 }), whole()]).last_version().is_some());
        assert!(gone_after(vec![whole(), set(rawdoc! { "a": 1 })]).last_version().is_none());
    }

    #[test]
    fn the_time_is_known_from_an_insert_or_from_an_update_that_sets_it() {
        let (at, expect) = (DateTime::from_millis, |millis| Some(Some(Moment::from_millis(millis))));
        let inserted = || Write::Whole(rawdoc! { "m": { "at": at(5) } });
        assert_eq!(gone_after(vec![set(rawdoc! { "a": 1 })]).time("m.at"), None);
        assert_eq!(gone_after(vec![inserted(), set(rawdoc! { "a": 1 })]).time("m.at"), expect(5));
        assert_eq!(gone_after(vec![inserted(), set(rawdoc! { "m.at": at(9) })]).time("m.at"), expect(9));
        assert_eq!(gone_after(vec![set(rawdoc! { "m": { "at": at(3) } })]).time("m.at"), expect(3));
        assert_eq!(gone_after(vec![set(rawdoc! { "m": 1 })]).time("m.at"), Some(None));
    }

    #[test]
    fn a_copy_has_the_updates_only_if_it_shows_each() {
        let writes = gone_after(vec![set(rawdoc! { "a": 1, "list.1": "y" }), set(rawdoc! { "a": 2 })]);
        assert!(writes.are_in(&rawdoc! { "a": 2, "list": ["x", "y"] }, |_| true));
        assert!(!writes.are_in(&rawdoc! { "a": 1, "list": ["x", "y"] }, |_| true));
        assert!(!writes.are_in(&rawdoc! { "a": 2, "list": ["x", "y"], "old": 1 }, |_| true));
        assert!(writes.are_in(&rawdoc! { "a": 2 }, |path| path == "a"));
        let queries = [doc! { "$and": [{ "list": "y" }] }, doc! { "a": 2 }, doc! { "a": 1 }, doc! { "ab": 1 }];
        assert_eq!(queries.map(|query| writes.may_enter(&query)), [true, true, false, false]);
    }
}
