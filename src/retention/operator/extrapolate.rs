//! Estimates how many documents a range of time has, from how densely they lie at a few places in it.
//!
//! `$sample` would be simpler, but is uneven, and very slow in a collection from which much has just been deleted.

use std::time::Duration;

use crate::model::TimeRange;

const PROBES: usize = 64;

/// The start of a range, counted.
#[derive(Clone, Copy)]
pub struct Glimpse {
    /// From its first document to the next one that was not counted.
    pub stretch: TimeRange,
    pub documents: u64,
    /// They all have the first one's time, as where times are whole days or a load has stamped them.
    pub is_one_time: bool,
}

#[derive(Clone, Copy)]
struct Uncounted {
    range: TimeRange,
    /// Taken over from the documents before it.
    per_second: f64,
    is_known: bool,
    /// That of documents on one time just before it. It takes a second such time to tell a rhythm from a burst.
    lone_density: Option<f64>,
}

fn length(range: TimeRange) -> Duration {
    range.to.since(range.from)
}

impl Uncounted {
    fn documents(&self) -> f64 {
        self.per_second * length(self.range).as_secs_f64()
    }

    fn after(self, Glimpse { stretch, documents, is_one_time }: Glimpse) -> Option<Self> {
        let range = Some(TimeRange { from: stretch.to, ..self.range }).filter(|rest| !rest.is_empty())?;
        let density = documents as f64 / length(stretch).max(Duration::from_millis(1)).as_secs_f64();
        let per_second = match self.lone_density {
            None if is_one_time => return Some(Self { range, is_known: false, lone_density: Some(density), ..self }),
            Some(before) if is_one_time => density.min(before),
            _ => density,
        };
        // A stretch that is longer than the rest says nothing about that.
        Some(Self { range, per_second, is_known: length(stretch) <= length(range), lone_density: None })
    }
}

/// `may_go_on` is told how many documents have been counted, before each further place is looked at.
pub async fn extrapolate<E, F: Future<Output = Result<Glimpse, E>>>(
    range: TimeRange,
    may_go_on: impl Fn(u64) -> bool,
    look: impl Fn(TimeRange) -> F,
) -> Result<u64, E> {
    let (mut counted, mut parts) = (0, vec![Uncounted { range, per_second: 0.0, is_known: false, lone_density: None }]);
    for _ in 0..PROBES {
        let unknown = parts.iter().position(|part| !part.is_known).map(|position| parts.swap_remove(position));
        let Some(part) = unknown.or_else(|| may_go_on(counted).then(|| cut_largest(&mut parts))?) else { break };
        let glimpse = look(part.range).await?;
        counted += glimpse.documents;
        parts.extend(part.after(glimpse));
    }
    Ok(counted.saturating_add(parts.iter().map(Uncounted::documents).sum::<f64>() as u64))
}

/// Takes off the second half of the part with the largest share of the documents and of the time.
fn cut_largest(parts: &mut [Uncounted]) -> Option<Uncounted> {
    let (documents, time): (f64, Duration) =
        (parts.iter().map(Uncounted::documents).sum(), parts.iter().map(|part| length(part.range)).sum());
    let share = |part: &Uncounted| part.documents() / documents + length(part.range).div_duration_f64(time);
    let part = parts.iter_mut().max_by(|a, b| share(a).total_cmp(&share(b)))?;
    // Not quite the middle, so that the probes do not all fall on one time of day.
    let cut = part.range.from + length(part.range).mul_f64(0.47);
    let range = TimeRange { from: cut, to: std::mem::replace(&mut part.range.to, cut) };
    Some(Uncounted { range, ..*part })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;
    use crate::model::Moment;

    const DAY: i64 = 86_400_000;
    const STRIDE: usize = 500;

    #[tokio::test]
    async fn it_is_near_the_truth_despite_growth_gaps_outliers_daily_peaks_and_shared_times() {
        let shapes: [fn(f64) -> f64; 11] = [
            |share| 900.0 * share,
            |share| 900.0 * share.sqrt(),
            |share| 3.0 * share,
            |share| if share < 0.0001 { 0.0 } else { 890.0 + 10.0 * share },
            |share| if share < 0.5 { 20.0 * share } else { 880.0 + 20.0 * share },
            |share| 30.0 * share + (30.0 * share * std::f64::consts::TAU).sin() / 12.0,
            |share| (900.0 * share).floor(),
            |share| (900.0 * share.sqrt()).floor(),
            |share| (30.0 * share).floor() * 30.0,
            |share| (3000.0 * share).floor() * 0.3,
            |share| 900.0 * (share - 0.04).max(0.0),
        ];
        for (number, day_of) in shapes.iter().enumerate() {
            let time = |n: i32| Moment::from_millis((day_of(f64::from(n) / 1e6) * DAY as f64) as i64);
            let times: Vec<Moment> = (0..1_000_000).map(time).collect();
            let look = |range: TimeRange| {
                let [from, to] = [range.from, range.to].map(|bound| times.partition_point(|time| *time < bound));
                let (inside, first) = (&times[from..to], times[from..to].first().copied().unwrap_or(range.from));
                let is_one_time = inside.get(STRIDE) == Some(&first);
                let end = inside.iter().skip(STRIDE).find(|time| **time > first).copied().unwrap_or(range.to);
                let documents = inside.partition_point(|time| *time < end) as u64;
                let stretch = TimeRange { from: first, to: end };
                std::future::ready(Ok::<_, Infallible>(Glimpse { stretch, documents, is_one_time }))
            };
            let range = TimeRange { from: times[0], to: Moment::from_millis(900 * DAY) };
            let Ok(found) = extrapolate(range, |counted| counted < 150_000, look).await;
            assert!(found.abs_diff(1_000_000) < 150_000, "{found} for shape {number}");
        }
    }
}
