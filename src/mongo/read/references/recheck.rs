//! Repeats the search for what cannot be compared before each delete, since a turn can last for hours.

use std::time::{Duration, Instant};

use bson::Bson;
use tokio::sync::Mutex;

use super::{flaw::ReferenceFlaw, forms::Forms, search::ReferrerSurvey};
use crate::{
    model::Namespace,
    mongo::connect::{Mongo, MongoError},
    policy::Reference,
};

/// Shared by the workers of a pass.
pub struct ReferenceRecheck {
    references: Vec<Reference>,
    limit: Duration,
    last: Mutex<LastSearch>,
}

struct LastSearch {
    /// A search holds for as long again as it took, so that a costly one does not run without a break.
    sound_until: Instant,
    /// For each reference, the keys that it holds for.
    forms: Vec<Forms>,
}

impl ReferenceRecheck {
    /// Each query has `limit`.
    pub fn new(references: Vec<Reference>, limit: Duration) -> Self {
        Self { references, limit, last: Mutex::new(LastSearch { sound_until: Instant::now(), forms: Vec::new() }) }
    }

    /// `due` are the `_id`s of the documents that are about to go.
    pub async fn flaw(
        &self,
        mongo: &Mongo,
        referenced: &Namespace,
        due: impl Iterator<Item = Bson>,
    ) -> Result<Option<ReferenceFlaw>, MongoError> {
        if self.references.is_empty() {
            return Ok(None);
        }
        let (due, mut last) = (Vec::from_iter(due), self.last.lock().await);
        let started = Instant::now();
        let is_outdated = started >= last.sound_until;
        if is_outdated {
            last.forms = vec![Forms::default(); self.references.len()];
        }
        for (reference, searched) in self.references.iter().zip(&mut last.forms) {
            let referrer = mongo.referrer(&reference.collection).await?;
            let survey = ReferrerSurvey { mongo, referenced, reference, referrer, limit: self.limit };
            if let Some(flaw) = survey.flaw(&due, searched).await? {
                return Ok(Some(flaw));
            }
        }
        if is_outdated {
            last.sound_until = Instant::now() + started.elapsed();
        }
        Ok(None)
    }
}
