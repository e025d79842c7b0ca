//! How far each collection is, and what blocks it. It only reads.

use std::sync::Arc;

use bson::Uuid;
use itertools::Itertools;
use serde::Serialize;

use super::{
    blockers::BlockerFinder,
    drain::{Attendance, Drain, DrainGauge},
    state::{Hindrance, WorkState},
};
use crate::{
    model::{Moment, Namespace, Placeholders, TimeRange},
    mongo::{
        Mongo,
        control::{Control, LeaseState},
        read::observe::Recount,
    },
    policy::{Config, Expiry, Policy, assign},
    retention::{
        base::{CollectionInfo, WorkError},
        holds::ControlState,
        permit::Blocker,
        pipeline::Due,
        run::{WORTH_A_BATCH, losses},
        ttl::margins,
    },
};

const IN_THE_LAST_TURN: &str = " (in the last turn; each cycle tries again)";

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
    pub blocked_by: Vec<Hindrance>,
    pub state: WorkState,
    #[serde(flatten)]
    pub drain: Drain,
    /// The limits that the policy sets on the rate.
    #[serde(skip)]
    limits: Vec<String>,
    /// A small backlog waits for more until then.
    #[serde(skip)]
    gathers_until: Option<Moment>,
}

impl Status {
    /// `None` without a backlog.
    pub fn progress(&self) -> Option<String> {
        let is_next = self.state <= WorkState::Held && self.lease_holder.is_none();
        let next = is_next.then(|| match self.gathers_until {
            Some(until) => format!("they wait for a fuller batch until {until} at the latest, as batch_age allows"),
            None => "a daemon's next cycle goes on with them".to_owned(),
        });
        Some([self.drain.describe()?].iter().chain(&next).chain(&self.limits).join("; "))
    }

    fn new(namespace: &Namespace, policy: &Policy, blockers: Vec<Blocker>) -> Self {
        let limits = [("max_rate", policy.load().max_rate), ("max_per_cycle", policy.load().max_per_cycle)];
        let limits = limits.into_iter().filter_map(|(key, most)| Some(format!("{key} is {}", most?))).collect();
        Self {
            namespace: namespace.clone(),
            policy: policy.name.clone(),
            expiry: policy.expiry(),
            exported_through: None,
            oldest_due: None,
            deleted: 0,
            margin_seconds: None,
            holds: Vec::new(),
            lease_holder: None,
            last_turn_at: None,
            last_error: None,
            blocked_by: blockers.into_iter().map(Hindrance::from).collect(),
            state: WorkState::Idle,
            drain: Drain::default(),
            limits,
            gathers_until: None,
        }
    }

    fn add_holds_and_brake(&mut self, state: &ControlState, policy: &Policy, uuid: Option<Uuid>) {
        let (namespace, children) = (&self.namespace, policy.links(&self.namespace).below(&self.namespace));
        let holds = state.holds().iter();
        let holds =
            holds.filter(|hold| hold.applies_to(namespace, uuid) || children.iter().any(|child| hold.concerns(child)));
        self.holds = holds.map(|hold| hold.name.clone()).collect();
        let held = self.holds.iter().map(|name| (WorkState::Held, format!("the hold {name:?} keeps its matches")));
        let since = state.brake(namespace).map(|brake| brake.since);
        let braked = since.map(|since| (WorkState::Braked, format!("the brake has held TTL back since {since}")));
        self.blocked_by.extend(held.chain(braked).map(|(state, text)| Hindrance { state, text }));
    }

    fn settled(self) -> Self {
        let is_draining = self.drain.documents_per_second.is_some() && self.drain.backlog != Some(0);
        let states = self.blocked_by.iter().map(|one| one.state).chain(is_draining.then_some(WorkState::Draining));
        Self { state: states.max().unwrap_or(WorkState::Idle), ..self }
    }
}

fn pauses_on(state: &ControlState, namespace: &Namespace) -> Vec<Blocker> {
    state.pauses.iter().filter(|pause| pause.applies_to(namespace)).cloned().map(Blocker::Paused).collect()
}

pub async fn status(mongo: &Mongo, config: &Config, namespaces: Vec<Namespace>) -> Result<Vec<Status>, WorkError> {
    let mut rows = read_rows(mongo, config, namespaces, &[], StatusReader::Person).await?;
    let sums = mongo.control(&config.daemon.control_database).receipt_sums(TimeRange::ALL).await?;
    for row in &mut rows {
        let own = sums.iter().filter(|sum| sum.namespace == row.namespace && sum.policy == row.policy);
        row.deleted = own.map(|sum| sum.deleted).sum();
    }
    Ok(rows)
}

#[derive(Clone, Copy, PartialEq)]
enum StatusReader {
    Person,
    /// It cannot afford to read all that `retain_by` or `keep_last` keeps, only to find the oldest that is due.
    Daemon,
}

/// The `idle` collections cost no command of their own: their rows have only pauses, windows, holds, the brake
/// and an archive that is out of reach.
pub async fn status_without_totals(
    mongo: &Mongo,
    config: &Config,
    namespaces: Vec<Namespace>,
    idle: &[Namespace],
) -> Result<Vec<Status>, WorkError> {
    read_rows(mongo, config, namespaces, idle, StatusReader::Daemon).await
}

async fn read_rows(
    mongo: &Mongo,
    config: &Config,
    namespaces: Vec<Namespace>,
    idle: &[Namespace],
    reader: StatusReader,
) -> Result<Vec<Status>, WorkError> {
    let control = mongo.control(&config.daemon.control_database);
    let state = ControlState::read(mongo, &control, config).await?;
    let (mut finder, mut rows) = (BlockerFinder::new(mongo, config), Vec::new());
    let leases = if namespaces.is_empty() { Vec::new() } else { control.leases().await? };
    for namespace in namespaces {
        let lease = leases.iter().find(|lease| lease.namespace == namespace.to_string());
        for policy in assign(config, &namespace).policies.iter().filter(|policy| policy.has_work()) {
            // A pause also keeps the brake on.
            let blockers =
                if policy.deletes() { finder.of(&namespace, policy).await } else { pauses_on(&state, &namespace) };
            let mut errors = lease.map(|lease| lease.errors_of(&policy.name)).unwrap_or_default();
            let mut row = Status::new(&namespace, policy, blockers);
            row.last_turn_at = lease.and_then(|lease| lease.last_turn_at).map(Moment::from);
            row.last_error = errors.first().cloned();
            if !errors.is_empty() && has_resumed(&control, &row).await {
                (errors, row.last_error) = (Vec::new(), None);
            }
            let filled = fill(&mut row, mongo, config, &state, policy, &leases, reader).await;
            let present = filled.err().map(|error| (error.to_string(), ""));
            for (error, when) in present.into_iter().chain(errors.into_iter().map(|error| (error, IN_THE_LAST_TURN))) {
                if row.blocked_by.iter().all(|known| known.text != error) {
                    row.blocked_by.push(Hindrance::failure(error + when));
                }
            }
            rows.push(row.settled());
        }
    }
    for namespace in idle {
        for policy in assign(config, namespace).policies.iter().filter(|policy| policy.has_work()) {
            let mut blockers = pauses_on(&state, namespace);
            blockers.extend(finder.at_rest(namespace, policy).await);
            let mut row = Status::new(namespace, policy, blockers);
            row.add_holds_and_brake(&state, policy, None);
            rows.push(row.settled());
        }
    }
    Ok(rows)
}

/// Whether the turn under way has deleted anything, since the last one failed.
async fn has_resumed(control: &Control, row: &Status) -> bool {
    let Some(failed_at) = row.last_turn_at else { return false };
    let receipts = control.receipts_since(&row.namespace, &row.policy, failed_at).await;
    receipts.is_ok_and(|receipts| receipts.iter().any(|one| one.at > failed_at && one.deleted > 0))
}

/// The same after a restart, so that the new record takes the old one's place.
pub fn daemon_name(config: &Config) -> String {
    format!("{}, port {}", gethostname::gethostname().to_string_lossy(), config.daemon.listen.port())
}

async fn fill(
    row: &mut Status,
    mongo: &Mongo,
    config: &Config,
    state: &ControlState,
    policy: &Policy,
    leases: &[LeaseState],
    reader: StatusReader,
) -> Result<(), WorkError> {
    let (namespace, control) = (&row.namespace.clone(), mongo.control(&config.daemon.control_database));
    let Some(info) = CollectionInfo::observe(mongo, namespace).await? else { return Ok(()) };
    let now = info.server.now;
    let lease = leases.iter().find(|lease| lease.namespace == namespace.to_string());
    row.lease_holder = lease.filter(|lease| Moment::from(lease.expires) > now).and_then(|lease| lease.holder.clone());
    row.add_holds_and_brake(state, policy, Some(info.uuid));
    let (children, brake) = (policy.links(namespace).below(namespace), state.brake(namespace));
    let is_stopped = row.last_error.is_some() || row.blocked_by.iter().any(|one| one.state.is_stopped());
    let progress = info.progress(&control, policy).await?;
    row.exported_through = progress.exported_through;
    let gathers_until = progress.last_expiry_batch_at.map(|at| at + policy.batch_age).filter(|until| *until > now);
    let mut all = if children.is_empty() { Vec::new() } else { control.all_progress().await? };
    all.retain(|one| one.namespace != *namespace);
    all.push(progress);
    let lost = losses(&all, namespace, &[Arc::new(policy.clone())]);
    row.blocked_by
        .extend(lost.iter().map(|loss| Hindrance::failure(format!("{loss}; `retentiond archive verify` names them"))));
    let access = info.access(&info.scheme(policy)?.time_field, &policy.query())?;
    let cutoff = policy.cutoff(now);
    let placeholders = if policy.expiry() == Expiry::Ttl { Placeholders::Real } else { policy.placeholders };
    let due = Due { mongo, access: &access, query: &policy.query(), placeholders };
    (_, row.oldest_due) = due.start(TimeRange::before(cutoff)).await?;
    if row.oldest_due.take_if(|_| policy.has_group_rules() && reader == StatusReader::Person).is_some() {
        let (rules, query) = (info.group_rules(mongo, policy).await?, policy.query());
        let recount = Recount { access: &access, groups: rules.as_ref(), query, cutoff, placeholders };
        row.oldest_due = mongo.recount(&recount, &config.audit).await?.oldest;
    }
    if policy.deletes() {
        let holds = state.holds().iter().filter(|hold| row.holds.contains(&hold.name));
        let held_since = holds.map(|hold| hold.signature.at).max();
        let attendance = match reader {
            _ if row.lease_holder.is_some() => Attendance::InATurn,
            StatusReader::Person if control.daemons().await?.is_empty() => Attendance::NoDaemon,
            _ => Attendance::BetweenTurns,
        };
        let access = &access;
        let gauge = DrainGauge { mongo, config, namespace, policy, access, leases, held_since, is_stopped, attendance };
        row.drain = gauge.read(row.oldest_due, now).await?;
        row.gathers_until = gathers_until.filter(|_| row.drain.backlog < Some(WORTH_A_BATCH));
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
