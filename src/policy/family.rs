//! The collections whose documents go with those that a policy covers.

use std::collections::BTreeSet;

use super::{Expiry, Policy, Reference};
use crate::model::{Link, Links, Namespace};

impl Policy {
    /// Whether it takes `files` for a GridFS bucket, if that is one. A wildcard may have swept it up by chance.
    pub fn names_bucket(&self, files: &Namespace) -> bool {
        let mut named = self.collections.iter().filter(|pattern| pattern.literal_collection().is_some());
        self.expiry() == Expiry::Managed
            && files.collection.ends_with(".files")
            && named.any(|pattern| pattern.matches(files))
    }

    /// An entry with only some of its fields would be no file any more.
    pub fn takes_bucket(&self, files: &Namespace) -> bool {
        self.names_bucket(files) && self.fields().is_none()
    }

    /// The links below `root`. One that is named like a bucket counts as one.
    pub fn links(&self, root: &Namespace) -> Links {
        let members = self.children.links.top_down([root]);
        let written = self.children.links.iter().filter(|link| members.contains(&link.parent)).cloned();
        written.chain(Link::to_chunks(root).filter(|_| self.names_bucket(root))).collect()
    }

    pub fn has_member(&self, namespace: &Namespace) -> bool {
        self.children.links.up_from(namespace).next().is_some()
            || Link::from_files(namespace).is_some_and(|link| self.names_bucket(&link.parent))
    }

    /// The members that the file names in full.
    pub fn named_members(&self) -> BTreeSet<Namespace> {
        let roots = self.collections.iter().filter_map(|pattern| pattern.literal());
        roots.flat_map(|root| self.links(&root).below(&root)).collect()
    }
}

impl Reference {
    /// A parent as that which refers to its child.
    pub fn from_parent(link: &Link) -> Self {
        Self { collection: link.parent.clone(), field: link.key.clone(), key: link.field.clone(), is_link: true }
    }

    pub fn from_child(link: &Link) -> Self {
        Self { collection: link.child.clone(), field: link.field.clone(), key: link.key.clone(), is_link: true }
    }

    /// The side of `link` that holds the other's identifier, with that other side. Both, if neither is an `_id`.
    pub fn within(link: &Link) -> Vec<(Namespace, Self)> {
        let by_child =
            (link.field != "_id" || link.key == "_id").then(|| (link.parent.clone(), Self::from_child(link)));
        let by_parent = (link.key != "_id").then(|| (link.child.clone(), Self::from_parent(link)));
        by_child.into_iter().chain(by_parent).collect()
    }

    /// The key of the policy that it comes from.
    pub fn setting(&self) -> &'static str {
        if self.is_link { "children" } else { "keep_if_referenced" }
    }
}
