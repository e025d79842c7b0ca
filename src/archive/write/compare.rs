//! Finds the records that differ from their newest archived copy, or have none. It only reads.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use itertools::Itertools;
use tokio::sync::{Mutex, OnceCell};

use super::{unarchived::Unarchived, whereabouts::Whereabouts};
use crate::{
    archive::{
        format::{
            ArchiveError, BatchId, BatchName, Partition, Record, Result, Scheme, content_digest, identifiers_digest,
        },
        store::{CollectionArchive, KeyCache, Listing, Store},
    },
    model::{Moment, TimeRange},
    policy::ArchiveConfig,
};

const MAX_LISTINGS: usize = 16;
/// The keys of fewer batches than this stay in the cache from one chunk to the next.
const CROWD: usize = 4;
/// An archive that is down must not stop the work on another.
const OTHER_PATIENCE: Duration = Duration::from_secs(5);

/// What counts as evidence that a record is archived already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// The data file, read from the store now.
    ReadBack,
    /// A manifest's digest of its content. It saves reading data files, and allows no deletion.
    Digest,
}

/// The other folders that may hold a later version of a document: in another archive, or under another name.
#[derive(Default)]
pub struct OtherFolders {
    /// No copy counts that was made in this epoch or before.
    pub doubted_until: Option<u64>,
    /// Archives that are searched for a version with the same time, each with the epoch of its last batch.
    pub searched: Vec<(Arc<ArchiveConfig>, u64)>,
}

/// The collection's folder in another archive.
struct Neighbour {
    settings: Arc<ArchiveConfig>,
    last_epoch: u64,
    /// Opened when it is first needed.
    comparer: OnceCell<Comparer>,
    has_failed: AtomicBool,
}

pub struct Comparer {
    pub(super) archive: CollectionArchive,
    pub check: Check,
    /// The first batch of a pass that writes. That pass compares with none of its own.
    pub(super) first: Option<BatchId>,
    pub(super) doubted_until: Option<u64>,
    neighbours: Vec<Neighbour>,
    scheme: Scheme,
    listings: Mutex<HashMap<Partition, Arc<Listing>>>,
    cache: Mutex<KeyCache>,
    whereabouts: Mutex<Whereabouts>,
}

impl Comparer {
    pub fn new(archive: CollectionArchive, others: &OtherFolders, scheme: &Scheme, check: Check) -> Self {
        let neighbour = |(settings, last_epoch): (Arc<ArchiveConfig>, u64)| Neighbour {
            settings,
            last_epoch,
            comparer: OnceCell::new(),
            has_failed: false.into(),
        };
        Self {
            cache: Mutex::new(KeyCache::new(archive.clone(), Some(scheme.shard_key.clone()))),
            archive,
            check,
            first: None,
            doubted_until: others.doubted_until,
            neighbours: others.searched.iter().cloned().map(neighbour).collect(),
            scheme: scheme.clone(),
            listings: Mutex::default(),
            whereabouts: Mutex::default(),
        }
    }

    pub(super) async fn listing(&self, partition: Partition) -> Result<Arc<Listing>> {
        let mut listings = self.listings.lock().await;
        if let Some(listing) = listings.get(&partition) {
            return Ok(listing.clone());
        }
        if listings.len() >= MAX_LISTINGS {
            listings.clear();
        }
        let (mut listing, lost) = self.archive.listing_and_absent(partition).await?;
        // Like an upload, a lost batch may yet turn up, and be newer than the copy that is found here.
        listing.orphans.extend(lost);
        let listing = Arc::new(listing);
        listings.insert(partition, listing.clone());
        Ok(listing)
    }

    /// Where archived batches begin. Chunks that are cut there can be compared by digest.
    pub async fn seams(&self, partition: Partition) -> Result<Vec<Moment>> {
        Ok(self.listing(partition).await?.batches.iter().map(|name| name.range.from).collect())
    }

    /// The records that differ from their newest archived copy, or have none. They must share one partition.
    pub async fn unarchived(&self, records: Vec<Record>) -> Result<Vec<Record>> {
        let mut unarchived = Unarchived::among(records);
        let Some(range) = unarchived.times() else { return Ok(Vec::new()) };
        let listing = self.listing(Partition::of(range.from)).await?;
        // A stalled writer may yet publish an upload, which would then be newer than the copy found here.
        let unpublished = listing.orphans.iter().filter(|name| name.range.overlaps(range)).map(|name| (*name, false));
        let published = listing.overlapping(range);
        let (ids, is_crowded) = (published.iter().map(|name| name.id).collect_vec(), published.len() >= CROWD);
        let identities = unarchived.identities();
        let ruled_out = self.whereabouts.lock().await.without(&ids, identities);
        let candidates = published.into_iter().map(|name| (name, true)).chain(unpublished);
        for (name, is_published) in candidates.sorted_by_key(|(name, _)| Reverse(name.id)) {
            match self.first {
                Some(first) if name.id.epoch > first.epoch => return Err(ArchiveError::Overtaken),
                Some(first) if name.id >= first => {}
                _ if !unarchived.needs(&name) => {}
                _ if !is_published || Some(name.id.epoch) <= self.doubted_until => unarchived.doubt(&name),
                _ if ruled_out.contains(&name.id) => {}
                _ => self.compare(&name, &mut unarchived, is_crowded).await?,
            }
        }
        for neighbour in self.neighbours.iter().filter(|one| !one.has_failed.load(Ordering::Relaxed)) {
            let Some(oldest) = unarchived.oldest_copy().filter(|it| it.epoch <= neighbour.last_epoch) else { continue };
            let open = || async {
                let archive = Store::open(&neighbour.settings).await?.archive(&self.archive.namespace);
                Ok::<_, ArchiveError>(Self::new(archive, &OtherFolders::default(), &self.scheme, self.check))
            };
            let search = async {
                neighbour.comparer.get_or_try_init(open).await?.overrule(&mut unarchived, range, oldest).await
            };
            // The next sweep tries again, and no delete relies on this.
            if !matches!(tokio::time::timeout(OTHER_PATIENCE, search).await, Ok(Ok(()))) {
                neighbour.has_failed.store(true, Ordering::Relaxed);
            }
        }
        Ok(unarchived.into_records())
    }

    /// Takes back the copies of which this folder has a later version. None of them is older than `oldest`.
    async fn overrule(&self, unarchived: &mut Unarchived, range: TimeRange, oldest: BatchId) -> Result<()> {
        let listing = self.listing(Partition::of(range.from)).await?;
        listing.orphans.iter().for_each(|name| unarchived.overrule(name.id, name.range, |_| true));
        for name in listing.overlapping(range).into_iter().filter(|name| name.id > oldest) {
            let keys = self.cache.lock().await.keys(&name).await?;
            let differs = |record: &Record| {
                keys.as_ref()
                    .map_or(true, |keys| keys.content_of(record.identity).is_some_and(|it| it != record.content))
            };
            unarchived.overrule(name.id, name.range, differs);
        }
        Ok(())
    }

    async fn compare(&self, name: &BatchName, unarchived: &mut Unarchived, is_crowded: bool) -> Result<()> {
        // What was seen to leave and is back may have had a later version meanwhile, under another time.
        let departures = self.archive.recorded_departures(name.id).await?.ok().flatten();
        let is_current = |record: &Record| departures.as_ref().is_none_or(|known| known.is_waiting(record));
        if self.check == Check::Digest
            && let Some(manifest) = self.archive.sound_manifest(name).await?
            && manifest.content_digest == content_digest(unarchived.in_time_of(name))
            && manifest.identifiers_digest == identifiers_digest(unarchived.in_time_of(name))
        {
            unarchived.compare(name, |record| Some(is_current(record)));
            return Ok(());
        }
        let keys = self.cache.lock().await.keys(name).await?;
        match keys {
            Ok(keys) => {
                if is_crowded {
                    self.whereabouts.lock().await.enter(name.id, keys.identities());
                }
                unarchived.compare(name, |record| {
                    keys.content_of(record.identity).map(|content| content == record.content && is_current(record))
                });
            }
            Err(damage) => {
                tracing::warn!(%damage, "an archived batch is damaged; what is still live is exported again");
                unarchived.doubt(name);
            }
        }
        Ok(())
    }
}
