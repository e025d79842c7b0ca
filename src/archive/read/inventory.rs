//! What a collection's archive holds and lacks, as far as can be told without reading a data file.

use futures::{StreamExt, stream};

use crate::{
    archive::{
        format::{ArchiveError, BatchName, Damage, Manifest},
        store::{Chain, CollectionArchive, READS_AT_ONCE},
    },
    model::TimeRange,
};

pub struct InventoryEntry {
    /// `None` if no file of the batch is left.
    pub name: Option<BatchName>,
    pub manifest: Option<Manifest>,
    /// Why its documents cannot be counted on.
    pub problem: Option<ArchiveError>,
}

impl CollectionArchive {
    /// Shows `each` every batch that touches `range`: in time order, and then the lost ones.
    pub async fn inventory(&self, range: TimeRange, mut each: impl FnMut(InventoryEntry)) -> Result<(), ArchiveError> {
        let archive = &self.passing_unreadable();
        let mut chain = Chain::start(archive).await?;
        for partition in archive.partitions(range).await? {
            let listing = archive.listing(partition).await?;
            chain.enter(&listing);
            // After the manifests were listed, since a data file is there before its manifest.
            let sizes = archive.store.sizes(&archive.path(&partition.folder())).await?;
            let names = archive.published_in(listing, range).await?;
            let reads = stream::iter(names).map(|name| async move { (name, archive.manifest(&name).await) });
            let mut manifests = reads.buffered(READS_AT_ONCE);
            while let Some((name, manifest)) = manifests.next().await {
                let (manifest, problem) = match manifest {
                    Ok(manifest) => {
                        chain.follow(&manifest);
                        let size = sizes.get(&name.data_file(manifest.origin.codec.suffix())).copied();
                        let problem = size_problem(size, manifest.size);
                        let damage = problem.map(|problem| Damage::new(&archive.data_path(&manifest), problem).into());
                        (Some(manifest), damage)
                    }
                    Err(error @ (ArchiveError::Damaged(_) | ArchiveError::NewerFormat { .. })) => (None, Some(error)),
                    Err(error) => return Err(error),
                };
                if problem.is_none() || !archive.was_removed(&name).await? {
                    each(InventoryEntry { name: Some(name), manifest, problem });
                }
            }
        }
        for lost in archive.lost_beside((range == TimeRange::ALL).then_some(chain), range).await? {
            each(InventoryEntry { name: None, manifest: None, problem: Some(lost.damage.into()) });
        }
        Ok(())
    }
}

fn size_problem(found: Option<u64>, expected: u64) -> Option<String> {
    match found {
        None => Some("is missing".to_owned()),
        Some(found) => (found != expected).then(|| format!("has {found} bytes, but its manifest says {expected}")),
    }
}
