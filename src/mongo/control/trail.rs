//! The durable record of who did what, when and why, and the totals of the receipts.

use std::collections::BTreeMap;

use bson::{doc, oid::ObjectId};
use serde::{Deserialize, Serialize};

use super::{Control, RECEIPTS};
use crate::{
    mongo::{
        MongoError,
        client::{QUICK, number},
    },
    policy::{Moment, Namespace},
};

const TRAIL: &str = "trail";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    pub reason: String,
    pub by: String,
    pub at: Moment,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub action: String,
    pub namespace: Option<Namespace>,
    pub detail: String,
    #[serde(flatten)]
    pub signature: Signature,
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
        let event =
            Event { action: action.to_owned(), namespace: namespace.cloned(), detail, signature: signature.clone() };
        self.put(TRAIL, ObjectId::new().into(), &event).await
    }

    /// Oldest first.
    pub async fn trail(&self) -> Result<Vec<Event>, MongoError> {
        let mut events: Vec<Event> = self.all(TRAIL, doc! {}).await?;
        events.sort_by_key(|event| event.signature.at);
        Ok(events)
    }

    /// Documents deleted so far, by collection and policy.
    pub async fn deleted_totals(&self) -> Result<BTreeMap<(String, String), u64>, MongoError> {
        let group = doc! { "$group": { "_id": { "namespace": "$namespace", "policy": "$policy" }, "deleted": { "$sum": "$deleted" } } };
        let rows = self
            .mongo
            .collect(&self.database, doc! { "aggregate": RECEIPTS, "pipeline": [group], "cursor": {} }, QUICK)
            .await?;
        let total = |row: &bson::Document| {
            let id = row.get_document("_id").ok()?;
            Some((
                (id.get_str("namespace").ok()?.to_owned(), id.get_str("policy").ok()?.to_owned()),
                number(row, "deleted")?.unsigned_abs(),
            ))
        };
        Ok(rows.iter().filter_map(total).collect())
    }

    /// Signs as this process's user, with the MongoDB login if there is one.
    pub async fn sign(&self, who: &str, reason: &str) -> Result<Signature, MongoError> {
        let status = self.mongo.command("admin", doc! { "connectionStatus": 1 }, QUICK).await?;
        let users = status.get_document("authInfo").and_then(|info| info.get_array("authenticatedUsers")).ok();
        let login = users.and_then(|users| users.first()?.as_document()?.get_str("user").ok());
        let by = login.map_or_else(|| who.to_owned(), |login| format!("{who} as {login}"));
        Ok(Signature { reason: reason.trim().to_owned(), by, at: self.mongo.server().await?.now })
    }
}
