//! Tells apart values that the server compares as equal: `1`, `1.0` and the long and decimal `1`, the decimals `1.0`
//! and `1.00`, `0.0` and `-0.0`, and a string and a symbol.
//!
//! The server looks at a document's types under its lock, and compares the hash of what it finds with the one worked
//! out here. A hash, since a document of 16 MiB leaves no room in the command for more. Most documents
//! need less than that: see `uniform`.

mod outline;
mod uniform;

use bson::{Document, RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, doc, rawdoc, spec::ElementType};

use self::outline::{
    Outline, TypeDoubt, as_container, is_container_on_server, mark, mark_on_server, outline, outline_on_server,
    require_distinct_names,
};
use super::{reread::id_of, worker::raw};
use crate::{model::Namespace, mongo::connect::MongoError};

const ROOT: &str = "$$ROOT";
/// Of the probes in one command, where each costs the server some planning.
const MOST_COST: usize = 400;
/// An outline is a much larger expression than a type.
const COST_PER_LEVEL: usize = 10;
const LONGEST_PATH_BYTES: usize = 200;

/// What the server looks at. Going straight to the values costs it far less than the outline of a whole document.
#[derive(PartialEq)]
enum TypeProbe {
    Type(String),
    /// For a decimal or a zero, whose type does not say all.
    Mark(String),
    /// For what no path leads into: an array, or a document with odd names.
    Outline {
        path: String,
        depth: usize,
    },
}

impl TypeProbe {
    fn cost(&self) -> usize {
        match self {
            Self::Type(_) => 1,
            Self::Mark(_) => COST_PER_LEVEL / 2,
            Self::Outline { depth, .. } => COST_PER_LEVEL * (depth + 1),
        }
    }

    fn on_server(&self) -> Document {
        match self {
            Self::Type(path) => doc! { "$type": path },
            Self::Mark(path) => mark_on_server(path),
            // An edit may have put anything there.
            Self::Outline { path, depth } => {
                doc! { "$cond": [is_container_on_server(path), outline_on_server(path, 0, *depth), null] }
            }
        }
    }
}

/// The probes that a unit's documents need. Those with their numbers and text in the same places share a plan.
#[derive(Default)]
struct Plans {
    plans: Vec<Vec<TypeProbe>>,
    cost: usize,
    /// Of the documents that have no plan, and are outlined whole.
    depth: usize,
}

impl Plans {
    /// The position of the document's plan, and the hash of what the server should find.
    fn add(&mut self, document: &RawDocument) -> Result<(Option<usize>, i64), TypeDoubt> {
        require_distinct_names(document)?;
        let (mut plan, mut found) = (Vec::new(), Vec::new());
        probe_fields(document, ROOT, &mut plan, &mut found)?;
        let mut position = self.plans.iter().position(|known| *known == plan);
        let cost = self.cost + plan.iter().map(TypeProbe::cost).sum::<usize>();
        if position.is_none() && cost <= MOST_COST {
            (position, self.cost) = (Some(self.plans.len()), cost);
            self.plans.push(plan);
        }
        let found = if position.is_some() { Outline::List(found) } else { outline(document, 0, &mut self.depth)? };
        Ok((position, found.hash()))
    }

    /// Follows the plan at `$$plan`.
    fn on_server(&self) -> Document {
        let whole = outline_on_server(ROOT, 0, self.depth);
        let branch = |(position, plan): (i32, &Vec<TypeProbe>)| {
            doc! { "case": { "$eq": ["$$plan", position] }, "then": plan.iter().map(TypeProbe::on_server).collect::<Vec<_>>() }
        };
        let branches: Vec<Document> = (0..).zip(&self.plans).map(branch).collect();
        if branches.is_empty() {
            whole
        } else {
            doc! { "$switch": { "branches": branches, "default": whole } }
        }
    }
}

/// Of the documents that equal one of `documents`, matches those that also have its types.
pub(super) fn unchanged(namespace: &Namespace, documents: &[RawDocumentBuf]) -> Result<RawDocumentBuf, MongoError> {
    if let Some(schema) = uniform::no_other_types(documents) {
        return raw(&schema);
    }
    let (mut plans, mut doubt) = (Plans::default(), None);
    let (mut positions, mut hashes) = (RawArrayBuf::new(), RawArrayBuf::new());
    for document in documents {
        let added = plans.add(document).map_err(|cause| doubt = Some(cause)).ok();
        positions.push(added.and_then(|(position, _)| position).map_or(-1, |position| position as i32));
        hashes.push(added.map_or(RawBsonRef::Null, |(_, hash)| RawBsonRef::Int64(hash)));
    }
    if let Some(cause) = doubt {
        tracing::warn!(
            %namespace,
            %cause,
            "a document cannot be deleted safely without a transaction, and is kept; rewrite it, or use a replica set"
        );
    }
    let ids: RawArrayBuf = documents.iter().map(|document| id_of(document)).collect();
    let found = rawdoc! { "$let": {
        "vars": { "plan": { "$arrayElemAt": [positions, "$$index"] } },
        "in": { "$toHashedIndexKey": raw(&plans.on_server())? },
    } };
    Ok(rawdoc! { "$expr": { "$let": {
        "vars": { "index": { "$indexOfArray": [{ "$literal": ids }, "$_id"] } },
        "in": { "$eq": [found, { "$arrayElemAt": [hashes, "$$index"] }] },
    } } })
}

/// Adds a probe for each number and text in `document`, which is at `path`, and what that probe should find.
fn probe_fields(
    document: &RawDocument,
    path: &str,
    plan: &mut Vec<TypeProbe>,
    found: &mut Vec<Outline>,
) -> Result<(), TypeDoubt> {
    let fits_a_path = |name: &str| {
        !name.is_empty()
            && !name.starts_with('$')
            && !name.contains('.')
            && path.len() + name.len() < LONGEST_PATH_BYTES
    };
    if !document.iter_elements().all(|element| element.is_ok_and(|element| fits_a_path(element.key().as_str()))) {
        return probe_outline(document, path.to_owned(), plan, found);
    }
    for element in document.iter_elements() {
        let element = element?;
        let path = || format!("{path}.{}", element.key().as_str());
        let mut probe_type = |name: &str| {
            plan.push(TypeProbe::Type(path()));
            found.push(Outline::Text(name.to_owned()));
        };
        match (element.element_type(), as_container(&element)?) {
            (ElementType::String, _) => probe_type("string"),
            (ElementType::Symbol, _) => probe_type("symbol"),
            (ElementType::Int32, _) => probe_type("int"),
            (ElementType::Int64, _) => probe_type("long"),
            (ElementType::Double, _) if element.value()?.as_f64() != Some(0.0) => probe_type("double"),
            (ElementType::Double | ElementType::Decimal128, _) => {
                plan.push(TypeProbe::Mark(path()));
                found.push(mark(&element)?);
            }
            (ElementType::Array, Some(items)) if holds_ambiguous(items)? => probe_outline(items, path(), plan, found)?,
            (ElementType::EmbeddedDocument, Some(inner)) => probe_fields(inner, &path(), plan, found)?,
            _ => {}
        }
    }
    Ok(())
}

fn probe_outline(
    container: &RawDocument,
    path: String,
    plan: &mut Vec<TypeProbe>,
    found: &mut Vec<Outline>,
) -> Result<(), TypeDoubt> {
    let mut depth = 0;
    found.push(outline(container, 0, &mut depth)?);
    plan.push(TypeProbe::Outline { path, depth });
    Ok(())
}

/// Whether it holds a value that one of another type can equal.
fn holds_ambiguous(container: &RawDocument) -> Result<bool, TypeDoubt> {
    use ElementType::{Decimal128, Double, Int32, Int64, String, Symbol};
    for element in container.iter_elements() {
        let element = element?;
        let is_ambiguous = matches!(element.element_type(), Int32 | Int64 | Double | Decimal128 | String | Symbol);
        if is_ambiguous || as_container(&element)?.map(holds_ambiguous).transpose()? == Some(true) {
            return Ok(true);
        }
    }
    Ok(false)
}
