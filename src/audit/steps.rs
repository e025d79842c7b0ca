//! The changes that make one collection's TTLs and indexes match its policies.
//!
//! Whatever removes less comes before whatever removes more. So each state on the way removes only what the first
//! state did, or only what the last one will.

use std::{fmt, time::Duration};

use bson::{Document, doc};

use super::{
    AuditedCollection, Way, capitalised, fix, is_same_rule, is_within,
    rules::series::{self, Granularity},
    scope, spare_name, ttl_name, wanted_ttl, way_to,
};
use crate::{
    model::{Namespace, format_duration},
    mongo::catalog::{Index, Kind, PARKED_TTL, Ttl, gridfs_partner},
    policy::{Expiry, Policy},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Stops a TTL and keeps its index.
    SwitchOff(Ttl),
    /// `from` is `None` where there is no TTL yet.
    SetTtl { ttl: Ttl, from: Option<Duration> },
    /// Builds `index`, which carries `ttl`.
    CreateTtlIndex { ttl: Ttl, index: Index },
    /// Builds an index with no TTL.
    CreateTimeIndex(Index),
    /// Builds an index by which relatives, or the newest documents of a group, are found.
    CreateLookupIndex(Index),
    /// Makes the index of this name visible to queries.
    Unhide(String),
    /// Builds a TTL index on the shards that lack it, and switches it off on all.
    SpreadIndex(Index),
    /// `bucketing` is what `collMod` takes.
    Coarsen { to: Granularity, bucketing: Document },
}

/// An action, and the policy that asks for it.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexChange {
    pub policy: String,
    pub action: Action,
}

#[derive(Debug, Default)]
pub struct Changes {
    /// In the order in which they must be made.
    pub needed: Vec<IndexChange>,
    /// What a policy asks for and cannot have, with the fix.
    pub obstacles: Vec<String>,
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::SwitchOff(_) => "switch-off-ttl",
            Self::SetTtl { from: None, .. } => "add-ttl",
            Self::SetTtl { .. } if self.removes_more().is_some() => "shorten-ttl",
            Self::SetTtl { .. } => "lengthen-ttl",
            Self::CreateTtlIndex { .. } => "create-ttl-index",
            Self::CreateTimeIndex(_) => "create-time-index",
            Self::CreateLookupIndex(_) => "create-lookup-index",
            Self::Unhide(_) => "unhide-index",
            Self::SpreadIndex(_) => "spread-index",
            Self::Coarsen { .. } => "coarsen-granularity",
        }
    }

    /// The TTL that this creates or shortens.
    pub fn removes_more(&self) -> Option<&Ttl> {
        match self {
            Self::SetTtl { ttl, from } if from.is_none_or(|from| ttl.after < from) => Some(ttl),
            Self::CreateTtlIndex { ttl, .. } => Some(ttl),
            _ => None,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = |ttl: &Ttl| {
            let scope = if ttl.filter.is_empty() { String::new() } else { format!(", for {}", scope(&ttl.filter)) };
            format!("{} after `{}`{scope}", format_duration(ttl.after), ttl.field)
        };
        match self {
            Self::SwitchOff(ttl) => write!(f, "Switch off {} ({}).", ttl_name(ttl), rule(ttl)),
            Self::SetTtl { ttl: ttl @ Ttl { index: Some(name), .. }, from: None } => {
                write!(f, "Give the index `{name}` a TTL of {}.", rule(ttl))
            }
            Self::SetTtl { ttl, from } => {
                let from = from.filter(|after| !Ttl { after: *after, ..ttl.clone() }.is_parked());
                let from = from.map_or("off".into(), format_duration);
                write!(f, "Change {} from {from} to {}.", ttl_name(ttl), rule(ttl))
            }
            Self::CreateTtlIndex { ttl, .. } => write!(f, "Create {}: {}.", ttl_name(ttl), rule(ttl)),
            Self::CreateTimeIndex(index) => {
                write!(f, "Create the index `{}` on {}, with no TTL.", index.name(), index.key())
            }
            Self::CreateLookupIndex(index) => {
                write!(f, "Create the index `{}` on {}, for the policy's look-ups.", index.name(), index.key())
            }
            Self::Unhide(name) => write!(f, "Unhide the index `{name}`."),
            Self::SpreadIndex(index) => {
                let name = index.name();
                write!(f, "Build the index `{name}` on the shards that lack it, and switch its TTL off on all.")
            }
            Self::Coarsen { to, .. } => write!(f, "Coarsen the granularity to {}. {}", to.name, series::price(*to)),
        }
    }
}

/// Whether `action` is what the collection needs as it is now.
pub fn is_needed(audited: &AuditedCollection, action: &Action) -> bool {
    match action {
        Action::Coarsen { to, .. } => audited.collection.bucket_span().is_some_and(|span| span < to.span),
        _ => changes(audited).needed.iter().any(|change| change.action == *action),
    }
}

pub fn changes(audited: &AuditedCollection) -> Changes {
    if audited.collection.kind == Kind::View {
        return Changes::default();
    }
    if let Some(clash) = &audited.assignment.clash {
        let clash =
            format!("{}, so nothing is changed here. {}.", capitalised(&clash.cause()), capitalised(clash.fix()));
        return Changes { needed: Vec::new(), obstacles: vec![clash] };
    }
    let mut planner = StepPlanner { audited: audited.clone(), changes: Changes::default() };
    if let Err(obstacle) = planner.spread_indexes() {
        return Changes { needed: Vec::new(), obstacles: vec![obstacle] };
    }
    planner.switch_off_strays();
    for policy in &audited.assignment.policies {
        planner.provide_time_index(policy);
    }
    for policy in &audited.assignment.policies {
        planner.provide_ttl(policy);
    }
    for (policy, field) in audited.unindexed_links() {
        let index = Index(planner.new_index(&field, 1));
        planner.add(policy, Action::CreateLookupIndex(index));
    }
    for policy in &audited.assignment.policies {
        if let Some(key) = audited.missing_group_index(policy) {
            let fields: Vec<&str> = key.keys().map(String::as_str).collect();
            let mut index = planner.new_index(&fields.join("_1_"), 1);
            index.insert("key", key);
            planner.add(policy, Action::CreateLookupIndex(Index(index)));
        }
    }
    if audited.collection.kind == Kind::TimeSeries {
        planner.give_up_on_fixed_indexes();
    }
    planner.changes.needed.sort_by_key(|change| match &change.action {
        action if action.removes_more().is_some() => 2,
        Action::CreateTimeIndex(_) | Action::CreateLookupIndex(_) | Action::Unhide(_) => 1,
        _ => 0,
    });
    planner.changes
}

struct StepPlanner {
    /// Gains each index that is planned, so that later decisions can build on it.
    audited: AuditedCollection,
    changes: Changes,
}

impl StepPlanner {
    fn add(&mut self, policy: &Policy, action: Action) {
        if let Action::CreateTimeIndex(index) | Action::CreateTtlIndex { index, .. } = &action {
            self.audited.indexes.push(index.clone());
        }
        if self.changes.needed.iter().all(|change| change.action != action) {
            self.changes.needed.push(IndexChange { policy: policy.name.clone(), action });
        }
    }

    /// `collMod` fails, or reaches only some shards, while one of them lacks the index.
    fn spread_indexes(&mut self) -> Result<(), String> {
        let audited = self.audited.clone();
        for ttl in audited.ttls() {
            let Some(index) = audited.spread.uneven_index(&ttl) else { continue };
            let Some(policy) = audited.policies_reached(&ttl).pop() else { continue };
            let parked = Ttl { after: PARKED_TTL, ..ttl };
            for part in &mut self.audited.spread.parts {
                let is_rival = |own: &&Index| own.name() == index.name() || own.covers_the_same_as(index);
                if let Some(rival) = part.indexes.iter().find(is_rival).filter(|_| !part.has(index)) {
                    let (rival, shard, name) = (rival.name(), &part.shard, index.name());
                    return Err(format!(
                        "The index `{rival}` on shard `{shard}` stands where other shards have a different one, \
                         `{name}`. Drop one of the two through mongos."
                    ));
                }
                part.indexes.push(index.clone());
                part.ttls.retain(|own| own.index != parked.index);
                part.ttls.push(parked.clone());
            }
            self.audited.indexes.push(index.clone());
            self.add(policy, Action::SpreadIndex(index.clone()));
        }
        Ok(())
    }

    fn switch_off_strays(&mut self) {
        let audited = self.audited.clone();
        for ttl in audited.active_ttls() {
            let tolerates = |policy: &Policy| match wanted_ttl(&audited, policy) {
                Some(wanted) if is_same_rule(&ttl, &wanted) => true,
                Some(wanted) => {
                    ttl.field == wanted.field
                        && ttl.after >= wanted.after
                        && is_within(&ttl.field, &ttl.filter, &wanted.filter)
                }
                // A `ttl` policy without a time field does not say what it wants.
                None => policy.expiry() == Expiry::Ttl,
            };
            if let Some(policy) = audited.policies_reached(&ttl).into_iter().find(|policy| !tolerates(policy)) {
                self.add(policy, Action::SwitchOff(ttl));
            }
        }
    }

    /// An export ahead of TTL gets its index before the TTL, which must wait until the export has read by it.
    fn provide_time_index(&mut self, policy: &Policy) {
        let collection = &self.audited.collection;
        if policy.expiry() == Expiry::Never {
            return;
        }
        let Some(time) = policy.time(collection.own_time_field()) else {
            let name = &policy.name;
            let obstacle = format!("Policy `{name}` has no time_field, and this collection supplies none. Add one.");
            return self.changes.obstacles.push(obstacle);
        };
        let is_needless = policy.expiry() == Expiry::Ttl && !policy.has_work()
            || collection.kind == Kind::TimeSeries
            || self.audited.is_refused_gridfs(policy);
        if is_needless || self.audited.has_time_index(policy, &time.path) {
            return;
        }
        let action = match self.audited.hidden_time_index(policy, &time.path) {
            Some(index) => Action::Unhide(index.name().to_owned()),
            None => Action::CreateTimeIndex(Index(self.new_index(&time.path, 1))),
        };
        self.add(policy, action);
    }

    fn provide_ttl(&mut self, policy: &Policy) {
        let Some(wanted) = wanted_ttl(&self.audited, policy) else { return };
        // Each as it would be without our brake, and as it is.
        let matching = self.audited.unbraked_ttls().into_iter().zip(self.audited.ttls());
        let matching: Vec<(Ttl, Ttl)> = matching.filter(|(ttl, _)| is_same_rule(ttl, &wanted)).collect();
        let Some(earliest) = matching.iter().min_by_key(|(ttl, _)| ttl.after) else {
            return match self.establish(policy, wanted) {
                Ok(action) => self.add(policy, action),
                Err(obstacle) => {
                    self.changes.obstacles.push(format!("Policy `{}` cannot have its TTL. {obstacle}", policy.name))
                }
            };
        };
        // The earliest TTL wins, so a longer one beside it may stay.
        for pair @ (meant, actual) in &matching {
            let is_wrong = meant.after < wanted.after || pair == earliest && meant.after > wanted.after;
            let longest = self.audited.spread.longest(actual);
            if longest != actual.after {
                self.level(policy, actual, longest, wanted.after);
            } else if is_wrong && actual.after != wanted.after {
                let ttl = Ttl { after: wanted.after, ..actual.clone() };
                self.add(policy, Action::SetTtl { ttl, from: Some(actual.after) });
            }
        }
    }

    /// The server refuses `collMod` on the TTL index of a time series. While one is wrong, no TTL may start beside it.
    fn give_up_on_fixed_indexes(&mut self) {
        let fixed = |change: &IndexChange| match &change.action {
            Action::SwitchOff(ttl) | Action::SetTtl { ttl, .. } => ttl.index.clone(),
            _ => None,
        };
        let Changes { needed, obstacles } = &mut self.changes;
        let names: Vec<String> = needed.iter().filter_map(fixed).collect();
        if !names.is_empty() {
            needed.retain(|change| fixed(change).is_none() && change.action.removes_more().is_none());
        }
        obstacles.extend(names.iter().map(|name| {
            let drop = fix::drop_index(self.audited.namespace(), name);
            format!("The TTL of a time series' index cannot be changed. Drop `{name}`, then apply again: {drop}")
        }));
    }

    /// Shards that disagree are lengthened in a step of its own, which no objection to shortening can hold up.
    fn level(&mut self, policy: &Policy, shortest: &Ttl, longest: Duration, wanted: Duration) {
        let set = |from, after| Action::SetTtl { ttl: Ttl { after, ..shortest.clone() }, from: Some(from) };
        if shortest.after < wanted {
            self.add(policy, set(shortest.after, longest.max(wanted)));
        }
        if longest > wanted {
            self.add(policy, set(longest, wanted));
        }
    }

    fn establish(&self, policy: &Policy, wanted: Ttl) -> Result<Action, String> {
        let Namespace { database, collection } = self.audited.namespace();
        let partner = gridfs_partner(collection).filter(|_| self.audited.collection.is_gridfs);
        if partner.is_some_and(|partner| !policy.covers(&Namespace::new(database, &partner))) {
            return Err("TTL on one half of GridFS leaves the other behind. Use expiry = \"managed\".".into());
        }
        let way = way_to(&self.audited, &wanted)
            .map_err(|obstacle| format!("{}. Use expiry = \"managed\".", capitalised(obstacle)))?;
        Ok(match way {
            Way::Change(index) => Action::SetTtl { ttl: Ttl { index, ..wanted }, from: None },
            Way::Create { direction } => {
                let seconds = i32::try_from(wanted.after.as_secs())
                    .map_err(|_| "Its retention is too long for a TTL. Use expiry = \"managed\".")?;
                let mut index = Index(self.new_index(&wanted.field, direction));
                index.0.insert("expireAfterSeconds", seconds);
                if !wanted.filter.is_empty() {
                    index.0.insert("partialFilterExpression", &wanted.filter);
                }
                Action::CreateTtlIndex { ttl: Ttl { index: Some(index.name().to_owned()), ..wanted }, index }
            }
        })
    }

    fn new_index(&self, field: &str, direction: i32) -> Document {
        let name = spare_name(&self.audited, field, direction).unwrap_or_else(|| format!("{field}_{direction}"));
        doc! { "key": { field: direction }, "name": name }
    }
}
