//! Load control. Every unit of a pass asks here before it is deleted.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::{
    model::{Moment, Namespace},
    mongo::{
        Mongo,
        delete::{LARGEST_UNIT, Unit},
    },
    policy::Load,
    retention::base::{CollectionInfo, Context, Refusal, WorkError},
};

const LAG_CHECK: Duration = Duration::from_millis(500);
/// After an idle spell a healthy secondary looks far behind for a moment, so a short wait comes before giving up.
const LAG_PATIENCE: Duration = Duration::from_secs(3);
/// Under a rate limit a chunk holds this many seconds of work, so that a turn can end on time.
const SECONDS_PER_CHUNK: u64 = 10;
/// Whoever limits the rate cares for the application's writes, and those feel each commit of a large delete.
const LARGEST_PACED_UNIT: u64 = 500;

/// The replication lag as soon as it is within `limit`, or else after a short wait.
pub async fn settled_lag(mongo: &Mongo, namespace: &Namespace, limit: Duration) -> Result<Duration, WorkError> {
    let since = Instant::now();
    loop {
        let lag = mongo.replication_lag_for(namespace, limit).await?;
        if lag <= limit || since.elapsed() > LAG_PATIENCE {
            return Ok(lag);
        }
        tokio::time::sleep(LAG_CHECK).await;
    }
}

pub struct Pacer {
    mongo: Mongo,
    load: Load,
    max_lag: Option<Duration>,
    /// The server's time at `started`.
    began: Moment,
    started: Instant,
    /// When the documents admitted so far have been paid for at `max_rate`.
    paid_until: Instant,
    admitted: u64,
    lag_checked: Option<Instant>,
    /// Shards that only `mongos` reaches are checked through it.
    namespace: Namespace,
}

impl Pacer {
    pub async fn start(context: &Context, info: &CollectionInfo, load: Load) -> Result<Self, WorkError> {
        let (mongo, max_lag) = (context.mongo.clone(), context.config.daemon.max_replication_lag);
        let (began, started) = (mongo.server().await?.now, Instant::now());
        let mut pacer = Self {
            mongo,
            load,
            max_lag,
            began,
            started,
            paid_until: started,
            admitted: 0,
            lag_checked: None,
            namespace: info.namespace().clone(),
        };
        pacer.wait_for_secondaries().await?;
        Ok(pacer)
    }

    pub fn unit_size(&self) -> usize {
        self.load.max_rate.map_or(LARGEST_UNIT, |rate| (rate / 4).clamp(1, LARGEST_PACED_UNIT)) as usize
    }

    pub fn chunk_size(&self) -> Option<u64> {
        self.load.max_rate.map(|rate| rate * SECONDS_PER_CHUNK).into_iter().chain(self.load.max_per_cycle).min()
    }

    /// Waits until `unit` may go, and returns as much of it as the budget allows. `None` ends the pass.
    pub async fn admit(&mut self, unit: Unit, stop: &CancellationToken) -> Result<Option<Unit>, WorkError> {
        let budget = self.load.max_per_cycle.map_or(u64::MAX, |budget| budget.saturating_sub(self.admitted));
        let Some(unit) = unit.first(budget) else { return Ok(None) };
        self.admitted += unit.documents();
        if let Some(rate) = self.load.max_rate {
            // Time spent waiting for the archive earns no burst.
            let cost = Duration::from_secs_f64(unit.documents() as f64 / rate as f64);
            self.paid_until = (self.paid_until + cost).max(Instant::now());
            stop.run_until_cancelled(tokio::time::sleep_until(self.paid_until.into())).await;
        }
        self.wait_for_secondaries().await?;
        let is_open =
            self.load.windows.as_ref().is_none_or(|windows| windows.is_open(self.began + self.started.elapsed()));
        Ok((is_open && !stop.is_cancelled()).then_some(unit))
    }

    async fn wait_for_secondaries(&mut self) -> Result<(), WorkError> {
        let Some(limit) = self.max_lag.filter(|_| self.lag_checked.is_none_or(|at| at.elapsed() >= LAG_CHECK)) else {
            return Ok(());
        };
        if settled_lag(&self.mongo, &self.namespace, limit).await? > limit {
            return Err(Refusal::Lag(limit).into());
        }
        self.lag_checked = Some(Instant::now());
        Ok(())
    }
}
