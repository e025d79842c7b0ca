//! Holds a collection's lease for as long as work on it lasts.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::error::WorkError;
use crate::{
    archive::{ArchiveError, BatchId},
    model::Namespace,
    mongo::{
        MongoError,
        control::{Control, Lease, Renewal, TurnErrors},
    },
};

pub struct LeaseGuard {
    pub lease: Lease,
    /// Cancelled when the process is stopping or the lease may have been lost.
    pub stop: CancellationToken,
    control: Control,
    sequence: AtomicU64,
    _renewal: AbortOnDropHandle<()>,
}

/// Names this process in leases and in the trail.
pub fn holder_name() -> String {
    format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id())
}

impl LeaseGuard {
    /// `None` while someone else holds the lease. Otherwise no earlier holder can delete any more.
    pub async fn begin(
        control: &Control,
        namespace: &Namespace,
        term: Duration,
        stop: &CancellationToken,
    ) -> Result<Option<Self>, MongoError> {
        let Some(lease) = control.acquire(namespace, &holder_name(), term).await? else { return Ok(None) };
        let stop = stop.child_token();
        let renewal = AbortOnDropHandle::new(tokio::spawn(keep_renewing(control.clone(), lease.clone(), stop.clone())));
        let lease_guard =
            Self { lease, stop, control: control.clone(), sequence: AtomicU64::new(0), _renewal: renewal };
        match control.take_over_fences(&lease_guard.lease).await {
            Ok(()) => Ok(Some(lease_guard)),
            Err(error) => {
                lease_guard.end(Some(TurnErrors { collection: Some(error.to_string()), policies: Vec::new() })).await;
                Err(error)
            }
        }
    }

    /// The same for a command, which must not starve behind a daemon with a backlog.
    pub async fn begin_pressing(
        control: &Control,
        namespace: &Namespace,
        term: Duration,
        stop: &CancellationToken,
    ) -> Result<Option<Self>, MongoError> {
        let lease_guard = Self::begin(control, namespace, term, stop).await?;
        if lease_guard.is_none() {
            control.press_for(namespace).await?;
        }
        Ok(lease_guard)
    }

    pub fn next_batch(&self) -> BatchId {
        BatchId { epoch: self.lease.epoch, sequence: self.sequence.fetch_add(1, Ordering::Relaxed) }
    }

    /// What [`Self::next_batch`] will return.
    pub fn upcoming_batch(&self) -> BatchId {
        BatchId { epoch: self.lease.epoch, sequence: self.sequence.load(Ordering::Relaxed) }
    }

    /// Fails if someone else has taken the lease.
    pub async fn confirm(&self) -> Result<(), WorkError> {
        match self.control.renew(&self.lease).await? {
            Renewal::Kept => Ok(()),
            Renewal::Lost => Err(ArchiveError::Overtaken.into()),
        }
    }

    /// `turn` is `None` after any other work, which leaves the record of the last turn as it is.
    pub async fn end(self, turn: Option<TurnErrors>) {
        let Self { lease, control, _renewal: renewal, .. } = self;
        drop(renewal);
        if let Err(error) = control.release(&lease, turn).await {
            tracing::debug!(namespace = %lease.namespace, %error, "the lease was not released, and will lapse");
        }
    }
}

/// Stopping here only saves wasted work. Safety comes from the fences.
async fn keep_renewing(control: Control, lease: Lease, stop: CancellationToken) {
    let mut renewed = Instant::now();
    loop {
        tokio::time::sleep(lease.term / 4).await;
        match control.renew(&lease).await {
            Ok(Renewal::Kept) => renewed = Instant::now(),
            Err(_) if renewed.elapsed() < lease.term => {}
            _ => return stop.cancel(),
        }
    }
}
