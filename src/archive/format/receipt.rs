//! The receipt of a prune, an erase or a write-off.

use serde::{Deserialize, Serialize};

use super::{BatchId, Manifest, Positions};
use crate::model::{Moment, Namespace, TimeRange};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RemovalKind {
    Prune,
    Erase,
    /// Of batches whose data was gone already.
    #[serde(rename = "write-off")]
    WriteOff,
}

/// It holds neither the filter nor anything from a document.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemovalReceipt {
    pub kind: RemovalKind,
    pub namespace: Namespace,
    pub at: Moment,
    pub by: String,
    pub reason: String,
    pub batches: Vec<Removed>,
    /// An erasure's receipt is written with this, and loses it once a run has left nothing behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Unfinished>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Moment>,
    /// The `positions` of an erasure are no longer its plan, but what is gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_settled: bool,
    /// Salted digests of the names and types of the fields that an erasure went by. No document may have them now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    /// The name that the erase was given.
    pub collection: Namespace,
    /// A salted digest, by which a later run knows that it is after the same documents.
    pub filter_digest: String,
    /// What the last run left.
    pub remains: Vec<String>,
}

/// It has taken effect once this revision of the batch is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removed {
    pub batch: BatchId,
    pub revision: u64,
    pub documents: u64,
    pub is_whole: bool,
    pub exported_at: Option<Moment>,
    /// The times in a batch that was written off, if they are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<TimeRange>,
    /// The copies that an erasure takes.
    #[serde(default, skip_serializing_if = "Positions::is_empty")]
    pub positions: Positions,
    /// See [`Manifest::positions_base`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub positions_base: Option<u64>,
}

impl Removed {
    pub fn whole(batch: BatchId, revision: u64, documents: u64, exported_at: Option<Moment>) -> Self {
        let positions = Positions::default();
        Self { batch, revision, documents, is_whole: true, exported_at, range: None, positions, positions_base: None }
    }

    /// Whether its positions mean the same copies as those of `manifest`.
    pub(in crate::archive) fn counts_like(&self, manifest: &Manifest) -> bool {
        self.positions_base == manifest.positions_base()
    }
}
