//! What the control database adds to an audit. It only reads.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::{
    WorkError,
    approval::unapproved,
    discover,
    steer::exposing,
    subject::Subject,
    ttl::{Margin, Margins, is_brake_abandoned, margins, originals},
};
use crate::{
    audit::{Code, Finding, Known, KnownCollection, Severity, rough_duration},
    mongo::{
        Mongo, MongoError,
        catalog::{Collection, Ttl},
        code,
        control::{Brake, Control, Gap, Hold, Pause},
    },
    policy::{Config, Grant, Namespace, TimeRange, assign, format_duration},
};

const BRAKE_FIX: &str =
    "It lets go once the export has caught up and no hold or pause remains; see `retentiond status`.";
const UNATTENDED_BRAKE_FIX: &str = "Only a daemon whose policy exports this collection lets go. If there is none any \
    more, give the collection a ttl policy and run `retentiond apply`.";

/// All that restrains deletion, read once.
#[derive(Default)]
pub(super) struct ControlState {
    pub holds: Vec<Hold>,
    pub pauses: Vec<Pause>,
    pub brakes: Vec<Brake>,
    pub gaps: Vec<Gap>,
    pub grants: Vec<Grant>,
}

impl ControlState {
    pub async fn read(control: &Control) -> Result<Self, MongoError> {
        if control.identity().await?.is_none() {
            return Ok(Self::default());
        }
        let (holds, pauses, brakes, gaps, grants) =
            tokio::join!(control.holds(), control.pauses(), control.brakes(), control.gaps(), control.grants());
        Ok(Self { holds: holds?, pauses: pauses?, brakes: brakes?, gaps: gaps?, grants: grants? })
    }

    pub fn brake(&self, namespace: &Namespace) -> Option<&Brake> {
        self.brakes.iter().find(|brake| brake.namespace == *namespace)
    }
}

/// Fails only if the server cannot be reached. Whatever else cannot be read becomes a finding.
pub async fn load(mongo: &Mongo, config: &Config) -> Result<Known, MongoError> {
    mongo.server().await?;
    let control = mongo.control(&config.daemon.control_database);
    let has_work = config.policies.iter().any(|policy| policy.has_work());
    let mut known = Known::default();
    let state = match ControlState::read(&control).await {
        Ok(state) => state,
        // A user who only audits needs no control database.
        Err(error) if !has_work && error.code() == Some(code::UNAUTHORIZED) => return Ok(known),
        Err(error) => {
            known.findings.push(unreadable(None, "Holds, brakes, gaps and approvals", &error.into()));
            return Ok(known);
        }
    };
    known.findings.extend(state.gaps.iter().map(gap_finding));
    // The audit itself reports the databases that cannot be listed.
    let working = discover(mongo, config).await.map(|discovery| discovery.namespaces).unwrap_or_default();
    for namespace in &working {
        let policies = assign(config, namespace).policies;
        known.findings.extend(policies.iter().filter_map(|policy| {
            approval_finding(namespace, &policy.name, &unapproved(config, policy, namespace, &state.grants))
        }));
    }
    let racing = working.into_iter().filter(|namespace| assign(config, namespace).races_ttl());
    let restrained = state
        .holds
        .iter()
        .map(|hold| hold.namespace.clone())
        .chain(held_by_uuid(mongo, &state.holds).await)
        .chain(state.brakes.iter().map(|brake| brake.namespace.clone()));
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
    // It only decorates a page, so a failure is no finding.
    for progress in if has_work { control.all_progress().await.unwrap_or_default() } else { Vec::new() } {
        let archived = &mut known.collections.entry(progress.namespace).or_default().archived;
        *archived = archived.take().into_iter().chain(progress.archived).reduce(TimeRange::joined);
    }
    Ok(known)
}

/// The present names of the held collections, which may have been renamed within their databases.
async fn held_by_uuid(mongo: &Mongo, holds: &[Hold]) -> Vec<Namespace> {
    let mut held = Vec::new();
    for database in holds.iter().map(|hold| &hold.namespace.database).collect::<BTreeSet<_>>() {
        let collections = mongo.collections(database).await.unwrap_or_default().into_iter();
        let is_held = |one: &Collection| holds.iter().any(|hold| hold.applies_to(&one.namespace, one.uuid));
        held.extend(collections.filter(is_held).map(|collection| collection.namespace));
    }
    held
}

async fn look_at(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    state: &ControlState,
    namespace: &Namespace,
) -> Result<(KnownCollection, Vec<Finding>), WorkError> {
    let (mut known, mut findings) = (KnownCollection::default(), Vec::new());
    let Some(subject) = Subject::observe(mongo, namespace).await? else { return Ok((known, findings)) };
    let finding = |code, severity, message: String, fix: &str| {
        Finding::new(code, severity, Some(namespace.clone()), message, fix)
    };
    for hold in state.holds.iter().filter(|hold| hold.applies_to(namespace, Some(subject.uuid))) {
        let held = hold.filter()?;
        if let Some(ttl) = exposing(subject.ttls(), &held).first() {
            let message = format!("The TTL on `{}` can remove documents under the hold {:?}.", ttl.field, hold.name);
            let fix = "Set brake = true on a ttl policy with an archive, or change to expiry = \"managed\" and run `retentiond apply`.";
            findings.push(finding(Code::HoldExposed, Severity::Critical, message, fix));
        }
        known.kept.push(held.query().clone());
    }
    let assignment = assign(config, namespace);
    let brake = state.brake(namespace).filter(|_| !is_brake_abandoned(&assignment));
    let braked =
        originals(brake, subject.uuid, subject.ttls()).into_iter().filter(|(ttl, original)| ttl.after != *original);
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
            if assignment.races_ttl() { BRAKE_FIX } else { UNATTENDED_BRAKE_FIX },
        ));
    }
    match margins(mongo, control, &subject, &assignment, brake).await {
        Ok(Margins { measured, refused }) => {
            findings.extend(measured.iter().filter_map(|margin| {
                Some(finding(Code::ExportBehind, margin.lateness()?, describe_margin(margin), BEHIND_FIX))
            }));
            findings.extend(refused.first().map(|(_, refusal)| {
                let message = format!("The export cannot follow a TTL: {refusal}.");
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
            format!("The export is behind, and only the brake keeps the TTL on `{field}` from unexported documents.")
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
    let message = format!(
        "TTL {verb} documents with `{}` from {} to {} before they were exported.",
        gap.field, gap.range.from, gap.range.to
    );
    let (severity, fix) = match gap.is_acknowledged {
        true => (Severity::Info, "Nothing; it has been acknowledged."),
        false => (
            Severity::Critical,
            "Recover them from a backup if you need them, then run `retentiond acknowledge`. brake = true prevents most gaps.",
        ),
    };
    Finding::new(Code::ExportGap, severity, Some(gap.namespace.clone()), message, fix)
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
