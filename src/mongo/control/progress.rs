//! Checkpoints. They only save work: without one, a pass starts over and finds what is archived already.

use bson::Bson;
use serde::{Deserialize, Serialize};

use super::Control;
use crate::{
    mongo::MongoError,
    policy::{Moment, Namespace},
};

const PROGRESS: &str = "progress";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub namespace: Namespace,
    pub policy: String,
    /// A digest of what the checkpoints depend on: archive, collection UUID, time field and filter.
    pub scope: String,
    /// Every document before this time was exported when the cursor passed it.
    pub exported_through: Option<Moment>,
    /// Where the rolling sweep goes on.
    pub swept_through: Option<Moment>,
    /// Where an unfinished round of deletion goes on.
    pub deleting_from: Option<Moment>,
    pub last_batch_at: Option<Moment>,
}

impl Progress {
    fn id(namespace: &Namespace, policy: &str) -> Bson {
        bson::bson!({ "namespace": namespace.to_string(), "policy": policy })
    }
}

impl Control {
    /// What is recorded under `scope`, or a fresh start.
    pub async fn progress(&self, namespace: &Namespace, policy: &str, scope: &str) -> Result<Progress, MongoError> {
        let stored = self.get::<Progress>(PROGRESS, Progress::id(namespace, policy)).await?;
        Ok(stored.filter(|stored| stored.scope == scope).unwrap_or_else(|| Progress {
            namespace: namespace.clone(),
            policy: policy.to_owned(),
            scope: scope.to_owned(),
            exported_through: None,
            swept_through: None,
            deleting_from: None,
            last_batch_at: None,
        }))
    }

    pub async fn save_progress(&self, progress: &Progress) -> Result<(), MongoError> {
        self.put(PROGRESS, Progress::id(&progress.namespace, &progress.policy), progress).await
    }
}
