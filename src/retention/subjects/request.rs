//! Whom a request is about, and where their data lies.

use std::collections::BTreeSet;

use bson::{Bson, Document, doc};
use itertools::Itertools;

use crate::{
    archive::{CollectionArchive, Store},
    model::{Link, Links, Matcher, Namespace, TimeRange, subject_readings},
    mongo::{Mongo, MongoError, catalog::Kind, connect::Tolerate, read::spellings},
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

pub(super) fn matcher_of(query: Document) -> Result<Matcher, MongoError> {
    Matcher::of(query).map_err(|error| MongoError::Reply(error.to_string()))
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

    /// What `archive restore` has put into collections that `[subjects]` does not name.
    pub(super) async fn restored_copies(&self, mongo: &Mongo) -> Result<BTreeSet<String>, WorkError> {
        let (control, mut found) = (mongo.control(&self.config.daemon.control_database), BTreeSet::new());
        for (source, target) in control.restore_targets().await? {
            let place_of = |name: &Namespace| self.places.iter().find(|place| place.namespace == *name);
            let (Some(place), None) = (place_of(&source), place_of(&target)) else { continue };
            let count = mongo.count_within(&target, &place.query(), 1, self.config.audit.query_timeout).await;
            let has = match count.tolerate(MongoError::is_forbidden)?.flatten() {
                Some(0) => continue,
                Some(_) => "has",
                None => "may have",
            };
            let (target, source, name) = (target.escaped(), source.escaped(), self.name);
            found.insert(format!("{target} {has} documents restored from {source}; add it to [subjects.{name}]"));
        }
        Ok(found)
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

impl SubjectRequest<'_> {
    /// A reason goes on record, where the identifier must not, however it is spelt there.
    pub fn without_identifier(&self, reason: &str) -> String {
        let typed = self.identifier.trim();
        let bare = typed.split(['"', '\'']).nth(1).filter(|_| typed.ends_with(['"', '\'', ')', '}'])).unwrap_or(typed);
        let words = [typed.to_owned(), bare.to_owned(), bare.replace('-', "")];
        words.iter().filter(|word| !word.is_empty()).fold(reason.to_owned(), |reason, word| without_word(&reason, word))
    }
}

fn without_word(text: &str, word: &str) -> String {
    let (mut kept, mut from) = (String::new(), 0);
    for (start, found) in text.to_ascii_lowercase().match_indices(&word.to_ascii_lowercase()) {
        let end = start + found.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric) {
            kept = kept + &text[from..start] + "<identifier>";
            from = end;
        }
    }
    kept + &text[from..]
}

impl SubjectPlace {
    /// The documents with these `_id`s in one member of its family.
    pub fn of_members(&self, namespace: &Namespace, ids: &[Bson]) -> Result<Self, MongoError> {
        let (namespace, matcher) = (namespace.clone(), matcher_of(doc! { "_id": { "$in": ids } })?);
        Ok(Self { namespace, fields: Vec::new(), matcher, links: self.links.clone() })
    }

    /// Then every version of a match matches too.
    pub fn is_by_id(&self) -> bool {
        self.fields.iter().all(|field| field == "_id")
    }

    pub fn query(&self) -> Document {
        self.matcher.filter.query().clone()
    }

    pub fn members(&self) -> BTreeSet<Namespace> {
        let linked = self.links.iter().flat_map(|link| [&link.parent, &link.child]);
        linked.chain([&self.namespace]).cloned().collect()
    }
}
