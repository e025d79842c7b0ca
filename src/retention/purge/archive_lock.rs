//! The right to take things out of a collection's archive: its lease, a fence, and the holds read behind that fence.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    pin::pin,
    task::Poll,
    time::{Duration, Instant, SystemTime},
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio_util::sync::CancellationToken;

use crate::{
    archive::{ArchiveError, BatchId, CollectionArchive, RemovalKind, RemovalReceipt, Removed},
    model::{Moment, Namespace},
    mongo::{
        MongoError,
        control::{Control, Fence, Signature, TrailEvent},
        delete::DeleteError,
    },
    retention::base::{LeaseGuard, Operator, Refusal, WorkError},
};

/// Longer than a daemon's turn and the work that it has queued.
const LEASE_PATIENCE: Duration = Duration::from_secs(600);
const SILENT_WAIT: Duration = Duration::from_secs(3);
pub const LEASE_POLL: Duration = Duration::from_millis(200);
/// Keeps a receipt far below the size limit of a manifest.
pub const BATCHES_PER_RECEIPT: usize = 1000;

/// It covers each name of one collection, so that a hold or a pause under any of them takes effect.
pub struct ArchiveLock<'a> {
    pub operator: &'a Operator<'a>,
    leases: Vec<(LeaseGuard, Fence)>,
}

impl<'a> ArchiveLock<'a> {
    /// The caller adds the leases in the order of their names, so that two commands cannot wait for each other. It must
    /// [`Self::confirm`] before its work, and [`Self::end`] after it.
    pub fn new(operator: &'a Operator<'a>) -> Self {
        Self { operator, leases: Vec::new() }
    }

    /// Runs `work` under the leases, which a daemon gives up at the end of its turn.
    pub async fn with<T>(
        operator: &'a Operator<'a>,
        names: &BTreeSet<Namespace>,
        work: impl AsyncFnOnce(&Self) -> Result<T, WorkError>,
    ) -> Result<T, WorkError> {
        let mut lock = Self::new(operator);
        let outcome = async {
            for name in names {
                lock.add(wait_for_lease(operator, name).await?).await?;
            }
            lock.confirm().await?;
            work(&lock).await
        };
        let outcome = outcome.await;
        lock.end().await;
        outcome
    }

    pub async fn add(&mut self, lease_guard: LeaseGuard) -> Result<(), WorkError> {
        let fence =
            self.operator.control.raise_fence(&lease_guard.lease, &[], 0, None).await?.ok_or(DeleteError::Fenced)?;
        self.leases.push((lease_guard, fence));
        Ok(())
    }

    pub async fn confirm(&self) -> Result<(), WorkError> {
        for (lease_guard, _) in &self.leases {
            lease_guard.confirm().await?;
            if self.operator.control.pause_on(&lease_guard.lease.namespace).await?.is_some() {
                return Err(Refusal::Paused.into());
            }
        }
        Ok(())
    }

    pub async fn end(self) {
        for (lease_guard, _) in self.leases {
            lease_guard.end(None).await;
        }
    }

    pub fn lease_of(&self, archive: &CollectionArchive) -> Result<&LeaseGuard, WorkError> {
        self.lease_on(&archive.namespace)
    }

    pub fn lease_on(&self, namespace: &Namespace) -> Result<&LeaseGuard, WorkError> {
        let found = self.leases.iter().find(|(guard, _)| guard.lease.namespace == *namespace);
        Ok(&found.ok_or(Refusal::Renamed)?.0)
    }

    /// Removes what an interrupted export, prune or erase left behind.
    pub async fn tidy(&self, archive: &CollectionArchive) -> Result<(), WorkError> {
        self.fenced(archive.tidy(self.lease_of(archive)?.lease.epoch)).await
    }

    pub fn receipt(&self, archive: &CollectionArchive, kind: RemovalKind, batches: Vec<Removed>) -> RemovalReceipt {
        let Signature { at, by, reason, .. } = self.operator.signature.clone();
        let (namespace, unfinished, finished_at, shapes) = (archive.namespace.clone(), None, None, Vec::new());
        RemovalReceipt { kind, namespace, at, by, reason, batches, unfinished, finished_at, is_settled: false, shapes }
    }

    /// In the trail, and then in the archive. Returns the receipt's name there.
    pub async fn record(&self, archive: &CollectionArchive, receipt: &RemovalReceipt) -> Result<BatchId, WorkError> {
        let (id, batches) = (self.lease_of(archive)?.next_batch(), &receipt.batches);
        let documents: u64 = batches.iter().map(|batch| batch.documents).sum();
        let (action, erased) = match receipt.kind {
            RemovalKind::Prune => ("prune", Vec::new()),
            RemovalKind::Erase => ("erase", batches.clone()),
            RemovalKind::WriteOff => ("write-off", Vec::new()),
        };
        let detail = format!("{documents} documents in {} batches of `{}`", batches.len(), archive.name());
        let event = TrailEvent::new(action, Some(&archive.namespace), detail, &self.operator.signature);
        let event = TrailEvent { erased, ..event };
        self.operator.control.record_event(&event).await?;
        self.fenced(archive.record_removal(id, receipt)).await.map(|()| id)
    }

    /// Makes one change to the archive, unless a hold, a pause or another holder of a lease has come since the holds
    /// were read. They wait for it to end.
    pub async fn fenced(&self, work: impl Future<Output = Result<(), ArchiveError>> + Send) -> Result<(), WorkError> {
        let mut fenced = work.map_err(WorkError::from).boxed();
        for (lease_guard, fence) in &self.leases {
            fenced = behind(&self.operator.control, fence, lease_guard.lease.term, fenced).boxed();
        }
        fenced.await
    }
}

async fn wait_for_lease(operator: &Operator<'_>, name: &Namespace) -> Result<LeaseGuard, WorkError> {
    let (term, started, mut is_told) = (operator.config.daemon.lease, Instant::now(), false);
    loop {
        match LeaseGuard::begin_pressing(&operator.control, name, term, &CancellationToken::new()).await? {
            Some(lease_guard) => return Ok(lease_guard),
            None if started.elapsed() > LEASE_PATIENCE => return Err(WorkError::LeaseHeld),
            None => tokio::time::sleep(LEASE_POLL).await,
        }
        if started.elapsed() > SILENT_WAIT && !std::mem::replace(&mut is_told, true) {
            tracing::info!(namespace = %name.escaped(), "waiting for a daemon to finish the batch that it is working on");
        }
    }
}

async fn behind(
    control: &Control,
    fence: &Fence,
    term: Duration,
    removal: BoxFuture<'_, Result<(), WorkError>>,
) -> Result<(), WorkError> {
    let announce = |until: Option<Moment>| async move {
        match until {
            None => control.enter(fence).await,
            Some(until) => control.prolong(fence, until).await,
        }
    };
    let (removed, until) = while_announced(term, announce, removal).await?;
    // A request that failed on its way may yet take effect, and whoever waits for it must go on waiting.
    if !matches!(removed, Err(WorkError::Archive(ArchiveError::Unanswered { .. } | ArchiveError::Store { .. }))) {
        control.leave(fence, until).await?;
    }
    removed
}

/// Runs `work` only while an announcement, which lasts for `term`, is sure to stand. Returns the last one too.
async fn while_announced<T, F: Future<Output = Result<Option<Moment>, MongoError>>>(
    term: Duration,
    announce: impl Fn(Option<Moment>) -> F,
    work: impl Future<Output = T>,
) -> Result<(T, Moment), DeleteError> {
    let (mut work, mut last) = (pin!(work), None);
    loop {
        // Counted from the request, since the process may be frozen, or the reply late, for longer than the term.
        // Only the wall clock counts a suspend of the machine, and only the other cannot be set back.
        let (asked, asked_at) = (Instant::now(), SystemTime::now());
        let until = announce(last).await?.ok_or(DeleteError::Fenced)?;
        let in_time = poll_fn(|context| {
            let elapsed = asked.elapsed().max(asked_at.elapsed().unwrap_or_default());
            if elapsed < term { work.as_mut().poll(context) } else { Poll::Pending }
        });
        tokio::select! {
            biased;
            () = tokio::time::sleep(term / 4) => last = Some(until),
            done = in_time => return Ok((done, until)),
        }
    }
}

/// How many documents the event of [`ArchiveLock::record`] says were taken from `archive`. `None` for any other event.
pub fn removed_in(event: &TrailEvent, archive: &CollectionArchive) -> Option<u64> {
    let is_here = event.namespace.as_ref() == Some(&archive.namespace)
        && event.detail.ends_with(&format!(" batches of `{}`", archive.name()));
    event.detail.split_once(" documents in ").filter(|_| is_here)?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn nothing_is_removed_on_an_announcement_whose_reply_came_too_late() {
        let (term, has_run) = (Duration::from_millis(20), Cell::new(false));
        let announce = |last: Option<Moment>| async move {
            tokio::time::sleep(term).await;
            Ok(last.is_none().then_some(Moment::MIN))
        };
        let outcome = while_announced(term, announce, async { has_run.set(true) }).await;
        assert!(matches!(outcome, Err(DeleteError::Fenced)) && !has_run.get());
    }
}
