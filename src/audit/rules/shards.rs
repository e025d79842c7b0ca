//! Shards that disagree about a TTL, and what could not be seen of them.

use crate::{
    audit::{AuditedCollection, Finding, Observation, Severity, capitalised, fix, ttl_name},
    model::format_duration,
    mongo::catalog::{PARKED_TTL, ShardPart, Ttl},
    policy::{Code, Config},
};

pub fn of_collection(audited: &AuditedCollection) -> Vec<Finding> {
    let uneven = audited.ttls().into_iter().filter(|ttl| audited.spread.longest(ttl) != ttl.after);
    let unknown = audited.spread.refusal.iter().filter(|_| audited.is_audited()).map(|error| {
        let message = format!("Whether its shards agree about TTL is unknown: {error}.");
        audited.finding(Code::Unreadable, Severity::Warning, message, "`retentiond roles` prints the privileges.")
    });
    uneven.map(|ttl| mismatch(audited, &ttl)).chain(unknown).collect()
}

fn mismatch(audited: &AuditedCollection, ttl: &Ttl) -> Finding {
    let spread = &audited.spread;
    let uneven_index = spread.uneven_index(ttl);
    let state = |part: &ShardPart| match part.value_of(ttl) {
        _ if uneven_index.is_some_and(|index| !part.has(index)) => format!("missing on `{}`", part.shard),
        PARKED_TTL => format!("off on `{}`", part.shard),
        after => format!("{} on `{}`", format_duration(after), part.shard),
    };
    let states: Vec<String> = spread.parts.iter().map(state).collect();
    let message = format!("{} differs between shards: {}.", capitalised(&ttl_name(ttl)), states.join(", "));
    let fix = if !audited.policies_reached(ttl).is_empty() {
        "Run `retentiond apply`, which gives every shard what the policy asks for.".into()
    } else if uneven_index.is_some() || spread.longest(ttl) == PARKED_TTL {
        "Say what is meant in a policy. `retentiond plan` then shows how many documents would expire at once, and \
         `retentiond apply` gives it to every shard."
            .into()
    } else {
        let command = fix::change_ttl(audited.namespace(), ttl.index.as_deref(), spread.longest(ttl));
        fix::script("Through mongos, this gives every shard the longest of the values, and removes nothing.", &command)
    };
    audited.finding(Code::TtlShardMismatch, Severity::Error, message, fix)
}

/// It matters only where deletion is meant to wait for secondaries.
pub fn unknown_lag(config: &Config, observation: &Observation) -> Vec<Finding> {
    if config.daemon.max_replication_lag.is_none() || config.policies.iter().all(|policy| !policy.deletes()) {
        return Vec::new();
    }
    let finding = |whose: &str, error, fix| {
        let message = format!(
            "The replication lag of {whose} is unknown, so deletion is paced by how long majority commits take, which does not show one slow secondary of three: {error}."
        );
        Finding::new(Code::Unreadable, Severity::Warning, None, message, fix)
    };
    match &observation.shards {
        Err(error) => vec![finding("the shards", error, "Grant this user the listShards action.")],
        Ok(shards) => {
            let fix = "Let this host reach the shard's members, or limit the load with max_rate.";
            let unknown = shards.iter().filter_map(|shard| Some((&shard.name, shard.lag.as_ref().err()?)));
            unknown.map(|(name, error)| finding(&format!("shard `{name}`"), error, fix)).collect()
        }
    }
}
