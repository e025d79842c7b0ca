//! What an erase removed, and what it left.

use std::collections::BTreeSet;

use serde::Serialize;

use super::rollups::ErasedRollup;
use crate::{
    archive::{CollectionArchive, Damage, Erasure, ErasureSource},
    model::{Link, Namespace},
};

#[derive(Default, Serialize)]
pub struct EraseOutcome {
    /// Copies, with each version counted.
    pub documents: u64,
    pub batches: u64,
    /// Earlier revisions of batches, which an interrupted erase or a backup left beside the present ones.
    pub leftovers: u64,
    /// The names under which the collection is archived.
    pub names: BTreeSet<Namespace>,
    pub held: u64,
    pub holds: BTreeSet<String>,
    /// Matches in MongoDB that a policy would export again, counted up to 10,000.
    pub live: u64,
    /// All matches in MongoDB, whatever the policies export, counted up to 10,000. `None` if they could not be counted.
    pub live_in_collection: Option<u64>,
    pub problems: Vec<Damage>,
    pub left: Vec<Left>,
    pub rollups: Vec<ErasedRollup>,
    pub children: Vec<ErasedChildren>,
}

/// The copies in one collection that went with their parents.
#[derive(Serialize)]
pub struct ErasedChildren {
    pub collection: Namespace,
    pub documents: u64,
    pub batches: u64,
    /// Those that stay, since an archived parent that is not erased has them too.
    pub shared: u64,
    /// Those that are still in MongoDB, without their parent.
    pub live: u64,
    /// Their `_id`s, each with the link by which it was found.
    #[serde(skip)]
    pub orphans: Vec<(Link, bson::Bson)>,
}

/// A place where copies stay, or may.
#[derive(Serialize)]
pub struct Left {
    pub archive: String,
    pub collection: Namespace,
    /// With how to remove them.
    pub problem: String,
}

impl EraseOutcome {
    pub(super) fn add(&mut self, sources: &[ErasureSource<'_>], erasure: Erasure) {
        self.documents += erasure.rewrites.iter().map(|rewrite| rewrite.removed.documents).sum::<u64>();
        self.batches += erasure.rewrites.len() as u64;
        self.held += erasure.held;
        for (position, source) in sources.iter().enumerate() {
            if source.holds.is_some() {
                self.problems.extend(erasure.problems_of(position).cloned());
            } else if let Some(found) = left_in(&erasure, position) {
                self.leave(source.archive, format!("{found}; run this erase again without --archive"));
            }
        }
        self.holds.extend(erasure.holds);
    }

    pub(super) fn add_remains_of(&mut self, children: Self) {
        (self.held, self.leftovers) = (self.held + children.held, self.leftovers + children.leftovers);
        self.holds.extend(children.holds);
        self.problems.extend(children.problems);
        self.left.extend(children.left);
    }

    pub(super) fn leave(&mut self, archive: &CollectionArchive, problem: String) {
        self.left.push(Left { archive: archive.name().to_owned(), collection: archive.namespace.clone(), problem });
    }

    /// Why the erasure is not finished, for its receipts. Empty if it is.
    pub fn remains(&self) -> Vec<String> {
        let places: BTreeSet<String> = (self.left.iter())
            .map(|left| format!("copies may remain under {} in `{}`", left.collection.escaped(), left.archive))
            .collect();
        let held = (self.held > 0).then(|| format!("{} copies are held", self.held));
        let files = self.problems.len();
        let unread = (files > 0).then(|| format!("a match cannot be ruled out in {files} files"));
        let rollups = self.rollups.iter().filter_map(ErasedRollup::remains);
        held.into_iter().chain(unread).chain(places).chain(rollups).collect()
    }
}

/// What a folder that is not erased from has of the subject.
pub(super) fn left_in(erasure: &Erasure, source: usize) -> Option<String> {
    match erasure.untouched[source] {
        0 => erasure.problems_of(source).next().map(|problem| format!("a match cannot be ruled out ({problem})")),
        copies => Some(format!("{copies} copies match")),
    }
}
