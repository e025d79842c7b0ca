//! Keeps track of collections through renames, and extends the holds to follow them.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, future::try_join_all, stream};

use super::{
    carry::{carry_approvals, carry_brakes, carry_watches},
    origins::is_half_renamed,
    samples::{find_samples, likeness, resample},
    strays::{StraySearch, Strays, WatchedHold, begin_look, every_collection},
    succession::{Likeness, successors, unfollowed},
};
use crate::{
    model::{Moment, Namespace, Pattern},
    mongo::{
        Mongo, MongoError,
        catalog::{Collection, Kind},
        control::{Control, Doubt, Hold, Identified, Lineage, RenameLook},
    },
    policy::{Config, Expiry, Policy, assign},
    retention::base::{CollectionListing, list},
};

/// How long a collection that is gone, and not held, is looked for among new ones.
const MEMORY: Duration = Duration::from_secs(30 * 86_400);

/// The holds as they stand once they have followed every rename.
pub struct Followed {
    pub holds: Vec<Hold>,
    /// The collections that a policy or a hold reaches, and their neighbours.
    pub collections: Vec<Collection>,
    stored: BTreeMap<String, Lineage>,
    /// By UUID. One that is gone and has been found again is left out.
    lineages: BTreeMap<String, Lineage>,
    /// One for each hold.
    updates: Vec<Update>,
    /// The renames that are certain.
    moves: Vec<(Identified, Identified)>,
}

struct Update {
    /// What the hold did not follow before.
    extension: Vec<Identified>,
    former_doubts: Vec<Doubt>,
    look: Option<RenameLook>,
}

impl Followed {
    pub fn lineages(&self) -> impl Iterator<Item = &Lineage> {
        self.lineages.values()
    }

    pub fn held_by<'a>(&'a self, hold: &'a Hold) -> impl Iterator<Item = &'a Collection> {
        self.collections.iter().filter(|one| one.uuid.is_some() && hold.applies_to(&one.namespace, one.uuid))
    }
}

fn is_tracked(policy: &Policy) -> bool {
    policy.has_work() || policy.expiry() == Expiry::Never
}

fn identify(collection: &Collection) -> Option<Identified> {
    Some(Identified {
        namespace: collection.namespace.clone(),
        uuid: collection.uuid.filter(|_| !is_half_renamed(&collection.namespace))?.to_string(),
    })
}

/// The holds, as [`follow`] would leave them. It only reads.
pub async fn as_followed(mongo: &Mongo, control: &Control, config: &Config) -> Result<Vec<Hold>, MongoError> {
    let holds = control.holds().await?;
    Ok(if holds.is_empty() { holds } else { trace(mongo, control, config, holds).await?.holds })
}

/// What [`follow`] would find. It only reads.
pub async fn trace(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    holds: Vec<Hold>,
) -> Result<Followed, MongoError> {
    look_around(mongo, control, config, holds, false).await
}

async fn look_around(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    holds: Vec<Hold>,
    is_recorded: bool,
) -> Result<Followed, MongoError> {
    // A census is stored last, so whatever it has met is among the lineages that are read after it.
    let censuses = try_join_all(holds.iter().map(|hold| control.census(hold))).await?;
    let stored: BTreeMap<String, Lineage> =
        control.lineages().await?.into_iter().map(|lineage| (lineage.current.uuid.clone(), lineage)).collect();
    let of_policies = config.policies.iter().filter(|policy| is_tracked(policy)).flat_map(|policy| &policy.collections);
    let patterns: Vec<&Pattern> = of_policies.chain(holds.iter().flat_map(|hold| &hold.patterns)).collect();
    let known = stored.values().filter(|lineage| lineage.gone_at.is_none()).map(|lineage| &lineage.current);
    let known = known.chain(holds.iter().flat_map(|hold| &hold.followed));
    let databases: Vec<String> = known.map(|one| one.namespace.database.clone()).collect();
    let look = if holds.is_empty() { RenameLook::default() } else { begin_look(mongo).await? };
    let listing = list(mongo, config, &patterns, &databases).await?;

    let is_wanted = |one: &Collection| {
        assign(config, &one.namespace).policies.iter().any(|policy| is_tracked(policy))
            || holds.iter().any(|hold| hold.applies_to(&one.namespace, one.uuid))
    };
    let mut followed = Followed {
        holds: Vec::new(),
        collections: Vec::new(),
        lineages: stored.clone(),
        stored,
        updates: Vec::new(),
        moves: Vec::new(),
    };
    let mut new: Vec<Collection> =
        listing.collections.iter().filter(|one| followed.is_new(one) && is_wanted(one)).cloned().collect();
    // Only a listing that follows the sight of a new collection is sure to lack the one that it came from.
    let later =
        if new.is_empty() || databases.is_empty() { None } else { Some(list(mongo, config, &[], &databases).await?) };
    let gone = followed.gone_from(later.as_ref().unwrap_or(&listing));
    followed.collections = listing.collections;
    let watched: Vec<WatchedHold> = (holds.iter().zip(&censuses))
        .map(|(hold, census)| WatchedHold { hold, census: census.as_ref(), has_room: followed.has_room(hold) })
        .collect();
    let is_held =
        |lineage: &Lineage| holds.iter().flat_map(|hold| &hold.followed).any(|one| one.uuid == lineage.current.uuid);
    let wanted = new.len();
    if gone.iter().any(|lineage| lineage.gone_at.is_none() && is_held(lineage)) {
        let everything = every_collection(mongo, config).await?.collections;
        new.extend(everything.into_iter().filter(|one| followed.is_new(one) && !is_wanted(one)));
    }
    followed.note_names();
    if !gone.is_empty() {
        followed.find_successors(mongo, &gone, &new, wanted, &watched).await?;
    }
    for current in new[..wanted].iter().filter_map(identify) {
        followed.lineage(current);
    }
    if !holds.is_empty() {
        let is_met = |one: &Collection| {
            !followed.is_new(one) || followed.moves.iter().any(|(_, to)| to.namespace == one.namespace)
        };
        let search = StraySearch {
            mongo,
            config,
            look: &look,
            listed: &followed.collections,
            is_listing_whole: listing.unreadable.is_empty(),
            is_recorded,
            is_wanted: &is_wanted,
            is_met: &is_met,
            renamed: followed.moves.iter().filter(|(from, to)| from.uuid == to.uuid).map(|(from, _)| from).collect(),
        };
        let strays = search.run(&watched).await?;
        holds.into_iter().zip(strays).for_each(|(hold, strays)| followed.extend(hold, strays));
    }
    Ok(followed)
}

/// Nothing is deleted from a collection that this has not met.
pub async fn follow(mongo: &Mongo, control: &Control, config: &Config) -> Result<Followed, MongoError> {
    let followed = look_around(mongo, control, config, control.holds().await?, true).await?;
    // The holds come first: once a collection is on record, nobody asks again where it came from.
    for (hold, update) in followed.holds.iter().zip(&followed.updates) {
        if !update.extension.is_empty() || hold.doubts != update.former_doubts {
            control.extend_hold(hold, &update.extension).await?;
        }
        for (one, doubt) in hold.in_doubt().filter(|(_, doubt)| !update.former_doubts.contains(doubt)) {
            let (namespace, hold, cause) = (one.namespace.escaped(), &hold.name, &doubt.cause);
            tracing::warn!(%namespace, hold, cause, "held because of a possible rename; if it never had a name that the hold matches, run `hold dismiss`");
        }
    }
    carry_approvals(control, &followed.moves).await?;
    carry_watches(control, &followed.moves).await?;
    carry_brakes(control, &followed.moves, &followed.lineages).await?;
    let held: HashSet<&String> = followed.holds.iter().flat_map(|hold| &hold.followed).map(|one| &one.uuid).collect();
    // Nothing expires under the brake, so samples that are taken now will last.
    let braked: HashSet<String> = control.brakes().await?.into_iter().map(|brake| brake.collection_uuid).collect();
    let is_plain = |lineage: &Lineage| {
        followed
            .collections
            .iter()
            .any(|one| one.namespace == lineage.current.namespace && one.kind != Kind::TimeSeries)
    };
    let sampling: Vec<_> = (followed.lineages.iter())
        .map(|(uuid, lineage)| {
            let is_due = lineage.gone_at.is_none()
                && (held.contains(uuid) || braked.contains(uuid) || !followed.stored.contains_key(uuid));
            resample(mongo, config, lineage.clone(), is_due && is_plain(lineage))
        })
        .collect();
    let mut changed: Vec<Lineage> = stream::iter(sampling).buffered(config.audit.concurrency).collect().await;
    changed.retain(|lineage| followed.stored.get(&lineage.current.uuid) != Some(lineage));
    changed.sort_by_key(|lineage| lineage.gone_at);
    control.save_lineages(&changed).await?;
    // Only now, or what this look has met would seem to have come after it.
    for (hold, update) in followed.holds.iter().zip(&followed.updates) {
        if let Some(look) = &update.look {
            control.note_rename_look(hold, look.clone()).await?;
        }
    }
    for (uuid, lineage) in &followed.stored {
        let is_long_gone =
            lineage.gone_at.is_some_and(|at| Moment::host_now().since(at) > MEMORY) && !held.contains(uuid);
        if is_long_gone || !followed.lineages.contains_key(uuid) {
            control.forget_lineage(lineage).await?;
        }
    }
    Ok(followed)
}

impl Followed {
    fn is_new(&self, collection: &Collection) -> bool {
        identify(collection).is_some_and(|one| !self.stored.contains_key(&one.uuid))
    }

    fn lineage(&mut self, current: Identified) -> &mut Lineage {
        let new = Lineage {
            current: current.clone(),
            former: Vec::new(),
            proven: Vec::new(),
            samples: Vec::new(),
            gone_at: None,
        };
        self.lineages.entry(current.uuid).or_insert(new)
    }

    fn gone_from(&self, listing: &CollectionListing) -> Vec<Lineage> {
        let present: HashSet<String> = listing.collections.iter().filter_map(identify).map(|one| one.uuid).collect();
        let is_unknown = |namespace: &Namespace| listing.unreadable.iter().any(|(name, _)| *name == namespace.database);
        let is_gone = |one: &Identified| !present.contains(&one.uuid) && !is_unknown(&one.namespace);
        self.stored.values().filter(|lineage| is_gone(&lineage.current)).cloned().collect()
    }

    /// Renames within a database.
    fn note_names(&mut self) {
        for current in self.collections.iter().filter_map(identify) {
            let Some(lineage) = self.lineages.get_mut(&current.uuid) else { continue };
            lineage.gone_at = None;
            if lineage.current != current {
                let old = std::mem::replace(&mut lineage.current, current.clone());
                lineage.former.retain(|one| *one != current);
                lineage.former.push(old.clone());
                self.moves.push((old, current));
            }
        }
    }

    /// The first `wanted` of `new` are those that a policy or a hold names. Any other counts only if it is certain.
    async fn find_successors(
        &mut self,
        mongo: &Mongo,
        gone: &[Lineage],
        new: &[Collection],
        wanted: usize,
        watched: &[WatchedHold<'_>],
    ) -> Result<(), MongoError> {
        let (now, mut seen) = (mongo.server().await?.now, Vec::new());
        for (position, collection) in new.iter().enumerate() {
            let found = match find_samples(mongo, collection, gone).await {
                // Nothing can be deleted from one that cannot be read.
                Err(error) if error.is_forbidden() || error.code().is_some() && position >= wanted => Vec::new(),
                found => found?,
            };
            seen.extend(identify(collection).map(|one| (one, collection, found, position < wanted)));
        }
        for old in gone {
            let likened = seen
                .iter()
                .map(|(one, collection, found, is_wanted)| (one, *collection, likeness(old, found), *is_wanted));
            // One that was there beside it has no record only because no policy covered it.
            let was_beside = |one: &Collection| old.gone_at.is_none() && watched.iter().any(|hold| hold.was_there(one));
            let likened: Vec<_> = likened
                .filter(|(_, one, likeness, is_wanted)| {
                    *is_wanted && !was_beside(one) || *likeness == Likeness::Documents
                })
                .collect();
            let candidates: Vec<_> = likened.iter().map(|(one, _, likeness, _)| (*one, *likeness)).collect();
            self.lineage(old.current.clone()).gone_at = old.gone_at.or(Some(now));
            for (successor, collection, likeness, is_wanted) in
                successors(old, now, &candidates).into_iter().map(|at| likened[at])
            {
                self.lineage(successor.clone()).former.extend(old.former.iter().chain([&old.current]).cloned());
                self.collections.extend(
                    (!is_wanted && self.collections.iter().all(|one| one.uuid != collection.uuid))
                        .then(|| collection.clone()),
                );
                if likeness == Likeness::Documents {
                    self.lineage(successor.clone())
                        .proven
                        .extend(old.proven.iter().chain([&old.current.uuid]).cloned());
                    self.lineages.remove(&old.current.uuid);
                    self.moves.push((old.current.clone(), successor.clone()));
                }
            }
        }
        Ok(())
    }

    /// Whether one of its names was free for a collection that no look has met.
    fn has_room(&self, hold: &Hold) -> bool {
        let is_kept = |name: Namespace| {
            let occupant = self.collections.iter().find(|one| one.namespace == name).and_then(identify);
            occupant.is_some_and(|one| self.stored.get(&one.uuid).is_some_and(|lineage| lineage.current == one))
        };
        !hold.patterns.iter().all(|pattern| pattern.literal().is_some_and(is_kept))
    }

    fn extend(&mut self, mut hold: Hold, Strays { found, look }: Strays) {
        let (known, former_doubts) = (hold.followed.len(), hold.doubts.clone());
        let was_followed = |hold: &Hold, uuid: &String| hold.followed[..known].iter().any(|one| one.uuid == *uuid);
        let mut certain = HashSet::new();
        for (stray, cause) in found {
            let Some(one) = identify(&stray) else { continue };
            match cause {
                None => certain.extend([one.uuid.clone()]),
                Some(_) if was_followed(&hold, &one.uuid) || hold.doubts.iter().any(|old| old.uuid == one.uuid) => {
                    continue;
                }
                Some(cause) => hold.doubts.push(Doubt { uuid: one.uuid.clone(), cause, is_dismissed: false }),
            }
            hold.followed.extend((!hold.followed.contains(&one)).then_some(one));
            if self.collections.iter().all(|one| one.uuid != stray.uuid) {
                self.collections.push(stray);
            }
        }
        let live = || self.lineages.values().filter(|lineage| lineage.gone_at.is_none());
        let doubted: HashSet<String> = hold.doubts.iter().map(|doubt| doubt.uuid.clone()).collect();
        let moved =
            self.moves.iter().filter(|(from, _)| was_followed(&hold, &from.uuid) && !doubted.contains(&from.uuid));
        certain.extend(moved.map(|(_, to)| to.uuid.clone()));
        for Lineage { current, former, .. } in live().filter(|lineage| !doubted.contains(&lineage.current.uuid)) {
            let source = former.iter().rfind(|one| was_followed(&hold, &one.uuid));
            if let Some(source) = source.filter(|_| !was_followed(&hold, &current.uuid)) {
                let cause =
                    format!("it appeared when {} had gone, and may be that collection", source.namespace.escaped());
                hold.doubts.push(Doubt { uuid: current.uuid.clone(), cause, is_dismissed: false });
            }
        }
        let named = live().map(|lineage| &lineage.current).filter(|one| hold.names(&one.namespace));
        certain.extend(named.map(|one| one.uuid.clone()));
        hold.doubts.retain(|doubt| !certain.contains(&doubt.uuid));
        hold.followed.extend(unfollowed(&hold, live()));
        self.updates.push(Update { extension: hold.followed[known..].to_vec(), former_doubts, look });
        self.holds.push(hold);
    }
}
