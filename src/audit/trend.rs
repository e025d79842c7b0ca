//! What only a series of audits shows: where a backlog is heading, and whether the monitor still makes passes.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Backlog, Heading, Report, rough_duration, rules::monitor};
use crate::{
    model::{Moment, Namespace},
    mongo::read::observe::Count,
    policy::{Code, Waiver},
};

/// Enough audits to span several rounds of a remover, so that its sawtooth does not pass for a trend.
const SAMPLES: usize = 10;

#[derive(Clone, Copy, Debug)]
struct TrendSample {
    at: Moment,
    overdue: Count,
    age: Duration,
}

#[derive(Debug, Default)]
pub struct Trend {
    samples: BTreeMap<Namespace, VecDeque<TrendSample>>,
    /// By shard, if any: the monitor's count of passes, and when it was first seen to have that value.
    passes: BTreeMap<Option<String>, (u64, Moment)>,
}

impl Trend {
    /// Remembers `report`, and adds to it what the earlier ones show.
    pub fn observe(&mut self, report: &mut Report, waivers: &[Waiver]) {
        let mut earlier = std::mem::take(&mut self.samples);
        for collection in &mut report.collections {
            let Some((overdue, age)) = collection.overdue.zip(collection.oldest_overdue_age) else { continue };
            let mut samples = earlier.remove(&collection.namespace).unwrap_or_default();
            let latest = TrendSample { at: report.observed_at, overdue, age };
            collection.backlog = samples.front().and_then(|first| backlog(*first, latest));
            if let Some(backlog) = collection.backlog.as_mut().filter(|_| collection.is_deleted_by_daemon) {
                backlog.drains_in = None;
            }
            samples.push_back(latest);
            samples.drain(..samples.len().saturating_sub(SAMPLES));
            self.samples.insert(collection.namespace.clone(), samples);
        }
        for finding in report.findings.iter_mut().filter(|finding| finding.code == Code::Overdue) {
            let own =
                report.collections.iter().find(|collection| Some(&collection.namespace) == finding.namespace.as_ref());
            finding.message.extend(own.and_then(|collection| collection.backlog).map(sentence));
        }
        self.check_passes(report, waivers);
    }

    fn check_passes(&mut self, report: &mut Report, waivers: &[Waiver]) {
        let of_shards = report.shards.iter().map(|shard| (Some(shard.name.clone()), shard.monitor));
        let monitors = [(None, report.monitor)].into_iter().chain(of_shards);
        let running = monitors.filter_map(|(shard, monitor)| Some((shard, monitor.filter(|state| state.is_enabled)?)));
        let earlier = std::mem::take(&mut self.passes);
        let mut stalled = Vec::new();
        for (shard, state) in running {
            let unchanged = earlier.get(&shard).filter(|(passes, _)| *passes == state.passes);
            let since = unchanged.map_or(report.observed_at, |(_, since)| *since);
            stalled.extend(monitor::without_a_pass(state, report.observed_at.since(since)).map(
                |finding| match &shard {
                    Some(shard) => monitor::on_shard(finding, shard),
                    None => finding,
                },
            ));
            self.passes.insert(shard, (state.passes, since));
        }
        let mut all = report.findings.iter().chain(report.waived.iter().map(|waived| &waived.finding));
        if !all.any(|finding| finding.code == Code::MonitorStalled) {
            stalled.into_iter().for_each(|finding| report.add(finding, waivers));
            report.sort_findings();
        }
    }
}

fn backlog(first: TrendSample, latest: TrendSample) -> Option<Backlog> {
    let seconds = latest.at.since(first.at).as_secs_f64();
    if seconds == 0.0 || latest.overdue.count == 0 {
        return None;
    }
    // A capped count does not move, but the age of the oldest document does.
    let is_exact = first.overdue.exact && latest.overdue.exact;
    let size = |sample: TrendSample| if is_exact { sample.overdue.count as f64 } else { sample.age.as_secs_f64() };
    let rate = (size(latest) - size(first)) / seconds;
    let heading = match rate {
        0.0 => Heading::Steady,
        ..0.0 => Heading::Shrinking,
        _ => Heading::Growing,
    };
    let drains_in = Duration::try_from_secs_f64(size(latest) / -rate).ok().filter(|_| is_exact && rate < 0.0);
    Some(Backlog { heading, documents_per_second: is_exact.then_some(rate), drains_in })
}

fn sentence(backlog: Backlog) -> String {
    match (backlog.heading, backlog.drains_in) {
        (_, Some(wait)) => format!(" At this rate the backlog is gone in {}.", rough_duration(wait)),
        (Heading::Growing, _) => " The backlog is growing.".into(),
        (Heading::Steady, _) => " The backlog is not shrinking.".into(),
        (Heading::Shrinking, _) => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{audit::report::CollectionReport, mongo::read::observe::Monitor};

    fn observed(trend: &mut Trend, minute: i64, (count, exact): (u64, bool), age_seconds: u64, passes: u64) -> Report {
        let collection = CollectionReport {
            overdue: Some(Count { count, exact }),
            oldest_overdue_age: Some(Duration::from_secs(age_seconds)),
            ..CollectionReport::unknown(Namespace::new("a", "b"))
        };
        let sleep = Monitor::DEFAULT_SLEEP;
        let mut report = Report {
            collections: vec![collection],
            monitor: Some(Monitor { is_enabled: true, sleep, passes, uptime: sleep, is_locked: false }),
            observed_at: Moment::from_millis(minute * 60_000),
            ..Report::default()
        };
        trend.observe(&mut report, &[]);
        report
    }

    #[test]
    fn a_backlog_has_a_heading_and_a_time_to_drain() {
        let after = |first, first_age, second, second_age| {
            let mut trend = Trend::default();
            assert_eq!(observed(&mut trend, 0, first, first_age, 1).collections[0].backlog, None);
            let backlog = observed(&mut trend, 1, second, second_age, 2).collections[0].backlog.unwrap();
            (backlog.heading, backlog.documents_per_second, backlog.drains_in.map(|wait| wait.as_secs()))
        };
        assert_eq!(after((900, true), 0, (600, true), 0), (Heading::Shrinking, Some(-5.0), Some(120)));
        assert_eq!(after((600, true), 0, (900, true), 0), (Heading::Growing, Some(5.0), None));
        assert_eq!(after((600, true), 0, (600, true), 60), (Heading::Steady, Some(0.0), None));
        assert_eq!(after((50, false), 1200, (50, false), 600), (Heading::Shrinking, None, None));
    }

    #[test]
    fn a_monitor_whose_passes_stand_still_has_stalled() {
        let mut trend = Trend::default();
        let mut codes = |minute, passes| -> Vec<Code> {
            observed(&mut trend, minute, (0, true), 0, passes).findings.iter().map(|finding| finding.code).collect()
        };
        assert_eq!((codes(0, 7), codes(2, 7)), (vec![], vec![]));
        assert_eq!(codes(20, 7), [Code::MonitorStalled]);
        assert_eq!(codes(21, 8), []);
    }
}
