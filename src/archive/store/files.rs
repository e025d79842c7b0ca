//! A place that holds files, with a deadline on every request.

use std::{collections::HashMap, fmt::Display, fs, io, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use object_store::{
    Error::{AlreadyExists, NotFound, PermissionDenied},
    ListResult, ObjectStore, ObjectStoreExt, PutMode,
    list::{PaginatedListOptions, PaginatedListResult},
    local::LocalFileSystem,
    path::Path,
};

use super::{
    folder::IfPresent,
    remote::{Remote, causes, is_busy, is_missing_bucket, was_interrupted},
};
use crate::{
    archive::format::{ArchiveError, Damage},
    policy::{ArchiveConfig, Location, PolicyError},
};

const FOLDER_TIMEOUT: Duration = Duration::from_secs(30);
/// A transfer gets the timeout once more for each this many bytes.
const BYTES_PER_TIMEOUT: u64 = 2 << 20;
/// A folder is listed in one step however large it is, so that is timed like a transfer of this size.
const FOLDER_LISTING_BYTES: u64 = 16 << 20;
/// EPERM, EIO, ENXIO, EACCES, and the EBADMSG and EUCLEAN with which Linux reports a corrupt inode.
const FILE_ERRORS: [i32; 6] = [1, 5, 6, 13, 74, 117];
const PROBE_FILE: &str = "_probe";
pub(super) const BUSY_TRIES: usize = 4;
pub(super) const BUSY_PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub struct Store {
    name: Arc<str>,
    objects: Arc<dyn ObjectStore>,
    pub(super) root: Root,
}

#[derive(Clone)]
pub(super) enum Root {
    Folder(Arc<PathBuf>),
    Remote(Arc<Remote>),
}

#[derive(Default)]
pub struct Entries {
    pub folders: Vec<String>,
    pub files: Vec<String>,
    /// A bucket's listing has them at no further cost.
    sizes: HashMap<String, u64>,
}

impl Entries {
    fn add(&mut self, listed: &ListResult) {
        let name = |path: &Path| path.filename().map(str::to_owned);
        self.folders.extend(listed.common_prefixes.iter().filter_map(name));
        self.files.extend(listed.objects.iter().filter_map(|object| name(&object.location)));
        self.sizes.extend(listed.objects.iter().filter_map(|object| Some((name(&object.location)?, object.size))));
    }

    /// The library's listing leaves out an entry that it cannot look at, which would then pass for absent.
    fn read(folder: &std::path::Path) -> io::Result<Self> {
        let about = |path: &std::path::Path, error| io::Error::other(format!("{}: {error}", path.display()));
        let mut entries = Self::default();
        let listed = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.is_symlink() => return Ok(entries),
            listed => listed.map_err(|error| about(folder, error))?,
        };
        for entry in listed {
            let entry = entry.map_err(|error| about(folder, error))?;
            // A `#` marks a write in progress. None of our names has one, or is anything but text.
            let Some(name) = entry.file_name().into_string().ok().filter(|name| !name.contains('#')) else { continue };
            let is_folder = match entry.file_type() {
                Ok(kind) if kind.is_symlink() => fs::metadata(entry.path()).map(|target| target.is_dir()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                kind => kind.map(|kind| kind.is_dir()),
            };
            match is_folder.map_err(|error| about(&entry.path(), error))? {
                true => entries.folders.push(name),
                false => entries.files.push(name),
            }
        }
        entries.folders.sort();
        Ok(entries)
    }
}

impl Store {
    /// Reads the secrets and checks all that needs no request.
    pub fn check(config: &ArchiveConfig) -> Result<(), PolicyError> {
        match &config.location {
            Location::Folder(_) => Ok(()),
            Location::Bucket(bucket, options) => Remote::shared(&config.name, bucket, options).map(drop),
        }
    }

    /// Fails unless the folder or bucket is there, so that a missing one is never taken for an empty archive.
    pub async fn open(config: &ArchiveConfig) -> Result<Self, ArchiveError> {
        let name = config.name.as_str().into();
        match &config.location {
            Location::Folder(folder) => {
                require_folder(folder).await?;
                let objects = LocalFileSystem::new_with_prefix(folder).map_err(|error| failure(&config.name, error))?;
                Ok(Self { name, objects: Arc::new(objects), root: Root::Folder(folder.clone().into()) })
            }
            Location::Bucket(bucket, options) => {
                let remote = Remote::shared(&config.name, bucket, options)?;
                let store = Self { name, objects: remote.client.clone(), root: Root::Remote(remote.clone()) };
                let one = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
                store.page(&remote, &bucket.prefix, one).await?;
                Ok(store)
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `None` if there is no such file. A file larger than `limit` counts as damaged and is not read.
    pub(in crate::archive) async fn get(&self, path: &str, limit: u64) -> Result<Option<Bytes>, ArchiveError> {
        let found = match self.request(0, self.objects.get(&self.path(path)?)).await? {
            Err(error @ NotFound { .. }) if !is_missing_bucket(&error) => return Ok(None),
            found => found.map_err(|error| self.read_failure(&error))?,
        };
        if found.meta.size > limit {
            return Err(
                Damage::new(path, format!("has {} bytes, more than the {limit} expected", found.meta.size)).into()
            );
        }
        self.request(found.meta.size, found.bytes()).await?.map(Some).map_err(|error| self.read_failure(&error))
    }

    /// Writes a file that must not exist yet. Finding our own bytes there means that only a reply was lost.
    pub(in crate::archive) async fn create(&self, path: &str, bytes: Bytes) -> Result<(), ArchiveError> {
        self.prepare_to_write().await?;
        let (error, is_taken) = match self.put_if_absent(path, bytes.clone()).await {
            Ok(true) => return Ok(()),
            Ok(false) => (ArchiveError::Taken { path: path.to_owned() }, true),
            // A file can be visible in a folder though it never reached the disk.
            Err(error) if matches!(self.root, Root::Folder(_)) => return Err(error),
            Err(error) => (error, false),
        };
        match self.get(path, bytes.len() as u64).await {
            Ok(Some(found)) if found == bytes => Ok(()),
            Err(unread @ (ArchiveError::Store { .. } | ArchiveError::Unanswered { .. })) if is_taken => Err(unread),
            _ => Err(error),
        }
    }

    pub(in crate::archive) async fn replace(&self, path: &str, bytes: Bytes) -> Result<(), ArchiveError> {
        self.prepare_to_write().await?;
        match &self.root {
            Root::Folder(root) => self.write_file(root, path, bytes, IfPresent::Replace).await.map(drop),
            Root::Remote(remote) => self
                .finish(bytes.len() as u64, remote.put(&self.path(path)?, bytes, PutMode::Overwrite))
                .await
                .map(drop),
        }
    }

    pub(in crate::archive) async fn remove(&self, path: &str) -> Result<(), ArchiveError> {
        if let Root::Folder(root) = &self.root {
            let file = root.join(self.path(path)?.as_ref());
            let removing = tokio::task::spawn_blocking(move || super::folder::remove(&file, super::folder::sync));
            let removed = self.request(0, removing).await?.map_err(|_| ArchiveError::Interrupted)?;
            return removed
                .map_err(|error| failure(&self.name, format!("cannot remove {}: {error}", root.join(path).display())));
        }
        match self.request(0, self.objects.delete(&self.path(path)?)).await? {
            Err(error @ NotFound { .. }) if !is_missing_bucket(&error) => Ok(()),
            removed => removed.map_err(|error| self.failure(&error)),
        }
    }

    /// The names directly inside `folder`.
    pub(in crate::archive) async fn entries(&self, folder: &str) -> Result<Entries, ArchiveError> {
        let (folder, mut entries) = (self.path(folder)?, Entries::default());
        let remote = match &self.root {
            Root::Remote(remote) => remote,
            Root::Folder(root) => {
                let folder = root.join(folder.as_ref());
                let reading = tokio::task::spawn_blocking(move || Entries::read(&folder));
                let read = self.request(FOLDER_LISTING_BYTES, reading).await?.map_err(|_| ArchiveError::Interrupted)?;
                return read.map_err(|error| failure(&self.name, error));
            }
        };
        // Page by page, so that the deadline need not allow for the largest folder.
        let prefix = if folder.as_ref().is_empty() { String::new() } else { format!("{folder}/") };
        let mut page_token = None;
        loop {
            let options = PaginatedListOptions { delimiter: Some("/".into()), page_token, ..Default::default() };
            let page = self.page(remote, &prefix, options).await?;
            entries.add(&page.result);
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok(entries);
            }
        }
    }

    /// The bytes in each file directly inside `folder`.
    pub(in crate::archive) async fn sizes(&self, folder: &str) -> Result<HashMap<String, u64>, ArchiveError> {
        let Entries { files, mut sizes, .. } = self.entries(folder).await?;
        let Root::Folder(root) = &self.root else { return Ok(sizes) };
        for file in files {
            let path = root.join(folder).join(&file);
            match self.request(0, tokio::fs::metadata(&path)).await? {
                Ok(metadata) => sizes.extend([(file, metadata.len())]),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(failure(&self.name, format!("{}: {error}", path.display()))),
            }
        }
        Ok(sizes)
    }

    async fn page(
        &self,
        remote: &Remote,
        prefix: &str,
        options: PaginatedListOptions,
    ) -> Result<PaginatedListResult, ArchiveError> {
        self.finish(0, remote.client.list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options)).await
    }

    /// Whether the file was written.
    async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool, ArchiveError> {
        let remote = match &self.root {
            Root::Folder(root) => return self.write_file(root, path, bytes, IfPresent::Keep).await,
            Root::Remote(remote) => remote,
        };
        let (path, size) = (self.path(path)?, bytes.len() as u64);
        let mut tries = 1;
        loop {
            let put = remote.put(&path, bytes.clone(), PutMode::Create);
            match self.request(size, put).await? {
                Ok(_) => return Ok(true),
                Err(error) if (is_busy(&error) || was_interrupted(&error)) && tries < BUSY_TRIES => tries += 1,
                Err(error @ AlreadyExists { .. }) if !is_busy(&error) => return Ok(false),
                Err(error) => return Err(self.failure(&error)),
            }
            tokio::time::sleep(BUSY_PAUSE).await;
        }
    }

    async fn write_file(
        &self,
        root: &Arc<PathBuf>,
        path: &str,
        bytes: Bytes,
        if_present: IfPresent,
    ) -> Result<bool, ArchiveError> {
        let (name, size, within) = (PathBuf::from(self.path(path)?.as_ref()), bytes.len() as u64, root.clone());
        let writing = tokio::task::spawn_blocking(move || super::folder::write(&within, &name, &bytes, if_present));
        let written = self.request(size, writing).await?.map_err(|_| ArchiveError::Interrupted)?;
        written.map_err(|error| failure(&self.name, format!("cannot write {}: {error}", root.join(path).display())))
    }

    async fn prepare_to_write(&self) -> Result<(), ArchiveError> {
        match &self.root {
            Root::Folder(folder) => require_folder(folder).await,
            Root::Remote(remote) => remote.probed.get_or_try_init(|| self.probe()).await.copied(),
        }
    }

    /// Some stores accept a create-only write and ignore the condition. The file stays, so that probes cannot race.
    async fn probe(&self) -> Result<(), ArchiveError> {
        let write =
            || self.put_if_absent(PROBE_FILE, Bytes::from_static(b"retentiond tests create-only writes here\n"));
        if write().await? && write().await? {
            return Err(ArchiveError::Overwrites { archive: self.name.to_string() });
        }
        Ok(())
    }

    pub(super) fn path(&self, path: &str) -> Result<Path, ArchiveError> {
        let prefix = match &self.root {
            Root::Folder(_) => "",
            Root::Remote(remote) => &remote.bucket.prefix,
        };
        Path::parse(format!("{prefix}{path}")).map_err(|error| failure(&self.name, error))
    }

    pub(super) async fn request<T>(&self, bytes: u64, request: impl Future<Output = T>) -> Result<T, ArchiveError> {
        tracing::debug!(archive = &*self.name, "store request");
        let timeout = match &self.root {
            Root::Folder(_) => FOLDER_TIMEOUT,
            Root::Remote(remote) => remote.timeout(),
        };
        let deadline = timeout.mul_f64(1.0 + bytes as f64 / BYTES_PER_TIMEOUT as f64);
        let answer = tokio::time::timeout(deadline, request).await;
        answer.map_err(|_| ArchiveError::Unanswered { archive: self.name.to_string() })
    }

    pub(super) async fn finish<T>(
        &self,
        bytes: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, ArchiveError> {
        self.request(bytes, request).await?.map_err(|error| self.failure(&error))
    }

    fn read_failure(&self, error: &object_store::Error) -> ArchiveError {
        let mut failure = self.failure(error);
        if let ArchiveError::Store { may_be_one_file, .. } = &mut failure {
            *may_be_one_file = match self.root {
                Root::Remote(_) => matches!(error, PermissionDenied { .. }),
                Root::Folder(_) => causes(error)
                    .filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
                    .any(|number| FILE_ERRORS.contains(&number)),
            };
        }
        failure
    }

    pub(super) fn failure(&self, error: &object_store::Error) -> ArchiveError {
        match &self.root {
            Root::Folder(_) => failure(&self.name, error),
            Root::Remote(remote) if is_missing_bucket(error) => ArchiveError::MissingBucket(remote.bucket.to_string()),
            Root::Remote(remote) => failure(&self.name, remote.describe(error)),
        }
    }
}

fn failure(archive: &str, cause: impl Display) -> ArchiveError {
    ArchiveError::Store { archive: archive.to_owned(), cause: cause.to_string(), may_be_one_file: false }
}

async fn require_folder(folder: &std::path::Path) -> Result<(), ArchiveError> {
    match tokio::time::timeout(FOLDER_TIMEOUT, tokio::fs::metadata(folder)).await {
        Ok(Ok(metadata)) if metadata.is_dir() => Ok(()),
        Ok(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(failure(&folder.display().to_string(), error)),
        _ => Err(ArchiveError::MissingFolder(folder.to_owned())),
    }
}

/// Runs hashing or compression away from the threads that serve sockets.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ArchiveError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ArchiveError::Interrupted)
}
