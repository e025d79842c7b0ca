//! Lists and removes the versions that a bucket keeps of replaced and deleted files.

use std::time::Duration;

use bytes::Bytes;
use object_store::{PutMode, signer::Method};

use super::{ObjectVersion, Store, VersionState, files::Root, remote::Remote, signed::StoreReply, version_pages::Page};
use crate::{archive::format::Result, policy::Provider};

const VERSIONING_PROBE: &str = "_probe-versioning";
/// A page of a listing is timed like a transfer of this size.
const PAGE_BYTES: u64 = 2 << 20;
const BUSY_TRIES: usize = 4;
const BUSY_PAUSE: Duration = Duration::from_millis(300);

/// Every version, or else the reply that is no listing of them.
type VersionListing = Result<Vec<ObjectVersion>, StoreReply>;

impl Store {
    /// Every version of every file below `folder`, or else why old ones cannot be ruled out. Empty where the store
    /// keeps none. Only with `may_write` can it tell that of a bucket which refuses the listing.
    pub(in crate::archive) async fn versions(
        &self,
        folder: &str,
        may_write: bool,
    ) -> Result<Result<Vec<ObjectVersion>, String>> {
        let Root::Remote(remote) = &self.root else { return Ok(Ok(Vec::new())) };
        let reply = match self.list_versions(remote, &format!("{}/", self.path(folder)?)).await? {
            Ok(versions) => return Ok(Ok(versions)),
            Err(reply) => reply,
        };
        // Nothing in Azure's other replies shows soft delete.
        let can_probe = may_write && remote.bucket.provider != Provider::Azure;
        if can_probe && !self.keeps_versions(remote, folder, reply.status == 501).await? {
            return Ok(Ok(Vec::new()));
        }
        Ok(Err(if reply.is_success() { "the reply is no listing of versions".to_owned() } else { reply.summary() }))
    }

    async fn list_versions(&self, remote: &Remote, prefix: &str) -> Result<VersionListing> {
        let is_inapplicable = |listed: &VersionListing| matches!(listed, Err(StoreReply { status: 400, .. }));
        match remote.bucket.provider {
            Provider::S3 => self.pages(remote, prefix, &[("versions", "")]).await,
            Provider::Azure => {
                let query = |include| [("restype", "container"), ("comp", "list"), ("include", include)];
                match self.pages(remote, prefix, &query("deleted,snapshots,versions")).await? {
                    // An account with a hierarchical namespace has no versions.
                    listed if is_inapplicable(&listed) => self.pages(remote, prefix, &query("deleted")).await,
                    listed => Ok(listed),
                }
            }
            Provider::Google => {
                let versions = match self.pages(remote, prefix, &[("versions", "true")]).await? {
                    Ok(versions) => versions,
                    unlisted => return Ok(unlisted),
                };
                Ok(match self.pages(remote, prefix, &[("softDeleted", "true")]).await? {
                    // The bucket has no soft delete policy.
                    listed if is_inapplicable(&listed) => Ok(versions),
                    listed => listed.map(|deleted| [versions, deleted].concat()),
                })
            }
        }
    }

    async fn pages(&self, remote: &Remote, prefix: &str, query: &[(&str, &str)]) -> Result<VersionListing> {
        let (mut versions, mut position) = (Vec::new(), Vec::<(&str, String)>::new());
        loop {
            let mut query = [query, &[("prefix", prefix)]].concat();
            query.extend(position.iter().map(|(name, value)| (*name, value.as_str())));
            let reply = self.send(remote, Method::GET, None, &query).await?;
            let page = Page::read(remote.bucket.provider, &reply.body).filter(|_| reply.is_success());
            let Some(page) = page else { return Ok(Err(reply)) };
            versions.extend(page.versions);
            match page.next {
                next if next.is_empty() => return Ok(Ok(versions)),
                next if next == position => return Ok(Err(reply)),
                next => position = next,
            }
        }
    }

    /// Writes a file and deletes it. Where versioning is suspended, only the delete marker shows that it was once on.
    /// A store that does not implement versions may give ids all the same.
    async fn keeps_versions(&self, remote: &Remote, folder: &str, is_unimplemented: bool) -> Result<bool> {
        let path = self.path(&format!("{folder}/{VERSIONING_PROBE}"))?;
        let written = self.finish(remote, 0, remote.put(&path, Bytes::new(), PutMode::Overwrite)).await?;
        let deleted = self.send(remote, Method::DELETE, Some(path.as_ref()), &[]).await?;
        let has_id = written.version.is_some_and(|id| !id.is_empty() && id != "null");
        // MinIO shows such a marker only to a read.
        let read = self.send(remote, Method::GET, Some(path.as_ref()), &[]).await?;
        let shows_marker =
            |reply: &StoreReply| reply.headers.get("x-amz-delete-marker").is_some_and(|value| value == "true");
        let is_marked = shows_marker(&deleted) || shows_marker(&read);
        Ok(has_id && !is_unimplemented || is_marked || !deleted.is_success())
    }

    /// Returns the store's refusal, if any.
    pub async fn remove_version(&self, version: &ObjectVersion) -> Result<Option<String>> {
        let (Root::Remote(remote), VersionState::Old(name, id)) = (&self.root, &version.state) else { return Ok(None) };
        let reply = self.send(remote, Method::DELETE, Some(&version.key), &[(name, id)]).await?;
        Ok((!reply.is_success() && reply.status != 404).then(|| reply.summary()))
    }

    /// A version's path within the archive.
    pub(in crate::archive) fn path_of<'a>(&self, version: &'a ObjectVersion) -> Option<&'a str> {
        let Root::Remote(remote) = &self.root else { return None };
        version.key.strip_prefix(&remote.bucket.prefix)
    }

    /// What the credentials need in order to list versions and to delete them.
    pub(in crate::archive) fn version_permissions(&self) -> &'static str {
        let Root::Remote(remote) = &self.root else { return "" };
        match remote.bucket.provider {
            Provider::S3 => "s3:ListBucketVersions and s3:DeleteObjectVersion",
            Provider::Azure => "listing and deleting blob versions",
            Provider::Google => "storage.objects.list and storage.objects.delete",
        }
    }

    async fn send(&self, to: &Remote, method: Method, key: Option<&str>, query: &[(&str, &str)]) -> Result<StoreReply> {
        let mut tries = 1;
        loop {
            let reply = self.request(PAGE_BYTES, to.signed.send(method.clone(), key, query)).await?;
            let is_final = reply.as_ref().is_ok_and(|reply| !matches!(reply.status, 429 | 500 | 502..=504));
            if is_final || tries == BUSY_TRIES {
                return reply.map_err(|error| self.failure(to, &error));
            }
            tries += 1;
            tokio::time::sleep(BUSY_PAUSE).await;
        }
    }
}
