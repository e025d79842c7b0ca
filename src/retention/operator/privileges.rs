//! Finds a missing privilege before the daemon needs it.

use std::collections::BTreeSet;

use crate::{
    audit::{Finding, Severity},
    model::Namespace,
    mongo::{Mongo, control::Control},
    policy::{Code, Config, assign},
    retention::{
        base::{CollectionInfo, WorkError},
        ttl::may_brake,
    },
};

/// What the daemon's user lacks to hold a TTL back, or to see late writes. A user who only audits needs neither.
pub async fn missing_privileges(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    working: &[Namespace],
    held: &BTreeSet<Namespace>,
) -> Result<Vec<Finding>, WorkError> {
    let mut findings = Vec::new();
    if working.is_empty() && held.is_empty() || control.is_read_only().await? {
        return Ok(findings);
    }
    let rights = mongo.rights().await?;
    for namespace in working.iter().chain(held).collect::<BTreeSet<_>>() {
        let assignment = assign(config, namespace);
        let is_archived = assignment.policies.iter().any(|policy| policy.store().is_some());
        let cannot_brake =
            (is_archived || held.contains(namespace)) && may_brake(&assignment) && rights.lacks("collMod", namespace);
        let cannot_watch = is_archived && rights.lacks("changeStream", namespace);
        let info = if cannot_brake || cannot_watch {
            CollectionInfo::observe(mongo, namespace).await.ok().flatten()
        } else {
            None
        };
        let Some(info) = info.filter(|info| assignment.races_ttl() || info.has_ttl_to_park()) else {
            continue;
        };
        let lacks = [
            (
                cannot_brake,
                Severity::Critical,
                "collMod, so the brake cannot stop TTL from removing unarchived or held documents",
            ),
            (
                cannot_watch && info.has_change_stream(),
                Severity::Error,
                "changeStream, so TTL can remove a document before a late edit to it is archived",
            ),
        ];
        findings.extend(lacks.into_iter().filter(|(applies, ..)| *applies).map(|(_, severity, what)| {
            let fix = "Give it the role that `retentiond roles` prints.";
            Finding::new(
                Code::PrivilegeMissing,
                severity,
                Some(namespace.clone()),
                format!("This user lacks {what}."),
                fix,
            )
        }));
    }
    Ok(findings)
}
