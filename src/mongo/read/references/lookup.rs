//! Finds the documents that another collection still points to.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    time::Duration,
};

use bson::{Bson, Document, RawDocument, doc};

use super::spelling::spellings;
use crate::{
    model::{Namespace, all_of, values_at},
    mongo::connect::{Mongo, MongoError, code},
    policy::Reference,
};

const LOOKUP_LIMIT: Duration = Duration::from_secs(30);
const KEYS_PER_LOOKUP: usize = 1000;
const SPELLINGS_PER_LOOKUP: usize = 10_000;
/// The server compares each key with each value that is sent back to it.
const MOST_RETURNED_BYTES: usize = 256 << 10;

struct ReferenceKey {
    /// That of the document whose key it is.
    position: usize,
    /// The first is the key as that document has it.
    spellings: Vec<Bson>,
}

impl ReferenceKey {
    fn has_text(&self) -> bool {
        self.is_subdocument() || matches!(self.spellings.first(), Some(Bson::String(_) | Bson::Symbol(_)))
    }

    fn is_subdocument(&self) -> bool {
        matches!(self.spellings.first(), Some(Bson::Document(_)))
    }

    /// As text, the same number is equal whatever its type.
    fn is_among(&self, seen: &HashSet<String>) -> bool {
        self.spellings.iter().any(|spelling| seen.contains(&spelling.to_string()))
    }
}

/// One way of asking which of some keys a referring field holds.
#[derive(Clone)]
struct Lookup {
    collection: Namespace,
    /// The stages of a view, which takes no collation but its own, run on its source.
    stages: Vec<Bson>,
    collation: Option<Document>,
    field: String,
    /// Any field of a subdocument counts, since its `_id` may be its own and the key beside it.
    is_inside: bool,
    /// Matches the referring documents that count.
    among: Document,
}

impl Lookup {
    fn suits(&self, key: &ReferenceKey) -> bool {
        (self.collation.is_none() || key.has_text()) && !(self.is_inside && key.is_subdocument())
    }

    fn query(&self, values: &[&Bson]) -> Document {
        let (field, among) = (&self.field, doc! { &self.field: { "$in": values } });
        let query = match self.collation {
            _ if self.is_inside => doc! { field: { "$type": "object" } },
            // An index of another collation can still lead to the text.
            Some(_) => all_of([among, doc! { field: { "$type": ["string", "symbol", "object"] } }]),
            None => among,
        };
        all_of([query, self.among.clone()])
    }

    fn collating(&self, mut command: Document) -> Document {
        command.extend(self.collation.iter().map(|collation| ("collation".to_owned(), collation.into())));
        command
    }

    fn aggregate(&self, stages: impl IntoIterator<Item = Document>) -> Document {
        let pipeline: Vec<Bson> = self.stages.iter().cloned().chain(stages.into_iter().map(Bson::from)).collect();
        self.collating(doc! { "aggregate": &self.collection.collection, "pipeline": pipeline, "cursor": {} })
    }
}

/// Stages that give a document `{v}` for each value at `path`.
pub fn values_as_rows(path: &str) -> Vec<Document> {
    let unwind = path.split('.').map(|_| doc! { "$unwind": "$v" });
    [doc! { "$project": { "_id": 0, "v": format!("${path}") } }].into_iter().chain(unwind).collect()
}

/// `None` if one of them cannot be looked up.
pub fn keys_of(document: &RawDocument, path: &str) -> Option<Vec<Bson>> {
    let (mut keys, mut is_readable) = (Vec::new(), true);
    let is_whole = values_at(document, path, &mut |value| match Bson::try_from(value) {
        // Null would match every document that lacks the field.
        Ok(Bson::Null | Bson::Undefined) => {}
        Ok(Bson::RegularExpression(_) | Bson::Array(_)) | Err(_) => is_readable = false,
        Ok(key) => keys.push(key),
    });
    (is_readable && is_whole).then_some(keys)
}

impl Mongo {
    /// For each of `documents` of `referenced`, whether any of `references` points to it, in any spelling. A key that
    /// cannot be read counts as yes. What no spelling finds is for [`Self::reference_flaw`] to rule out.
    pub async fn referenced(
        &self,
        referenced: &Namespace,
        references: &[Reference],
        documents: &[&RawDocument],
    ) -> Result<Vec<bool>, MongoError> {
        let mut is_referenced = vec![false; documents.len()];
        for reference in references {
            self.mark_referenced(referenced, reference, &Document::new(), documents, &mut is_referenced).await?;
        }
        Ok(is_referenced)
    }

    /// The same for one reference. Only the referring documents that match `among` count, as far as that can be tested.
    pub(in crate::mongo) async fn mark_referenced(
        &self,
        referenced: &Namespace,
        reference: &Reference,
        among: &Document,
        documents: &[&RawDocument],
        is_referenced: &mut [bool],
    ) -> Result<(), MongoError> {
        // Documents that share their keys are looked up once, as the first of them.
        let (mut keys, mut firsts, mut alike) = (Vec::new(), HashMap::new(), Vec::new());
        for (position, document) in documents.iter().enumerate() {
            let Some(values) = keys_of(document, &reference.key) else {
                is_referenced[position] = true;
                continue;
            };
            match firsts.entry(doc! { "": &values }.to_vec()?) {
                Entry::Occupied(first) => alike.push((position, *first.get())),
                Entry::Vacant(vacant) => {
                    vacant.insert(position);
                    keys.extend(values.iter().map(|value| ReferenceKey { position, spellings: spellings(value) }));
                }
            }
        }
        if keys.is_empty() {
            return Ok(());
        }
        let mut found = HashSet::new();
        for lookup in self.lookups(referenced, reference, among, &keys).await? {
            let open = keys.iter().filter(|key| !found.contains(&key.position) && lookup.suits(key)).collect();
            found.extend(self.pointed_to(&lookup, open).await?);
        }
        let followers = alike.into_iter().filter(|(_, first)| found.contains(first)).map(|(position, _)| position);
        followers.chain(found.iter().copied()).for_each(|position| is_referenced[position] = true);
        // It may have been dropped or renamed since the turn began.
        self.resolve(&reference.collection).await.map(drop)
    }

    /// In the field and in its subdocuments, under each collation by which either side compares.
    async fn lookups(
        &self,
        referenced: &Namespace,
        reference: &Reference,
        among: &Document,
        keys: &[ReferenceKey],
    ) -> Result<Vec<Lookup>, MongoError> {
        let (collection, field) = (reference.collection.clone(), reference.field.clone());
        let plain =
            Lookup { collection, stages: Vec::new(), collation: None, field, is_inside: false, among: among.clone() };
        let mut lookups = vec![plain.clone()];
        if keys.iter().any(ReferenceKey::has_text) {
            let referrer = self.referrer(referenced, reference, LOOKUP_LIMIT).await?;
            for collation in referrer.other_collations().await? {
                let (collection, stages) = (referrer.source.namespace.clone(), referrer.stages.clone());
                // Under another collation, `among` might leave out more than it was meant to.
                let (collation, among) = (Some(collation), Document::new());
                lookups.push(Lookup { collection, stages, collation, among, ..plain.clone() });
            }
        }
        let inside = lookups.iter().map(|lookup| Lookup { is_inside: true, ..lookup.clone() }).collect();
        Ok([lookups, inside].concat())
    }

    /// The server has the last word on equality, which a collation can change: a key goes free only once a query
    /// for it has found nothing.
    async fn pointed_to(&self, lookup: &Lookup, keys: Vec<&ReferenceKey>) -> Result<Vec<usize>, MongoError> {
        let widest = keys.iter().map(|key| key.spellings.len()).max().unwrap_or(1);
        let size = (SPELLINGS_PER_LOOKUP / widest).clamp(1, KEYS_PER_LOOKUP);
        let (mut found, mut waiting) = (Vec::new(), keys.chunks(size).map(<[_]>::to_vec).collect::<Vec<_>>());
        while let Some(keys) = waiting.pop() {
            let values: Vec<&Bson> = keys.iter().flat_map(|key| &key.spellings).collect();
            let held = self.held_values(lookup, &values).await?;
            if held.is_empty() {
                continue;
            }
            let mut seen: HashSet<String> = held.iter().map(ToString::to_string).collect();
            let is_small = seen.iter().map(String::len).sum::<usize>() <= MOST_RETURNED_BYTES;
            let is_alone = keys.len() == 1;
            if is_small && !is_alone && !keys.iter().any(|key| key.is_among(&seen)) {
                seen.extend(self.equal_values(lookup, &values, held).await?.iter().map(ToString::to_string));
            }
            let (hits, mut rest): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| is_alone || key.is_among(&seen));
            if hits.is_empty() {
                waiting.push(rest.split_off(rest.len() / 2));
            }
            found.extend(hits.into_iter().map(|key| key.position));
            waiting.extend((!rest.is_empty()).then_some(rest));
        }
        Ok(found)
    }

    /// Those of `values` that the field holds, as it holds them, and possibly their neighbours in arrays.
    async fn held_values(&self, lookup: &Lookup, values: &[&Bson]) -> Result<Vec<Bson>, MongoError> {
        let (Namespace { database, collection }, query) = (&lookup.collection, lookup.query(values));
        if lookup.stages.is_empty() && !lookup.is_inside {
            let distinct = lookup.collating(doc! { "distinct": collection, "key": &lookup.field, "query": &query });
            match self.command(database, distinct, LOOKUP_LIMIT).await {
                Err(error) if error.is_among(code::TOO_MANY_VALUES) => {}
                reply => return Ok(reply?.get_array("values")?.clone()),
            }
        }
        let mut stages = [vec![doc! { "$match": query }], values_as_rows(&lookup.field)].concat();
        if lookup.is_inside {
            stages.extend([
                doc! { "$match": { "v": { "$type": "object" } } },
                doc! { "$project": { "member": { "$objectToArray": "$v" } } },
                doc! { "$unwind": "$member" },
                doc! { "$project": { "v": "$member.v" } },
            ]);
        }
        stages.extend([doc! { "$match": { "v": { "$in": values } } }, doc! { "$group": { "_id": "$v" } }]);
        let rows = self.collect(database, lookup.aggregate(stages), LOOKUP_LIMIT).await?;
        Ok(rows.into_iter().filter_map(|mut row| row.remove("_id")).collect())
    }

    /// Those of `values` that equal one of `held` under the look-up's collation. It saves a query for each key.
    async fn equal_values(&self, lookup: &Lookup, values: &[&Bson], held: Vec<Bson>) -> Result<Vec<Bson>, MongoError> {
        let equal = doc! { "input": { "$literal": values }, "cond": { "$in": ["$$this", { "$literal": held }] } };
        let stages = [doc! { "$limit": 1 }, doc! { "$project": { "_id": 0, "equal": { "$filter": equal } } }];
        let rows = self.collect(&lookup.collection.database, lookup.aggregate(stages), LOOKUP_LIMIT).await?;
        Ok(rows.iter().filter_map(|row| row.get_array("equal").ok()).flatten().cloned().collect())
    }
}
