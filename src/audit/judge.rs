//! Applies every family of rules, and adds up the report.

use std::{cmp::Reverse, time::Duration};

use super::{
    Ages, CollectionReport, ControlFacts, CountPlan, Facts, Finding, Held, Observation, Report, Severity, ShardReport,
    Uncovered,
    rules::{
        cap, coverage, documents, drift, gridfs, groups, misuse, monitor, overdue, placeholders, series, shards, space,
        specs,
    },
};
use crate::{
    model::format_duration,
    mongo::{
        catalog::Kind,
        read::observe::{Count, Monitor, TimeTally},
    },
    policy::{Code, Config},
};

pub fn judge(config: &Config, control: &ControlFacts, observation: &Observation) -> Report {
    let shards: Vec<ShardReport> = observation.shards.iter().flatten().map(ShardReport::from).collect();
    let monitor = observation.monitor.as_ref().ok().copied();
    let monitors = monitor.into_iter().chain(shards.iter().filter_map(|shard| shard.monitor));
    let sleep = monitors.map(|monitor| monitor.sleep).max().unwrap_or(Monitor::DEFAULT_SLEEP);
    let listed = observation.collections.iter().filter(|facts| facts.audited.is_audited());
    let mut collections: Vec<CollectionReport> = listed.map(summary).collect();
    let mut findings = coverage::of_server(config, observation);
    let is_former =
        |finding: &Finding| finding.namespace.as_ref().is_some_and(|name| control.former_names.contains(name));
    findings.retain(|finding| finding.code != Code::PolicyUnmatched || !is_former(finding));
    let unseen = findings.iter().filter(|finding| finding.code == Code::Unreadable);
    collections.extend(unseen.filter_map(|finding| finding.namespace.clone()).map(CollectionReport::unknown));
    collections.sort_by(|a, b| a.namespace.cmp(&b.namespace));

    findings.extend(monitor::findings(observation));
    findings.extend(shards::unknown_lag(config, observation));
    findings.extend(observation.collections.iter().flat_map(|facts| of_collection(facts, sleep)));
    findings
        .extend(observation.collections.iter().filter_map(|facts| gridfs::finding(facts, &observation.collections)));
    let uncovered = uncovered(&observation.collections);
    findings.extend(uncovered.iter().map(|collection| {
        let fix = "Add a policy, with expiry = \"never\" if it is meant to keep everything.";
        let place = Some(collection.namespace.clone());
        Finding::new(Code::Uncovered, Severity::Info, place, "It has no policy and no TTL.", fix)
    }));
    findings.extend(control.findings.iter().cloned());

    let observed_at = observation.server.now;
    let mut report = Report { observed_at, collections, uncovered, monitor, shards, ..Report::default() };
    for finding in findings {
        report.add(finding, &config.waivers);
    }
    report.sort_findings();
    report
}

fn uncovered(all: &[Facts]) -> Vec<Uncovered> {
    let bare = all.iter().filter(|facts| facts.are_indexes_known && !facts.audited.is_audited());
    let bare = bare.filter(|facts| facts.audited.assignment.parents.is_empty());
    let mut uncovered: Vec<Uncovered> =
        bare.map(|facts| Uncovered { namespace: facts.audited.namespace().clone(), storage: facts.storage }).collect();
    uncovered.sort_by_key(|collection| Reverse(collection.storage.map(|storage| storage.live_bytes)));
    uncovered
}

pub(super) fn of_collection(facts: &Facts, monitor_sleep: Duration) -> Vec<Finding> {
    let audited = &facts.audited;
    let mut findings = coverage::of_collection(facts);
    if !facts.are_indexes_known || audited.collection.kind == Kind::View {
        return findings;
    }
    findings.extend(cap::findings(facts));
    findings.extend(gridfs::orphans(facts));
    findings.extend(placeholders::findings(facts));
    findings.extend(drift::findings(facts));
    findings.extend(specs::findings(facts));
    findings.extend(misuse::findings(facts));
    findings.extend(groups::findings(facts));
    findings.extend(shards::of_collection(audited));
    findings.extend(series::findings(facts));
    findings.extend(space::finding(facts));
    for (plan, tally) in facts.surveyed() {
        findings.extend(documents::findings(audited, plan, tally, &findings));
        findings.extend(overdue::finding(audited, plan, tally, monitor_sleep, &findings));
    }
    findings
}

fn never_expiring(plan: &CountPlan, tally: &TimeTally) -> Count {
    let placeholders = if plan.is_native() { Count::default() } else { tally.placeholder.size };
    let of_tenants: Count = tally.tenant_doubts.values().map(|group| group.size).sum();
    of_tenants + tally.missing.size + tally.mistyped.group.size + tally.too_early.size + placeholders
}

fn summary(facts: &Facts) -> CollectionReport {
    let audited = &facts.audited;
    let policies = &audited.assignment.policies;
    let of_policies = policies.iter().map(|policy| match policy.retain() {
        Some(retain) => format!("{} {}", policy.expiry().name(), retain.length()),
        None => policy.expiry().name().to_owned(),
    });
    let of_ttls = audited.unbraked_ttls().into_iter().filter(|ttl| audited.policies_reached(ttl).is_empty());
    let of_ttls =
        of_ttls.map(|ttl| format!("ttl {}", if ttl.is_parked() { "off".into() } else { format_duration(ttl.after) }));
    let inert = audited.inert_ttls().into_iter().map(|_| "ttl inert".to_owned()).filter(|_| policies.is_empty());
    // While policies clash, it is undecided which retention a document has.
    let is_known = audited.assignment.clash.is_none() && facts.failure.is_none() && facts.totalled().next().is_some();
    let tallies = || facts.totalled().map(|(_, tally)| tally);
    let ages = facts.totalled().chain(facts.surveyed()).map(|(plan, tally)| overdue::age(plan, tally));
    CollectionReport {
        policies: policies.iter().map(|policy| policy.name.clone()).collect(),
        retention: of_policies.chain(of_ttls).chain(inert).collect(),
        overdue: is_known.then(|| tallies().map(|tally| tally.overdue.size).sum()),
        oldest_overdue_age: ages.max().filter(|_| is_known),
        never_expiring: is_known.then(|| facts.totalled().map(|(plan, tally)| never_expiring(plan, tally)).sum()),
        storage: facts.storage,
        is_deleted_by_daemon: policies.iter().any(|policy| policy.deletes()),
        ages: Ages {
            time: facts.surveyed().next().map(|(plan, _)| plan.probe.time.clone()),
            retain: facts.surveyed().map(|(plan, _)| audited.server.now.since(plan.probe.cutoff)).min(),
            ttl: audited.active_ttls().iter().map(|ttl| ttl.after).min(),
            archived: audited.recorded.archived,
            held: facts.held().next().map(|_| Held {
                documents: facts.held().map(|tally| tally.overdue.size).sum(),
                oldest: facts.held().filter_map(|tally| tally.oldest).min(),
            }),
        },
        ..CollectionReport::unknown(audited.namespace().clone())
    }
}
