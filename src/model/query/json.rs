//! Reads Extended JSON, within limits on its size and depth.

use std::{collections::HashSet, fmt};

use bson::Bson;
use serde::{Deserialize, Deserializer, de};

pub const MAX_DEPTH: usize = 32;
pub const MAX_BYTES: usize = 1 << 20;
const MAX_VALUES: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error(
        "not valid Extended JSON ({0}); put straight double quotes around names and strings, and write dates as {{\"$date\": \"2026-01-31T00:00:00Z\"}}"
    )]
    Json(String),
    #[error(
        "neither Extended JSON nor mongosh's notation ({0}); put straight quotes around strings and dotted names, as in {{\"customer.name\": \"Ada\", _id: ObjectId(\"...\")}}"
    )]
    Pasted(String),
    #[error("`{name}(...)` needs {needs}")]
    Call { name: String, needs: &'static str },
    #[error("not a JSON object; write a query such as {{\"status\": \"closed\"}}")]
    NotAnObject,
    #[error(
        "larger than 1 MiB or 20,000 values, or nested deeper than {MAX_DEPTH} levels, as canonical Extended JSON; simplify it"
    )]
    TooLarge,
    #[error("the operator `{0}` is not supported here; use equality, ranges, $in, $exists, $and or $or")]
    Operator(String),
    #[error("`{operator}` needs {needs}")]
    Operand { operator: String, needs: &'static str },
    #[error("`{0}` is not a field path; write names with single dots between them")]
    Path(String),
}

/// Reads any one value in Extended JSON.
pub fn parse_extended_json(text: &str) -> Result<Bson, FilterError> {
    let text = text.trim();
    check_shape(text)?;
    let json: serde_json::Value = serde_json::from_str(text).map_err(invalid)?;
    Bson::try_from(json).map_err(invalid)
}

fn invalid(error: impl fmt::Display) -> FilterError {
    FilterError::Json(error.to_string())
}

/// Checks the limits without building any value.
pub fn check_shape(text: &str) -> Result<(), FilterError> {
    if text.len() > MAX_BYTES {
        return Err(FilterError::TooLarge);
    }
    match serde_json::from_str(text) {
        Ok(Shape { depth, values }) if depth <= MAX_DEPTH && values <= MAX_VALUES => Ok(()),
        // The parser gives up at 128 levels, and only its message says so.
        Err(error) if !error.to_string().starts_with("recursion limit") => Err(invalid(error)),
        _ => Err(FilterError::TooLarge),
    }
}

/// Refuses a repeated name, which JSON parsers drop silently and which would widen a filter.
pub struct Shape {
    depth: usize,
    values: usize,
}

impl Shape {
    fn add(&mut self, inner: Self) {
        self.depth = self.depth.max(inner.depth + 1);
        self.values += inner.values;
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shape { depth: 0, values: 1 })
    }
}

macro_rules! accept_scalars {
    ($($method:ident($kind:ty)),*) => {
        $(fn $method<E>(self, _: $kind) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> de::Visitor<'de> for Shape {
    type Value = Self;

    accept_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_str(&str));

    /// JSON has no such number, and would make it null.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self, E> {
        let advice = r#"write NaN or Infinity as in {"$numberDouble": "NaN"}"#;
        if number.is_finite() { Ok(self) } else { Err(E::custom(advice)) }
    }

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.add(item);
        }
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut names = HashSet::new();
        while let Some((name, value)) = entries.next_entry::<String, Shape>()? {
            self.add(value);
            if name.contains('\0') {
                return Err(de::Error::custom("a name holds a zero byte"));
            }
            if let Some(name) = names.replace(name) {
                return Err(de::Error::custom(format!("`{name}` appears twice; join the two with $and")));
            }
        }
        Ok(self)
    }
}
