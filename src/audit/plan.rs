//! What `apply` would do to a whole server, and whether a plan that someone agreed to still stands.

use std::fmt;

use bson::Uuid;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    Facts, FamilyPart, Observation, Severity, fix,
    rules::{coverage, series},
    steps::{self, Action, IndexChange},
    words,
};
use crate::{
    model::{Filter, Moment, Namespace},
    mongo::catalog::Index,
    mongo::read::observe::Count,
    policy::{Code, Config, Expiry, Policy},
};

pub const ID_DIGITS: usize = 16;
/// Time alone makes more documents due. Up to twice as many and this many more is still the plan that was agreed to.
const NATURAL_GROWTH: u64 = 100;

#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// A digest of the steps, and of the collections and policies that they follow from. Counts are no part of it.
    pub id: String,
    pub planned_at: Moment,
    pub steps: Vec<Step>,
    pub managed: Vec<Workload>,
    /// What no step can fix.
    pub obstacles: Vec<Remark>,
    /// What could not be looked at, and so is not planned.
    pub unreadable: Vec<Remark>,
    pub notes: Vec<Remark>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub namespace: Namespace,
    pub policy: String,
    #[serde(rename = "action")]
    pub kind: &'static str,
    pub description: String,
    /// `None` if they could not be counted.
    pub expires_at_once: Option<Count>,
    /// Why `apply` would refuse this step.
    pub objection: Option<String>,
    #[serde(skip)]
    pub action: Action,
    #[serde(skip)]
    pub collection_uuid: Option<Uuid>,
}

/// A number of documents, or a bound on it where counting would cost too much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Estimate {
    pub count: u64,
    pub exact: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    bound: Option<Bound>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Bound {
    Upper,
    Lower,
}

impl Estimate {
    pub const fn exactly(count: u64) -> Self {
        Self { count, exact: true, bound: None }
    }

    pub fn at_most(count: u64) -> Self {
        Self { count, exact: count == 0, bound: (count > 0).then_some(Bound::Upper) }
    }

    pub fn at_least(count: u64) -> Self {
        Self { count, exact: false, bound: Some(Bound::Lower) }
    }
}

impl From<Count> for Estimate {
    fn from(Count { count, exact }: Count) -> Self {
        if exact { Self::exactly(count) } else { Self::at_least(count) }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let documents = words::documents(Count::exactly(self.count));
        match self.bound {
            None => f.write_str(&documents),
            Some(Bound::Upper) => write!(f, "at most {documents} (an upper bound)"),
            Some(Bound::Lower) => write!(f, "at least {documents}"),
        }
    }
}

/// What the daemon would do under one `managed` policy.
#[derive(Debug, Serialize)]
pub struct Workload {
    pub namespace: Namespace,
    pub policy: String,
    /// Where the daemon deletes, only those that it would.
    pub past_retention: Option<Estimate>,
    /// Of those and their families, before compression. An estimate unless they were all read.
    pub bytes: Option<u64>,
    /// The families of those, where the policy has `children`.
    pub family: Vec<FamilyPart>,
    pub archive: Option<String>,
    /// False too where the daemon refuses to.
    pub delete: bool,
    pub description: String,
    /// What keeps it from deleting now, as `status` words it.
    pub blocked_by: Vec<String>,
}

/// How far the daemon would get with a policy, after the plan's own steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prospect {
    Works,
    /// Until time or an operator's word ends the block.
    Waits,
    NeverDeletes,
    Refused,
}

impl Workload {
    /// The daemon's own checks have yet to [`Self::settle`] it.
    pub fn new(namespace: &Namespace, policy: &Policy, past_retention: Option<Count>) -> Self {
        Self {
            namespace: namespace.clone(),
            policy: policy.name.clone(),
            past_retention: past_retention.map(Estimate::from),
            bytes: None,
            family: Vec::new(),
            archive: policy.store().map(|archive| archive.name.clone()),
            delete: policy.deletes(),
            description: String::new(),
            blocked_by: Vec::new(),
        }
    }

    pub fn settle(&mut self, policy: &Policy, prospect: Prospect) {
        self.delete &= matches!(prospect, Prospect::Works | Prospect::Waits);
        let work = match (&self.archive, self.delete) {
            (Some(archive), true) => format!("exports them to `{archive}`, then DELETES them"),
            (Some(archive), false) if prospect != Prospect::Refused => {
                format!("exports them to `{archive}`, and deletes none")
            }
            (None, true) => "DELETES them with no copy".into(),
            (_, false) => "neither exports nor deletes them".into(),
        };
        let size = self.past_retention.map_or("documents that could not be counted".into(), |due| due.to_string());
        let scope = if self.delete { "Past retention, and not kept" } else { "Past retention" };
        let who = if prospect == Prospect::Waits { "Once nothing blocks it, the daemon" } else { "The daemon" };
        let budget =
            policy.load().max_per_cycle.filter(|_| self.delete).map(|most| format!(", up to {most} in a cycle"));
        self.description = format!("{scope}: {size}. {who} {work}{}.", budget.unwrap_or_default());
        self.description.extend(FamilyPart::sentence(&self.family).map(|sentence| format!(" {sentence}")));
    }
}

#[derive(Debug, Serialize)]
pub struct Remark {
    pub namespace: Option<Namespace>,
    pub message: String,
}

/// The part of a plan that someone agreed to. A saved plan is only ever compared, never carried out.
#[derive(Debug, Deserialize)]
pub struct Agreed {
    pub id: String,
    pub steps: Vec<AgreedStep>,
}

#[derive(Debug, Deserialize)]
pub struct AgreedStep {
    expires_at_once: Option<Count>,
}

pub fn plan(config: &Config, observation: &Observation) -> Plan {
    let mut plan = Plan { planned_at: observation.server.now, ..Plan::default() };
    for finding in coverage::of_server(config, observation) {
        let remark = Remark { namespace: finding.namespace, message: finding.message };
        match finding.code {
            Code::Unreadable if finding.severity >= Severity::Error => plan.unreadable.push(remark),
            Code::PolicyUnmatched => plan.notes.push(remark),
            _ => {}
        }
    }
    let covered = observation
        .collections
        .iter()
        .filter(|facts| facts.audited.assignment.policies.len() + facts.audited.assignment.parents.len() > 0);
    let grounds: Vec<serde_json::Value> = covered.filter_map(|facts| plan.add(config, facts)).collect();
    plan.id = hex::encode(&Sha256::digest(json!(grounds).to_string())[..ID_DIGITS / 2]);
    plan
}

impl Plan {
    /// Returns all that this collection's steps depend on, if it has any.
    fn add(&mut self, config: &Config, facts: &Facts) -> Option<serde_json::Value> {
        let audited = &facts.audited;
        let remark = |message| Remark { namespace: Some(audited.namespace().clone()), message };
        if !facts.are_indexes_known {
            let failure = facts.failure.as_ref()?;
            self.unreadable.push(remark(format!("Could not list its indexes: {failure}.")));
            return None;
        }
        let policies = &audited.assignment.policies;
        let managed = policies.iter().filter(|policy| policy.expiry() == Expiry::Managed);
        let average = facts.storage.and_then(|storage| storage.live_bytes.checked_div(storage.documents?));
        let workload = |policy: &Policy| {
            let due = facts.past_retention(&policy.name);
            let bytes = due
                .filter(|due| due.exact || due.count > 0)
                .and_then(|due| average.or((due.count == 0).then_some(0)).map(|each| each * due.count));
            Workload { bytes, ..Workload::new(audited.namespace(), policy, due) }
        };
        self.managed.extend(managed.map(|policy| workload(policy)));
        let mut changes = steps::changes(audited);
        // An index would pass for proof that the name is right.
        let is_absent = |index: &Index| index.key().keys().all(|field| facts.absent_links.contains(field));
        changes.needed.retain(|change| !matches!(&change.action, Action::CreateLookupIndex(index) if is_absent(index)));
        changes.needed.extend(coarsening(config, facts));
        self.obstacles.extend(changes.obstacles.into_iter().map(remark));
        let first = self.steps.len();
        self.steps.extend(changes.needed.into_iter().map(|change| step(facts, change)));
        let actions: Vec<String> = self.steps[first..].iter().map(|step| step.action.to_string()).collect();
        let policies = policies.iter().map(|policy| {
            let (time, archive) = (policy.time(None), policy.store().map(|archive| &archive.name));
            json!([
                policy.name,
                policy.expiry(),
                time,
                policy.retain().map(ToString::to_string),
                policy.query(),
                archive,
                policy.deletes()
            ])
        });
        let ttls = audited.ttls().into_iter().map(|ttl| json!([ttl.index, ttl.field, ttl.after, ttl.filter]));
        let (policies, ttls): (Vec<_>, Vec<_>) = (policies.collect(), ttls.collect());
        let uuid = audited.collection.uuid.map(|uuid| uuid.to_string());
        (!actions.is_empty()).then(|| json!([audited.namespace(), uuid, policies, ttls, actions]))
    }

    pub fn agreed(&self) -> Agreed {
        let steps = self.steps.iter().map(|step| AgreedStep { expires_at_once: step.expires_at_once });
        Agreed { id: self.id.clone(), steps: steps.collect() }
    }

    /// Why this plan is not the one that was agreed to.
    pub fn departure_from(&self, agreed: &Agreed) -> Option<String> {
        if self.id != agreed.id {
            return Some(format!("a TTL, a collection or a policy has changed since plan {} was made", agreed.id));
        }
        self.steps.iter().zip(&agreed.steps).find_map(|(step, agreed)| {
            let before = agreed.expires_at_once.filter(|count| count.exact)?.count;
            let most = before.saturating_mul(2).saturating_add(NATURAL_GROWTH);
            let now = match step.expires_at_once {
                Some(now) if now.exact && now.count <= most => return None,
                Some(now) if now.count > 0 => words::documents(now),
                _ => "an unknown number of documents".into(),
            };
            let name = step.namespace.escaped();
            Some(format!("{now} of {name} would now expire at once, where the plan said {before}"))
        })
    }
}

/// It cannot be undone, so a waiver of the finding is taken as a refusal.
fn coarsening(config: &Config, facts: &Facts) -> Option<IndexChange> {
    let audited = &facts.audited;
    let is_waived = config.waivers.iter().any(|waiver| {
        waiver.covers(Code::TimeseriesGranularity, Some(audited.namespace())) && audited.server.now < waiver.until
    });
    let to = series::coarsening(facts).filter(|_| !is_waived && audited.assignment.clash.is_none())?;
    let action = Action::Coarsen { to, bucketing: series::bucketing(audited, to) };
    Some(IndexChange { policy: audited.assignment.policies.first()?.name.clone(), action })
}

fn step(facts: &Facts, change: IndexChange) -> Step {
    let (audited, IndexChange { policy, action }) = (&facts.audited, change);
    let due = facts.past_retention(&policy);
    let is_covered = |filter| audited.assignment.policies.iter().any(|policy| Filter::implies(filter, &policy.query()));
    let (expires_at_once, effect) = match &action {
        action if action.removes_more().is_some() => (due, fix::effect_of_ttl(audited, facts.tally_of(&policy))),
        Action::SwitchOff(ttl) if !is_covered(&ttl.filter) => {
            (Some(Count::default()), "Documents outside the policies' filters stop expiring too.".into())
        }
        _ => (Some(Count::default()), String::new()),
    };
    Step {
        namespace: audited.namespace().clone(),
        policy,
        kind: action.name(),
        description: format!("{action} {effect}").trim_end().to_owned(),
        expires_at_once,
        objection: None,
        action,
        collection_uuid: audited.collection.uuid,
    }
}
