//! Finds out where collections have been renamed to, and which of them each hold reaches. It only reads.

use futures::future::try_join_all;

use super::{
    extension::{HoldExtension, extend},
    lineages::{Lineages, identify},
    strays::{StraySearch, WatchedHold, begin_check, every_collection},
    succession::{Likeness, find_samples, likeness, successors},
};
use crate::{
    model::Pattern,
    mongo::{
        Mongo, MongoError,
        catalog::Collection,
        control::{Control, Hold, Lineage, RenameCheck},
    },
    policy::{Config, Expiry, Policy, assign},
    retention::base::list,
};

/// The holds as they stand after every rename.
pub struct Followed {
    pub holds: Vec<Hold>,
    /// The collections that a policy or a hold reaches, and their neighbours.
    pub collections: Vec<Collection>,
    pub(super) lineages: Lineages,
}

/// A collection that is not on record.
struct Newcomer {
    collection: Collection,
    /// A policy or a hold names it. Any other counts as a successor only if that is certain.
    is_wanted: bool,
}

fn is_tracked(policy: &Policy) -> bool {
    policy.has_work() || policy.expiry() == Expiry::Never
}

/// The holds, as `follow` would leave them.
pub async fn as_followed(mongo: &Mongo, control: &Control, config: &Config) -> Result<Vec<Hold>, MongoError> {
    let holds = control.holds().await?;
    Ok(if holds.is_empty() { holds } else { trace(mongo, control, config, holds).await?.holds })
}

/// What `follow` would find.
pub async fn trace(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    holds: Vec<Hold>,
) -> Result<Followed, MongoError> {
    Ok(Followed::read(mongo, control, config, holds, false).await?.0)
}

impl Followed {
    pub fn lineages(&self) -> impl Iterator<Item = &Lineage> {
        self.lineages.updated.values()
    }

    pub fn held_by<'a>(&'a self, hold: &'a Hold) -> impl Iterator<Item = &'a Collection> {
        self.collections.iter().filter(|one| one.uuid.is_some() && hold.applies_to(&one.namespace, one.uuid))
    }

    /// With an extension for each hold, in order. `is_recorded` if they are going to be stored.
    pub(super) async fn read(
        mongo: &Mongo,
        control: &Control,
        config: &Config,
        holds: Vec<Hold>,
        is_recorded: bool,
    ) -> Result<(Self, Vec<HoldExtension>), MongoError> {
        // A census is stored last, so whatever it has met is among the lineages that are read after it.
        let censuses = try_join_all(holds.iter().map(|hold| control.census(hold))).await?;
        let mut lineages = Lineages::new(control.lineages().await?);
        let tracked = config.policies.iter().filter(|policy| is_tracked(policy)).flat_map(|policy| &policy.collections);
        let patterns: Vec<&Pattern> = tracked.chain(holds.iter().flat_map(|hold| &hold.patterns)).collect();
        let held = || holds.iter().flat_map(|hold| &hold.followed);
        let on_record = lineages.live().map(|lineage| &lineage.current).chain(held());
        let mut databases: Vec<String> = on_record.map(|one| one.namespace.database.clone()).collect();
        let children = config.policies.iter().flat_map(|policy| policy.children.links.iter());
        databases.extend(children.map(|link| link.child.database.clone()));
        let check = if holds.is_empty() { RenameCheck::default() } else { begin_check(mongo).await? };
        let listing = list(mongo, config, &patterns, &databases).await?;

        let is_wanted = |one: &Collection| {
            let assignment = assign(config, &one.namespace);
            assignment.policies.iter().chain(&assignment.parents).any(|policy| is_tracked(policy))
                || holds.iter().any(|hold| hold.applies_to(&one.namespace, one.uuid))
        };
        let newcomers = |among: &[Collection], wanted: bool| -> Vec<Newcomer> {
            let new = among.iter().filter(|one| lineages.is_new(one) && is_wanted(one) == wanted);
            new.map(|one| Newcomer { collection: one.clone(), is_wanted: wanted }).collect()
        };
        let mut new = newcomers(&listing.collections, true);
        // Only a listing that follows the sight of a new collection is sure to lack the one that it came from.
        let gone = match new.is_empty() || databases.is_empty() {
            true => lineages.gone_from(&listing),
            false => lineages.gone_from(&list(mongo, config, &[], &databases).await?),
        };
        if gone.iter().any(|old| old.gone_at.is_none() && held().any(|one| one.uuid == old.current.uuid)) {
            new.extend(newcomers(&every_collection(mongo, config).await?.collections, false));
        }
        let collections = listing.collections;
        let watch = |(hold, census)| WatchedHold { hold, census, has_room: lineages.has_room(hold, &collections) };
        let watched: Vec<WatchedHold> = holds.iter().zip(censuses).map(watch).collect();
        lineages.note_renames_within_databases(&collections);
        let mut trace = Self { holds: Vec::new(), collections, lineages };
        trace.find_successors(mongo, &gone, &new, &watched).await?;
        for current in new.iter().filter(|one| one.is_wanted).filter_map(|one| identify(&one.collection)) {
            trace.lineages.entry(&current);
        }
        if holds.is_empty() {
            return Ok((trace, Vec::new()));
        }

        let renames = &trace.lineages.renames;
        let search = StraySearch {
            mongo,
            config,
            check: &check,
            listed: &trace.collections,
            is_listing_whole: listing.unreadable.is_empty(),
            is_recorded,
            is_wanted: &is_wanted,
            is_met: &|one| !trace.lineages.is_new(one) || renames.iter().any(|(_, to)| to.namespace == one.namespace),
            renamed: renames.iter().filter(|(from, to)| from.uuid == to.uuid).map(|(from, _)| from).collect(),
        };
        let strays = search.run(&watched).await?;
        trace.holds = holds;
        let extended = trace.holds.iter_mut().zip(strays);
        let extensions =
            extended.map(|(hold, strays)| extend(hold, strays, &trace.lineages, &mut trace.collections)).collect();
        Ok((trace, extensions))
    }

    /// Renames into another database.
    async fn find_successors(
        &mut self,
        mongo: &Mongo,
        gone: &[Lineage],
        new: &[Newcomer],
        watched: &[WatchedHold<'_>],
    ) -> Result<(), MongoError> {
        if gone.is_empty() {
            return Ok(());
        }
        let (now, mut sampled) = (mongo.server().await?.now, Vec::new());
        for newcomer in new {
            let found = match find_samples(mongo, &newcomer.collection, gone).await {
                // Nothing can be deleted from one that cannot be read.
                Err(error) if error.is_forbidden() || error.code().is_some() && !newcomer.is_wanted => Vec::new(),
                found => found?,
            };
            sampled.extend(identify(&newcomer.collection).map(|identity| (newcomer, identity, found)));
        }
        for old in gone {
            // One that was there beside it has no record only because no policy covered it.
            let was_beside = |one: &Collection| old.gone_at.is_none() && watched.iter().any(|hold| hold.was_there(one));
            let candidates = sampled.iter().filter_map(|(new, identity, found)| {
                let likeness = likeness(old, found);
                let is_possible = new.is_wanted && !was_beside(&new.collection) || likeness == Likeness::Documents;
                is_possible.then_some((identity, likeness, *new))
            });
            self.lineages.entry(&old.current).gone_at = old.gone_at.or(Some(now));
            let successors = successors(old, now, candidates.collect());
            let namesake = sampled.iter().map(|(_, one, _)| one).find(|one| one.namespace == old.current.namespace);
            if let Some(namesake) = namesake.filter(|_| successors.is_empty() && old.gone_at.is_none()) {
                self.lineages.possible_renames.push((old.current.clone(), namesake.clone()));
            }
            for (successor, likeness, new) in successors {
                self.lineages.note_successor(old, successor, likeness);
                if !new.is_wanted && self.collections.iter().all(|one| one.uuid != new.collection.uuid) {
                    self.collections.push(new.collection.clone());
                }
            }
        }
        Ok(())
    }
}
