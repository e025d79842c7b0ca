//! The full name of a collection.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Namespace {
    pub database: String,
    pub collection: String,
}

#[derive(Debug, thiserror::Error)]
#[error("write the database and the collection with a dot between them, such as shop.orders")]
pub struct BadNamespace;

impl Namespace {
    pub fn new(database: &str, collection: &str) -> Self {
        Self { database: database.to_owned(), collection: collection.to_owned() }
    }

    /// For logs, where a name must not start a line of its own.
    pub fn escaped(&self) -> String {
        self.to_string().escape_debug().to_string()
    }

    pub fn is_reserved_database(database: &str, control_database: &str) -> bool {
        ["admin", "config", "local", control_database].contains(&database)
    }

    /// MongoDB's own collections and ours, which no policy may reach.
    pub fn is_reserved(&self, control_database: &str) -> bool {
        Self::is_reserved_database(&self.database, control_database) || self.collection.starts_with("system.")
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.collection)
    }
}

impl FromStr for Namespace {
    type Err = BadNamespace;
    fn from_str(text: &str) -> Result<Self, BadNamespace> {
        match text.split_once('.') {
            Some((database, collection)) if !database.is_empty() && !collection.is_empty() && !text.contains('\0') => {
                Ok(Self::new(database, collection))
            }
            _ => Err(BadNamespace),
        }
    }
}

impl From<Namespace> for String {
    fn from(namespace: Namespace) -> Self {
        namespace.to_string()
    }
}

impl TryFrom<String> for Namespace {
    type Error = BadNamespace;
    fn try_from(text: String) -> Result<Self, BadNamespace> {
        text.parse()
    }
}
