//! A place that holds files, with a deadline on every request.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use object_store::{
    Error::{AlreadyExists, NotFound, PermissionDenied},
    ObjectStoreExt, PutMode,
    list::{PaginatedListOptions, PaginatedListResult},
    path::Path as ObjectPath,
};

use super::{
    folder::{self, IfPresent},
    key_ring::KeyRing,
    remote::{Remote, is_missing_bucket},
};
use crate::{
    archive::format::{ArchiveError, Damage, Result},
    model::Namespace,
    policy::{ArchiveConfig, Config, Location, PolicyError},
};

const FOLDER_TIMEOUT: Duration = Duration::from_secs(30);
/// A transfer gets the timeout once more for each this many bytes.
const BYTES_PER_TIMEOUT: u64 = 2 << 20;
/// A folder is listed in one step however large it is, so that is timed like a transfer of this size.
const FOLDER_LISTING_BYTES: u64 = 16 << 20;
/// EPERM, EIO, ENXIO, EACCES, and the EBADMSG and EUCLEAN with which Linux reports a corrupt inode.
const FILE_ERRORS: [i32; 6] = [1, 5, 6, 13, 74, 117];
const PROBE_FILE: &str = "_probe";

#[derive(Clone)]
pub struct Store {
    name: Arc<str>,
    pub(super) root: Root,
    pub(super) keys: Arc<KeyRing>,
    /// If it has a signing key.
    pub(super) signs: bool,
    pub(super) subject_fields: Arc<BTreeMap<Namespace, Vec<String>>>,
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

impl Store {
    /// Reads the secrets and checks all that needs no request.
    pub fn check(config: &ArchiveConfig) -> Result<(), PolicyError> {
        KeyRing::of(config)?.signing_key()?;
        match &config.location {
            Location::Folder(_) => Ok(()),
            Location::Bucket(bucket, options) => Remote::shared(&config.name, bucket, options).map(drop),
        }
    }

    /// Fails unless the folder or bucket is there, so that a missing one is never taken for an empty archive.
    pub async fn open(config: &ArchiveConfig) -> Result<Self> {
        let root = match &config.location {
            Location::Folder(folder) => Root::Folder(folder.clone().into()),
            Location::Bucket(bucket, options) => Root::Remote(Remote::shared(&config.name, bucket, options)?),
        };
        let (keys, subject_fields) = (KeyRing::of(config)?.into(), config.subject_fields.clone().into());
        let store = Self { name: config.name.as_str().into(), root, keys, signs: true, subject_fields };
        match &store.root {
            Root::Folder(folder) => require_folder(folder).await?,
            Root::Remote(remote) => {
                let one = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
                store.page(remote, &remote.bucket.prefix, one).await?;
            }
        }
        Ok(store)
    }

    /// Each archive of the policy file that lies elsewhere than those named in `chosen`, with its name.
    pub async fn open_others(config: &Config, chosen: &[&str]) -> Vec<(String, Result<Self>)> {
        let chosen: Vec<String> =
            chosen.iter().filter_map(|name| Some(config.archives.get(*name)?.location.to_string())).collect();
        let mut others = Vec::new();
        for other in config.distinct_archives() {
            if !chosen.contains(&other.location.to_string()) {
                others.push((other.name.clone(), Self::open(other).await));
            }
        }
        others
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `None` if there is no such file. A file larger than `limit` counts as damaged and is not read.
    pub(in crate::archive) async fn get(&self, path: &str, limit: u64) -> Result<Option<Bytes>> {
        let within_limit = |size: u64| match size > limit {
            true => Err(Damage::new(path, format!("has {size} bytes, more than the {limit} expected"))),
            false => Ok(size),
        };
        match &self.root {
            Root::Folder(root) => {
                let opened = self.on_disk(root, "read", path, 0, folder::open).await?;
                let Some((file, size)) = opened else { return Ok(None) };
                let mut bytes = Vec::with_capacity(within_limit(size)? as usize);
                let read = move |_: &Path| file.take(size).read_to_end(&mut bytes).map(|_| Some(bytes.into()));
                self.on_disk(root, "read", path, size, read).await
            }
            Root::Remote(remote) => {
                let found = match self.request(0, remote.client.get(&self.path(path)?)).await? {
                    Err(NotFound { .. }) => return Ok(None),
                    found => found.map_err(|error| self.failure(remote, &error))?,
                };
                self.finish(remote, within_limit(found.meta.size)?, found.bytes()).await.map(Some)
            }
        }
    }

    /// Writes a file that must not exist yet. Finding our own bytes there means that only a reply was lost.
    pub(in crate::archive) async fn create(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.prepare_to_write().await?;
        let (error, is_taken) = match self.put(path, bytes.clone(), IfPresent::Keep).await {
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

    pub(in crate::archive) async fn replace(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.prepare_to_write().await?;
        self.put(path, bytes, IfPresent::Replace).await.map(drop)
    }

    pub(in crate::archive) async fn remove(&self, path: &str) -> Result<()> {
        match &self.root {
            Root::Folder(root) => {
                self.on_disk(root, "remove", path, 0, |file| folder::remove(file, folder::sync)).await
            }
            Root::Remote(remote) => match self.request(0, remote.client.delete(&self.path(path)?)).await? {
                Err(NotFound { .. }) => Ok(()),
                removed => removed.map_err(|error| self.failure(remote, &error)),
            },
        }
    }

    /// The names directly inside `folder`.
    pub(in crate::archive) async fn entries(&self, folder: &str) -> Result<Entries> {
        let mut entries = Entries::default();
        let remote = match &self.root {
            Root::Remote(remote) => remote,
            Root::Folder(root) => {
                for (name, is_folder) in self.on_disk(root, "list", folder, FOLDER_LISTING_BYTES, folder::list).await? {
                    if is_folder { entries.folders.push(name) } else { entries.files.push(name) }
                }
                return Ok(entries);
            }
        };
        // Page by page, so that the deadline need not allow for the largest folder.
        let (folder, name) = (self.path(folder)?, |path: &ObjectPath| path.filename().map(str::to_owned));
        let prefix = if folder.as_ref().is_empty() { String::new() } else { format!("{folder}/") };
        let mut page_token = None;
        loop {
            let options = PaginatedListOptions { delimiter: Some("/".into()), page_token, ..Default::default() };
            let page = self.page(remote, &prefix, options).await?;
            let objects = page.result.objects.iter().filter_map(|object| Some((name(&object.location)?, object.size)));
            entries.folders.extend(page.result.common_prefixes.iter().filter_map(name));
            entries.files.extend(objects.clone().map(|(name, _)| name));
            entries.sizes.extend(objects);
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok(entries);
            }
        }
    }

    /// The bytes in each file directly inside `folder`.
    pub(in crate::archive) async fn sizes(&self, folder: &str) -> Result<HashMap<String, u64>> {
        let Entries { files, mut sizes, .. } = self.entries(folder).await?;
        let Root::Folder(root) = &self.root else { return Ok(sizes) };
        for file in files {
            let size = |path: &Path| match path.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                metadata => Ok(Some(metadata?.len())),
            };
            let size = self.on_disk(root, "read", &format!("{folder}/{file}"), 0, size).await?;
            sizes.extend(size.map(|size| (file, size)));
        }
        Ok(sizes)
    }

    async fn page(&self, remote: &Remote, prefix: &str, options: PaginatedListOptions) -> Result<PaginatedListResult> {
        let prefix = Some(prefix).filter(|prefix| !prefix.is_empty());
        self.finish(remote, 0, remote.client.list_paginated(prefix, options)).await
    }

    /// Whether the file was written.
    async fn put(&self, path: &str, bytes: Bytes, if_present: IfPresent) -> Result<bool> {
        let (name, size) = (self.path(path)?, bytes.len() as u64);
        match &self.root {
            Root::Folder(root) => {
                let within = root.clone();
                let write = move |_: &Path| folder::write(&within, name.as_ref().as_ref(), &bytes, if_present);
                self.on_disk(root, "write", path, size, write).await
            }
            Root::Remote(remote) => {
                let mode = if if_present == IfPresent::Keep { PutMode::Create } else { PutMode::Overwrite };
                match self.request(size, remote.put(&name, bytes, mode)).await? {
                    Err(AlreadyExists { .. }) if if_present == IfPresent::Keep => Ok(false),
                    written => written.map(|_| true).map_err(|error| self.failure(remote, &error)),
                }
            }
        }
    }

    async fn prepare_to_write(&self) -> Result<()> {
        match &self.root {
            Root::Folder(folder) => require_folder(folder).await,
            Root::Remote(remote) => remote.probed.get_or_try_init(|| self.probe()).await.copied(),
        }
    }

    /// Some stores accept a create-only write and ignore the condition. The file stays, so that probes cannot race.
    async fn probe(&self) -> Result<()> {
        let bytes = Bytes::from_static(b"retentiond tests create-only writes here\n");
        let write = || self.put(PROBE_FILE, bytes.clone(), IfPresent::Keep);
        if write().await? && write().await? {
            return Err(ArchiveError::Overwrites { archive: self.name.to_string() });
        }
        Ok(())
    }

    pub(super) fn path(&self, path: &str) -> Result<ObjectPath> {
        let prefix = match &self.root {
            Root::Folder(_) => "",
            Root::Remote(remote) => &remote.bucket.prefix,
        };
        ObjectPath::parse(format!("{prefix}{path}")).map_err(|error| failure(&self.name, error, false))
    }

    pub(super) async fn request<T>(&self, bytes: u64, request: impl Future<Output = T>) -> Result<T> {
        tracing::debug!(archive = &*self.name, "store request");
        let timeout = match &self.root {
            Root::Folder(_) => FOLDER_TIMEOUT,
            Root::Remote(remote) => remote.timeout,
        };
        let deadline = timeout.mul_f64(1.0 + bytes as f64 / BYTES_PER_TIMEOUT as f64);
        let answer = tokio::time::timeout(deadline, request).await;
        answer.map_err(|_| ArchiveError::Unanswered { archive: self.name.to_string() })
    }

    pub(super) async fn finish<T>(
        &self,
        remote: &Remote,
        bytes: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        self.request(bytes, request).await?.map_err(|error| self.failure(remote, &error))
    }

    /// Gives `work` the whole path of `path`.
    async fn on_disk<T: Send + 'static>(
        &self,
        root: &Path,
        verb: &str,
        path: &str,
        bytes: u64,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = root.join(self.path(path)?.as_ref());
        self.request(bytes, compute(move || work(&file))).await??.map_err(|error| {
            let may_be_one_file = error.raw_os_error().is_some_and(|number| FILE_ERRORS.contains(&number));
            failure(&self.name, format!("cannot {verb} {}: {error}", root.join(path).display()), may_be_one_file)
        })
    }

    pub(super) fn failure(&self, remote: &Remote, error: &object_store::Error) -> ArchiveError {
        match is_missing_bucket(error) {
            true => ArchiveError::MissingBucket(remote.bucket.to_string()),
            false => failure(&self.name, remote.describe(error), matches!(error, PermissionDenied { .. })),
        }
    }
}

fn failure(archive: &str, cause: impl Display, may_be_one_file: bool) -> ArchiveError {
    ArchiveError::Store { archive: archive.to_owned(), cause: cause.to_string(), may_be_one_file }
}

async fn require_folder(folder: &Path) -> Result<()> {
    match tokio::time::timeout(FOLDER_TIMEOUT, tokio::fs::metadata(folder)).await {
        Ok(Ok(metadata)) if metadata.is_dir() => Ok(()),
        Ok(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
            Err(failure(&folder.display().to_string(), error, false))
        }
        _ => Err(ArchiveError::MissingFolder(folder.to_owned())),
    }
}

/// Runs hashing, compression or disk work away from the threads that serve sockets.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ArchiveError::Interrupted)
}
