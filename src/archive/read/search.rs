//! Reads documents back, a batch at a time, leaving out versions that newer batches replace.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use itertools::Itertools;
use tokio_util::task::AbortOnDropHandle;

use super::{ArchiveSet, Located, MOST_WANTED, Spans, WantedCopies, successors::Successors};
use crate::{
    archive::{
        format::{
            ArchiveError, Batch, BatchId, Damage, Deleting, Departures, Entry, Kinship, Manifest, Result, UNDATED,
            survive,
        },
        store::{Erasures, KeyCache},
    },
    model::{Matcher, Moment, TimeRange},
};

const UNCLEAR: &str =
    "some documents share an _id, and the archive cannot tell whether one is an edit of the other; all are given";
const UNDECIDABLE: &str = "some batches were archived with `fields` or a collation; the filter sees only what is stored, and compares text exactly";
const DISPUTED: &str = "some documents are left out whose value only some versions of MongoDB take for null; find them with {\"$exists\": false}";

#[derive(Clone, Debug)]
pub struct Selection {
    pub range: TimeRange,
    pub filter: Option<Matcher>,
    pub all_versions: bool,
    /// Otherwise batches are visited in the order of their times.
    pub latest_export_first: bool,
}

impl Selection {
    /// Undated documents are included only when neither bound is given.
    pub fn between(from: Option<Moment>, to: Option<Moment>) -> TimeRange {
        match (from, to) {
            (None, None) => TimeRange::ALL,
            _ => TimeRange { from: from.unwrap_or(Moment::MIN), to: to.unwrap_or(UNDATED) },
        }
    }
}

pub enum Found {
    Documents {
        manifest: Box<Manifest>,
        documents: Vec<Bytes>,
        /// That under which each of them is filed.
        times: Vec<Moment>,
    },
    /// The search goes on past it. `is_replaced` if newer batches hold every document that it did.
    Damaged { damage: Damage, is_replaced: bool },
}

/// How far a search goes for a document's later versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchDepth {
    /// Wherever they are, in as few readings as it can.
    Whole,
    /// The same, with the first results soon.
    FirstPage,
    /// Only among batches of the same time, so that it costs no more than what it gives.
    Sample,
}

pub type CopyTest = Arc<dyn Fn(&Manifest, &Entry<'_>) -> bool + Send + Sync>;

type Reading = AbortOnDropHandle<Result<(Batch, Result<Departures, Damage>)>>;

struct SearchedArchive {
    unfinished: Vec<Deleting>,
    erasures: Erasures,
    cache: KeyCache,
}

/// A batch whose copies nothing can replace is given at once. Others wait until their later versions have been looked
/// for, many at a time, and are then read again.
pub struct Search {
    set: ArchiveSet,
    selection: Selection,
    depth: SearchDepth,
    /// One for each chosen archive.
    searched: Vec<SearchedArchive>,
    unread: VecDeque<Located>,
    waiting: VecDeque<Located>,
    wanted: WantedCopies,
    most_wanted: usize,
    spans: Spans,
    /// Those of the waiting batches, once they have been looked for.
    successors: Option<Successors>,
    /// Started while the caller works on the batch before.
    ahead: Option<(Located, Reading)>,
    lost: Vec<Damage>,
    /// Later batches that could not be asked what they replace. `None` once a visit has reported one.
    unasked: BTreeMap<BatchId, Option<Damage>>,
    /// Why the results so far may be incomplete. They have been logged too.
    pub warnings: Vec<String>,
    test: Option<CopyTest>,
    /// After [`Self::narrow`]: the batch and the time of each later version for which a copy was left out.
    pub replaced_by: BTreeSet<(BatchId, Moment)>,
}

impl Search {
    pub async fn start(mut set: ArchiveSet, selection: Selection, depth: SearchDepth) -> Result<Self> {
        let (mut lost, mut unasked, mut chosen) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (position, archive) in set.chosen().to_vec().into_iter().enumerate() {
            let erasures = archive.erasures().await?;
            let lost =
                if depth == SearchDepth::Sample { Vec::new() } else { set.lost(position, selection.range).await? };
            chosen.push((archive, erasures, lost));
        }
        let (mut unread, mut searched) = (set.selected(selection.range).await?, Vec::new());
        let listed = unread.len();
        if let Some(filter) = &selection.filter {
            set.retain_possible(&mut unread, filter).await?;
        }
        // A look-up goes by the index, and does not read every manifest.
        let reads_all = depth == SearchDepth::Whole && selection.range == TimeRange::ALL && unread.len() == listed;
        if selection.latest_export_first {
            unread.sort_by_key(|one| Reverse(one.name.id));
        }
        for (archive, erasures, by_index) in chosen {
            let batches = if reads_all { archive.all_lost_batches().await? } else { by_index };
            for batch in batches.into_iter().rev() {
                unasked.insert(batch.id, None);
                lost.push(batch.damage);
            }
            let (unfinished, cache) = (archive.unfinished_deletions().await?, KeyCache::new(archive.clone(), None));
            searched.push(SearchedArchive { unfinished, erasures, cache });
        }
        Ok(Self {
            most_wanted: if depth == SearchDepth::Whole { MOST_WANTED } else { 1 },
            set,
            selection,
            depth,
            searched,
            unread: unread.into(),
            waiting: VecDeque::new(),
            wanted: WantedCopies::default(),
            spans: Spans::default(),
            successors: None,
            ahead: None,
            lost,
            unasked,
            warnings: Vec::new(),
            test: None,
            replaced_by: BTreeSet::new(),
        })
    }

    /// Reads only those of its batches that are among `batches`, and gives their copies that pass `test`, of any time.
    pub fn narrow(&mut self, batches: &HashSet<BatchId>, test: CopyTest) {
        self.unread.retain(|one| batches.contains(&one.name.id));
        (self.selection.range, self.test) = (TimeRange::ALL, Some(test));
    }

    /// Passes over the batches that surely hold no match, but for the first, which shows what the documents are like.
    pub async fn skip_without(&mut self, matcher: &Matcher) -> Result<()> {
        let mut rest = self.unread.split_off(self.unread.len().min(1)).into();
        self.set.retain_possible(&mut rest, matcher).await?;
        self.unread.extend(rest);
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Found>> {
        loop {
            if let Some(damage) = self.lost.pop() {
                return Ok(Some(Found::Damaged { damage, is_replaced: false }));
            }
            let mut found = None;
            if self.successors.is_some() {
                match self.waiting.pop_front() {
                    Some(one) => found = self.visit(one, self.waiting.front().copied()).await?,
                    None => self.successors = None,
                }
            } else if let Some(one) = self.unread.pop_front_if(|_| self.wanted.len() < self.most_wanted) {
                found = self.visit(one, self.unread.front().copied()).await?;
            } else if !self.waiting.is_empty() {
                self.find_successors().await?;
            } else if !self.unasked.is_empty() {
                self.lost.extend(std::mem::take(&mut self.unasked).into_values().flatten());
            } else {
                return Ok(None);
            }
            if found.is_some() {
                return Ok(found);
            }
        }
    }

    /// For a search that finds little.
    pub async fn all(mut self) -> Result<Vec<Found>> {
        let mut all = Vec::new();
        while let Some(mut found) = self.next().await? {
            if let Found::Documents { documents, .. } = &mut found {
                // Each is a slice of its batch, and would keep all of that in memory.
                documents.iter_mut().for_each(|bytes| *bytes = Bytes::copy_from_slice(bytes));
                if documents.is_empty() {
                    continue;
                }
            }
            all.push(found);
        }
        Ok(all)
    }

    fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|given| given == warning) {
            tracing::warn!("{warning}");
            self.warnings.push(warning.to_owned());
        }
    }

    fn start_reading(&self, one: Located) -> Reading {
        let archive = self.set.archives[one.archive].clone();
        let unfinished = self.searched[one.archive].unfinished.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let batch = archive.read(&one.name).await?;
            let departures = archive.departures(&batch.manifest, &unfinished).await?;
            Ok((batch, departures))
        }))
    }

    /// `None` if the batch has to wait, is left out, or has been pruned since it was listed.
    async fn visit(&mut self, one: Located, next: Option<Located>) -> Result<Option<Found>> {
        let started = self.ahead.take().filter(|(ahead, _)| *ahead == one);
        let reading = started.map_or_else(|| self.start_reading(one), |(_, reading)| reading);
        self.ahead = next.map(|next| (next, self.start_reading(next)));
        let (batch, departures) = match survive(reading.await.map_err(|_| ArchiveError::Interrupted)?)? {
            Ok(read) => read,
            Err(_) if self.set.archives[one.archive].was_removed(&one.name).await? => return Ok(None),
            Err(damage) => {
                self.unasked.insert(one.name.id, None);
                let listing = self.set.listing(one.archive, one.name.partition()).await?;
                let is_replaced = self.searched[one.archive].cache.is_replaced(&one.name, &listing).await?;
                return Ok(Some(Found::Damaged { damage, is_replaced }));
            }
        };
        let departures = departures.unwrap_or_else(|damage| {
            self.unasked.insert(one.name.id, Some(damage));
            Departures::unknown(one.name.id)
        });
        let documents = match self.successors {
            Some(_) => Some(self.unreplaced(&batch, &departures)),
            None => self.at_once(one, &batch, &departures).await?,
        };
        let copies = documents.map(|copies| copies.into_iter().map(|copy| (copy.bytes, copy.time)).unzip());
        Ok(copies.map(|(documents, times)| Found::Documents { manifest: Box::new(batch.manifest), documents, times }))
    }

    /// The documents of a batch on its first visit, unless it has to wait or is left out.
    async fn at_once<'a>(
        &mut self,
        one: Located,
        batch: &'a Batch,
        departures: &Departures,
    ) -> Result<Option<Vec<Entry<'a>>>> {
        let archive = &self.set.archives[one.archive];
        if let Some(undone) = self.searched[one.archive].erasures.undone_in(archive, &one.name, Some(&batch.manifest)) {
            self.lost.push(undone.damage);
            if !self.selection.all_versions {
                return Ok(None);
            }
        }
        let (id, selected) = (one.name.id, self.select(batch, departures));
        if !self.selection.all_versions && !selected.is_empty() {
            let later = self.set.later_in_its_time(&one.name).await?;
            for entry in &selected {
                let is_editable = entry.bucket.is_none() && self.depth != SearchDepth::Sample;
                let through =
                    departures.fate(entry.time, || entry.identity()).editable_through(id).filter(|_| is_editable);
                through.inspect(|through| self.wanted.add_at_any_time(entry, id, *through));
                if through.is_some() || !later.is_empty() {
                    self.wanted.add(entry, id);
                }
            }
            self.wanted.batches.extend(later);
            if self.wanted.len() > 0 {
                self.waiting.push_back(one);
                return Ok(None);
            }
        }
        Ok(Some(selected))
    }

    async fn find_successors(&mut self) -> Result<()> {
        if self.depth == SearchDepth::FirstPage {
            self.most_wanted = (self.wanted.len() * 64).min(MOST_WANTED);
        }
        self.ahead = None;
        self.lost.append(&mut self.set.unreachable);
        self.wanted.reach_all_times(&mut self.set, &mut self.spans).await?;
        let mut successors = std::mem::take(&mut self.wanted).find(&self.set).await?;
        // The older copy is the best there is. The other batch may get no visit, or pass it after a mere hiccup.
        for (batch, damage) in successors.unread.drain(..) {
            self.unasked.entry(batch).or_insert(Some(damage));
        }
        self.successors = Some(successors);
        Ok(())
    }

    fn unreplaced<'a>(&mut self, batch: &'a Batch, departures: &Departures) -> Vec<Entry<'a>> {
        let mut documents = Vec::new();
        for entry in self.select(batch, departures) {
            let kinship = self.successors.as_ref().map(|later| later.kinship(&entry, batch.manifest.batch, departures));
            if kinship == Some(Kinship::Unclear) {
                self.warn(UNCLEAR);
            }
            if let Some(successors) = self.successors.as_ref().filter(|_| self.test.is_some()) {
                let later = successors.later(&entry, batch.manifest.batch, departures);
                let own = later.filter(|(kinship, _)| *kinship == Kinship::SameDocument);
                self.replaced_by.extend(own.map(|(_, version)| (version.batch, version.time)));
            }
            documents.extend((kinship != Some(Kinship::SameDocument)).then_some(entry));
        }
        documents
    }

    /// The copies in the range that match the filter, whatever replaces them.
    fn select<'a>(&mut self, batch: &'a Batch, departures: &Departures) -> Vec<Entry<'a>> {
        let mut entries = batch.entries().filter(|one| self.selection.range.contains(one.time)).collect_vec();
        self.test.iter().for_each(|test| entries.retain(|entry| test(&batch.manifest, entry)));
        if let Some(filter) = &self.selection.filter {
            let is_disputed = entries.iter().any(|entry| filter.depends_on_version(entry.document));
            entries.retain(|entry| filter.matches(entry.document));
            if !batch.manifest.origin.can_decide(filter) {
                self.warn(UNDECIDABLE);
            } else if is_disputed {
                self.warn(DISPUTED);
            }
        }
        if !self.selection.all_versions && self.depth != SearchDepth::Sample {
            entries.retain(|entry| !departures.is_replaced(|| entry.identity()));
        }
        entries
    }
}
