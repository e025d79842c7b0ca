//! The typed columns that a policy asks for in Parquet files.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub field: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum ColumnType {
    String,
    Bool,
    Int32,
    Int64,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    ObjectId,
    Binary,
    Json,
}

const HOW_TO_WRITE: &str =
    "write string, bool, int32, int64, double, decimal(P,S) with S <= P <= 38, date, objectid, binary or json";

impl ColumnType {
    /// A type's own name comes before the other names that people know it by.
    const NAMES: [(&'static str, Self); 13] = [
        ("string", Self::String),
        ("bool", Self::Bool),
        ("int32", Self::Int32),
        ("int64", Self::Int64),
        ("double", Self::Double),
        ("date", Self::Date),
        ("objectid", Self::ObjectId),
        ("binary", Self::Binary),
        ("json", Self::Json),
        ("boolean", Self::Bool),
        ("long", Self::Int64),
        ("timestamp", Self::Date),
        ("decimal", Self::Decimal { precision: 38, scale: 9 }),
    ];
}

impl FromStr for ColumnType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let text = text.to_lowercase().replace(' ', "");
        let decimal = || {
            let (precision, scale) = text.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            ((1..=38).contains(&precision) && scale <= precision).then_some(Self::Decimal { precision, scale })
        };
        Self::NAMES.iter().find(|(name, _)| *name == text).map(|(_, kind)| *kind).or_else(decimal).ok_or(HOW_TO_WRITE)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            _ => f.write_str(Self::NAMES.iter().find(|(_, kind)| kind == self).map_or("", |(name, _)| name)),
        }
    }
}

impl From<ColumnType> for String {
    fn from(kind: ColumnType) -> Self {
        kind.to_string()
    }
}

impl TryFrom<String> for ColumnType {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        text.parse()
    }
}
