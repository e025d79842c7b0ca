//! What a collection's archive holds and lacks: by its manifests alone, or by a full read-back.

use futures::{StreamExt, stream};
use itertools::Itertools;
use serde::Serialize;

use crate::{
    archive::{
        format::{ArchiveError, BatchName, Damage, Manifest, Result, survive},
        store::{Chain, CollectionArchive, HEAD_FILE, KeyCache, OWNER_FILE, READS_AT_ONCE, compute, stored_name},
    },
    model::TimeRange,
};

const BATCHES_AT_ONCE: usize = 2;

#[derive(Default, Serialize)]
pub struct Verification {
    pub batches: u64,
    pub documents: u64,
    pub signatures_checked: bool,
    pub problems: Vec<Damage>,
}

/// For a file of the index.
fn rewritten(damage: Damage) -> Damage {
    Damage { problem: format!("{}; no document is affected, and the daemon writes it again", damage.problem), ..damage }
}

/// Adds to `report` what is found in the batches that touch `range`.
pub async fn verify_archive(
    archive: &CollectionArchive,
    range: TimeRange,
    report: &mut Verification,
    tick: &dyn Fn(),
) -> Result<()> {
    let archive = &archive.passing_unreadable();
    let mut chain = Chain::start(archive).await?;
    let mut cache = KeyCache::new(archive.clone(), None);
    for partition in archive.partitions(range).await? {
        let listing = archive.listing(partition).await?;
        let touching =
            |names: &[BatchName]| names.iter().filter(|name| name.range.overlaps(range)).copied().collect_vec();
        chain.enter(&listing);
        report.problems.extend(archive.lost_manifests(touching(&listing.orphans)).await?);
        let checks = stream::iter(touching(&listing.batches))
            .map(|name| async move { (name, tokio::join!(archive.verify(&name), archive.entry(&name))) });
        let mut checks = checks.buffered(BATCHES_AT_ONCE);
        while let Some((name, (checked, entry))) = checks.next().await {
            tick();
            if matches!(checked, Ok(Err(_))) && archive.was_removed(&name).await? {
                continue;
            }
            report.batches += 1;
            report.problems.extend(survive(entry)?.err().map(rewritten));
            match checked {
                Ok(Ok(manifest)) => {
                    report.documents += manifest.count;
                    chain.follow(&manifest);
                    report.problems.extend(archive.departures(&manifest, &[]).await?.err());
                }
                Ok(Err(mut damage)) => {
                    archive.sound_manifest(&name).await?.inspect(|manifest| chain.follow(manifest));
                    if cache.is_replaced(&name, &listing).await? {
                        damage.problem += "; newer batches hold all of its documents";
                    }
                    report.problems.push(damage);
                }
                Err(error @ ArchiveError::NewerFormat { .. }) => {
                    report.problems.push(Damage::new(&archive.manifest_path(&name), error.to_string()))
                }
                Err(error) => return Err(error),
            }
        }
    }
    let erasures = archive.erasures().await?;
    report.problems.extend(archive.undone(&erasures, range).await?.into_iter().map(|undone| undone.damage));
    report.problems.extend(archive.verify_bookkeeping(&chain).await?);
    if range == TimeRange::ALL {
        report.problems.extend(archive.receipts().await?.into_iter().filter_map(Result::err));
        report.problems.extend(erasures.damaged);
    }
    let lost = archive.lost_beside((range == TimeRange::ALL).then_some(chain), range).await?;
    report.problems.extend(lost.into_iter().map(|lost| lost.damage));
    Ok(())
}

pub struct InventoryEntry {
    /// `None` if no file of the batch is left.
    pub name: Option<BatchName>,
    pub manifest: Option<Manifest>,
    /// Why its documents cannot be counted on.
    pub problem: Option<ArchiveError>,
    pub is_encrypted: bool,
}

impl CollectionArchive {
    /// Reads one batch and checks all that its manifest says.
    pub async fn verify(&self, name: &BatchName) -> Result<Result<Manifest, Damage>> {
        match survive(self.read(name).await)? {
            Ok(batch) => compute(move || batch.check_content().map(|()| batch.manifest)).await,
            Err(damage) => Ok(Err(damage)),
        }
    }

    /// Read after the batches, so that a folder that is just being started does not seem to lack them.
    async fn verify_bookkeeping(&self, chain: &Chain) -> Result<Vec<Damage>> {
        let judge = |file: &str, is_there: Result<bool, Damage>, is_expected: bool| match is_there {
            Ok(is_there) => (is_expected && !is_there).then(|| Damage::new(&self.path(file), "is missing")),
            Err(damage) => Some(damage),
        };
        let problems = [
            judge(OWNER_FILE, survive(self.owner().await)?.map(|owner| owner.is_some()), chain.has_batches()),
            judge(HEAD_FILE, survive(self.head().await)?.map(|head| head.is_some()), chain.proves_a_head()),
            survive(self.leads().await)?.err(),
            self.index_state().await?.err().map(rewritten),
        ];
        Ok(problems.into_iter().flatten().collect())
    }

    /// Shows `each` every batch that touches `range`: in time order, and then the lost ones.
    pub async fn inventory(&self, range: TimeRange, mut each: impl FnMut(InventoryEntry)) -> Result<()> {
        let archive = &self.passing_unreadable();
        let mut chain = Chain::start(archive).await?;
        for partition in archive.partitions(range).await? {
            let listing = archive.listing(partition).await?;
            chain.enter(&listing);
            // After the manifests were listed, since a data file is there before its manifest.
            let sizes = archive.store.sizes(&archive.path(&partition.folder())).await?;
            let names = archive.published_in(&listing, range).await?;
            let reads = stream::iter(names).map(|name| async move { (name, archive.manifest(&name).await) });
            let mut manifests = reads.buffered(READS_AT_ONCE);
            while let Some((name, manifest)) = manifests.next().await {
                let mut is_encrypted = false;
                let (manifest, problem) = match manifest {
                    Ok(manifest) => {
                        chain.follow(&manifest);
                        let (file, size) = (name.data_file(manifest.origin.codec.suffix()), manifest.size);
                        let (plain, encrypted) = (sizes.get(&file), sizes.get(&stored_name(&file, true)));
                        is_encrypted = plain.is_none() && encrypted.is_some();
                        let problem = match plain.or(encrypted) {
                            None => Some("is missing".to_owned()),
                            // The header of an age file has no fixed length.
                            Some(found) if if is_encrypted { *found > size } else { *found == size } => None,
                            Some(found) => Some(format!("has {found} bytes, but its manifest says {size}")),
                        };
                        let path = stored_name(&archive.data_path(&manifest), is_encrypted);
                        (Some(manifest), problem.map(|problem| Damage::new(&path, problem).into()))
                    }
                    Err(error @ (ArchiveError::Damaged(_) | ArchiveError::NewerFormat { .. })) => (None, Some(error)),
                    Err(error) => return Err(error),
                };
                if problem.is_none() || !archive.was_removed(&name).await? {
                    each(InventoryEntry { name: Some(name), manifest, problem, is_encrypted });
                }
            }
        }
        for lost in archive.lost_beside((range == TimeRange::ALL).then_some(chain), range).await? {
            each(InventoryEntry { name: None, manifest: None, problem: Some(lost.damage.into()), is_encrypted: false });
        }
        Ok(())
    }
}
