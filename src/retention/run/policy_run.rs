//! One policy's work on one collection, with all that it needs at hand.

use std::sync::Arc;

use super::job::{Context, TurnOutcome};
use crate::{
    archive::{Check, CollectionArchive, Origin, Owner, Publisher, Scheme, Stager, Standing, Store, WrittenFor},
    model::Moment,
    mongo::{
        Mongo,
        control::{ArchiveBinding, Control, Progress},
        read::TimeAccess,
    },
    policy::{ArchiveConfig, Policy},
    retention::{
        base::{CollectionInfo, LeaseGuard, Refusal, Tally, WorkError},
        holds::HoldCopies,
    },
};

pub struct PolicyRun<'a> {
    pub context: &'a Context,
    pub mongo: &'a Mongo,
    pub control: Control,
    pub tally: &'a Arc<Tally>,
    pub lease_guard: &'a LeaseGuard,
    pub info: &'a CollectionInfo,
    pub policy: Arc<Policy>,
    pub scheme: Scheme,
    pub access: TimeAccess,
    pub destination: Option<ClaimedArchive>,
    pub hold_copies: HoldCopies,
    /// The identity of the control database.
    pub cluster: &'a str,
    /// The time from which this cycle's cutoffs are taken.
    pub now: Moment,
}

pub struct ClaimedArchive {
    pub archive: CollectionArchive,
    pub owner: Owner,
    pub standing: Standing,
    location: String,
}

/// Whether the folder that documents were deleted against has gone from its place, as an unmounted disk's does.
pub async fn has_vanished(
    control: &Control,
    settings: &ArchiveConfig,
    archive: &CollectionArchive,
    info: &CollectionInfo,
) -> Result<bool, WorkError> {
    let anchor = control.anchor(info.namespace(), &settings.location.to_string()).await?;
    match anchor.filter(|anchor| anchor.collection_uuid == info.uuid.to_string()) {
        Some(anchor) => Ok(archive.owner().await?.is_none_or(|owner| owner.archive_id != anchor.archive_id)),
        None => Ok(false),
    }
}

/// What [`ClaimedArchive::claim`] would find wrong with the policy's archive. It only reads.
pub async fn archive_fault(
    control: &Control,
    policy: &Policy,
    info: &CollectionInfo,
) -> Result<Option<Refusal>, WorkError> {
    let Some(settings) = policy.store() else { return Ok(None) };
    let archive = Store::open(settings).await?.archive(info.namespace());
    if has_vanished(control, settings, &archive, info).await? {
        return Ok(Some(Refusal::VanishedArchive(settings.name.clone())));
    }
    let cluster = control.identity().await?.unwrap_or_default();
    Ok(match archive.owner().await?.map(|owner| owner.standing(info.namespace(), &info.claimant(&cluster))) {
        Some(Standing::Foreign) => Some(Refusal::ForeignArchive(settings.name.clone())),
        Some(Standing::ControlReplaced) => Some(Refusal::ControlReplaced),
        Some(Standing::Ours) | None => None,
    })
}

impl ClaimedArchive {
    pub async fn claim(
        control: &Control,
        policy: &Policy,
        info: &CollectionInfo,
        cluster: &str,
    ) -> Result<Option<Self>, WorkError> {
        let Some(settings) = policy.store() else { return Ok(None) };
        let archive = Store::open(settings).await?.archive(info.namespace());
        if has_vanished(control, settings, &archive, info).await? {
            return Err(Refusal::VanishedArchive(settings.name.clone()).into());
        }
        let claimant = info.claimant(cluster);
        let mut owner = archive.claim(&claimant).await?;
        if owner.namespace != archive.namespace {
            return Err(Refusal::SharedFolder { archive: settings.name.clone(), owner: owner.namespace }.into());
        }
        let standing = owner.standing(info.namespace(), &claimant);
        if standing == Standing::Foreign {
            return Err(Refusal::ForeignArchive(settings.name.clone()).into());
        }
        if let Some(lineage) = control.lineage(info.uuid).await? {
            archive.note_former_names(&mut owner, lineage.former_names()).await?;
        }
        archive.clear_abandoned(info.server.now).await?;
        archive.extend_index(&owner).await?;
        Ok(Some(Self { archive, owner, standing, location: settings.location.to_string() }))
    }
}

impl PolicyRun<'_> {
    /// Documents before this time are past retention.
    pub fn retention_cutoff(&self) -> Moment {
        self.policy.retain().map_or(Moment::MIN, |retain| self.now - retain)
    }

    /// Checkpoints belong to one archive, so they start over when its files do.
    pub async fn progress(&self) -> Result<Progress, WorkError> {
        let stored = self.info.progress(&self.control, &self.policy).await?;
        let archive_id = self.destination.as_ref().map(|destination| destination.owner.archive_id.clone());
        if stored.archive_id == archive_id {
            return Ok(stored);
        }
        Ok(Progress { archive_id, ..Progress::fresh(&stored.namespace, &stored.policy, &stored.scope) })
    }

    /// Saves what was done before `outcome`, even if that is a failure.
    pub async fn save(
        &self,
        progress: &Progress,
        outcome: Result<TurnOutcome, WorkError>,
    ) -> Result<TurnOutcome, WorkError> {
        let saved = self.control.save_progress(progress).await;
        outcome.and_then(|outcome| Ok(saved.map(|()| outcome)?))
    }

    /// Records that this folder is about to hold the only copy of something.
    pub async fn anchor_archive(&self) -> Result<(), WorkError> {
        let Some(ClaimedArchive { owner, location, .. }) = &self.destination else { return Ok(()) };
        let anchor =
            ArchiveBinding { archive_id: owner.archive_id.clone(), collection_uuid: self.info.uuid.to_string() };
        Ok(self.control.set_anchor(self.info.namespace(), location, Some(&anchor)).await?)
    }

    /// Documents before this time have been pruned for their age, and are not exported again unless to be deleted.
    pub fn pruned_before(&self) -> Moment {
        let pruned = self.destination.as_ref().and_then(|destination| destination.owner.pruned_before);
        pruned.zip(self.policy.archive_retain()).map_or(Moment::MIN, |(pruned, retain)| pruned.min(self.now - retain))
    }

    pub fn stager(&self, check: Check, cutoff: Moment, written_for: WrittenFor) -> Option<Stager> {
        let origin = self.info.origin(&self.policy, self.scheme.clone(), self.cluster, cutoff);
        let origin = Origin { written_for: Some(written_for), ..origin };
        Some(Stager::new(self.destination.as_ref()?.archive.clone(), origin, check, self.lease_guard.upcoming_batch()))
    }

    pub fn publisher(&self) -> Option<Publisher> {
        self.destination
            .as_ref()
            .map(|destination| Publisher::new(destination.archive.clone(), destination.owner.clone()))
    }
}
