//! Values as people paste them from mongosh. That is JSON5 with calls such as `ObjectId('…')`, and nothing is run.

use bson::Bson;
use serde_json::{Value, json};

use super::json::{FilterError, MAX_BYTES, MAX_DEPTH, Shape, parse_extended_json};
use crate::model::moment::{BadMoment, Moment};

/// Ends the key that stands for a call. No operator does, and no field path starts with `$`.
const CALL: &str = "()";

/// Reads any one value, in Extended JSON or in mongosh's notation.
pub fn parse_value(text: &str) -> Result<Bson, FilterError> {
    if text.len() > MAX_BYTES || serde_json::from_str::<serde::de::IgnoredAny>(text.trim()).is_ok() {
        return parse_extended_json(text);
    }
    let relaxed = calls_as_objects(text)?;
    // A position would be one in the rewritten text.
    let unreadable = |error: json5::Error| match error.code() {
        Some(code) if relaxed != text => FilterError::Pasted(code.to_string()),
        _ => FilterError::Pasted(error.to_string()),
    };
    json5::from_str::<Shape>(&relaxed).map_err(unreadable)?;
    parse_extended_json(&evaluate(json5::from_str(&relaxed).map_err(unreadable)?)?.to_string())
}

/// Reads a time, bare or as a value.
pub fn parse_time(text: &str) -> Result<Moment, String> {
    text.parse().or_else(|bad: BadMoment| match parse_value(text) {
        Ok(Bson::DateTime(date)) => Ok(date.into()),
        Ok(Bson::String(quoted)) => quoted.parse().map_err(|_| bad.to_string()),
        Err(call @ FilterError::Call { .. }) => Err(call.to_string()),
        _ => Err(bad.to_string()),
    })
}

/// Rewrites `new Name(a, b)` as `{"$Name()": [a, b]}`, outside strings and comments.
fn calls_as_objects(text: &str) -> Result<String, FilterError> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '.';
    let (mut out, mut rest, mut depth) = (String::new(), text, 0_usize);
    while let Some(next) = rest.chars().next() {
        let length = match next {
            '"' | '\'' | '`' => string_length(rest, next),
            '/' if rest.starts_with("//") => rest.find(['\n', '\r', '\u{2028}', '\u{2029}']).unwrap_or(rest.len()),
            '/' if rest.starts_with("/*") => rest[2..].find("*/").map_or(rest.len(), |end| end + 4),
            '/' => return Err(FilterError::Operator("$regex".into())),
            _ => next.len_utf8(),
        };
        match next {
            '(' => {
                let before = out.trim_end().trim_end_matches(is_in_name);
                let call = format!("{{\"${}{CALL}\":[", out[before.len()..].trim_end());
                out.truncate(before.trim_end().strip_suffix("new").unwrap_or(before).len());
                out += &call;
            }
            ')' => out += "]}",
            '`' => out += &requoted(&rest[1..length])?,
            _ => out += &rest[..length],
        }
        match next {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        // The parser has no limit of its own.
        if depth > MAX_DEPTH {
            return Err(FilterError::TooLarge);
        }
        rest = &rest[length..];
    }
    Ok(out)
}

/// Of the string that starts `text`, with its quotes.
fn string_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    let is_end = |c: char| {
        let is_end = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_end
    };
    text[1..].find(is_end).map_or(text.len(), |end| end + 2)
}

/// mongosh prints a string in backticks if it has both kinds of quote. `text` is what follows the first backtick.
fn requoted(text: &str) -> Result<String, FilterError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut out, mut chars) = (String::from('"'), text.chars());
    while let Some(next) = chars.next() {
        match next {
            '\\' => out.extend([next].into_iter().chain(chars.next())),
            '$' if chars.as_str().starts_with('{') => {
                return Err(FilterError::Pasted("`${` between backticks is code, which is not run".into()));
            }
            '"' => out += "\\\"",
            '\n' => out += "\\n",
            '`' => out.push('"'),
            _ => out.push(next),
        }
    }
    Ok(out)
}

/// Replaces each call with its Extended JSON.
fn evaluate(value: Value) -> Result<Value, FilterError> {
    match value {
        Value::Array(items) => items.into_iter().map(evaluate).collect(),
        Value::Object(entries) => {
            let only = entries.iter().next().filter(|_| entries.len() == 1);
            match only.and_then(|(key, value)| Some((key.strip_prefix('$')?.strip_suffix(CALL)?, value.as_array()?))) {
                Some((name, arguments)) => call(name, arguments),
                None => entries.into_iter().map(|(key, value)| Ok((key, evaluate(value)?))).collect(),
            }
        }
        plain => Ok(plain),
    }
}

fn call(name: &str, arguments: &[Value]) -> Result<Value, FilterError> {
    let digits = match arguments {
        [Value::String(text)] => Some(text.clone()),
        [Value::Number(number)] => Some(number.to_string()),
        _ => None,
    };
    let wrapped = |key: &str| digits.as_ref().map(|digits| json!({ key: digits }));
    let binary = |base64: &Value, subtype: &Value| {
        Some(json!({ "$binary": { "base64": base64, "subType": format!("{:02x}", subtype.as_u64()?) } }))
    };
    let (value, needs) = match (name, arguments) {
        ("ObjectId" | "ObjectID" | "ObjectId.createFromHexString", _) => (wrapped("$oid"), "24 hex digits in quotes"),
        ("ISODate" | "Date", _) => (date(name, arguments), "a time with its zone, such as \"2026-01-31T12:00:00Z\""),
        ("NumberInt" | "Int32", _) => (wrapped("$numberInt"), "one whole number of 32 bits"),
        ("NumberLong" | "Long" | "Long.fromString", _) => (wrapped("$numberLong"), "one whole number of 64 bits"),
        ("Double", _) => (wrapped("$numberDouble"), "one number"),
        ("NumberDecimal" | "Decimal128" | "Decimal128.fromString", _) => (wrapped("$numberDecimal"), "one number"),
        ("UUID", _) => (wrapped("$uuid"), "32 hex digits in quotes"),
        ("BinData", [subtype, base64]) | ("Binary.createFromBase64", [base64, subtype]) => {
            (binary(base64, subtype), "a subtype, and base64 in quotes")
        }
        ("Binary.createFromBase64", [base64]) => (binary(base64, &json!(0)), "base64 in quotes"),
        ("Timestamp", [parts]) => (Some(json!({ "$timestamp": parts })), "{t: seconds, i: increment}"),
        ("Timestamp", [t, i]) => (Some(json!({ "$timestamp": { "t": t, "i": i } })), "seconds and an increment"),
        ("MinKey", []) => (Some(json!({ "$minKey": 1 })), ""),
        ("MaxKey", []) => (Some(json!({ "$maxKey": 1 })), ""),
        _ => return Err(FilterError::Pasted(format!("`{name}(...)` is not known in this form"))),
    };
    let valid = value.filter(|value| Bson::try_from(value.clone()).is_ok());
    valid.ok_or_else(|| FilterError::Call { name: name.to_owned(), needs })
}

/// `None` for what depends on the clock or on the zone of the shell, as `new Date("2026-01-31T12:00")` does.
fn date(name: &str, arguments: &[Value]) -> Option<Value> {
    let at = match arguments {
        [Value::Number(millis)] => Moment::from_millis(millis.as_i64()?),
        [Value::String(text)] => {
            let (_, is_zoned) = Moment::parse_iso(text)?;
            text.parse().ok().filter(|_| is_zoned || name == "ISODate" || text.len() == "2026-01-31".len())?
        }
        _ => return None,
    };
    Some(json!({ "$date": { "$numberLong": at.millis().to_string() } }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_values_mean_what_their_extended_json_does() {
        let day = r#"{"$date": "2026-01-31T00:00:00Z"}"#;
        let uuid = r#"{"$uuid": "00112233-4455-6677-8899-aabbccddeeff"}"#;
        for (pasted, strict) in [
            (
                "{ _id: new ObjectId ( '65f000000000000000000001' ), }",
                r#"{"_id": {"$oid": "65f000000000000000000001"}}"#,
            ),
            ("ISODate('2026-01-31T00:00:00')", day),
            ("new Date('2026-01-31')", day),
            ("new Date(1769817600000) // it's (not) a call", day),
            ("UUID('00112233445566778899aabbccddeeff')", uuid),
            ("Binary.createFromBase64('ABEiM0RVZneImaq7zN3u/w==', 4)", uuid),
            (
                "[Long('9007199254740993'), NumberLong(1), NumberInt('1')]",
                r#"[9007199254740993, {"$numberLong": "1"}, 1]"#,
            ),
            (r#"{a: `it's "x" (/) \` \\`, b: ``}"#, r#"{"a": "it's \"x\" (/) ` \\", "b": ""}"#),
            ("[`$1 \\${a}\r\né`, '`${a}`']", r#"["$1 ${a}\né", "`${a}`"]"#),
            ("Decimal128('1.50')", r#"{"$numberDecimal": "1.50"}"#),
            ("Timestamp({ t: 1, i: 2 })", r#"{"$timestamp": {"t": 1, "i": 2}}"#),
            (
                r#"{renew: 'ObjectId("1") \' /', 'é(': "\\", b: 0.1}"#,
                r#"{"renew": "ObjectId(\"1\") ' /", "é(": "\\", "b": 0.1}"#,
            ),
        ] {
            assert_eq!(parse_value(pasted).unwrap(), parse_extended_json(strict).unwrap(), "{pasted}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for (pasted, cause) in [
            ("{a: 1, 'a': 2}", "appears twice"),
            ("{a: NaN}", "$numberDouble"),
            ("{a: -1e999}", "$numberDouble"),
            ("{a: /x/}", "$regex"),
            ("new Date()", "with its zone"),
            ("new Date('2026-01-31T12:00')", "with its zone"),
            ("new Date(2026, 0, 31)", "with its zone"),
            ("ObjectId('65f')", "24 hex digits"),
            ("Long(1, 2)", "one whole number"),
            ("sleep(1)", "not known"),
            ("{a: (1)}", "not known"),
            ("{a: 'x", "quotes"),
            ("{a: `x}", "quotes"),
            ("{a: `${b}`}", "is code"),
            (&"[".repeat(100_000), "deeper"),
        ] {
            let error = parse_value(pasted).unwrap_err().to_string();
            assert!(error.contains(cause), "{pasted:.40}: {error}");
        }
    }
}
