//! How many live and archived documents a hold matches, at a bounded cost, and the likely cause if none.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use bson::{Document, Uuid};
use serde::Serialize;

use super::{strays::every_collection, trace::Followed};
use crate::{
    archive::{ArchiveError, ArchiveSet, CollectionArchive, Found, HoldMatcher, Search, SearchDepth, Selection, Store},
    model::{Matcher, Moment, Namespace, Pattern, TimeRange},
    mongo::{Mongo, MongoError, catalog::Collection, control::Hold, read::observe::Count},
    policy::{ArchiveConfig, Config},
    retention::{
        base::{Mistake, hint},
        mistakes::{FieldCensus, nearest},
    },
};

/// What is read of the archives for one hold, newest first, before compression.
const ARCHIVE_BYTES: u64 = 256 << 20;
const ARCHIVE_TIME: Duration = Duration::from_secs(20);
/// How many times `query_timeout` all the live counts of one hold may take.
const LIVE_QUERIES: u32 = 4;
const SEARCH_PERIOD: Duration = Duration::from_secs(6 * 3600);
const SAMPLES: u32 = 20;
const MOST_CHECKED: usize = 3;
const SAMPLED_COLLECTIONS: usize = 3;
const UNKNOWN: Count = Count { count: 0, exact: false };

#[derive(Clone, Debug, Serialize)]
pub struct Matches {
    pub live: Count,
    pub archived: Count,
    /// The likely cause, if the hold or one of its collections matches nothing.
    pub unmatched: Option<String>,
    /// Where it matches something: a value that can match nothing in one collection, because of its type.
    pub mistyped: Option<String>,
}

/// `None` if the hold cannot reach this folder. A renamed collection leaves its batches under the old name, which
/// another collection may since have taken.
pub fn keep_in(hold: &Hold, folder: &Namespace, owner: Option<Uuid>) -> Result<Option<HoldMatcher>, MongoError> {
    let uuids: Vec<Uuid> = hold.followed.iter().filter_map(|one| Uuid::parse_str(&one.uuid).ok()).collect();
    let only = (!hold.applies_to(folder, owner)).then_some(uuids);
    if only.as_ref().is_some_and(Vec::is_empty) {
        return Ok(None);
    }
    let matcher = Matcher::new(hold.filter()?).map_err(|error| MongoError::Reply(error.to_string()))?;
    Ok(Some(HoldMatcher::new(&hold.name, matcher, only)))
}

pub struct HoldCounter<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub followed: &'a Followed,
}

/// What one search of the archives found.
#[derive(Default)]
struct ArchivedMatches {
    count: Count,
    folders: Vec<Namespace>,
    census: FieldCensus,
    bytes: u64,
}

impl HoldCounter<'_> {
    pub async fn count(&self, hold: &Hold) -> Result<Matches, MongoError> {
        let live = self.live(hold, self.config.audit.count_limit).await?;
        let mut archived = ArchivedMatches { census: FieldCensus::new(hold.filter()?.query()), ..<_>::default() };
        let deadline = tokio::time::Instant::now() + ARCHIVE_TIME;
        for archive in self.config.distinct_archives() {
            let searched = tokio::time::timeout_at(deadline, archived.search(archive, hold)).await;
            archived.count.exact &= matches!(searched, Ok(Ok(())));
        }
        let is_vacant = |pattern: &&Pattern| {
            let mut names = hold.followed.iter().map(|one| &one.namespace).chain(&archived.folders);
            !names.any(|namespace| pattern.matches(namespace))
        };
        let unmatched = match hold.patterns.iter().find(is_vacant) {
            Some(pattern) => Some(self.why_vacant(pattern).await),
            None if live.count + archived.count.count > 0 => None,
            None => Some(self.why_unmatched(hold, live + archived.count, archived.census).await?),
        };
        let mistyped = if unmatched.is_none() { self.mistyped(hold).await? } else { None };
        Ok(Matches { live, archived: archived.count, unmatched, mistyped })
    }

    async fn mistyped(&self, hold: &Hold) -> Result<Option<String>, MongoError> {
        let (filter, limit, started) = (hold.filter()?, self.config.audit.query_timeout, Instant::now());
        for Collection { namespace, .. } in self.followed.held_by(hold).filter(|_| !filter.query().is_empty()) {
            if started.elapsed() > limit {
                break;
            }
            let samples = self.mongo.first_matches(namespace, Document::new(), Document::new(), SAMPLES, limit).await;
            let mut census = FieldCensus::new(filter.query());
            samples.iter().flatten().for_each(|sample| census.add(sample));
            // One hold can span collections that have different fields.
            let suspected =
                census.mistakes().into_iter().filter(|one| !matches!(one, Mistake::Field { near: None, .. }));
            for (query, cause) in suspected.filter_map(|one| Some((one.counterexample()?, one))).take(MOST_CHECKED) {
                if matches!(self.mongo.count_within(namespace, &query, 1, limit).await, Ok(Some(0))) {
                    return Ok(Some(format!("in {}, {cause}", namespace.escaped())));
                }
            }
        }
        Ok(None)
    }

    /// Whether it is time to look in the archives again, where matches may have gone since the last search.
    pub fn is_check_due(hold: &Hold, now: Moment) -> bool {
        hold.archive_check.is_none_or(|last| !last.has_match && now.since(last.at) > SEARCH_PERIOD)
    }

    /// The likely cause if nothing matches. It reads the archives only if nobody has looked there before.
    pub async fn unmatched(&self, hold: &Hold) -> Result<Option<String>, MongoError> {
        let Some(last) = hold.archive_check else { return Ok(self.count(hold).await?.unmatched) };
        let is_vacant = |pattern: &&Pattern| hold.followed.iter().all(|one| !pattern.matches(&one.namespace));
        match hold.patterns.iter().find(is_vacant) {
            _ if last.has_match => Ok(None),
            Some(pattern) => Ok(Some(self.why_vacant(pattern).await)),
            None => match self.live(hold, 1).await? {
                live if live.count > 0 => Ok(None),
                live => self.why_unmatched(hold, live, FieldCensus::new(hold.filter()?.query())).await.map(Some),
            },
        }
    }

    async fn live(&self, hold: &Hold, most: u64) -> Result<Count, MongoError> {
        let (filter, limit, started) = (hold.filter()?, self.config.audit.query_timeout, Instant::now());
        let mut total = Count::default();
        for Collection { namespace, .. } in self.followed.held_by(hold) {
            if total.count >= most || started.elapsed() > limit * LIVE_QUERIES {
                return Ok(total + UNKNOWN);
            }
            let count_up_to = |most| self.mongo.count_within(namespace, filter.query(), most, limit);
            let count = match count_up_to(most).await {
                Ok(Some(count)) => Count { count, exact: count < most },
                // The first match may come long before the last.
                Ok(None) if most > 1 => Count { count: count_up_to(1).await?.unwrap_or(0), exact: false },
                Err(error) if error.code().is_none() => return Err(error),
                _ => UNKNOWN,
            };
            total = total + count;
        }
        Ok(total)
    }

    async fn why_vacant(&self, pattern: &Pattern) -> String {
        let written = pattern.to_string();
        let everything = every_collection(self.mongo, self.config).await;
        let existing = everything.map(|listing| listing.collections).unwrap_or_default();
        if let Some(view) = existing.iter().find(|one| one.uuid.is_none() && pattern.matches(&one.namespace)) {
            return format!("{} is a view; name the collection that it reads", view.namespace.escaped());
        }
        let names: Vec<String> = existing.iter().map(|one| one.namespace.to_string()).collect();
        format!("no collection matches {written:?}{}", hint(&nearest(&written, &names)))
    }

    async fn why_unmatched(&self, hold: &Hold, found: Count, mut census: FieldCensus) -> Result<String, MongoError> {
        let limit = self.config.audit.query_timeout / SAMPLES;
        for Collection { namespace, .. } in self.followed.held_by(hold).take(SAMPLED_COLLECTIONS) {
            let sample = |query| self.mongo.first_matches(namespace, query, Document::new(), SAMPLES, limit);
            sample(Document::new()).await.iter().flatten().for_each(|one| census.add(one));
            // A rare field shows first that it exists, and then which types it has.
            for _ in 0..2 {
                let doubts: Vec<Document> = census.mistakes().iter().filter_map(Mistake::counterexample).collect();
                for query in doubts.into_iter().take(MOST_CHECKED) {
                    sample(query).await.iter().flatten().for_each(|one| census.add(one));
                }
            }
        }
        let cause = match census.mistakes().first() {
            Some(mistake) => mistake.to_string(),
            None if census.has_documents() => "no document has these values; check their spelling and case".into(),
            None => "there are no documents".into(),
        };
        let caveat = if found.exact { "" } else { "the search was incomplete, but in the part that was read, " };
        Ok(format!("{caveat}{cause}"))
    }
}

impl ArchivedMatches {
    async fn search(&mut self, archive: &ArchiveConfig, hold: &Hold) -> Result<(), ArchiveError> {
        let store = Store::open(archive).await?;
        let mut folders: BTreeSet<Namespace> = hold.followed.iter().map(|one| one.namespace.clone()).collect();
        folders.extend(hold.patterns.iter().filter_map(Pattern::literal));
        if hold.patterns.iter().any(|pattern| pattern.literal().is_none()) {
            let archived = store.archives().await?.into_iter().map(|archive| archive.namespace);
            folders.extend(archived.filter(|name| hold.names(name)));
        }
        for folder in folders {
            if let Ok(Some(held)) = keep_in(hold, &folder, None) {
                self.search_folder(store.archive(&folder), &held).await?;
            }
        }
        Ok(())
    }

    async fn search_folder(&mut self, archive: CollectionArchive, held: &HoldMatcher) -> Result<(), ArchiveError> {
        let folder = archive.namespace.clone();
        let selection =
            Selection { range: TimeRange::ALL, filter: None, all_versions: false, latest_export_first: true };
        let mut search = Search::start(ArchiveSet::of(&[archive]), selection, SearchDepth::Sample).await?;
        search.skip_without(&held.matcher).await?;
        while let Some(found) = search.next().await? {
            self.folders.extend((self.folders.last() != Some(&folder)).then(|| folder.clone()));
            let Found::Documents { manifest, documents, .. } = found else {
                self.count.exact = false;
                continue;
            };
            if self.bytes > ARCHIVE_BYTES {
                self.count.exact = false;
                break;
            }
            self.bytes += manifest.raw_size;
            let documents = documents.iter().filter_map(|bytes| bson::RawDocument::from_bytes(bytes).ok());
            for document in documents.filter(|_| held.reaches(&manifest)) {
                self.count.count += u64::from(held.matcher.matches(document));
                self.census.add(document);
            }
            self.count.exact &= !held.reaches(&manifest) || manifest.origin.can_decide(&held.matcher);
        }
        Ok(())
    }
}
