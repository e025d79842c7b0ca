//! Decides how much of the server's time our work may take. It is pure, and is told the time.

use std::time::Duration;

/// An application's pauses are shorter than this.
const QUIET: Duration = Duration::from_secs(5);
/// MongoDB makes clients' threads evict pages at 20%.
const MOST_DIRTY: f64 = 0.12;
const MOST_LAG: Duration = Duration::from_secs(2);
/// Latency counts as raised at twice the usual, and this much more.
const LATENCY_SLACK: Duration = Duration::from_millis(2);
const LEAST_SHARE: f64 = 0.1;
const BACK_OFF: f64 = 0.6;
const GAIN_PER_SECOND: f64 = 0.5;
/// Strain that lasts at our slowest is not ours, so the floor rises to a whole share in this time. No backlog starves.
const FLOOR_RISE: Duration = Duration::from_secs(600);
/// Full speed has this many deleters to each collection.
const FULL_SHARES: f64 = 3.0;

/// What the server showed since the last reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadReading {
    /// Other clients read or wrote, or that cannot be ruled out.
    pub has_clients: bool,
    /// That of their slower operations, or else of one of ours. `None` if there were too few to tell.
    pub latency: Option<Duration>,
    pub is_queueing: bool,
    /// The part of the cache that is modified.
    pub dirty: f64,
    pub lag: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speed {
    Full,
    /// One step at a time, for this part of the time. A whole share is what the TTL monitor takes.
    Share(f64),
}

impl Speed {
    pub fn ratio(self) -> f64 {
        match self {
            Self::Full => 1.0,
            Self::Share(share) => share / FULL_SHARES,
        }
    }
}

#[derive(Debug)]
pub struct Controller {
    share: f64,
    floor: f64,
    /// How much longer the server must be idle. `None` at full speed.
    awaited_quiet: Option<Duration>,
    pub(super) usual_latency: Option<Duration>,
}

impl Default for Controller {
    /// Gentle until the first reading.
    fn default() -> Self {
        Self { share: 1.0, floor: LEAST_SHARE, awaited_quiet: Some(Duration::ZERO), usual_latency: None }
    }
}

impl Controller {
    pub fn speed(&self) -> Speed {
        self.awaited_quiet.map_or(Speed::Full, |_| Speed::Share(self.share))
    }

    /// `elapsed` is the time that the reading covers.
    pub fn observe(&mut self, reading: LoadReading, elapsed: Duration) {
        let is_slow = reading.has_clients && reading.latency.is_some_and(|latency| self.is_raised(latency));
        let is_pressed = reading.is_queueing && reading.has_clients;
        let is_strained = is_slow || is_pressed || reading.dirty > MOST_DIRTY || reading.lag > MOST_LAG;
        let rise = elapsed.min(QUIET).div_duration_f64(FLOOR_RISE);
        let floor = if is_strained && self.share <= self.floor { self.floor + rise } else { self.floor - rise };
        let share = match is_strained {
            true => self.share * BACK_OFF,
            false => self.share + GAIN_PER_SECOND * elapsed.as_secs_f64(),
        };
        self.floor = floor.clamp(LEAST_SHARE, 1.0);
        self.share = share.clamp(self.floor, 1.0);
        self.awaited_quiet = match reading.has_clients || is_strained {
            true => Some(QUIET),
            false => self.awaited_quiet.and_then(|left| left.checked_sub(elapsed)),
        };
    }

    /// A higher latency becomes the usual one only while we are at our slowest. Otherwise we would learn our own harm.
    fn is_raised(&mut self, latency: Duration) -> bool {
        let usual = self.usual_latency.get_or_insert(latency);
        if latency < *usual || self.share <= self.floor {
            *usual = usual.mul_f64(0.8) + latency.mul_f64(0.2);
        }
        latency > *usual * 2 + LATENCY_SLACK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(250);

    /// The mean ratio over the second half of `seconds`, on a server that answers each ratio with a reading.
    fn simulate(controller: &mut Controller, seconds: u32, server: impl Fn(f64) -> LoadReading) -> f64 {
        let tick = |_| {
            controller.observe(server(controller.speed().ratio()), TICK);
            controller.speed().ratio()
        };
        let ratios: Vec<f64> = (0..seconds * 4).map(tick).collect();
        ratios[ratios.len() / 2..].iter().sum::<f64>() / (ratios.len() / 2) as f64
    }

    fn clients(milliseconds: f64) -> LoadReading {
        LoadReading {
            has_clients: true,
            latency: Some(Duration::from_secs_f64(milliseconds / 1e3)),
            ..LoadReading::default()
        }
    }

    #[test]
    fn it_is_at_full_speed_only_while_the_server_is_idle() {
        let controller = &mut Controller::default();
        assert_eq!(controller.speed(), Speed::Share(1.0));
        assert_eq!(simulate(controller, 1, |_| LoadReading::default()), 1.0);
        controller.observe(clients(1.0), TICK);
        assert_eq!(controller.speed(), Speed::Share(1.0));
        assert!(simulate(controller, 4, |_| LoadReading::default()) < 0.34);
        assert_eq!(simulate(controller, 4, |_| LoadReading::default()), 1.0);
    }

    #[test]
    fn it_stays_near_the_pace_that_the_application_begins_to_feel_and_does_not_get_used_to_its_own_harm() {
        let controller = &mut Controller::default();
        controller.observe(clients(1.0), TICK);
        let ratio = simulate(controller, 3600, |ratio| clients(if ratio > 0.15 { 20.0 } else { 1.0 }));
        assert!((0.1..0.16).contains(&ratio), "{ratio}");
    }

    #[test]
    fn a_latency_that_is_not_ours_becomes_the_usual_one() {
        let controller = &mut Controller::default();
        controller.observe(clients(1.0), TICK);
        assert!(simulate(controller, 1, |_| clients(50.0)) < 0.1);
        assert!(simulate(controller, 20, |_| clients(50.0)) > 0.33);
    }

    #[test]
    fn queues_a_dirty_cache_and_lag_each_slow_it_down_but_starve_no_backlog() {
        let strains = [
            LoadReading { is_queueing: true, ..clients(1.0) },
            LoadReading { dirty: 0.13, ..LoadReading::default() },
            LoadReading { lag: Duration::from_secs(3), ..LoadReading::default() },
        ];
        for strain in strains {
            let controller = &mut Controller::default();
            assert!((0.03..0.04).contains(&simulate(controller, 10, |_| strain)), "{strain:?}");
            assert!(simulate(controller, 1200, |_| strain) > 0.33, "{strain:?}");
            assert_eq!(simulate(controller, 20, |_| LoadReading::default()), 1.0);
        }
    }
}
