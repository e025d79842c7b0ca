//! The start of each cycle: finds the work, and records what must be known before a policy or a collection changes.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use crate::{
    model::{Moment, Namespace, Pattern},
    mongo::{
        Mongo, MongoError,
        catalog::Collection,
        connect::Server,
        control::{Control, Hold},
    },
    policy::{Config, PatternShield, PruneCheck, Reach, Shield, assign},
    retention::{
        base::{Discovery, WorkError, discover, list, sign},
        holds::{self, Followed},
        ttl::parking_meanwhile,
    },
};

pub struct Survey {
    pub discovery: Discovery,
    /// Those of its collections that are exported ahead of a TTL.
    pub racing: Vec<Namespace>,
    /// The same, and those where only a hold or a brake concerns a TTL.
    pub guarded: Vec<Namespace>,
    /// A held collection can get a TTL, or a new one can appear and be renamed, long before the next cycle.
    pub has_holds: bool,
    /// What could not be recorded. A collection's turn fails too, if it depends on that.
    pub failures: Vec<WorkError>,
}

pub async fn survey(mongo: &Mongo, config: &Config) -> Result<Survey, MongoError> {
    let (server, discovery) = (mongo.server().await?, discover(mongo, config).await?);
    let control = mongo.control(&config.daemon.control_database);
    let mut racing: BTreeSet<Namespace> =
        discovery.namespaces.iter().filter(|namespace| assign(config, namespace).races_ttl()).cloned().collect();
    let (mut guarded, mut failures, mut has_holds) = (BTreeSet::new(), Vec::new(), false);
    match is_in_use(&control, config).await {
        Ok(false) => {}
        Ok(true) => {
            failures.extend(remember_policies(mongo, &control, config).await.err());
            failures.extend(remember_prune_rules(mongo, &control, config, &discovery.namespaces).await.err());
            let holds = control.holds().await.unwrap_or_default();
            if server.skew <= config.daemon.max_clock_skew {
                failures.extend(release_ended(&control, &holds, server.now).await.err());
            }
            match parking_meanwhile(mongo, config, &holds, holds::follow(mongo, &control, config)).await {
                Ok(followed) => {
                    has_holds = !followed.holds.is_empty();
                    (racing, guarded) = with_ttls(mongo, config, &server, &followed, racing).await;
                }
                // Any of these may have a TTL.
                Err(error) => {
                    failures.push(error);
                    racing.extend(discovery.namespaces.iter().filter(|one| is_archived(config, one)).cloned());
                    has_holds = !holds.is_empty();
                    guarded.extend(holds.into_iter().flat_map(|hold| hold.followed).map(|one| one.namespace));
                }
            }
            let brakes = control.brakes().await.map_err(|error| failures.push(error)).unwrap_or_default();
            guarded.extend(brakes.into_iter().filter(|brake| brake.is_free_of_export).map(|brake| brake.last_name()));
        }
        Err(error) => failures.push(error),
    }
    let found: BTreeSet<&Namespace> = discovery.namespaces.iter().collect();
    racing.retain(|namespace| found.contains(namespace));
    Ok(Survey {
        discovery,
        has_holds,
        guarded: guarded.union(&racing).cloned().collect(),
        racing: racing.into_iter().collect(),
        failures: failures.into_iter().map(WorkError::from).collect(),
    })
}

async fn release_ended(control: &Control, holds: &[Hold], now: Moment) -> Result<(), MongoError> {
    for hold in holds.iter().filter(|hold| hold.until.is_some_and(|until| until < now)) {
        let (detail, signature) = (format!("hold {:?}", hold.name), sign(control, "its time is over").await?);
        control.record("hold-release", hold.namespace().as_ref(), detail, &signature).await?;
        control.release_hold(hold).await?;
    }
    Ok(())
}

fn is_archived(config: &Config, namespace: &Namespace) -> bool {
    assign(config, namespace).policies.iter().any(|policy| policy.store().is_some())
}

/// A daemon that only audits needs no control database, and makes none.
async fn is_in_use(control: &Control, config: &Config) -> Result<bool, MongoError> {
    if config.policies.iter().any(|policy| policy.has_work()) {
        return control.establish().await.map(|_| true);
    }
    match control.identity().await {
        Err(error) if error.is_forbidden() => Ok(false),
        identity => Ok(identity?.is_some() && !control.is_read_only().await?),
    }
}

/// What a policy shields, and where it may delete, must be on record before an edit takes it away.
async fn remember_policies(mongo: &Mongo, control: &Control, config: &Config) -> Result<(), MongoError> {
    let records = control.approval_records().await?;
    // Heirs come last, and must be on record before their forerunners count as absent.
    for reach in Reach::update(config, &records.reaches, &records.approvals).into_iter().rev() {
        if !records.reaches.contains(&reach) {
            control.save_reach(&reach).await?;
        }
    }
    for shield in PatternShield::ahead(config).iter().filter(|shield| !records.pattern_shields.contains(shield)) {
        control.save_pattern_shield(shield).await?;
    }
    let may_shield = config.policies.len() > 1
        || config.policies.iter().any(|policy| policy.retain().is_none())
        || !records.pattern_shields.is_empty();
    let patterns: Vec<&Pattern> =
        config.policies.iter().filter(|_| may_shield).flat_map(|policy| &policy.collections).collect();
    let existing = list(mongo, config, &patterns, &[]).await?.collections.into_iter().map(|one| one.namespace);
    // One that is named in full is shielded before it exists, and one with an approval before it comes back.
    let absent = patterns.iter().filter_map(|pattern| pattern.literal());
    let approved = records.approvals.iter().map(|approval| approval.namespace.clone());
    for namespace in existing.chain(absent).chain(approved).collect::<BTreeSet<Namespace>>() {
        let assignment = assign(config, &namespace);
        let inherited = records.pattern_shields_on(&namespace, &assignment);
        for shield in Shield::all(&namespace, &assignment).into_iter().chain(inherited) {
            if !records.shields.contains(&shield) {
                control.save_shield(&shield).await?;
            }
        }
    }
    Ok(())
}

/// Adds the archived collections that have a TTL to `racing`, and gives the held ones that have one too.
async fn with_ttls(
    mongo: &Mongo,
    config: &Config,
    server: &Server,
    followed: &Followed,
    mut racing: BTreeSet<Namespace>,
) -> (BTreeSet<Namespace>, BTreeSet<Namespace>) {
    let is_held = |one: &Collection| followed.holds.iter().any(|hold| hold.applies_to(&one.namespace, one.uuid));
    let concerned = followed.collections.iter().filter(|one| one.uuid.is_some() && !racing.contains(&one.namespace));
    let checks: Vec<_> = (concerned.filter(|one| is_archived(config, &one.namespace) || is_held(one)))
        .map(|one| async move {
            // One that cannot be seen may have a TTL.
            let may_have_ttl = mongo.layout(server, one).await.map_or(true, |(indexes, spread)| {
                spread.shortest(one.working_ttls(&indexes, server.version)).iter().any(|ttl| !ttl.is_parked())
            });
            may_have_ttl.then_some(one)
        })
        .collect();
    let found: Vec<_> = stream::iter(checks).buffered(config.audit.concurrency).collect().await;
    let (archived, held): (Vec<_>, Vec<_>) =
        found.into_iter().flatten().partition(|one| is_archived(config, &one.namespace));
    racing.extend(archived.into_iter().map(|one| one.namespace.clone()));
    (racing, held.into_iter().map(|one| one.namespace.clone()).collect())
}

/// A longer `archive_retain`, or its end, must be on record before an edit takes it back.
async fn remember_prune_rules(
    mongo: &Mongo,
    control: &Control,
    config: &Config,
    live: &[Namespace],
) -> Result<(), MongoError> {
    let approvals = control.approved_prunings().await?;
    if approvals.is_empty() {
        return Ok(());
    }
    let loaded_at = mongo.server().await?.now - config.loaded.elapsed();
    let mut places: BTreeSet<(&Namespace, String)> =
        approvals.iter().map(|approval| (&approval.namespace, approval.location.clone())).collect();
    for namespace in live {
        let policies = assign(config, namespace).policies;
        places.extend(policies.iter().filter_map(|policy| Some((namespace, policy.store()?.location.to_string()))));
    }
    for (namespace, location) in places {
        let own = approvals.iter().find(|approval| approval.namespace == *namespace && approval.location == location);
        let check = match own.and_then(|approval| approval.heir.as_ref()) {
            Some(heir) => PruneCheck::left_by(config, heir, namespace, &location, &approvals),
            None => PruneCheck::new(config, namespace, &location, &approvals),
        };
        // A daemon that has not been reloaded yet must not undo an approval of the new file.
        if !assign(config, check.heir().unwrap_or(namespace)).policies.is_empty()
            && let Some(approval) = check.renewed()
            && approval.approved_at < loaded_at
            && !approvals.contains(&approval)
        {
            control.renew_approved_pruning(&approval).await?;
        }
    }
    Ok(())
}
