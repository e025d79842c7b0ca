//! What the control database adds to an audit. It only reads.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::{
    audit::{ControlFacts, Finding, RecordedState, Severity},
    model::{Moment, Namespace, TimeRange, format_duration, shell},
    mongo::{
        Mongo, MongoError,
        control::{ArchivePlace, Brake, Control, Gap, Hold, INTENTS, OpenIntents, Progress},
    },
    policy::{Approving, Code, Config, assign},
    retention::{
        base::{CollectionInfo, Refusal, WorkError, discover},
        holds::{ControlState, HoldCounter, exposures},
        purge::{if_destroyed, is_unlisted},
        run::{losses, referrers},
        ttl::{Margins, held_back, margins, may_brake},
    },
};

const BRAKE_FIX: &str =
    "The TTL is restored once the export has caught up and no hold or pause remains; see `retentiond status`.";
const UNATTENDED_BRAKE_FIX: &str = "Only a daemon whose policy exports this collection restores the TTL. If there is none any \
    more, give the collection a ttl policy and run `retentiond apply`.";
const BEHIND_FIX: &str = "Check that `retentiond run` is running; `retentiond status` says what blocks it.";

/// A daemon that works has deleted a parent's children by then.
const LONGEST_FINISH: Duration = Duration::from_secs(600);

struct ControlAudit<'a> {
    mongo: &'a Mongo,
    config: &'a Config,
    control: Control,
    state: ControlState,
}

/// Fails only if the server cannot be reached. Whatever else cannot be read becomes a finding.
pub async fn load(mongo: &Mongo, config: &Config) -> Result<ControlFacts, MongoError> {
    mongo.server().await?;
    let (control, mut facts) = (mongo.control(&config.daemon.control_database), ControlFacts::default());
    let has_work = config.policies.iter().any(|policy| policy.has_work());
    match ControlState::read(mongo, &control, config).await {
        Ok(state) => ControlAudit { mongo, config, control, state }.add_to(&mut facts, has_work).await,
        // A user who only audits needs no control database.
        Err(error) if !has_work && error.is_forbidden() => {}
        Err(error) => facts.findings.push(unreadable(None, "Holds, brakes, gaps and approvals", error)),
    }
    Ok(facts)
}

impl ControlAudit<'_> {
    async fn add_to(&self, ControlFacts { findings, collections, .. }: &mut ControlFacts, has_work: bool) {
        let Self { mongo, config, ref control, ref state } = *self;
        findings.extend(state.gaps.iter().map(gap_finding));
        // The audit itself reports the databases that cannot be listed.
        let working = discover(mongo, config).await.unwrap_or_default().namespaces;
        let progress = if has_work { control.all_progress().await } else { Ok(Vec::new()) };
        let unknown = |error| findings.push(unreadable(None, "The progress of the exports", error));
        let progress = progress.map_err(unknown).unwrap_or_default();
        for namespace in &working {
            findings.extend(self.losses_and_approvals(namespace, &progress).await);
            findings.extend(self.unfit_families(namespace).await);
        }
        let before = Moment::host_now() - LONGEST_FINISH;
        let left = if has_work { control.open_intents(before).await } else { Ok(Vec::new()) };
        let unknown = |error| findings.push(unreadable(None, "The record of unfinished families", error));
        let left = left.map_err(unknown).unwrap_or_default();
        findings.extend(left.iter().map(|open| children_left(open, &config.daemon.control_database)));
        let used = if has_work { control.used_archives(None).await } else { Ok(BTreeSet::new()) };
        let unknown = |error| findings.push(unreadable(None, "The record of the archives in use", error));
        for used in used.map_err(unknown).unwrap_or_default().iter().dedup_by(|a, b| a.place == b.place) {
            let is_reached = || progress.iter().any(|one| one.archive_id.as_ref() == Some(&used.archive_id));
            let ArchivePlace { namespace, url } = &used.place;
            if !config.has_archive_at(url) && is_unlisted(config, used, is_reached()) && working.contains(namespace) {
                let message =
                    format!("Its archive at {url:?} is not in the policy file, so no search or erase reaches it.");
                let fix = format!("Add it under [archives]. {}.", if_destroyed(&used.place));
                findings.push(on(namespace, Code::Unreadable, Severity::Error, message, &fix));
            }
        }
        let mut held = BTreeSet::new();
        if let Some(followed) = &state.followed {
            for hold in &followed.holds {
                held.extend(followed.held_by(hold).map(|one| one.namespace.clone()));
                findings.extend(unmatched_finding(HoldCounter { mongo, config, followed }, hold).await);
            }
        }
        let missing = self.missing_privileges(&working, &held).await;
        findings.extend(missing.unwrap_or_else(|error| vec![unreadable(None, "This user's privileges", error)]));
        let is_held_below =
            |name: &&Namespace| assign(config, name).members(name).iter().any(|one| one != *name && held.contains(one));
        let with_held_children = working.iter().filter(is_held_below).cloned().collect_vec();
        let racing = working.into_iter().filter(|namespace| assign(config, namespace).races_ttl());
        let concerned: BTreeSet<_> = racing.chain(held).chain(state.brakes.iter().map(Brake::last_name)).collect();
        let checks = stream::iter(concerned).map(|name| async { (self.holds_and_ttls(&name).await, name) });
        for (checked, namespace) in checks.buffer_unordered(config.audit.concurrency).collect::<Vec<_>>().await {
            match checked {
                Ok((recorded, found)) => {
                    findings.extend(found);
                    collections.insert(namespace, recorded);
                }
                Err(error) => findings.push(unreadable(Some(namespace), "Its holds and export margin", error)),
            }
        }
        for parent in with_held_children {
            collections.entry(parent).or_default().has_held_children = true;
        }
        for progress in progress {
            let archived = &mut collections.entry(progress.namespace).or_default().archived;
            *archived = archived.take().into_iter().chain(progress.archived).reduce(TimeRange::joined);
        }
    }

    async fn losses_and_approvals(&self, namespace: &Namespace, progress: &[Progress]) -> Vec<Finding> {
        let (assignment, mut findings) = (assign(self.config, namespace), Vec::new());
        let mut add = |code, message, fix| findings.push(on(namespace, code, Severity::Error, message, fix));
        for loss in losses(progress, namespace, &assignment.policies) {
            let fix = "`retentiond archive verify` names them. Restore them from a backup, or run `retentiond archive write-off`.";
            add(Code::Unreadable, format!("Archived documents cannot be read: {loss}."), fix);
        }
        // A referring collection that cannot be read stops deletion by itself.
        let referrers = referrers(self.mongo, &assignment).await.unwrap_or_default();
        let approving = Approving::new(self.config, namespace, &self.state.approvals, &referrers);
        for policy in &assignment.policies {
            let (name, changes) = (&policy.name, approving.check(policy).changes.join("; "));
            if !changes.is_empty() {
                let message =
                    format!("The policy `{name}` would delete more than before, so deletion waits: {changes}.");
                let fix = "Run `retentiond approve`, which shows how many documents would go, or undo the edit.";
                add(Code::ApprovalNeeded, message, fix);
            }
        }
        findings
    }

    async fn unfit_families(&self, namespace: &Namespace) -> Vec<Finding> {
        let mut findings = Vec::new();
        for policy in
            assign(self.config, namespace).policies.iter().filter(|policy| !policy.links(namespace).is_empty())
        {
            // The audit itself reports what cannot be read, and what has no index.
            if let Ok(Some(info)) = CollectionInfo::observe(self.mongo, namespace).await
                && let Err(WorkError::Refused(why @ (Refusal::NoRelative(_) | Refusal::UnfitRelative(..)))) =
                    info.family(self.mongo, policy, self.config.audit.query_timeout).await
            {
                let message = format!("Policy `{}` neither exports nor deletes here: {why}.", policy.name);
                findings.push(on(
                    namespace,
                    Code::Unsupported,
                    Severity::Error,
                    message,
                    "Do that, or take it out of `children`.",
                ));
            }
        }
        findings
    }

    /// What the daemon's user lacks to park a TTL, or to see late writes. A user who only audits needs neither.
    async fn missing_privileges(
        &self,
        working: &[Namespace],
        held: &BTreeSet<Namespace>,
    ) -> Result<Vec<Finding>, MongoError> {
        let mut findings = Vec::new();
        if working.is_empty() && held.is_empty() || self.control.is_read_only().await? {
            return Ok(findings);
        }
        let rights = self.mongo.rights().await?;
        for namespace in working.iter().chain(held).collect::<BTreeSet<_>>() {
            let assignment = assign(self.config, namespace);
            let is_archived = assignment.policies.iter().any(|policy| policy.store().is_some());
            let needs_brake = (is_archived || held.contains(namespace)) && may_brake(&assignment);
            let cannot_brake = needs_brake && rights.lacks("collMod", namespace);
            let cannot_watch = is_archived && rights.lacks("changeStream", namespace);
            if (cannot_brake || cannot_watch)
                && let Ok(Some(info)) = CollectionInfo::observe(self.mongo, namespace).await
                && (assignment.races_ttl() || info.has_ttl_to_park())
            {
                let fix = "Give it the role that `retentiond roles` prints.";
                let lacks = |severity, what| {
                    on(namespace, Code::PrivilegeMissing, severity, format!("This user lacks {what}."), fix)
                };
                let what = "collMod, so the brake cannot stop TTL from removing unarchived or held documents";
                findings.extend(cannot_brake.then(|| lacks(Severity::Critical, what)));
                let what = "changeStream, so TTL can remove a document before a late edit to it is archived";
                findings.extend((cannot_watch && info.has_change_stream()).then(|| lacks(Severity::Error, what)));
            }
        }
        Ok(findings)
    }

    async fn holds_and_ttls(&self, namespace: &Namespace) -> Result<(RecordedState, Vec<Finding>), WorkError> {
        let Self { mongo, config, ref control, ref state } = *self;
        let (mut recorded, mut findings) = (RecordedState::default(), Vec::new());
        let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok((recorded, findings)) };
        for hold in state.holds().iter().filter(|hold| hold.applies_to(namespace, Some(info.uuid))) {
            let held = hold.filter()?;
            if let Some(exposure) = exposures(mongo, &info, &held, config.audit.query_timeout).await?.first() {
                let message = format!("Documents under the hold {:?} can be removed: {exposure}.", hold.name);
                let fix = format!("To keep them, {}.", exposure.fix());
                findings.push(on(namespace, Code::HoldExposed, Severity::Critical, message, &fix));
            }
            recorded.holds.push(held.query().clone());
        }
        let (assignment, brake) = (assign(config, namespace), state.brake(namespace));
        recorded.braked = held_back(brake, &assignment, info.uuid, info.ttls());
        if let Some((brake, ttl)) = brake.zip(recorded.braked.first()) {
            let (after, field, since) = (format_duration(ttl.after), &ttl.field, brake.since);
            let message = format!("The brake has held back the TTL of {after} on `{field}` since {since}.");
            let fix = if assignment.races_ttl() || brake.is_free_of_export { BRAKE_FIX } else { UNATTENDED_BRAKE_FIX };
            findings.push(on(namespace, Code::BrakeEngaged, Severity::Warning, message, fix));
        }
        if !assignment.races_ttl() {
            return Ok((recorded, findings));
        }
        let behind = |severity, message| on(namespace, Code::ExportBehind, severity, message, BEHIND_FIX);
        match margins(mongo, control, &info, &assignment, brake).await {
            Ok(Margins { measured, refused }) => {
                findings.extend(measured.iter().filter_map(|one| Some(behind(one.lateness()?, one.describe()))));
                let message = refused.first().map(|one| format!("The export cannot follow a TTL: {}.", one.refusal));
                findings.extend(message.map(|message| behind(Severity::Error, message)));
            }
            Err(WorkError::Refused(why)) => {
                findings.push(behind(Severity::Error, format!("Nothing is exported: {why}.")))
            }
            Err(error) => findings.push(unreadable(Some(namespace.clone()), "Its export margin", error)),
        }
        Ok((recorded, findings))
    }
}

async fn unmatched_finding(counter: HoldCounter<'_>, hold: &Hold) -> Option<Finding> {
    let (name, namespace) = (&hold.name, hold.namespace());
    let cause = match counter.unmatched(hold).await {
        Ok(cause) => cause?,
        Err(error) => return Some(unreadable(namespace, &format!("The matches of the hold {name:?}"), error)),
    };
    let message = format!("The hold {name:?} on {} matches nothing: {cause}.", hold.collections().join(", "));
    let fix = "If that is a mistake, add the right hold under another name, then release this one.";
    let severity = if hold.allows_empty { Severity::Warning } else { Severity::Error };
    Some(Finding::new(Code::HoldUnmatched, severity, namespace, message.replace("?.", "?"), fix))
}

fn children_left(OpenIntents { namespace, policy, link }: &OpenIntents, control_database: &str) -> Finding {
    let (parent, child) = (link.parent.escaped(), link.child.escaped());
    let message =
        format!("Policy `{policy}` has deleted documents of {parent} whose children may still be in {child}.");
    let advice = "The daemon deletes them once nothing blocks the policy, no hold keeps them and the policy still has this child; \
                  see `retentiond status`. To leave them where they are, run this.";
    let intents = shell::collection(&Namespace::new(control_database, INTENTS));
    let (root, child) = (shell::quote(&namespace.to_string()), shell::quote(&link.child.to_string()));
    let fix = format!("// {advice}\n{intents}.deleteMany({{namespace: {root}, \"link.child\": {child}}});");
    on(namespace, Code::ChildrenLeft, Severity::Warning, message, &fix)
}

fn gap_finding(Gap { namespace, field, range, is_certain, is_acknowledged, .. }: &Gap) -> Finding {
    let verb = if *is_certain { "removed" } else { "may have removed" };
    let from = if range.from == Moment::MIN { "up".to_owned() } else { format!("from {}", range.from) };
    let message =
        format!("TTL {verb} documents with `{field}` {from} to {} before their last version was exported.", range.to);
    if *is_acknowledged {
        return on(namespace, Code::ExportGap, Severity::Info, message, "Nothing; it has been acknowledged.");
    }
    let fix = "Recover them from a backup if you need them, then run `retentiond acknowledge`.";
    on(namespace, Code::ExportGap, Severity::Critical, message, fix)
}

fn on(namespace: &Namespace, code: Code, severity: Severity, message: String, fix: &str) -> Finding {
    Finding::new(code, severity, Some(namespace.clone()), message, fix)
}

fn unreadable(namespace: Option<Namespace>, what: &str, error: impl std::error::Error) -> Finding {
    let fix = "`retentiond roles` prints the privileges that are needed.";
    Finding::new(Code::Unreadable, Severity::Error, namespace, format!("{what} could not be read: {error}."), fix)
}
