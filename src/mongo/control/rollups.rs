//! Where each time series has been rolled up, whatever the policy file says now.

use std::{collections::BTreeSet, time::Duration};

use bson::doc;
use serde::{Deserialize, Serialize};

use super::database::{Control, id};
use crate::{model::Namespace, mongo::connect::MongoError};

const ROLLUPS: &str = "rollups";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RollupRecord {
    pub source: Namespace,
    pub into: Namespace,
    /// Its parts have been compared with the buckets, and every delete since has been noted in them.
    pub is_followed: bool,
    /// The shortest TTL that the source was ever seen to have. What that removed stays gone after the TTL is.
    pub shortest_lifetime: Option<Duration>,
}

impl Control {
    pub async fn rollups(&self, source: &Namespace) -> Result<Vec<RollupRecord>, MongoError> {
        self.all(ROLLUPS, doc! { "source": source.to_string() }).await
    }

    pub async fn save_rollup(&self, rollup: &RollupRecord) -> Result<(), MongoError> {
        self.put(ROLLUPS, id(&rollup.source, &rollup.into.to_string()), rollup).await
    }

    /// Call it before anything is rolled up or deleted. `current` are the rollups in which deletes will be noted.
    pub async fn record_rollups(
        &self,
        source: &Namespace,
        current: &BTreeSet<Namespace>,
        lifetime: Option<Duration>,
    ) -> Result<(), MongoError> {
        let records = self.rollups(source).await?;
        for into in current.iter().chain(records.iter().map(|one| &one.into)).collect::<BTreeSet<_>>() {
            let old = records.iter().find(|one| one.into == *into);
            let new = RollupRecord {
                source: source.clone(),
                into: into.clone(),
                is_followed: old.is_some_and(|old| old.is_followed) && current.contains(into),
                shortest_lifetime: old.and_then(|old| old.shortest_lifetime).into_iter().chain(lifetime).min(),
            };
            if old != Some(&new) {
                self.save_rollup(&new).await?;
            }
        }
        Ok(())
    }
}
