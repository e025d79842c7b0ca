//! The ways in which applications write one key. MongoDB takes them for different values.

use bson::{Binary, Bson, Document, Uuid, oid::ObjectId, spec::BinarySubtype};
use itertools::Itertools;

/// Under these names a subdocument holds the key of what it points to.
pub const ID_NAMES: [&str; 4] = ["$id", "_id", "id", "$oid"];
/// Of a key with several fields, whose spellings multiply.
const MOST_SPELLINGS: usize = 64;
const MOST_REORDERED_FIELDS: usize = 4;
/// More than any number type holds exactly.
const MOST_DIGITS: usize = 40;

type UuidBytes = [u8; 16];

/// `key` itself, then the others.
pub fn spellings(key: &Bson) -> Vec<Bson> {
    let others = match key {
        Bson::ObjectId(id) => of_object_id(*id),
        Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_) | Bson::Decimal128(_) => of_number(key),
        Bson::String(text) | Bson::Symbol(text) => of_text(text),
        Bson::Binary(binary) => of_binary(binary),
        Bson::Document(fields) => of_subdocument(fields),
        _ => Vec::new(),
    };
    let mut all = vec![key.clone()];
    for spelling in others {
        if !all.iter().any(|known| is_same(known, &spelling)) {
            all.push(spelling);
        }
    }
    all
}

/// To the server, unlike to `==`, the order of fields matters.
fn is_same(a: &Bson, b: &Bson) -> bool {
    a == b && (a.as_document().is_none() || a.to_string() == b.to_string())
}

/// The key that a DBRef or the like holds.
pub fn wrapped_key(fields: &Document) -> Option<&Bson> {
    ID_NAMES.iter().find_map(|name| fields.get(name)).filter(|key| !matches!(key, Bson::Null | Bson::Array(_)))
}

fn binary(subtype: BinarySubtype, bytes: &[u8]) -> Bson {
    Binary { subtype, bytes: bytes.to_vec() }.into()
}

fn both_cases(text: String) -> [Bson; 2] {
    [text.to_uppercase().into(), text.into()]
}

fn of_bytes(bytes: &[u8]) -> Vec<Bson> {
    both_cases(hex::encode(bytes)).into_iter().chain([binary(BinarySubtype::Generic, bytes)]).collect()
}

fn of_object_id(id: ObjectId) -> Vec<Bson> {
    [of_bytes(&id.bytes()), vec![id.into()]].concat()
}

fn of_number(number: &Bson) -> Vec<Bson> {
    let written = number.to_string();
    // A decimal can be written as 42.00 or 4.2E+1.
    let whole = written.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    let whole = whole.map_or(written.as_str(), |(whole, _)| whole);
    let rounded = written.parse::<f64>().map(|rounded| rounded.to_string());
    let forms = [whole.to_owned()].into_iter().chain(rounded);
    forms.flat_map(|text| [numbers_in(&text), vec![format!("{text}.0").into(), text.into()]].concat()).collect()
}

/// The server compares numbers across types, but exactly: a double that JavaScript made of a long differs from it.
fn numbers_in(text: &str) -> Vec<Bson> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is_plain = digits.len() <= MOST_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    // A decimal parses even from empty text.
    if !is_plain || text.parse::<f64>().is_err() {
        return Vec::new();
    }
    match text.parse::<i64>() {
        Ok(whole) if whole.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => vec![whole.into()],
        _ => text.parse().map(Bson::Decimal128).into_iter().chain(text.parse().map(Bson::Double)).collect(),
    }
}

fn of_text(text: &str) -> Vec<Bson> {
    let mut all = numbers_in(text);
    if let Ok(uuid) = Uuid::parse_str(text) {
        all.extend(of_uuid(uuid.bytes()));
    } else if let Ok(id) = ObjectId::parse_str(text) {
        all.extend(of_object_id(id));
    } else if let Some(bytes) = hex::decode(text).ok().filter(|bytes| bytes.len() > size_of::<UuidBytes>()) {
        // A digest. Shorter text is made of these letters by chance.
        all.extend(of_bytes(&bytes));
    }
    all
}

fn of_binary(Binary { subtype, bytes }: &Binary) -> Vec<Bson> {
    match (UuidBytes::try_from(&bytes[..]), <[u8; 12]>::try_from(&bytes[..])) {
        // Nothing says which driver wrote it.
        (Ok(stored), _) if *subtype == BinarySubtype::UuidOld => {
            legacy_orders(stored).into_iter().flat_map(of_uuid).collect()
        }
        (Ok(uuid), _) => of_uuid(uuid),
        (_, Ok(id)) => of_object_id(ObjectId::from_bytes(id)),
        _ => of_bytes(bytes),
    }
}

fn of_uuid(uuid: UuidBytes) -> Vec<Bson> {
    let mut all = of_bytes(&uuid);
    all.extend(both_cases(Uuid::from_bytes(uuid).to_string()));
    all.push(binary(BinarySubtype::Uuid, &uuid));
    all.extend(legacy_orders(uuid).map(|bytes| binary(BinarySubtype::UuidOld, &bytes)));
    all
}

/// As the old drivers of Python, Java and C# stored a UUID. Each order is its own inverse.
fn legacy_orders(uuid: UuidBytes) -> [UuidBytes; 3] {
    let (mut java, mut c_sharp) = (uuid, uuid);
    [0..8, 8..16].into_iter().for_each(|part| java[part].reverse());
    [0..4, 4..6, 6..8].into_iter().for_each(|part| c_sharp[part].reverse());
    [uuid, java, c_sharp]
}

fn of_subdocument(fields: &Document) -> Vec<Bson> {
    let names: Vec<&String> = fields.keys().collect();
    // A DBRef is one only in its own order.
    let is_fixed = names.len() > MOST_REORDERED_FIELDS || names.iter().any(|name| name.starts_with('$'));
    let orders = if is_fixed { vec![names] } else { fields.keys().permutations(fields.len()).collect() };
    let mut variants = vec![fields.clone()];
    for (name, value) in fields {
        let values = spellings(value);
        if variants.len() * values.len() * orders.len() > MOST_SPELLINGS {
            continue;
        }
        let with = |variant: &Document, value: &Bson| {
            let mut variant = variant.clone();
            variant.insert(name, value);
            variant
        };
        variants = variants.iter().flat_map(|variant| values.iter().map(|value| with(variant, value))).collect();
    }
    let reordered = |variant: &Document, order: &[&String]| {
        Bson::Document(order.iter().filter_map(|name| Some(((*name).clone(), variant.get(name)?.clone()))).collect())
    };
    let all = variants.iter().flat_map(|variant| orders.iter().map(|order| reordered(variant, order)));
    all.chain(wrapped_key(fields).into_iter().flat_map(spellings)).collect()
}

#[cfg(test)]
mod tests {
    use bson::bson;

    use super::*;

    #[test]
    fn a_number_of_any_type_is_spelt_in_plain_digits() {
        let decimal = |text: &str| Bson::Decimal128(text.parse().unwrap());
        for key in [bson!(420), bson!(420_i64), bson!(420.0), decimal("420.00"), decimal("4.2E+2")] {
            assert!(spellings(&key).contains(&bson!("420")), "{key:?}");
        }
        let long = spellings(&bson!(9_007_199_254_740_993_i64));
        assert!(long.contains(&bson!("9007199254740993")) && long.contains(&bson!(9_007_199_254_740_992.0)));
    }

    #[test]
    fn ordinary_text_has_one_spelling() {
        for text in ["", "ada", "cafe", "nan", "1e5", "-", ".", "1.2.3"] {
            assert_eq!(spellings(&bson!(text)), [bson!(text)]);
        }
    }

    #[test]
    fn the_spellings_of_a_key_with_many_fields_are_bounded() {
        for size in 0..12 {
            let key: Document = (0..size).map(|name| (format!("f{name}"), Uuid::new().into())).collect();
            assert!(spellings(&key.into()).len() <= MOST_SPELLINGS);
        }
    }
}
