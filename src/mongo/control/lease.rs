//! One worker at a time on each collection. Times are the server's.

use std::time::Duration;

use bson::doc;

use super::database::{Control, now_plus};
use crate::{
    model::Namespace,
    mongo::connect::{MongoError, number},
};

const LEASES: &str = "leases";

#[derive(Clone, Debug)]
pub struct Lease {
    pub namespace: Namespace,
    /// Rises with each holder. It is at least the server's time in milliseconds, so that batches stay in order
    /// even if the control database is dropped.
    pub epoch: u64,
    pub term: Duration,
    /// The last holder's epoch, if it did not give the lease back.
    pub(super) lapsed_epoch: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    Kept,
    Lost,
}

#[derive(serde::Deserialize)]
pub struct LeaseState {
    #[serde(rename = "_id")]
    pub namespace: String,
    pub holder: Option<String>,
    pub expires: bson::DateTime,
    pub last_turn_at: Option<bson::DateTime>,
    last_error: Option<String>,
    #[serde(default)]
    policy_errors: Vec<PolicyFailure>,
}

/// What a turn ended with, for `status`.
pub struct TurnErrors {
    pub collection: Option<String>,
    pub policies: Vec<PolicyFailure>,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct PolicyFailure {
    pub policy: String,
    pub error: String,
}

impl LeaseState {
    /// Of the last turn: the policy's own, then the whole collection's.
    pub fn errors_of(&self, policy: &str) -> Vec<String> {
        let own = self.policy_errors.iter().filter(|failure| failure.policy == policy).map(|failure| &failure.error);
        own.chain(&self.last_error).cloned().collect()
    }
}

impl Lease {
    pub(super) fn stored_epoch(&self) -> i64 {
        i64::try_from(self.epoch).unwrap_or(i64::MAX)
    }
}

impl Control {
    /// `None` while someone else holds it. The new holder must revoke the fences before it relies on it.
    pub async fn acquire(
        &self,
        namespace: &Namespace,
        holder: &str,
        term: Duration,
    ) -> Result<Option<Lease>, MongoError> {
        let id = namespace.to_string();
        // An upsert cannot ask for `$$NOW` in its query, so the document is made first.
        let lapsed = doc! { "_id": &id, "$expr": { "$lte": ["$expires", "$$NOW"] } };
        let take = vec![doc! { "$set": {
            "lapsed_epoch": { "$cond": [{ "$gt": ["$holder", null] }, "$epoch", null] },
            "holder": { "$literal": holder },
            "expires": now_plus(term),
            "epoch": { "$max": [{ "$add": ["$epoch", 1_i64] }, { "$toLong": "$$NOW" }] },
        } }];
        let mut taken = self.modify(LEASES, lapsed.clone(), take.clone(), false).await?;
        if taken.is_none()
            && self
                .insert_new(LEASES, doc! { "_id": &id, "epoch": 0_i64, "expires": bson::DateTime::from_millis(0) })
                .await?
        {
            taken = self.modify(LEASES, lapsed, take, false).await?;
        }
        Ok(taken.and_then(|taken| {
            let (epoch, lapsed_epoch) = (number(&taken, "epoch")?, number(&taken, "lapsed_epoch"));
            Some(Lease { namespace: namespace.clone(), epoch: epoch.unsigned_abs(), term, lapsed_epoch })
        }))
    }

    /// Asks daemons to leave the lease alone for a moment, so that a command gets it between two turns.
    pub async fn press_for(&self, namespace: &Namespace) -> Result<(), MongoError> {
        let ask = vec![doc! { "$set": { "wanted_until": now_plus(Duration::from_secs(3)) } }];
        self.modify(LEASES, doc! { "_id": namespace.to_string() }, ask, false).await.map(drop)
    }

    pub async fn is_pressed_for(&self, namespace: &Namespace) -> Result<bool, MongoError> {
        let wanted = doc! { "_id": namespace.to_string(), "$expr": { "$gt": ["$wanted_until", "$$NOW"] } };
        Ok(!self.all::<LeaseState>(LEASES, wanted).await?.is_empty())
    }

    pub async fn renew(&self, lease: &Lease) -> Result<Renewal, MongoError> {
        let ours =
            doc! { "_id": lease.namespace.to_string(), "epoch": lease.stored_epoch(), "holder": { "$ne": null } };
        let renewed =
            self.modify(LEASES, ours, vec![doc! { "$set": { "expires": now_plus(lease.term) } }], false).await?;
        Ok(if renewed.is_some() { Renewal::Kept } else { Renewal::Lost })
    }

    pub async fn release(&self, lease: &Lease, turn: Option<TurnErrors>) -> Result<(), MongoError> {
        let ours = doc! { "_id": lease.namespace.to_string(), "epoch": lease.stored_epoch() };
        let (mut free, mut update) = (doc! { "expires": bson::DateTime::from_millis(0), "holder": null }, doc! {});
        if let Some(TurnErrors { collection, policies }) = turn {
            free.extend(doc! { "last_error": collection, "policy_errors": bson::serialize_to_bson(&policies)? });
            update.insert("$currentDate", doc! { "last_turn_at": true });
        }
        update.insert("$set", free);
        self.modify(LEASES, ours, update, false).await.map(drop)
    }

    pub async fn leases(&self) -> Result<Vec<LeaseState>, MongoError> {
        self.all(LEASES, doc! {}).await
    }
}
