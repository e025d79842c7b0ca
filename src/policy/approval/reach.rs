//! The collections on which a policy that has deleted may start to delete without approval.

use serde::{Deserialize, Serialize};

use super::{Approved, DeletionRule};
use crate::{
    model::{Namespace, Pattern},
    policy::{Config, Policy},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    pub policy: String,
    /// Edits only ever narrow them.
    pub(super) patterns: Vec<String>,
    /// Its `collections` when it was last seen.
    written: Vec<String>,
    /// It had left the file when the file was last seen, so no policy that comes now is it under another name.
    is_absent: bool,
}

fn texts(patterns: &[Pattern]) -> Vec<String> {
    patterns.iter().map(ToString::to_string).collect()
}

impl Reach {
    pub fn approved(policy: &Policy) -> Self {
        Self::new(&policy.name, texts(&policy.collections))
    }

    fn new(policy: &str, patterns: Vec<String>) -> Self {
        Self { policy: policy.to_owned(), written: patterns.clone(), patterns, is_absent: false }
    }

    /// What `stored` becomes under `config`. A policy that has none yet gets the patterns in its approvals.
    pub fn update(config: &Config, stored: &[Self], approvals: &[Approved]) -> Vec<Self> {
        let mut reaches = stored.to_vec();
        for rule in approvals.iter().flat_map(|approval| &approval.rules) {
            match reaches.iter().position(|reach| reach.policy == rule.policy) {
                Some(at) if at < stored.len() => {}
                Some(at) => reaches[at].add(&rule.patterns),
                None => reaches.push(Self::new(&rule.policy, rule.patterns.clone())),
            }
        }
        let named = |name: &str| config.policies.iter().find(|policy| policy.name == name);
        // A policy that comes in the very edit in which another goes may be that one, renamed.
        let left: Vec<Self> =
            reaches.iter().filter(|reach| !reach.is_absent && named(&reach.policy).is_none()).cloned().collect();
        for policy in config.policies.iter().filter(|policy| policy.deletes() && !left.is_empty()) {
            let mut forerunners = left.iter().filter(|reach| reach.may_continue_as(policy, approvals)).peekable();
            if forerunners.peek().is_some() && reaches.iter().all(|reach| reach.policy != policy.name) {
                let mut heir = Self::new(&policy.name, Vec::new());
                forerunners.for_each(|reach| heir.add(&reach.patterns));
                reaches.push(heir);
            }
        }
        for reach in &mut reaches {
            reach.is_absent = named(&reach.policy).map(|policy| reach.narrow_to(&policy.collections)).is_none();
        }
        reaches
    }

    /// Whether `policy` has some of its collections, or would delete sooner than it did.
    fn may_continue_as(&self, policy: &Policy, approvals: &[Approved]) -> bool {
        let mut written = self.written.iter().filter_map(|text| text.parse::<Pattern>().ok());
        let mut rules = approvals.iter().flat_map(|approval| &approval.rules).filter(|rule| rule.policy == self.policy);
        written.any(|old| policy.collections.iter().any(|new| old.contains(new) || new.contains(&old)))
            || rules.any(|old| old.outlasts(&DeletionRule::of(policy, &[])))
    }

    fn parsed(&self) -> impl Iterator<Item = Pattern> {
        self.patterns.iter().filter_map(|text| text.parse().ok())
    }

    pub(super) fn includes(&self, namespace: &Namespace) -> bool {
        self.parsed().any(|pattern| pattern.matches(namespace))
    }

    fn add(&mut self, patterns: &[String]) {
        self.patterns.extend_from_slice(patterns);
        self.patterns.sort();
        self.patterns.dedup();
    }

    fn narrow_to(&mut self, new: &[Pattern]) {
        let old: Vec<Pattern> = self.parsed().collect();
        let inside = |inner: &[Pattern], outer: &[Pattern]| -> Vec<String> {
            let kept = inner.iter().filter(|one| outer.iter().any(|other| other.contains(one)));
            kept.map(ToString::to_string).collect()
        };
        (self.patterns, self.written) = (inside(&old, new), texts(new));
        self.add(&inside(new, &old));
    }
}
