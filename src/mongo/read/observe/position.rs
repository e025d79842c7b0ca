//! Paths such as `visits.0.at`, in which an index takes the number for a position in an array.

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use itertools::Itertools;

fn position(part: &str) -> Option<usize> {
    part.parse().ok().filter(|_| part.bytes().all(|byte| byte.is_ascii_digit()))
}

/// What must be projected to see `path`. A projection takes every part for a name.
pub(super) fn projection(path: &str) -> Document {
    // `_id` comes by itself, and naming a path inside it would hide the rest of it.
    let path = if path.starts_with("_id.") { "_id" } else { path };
    let parts = path.split('.').enumerate().take_while(|(depth, part)| *depth == 0 || position(part).is_none());
    let before_position = parts.map(|(_, part)| part).join(".");
    doc! { before_position: 1 }
}

/// The document with each such position turned into a name, so that the usual reader finds what the index holds.
/// `None` if `path` meets no position in it.
pub fn with_positions_named(document: &RawDocument, path: &str) -> Option<RawDocumentBuf> {
    let mut document = Bson::from(Document::try_from(document).ok()?);
    name_positions(&mut document, &path.split('.').collect::<Vec<_>>()).then_some(())?;
    RawDocumentBuf::try_from(document.as_document()?).ok()
}

fn name_positions(value: &mut Bson, path: &[&str]) -> bool {
    let Some((part, rest)) = path.split_first() else { return false };
    let has_name = |item: &Bson| item.as_document().is_some_and(|item| item.contains_key(part));
    match (&mut *value, position(part)) {
        (Bson::Document(inner), _) => inner.get_mut(part).is_some_and(|inner| name_positions(inner, rest)),
        (Bson::Array(items), Some(position)) if !items.iter().any(has_name) => {
            let mut item = items.get(position).cloned().unwrap_or(Bson::Null);
            name_positions(&mut item, rest);
            *value = doc! { *part: item }.into();
            true
        }
        (Bson::Array(items), _) => {
            let documents = items.iter_mut().filter(|item| item.as_document().is_some());
            documents.map(|item| usize::from(name_positions(item, path))).sum::<usize>() > 0
        }
        _ => false,
    }
}
