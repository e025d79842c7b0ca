//! Applies every family of rules, and adds up the report.

use std::cmp::Reverse;

use super::{
    cap, coverage, documents, drift,
    facts::{ControlFacts, Facts, Observation},
    finding::{Finding, Severity},
    gridfs, monitor,
    overdue::{self, Pace},
    placeholders, range,
    report::{Ages, CollectionReport, Held, Report, ShardReport, Uncovered},
    series, shards, specs, waive,
    watch::CountPlan,
};
use crate::{
    model::format_duration,
    mongo::{
        catalog::Kind,
        read::observe::{Count, Monitor, TimeTally},
    },
    policy::{Code, Config},
};

pub fn judge(config: &Config, known: &ControlFacts, observation: &Observation) -> Report {
    let shards: Vec<ShardReport> = observation.shards.iter().flatten().map(ShardReport::from).collect();
    let monitor = observation.monitor.as_ref().ok().copied();
    let monitors = monitor.into_iter().chain(shards.iter().filter_map(|shard| shard.monitor));
    let pace = Pace {
        monitor_sleep: monitors.map(|monitor| monitor.sleep).max().unwrap_or(Monitor::DEFAULT_SLEEP),
        daemon_interval: config.daemon.interval,
    };
    let audited = observation.collections.iter().filter(|facts| facts.subject.is_audited());
    let mut collections: Vec<CollectionReport> = audited.map(summary).collect();
    let mut findings = coverage::of_server(config, observation);
    let is_former =
        |finding: &Finding| finding.namespace.as_ref().is_some_and(|name| known.former_names.contains(name));
    findings.retain(|finding| finding.code != Code::PolicyUnmatched || !is_former(finding));
    let unseen = findings.iter().filter(|finding| finding.code == Code::Unreadable);
    collections.extend(unseen.filter_map(|finding| finding.namespace.clone()).map(CollectionReport::unknown));
    collections.sort_by(|a, b| a.namespace.cmp(&b.namespace));

    findings.extend(monitor::findings(observation));
    findings.extend(shards::unknown_lag(config, observation));
    findings.extend(observation.collections.iter().flat_map(|facts| of_collection(facts, pace)));
    findings
        .extend(observation.collections.iter().filter_map(|facts| gridfs::finding(facts, &observation.collections)));
    let uncovered = uncovered(&observation.collections);
    findings.extend(uncovered.iter().map(|collection| {
        let fix = "Add a policy, with expiry = \"never\" if it is meant to keep everything.";
        let place = Some(collection.namespace.clone());
        Finding::new(Code::Uncovered, Severity::Info, place, "It has no policy and no TTL.", fix)
    }));
    findings.extend(known.findings.iter().cloned());

    let mut report = Report { collections, uncovered, monitor, shards, ..Report::empty(observation.server.now) };
    for finding in findings {
        waive::admit(&config.waivers, &mut report, finding);
    }
    report.sort_findings();
    report
}

fn uncovered(all: &[Facts]) -> Vec<Uncovered> {
    let bare = all.iter().filter(|facts| facts.are_indexes_known && !facts.subject.is_audited());
    let mut uncovered: Vec<Uncovered> =
        bare.map(|facts| Uncovered { namespace: facts.subject.namespace().clone(), storage: facts.storage }).collect();
    uncovered.sort_by_key(|collection| Reverse(collection.storage.map(|storage| storage.live_bytes)));
    uncovered
}

fn of_collection(facts: &Facts, pace: Pace) -> Vec<Finding> {
    let subject = &facts.subject;
    let mut findings = coverage::of_collection(facts);
    if !facts.are_indexes_known || subject.collection.kind == Kind::View {
        return findings;
    }
    findings.extend(cap::findings(facts));
    findings.extend(placeholders::findings(facts));
    findings.extend(drift::findings(facts));
    findings.extend(specs::findings(facts));
    findings.extend(shards::of_collection(subject));
    findings.extend(series::findings(facts));
    for (watch, tally) in facts.surveyed() {
        findings.extend(documents::findings(subject, watch, tally));
        findings.extend(range::findings(subject, watch, tally));
        findings.extend(overdue::finding(subject, watch, tally, pace, &findings));
    }
    findings
}

fn never_expiring(watch: &CountPlan, tally: &TimeTally) -> Count {
    let placeholders = if watch.is_native() { Count::default() } else { tally.placeholder.size };
    tally.missing.size + tally.mistyped.group.size + tally.too_early.size + placeholders
}

fn summary(facts: &Facts) -> CollectionReport {
    let subject = &facts.subject;
    let policies = &subject.assignment.policies;
    let of_policies = policies.iter().map(|policy| match policy.retain() {
        Some(retain) => format!("{} {}", policy.expiry().name(), format_duration(retain)),
        None => policy.expiry().name().to_owned(),
    });
    let of_ttls = subject.unbraked_ttls().into_iter().filter(|ttl| subject.policies_reached(ttl).is_empty());
    let of_ttls =
        of_ttls.map(|ttl| format!("ttl {}", if ttl.is_parked() { "off".into() } else { format_duration(ttl.after) }));
    let inert = subject.inert_ttls().into_iter().map(|_| "ttl inert".to_owned()).filter(|_| policies.is_empty());
    // While policies clash, it is undecided which retention a document has.
    let is_known = subject.assignment.clash.is_none() && facts.failure.is_none() && facts.totalled().next().is_some();
    let tallies = || facts.totalled().map(|(_, tally)| tally);
    CollectionReport {
        policies: policies.iter().map(|policy| policy.name.clone()).collect(),
        retention: of_policies.chain(of_ttls).chain(inert).collect(),
        overdue: is_known.then(|| tallies().map(|tally| tally.overdue.size).sum()),
        oldest_overdue_age: facts
            .totalled()
            .chain(facts.surveyed())
            .map(|(watch, tally)| overdue::age(watch, tally))
            .max()
            .filter(|_| is_known),
        never_expiring: is_known.then(|| facts.totalled().map(|(watch, tally)| never_expiring(watch, tally)).sum()),
        storage: facts.storage,
        ages: Ages {
            retain: facts.surveyed().map(|(watch, _)| watch.retain).min(),
            ttl: subject.active_ttls().iter().map(|ttl| ttl.after).min(),
            archived: subject.known.archived,
            held: facts.held().next().map(|_| Held {
                documents: facts.held().map(|tally| tally.overdue.size).sum(),
                oldest: facts.held().filter_map(|tally| tally.oldest).min(),
            }),
        },
        ..CollectionReport::unknown(subject.namespace().clone())
    }
}
