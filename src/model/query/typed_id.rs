//! An identifier as a person types it, which does not say what type the stored one has.

use bson::{Bson, Uuid, oid::ObjectId};

use super::parse_value;

/// What the text can mean, the most literal first.
pub fn id_readings(text: &str) -> Vec<Bson> {
    let trimmed = text.trim();
    let call = ["ObjectId(", "UUID("].iter().find_map(|start| trimmed.strip_prefix(start)?.strip_suffix(')'));
    let digits = call.unwrap_or(trimmed).trim_matches(['"', '\'']);
    let json = parse_value(trimmed).ok();
    let is_quoted = matches!(json, Some(Bson::String(_)));
    let typed = [ObjectId::parse_str(digits).ok().map(Bson::from), Uuid::parse_str(digits).ok().map(Bson::from)];
    json.into_iter().chain(typed.into_iter().flatten()).chain((!is_quoted).then(|| text.into())).collect()
}

/// The same for what identifies a person. None of them can match a missing field, a flag or a number that is only
/// written alike, as the telephone number +49151 and 49151 are.
pub fn subject_readings(text: &str) -> Vec<Bson> {
    let text = text.trim();
    let identifies = |reading: &Bson| match reading {
        Bson::Int32(_) | Bson::Int64(_) => reading.to_string() == text || text.contains(['(', '{']),
        Bson::Double(_) | Bson::Decimal128(_) => text.contains(['(', '{']),
        Bson::String(text) => !text.is_empty(),
        Bson::ObjectId(_) | Bson::Binary(_) => true,
        _ => false,
    };
    let readings = id_readings(text);
    let is_query = matches!(readings.first(), Some(Bson::Document(_) | Bson::Array(_) | Bson::Null));
    readings.into_iter().filter(|reading| !is_query && identifies(reading)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_person_is_never_read_as_a_value_that_others_share() {
        assert_eq!(subject_readings(" 42 "), [Bson::Int32(42), "42".into()]);
        assert_eq!(subject_readings("'42'"), [Bson::from("42")]);
        for text in ["+49151", "1e3", "0x10", "007", "true", "ann@example.org"] {
            assert_eq!(subject_readings(text), [Bson::from(text)]);
        }
        for text in ["", "''", "null", "{}", "[1, 2]", "{$ne: 1}"] {
            assert_eq!(subject_readings(text), [], "{text}");
        }
    }
}
