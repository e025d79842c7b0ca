//! Whom a request is about, and where their data lies.

use std::collections::BTreeSet;

use bson::{Bson, Document, doc};
use itertools::Itertools;

use crate::{
    archive::{CollectionArchive, Store},
    model::{Link, Links, Matcher, Namespace, TimeRange, subject_readings},
    mongo::{Mongo, catalog::Kind, read::spellings},
    policy::{Config, assign},
    retention::{
        base::{Mistake, WorkError, hint},
        mistakes::{self, nearest},
    },
};

#[derive(Debug, thiserror::Error)]
pub enum SubjectError {
    #[error("the policy file has no [subjects.{name}]{}", hint(near))]
    Unknown { name: String, near: Option<String> },
    #[error("that is not one identifier; give a number, a text, or the digits of an ObjectId or UUID")]
    NoIdentifier,
}

pub struct SubjectRequest<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    /// As it was typed.
    pub(super) identifier: &'a str,
    pub(super) places: Vec<SubjectPlace>,
}

/// One collection of a subject.
pub(super) struct SubjectPlace {
    pub namespace: Namespace,
    fields: Vec<String>,
    pub matcher: Matcher,
    /// Those of every family that the policy file gives it a part in.
    pub links: Links,
}

fn links_around(config: &Config, start: &Namespace) -> Links {
    let (mut links, mut seen, mut next) = (Links::default(), BTreeSet::new(), vec![start.clone()]);
    while let Some(name) = next.pop() {
        if seen.insert(name.clone()) {
            let own = assign(config, &name).links_at(&name).into_iter().map(|(_, link)| link).collect_vec();
            for link in own.into_iter().chain(Link::to_chunks(&name)) {
                next.extend([link.parent.clone(), link.child.clone()]);
                links.0.insert(link);
            }
        }
    }
    links
}

impl<'a> SubjectRequest<'a> {
    pub fn new(config: &'a Config, name: &'a str, identifier: &'a str) -> Result<Self, SubjectError> {
        let unknown = || SubjectError::Unknown {
            name: name.to_owned(),
            near: nearest(name, &config.subjects.keys().cloned().collect_vec()),
        };
        let subject = config.subjects.get(name).ok_or_else(unknown)?;
        // One collection has an ObjectId where another has its digits as text. Quotes ask for that text alone.
        let mut values = subject_readings(identifier);
        if !identifier.trim().starts_with(['"', '\'']) {
            let typed = values.iter().filter(|value| !matches!(value, Bson::String(_))).flat_map(spellings);
            values = values.iter().cloned().chain(typed).unique_by(ToString::to_string).collect();
        }
        let mut places = Vec::new();
        for (namespace, fields) in subject.0.iter().filter(|_| !values.is_empty()) {
            let mut each = fields.iter().map(|field| doc! { field: { "$in": &values } }).collect_vec();
            let query = if each.len() == 1 {
                each.remove(0)
            } else {
                doc! { "$or": each }
            };
            let matcher = Matcher::of(query).map_err(|_| SubjectError::NoIdentifier)?;
            let links = links_around(config, namespace);
            places.push(SubjectPlace { namespace: namespace.clone(), fields: fields.clone(), matcher, links });
        }
        if places.is_empty() { Err(SubjectError::NoIdentifier) } else { Ok(Self { config, name, identifier, places }) }
    }

    /// The folders that have batches of a collection, under this name or another that it has had.
    pub(super) async fn folders(&self, namespace: &Namespace) -> Result<Vec<CollectionArchive>, WorkError> {
        let mut folders = Vec::new();
        for settings in self.config.distinct_archives() {
            let archive = Store::open(settings).await?.archive(namespace);
            for folder in archive.under_other_names().await?.into_iter().chain([archive]) {
                folders.extend(folder.has_batches().await?.then_some(folder));
            }
        }
        Ok(folders)
    }

    /// A misspelt name under `[subjects]` matches nothing, which would pass for a person without data.
    pub(super) async fn doubts(&self, mongo: &Mongo, place: &SubjectPlace) -> Result<Vec<String>, WorkError> {
        let (namespace, limit) = (&place.namespace, self.config.audit.query_timeout);
        let (live, folders) = (mongo.describe(namespace).await?, self.folders(namespace).await?);
        let doubt = |cause: &str| format!("{} {cause}; correct [subjects.{}]", namespace.escaped(), self.name);
        match &live {
            None if folders.is_empty() => return Ok(vec![doubt("is neither in MongoDB nor in an archive")]),
            Some(view) if view.kind == Kind::View => return Ok(vec![doubt("is a view")]),
            _ => {}
        }
        let (has_live, mut doubts) = (live.is_some() && !mongo.is_empty(namespace).await?, Vec::new());
        for field in place.fields.iter().filter(|_| has_live || !folders.is_empty()) {
            let query: Document = doc! { field: { "$exists": true } };
            if has_live && mongo.count_within(namespace, &query, 1, limit).await? != Some(0) {
                continue;
            }
            let found = mistakes::in_query(&folders, &query, TimeRange::ALL).await?;
            if folders.is_empty() || found.iter().any(|mistake| matches!(mistake, Mistake::Field { .. })) {
                doubts.push(doubt(&format!("has no document with the field {field:?}")));
            }
        }
        Ok(doubts)
    }
}

impl SubjectPlace {
    pub fn query(&self) -> Document {
        self.matcher.filter.query().clone()
    }

    pub fn members(&self) -> BTreeSet<Namespace> {
        let linked = self.links.iter().flat_map(|link| [&link.parent, &link.child]);
        linked.chain([&self.namespace]).cloned().collect()
    }
}
