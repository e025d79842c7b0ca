//! The archive that a policy writes one collection to, once it is known to be the right one.

use std::{collections::BTreeSet, time::Duration};

use bson::Uuid;
use itertools::Itertools;

use super::elsewhere::Elsewhere;
use crate::{
    archive::{CollectionArchive, OtherArchive, Owner, Standing, Store},
    model::{ControlId, Links},
    mongo::control::{ArchiveBinding, ArchivePlace, Control, Exporter, Lease, UsedArchive},
    policy::{ArchiveConfig, Config, Location, Policy},
    retention::base::{CollectionInfo, Refusal, WorkError},
};

const TWIN_PATIENCE: Duration = Duration::from_secs(3);

pub struct Destination {
    pub archive: CollectionArchive,
    pub owner: Owner,
    pub standing: Standing,
    pub control_id: ControlId,
    pub(super) elsewhere: Elsewhere,
    exporter: Exporter,
    collection_uuid: Uuid,
}

/// Whether the archive that holds its deleted documents has gone from its place, as an unmounted disk's does.
pub async fn has_vanished(
    control: &Control,
    settings: &ArchiveConfig,
    archive: &CollectionArchive,
    info: &CollectionInfo,
) -> Result<bool, WorkError> {
    let binding = control.binding(info.namespace(), &settings.location.to_string()).await?;
    match binding.filter(|binding| binding.collection_uuid == info.uuid.to_string()) {
        Some(binding) => Ok(archive.owner().await?.is_none_or(|owner| owner.archive_id != binding.archive_id)),
        None => Ok(false),
    }
}

/// A copy shares the checkpoints of its original, so it must have all of that before a policy exports to it.
async fn stale_copy(
    config: &Config,
    settings: &ArchiveConfig,
    archive: &CollectionArchive,
    owner: &Owner,
    used: &BTreeSet<UsedArchive>,
) -> Result<Option<Refusal>, WorkError> {
    let twins = used.iter().filter(|used| used.archive_id == owner.archive_id).map(|used| &used.place.url);
    for url in twins.filter(|url| **url != settings.location.to_string()).collect::<BTreeSet<_>>() {
        // One that has left the policy file can be read if it is a folder.
        let folder = ArchiveConfig { name: url.clone(), location: Location::Folder(url.into()), ..settings.clone() };
        let twin = config.archive_at(url).map_or(&folder, |one| one);
        let head = async { Store::open(twin).await?.archive(&archive.namespace).sound_head().await };
        // A mirror that is down must not stop the work.
        if let Ok(Ok(head)) = tokio::time::timeout(TWIN_PATIENCE, head).await
            && head > archive.sound_head().await?
        {
            return Ok(Some(Refusal::StaleCopy { copy: settings.name.clone(), original: twin.name.clone() }));
        }
    }
    Ok(None)
}

/// What [`Destination::claim`] would find wrong with the policy's archive. It only reads.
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
    let control_id = control.identity().await?.unwrap_or_default();
    Ok(match archive.owner().await?.map(|owner| owner.standing(info.namespace(), &info.claimant(&control_id))) {
        Some(Standing::Foreign) => Some(Refusal::ForeignArchive(settings.name.clone())),
        Some(Standing::ControlReplaced) => Some(Refusal::ControlReplaced),
        Some(Standing::Ours) | None => None,
    })
}

impl Destination {
    pub async fn claim(
        control: &Control,
        config: &Config,
        policy: &Policy,
        info: &CollectionInfo,
        links: &Links,
        control_id: &ControlId,
    ) -> Result<Option<Self>, WorkError> {
        let Some(settings) = policy.store() else { return Ok(None) };
        let archive = Store::open(settings).await?.archive(info.namespace());
        if has_vanished(control, settings, &archive, info).await? {
            return Err(Refusal::VanishedArchive(settings.name.clone()).into());
        }
        let claimant = info.claimant(control_id);
        let mut owner = archive.claim(&claimant).await?;
        if owner.namespace != archive.namespace {
            return Err(Refusal::SharedFolder { archive: settings.name.clone(), owner: owner.namespace }.into());
        }
        let standing = owner.standing(info.namespace(), &claimant);
        if standing == Standing::Foreign {
            return Err(Refusal::ForeignArchive(settings.name.clone()).into());
        }
        let used = control.used_archives(Some(info.namespace())).await?;
        if let Some(refusal) = stale_copy(config, settings, &archive, &owner, &used).await? {
            return Err(refusal.into());
        }
        let former_names = control.lineage(info.uuid).await?.map(|lineage| lineage.former_names());
        let was_renamed = former_names.as_ref().is_some_and(|names| !names.is_empty());
        if let Some(names) = former_names {
            archive.note_former_names(&mut owner, names).await?;
        }
        archive.note_links(&mut owner, links).await?;
        archive.clear_abandoned(info.server.now).await?;
        archive.extend_index(&owner).await?;
        let place = ArchivePlace { namespace: archive.namespace.clone(), url: settings.location.to_string() };
        let exporter = Exporter { archive_id: owner.archive_id.clone(), policy: policy.name.clone(), place };
        let elsewhere = if was_renamed || used.iter().any(|used| used.archive_id != owner.archive_id) {
            Elsewhere::of(&exporter, &control.export_spans(info.uuid).await?, config)
        } else {
            Elsewhere::default()
        };
        let (control_id, collection_uuid) = (control_id.to_owned(), info.uuid);
        let destination = Self { archive, owner, standing, control_id, elsewhere, exporter, collection_uuid };
        destination.note_others_among(used).await?;
        Ok(Some(destination))
    }

    /// So that a search of this archive alone knows that it is not the only one.
    pub async fn note_other_archives(&self, control: &Control) -> Result<(), WorkError> {
        self.note_others_among(control.used_archives(Some(&self.archive.namespace)).await?).await
    }

    async fn note_others_among(&self, used: BTreeSet<UsedArchive>) -> Result<(), WorkError> {
        let others = (used.into_iter())
            .filter(|used| used.place.url != self.exporter.place.url && used.archive_id != self.owner.archive_id)
            .dedup_by(|a, b| a.place == b.place)
            .map(|used| OtherArchive { url: used.place.url, archive_id: used.archive_id });
        Ok(self.archive.note_other_archives(&others.collect_vec()).await?)
    }

    /// Records that this archive is about to hold copies, so that an erase knows of it whatever the policy file says.
    pub async fn note_export(&self, control: &Control, lease: &Lease) -> Result<(), WorkError> {
        let Exporter { place, archive_id, .. } = &self.exporter;
        let noted = control.note_export(&place.namespace, &place.url, archive_id);
        tokio::try_join!(noted, control.note_export_span(self.collection_uuid, &self.exporter, lease))?;
        Ok(())
    }

    /// Records that this archive is about to hold the only copy of something.
    pub async fn bind(&self, control: &Control) -> Result<(), WorkError> {
        let Exporter { place, archive_id, .. } = &self.exporter;
        let binding =
            ArchiveBinding { archive_id: archive_id.clone(), collection_uuid: self.collection_uuid.to_string() };
        Ok(control.set_binding(&place.namespace, &place.url, &binding).await?)
    }
}
