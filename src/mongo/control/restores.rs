//! One restore at a time into a time series. A restore inserts what the target lacks, so nobody else's insert may be
//! under way: not that of another restore, and not one that the server still runs for a restore that was killed.

use std::time::{Duration, Instant};

use bson::{Bson, Document, Uuid, doc};
use tokio_util::task::AbortOnDropHandle;

use super::database::{Control, now_plus};
use crate::{
    model::Namespace,
    mongo::connect::{MongoError, QUICK, Topology},
};

pub const RESTORES: &str = "restores";
pub const WRITE_LIMIT: Duration = Duration::from_secs(300);
/// An insert is sent in the first half of a term, which leaves it the second to reach the server.
const TERM: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

/// Without [`Self::release`] it lapses, and the next restore looks for inserts that outlived it.
pub struct RestoreLock {
    control: Control,
    into: Namespace,
    ours: Document,
    _renewal: AbortOnDropHandle<()>,
}

impl Control {
    /// Waits for as long as another restore is at work on `into`.
    pub async fn lock_restore(&self, into: &Namespace) -> Result<RestoreLock, MongoError> {
        let (id, token) = (into.to_string(), Uuid::new().to_string());
        let user = self.mongo.login(false).await?.remove("authenticatedUsers").unwrap_or(Bson::Null);
        let lapsed = doc! { "_id": &id, "$expr": { "$lte": ["$expires", "$$NOW"] } };
        let take = vec![doc! { "$set": {
            "token": &token, "expires": now_plus(TERM), "holders": { "$add": ["$holders", 1] },
            "users": { "$setUnion": ["$users", { "$literal": [user] }] },
        } }];
        let free = doc! { "_id": &id, "expires": bson::DateTime::from_millis(0), "holders": 0, "users": [] };
        let mut has_waited = false;
        let taken = loop {
            self.insert_new(RESTORES, free.clone()).await?;
            if let Some(taken) = self.modify(RESTORES, lapsed.clone(), take.clone(), false).await? {
                break taken;
            }
            if !std::mem::replace(&mut has_waited, true) {
                tracing::warn!(namespace = %into.escaped(), "waiting for another restore into this time series to end");
            }
            tokio::time::sleep(POLL).await;
        };
        let ours = doc! { "_id": id, "token": token };
        let renewal = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_restore_lock(ours.clone())));
        let lock = RestoreLock { control: self.clone(), into: into.clone(), ours, _renewal: renewal };
        if taken.get_i32("holders")? > 1 {
            lock.outwait_inserts(taken.get_array("users")?.len() == 1).await?;
        }
        Ok(lock)
    }

    async fn renew_restore_lock(&self, ours: &Document) -> Result<bool, MongoError> {
        let renew = vec![doc! { "$set": { "expires": now_plus(TERM) } }];
        Ok(self.modify(RESTORES, ours.clone(), renew, false).await?.is_some())
    }

    async fn keep_restore_lock(self, ours: Document) {
        loop {
            tokio::time::sleep(TERM / 5).await;
            if matches!(self.renew_restore_lock(&ours).await, Ok(false)) {
                return;
            }
        }
    }
}

impl RestoreLock {
    /// What each insert carries, so that it can be found among the server's operations.
    pub(in crate::mongo) fn comment(&self) -> String {
        format!("retentiond restores into {}", self.into)
    }

    /// Call it just before each insert.
    pub(in crate::mongo) async fn confirm(&self) -> Result<(), MongoError> {
        loop {
            let asked = Instant::now();
            if !self.control.renew_restore_lock(&self.ours).await? {
                return Err(MongoError::RestoreOvertaken);
            }
            if asked.elapsed() < TERM / 2 {
                return Ok(());
            }
        }
    }

    /// Only once every insert has been answered.
    pub async fn release(&self) -> Result<(), MongoError> {
        self.confirm().await?;
        self.control.remove(RESTORES, self.ours.clone()).await
    }

    /// Where this user cannot see them, it waits out their time limit.
    async fn outwait_inserts(&self, is_same_user: bool) -> Result<(), MongoError> {
        let views = match self.control.mongo.server().await?.topology {
            Topology::Sharded => vec![doc! { "allUsers": true, "localOps": true }, doc! { "allUsers": true }],
            _ => vec![doc! { "allUsers": !is_same_user }],
        };
        let namespace = self.into.escaped();
        for view in views {
            let ours = doc! { "$match": { "command.comment": self.comment() } };
            let pipeline = vec![doc! { "$currentOp": view }, ours, doc! { "$project": { "opid": 1 } }];
            let running = doc! { "aggregate": 1, "pipeline": pipeline, "cursor": {} };
            let mut has_waited = false;
            loop {
                match self.control.mongo.collect("admin", running.clone(), QUICK).await {
                    Err(error) if error.is_forbidden() => {
                        let seconds = WRITE_LIMIT.as_secs();
                        tracing::warn!(%namespace, seconds, "waiting out the inserts of an interrupted restore; with the privilege inprog this is quicker");
                        tokio::time::sleep(WRITE_LIMIT).await;
                        return Ok(());
                    }
                    Ok(inserts) if inserts.is_empty() => break,
                    found => drop(found?),
                }
                if !std::mem::replace(&mut has_waited, true) {
                    tracing::warn!(%namespace, "waiting for the server to finish the inserts of an interrupted restore");
                }
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }
}
