//! Whether the TTL monitor works.

use std::time::Duration;

use crate::{
    audit::{CountPlan, Facts, Finding, Observation, Severity, fix, is_same_filter, rough_duration},
    mongo::{
        MongoError,
        catalog::Ttl,
        code,
        connect::Topology,
        read::observe::{Count, Monitor, Shard},
    },
    policy::Code,
};

/// A longer sleep than this is a setting that someone forgot.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
/// What one pass may take before it counts as stuck.
const LONGEST_PASS: Duration = Duration::from_secs(300);
const ON_ATLAS: &str = "Nothing: Atlas shows it to no user of a Free or Flex cluster. If it stops, documents become overdue, and the audit reports those.";

pub fn findings(observation: &Observation) -> Vec<Finding> {
    let is_needed = observation.collections.iter().any(|facts| !facts.audited.active_ttls().is_empty());
    let unknown = |severity, whose: &str, error: &MongoError, fix: &str| {
        let message = format!("The state of the TTL monitor{whose} is unknown: {error}.");
        let (severity, fix) =
            if error.code() == Some(code::ATLAS_FORBIDDEN) { (Severity::Info, ON_ATLAS) } else { (severity, fix) };
        is_needed.then(|| Finding::new(Code::Unreadable, severity, None, message, fix))
    };
    let add_role = "Grant this user the clusterMonitor role.";
    let of_shard = |shard: &Shard| match &shard.monitor {
        Ok(monitor) => fault(observation, monitor, is_needed).map(|finding| on_shard(finding, &shard.name)),
        // A cluster's users cannot log in to its shards, so this is the usual case.
        Err(error) => {
            let fix =
                "Create a user with the same name and password on the shard itself, with the clusterMonitor role.";
            unknown(Severity::Info, &format!(" on shard `{}`", shard.name), error, fix)
        }
    };
    match (observation.server.topology, &observation.shards, &observation.monitor) {
        (Topology::Sharded, Ok(shards), _) => shards.iter().filter_map(of_shard).collect(),
        (Topology::Sharded, Err(error), _) => {
            Vec::from_iter(unknown(Severity::Info, " on the shards", error, add_role))
        }
        (.., Ok(monitor)) => Vec::from_iter(fault(observation, monitor, is_needed)),
        (.., Err(error)) => Vec::from_iter(unknown(Severity::Warning, "", error, add_role)),
    }
}

pub fn on_shard(finding: Finding, shard: &str) -> Finding {
    Finding {
        message: format!("Shard `{shard}`: {}", finding.message),
        fix: fix::script(&format!("On the primary of shard `{shard}`, not through mongos."), &finding.fix),
        ..finding
    }
}

fn fault(observation: &Observation, monitor: &Monitor, is_needed: bool) -> Option<Finding> {
    let exposes_a_hold =
        |facts: &Facts| !facts.audited.recorded.holds.is_empty() && !facts.audited.active_ttls().is_empty();
    let resume = |advice: &str, command: &str| {
        let held = if observation.collections.iter().any(exposes_a_hold) { fix::HELD_TOO } else { "" };
        let effect = fix::expiring(Some(waiting(observation)));
        fix::script(&format!("{effect}{held} {advice}"), &format!("db.adminCommand({command});"))
    };
    let in_file = "Check the server's configuration file too.";
    let (code, severity, message, fix) = if !monitor.is_enabled {
        let severity = if is_needed { Severity::Error } else { Severity::Info };
        let message = "The TTL monitor is off, so no TTL on this server removes anything.".to_owned();
        (Code::MonitorDisabled, severity, message, resume(in_file, "{setParameter: 1, ttlMonitorEnabled: true}"))
    } else if !is_needed {
        return None;
    } else if monitor.is_locked {
        let fix = resume("Wait for the backup that took the lock, if there is one.", "{fsyncUnlock: 1}");
        let message = "The server is under fsyncLock, which stops the TTL monitor.".into();
        (Code::MonitorStalled, Severity::Error, message, fix)
    } else if monitor.sleep > LONGEST_SLEEP {
        let message = format!("The TTL monitor makes a pass only every {}.", rough_duration(monitor.sleep));
        let fix = resume(in_file, "{setParameter: 1, ttlMonitorSleepSecs: 60}");
        (Code::MonitorStalled, Severity::Warning, message, fix)
    } else {
        return without_a_pass(*monitor, monitor.uptime).filter(|_| monitor.passes == 0);
    };
    Some(Finding::new(code, severity, None, message, fix))
}

/// The finding for a monitor that has begun no pass for this long, if that is too long.
pub fn without_a_pass(monitor: Monitor, wait: Duration) -> Option<Finding> {
    (wait > monitor.sleep * 2 + LONGEST_PASS).then(|| {
        let message = format!("The TTL monitor is on, but has begun no pass for {}.", rough_duration(wait));
        let advice = "This shows whether it is busy with one large delete or waits for a lock.";
        let fix = fix::script(advice, "db.currentOp({$all: true, desc: \"TTLMonitor\"});");
        Finding::new(Code::MonitorStalled, Severity::Error, None, message, fix)
    })
}

/// What the monitor would remove in its next pass. A lower bound where a TTL was not counted by its own field and filter.
fn waiting(observation: &Observation) -> Count {
    let of_collection = |facts: &Facts| {
        let ttls = facts.audited.active_ttls();
        let is_counted = |plan: &CountPlan, ttl: &Ttl| {
            let probe = &plan.probe;
            plan.is_native()
                && (&probe.time.path, plan.retain.shortest()) == (&ttl.field, ttl.after)
                && is_same_filter(&ttl.field, &probe.scope, &ttl.filter)
        };
        let counted = facts.totalled().filter(|(plan, _)| ttls.iter().any(|ttl| is_counted(plan, ttl)));
        let mut due: Count = counted.map(|(_, tally)| tally.overdue.size).sum();
        due.exact &=
            facts.failure.is_none() && ttls.iter().all(|ttl| facts.totalled().any(|(plan, _)| is_counted(plan, ttl)));
        due
    };
    let total: Count = observation.collections.iter().map(of_collection).sum();
    Count { exact: total.exact && observation.unlisted.is_empty(), ..total }
}
