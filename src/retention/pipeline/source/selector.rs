//! What a pass asks of its source.

use std::sync::Arc;

use bson::{Document, RawDocument};

use super::{families::FamilySelector, selection::Taken};
use crate::{
    archive::{Digest, Record, Scheme},
    model::{Dates, Moment, Namespace, Placeholders, TimeRange},
    mongo::{
        Mongo, MongoError,
        delete::Target,
        read::{ReplySize, Scan, TimeAccess, family::Family, groups::GroupRules},
    },
    policy::{Policy, Reference},
    retention::pipeline::eligibility::{Eligibility, Purpose, judge},
};

#[derive(Clone)]
pub struct Selector {
    pub mongo: Mongo,
    pub scheme: Scheme,
    pub policy: Arc<Policy>,
    pub access: TimeAccess,
    pub range: TimeRange,
    /// The cursor ends here, if that is before the end of `range`.
    pub scan_end: Moment,
    pub query: Document,
    pub purpose: Purpose,
    pub placeholders: Placeholders,
    /// What ends before this is passed over.
    pub pruned_before: Moment,
    pub families: Option<FamilySelector>,
    /// Only where it deletes.
    pub groups: Option<GroupRules>,
    pub reply_size: ReplySize,
}

impl Selector {
    /// Takes every match of `query` in `range`.
    pub fn new(
        mongo: &Mongo,
        policy: Arc<Policy>,
        scheme: Scheme,
        access: TimeAccess,
        range: TimeRange,
        query: Document,
    ) -> Self {
        let (purpose, placeholders, pruned_before) = (Purpose::Export, Placeholders::Real, Moment::MIN);
        let (mongo, scan_end) = (mongo.clone(), Moment::MAX);
        Self {
            mongo,
            scheme,
            policy,
            access,
            range,
            scan_end,
            query,
            purpose,
            placeholders,
            pruned_before,
            families: None,
            groups: None,
            reply_size: ReplySize::default(),
        }
    }

    /// Takes each document with its children, if the policy has any. Set the purpose first.
    pub fn heading(self, family: Option<&Arc<Family>>, held: &[(Namespace, Document)]) -> Self {
        let is_deleting = self.purpose == Purpose::Delete;
        let select =
            |family: &Arc<Family>| FamilySelector::new(family.under_holds(held).into(), 0, &self.scheme, is_deleting);
        Self { families: family.map(select), ..self }
    }

    pub async fn scan(&self) -> Result<Scan, MongoError> {
        self.mongo.scan(&self.access, self.scanned(), &self.query, &self.reply_size).await
    }

    pub fn scanned(&self) -> TimeRange {
        TimeRange { to: self.range.to.min(self.scan_end), ..self.range }
    }

    /// Call it after any read that found its collection by name. A successor's documents must not be archived under
    /// this one's UUID.
    pub async fn require_same_collection(&self) -> Result<(), MongoError> {
        self.mongo.require_uuid(&self.access.namespace, self.scheme.collection_uuid).await
    }

    pub(super) fn references(&self) -> &[Reference] {
        if self.purpose == Purpose::Delete { self.policy.references() } else { &[] }
    }

    fn is_due(&self, dates: Option<Dates>) -> bool {
        judge(dates, self.range, self.purpose) == Eligibility::Take
            && dates.is_none_or(|dates| dates.latest >= self.pruned_before && !self.placeholders.covers(dates))
    }

    /// For each stored document or bucket, whether its time has come, that of its tenant and group included.
    pub(super) async fn are_due(
        &self,
        stored: &[&RawDocument],
        dates: &[Option<Dates>],
    ) -> Result<Vec<bool>, MongoError> {
        let mut are_due: Vec<bool> = dates.iter().map(|dates| self.is_due(*dates)).collect();
        if let Some(rules) = &self.groups {
            let old: Vec<&RawDocument> =
                stored.iter().zip(&are_due).filter(|(_, is_due)| **is_due).map(|(one, _)| *one).collect();
            let kept = rules.keep(&self.mongo, &old).await?;
            are_due.iter_mut().filter(|is_due| **is_due).zip(kept).for_each(|(is_due, is_kept)| *is_due = !is_kept);
        }
        Ok(are_due)
    }

    /// The target guards all of what is stored, whatever part or form of it is archived.
    pub(super) fn with_target(&self, record: Record, stored: &RawDocument, weight: usize) -> Taken {
        if self.purpose != Purpose::Delete {
            return (record, None);
        }
        let is_verbatim = self.policy.fields().is_none() && record.bucket.is_none();
        let content = if is_verbatim { record.content } else { Digest::of(stored.as_bytes()) };
        let target = Target::new(stored, record.time, content, weight as u64);
        (record, target.map(|target| target.placed(stored, &self.scheme.shard_key)))
    }
}
