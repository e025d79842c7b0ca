//! Why a query matches nothing, judged from a few documents. It names fields and types, never values.

use std::collections::BTreeSet;

use bson::{Bson, Document, RawBsonRef, RawDocument, RawDocumentBuf, doc, spec::ElementType};

use crate::{mongo::observe::type_name, policy::values_at};

const DEEPEST_PATH: usize = 4;
const MOST_FOREIGN: usize = 3;

/// Each field that `query` compares, with the values that it is compared with.
pub fn comparisons(query: &Document) -> Vec<(&str, Vec<&Bson>)> {
    let mut found = Vec::new();
    for (key, condition) in query {
        match condition {
            Bson::Array(branches) if key.starts_with('$') => {
                found.extend(branches.iter().filter_map(Bson::as_document).flat_map(comparisons));
            }
            Bson::Document(operators) if operators.keys().any(|name| name.starts_with('$')) => {
                let operands = operators.iter().filter(|(name, _)| *name != "$exists").map(|(_, operand)| operand);
                let values = operands
                    .flat_map(|operand| operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice));
                found.push((key.as_str(), values.collect()));
            }
            value => found.push((key.as_str(), vec![value])),
        }
    }
    found
}

/// The name that is so close to `written` that it was probably meant.
pub fn nearest<'a>(written: &str, names: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    let distance = |name: &String| strsim::osa_distance(&name.to_lowercase(), &written.to_lowercase());
    names.into_iter().filter(|name| distance(name) <= (written.len() / 3).clamp(1, 3)).min_by_key(|name| distance(name))
}

/// `samples` must include documents with each compared field, if there are any.
pub fn likely_cause(query: &Document, samples: &[RawDocumentBuf]) -> String {
    if samples.is_empty() {
        return "there are no documents".into();
    }
    let mut causes = comparisons(query).into_iter().filter_map(|(path, values)| mismatch(path, &values, samples));
    causes.next().unwrap_or_else(|| "no document has these values; check their spelling and case".into())
}

/// The comparisons whose value has a type that no sample has there, each as a query and in words. A value that is
/// also given in another type, as in `[42, "42"]`, is meant so.
pub fn foreign_values(query: &Document, samples: &[RawDocumentBuf]) -> Vec<(Document, String)> {
    let (all, mut foreign) = (comparisons(query), Vec::new());
    let text = |value: &Bson| match value {
        Bson::String(text) => text.clone(),
        Bson::ObjectId(id) => id.to_hex(),
        other => other.to_string(),
    };
    for (path, values) in all.iter().filter(|(path, _)| !stored_types(path, samples).is_empty()) {
        let siblings = || all.iter().filter(|(other, _)| other == path).flat_map(|(_, values)| values);
        for value in values {
            let cause = mismatch(path, &[value], samples);
            let is_alone = || siblings().all(|other| other == value || text(other) != text(value));
            if let Some(cause) = cause.filter(|_| foreign.len() < MOST_FOREIGN && is_alone()) {
                foreign.push((doc! { *path: { "$eq": *value } }, cause));
            }
        }
    }
    foreign
}

fn stored_types(path: &str, samples: &[RawDocumentBuf]) -> BTreeSet<&'static str> {
    let mut stored = BTreeSet::new();
    for sample in samples {
        values_at(sample, path, &mut |value| stored.extend([family(value.element_type())]));
    }
    stored
}

fn mismatch(path: &str, values: &[&Bson], samples: &[RawDocumentBuf]) -> Option<String> {
    let mut stored = stored_types(path, samples);
    if stored.is_empty() {
        let mut paths = BTreeSet::new();
        samples.iter().for_each(|sample| collect_paths(sample, &[], &mut paths));
        let hint = nearest(path, &paths).map(|near| format!("; did you mean {near:?}?")).unwrap_or_default();
        return Some(format!("no document was found with the field {path:?}{hint}"));
    }
    stored.remove("null");
    let given = values.iter().map(|value| family(value.element_type())).find(|given| !stored.contains(given))?;
    let held = stored.first().filter(|_| !["array", "null"].contains(&given))?;
    let example = match *held {
        "number" => "; write it without quotes",
        "string" => "; write it in double quotes",
        "objectId" => r#"; write {"$oid": "..."}"#,
        "date" => r#"; write {"$date": "2026-01-31T00:00:00Z"}"#,
        "binData" => r#"; write {"$uuid": "..."} for a UUID"#,
        _ => "",
    };
    Some(format!("{path:?} has the type {held} in the documents, but {given} in --where{example}"))
}

/// Numbers of all types can be equal.
fn family(kind: ElementType) -> &'static str {
    match kind {
        ElementType::Int32 | ElementType::Int64 | ElementType::Double | ElementType::Decimal128 => "number",
        other => type_name(other),
    }
}

fn collect_paths(document: &RawDocument, above: &[&str], paths: &mut BTreeSet<String>) {
    for (key, value) in document.iter().map_while(Result::ok) {
        let path = [above, &[key.as_str()]].concat();
        paths.insert(path.join("."));
        let first = value.as_array().and_then(|items| items.get(0).ok().flatten());
        if let (RawBsonRef::Document(inner), true) = (first.unwrap_or(value), path.len() < DEEPEST_PATH) {
            collect_paths(inner, &path, paths);
        }
    }
}

#[cfg(test)]
mod tests {
    use bson::{oid::ObjectId, rawdoc};

    use super::*;

    #[test]
    fn the_cause_is_a_wrong_name_a_wrong_type_or_else_the_value() {
        let samples = [rawdoc! { "_id": ObjectId::new(), "customerId": 42, "lines": [{ "sku": "a" }] }];
        for (query, expected) in [
            (doc! { "customerID": 42 }, r#"did you mean "customerId""#),
            (doc! { "$or": [{ "lines.skus": "a" }] }, r#"did you mean "lines.sku""#),
            (doc! { "customerId": "42" }, "without quotes"),
            (doc! { "_id": { "$in": ["65f000000000000000000000"] } }, "$oid"),
            (doc! { "customerId": 43.0 }, "these values"),
        ] {
            let cause = likely_cause(&query, &samples);
            assert!(cause.contains(expected), "{query}: {cause}");
        }
    }
}
