//! `subject hold` and `subject release`. Each collection gets a hold of its own, since each has its own field.

use super::request::{SubjectPlace, SubjectRequest};
use crate::{
    model::Pattern,
    mongo::{MongoError, control::Hold},
    retention::{
        base::{Operator, WorkError},
        operator::Placed,
    },
};

impl SubjectRequest<'_> {
    fn is_its_hold(&self, place: &SubjectPlace, hold: &Hold) -> bool {
        hold.name.starts_with(&format!("{}-", self.name))
            && hold.namespace().as_ref() == Some(&place.namespace)
            && hold.condition == place.matcher.filter.canonical()
    }

    /// Gives each hold with its name, and what is doubtful about the subject's collections. Safe to repeat.
    pub async fn hold(&self, operator: &Operator<'_>) -> Result<(Vec<(String, Placed)>, Vec<String>), WorkError> {
        let (mut all, mut doubts, existing) = (Vec::new(), Vec::new(), operator.control.holds().await?);
        for place in &self.places {
            // The trail keeps a hold's name for good, so that is no place for the identifier.
            let new_name = || format!("{}-{}-{}", self.name, operator.signature.at, place.namespace);
            let name =
                existing.iter().find(|one| self.is_its_hold(place, one)).map_or_else(new_name, |one| one.name.clone());
            let pattern = Pattern::escape(&place.namespace).parse::<Pattern>();
            let pattern = pattern.map_err(|error| MongoError::Reply(error.to_string()))?;
            let hold = operator.new_hold(&name, &[pattern], &place.matcher.filter, true);
            all.push((name, operator.place_hold(hold).await?.ok_or(WorkError::Interrupted)?));
        }
        for place in &self.places {
            doubts.extend(self.doubts(operator.mongo, place).await?);
        }
        Ok((all, doubts))
    }

    /// Gives the names of the holds that it ended.
    pub async fn release(&self, operator: &Operator<'_>) -> Result<Vec<String>, WorkError> {
        let mut released = Vec::new();
        for hold in operator.control.holds().await? {
            if self.places.iter().any(|place| self.is_its_hold(place, &hold)) {
                released.extend(operator.release_hold(&hold.name).await?.map(|hold| hold.name));
            }
        }
        Ok(released)
    }
}
