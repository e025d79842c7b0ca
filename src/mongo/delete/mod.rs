//! The only code that deletes users' documents.
//!
//! Each unit is read again and compared, byte for byte by SHA-256, with what was verified. Only the unchanged
//! documents are deleted: in the same snapshot where there are transactions, and otherwise by a predicate that
//! holds their whole content. Nothing that is not past the order's cutoff goes, whoever submitted it.

mod guard;
mod plain;
mod transaction;
mod types;
mod unit;

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bson::{Document, RawDocumentBuf, Uuid, doc};
use mongodb::ClientSession;

pub use self::unit::{Target, Unit};
use super::{
    connect::{MongoError, code, within},
    control::{Control, Fence, Lease, RECEIPTS, majority},
    read::{ReferenceFlaw, ReferenceRecheck, TimeAccess},
    write::{Deletion, Rollups},
};
use crate::{
    model::{Moment, Namespace, TimeRange},
    policy::{ApprovedReferrer, Reference},
};

/// Below the minute after which the server ends a transaction.
pub(super) const STEP_LIMIT: Duration = Duration::from_secs(50);
/// Errors that blame the size or content of a unit: literal refused, too large, no room in memory or the cache.
const SPLIT_ON: [i32; 7] = [code::WRITE_CONFLICT, 9, 146, 257, 365, 388, 10334];
/// Each measurement can have a part in a rollup, which its delete has to update.
const MOST_ROLLED_UP: u64 = 20_000;

/// What all the deletes of one pass share.
pub struct DeleteSpec {
    pub access: TimeAccess,
    pub collection_uuid: Uuid,
    pub shard_key: Vec<String>,
    /// The policy's filter less whatever is held. The server checks it again at each delete.
    pub query: Document,
    pub references: Vec<Reference>,
    /// The referring collections that the permit was decided on.
    pub referrers: Vec<ApprovedReferrer>,
    pub recheck: ReferenceRecheck,
    pub in_transactions: bool,
    pub is_collated: bool,
    pub has_id_index: bool,
    /// The time index, where a unit's time range is likely to hold nothing but that unit. Walking it is cheaper than
    /// looking up each `_id`.
    pub range_index: Option<String>,
    pub policy: String,
    pub archive: Option<String>,
    pub cutoff: Moment,
    /// They are told of each bucket that goes.
    pub rollups: Option<Rollups>,
}

/// The most documents or buckets for one delete.
pub fn largest_unit(in_transactions: bool) -> u64 {
    if in_transactions { transaction::LARGEST_UNIT } else { plain::LARGEST_UNIT }
}

#[derive(Debug, thiserror::Error)]
pub enum DeleteError {
    #[error(transparent)]
    Mongo(#[from] MongoError),
    #[error("a hold, a pause or another daemon stopped this round of deletion")]
    Fenced,
    #[error("the server would have deleted other documents than those verified, so the transaction was aborted")]
    Miscount,
    #[error(transparent)]
    Reference(ReferenceFlaw),
}

impl From<mongodb::error::Error> for DeleteError {
    fn from(error: mongodb::error::Error) -> Self {
        Self::Mongo(error.into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeleteCount {
    pub deleted: u64,
    /// Changed, gone or locked since they were read. Whatever is still due is exported again later.
    pub left: u64,
}

/// One worker's session and fence.
pub struct Deleter {
    worker: Arc<Worker>,
    /// Lost if a step outlives its deadline.
    session: Option<ClientSession>,
}

struct Worker {
    control: Control,
    order: Arc<DeleteSpec>,
    fence: Fence,
    receipt_id: String,
    /// Only the commit shows it, and only if the transaction wrote on that shard and on another.
    has_met_arbiter: AtomicBool,
}

impl Deleter {
    /// Raises this worker's fence. What must be kept has to be read after this, and before the first delete.
    pub async fn fenced(control: &Control, lease: &Lease, number: usize) -> Result<FencedSession, DeleteError> {
        let client = control.mongo.client.clone();
        let session = within(STEP_LIMIT, async move { client.start_session().await }).await?;
        let fence = control.raise_fence(lease, number, Some(session.id())).await?.ok_or(DeleteError::Fenced)?;
        Ok(FencedSession { control: control.clone(), fence, session })
    }

    pub fn namespace(&self) -> &Namespace {
        &self.worker.order.access.namespace
    }

    /// Deletes what it can of `unit`, calling `record` after each commit. A document that keeps conflicting is
    /// isolated by halving, so that it does not stall its neighbours.
    pub async fn delete(&mut self, unit: Unit, mut record: impl FnMut(DeleteCount)) -> Result<(), DeleteError> {
        // Outside the attempt, which has little time between its look-up and its delete.
        let due = unit.targets.iter().filter_map(|target| target.id.clone().try_into().ok());
        if let Some(flaw) = self.worker.order.recheck.flaw(&self.worker.control.mongo, self.namespace(), due).await? {
            return Err(DeleteError::Reference(flaw));
        }
        let mut waiting: Vec<(Arc<Unit>, bool)> = vec![(Arc::new(unit), false)];
        while let Some((unit, is_retry)) = waiting.pop() {
            let is_too_large = self.worker.has_met_arbiter() && unit.targets.len() as u64 > plain::LARGEST_UNIT
                || self.worker.order.rollups.is_some() && unit.documents() > MOST_ROLLED_UP;
            if is_too_large && let Some(halves) = unit.halves() {
                waiting.extend(halves.map(|half| (Arc::new(half), is_retry)));
                continue;
            }
            let total = unit.documents();
            match self.attempt(unit.clone()).await {
                Ok(deleted) => record(DeleteCount { deleted, left: total.saturating_sub(deleted) }),
                Err(DeleteError::Mongo(error))
                    if error.code() == Some(code::CANNOT_PREPARE) && self.worker.in_transactions() =>
                {
                    self.worker.note_arbiter();
                    waiting.push((unit, is_retry));
                }
                Err(DeleteError::Mongo(error)) if error.is_transient() && !is_retry => waiting.push((unit, true)),
                Err(DeleteError::Mongo(error)) if error.code().is_some_and(|code| SPLIT_ON.contains(&code)) => {
                    match unit.halves() {
                        Some(halves) => waiting.extend(halves.map(|half| (Arc::new(half), true))),
                        None => {
                            tracing::info!(namespace = %self.worker.order.access.namespace, %error, "one document cannot be deleted now, and is kept");
                            record(DeleteCount { deleted: 0, left: total });
                        }
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn attempt(&mut self, unit: Arc<Unit>) -> Result<u64, DeleteError> {
        let mut session = self.session.take().ok_or(MongoError::Deadline(STEP_LIMIT))?;
        let worker = self.worker.clone();
        let work = async move {
            let outcome = match worker.in_transactions() {
                true => transaction::delete(&worker, &mut session, &unit).await,
                false => plain::delete(&worker, &mut session, &unit).await,
            };
            Ok::<_, MongoError>((session, outcome))
        };
        let (session, outcome) = within(2 * STEP_LIMIT, work).await?;
        self.session = Some(session);
        outcome
    }
}

/// A raised fence that has no order yet.
pub struct FencedSession {
    control: Control,
    fence: Fence,
    session: ClientSession,
}

impl FencedSession {
    pub fn with_order(self, order: Arc<DeleteSpec>) -> Deleter {
        let worker = Worker {
            control: self.control,
            order,
            fence: self.fence,
            receipt_id: Uuid::new().to_string(),
            has_met_arbiter: false.into(),
        };
        Deleter { worker: Arc::new(worker), session: Some(self.session) }
    }
}

impl Worker {
    fn in_transactions(&self) -> bool {
        self.order.in_transactions && !self.has_met_arbiter()
    }

    fn has_met_arbiter(&self) -> bool {
        self.has_met_arbiter.load(Ordering::Relaxed)
    }

    fn note_arbiter(&self) {
        static REPORTED: Once = Once::new();
        self.has_met_arbiter.store(true, Ordering::Relaxed);
        REPORTED.call_once(|| {
            tracing::warn!(
                namespace = %self.order.access.namespace.escaped(),
                "a shard with an arbiter refuses transactions across shards, so deletion continues without them, and is slower"
            );
        });
    }

    /// Adds to this worker's receipt for the pass. `counts` are increments.
    fn receipt(&self, counts: Document, range: TimeRange) -> Document {
        let order = &self.order;
        let update = doc! {
            "$setOnInsert": {
                "namespace": order.access.namespace.to_string(),
                "collection_uuid": order.collection_uuid.to_string(),
                "policy": &order.policy,
                "archive": &order.archive,
                "cutoff": order.cutoff,
            },
            "$inc": counts,
            "$min": { "from": range.from },
            "$max": { "to": range.to },
            "$currentDate": { "at": true },
        };
        doc! { "update": RECEIPTS, "updates": [{ "q": { "_id": &self.receipt_id }, "u": update, "upsert": true }] }
    }

    async fn note_in_rollups(
        &self,
        session: &mut ClientSession,
        buckets: &[RawDocumentBuf],
        deletion: Deletion,
    ) -> Result<(), DeleteError> {
        let Some(rollups) = &self.order.rollups else { return Ok(()) };
        for (database, mut command) in rollups.notes(buckets, deletion) {
            if !self.in_transactions() {
                command.insert("writeConcern", majority());
            }
            self.write(session, database, guard::raw(&command)?).await?;
        }
        Ok(())
    }

    /// Call it after the look-up: one that was re-created answers as if its references had ended.
    async fn require_same_referrers(&self) -> Result<(), MongoError> {
        for ApprovedReferrer { namespace, uuid, .. } in &self.order.referrers {
            match self.control.mongo.source_of(namespace).await? {
                Some((_, found)) if found.to_string() == *uuid => {}
                Some(_) => return Err(MongoError::Replaced),
                None => return Err(MongoError::NoReferrer(namespace.clone())),
            }
        }
        Ok(())
    }

    async fn require_same_collection(&self) -> Result<(), MongoError> {
        self.control.mongo.require_uuid(&self.order.access.namespace, self.order.collection_uuid).await
    }
}
