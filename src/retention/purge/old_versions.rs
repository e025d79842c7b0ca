//! Removes from a versioned bucket what a prune or an erase has only hidden.

use super::archive_lock::ArchiveLock;
use crate::{
    archive::{CollectionArchive, HoldMatcher, Lingering, ObjectVersion, VersioningProbe},
    retention::base::WorkError,
};

/// A hold or a pause waits for this many deletes.
const VERSIONS_PER_FENCE: usize = 20;

pub struct Purged {
    /// Whether there was anything to remove.
    pub has_versions: bool,
    pub lingering: Vec<Lingering>,
}

impl ArchiveLock<'_> {
    pub async fn purge(&self, archive: &CollectionArchive, holds: &[HoldMatcher]) -> Result<Purged, WorkError> {
        let mut old = archive.old_versions(holds, self.operator.signature.at, VersioningProbe::Write).await?;
        let has_versions = !old.spent.is_empty() || !old.traces.is_empty();
        let refusal = self.remove_versions(archive, &old.spent).await?;
        if refusal.is_none() {
            self.remove_versions(archive, &old.traces).await?;
        }
        if !old.spent.is_empty() {
            // A delete that succeeds may only be a soft one.
            old = archive.old_versions(holds, self.operator.signature.at, VersioningProbe::Write).await?;
        }
        Ok(Purged { has_versions, lingering: old.lingering(archive, refusal.as_deref()) })
    }

    /// Goes on past a refusal, since each version has a lock of its own, and returns the last.
    async fn remove_versions(
        &self,
        archive: &CollectionArchive,
        versions: &[ObjectVersion],
    ) -> Result<Option<String>, WorkError> {
        let mut refusal = None;
        for part in versions.chunks(VERSIONS_PER_FENCE) {
            let removal = async {
                for version in part {
                    refusal = archive.store().remove_version(version).await?.or(refusal.take());
                }
                Ok(())
            };
            self.fenced(removal).await?;
        }
        Ok(refusal)
    }
}
