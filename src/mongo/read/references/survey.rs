//! Searches a referring field for anything that a look-up for the keys would miss: ahead of a turn, and again before
//! each delete, since a turn can last for hours.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use bson::{Bson, Document, doc};
use itertools::Itertools;
use tokio::sync::Mutex;

use super::{
    flaw::{MOST_READ, ReferenceFlaw},
    forms::{Forms, KEY_TYPES, KeyShape, family},
    lookup::{keys_of, values_as_rows},
    referrer::{Referrer, leading_with},
    spelling::ID_NAMES,
};
use crate::{
    model::{Namespace, all_of, shell},
    mongo::connect::{Mongo, MongoError},
    policy::Reference,
};

/// A search along a link crosses the index entries that the pass itself has deleted, so it is repeated less often.
const LINK_PATIENCE: u32 = 30;
const MOST_SHAPES: usize = 1000;
const TEXTS_PER_QUERY: usize = 1000;
const SAMPLED_KEYS: i32 = 100;
/// The documents that are read ahead of a turn where no index shows the types of their keys.
const UNINDEXED_KEYS: i32 = 1000;
/// Text keys that may have a spelling of another type.
const SPELT_TEXTS: [&str; 3] = ["^-?[0-9]+$", "^[0-9a-fA-F]{24}$", "^[0-9a-fA-F-]{32,}$"];

impl Mongo {
    /// What stops `reference` from protecting the documents of `referenced`, if anything. Each query has `limit`.
    pub async fn reference_flaw(
        &self,
        referenced: &Namespace,
        reference: &Reference,
        limit: Duration,
    ) -> Result<Option<ReferenceFlaw>, MongoError> {
        let referrer = match self.referrer(referenced, reference, limit).await {
            Err(MongoError::NoReferrer(missing)) => return Ok(Some(ReferenceFlaw::NoReferrer(missing))),
            referrer => referrer?,
        };
        for (collection, field) in [(&reference.collection, &reference.field), (referenced, &reference.key)] {
            if self.is_unknown_field(collection, field, limit).await? {
                let (setting, collection, field) = (reference.setting(), collection.clone(), field.clone());
                return Ok(Some(ReferenceFlaw::UnknownField { setting, collection, field }));
            }
        }
        referrer.flaw(&[], &mut Forms::default()).await
    }

    /// Whether the collection has documents, but no index on `field` and none that is found to have it in time, as when
    /// the name is mistyped.
    pub async fn is_unknown_field(
        &self,
        collection: &Namespace,
        field: &str,
        limit: Duration,
    ) -> Result<bool, MongoError> {
        // A view has no indexes.
        if self.indexes(collection).await.unwrap_or_default().iter().any(|one| one.key().contains_key(field)) {
            return Ok(false);
        }
        match self.has_match(collection, doc! { field: { "$exists": true } }, limit).await {
            Err(error) if error.is_timeout() => Ok(true),
            found => Ok(!found? && !self.is_empty(collection).await?),
        }
    }
}

impl Referrer<'_> {
    /// `due` are the `_id`s of the documents that are about to go, if any. A search that does not end in time is a flaw
    /// too. There is none if the keys have just the forms of `searched`, which it keeps up to date.
    pub async fn flaw(&self, due: &[Bson], searched: &mut Forms) -> Result<Option<ReferenceFlaw>, MongoError> {
        let search = async {
            let forms = self.first_forms(due).await?;
            if forms.own.is_empty() || forms == *searched {
                return Ok(None);
            }
            let flaw = self.first_flaw(forms.clone()).await?;
            *searched = if flaw.is_none() { forms } else { Forms::default() };
            Ok::<_, MongoError>(flaw)
        };
        match search.await {
            Err(error) if error.is_timeout() => Ok(Some(ReferenceFlaw::Slow(self.reference.clone().into()))),
            flaw => flaw,
        }
    }

    async fn first_forms(&self, due: &[Bson]) -> Result<Forms, MongoError> {
        let mut forms = Forms::default();
        self.sample_keys(&mut forms, None, doc! { "$type": &KEY_TYPES[..] }, 1).await?;
        if forms.own.contains("string") {
            // Beside a key of another type, not every text is comparable. Only a key that is about to go can be lost.
            let others: Vec<&str> = KEY_TYPES.into_iter().filter(|name| !["string", "object"].contains(name)).collect();
            let indexes = self.mongo.indexes(self.referenced).await?;
            let among = match due {
                _ if leading_with(&indexes, &self.reference.key).any(|index| index.partial_filter().is_none()) => None,
                [] => Some(doc! { "$limit": UNINDEXED_KEYS }),
                ids => Some(doc! { "$match": { "_id": { "$in": ids } } }),
            };
            self.sample_keys(&mut forms, among, doc! { "$type": others }, 1).await?;
        }
        Ok(forms)
    }

    async fn first_flaw(&self, mut forms: Forms) -> Result<Option<ReferenceFlaw>, MongoError> {
        if let Some(flaw) = self.passed_by().await? {
            return Ok(Some(flaw));
        }
        let mut stray = self.stray(&forms).await;
        if matches!(stray, Ok(Some(_))) {
            self.sample_every_form(&mut forms).await?;
            stray = self.stray(&forms).await;
        }
        if forms.own.contains("object") && stray.as_ref().is_err_and(MongoError::is_timeout) {
            return Ok(Some(ReferenceFlaw::SlowSubdocuments(self.reference.clone().into())));
        }
        match stray? {
            Some(found) => {
                let key_types = forms.own.iter().join(" or ");
                Ok(Some(ReferenceFlaw::Incomparable { reference: self.reference.clone().into(), found, key_types }))
            }
            None => self.excess(&forms).await,
        }
    }

    /// `among` is a stage that chooses the documents to read.
    async fn sample_keys(
        &self,
        forms: &mut Forms,
        among: Option<Document>,
        condition: Document,
        most: i32,
    ) -> Result<(), MongoError> {
        let (Namespace { database, collection }, key) = (self.referenced, &self.reference.key);
        let top = key.split('.').next().unwrap_or(key);
        let stages = [doc! { "$match": { key: condition } }, doc! { "$limit": most }, doc! { "$project": { top: 1 } }];
        let pipeline: Vec<Document> = among.into_iter().chain(stages).collect();
        let command = doc! { "aggregate": collection, "pipeline": pipeline, "cursor": {} };
        for document in self.mongo.collect_raw(database, command, self.limit).await? {
            // Such a document stays, but must not pass for proof that there are no keys.
            let keys = keys_of(&document, key).unwrap_or_else(|| vec![Bson::Array(Vec::new())]);
            keys.iter().for_each(|key| forms.add(key));
        }
        Ok(())
    }

    /// The keys can be mixed too. A form that is not found in time only leaves more of the references unexplained.
    async fn sample_every_form(&self, forms: &mut Forms) -> Result<(), MongoError> {
        let types = KEY_TYPES.map(|name| doc! { "$type": name });
        for condition in types.into_iter().chain(SPELT_TEXTS.map(|text| doc! { "$regex": text })) {
            match self.sample_keys(forms, None, condition, SAMPLED_KEYS).await {
                Err(error) if error.is_timeout() => break,
                sampled => sampled?,
            }
        }
        Ok(())
    }

    /// A description of some value in the field that cannot be compared with keys of these forms.
    async fn stray(&self, forms: &Forms) -> Result<Option<String>, MongoError> {
        let field = &self.reference.field;
        if let Some(found) = self.stray_at(forms, field, Document::new()).await? {
            return Ok(Some(found));
        }
        if field != "_id"
            && let Some(culprit) = self.find_nested_array(field).await?
        {
            return Ok(Some(format!("an array inside an array{culprit}")));
        }
        let mut shapes = self.shapes(forms).await?;
        let is_every_shape = shapes.len() <= MOST_SHAPES;
        shapes.retain(|shape| !forms.is_key(shape));
        if !is_every_shape || !shapes.iter().all(|shape| forms.is_wrapper(shape)) {
            return Ok(Some("a subdocument (type object) in which the key has no clear place".into()));
        }
        for name in ID_NAMES.iter().filter(|name| shapes.iter().flatten().any(|(own, _)| own == *name)) {
            if let Some(found) = self.stray_at(forms, &format!("{field}.{name}"), self.of_type("object")).await? {
                return Ok(Some(format!("a subdocument whose `{name}` is {found}")));
            }
        }
        Ok(None)
    }

    async fn stray_at(&self, forms: &Forms, path: &str, within: Document) -> Result<Option<String>, MongoError> {
        let strays: Vec<_> = forms.strays().into_iter().map(|(name, test)| (name, doc! { path: test })).collect();
        let any: Vec<&Document> = strays.iter().map(|(_, query)| query).collect();
        if self.find(all_of([within.clone(), doc! { "$or": any }])).await?.is_some() {
            for (name, query) in strays {
                if let Some(culprit) = self.find(all_of([within.clone(), query])).await? {
                    return Ok(Some(format!("{name}{culprit}")));
                }
            }
        }
        if forms.is_partly_text() { self.stray_text(forms, path, within).await } else { Ok(None) }
    }

    /// Text of an unknown form may stand for a key of another type, unless it is a key itself.
    async fn stray_text(&self, forms: &Forms, path: &str, within: Document) -> Result<Option<String>, MongoError> {
        let (Reference { collection, key, .. }, referenced) = (self.reference, self.referenced);
        let unknown = all_of([within.clone(), doc! { path: forms.unknown_text() }]);
        // No expression can name this field.
        if path.ends_with(".$oid") {
            return Ok(self.find(unknown).await?.map(|culprit| format!("text in an unknown form{culprit}")));
        }
        let mut pipeline = [vec![doc! { "$match": unknown }], values_as_rows(path)].concat();
        pipeline.extend([
            doc! { "$match": { "v": forms.unknown_text() } },
            doc! { "$group": { "_id": "$v" } },
            doc! { "$limit": MOST_READ + 1 },
        ]);
        let rows = self.mongo.aggregate(collection, &pipeline, self.limit).await?;
        if rows.len() as i64 > MOST_READ {
            let too_many = format!("over {MOST_READ} different texts (too many to check until all keys have one type)");
            return Ok(Some(too_many));
        }
        for rows in rows.chunks(TEXTS_PER_QUERY) {
            let texts: Vec<&Bson> = rows.iter().filter_map(|row| row.get("_id")).collect();
            let distinct = doc! { "distinct": &referenced.collection, "key": key, "query": { key: { "$in": &texts } } };
            let reply = self.mongo.command(&referenced.database, distinct, self.limit).await?;
            let keys: HashSet<&str> = reply.get_array("values")?.iter().filter_map(Bson::as_str).collect();
            if let Some(text) = texts.into_iter().find(|text| text.as_str().is_none_or(|text| !keys.contains(text))) {
                let culprit = self.find(all_of([within, doc! { path: { "$eq": text } }])).await?.unwrap_or_default();
                return Ok(Some(format!("text that is neither a key nor a known form of one{culprit}")));
            }
        }
        Ok(None)
    }

    async fn shapes(&self, forms: &Forms) -> Result<Vec<KeyShape>, MongoError> {
        let Reference { collection, field, .. } = self.reference;
        let shape = doc! { "input": { "$objectToArray": "$v" }, "in": ["$$this.k", { "$type": "$$this.v" }] };
        let mut pipeline = vec![doc! { "$match": self.of_type("object") }];
        // Beside other keys, any more are a flaw of their own.
        if !forms.own.contains("object") {
            pipeline.push(doc! { "$limit": MOST_READ });
        }
        pipeline.extend(values_as_rows(field));
        pipeline.extend([
            doc! { "$match": { "v": { "$type": "object" } } },
            doc! { "$group": { "_id": { "$map": shape } } },
            doc! { "$limit": MOST_SHAPES as i64 + 1 },
        ]);
        let member = |pair: &Bson| match &pair.as_array()?[..] {
            [Bson::String(name), Bson::String(kind)] => Some((name.clone(), family(kind).to_owned())),
            _ => None,
        };
        let rows = self.mongo.aggregate(collection, &pipeline, self.limit).await?;
        rows.iter().map(|row| Ok(row.get_array("_id")?.iter().filter_map(member).collect())).collect()
    }

    /// References that are comparable, but too many to read for each look-up.
    async fn excess(&self, forms: &Forms) -> Result<Option<ReferenceFlaw>, MongoError> {
        let reference = self.reference;
        // Where the keys are subdocuments, the index finds those.
        if !forms.own.contains("object") && self.is_too_many(self.of_type("object")).await? {
            return Ok(Some(ReferenceFlaw::TooManySubdocuments(reference.clone().into())));
        }
        if !forms.own.contains("string") {
            return Ok(None);
        }
        for collation in self.other_collations().await? {
            let mut indexes = self.indexes_on(&reference.field);
            if !indexes.any(|index| index.0.get_document("collation").ok() == Some(&collation))
                && self.is_too_many(self.of_type("string")).await?
            {
                let (source, field) = (shell::collection(&self.source.namespace), &reference.field);
                let options = doc! { "name": format!("{field}_collated"), "collation": collation };
                let options = Bson::from(options).into_relaxed_extjson();
                let command = format!("{source}.createIndex({{{}: 1}}, {options})", shell::quote(field));
                return Ok(Some(ReferenceFlaw::NoCollatedIndex { reference: reference.clone().into(), command }));
            }
        }
        Ok(None)
    }

    fn of_type(&self, name: &str) -> Document {
        doc! { &self.reference.field: { "$type": name } }
    }

    async fn is_too_many(&self, query: Document) -> Result<bool, MongoError> {
        let most = MOST_READ.unsigned_abs();
        Ok(self.mongo.count(&self.reference.collection, query, most + 1, self.limit).await? > most)
    }
}

/// Shared by the workers of a pass.
pub struct ReferenceRecheck {
    /// Each with the collection that it points to.
    references: Vec<(Namespace, Reference)>,
    limit: Duration,
    last: Mutex<LastSearch>,
}

struct LastSearch {
    /// A search holds for as long again as it took, so that a costly one does not run without a break.
    sound_until: Instant,
    /// For each reference, the keys that it holds for.
    forms: Vec<Forms>,
}

impl ReferenceRecheck {
    /// Each query has `limit`.
    pub fn new(references: Vec<(Namespace, Reference)>, limit: Duration) -> Self {
        Self { references, limit, last: Mutex::new(LastSearch { sound_until: Instant::now(), forms: Vec::new() }) }
    }

    /// `due` are the `_id`s of the documents of `from` that are about to go.
    pub async fn flaw(
        &self,
        mongo: &Mongo,
        from: &Namespace,
        due: impl Iterator<Item = Bson>,
    ) -> Result<Option<ReferenceFlaw>, MongoError> {
        if self.references.is_empty() {
            return Ok(None);
        }
        let (due, mut last) = (Vec::from_iter(due), self.last.lock().await);
        let started = Instant::now();
        let is_outdated = started >= last.sound_until;
        let are_links = self.references.iter().all(|(_, reference)| reference.is_link);
        if are_links && !is_outdated {
            return Ok(None);
        }
        if is_outdated {
            last.forms = vec![Forms::default(); self.references.len()];
        }
        for ((referenced, reference), searched) in self.references.iter().zip(&mut last.forms) {
            let due = if referenced == from { &due[..] } else { &[] };
            if let Some(flaw) = mongo.referrer(referenced, reference, self.limit).await?.flaw(due, searched).await? {
                return Ok(Some(flaw));
            }
        }
        if is_outdated {
            last.sound_until = Instant::now() + started.elapsed() * if are_links { LINK_PATIENCE } else { 1 };
        }
        Ok(None)
    }
}
