//! What both ways of deleting write and check beside the delete itself: receipts, rollups and collection UUIDs.

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use bson::{Document, RawDocumentBuf, Uuid, cstr, doc};
use mongodb::ClientSession;

use super::spec::{DeleteError, DeleteSpec};
use crate::{
    model::{Namespace, TimeRange},
    mongo::{
        connect::{MongoError, check_write, locked, max_time_ms, number},
        control::{Control, Fence, RECEIPTS, STEP_LIMIT, majority},
        write::Deletion,
    },
    policy::ReferrerState,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeleteCount {
    pub deleted: u64,
    /// Changed, gone or locked since they were read. Whatever is still due is exported again later.
    pub left: u64,
    /// Those that went with them, for each member of the family.
    pub children: Vec<u64>,
}

pub(super) struct Worker {
    pub control: Control,
    pub spec: Arc<DeleteSpec>,
    pub fence: Fence,
    pub receipt_id: String,
    pub began: std::time::Instant,
    /// Only the commit shows it, and only if the transaction wrote on that shard and on another.
    pub has_met_arbiter: AtomicBool,
}

pub(super) fn raw(document: &Document) -> Result<RawDocumentBuf, MongoError> {
    Ok(RawDocumentBuf::try_from(document)?)
}

impl Worker {
    pub fn in_transactions(&self) -> bool {
        self.spec.in_transactions && !self.has_met_arbiter()
    }

    pub fn has_met_arbiter(&self) -> bool {
        self.has_met_arbiter.load(Ordering::Relaxed)
    }

    pub fn note_arbiter(&self) {
        static REPORTED: Once = Once::new();
        self.has_met_arbiter.store(true, Ordering::Relaxed);
        REPORTED.call_once(|| {
            tracing::warn!(
                namespace = %self.spec.access.namespace.escaped(),
                "a shard with an arbiter refuses transactions across shards, so deletion continues without them, and is slower"
            );
        });
    }

    /// Adds to this worker's receipt for the pass. `counts` are increments.
    pub fn receipt(&self, counts: Document, range: TimeRange) -> Document {
        self.receipt_for(&self.spec.access.namespace, self.spec.collection_uuid, counts, range)
    }

    /// The same for any member of the family.
    pub fn receipt_for(&self, namespace: &Namespace, uuid: Uuid, counts: Document, range: TimeRange) -> Document {
        let (spec, id) = (&self.spec, format!("{}/{uuid}", self.receipt_id));
        let update = doc! {
            "$setOnInsert": {
                "namespace": namespace.to_string(),
                "collection_uuid": uuid.to_string(),
                "policy": &spec.policy,
                "archive": &spec.archive,
                "archive_url": &spec.archive_url,
                "cutoff": spec.cutoff,
            },
            "$inc": counts,
            "$min": { "from": range.from },
            "$max": { "to": range.to, "worked_ms": self.began.elapsed().as_millis() as i64 },
            "$currentDate": { "at": true },
        };
        doc! { "update": RECEIPTS, "updates": [{ "q": { "_id": id }, "u": update, "upsert": true }] }
    }

    pub async fn note_in_rollups(
        &self,
        session: &mut ClientSession,
        buckets: &[RawDocumentBuf],
        deletion: Deletion,
    ) -> Result<(), DeleteError> {
        let Some(rollups) = &self.spec.rollups else { return Ok(()) };
        for (database, mut command) in rollups.notes(buckets, deletion) {
            if !self.in_transactions() {
                command.insert("writeConcern", majority());
            }
            self.write(session, database, raw(&command)?).await?;
        }
        Ok(())
    }

    /// Call it after the look-up: one that was re-created answers as if its references had ended.
    pub async fn require_same_referrers(&self) -> Result<(), MongoError> {
        for ReferrerState { namespace, uuid, .. } in &self.spec.referrers {
            match self.control.mongo.source_of(namespace).await? {
                Some((_, found)) if found.to_string() == *uuid => {}
                Some(_) => return Err(MongoError::Replaced),
                None => return Err(MongoError::NoReferrer(namespace.clone())),
            }
        }
        Ok(())
    }

    pub async fn require_same_collection(&self) -> Result<(), MongoError> {
        self.control.mongo.require_uuid(&self.spec.access.namespace, self.spec.collection_uuid).await
    }

    /// The time since `started`, less `round_trip`, sizes the next unit.
    pub async fn timed_delete(
        &self,
        session: &mut ClientSession,
        database: &str,
        delete: RawDocumentBuf,
        (started, round_trip): (Instant, Duration),
    ) -> Result<u64, DeleteError> {
        let deleted = self.write(session, database, delete).await?;
        let took = started.elapsed();
        locked(&self.spec.sizer).note(deleted as usize, took.saturating_sub(round_trip).max(took / 10));
        Ok(deleted)
    }

    /// Runs a write command in `session`, and returns how many documents it matched.
    pub async fn write(
        &self,
        session: &mut ClientSession,
        database: &str,
        mut command: RawDocumentBuf,
    ) -> Result<u64, DeleteError> {
        command.append(cstr!("maxTimeMS"), max_time_ms(STEP_LIMIT));
        let reply = self.control.mongo.client.database(database).run_raw_command(command).session(session).await?;
        check_write(&reply)?;
        Ok(number(&reply, "n").unwrap_or(0).unsigned_abs())
    }
}
