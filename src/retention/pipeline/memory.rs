//! One budget in bytes for the batches that all collections compress, verify and delete at once.

use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};

const BUDGET_BYTES: usize = 48 << 20;
/// Work that takes longer waits for a store or a server, and must not hold up the other collections.
const LONGEST_CLAIM: Duration = Duration::from_secs(2);

static BUDGET: Semaphore = Semaphore::const_new(BUDGET_BYTES);

/// Room, until it is dropped.
pub struct Room {
    _claim: oneshot::Sender<()>,
}

/// More than the whole budget waits until it is alone. The caller must not hold another claim, or wait for one that does.
pub async fn claim(bytes: usize) -> Room {
    let (permit, (claim, ended)) = (BUDGET.acquire_many(bytes.min(BUDGET_BYTES) as u32).await, oneshot::channel());
    tokio::spawn(async move {
        let _ = tokio::time::timeout(LONGEST_CLAIM, ended).await;
        drop(permit);
    });
    Room { _claim: claim }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_claim_waits_for_room_but_not_for_ever() {
        let (began, first) = (Instant::now(), claim(usize::MAX).await);
        drop(first);
        let _both = (claim(BUDGET_BYTES / 2).await, claim(BUDGET_BYTES / 2).await);
        assert_eq!(began.elapsed(), Duration::ZERO);
        claim(1).await;
        assert_eq!(began.elapsed(), LONGEST_CLAIM);
    }
}
