//! Whether the daemon may prune a collection's archive as the policies say. Approval belongs to the folder, and is
//! judged for each policy that may have written to it, so that no name, removal or return changes the answer.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Link, Moment, Namespace, Pattern, Period, Placeholders, TimeFormats},
    policy::{Config, Policy, assign},
};

/// When copies expire.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PruneRule {
    #[serde(flatten)]
    retain: Period,
    prunes_placeholders: bool,
    /// What new copies may be dated by.
    times: Vec<(Option<String>, TimeFormats)>,
}

impl PruneRule {
    /// The rule that prunes only what all of `policies` would. `None` keeps for good.
    fn of(policies: &[Arc<Policy>]) -> Option<Self> {
        let retains = policies.iter().map(|policy| policy.archive_retain()).collect::<Option<Vec<_>>>()?;
        let covering = retains.iter().find(|one| !retains.iter().any(|other| one.ever_ends_before(other)));
        // Of a month and 30 days, neither is always the longer.
        let longest = || retains.iter().map(|retain| retain.longest()).max().map(Period::from);
        Some(Self {
            retain: covering.map(|retain| Period::clone(retain)).or_else(longest)?,
            prunes_placeholders: policies.iter().all(|policy| policy.placeholders == Placeholders::Real),
            times: policies.iter().map(|policy| (policy.time_field.clone(), policy.time_formats)).collect(),
        })
    }

    pub fn retain(&self) -> &Period {
        &self.retain
    }

    pub fn placeholders(&self) -> Placeholders {
        if self.prunes_placeholders { Placeholders::Real } else { Placeholders::Undated }
    }
}

/// How `new` prunes more than `old`. The time field matters only to a policy that `writes` further copies.
fn excess(old: Option<&PruneRule>, new: Option<&PruneRule>, writes: bool) -> Option<String> {
    let new = new?;
    Some(match old {
        None => format!("archive_retain is new: {}", new.retain),
        Some(old) if new.retain.ever_ends_before(&old.retain) => {
            format!("archive_retain is shorter: {} in place of {}", new.retain, old.retain)
        }
        Some(old) if new.prunes_placeholders && !old.prunes_placeholders => {
            "archive_retain now reaches placeholder dates".into()
        }
        Some(old) if writes && !new.times.iter().all(|time| old.times.contains(time)) => {
            "archive_retain counts from another time_field or time_format".into()
        }
        Some(_) => return None,
    })
}

/// The rule for each batch of a folder, by the policy that wrote it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PruneRules {
    named: Vec<(String, Option<PruneRule>)>,
    /// For a policy that is gone, or not known.
    others: Option<PruneRule>,
}

impl PruneRules {
    pub fn of(config: &Config, namespace: &Namespace, location: &str) -> Self {
        Self::of_exporting(config, namespace, |own| own == location)
    }

    /// For the batches that the collection `heir` has left under a former name or in a former archive.
    pub fn inherited(config: &Config, heir: &Namespace) -> Self {
        Self::of_exporting(config, heir, |_| true)
    }

    fn of_exporting(config: &Config, namespace: &Namespace, is_meant: impl Fn(&str) -> bool) -> Self {
        let mut policies: Vec<Arc<Policy>> = assign(config, namespace).exporting().cloned().collect();
        policies.retain(|policy| policy.store().is_some_and(|archive| is_meant(&archive.location.to_string())));
        let rule = |policy: &Arc<Policy>| (policy.name.clone(), PruneRule::of(std::slice::from_ref(policy)));
        Self { named: policies.iter().map(rule).collect(), others: PruneRule::of(&policies) }
    }

    /// Nothing from this time on has expired. `None` if nothing ever does.
    pub fn latest_cutoff(&self, now: Moment) -> Option<Moment> {
        self.named.iter().filter_map(|(_, rule)| Some(rule.as_ref()?.retain.cutoff(now))).max()
    }

    pub fn prunes(&self) -> bool {
        self.named.iter().any(|(_, rule)| rule.is_some())
    }

    pub fn rule(&self, writer: Option<&str>) -> Option<&PruneRule> {
        let own = self.named.iter().find(|(name, _)| Some(name.as_str()) == writer);
        own.map_or(&self.others, |(_, rule)| rule).as_ref()
    }

    /// The policy that answers for a batch. The first stands for all that took over from one that is gone.
    pub fn in_charge(&self, writer: Option<&str>) -> Option<&str> {
        self.names().find(|name| Some(*name) == writer).or(self.names().next())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.named.iter().map(|(name, _)| name.as_str())
    }

    fn has(&self, policy: &str) -> bool {
        self.names().any(|name| name == policy)
    }
}

/// What the daemon may prune from one folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovedPruning {
    pub namespace: Namespace,
    pub location: String,
    /// The collection whose policies were approved for a folder that none exports to any more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heir: Option<Namespace>,
    pub approved_at: Moment,
    rules: PruneRules,
    /// The collections to which it extends when they appear.
    patterns: Vec<String>,
}

impl ApprovedPruning {
    fn none(namespace: &Namespace, location: &str, heir: Option<&Namespace>) -> Self {
        Self {
            namespace: namespace.clone(),
            location: location.to_owned(),
            heir: heir.cloned(),
            approved_at: Moment::MIN,
            rules: PruneRules::default(),
            patterns: Vec::new(),
        }
    }

    fn extends_to(&self, namespace: &Namespace) -> bool {
        let files = Link::from_files(namespace).map(|link| link.parent);
        self.patterns.iter().any(|text| files.iter().chain([namespace]).any(|name| Pattern::text_matches(text, name)))
    }
}

/// One folder's rules, held against what was approved.
#[derive(Clone)]
pub struct PruneCheck {
    pub rules: PruneRules,
    approval: ApprovedPruning,
}

impl PruneCheck {
    pub fn new(config: &Config, namespace: &Namespace, location: &str, approvals: &[ApprovedPruning]) -> Self {
        let rules = PruneRules::of(config, namespace, location);
        let under = |approval: &ApprovedPruning| Self {
            rules: rules.clone(),
            approval: ApprovedPruning { namespace: namespace.clone(), ..approval.clone() },
        };
        let here = || approvals.iter().filter(|approval| approval.location == location && approval.heir.is_none());
        let inherited = || {
            let mut checks = here().filter(|approval| approval.extends_to(namespace)).map(under);
            let first = checks.next()?;
            let is_settled = |check: &Self| check.changes().is_empty();
            Some(if is_settled(&first) { first } else { checks.find(is_settled).unwrap_or(first) })
        };
        let own = here().find(|approval| approval.namespace == *namespace).map(under);
        own.or_else(inherited).unwrap_or_else(|| under(&ApprovedPruning::none(namespace, location, None)))
    }

    /// For a folder that `heir` has left behind. No approval of another folder or another heir extends to it.
    pub fn left_by(
        config: &Config,
        heir: &Namespace,
        namespace: &Namespace,
        location: &str,
        approvals: &[ApprovedPruning],
    ) -> Self {
        let is_own = |approval: &&ApprovedPruning| {
            approval.namespace == *namespace && approval.location == location && approval.heir.as_ref() == Some(heir)
        };
        let approval = approvals.iter().find(is_own).cloned();
        let approval = approval.unwrap_or_else(|| ApprovedPruning::none(namespace, location, Some(heir)));
        Self { rules: PruneRules::inherited(config, heir), approval }
    }

    pub fn heir(&self) -> Option<&Namespace> {
        self.approval.heir.as_ref()
    }

    fn allowed(&self, writer: Option<&str>) -> Option<&PruneRule> {
        let old = &self.approval.rules;
        // A policy that comes while another goes may be that one, renamed.
        let is_added = writer.is_some_and(|name| self.rules.has(name) && !old.has(name))
            && old.names().all(|name| self.rules.has(name));
        old.rule(writer).filter(|_| !is_added)
    }

    /// Why the batches of `writer` wait for approval.
    pub fn change(&self, writer: Option<&str>) -> Option<String> {
        let writes = writer.is_some_and(|name| self.rules.has(name));
        excess(self.allowed(writer), self.rules.rule(writer), writes)
    }

    fn writers(&self) -> BTreeSet<&str> {
        self.rules.names().chain(self.approval.rules.names()).collect()
    }

    /// Each policy that waits for approval, and why.
    pub fn changes(&self) -> Vec<(String, String)> {
        let own = self.rules.names().filter_map(|name| Some((name.to_owned(), self.change(Some(name))?)));
        let mut changes: Vec<_> = own.collect();
        let mut former = self.writers().into_iter().filter(|name| !self.rules.has(name)).map(Some).chain([None]);
        if let Some(heir) = self.rules.in_charge(None).filter(|_| changes.is_empty())
            && let Some(change) = former.find_map(|writer| self.change(writer))
        {
            changes.push((heir.to_owned(), format!("for the copies of a policy that is gone, {change}")));
        }
        changes
    }

    /// Whether a batch's writer makes no difference to what becomes of it.
    pub fn is_uniform(&self) -> bool {
        let fate = |writer| {
            (self.rules.rule(writer).map(|rule| (rule.retain(), rule.placeholders())), self.change(writer).is_some())
        };
        self.writers().into_iter().all(|writer| fate(Some(writer)) == fate(None))
    }

    /// The approval, narrowed to what the rules now ask for, so that going back needs approval. `None` if there is none.
    pub fn renewed(&self) -> Option<ApprovedPruning> {
        (self.approval.approved_at > Moment::MIN)
            .then(|| ApprovedPruning { rules: self.settled(|_| false), ..self.approval.clone() })
    }

    /// With `is_for_new_collections`, it extends to the collections that appear under the policies' patterns.
    pub fn approve(&self, approved: &[&Policy], is_for_new_collections: bool, at: Moment) -> ApprovedPruning {
        let is_approved = |name: &str| approved.iter().any(|policy| policy.name == name);
        let is_whole = self.changes().iter().all(|(name, _)| is_approved(name));
        let patterns = approved.iter().filter(|_| is_for_new_collections).flat_map(|policy| &policy.collections);
        ApprovedPruning {
            rules: self.settled(|writer| is_whole || writer.is_some_and(is_approved)),
            patterns: patterns.map(ToString::to_string).collect(),
            approved_at: at,
            ..self.approval.clone()
        }
    }

    fn settled(&self, is_approved: impl Fn(Option<&str>) -> bool) -> PruneRules {
        let rule = |writer: Option<&str>| match is_approved(writer) || self.change(writer).is_none() {
            true => self.rules.rule(writer).cloned(),
            false => self.allowed(writer).cloned(),
        };
        let others = rule(None);
        let named = self.writers().into_iter().map(|name| (name.to_owned(), rule(Some(name))));
        PruneRules { named: named.filter(|(name, rule)| self.rules.has(name) || *rule != others).collect(), others }
    }
}
