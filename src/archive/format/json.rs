//! Canonical Extended JSON, straight from raw BSON. Going through a tree of values costs several times as much, and
//! drops a repeated field name.

use std::io::{self, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use bson::{Bson, RawBsonRef, RawDocument};

use super::structure::Structure;

/// More than MongoDB stores, and little enough for the stack.
const MAX_DEPTH: usize = 256;

/// Whether it is exact. JSON cannot hold text that is not UTF-8, so such bytes are replaced.
pub fn write_json(out: &mut impl Write, document: &RawDocument) -> io::Result<bool> {
    write_elements(out, document.as_bytes(), true, 0)
}

fn write_elements(out: &mut impl Write, bytes: &[u8], with_names: bool, depth: usize) -> io::Result<bool> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    out.write_all(if with_names { b"{" } else { b"[" })?;
    let mut is_exact = true;
    for (index, element) in RawDocument::from_bytes(bytes).map_err(undecodable)?.iter_elements().enumerate() {
        let element = element.map_err(undecodable)?;
        if index > 0 {
            out.write_all(b",")?;
        }
        if with_names {
            serde_json::to_writer(&mut *out, element.key().as_str())?;
            out.write_all(b":")?;
        }
        is_exact &= match element.value() {
            Ok(value) => write_value(out, value, depth)?,
            Err(_) => {
                write_value(out, element.value_utf8_lossy().map_err(undecodable)?.as_raw_bson_ref(), depth)?;
                false
            }
        };
    }
    out.write_all(if with_names { b"}" } else { b"]" })?;
    Ok(is_exact)
}

pub fn write_value(out: &mut impl Write, value: RawBsonRef<'_>, depth: usize) -> io::Result<bool> {
    match value {
        RawBsonRef::Document(inner) => write_elements(out, inner.as_bytes(), true, depth + 1),
        RawBsonRef::Array(items) => write_elements(out, items.as_bytes(), false, depth + 1),
        scalar => write_scalar(out, scalar, depth).map(|()| true),
    }
}

fn write_scalar(out: &mut impl Write, value: RawBsonRef<'_>, depth: usize) -> io::Result<()> {
    match value {
        RawBsonRef::String(text) => Ok(serde_json::to_writer(out, text)?),
        RawBsonRef::Boolean(truth) => write!(out, "{truth}"),
        RawBsonRef::Null => out.write_all(b"null"),
        RawBsonRef::Int32(number) => write!(out, r#"{{"$numberInt":"{number}"}}"#),
        RawBsonRef::Int64(number) => write!(out, r#"{{"$numberLong":"{number}"}}"#),
        RawBsonRef::Double(number) if number.is_finite() => write!(out, r#"{{"$numberDouble":"{number:?}"}}"#),
        RawBsonRef::DateTime(date) => write!(out, r#"{{"$date":{{"$numberLong":"{}"}}}}"#, date.timestamp_millis()),
        RawBsonRef::ObjectId(id) => write!(out, r#"{{"$oid":"{id}"}}"#),
        RawBsonRef::Binary(binary) => {
            let (text, subtype) = (STANDARD.encode(binary.bytes), u8::from(binary.subtype));
            write!(out, r#"{{"$binary":{{"base64":"{text}","subType":"{subtype:02x}"}}}}"#)
        }
        RawBsonRef::JavaScriptCodeWithScope(code) if depth + Structure::of(code.scope).levels > MAX_DEPTH => {
            Err(too_deep())
        }
        rare => Ok(serde_json::to_writer(out, &Bson::try_from(rare).map_err(undecodable)?.into_canonical_extjson())?),
    }
}

fn too_deep() -> io::Error {
    io::Error::other("a document is nested too deeply for JSON; use --output bson")
}

fn undecodable(_: bson::error::Error) -> io::Error {
    io::Error::other("a document cannot be written as JSON; use --output bson")
}
