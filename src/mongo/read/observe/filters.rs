//! What a collection's documents look like, where a partial TTL index holds none of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bson::{Bson, Document, RawBsonRef, RawDocument, doc};

use crate::{
    model::{Namespace, branches, operators, type_name, values_at},
    mongo::connect::{Mongo, MongoError},
};

const SAMPLED_AT_EACH_END: i32 = 25;
const DEEPEST: usize = 4;
const MOST_PATHS: usize = 2000;

/// One field that a filter tests.
#[derive(Clone, Debug, PartialEq)]
pub struct TestedField {
    pub path: String,
    /// That of the value which it is compared with.
    pub wanted: Option<&'static str>,
    /// A document has that text, but for its case.
    pub has_other_case: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EmptyFilter {
    pub index: String,
    pub tested: Vec<TestedField>,
    /// The types that the sampled documents have at each path, with all numbers as one, and without null.
    pub types: BTreeMap<String, BTreeSet<&'static str>>,
}

fn kind(name: &'static str) -> &'static str {
    if ["int", "long", "double", "decimal"].contains(&name) { "number" } else { name }
}

/// Each field of a filter, with a value that it is compared with.
fn comparisons(filter: &Document) -> Vec<(&String, Option<&Bson>)> {
    filter
        .iter()
        .flat_map(|(path, test)| {
            if path.starts_with('$') {
                return branches(test).flat_map(comparisons).collect();
            }
            let compared = operators(test).map_or(Some(test), |tests| {
                let value = tests.iter().find(|(name, _)| !["$exists", "$type"].contains(&name.as_str()))?.1;
                value.as_array().map_or(Some(value), |values| values.first())
            });
            vec![(path, compared)]
        })
        .collect()
}

impl EmptyFilter {
    fn note(&mut self, path: String, value: RawBsonRef<'_>, depth: usize) {
        if self.types.len() >= MOST_PATHS && !self.types.contains_key(&path) {
            return;
        }
        match value {
            RawBsonRef::Array(items) if depth < DEEPEST => {
                self.types.entry(path.clone()).or_default();
                items.into_iter().flatten().take(3).for_each(|item| self.note(path.clone(), item, depth + 1));
            }
            RawBsonRef::Null => _ = self.types.entry(path).or_default(),
            _ => {
                for (name, inner) in value.as_document().filter(|_| depth < DEEPEST).into_iter().flatten().flatten() {
                    self.note(format!("{path}.{name}"), inner, depth + 1);
                }
                self.types.entry(path).or_default().insert(kind(type_name(value.element_type())));
            }
        }
    }

    fn of(index: &str, filter: &Document, sample: &[&RawDocument]) -> Self {
        let mut found = Self { index: index.to_owned(), ..Self::default() };
        for (name, value) in sample.iter().flat_map(|document| document.iter().flatten()) {
            found.note(name.to_string(), value, 1);
        }
        for (path, compared) in comparisons(filter) {
            let (text, mut texts) = (compared.and_then(Bson::as_str), BTreeSet::new());
            sample.iter().for_each(|document| _ = values_at(document, path, &mut |value| texts.extend(value.as_str())));
            let is_alike = |text: &str| !texts.contains(text) && texts.iter().any(|own| own.eq_ignore_ascii_case(text));
            let wanted =
                compared.filter(|value| **value != Bson::Null).map(|value| kind(type_name(value.element_type())));
            found.tested.push(TestedField { path: path.clone(), wanted, has_other_case: text.is_some_and(is_alike) });
        }
        found
    }
}

impl Mongo {
    /// `None` if the index holds a document.
    pub async fn empty_filter(
        &self,
        namespace: &Namespace,
        index: &str,
        filter: &Document,
        limit: Duration,
    ) -> Result<Option<EmptyFilter>, MongoError> {
        if !self
            .find(namespace, doc! { "hint": index, "projection": { "_id": 1 }, "limit": 1 }, limit)
            .await?
            .is_empty()
        {
            return Ok(None);
        }
        let mut sample = Vec::new();
        for direction in [1, -1] {
            sample.extend(
                self.find(namespace, doc! { "hint": { "$natural": direction }, "limit": SAMPLED_AT_EACH_END }, limit)
                    .await?,
            );
        }
        Ok(Some(EmptyFilter::of(index, filter, &sample.iter().map(AsRef::as_ref).collect::<Vec<_>>())))
    }
}
