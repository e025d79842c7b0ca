//! Searches a referring field for anything that a look-up for the keys would miss.

use std::time::Duration;

use bson::{Binary, Bson, Document, doc, spec::BinarySubtype};

use super::{
    ReferenceFlaw, Referrer,
    forms::{Forms, KEY_TYPES, Shape, family},
};
use crate::{
    mongo::{
        Mongo, MongoError,
        catalog::{Direction, Index},
        client::number,
        code,
        references::{keys_of, spelling::ID_NAMES, values_as_rows},
    },
    policy::{Namespace, Reference, all_of, shell},
};

/// References that each look-up may have to read, because no index leads to the right ones.
pub(super) const MOST_READ: i64 = 20_000;
const MOST_SHAPES: usize = 1000;
const SAMPLED_KEYS: i32 = 100;
/// Text keys that may have a spelling of another type.
const SPELT_TEXTS: [&str; 3] = ["^-?[0-9]+$", "^[0-9a-fA-F]{24}$", "^[0-9a-fA-F-]{32,}$"];

pub(super) struct Survey<'a> {
    pub mongo: &'a Mongo,
    pub subject: &'a Namespace,
    pub reference: &'a Reference,
    pub referrer: Referrer,
    pub limit: Duration,
}

impl Survey<'_> {
    pub async fn flaw(&self) -> Result<Option<ReferenceFlaw>, MongoError> {
        let mut forms = Forms::default();
        self.sample_keys(&mut forms, doc! { "$type": &KEY_TYPES[..] }, 1).await?;
        if forms.own.is_empty() {
            return Ok(None);
        }
        if let Some(parent) = self.passed_by().await? {
            return Ok(Some(ReferenceFlaw::PassedBy {
                reference: self.reference.clone().into(),
                parent: parent.to_owned(),
            }));
        }
        let mut stray = self.stray(&forms).await?;
        if stray.is_some() {
            self.sample_every_form(&mut forms).await?;
            stray = self.stray(&forms).await?;
        }
        match stray {
            Some(found) => {
                let key_types = forms.own.iter().copied().collect::<Vec<_>>().join(" or ");
                Ok(Some(ReferenceFlaw::Incomparable { reference: self.reference.clone().into(), found, key_types }))
            }
            None => self.excess(&forms).await,
        }
    }

    async fn sample_keys(&self, forms: &mut Forms, condition: Document, most: i32) -> Result<(), MongoError> {
        let (Namespace { database, collection }, key) = (self.subject, &self.reference.key);
        let top = key.split('.').next().unwrap_or(key);
        let find = doc! { "find": collection, "filter": { key: condition }, "projection": { top: 1 }, "limit": most };
        for document in self.mongo.collect_raw(database, find, self.limit).await? {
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
            match self.sample_keys(forms, condition, SAMPLED_KEYS).await {
                Err(error) if error.code() == Some(code::MAX_TIME_EXPIRED) => break,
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
        let arrays = [Bson::Array(Vec::new()), Binary { subtype: BinarySubtype::Generic, bytes: Vec::new() }.into()];
        if field != "_id" && self.has_match_between(arrays, nested_array(field)).await? {
            return Ok(Some("an array inside an array".into()));
        }
        let mut shapes = self.shapes().await?;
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
        if !self.has_match(all_of([within.clone(), doc! { "$or": any }])).await? {
            return Ok(None);
        }
        for (name, query) in strays {
            if self.has_match(all_of([within.clone(), query])).await? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    async fn shapes(&self) -> Result<Vec<Shape>, MongoError> {
        let Reference { collection, field, .. } = self.reference;
        let shape = doc! { "input": { "$objectToArray": "$v" }, "in": ["$$this.k", { "$type": "$$this.v" }] };
        let mut pipeline = vec![doc! { "$match": self.of_type("object") }, doc! { "$limit": MOST_READ }];
        pipeline.extend(values_as_rows(field));
        pipeline.extend([
            doc! { "$match": { "v": { "$type": "object" } } },
            doc! { "$group": { "_id": { "$map": shape } } },
            doc! { "$limit": MOST_SHAPES as i64 + 1 },
        ]);
        let command = doc! { "aggregate": &collection.collection, "pipeline": pipeline, "cursor": {} };
        let member = |pair: &Bson| match &pair.as_array()?[..] {
            [Bson::String(name), Bson::String(kind)] => Some((name.clone(), family(kind).to_owned())),
            _ => None,
        };
        let rows = self.mongo.collect(&collection.database, command, self.limit).await?;
        rows.iter().map(|row| Ok(row.get_array("_id")?.iter().filter_map(member).collect())).collect()
    }

    /// The start of a dotted path, if some document has something there that the rest of the path does not enter, as
    /// a bare key among DBRefs.
    async fn passed_by(&self) -> Result<Option<&str>, MongoError> {
        let field = &self.reference.field;
        let Some((parent, last)) = field.rsplit_once('.') else { return Ok(None) };
        // It means reading every document that lacks the field. That is worth any cost only where `parent` is itself
        // the reference.
        let lacking = if self.index().is_some() {
            doc! { field: null }
        } else {
            Document::new()
        };
        if !ID_NAMES.contains(&last) && self.is_too_many(lacking).await? {
            return Ok(None);
        }
        let mut others = vec![doc! { parent: { "$type": ["number", "string", "objectId", "binData"] } }];
        others.extend(field.match_indices('.').map(|(end, _)| nested_array(&field[..end])));
        // Beside any other name, an `_id` is likely the subdocument's own.
        let rivals = ID_NAMES.iter().filter(|name| **name != last && (last == "$id" || name.starts_with('$')));
        others.extend(rivals.map(|name| doc! { format!("{parent}.{name}"): { "$exists": true } }));
        let nulls = [Bson::MinKey, f64::NAN.into()];
        Ok(self.has_match_between(nulls, doc! { "$or": others }).await?.then_some(parent))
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
        for collation in self.mongo.other_collations(self.subject, reference, &self.referrer).await? {
            let mut indexes = self.referrer.indexes_on(&reference.field);
            if !indexes.any(|index| index.0.get_document("collation").ok() == Some(&collation))
                && self.is_too_many(self.of_type("string")).await?
            {
                let (source, field) = (shell::collection(&self.referrer.source.namespace), &reference.field);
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
        let Namespace { database, collection } = &self.reference.collection;
        let count = doc! { "count": collection, "query": query, "limit": MOST_READ + 1 };
        Ok(number(&self.mongo.command(database, count, self.limit).await?, "n").is_none_or(|found| found > MOST_READ))
    }

    async fn has_match(&self, query: Document) -> Result<bool, MongoError> {
        self.mongo.has_match_within(&self.reference.collection, query, self.limit).await
    }

    /// One with an entry for every document.
    fn index(&self) -> Option<&Index> {
        self.index_of_values().filter(|index| !index.flag("sparse"))
    }

    /// One with an entry for every value in the field.
    fn index_of_values(&self) -> Option<&Index> {
        let whole = self.referrer.indexes_on(&self.reference.field).filter(|index| index.partial_filter().is_none());
        whole.filter(|_| self.referrer.shows_stored_values()).min_by_key(|index| index.flag("sparse"))
    }

    /// For a query whose matches have an index entry between the two values, where the planner finds no bounds.
    async fn has_match_between(&self, [low, high]: [Bson; 2], query: Document) -> Result<bool, MongoError> {
        let index = if low == Bson::MinKey { self.index() } else { self.index_of_values() };
        if let Some(index) = index {
            let bound = |value: Bson| {
                let values = [value].into_iter().chain(std::iter::repeat(Bson::MinKey));
                index.key().into_iter().map(|(name, _)| name).zip(values).collect::<Document>()
            };
            let is_descending = index.leading_field().is_some_and(|(_, way)| way == Direction::Descending);
            let (min, max) = if is_descending { (high, low) } else { (low, high) };
            let Namespace { database, collection } = &self.referrer.source.namespace;
            let find = doc! {
                "find": collection,
                "filter": &query,
                "hint": index.name(),
                "min": bound(min),
                "max": bound(max),
                "collation": index.0.get_document("collation").cloned().unwrap_or(doc! { "locale": "simple" }),
                "projection": { "_id": 1 },
                "limit": 1,
            };
            let is_found = !self.mongo.collect_raw(database, find, self.limit).await?.is_empty();
            // A view may leave out what its source holds.
            if !is_found || self.referrer.stages.is_empty() {
                return Ok(is_found);
            }
        }
        self.has_match(query).await
    }
}

fn nested_array(path: &str) -> Document {
    doc! { path: { "$elemMatch": { "$type": "array" } } }
}
