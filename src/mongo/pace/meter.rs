//! Makes readings of `serverStatus`, less what is our own doing. It is pure.

use std::{collections::BTreeMap, time::Duration};

use bson::{Bson, Document};

use super::controller::LoadReading;

/// Our counts and the server's are not taken at one instant.
const MISCOUNT: i64 = 4;
/// Other clients' operations add up over this many readings, so that a slow application is noticed too.
const MOST_READINGS: u32 = 20;
const FEWEST_TIMED: i64 = 10;
const PERCENTILE: f64 = 0.9;

/// Running totals of this process, but for `in_flight`.
#[derive(Clone, Copy, Default)]
pub struct OwnTraffic {
    /// What the server counts as reads and writes.
    pub operations: i64,
    /// Those of them that are slow by nature.
    pub slow: i64,
    pub in_flight: i64,
}

impl OwnTraffic {
    /// The server took its counts at some time after `before`, so all that has begun since may be missing from them.
    pub fn since(self, before: Self) -> Self {
        Self { in_flight: self.in_flight.max(before.in_flight + (self.operations - before.operations).max(0)), ..self }
    }
}

/// The state of one `mongod`.
#[derive(Clone, Copy, Default)]
pub struct Pressure {
    is_queueing: bool,
    dirty: f64,
}

fn at<'a>(status: &'a Document, path: &[&str]) -> Option<&'a Bson> {
    let (last, parents) = path.split_last()?;
    parents.iter().try_fold(status, |document, key| document.get_document(key).ok())?.get(last)
}

fn figure(status: &Document, path: &[&str]) -> Option<f64> {
    let value = at(status, path)?;
    value.as_f64().or(value.as_i64().map(|whole| whole as f64)).or(value.as_i32().map(f64::from))
}

impl Pressure {
    /// The worst of the shards, or that of one server.
    pub fn of<'a>(statuses: impl IntoIterator<Item = &'a Document>) -> Self {
        statuses.into_iter().fold(Self::default(), |worst, status| {
            let cache = |key| figure(status, &["wiredTiger", "cache", key]);
            let dirty = cache("tracked dirty bytes in the cache").zip(cache("maximum bytes configured"));
            // One operation in a queue is chance.
            let queued = figure(status, &["globalLock", "currentQueue", "total"]);
            Self {
                is_queueing: worst.is_queueing || queued > Some(1.0),
                dirty: dirty.map_or(0.0, |(dirty, all)| dirty / all).max(worst.dirty),
            }
        })
    }
}

/// The number of reads and writes since the server started, by the lower bound of their microseconds.
type Histogram = BTreeMap<i64, i64>;

fn histogram(status: &Document) -> Option<Histogram> {
    let mut histogram = Histogram::new();
    for kind in ["reads", "writes"] {
        for bucket in at(status, &["opLatencies", kind, "histogram"])?.as_array()?.iter().filter_map(Bson::as_document)
        {
            *histogram.entry(figure(bucket, &["micros"])? as i64).or_default() += figure(bucket, &["count"])? as i64;
        }
    }
    Some(histogram)
}

/// Of what is left without so many of the quickest and of the slowest.
fn percentile(histogram: &Histogram, quick: i64, slow: i64) -> Option<Duration> {
    let others = Some(histogram.values().sum::<i64>() - quick - slow).filter(|others| *others >= FEWEST_TIMED)?;
    let mut below = -quick;
    let (micros, _) = histogram.iter().find(|(_, count)| {
        below += **count;
        below as f64 >= others as f64 * PERCENTILE
    })?;
    Some(Duration::from_micros(micros.unsigned_abs()))
}

#[derive(Default)]
pub struct LoadMeter {
    last: Option<(Histogram, OwnTraffic, i64)>,
    /// Other clients' operations that are still too few to be sure of, and the readings that they took.
    unsure: (i64, u32),
}

impl LoadMeter {
    /// `status` is empty where it is refused. `own_latency` stands in for what it does not show. `sees_all` is false
    /// for a `mongos`, which knows nothing of the other routers' clients.
    pub fn read(&mut self, status: &Document, own: OwnTraffic, own_latency: Duration, sees_all: bool) -> LoadReading {
        let Some(total) = histogram(status) else {
            return LoadReading { has_clients: true, latency: Some(own_latency), ..LoadReading::default() };
        };
        // The server counts what the secondaries fetch as reads.
        let fetches =
            figure(status, &["metrics", "repl", "network", "oplogGetMoresProcessed", "num"]).unwrap_or(0.0) as i64;
        let Some((before, own_before, fetches_before)) = self.last.replace((total.clone(), own, fetches)) else {
            return LoadReading {
                latency: percentile(&total, fetches, 0),
                has_clients: !sees_all,
                ..LoadReading::default()
            };
        };
        let since = |(micros, count): (i64, i64)| (micros, count - before.get(&micros).unwrap_or(&0));
        let recent: Histogram = total.into_iter().map(since).collect();
        let (fetches, ours) = (fetches - fetches_before, own.operations - own_before.operations);
        let others = self.unsure.0 + recent.values().sum::<i64>() - fetches - ours;
        let has_clients = others > MISCOUNT + own_before.in_flight.max(own.in_flight);
        let goes_on = !has_clients && self.unsure.1 < MOST_READINGS;
        self.unsure = if goes_on { (others.max(-own.in_flight), self.unsure.1 + 1) } else { (-own.in_flight, 0) };
        let latency = percentile(&recent, fetches, own.slow - own_before.slow);
        LoadReading { has_clients: has_clients || !sees_all, latency, ..LoadReading::default() }
    }

    pub fn has_baseline(&self) -> bool {
        self.last.is_some()
    }
}

impl LoadReading {
    pub fn under(self, Pressure { is_queueing, dirty }: Pressure) -> Self {
        Self { is_queueing, dirty, ..self }
    }
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    fn read(meter: &mut LoadMeter, [quick, slow]: [i64; 2], operations: i64, own_slow: i64) -> LoadReading {
        let buckets = [doc! { "micros": 128_i64, "count": quick }, doc! { "micros": 8192_i64, "count": slow }];
        let status = doc! { "opLatencies": { "reads": { "histogram": [] }, "writes": { "histogram": &buckets[..] } } };
        meter.read(&status, OwnTraffic { operations, slow: own_slow, in_flight: 0 }, Duration::ZERO, true)
    }

    #[test]
    fn our_own_operations_are_neither_clients_nor_their_latency() {
        let meter = &mut LoadMeter::default();
        read(meter, [5000, 0], 0, 0);
        let alone = read(meter, [5100, 50], 150, 50);
        assert_eq!((alone.has_clients, alone.latency), (false, Some(Duration::from_micros(128))));
        let shared = read(meter, [5200, 150], 300, 100);
        assert_eq!((shared.has_clients, shared.latency), (true, Some(Duration::from_micros(8192))));
    }

    #[test]
    fn nor_are_those_that_began_after_the_server_had_counted() {
        let status = |count: i64| {
            let buckets = [doc! { "micros": 128_i64, "count": count }];
            doc! { "opLatencies": { "reads": { "histogram": &buckets[..] }, "writes": { "histogram": [] } } }
        };
        let (mut meter, own) = (LoadMeter::default(), |operations| OwnTraffic { operations, ..OwnTraffic::default() });
        for (before, counted, after) in [(0, 0, 0), (10, 12, 40), (60, 60, 60)] {
            assert!(!meter.read(&status(counted), own(after).since(own(before)), Duration::ZERO, true).has_clients);
        }
    }

    #[test]
    fn a_slow_application_adds_up_and_a_hidden_one_is_assumed() {
        let meter = &mut LoadMeter::default();
        let noticed: Vec<bool> = (0..6).map(|count| read(meter, [count, 0], 0, 0).has_clients).collect();
        assert_eq!(noticed, [false, false, false, false, false, true]);
        let blind = meter.read(&doc! {}, OwnTraffic::default(), Duration::from_millis(7), true);
        assert_eq!((blind.has_clients, blind.latency), (true, Some(Duration::from_millis(7))));
    }

    #[test]
    fn the_worst_shard_counts() {
        let shard = |queued: i32, dirty: i64| {
            let cache = doc! { "tracked dirty bytes in the cache": dirty, "maximum bytes configured": 100.0 };
            doc! { "globalLock": { "currentQueue": { "total": queued } }, "wiredTiger": { "cache": cache } }
        };
        let worst = Pressure::of([&shard(5, 2), &shard(0, 15), &doc! {}]);
        assert_eq!((worst.is_queueing, worst.dirty), (true, 0.15));
    }
}
