//! Decides whose turn it is. It does no I/O, and is told the time.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{model::Namespace, retention::TURN};

/// A turn that lasts this long is stuck, and stops counting against the limit.
const STUCK: Duration = TURN.saturating_mul(2);

/// A turn that has waited this long goes first, whatever its rank.
const STARVED: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
enum QueueState {
    Due(Instant),
    Running { since: Instant, is_wanted: bool },
}

#[derive(Default)]
pub struct Queue(BTreeMap<Namespace, QueueState>);

impl Queue {
    /// New collections are due at once. One that is no longer wanted leaves when its turn ends.
    pub fn set(&mut self, wanted: &[Namespace], now: Instant) {
        let mut old = std::mem::take(&mut self.0);
        for namespace in wanted {
            let state = match old.remove(namespace) {
                Some(QueueState::Running { since, .. }) => QueueState::Running { since, is_wanted: true },
                state => state.unwrap_or(QueueState::Due(now)),
            };
            self.0.insert(namespace.clone(), state);
        }
        for (namespace, state) in old {
            if let QueueState::Running { since, .. } = state {
                self.0.insert(namespace, QueueState::Running { since, is_wanted: false });
            }
        }
    }

    pub fn has(&self, namespace: &Namespace) -> bool {
        self.0.contains_key(namespace)
    }

    pub fn namespaces(&self) -> Vec<Namespace> {
        self.0.keys().cloned().collect()
    }

    /// Starts as many turns as `limit` allows, the lowest `rank` first and then the longest overdue.
    pub fn start(&mut self, limit: usize, now: Instant, rank: impl Fn(&Namespace) -> i64) -> Vec<Namespace> {
        let is_busy = |state: &&QueueState| matches!(state, QueueState::Running { since, .. } if now.duration_since(*since) < STUCK);
        let free = limit.saturating_sub(self.0.values().filter(is_busy).count());
        if free == 0 {
            return Vec::new();
        }
        let due_at = |state: &QueueState| if let QueueState::Due(at) = *state { Some(at) } else { None };
        let waiting = self.0.iter().filter_map(|(namespace, state)| Some((due_at(state)?, namespace)));
        let mut due: Vec<_> = waiting.filter(|(at, _)| *at <= now).collect();
        due.sort_by_cached_key(|(at, namespace)| {
            (if now.duration_since(*at) > STARVED { i64::MIN } else { rank(namespace) }, *at)
        });
        let started: Vec<Namespace> = due.into_iter().take(free).map(|(_, namespace)| namespace.clone()).collect();
        self.0.extend(started.iter().map(|one| (one.clone(), QueueState::Running { since: now, is_wanted: true })));
        started
    }

    /// Brings a turn forward so that it is at most `period` away.
    pub fn hasten(&mut self, namespace: &Namespace, period: Duration, now: Instant) {
        if let Some(QueueState::Due(at)) = self.0.get_mut(namespace) {
            *at = (now + period).min(*at);
        }
    }

    /// Ends a turn. The next is due `period` after this one began, and not before now.
    pub fn finish(&mut self, namespace: &Namespace, period: Duration, now: Instant) {
        if let Some(QueueState::Running { since, is_wanted: true }) = self.0.remove(namespace) {
            self.0.insert(namespace.clone(), QueueState::Due(now.max(since + period)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &[&str]) -> Vec<Namespace> {
        names.iter().map(|name| Namespace::new("db", name)).collect()
    }

    #[test]
    fn a_backlog_goes_to_the_back_of_the_queue() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        queue.set(&names(&["a", "b"]), start);
        assert_eq!(queue.start(1, start, |_| 0), names(&["a"]));
        assert_eq!(queue.start(1, start, |_| 0), []);
        queue.finish(&Namespace::new("db", "a"), Duration::ZERO, start + TURN);
        assert_eq!(queue.start(1, start + TURN, |_| 0), names(&["b"]));
    }

    #[test]
    fn a_stuck_turn_frees_its_place_but_is_not_started_twice() {
        let (mut queue, start) = (Queue::default(), Instant::now());
        queue.set(&names(&["a", "b"]), start);
        queue.start(1, start, |_| 0);
        queue.set(&[], start);
        queue.set(&names(&["a", "b"]), start);
        assert_eq!(queue.start(5, start + STUCK, |_| 0), names(&["b"]));
    }
}
