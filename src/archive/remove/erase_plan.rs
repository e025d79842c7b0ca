//! Finds the matches in one reading, their other versions in a second, and then decides what goes. It only reads.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bson::{Bson, Uuid};
use itertools::Itertools;

use super::{Erasure, ErasureSource, GoingDocuments, Rewrite};
use crate::{
    archive::{
        format::{
            BatchId, BatchName, Damage, Departures, DocumentVersion, Entry, Fate, FewIds, History, IdSpan, Identity,
            Positions, Removed, Result, survive,
        },
        store::{Erasures, Lead, Leads},
    },
    model::{Matcher, Moment, TimeRange},
};

const DISPUTED: &str = "since only some versions of MongoDB take their value for null; to erase them, name them by _id \
                        or with {\"$exists\": false}";
const IDS_NAMED: usize = 100;

/// A sound batch, as the first reading found it.
struct ScannedBatch {
    source: usize,
    name: BatchName,
    path: String,
    /// What a receipt would say if all of it went.
    whole: Removed,
    ids: Option<IdSpan>,
    is_series: bool,
    erased: Positions,
    /// The children of erased parents, and the copies that an earlier erase took and a backup has brought back. Each has
    /// the hold that keeps it.
    back: BTreeMap<usize, Option<String>>,
    /// Some are back whose positions are not known.
    undone: Option<Damage>,
    /// The positions of the copies that only some versions of MongoDB would match.
    disputed: Vec<usize>,
}

/// A copy with the key of a match, or a lead to one that is erased already.
struct Candidate {
    version: DocumentVersion,
    /// The positions of its batch among those scanned, and of itself in that batch.
    at: Option<(usize, usize)>,
    is_match: bool,
    holds: Vec<String>,
}

/// All that share one key.
#[derive(Default)]
struct Namesakes {
    id: Option<Bson>,
    candidates: Vec<Candidate>,
}

struct ErasePlanner<'a> {
    sources: &'a [ErasureSource<'a>],
    subject: &'a Matcher,
    /// A copy that this matches is no match.
    unless: Option<&'a Matcher>,
    leads: Leads,
    scanned: Vec<ScannedBatch>,
    found: HashMap<Identity, Namesakes>,
    /// Where other versions can lie: those of documents by their `_id`, and those of measurements by their time.
    ids: IdSpan,
    few_ids: FewIds,
    times: Vec<TimeRange>,
    /// Each collection's longest.
    shard_keys: HashMap<Uuid, Vec<String>>,
    /// A lead reaches no batch that is written after it.
    newest: BatchId,
    /// Some batch was not read, so a later run may find more.
    has_unread: bool,
    /// Another collection shares a folder, and some of the leads may be its own.
    is_shared: bool,
    erasure: Erasure,
}

impl Erasure {
    /// `tick` is called for each batch.
    pub async fn plan(sources: &[ErasureSource<'_>], subject: &Matcher, tick: &dyn Fn()) -> Result<Self> {
        Ok(ErasePlanner::search(sources, subject, None, tick).await?.decide())
    }

    /// The leads by which the next erase takes every version of `going`. Once those documents are deleted, nothing
    /// else leads to the versions that `subject` does not match. `None` if there are none.
    pub async fn leads_to(
        sources: &[ErasureSource<'_>],
        going: &GoingDocuments,
        subject: &Matcher,
        tick: &dyn Fn(),
    ) -> Result<Option<Leads>> {
        let planner = ErasePlanner::search(sources, &going.matcher, Some(subject), tick).await?;
        let mut leads = Vec::new();
        for own in going.leads.iter().copied() {
            let copies = planner.found.get(&own.0).into_iter().flat_map(|found| &found.candidates);
            let others = copies.filter(|one| one.is_match).map(|one| one.version).collect_vec();
            let live = others.iter().filter(|version| version.fate == Fate::Live);
            leads.extend(live.map(|version| Lead::new(own.0, *version, planner.newest)));
            // Any other copy is a version only if it is akin to the document itself.
            leads.extend((!others.is_empty() || planner.has_unread).then_some(own));
        }
        let copies = planner.leads.copies.iter().chain(&leads).copied().collect();
        Ok((!leads.is_empty()).then_some(Leads { copies, ..planner.leads }))
    }
}

impl<'a> ErasePlanner<'a> {
    async fn search(
        sources: &'a [ErasureSource<'a>],
        subject: &'a Matcher,
        unless: Option<&'a Matcher>,
        tick: &dyn Fn(),
    ) -> Result<Self> {
        let (mut identities, mut copies, mut doubts) = (HashSet::new(), HashSet::new(), HashSet::new());
        for source in sources {
            copies.extend(source.leads.iter().copied());
            for part in source.archive.leads().await? {
                identities.extend(part.identities);
                copies.extend(part.copies);
                doubts.extend(part.doubts);
            }
        }
        let (own, doubts): (Vec<_>, Vec<_>) =
            doubts.into_iter().partition(|(lead, mark)| lead.mark_of(subject) == *mark);
        copies.extend(own.into_iter().map(|(lead, _)| lead));
        let mut found: HashMap<Identity, Namesakes> = HashMap::new();
        for lead in &copies {
            let candidate = Candidate { version: lead.version(), at: None, is_match: true, holds: Vec::new() };
            found.entry(lead.0).or_default().candidates.push(candidate);
        }
        let partial_at = sources.iter().filter_map(|source| source.is_partial_at).max();
        let mut planner = Self {
            sources,
            subject,
            unless,
            leads: Leads { identities, copies: copies.into_iter().collect(), doubts },
            scanned: Vec::new(),
            found,
            ids: IdSpan::default(),
            few_ids: FewIds::default(),
            times: Vec::new(),
            shard_keys: HashMap::new(),
            newest: BatchId::at(partial_at.unwrap_or(Moment::MIN)),
            has_unread: partial_at.is_some(),
            is_shared: false,
            erasure: Erasure { untouched: vec![0; sources.len()], ..Erasure::default() },
        };
        let mut skipped = Vec::new();
        for source in 0..sources.len() {
            skipped.push(planner.find_matches(source, tick).await?);
        }
        for (source, (names, erasures)) in skipped.into_iter().enumerate() {
            for name in planner.may_hold_versions(source, names).await? {
                planner.scan(source, name, &erasures).await?;
            }
        }
        for source in 0..sources.len() {
            planner.find_versions(source).await?;
        }
        Ok(planner)
    }

    fn is_lead(&self, entry: &Entry<'_>) -> bool {
        !self.leads.identities.is_empty() && self.leads.identities.contains(&entry.identity())
    }

    fn note_unread(&mut self, source: usize, damage: Damage) {
        self.has_unread = true;
        self.erasure.problems.push((source, damage));
    }

    /// Gives the batches that it passed over, since their key filters rule a match out.
    async fn find_matches(&mut self, source: usize, tick: &dyn Fn()) -> Result<(Vec<BatchName>, Erasures)> {
        let ErasureSource { archive, is_of_children, .. } = &self.sources[source];
        let erasures = archive.erasures().await?;
        for lost in archive.all_lost_batches().await? {
            self.newest = self.newest.max(lost.id);
            self.note_unread(source, lost.damage);
        }
        let (names, mut skipped) = (archive.batches(TimeRange::ALL).await?, Vec::new());
        // A lead has no value that a filter could be asked for.
        let may_skip = self.leads.identities.is_empty()
            && self.leads.copies.is_empty()
            && archive.includes_all()
            && !is_of_children;
        let mut without = archive.without_match(names.iter().copied().filter(|_| may_skip), self.subject).await?;
        without.retain(|name| !erasures.touch(name.id));
        for name in names {
            tick();
            self.newest = self.newest.max(name.id);
            if without.contains(&name) { skipped.push(name) } else { self.scan(source, name, &erasures).await? }
        }
        Ok((skipped, erasures))
    }

    /// Another version of a match need not match itself.
    async fn may_hold_versions(&self, source: usize, mut names: Vec<BatchName>) -> Result<Vec<BatchName>> {
        if let Some(ids) = self.few_ids.matcher() {
            let without = self.sources[source].archive.without_match(names.iter().copied(), &ids).await?;
            names.retain(|name| !without.contains(name) || self.times.iter().any(|range| range.overlaps(name.range)));
        }
        Ok(names)
    }

    async fn scan(&mut self, source: usize, name: BatchName, erasures: &Erasures) -> Result<()> {
        let (ErasureSource { archive, holds, children, .. }, subject) = (&self.sources[source], self.subject);
        let batch = match survive(archive.read(&name).await)? {
            Ok(batch) if archive.includes(&batch.manifest) => batch,
            Ok(_) => {
                self.is_shared = true;
                return Ok(());
            }
            Err(damage) => {
                self.note_unread(source, damage);
                return Ok(());
            }
        };
        let (manifest, path) = (&batch.manifest, archive.data_path(&batch.manifest));
        if !manifest.origin.can_decide(subject) {
            let problem = "was archived with `fields` or a collation, so the filter may miss matches in it";
            self.erasure.problems.push((source, Damage::new(&path, problem)));
        }
        let (scheme, limits, mut disputed) = (&manifest.origin.scheme, manifest.origin.limits(), Vec::new());
        let longest = self.shard_keys.entry(scheme.collection_uuid).or_default();
        if scheme.shard_key.len() > longest.len() {
            longest.clone_from(&scheme.shard_key);
        }
        let (erased_before, mut back) = (erasures.back_in(manifest), BTreeMap::new());
        for (position, entry) in batch.entries().enumerate() {
            if erased_before.contains(&position) || children.contains(&(name, position)) {
                let hold = holds.iter().flatten().find(|hold| hold.keeps(manifest, &entry));
                back.insert(position, hold.map(|hold| hold.name.clone()));
            }
            let is_led_to = || !self.leads.copies.is_empty() && self.found.contains_key(&entry.own_key());
            if subject.surely_matches(entry.document, &limits) || self.is_lead(&entry) || is_led_to() {
                self.found.entry(entry.own_key()).or_default();
                match entry.bucket {
                    Some(_) => self.times.extend((self.times.last() != Some(&name.range)).then_some(name.range)),
                    None => {
                        self.ids = self.ids.joined(IdSpan::of(entry.document));
                        self.few_ids.add(entry.document);
                    }
                }
            }
            disputed.extend(subject.depends_on_version(entry.document).then_some(position));
        }
        let whole = Removed::whole(name.id, name.revision, manifest.count, Some(manifest.origin.exported_at));
        let whole = Removed { positions_base: manifest.positions_base(), ..whole };
        let (ids, is_series, erased) = (manifest.ids, !manifest.buckets.is_empty(), manifest.erased.clone());
        let undone = erasures.undone_in(archive, &name, Some(manifest)).map(|undone| undone.damage);
        let undone = undone.filter(|_| back.is_empty());
        let scanned = ScannedBatch { source, name, path, whole, ids, is_series, erased, back, undone, disputed };
        self.scanned.push(scanned);
        Ok(())
    }

    async fn find_versions(&mut self, source: usize) -> Result<()> {
        let ErasureSource { archive, holds, .. } = &self.sources[source];
        let unfinished = archive.unfinished_deletions().await?;
        for (number, scanned) in self.scanned.iter().enumerate().filter(|(_, scanned)| scanned.source == source) {
            let may_hold_one = match scanned.is_series {
                true => self.times.iter().any(|range| range.overlaps(scanned.name.range)),
                false => scanned.ids.unwrap_or(self.ids).overlaps(self.ids),
            };
            if !may_hold_one {
                continue;
            }
            // It was sound a moment ago. Going on without it could remove a newer version and leave an older one.
            let batch = archive.read(&scanned.name).await?;
            let (manifest, limits) = (&batch.manifest, batch.manifest.origin.limits());
            let departures = archive.departures(manifest, &unfinished).await?;
            let departures = departures.unwrap_or_else(|_| Departures::unknown(manifest.batch));
            let shard_key = self.shard_keys.get(&manifest.origin.scheme.collection_uuid).map_or(&[][..], Vec::as_slice);
            for (position, entry) in batch.entries().enumerate() {
                let is_lead = self.is_lead(&entry);
                let Some(namesakes) = self.found.get_mut(&entry.own_key()) else { continue };
                if entry.bucket.is_none() && namesakes.id.is_none() {
                    namesakes.id = entry.document.get("_id").ok().flatten().and_then(|id| id.try_into().ok());
                }
                let holds = holds.iter().flatten().filter(|hold| hold.keeps(manifest, &entry));
                let matches = |matcher: &Matcher| matcher.surely_matches(entry.document, &limits);
                namesakes.candidates.push(Candidate {
                    version: entry.version(manifest.batch, &departures, shard_key),
                    at: Some((number, position)),
                    is_match: is_lead || matches(self.subject) && !self.unless.is_some_and(matches),
                    holds: holds.map(|hold| hold.name.clone()).collect(),
                });
            }
        }
        Ok(())
    }

    fn decide(mut self) -> Erasure {
        let (mut going, mut unclear) = (BTreeMap::new(), BTreeMap::<usize, Vec<Option<Bson>>>::new());
        for (key, Namesakes { id, mut candidates }) in std::mem::take(&mut self.found) {
            drop_beyond_leads(&mut candidates);
            candidates.sort_by_key(|one| one.version.batch);
            let versions: Vec<DocumentVersion> = candidates.iter().map(|one| one.version).collect();
            let members = |history: &History| history.positions.iter().map(|at| &candidates[*at]).collect::<Vec<_>>();
            let (matching, others): (Vec<History>, Vec<History>) =
                History::all(&versions).into_iter().partition(|one| members(one).iter().any(|copy| copy.is_match));
            for history in &matching {
                for (batch, position) in members(history).iter().filter_map(|copy| copy.at) {
                    self.scanned[batch].back.remove(&position);
                }
                for (batch, position) in self.settle(key, &members(history)) {
                    going.entry(batch).or_insert_with(BTreeSet::new).insert(position);
                }
            }
            for other in others.iter().filter(|other| matching.iter().any(|one| one.may_include(other, &versions))) {
                for (batch, _) in members(other).iter().filter_map(|copy| copy.at) {
                    unclear.entry(batch).or_default().push(id.clone());
                }
                // Or the same erase would find nothing next time, and pass for finished.
                let leads = matching.iter().flat_map(members).map(|copy| Lead::new(key, copy.version, self.newest));
                self.leads.doubts.extend(leads.map(|lead| (lead, lead.mark_of(self.subject))));
            }
        }
        for (number, scanned) in self.scanned.iter().enumerate() {
            // They go alone: a later copy with the same `_id` was never erased, and may be another document's.
            for (position, hold) in &scanned.back {
                match hold {
                    _ if self.sources[scanned.source].holds.is_none() => self.erasure.untouched[scanned.source] += 1,
                    Some(hold) => {
                        self.erasure.held += 1;
                        self.erasure.holds.insert(hold.clone());
                    }
                    None => going.entry(number).or_default().extend([position]),
                }
            }
            let undone = scanned.undone.clone().filter(|_| !going.contains_key(&number));
            self.erasure.problems.extend(undone.map(|damage| (scanned.source, damage)));
            let staying = scanned.disputed.iter().filter(|at| going.get(&number).is_none_or(|gone| !gone.contains(at)));
            let disputed = Some(staying.count()).filter(|count| *count > 0);
            let disputed = disputed.map(|count| format!("{count} copies stay, {DISPUTED}"));
            for problem in disputed.into_iter().chain(unclear.remove(&number).map(name_unclear)) {
                self.erasure.problems.push((scanned.source, Damage::new(&scanned.path, problem)));
            }
        }
        let rewrites = going.into_iter().map(|(batch, positions)| self.rewrite(batch, positions));
        let rewrites = rewrites.sorted_by_key(|rewrite| rewrite.name.id).collect();
        let mut erasure = Erasure { rewrites, ..self.erasure };
        if self.has_unread || self.is_shared || erasure.held > 0 {
            erasure.afterwards.identities.clone_from(&self.leads.identities);
        }
        erasure.afterwards.doubts.clone_from(&self.leads.doubts);
        (erasure.while_running.identities, erasure.while_running.doubts) = (self.leads.identities, self.leads.doubts);
        erasure
    }

    /// Accounts for the versions of one matching document, and gives the places of those that go.
    fn settle(&mut self, key: Identity, versions: &[&Candidate]) -> Vec<(usize, usize)> {
        let places = || versions.iter().filter_map(|copy| copy.at);
        let holds: Vec<String> = versions.iter().flat_map(|copy| copy.holds.clone()).collect();
        let (going, untouched): (Vec<_>, Vec<_>) =
            places().partition(|(batch, _)| self.sources[self.scanned[*batch].source].holds.is_some());
        untouched.iter().for_each(|(batch, _)| self.erasure.untouched[self.scanned[*batch].source] += 1);
        let is_plain_to_see = versions.iter().all(|copy| copy.is_match && copy.at.is_some());
        let is_left_open = self.has_unread
            || !is_plain_to_see && (!holds.is_empty() || !untouched.is_empty())
            || self.is_shared && places().next().is_none();
        // A held document loses no version, so only the leads that came with it are needed.
        let leads = versions.iter().filter(|copy| holds.is_empty() || copy.at.is_none());
        let leads = leads.map(|copy| Lead::new(key, copy.version, self.newest));
        self.erasure.afterwards.copies.extend(leads.clone().filter(|_| is_left_open));
        self.erasure.while_running.copies.extend(leads.filter(|_| is_left_open || !is_plain_to_see));
        if holds.is_empty() {
            return going;
        }
        self.erasure.held += going.len() as u64;
        self.erasure.holds.extend(holds);
        Vec::new()
    }

    fn rewrite(&self, batch: usize, positions: BTreeSet<usize>) -> Rewrite {
        let ScannedBatch { source, name, ref whole, is_series, ref erased, .. } = self.scanned[batch];
        // Emptied buckets must stay for as long as they may replace older versions.
        let may_replace = is_series
            && (self.has_unread
                || self.scanned.iter().any(|older| older.name.id < name.id && older.name.range.overlaps(name.range)));
        let documents = positions.len() as u64;
        let is_whole = documents == whole.documents && !may_replace;
        let removed = Removed { documents, is_whole, positions: erased.before_removal(&positions), ..whole.clone() };
        Rewrite { source, removed, name, positions }
    }
}

/// Once a document is erased, another may take its `_id`, even with the very same time.
fn drop_beyond_leads(candidates: &mut Vec<Candidate>) {
    let last_batch = |lead: &Candidate| match lead.version.fate {
        Fate::Gone(by) => by.max(lead.version.batch),
        Fate::Live | Fate::Unknown(_) => BatchId::at(Moment::MAX),
    };
    let Some(reach) = candidates.iter().filter(|one| one.at.is_none()).map(last_batch).max() else { return };
    if candidates.iter().all(|one| !one.is_match || one.version.batch <= reach) {
        candidates.retain(|one| one.version.batch <= reach);
    }
}

fn name_unclear(ids: Vec<Option<Bson>>) -> String {
    let named: Vec<_> = ids.iter().flatten().take(IDS_NAMED).cloned().map(Bson::into_relaxed_extjson).collect();
    format!(
        "{} copies stay that have the _id of a match, since the archive cannot tell whether they are versions of it or \
         other documents; look at them with `archive find`, and erase those that belong to the same data subject, with --where {}",
        ids.len(),
        serde_json::json!({ "_id": { "$in": named } })
    )
}
