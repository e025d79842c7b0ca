//! Which BSON values fit which column. A change here needs a new `MAPPING_VERSION`.

use std::{collections::BTreeMap, ops::Range};

use bson::{Decimal128, RawBsonRef, RawDocument, spec::ElementType};
use bytes::Bytes;

use crate::{archive::format::json::write_value, policy::ColumnType};

/// How documents become columns. A manifest with a higher one is refused.
pub const MAPPING_VERSION: u32 = 1;

/// For each column that had any, the number of values that did not fit it.
pub type Misfits = BTreeMap<String, u64>;

/// The years 1 to 9999, in milliseconds. Query engines overflow on the dates that BSON allows beyond them.
const DATES: Range<i64> = -62_135_596_800_000..253_402_300_800_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    /// Null too, but counted.
    Misfit,
    Bool(bool),
    Integer(i64),
    Double(f64),
    Bytes(Bytes),
}

impl Cell {
    fn text(text: impl Into<String>) -> Self {
        Self::Bytes(text.into().into())
    }
}

pub fn field(document: &RawDocument, path: &str, kind: ColumnType) -> Cell {
    let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
    match (document.get(key), rest) {
        (Ok(Some(value)), None) => fit(value, kind).unwrap_or(Cell::Misfit),
        (Ok(Some(RawBsonRef::Document(inner))), Some(rest)) => field(inner, rest, kind),
        // Through an array, a path has no single value.
        (Ok(Some(RawBsonRef::Array(_))) | Err(_), _) => Cell::Misfit,
        (Ok(_), _) => Cell::Null,
    }
}

pub fn date(millis: i64) -> Cell {
    if DATES.contains(&millis) { Cell::Integer(millis) } else { Cell::Misfit }
}

/// `_id` can have any type, so it is text, and `id_type` tells `1` from `"1"`.
pub fn id_text(document: &RawDocument) -> Cell {
    match document.get("_id") {
        Ok(Some(RawBsonRef::String(text))) => Cell::text(text),
        Ok(Some(RawBsonRef::ObjectId(id))) => Cell::text(id.to_hex()),
        Ok(Some(RawBsonRef::Int32(number))) => Cell::text(number.to_string()),
        Ok(Some(RawBsonRef::Int64(number))) => Cell::text(number.to_string()),
        _ => field(document, "_id", ColumnType::Json),
    }
}

pub fn id_type(document: &RawDocument) -> Cell {
    let Ok(Some(id)) = document.get("_id") else { return Cell::Null };
    Cell::text(match id.element_type() {
        ElementType::String => "string",
        ElementType::ObjectId => "objectid",
        ElementType::Int32 => "int32",
        ElementType::Int64 => "int64",
        _ => "json",
    })
}

/// An integer fits any numeric column that holds it exactly. Nothing else changes its type.
fn fit(value: RawBsonRef<'_>, kind: ColumnType) -> Option<Cell> {
    let integer = value.as_i64().or(value.as_i32().map(i64::from));
    Some(match (kind, value) {
        (ColumnType::Json, _) => {
            let mut json = Vec::new();
            write_value(&mut json, value, 0).ok()?;
            Cell::Bytes(json.into())
        }
        (_, RawBsonRef::Null) => Cell::Null,
        (ColumnType::String, RawBsonRef::String(text)) => Cell::text(text),
        (ColumnType::Bool, RawBsonRef::Boolean(switch)) => Cell::Bool(switch),
        (ColumnType::Int32, _) => Cell::Integer(i32::try_from(integer?).ok()?.into()),
        (ColumnType::Int64, _) => Cell::Integer(integer?),
        (ColumnType::Double, RawBsonRef::Double(number)) => Cell::Double(number),
        (ColumnType::Double, _) => Cell::Double(integer.filter(|number| number.unsigned_abs() <= 1 << 53)? as f64),
        (ColumnType::Decimal { precision, scale }, _) => {
            let (coefficient, exponent) = match value {
                RawBsonRef::Decimal128(decimal) => decimal_parts(decimal)?,
                _ => (integer?.into(), 0),
            };
            let units = shifted(coefficient, exponent + i32::from(scale))?;
            let fits = units.unsigned_abs() < 10_u128.pow(precision.into());
            fits.then(|| Cell::Bytes(Bytes::copy_from_slice(&units.to_be_bytes())))?
        }
        (ColumnType::Date, RawBsonRef::DateTime(time)) => date(time.timestamp_millis()),
        (ColumnType::ObjectId, RawBsonRef::ObjectId(id)) => Cell::text(id.to_hex()),
        (ColumnType::Binary, RawBsonRef::Binary(binary)) => Cell::Bytes(Bytes::copy_from_slice(binary.bytes)),
        _ => return None,
    })
}

/// The coefficient and the power of ten, by IEEE 754's binary encoding. `None` for NaN, infinity and non-canonical forms.
fn decimal_parts(decimal: Decimal128) -> Option<(i128, i32)> {
    const EXPONENT_BIAS: i32 = 6176;
    let bits = i128::from_le_bytes(decimal.bytes());
    let (coefficient, exponent) = (bits & ((1 << 113) - 1), ((bits >> 113) & 0x3fff) as i32);
    let is_plain = exponent >> 12 != 0b11 && coefficient < 10_i128.pow(34);
    is_plain.then_some((if bits < 0 { -coefficient } else { coefficient }, exponent - EXPONENT_BIAS))
}

/// `number` times ten to the `places`, if that is whole.
fn shifted(number: i128, places: i32) -> Option<i128> {
    if number == 0 {
        return Some(0);
    }
    let factor = 10_i128.checked_pow(places.unsigned_abs())?;
    if places >= 0 { number.checked_mul(factor) } else { (number % factor == 0).then_some(number / factor) }
}
