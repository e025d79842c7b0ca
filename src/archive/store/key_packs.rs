//! The batches' key filters, many to a file, so that a look-up needs few requests. A pack is named after its first
//! batch, and has those up to the next pack's. A batch whose filter is missing or damaged is simply read.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{CollectionArchive, READS_AT_ONCE, index::month_folder};
use crate::{
    archive::format::{BatchId, BatchName, KeyFilter, Partition, Result, survive},
    model::Matcher,
};

const FOLDER: &str = "_keys";
/// A pack is written again for each batch that is added to it.
const FULL_BYTES: usize = 128 << 10;
const FULL_BATCHES: usize = 128;

#[derive(Default, Serialize, Deserialize)]
struct Pack {
    /// By the stem of the batch's files, which has its revision.
    filters: BTreeMap<String, KeyFilter>,
}

impl Pack {
    fn batches(&self) -> impl Iterator<Item = BatchName> {
        self.filters.keys().filter_map(|stem| BatchName::from_stem(stem))
    }

    fn is_closed_to(&self, batch: BatchId) -> bool {
        let bytes: usize = self.filters.values().map(KeyFilter::bytes).sum();
        (bytes >= FULL_BYTES || self.filters.len() >= FULL_BATCHES) && self.batches().all(|name| name.id < batch)
    }
}

struct OpenPack {
    partition: Partition,
    first: BatchId,
    next: Option<BatchId>,
    pack: Pack,
    is_changed: bool,
}

/// Changes to a collection's packs, which count from [`Self::flush`].
pub struct KeyPacks {
    archive: CollectionArchive,
    open: Option<OpenPack>,
}

impl KeyPacks {
    pub fn of(archive: &CollectionArchive) -> Self {
        Self { archive: archive.clone(), open: None }
    }

    /// In place of the filter of any other revision.
    pub async fn set(&mut self, name: &BatchName, filter: Option<KeyFilter>) -> Result<()> {
        let has_it = |open: &mut OpenPack| {
            open.partition == name.partition() && open.first <= name.id && open.next.is_none_or(|next| name.id < next)
        };
        let mut open = match self.open.take_if(has_it) {
            Some(open) => open,
            None => {
                self.flush().await?;
                self.archive.open_pack(name).await?
            }
        };
        if open.pack.is_closed_to(name.id) {
            self.archive.write_pack(&mut open).await?;
            (open.first, open.pack) = (name.id, Pack::default());
        }
        let count = open.pack.filters.len();
        open.pack.filters.retain(|stem, _| BatchName::from_stem(stem).is_some_and(|other| other.id != name.id));
        open.is_changed |= filter.is_some() || open.pack.filters.len() < count;
        open.pack.filters.extend(filter.map(|filter| (name.stem(), filter)));
        self.open = Some(open);
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        match &mut self.open {
            Some(open) => self.archive.write_pack(open).await,
            None => Ok(()),
        }
    }
}

impl CollectionArchive {
    fn packs_folder(&self, partition: Partition) -> String {
        self.index_path(&format!("{FOLDER}/{}", month_folder(partition)))
    }

    fn pack_path(&self, partition: Partition, first: BatchId) -> String {
        format!("{}/_{first}", self.packs_folder(partition))
    }

    async fn packs_in(&self, partition: Partition) -> Result<Vec<(Partition, BatchId)>> {
        let files = self.store.entries(&self.packs_folder(partition)).await?.files;
        Ok(files.iter().filter_map(|file| Some((partition, BatchId::parse(file.strip_prefix('_')?)?))).collect())
    }

    async fn pack(&self, partition: Partition, first: BatchId) -> Result<Pack> {
        Ok(survive(self.read_sealed(&self.pack_path(partition, first)).await)?.ok().flatten().unwrap_or_default())
    }

    async fn open_pack(&self, name: &BatchName) -> Result<OpenPack> {
        let partition = name.partition();
        let all = self.packs_in(partition).await?.into_iter().map(|(_, first)| first);
        let (before, after): (Vec<_>, Vec<_>) = all.partition(|first| *first <= name.id);
        let (first, pack) = match before.into_iter().max() {
            Some(first) => (first, self.pack(partition, first).await?),
            None => (name.id, Pack::default()),
        };
        Ok(OpenPack { partition, first, next: after.into_iter().min(), pack, is_changed: false })
    }

    async fn write_pack(&self, open: &mut OpenPack) -> Result<()> {
        let path = self.pack_path(open.partition, open.first);
        match (open.is_changed, open.pack.filters.is_empty()) {
            (false, _) => {}
            (true, true) => self.store.remove(&path).await?,
            (true, false) => self.store.replace_sealed(&path, &open.pack).await?,
        }
        open.is_changed = false;
        Ok(())
    }

    pub(in crate::archive) async fn set_key_filter(&self, name: &BatchName, filter: Option<KeyFilter>) -> Result<()> {
        let mut packs = KeyPacks::of(self);
        packs.set(name, filter).await?;
        packs.flush().await
    }

    /// The fields that the filters of new batches cover.
    pub(in crate::archive) fn keyed_paths(&self) -> Vec<String> {
        let of_subjects = self.store.subject_fields.get(&self.namespace).into_iter().flatten().cloned();
        of_subjects.chain(["_id".to_owned()]).unique().collect()
    }

    /// Batches that surely hold no match, as far as they lie in the time folders of `among`.
    pub(in crate::archive) async fn without_match(
        &self,
        among: impl Iterator<Item = BatchName>,
        matcher: &Matcher,
    ) -> Result<HashSet<BatchName>> {
        if matcher.may_match_among(&|_, _| false) {
            return Ok(HashSet::new());
        }
        let listings = among.map(|name| name.partition()).unique().map(|one| self.packs_in(one)).collect_vec();
        let packs: Vec<_> = stream::iter(listings).buffer_unordered(READS_AT_ONCE).try_concat().await?;
        let reads = packs.into_iter().map(|(partition, first)| self.pack(partition, first)).collect_vec();
        let (mut reads, mut without) = (stream::iter(reads).buffer_unordered(READS_AT_ONCE), HashSet::new());
        while let Some(Pack { filters }) = reads.try_next().await? {
            let ruled_out = filters.iter().filter(|(_, filter)| !filter.may_match(matcher));
            without.extend(ruled_out.filter_map(|(stem, _)| BatchName::from_stem(stem)));
        }
        Ok(without)
    }
}
