//! MongoDB's order of BSON values, without a collation.

use std::cmp::Ordering;

use bson::{RawBsonRef, RawDocument};

/// Values compare only within a bracket. Brackets sort by these numbers.
pub fn bracket(value: RawBsonRef<'_>) -> u8 {
    use RawBsonRef as V;
    match value {
        V::MinKey => 0,
        V::Undefined => 1,
        V::Null => 2,
        V::Int32(_) | V::Int64(_) | V::Double(_) | V::Decimal128(_) => 3,
        V::String(_) | V::Symbol(_) => 4,
        V::Document(_) => 5,
        V::Array(_) => 6,
        V::Binary(_) => 7,
        V::ObjectId(_) => 8,
        V::Boolean(_) => 9,
        V::DateTime(_) => 10,
        V::Timestamp(_) => 11,
        V::RegularExpression(_) => 12,
        V::DbPointer(_) => 13,
        V::JavaScriptCode(_) => 14,
        V::JavaScriptCodeWithScope(_) => 15,
        V::MaxKey => 16,
    }
}

pub fn compare(a: RawBsonRef<'_>, b: RawBsonRef<'_>) -> Ordering {
    use RawBsonRef as V;
    match (a, b) {
        _ if bracket(a) != bracket(b) => bracket(a).cmp(&bracket(b)),
        (V::String(a) | V::Symbol(a) | V::JavaScriptCode(a), V::String(b) | V::Symbol(b) | V::JavaScriptCode(b)) => {
            a.cmp(b)
        }
        (V::Document(a), V::Document(b)) => compare_fields(a.as_bytes(), b.as_bytes()),
        (V::Array(a), V::Array(b)) => compare_fields(a.as_bytes(), b.as_bytes()),
        (V::Binary(a), V::Binary(b)) => {
            (a.bytes.len(), u8::from(a.subtype), a.bytes).cmp(&(b.bytes.len(), u8::from(b.subtype), b.bytes))
        }
        (V::ObjectId(a), V::ObjectId(b)) => a.cmp(&b),
        (V::Boolean(a), V::Boolean(b)) => a.cmp(&b),
        (V::DateTime(a), V::DateTime(b)) => a.cmp(&b),
        (V::Timestamp(a), V::Timestamp(b)) => a.cmp(&b),
        (V::RegularExpression(a), V::RegularExpression(b)) => {
            (a.pattern.as_str(), a.options.as_str()).cmp(&(b.pattern.as_str(), b.options.as_str()))
        }
        _ if bracket(a) == bracket(V::Int32(0)) => compare_numbers(a, b),
        // What is left has one value, or is deprecated and only ever equal to itself.
        _ if a == b => Ordering::Equal,
        _ => format!("{a:?}").cmp(&format!("{b:?}")),
    }
}

/// Bytes that are equal just where [`compare`] takes two values for equal.
pub fn equality_key(value: RawBsonRef<'_>) -> Vec<u8> {
    use RawBsonRef as V;
    let fields = |bytes| {
        let fields = RawDocument::from_bytes(bytes).into_iter().flat_map(|fields| fields.iter().map_while(Result::ok));
        let field = |(name, value): (&bson::raw::CStr, _)| {
            let key = equality_key(value);
            [name.as_str().as_bytes(), &[0], &key.len().to_le_bytes(), &key].concat()
        };
        fields.flat_map(field).collect()
    };
    let mut key: Vec<u8> = match value {
        V::ObjectId(id) => id.bytes().into(),
        V::String(text) | V::Symbol(text) => text.into(),
        V::Document(inner) => fields(inner.as_bytes()),
        V::Array(inner) => fields(inner.as_bytes()),
        V::Binary(binary) => [binary.bytes, &[binary.subtype.into()]].concat(),
        V::Int32(_) | V::Int64(_) | V::Double(_) | V::Decimal128(_) => {
            let (sign, (exponent, digits)) = scientific(value);
            [&sign.to_le_bytes()[..], &exponent.to_le_bytes(), digits.as_bytes()].concat()
        }
        V::DateTime(time) => time.timestamp_millis().to_le_bytes().into(),
        other => format!("{other:?}").into(),
    };
    key.push(bracket(value));
    key
}

fn compare_fields(a: &[u8], b: &[u8]) -> Ordering {
    let fields =
        |bytes| RawDocument::from_bytes(bytes).into_iter().flat_map(|document| document.iter().map_while(Result::ok));
    let (mut a, mut b) = (fields(a), fields(b));
    loop {
        let order = match (a.next(), b.next()) {
            (Some((name, a)), Some((other, b))) => {
                (bracket(a), name.as_str()).cmp(&(bracket(b), other.as_str())).then_with(|| compare(a, b))
            }
            (a, b) => return a.is_some().cmp(&b.is_some()),
        };
        if order.is_ne() {
            return order;
        }
    }
}

pub fn is_nan(value: RawBsonRef<'_>) -> bool {
    match value {
        RawBsonRef::Double(number) => number.is_nan(),
        RawBsonRef::Decimal128(number) => number.to_string().contains("NaN"),
        _ => false,
    }
}

/// Exact across the four types: 2^53 + 1 is not the double nearest to it, nor is the double 0.1 the decimal.
fn compare_numbers(a: RawBsonRef<'_>, b: RawBsonRef<'_>) -> Ordering {
    let integer = |value: RawBsonRef<'_>| value.as_i64().or(value.as_i32().map(i64::from));
    let double = |value: RawBsonRef<'_>| value.as_f64().or(value.as_i32().map(f64::from));
    let quick = integer(a).zip(integer(b)).map(|(a, b)| a.cmp(&b)).or_else(|| double(a)?.partial_cmp(&double(b)?));
    quick.unwrap_or_else(|| {
        let ((sign, size), (other_sign, other_size)) = (scientific(a), scientific(b));
        sign.cmp(&other_sign).then_with(|| if sign < 0 { other_size.cmp(&size) } else { size.cmp(&other_size) })
    })
}

/// The sign, with NaN lowest, then the exponent and digits of the magnitude.
fn scientific(number: RawBsonRef<'_>) -> (i8, (i64, String)) {
    let text = match number {
        RawBsonRef::Int32(number) => number.to_string(),
        RawBsonRef::Int64(number) => number.to_string(),
        // The 34 digits of a decimal, as the server converts it.
        RawBsonRef::Double(number) => format!("{number:.33e}"),
        RawBsonRef::Decimal128(number) => number.to_string(),
        _ => String::new(),
    }
    .to_lowercase();
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text.as_str()), |rest| (-1, rest));
    if magnitude.contains("nan") || magnitude.starts_with("inf") {
        return (if magnitude.contains("nan") { -2 } else { sign }, (i64::MAX, String::new()));
    }
    let (mantissa, exponent) = magnitude.split_once('e').unwrap_or((magnitude, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_start_matches('0');
    let exponent = exponent.parse::<i64>().unwrap_or(0) + significant.len() as i64 - fraction.len() as i64;
    let size = (exponent, significant.trim_end_matches('0').to_owned());
    if significant.is_empty() { (0, (0, String::new())) } else { (sign, size) }
}
