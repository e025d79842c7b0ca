//! The daemon's change stream: one for the cluster, or as few as its user's privileges allow.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bson::{Bson, Document, doc};
use futures::future::join_all;
use itertools::Itertools;

use super::{
    late::{Edited, LateWrites, Note},
    zone::{IDS_PER_LOOKUP, Zone, late_expiry, late_inserts, look_up},
};
use crate::{
    model::{Moment, Namespace},
    mongo::{
        Mongo, MongoError,
        read::{Change, ClusterTime, StreamScope, Write},
    },
};

/// The server leaves out young inserts by a fixed time, so the stream is opened again this often.
const STREAM_LIFE: Duration = Duration::from_secs(120);
/// An idle shard holds a stream back for up to ten seconds.
const PROMPT: Duration = Duration::from_secs(15);
const WAIT: Duration = Duration::from_secs(1);
/// Lets changes gather, so that a busy collection costs a few look-ups a second.
const PAUSE: Duration = Duration::from_millis(50);

type Targets = BTreeMap<Namespace, (Vec<Zone>, ClusterTime)>;

/// Runs until it is dropped.
pub async fn listen(mongo: Mongo, late: Arc<LateWrites>) {
    let mut retargeted = late.retargeted.subscribe();
    loop {
        retargeted.mark_unchanged();
        let targets = late.targets();
        let streams = async {
            Listener { mongo: &mongo, late: &late }.in_widest_scope(targets).await;
            std::future::pending::<()>().await
        };
        tokio::select! {
            () = streams => {}
            _ = retargeted.changed() => {}
            () = tokio::time::sleep(STREAM_LIFE) => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
}

#[derive(Clone, Copy)]
struct Listener<'a> {
    mongo: &'a Mongo,
    late: &'a LateWrites,
}

impl Listener<'_> {
    async fn in_widest_scope(self, targets: Targets) {
        self.until_refused(&StreamScope::Cluster, &targets).await;
        let mut by_database: BTreeMap<String, Targets> = BTreeMap::new();
        for (namespace, target) in targets {
            by_database.entry(namespace.database.clone()).or_default().insert(namespace, target);
        }
        join_all(by_database.into_iter().map(|(database, targets)| async move {
            self.until_refused(&StreamScope::Database(database), &targets).await;
            join_all(targets.into_iter().map(|(namespace, target)| async move {
                self.until_refused(&StreamScope::Collection(namespace.clone()), &[(namespace, target)].into()).await;
            }))
            .await;
        }))
        .await;
    }

    async fn until_refused(self, scope: &StreamScope, targets: &Targets) {
        let Some(mut from) = targets.values().map(|(_, through)| *through).min() else { return };
        loop {
            match self.read(scope, targets, &mut from).await {
                Err(error) if error.rules_out_change_stream() => return,
                Err(error) if error.is_history_lost() => self.late.forget(|namespace| targets.contains_key(namespace)),
                Err(error) => tracing::debug!(%error, "the change stream broke, and is opened again"),
                Ok(()) => {}
            }
            tokio::time::sleep(WAIT).await;
        }
    }

    async fn read(self, scope: &StreamScope, targets: &Targets, from: &mut ClusterTime) -> Result<(), MongoError> {
        let stages = stages(targets, self.mongo.server().await?.now + STREAM_LIFE * 2);
        let mut feed = self.mongo.changes(scope, *from, stages, WAIT).await?;
        loop {
            let batch = feed.next().await?;
            let by_collection = batch.changes.iter().into_group_map_by(|change| change.namespace.clone());
            let now = if batch.changes.is_empty() { Moment::MIN } else { self.mongo.server().await?.now };
            for (namespace, (zones, _)) in targets {
                for change in batch.name_changes.iter().filter(|change| change.concerns(namespace)) {
                    // The writes under another name are not seen here, so a turn has to read this for itself.
                    let note =
                        Note { first: change.at, last: change.at, expires: None, stalls_at: None, is_delayed: true };
                    self.late.advance(namespace, zones, Some((note, Edited::new())), *from);
                }
                let changes = by_collection.get(namespace).map_or(&[][..], Vec::as_slice);
                let note = self.examine(namespace, zones, changes, now).await?;
                self.late.advance(namespace, zones, note, batch.through);
            }
            *from = batch.through;
            if batch.is_last {
                return Ok(());
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn examine(
        self,
        namespace: &Namespace,
        zones: &[Zone],
        changes: &[&Change],
        now: Moment,
    ) -> Result<Option<(Note, Edited)>, MongoError> {
        let (Some(first), Some(last)) = (changes.first(), changes.last()) else { return Ok(None) };
        let is_delayed = now.since(first.at.moment()) > PROMPT;
        let (mut expiries, mut edited, mut updated, mut has_missing) = (Vec::new(), Vec::new(), HashSet::new(), false);
        for change in changes {
            match &change.write {
                Write::Whole(times) => expiries.extend(late_expiry(zones, times, now)),
                _ => drop(updated.insert(change.id.clone())),
            }
        }
        for ids in Vec::from_iter(updated).chunks(IDS_PER_LOOKUP) {
            let (late, missing) = look_up(self.mongo, namespace, zones, ids, now).await?;
            expiries.extend(late.iter().filter_map(|document| late_expiry(zones, document, now)));
            edited.extend(late);
            has_missing |= !missing.is_empty();
        }
        let expires = expiries.into_iter().min();
        let note = Note { first: first.at, last: last.at, expires, stalls_at: None, is_delayed };
        Ok((expires.is_some() || has_missing).then_some((note, edited)))
    }
}

/// Only identifiers and times leave the server.
fn stages(targets: &Targets, until: Moment) -> Vec<Document> {
    let mut names: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut shown = doc! { "operationType": 1, "ns": 1, "to": 1, "documentKey": 1, "clusterTime": 1 };
    let mut wanted = vec![doc! { "operationType": "update" }];
    for (namespace, (zones, _)) in targets {
        names.entry(&namespace.database).or_default().push(&namespace.collection);
        for (zone, late) in zones.iter().zip(late_inserts(zones, until)) {
            // Two whole paths could collide.
            shown.insert(format!("fullDocument.{}", zone.field.split('.').next().unwrap_or_default()), Bson::Int32(1));
            wanted.extend((!wanted.contains(&late)).then_some(late));
        }
    }
    let names: Vec<Document> =
        names.into_iter().map(|(db, names)| doc! { "ns.db": db, "ns.coll": { "$in": names } }).collect();
    let writes = doc! { "operationType": { "$in": ["insert", "replace", "update"] }, "$and": [{ "$or": names }, { "$or": wanted }] };
    let ends = doc! { "operationType": { "$in": ["rename", "drop", "invalidate"] } };
    vec![doc! { "$match": { "$or": [writes, ends] } }, doc! { "$project": shown }]
}
