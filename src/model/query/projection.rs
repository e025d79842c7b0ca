//! Cuts a document down to a policy's `fields`. Values are copied as bytes, so they stay exact.

use bson::{RawBsonRef, RawDocument};

/// `None` if the document cannot be walked.
pub fn project(document: &RawDocument, paths: &[&str]) -> Option<Vec<u8>> {
    rebuild(document, paths, false)
}

/// Every item of an array is searched for `paths`, and those that stay are numbered anew.
fn rebuild(document: &RawDocument, paths: &[&str], is_array: bool) -> Option<Vec<u8>> {
    let mut out = vec![0; 4];
    let (mut offset, mut kept) = (4, 0_usize);
    for element in document.iter_elements() {
        let element = element.ok()?;
        let key = element.key().as_str();
        let value_at = offset + key.len() + 2;
        offset = value_at + element.size();
        let value = if !is_array && paths.contains(&key) {
            document.as_bytes().get(value_at..offset)?.to_vec()
        } else {
            let inside = paths.iter().filter_map(|path| path.strip_prefix(key)?.strip_prefix('.'));
            let paths: Vec<&str> = if is_array { paths.to_vec() } else { inside.collect() };
            match (!paths.is_empty()).then(|| element.value()) {
                Some(Ok(RawBsonRef::Document(inner))) => rebuild(inner, &paths, false)?,
                Some(Ok(RawBsonRef::Array(items))) => {
                    rebuild(RawDocument::from_bytes(items.as_bytes()).ok()?, &paths, true)?
                }
                _ => continue,
            }
        };
        out.push(element.element_type() as u8);
        out.extend(if is_array { kept.to_string() } else { key.to_owned() }.bytes().chain([0]).chain(value));
        kept += 1;
    }
    out.push(0);
    let length = i32::try_from(out.len()).ok()?;
    out[..4].copy_from_slice(&length.to_le_bytes());
    Some(out)
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn paths_reach_into_documents_and_arrays_as_mongodb_projects() {
        let document = rawdoc! { "_id": 1, "ab": 2, "a": { "x": -0.0, "y": 3 }, "l": [7, { "x": 1_i64, "y": 2 }, { "y": 2 }], "s": "text" };
        let expected = rawdoc! { "_id": 1, "a": { "x": -0.0 }, "l": [{ "x": 1_i64 }, {}] };
        assert_eq!(project(&document, &["_id", "a.x", "l.x", "s.x", "absent"]).unwrap(), expected.as_bytes());
    }
}
