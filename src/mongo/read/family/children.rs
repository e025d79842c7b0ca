//! Finds the children of some keys along one link, and which of those keys each belongs to.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use bson::{Bson, Document, RawBson, RawBsonRef, RawDocumentBuf, doc};
use itertools::Itertools;
use mongodb::{ClientSession, SessionCursor};

use super::layout::{Family, FamilyLink, Volume};
use crate::{
    model::{Namespace, all_of, equality_key, values_at},
    mongo::{
        connect::{Mongo, MongoError, max_time_ms},
        read::references::ID_NAMES,
    },
};

const SPELLINGS_PER_SEARCH: usize = 40_000;
const DOCUMENTS_PER_REPLY: u32 = 2000;
/// Of about 255 KB each.
const CHUNKS_PER_REPLY: u32 = 4;
const CHUNK_BYTES_PER_REPLY: u64 = 1 << 20;

/// Its futures must run to their end, like the driver's.
pub struct FamilyReader<'a> {
    pub mongo: &'a Mongo,
    pub family: &'a Family,
    pub session: &'a mut ClientSession,
    /// `None` in a transaction, which has its own.
    pub concern: Option<Document>,
    /// The server's working time for one cursor.
    pub limit: Duration,
}

impl FamilyReader<'_> {
    async fn open(
        &mut self,
        on: &Namespace,
        arguments: Document,
        per_reply: u32,
    ) -> Result<SessionCursor<Document>, MongoError> {
        let mut find = doc! { "find": &on.collection, "batchSize": per_reply, "maxTimeMS": max_time_ms(self.limit) };
        find.extend(arguments);
        find.extend(self.concern.iter().map(|concern| ("readConcern".to_owned(), concern.into())));
        let database = self.mongo.client.database(&on.database);
        Ok(database.run_cursor_command(find).batch_size(per_reply).session(&mut *self.session).await?)
    }

    /// `arguments` are those of the `find` command, and must bound the result's size.
    pub(super) async fn find(
        &mut self,
        on: &Namespace,
        arguments: Document,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let (mut cursor, mut found) = (self.open(on, arguments, DOCUMENTS_PER_REPLY).await?, Vec::new());
        while cursor.advance(self.session).await? {
            found.push(cursor.current().to_owned());
        }
        Ok(found)
    }
}

pub(super) fn key_of(value: &Bson) -> Option<Vec<u8>> {
    RawBson::try_from(value.clone()).ok().map(|value| equality_key(value.as_raw_bson_ref()))
}

struct ChildSearch {
    arguments: Document,
    parents: Vec<usize>,
    /// It asks for one key under a collation, so whatever it finds belongs to `parents`.
    is_collated: bool,
}

/// A child, with the positions of its parents.
pub(super) type Child = (RawDocumentBuf, Vec<usize>);

/// A child that has several of the keys can come more than once.
pub(super) struct ChildCursor<'a> {
    pub link: &'a FamilyLink,
    parents_by_key: HashMap<Vec<u8>, Vec<usize>>,
    searches: Vec<ChildSearch>,
    per_reply: u32,
    open: Option<(SessionCursor<Document>, ChildSearch)>,
    /// The server found a child for one of these, and we cannot tell for which.
    pub unclear: Vec<usize>,
}

impl<'a> ChildCursor<'a> {
    /// Each key comes with the position of its parent.
    pub fn new(link: &'a FamilyLink, keys: Vec<(usize, Bson)>) -> Self {
        let mut distinct = BTreeMap::<_, (Vec<Bson>, Vec<usize>)>::new();
        let (is_exact, mut unclear) = (link.link.leads_to_chunks(), Vec::new());
        for (parent, key) in keys {
            let Some(bytes) = key_of(&key) else {
                unclear.push(parent);
                continue;
            };
            let spell = || (if is_exact { vec![key] } else { link.traits.spellings(key) }, Vec::new());
            distinct.entry(bytes).or_insert_with(spell).1.push(parent);
        }
        let distinct = distinct.into_values().collect_vec();
        let mut parents_by_key = HashMap::<_, Vec<usize>>::new();
        for (spellings, parents) in &distinct {
            spellings.iter().filter_map(key_of).for_each(|key| parents_by_key.entry(key).or_default().extend(parents));
        }
        let widest = distinct.iter().map(|(spellings, _)| spellings.len()).max().unwrap_or(1);
        let parts = distinct.chunks((SPELLINGS_PER_SEARCH / widest).max(1));
        let searches = parts.flat_map(|part| searches(link, part)).rev().collect();
        let per_reply = if is_exact { CHUNKS_PER_REPLY } else { DOCUMENTS_PER_REPLY };
        Self { link, parents_by_key, searches, per_reply, open: None, unclear }
    }

    /// Small files have small chunks, of which a reply takes more.
    pub fn sized_for(mut self, files: impl Iterator<Item = Option<Volume>>) -> Self {
        let files = files.take_while(|_| self.link.link.leads_to_chunks());
        let sizes = files.map(|file| file.map(|file| file.bytes / file.documents.max(1)));
        if let Some(largest) = sizes.collect::<Option<Vec<_>>>().and_then(|sizes| sizes.into_iter().max()) {
            let fitting = CHUNK_BYTES_PER_REPLY / largest.max(1);
            self.per_reply = fitting.clamp(CHUNKS_PER_REPLY.into(), DOCUMENTS_PER_REPLY.into()) as u32;
        }
        self
    }

    pub async fn next(&mut self, reader: &mut FamilyReader<'_>) -> Result<Option<Child>, MongoError> {
        loop {
            let Some((cursor, search)) = &mut self.open else {
                let Some(mut search) = self.searches.pop() else { return Ok(None) };
                let arguments = std::mem::take(&mut search.arguments);
                self.open = Some((reader.open(&self.link.link.child, arguments, self.per_reply).await?, search));
                continue;
            };
            if !cursor.advance(reader.session).await? {
                self.open = None;
                continue;
            }
            let (child, mut parents) = (cursor.current(), Vec::new());
            values_at(child, &self.link.link.field, &mut |value| {
                for value in unwrapped(value) {
                    parents.extend(self.parents_by_key.get(&equality_key(value)).into_iter().flatten());
                }
            });
            match search.is_collated {
                // The search by bytes has given it.
                true if search.parents.iter().all(|parent| parents.contains(parent)) => continue,
                true => parents.extend(&search.parents),
                false if parents.is_empty() => {
                    self.unclear.extend(search.parents.iter().filter(|_| self.link.traits.collations.is_empty()));
                    continue;
                }
                false => {}
            }
            return Ok(Some((child.to_owned(), parents)));
        }
    }
}

/// The value, and the key that it holds if it is a DBRef or the like.
fn unwrapped(value: RawBsonRef<'_>) -> impl Iterator<Item = RawBsonRef<'_>> {
    let inner = ID_NAMES.iter().filter_map(move |name| value.as_document()?.get(name).ok()?);
    [value].into_iter().chain(inner)
}

/// `keys` are the spellings of each, its own first, with its parents.
fn searches(link: &FamilyLink, keys: &[(Vec<Bson>, Vec<usize>)]) -> Vec<ChildSearch> {
    let field = &link.link.field;
    let filters = |keys: &[(Vec<Bson>, Vec<usize>)]| {
        let values = keys.iter().flat_map(|(spellings, _)| spellings);
        let plain = values.clone().filter(|value| value.as_document().is_none());
        let inside = |name| doc! { format!("{field}.{name}"): { "$in": plain.clone().collect_vec() } };
        let wrapped = (link.traits.has_wrappers && plain.clone().next().is_some())
            .then(|| doc! { field: { "$type": "object" }, "$or": ID_NAMES.map(inside).to_vec() });
        [doc! { field: { "$in": values.collect_vec() } }].into_iter().chain(wrapped)
    };
    let parents = keys.iter().flat_map(|(_, parents)| parents).copied().collect_vec();
    let by_bytes =
        |filter| ChildSearch { arguments: doc! { "filter": filter }, parents: parents.clone(), is_collated: false };
    let mut searches = filters(keys).map(by_bytes).collect_vec();
    let has_text = |key: &Bson| matches!(key, Bson::String(_) | Bson::Symbol(_) | Bson::Document(_));
    // Only the server can say what is equal under a collation, and only key by key.
    for key in keys.iter().filter(|(spellings, _)| spellings.first().is_some_and(has_text)) {
        for collation in &link.traits.collations {
            searches.extend(filters(std::slice::from_ref(key)).map(|filter| {
                // An index of another collation can still lead to the text.
                let filter = all_of([filter, doc! { field: { "$type": ["string", "symbol", "object"] } }]);
                let arguments = doc! { "filter": filter, "collation": collation };
                ChildSearch { arguments, parents: key.1.clone(), is_collated: true }
            }));
        }
    }
    searches
}
