//! Sizes deletes by the time that they take. It is pure.

use std::time::Duration;

use super::controller::Speed;

/// For the `delete` command alone. The whole transaction takes about twice as long.
const BESIDE_CLIENTS: Duration = Duration::from_millis(10);
/// Nobody feels a longer one, and each commit has a fixed cost.
const ALONE: Duration = Duration::from_millis(100);
const FIRST: usize = 100;
/// Below this, the fixed cost of a commit is all that the server feels.
const SMALLEST: usize = 10;

/// What one collection's deletes have cost so far.
#[derive(Default)]
pub struct UnitSizer {
    seconds_each: Option<f64>,
}

impl UnitSizer {
    /// `took` leaves out the network's time.
    pub fn note(&mut self, deleted: usize, took: Duration) {
        let each = took.as_secs_f64() / deleted.max(SMALLEST) as f64;
        // One stall, or one lucky run, moves it only so far.
        let moved = |known: f64| 0.7 * known + 0.3 * each.min(4.0 * known);
        self.seconds_each = Some(self.seconds_each.map_or(each, moved).max(1e-6));
    }

    /// The documents or buckets for the next delete.
    pub fn size(&self, speed: Speed) -> usize {
        let wanted = if speed == Speed::Full { ALONE } else { BESIDE_CLIENTS };
        self.seconds_each.map_or(FIRST, |each| (wanted.as_secs_f64() / each) as usize).max(SMALLEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_follows_the_cost_of_a_document_and_survives_a_stall() {
        let (mut sizer, gentle) = (UnitSizer::default(), Speed::Share(1.0));
        let settle = |sizer: &mut UnitSizer, micros: u64| {
            for _ in 0..30 {
                let size = sizer.size(gentle);
                sizer.note(size, Duration::from_micros(micros * size as u64));
            }
            (sizer.size(gentle) as u64 * micros).abs_diff(BESIDE_CLIENTS.as_micros() as u64)
        };
        assert!(settle(&mut sizer, 200) <= 200 && settle(&mut sizer, 20) <= 200);
        let before = sizer.size(gentle);
        assert!(sizer.size(Speed::Full) > 2 * before);
        sizer.note(before, Duration::from_secs(30));
        assert!(sizer.size(gentle) > before / 2);
    }
}
