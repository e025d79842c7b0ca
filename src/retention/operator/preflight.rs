//! Whether a TTL may be created or shortened. It only reads.

use std::{collections::BTreeMap, sync::Arc};

use futures::TryStreamExt;

use crate::{
    archive::{Check, Comparer, Partition, Record, Store},
    audit::Step,
    model::{Filter, TimeField, TimeRange, all_of},
    mongo::{
        Mongo,
        catalog::Ttl,
        read::{Source, TimeAccess},
    },
    policy::{Config, Expiry, Policy, assign},
    retention::{
        base::{CollectionInfo, Refusal, WorkError},
        holds::{self, HoldCopies},
        pipeline::Selector,
        ttl::held_back,
    },
};

/// Not being able to tell is an objection too.
pub async fn objection(mongo: &Mongo, config: &Config, step: &Step) -> Option<String> {
    let unknown = |error| Some(format!("cannot tell whether TTL would reach unarchived or held data: {error}"));
    find_objection(mongo, config, step).await.unwrap_or_else(unknown)
}

/// The reason, with its fix, if the TTL could reach held, unarchived or another policy's data, or undo the brake.
async fn find_objection(mongo: &Mongo, config: &Config, step: &Step) -> Result<Option<String>, WorkError> {
    let (namespace, Some(ttl)) = (&step.namespace, step.action.removes_more()) else { return Ok(None) };
    let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok(None) };
    let control = mongo.control(&config.daemon.control_database);
    let copies = HoldCopies::wherever_readable(config).await;
    let holds = holds::as_followed(mongo, &control, config).await?;
    let lost = copies.lost_names(&control, &holds).await?;
    if !lost.is_empty() {
        return Ok(Some(Refusal::LostHolds(lost).to_string()));
    }
    // An array or a collation can make a document match two filters that exclude each other on paper.
    let reaches =
        async |query| mongo.count_matches(namespace, all_of([ttl.filter.clone(), query]), 1).await.map(|n| n > 0);
    for hold in holds.iter().filter(|hold| hold.applies_to(namespace, Some(info.uuid))) {
        let held = hold.filter()?;
        if !Filter::are_disjoint(&ttl.filter, held.query()) || reaches(held.query().clone()).await? {
            let name = &hold.name;
            return Ok(Some(format!("TTL would reach documents under the hold {name:?}; release the hold first")));
        }
    }
    let assignment = assign(config, namespace);
    for policy in assignment.policies.iter().filter(|one| matches!(one.expiry(), Expiry::Managed | Expiry::Never)) {
        if reaches(policy.query()).await? {
            return Ok(Some(format!(
                "TTL would reach documents of the policy `{}`, which match both filters through an array or a collation; change them or the filters",
                policy.name
            )));
        }
    }
    if !held_back(control.brake(namespace).await?.as_ref(), &assignment, info.uuid, info.ttls()).is_empty() {
        return Ok(Some("the brake is engaged, and only the daemon restores the TTL; see `retentiond status`".into()));
    }
    for policy in assignment.policies.iter().filter(|policy| !Filter::are_disjoint(&ttl.filter, &policy.query())) {
        if has_unarchived(mongo, &info, policy, ttl).await? {
            return Ok(Some(format!(
                "TTL would reach documents that the policy `{}` has not archived yet; let `retentiond run --once` export them first",
                policy.name
            )));
        }
    }
    Ok(None)
}

/// Compares everything that would expire before the daemon could react with its newest copy in the store.
async fn has_unarchived(mongo: &Mongo, info: &CollectionInfo, policy: &Policy, ttl: &Ttl) -> Result<bool, WorkError> {
    let Some(archive) = policy.store() else { return Ok(false) };
    let (field, query) = (TimeField::date(&ttl.field), all_of([policy.query(), ttl.filter.clone()]));
    let access = match info.access(&field, &query) {
        // The TTL index may be the first on this field.
        Err(Refusal::NoTimeIndex { .. }) => {
            let (namespace, topology) = (info.namespace().clone(), info.server.topology);
            TimeAccess { namespace, field, index: None, topology, source: Source::Documents }
        }
        access => access?,
    };
    let expiring = info.server.now - ttl.after - info.collection.bucket_span().unwrap_or_default();
    let range = TimeRange::before(expiring + policy.leads(ttl.after).danger());
    let scheme = info.scheme(policy)?;
    let folder = Store::open(archive).await?.archive(info.namespace());
    let comparer = Comparer::new(folder, &<_>::default(), &scheme, Check::ReadBack);
    let selector = Selector::new(mongo, Arc::new(policy.clone()), scheme, access, range, query);
    let mut scan = selector.scan().await?;
    while let Some(reply) = scan.next().await? {
        let (bytes, documents) = (reply.bytes(), reply.documents()?);
        let mut groups = selector.select(&bytes, &documents);
        while let Some(group) = groups.try_next().await? {
            let mut by_partition: BTreeMap<Partition, Vec<Record>> = BTreeMap::new();
            for (record, _) in group.into_iter().filter_map(|selected| selected.taken) {
                by_partition.entry(Partition::of(record.time)).or_default().push(record);
            }
            for records in by_partition.into_values() {
                if !comparer.unarchived(records).await?.is_empty() {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}
