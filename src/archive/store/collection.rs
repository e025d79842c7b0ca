//! One collection's part of a store.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Serialize, de::DeserializeOwned};

use super::{Listing, Store, compute};
use crate::{
    archive::format::{
        ArchiveError, Batch, BatchId, BatchName, Damage, MAX_MANIFEST_BYTES, Manifest, Partition, Result, StoredFile,
        collection_folder, survive,
    },
    model::{Moment, Namespace, TimeRange},
};

const LOST_AND_FOUND: &str = "lost+found";

/// For manifests and other small files.
pub const READS_AT_ONCE: usize = 16;
pub const OWNER_FILE: &str = "_owner";
pub const HEAD_FILE: &str = "_head";
/// No database has a dot in its name.
pub const INDEX_FOLDER: &str = "_batch.index";
/// The longest span that MongoDB allows a bucket.
const LONGEST_OVERHANG: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone)]
pub struct CollectionArchive {
    pub(in crate::archive) store: Store,
    pub(in crate::archive) folder: String,
    pub namespace: Namespace,
    passes_unreadable: bool,
    only: Option<BTreeSet<String>>,
}

impl Store {
    pub fn archive(&self, namespace: &Namespace) -> CollectionArchive {
        let (folder, namespace) = (collection_folder(namespace), namespace.clone());
        CollectionArchive { store: self.clone(), folder, namespace, passes_unreadable: false, only: None }
    }

    /// Whether it has no folder of ours, as an empty mount point has none.
    pub async fn is_bare(&self) -> Result<bool> {
        Ok(self.entries("").await?.folders.iter().all(|name| name == LOST_AND_FOUND))
    }

    /// Every collection that has a folder here, or by the index ought to.
    pub async fn archives(&self) -> Result<Vec<CollectionArchive>> {
        self.archives_of(|_| true).await
    }

    /// The same for some databases.
    pub async fn archives_of(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<CollectionArchive>> {
        let decode = |name: &str| percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned();
        let mut folders = BTreeSet::new();
        for root in [String::new(), format!("{INDEX_FOLDER}/")] {
            let databases = self.entries(&root).await?.folders;
            for database in databases.iter().filter(|name| ![LOST_AND_FOUND, INDEX_FOLDER].contains(&name.as_str())) {
                // Only an owner file has the whole of a name that is cut short.
                if !database.contains('+') && !is_wanted(&decode(database)) {
                    continue;
                }
                let collections = self.entries(&format!("{root}{database}")).await?.folders;
                folders.extend(collections.into_iter().map(|collection| (database.clone(), collection)));
            }
        }
        let mut archives = Vec::new();
        for (database, collection) in folders {
            let namespace = Namespace::new(&decode(&database), &decode(&collection));
            let mut archive =
                CollectionArchive { folder: format!("{database}/{collection}"), ..self.archive(&namespace) };
            // A very long name is cut short in its folder, and only these files have it whole.
            if collection.contains('+') {
                if let Ok(Some(owner)) = survive(archive.owner().await)? {
                    archive.namespace = owner.namespace;
                } else if let Ok(Some(state)) = archive.index_state().await? {
                    archive.namespace = state.namespace;
                }
            }
            archives.push(archive);
        }
        archives.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        Ok(archives)
    }
}

impl CollectionArchive {
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn name(&self) -> &str {
        self.store.name()
    }

    /// A view in which one file that cannot be read counts as damaged. It is for those who only read and report:
    /// the file may be sound, and a damaged batch can be pruned.
    pub fn passing_unreadable(&self) -> Self {
        Self { passes_unreadable: true, ..self.clone() }
    }

    /// A view in which an erase matches only the batches of the collections with these UUIDs.
    pub fn only(&self, uuids: BTreeSet<String>) -> Self {
        Self { only: Some(uuids), ..self.clone() }
    }

    pub(in crate::archive) fn includes_all(&self) -> bool {
        self.only.is_none()
    }

    pub(in crate::archive) fn includes(&self, manifest: &Manifest) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&manifest.origin.scheme.collection_uuid.to_string()))
    }

    pub(in crate::archive) async fn get(&self, path: &str, limit: u64) -> Result<Option<Bytes>> {
        let found = self.store.get(path, limit).await;
        if self.passes_unreadable
            && let Err(ArchiveError::Store { cause, may_be_one_file: true, .. }) = &found
            && self.can_read_other_than(path).await
        {
            return Err(Damage::new(path, format!("cannot be read, though other files can: {cause}")).into());
        }
        found
    }

    /// Tells a fault of one file from one of the whole store.
    async fn can_read_other_than(&self, path: &str) -> bool {
        let other = if path == self.path(OWNER_FILE) { HEAD_FILE } else { OWNER_FILE };
        matches!(self.store.get(&self.path(other), MAX_MANIFEST_BYTES).await, Ok(Some(_)))
    }

    pub(in crate::archive) fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.folder)
    }

    pub fn data_path(&self, manifest: &Manifest) -> String {
        self.data_path_with(&manifest.name(), manifest.origin.codec.suffix())
    }

    pub(in crate::archive) fn data_path_with(&self, name: &BatchName, suffix: &str) -> String {
        self.path(&format!("{}/{}", name.partition().folder(), name.data_file(suffix)))
    }

    pub fn manifest_path(&self, name: &BatchName) -> String {
        self.path(&format!("{}/{}", name.partition().folder(), name.manifest_file()))
    }

    /// The time folders in which a batch may hold a time in `range`.
    pub(super) async fn partitions_reaching(&self, range: TimeRange) -> Result<RangeInclusive<Partition>> {
        let owner = if range.from == Moment::MIN { None } else { survive(self.owner().await)?.ok().flatten() };
        let overhang = owner.map_or(LONGEST_OVERHANG, |owner| Duration::from_secs(owner.overhang_seconds));
        Ok(Partition::of(range.from - overhang)..=Partition::of(range.to - Duration::from_millis(1)))
    }

    /// The time folders that exist for `range`, in order.
    pub async fn partitions(&self, range: TimeRange) -> Result<Vec<Partition>> {
        let wanted = self.partitions_reaching(range).await?;
        let mut found = BTreeSet::new();
        for folder in self.store.entries(&self.folder).await?.folders {
            if folder == Partition::Undated.folder() {
                found.insert(Partition::Undated);
            }
            let Some(year) = folder.strip_prefix("year=").and_then(|year| year.parse().ok()) else { continue };
            if (1..=12).any(|month| wanted.contains(&Partition::Month { year, month })) {
                let months = self.store.entries(&self.path(&folder)).await?.folders;
                let months = months.iter().filter_map(|folder| folder.strip_prefix("month=")?.parse().ok());
                found.extend(months.map(|month| Partition::Month { year, month }));
            }
        }
        Ok(found.into_iter().filter(|partition| wanted.contains(partition)).collect())
    }

    pub async fn listing(&self, partition: Partition) -> Result<Listing> {
        Ok(Listing::new(partition, &self.store.entries(&self.path(&partition.folder())).await?.files))
    }

    /// The batches that may hold a time in `range`, in time order. Those that lost their manifest are among them, so
    /// that nobody passes over them in silence.
    pub async fn batches(&self, range: TimeRange) -> Result<Vec<BatchName>> {
        let mut names = Vec::new();
        for partition in self.partitions(range).await? {
            names.extend(self.published_in(&self.listing(partition).await?, range).await?);
        }
        Ok(names)
    }

    /// The same, for one time folder.
    pub(in crate::archive) async fn published_in(&self, listing: &Listing, range: TimeRange) -> Result<Vec<BatchName>> {
        let within =
            |names: &[BatchName]| names.iter().filter(|name| name.range.overlaps(range)).copied().collect_vec();
        let mut names = within(&listing.batches);
        names.extend(self.once_published(within(&listing.orphans)).await?);
        names.sort_by_key(|name| (name.range.from, name.id));
        Ok(names)
    }

    /// It reads none of the file, which may have any size.
    pub(in crate::archive) async fn exists(&self, path: &str) -> Result<bool> {
        Ok(!matches!(survive(self.get(path, 0).await)?, Ok(None)))
    }

    pub async fn manifest(&self, name: &BatchName) -> Result<Manifest> {
        let path = self.manifest_path(name);
        self.manifest_in(name, &self.read_file(&path).await?.ok_or_else(|| Damage::new(&path, "is missing"))?)
    }

    pub(in crate::archive) fn manifest_in(&self, name: &BatchName, file: &StoredFile) -> Result<Manifest> {
        let path = self.manifest_path(name);
        let manifest: Manifest = file.sealed.parse(&path)?;
        if manifest.name() != *name || collection_folder(&manifest.origin.namespace) != self.folder {
            return Err(Damage::new(&path, "is the manifest of another batch").into());
        }
        manifest.excess().map_or(Ok(manifest), |problem| Err(Damage::new(&path, problem).into()))
    }

    /// `None` if it is damaged.
    pub async fn sound_manifest(&self, name: &BatchName) -> Result<Option<Manifest>> {
        Ok(survive(self.manifest(name).await)?.ok())
    }

    /// `None` if it is damaged, or of a newer format. Whoever needs the batch's documents meets that error.
    pub(super) async fn readable_manifest(&self, name: &BatchName) -> Result<Option<Manifest>> {
        match self.manifest(name).await {
            Err(ArchiveError::Damaged(_) | ArchiveError::NewerFormat { .. }) => Ok(None),
            manifest => manifest.map(Some),
        }
    }

    pub(in crate::archive) async fn read(&self, name: &BatchName) -> Result<Batch> {
        let manifest = self.manifest(name).await?;
        let path = self.data_path(&manifest);
        let file = self.read_data(&path, manifest.size).await?.ok_or_else(|| Damage::new(&path, "is missing"))?;
        Ok(compute(move || Batch::decode(manifest, path, &file)).await??)
    }

    /// A sound file from another collection's folder is damage here.
    pub(super) fn require_own(&self, path: &str, namespace: &Namespace) -> Result<(), Damage> {
        if collection_folder(namespace) == self.folder {
            return Ok(());
        }
        Err(Damage::new(path, format!("belongs to another collection, {}", namespace.escaped())))
    }

    pub(in crate::archive) async fn read_sealed<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.read_file(path).await?.map(|file| file.sealed.parse(path)).transpose()
    }

    /// Each file of `folder` with its name, in the order of the names.
    pub(super) async fn read_folder<T: DeserializeOwned>(
        &self,
        folder: &str,
    ) -> Result<Vec<(String, Result<T, Damage>)>> {
        let files = self.store.entries(folder).await?.files.into_iter().sorted();
        let reads = stream::iter(files).map(|file| async move {
            let read = survive(self.read_sealed(&format!("{folder}/{file}")).await);
            read.map(|read| read.transpose().map(|read| (file, read)))
        });
        let read: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(read.into_iter().flatten().collect())
    }

    /// The batches that the files of `folder` are named after.
    pub(super) async fn marked_in(&self, folder: &str) -> Result<Vec<BatchName>> {
        let files = self.store.entries(folder).await?.files;
        Ok(files.iter().filter_map(|file| BatchName::from_stem(file.strip_prefix('_').unwrap_or(file))).collect())
    }

    /// The batches that have a data file in a time folder.
    pub(in crate::archive) async fn with_data_file(&self, partition: Partition) -> Result<BTreeSet<BatchId>> {
        let files = self.store.entries(&self.path(&partition.folder())).await?.files;
        Ok(files.iter().filter_map(|file| BatchName::from_data_file(file)).map(|name| name.id).collect())
    }

    pub(in crate::archive) async fn replace_sealed(&self, file: &str, content: &impl Serialize) -> Result<()> {
        self.store.replace_sealed(&self.path(file), content).await
    }
}
