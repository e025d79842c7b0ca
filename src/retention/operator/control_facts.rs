//! What the control database adds to an audit. It only reads.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream};

use super::privileges::missing_privileges;
use crate::{
    audit::{ControlFacts, Finding, RecordedState, Severity, rough_duration},
    model::{Moment, Namespace, TimeRange, format_duration},
    mongo::{
        Mongo, MongoError,
        catalog::Ttl,
        control::{Brake, Control, Gap, Hold, Pause},
    },
    policy::{ApprovalRecords, Approving, Code, Config, Policy, assign},
    retention::{
        base::{CollectionInfo, WorkError, discover},
        holds::{self, Followed, HoldCounter, exposures},
        run::{losses, referrers},
        ttl::{Margin, Margins, is_brake_abandoned, margins, originals},
    },
};

const BRAKE_FIX: &str =
    "The TTL is restored once the export has caught up and no hold or pause remains; see `retentiond status`.";
const UNATTENDED_BRAKE_FIX: &str = "Only a daemon whose policy exports this collection restores the TTL. If there is none any \
    more, give the collection a ttl policy and run `retentiond apply`.";

/// All that restrains deletion, read once.
#[derive(Default)]
pub struct ControlState {
    /// `None` if there are no holds.
    pub followed: Option<Followed>,
    pub pauses: Vec<Pause>,
    pub brakes: Vec<Brake>,
    pub gaps: Vec<Gap>,
    pub approvals: ApprovalRecords,
}

impl ControlState {
    pub async fn read(mongo: &Mongo, control: &Control, config: &Config) -> Result<Self, MongoError> {
        if control.identity().await?.is_none() {
            return Ok(Self::default());
        }
        let (holds, pauses, brakes, gaps, approvals) = tokio::join!(
            control.holds(),
            control.pauses(),
            control.brakes(),
            control.gaps(),
            control.approval_records()
        );
        let followed = match holds? {
            holds if holds.is_empty() => None,
            holds => Some(holds::trace(mongo, control, config, holds).await?),
        };
        Ok(Self { followed, pauses: pauses?, brakes: brakes?, gaps: gaps?, approvals: approvals? })
    }

    pub fn holds(&self) -> &[Hold] {
        self.followed.as_ref().map_or(&[], |followed| &followed.holds)
    }

    pub fn brake(&self, namespace: &Namespace) -> Option<&Brake> {
        self.brakes.iter().find(|brake| brake.namespace == *namespace)
    }
}

/// Fails only if the server cannot be reached. Whatever else cannot be read becomes a finding.
pub async fn load(mongo: &Mongo, config: &Config) -> Result<ControlFacts, MongoError> {
    mongo.server().await?;
    let control = mongo.control(&config.daemon.control_database);
    let has_work = config.policies.iter().any(|policy| policy.has_work());
    let mut known = ControlFacts::default();
    let state = match ControlState::read(mongo, &control, config).await {
        Ok(state) => state,
        // A user who only audits needs no control database.
        Err(error) if !has_work && error.is_forbidden() => return Ok(known),
        Err(error) => {
            known.findings.push(unreadable(None, "Holds, brakes, gaps and approvals", &error.into()));
            return Ok(known);
        }
    };
    known.findings.extend(state.gaps.iter().map(gap_finding));
    // The audit itself reports the databases that cannot be listed.
    let working = discover(mongo, config).await.map(|discovery| discovery.namespaces).unwrap_or_default();
    let progress = if has_work { control.all_progress().await } else { Ok(Vec::new()) };
    let progress = progress.unwrap_or_else(|error| {
        known.findings.push(unreadable(None, "The progress of the exports", &error.into()));
        Vec::new()
    });
    for namespace in &working {
        let assignment = assign(config, namespace);
        let losses = losses(&progress, namespace, &assignment.policies);
        known.findings.extend(losses.iter().map(|loss| loss_finding(namespace, loss)));
        // A referring collection that cannot be read stops deletion by itself.
        let referrers = referrers(mongo, &assignment).await.unwrap_or_default();
        let approving = Approving::new(config, namespace, &state.approvals, &referrers);
        let waiting =
            |policy: &Arc<Policy>| approval_finding(namespace, &policy.name, &approving.check(policy).changes);
        known.findings.extend(assignment.policies.iter().filter_map(waiting));
    }
    let mut held = BTreeSet::new();
    if let Some(followed) = &state.followed {
        for hold in &followed.holds {
            held.extend(followed.held_by(hold).map(|one| one.namespace.clone()));
            known.findings.extend(unmatched_finding(HoldCounter { mongo, config, followed }, hold).await);
        }
    }
    match missing_privileges(mongo, &control, config, &working, &held).await {
        Ok(findings) => known.findings.extend(findings),
        Err(error) => known.findings.push(unreadable(None, "This user's privileges", &error)),
    }
    let racing = working.into_iter().filter(|namespace| assign(config, namespace).races_ttl());
    let restrained = held.into_iter().chain(state.brakes.iter().map(Brake::last_name));
    let (control, state) = (&control, &state);
    let looks = stream::iter(racing.chain(restrained).collect::<BTreeSet<_>>()).map(|namespace| async move {
        let looked = look_at(mongo, control, config, state, &namespace).await;
        (namespace, looked)
    });
    for (namespace, looked) in looks.buffer_unordered(config.audit.concurrency).collect::<Vec<_>>().await {
        match looked {
            Ok((collection, findings)) => {
                known.findings.extend(findings);
                known.collections.insert(namespace, collection);
            }
            Err(error) => known.findings.push(unreadable(Some(namespace), "Its holds and export margin", &error)),
        }
    }
    for progress in progress {
        let archived = &mut known.collections.entry(progress.namespace).or_default().archived;
        *archived = archived.take().into_iter().chain(progress.archived).reduce(TimeRange::joined);
    }
    Ok(known)
}

async fn unmatched_finding(counter: HoldCounter<'_>, hold: &Hold) -> Option<Finding> {
    let cause = match counter.unmatched(hold).await {
        Ok(cause) => cause?,
        Err(error) => {
            return Some(unreadable(
                hold.namespace(),
                &format!("The matches of the hold {:?}", hold.name),
                &error.into(),
            ));
        }
    };
    let message = format!("The hold {:?} on {} matches nothing: {cause}", hold.name, hold.collections().join(", "));
    let fix = "If that is a mistake, add the right hold under another name, then release this one.";
    let severity = if hold.allows_empty { Severity::Warning } else { Severity::Error };
    Some(Finding::new(Code::HoldUnmatched, severity, hold.namespace(), format!("{message}.").replace("?.", "?"), fix))
}

async fn look_at(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    state: &ControlState,
    namespace: &Namespace,
) -> Result<(RecordedState, Vec<Finding>), WorkError> {
    let (mut known, mut findings) = (RecordedState::default(), Vec::new());
    let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok((known, findings)) };
    let finding = |code, severity, message: String, fix: &str| {
        Finding::new(code, severity, Some(namespace.clone()), message, fix)
    };
    for hold in state.holds().iter().filter(|hold| hold.applies_to(namespace, Some(info.uuid))) {
        let held = hold.filter()?;
        if let Some(exposure) = exposures(mongo, &info, &held, config.audit.query_timeout).await?.first() {
            let message = format!("Documents under the hold {:?} can be removed: {exposure}.", hold.name);
            findings.push(finding(
                Code::HoldExposed,
                Severity::Critical,
                message,
                &format!("To keep them, {}.", exposure.fix()),
            ));
        }
        known.kept.push(held.query().clone());
    }
    let assignment = assign(config, namespace);
    let brake = state.brake(namespace).filter(|brake| !is_brake_abandoned(brake, &assignment));
    let braked = originals(brake, info.uuid, info.ttls()).into_iter().filter(|(ttl, original)| ttl.after != *original);
    known.braked = braked.map(|(ttl, after)| Ttl { after, ..ttl }).collect();
    if let Some((brake, ttl)) = brake.zip(known.braked.first()) {
        let message = format!(
            "The brake has held back the TTL of {} on `{}` since {}.",
            format_duration(ttl.after),
            ttl.field,
            brake.since
        );
        findings.push(finding(
            Code::BrakeEngaged,
            Severity::Warning,
            message,
            if assignment.races_ttl() || brake.is_free_of_export { BRAKE_FIX } else { UNATTENDED_BRAKE_FIX },
        ));
    }
    if !assignment.races_ttl() {
        return Ok((known, findings));
    }
    match margins(mongo, control, &info, &assignment, brake).await {
        Ok(Margins { measured, refused }) => {
            findings.extend(measured.iter().filter_map(|margin| {
                Some(finding(Code::ExportBehind, margin.lateness()?, describe_margin(margin), BEHIND_FIX))
            }));
            findings.extend(refused.first().map(|unfollowed| {
                let message = format!("The export cannot follow a TTL: {}.", unfollowed.refusal);
                finding(Code::ExportBehind, Severity::Error, message, BEHIND_FIX)
            }));
        }
        Err(WorkError::Refused(refusal)) => findings.push(finding(
            Code::ExportBehind,
            Severity::Error,
            format!("Nothing is exported: {refusal}."),
            BEHIND_FIX,
        )),
        Err(error) => findings.push(unreadable(Some(namespace.clone()), "Its export margin", &error)),
    }
    Ok((known, findings))
}

const BEHIND_FIX: &str = "Check that `retentiond run` is running; `retentiond status` says what blocks it.";

fn describe_margin(margin: &Margin) -> String {
    let expires = margin.unexported_from() + margin.track.original;
    let field = &margin.track.ttl.field;
    match expires > margin.now {
        _ if margin.track.is_braked() => {
            format!(
                "The export is behind, and only the brake stops the TTL on `{field}` from removing unexported documents."
            )
        }
        true => format!(
            "The TTL on `{field}` reaches unexported documents in {}.",
            rough_duration(expires.since(margin.now))
        ),
        false => format!("The TTL on `{field}` can remove unexported documents now."),
    }
}

fn gap_finding(gap: &Gap) -> Finding {
    let verb = if gap.is_certain { "removed" } else { "may have removed" };
    let from = if gap.range.from == Moment::MIN { "up".to_owned() } else { format!("from {}", gap.range.from) };
    let message = format!(
        "TTL {verb} documents with `{}` {from} to {} before their last version was exported.",
        gap.field, gap.range.to
    );
    let (severity, fix) = match gap.is_acknowledged {
        true => (Severity::Info, "Nothing; it has been acknowledged."),
        false => {
            (Severity::Critical, "Recover them from a backup if you need them, then run `retentiond acknowledge`.")
        }
    };
    Finding::new(Code::ExportGap, severity, Some(gap.namespace.clone()), message, fix)
}

fn loss_finding(namespace: &Namespace, loss: &str) -> Finding {
    let message = format!("Archived documents cannot be read: {loss}.");
    let fix =
        "`retentiond archive verify` names them. Restore them from a backup, or run `retentiond archive write-off`.";
    Finding::new(Code::Unreadable, Severity::Error, Some(namespace.clone()), message, fix)
}

fn approval_finding(namespace: &Namespace, policy: &str, changes: &[String]) -> Option<Finding> {
    let message =
        format!("The policy `{policy}` would delete more than before, so deletion waits: {}.", changes.join("; "));
    let fix = "Run `retentiond approve`, which shows how many documents would go, or undo the edit.";
    (!changes.is_empty())
        .then(|| Finding::new(Code::ApprovalNeeded, Severity::Error, Some(namespace.clone()), message, fix))
}

fn unreadable(namespace: Option<Namespace>, what: &str, error: &WorkError) -> Finding {
    Finding::new(
        Code::Unreadable,
        Severity::Error,
        namespace,
        format!("{what} could not be read: {error}."),
        "`retentiond roles` prints the privileges that are needed.",
    )
}
