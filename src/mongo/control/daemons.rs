//! The daemons that run, for `status`.

use std::time::Duration;

use bson::doc;
use serde::{Deserialize, Serialize};

use super::database::{Control, now_plus};
use crate::mongo::connect::MongoError;

const DAEMONS: &str = "daemons";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RunningDaemon {
    pub name: String,
    #[serde(skip_serializing)]
    pub policy_digest: String,
    pub pace_ratio: f64,
}

impl RunningDaemon {
    /// A daemon that dies cannot take its record away.
    pub const LAPSES_AFTER: Duration = Duration::from_secs(1800);
}

impl Control {
    pub async fn note_daemon(&self, daemon: &RunningDaemon) -> Result<(), MongoError> {
        let RunningDaemon { name, policy_digest, pace_ratio } = daemon;
        let until = now_plus(RunningDaemon::LAPSES_AFTER);
        let fields = doc! { "name": "$_id", "policy_digest": policy_digest, "pace_ratio": pace_ratio, "until": until };
        self.modify(DAEMONS, doc! { "_id": name }, vec![doc! { "$set": fields }], true).await.map(drop)
    }

    /// Takes the lapsed records along.
    pub async fn remove_daemon(&self, name: &str) -> Result<(), MongoError> {
        self.remove(DAEMONS, doc! { "$or": [{ "_id": name }, { "$expr": { "$lte": ["$until", "$$NOW"] } }] }).await
    }

    pub async fn daemons(&self) -> Result<Vec<RunningDaemon>, MongoError> {
        self.all(DAEMONS, doc! { "$expr": { "$gt": ["$until", "$$NOW"] } }).await
    }
}
