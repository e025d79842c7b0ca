//! Gives a restore's target the archived options and indexes, and refuses one that would remove the data again.

use std::{sync::Arc, time::Duration};

use bson::{Document, doc};
use itertools::Itertools;

use super::{Restore, Restored, request::RestoreError};
use crate::{
    archive::{ArchiveError, BatchName, CollectionArchive, KeyCache, Origin},
    model::{Moment, Period, format_duration},
    mongo::{
        MongoError,
        catalog::{Index, Kind},
        code,
        read::Series,
        write::Inserter,
    },
    policy::{Expiry, assign},
};

/// Restored documents must outlive at least this.
const LEAST_LIFE: Duration = Duration::from_secs(24 * 3600);
/// Options that decide what the documents mean.
const ESSENTIAL: [&str; 2] = ["timeseries", "collation"];
/// Any other removes documents, as TTL and capping do, or may name the source, as `encryptedFields` does.
const CARRIED: [&str; 7] = [
    "clusteredIndex",
    "validator",
    "validationLevel",
    "validationAction",
    "storageEngine",
    "indexOptionDefaults",
    "changeStreamPreAndPostImages",
];
/// The other settings follow from these, or mean nothing to another version.
const OF_SERIES: [&str; 3] = ["timeField", "metaField", "granularity"];
const UNCOLLATED: &str = "the target has no default collation, since the archived collection's was not always the same";
const UNENCRYPTED: &str = "the target is an ordinary collection, without `encryptedFields`: a client with the keys can read the encrypted \
    values, but not query by them";
const COLLIDING: &str = "`_id`s that differ only in ways that the collation ignores collide; to get them all into one collection, \
    create it without a collation and restore into that";
const ONE_SHARD: &str =
    "only one shard's TTLs were checked; to check all, use the role from `retentiond roles --for restore`";

/// One archive, with its selected batches.
pub struct RestoreSource {
    pub archive: CollectionArchive,
    pub batches: Vec<BatchName>,
    pub cache: KeyCache,
}

/// A collection that is ready for documents.
pub struct RestoreTarget {
    pub destination: Inserter,
    origin: Origin,
    was_empty: bool,
    /// The application's own collection has the indexes that it is meant to.
    takes_indexes: bool,
}

/// `None` if there is nothing to restore. A time series stays locked against other restores while the result lives.
pub async fn prepare(
    restore: &Restore<'_>,
    sources: &[RestoreSource],
    notes: &mut Vec<String>,
) -> Result<Option<RestoreTarget>, RestoreError> {
    let (mongo, into, mut origins) = (restore.mongo, &restore.into, Vec::new());
    for source in sources {
        origins.extend(newest_origin(source).await?);
    }
    let Some(origin) = origins.into_iter().max_by_key(|origin| origin.exported_at) else { return Ok(None) };
    let batches = sources.iter().flat_map(|source| &source.batches);
    let oldest = batches.map(|name| name.range.from).min().unwrap_or(Moment::MIN).max(restore.selection.range.from);
    if let Some(reason) = reason_to_refuse(restore, &origin, oldest, notes).await? {
        return Err(RestoreError::Refused { into: into.clone(), reason });
    }
    let fields = origin.fields.as_ref();
    notes.extend(fields.map(|fields| format!("the copies hold only the policy's `fields`: {fields:?}")));
    let lock = match origin.options.contains_key("timeseries") && !restore.is_dry_run {
        true => Some(Arc::new(mongo.control(&restore.config.daemon.control_database).lock_restore(into).await?)),
        false => None,
    };
    let is_new = mongo.describe(into).await?.is_none();
    if !restore.is_dry_run && is_new {
        let mut options = origin.options.clone();
        if has_changed_collation(sources, &origin).await? {
            options.remove("collation");
            notes.push(UNCOLLATED.into());
        }
        restore.create_collection(&options, notes).await?;
    }
    let target = mongo.describe(into).await?;
    let bypass_validation = target.as_ref().is_some_and(|target| target.options.contains_key("validator"));
    let series = target.as_ref().and_then(Series::of);
    let destination = Inserter { namespace: into.clone(), bypass_validation, series, lock };
    let takes_indexes = is_new || restore.in_place.is_none();
    Ok(Some(RestoreTarget { destination, origin, was_empty: mongo.is_empty(into).await?, takes_indexes }))
}

impl RestoreTarget {
    /// Indexes come after the documents, so that none can keep a document out.
    pub async fn finish(self, restore: &Restore<'_>, report: &mut Restored) -> Result<(), RestoreError> {
        let (mongo, into) = (restore.mongo, &restore.into);
        if restore.is_dry_run {
            return Ok(());
        }
        if let Some(lock) = &self.destination.lock {
            lock.release().await?;
        }
        let existing = mongo.indexes(into).await?;
        let is_missing = |index: &Index| existing.iter().all(|other| other.name() != index.name());
        let archived = self.origin.indexes.iter().map(|specification| Index(specification.0.clone()));
        let missing =
            archived.filter(|index| !index.is_clustered() && index.name() != "_id_" && is_missing(index)).collect_vec();
        let ours = report.restored + report.already_present;
        // One that holds nothing else is what an interrupted restore left. Any other keeps the indexes that it has.
        if self.takes_indexes
            && !missing.is_empty()
            && (self.was_empty || mongo.count_matches(into, Document::new(), ours + 1).await? <= ours)
        {
            restore.create_indexes(&self.origin, missing, report).await?;
        }
        if report.collisions.count > 0 && self.origin.options.contains_key("collation") {
            report.notes.push(COLLIDING.into());
        }
        Ok(())
    }
}

/// Whether the collection was once made without its collation, under which `_id`s of that time may be equal.
async fn has_changed_collation(sources: &[RestoreSource], newest: &Origin) -> Result<bool, ArchiveError> {
    let Some(collation) = newest.options.get("collation") else { return Ok(false) };
    for RestoreSource { archive, batches, .. } in sources {
        for name in batches {
            let manifest = archive.sound_manifest(name).await?;
            if manifest.is_some_and(|one| one.origin.options.get("collation") != Some(collation)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

async fn newest_origin(source: &RestoreSource) -> Result<Option<Origin>, ArchiveError> {
    let mut outcome = Ok(None);
    for name in source.batches.iter().sorted_by_key(|name| name.id).rev() {
        outcome = source.archive.manifest(name).await.map(|manifest| Some(manifest.origin));
        if !matches!(outcome, Err(ArchiveError::Damaged(_))) {
            break;
        }
    }
    outcome
}

async fn reason_to_refuse(
    restore: &Restore<'_>,
    origin: &Origin,
    oldest: Moment,
    notes: &mut Vec<String>,
) -> Result<Option<String>, MongoError> {
    let (mongo, into) = (restore.mongo, &restore.into);
    if into.is_reserved(&restore.config.daemon.control_database) {
        return Ok(Some("it belongs to MongoDB or to retentiond".into()));
    }
    let server = mongo.server().await?;
    // The archive's bounds speak only of its own time field; on any other, assume the worst.
    let is_at_risk = |field: Option<&str>, after: &Period| {
        field.is_some_and(|field| field != origin.scheme.time_field.path || origin.scheme.dated_by_parent)
            || after.end(oldest) < server.now + LEAST_LIFE
    };
    // In place, each document is judged by itself.
    let is_judged = restore.in_place.is_some() && !origin.scheme.dated_by_parent;
    let would_remove = |field: Option<&str>, after: &Period| !is_judged && is_at_risk(field, after);
    for policy in assign(restore.config, into).policies {
        let removes = policy.deletes() || matches!(policy.expiry(), Expiry::Ttl | Expiry::External);
        if removes && policy.retain().is_some_and(|retain| would_remove(policy.time_field.as_deref(), retain)) {
            let other_way = if origin.namespace == *into { ", which --in-place allows for" } else { "" };
            return Ok(Some(format!("the policy `{}` would remove the documents again{other_way}", policy.name)));
        }
        if !policy.rollups.is_empty() && origin.namespace == *into {
            return Ok(Some(format!("the rollup of the policy `{}` would count the measurements again", policy.name)));
        }
    }
    let Some(target) = mongo.describe(into).await? else { return Ok(None) };
    let scheme = &origin.scheme;
    let archived =
        origin.options.contains_key("timeseries").then(|| (scheme.time_field.path.clone(), scheme.meta_field.clone()));
    let unfit = match target.kind {
        Kind::View => Some("it is a view"),
        Kind::Capped => Some("it is capped, and would push documents out"),
        _ if target.options.contains_key("encryptedFields") => {
            Some("it uses Queryable Encryption, whose indexes only a client with the keys can write")
        }
        _ => (Series::of(&target).map(|series| (series.time_field, series.meta_field)) != archived)
            .then_some("a time series goes into one with the same time and metadata fields, and nothing else does"),
    };
    if let Some(reason) = unfit {
        return Ok(Some(reason.into()));
    }
    let (indexes, spread) = mongo.layout(&server, &target).await?;
    notes.extend(spread.refusal.as_ref().map(|_| ONE_SHARD.into()));
    let ttls = spread.shortest(target.working_ttls(&indexes, server.version));
    let removing = ttls.iter().find(|ttl| !ttl.is_parked() && would_remove(Some(&ttl.field), &ttl.after.into()));
    Ok(removing.map(|ttl| {
        format!("its TTL of {} on `{}` would remove the documents again", format_duration(ttl.after), ttl.field)
    }))
}

fn only(options: &Document, names: &[&str]) -> Document {
    options.clone().into_iter().filter(|(name, _)| names.contains(&name.as_str())).collect()
}

/// Whether the server objects to the request itself, so that asking again cannot help.
fn is_refusal(error: &MongoError) -> bool {
    error.code().is_some() && !error.is_retryable()
}

impl Restore<'_> {
    /// The application would take a part of a document for the whole.
    pub(super) fn refuse_partial(&self, origin: &Origin) -> Result<(), RestoreError> {
        if self.in_place.is_none() || origin.fields.is_none() {
            return Ok(());
        }
        let reason = "the copies hold only the policy's `fields`".to_owned();
        Err(RestoreError::Refused { into: self.into.clone(), reason })
    }

    async fn create_collection(&self, archived: &Document, notes: &mut Vec<String>) -> Result<(), MongoError> {
        let mut essential = only(archived, &ESSENTIAL);
        if let Ok(series) = essential.get_document_mut("timeseries") {
            *series = only(series, &OF_SERIES);
        }
        let mut all = only(archived, &CARRIED);
        let carried: Vec<String> = all.keys().cloned().collect();
        all.extend(essential.clone());
        match self.mongo.create_collection(&self.into, all).await {
            Err(error) if is_refusal(&error) && !carried.is_empty() => {
                self.mongo.create_collection(&self.into, essential).await?;
                notes.push(format!("the target was created without {}: {error}", carried.join(", ")));
            }
            created => created?,
        }
        if archived.contains_key("encryptedFields") {
            notes.push(UNENCRYPTED.into());
        }
        Ok(())
    }

    async fn create_indexes(&self, origin: &Origin, all: Vec<Index>, report: &mut Restored) -> Result<(), MongoError> {
        let (mongo, into, notes) = (self.mongo, &self.into, &mut report.notes);
        let is_collated = mongo.describe(into).await?.is_some_and(|target| target.is_collated());
        for mut index in all {
            let name = index.name().to_owned();
            for option in ["expireAfterSeconds", "ns", "v", "background", "prepareUnique"] {
                index.0.remove(option);
            }
            // `listIndexes` leaves out the simple collation, and an index that names none gets the collection's.
            if is_collated && !index.0.contains_key("collation") {
                index.0.insert("collation", doc! { "locale": "simple" });
            }
            // Copies that lack the key would all have the same one.
            if index.flag("unique") && !index.key().keys().all(|path| origin.limits().holds_whole(path)) {
                index.0.remove("unique");
                notes.push(format!("the index {name} is not unique, since its key was not archived"));
            }
            let mut created = mongo.create_index(into, &index).await;
            if created.as_ref().is_err_and(|error| error.code() == Some(code::DUPLICATE_KEY)) {
                index.0.remove("unique");
                notes.push(format!("the index {name} is not unique, since archived documents share a key in it"));
                created = mongo.create_index(into, &index).await;
            }
            match created {
                Err(error) if is_refusal(&error) => notes.push(format!("the index {name} was not recreated: {error}")),
                created => created?,
            }
        }
        Ok(())
    }
}
