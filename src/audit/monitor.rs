//! Whether the TTL monitor works.

use super::{Code, Finding, Observation, Severity, fix};
use crate::mongo::server::Topology;

pub fn finding(observation: &Observation) -> Option<Finding> {
    let has_ttl = |facts: &&super::Facts| facts.subject.ttls().iter().any(|ttl| !ttl.is_parked());
    let is_needed = observation.collections.iter().any(|facts| has_ttl(&facts));
    let finding = |code, severity, message: &str, fix: &str| Some(Finding::new(code, severity, None, message, fix));
    let monitor = match &observation.monitor {
        Ok(monitor) => monitor,
        Err(_) if !is_needed => return None,
        Err(_) if observation.server.topology == Topology::Sharded => {
            let message = "The TTL monitor runs on each shard, and mongos does not show its state.";
            return finding(Code::Unreadable, Severity::Info, message, "Audit each shard's replica set directly.");
        }
        Err(error) => {
            let message = format!("The state of the TTL monitor is unknown: {error}.");
            return finding(Code::Unreadable, Severity::Warning, &message, "Grant this user the clusterMonitor role.");
        }
    };
    if monitor.is_enabled {
        return None;
    }
    let severity = if is_needed { Severity::Error } else { Severity::Info };
    let advice = format!("{} Check the server's configuration file too.", fix::at_once(waiting(observation)));
    let fix = fix::script(&advice, "db.adminCommand({setParameter: 1, ttlMonitorEnabled: true});");
    finding(Code::MonitorDisabled, severity, "The TTL monitor is off, so no TTL on this server removes anything.", &fix)
}

/// What the monitor would remove in its next pass. A lower bound where a TTL was not counted by its own terms.
fn waiting(observation: &Observation) -> Option<super::Count> {
    let of_collection = |facts: &super::Facts| {
        let ttls: Vec<_> = facts.subject.ttls().into_iter().filter(|ttl| !ttl.is_parked()).collect();
        let is_counted = |watch: &super::Watch, ttl: &crate::mongo::catalog::Ttl| {
            let probe = &watch.probe;
            watch.is_native()
                && (&probe.time.path, watch.retain) == (&ttl.field, ttl.after)
                && fix::is_same_filter(&ttl.field, &probe.scope, &ttl.filter)
        };
        let counted = facts.counted().filter(|(watch, _)| ttls.iter().any(|ttl| is_counted(watch, ttl)));
        let mut due: super::Count = counted.map(|(_, tally)| tally.overdue.size).sum();
        due.exact &=
            facts.failure.is_none() && ttls.iter().all(|ttl| facts.counted().any(|(watch, _)| is_counted(watch, ttl)));
        due
    };
    Some(observation.collections.iter().map(of_collection).sum())
}
