//! Deletes one unit after another behind a fence, and splits a unit that the server refuses.

use std::sync::Arc;

use bson::Uuid;
use mongodb::ClientSession;

use super::{
    plain,
    spec::{DeleteError, DeleteSpec},
    transaction,
    unit::Unit,
    worker::{DeleteCount, Worker},
};
use crate::{
    model::Namespace,
    mongo::{
        connect::{MongoError, code, locked, within},
        control::{Control, Fence, Lease, STEP_LIMIT},
        pace::Priority,
    },
};

/// Each measurement can have a part in a rollup, which its delete has to update.
const MOST_ROLLED_UP: u64 = 20_000;

/// The most documents or buckets for one delete. A larger one saves little, and keeps a writer that meets it waiting.
pub const LARGEST_UNIT: u64 = 2000;

/// One worker's session and fence.
pub struct Deleter {
    worker: Arc<Worker>,
    /// Lost if a step outlives its deadline.
    session: Option<ClientSession>,
}

impl Deleter {
    /// Raises this worker's fence. What must be kept has to be read after this, and before the first delete.
    pub async fn fenced(
        control: &Control,
        lease: &Lease,
        children: &[Namespace],
        number: usize,
    ) -> Result<FencedSession, DeleteError> {
        let client = control.mongo.client.clone();
        let session = within(STEP_LIMIT, async move { client.start_session().await }).await?;
        let fence =
            control.raise_fence(lease, children, number, Some(session.id())).await?.ok_or(DeleteError::Fenced)?;
        Ok(FencedSession { control: control.clone(), fence, session })
    }

    pub fn namespace(&self) -> &Namespace {
        &self.worker.spec.access.namespace
    }

    /// The part of `unit` that the server can delete without being felt, and the rest.
    pub fn cut_to_size(&self, unit: Unit) -> (Unit, Option<Unit>) {
        let mongo = &self.worker.control.mongo;
        match mongo.priority {
            Priority::Unpaced => (unit, None),
            _ => unit.split(locked(&self.worker.spec.sizer).size(mongo.shared.budget.speed())),
        }
    }

    /// Deletes what it can of `unit`, calling `record` after each commit. A document that keeps conflicting is
    /// isolated by halving, so that it does not stall its neighbours.
    pub async fn delete(&mut self, unit: Unit, mut record: impl FnMut(DeleteCount)) -> Result<(), DeleteError> {
        // Outside the attempt, which has little time between its look-up and its delete.
        let due = unit.targets.iter().filter_map(|target| target.id.clone().try_into().ok());
        if let Some(flaw) = self.worker.spec.recheck.flaw(&self.worker.control.mongo, self.namespace(), due).await? {
            return Err(DeleteError::Reference(flaw));
        }
        let mut waiting: Vec<(Arc<Unit>, bool)> = vec![(Arc::new(unit), false)];
        while let Some((unit, is_retry)) = waiting.pop() {
            let is_too_large = self.worker.spec.rollups.is_some() && unit.documents() > MOST_ROLLED_UP;
            if is_too_large && let Some(halves) = unit.halves() {
                waiting.extend(halves.map(|half| (Arc::new(half), is_retry)));
                continue;
            }
            let total = unit.documents();
            match self.attempt(unit.clone()).await {
                Ok(count) => record(DeleteCount { left: total.saturating_sub(count.deleted), ..count }),
                Err(DeleteError::Mongo(error))
                    if error.code() == Some(code::CANNOT_PREPARE) && self.worker.in_transactions() =>
                {
                    self.worker.note_arbiter();
                    waiting.push((unit, is_retry));
                }
                Err(DeleteError::Mongo(error)) if error.is_transient() && !is_retry => waiting.push((unit, true)),
                Err(DeleteError::Mongo(error)) if error.is_among(code::REFUSED_DELETE) => match unit.halves() {
                    Some(halves) => waiting.extend(halves.map(|half| (Arc::new(half), true))),
                    None => {
                        tracing::info!(namespace = %self.worker.spec.access.namespace, %error, "one document cannot be deleted now, and is kept");
                        record(DeleteCount { left: total, ..DeleteCount::default() });
                    }
                },
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn attempt(&mut self, unit: Arc<Unit>) -> Result<DeleteCount, DeleteError> {
        let mut session = self.session.take().ok_or(MongoError::Deadline(STEP_LIMIT))?;
        let (worker, step) = (self.worker.clone(), self.worker.control.mongo.step().await);
        let work = async move {
            let outcome = match worker.in_transactions() {
                true => transaction::delete(&worker, &mut session, &unit, step).await,
                false => plain::delete(&worker, &mut session, &unit, step)
                    .await
                    .map(|deleted| DeleteCount { deleted, ..<_>::default() }),
            };
            Ok::<_, MongoError>((session, outcome))
        };
        let (session, outcome) = within(2 * STEP_LIMIT, work).await?;
        self.session = Some(session);
        outcome
    }
}

/// A raised fence that has no spec yet.
pub struct FencedSession {
    pub(super) control: Control,
    pub(super) fence: Fence,
    pub(super) session: ClientSession,
}

impl FencedSession {
    pub fn with_spec(self, spec: Arc<DeleteSpec>) -> Deleter {
        let worker = Worker {
            control: self.control,
            spec,
            fence: self.fence,
            receipt_id: Uuid::new().to_string(),
            began: std::time::Instant::now(),
            has_met_arbiter: false.into(),
        };
        Deleter { worker: Arc::new(worker), session: Some(self.session) }
    }
}
