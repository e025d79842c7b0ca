//! The one judge of how long `retain_by` and `keep_last` keep a document. The selection, the delete and the reports ask it.

use std::{sync::Arc, time::Duration};

use bson::{RawDocument, RawDocumentBuf, doc};
use itertools::Itertools;

use super::{
    newest::{MOST_UNINDEXED, NewestTimes, group_index_key, has_group_index},
    tenants::{MOST_TENANTS, TenantTable},
};
use crate::{
    model::{Moment, Namespace, Period, shell},
    mongo::{
        catalog::{Collection, Index},
        connect::{Mongo, MongoError},
        read::{access::TimeAccess, source::Source},
    },
    policy::{Policy, TenantDoubt},
};

const FIELD_LIMIT: Duration = Duration::from_secs(1);
const COUNT_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupFlaw {
    #[error("{}, which `retain_by` reads, does not exist, so nothing is deleted; correct its name, or create it", .0.escaped())]
    NoTenants(Namespace),
    #[error("{} has over {MOST_TENANTS} documents, so nothing is deleted; give `retain_by` a view of those that it needs", .0.escaped())]
    TooManyTenants(Namespace),
    #[error("`keep_last` needs an index in a collection this large, so nothing is deleted; create it with: {0}")]
    Unindexed(String),
    #[error("no document has the field `{0}`, which `keep_last` groups by, so nothing is deleted; correct `per`")]
    NoGroupField(String),
    #[error(
        "a time series goes by whole buckets, so `retain_by` and `keep_last` can use only its metaField, and not `{0}`"
    )]
    OutsideMetadata(String),
}

/// What keeps a document whatever its age.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeping {
    ForGood,
    Doubt(TenantDoubt),
    AmongNewest,
    /// It has no usable value in a field of `per`.
    Ungrouped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stay {
    /// The end of its retention, that of its tenant included.
    pub until: Moment,
    pub keeping: Option<Keeping>,
    /// It had ceased to be among the newest of its group by this time.
    pub displaced_by: Moment,
}

impl Stay {
    pub fn is_over(&self, now: Moment) -> bool {
        self.keeping.is_none() && self.until < now
    }

    fn under_tenants(self, tenants: &TenantTable, document: &RawDocument, time: Moment) -> Self {
        match tenants.end(document, time) {
            Ok(Some(end)) => Self { until: self.until.max(end), ..self },
            Ok(None) => Self { keeping: Some(Keeping::ForGood), ..self },
            Err(doubt) => Self { keeping: Some(Keeping::Doubt(doubt)), ..self },
        }
    }
}

#[derive(Clone)]
pub struct GroupRules {
    pub access: TimeAccess,
    pub floor: Period,
    pub tenants: Option<Arc<TenantTable>>,
    newest: Option<Arc<NewestTimes>>,
    pub paths: Vec<String>,
    /// The time by which it judges.
    pub now: Moment,
    is_resting: bool,
}

impl std::fmt::Debug for GroupRules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GroupRules").field("now", &self.now).finish_non_exhaustive()
    }
}

impl GroupRules {
    pub fn at(&self, now: Moment) -> Self {
        Self { now, ..self.clone() }
    }

    /// For a search that only looks for work, and may go by groups that it read long ago.
    pub fn resting(self) -> Self {
        Self { is_resting: true, ..self }
    }

    /// Each document comes with its latest time.
    pub async fn stays(&self, mongo: &Mongo, documents: &[(&RawDocument, Moment)]) -> Result<Vec<Stay>, MongoError> {
        let by_time = |(document, time): &(&RawDocument, Moment)| {
            let stay = Stay { until: self.floor.end(*time), keeping: None, displaced_by: Moment::MIN };
            self.tenants.as_ref().map_or(stay, |tenants| stay.under_tenants(tenants, document, *time))
        };
        let mut stays = documents.iter().map(by_time).collect_vec();
        if let Some(newest) = &self.newest {
            let found = newest.of(mongo, &documents.iter().map(|(one, _)| *one).collect_vec(), self.is_resting).await?;
            for ((stay, found), (document, time)) in stays.iter_mut().zip(found).zip(documents) {
                match found.filter(|found| *time < found.oldest) {
                    Some(found) => stay.displaced_by = found.latest,
                    None if found.is_none() && newest.groups_of(document).is_none() => {
                        stay.keeping = stay.keeping.or(Some(Keeping::Ungrouped))
                    }
                    None => stay.keeping = stay.keeping.or(Some(Keeping::AmongNewest)),
                }
            }
        }
        Ok(stays)
    }

    /// Since when a document whose `stay` is over has been due. It takes a query, so it is for single documents.
    pub async fn due_since(
        &self,
        mongo: &Mongo,
        document: &RawDocument,
        time: Moment,
        stay: Stay,
    ) -> Result<Moment, MongoError> {
        let Some(newest) = &self.newest else { return Ok(stay.until) };
        Ok(stay.until.max(newest.displaced_at(mongo, document, time).await?.unwrap_or(stay.displaced_by)))
    }

    /// For each stored document or bucket, whether it stays.
    pub async fn keep(&self, mongo: &Mongo, stored: &[&RawDocument]) -> Result<Vec<bool>, MongoError> {
        self.keep_with(mongo, stored, false).await
    }

    /// The same right before a delete, when a tenant that has got a longer retention since counts too.
    pub async fn still_keep(&self, mongo: &Mongo, stored: &[&RawDocument]) -> Result<Vec<bool>, MongoError> {
        self.keep_with(mongo, stored, true).await
    }

    async fn keep_with(
        &self,
        mongo: &Mongo,
        stored: &[&RawDocument],
        reads_again: bool,
    ) -> Result<Vec<bool>, MongoError> {
        let metadata = stored.iter().filter_map(|bucket| self.metadata_of(bucket)).collect_vec();
        let time = |one: &RawDocument| self.access.dates(one).map_or(Moment::MAX, |dates| dates.latest);
        let documents =
            stored.iter().enumerate().map(|(at, one)| (metadata.get(at).map_or(*one, AsRef::as_ref), time(one)));
        let documents = documents.collect_vec();
        let mut stays = self.stays(mongo, &documents).await?;
        if let Some(known) = self.tenants.as_ref().filter(|_| reads_again && !documents.is_empty()) {
            let tenants = mongo.tenants_again(known, &documents).await?;
            for (stay, (document, time)) in stays.iter_mut().zip(&documents) {
                *stay = stay.under_tenants(&tenants, document, *time);
            }
        }
        Ok(stays.iter().map(|stay| !stay.is_over(self.now)).collect())
    }

    /// What all measurements of a bucket share. `None` for any other source.
    fn metadata_of(&self, bucket: &RawDocument) -> Option<RawDocumentBuf> {
        let Source::Buckets(series) = &self.access.source else { return None };
        let name = series.meta_field.as_deref().and_then(|name| <&bson::raw::CStr>::try_from(name).ok());
        Some(name.zip(bucket.get("meta").ok().flatten()).into_iter().collect())
    }
}

impl Mongo {
    /// `None` for a policy that has neither rule.
    pub async fn group_rules(
        &self,
        policy: &Policy,
        (collection, indexes): (&Collection, &[Index]),
        access: TimeAccess,
        now: Moment,
    ) -> Result<Result<Option<GroupRules>, GroupFlaw>, MongoError> {
        let Some(floor) = policy.retain().filter(|_| policy.has_group_rules()).cloned() else { return Ok(Ok(None)) };
        let per = policy.keep_last.iter().flat_map(|rule| &rule.per);
        let paths = per.chain(policy.retain_by.as_ref().map(|rule| &rule.field)).cloned().collect_vec();
        let is_outside = |path: &&String| path.split('.').next() != collection.meta_field();
        if let Some(path) = paths.iter().find(is_outside).filter(|_| !access.source.is_as_written()) {
            return Ok(Err(GroupFlaw::OutsideMetadata(path.clone())));
        }
        let mut rules = GroupRules { access, floor, tenants: None, newest: None, paths, now, is_resting: false };
        if let Some(rule) = &policy.retain_by {
            let Some(table) = self.tenants(rule, doc! {}).await? else {
                return Ok(Err(GroupFlaw::TooManyTenants(rule.collection.clone())));
            };
            if table.is_empty() && self.describe(&rule.collection).await?.is_none() {
                return Ok(Err(GroupFlaw::NoTenants(rule.collection.clone())));
            }
            rules.tenants = Some(table.into());
        }
        if let Some(rule) = &policy.keep_last {
            let (namespace, path) = (&collection.namespace, &rules.access.field.path);
            for field in &rule.per {
                let query = doc! { field: { "$exists": true } };
                if self.count_within(namespace, &query, 1, FIELD_LIMIT).await? == Some(0)
                    && !self.is_empty(namespace).await?
                {
                    return Ok(Err(GroupFlaw::NoGroupField(field.clone())));
                }
            }
            let is_indexed = has_group_index(rule, path, collection, indexes);
            if !is_indexed && self.storage(namespace, COUNT_LIMIT).await?.documents > Some(MOST_UNINDEXED) {
                return Ok(Err(GroupFlaw::Unindexed(shell::create_compound_index(
                    namespace,
                    group_index_key(rule, path).keys(),
                ))));
            }
            let newest = NewestTimes::new(rule, rules.access.clone(), policy.query(), policy.placeholders, is_indexed);
            rules.newest = Some(newest.into());
        }
        Ok(Ok(Some(rules)))
    }
}
