//! What keeps a batch from being taken out of the archive: a hold, or a date that has not expired.

use bson::{RawDocument, Uuid};

use crate::{
    archive::{
        format::{BatchName, Manifest, Result, survive},
        store::CollectionArchive,
    },
    model::{Matcher, Moment},
};

/// A legal hold, as the archive evaluates it.
pub struct HoldMatcher {
    pub name: String,
    pub matcher: Matcher,
    /// For a hold under another name than the folder's: it reaches the batches of these collections alone.
    pub only: Option<Vec<Uuid>>,
}

impl HoldMatcher {
    pub fn reaches(&self, manifest: &Manifest) -> bool {
        self.only.as_ref().is_none_or(|uuids| uuids.contains(&manifest.origin.scheme.collection_uuid))
    }

    /// One that cannot be evaluated on this batch keeps all of it.
    pub fn keeps(&self, manifest: &Manifest, document: &RawDocument) -> bool {
        self.reaches(manifest) && (!manifest.origin.can_decide(&self.matcher) || self.matcher.may_match(document))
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
        Ok(holds.iter().find(|hold| batch.documents().any(|document| hold.keeps(&batch.manifest, document))))
    }

    /// The latest date in a batch, which an array of dates puts past its bounds. It goes by the last of `revisions`
    /// that is not damaged, and is `None` if all are.
    pub async fn latest_date(&self, revisions: &[BatchName]) -> Result<Option<Moment>> {
        for name in revisions.iter().rev() {
            let Ok(batch) = survive(self.read(name).await)? else { continue };
            let field = &batch.manifest.origin.scheme.time_field;
            let dates = batch.documents().filter_map(|document| field.read(document));
            return Ok(Some(dates.map(|dates| dates.latest).max().unwrap_or(Moment::MIN)));
        }
        Ok(None)
    }
}
