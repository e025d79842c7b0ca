//! The audit: gathers facts from a few collections at a time, and hands them to the rules.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::{audit_memory::AuditMemory, audit_tally::Tallier, control_facts};
use crate::{
    audit::{self, AuditedCollection, ControlFacts, Facts, Observation, Report},
    model::{Link, Namespace},
    mongo::{
        Mongo, MongoError,
        catalog::{Collection, Kind},
        code,
        connect::{Server, Tolerate, Topology},
        read::observe::ProbeTarget,
    },
    policy::{Config, assign},
    retention::purge::overdue_copies,
};

/// Fails only if the server cannot be reached. Anything else that goes wrong becomes an `unreadable` finding.
pub async fn audit(mongo: &Mongo, config: &Config, memory: &AuditMemory) -> Result<Report, MongoError> {
    let control = mongo.control(&config.daemon.control_database);
    let brakes = match control.brakes().await {
        Err(error) if error.code().is_none() && error.is_retryable() => return Err(error),
        brakes => brakes.ok(),
    };
    let report = audit_once(mongo, config, memory).await?;
    // A TTL that the brake changed between the two reads would pass for drift.
    if brakes.is_some() && control.brakes().await.ok() != brakes {
        audit_once(mongo, config, memory).await
    } else {
        Ok(report)
    }
}

async fn audit_once(mongo: &Mongo, config: &Config, memory: &AuditMemory) -> Result<Report, MongoError> {
    let mut recorded = control_facts::load(mongo, config).await?;
    let overdue = overdue_copies(mongo, config).await;
    recorded.findings.extend(overdue.findings);
    recorded.former_names = overdue.former_names;
    Ok(audit::judge(config, &recorded, &observe_from(mongo, config, &recorded, memory).await?))
}

/// The facts about every collection, with no verdict on them.
pub async fn observe(mongo: &Mongo, config: &Config) -> Result<Observation, MongoError> {
    observe_with(mongo, config, &control_facts::load(mongo, config).await?).await
}

pub async fn observe_with(mongo: &Mongo, config: &Config, recorded: &ControlFacts) -> Result<Observation, MongoError> {
    observe_from(mongo, config, recorded, &AuditMemory::default()).await
}

async fn observe_from(
    mongo: &Mongo,
    config: &Config,
    recorded: &ControlFacts,
    memory: &AuditMemory,
) -> Result<Observation, MongoError> {
    let server = mongo.server().await?;
    let monitor = mongo.monitor(config.audit.query_timeout).await;
    let shards = match server.topology {
        Topology::Sharded => mongo.shards(config.audit.query_timeout).await,
        _ => Ok(Vec::new()),
    };
    let mut observation = Observation { server, monitor, shards, collections: Vec::new(), unlisted: Vec::new() };
    let listed = list(mongo, config, &mut observation).await?;
    // It has one place in the queue for steps, or its many collections would crowd out the deletes.
    let place = tokio::sync::Mutex::new(());
    let inspection = |collection| async {
        let waiting = place.lock().await;
        let _step = mongo.step().await;
        drop(waiting);
        let audited = bare_audit(config, recorded, observation.server.clone(), collection);
        let facts = inspect(mongo, config, memory, audited).await;
        give_up_if_gone(mongo, facts.failure.as_ref()).await.map(|()| facts)
    };
    let inspections: Vec<_> = listed.into_iter().map(inspection).collect();
    let mut collections: Vec<Facts> =
        stream::iter(inspections).buffer_unordered(config.audit.concurrency).try_collect().await?;
    collections.sort_by(|a, b| a.audited.namespace().cmp(b.audited.namespace()));
    Ok(Observation { collections, ..observation })
}

async fn list(mongo: &Mongo, config: &Config, observation: &mut Observation) -> Result<Vec<Collection>, MongoError> {
    // The server leaves out databases that the user may not read, and a policy's must not pass for empty.
    let patterns = config.policies.iter().flat_map(|policy| &policy.collections);
    let mut databases: BTreeSet<String> =
        patterns.filter_map(|pattern| pattern.literal_database()).map(str::to_owned).collect();
    match mongo.databases().await {
        Ok(visible) => databases.extend(visible),
        Err(error) => {
            give_up_if_gone(mongo, Some(&error)).await?;
            observation.unlisted.push((None, error));
        }
    }
    databases.retain(|database| !Namespace::is_reserved_database(database, &config.daemon.control_database));
    let listings: Vec<_> =
        databases.into_iter().map(|database| async { (mongo.collections(&database).await, database) }).collect();
    let mut listings = stream::iter(listings).buffer_unordered(config.audit.concurrency);
    let mut collections = Vec::new();
    while let Some((listing, database)) = listings.next().await {
        give_up_if_gone(mongo, listing.as_ref().err()).await?;
        match listing {
            Ok(listed) => collections.extend(listed),
            Err(error) => observation.unlisted.push((Some(database), error)),
        }
    }
    observation.unlisted.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(collections)
}

/// Without this, a server that went away would cost a time-out for each remaining collection.
async fn give_up_if_gone(mongo: &Mongo, failure: Option<&MongoError>) -> Result<(), MongoError> {
    match failure {
        Some(MongoError::Unreachable(_) | MongoError::Deadline(_)) => mongo.server().await.map(drop),
        _ => Ok(()),
    }
}

/// One collection as it is now. `None` if there is no such collection.
pub async fn collection(
    mongo: &Mongo,
    config: &Config,
    recorded: &ControlFacts,
    namespace: &Namespace,
) -> Result<Option<AuditedCollection>, MongoError> {
    let server = mongo.server().await?;
    let Some(collection) = mongo.describe(namespace).await? else { return Ok(None) };
    let is_view = collection.kind == Kind::View;
    let (indexes, spread) = if is_view { <_>::default() } else { mongo.layout(&server, &collection).await? };
    Ok(Some(AuditedCollection { indexes, spread, ..bare_audit(config, recorded, server, collection) }))
}

fn bare_audit(config: &Config, recorded: &ControlFacts, server: Server, collection: Collection) -> AuditedCollection {
    let assignment = assign(config, &collection.namespace);
    let recorded = recorded.collections.get(&collection.namespace).cloned().unwrap_or_default();
    AuditedCollection { server, collection, indexes: Vec::new(), spread: <_>::default(), assignment, recorded }
}

/// The facts about one collection, as far as they can be had.
async fn inspect(mongo: &Mongo, config: &Config, memory: &AuditMemory, audited: AuditedCollection) -> Facts {
    let mut facts = Facts::new(audited);
    if facts.audited.collection.kind == Kind::View {
        return facts;
    }
    facts.failure = gather(mongo, config, memory, &mut facts).await.err();
    if facts.failure.as_ref().is_some_and(|error| error.is_among(code::DROPPED_MEANWHILE)) {
        facts = Facts::new(facts.audited);
        facts.failure = gather(mongo, config, memory, &mut facts).await.err();
    }
    facts
}

async fn gather(mongo: &Mongo, config: &Config, memory: &AuditMemory, facts: &mut Facts) -> Result<(), MongoError> {
    let (audited, limits) = (&mut facts.audited, &config.audit);
    (audited.indexes, audited.spread) = mongo.layout(&audited.server, &audited.collection).await?;
    facts.are_indexes_known = true;
    // The counts do not need the sizes, and a user may have the right to one and not the other.
    facts.storage = mongo.storage(audited.namespace(), limits.query_timeout).await.ok();
    let target = ProbeTarget {
        version: audited.server.version,
        is_sharded: audited.server.topology == Topology::Sharded,
        collection: &audited.collection,
        indexes: &audited.indexes,
        storage: facts.storage,
    };
    for plan in audited.count_plans() {
        let tally = memory.tally(Tallier { mongo, config, audited, target }, &plan).await?;
        facts.tallies.push((plan, tally));
    }
    for (_, field) in audited.unindexed_links() {
        if mongo.is_unknown_field(audited.namespace(), &field, limits.query_timeout).await? {
            facts.absent_links.push(field);
        }
    }
    for (index, filter) in audited.partial_ttls() {
        facts
            .empty_filters
            .extend(mongo.empty_filter(audited.namespace(), &index, &filter, limits.query_timeout).await?);
    }
    if audited.keeps_pre_images_of_deletes() {
        facts.do_pre_images_expire = mongo.do_pre_images_expire(limits.query_timeout).await.unwrap_or(false);
    }
    if audited.collection.kind == Kind::TimeSeries {
        facts.series = Some(mongo.series(&audited.server, &audited.collection, limits).await);
    }
    if let Some(link) = Link::from_files(audited.namespace()).filter(|_| audited.collection.is_gridfs) {
        // A user may be allowed to list a bucket that no policy covers, and not to read it.
        let is_ours = audited.is_audited() || !audited.assignment.parents.is_empty();
        let counted = memory.orphans(mongo, target, &link, audited.server.now, limits).await;
        facts.orphans = counted.tolerate(|error| !is_ours && error.is_forbidden())?;
    }
    let is_gridfs_files = audited.collection.is_gridfs && audited.namespace().collection.ends_with(".files");
    if is_gridfs_files && !audited.ttls().is_empty() {
        facts.gridfs_length = mongo.gridfs_length(audited.namespace(), limits).await?;
    }
    Ok(())
}
