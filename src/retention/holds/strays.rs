//! Finds the collections that had a held name only between two checks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bson::Uuid;

use super::origins::{NameHistory, is_half_built, origins};
use crate::{
    archive::Digest,
    model::{Namespace, Pattern},
    mongo::{
        Mongo, MongoError,
        catalog::{Collection, Index},
        control::{Census, Hold, Identified, RenameCheck},
        read::{ClusterTime, NameChange, StreamScope, renames_between},
    },
    policy::Config,
    retention::base::{CollectionListing, list},
};

/// A search that nothing depends on yet is put off, but not until the oplog has rolled over.
const LONGEST_DELAY: Duration = Duration::from_secs(600);
/// With more new collections than this, one stream is cheaper than reading the indexes of each.
const MOST_INSPECTED: usize = 200;

/// It is taken before the collections are listed, so that the next check overlaps this one.
pub async fn begin_check(mongo: &Mongo) -> Result<RenameCheck, MongoError> {
    Ok(RenameCheck { at: mongo.cluster_time().await?, fingerprint: mongo.rename_counter().await?, census: None })
}

pub async fn every_collection(mongo: &Mongo, config: &Config) -> Result<CollectionListing, MongoError> {
    list(mongo, config, &"*.*".parse().iter().collect::<Vec<_>>(), &[]).await
}

/// A hold, with what its last check met.
pub struct WatchedHold<'a> {
    pub hold: &'a Hold,
    pub census: Option<Census>,
    /// One of its names was free for a collection that no check has met.
    pub has_room: bool,
}

/// What the search has found for one hold.
#[derive(Default)]
pub struct Strays {
    /// Each with the cause of the doubt, unless it is certain to have had a held name.
    pub found: Vec<(Collection, Option<String>)>,
    /// `None` where the next search must start from the last check again.
    pub check: Option<RenameCheck>,
}

type CollectionTest<'a> = &'a (dyn Fn(&Collection) -> bool + Sync);

pub struct StraySearch<'a> {
    pub mongo: &'a Mongo,
    pub config: &'a Config,
    pub check: &'a RenameCheck,
    /// From the listing that followed the check.
    pub listed: &'a [Collection],
    /// That listing has read every database that a policy or a hold reaches.
    pub is_listing_whole: bool,
    /// The check is going to be stored.
    pub is_recorded: bool,
    /// Whether it is under a policy or a hold.
    pub is_wanted: CollectionTest<'a>,
    /// Whether it is on record, or known to be one that is.
    pub is_met: CollectionTest<'a>,
    /// What has kept its UUID under a new name, each under its old one. Any other move may have been a copy.
    pub renamed: BTreeSet<&'a Identified>,
}

impl StraySearch<'_> {
    pub async fn run(&self, holds: &[WatchedHold<'_>]) -> Result<Vec<Strays>, MongoError> {
        let mut strays: Vec<Strays> = holds.iter().map(|_| Strays::default()).collect();
        let is_counted = self.check.fingerprint.is_some();
        let count_renames = async || if is_counted { self.mongo.rename_counter().await } else { Ok(None) };
        let mut counter = count_renames().await?;
        let (mut all, mut is_whole) = (self.listed.to_vec(), self.is_listing_whole);
        if self.is_recorded || holds.iter().any(|watched| self.may_have_strays(watched, &counter)) {
            // What lies on a shard that is down, and under no policy or hold, can wait for the next search.
            let everything = every_collection(self.mongo, self.config).await;
            is_whole &= everything.as_ref().is_ok_and(|all| all.unreadable.iter().all(|(_, why)| why.is_forbidden()));
            all.extend(everything.into_iter().flat_map(|everything| everything.collections));
            counter = count_renames().await?;
        }
        all.retain(|one| one.uuid.is_some());
        all.sort_by_cached_key(mark);
        all.dedup_by(|a, b| (a.uuid, &a.namespace) == (b.uuid, &b.namespace));
        // One that appeared between the two listings is for the next check to judge.
        let listed: Census = self.listed.iter().map(mark).collect();
        let is_judged = |one: &&Collection| listed.contains(&mark(one)) || !(self.is_wanted)(one) || (self.is_met)(one);
        let census: Census = all.iter().filter(is_judged).map(mark).collect();

        let mut by_start = BTreeMap::<_, Vec<usize>>::new();
        for (position, watched) in holds.iter().enumerate() {
            let last = watched.hold.rename_check.as_ref();
            let mut is_due = self.may_have_strays(watched, &counter);
            let mut is_settled = is_whole || !watched.has_room || last.is_none();
            // Where nothing counts renames, the stream waits for each idle shard.
            if is_due && !is_counted {
                let new: Vec<&Collection> = all.iter().filter(|one| !watched.was_there(one)).collect();
                is_due = !new.is_empty() && (is_whole && self.is_overdue(last) || self.is_any_at_risk(&new).await);
                is_settled &= is_due || new.is_empty();
            }
            if is_due {
                by_start.entry(last.and_then(|last| last.at)).or_default().push(position);
            }
            let is_restored = last.is_some_and(|last| last.census.is_some());
            let is_stored = watched.census.as_ref() == Some(&census) && !is_restored;
            strays[position].check =
                is_settled.then(|| RenameCheck { census: (!is_stored).then(|| census.clone()), ..self.check.clone() });
        }
        for (after, positions) in by_start {
            let is_new = |one: &&Collection| positions.iter().any(|at| !holds[*at].was_there(one));
            let patterns = positions.iter().flat_map(|at| &holds[*at].hold.patterns).collect();
            let origins = self.origins(all.iter().filter(is_new).collect(), patterns, after.zip(self.check.at)).await?;
            for (one, origin) in all.iter().filter_map(|one| Some((one, origins.get(&one.namespace)?))) {
                for &position in &positions {
                    let (watched, found) = (&holds[position], &mut strays[position].found);
                    if origin.names.iter().any(|name| watched.hold.names(name)) {
                        found.push((one.clone(), None));
                    } else if !watched.was_there(one) {
                        found.extend(doubt(origin, watched.hold).map(|cause| (one.clone(), Some(cause))));
                    }
                }
            }
        }
        Ok(strays)
    }

    /// `counter` is the server's count of renames, if it has one. To pass through a held name takes a rename of its own.
    fn may_have_strays(&self, watched: &WatchedHold, counter: &Option<String>) -> bool {
        let Some(last) = watched.hold.rename_check.as_ref().filter(|_| watched.has_room) else { return false };
        let was_there = |one: &&&Identified| watched.has_met(mark_of(Uuid::parse_str(&one.uuid).ok(), &one.namespace));
        let counted =
            last.fingerprint.as_deref().zip(counter.as_deref()).and_then(|(last, now)| renames_between(last, now));
        counted.is_none_or(|counted| counted > self.renamed.iter().filter(was_there).count())
    }

    fn is_overdue(&self, last: Option<&RenameCheck>) -> bool {
        let times = last.and_then(|last| last.at).zip(self.check.at);
        self.is_recorded && times.is_none_or(|(last, now)| now.moment().since(last.moment()) > LONGEST_DELAY)
    }

    /// Whether a policy or a TTL can remove documents from one of them.
    async fn is_any_at_risk(&self, new: &[&Collection]) -> bool {
        if new.len() > MOST_INSPECTED || new.iter().any(|one| (self.is_wanted)(one)) {
            return true;
        }
        let is_ttl = |index: &Index| index.0.contains_key("expireAfterSeconds");
        for one in new {
            let indexes = self.mongo.indexes(&one.namespace).await.unwrap_or_default();
            if one.options.contains_key("expireAfterSeconds") || indexes.iter().any(is_ttl) {
                return true;
            }
        }
        false
    }

    /// `times` are those of the last check and of this one. A standalone server has none.
    async fn origins(
        &self,
        new: Vec<&Collection>,
        held: Vec<&Pattern>,
        times: Option<(ClusterTime, ClusterTime)>,
    ) -> Result<BTreeMap<Namespace, NameHistory>, MongoError> {
        let until = self.mongo.cluster_time().await?;
        let read = async |scope| match times.zip(until) {
            Some(((after, _), until)) => self.mongo.name_changes(&scope, after, until).await,
            None => Ok(None),
        };
        if let Some((changes, (_, listed_at))) = read(StreamScope::Cluster).await?.zip(times) {
            return Ok(origins(&changes, listed_at));
        }
        let mut is_any_vacated = false;
        for pattern in held {
            let database = pattern.literal_database().map(|name| StreamScope::Database(name.into()));
            let changes = match pattern.literal().map(StreamScope::Collection).or(database) {
                Some(scope) if !is_any_vacated && !new.is_empty() => read(scope).await?,
                _ => None,
            };
            // A rename into another database shows as a drop.
            is_any_vacated |= changes.is_none_or(|changes| changes.iter().any(|one| pattern.matches(&one.from)));
        }
        // A collection's own stream needs no privilege elsewhere, and still shows whether it came by a rename.
        let mut unknown = BTreeMap::new();
        for Collection { namespace, .. } in new.into_iter().filter(|_| is_any_vacated) {
            let is_arrival = |one: &NameChange| one.to.as_ref() == Some(namespace) && !is_half_built(&one.from);
            let changes = read(StreamScope::Collection(namespace.clone())).await?;
            if changes.is_none_or(|changes| changes.iter().any(is_arrival)) {
                unknown.insert(namespace.clone(), NameHistory { is_unknown: true, ..NameHistory::default() });
            }
        }
        Ok(unknown)
    }
}

impl WatchedHold<'_> {
    /// Under the same name and UUID.
    pub fn was_there(&self, collection: &Collection) -> bool {
        self.has_met(mark(collection))
    }

    fn has_met(&self, mark: i64) -> bool {
        self.census.as_ref().is_some_and(|census| census.contains(&mark))
    }
}

fn doubt(origin: &NameHistory, hold: &Hold) -> Option<String> {
    let unknown = "its name is new, it may have come by a rename, and no change stream shows its earlier names";
    let dropped = origin.possible_names.iter().find(|name| hold.names(name));
    let dropped = dropped.map(|name| format!("it came from another database just as {} was dropped", name.escaped()));
    dropped.or_else(|| origin.is_unknown.then(|| unknown.into()))
}

fn mark(collection: &Collection) -> i64 {
    mark_of(collection.uuid, &collection.namespace)
}

fn mark_of(uuid: Option<Uuid>, namespace: &Namespace) -> i64 {
    let identity = format!("{:?} {namespace}", uuid.map(|uuid| uuid.bytes()));
    i64::from_str_radix(&Digest::of(identity.as_bytes()).hex()[..15], 16).unwrap_or_default()
}
