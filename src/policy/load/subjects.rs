//! Validates one `[subjects.NAME]`.

use std::collections::BTreeMap;

use toml::{Spanned, Value};

use super::SourceFile;
use crate::{
    model::{Namespace, Pattern, may_name_position},
    policy::{Checked, Config, Subject},
};

const EXAMPLE: &str = "write it as \"shop.orders\" = \"customerId\", or give a list of fields";

pub fn validate(
    source: &SourceFile,
    name: &Spanned<String>,
    table: &BTreeMap<Spanned<String>, Value>,
    config: &Config,
) -> Checked<Subject> {
    source.refuse_if(table.is_empty(), name.span(), "the subject names no collection", EXAMPLE)?;
    let mut subject = Subject::default();
    for (key, value) in table {
        let refuse = |problem: &str, fix: &str| source.error(key.span(), problem, fix);
        for (collection, value) in leaves(key.get_ref().trim().to_owned(), value) {
            let namespace: Option<Namespace> = collection.parse::<Pattern>().ok().and_then(|one| one.literal());
            let namespace = namespace
                .filter(|namespace| !namespace.is_reserved(&config.daemon.control_database))
                .ok_or_else(|| refuse("this is not the full name of one of the application's collections", EXAMPLE))?;
            let fields = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            source.refuse_if(fields.is_empty(), key.span(), "the list has no field", EXAMPLE)?;
            for field in fields {
                let text = field.as_str().ok_or_else(|| refuse("the value is not the name of a field", EXAMPLE))?;
                let path = source.field_path(&collection, &Spanned::new(key.span(), text.to_owned()))?;
                let fix = "name the array itself, which matches by any of its elements";
                source.refuse_if(may_name_position(&path), key.span(), "the field names a position", fix)?;
                subject.0.entry(namespace.clone()).or_default().push(path);
            }
        }
    }
    Ok(subject)
}

/// Without quotes, TOML reads `shop.orders` as a table in a table.
fn leaves(name: String, value: &Value) -> Vec<(String, &Value)> {
    match value.as_table().filter(|inner| !inner.is_empty()) {
        Some(inner) => inner.iter().flat_map(|(key, value)| leaves(format!("{name}.{key}"), value)).collect(),
        None => vec![(name, value)],
    }
}
