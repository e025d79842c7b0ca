//! Repeats the search for what cannot be compared before each delete, since a turn can last for hours.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::{ReferenceFlaw, survey::Survey};
use crate::{
    mongo::{Mongo, MongoError},
    policy::{Namespace, Reference},
};

/// Shared by the workers of a pass.
pub struct Recheck {
    references: Vec<Reference>,
    limit: Duration,
    /// A search holds for as long again as it took, so that a costly one does not run without a break.
    sound_until: Mutex<Instant>,
}

impl Recheck {
    /// Each query has `limit`.
    pub fn new(references: Vec<Reference>, limit: Duration) -> Self {
        Self { references, limit, sound_until: Mutex::new(Instant::now()) }
    }

    pub async fn flaw(&self, mongo: &Mongo, subject: &Namespace) -> Result<Option<ReferenceFlaw>, MongoError> {
        let mut sound_until = self.sound_until.lock().await;
        let started = Instant::now();
        if started < *sound_until {
            return Ok(None);
        }
        for reference in &self.references {
            let referrer = mongo.referrer(&reference.collection).await?;
            if let Some(flaw) = (Survey { mongo, subject, reference, referrer, limit: self.limit }).flaw().await? {
                return Ok(Some(flaw));
            }
        }
        *sound_until = Instant::now() + started.elapsed();
        Ok(None)
    }
}
