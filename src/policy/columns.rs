//! The typed columns that a policy asks for in Parquet files.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use toml::{Spanned, Value};

use super::{
    error::{Checked, SourceFile},
    load::file,
};
use crate::model::is_field_path;

const MAX_COLUMNS: usize = 256;
/// Every file has these, or gets them from its folders. `_id` is not here, since a policy may give it a type.
const RESERVED: [&str; 9] =
    ["_bson", "_time", "_id_type", "_identity", "_epoch", "_sequence", "_revision", "year", "month"];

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

#[derive(Debug, thiserror::Error)]
#[error("write string, bool, int32, int64, double, decimal(P,S) with S <= P <= 38, date, objectid, binary or json")]
pub struct BadColumnType;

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
    type Err = BadColumnType;

    fn from_str(text: &str) -> Result<Self, BadColumnType> {
        let text = text.to_lowercase().replace(' ', "");
        let decimal = || {
            let (precision, scale) = text.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            ((1..=38).contains(&precision) && scale <= precision).then_some(Self::Decimal { precision, scale })
        };
        Self::NAMES.iter().find(|(name, _)| *name == text).map(|(_, kind)| *kind).or_else(decimal).ok_or(BadColumnType)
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
    type Error = BadColumnType;

    fn try_from(text: String) -> Result<Self, BadColumnType> {
        text.parse()
    }
}

pub(super) fn validate(source: &SourceFile, written: &file::PolicyTable, is_parquet: bool) -> Checked<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for (key, value) in &written.columns {
        let column = column(source, key, value)?;
        // Query engines do not tell names apart by case.
        let is_taken = RESERVED
            .into_iter()
            .chain(columns.iter().map(|other| other.name.as_str()))
            .any(|name| name.to_lowercase() == column.name.to_lowercase());
        let is_false_id = column.name.eq_ignore_ascii_case("_id") && (column.name != "_id" || column.field != "_id");
        let (problem, fix) = if !is_parquet {
            ("`columns` needs a Parquet archive", "set format = \"parquet\" on the policy's archive, or remove them")
        } else if is_false_id || is_taken {
            ("this column's name is taken", "give it another: NAME = { field = \"...\", type = \"...\" }")
        } else if columns.len() == MAX_COLUMNS {
            ("there are more than 256 columns", "remove some; `_bson` holds every field")
        } else if !is_archived(written, &column.field) {
            ("this column would be empty, since `fields` leaves its field out", "add it to `fields`")
        } else {
            columns.push(column);
            continue;
        };
        return Err(source.error(key.span(), problem, fix));
    }
    Ok(columns)
}

fn column(source: &SourceFile, key: &Spanned<String>, value: &Spanned<Value>) -> Checked<Column> {
    let name = key.get_ref().trim();
    let parts = match value.get_ref() {
        Value::Table(table) if table.len() == 2 => {
            table.get("field").and_then(Value::as_str).zip(table.get("type").and_then(Value::as_str))
        }
        other => other.as_str().map(|kind| (name, kind)),
    };
    let Some((field, kind)) = parts.filter(|(field, _)| is_field_path(name) && is_field_path(field.trim())) else {
        let fix = "write \"a.b\" = \"double\" with both in quotes, or NAME = { field = \"a.b\", type = \"double\" }";
        return Err(source.error(key.span(), "a column needs a field path and a type", fix));
    };
    let kind = kind
        .parse()
        .map_err(|error: BadColumnType| source.error(value.span(), "this is not a column type", &error.to_string()))?;
    Ok(Column { name: name.to_owned(), field: field.trim().to_owned(), kind })
}

fn is_archived(written: &file::PolicyTable, field: &str) -> bool {
    let Some(fields) = &written.fields else { return true };
    let is_within = |inner: &str, outer: &str| format!("{inner}.").starts_with(&format!("{outer}."));
    let kept = fields.get_ref().iter().chain(&written.time_field).map(|path| path.get_ref().trim());
    kept.chain(["_id"]).any(|kept| is_within(field, kept) || is_within(kept, field))
}
