//! The receipts of requests to erase a person's data. None has the person's identifier.

use std::collections::BTreeSet;

use bson::doc;
use serde::{Deserialize, Serialize};

use super::{database::Control, trail::Signature};
use crate::{
    model::{Moment, Namespace},
    mongo::connect::MongoError,
};

const SUBJECT_REQUESTS: &str = "subject_requests";

#[derive(Clone, Serialize, Deserialize)]
pub struct SubjectReceipt {
    pub id: String,
    /// The name under `[subjects]`.
    pub subject: String,
    #[serde(flatten)]
    pub signature: Signature,
    pub finished_at: Option<Moment>,
    pub collections: Vec<SubjectCount>,
    /// What is left, or may be. Once it is finished, only what lies outside our reach.
    pub remains: BTreeSet<String>,
    /// Until it is finished: a salted digest, by which a later run knows that it is for the same person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SubjectCount {
    pub collection: Namespace,
    pub live: u64,
    /// Copies, with each version counted.
    pub archived: u64,
}

impl SubjectReceipt {
    pub fn count_in(&mut self, collection: &Namespace) -> &mut SubjectCount {
        let position = self.collections.iter().position(|count| count.collection == *collection).unwrap_or_else(|| {
            self.collections.push(SubjectCount { collection: collection.clone(), live: 0, archived: 0 });
            self.collections.len() - 1
        });
        &mut self.collections[position]
    }
}

impl Control {
    /// Oldest first.
    pub async fn subject_receipts(&self) -> Result<Vec<SubjectReceipt>, MongoError> {
        let mut receipts: Vec<SubjectReceipt> = self.all(SUBJECT_REQUESTS, doc! {}).await?;
        receipts.sort_by_key(|receipt| receipt.signature.at);
        Ok(receipts)
    }

    pub async fn save_subject_receipt(&self, receipt: &SubjectReceipt) -> Result<(), MongoError> {
        self.put(SUBJECT_REQUESTS, receipt.id.as_str().into(), receipt).await
    }
}
