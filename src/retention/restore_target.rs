//! Gets a restore's target ready, and refuses one that would remove the data again.

use std::time::Duration;

use bson::Document;

use super::restore::Restore;
use crate::{
    archive::{ArchiveError, BatchName, Origin, Shelf},
    mongo::{
        MongoError,
        catalog::{Index, Kind},
        insert::Destination,
        series::Series,
    },
    policy::{Expiry, Moment, Namespace, assign, format_duration},
};

/// Restored documents must outlive at least this.
const LEAST_LIFE: Duration = Duration::from_secs(24 * 3600);
/// Options that remove documents.
const EXPIRING_OPTIONS: [&str; 4] = ["expireAfterSeconds", "capped", "size", "max"];

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Mongo(#[from] MongoError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error("refusing to restore into {into}: {reason}; restore into another collection")]
    Refused { into: Namespace, reason: String },
}

/// `None` if there is nothing to restore.
pub(super) async fn prepare(
    restore: &Restore<'_>,
    shelf: &Shelf,
    batches: &[BatchName],
    notes: &mut Vec<String>,
) -> Result<Option<Destination>, RestoreError> {
    let (mongo, into) = (restore.mongo, &restore.into);
    let Some(origin) = newest_origin(shelf, batches).await? else { return Ok(None) };
    let oldest =
        batches.iter().map(|name| name.range.from).min().unwrap_or(Moment::MIN).max(restore.selection.range.from);
    if let Some(reason) = objection(restore, &origin, oldest, notes).await? {
        return Err(RestoreError::Refused { into: into.clone(), reason });
    }
    notes
        .extend(origin.fields.as_ref().map(|fields| format!("the copies hold only the policy's `fields`: {fields:?}")));
    if !restore.is_dry_run && mongo.describe(into).await?.is_none() {
        mongo.create_collection(into, lasting_options(&origin.options)).await?;
    }
    // Indexes come before documents, so that an empty target is one whose set-up may not have finished.
    if !restore.is_dry_run && mongo.is_empty(into).await? {
        let existing = mongo.indexes(into).await?;
        let indexes = origin.indexes.iter().map(|specification| Index(specification.0.clone()));
        for index in
            indexes.filter(|index| !index.is_clustered() && existing.iter().all(|other| other.name() != index.name()))
        {
            let mut specification = without_ttl(&index);
            // Copies that lack the key would all have the same one.
            if index.flag("unique") && !index.key().keys().all(|path| origin.limits().holds_whole(path)) {
                specification.remove("unique");
                notes.push(format!("the index {} is not unique, since its key was not archived", index.name()));
            }
            match mongo.create_restored_index(into, specification).await {
                Err(error) if error.code().is_some() && !error.is_passing() => {
                    notes.push(format!("the index {} was not recreated: {error}", index.name()))
                }
                created => created?,
            }
        }
    }
    let target = mongo.describe(into).await?;
    let bypass_validation = target.as_ref().is_some_and(|target| target.options.contains_key("validator"));
    Ok(Some(Destination { namespace: into.clone(), bypass_validation, series: target.as_ref().and_then(Series::of) }))
}

fn lasting_options(options: &Document) -> Document {
    let mut options: Document =
        options.clone().into_iter().filter(|(name, _)| !EXPIRING_OPTIONS.contains(&name.as_str())).collect();
    // The other settings follow from these, or mean nothing to another version.
    if let Ok(series) = options.get_document_mut("timeseries") {
        *series = series
            .clone()
            .into_iter()
            .filter(|(name, _)| ["timeField", "metaField", "granularity"].contains(&name.as_str()))
            .collect();
    }
    options
}

fn without_ttl(index: &Index) -> Document {
    index
        .0
        .clone()
        .into_iter()
        .filter(|(name, _)| !["expireAfterSeconds", "ns", "v", "background"].contains(&name.as_str()))
        .collect()
}

async fn newest_origin(shelf: &Shelf, batches: &[BatchName]) -> Result<Option<Origin>, ArchiveError> {
    let mut names = batches.to_vec();
    names.sort_by_key(|name| name.id);
    let mut outcome = Ok(None);
    for name in names.iter().rev() {
        outcome = shelf.manifest(name).await.map(|manifest| Some(manifest.origin));
        if !matches!(outcome, Err(ArchiveError::Damaged(_))) {
            break;
        }
    }
    outcome
}

async fn objection(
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
    let would_remove = |field: Option<&str>, after: Duration| {
        field.is_some_and(|field| field != origin.scheme.time_field.path) || oldest + after < server.now + LEAST_LIFE
    };
    for policy in assign(restore.config, into).policies {
        let removes = policy.delete || matches!(policy.expiry, Expiry::Ttl | Expiry::External);
        if removes && policy.retain.is_some_and(|retain| would_remove(policy.time_field.as_deref(), retain)) {
            return Ok(Some(format!("the policy `{}` would remove the documents again", policy.name)));
        }
    }
    let Some(target) = mongo.describe(into).await? else { return Ok(None) };
    match target.kind {
        Kind::View => return Ok(Some("it is a view".into())),
        Kind::Capped => return Ok(Some("it is capped, and would push documents out".into())),
        _ => {}
    }
    let archived = origin
        .options
        .contains_key("timeseries")
        .then(|| (origin.scheme.time_field.path.clone(), origin.scheme.meta_field.clone()));
    if Series::of(&target).map(|series| (series.time_field, series.meta_field)) != archived {
        return Ok(Some(
            "a time series goes into one with the same time and metadata fields, and nothing else does".into(),
        ));
    }
    let (indexes, spread) = mongo.layout(&server, &target).await?;
    notes.extend(spread.refusal.as_ref().map(|_| {
        "only one shard's TTLs were checked; to check all, use the role from `retentiond roles --for restore`".into()
    }));
    let ttls = spread.shortest(target.working_ttls(&indexes, server.version));
    let removing = ttls.iter().find(|ttl| !ttl.is_parked() && would_remove(Some(&ttl.field), ttl.after));
    Ok(removing.map(|ttl| {
        format!("its TTL of {} on `{}` would remove the documents again", format_duration(ttl.after), ttl.field)
    }))
}
