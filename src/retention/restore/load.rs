//! Inserts archived documents: byte for byte, never over a live one, and safe to repeat.

use std::collections::{BTreeSet, HashMap, HashSet};

use bson::{RawDocument, RawDocumentBuf, cstr};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Restore, Restored,
    in_place::{InPlace, Welcome},
    request::RestoreError,
    series::MeasurementCounts,
    target::{RestoreSource, prepare},
};
use crate::{
    archive::{ArchiveSet, BatchId, CopyTest, Digest, Found, KeyCache, Manifest, Search, SearchDepth, Selection},
    model::{Link, Links, Moment},
    mongo::{control::ReturnCounter, write::Inserter},
};

const INSERT_BYTES: usize = 2 << 20;
/// The server's list of refusals has to fit in one reply.
const INSERT_DOCUMENTS: usize = 2_000;
const INSERTS_AT_ONCE: usize = 3;

/// The children of some parents, in place of all that a selection gives.
pub(super) struct Narrowed {
    pub batches: HashSet<BatchId>,
    pub belongs: CopyTest,
}

/// It is shown the selected documents of each batch, each with its time, and says which to restore.
type Witness<'a> = &'a mut dyn FnMut(&Manifest, &[(&RawDocument, Moment)]) -> Vec<bool>;

pub(super) struct Loading<'a> {
    pub report: &'a mut Restored,
    pub tick: &'a dyn Fn(),
    pub narrowed: Option<Narrowed>,
    pub found: Witness<'a>,
}

impl Restore<'_> {
    /// Adds to `report` as it goes, so that it is true after a failure too.
    pub async fn run(&self, archived: ArchiveSet, report: &mut Restored, tick: &dyn Fn()) -> Result<(), RestoreError> {
        let mut links = Links::default();
        for archive in archived.chosen() {
            links.0.extend(archive.links().await?.down_from(&archive.namespace).cloned());
        }
        let found: Witness<'_> = &mut |_, documents| vec![true; documents.len()];
        self.load(archived, Loading { report, tick, narrowed: None, found }).await?;
        let left = match links.iter().any(Link::leads_to_chunks) {
            true => "the files cannot be read without their chunks, which",
            false => "its children",
        };
        let note = format!("{left} are not restored; --into-database restores whole families");
        report.notes.extend((!links.is_empty()).then_some(note));
        Ok(())
    }

    /// Gives the batch and the time of each later version for which a narrowed search left a copy out.
    pub(super) async fn load(
        &self,
        archived: ArchiveSet,
        loading: Loading<'_>,
    ) -> Result<BTreeSet<(BatchId, Moment)>, RestoreError> {
        let Loading { report, tick, narrowed, found: witness } = loading;
        let (range, mut sources) = (self.selection.range, Vec::new());
        for archive in archived.chosen() {
            let (batches, cache) = (archive.batches(range).await?, KeyCache::new(archive.clone(), None));
            sources.push(RestoreSource { archive: archive.clone(), batches, cache });
        }
        let Some(target) = prepare(self, &sources, &mut report.notes).await? else {
            for archive in archived.chosen() {
                report.damaged.extend(archive.lost_batches(range).await?.into_iter().map(|lost| lost.damage));
            }
            return Ok(BTreeSet::new());
        };
        let destination = &target.destination;
        // Where an `_id` was used twice, the later export gets it.
        let selection = Selection { latest_export_first: destination.series.is_none(), ..self.selection.clone() };
        let mut search = Search::start(archived, selection, SearchDepth::Whole).await?;
        // A child goes by its parent.
        let judge = self.in_place.filter(|_| narrowed.is_none());
        narrowed.into_iter().for_each(|Narrowed { batches, belongs }| search.narrow(&batches, belongs));
        let may_hold_some = destination.series.is_some() && !self.mongo.is_empty(&self.into).await?;
        let series = destination.series.clone().filter(|_| may_hold_some);
        let counts = series.map(|series| MeasurementCounts::new(self.mongo, series));
        let is_home = !self.is_dry_run && sources.iter().any(|source| source.archive.namespace == self.into);
        let control = self.mongo.control(&self.config.daemon.control_database);
        let returns = if is_home { control.return_counter(&self.into).await? } else { None };
        let mut loader = Loader { restore: self, destination, sources, counts, returns, report };
        while let Some(found) = search.next().await? {
            tick();
            match found {
                Found::Documents { manifest, documents, times } => {
                    let parsed = documents
                        .iter()
                        .zip(times)
                        .filter_map(|(bytes, time)| Some((RawDocument::from_bytes(bytes).ok()?, time)));
                    let mut parsed: Vec<_> = parsed.collect();
                    if !parsed.is_empty() {
                        self.refuse_partial(&manifest.origin)?;
                    }
                    if let Some(judge) = judge {
                        parsed = loader.welcome(judge, &manifest, parsed).await?;
                    }
                    let wanted = parsed.iter().zip(witness(&manifest, &parsed)).filter(|(_, is_wanted)| *is_wanted);
                    loader.load(&manifest, wanted.map(|((document, _), _)| *document).collect()).await?;
                }
                Found::Damaged { is_replaced: true, .. } => {}
                Found::Damaged { damage, .. } => loader.report.damaged.push(damage),
            }
        }
        target.finish(self, report).await.map(|()| search.replaced_by)
    }
}

struct Loader<'a> {
    restore: &'a Restore<'a>,
    destination: &'a Inserter,
    sources: Vec<RestoreSource>,
    counts: Option<MeasurementCounts<'a>>,
    returns: Option<ReturnCounter>,
    report: &'a mut Restored,
}

impl Loader<'_> {
    /// Those that would stay. It reports the others.
    async fn welcome<'d>(
        &mut self,
        judge: &InPlace,
        manifest: &Manifest,
        mut documents: Vec<(&'d RawDocument, Moment)>,
    ) -> Result<Vec<(&'d RawDocument, Moment)>, RestoreError> {
        let mut verdicts = judge.judge(self.restore.mongo, manifest, &documents).await?.into_iter();
        documents.retain(|(document, _)| {
            let left_out = match verdicts.next() {
                Some(Welcome::TakenByTtl) => &mut self.report.left_to_ttl,
                Some(Welcome::Expired) if !judge.keeps_expired => &mut self.report.expired,
                _ => return true,
            };
            left_out.add(document);
            false
        });
        Ok(documents)
    }

    async fn count_returns(&self, documents: i64) -> Result<(), RestoreError> {
        match &self.returns {
            Some(returns) => Ok(returns.add(documents).await?),
            None => Ok(()),
        }
    }

    async fn load(&mut self, manifest: &Manifest, parsed: Vec<&RawDocument>) -> Result<(), RestoreError> {
        let count = parsed.len();
        let rounds = match &mut self.counts {
            Some(counts) => {
                let absent = counts.absent(manifest.bounds.from, parsed).await?;
                self.report.already_present += (count - absent.len()) as u64;
                [absent, Vec::new()]
            }
            None if self.destination.series.is_some() => [parsed, Vec::new()],
            None => latest_of_each_id_first(parsed),
        };
        for documents in rounds {
            self.count_returns(documents.len() as i64).await?;
            let inserts = stream::iter(commands(&documents)).map(|part| self.insert(part));
            let results: Vec<_> = inserts.buffer_unordered(INSERTS_AT_ONCE).try_collect().await?;
            for (inserted, refused) in results {
                self.report.restored += inserted;
                self.count_returns(-(refused.len() as i64)).await?;
                self.account_for(manifest, &refused).await?;
            }
        }
        Ok(())
    }

    /// How many went in, and those that were refused. A dry run sees the `_id`s that are taken now, but not other
    /// unique keys, nor collisions within the restore itself.
    async fn insert<'d>(&self, part: &[&'d RawDocument]) -> Result<(u64, Vec<&'d RawDocument>), RestoreError> {
        let (mongo, into) = (self.restore.mongo, self.destination);
        let refused: Vec<&RawDocument> = match self.restore.is_dry_run {
            false => mongo.insert_absent(into, part).await?.into_iter().map(|index| part[index]).collect(),
            true if into.series.is_some() => Vec::new(),
            true => {
                let live = mongo.with_same_ids(&into.namespace, part).await?;
                let taken: HashSet<Vec<u8>> = live.iter().map(|document| id_key(document)).collect();
                part.iter().copied().filter(|document| taken.contains(&id_key(document))).collect()
            }
        };
        Ok(((part.len() - refused.len()) as u64, refused))
    }

    /// Finds out what stood in the way of each refused document.
    async fn account_for(&mut self, manifest: &Manifest, refused: &[&RawDocument]) -> Result<(), RestoreError> {
        if refused.is_empty() {
            return Ok(());
        }
        let live = self.restore.mongo.with_same_ids(&self.destination.namespace, refused).await?;
        let contents: HashSet<&[u8]> = live.iter().map(|document| document.as_bytes()).collect();
        let by_id: HashMap<Vec<u8>, &RawDocumentBuf> =
            live.iter().map(|document| (id_key(document), document)).collect();
        let asked: HashSet<Vec<u8>> = refused.iter().map(|document| id_key(document)).collect();
        let has_other_spellings = by_id.keys().any(|id| !asked.contains(id));
        for document in refused {
            if contents.contains(document.as_bytes()) {
                self.report.already_present += 1;
                continue;
            }
            let rival = match by_id.get(&id_key(document)) {
                // The server takes `_id`s with other bytes for equal: 1 and 1.0, or text under a collation.
                None if has_other_spellings => {
                    self.restore.mongo.with_same_ids(&self.destination.namespace, &[document]).await?.pop()
                }
                found => found.map(|rival| (*rival).clone()),
            };
            let mut is_collision = false;
            if let Some(rival) = &rival {
                let (time, content) = (manifest.origin.scheme.time_of(rival), Digest::of(rival.as_bytes()));
                for RestoreSource { batches, cache, .. } in &mut self.sources {
                    is_collision = is_collision || cache.holds(batches, time, content).await?;
                }
            }
            if is_collision { self.report.collisions.add(document) } else { self.report.conflicts.add(document) }
        }
        Ok(())
    }
}

fn latest_of_each_id_first(documents: Vec<&RawDocument>) -> [Vec<&RawDocument>; 2] {
    let mut ids = HashSet::new();
    let (mut latest, earlier): (Vec<_>, Vec<_>) =
        documents.into_iter().rev().partition(|document| ids.insert(id_key(document)));
    latest.reverse();
    [latest, earlier]
}

fn id_key(document: &RawDocument) -> Vec<u8> {
    let mut key = RawDocumentBuf::new();
    if let Ok(Some(id)) = document.get("_id") {
        key.append(cstr!(""), id);
    }
    key.into_bytes()
}

/// Splits documents into parts that each fit one command.
fn commands<'a, 'b>(mut documents: &'a [&'b RawDocument]) -> Vec<&'a [&'b RawDocument]> {
    let mut parts = Vec::new();
    while !documents.is_empty() {
        let mut bytes = 0;
        let fits = |document: &&&RawDocument| {
            bytes += document.as_bytes().len();
            bytes <= INSERT_BYTES
        };
        let (part, rest) = documents.split_at(documents.iter().take(INSERT_DOCUMENTS).take_while(fits).count().max(1));
        parts.push(part);
        documents = rest;
    }
    parts
}
