//! Estimates how many documents a range of time has, from how densely they lie at a few places in it.
//!
//! `$sample` would be simpler, but is uneven, and very slow in a collection from which much has just been deleted.

use std::time::Duration;

use crate::model::{Moment, TimeRange};

const PROBES: usize = 48;

/// What the start of a range holds.
#[derive(Clone, Copy)]
pub enum Glimpse {
    /// All of the range has no more.
    Whole(u64),
    /// The time of the document that follows a stride of them.
    StrideEnds(Moment),
}

/// What follows a stride, taken to be as dense as that was.
struct Uncounted {
    range: TimeRange,
    stride_took: Duration,
}

impl Uncounted {
    fn length(&self) -> Duration {
        self.range.to.since(self.range.from)
    }

    /// A stride on one time, or one that is longer than the rest, says nothing about that.
    fn is_unknown(&self) -> bool {
        self.stride_took.is_zero() || self.stride_took > self.length()
    }

    fn strides(&self) -> f64 {
        if self.stride_took.is_zero() { 0.0 } else { self.length().div_duration_f64(self.stride_took) }
    }
}

/// Of the documents on one time it counts at most a stride.
pub async fn extrapolate<E, F: Future<Output = Result<Glimpse, E>>>(
    range: TimeRange,
    stride: u64,
    look: impl Fn(TimeRange) -> F,
) -> Result<u64, E> {
    let (mut counted, mut parts) = (0, vec![Uncounted { range, stride_took: Duration::ZERO }]);
    for _ in 0..PROBES {
        let Some(range) = take_least_known(&mut parts) else { break };
        match look(range).await? {
            Glimpse::Whole(count) => counted += count,
            Glimpse::StrideEnds(end) => {
                counted += stride;
                let rest = TimeRange { from: end.max(range.from).next(), ..range };
                parts.extend((!rest.is_empty()).then(|| Uncounted { range: rest, stride_took: end.since(range.from) }));
            }
        }
    }
    Ok(counted + (parts.iter().map(Uncounted::strides).sum::<f64>() * stride as f64) as u64)
}

/// An unknown part, or else the second half of the one with the largest share of the documents and of the time.
fn take_least_known(parts: &mut Vec<Uncounted>) -> Option<TimeRange> {
    if let Some(position) = parts.iter().position(Uncounted::is_unknown) {
        return Some(parts.swap_remove(position).range);
    }
    let (strides, length): (f64, Duration) =
        (parts.iter().map(Uncounted::strides).sum(), parts.iter().map(Uncounted::length).sum());
    let share = |part: &Uncounted| part.strides() / strides + part.length().div_duration_f64(length);
    let part = parts.iter_mut().max_by(|a, b| share(a).total_cmp(&share(b)))?;
    // Not quite the middle, so that the probes do not all fall on one time of day.
    let cut = part.range.from + part.length().mul_f64(0.47);
    Some(TimeRange { from: cut, to: std::mem::replace(&mut part.range.to, cut) })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    const DAY: i64 = 86_400_000;
    const STRIDE: usize = 1000;

    #[tokio::test]
    async fn it_is_near_the_truth_despite_growth_gaps_outliers_and_daily_peaks() {
        let shapes: [fn(f64) -> f64; 6] = [
            |share| 900.0 * share,
            |share| 900.0 * share.sqrt(),
            |share| 3.0 * share,
            |share| if share < 0.0001 { 0.0 } else { 890.0 + 10.0 * share },
            |share| if share < 0.5 { 20.0 * share } else { 880.0 + 20.0 * share },
            |share| 30.0 * share + (30.0 * share * std::f64::consts::TAU).sin() / 12.0,
        ];
        for (number, day_of) in shapes.iter().enumerate() {
            let time = |n: i32| Moment::from_millis((day_of(f64::from(n) / 1e6) * DAY as f64) as i64);
            let times: Vec<Moment> = (0..1_000_000).map(time).collect();
            let look = |range: TimeRange| {
                let [from, to] = [range.from, range.to].map(|bound| times.partition_point(|time| *time < bound));
                let found = times[from..to].get(STRIDE).map(|end| Glimpse::StrideEnds(*end));
                std::future::ready(Ok::<_, Infallible>(found.unwrap_or(Glimpse::Whole((to - from) as u64))))
            };
            let range = TimeRange { from: times[0], to: Moment::from_millis(900 * DAY) };
            let Ok(found) = extrapolate(range, STRIDE as u64, look).await;
            assert!(found.abs_diff(1_000_000) < 150_000, "{found} for shape {number}");
        }
    }
}
