//! How a turn went for each policy, and how one that failed is kept out of the way of the others.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Outcome, WorkError};
use crate::mongo::control::{PolicyFailure, TurnErrors};

/// A failure that comes sooner than this costs the other policies nothing.
const SLOW: Duration = Duration::from_secs(1);
/// Leaves the other policies nine tenths of the time.
const REST_PER_COST: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Setback {
    /// `None` if it concerns the whole collection.
    pub policy: Option<String>,
    pub error: Arc<WorkError>,
    at: Instant,
    /// The time that the failing steps took.
    cost: Duration,
}

/// When a policy works within a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    First,
    Last,
    LastUnlessBacklog,
    Out,
}

impl Setback {
    pub(super) fn place(&self, is_one_off: bool, now: Instant) -> Place {
        let rest = (self.cost * REST_PER_COST).min(LONGEST_REST);
        match self.error.is_passing() {
            true => Place::First,
            false if is_one_off => Place::Out,
            false if self.cost < SLOW => Place::First,
            false if now.duration_since(self.at) < rest => Place::LastUnlessBacklog,
            false => Place::Last,
        }
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.policy {
            Some(policy) => write!(f, "policy `{policy}`: {}", self.error),
            None => self.error.fmt(f),
        }
    }
}

/// What a turn came to. The next turn on the collection starts from it.
#[derive(Clone, Debug, Default)]
pub struct Worked {
    /// By policy, and under `None` for the collection.
    outcomes: BTreeMap<Option<String>, Outcome>,
    /// A policy that was not tried keeps the one that it had.
    setbacks: BTreeMap<Option<String>, Setback>,
    /// When each policy spent its `max_per_cycle`, for as long as other work calls for further turns.
    pub(super) spent: BTreeMap<String, Instant>,
}

impl Worked {
    /// Of the work that did not fail.
    pub fn outcome(&self) -> Outcome {
        let sound = self.outcomes.iter().filter(|(whose, _)| whose.is_none() || !self.setbacks.contains_key(*whose));
        sound.map(|(_, outcome)| *outcome).max().unwrap_or(Outcome::Done)
    }

    pub fn setbacks(&self) -> impl Iterator<Item = &Setback> {
        self.setbacks.values()
    }

    /// Whether starting over soon may help some of what failed.
    pub fn may_pass(&self) -> bool {
        self.setbacks().any(|setback| setback.error.is_passing())
    }

    /// Whether another turn would do no more than repeat a recent, slow failure.
    pub fn makes_way(&self, now: Instant) -> bool {
        let is_wasteful = |setback: &Setback| setback.cost >= SLOW && now.duration_since(setback.at) < LONGEST_REST;
        self.outcome() != Outcome::More && self.setbacks().any(is_wasteful)
    }

    /// All the errors in one line.
    pub fn error(&self) -> Option<String> {
        let errors: Vec<String> = self.setbacks().map(ToString::to_string).collect();
        (!errors.is_empty()).then(|| errors.join("; "))
    }

    /// Ends it with an error of the whole collection.
    pub fn fail(&mut self, error: WorkError) {
        self.outcomes.clear();
        self.setbacks.remove(&None);
        self.note(None, Instant::now(), Err(error));
    }

    pub(super) fn next(&self) -> Self {
        let mut setbacks = self.setbacks.clone();
        setbacks.remove(&None);
        let spent = if self.outcome() == Outcome::Done { BTreeMap::new() } else { self.spent.clone() };
        Self { outcomes: BTreeMap::new(), setbacks, spent }
    }

    pub(super) fn setback_of(&self, policy: &str) -> Option<&Setback> {
        self.setbacks.get(&Some(policy.to_owned()))
    }

    pub(super) fn try_again(&mut self, policy: &str) {
        self.setbacks.remove(&Some(policy.to_owned()));
    }

    /// Notes a step that began at `started`. Of several errors the first stays, since the others tend to follow from it.
    pub(super) fn note(&mut self, policy: Option<&str>, started: Instant, step: Result<Outcome, WorkError>) {
        let policy = policy.map(str::to_owned);
        match step {
            Ok(outcome) => {
                let so_far = self.outcomes.entry(policy).or_insert(outcome);
                *so_far = outcome.max(*so_far);
            }
            Err(error) => {
                let first =
                    Setback { policy: policy.clone(), error: Arc::new(error), at: started, cost: Duration::ZERO };
                let setback = self.setbacks.entry(policy).or_insert(first);
                (setback.at, setback.cost) = (Instant::now(), setback.cost + started.elapsed());
            }
        }
    }

    pub(super) fn errors(&self) -> TurnErrors {
        let of_policy = |setback: &Setback| {
            Some(PolicyFailure { policy: setback.policy.clone()?, error: setback.error.to_string() })
        };
        TurnErrors {
            collection: self.setbacks.get(&None).map(ToString::to_string),
            policies: self.setbacks().filter_map(of_policy).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slow_failure_makes_way_and_not_for_ever() {
        let at = Instant::now();
        let place = |cost, later| {
            let error = Arc::new(WorkError::Interrupted);
            Setback { policy: None, error, at, cost: Duration::from_secs(cost) }
                .place(false, at + Duration::from_secs(later))
        };
        assert_eq!(place(0, 0), Place::First);
        assert_eq!((place(10, 89), place(10, 90)), (Place::LastUnlessBacklog, Place::Last));
        assert_eq!(place(3600, 300), Place::Last);
    }
}
