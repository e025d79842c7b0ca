//! What must be true before a policy deletes.

use std::{fmt, time::Duration};

use bson::{Document, doc};

use super::{Refusal, WorkError, task::Task};
use crate::{
    archive::Standing,
    mongo::{
        MongoError, code,
        control::{Hold, Pause},
        server::Version,
    },
    policy::{Assignment, Reference, Ruling, all_of, rule_on},
};

/// The layout of buckets is not a public interface of MongoDB.
const NEWEST_TESTED: Version = Version(8, 3);

/// A reason to delete nothing, though export goes on.
pub enum Obstacle {
    Fault(Refusal),
    Wait(Wait),
}

/// Deletion that waits as an operator intends. It is no failure.
#[derive(Clone, Debug)]
pub enum Wait {
    Approval(Vec<String>),
    Paused(Pause),
    Window,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approval(changes) => write!(f, "waiting for `retentiond approve`: {}", changes.join("; ")),
            Self::Paused(Pause { signature, .. }) => {
                write!(f, "paused by {} at {}: {}", signature.by, signature.at, signature.reason)
            }
            Self::Window => f.write_str("outside its delete_windows"),
        }
    }
}

/// `query` less whatever the holds match.
pub fn without_held(query: Document, holds: &[Hold]) -> Result<Document, WorkError> {
    let held: Vec<Document> =
        holds.iter().map(|hold| Ok(hold.filter()?.query().clone())).collect::<Result<_, WorkError>>()?;
    Ok(if held.is_empty() { query } else { all_of([query, doc! { "$nor": held }]) })
}

fn may_delete_buckets(version: Version, allows_untested: bool) -> bool {
    version <= NEWEST_TESTED || allows_untested
}

impl Task<'_> {
    pub(super) async fn obstacle(&self, assignment: &Assignment) -> Result<Option<Obstacle>, WorkError> {
        if let Some(fault) = self.fault(assignment).await? {
            return Ok(Some(Obstacle::Fault(fault)));
        }
        let is_closed =
            self.policy.load.windows.as_ref().is_some_and(|windows| !windows.is_open(self.subject.server.now));
        let wait = match self.unapproved_changes().await? {
            Some(changes) => Some(Wait::Approval(changes)),
            None => self.pause().await?.map(Wait::Paused).or(is_closed.then_some(Wait::Window)),
        };
        Ok(wait.map(Obstacle::Wait))
    }

    async fn fault(&self, assignment: &Assignment) -> Result<Option<Refusal>, WorkError> {
        for reference in &self.policy.references {
            if let Some(flaw) = self.flaw_in(reference).await? {
                return Ok(Some(flaw));
            }
        }
        if self.access.series.is_some()
            && !may_delete_buckets(self.subject.server.version, self.policy.allow_untested_server)
        {
            return Ok(Some(Refusal::UntestedServer));
        }
        let skew = self.subject.server.skew;
        let is_control_ours = match &self.destination {
            Some(destination) => destination.standing == Standing::Ours,
            None => {
                self.job.first_cluster.get_or_init(|| self.cluster.to_owned()) == self.cluster
                    || self.control.is_vouched_for().await?
            }
        };
        Ok(match assignment.clash.clone() {
            Some((first, second)) => Some(Refusal::Clash(first, second)),
            None if skew > self.job.config.daemon.max_clock_skew => {
                Some(Refusal::ClockSkew(Duration::from_secs(skew.as_secs())))
            }
            None => (!is_control_ours).then_some(Refusal::ControlReplaced),
        })
    }

    async fn flaw_in(&self, reference: &Reference) -> Result<Option<Refusal>, WorkError> {
        let (subject, limit) = (self.subject.namespace(), self.job.config.audit.query_timeout);
        match self.mongo.require_referrer(&reference.collection).await {
            Err(MongoError::NoReferrer(missing)) => return Ok(Some(Refusal::NoReferrer(missing))),
            exists => exists?,
        }
        for (collection, field) in [(&reference.collection, &reference.field), (subject, &reference.key)] {
            if self.mongo.knows_nothing_of(collection, field, limit).await? {
                return Ok(Some(Refusal::UnknownField { collection: collection.clone(), field: field.clone() }));
            }
        }
        let field = reference.field.clone();
        match self.mongo.unequal_types(subject, reference, limit).await {
            Err(error) if error.code() == Some(code::MAX_TIME_EXPIRED) => Ok(Some(Refusal::SlowReference(field))),
            types => Ok(types?.map(|[of_key, of_field]| Refusal::UnequalTypes { field, of_key, of_field })),
        }
    }

    /// If there are none, this becomes the last policy that was allowed to delete.
    async fn unapproved_changes(&self) -> Result<Option<Vec<String>>, WorkError> {
        let namespace = self.subject.namespace();
        let stored = self.control.grant(namespace).await?;
        let is_known = stored.iter().flat_map(|grant| &grant.terms).any(|terms| terms.policy == self.policy.name);
        let grants = if is_known { stored.iter().cloned().collect() } else { self.control.grants().await? };
        match rule_on(&self.job.config, &self.policy, namespace, &grants) {
            Ruling::NeedsApproval(changes, _) => return Ok(Some(changes)),
            Ruling::Allowed(grant) if stored.as_ref() != Some(&grant) => self.control.save_grant(&grant).await?,
            Ruling::Allowed(_) => {}
        }
        Ok(None)
    }

    pub(super) async fn pause(&self) -> Result<Option<Pause>, WorkError> {
        Ok(self.control.pause_on(self.subject.namespace()).await?)
    }

    /// What this policy may delete, as of now.
    pub(super) async fn deletable(&self, assignment: &Assignment) -> Result<Document, WorkError> {
        let holds = self.control.holds_on(self.subject.namespace(), Some(self.subject.uuid)).await?;
        without_held(assignment.exclusive_query(&self.policy), &holds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_stay_on_a_server_newer_than_any_tested_unless_the_policy_allows_it() {
        let versions = [Version(5, 0), Version(8, 3), Version(8, 4), Version(9, 0)];
        assert_eq!(versions.map(|version| may_delete_buckets(version, false)), [true, true, false, false]);
        assert_eq!(versions.map(|version| may_delete_buckets(version, true)), [true; 4]);
    }
}
