//! The right to take things out of a collection's archive: its lease, a fence, and the holds read behind that fence.

use std::{
    future::poll_fn,
    pin::pin,
    task::Poll,
    time::{Duration, Instant, SystemTime},
};

use bson::Uuid;
use tokio_util::sync::CancellationToken;

use super::{
    Operator, Refusal, WorkError,
    holds::{HoldCopies, keep_in},
    tenure::Tenure,
};
use crate::{
    archive::{ArchiveError, Keep, RemovalKind, RemovalReceipt, Removed, Shelf},
    mongo::{
        MongoError,
        control::{Control, Fence},
        delete::DeleteError,
    },
    policy::{Moment, Namespace},
};

/// Longer than a daemon's turn and the work that it has queued.
const LEASE_PATIENCE: Duration = Duration::from_secs(600);
const LEASE_POLL: Duration = Duration::from_millis(200);
/// Keeps a receipt far below the size limit of a manifest.
pub(super) const BATCHES_PER_RECEIPT: usize = 1000;

pub(super) struct Custody<'a> {
    operator: &'a Operator<'a>,
    tenure: Tenure,
    fence: Fence,
}

/// The holds that may reach what `shelf` holds.
pub(super) async fn holds_on(control: &Control, shelf: &Shelf) -> Result<Vec<Keep>, WorkError> {
    let owner = shelf.owner().await?;
    let identity = control.identity().await?;
    if owner.as_ref().is_none_or(|owner| Some(&owner.cluster) != identity.as_ref()) {
        return Err(Refusal::UnknownHolds(shelf.archive().to_owned()).into());
    }
    let uuid = owner.and_then(|owner| Uuid::parse_str(owner.collection_uuid).ok());
    let copies = HoldCopies::in_store(shelf.store()).await?;
    let holds = control.holds().await?;
    let lost = copies.lost_names(control, &holds).await?;
    if !lost.is_empty() {
        return Err(Refusal::LostHolds(lost).into());
    }
    let keeps = holds.iter().filter_map(|hold| keep_in(hold, &shelf.namespace, uuid).transpose());
    Ok(keeps.collect::<Result<_, _>>()?)
}

impl<'a> Custody<'a> {
    /// Runs `work` under the lease, which a daemon gives up at the end of its turn.
    pub async fn with<T>(
        operator: &'a Operator<'a>,
        namespace: &Namespace,
        work: impl AsyncFnOnce(&Self) -> Result<T, WorkError>,
    ) -> Result<T, WorkError> {
        let (control, started) = (&operator.control, Instant::now());
        let tenure = loop {
            match Tenure::begin_pressing(control, namespace, operator.config.daemon.lease, &CancellationToken::new())
                .await?
            {
                Some(tenure) => break tenure,
                None if started.elapsed() > LEASE_PATIENCE => return Err(WorkError::LeaseHeld),
                None => tokio::time::sleep(LEASE_POLL).await,
            }
        };
        let fence = control.raise_fence(&tenure.lease, 0, None).await?.ok_or(DeleteError::Fenced)?;
        let custody = Self { operator, tenure, fence };
        let outcome = async {
            custody.tenure.confirm().await?;
            if control.pause_on(namespace).await?.is_some() {
                return Err(Refusal::Paused.into());
            }
            work(&custody).await
        };
        let outcome = outcome.await;
        custody.tenure.end(None).await;
        outcome
    }

    pub fn epoch(&self) -> u64 {
        self.tenure.lease.epoch
    }

    pub async fn record(&self, shelf: &Shelf, kind: RemovalKind, batches: Vec<Removed>) -> Result<(), WorkError> {
        let signature = self.operator.signature.clone();
        let detail = format!(
            "{} documents in {} batches of `{}`",
            batches.iter().map(|batch| batch.documents).sum::<u64>(),
            batches.len(),
            shelf.archive()
        );
        let action = if kind == RemovalKind::Prune { "prune" } else { "erase" };
        self.operator.control.record(action, Some(&shelf.namespace), detail, &signature).await?;
        let receipt = RemovalReceipt {
            kind,
            namespace: shelf.namespace.clone(),
            at: signature.at,
            by: signature.by,
            reason: signature.reason,
            batches,
        };
        self.fenced(shelf.record_removal(self.tenure.next_batch(), &receipt)).await
    }

    /// Makes one change to the archive, unless a hold, a pause or another holder of the lease has come since the holds
    /// were read. They wait for it to end.
    pub async fn fenced(&self, removal: impl Future<Output = Result<(), ArchiveError>>) -> Result<(), WorkError> {
        let control = &self.operator.control;
        let announce = async |until: Option<Moment>| match until {
            None => control.enter(&self.fence).await,
            Some(until) => control.prolong(&self.fence, until).await,
        };
        let (removed, until) = while_announced(self.tenure.lease.term, announce, removal).await?;
        // A request that failed on its way may yet take effect, and whoever waits for it must go on waiting.
        if !matches!(removed, Err(ArchiveError::Unanswered { .. } | ArchiveError::Store { .. })) {
            control.leave(&self.fence, until).await?;
        }
        Ok(removed?)
    }
}

/// Runs `work` only while an announcement, which lasts for `term`, is sure to stand. Returns the last one too.
async fn while_announced<T>(
    term: Duration,
    announce: impl AsyncFn(Option<Moment>) -> Result<Option<Moment>, MongoError>,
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

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn nothing_is_removed_on_an_announcement_whose_reply_came_too_late() {
        let (term, has_run) = (Duration::from_millis(20), Cell::new(false));
        let announce = async |last: Option<Moment>| {
            tokio::time::sleep(term).await;
            Ok(last.is_none().then_some(Moment::MIN))
        };
        let outcome = while_announced(term, announce, async { has_run.set(true) }).await;
        assert!(matches!(outcome, Err(DeleteError::Fenced)) && !has_run.get());
    }
}
