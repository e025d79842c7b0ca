//! The last stage: several deleters that share one queue.

use std::sync::Arc;

use tokio::{
    sync::{Mutex, mpsc},
    task::{JoinError, JoinSet},
};
use tokio_util::sync::CancellationToken;

use super::{memory, pace::Pacer, report::PassReport};
use crate::{
    model::Moment,
    mongo::delete::{Deleter, Unit},
    retention::base::{Tally, WorkError},
};

const QUEUED_UNITS: usize = 4;

/// With what is left of the last unit. One lock covers all, so that units are admitted one by one and in order.
type UnitQueue = Arc<Mutex<(mpsc::Receiver<Unit>, Option<Unit>, Pacer)>>;

pub struct DeleteStage {
    pub unit_size: usize,
    queue: mpsc::Sender<Unit>,
    workers: JoinSet<DeleteTotals>,
}

struct DeleteTotals {
    /// Every unit that was submitted was dealt with.
    is_drained: bool,
    deleted: u64,
    left: u64,
    /// For each member of the family.
    children: Vec<u64>,
    error: Option<WorkError>,
}

impl DeleteStage {
    /// `tallies` has one for each member of the family, and the documents are those of `head`.
    pub fn start(
        deleters: Vec<Deleter>,
        pacer: Pacer,
        tallies: &[Arc<Tally>],
        head: usize,
        stop: &CancellationToken,
    ) -> Self {
        let (queue, units) = mpsc::channel(QUEUED_UNITS);
        let unit_size = pacer.unit_size();
        let units = Arc::new(Mutex::new((units, None, pacer)));
        let workers =
            deleters.into_iter().map(|deleter| work(deleter, units.clone(), tallies.to_vec(), head, stop.clone()));
        Self { unit_size, queue, workers: workers.collect() }
    }

    /// Units that no deleter is left to take are dropped, which keeps their documents.
    pub async fn submit(&self, units: Vec<Unit>) {
        for unit in units {
            let _ = self.queue.send(unit).await;
        }
    }

    /// Unless every unit was dealt with, the pass has not got past `from`.
    pub async fn finish(self, from: Moment, report: &mut PassReport) -> Result<(), WorkError> {
        let Self { queue, mut workers, .. } = self;
        drop(queue);
        let mut first_error = None;
        while let Some(joined) = workers.join_next().await {
            let failed = |error: JoinError| DeleteTotals {
                is_drained: false,
                deleted: 0,
                left: 0,
                children: Vec::new(),
                error: Some(error.into()),
            };
            let one = joined.unwrap_or_else(failed);
            (report.deleted, report.left) = (report.deleted + one.deleted, report.left + one.left);
            for (member, deleted) in one.children.into_iter().enumerate().filter(|(_, deleted)| *deleted > 0) {
                report.of_children(member).deleted += deleted;
            }
            report.through = if one.is_drained { report.through } else { from };
            first_error = first_error.or(one.error);
        }
        first_error.map_or(Ok(()), Err)
    }
}

async fn work(
    mut deleter: Deleter,
    source: UnitQueue,
    tallies: Vec<Arc<Tally>>,
    head: usize,
    stop: CancellationToken,
) -> DeleteTotals {
    let (mut deleted, mut left, mut children) = (0, 0, vec![0; tallies.len()]);
    let error = loop {
        let admitted = {
            let (units, rest, pacer) = &mut *source.lock().await;
            let Some(mut unit) = (if rest.is_some() { rest.take() } else { units.recv().await }) else {
                return DeleteTotals { is_drained: true, deleted, left, children, error: None };
            };
            (unit, *rest) = deleter.cut_to_size(unit);
            if stop.is_cancelled() { Ok(None) } else { pacer.admit(unit, &stop).await }
        };
        let unit = match admitted {
            Ok(Some(unit)) => unit,
            other => break other.err(),
        };
        // It is read again, and copied out of the reply.
        let _room = memory::claim(2 * unit.bytes()).await;
        let (bytes, documents) = (unit.bytes() as u64, unit.documents().max(1));
        let deleting = deleter.delete(unit, |removal| {
            tallies[head].deleted.add(removal.deleted);
            tallies[head].deleted_bytes.add(bytes * removal.deleted / documents);
            tallies[head].skipped.add(removal.left);
            for (member, count) in removal.children.into_iter().enumerate() {
                tallies[member].deleted.add(count);
                children[member] += count;
            }
            deleted += removal.deleted;
            left += removal.left;
        });
        if let Err(error) = deleting.await {
            break Some(error.into());
        }
    };
    stop.cancel();
    DeleteTotals { is_drained: false, deleted, left, children, error }
}
