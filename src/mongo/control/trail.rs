//! The durable record of who did what, when and why.

use std::collections::BTreeSet;

use bson::{doc, oid::ObjectId};
use serde::{Deserialize, Serialize};

use super::database::Control;
use crate::{
    archive::{OtherArchive, Removed},
    model::{Moment, Namespace},
    mongo::connect::MongoError,
};

pub const TRAIL: &str = "trail";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    pub reason: String,
    pub by: String,
    pub at: Moment,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrailEvent {
    pub action: String,
    pub namespace: Option<Namespace>,
    pub detail: String,
    /// What an erase is about to take, for when a backup replaces the archive with its receipts.
    #[serde(default, skip_serializing)]
    pub erased: Vec<Removed>,
    /// The archive of deleted documents that was written off whole.
    #[serde(default, skip_serializing)]
    pub written_off: Option<OtherArchive>,
    #[serde(flatten)]
    pub signature: Signature,
}

impl TrailEvent {
    pub fn new(action: &str, namespace: Option<&Namespace>, detail: String, signature: &Signature) -> Self {
        let (action, namespace, signature) = (action.to_owned(), namespace.cloned(), signature.clone());
        Self { action, namespace, detail, erased: Vec::new(), written_off: None, signature }
    }
}

impl Control {
    /// Call it before the change, so that no change goes unrecorded.
    pub async fn record(
        &self,
        action: &str,
        namespace: Option<&Namespace>,
        detail: String,
        signature: &Signature,
    ) -> Result<(), MongoError> {
        self.record_event(&TrailEvent::new(action, namespace, detail, signature)).await
    }

    pub async fn record_event(&self, event: &TrailEvent) -> Result<(), MongoError> {
        // An insert, so that a role which may add to the trail need not be able to change it.
        let mut stored = doc! { "_id": ObjectId::new() };
        stored.extend(bson::serialize_to_document(event)?);
        if !event.erased.is_empty() {
            stored.insert("erased", bson::serialize_to_bson(&event.erased)?);
        }
        if let Some(archive) = &event.written_off {
            stored.insert("written_off", bson::serialize_to_bson(archive)?);
        }
        self.insert_new(TRAIL, stored).await.map(drop)
    }

    /// Each collection that was restored, with the one that it was restored into.
    pub async fn restore_targets(&self) -> Result<BTreeSet<(Namespace, Namespace)>, MongoError> {
        let restores: Vec<TrailEvent> = self.all(TRAIL, doc! { "action": "restore" }).await?;
        let target = |detail: &str| detail.strip_prefix("into ")?.split(", ").next()?.parse().ok();
        Ok(restores.into_iter().filter_map(|event| event.namespace.zip(target(&event.detail))).collect())
    }

    /// Oldest first.
    pub async fn trail(&self) -> Result<Vec<TrailEvent>, MongoError> {
        let mut events: Vec<TrailEvent> = self.all(TRAIL, doc! {}).await?;
        events.sort_by_key(|event| event.signature.at);
        Ok(events)
    }

    /// Signs as this process's user, with the MongoDB login if there is one.
    pub async fn sign(&self, who: &str, reason: &str) -> Result<Signature, MongoError> {
        let info = self.mongo.login(false).await?;
        let users = info.get_array("authenticatedUsers").ok();
        let login = users.and_then(|users| users.first()?.as_document()?.get_str("user").ok());
        let by = login.map_or_else(|| who.to_owned(), |login| format!("{who} as {login}"));
        Ok(Signature { reason: reason.trim().to_owned(), by, at: self.mongo.server().await?.now })
    }
}
