//! A place that holds files, with a deadline on every request.

use std::{fmt::Display, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, local::LocalFileSystem, path::Path};

use super::{ArchiveError, Damage};
use crate::policy::{ArchiveConfig, Location};

const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Store {
    name: Arc<str>,
    objects: Arc<dyn ObjectStore>,
    folder: Option<Arc<PathBuf>>,
}

#[derive(Default)]
pub(super) struct Entries {
    pub folders: Vec<String>,
    pub files: Vec<String>,
}

impl Store {
    pub async fn open(config: &ArchiveConfig) -> Result<Self, ArchiveError> {
        let Location::Folder(folder) = &config.location;
        require_folder(folder).await?;
        let objects =
            LocalFileSystem::new_with_prefix(folder).map_err(|error| failure(&config.name, error))?.with_fsync(true);
        Ok(Self {
            name: config.name.as_str().into(),
            objects: Arc::new(objects),
            folder: Some(Arc::new(folder.clone())),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `None` if there is no such file. A file larger than `limit` counts as damaged and is not read.
    pub(super) async fn get(&self, path: &str, limit: u64) -> Result<Option<Bytes>, ArchiveError> {
        let found = match self.request(self.objects.get(&self.path(path)?)).await? {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(|error| failure(&self.name, error))?,
        };
        if found.meta.size > limit {
            return Err(
                Damage::new(path, format!("has {} bytes, more than the {limit} expected", found.meta.size)).into()
            );
        }
        self.finish(found.bytes()).await.map(Some)
    }

    /// Writes a file that must not exist yet. Finding our own bytes there means that only a reply was lost.
    pub(super) async fn create(&self, path: &str, bytes: Bytes) -> Result<(), ArchiveError> {
        self.require_root().await?;
        let Err(error) = self
            .request(self.objects.put_opts(&self.path(path)?, bytes.clone().into(), PutMode::Create.into()))
            .await?
        else {
            return Ok(());
        };
        match (self.get(path, bytes.len() as u64).await, error) {
            (Ok(Some(found)), object_store::Error::AlreadyExists { .. }) if found == bytes => Ok(()),
            (_, object_store::Error::AlreadyExists { .. }) => Err(ArchiveError::Taken { path: path.to_owned() }),
            (_, error) => Err(failure(&self.name, error)),
        }
    }

    pub(super) async fn replace(&self, path: &str, bytes: Bytes) -> Result<(), ArchiveError> {
        self.require_root().await?;
        self.finish(self.objects.put(&self.path(path)?, bytes.into())).await.map(drop)
    }

    pub(super) async fn remove(&self, path: &str) -> Result<(), ArchiveError> {
        match self.request(self.objects.delete(&self.path(path)?)).await? {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            removed => removed.map_err(|error| failure(&self.name, error)),
        }
    }

    /// The names directly inside `folder`.
    pub(super) async fn entries(&self, folder: &str) -> Result<Entries, ArchiveError> {
        let listed = self.finish(self.objects.list_with_delimiter(Some(&self.path(folder)?))).await?;
        let name = |path: &Path| path.filename().map(str::to_owned);
        Ok(Entries {
            folders: listed.common_prefixes.iter().filter_map(name).collect(),
            files: listed.objects.iter().filter_map(|object| name(&object.location)).collect(),
        })
    }

    /// A write would create a missing folder, on whatever disk lies under the mount point.
    async fn require_root(&self) -> Result<(), ArchiveError> {
        match &self.folder {
            Some(folder) => require_folder(folder).await,
            None => Ok(()),
        }
    }

    fn path(&self, path: &str) -> Result<Path, ArchiveError> {
        Path::parse(path).map_err(|error| failure(&self.name, error))
    }

    async fn request<T>(&self, request: impl Future<Output = T>) -> Result<T, ArchiveError> {
        tracing::debug!(archive = &*self.name, "store request");
        tokio::time::timeout(DEADLINE, request).await.map_err(|_| failure(&self.name, "it did not answer in time"))
    }

    async fn finish<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T, ArchiveError> {
        self.request(request).await?.map_err(|error| failure(&self.name, error))
    }
}

fn failure(archive: &str, cause: impl Display) -> ArchiveError {
    ArchiveError::Store { archive: archive.to_owned(), cause: cause.to_string() }
}

async fn require_folder(folder: &std::path::Path) -> Result<(), ArchiveError> {
    match tokio::time::timeout(DEADLINE, tokio::fs::metadata(folder)).await {
        Ok(Ok(metadata)) if metadata.is_dir() => Ok(()),
        Ok(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(failure(&folder.display().to_string(), error))
        }
        _ => Err(ArchiveError::MissingFolder(folder.to_owned())),
    }
}
