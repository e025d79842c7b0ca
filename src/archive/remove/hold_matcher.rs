//! What keeps a batch from being taken out of the archive: a hold, or a date that has not expired.

use std::collections::HashSet;

use bson::{RawDocument, Uuid};

use crate::{
    archive::{
        format::{BatchName, Entry, Identity, Manifest, Result, survive},
        store::CollectionArchive,
    },
    model::{Matcher, Moment},
};

/// A legal hold, as the archive evaluates it.
#[derive(Clone)]
pub struct HoldMatcher {
    pub name: String,
    pub matcher: Matcher,
    /// Copies that it keeps besides, since it matches a member of their family.
    relatives: HashSet<Identity>,
    /// For a hold under another name than the folder's: it reaches the batches of these collections alone.
    pub only: Option<Vec<Uuid>>,
}

impl HoldMatcher {
    pub fn new(name: &str, matcher: Matcher, only: Option<Vec<Uuid>>) -> Self {
        Self { name: name.to_owned(), matcher, relatives: HashSet::new(), only }
    }

    pub fn of_relatives(name: &str, relatives: HashSet<Identity>) -> Self {
        Self { relatives, ..Self::new(name, Matcher::nothing(), None) }
    }

    /// Text that differs between holds that match differently.
    pub fn describe(&self) -> String {
        format!("{:?}", (&self.name, self.matcher.filter.canonical(), &self.only))
    }

    pub fn reaches(&self, manifest: &Manifest) -> bool {
        self.only.as_ref().is_none_or(|uuids| uuids.contains(&manifest.origin.scheme.collection_uuid))
    }

    /// One that cannot be evaluated on this batch keeps all of it.
    pub fn may_match(&self, manifest: &Manifest, document: &RawDocument) -> bool {
        self.reaches(manifest) && (!manifest.origin.can_decide(&self.matcher) || self.matcher.may_match(document))
    }

    pub fn keeps(&self, manifest: &Manifest, copy: &Entry<'_>) -> bool {
        self.may_match(manifest, copy.document)
            || !self.relatives.is_empty() && self.relatives.contains(&copy.identity())
    }
}

impl CollectionArchive {
    /// The first of `holds` that keeps some document of the batch. A batch that cannot be read is kept by any that
    /// may reach it.
    pub async fn held_by<'a>(
        &self,
        name: &BatchName,
        manifest: Option<&Manifest>,
        holds: &'a [HoldMatcher],
    ) -> Result<Option<&'a HoldMatcher>> {
        let Some(first) = holds.iter().find(|hold| manifest.is_none_or(|manifest| hold.reaches(manifest))) else {
            return Ok(None);
        };
        let Ok(batch) = survive(self.read(name).await)? else { return Ok(Some(first)) };
        Ok(holds.iter().find(|hold| batch.entries().any(|copy| hold.keeps(&batch.manifest, &copy))))
    }

    /// The latest date in a batch, which an array of dates puts past its bounds. It goes by the last of `revisions`
    /// that is not damaged, and is `None` if all are.
    pub async fn latest_date(&self, revisions: &[BatchName]) -> Result<Option<Moment>> {
        for name in revisions.iter().rev() {
            let Ok(batch) = survive(self.read(name).await)? else { continue };
            let scheme = &batch.manifest.origin.scheme;
            let own = batch.documents().filter(|_| !scheme.dated_by_parent);
            let dates = own.filter_map(|document| scheme.time_field.read(document));
            return Ok(Some(dates.map(|dates| dates.latest).max().unwrap_or(Moment::MIN)));
        }
        Ok(None)
    }
}
