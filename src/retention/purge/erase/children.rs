//! Finds the archived children that go with the copies that an erase takes. It only reads.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use bson::{Bson, RawDocument, doc};
use itertools::Itertools;

use crate::{
    archive::{ArchiveError, BatchName, CollectionArchive, Entry, Manifest},
    model::{Link, Links, Namespace},
    mongo::{
        Mongo, MongoError,
        read::{keys_of, spellings},
    },
    policy::Reference,
    retention::base::LinkKeys,
};

const LIVE_KEYS_AT_ONCE: usize = 1000;
const LIVE_LIMIT: Duration = Duration::from_secs(60);

/// Of copies: the name of the archive, the batch, and the position in it.
pub type CopyPlaces = HashSet<(String, BatchName, usize)>;

#[derive(Default)]
pub struct ErasedCopies {
    pub going: CopyPlaces,
    /// Copies that stay for another parent.
    pub shared: u64,
    /// Copies that a collation may tie to a parent that goes, and to one that stays.
    pub unclear: u64,
    /// The keys of the parents that go, along each link.
    pub lost_parents: Vec<(Link, Vec<Bson>)>,
}

impl ErasedCopies {
    /// The `_id`s of the children of those parents that are still in MongoDB, with no parent there. There may be more.
    pub async fn orphans(&self, mongo: &Mongo, links: &Links) -> Result<Vec<(Link, Bson)>, MongoError> {
        let mut ids = Vec::new();
        for (link, keys) in &self.lost_parents {
            let parents = links.up_from(&link.child).map(Reference::from_parent).collect_vec();
            for keys in keys.chunks(LIVE_KEYS_AT_ONCE) {
                let query = doc! { &link.field: { "$in": keys.iter().flat_map(spellings).collect_vec() } };
                let found =
                    mongo.first_fields(&link.child, query, parents.iter().map(|one| &one.key), LIVE_LIMIT).await?;
                let found: Vec<&RawDocument> = found.iter().map(AsRef::as_ref).collect();
                let has_parent = match mongo.referenced(&link.child, &parents, &found).await {
                    Err(MongoError::NoReferrer(_)) => vec![false; found.len()],
                    answers => answers?,
                };
                let orphans = found.iter().zip(has_parent).filter(|(_, has_parent)| !has_parent);
                let orphans = orphans.filter_map(|(one, _)| Bson::try_from(one.get("_id").ok()??).ok());
                ids.extend(orphans.map(|id| (link.clone(), id)));
            }
        }
        Ok(ids)
    }
}

/// The folders of a family, and what goes from each collection.
pub struct FamilyErasure<'a> {
    pub links: &'a Links,
    pub folders: Vec<CollectionArchive>,
    pub erased: BTreeMap<Namespace, ErasedCopies>,
    pub tick: &'a dyn Fn(),
}

impl FamilyErasure<'_> {
    /// Shows each copy with whether it goes. The erase itself reports the batches that cannot be read.
    async fn visit(
        &self,
        name: &Namespace,
        mut visit: impl FnMut(&Manifest, &Entry<'_>, (String, BatchName, usize), bool),
    ) -> Result<(), ArchiveError> {
        for archive in self.folders.iter().filter(|archive| archive.namespace == *name) {
            let mut show = |manifest: &Manifest, position, copy: &Entry<'_>| {
                let place = (archive.name().to_owned(), manifest.name(), position);
                let goes = self.erased.get(name).is_some_and(|erased| erased.going.contains(&place));
                visit(manifest, copy, place, goes);
            };
            archive.visit_copies(self.tick, &mut show).await?;
        }
        Ok(())
    }

    /// What goes from its parents' collections must be known.
    pub async fn add_children_in(&mut self, child: &Namespace) -> Result<(), ArchiveError> {
        let (links, mut going) = (self.links.up_from(child).collect_vec(), Vec::new());
        let mut lost_parents = Vec::new();
        for link in links.iter().filter(|link| self.erased.get(&link.parent).is_some_and(|one| !one.going.is_empty())) {
            let (mut keys, mut values) = (LinkKeys::of_parents(link), Vec::new());
            self.visit(&link.parent, |_, copy, _, goes| {
                if goes {
                    keys.add(copy.document, copy.time, 0);
                    values.extend(keys_of(copy.document, &link.key).unwrap_or_default());
                }
            })
            .await?;
            going.push(keys);
            lost_parents.push((Link::clone(link), values));
        }
        let (mut candidates, mut is_collated) = (Vec::new(), false);
        let mut theirs = links.iter().map(|link| LinkKeys::of_children(link)).collect_vec();
        if !going.is_empty() {
            let note = |manifest: &Manifest, copy: &Entry<'_>, place, _| {
                if going.iter().any(|keys| !keys.parents_of(manifest, copy).is_empty()) {
                    theirs.iter_mut().for_each(|keys| keys.add(copy.document, copy.time, candidates.len()));
                    candidates.push((place, going.iter().any(|keys| !keys.surely_tied(copy.document).is_empty())));
                    is_collated |= manifest.origin.linked_by_collation;
                }
            };
            self.visit(child, note).await?;
        }
        let (mut shared, mut doubted) = (HashSet::new(), HashSet::new());
        for (link, keys) in links.iter().zip(&theirs).filter(|(_, keys)| !keys.is_empty()) {
            let note = |_: &Manifest, copy: &Entry<'_>, _, goes: bool| {
                if !goes {
                    shared.extend(keys.surely_tied(copy.document));
                    doubted.extend(if is_collated { keys.tied(copy, true) } else { Vec::new() });
                }
            };
            self.visit(&link.parent, note).await?;
        }
        let erased = self.erased.entry(child.clone()).or_default();
        erased.lost_parents = lost_parents;
        for (number, (place, is_sure)) in candidates.into_iter().enumerate() {
            match is_sure {
                _ if shared.contains(&number) => erased.shared += u64::from(is_sure),
                false if doubted.contains(&number) => erased.unclear += 1,
                _ => drop(erased.going.insert(place)),
            }
        }
        Ok(())
    }
}
