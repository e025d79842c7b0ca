//! Validates `children`.

use std::sync::Arc;

use toml::Spanned;

use super::{SourceFile, file, span_of};
use crate::{
    model::{CopyLimits, Link, Links, Namespace},
    policy::{Checked, Config, Policy},
};

/// Each costs a lease, and queries in every transaction.
const MOST_LINKS: usize = 100;

pub fn validate(source: &SourceFile, written: &file::PolicyTable, policy: &Policy, config: &Config) -> Checked<Links> {
    let mut reader = LinkReader { source, config, links: Links::default() };
    let Some(children) = written.children.as_ref().filter(|list| !list.get_ref().is_empty()) else {
        return Ok(reader.links);
    };
    let roots: Option<Vec<Namespace>> = policy.collections.iter().map(|pattern| pattern.literal()).collect();
    let Some(roots) = roots else {
        let problem = "a policy with `children` cannot have a wildcard in `collections`";
        return Err(source.error(written.collections.span(), problem, "name each parent collection in full"));
    };
    for root in &roots {
        reader.add(root, children.get_ref())?;
    }
    let LinkReader { links, .. } = reader;
    if let Some(root) = roots.iter().find(|root| links.up_from(root).next().is_some()) {
        let problem = format!("{} is both in `collections` and in `children`", root.escaped());
        return Err(source.error(children.span(), &problem, "remove it from `collections`: it goes with its parent"));
    }
    let archived_paths = policy.fields().map(|fields| fields.iter().map(String::as_str).chain(["_id"]).collect());
    let copy = CopyLimits { archived_paths, is_collated: false };
    if let Some(link) = links.iter().find(|link| roots.contains(&link.parent) && !copy.holds_whole(&link.key)) {
        let problem = format!("`fields` leaves out `{}`, which ties the archived children to their parent", link.key);
        return Err(source.error(span_of(&written.fields), &problem, "add it to `fields`"));
    }
    Ok(links)
}

/// Tells each policy of the others that have children in the same collections.
pub fn introduce(policies: &mut [Arc<Policy>]) {
    let all: Links = policies.iter().flat_map(|policy| policy.children.links.iter().cloned()).collect();
    for policy in policies.iter_mut().filter(|policy| !policy.children.links.is_empty()) {
        let own = &policy.children.links;
        let others = all.iter().filter(|link| !own.0.contains(link) && own.up_from(&link.child).next().is_some());
        Arc::make_mut(policy).children.other_parents = others.cloned().collect();
    }
}

struct LinkReader<'a> {
    source: &'a SourceFile,
    config: &'a Config,
    links: Links,
}

impl LinkReader<'_> {
    fn add(&mut self, parent: &Namespace, children: &[Spanned<file::ChildTable>]) -> Checked<()> {
        for written in children {
            let (source, span, table) = (self.source, written.span(), written.get_ref());
            let child = self.collection_of(written)?;
            let fix = "add `field` if the child holds its parent's _id, or `key` if the parent holds the child's";
            let is_untied = table.field.is_none() && table.key.is_none();
            source.refuse_if(is_untied, span.clone(), "this child has neither `field` nor `key`", fix)?;
            let path = |name, written: &file::Text| {
                written.as_ref().map_or(Ok("_id".to_owned()), |path| source.field_path(name, path))
            };
            let problem = format!("`children` has a loop: {} would be its own parent", child.escaped());
            let is_loop = self.links.top_down([&child]).contains(parent);
            source.refuse_if(is_loop, span.clone(), &problem, "remove this child")?;
            let (key, field) = (path("key", &table.key)?, path("field", &table.field)?);
            self.links.0.insert(Link { parent: parent.clone(), key, child: child.clone(), field });
            self.links.0.extend(Link::to_chunks(&child).filter(|_| table.gridfs.is_some()));
            let problem = format!("this policy ties more than {MOST_LINKS} pairs of collections together");
            source.refuse_if(self.links.0.len() > MOST_LINKS, span, &problem, "split it into several")?;
            self.add(&child, &table.children)?;
        }
        Ok(())
    }

    /// For a bucket, that of its files.
    fn collection_of(&self, written: &Spanned<file::ChildTable>) -> Checked<Namespace> {
        let (source, table) = (self.source, written.get_ref());
        let ((Some(text), None) | (None, Some(text))) = (&table.collection, &table.gridfs) else {
            let fix = "write collection = \"shop.items\", or gridfs = \"shop.fs\" for a bucket";
            return Err(source.error(written.span(), "a child needs either `collection` or `gridfs`", fix));
        };
        let refuse_if = |is_wrong, problem: &str, fix: &str| source.refuse_if(is_wrong, text.span(), problem, fix);
        let problem = "this is not a full name, with its database";
        let name: Namespace = source.parsed(text, problem, |name| name.trim().parse())?;
        refuse_if(text.get_ref().contains('*'), "a child cannot have a wildcard", "name each collection in full")?;
        let problem = "a child cannot be in admin, config, local, system.* or the control database";
        refuse_if(name.is_reserved(&self.config.daemon.control_database), problem, "remove this child")?;
        if table.gridfs.is_none() {
            return Ok(name);
        }
        let is_half = [".files", ".chunks"].iter().any(|half| name.collection.ends_with(half));
        refuse_if(is_half, "`gridfs` takes the name of a bucket", "leave out .files or .chunks at its end")?;
        Ok(Namespace::new(&name.database, &format!("{}.files", name.collection)))
    }
}
