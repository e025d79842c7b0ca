//! One policy's work on one collection, with all that it needs at hand.

use std::sync::Arc;

use super::{Outcome, Refusal, Tally, WorkError, holds::HoldCopies, job::Job, subject::Subject, tenure::Tenure};
use crate::{
    archive::{Check, Origin, Owner, Publisher, Scheme, Shelf, Stager, Standing, Store, WrittenFor},
    mongo::{
        Mongo,
        control::{Anchor, Control, Progress},
        scan::TimeAccess,
    },
    policy::{ArchiveConfig, Moment, Policy},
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
    pub hold_copies: HoldCopies,
    /// The identity of the control database.
    pub cluster: &'a str,
    /// The time from which this cycle's cutoffs are taken.
    pub now: Moment,
}

pub struct Destination {
    pub shelf: Shelf,
    pub owner: Owner,
    pub standing: Standing,
    location: String,
}

/// Whether the folder that documents were deleted against has gone from its place, as an unmounted disk's does.
pub(super) async fn has_vanished(
    control: &Control,
    archive: &ArchiveConfig,
    shelf: &Shelf,
    subject: &Subject,
) -> Result<bool, WorkError> {
    let anchor = control.anchor(subject.namespace(), &archive.location.to_string()).await?;
    match anchor.filter(|anchor| anchor.collection_uuid == subject.uuid.to_string()) {
        Some(anchor) => Ok(shelf.owner().await?.is_none_or(|owner| owner.archive_id != anchor.archive_id)),
        None => Ok(false),
    }
}

/// What [`Destination::claim`] would find wrong with the policy's archive. It only reads.
pub(super) async fn archive_fault(
    control: &Control,
    policy: &Policy,
    subject: &Subject,
) -> Result<Option<Refusal>, WorkError> {
    let Some(archive) = policy.store() else { return Ok(None) };
    let shelf = Store::open(archive).await?.shelf(subject.namespace());
    if has_vanished(control, archive, &shelf, subject).await? {
        return Ok(Some(Refusal::VanishedArchive(archive.name.clone())));
    }
    let cluster = control.identity().await?.unwrap_or_default();
    Ok(match shelf.owner().await?.map(|owner| owner.standing(subject.namespace(), &subject.claimant(&cluster))) {
        Some(Standing::Foreign) => Some(Refusal::ForeignArchive(archive.name.clone())),
        Some(Standing::ControlReplaced) => Some(Refusal::ControlReplaced),
        Some(Standing::Ours) | None => None,
    })
}

impl Destination {
    pub async fn claim(
        control: &Control,
        policy: &Policy,
        subject: &Subject,
        cluster: &str,
    ) -> Result<Option<Self>, WorkError> {
        let Some(archive) = policy.store() else { return Ok(None) };
        let shelf = Store::open(archive).await?.shelf(subject.namespace());
        if has_vanished(control, archive, &shelf, subject).await? {
            return Err(Refusal::VanishedArchive(archive.name.clone()).into());
        }
        let claimant = subject.claimant(cluster);
        let mut owner = shelf.claim(&claimant).await?;
        if owner.namespace != shelf.namespace {
            return Err(Refusal::SharedFolder { archive: archive.name.clone(), owner: owner.namespace }.into());
        }
        let standing = owner.standing(subject.namespace(), &claimant);
        if standing == Standing::Foreign {
            return Err(Refusal::ForeignArchive(archive.name.clone()).into());
        }
        if let Some(lineage) = control.lineage(subject.uuid).await? {
            shelf.note_former_names(&mut owner, lineage.former_names()).await?;
        }
        shelf.clear_abandoned(subject.server.now).await?;
        shelf.extend_index(&owner).await?;
        Ok(Some(Self { shelf, owner, standing, location: archive.location.to_string() }))
    }
}

impl Task<'_> {
    /// Documents before this time are past retention.
    pub fn retention_cutoff(&self) -> Moment {
        self.policy.retain.map_or(Moment::MIN, |retain| self.now - retain)
    }

    /// Checkpoints belong to one archive, so they start over when its files do.
    pub async fn progress(&self) -> Result<Progress, WorkError> {
        let stored = self.subject.progress(&self.control, &self.policy).await?;
        let archive_id = self.destination.as_ref().map(|destination| destination.owner.archive_id.clone());
        if stored.archive_id == archive_id {
            return Ok(stored);
        }
        Ok(Progress { archive_id, ..Progress::fresh(&stored.namespace, &stored.policy, &stored.scope) })
    }

    /// Saves what was done before `outcome`, even if that is a failure.
    pub async fn save(&self, progress: &Progress, outcome: Result<Outcome, WorkError>) -> Result<Outcome, WorkError> {
        let saved = self.control.save_progress(progress).await;
        outcome.and_then(|outcome| Ok(saved.map(|()| outcome)?))
    }

    /// Records that this folder is about to hold the only copy of something.
    pub async fn anchor_archive(&self) -> Result<(), WorkError> {
        let Some(Destination { owner, location, .. }) = &self.destination else { return Ok(()) };
        let anchor = Anchor { archive_id: owner.archive_id.clone(), collection_uuid: self.subject.uuid.to_string() };
        Ok(self.control.set_anchor(self.subject.namespace(), location, Some(&anchor)).await?)
    }

    /// Documents before this time have been pruned for their age, and are not exported again unless to be deleted.
    pub fn pruned_before(&self) -> Moment {
        let pruned = self.destination.as_ref().and_then(|destination| destination.owner.pruned_before);
        pruned.zip(self.policy.archive_retain).map_or(Moment::MIN, |(pruned, retain)| pruned.min(self.now - retain))
    }

    pub fn stager(&self, check: Check, cutoff: Moment, written_for: WrittenFor) -> Option<Stager> {
        let origin = self.subject.origin(&self.policy, self.scheme.clone(), self.cluster, cutoff);
        let origin = Origin { written_for: Some(written_for), ..origin };
        Some(Stager::new(self.destination.as_ref()?.shelf.clone(), origin, check, self.tenure.upcoming_batch()))
    }

    pub fn publisher(&self) -> Option<Publisher> {
        self.destination
            .as_ref()
            .map(|destination| Publisher::new(destination.shelf.clone(), destination.owner.clone()))
    }
}
