//! The archives that hold a collection's copies, and which of them holds its deleted documents.

use std::collections::BTreeSet;

use bson::doc;
use serde::{Deserialize, Serialize};

use super::database::{Control, id};
use crate::{model::Namespace, mongo::connect::MongoError};

const BINDINGS: &str = "anchors";
const EXPORTS: &str = "exports";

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

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct ArchivePlace {
    pub namespace: Namespace,
    #[serde(rename = "key")]
    pub url: String,
}

/// Who wrote to a folder last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastExport {
    pub policy: String,
    pub collection_uuid: String,
    /// Of its lease. No batch there has a later one.
    pub epoch: i64,
}

#[derive(Deserialize)]
pub struct WrittenFolder {
    #[serde(rename = "_id")]
    pub place: ArchivePlace,
    pub archive_id: String,
    pub last: LastExport,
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

    /// Call it before a batch is published there. `last` is `None` for a mirror.
    pub async fn note_export(
        &self,
        namespace: &Namespace,
        url: &str,
        archive_id: &str,
        last: Option<LastExport>,
    ) -> Result<(), MongoError> {
        let record = doc! { "archive_id": archive_id, "last": bson::serialize_to_bson(&last)? };
        self.put(EXPORTS, id(namespace, url), &record).await
    }

    /// Those that policies have exported to under any of these names.
    pub async fn written_folders(&self, names: &BTreeSet<Namespace>) -> Result<Vec<WrittenFolder>, MongoError> {
        let names: Vec<String> = names.iter().map(Namespace::to_string).collect();
        self.all(EXPORTS, doc! { "_id.namespace": { "$in": names }, "last": { "$ne": null } }).await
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
