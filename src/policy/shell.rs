//! Commands for people to paste into mongosh, in which every name stays a string.

use super::Namespace;

/// A JavaScript string literal.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn collection(namespace: &Namespace) -> String {
    format!("db.getSiblingDB({}).getCollection({})", quote(&namespace.database), quote(&namespace.collection))
}

pub fn create_time_index(namespace: &Namespace, field: &str) -> String {
    format!("{}.createIndex({{{}: 1}})", collection(namespace), quote(field))
}
