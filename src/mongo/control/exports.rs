//! The archives that hold a collection's copies, and which of them holds its deleted documents.

use std::collections::{BTreeMap, BTreeSet};

use bson::{Uuid, doc};
use serde::{Deserialize, Serialize};

use super::{
    database::{Control, id},
    lease::Lease,
};
use crate::{
    model::Namespace,
    mongo::connect::{MongoError, QUICK},
};

const BINDINGS: &str = "anchors";
const EXPORTS: &str = "exports";
const SPANS: &str = "export_spans";

/// The archive that holds a collection's deleted documents.
#[derive(Serialize, Deserialize)]
pub struct ArchiveBinding {
    pub archive_id: String,
    pub collection_uuid: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct UsedArchive {
    #[serde(rename = "_id")]
    pub place: ArchivePlace,
    pub archive_id: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ArchivePlace {
    pub namespace: Namespace,
    #[serde(rename = "key")]
    pub url: String,
}

/// A policy, and the folder that it exports a collection to. A copy of that folder has the same `archive_id`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exporter {
    pub archive_id: String,
    pub policy: String,
    pub place: ArchivePlace,
}

/// The epochs of the first and the last lease under which it exported.
#[derive(Deserialize)]
pub struct ExportSpan {
    pub exporter: Exporter,
    pub first: u64,
    pub last: u64,
}

#[derive(Deserialize)]
struct ExportSpans {
    spans: BTreeMap<String, ExportSpan>,
}

impl Exporter {
    /// A policy's name may not be fit for a field's.
    fn key(&self) -> String {
        hex::encode(format!("{} {}", self.archive_id, self.policy))
    }
}

impl Control {
    pub async fn binding(&self, namespace: &Namespace, location: &str) -> Result<Option<ArchiveBinding>, MongoError> {
        self.get(BINDINGS, id(namespace, location)).await
    }

    pub async fn set_binding(
        &self,
        namespace: &Namespace,
        url: &str,
        binding: &ArchiveBinding,
    ) -> Result<(), MongoError> {
        self.put(BINDINGS, id(namespace, url), binding).await
    }

    /// Call it before a batch is published there.
    pub async fn note_export(&self, namespace: &Namespace, url: &str, archive_id: &str) -> Result<(), MongoError> {
        self.put(EXPORTS, id(namespace, url), &doc! { "archive_id": archive_id }).await
    }

    /// The same, for the collection with this UUID under whatever name.
    pub async fn note_export_span(&self, uuid: Uuid, exporter: &Exporter, lease: &Lease) -> Result<(), MongoError> {
        let (field, epoch) = (|name| format!("spans.{}.{name}", exporter.key()), lease.stored_epoch());
        let update = doc! {
            "$set": { field("exporter"): bson::serialize_to_bson(exporter)? },
            "$min": { field("first"): epoch },
            "$max": { field("last"): epoch },
        };
        let statement = doc! { "q": { "_id": uuid.to_string() }, "u": update, "upsert": true };
        self.write(doc! { "update": SPANS, "updates": [statement] }, QUICK).await.map(drop)
    }

    pub async fn export_spans(&self, uuid: Uuid) -> Result<Vec<ExportSpan>, MongoError> {
        let stored = self.get::<ExportSpans>(SPANS, uuid.to_string().into()).await?;
        Ok(stored.into_iter().flat_map(|stored| stored.spans.into_values()).collect())
    }

    pub(super) async fn forget_export_spans(&self, uuid: &str) -> Result<(), MongoError> {
        self.remove(SPANS, doc! { "_id": uuid }).await
    }

    /// Every archive that has been written to or deleted against, for one collection or for all.
    pub async fn used_archives(&self, namespace: Option<&Namespace>) -> Result<BTreeSet<UsedArchive>, MongoError> {
        let query = namespace.map(|one| doc! { "_id.namespace": one.to_string() }).unwrap_or_default();
        let (bound, exported) = tokio::try_join!(self.all(BINDINGS, query.clone()), self.all(EXPORTS, query))?;
        Ok(Vec::into_iter(bound).chain(exported).collect())
    }

    pub async fn forget_archive(&self, namespace: &Namespace, url: &str) -> Result<(), MongoError> {
        self.remove(EXPORTS, doc! { "_id": id(namespace, url) }).await?;
        self.remove(BINDINGS, doc! { "_id": id(namespace, url) }).await
    }
}
