//! Asks the server how it fares while bulk work goes on, and has that work wait its turn. It only reads.

use std::time::{Duration, Instant};

use bson::{Document, doc};
use futures::future::join_all;

use crate::{
    archive::Effort,
    mongo::{
        connect::{Mongo, MongoError, locked},
        pace::{Admission, OwnTraffic, Pressure, Priority},
    },
};

const PERIOD: Duration = Duration::from_millis(250);
/// So that a short run on an idle server is soon at full speed.
const FIRST_PERIOD: Duration = Duration::from_millis(40);
const DOCUMENTS_AT_A_STRETCH: usize = 16;
const PATIENCE: Duration = Duration::from_secs(2);

impl Mongo {
    /// Waits until one step of bulk work may run.
    pub async fn step(&self) -> Admission {
        if self.priority != Priority::Unpaced {
            self.shared.budget.count_step();
        }
        self.step_on_host().await
    }

    /// The same for work that only computes. On the server's own host, it and a delete would take two cores.
    pub async fn step_on_host(&self) -> Admission {
        if self.priority == Priority::Unpaced {
            return Admission::default();
        }
        if self.shared.budget.note_use() {
            tokio::spawn(self.clone().watch_load());
        }
        self.shared.budget.admit(self.priority).await
    }

    /// Call it for each document of a loop that computes.
    pub fn make_way(&self, position: usize) {
        if position % DOCUMENTS_AT_A_STRETCH == DOCUMENTS_AT_A_STRETCH - 1 && self.pace_ratio() < 1.0 {
            Effort::Yielding.make_way();
        }
    }

    async fn watch_load(self) {
        let (budget, mut is_refused) = (&self.shared.budget, false);
        loop {
            let (mut status, before) = (Document::new(), self.shared.traffic.totals());
            if !is_refused {
                status = self.load().await.inspect_err(|error| is_refused = error.is_forbidden()).unwrap_or_default();
            }
            let own = OwnTraffic { slow: 2 * budget.steps(), ..self.shared.traffic.totals().since(before) };
            let asked = Instant::now();
            if !status.contains_key("opLatencies") {
                let _ = self.hello().await;
            }
            let (own_latency, is_router) = (asked.elapsed(), status.get_str("process").ok() == Some("mongos"));
            let pressure = if is_router { Pressure::of(&self.load_of_shards().await) } else { Pressure::of([&status]) };
            let (had_baseline, reading) = {
                let mut meter = locked(&self.shared.meter);
                (meter.has_baseline(), meter.read(&status, own, own_latency, !is_router).under(pressure))
            };
            let is_read = had_baseline || reading.has_clients;
            if is_read {
                budget.observe(reading)
            } else {
                budget.note_usual(reading.latency)
            }
            tokio::time::sleep(if is_read { PERIOD } else { FIRST_PERIOD }).await;
            if is_read && !budget.is_in_use() {
                return;
            }
        }
    }

    async fn load(&self) -> Result<Document, MongoError> {
        let mut status = doc! { "serverStatus": 1, "opLatencies": { "histograms": true } };
        let unwanted = ["locks", "network", "repl", "shardingStatistics", "tcmalloc", "transactions"];
        status.extend(unwanted.map(|section| (section.to_owned(), 0.into())));
        self.command("admin", status, PATIENCE).await
    }

    /// Of those that this host reaches and that know the user.
    async fn load_of_shards(&self) -> Vec<Document> {
        let load = |(name, seeds): (String, String)| async move {
            let key = format!("load of {name}");
            self.shared.silent.get(&key).is_none().then_some(())?;
            let load = async { self.direct(&seeds, true)?.load().await };
            load.await.inspect_err(|_| self.shared.silent.insert(key, ())).ok()
        };
        join_all(self.seed_lists().await.unwrap_or_default().into_iter().map(load))
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}
