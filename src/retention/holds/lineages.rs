//! The record of each collection's names, brought up to date from a listing. Pure.

use std::collections::{BTreeMap, HashSet};

use super::{origins::is_half_renamed, succession::Likeness};
use crate::{
    model::Namespace,
    mongo::{
        catalog::Collection,
        control::{Hold, Identified, Lineage},
    },
    retention::base::CollectionListing,
};

pub struct Lineages {
    /// By UUID, as the control database has them.
    pub stored: BTreeMap<String, Lineage>,
    /// The same as they are now. One that is gone and has been found again is left out.
    pub updated: BTreeMap<String, Lineage>,
    /// The renames that are certain.
    pub renames: Vec<(Identified, Identified)>,
    /// The renames into another database, or there and back, that no document proves.
    pub possible_renames: Vec<(Identified, Identified)>,
}

pub fn identify(collection: &Collection) -> Option<Identified> {
    let uuid = collection.uuid.filter(|_| !is_half_renamed(&collection.namespace))?;
    Some(Identified { namespace: collection.namespace.clone(), uuid: uuid.to_string() })
}

impl Lineages {
    pub fn new(stored: Vec<Lineage>) -> Self {
        let stored: BTreeMap<_, _> = stored.into_iter().map(|one| (one.current.uuid.clone(), one)).collect();
        Self { updated: stored.clone(), stored, renames: Vec::new(), possible_renames: Vec::new() }
    }

    pub fn live(&self) -> impl Iterator<Item = &Lineage> {
        self.updated.values().filter(|lineage| lineage.gone_at.is_none())
    }

    pub fn is_new(&self, collection: &Collection) -> bool {
        identify(collection).is_some_and(|one| !self.stored.contains_key(&one.uuid))
    }

    pub fn entry(&mut self, current: &Identified) -> &mut Lineage {
        let new = Lineage { current: current.clone(), former: vec![], proven: vec![], samples: vec![], gone_at: None };
        self.updated.entry(current.uuid.clone()).or_insert(new)
    }

    pub fn gone_from(&self, listing: &CollectionListing) -> Vec<Lineage> {
        let present: HashSet<String> = listing.collections.iter().filter_map(identify).map(|one| one.uuid).collect();
        let is_unknown = |namespace: &Namespace| listing.unreadable.iter().any(|(name, _)| *name == namespace.database);
        let is_gone = |one: &Identified| !present.contains(&one.uuid) && !is_unknown(&one.namespace);
        self.stored.values().filter(|lineage| is_gone(&lineage.current)).cloned().collect()
    }

    pub fn note_renames_within_databases(&mut self, listed: &[Collection]) {
        for current in listed.iter().filter_map(identify) {
            let Some(lineage) = self.updated.get_mut(&current.uuid) else { continue };
            lineage.gone_at = None;
            if lineage.current != current {
                let old = std::mem::replace(&mut lineage.current, current.clone());
                lineage.former.retain(|one| *one != current);
                lineage.former.push(old.clone());
                self.renames.push((old, current));
            }
        }
    }

    pub fn note_successor(&mut self, old: &Lineage, successor: &Identified, likeness: Likeness) {
        let new = self.entry(successor);
        new.former.extend(old.former.iter().chain([&old.current]).cloned());
        if likeness == Likeness::Documents {
            new.proven.extend(old.proven.iter().chain([&old.current.uuid]).cloned());
            self.updated.remove(&old.current.uuid);
            self.renames.push((old.current.clone(), successor.clone()));
        } else {
            self.possible_renames.push((old.current.clone(), successor.clone()));
        }
    }

    /// Whether one of the hold's names was free for a collection that is not on record.
    pub fn has_room(&self, hold: &Hold, listed: &[Collection]) -> bool {
        let is_kept = |name: Namespace| {
            let occupant = listed.iter().find(|one| one.namespace == name).and_then(identify);
            occupant.is_some_and(|one| self.stored.get(&one.uuid).is_some_and(|lineage| lineage.current == one))
        };
        !hold.patterns.iter().all(|pattern| pattern.literal().is_some_and(is_kept))
    }
}
