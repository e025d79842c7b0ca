//! One thing that is wrong, and what to do about it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    model::Namespace,
    mongo::read::observe::{Count, Group},
    policy::Code,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
    /// Data is being lost, or is about to be.
    Critical,
}

impl Severity {
    pub const ALL: [Self; 4] = [Self::Info, Self::Warning, Self::Error, Self::Critical];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// `None` for the server as a whole.
    pub namespace: Option<Namespace>,
    /// Holds nothing from any document, so it may be logged.
    pub message: String,
    /// Advice in words, or a mongosh script whose advice is in comments.
    pub fix: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
}

/// The documents behind a finding. Not for logs: an `_id` can be personal data.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evidence {
    #[serde(flatten)]
    pub documents: Count,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<&'static str, u64>,
    /// In relaxed Extended JSON.
    pub example_ids: Vec<serde_json::Value>,
}

impl Finding {
    pub fn new(code: Code, severity: Severity, on: Option<Namespace>, text: impl ToString, fix: impl ToString) -> Self {
        Self { code, severity, namespace: on, message: text.to_string(), fix: fix.to_string(), evidence: None }
    }

    /// Whether the fix is for mongosh, rather than advice in words.
    pub fn has_script(&self) -> bool {
        self.fix.starts_with("//")
    }

    pub(super) fn shown_by(self, evidence: impl Into<Evidence>) -> Self {
        Self { evidence: Some(evidence.into()), ..self }
    }
}

impl From<&Group> for Evidence {
    fn from(group: &Group) -> Self {
        let example_ids = group.examples.iter().map(|id| id.clone().into_relaxed_extjson()).collect();
        Self { documents: group.size, types: BTreeMap::new(), example_ids }
    }
}
