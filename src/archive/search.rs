//! Reads documents back, a batch at a time, leaving out versions that newer batches replace.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

use bson::RawDocument;
use bytes::Bytes;
use tokio::task::JoinHandle;

use super::{
    ArchiveError, BatchId, BatchName, Damage, Identity, KeyCache, Manifest, Partition, Shelf, batch::Batch,
    chain::Chain, digest::set_digest, error::survive, listing::Listing,
};
use crate::policy::{Matcher, Moment, TimeRange};

const UNDECIDABLE: &str = "some batches were archived with `fields` or a collation; the filter sees only what is stored, and compares text exactly";
const DISPUTED: &str = "some documents are left out whose value only some versions of MongoDB take for null; find them with {\"$exists\": false}";

#[derive(Clone, Debug)]
pub struct Selection {
    pub range: TimeRange,
    pub filter: Option<Matcher>,
    pub all_versions: bool,
    /// Visit batches from the latest time to the earliest, and then the undated.
    pub backwards: bool,
}

impl Selection {
    /// Undated documents are included only when neither bound is given.
    pub fn between(from: Option<Moment>, to: Option<Moment>) -> TimeRange {
        match (from, to) {
            (None, None) => TimeRange::ALL,
            _ => TimeRange { from: from.unwrap_or(Moment::MIN), to: to.unwrap_or(super::UNDATED) },
        }
    }
}

pub enum Found {
    Documents {
        manifest: Box<Manifest>,
        documents: Vec<Bytes>,
    },
    /// The search goes on past it. `is_replaced` if newer batches hold every document that it did.
    Damaged {
        damage: Damage,
        is_replaced: bool,
    },
}

/// Memory is bounded by two batches, one folder's listing, the key cache and a few bytes for each batch in the chain.
pub struct Search {
    shelf: Shelf,
    selection: Selection,
    cache: KeyCache,
    partitions: VecDeque<Partition>,
    listing: Option<Arc<Listing>>,
    waiting: VecDeque<BatchName>,
    /// The read of the first waiting batch, started while the caller works on the one before.
    ahead: Option<JoinHandle<Result<Batch, ArchiveError>>>,
    lost: Vec<Damage>,
    /// Newer batches of this folder that could not be asked what they replace. `None` once a visit has reported one.
    unasked: BTreeMap<BatchId, Option<Damage>>,
    /// Only a search of all times can follow it.
    chain: Option<Chain>,
    warnings: Vec<String>,
}

impl Search {
    pub async fn start(shelf: Shelf, selection: Selection) -> Result<Self, ArchiveError> {
        let shelf = shelf.passing_unreadable();
        let chain = if selection.range == TimeRange::ALL { Some(Chain::start(&shelf).await?) } else { None };
        let mut partitions = shelf.partitions(selection.range).await?;
        if selection.backwards {
            partitions.reverse();
            // A quarantined copy is from before the document got its time.
            partitions.sort_by_key(|partition| *partition == Partition::Undated);
        }
        let cache = KeyCache::new(shelf.clone(), None);
        Ok(Self {
            shelf,
            selection,
            cache,
            partitions: partitions.into(),
            listing: None,
            waiting: VecDeque::new(),
            ahead: None,
            lost: Vec::new(),
            unasked: BTreeMap::new(),
            chain,
            warnings: Vec::new(),
        })
    }

    pub async fn next(&mut self) -> Result<Option<Found>, ArchiveError> {
        loop {
            if let Some(damage) = self.lost.pop() {
                return Ok(Some(Found::Damaged { damage, is_replaced: false }));
            }
            if let (Some(name), Some(listing)) = (self.waiting.pop_front(), self.listing.clone()) {
                return self.visit(name, &listing).await.map(Some);
            }
            if !self.unasked.is_empty() {
                self.lost.extend(std::mem::take(&mut self.unasked).into_values().flatten());
                continue;
            }
            let Some(partition) = self.partitions.pop_front() else {
                return self.warn_of_gone_batches().await.map(|()| None);
            };
            self.enter(partition).await?;
        }
    }

    /// Why the results so far may be incomplete. They have been logged too.
    pub fn into_warnings(self) -> Vec<String> {
        self.warnings
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            tracing::warn!("{warning}");
            self.warnings.push(warning);
        }
    }

    /// Only a warning, since nothing that an operator can do would end a failure.
    async fn warn_of_gone_batches(&mut self) -> Result<(), ArchiveError> {
        let Some(chain) = self.chain.take() else { return Ok(()) };
        let gone = chain.gone(&self.shelf).await?;
        if let Some(first) = gone.first() {
            self.warn(format!("{} batches are gone, so documents may be missing or outdated: {first}", gone.len()));
        }
        Ok(())
    }

    async fn enter(&mut self, partition: Partition) -> Result<(), ArchiveError> {
        let listing = self.shelf.listing(partition).await?;
        if let Some(chain) = &mut self.chain {
            chain.enter(&listing);
        }
        let is_wanted = |name: &&BatchName| name.range.overlaps(self.selection.range);
        self.waiting = listing.batches.iter().filter(is_wanted).copied().collect();
        if self.selection.backwards {
            self.waiting.make_contiguous().reverse();
        }
        self.lost = self.shelf.lost_manifests(listing.orphans.iter().filter(is_wanted).copied().collect()).await?;
        self.listing = Some(Arc::new(listing));
        Ok(())
    }

    fn read_ahead(&self, name: BatchName) -> JoinHandle<Result<Batch, ArchiveError>> {
        let shelf = self.shelf.clone();
        tokio::spawn(async move { shelf.read(&name).await })
    }

    async fn visit(&mut self, name: BatchName, listing: &Listing) -> Result<Found, ArchiveError> {
        let reading = self.ahead.take().unwrap_or_else(|| self.read_ahead(name));
        self.ahead = self.waiting.front().map(|next| self.read_ahead(*next));
        let newer = listing.newer_than(&name);
        let batch = match survive(reading.await.map_err(|_| ArchiveError::Interrupted)?)? {
            Ok(batch) => batch,
            Err(damage) => {
                self.unasked.insert(name.id, None);
                let Ok(manifest) = survive(self.shelf.manifest(&name).await)? else {
                    return Ok(Found::Damaged { damage, is_replaced: false });
                };
                self.follow(&manifest);
                let is_replaced = is_replaced(&mut self.cache, &manifest, &newer).await?;
                return Ok(Found::Damaged { damage, is_replaced });
            }
        };
        self.follow(&batch.manifest);
        let (newer, orphans) =
            if self.selection.all_versions { (&[][..], &[][..]) } else { (&newer[..], &listing.orphans[..]) };
        let mut documents = self.select(&batch, newer, orphans).await?;
        // Only after the choice of versions, so that an old version cannot match in place of the newest.
        if let Some(filter) = &self.selection.filter {
            let mut readable = documents.iter().filter_map(|bytes| RawDocument::from_bytes(bytes).ok());
            let is_disputed = readable.any(|document| filter.depends_on_version(document));
            documents.retain(|bytes| RawDocument::from_bytes(bytes).is_ok_and(|document| filter.matches(document)));
            if !batch.manifest.origin.can_decide(filter) {
                self.warn(UNDECIDABLE.to_owned());
            } else if is_disputed {
                self.warn(DISPUTED.to_owned());
            }
        }
        Ok(Found::Documents { manifest: Box::new(batch.manifest), documents })
    }

    fn follow(&mut self, manifest: &Manifest) {
        if let Some(chain) = &mut self.chain {
            chain.follow(manifest);
        }
    }

    async fn select(
        &mut self,
        batch: &Batch,
        newer: &[BatchName],
        orphans: &[BatchName],
    ) -> Result<Vec<Bytes>, ArchiveError> {
        let range = self.selection.range;
        if newer.is_empty() && range.joined(batch.manifest.bounds) == range {
            return Ok(batch.documents().map(|(_, bytes)| bytes).collect());
        }
        let mut kept: Vec<_> = batch.entries().filter(|(time, ..)| range.contains(*time)).collect();
        // A bucket that starts before the range can replace measurements inside it.
        let filed = TimeRange::spanning(kept.iter().map(|(_, (filed, _), _)| *filed));
        let may_replace = |other: &&BatchName| {
            other.id > batch.manifest.batch && filed.is_some_and(|filed| other.range.overlaps(filed))
        };
        for other in newer.iter().filter(may_replace) {
            match self.cache.keys(other).await? {
                Ok(keys) => {
                    let refined = batch.refined_scheme(&keys.shard_key);
                    kept.retain(|(_, (time, identity), bytes)| {
                        let identity = match (&refined, RawDocument::from_bytes(bytes)) {
                            (Some(scheme), Ok(document)) => scheme.identity_of(document, *time),
                            _ => *identity,
                        };
                        !other.range.contains(*time) || keys.content_of(identity).is_none()
                    })
                }
                // The older copy is the best there is. The other batch may get no visit, or pass it after a mere hiccup.
                Err(damage) => {
                    self.unasked.entry(other.id).or_insert(Some(damage));
                }
            }
        }
        let is_outside = |other: &BatchName| !other.range.overlaps(range);
        let orphans: Vec<BatchName> = orphans.iter().filter(may_replace).copied().filter(is_outside).collect();
        self.lost.extend(self.shelf.lost_manifests(orphans).await?);
        Ok(kept.into_iter().map(|(.., bytes)| bytes).collect())
    }
}

/// Whether the `newer` batches hold exactly the identifiers that the manifest of a damaged batch lists.
pub(super) async fn is_replaced(
    cache: &mut KeyCache,
    manifest: &Manifest,
    newer: &[BatchName],
) -> Result<bool, ArchiveError> {
    let mut identities: HashSet<Identity> = HashSet::new();
    for other in newer {
        if let Ok(keys) = cache.keys(other).await? {
            identities
                .extend(keys.sorted.iter().filter(|key| manifest.bounds.contains(key.time)).map(|key| key.identity));
        }
        if identities.len() as u64 > manifest.count {
            return Ok(false);
        }
    }
    Ok(set_digest(identities.iter().map(|identity| identity.0)) == manifest.identifiers_digest)
}
