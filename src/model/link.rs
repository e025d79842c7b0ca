//! How the documents of some collections belong to those of others.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Namespace;

/// A document of `child` belongs to each document of `parent` whose `key` it has in `field`. Either can be an array.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    pub parent: Namespace,
    pub key: String,
    pub child: Namespace,
    pub field: String,
}

impl Link {
    /// `None` unless `files` is named like the first half of a GridFS bucket.
    pub fn to_chunks(files: &Namespace) -> Option<Self> {
        let child = Namespace::new(&files.database, &format!("{}.chunks", files.collection.strip_suffix(".files")?));
        Some(Self { parent: files.clone(), key: "_id".into(), child, field: "files_id".into() })
    }

    /// `None` unless `chunks` is named like the second half.
    pub fn from_files(chunks: &Namespace) -> Option<Self> {
        let bucket = chunks.collection.strip_suffix(".chunks")?;
        Self::to_chunks(&Namespace::new(&chunks.database, &format!("{bucket}.files")))
    }

    /// The one of its two fields that a person would name it by.
    pub fn tie(&self) -> &str {
        if self.field == "_id" { &self.key } else { &self.field }
    }

    pub fn leads_to_chunks(&self) -> bool {
        Self::to_chunks(&self.parent).as_ref() == Some(self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links(pub BTreeSet<Link>);

impl FromIterator<Link> for Links {
    fn from_iter<I: IntoIterator<Item = Link>>(links: I) -> Self {
        Self(links.into_iter().collect())
    }
}

impl Links {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> + Clone {
        self.0.iter()
    }

    pub fn down_from<'a>(&'a self, parent: &'a Namespace) -> impl Iterator<Item = &'a Link> {
        self.iter().filter(move |link| link.parent == *parent)
    }

    pub fn up_from<'a>(&'a self, child: &'a Namespace) -> impl Iterator<Item = &'a Link> {
        self.iter().filter(move |link| link.child == *child)
    }

    /// `top` and all that lies below it, each after its parents.
    pub fn top_down<'a>(&self, tops: impl IntoIterator<Item = &'a Namespace>) -> Vec<Namespace> {
        let (mut seen, mut order) = (BTreeSet::new(), Vec::new());
        tops.into_iter().for_each(|top| self.bottom_up(top, &mut seen, &mut order));
        order.reverse();
        order
    }

    fn bottom_up(&self, top: &Namespace, seen: &mut BTreeSet<Namespace>, order: &mut Vec<Namespace>) {
        if seen.insert(top.clone()) {
            // In reverse, so that siblings end up in the order of their names.
            let below = self.0.iter().rev().filter(|link| link.parent == *top);
            below.for_each(|link| self.bottom_up(&link.child, seen, order));
            order.push(top.clone());
        }
    }

    /// Without `top` itself.
    pub fn below(&self, top: &Namespace) -> Vec<Namespace> {
        self.top_down([top]).split_off(1)
    }

    /// The collections above `member` that have no parent themselves.
    pub fn roots_of(&self, member: &Namespace) -> BTreeSet<Namespace> {
        let roots = self.iter().map(|link| &link.parent).filter(|parent| self.up_from(parent).next().is_none());
        roots.filter(|root| self.below(root).contains(member)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(letter: char) -> Namespace {
        Namespace::new("db", &letter.to_string())
    }

    fn links(pairs: &[(char, char)]) -> Links {
        let link = |(parent, child): &(char, char)| Link {
            parent: name(*parent),
            key: "_id".into(),
            child: name(*child),
            field: "of".into(),
        };
        pairs.iter().map(link).collect()
    }

    #[test]
    fn a_collection_comes_after_all_its_parents_and_a_loop_ends() {
        let diamond = links(&[('r', 'a'), ('r', 'z'), ('z', 'a'), ('a', 'b'), ('q', 'b')]);
        assert_eq!(diamond.below(&name('r')), ['z', 'a', 'b'].map(name));
        assert_eq!(diamond.roots_of(&name('b')), ['q', 'r'].map(name).into());
        assert_eq!(links(&[('a', 'b'), ('b', 'a')]).below(&name('a')), [name('b')]);
    }
}
