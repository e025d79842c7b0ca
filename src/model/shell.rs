//! Commands for people to paste into mongosh, in which every name stays a string.

use super::namespace::Namespace;

/// A JavaScript string literal.
pub fn quote(text: &str) -> String {
    // JSON allows these two in a string, but a terminal's line editor ends the line at them.
    serde_json::Value::from(text).to_string().replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029")
}

/// Text that cannot end a `//` comment. JavaScript ends one at the two Unicode separators as well.
pub fn one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}

pub fn collection(namespace: &Namespace) -> String {
    format!("db.getSiblingDB({}).getCollection({})", quote(&namespace.database), quote(&namespace.collection))
}

pub fn create_index(namespace: &Namespace, field: &str) -> String {
    create_compound_index(namespace, [field])
}

pub fn create_compound_index(namespace: &Namespace, fields: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let key: Vec<String> = fields.into_iter().map(|field| format!("{}: 1", quote(field.as_ref()))).collect();
    format!("{}.createIndex({{{}}})", collection(namespace), key.join(", "))
}

/// One word of a POSIX shell's command line.
pub fn word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c)) && !text.starts_with('-');
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
