//! How a turn went for each policy, and how one that failed is kept out of the way of the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use super::rest::TurnMemory;
use crate::{
    mongo::{
        control::{PolicyFailure, TurnErrors},
        delete::DeleteError,
    },
    retention::base::{TurnOutcome, WorkError},
};

/// A failure that comes sooner than this costs the other policies nothing.
const SLOW: Duration = Duration::from_secs(1);
/// Leaves the other policies nine tenths of the time.
const REST_PER_COST: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Backoff {
    /// `None` if it concerns the whole collection.
    pub policy: Option<String>,
    pub error: Arc<WorkError>,
    at: Instant,
    /// The time that the failing steps took.
    cost: Duration,
}

/// When a policy works within a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnOrder {
    First,
    Last,
    LastUnlessBacklog,
    Out,
}

impl Backoff {
    pub fn place(&self, is_one_off: bool, now: Instant) -> TurnOrder {
        let rest = (self.cost * REST_PER_COST).min(LONGEST_REST);
        match self.error.is_retryable() {
            true => TurnOrder::First,
            false if is_one_off => TurnOrder::Out,
            false if self.cost < SLOW => TurnOrder::First,
            false if now.duration_since(self.at) < rest => TurnOrder::LastUnlessBacklog,
            false => TurnOrder::Last,
        }
    }
}

impl fmt::Display for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.policy {
            Some(policy) => write!(f, "policy `{policy}`: {}", self.error),
            None => self.error.fmt(f),
        }
    }
}

/// What a turn came to. The next turn on the collection starts from it.
#[derive(Clone, Default)]
pub struct TurnReport {
    /// By policy, and under `None` for the collection.
    outcomes: BTreeMap<Option<String>, TurnOutcome>,
    /// A policy that was not tried keeps the one that it had.
    backoffs: BTreeMap<Option<String>, Backoff>,
    /// When each policy spent its `max_per_cycle`, for as long as other work calls for further turns.
    pub spent: BTreeMap<String, Instant>,
    /// The policies whose last round of deletion a hold, a pause or another daemon stopped.
    fenced: BTreeSet<String>,
    /// `run --once` keeps none, since it reads everything.
    pub memory: TurnMemory,
}

impl TurnReport {
    /// Of the work that did not fail.
    pub fn outcome(&self) -> TurnOutcome {
        let sound = self.outcomes.iter().filter(|(whose, _)| whose.is_none() || !self.backoffs.contains_key(*whose));
        sound.map(|(_, outcome)| *outcome).max().unwrap_or(TurnOutcome::Done)
    }

    pub fn backoffs(&self) -> impl Iterator<Item = &Backoff> {
        self.backoffs.values()
    }

    /// Whether starting over soon may help some of what failed.
    pub fn may_pass(&self) -> bool {
        self.backoffs().any(|backoff| backoff.error.is_retryable())
    }

    /// Whether another turn would do no more than repeat a recent, slow failure.
    pub fn makes_way(&self, now: Instant) -> bool {
        let is_wasteful = |backoff: &Backoff| backoff.cost >= SLOW && now.duration_since(backoff.at) < LONGEST_REST;
        self.outcome() != TurnOutcome::More && self.backoffs().any(is_wasteful)
    }

    /// All the errors in one line.
    pub fn error(&self) -> Option<String> {
        let errors: Vec<String> = self.backoffs().map(ToString::to_string).collect();
        (!errors.is_empty()).then(|| errors.join("; "))
    }

    /// Ends it with an error of the whole collection.
    pub fn fail(&mut self, error: WorkError) {
        self.outcomes.clear();
        self.backoffs.remove(&None);
        self.note(None, Instant::now(), Err(error));
    }

    pub fn next(&self) -> Self {
        let mut backoffs = self.backoffs.clone();
        backoffs.remove(&None);
        let spent = if self.outcome() == TurnOutcome::Done { BTreeMap::new() } else { self.spent.clone() };
        let mut memory = self.memory.clone();
        memory.wake();
        Self { outcomes: BTreeMap::new(), backoffs, spent, fenced: self.fenced.clone(), memory }
    }

    pub fn backoff_of(&self, policy: &str) -> Option<&Backoff> {
        self.backoffs.get(&Some(policy.to_owned()))
    }

    pub fn try_again(&mut self, policy: &str) {
        self.backoffs.remove(&Some(policy.to_owned()));
    }

    /// A new hold or pause is no failure: the next turn goes by it. To be stopped twice in a row is one.
    pub fn excuse_fence(
        &mut self,
        policy: &str,
        step: Result<TurnOutcome, WorkError>,
    ) -> Result<TurnOutcome, WorkError> {
        match step {
            Err(WorkError::Delete(DeleteError::Fenced)) if self.fenced.insert(policy.to_owned()) => {
                Ok(TurnOutcome::More)
            }
            Ok(_) => {
                self.fenced.remove(policy);
                step
            }
            Err(_) => step,
        }
    }

    /// Notes a step that began at `started`. Of several errors the first stays, since the others tend to follow from it.
    pub fn note(&mut self, policy: Option<&str>, started: Instant, step: Result<TurnOutcome, WorkError>) {
        let policy = policy.map(str::to_owned);
        match step {
            Ok(outcome) => {
                let so_far = self.outcomes.entry(policy).or_insert(outcome);
                *so_far = outcome.max(*so_far);
            }
            Err(error) => {
                let first =
                    Backoff { policy: policy.clone(), error: Arc::new(error), at: started, cost: Duration::ZERO };
                let backoff = self.backoffs.entry(policy).or_insert(first);
                (backoff.at, backoff.cost) = (Instant::now(), backoff.cost + started.elapsed());
            }
        }
    }

    pub fn errors(&self) -> TurnErrors {
        let of_policy = |backoff: &Backoff| {
            Some(PolicyFailure { policy: backoff.policy.clone()?, error: backoff.error.to_string() })
        };
        TurnErrors {
            collection: self.backoffs.get(&None).map(ToString::to_string),
            policies: self.backoffs().filter_map(of_policy).collect(),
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
            Backoff { policy: None, error, at, cost: Duration::from_secs(cost) }
                .place(false, at + Duration::from_secs(later))
        };
        assert_eq!(place(0, 0), TurnOrder::First);
        assert_eq!((place(10, 89), place(10, 90)), (TurnOrder::LastUnlessBacklog, TurnOrder::Last));
        assert_eq!(place(3600, 300), TurnOrder::Last);
    }
}
