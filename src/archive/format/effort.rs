//! How work that computes shares the processor.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// An application's operation gives the processor back sooner. Work that keeps it this long would starve ours.
const LONG_WAIT: Duration = Duration::from_millis(2);

thread_local! {
    static NO_YIELD_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Full,
    /// A `mongod` or an application on the same host gets the processor first.
    Yielding,
}

impl Effort {
    /// A low priority is not enough: `mongod` often yields, and would then wait for a whole time slice of ours.
    pub fn make_way(self) {
        let asked = Instant::now();
        if self == Self::Yielding && NO_YIELD_UNTIL.get() < Some(asked) {
            std::thread::yield_now();
            let waited = asked.elapsed();
            NO_YIELD_UNTIL.set((waited > LONG_WAIT).then(|| asked + 2 * waited));
        }
    }
}
