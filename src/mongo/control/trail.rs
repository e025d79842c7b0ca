//! The durable record of who did what, when and why, and the totals of the receipts.

use bson::{doc, oid::ObjectId};
use serde::{Deserialize, Serialize};

use super::database::{Control, RECEIPTS};
use crate::{
    archive::Removed,
    model::{Moment, Namespace, TimeRange},
    mongo::connect::{MongoError, QUICK},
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
    #[serde(flatten)]
    pub signature: Signature,
}

#[derive(Deserialize)]
pub struct ReceiptSum {
    pub namespace: Namespace,
    pub policy: String,
    pub deleted: u64,
    pub without_copy: u64,
    pub skipped: u64,
    pub unconfirmed: u64,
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
        let (action, namespace, signature) = (action.to_owned(), namespace.cloned(), signature.clone());
        self.record_event(&TrailEvent { action, namespace, detail, erased: Vec::new(), signature }).await
    }

    pub async fn record_event(&self, event: &TrailEvent) -> Result<(), MongoError> {
        // An insert, so that a role which may add to the trail need not be able to change it.
        let mut stored = doc! { "_id": ObjectId::new() };
        stored.extend(bson::serialize_to_document(event)?);
        if !event.erased.is_empty() {
            stored.insert("erased", bson::serialize_to_bson(&event.erased)?);
        }
        self.insert_new(TRAIL, stored).await.map(drop)
    }

    /// Oldest first.
    pub async fn trail(&self) -> Result<Vec<TrailEvent>, MongoError> {
        let mut events: Vec<TrailEvent> = self.all(TRAIL, doc! {}).await?;
        events.sort_by_key(|event| event.signature.at);
        Ok(events)
    }

    /// By collection and policy, for the receipts that were last added to in `period`.
    pub async fn receipt_sums(&self, period: TimeRange) -> Result<Vec<ReceiptSum>, MongoError> {
        let pipeline = [
            doc! { "$match": { "at": { "$gte": period.from, "$lt": period.to } } },
            doc! { "$group": {
                "_id": ["$namespace", "$policy"],
                "namespace": { "$first": "$namespace" },
                "policy": { "$first": "$policy" },
                "deleted": { "$sum": "$deleted" },
                "without_copy": { "$sum": { "$cond": [{ "$eq": ["$archive", null] }, "$deleted", 0] } },
                "skipped": { "$sum": "$skipped" },
                "unconfirmed": { "$sum": "$unconfirmed" },
            } },
        ];
        let rows = self.mongo.aggregate(&Namespace::new(&self.database, RECEIPTS), &pipeline, QUICK).await?;
        rows.into_iter().map(|row| Ok(bson::deserialize_from_document(row)?)).collect()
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
