//! Checks the signatures of the files that say what an archive holds and what was removed from it.

use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    archive::{
        format::{ArchiveError, Damage, PublicKey, Result},
        store::{CollectionArchive, HEAD_FILE, READS_AT_ONCE, RECEIPTS_FOLDER},
    },
    model::TimeRange,
};

impl CollectionArchive {
    /// Those of the manifests that touch `range`, of every receipt, and of `_head`. A file that cannot be read is left
    /// to the other checks.
    pub async fn verify_signatures(&self, range: TimeRange, keys: &[PublicKey]) -> Result<Vec<Damage>> {
        let (archive, receipts) = (&self.passing_unreadable(), self.path(RECEIPTS_FOLDER));
        let mut paths: Vec<String> =
            archive.batches(range).await?.iter().map(|name| self.manifest_path(name)).collect();
        paths.extend(self.store.entries(&receipts).await?.files.iter().map(|file| format!("{receipts}/{file}")));
        paths.push(self.path(HEAD_FILE));
        let checks = stream::iter(paths).map(|path| async move {
            match archive.read_file(&path).await {
                Err(ArchiveError::Damaged(_) | ArchiveError::NewerFormat { .. }) => Ok(None),
                file => file.map(|file| file?.sealed.authenticity(&path, keys).damage(&path)),
            }
        });
        let found: Vec<Option<Damage>> = checks.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }
}
