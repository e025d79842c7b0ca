//! One policy's work on one collection, with all that it needs at hand.

use std::sync::Arc;

use super::{Refusal, Tally, WorkError, job::Job, subject::Subject, tenure::Tenure};
use crate::{
    archive::{Check, Claimant, Digest, Origin, Owner, Publisher, Scheme, Shelf, Stager, Standing, Store},
    mongo::{
        Mongo,
        control::{Control, Progress},
        scan::TimeAccess,
    },
    policy::{Moment, Policy},
};

pub struct Task<'a> {
    pub job: &'a Job,
    pub mongo: &'a Mongo,
    pub control: Control,
    pub tally: &'a Arc<Tally>,
    pub tenure: &'a Tenure,
    pub subject: &'a Subject,
    pub policy: Arc<Policy>,
    pub scheme: Scheme,
    pub access: TimeAccess,
    pub destination: Option<Destination>,
    /// The identity of the control database.
    pub cluster: &'a str,
    /// The time from which this cycle's cutoffs are taken.
    pub now: Moment,
}

pub struct Destination {
    pub shelf: Shelf,
    pub owner: Owner,
    pub standing: Standing,
}

impl Destination {
    pub async fn claim(policy: &Policy, subject: &Subject, cluster: &str) -> Result<Option<Self>, WorkError> {
        let Some(archive) = policy.store() else { return Ok(None) };
        let shelf = Store::open(archive).await?.shelf(subject.namespace());
        let claimant = Claimant { cluster, collection_uuid: subject.uuid };
        let owner = shelf.claim(&claimant).await?;
        match owner.standing(subject.namespace(), &claimant) {
            Standing::Foreign => Err(Refusal::ForeignArchive(archive.name.clone()).into()),
            standing => Ok(Some(Self { shelf, owner, standing })),
        }
    }
}

impl Task<'_> {
    /// Documents before this time are past retention.
    pub fn retention_cutoff(&self) -> Moment {
        self.policy.retain.map_or(Moment::MIN, |retain| self.now - retain)
    }

    pub async fn progress(&self) -> Result<Progress, WorkError> {
        let archive_id = self.destination.as_ref().map(|destination| &destination.owner.archive_id);
        let scope = serde_json::json!([archive_id, self.scheme, self.policy.filter.as_ref().map(ToString::to_string)]);
        let scope = Digest::of(scope.to_string().as_bytes()).hex();
        Ok(self.control.progress(self.subject.namespace(), &self.policy.name, &scope).await?)
    }

    pub fn stager(&self, check: Check, cutoff: Moment) -> Option<Stager> {
        let origin = Origin {
            cluster: self.cluster.to_owned(),
            namespace: self.subject.namespace().clone(),
            scheme: self.scheme.clone(),
            options: self.subject.collection.options.clone(),
            indexes: Origin::specifications(self.subject.indexes.iter().map(|index| index.0.clone())),
            policy: self.policy.name.clone(),
            cutoff,
            exported_at: self.subject.server.now,
        };
        Some(Stager::new(self.destination.as_ref()?.shelf.clone(), origin, check, self.tenure.upcoming_batch()))
    }

    pub fn publisher(&self) -> Option<Publisher> {
        self.destination
            .as_ref()
            .map(|destination| Publisher::new(destination.shelf.clone(), destination.owner.clone()))
    }
}
