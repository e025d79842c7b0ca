//! Validates the `columns` of a policy.

use toml::{Spanned, Value};

use super::{SourceFile, file};
use crate::{
    model::is_field_path,
    policy::{Checked, Column, ColumnType},
};

const MAX_COLUMNS: usize = 256;
/// Every file has these, or gets them from its folders. `_id` is not here, since a policy may give it a type.
const RESERVED: [&str; 9] =
    ["_bson", "_time", "_id_type", "_identity", "_epoch", "_sequence", "_revision", "year", "month"];

pub fn validate(source: &SourceFile, written: &file::PolicyTable, is_parquet: bool) -> Checked<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for (key, value) in &written.columns {
        let column = column(source, key, value)?;
        // Query engines do not tell names apart by case.
        let taken = RESERVED.into_iter().chain(columns.iter().map(|other| other.name.as_str()));
        let is_taken = taken.map(str::to_lowercase).any(|name| name == column.name.to_lowercase());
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
    let kind =
        kind.parse::<ColumnType>().map_err(|fix| source.error(value.span(), "this is not a column type", fix))?;
    Ok(Column { name: name.to_owned(), field: field.trim().to_owned(), kind })
}

fn is_archived(written: &file::PolicyTable, field: &str) -> bool {
    let Some(fields) = &written.fields else { return true };
    let is_within = |inner: &str, outer: &str| format!("{inner}.").starts_with(&format!("{outer}."));
    let kept = fields.get_ref().iter().chain(&written.time_field).map(|path| path.get_ref().trim());
    kept.chain(["_id"]).any(|kept| is_within(field, kept) || is_within(kept, field))
}
