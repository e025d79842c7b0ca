//! What the fields of a query hold in the documents that it is shown.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use bson::{
    Bson, DateTime, Document, RawBsonRef, RawDocument, RawDocumentBuf, Utf8Lossy,
    spec::{BinarySubtype, ElementType},
};

use super::nearest::nearest;
use crate::{
    model::{Moment, operators, type_name, values_compared},
    retention::base::{LEGACY_UUID, Mistake},
};

const DEEPEST_PATH: usize = 4;
const MOST_PATHS: usize = 2_000;
/// Paths are costly to collect, so they come from so many documents, and then from one in so many.
const PATH_SAMPLING: u64 = 101;
/// A value of any type can be, or be compared with, one of these.
const NEUTRAL_TYPES: [&str; 5] = ["array", "null", "undefined", "minKey", "maxKey"];

type Types = BTreeSet<&'static str>;

#[derive(Default)]
pub struct FieldCensus {
    fields: BTreeMap<String, Field>,
    swapped: Vec<String>,
    /// Whether the query can match something in spite of a mistake.
    pub has_alternatives: bool,
    /// Of the documents, for a guess at a misspelt one.
    paths: BTreeSet<String>,
    documents: u64,
}

#[derive(Default)]
struct Field {
    /// The types in which each value is given. One that is given in several, as in `[42, "42"]`, needs only one.
    given: BTreeSet<Types>,
    /// The query also matches documents without the field.
    may_be_absent: bool,
    is_required: bool,
    /// How its texts would read if they had been stored as Latin-1.
    garbled: BTreeSet<String>,
    /// It must equal a double such as 19.9, which no decimal does.
    seeks_inexact: bool,
    seeks_decimal: bool,
    stored: Types,
    /// The types behind "number" in `stored`.
    numbers: Types,
    is_present: bool,
    is_stored_garbled: bool,
}

impl FieldCensus {
    pub fn new(query: &Document) -> Self {
        let mut census = Self::default();
        let mut spellings = BTreeMap::<(&str, String), Types>::new();
        let tests = tests(query, &mut census.swapped);
        census.swapped.extend(swapped(&tests));
        for ValueTest { path, operator, operand, is_required } in tests {
            let field = census.fields.entry(path.to_owned()).or_default();
            field.is_required |= is_required;
            census.has_alternatives |= !is_required || operator == "$in";
            if operator == "$exists" {
                field.may_be_absent |= matches!(operand, Bson::Boolean(false) | Bson::Int32(0));
                continue;
            }
            let listed = operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice);
            for value in listed {
                field.may_be_absent |= *value == Bson::Null;
                field.seeks_inexact |= matches!(operator, "$eq" | "$in") && value.as_f64().is_some_and(is_inexact);
                field.seeks_decimal |= value.element_type() == ElementType::Decimal128;
                field.garbled.extend(value.as_str().and_then(garbled));
                let subtype = if let Bson::Binary(binary) = value { Some(binary.subtype) } else { None };
                let given = family(value.element_type(), subtype);
                if !NEUTRAL_TYPES.contains(&given) {
                    spellings.entry((path, spelling(value))).or_default().insert(given);
                }
            }
        }
        for ((path, _), types) in spellings {
            census.fields.entry(path.to_owned()).or_default().given.insert(types);
        }
        census
    }

    pub fn add(&mut self, document: &RawDocument) {
        self.documents += 1;
        for (path, field) in self.fields.iter_mut().filter(|(_, field)| field.is_in_doubt()) {
            if !field.add(document, path)
                && let Ok(Utf8Lossy(readable)) = Utf8Lossy::<Document>::try_from(document)
                && let Ok(readable) = RawDocumentBuf::try_from(&readable)
            {
                field.add_garbled(&readable, path);
            }
        }
        let is_sampled = self.documents <= PATH_SAMPLING || self.documents.is_multiple_of(PATH_SAMPLING);
        if is_sampled && self.fields.values().any(|field| !field.is_present) {
            collect_paths(document, "", 1, &mut self.paths);
        }
    }

    /// Whether it sees a mistake that more documents could disprove.
    pub fn is_in_doubt(&self) -> bool {
        let is_disprovable = |mistake: &Mistake| mistake.counterexample().is_some();
        self.swapped.is_empty() && (!self.has_documents() || self.mistakes().iter().any(is_disprovable))
    }

    /// Whether any one document could hold a text of the query in another encoding.
    pub fn seeks_garbled(&self) -> bool {
        self.fields.values().any(Field::seeks_garbled)
    }

    /// Names each field, and each type that it is compared with, in a form that other queries share.
    pub fn shapes(&self) -> Vec<String> {
        let of_field = |(path, field): (&String, &Field)| {
            // Of a value that is given in several types, any one may never have been stored.
            let certain = field.given.iter().filter(|types| types.len() == 1).flatten();
            let double = field.needs_double().then_some(&"double");
            certain.chain(double).chain(&[""]).map(|given| shape(path, given)).collect::<Vec<_>>()
        };
        self.fields.iter().flat_map(of_field).collect()
    }

    /// Counts in documents that are gone, and of which only the [`Self::shapes`] of the query that took them are known.
    pub fn add_shapes(&mut self, was_there: impl Fn(&str) -> bool) {
        for (path, field) in &mut self.fields {
            field.is_present |= was_there(&shape(path, ""));
            field.numbers.extend(was_there(&shape(path, "double")).then_some("double"));
            field.stored.extend(field.given.iter().flatten().filter(|given| was_there(&shape(path, given))));
        }
    }

    pub fn has_documents(&self) -> bool {
        self.documents > 0
    }

    /// Certain only if it was shown every document.
    pub fn mistakes(&self) -> Vec<Mistake> {
        let mut mistakes: Vec<Mistake> =
            self.swapped.iter().map(|path| Mistake::Swapped { path: path.clone() }).collect();
        for (path, field) in self.fields.iter().filter(|_| self.has_documents()) {
            if !field.is_present {
                let near = nearest(path, &self.paths);
                // One `$or` over all the places where a person can be named may serve many collections.
                let is_needed = field.is_required || self.fields.values().all(|other| !other.is_present);
                if near.is_some() || is_needed && !field.may_be_absent {
                    mistakes.push(Mistake::Field { path: path.clone(), near });
                }
            } else if field.is_stored_garbled {
                mistakes.push(Mistake::Encoding { path: path.clone() });
            } else if !field.stored.is_empty() {
                let has_decimals = field.numbers.contains("decimal");
                let stored: Vec<_> = match has_decimals {
                    true => field.stored.union(&field.numbers).copied().filter(|kind| *kind != "number").collect(),
                    false => field.stored.iter().copied().collect(),
                };
                let double = (has_decimals && field.lacks_double()).then_some("double");
                let mistyped = |given| Mistake::Type { path: path.clone(), stored: stored.clone(), given };
                mistakes.extend(field.foreign().chain(double).map(mistyped));
            }
        }
        mistakes
    }
}

impl Field {
    fn foreign(&self) -> impl Iterator<Item = &'static str> {
        self.given.iter().filter(|types| types.is_disjoint(&self.stored)).filter_map(|types| types.first().copied())
    }

    fn is_in_doubt(&self) -> bool {
        !self.is_present || self.foreign().next().is_some() || self.seeks_garbled() || self.lacks_double()
    }

    fn needs_double(&self) -> bool {
        self.seeks_inexact && !self.seeks_decimal
    }

    fn lacks_double(&self) -> bool {
        self.needs_double() && !self.numbers.contains("double")
    }

    fn seeks_garbled(&self) -> bool {
        !self.garbled.is_empty() && !self.is_stored_garbled
    }

    /// False if a value could not be decoded.
    fn add(&mut self, document: &RawDocument, path: &str) -> bool {
        let values = values(document, path);
        let decoded = || values.iter().filter(|(kind, ..)| *kind != "undefined");
        self.is_present |= decoded().next().is_some();
        self.stored.extend(decoded().map(|(kind, ..)| kind).filter(|kind| !NEUTRAL_TYPES.contains(kind)));
        self.numbers.extend(decoded().filter(|(kind, ..)| *kind == "number").map(|(_, exact, _)| type_name(*exact)));
        decoded().count() == values.len()
    }

    fn add_garbled(&mut self, readable: &RawDocument, path: &str) {
        self.add(readable, path);
        let mut texts = values(readable, path).into_iter().filter_map(|(.., text)| text);
        self.is_stored_garbled |= texts.any(|text| self.garbled.contains(&text));
    }
}

/// The family and type of each value that a query on `path` sees, and its text if that has a byte replaced.
fn values(document: &RawDocument, path: &str) -> Vec<(&'static str, ElementType, Option<String>)> {
    let found = RefCell::new(Vec::new());
    values_compared(document, path, &|value| {
        let kind = family(value.element_type(), value.as_binary().map(|binary| binary.subtype));
        let text = value.as_str().filter(|text| text.contains(char::REPLACEMENT_CHARACTER));
        found.borrow_mut().push((kind, value.element_type(), text.map(str::to_owned)));
    });
    found.into_inner()
}

/// Whether it only comes near the digits that were typed, as 19.9 does and 19.5 does not.
fn is_inexact(number: f64) -> bool {
    number.is_finite() && (number * f64::from(1 << 20)).fract() != 0.0
}

fn garbled(text: &str) -> Option<String> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Some(text.to_owned());
    }
    let latin1: Vec<u8> = text.chars().map(|c| u8::try_from(c).ok()).collect::<Option<_>>()?;
    (!text.is_ascii()).then(|| String::from_utf8_lossy(&latin1).into_owned())
}

fn shape(path: &str, given: &str) -> String {
    format!("{given}:{path}")
}

/// Values of one family can be equal.
fn family(kind: ElementType, subtype: Option<BinarySubtype>) -> &'static str {
    match kind {
        ElementType::Int32 | ElementType::Int64 | ElementType::Double | ElementType::Decimal128 => "number",
        ElementType::Symbol => "string",
        _ if subtype == Some(BinarySubtype::UuidOld) => LEGACY_UUID,
        other => type_name(other),
    }
}

/// The same for a value and for its text.
fn spelling(value: &Bson) -> String {
    match value {
        Bson::String(text)
            if text.contains('-')
                && let Ok(at) = text.parse::<Moment>() =>
        {
            at.to_string()
        }
        Bson::String(text) => text.clone(),
        Bson::ObjectId(id) => id.to_hex(),
        Bson::DateTime(date) => Moment::from(*date).to_string(),
        Bson::Binary(binary) => match <[u8; 16]>::try_from(&binary.bytes[..]) {
            Ok(bytes) => bson::Uuid::from_bytes(bytes).to_string(),
            Err(_) => hex::encode(&binary.bytes),
        },
        other => other.to_string(),
    }
}

struct ValueTest<'a> {
    path: &'a str,
    operator: &'a str,
    operand: &'a Bson,
    /// It is in no branch of an `$or`.
    is_required: bool,
}

/// Also notes the paths whose range is swapped inside one branch of an `$or`.
fn tests<'a>(query: &'a Document, swapped_paths: &mut Vec<String>) -> Vec<ValueTest<'a>> {
    let mut found = Vec::new();
    for (path, condition) in query {
        match condition {
            Bson::Array(branches) if path.starts_with('$') => {
                for branch in branches.iter().filter_map(Bson::as_document) {
                    let mut inner = tests(branch, swapped_paths);
                    if path != "$and" {
                        swapped_paths.extend(swapped(&inner));
                        inner.iter_mut().for_each(|test| test.is_required = false);
                    }
                    found.extend(inner);
                }
            }
            _ if let Some(operators) = operators(condition) => {
                for (operator, operand) in operators {
                    found.push(ValueTest { path, operator, operand, is_required: true });
                }
            }
            operand => found.push(ValueTest { path, operator: "$eq", operand, is_required: true }),
        }
    }
    found
}

fn swapped(tests: &[ValueTest<'_>]) -> Option<String> {
    let bounds = |side: &'static str| {
        let required = tests.iter().filter(move |test| test.is_required && test.operator.starts_with(side));
        required.filter_map(|test| Some::<(&str, &DateTime)>((test.path, test.operand.as_datetime()?)))
    };
    let ends: BTreeMap<_, _> = bounds("$lt").collect();
    bounds("$gt").find(|(path, start)| ends.get(path).is_some_and(|end| start > end)).map(|(path, _)| path.to_owned())
}

fn collect_paths(document: &RawDocument, above: &str, depth: usize, paths: &mut BTreeSet<String>) {
    for element in document.iter_elements().map_while(Result::ok) {
        if paths.len() == MOST_PATHS {
            return;
        }
        let path = format!("{above}{}", element.key().as_str());
        let value = element.value().unwrap_or(RawBsonRef::Null);
        let first = value.as_array().and_then(|items| items.get(0).ok().flatten());
        if let (RawBsonRef::Document(inner), true) = (first.unwrap_or(value), depth < DEEPEST_PATH) {
            collect_paths(inner, &format!("{path}."), depth + 1, paths);
        }
        paths.insert(path);
    }
}

#[cfg(test)]
mod tests {
    use bson::{doc, oid::ObjectId, rawdoc};

    use super::*;

    #[test]
    fn only_a_wrong_name_type_or_range_is_a_mistake() {
        let (early, late) = (DateTime::from_millis(1), DateTime::from_millis(2));
        let document =
            rawdoc! { "_id": ObjectId::new(), "customerId": 42, "lines": [{ "sku": "a" }], "at": early, "note": null };
        for (query, expected) in [
            (doc! { "customer_id ": 42 }, r#"did you mean "customerId""#),
            (doc! { "$or": [{ "lines.skus": "a" }] }, r#"did you mean "lines.sku""#),
            (doc! { "sku": "a" }, r#"did you mean "lines.sku""#),
            (doc! { "customerID": null }, r#"did you mean "customerId""#),
            (doc! { "other": 1 }, "check its name"),
            (doc! { "customerId": { "$in": [41, "42"] } }, "without quotes"),
            (doc! { "_id": { "$in": ["65f000000000000000000000"] } }, "$oid"),
            (doc! { "$or": [{ "$and": [{ "at": { "$gte": late } }, { "at": { "$lt": early } }] }] }, "swap"),
            (doc! { "$or": [{ "at": { "$gte": late } }, { "at": { "$lt": early } }] }, ""),
            (doc! { "at": { "$in": [late, "1970-01-01T00:00:00.002Z"] } }, ""),
            (doc! { "customerId": { "$in": [43.0, "43", null] }, "lines.0.sku": "b", "note": 1 }, ""),
            (doc! { "$or": [{ "customerId": 1 }, { "phone": "1" }] }, ""),
            (doc! { "removedOn": { "$exists": false } }, ""),
        ] {
            let mut census = FieldCensus::new(&query);
            census.add(&document);
            let cause: String = census.mistakes().iter().map(ToString::to_string).collect();
            assert!(cause.contains(expected) && cause.is_empty() == expected.is_empty(), "{query}: {cause}");
        }
    }
}
