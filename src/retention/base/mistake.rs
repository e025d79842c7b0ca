//! A mistake in what was typed. It names fields and types, never values.

use bson::{Document, doc};

use crate::model::Namespace;

pub const LEGACY_UUID: &str = "legacy UUID";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mistake {
    #[error("no archive holds {}{}", name.escaped(), match near {
        Some(_) => hint(near),
        None => "; `retentiond archive list` shows what is archived".into(),
    })]
    Collection { name: Namespace, near: Option<String> },
    #[error("there is no collection {}{}", name.escaped(), match near {
        Some(_) => hint(near),
        None => "; check its spelling and case".into(),
    })]
    Absent { name: Namespace, near: Option<String> },
    #[error("no document was found with the field {path:?}{}", match near {
        Some(_) => hint(near),
        None => "; check its name against a document, and that the policy's `fields` do not leave it out".into(),
    })]
    Field { path: String, near: Option<String> },
    #[error("{path:?} has the type {} in the documents, but {given} in the query{}", stored.join(" or "), advice(stored))]
    Type { path: String, stored: Vec<&'static str>, given: &'static str },
    #[error(
        "{path:?} seems to hold this text in an encoding other than UTF-8, which no query can match; select those documents by another field, such as _id"
    )]
    Encoding { path: String },
    #[error("the range of {path:?} starts later than it ends; swap its two dates")]
    Swapped { path: String },
    #[error("the start is later than the end; swap them")]
    SwappedBounds,
    #[error("the start and the end are the same, and the end is not included; for one day, end with the next")]
    SameBounds,
}

impl Mistake {
    /// Whether it is one whatever the documents hold.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Swapped { .. } | Self::SwappedBounds | Self::SameBounds)
    }

    /// A query for the documents that would show that it is no mistake.
    pub fn counterexample(&self) -> Option<Document> {
        match self {
            Self::Field { path, .. } => Some(doc! { path: { "$exists": true } }),
            Self::Type { path, given, .. } => {
                Some(doc! { path: { "$type": if *given == LEGACY_UUID { "binData" } else { *given } } })
            }
            _ => None,
        }
    }
}

fn advice(stored: &[&str]) -> &'static str {
    match stored.first().copied().unwrap_or_default() {
        _ if stored.contains(&"decimal") && stored.contains(&"double") => {
            r#"; no one number matches both, so write it in the form {$in: [Decimal128("19.90"), 19.90]}"#
        }
        _ if stored.contains(&"decimal") => {
            r#"; write it in the form Decimal128("19.90") or {"$numberDecimal": "19.90"}"#
        }
        "number" | "bool" => "; write it without quotes",
        "string" => "; write it in double quotes",
        "objectId" => r#"; write ObjectId("...") or {"$oid": "..."}"#,
        "date" => r#"; write ISODate("2026-01-31T00:00:00Z") or {"$date": "2026-01-31T00:00:00Z"}"#,
        "binData" => r#"; write UUID("...") or {"$uuid": "..."} for a UUID, or else BinData(0, "...")"#,
        LEGACY_UUID => r#"; write BinData(3, "...") with the base64 that `archive find` prints"#,
        "timestamp" => "; write Timestamp({t: ..., i: ...})",
        "object" => "; name a field inside it, after a dot",
        _ => "",
    }
}

pub fn hint(near: &Option<String>) -> String {
    near.as_ref().map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
}
