//! Where each time series has been rolled up, whatever the policy file says now.

use std::collections::BTreeSet;

use bson::doc;
use serde::{Deserialize, Serialize};

use super::{Control, id};
use crate::{model::Namespace, mongo::connect::MongoError};

const ROLLUPS: &str = "rollups";

#[derive(Serialize, Deserialize)]
pub struct KnownRollup {
    pub source: Namespace,
    pub into: Namespace,
    /// Its parts have been compared with the buckets, and every delete since has been noted in them.
    pub is_followed: bool,
}

impl Control {
    pub async fn rollups(&self, source: &Namespace) -> Result<Vec<KnownRollup>, MongoError> {
        self.all(ROLLUPS, doc! { "source": source.to_string() }).await
    }

    pub async fn save_rollup(&self, rollup: &KnownRollup) -> Result<(), MongoError> {
        self.put(ROLLUPS, id(&rollup.source, &rollup.into.to_string()), rollup).await
    }

    /// Call it before anything is rolled up or deleted. `current` are the rollups in which deletes will be noted.
    pub async fn record_rollups(&self, source: &Namespace, current: &BTreeSet<Namespace>) -> Result<(), MongoError> {
        let known = self.rollups(source).await?;
        let new = current.iter().filter(|into| known.iter().all(|one| one.into != **into));
        let dropped = known.iter().filter(|one| one.is_followed && !current.contains(&one.into));
        let unfollowed: Vec<Namespace> = new.chain(dropped.map(|one| &one.into)).cloned().collect();
        for into in unfollowed {
            self.save_rollup(&KnownRollup { source: source.clone(), into, is_followed: false }).await?;
        }
        Ok(())
    }
}
