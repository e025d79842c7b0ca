//! What deletion was allowed, and what was shielded from it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use bson::{Document, doc};
use serde::Serialize;

use super::database::{Control, id};
use crate::{
    archive::Digest,
    model::Namespace,
    mongo::connect::{MongoError, locked},
    policy::{ApprovalRecords, Approved, PatternShield, Reach, Shield},
};

const APPROVED: &str = "grants";
const SHIELDS: &str = "shields";
const PATTERN_SHIELDS: &str = "pattern_shields";
const REACHES: &str = "reaches";
const SHARED_FROM: usize = 50;
const SHARED_FOR: Duration = Duration::from_secs(10);

fn digest(shield: &impl Serialize) -> Result<String, MongoError> {
    Ok(Digest::of(&bson::serialize_to_vec(shield)?).hex())
}

impl Control {
    pub async fn approval_records(&self) -> Result<ApprovalRecords, MongoError> {
        self.approval_records_with(self.all(APPROVED, doc! {}), doc! {}).await
    }

    /// As much of them as one collection's approvals depend on. The policy file was read at `loaded`.
    pub async fn approval_records_of(
        &self,
        namespace: &Namespace,
        members: &BTreeSet<Namespace>,
        loaded: Instant,
    ) -> Result<ApprovalRecords, MongoError> {
        let names: Vec<String> = members.iter().chain([namespace]).map(ToString::to_string).collect();
        let its_own = doc! { "namespace": { "$in": names } };
        let own = self.get::<Approved>(APPROVED, namespace.to_string().into()).await?;
        let Some(own) = own.filter(|approved| !approved.rules.is_empty()) else {
            return self.approval_records_with(self.approvals_of_others(namespace, loaded), its_own).await;
        };
        Ok(ApprovalRecords { approvals: vec![own], shields: self.all(SHIELDS, its_own).await?, ..<_>::default() })
    }

    /// Each new collection needs them all, so many are read once for several. A collection is then judged as if its
    /// turn had come a little sooner.
    async fn approvals_of_others(&self, namespace: &Namespace, loaded: Instant) -> Result<Vec<Approved>, MongoError> {
        let is_fresh = |(at, _): &&(Instant, _)| *at > loaded && at.elapsed() < SHARED_FOR;
        let known = locked(&self.mongo.shared.approvals).as_ref().filter(is_fresh).map(|(_, all)| Vec::clone(all));
        if let Some(mut known) = known {
            known.retain(|approved| approved.namespace != *namespace);
            return Ok(known);
        }
        let (at, all) = (Instant::now(), self.all(APPROVED, doc! {}).await?);
        *locked(&self.mongo.shared.approvals) = (all.len() >= SHARED_FROM).then(|| (at, all.clone()));
        Ok(all)
    }

    async fn approval_records_with(
        &self,
        approvals: impl Future<Output = Result<Vec<Approved>, MongoError>>,
        shields: Document,
    ) -> Result<ApprovalRecords, MongoError> {
        let (approvals, shields, pattern_shields, reaches) = tokio::try_join!(
            approvals,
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
