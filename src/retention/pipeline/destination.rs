//! The archive that a policy writes one collection to, once it is known to be the right one.

use std::{collections::BTreeSet, time::Duration};

use itertools::Itertools;

use crate::{
    archive::{CollectionArchive, OtherArchive, OtherFolders, Owner, Standing, Store},
    model::{ControlId, Links, Namespace},
    mongo::control::{ArchiveBinding, Control, LastExport, Lease, UsedArchive, WrittenFolder},
    policy::{ArchiveConfig, Config, Location, Policy},
    retention::base::{CollectionInfo, Refusal, WorkError},
};

const TWIN_PATIENCE: Duration = Duration::from_secs(3);

pub struct Destination {
    pub archive: CollectionArchive,
    pub owner: Owner,
    pub standing: Standing,
    pub control_id: ControlId,
    pub others: OtherFolders,
    location: String,
    policy: String,
    collection_uuid: String,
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
        let twin = config.archives.values().find(|one| one.location.to_string() == *url).map_or(&folder, |one| one);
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
        let mut former_names = BTreeSet::new();
        if let Some(lineage) = control.lineage(info.uuid).await? {
            former_names = lineage.former_names();
            archive.note_former_names(&mut owner, former_names.clone()).await?;
        }
        archive.note_links(&mut owner, links).await?;
        archive.clear_abandoned(info.server.now).await?;
        archive.extend_index(&owner).await?;
        let mut destination = Self {
            archive,
            owner,
            standing,
            control_id: control_id.to_owned(),
            others: OtherFolders::default(),
            location: settings.location.to_string(),
            policy: policy.name.clone(),
            collection_uuid: info.uuid.to_string(),
        };
        if !former_names.is_empty() || used.iter().any(|used| used.place.url != destination.location) {
            destination.others = destination.other_folders(control, config, former_names).await?;
        }
        destination.note_others_among(used).await?;
        Ok(Some(destination))
    }

    async fn other_folders(
        &self,
        control: &Control,
        config: &Config,
        mut names: BTreeSet<Namespace>,
    ) -> Result<OtherFolders, WorkError> {
        let (own, mut others) = (&self.archive.namespace, OtherFolders::default());
        // A UUID never leaves its database.
        names.retain(|name| name.database == own.database);
        names.insert(own.clone());
        for WrittenFolder { place, archive_id, last } in control.written_folders(&names).await? {
            let is_same_name = place.namespace == *own;
            if is_same_name && (place.url == self.location || archive_id == self.owner.archive_id) {
                continue;
            }
            // While it was away, this folder saw no edit of a time either, which no comparison would show.
            let was_away =
                last.collection_uuid == self.collection_uuid && (!is_same_name || last.policy == self.policy);
            let listed = config.archives.values().find(|one| one.location.to_string() == place.url);
            let epoch = last.epoch.unsigned_abs();
            if let Some(settings) = listed.filter(|_| !was_away)
                && let Ok(store) = Store::open(settings).await
            {
                others.open.push((store.archive(&place.namespace), epoch));
            } else {
                others.away_until = others.away_until.max(Some(epoch));
            }
        }
        Ok(others)
    }

    /// So that a search of this archive alone knows that it is not the only one.
    pub async fn note_other_archives(&self, control: &Control) -> Result<(), WorkError> {
        self.note_others_among(control.used_archives(Some(&self.archive.namespace)).await?).await
    }

    async fn note_others_among(&self, used: BTreeSet<UsedArchive>) -> Result<(), WorkError> {
        let others = (used.into_iter())
            .filter(|used| used.place.url != self.location && used.archive_id != self.owner.archive_id)
            .dedup_by(|a, b| a.place == b.place)
            .map(|used| OtherArchive { url: used.place.url, archive_id: used.archive_id });
        Ok(self.archive.note_other_archives(&others.collect_vec()).await?)
    }

    /// Records that this archive is about to hold copies, so that an erase knows of it whatever the policy file says.
    pub async fn note_export(&self, control: &Control, lease: &Lease) -> Result<(), WorkError> {
        let (policy, collection_uuid) = (self.policy.clone(), self.collection_uuid.clone());
        let last = Some(LastExport { policy, collection_uuid, epoch: lease.stored_epoch() });
        Ok(control.note_export(&self.archive.namespace, &self.location, &self.owner.archive_id, last).await?)
    }

    /// Records that this archive is about to hold the only copy of something.
    pub async fn bind(&self, control: &Control, info: &CollectionInfo) -> Result<(), WorkError> {
        let binding =
            ArchiveBinding { archive_id: self.owner.archive_id.clone(), collection_uuid: info.uuid.to_string() };
        Ok(control.set_binding(info.namespace(), &self.location, &binding).await?)
    }
}
