//! Keeps the holds in memory while they stay the same, so that each collection's turn need not read them all.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bson::{Document, doc};

use super::{
    database::Control,
    holds::{HOLDS, Hold},
};
use crate::{
    model::Namespace,
    mongo::connect::{MongoError, QUICK, locked},
};

/// The stamp does not show an edit that was made by hand.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// It changes when a hold is placed or released, or follows another collection.
#[derive(Clone, PartialEq)]
pub struct HoldsStamp(Namespace, Vec<Document>);

#[derive(Default)]
pub struct KnownHolds(Mutex<Option<HoldsRead>>);

struct HoldsRead {
    stamp: HoldsStamp,
    read_at: Instant,
    holds: Arc<[Hold]>,
}

impl Control {
    pub async fn holds_stamp(&self) -> Result<HoldsStamp, MongoError> {
        let followed = doc! { "$cond": [{ "$isArray": "$followed" }, { "$size": "$followed" }, 0] };
        let hash = doc! { "$toHashedIndexKey": { "parts": ["$_id", "$at", "$amendments", followed] } };
        // Of 48 bits each, so that the sum stays exact.
        let sums = doc! { "_id": null, "count": { "$sum": 1 }, "hashes": { "$sum": { "$mod": [hash, 1_i64 << 48] } } };
        let holds = Namespace::new(&self.database, HOLDS);
        let row = self.mongo.aggregate(&holds, &[doc! { "$group": sums }], QUICK).await?;
        Ok(HoldsStamp(holds, row))
    }
}

impl KnownHolds {
    /// For planning work. What removes data reads [`Control::holds`] behind its fence.
    pub async fn get(&self, control: &Control) -> Result<Arc<[Hold]>, MongoError> {
        let stamp = control.holds_stamp().await?;
        let is_current = |known: &&HoldsRead| known.stamp == stamp && known.read_at.elapsed() < READ_AGAIN_AFTER;
        if let Some(known) = locked(&self.0).as_ref().filter(is_current) {
            return Ok(known.holds.clone());
        }
        let (read_at, holds) = (Instant::now(), Arc::<[Hold]>::from(control.holds().await?));
        *locked(&self.0) = Some(HoldsRead { stamp, read_at, holds: holds.clone() });
        Ok(holds)
    }
}
