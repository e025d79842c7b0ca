//! The right to take things out of a collection's archive: its lease, a fence, and the holds read behind that fence.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    pin::pin,
    task::Poll,
    time::{Duration, Instant, SystemTime},
};

use futures::{FutureExt, TryFutureExt};
use tokio_util::sync::CancellationToken;

use crate::{
    archive::{ArchiveError, BatchId, CollectionArchive, RemovalKind, RemovalReceipt, Removed, Unfinished},
    model::{Moment, Namespace},
    mongo::{
        MongoError,
        control::{Fence, TrailEvent},
        delete::DeleteError,
    },
    retention::base::{LeaseGuard, Operator, Refusal, WorkError},
};

/// Longer than a daemon's turn and the work that it has queued.
const LEASE_PATIENCE: Duration = Duration::from_secs(600);
const LEASE_POLL: Duration = Duration::from_millis(200);
/// Keeps a receipt far below the size limit of a manifest.
pub const BATCHES_PER_RECEIPT: usize = 1000;

pub struct ArchiveLock<'a> {
    operator: &'a Operator<'a>,
    lease_guard: LeaseGuard,
    fence: Fence,
}

/// The custody of each name of one collection.
pub struct ArchiveLocks<'a>(Vec<ArchiveLock<'a>>);

impl<'a> ArchiveLocks<'a> {
    /// Takes the leases in the order of the names, so that two commands cannot wait for each other.
    pub async fn with<T>(
        operator: &'a Operator<'a>,
        names: &BTreeSet<Namespace>,
        work: impl AsyncFnOnce(&Self) -> Result<T, WorkError>,
    ) -> Result<T, WorkError> {
        let mut joint = Self(Vec::new());
        let outcome = async {
            for name in names {
                joint.0.push(ArchiveLock::take(operator, name).await?);
            }
            for lock in &joint.0 {
                lock.confirm().await?;
            }
            work(&joint).await
        };
        let outcome = outcome.await;
        for lock in joint.0 {
            lock.end().await;
        }
        outcome
    }

    pub fn of(&self, archive: &CollectionArchive) -> Result<&ArchiveLock<'a>, WorkError> {
        let found = self.0.iter().find(|lock| lock.lease_guard.lease.namespace == archive.namespace);
        found.ok_or(Refusal::Renamed.into())
    }

    /// Like [`ArchiveLock::fenced`], behind the fence of every name.
    pub async fn fenced(&self, removal: impl Future<Output = Result<(), ArchiveError>>) -> Result<(), WorkError> {
        let innermost = removal.map_err(WorkError::from).boxed_local();
        self.0.iter().fold(innermost, |inner, lock| lock.fenced(inner).boxed_local()).await
    }
}

impl<'a> ArchiveLock<'a> {
    /// Runs `work` under the lease, which a daemon gives up at the end of its turn.
    pub async fn with<T>(
        operator: &'a Operator<'a>,
        namespace: &Namespace,
        work: impl AsyncFnOnce(&Self) -> Result<T, WorkError>,
    ) -> Result<T, WorkError> {
        let lock = Self::take(operator, namespace).await?;
        let outcome = async {
            lock.confirm().await?;
            work(&lock).await
        };
        let outcome = outcome.await;
        lock.end().await;
        outcome
    }

    async fn take(operator: &'a Operator<'a>, namespace: &Namespace) -> Result<Self, WorkError> {
        let (control, started) = (&operator.control, Instant::now());
        let lease_guard = loop {
            match LeaseGuard::begin_pressing(
                control,
                namespace,
                operator.config.daemon.lease,
                &CancellationToken::new(),
            )
            .await?
            {
                Some(lease_guard) => break lease_guard,
                None if started.elapsed() > LEASE_PATIENCE => return Err(WorkError::LeaseHeld),
                None => tokio::time::sleep(LEASE_POLL).await,
            }
        };
        Self::under(operator, lease_guard).await
    }

    /// For a caller that has taken the lease. It must [`Self::confirm`] before its work, and [`Self::end`] after it.
    pub async fn under(operator: &'a Operator<'a>, lease_guard: LeaseGuard) -> Result<Self, WorkError> {
        let fence = operator.control.raise_fence(&lease_guard.lease, 0, None).await?.ok_or(DeleteError::Fenced)?;
        Ok(Self { operator, lease_guard, fence })
    }

    pub async fn confirm(&self) -> Result<(), WorkError> {
        self.lease_guard.confirm().await?;
        match self.operator.control.pause_on(&self.lease_guard.lease.namespace).await? {
            Some(_) => Err(Refusal::Paused.into()),
            None => Ok(()),
        }
    }

    pub async fn end(self) {
        self.lease_guard.end(None).await;
    }

    /// Whether the process is stopping, or its policy file was reloaded.
    pub fn is_stopped(&self) -> bool {
        self.lease_guard.stop.is_cancelled()
    }

    /// The time on this run's receipts.
    pub fn signed_at(&self) -> Moment {
        self.operator.signature.at
    }

    pub fn epoch(&self) -> u64 {
        self.lease_guard.lease.epoch
    }

    pub async fn record(
        &self,
        archive: &CollectionArchive,
        kind: RemovalKind,
        batches: Vec<Removed>,
    ) -> Result<(), WorkError> {
        self.record_as(archive, kind, batches, None, Vec::new()).await.map(drop)
    }

    pub async fn record_as(
        &self,
        archive: &CollectionArchive,
        kind: RemovalKind,
        batches: Vec<Removed>,
        unfinished: Option<Unfinished>,
        shapes: Vec<String>,
    ) -> Result<(BatchId, RemovalReceipt), WorkError> {
        let signature = self.operator.signature.clone();
        let detail = format!(
            "{} documents in {} batches of `{}`",
            batches.iter().map(|batch| batch.documents).sum::<u64>(),
            batches.len(),
            archive.name()
        );
        let action = match kind {
            RemovalKind::Prune => "prune",
            RemovalKind::Erase => "erase",
            RemovalKind::WriteOff => "write-off",
        };
        let event = TrailEvent {
            action: action.to_owned(),
            namespace: Some(archive.namespace.clone()),
            detail,
            erased: if kind == RemovalKind::Erase { batches.clone() } else { Vec::new() },
            signature: signature.clone(),
        };
        self.operator.control.record_event(&event).await?;
        let receipt = RemovalReceipt {
            kind,
            namespace: archive.namespace.clone(),
            at: signature.at,
            by: signature.by,
            reason: signature.reason,
            batches,
            unfinished,
            finished_at: None,
            is_settled: false,
            shapes,
        };
        let id = self.lease_guard.next_batch();
        self.fenced(archive.record_removal(id, &receipt)).await.map(|()| (id, receipt))
    }

    /// So that a batch which a backup brings back is not taken for one that a prune never reached.
    pub async fn finish(
        &self,
        archive: &CollectionArchive,
        (id, receipt): (BatchId, RemovalReceipt),
    ) -> Result<(), WorkError> {
        let finished_at = Some(self.operator.mongo.server().await?.now);
        self.fenced(archive.record_removal(id, &RemovalReceipt { finished_at, ..receipt })).await
    }

    /// Makes one change to the archive, unless a hold, a pause or another holder of the lease has come since the holds
    /// were read. They wait for it to end.
    pub async fn fenced<E: Into<WorkError>>(
        &self,
        removal: impl Future<Output = Result<(), E>>,
    ) -> Result<(), WorkError> {
        let control = &self.operator.control;
        let announce = |until: Option<Moment>| async move {
            match until {
                None => control.enter(&self.fence).await,
                Some(until) => control.prolong(&self.fence, until).await,
            }
        };
        let (removed, until) = while_announced(self.lease_guard.lease.term, announce, removal.map_err(E::into)).await?;
        // A request that failed on its way may yet take effect, and whoever waits for it must go on waiting.
        if !matches!(removed, Err(WorkError::Archive(ArchiveError::Unanswered { .. } | ArchiveError::Store { .. }))) {
            control.leave(&self.fence, until).await?;
        }
        removed
    }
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
            if asked.elapsed().max(asked_at.elapsed().unwrap_or_default()) < term {
                work.as_mut().poll(context)
            } else {
                Poll::Pending
            }
        });
        tokio::select! {
            biased;
            () = tokio::time::sleep(term / 4) => last = Some(until),
            done = in_time => return Ok((done, until)),
        }
    }
}

/// How many documents the event of [`ArchiveLock::record_as`] says were taken from `archive`. `None` for any other event.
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
