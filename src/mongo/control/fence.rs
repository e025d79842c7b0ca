//! Fences: a worker may delete only while its fence document carries its token.
//!
//! A deleter raises its fences and only then reads what it must keep. Whoever changes that writes the change and
//! only then revokes the fences. So either the deleter has seen the change, or its token is gone.

use std::time::{Duration, Instant};

use bson::{Document, Uuid, doc};
use serde::Deserialize;

use super::{
    database::{Control, FENCES, now_plus},
    lease::Lease,
};
use crate::{
    model::{Moment, Namespace},
    mongo::connect::{MongoError, max_time_ms},
};

/// For each command of a delete. Below the minute after which the server ends a transaction.
pub const STEP_LIMIT: Duration = Duration::from_secs(50);
/// How long a transaction in flight may keep a revocation waiting before its session is killed.
const PATIENCE: Duration = Duration::from_secs(2);
/// Longer than the server lets a transaction live, for sessions that this user may not kill.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Each worker has its own, because transactions that write the same document conflict.
#[derive(Clone, Debug)]
pub struct Fence {
    id: String,
    token: String,
    term: Duration,
}

impl Fence {
    /// Matches the fence document only while it stands.
    pub(in crate::mongo) fn standing(&self) -> Document {
        doc! { "_id": &self.id, "token": &self.token }
    }
}

#[derive(Deserialize)]
struct StoredFence {
    session: Option<Document>,
}

impl Control {
    /// `None` if a later holder of the lease has been here. Only a prune or an erase has no `session`. The fence
    /// also falls with those of `children`.
    pub async fn raise_fence(
        &self,
        lease: &Lease,
        children: &[Namespace],
        worker: usize,
        session: Option<&Document>,
    ) -> Result<Option<Fence>, MongoError> {
        let fence =
            Fence { id: format!("{worker}:{}", lease.namespace), token: Uuid::new().to_string(), term: lease.term };
        let epoch = lease.stored_epoch();
        let names: Vec<String> = [&lease.namespace].into_iter().chain(children).map(ToString::to_string).collect();
        let raise = doc! { "$set": { "namespace": names, "epoch": epoch, "token": &fence.token, "session": session } };
        let raised = self.modify(FENCES, doc! { "_id": &fence.id, "epoch": { "$lte": epoch } }, raise, true).await?;
        Ok(raised.map(|_| fence))
    }

    /// For work outside a transaction: announces it, and returns the time by which it must start. A revocation
    /// waits for [`Control::leave`] or for that time. `None` if the fence is gone.
    pub async fn enter(&self, fence: &Fence) -> Result<Option<Moment>, MongoError> {
        self.announce(fence, fence.standing()).await
    }

    /// Keeps a revocation waiting for work that has begun. `None` if the announcement has lapsed.
    pub async fn prolong(&self, fence: &Fence, entered_until: Moment) -> Result<Option<Moment>, MongoError> {
        let running =
            doc! { "_id": &fence.id, "busy_until": entered_until, "$expr": { "$gt": ["$busy_until", "$$NOW"] } };
        self.announce(fence, running).await
    }

    async fn announce(&self, fence: &Fence, condition: Document) -> Result<Option<Moment>, MongoError> {
        let announce = vec![doc! { "$set": { "busy_until": now_plus(fence.term) } }];
        let entered = self.modify(FENCES, condition, announce, false).await?;
        Ok(entered.and_then(|stored| stored.get_datetime("busy_until").ok().copied()).map(Moment::from))
    }

    pub async fn leave(&self, fence: &Fence, entered_until: Moment) -> Result<(), MongoError> {
        let ours = doc! { "_id": &fence.id, "busy_until": entered_until };
        self.modify(FENCES, ours, doc! { "$unset": { "busy_until": 1 } }, false).await.map(drop)
    }

    /// Returns once no delete that began under the old fences can still take effect. `None` is every collection.
    pub async fn revoke_fences(&self, namespace: Option<&Namespace>) -> Result<(), MongoError> {
        self.revoke(namespace.map(|namespace| doc! { "namespace": namespace.to_string() }).unwrap_or_default()).await
    }

    /// The same for a new holder of the lease. A dead holder's transaction may be open on a shard though it is over
    /// on the fence's, and would keep the application's writes waiting.
    pub async fn take_over_fences(&self, lease: &Lease) -> Result<(), MongoError> {
        // The sessions of earlier fences are back in a pool, and may serve other work.
        let fences = doc! { "namespace": lease.namespace.to_string(), "epoch": lease.lapsed_epoch };
        if lease.lapsed_epoch.is_some()
            && let Err(error) = self.kill_sessions(fences).await
        {
            tracing::warn!(%error, "the transactions of the last holder of a lease may stay open for a minute");
        }
        self.revoke_fences(Some(&lease.namespace)).await
    }

    /// The same for every prune and erase.
    pub async fn revoke_archive_fences(&self) -> Result<(), MongoError> {
        self.revoke(doc! { "session": null }).await
    }

    async fn revoke(&self, scope: Document) -> Result<(), MongoError> {
        let with = |condition: Document| crate::model::all_of([scope.clone(), condition]);
        let standing = with(doc! { "token": { "$ne": null } });
        let revoke = doc! { "update": FENCES, "updates": [{ "q": &standing, "u": { "$set": { "token": null } }, "multi": true }] };
        let (started, mut may_kill) = (Instant::now(), true);
        // The write waits behind any transaction that has passed its fence.
        while let Err(error) = self.write(revoke.clone(), PATIENCE).await {
            if !error.is_timeout() || started.elapsed() > LONGEST_WAIT {
                return Err(error);
            }
            if may_kill && !self.kill_sessions(standing.clone()).await? {
                tracing::warn!("`killSessions` is refused, so this waits until the delete in flight ends or times out");
                may_kill = false;
            }
        }
        let busy = with(doc! { "busy_until": { "$exists": true } });
        if self.all::<StoredFence>(FENCES, busy.clone()).await?.is_empty() {
            return Ok(());
        }
        self.wait_for_none(with(doc! { "$expr": { "$gt": ["$busy_until", "$$NOW"] } })).await?;
        // Whoever has not left by now is dead or frozen. It can start nothing more, but a command may still run.
        let lapsed = with(doc! { "busy_until": { "$exists": true }, "$expr": { "$lte": ["$busy_until", "$$NOW"] } });
        if !self.kill_sessions(lapsed.clone()).await? {
            // It began before its announcement lapsed, and the server ends it at its time limit.
            let ended = doc! { "$add": ["$busy_until", i64::from(max_time_ms(STEP_LIMIT))] };
            let may_run = doc! { "session": { "$ne": null }, "$expr": { "$gt": [ended, "$$NOW"] } };
            self.wait_for_none(crate::model::all_of([lapsed.clone(), may_run])).await?;
        }
        let clear = doc! { "update": FENCES, "updates": [{ "q": lapsed, "u": { "$unset": { "busy_until": 1 } }, "multi": true }] };
        self.write(clear, LONGEST_WAIT).await.map(drop)
    }

    async fn wait_for_none(&self, fences: Document) -> Result<(), MongoError> {
        while !self.all::<StoredFence>(FENCES, fences.clone()).await?.is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// False if the server refuses, as Atlas does on its small tiers.
    async fn kill_sessions(&self, fences: Document) -> Result<bool, MongoError> {
        let sessions: Vec<Document> =
            self.all::<StoredFence>(FENCES, fences).await?.into_iter().filter_map(|fence| fence.session).collect();
        // An empty list would mean every session of this user.
        if sessions.is_empty() {
            return Ok(true);
        }
        match self.mongo.command("admin", doc! { "killSessions": sessions }, LONGEST_WAIT).await {
            Err(error) if error.is_forbidden() => Ok(false),
            killed => killed.map(|_| true),
        }
    }
}
