//! Walks through documents from the store. None recurses, so that no depth can exhaust the stack.

use bson::{RawBsonRef, RawDocument, error::ErrorKind, raw::RawElement, spec::ElementType};

/// More than a server can be set to store, so that no batch which was deleted against is past it.
pub const MAX_LEVELS: usize = 1024;
/// A type, an empty name, a length and an end.
const LEAST_BYTES_PER_LEVEL: usize = 7;

pub struct Structure {
    /// One for a flat document. The walk ends once it is past [`MAX_LEVELS`].
    pub levels: usize,
    /// Text that is not UTF-8 passes, since MongoDB stores it and so do we.
    pub is_well_formed: bool,
}

impl Structure {
    pub fn of(document: &RawDocument) -> Self {
        let (mut found, mut open) = (Self { levels: 1, is_well_formed: true }, vec![document.iter_elements()]);
        while found.levels <= MAX_LEVELS
            && let Some(elements) = open.last_mut()
        {
            match elements.next() {
                Some(Ok(element)) => open.extend(inside(&element).map(RawDocument::iter_elements)),
                Some(Err(error)) => found.is_well_formed &= matches!(error.kind, ErrorKind::Utf8Encoding { .. }),
                None => open.truncate(open.len() - 1),
            }
            found.levels = found.levels.max(open.len());
        }
        found
    }
}

/// Splits concatenated BSON. It ends early at anything that is not a whole document.
pub fn documents_in(mut bytes: &[u8]) -> impl Iterator<Item = &RawDocument> + Clone {
    std::iter::from_fn(move || {
        let length = usize::try_from(i32::from_le_bytes(*bytes.first_chunk()?)).ok()?;
        let (document, rest) = bytes.split_at_checked(length)?;
        bytes = rest;
        RawDocument::from_bytes(document).ok()
    })
}

/// Most documents are too small to need the walk.
pub fn is_too_deep(document: &RawDocument) -> bool {
    document.as_bytes().len() > MAX_LEVELS * LEAST_BYTES_PER_LEVEL && Structure::of(document).levels > MAX_LEVELS
}

fn inside<'a>(element: &RawElement<'a>) -> Option<&'a RawDocument> {
    use ElementType::{Array, EmbeddedDocument, JavaScriptCodeWithScope};
    // Reading any other value would check its text for nothing.
    if !matches!(element.element_type(), EmbeddedDocument | Array | JavaScriptCodeWithScope) {
        return None;
    }
    match element.value().ok()? {
        RawBsonRef::Document(inner) => Some(inner),
        RawBsonRef::Array(items) => RawDocument::from_bytes(items.as_bytes()).ok(),
        RawBsonRef::JavaScriptCodeWithScope(code) => Some(code.scope),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, RawJavaScriptCodeWithScope, rawdoc};

    use super::*;
    use crate::archive::format::json::write_json;

    fn nested(levels: usize) -> RawDocumentBuf {
        (1..levels).fold(rawdoc! {}, |inner, _| rawdoc! { "": inner })
    }

    #[test]
    fn the_smallest_document_past_the_limit_is_too_deep() {
        assert!(is_too_deep(&nested(MAX_LEVELS + 1)));
        assert!(!is_too_deep(&rawdoc! { "inner": nested(MAX_LEVELS - 1), "text": "x".repeat(100) }));
    }

    #[test]
    fn the_scope_of_code_counts_towards_the_depth_of_json() {
        let is_written = |levels| {
            let code = RawJavaScriptCodeWithScope { code: String::new(), scope: nested(levels) };
            write_json(&mut Vec::new(), &rawdoc! { "code": code }).is_ok()
        };
        assert!(is_written(3) && !is_written(300));
    }
}
