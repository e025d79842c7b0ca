//! What deletion was allowed, and what was shielded from it.

use bson::{Document, doc};
use serde::Serialize;

use super::database::{Control, id};
use crate::{
    archive::Digest,
    model::Namespace,
    mongo::connect::MongoError,
    policy::{ApprovalRecords, Approved, PatternShield, Reach, Shield},
};

const APPROVED: &str = "grants";
const SHIELDS: &str = "shields";
const PATTERN_SHIELDS: &str = "pattern_shields";
const REACHES: &str = "reaches";

fn digest(shield: &impl Serialize) -> Result<String, MongoError> {
    Ok(Digest::of(&bson::serialize_to_vec(shield)?).hex())
}

impl Control {
    pub async fn approval_records(&self) -> Result<ApprovalRecords, MongoError> {
        self.approval_records_with(doc! {}).await
    }

    /// As much of them as one collection's approvals depend on.
    pub async fn approval_records_of(&self, namespace: &Namespace) -> Result<ApprovalRecords, MongoError> {
        let its_own = doc! { "namespace": namespace.to_string() };
        let approved = self.get::<Approved>(APPROVED, namespace.to_string().into()).await?;
        let Some(approved) = approved.filter(|approved| !approved.rules.is_empty()) else {
            return self.approval_records_with(its_own).await;
        };
        let shields = self.all(SHIELDS, its_own).await?;
        Ok(ApprovalRecords { approvals: vec![approved], shields, ..ApprovalRecords::default() })
    }

    async fn approval_records_with(&self, shields: Document) -> Result<ApprovalRecords, MongoError> {
        let (approvals, shields, pattern_shields, reaches) = tokio::try_join!(
            self.all(APPROVED, doc! {}),
            self.all(SHIELDS, shields),
            self.all(PATTERN_SHIELDS, doc! {}),
            self.all(REACHES, doc! {})
        )?;
        Ok(ApprovalRecords { approvals, shields, pattern_shields, reaches })
    }

    pub async fn save_approved(&self, approved: &Approved) -> Result<(), MongoError> {
        self.put(APPROVED, approved.namespace.to_string().into(), approved).await
    }

    pub async fn save_reach(&self, reach: &Reach) -> Result<(), MongoError> {
        self.put(REACHES, reach.policy.as_str().into(), reach).await
    }

    pub async fn save_shield(&self, shield: &Shield) -> Result<(), MongoError> {
        self.put(SHIELDS, id(&shield.namespace, &digest(shield)?), shield).await
    }

    pub async fn save_pattern_shield(&self, shield: &PatternShield) -> Result<(), MongoError> {
        self.put(PATTERN_SHIELDS, digest(&shield.unapproved())?.into(), shield).await
    }

    pub async fn remove_shield(&self, shield: &Shield) -> Result<(), MongoError> {
        let same =
            doc! { "namespace": shield.namespace.to_string(), "policy": &shield.policy, "filter": &shield.filter };
        self.remove(SHIELDS, same).await
    }
}
