//! How far each collection is, and what blocks it. It only reads.

use std::sync::Arc;

use serde::Serialize;

use super::blockers::BlockerFinder;
use crate::{
    model::{Moment, Namespace, Placeholders, TimeRange},
    mongo::{Mongo, control::LeaseState, read::observe::Recount},
    policy::{Config, Expiry, Policy, assign},
    retention::{
        base::{CollectionInfo, WorkError},
        holds::ControlState,
        permit::Blocker,
        pipeline::Due,
        run::losses,
        ttl::margins,
    },
};

#[derive(Serialize)]
pub struct Status {
    pub namespace: Namespace,
    pub policy: String,
    pub expiry: Expiry,
    pub exported_through: Option<Moment>,
    /// The time of the oldest document that the policy covers and that is past retention.
    pub oldest_due: Option<Moment>,
    /// By the receipts.
    pub deleted: u64,
    pub margin_seconds: Option<f64>,
    pub holds: Vec<String>,
    pub lease_holder: Option<String>,
    pub last_turn_at: Option<Moment>,
    pub last_error: Option<String>,
    pub blocked_by: Vec<String>,
}

pub async fn status(mongo: &Mongo, config: &Config, namespaces: Vec<Namespace>) -> Result<Vec<Status>, WorkError> {
    let control = mongo.control(&config.daemon.control_database);
    let state = ControlState::read(mongo, &control, config).await?;
    let mut finder = BlockerFinder::new(mongo, config);
    let (deleted, leases) = (control.receipt_sums(TimeRange::ALL).await?, control.leases().await?);
    let mut rows = Vec::new();
    for namespace in namespaces {
        let lease = leases.iter().find(|lease| lease.namespace == namespace.to_string());
        for policy in assign(config, &namespace).policies.iter().filter(|policy| policy.has_work()) {
            let errors = lease.map(|lease| lease.errors_of(&policy.name)).unwrap_or_default();
            let receipts = deleted.iter().filter(|sum| sum.namespace == namespace && sum.policy == policy.name);
            // A pause also keeps the brake on.
            let pauses = state
                .pauses
                .iter()
                .filter(|pause| pause.applies_to(&namespace))
                .cloned()
                .map(Blocker::Paused)
                .collect();
            let blockers = if policy.deletes() { finder.of(&namespace, policy).await } else { pauses };
            let mut row = Status {
                namespace: namespace.clone(),
                policy: policy.name.clone(),
                expiry: policy.expiry(),
                exported_through: None,
                oldest_due: None,
                deleted: receipts.map(|sum| sum.deleted).sum(),
                margin_seconds: None,
                holds: Vec::new(),
                lease_holder: None,
                last_turn_at: lease.and_then(|lease| lease.last_turn_at).map(Moment::from),
                last_error: errors.first().cloned(),
                blocked_by: blockers.iter().map(ToString::to_string).collect(),
            };
            let filled = fill(&mut row, mongo, config, &state, policy, lease).await;
            for error in filled.err().map(|error| error.to_string()).into_iter().chain(errors) {
                if !row.blocked_by.contains(&error) {
                    row.blocked_by.push(error);
                }
            }
            rows.push(row);
        }
    }
    Ok(rows)
}

async fn fill(
    row: &mut Status,
    mongo: &Mongo,
    config: &Config,
    state: &ControlState,
    policy: &Policy,
    lease: Option<&LeaseState>,
) -> Result<(), WorkError> {
    let (namespace, control) = (&row.namespace, mongo.control(&config.daemon.control_database));
    let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok(()) };
    let now = info.server.now;
    row.lease_holder = lease.filter(|lease| Moment::from(lease.expires) > now).and_then(|lease| lease.holder.clone());
    let children = policy.links(namespace).below(namespace);
    let holds = state.holds().iter();
    let holds = holds.filter(|hold| {
        hold.applies_to(namespace, Some(info.uuid)) || children.iter().any(|child| hold.concerns(child))
    });
    row.holds = holds.map(|hold| hold.name.clone()).collect();
    row.blocked_by.extend(row.holds.iter().map(|name| format!("the hold {name:?} keeps its matches")));
    let brake = state.brake(namespace);
    row.blocked_by.extend(brake.map(|brake| format!("the brake has held TTL back since {}", brake.since)));
    let progress = info.progress(&control, policy).await?;
    row.exported_through = progress.exported_through;
    let mut all = if children.is_empty() { Vec::new() } else { control.all_progress().await? };
    all.retain(|one| one.namespace != *namespace);
    all.push(progress);
    let lost = losses(&all, namespace, &[Arc::new(policy.clone())]);
    row.blocked_by.extend(lost.iter().map(|loss| format!("{loss}; `retentiond archive verify` names them")));
    let access = info.access(&info.scheme(policy)?.time_field, &policy.query())?;
    let cutoff = policy.cutoff(now);
    let placeholders = if policy.expiry() == Expiry::Ttl { Placeholders::Real } else { policy.placeholders };
    let due = Due { mongo, access: &access, query: &policy.query(), placeholders };
    (_, row.oldest_due) = due.start(TimeRange::before(cutoff)).await?;
    if row.oldest_due.take_if(|_| policy.has_group_rules()).is_some() {
        let (rules, query) = (info.group_rules(mongo, policy).await?, policy.query());
        let recount = Recount { access: &access, groups: rules.as_ref(), query, cutoff, placeholders };
        row.oldest_due = mongo.recount(&recount, &config.audit).await?.oldest;
    }
    let mut alone = assign(config, namespace);
    alone.policies.retain(|one| one.name == policy.name);
    let margins = margins(mongo, &control, &info, &alone, brake).await?;
    if let Some(unfollowed) = margins.refused.into_iter().next() {
        return Err(unfollowed.refusal.into());
    }
    row.margin_seconds = margins.measured.iter().map(|margin| margin.seconds()).reduce(f64::min);
    Ok(())
}
