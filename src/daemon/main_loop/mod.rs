//! The daemon's loop. It only starts tasks and notes their results, so nothing outside can hold it up.

mod reload;
mod results;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    net::TcpListener,
    sync::watch,
    task::{self, JoinSet},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    DaemonError,
    queue::Queue,
    signals::{Request, Requests},
    systemd::Systemd,
};
use crate::{
    audit::{Report, Trend},
    http::{self, Snapshot},
    model::{Moment, Namespace},
    mongo::{Mongo, MongoError},
    policy::{Config, Secret},
    retention::{
        self, Context, LateWrites, Outlook, Pruned, Runner, SilentArchives, Survey, TurnReport, WorkError,
        check_archived_holds, inspect, listen,
    },
};

const TICK: Duration = Duration::from_millis(100);
/// How soon to try again after an outage, or when another daemon holds a lease.
const RETRY: Duration = Duration::from_secs(5);
/// Every command has a deadline, so a survey that takes this long means that the process is wedged.
const WEDGED: Duration = Duration::from_secs(3600);
/// Work is safe to abandon anywhere. This is only the time that it gets to finish tidily.
const STOP_GRACE: Duration = Duration::from_secs(20);
const LONGEST_PRUNE_REST: Duration = Duration::from_secs(3600);

enum Event {
    Surveyed(Result<(Mongo, Survey), MongoError>),
    Audited(Result<Report, MongoError>),
    HoldsChecked(Result<(), WorkError>),
    Pruned(Vec<Pruned>),
    Guarded(Result<Outlook, WorkError>),
    Worked(TurnReport),
}

enum Activity {
    Survey,
    Audit,
    HoldCheck,
    Prune,
    Guard(Namespace),
    Work(Namespace),
}

/// A job that recurs, and never runs twice at once.
#[derive(Default)]
struct Recurring {
    started: Option<Instant>,
    is_running: bool,
}

impl Recurring {
    fn begin_if_due(&mut self, period: Duration) -> bool {
        let is_due = !self.is_running && self.started.is_none_or(|started| started.elapsed() >= period);
        if is_due {
            *self = Self { started: Some(Instant::now()), is_running: true };
        }
        is_due
    }
}

struct Daemon {
    path: PathBuf,
    config: Arc<Config>,
    uri: Secret,
    mongo: Option<Mongo>,
    /// Replaced at each reload, so that no work goes on under the old policy.
    stop: CancellationToken,
    late: Arc<LateWrites>,
    silent: Arc<SilentArchives>,
    /// The change stream. It ends when this is dropped.
    listener: Option<AbortOnDropHandle<()>>,
    runs: JoinSet<Event>,
    activities: HashMap<task::Id, (Activity, CancellationToken)>,
    survey: Recurring,
    /// While a hold is in force the collections are listed more often, for at most a tenth of the time.
    held_survey_period: Option<Duration>,
    audit: Recurring,
    hold_check: Recurring,
    prune: Recurring,
    /// How long the last round that removed nothing took. Such rounds get at most a twentieth of the time.
    idle_prune: Duration,
    trend: Trend,
    queue: Queue,
    /// Turns and looks for the collections that race a TTL. They never wait behind a managed backlog.
    racing: Queue,
    guards: Queue,
    /// The last turn of each collection where something failed.
    failing: HashMap<Namespace, TurnReport>,
    is_all_listed: bool,
    /// The errors that were last logged for work that has no turn to report them.
    logged: BTreeMap<(&'static str, Option<Namespace>), String>,
    snapshot: watch::Sender<Snapshot>,
    systemd: Systemd,
}

pub async fn run(path: &Path, config: Config) -> Result<(), DaemonError> {
    let mut requests = Requests::listen()?;
    let uri = reload::checked_uri(&config)?;
    let address = config.daemon.listen;
    let listener = TcpListener::bind(address).await.map_err(|error| DaemonError::Listen(address, error))?;
    let (token, config) = (config.daemon.read_token()?, Arc::new(config));
    let (snapshot, snapshots) = watch::channel(Snapshot::new(config.clone(), token));
    tokio::spawn(async move {
        if let Err(error) = http::serve(listener, snapshots).await {
            tracing::error!(%error, "metrics, health and pages are not served");
        }
    });
    tracing::info!(listen = %address, policies = config.policies.len(), "started");
    let mut daemon = Daemon {
        path: path.to_owned(),
        config,
        uri,
        mongo: None,
        stop: CancellationToken::new(),
        late: Arc::default(),
        silent: Arc::default(),
        listener: None,
        logged: BTreeMap::new(),
        runs: JoinSet::new(),
        activities: HashMap::new(),
        survey: Recurring::default(),
        held_survey_period: None,
        audit: Recurring::default(),
        hold_check: Recurring::default(),
        prune: Recurring::default(),
        idle_prune: Duration::ZERO,
        trend: Trend::default(),
        queue: Queue::default(),
        racing: Queue::default(),
        guards: Queue::default(),
        failing: HashMap::new(),
        is_all_listed: true,
        snapshot,
        systemd: Systemd::new(),
    };
    daemon.systemd.ready();
    loop {
        daemon.start_what_is_due();
        daemon.show_life();
        tokio::select! {
            request = requests.next() => match request {
                Request::Reload => daemon.reload(),
                Request::Stop => break,
            },
            Some(joined) = daemon.runs.join_next_with_id() => daemon.note(joined),
            () = tokio::time::sleep(TICK) => {}
        }
    }
    daemon.wind_down().await;
    Ok(())
}

impl Daemon {
    fn spawn(&mut self, activity: Activity, work: impl Future<Output = Event> + Send + 'static) {
        self.activities.insert(self.runs.spawn(work).id(), (activity, self.stop.clone()));
    }

    fn start_what_is_due(&mut self) {
        let interval = self.config.daemon.interval;
        let is_up = self.snapshot.borrow().is_mongodb_up;
        let survey_period = if is_up { self.held_survey_period.unwrap_or(interval) } else { RETRY };
        if self.survey.begin_if_due(interval.min(survey_period)) {
            self.spawn(Activity::Survey, survey(self.mongo.clone(), self.uri.clone(), self.config.clone()));
        }
        let Some(mongo) = self.mongo.clone().filter(|_| is_up) else { return };
        if self.audit.begin_if_due(interval) {
            let (mongo, config) = (mongo.clone(), self.config.clone());
            self.spawn(Activity::Audit, async move { Event::Audited(inspect::audit(&mongo, &config).await) });
        }
        self.listener
            .get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(listen(mongo.clone(), self.late.clone()))));
        let context = Context { mongo, config: self.config.clone(), stop: self.stop.clone(), is_one_off: false };
        let runner = Runner { context, late: self.late.clone(), silent: self.silent.clone() };
        if self.hold_check.begin_if_due(interval) {
            let runner = runner.clone();
            self.spawn(Activity::HoldCheck, async move { Event::HoldsChecked(check_archived_holds(&runner).await) });
        }
        if self.prune.begin_if_due(interval.max((self.idle_prune * 20).min(LONGEST_PRUNE_REST))) {
            let (runner, racing) = (runner.clone(), self.racing.namespaces());
            self.spawn(Activity::Prune, async move {
                Event::Pruned(retention::prune_round(&runner.context, &racing).await)
            });
        }
        let (limit, now) = (self.config.daemon.concurrency, Instant::now());
        for namespace in self.late.urgent(interval) {
            // A failing turn is tried again at its usual pace, but the brake must not wait for that.
            let is_failing = self.snapshot.borrow().work.get(&namespace).is_some_and(|work| work.error.is_some());
            self.racing.hasten(&namespace, if is_failing { RETRY } else { Duration::ZERO }, now);
            self.guards.hasten(&namespace, Duration::from_secs(1), now);
        }
        for namespace in self.guards.start(self.config.audit.concurrency, now, |_| 0) {
            let runner = runner.clone();
            self.spawn(Activity::Guard(namespace.clone()), async move {
                Event::Guarded(runner.watch_ttl(&namespace).await)
            });
        }
        let margin = |namespace: &Namespace| {
            self.snapshot
                .borrow()
                .work
                .get(namespace)
                .and_then(|work| work.outlook?.margin_seconds)
                .map_or(0, |seconds| seconds as i64)
        };
        let mut due = self.racing.start(limit, now, margin);
        let racing = due.len();
        // A store that hangs can fill every place with turns that only wait for it.
        let makes_way = |namespace: &Namespace| self.failing.get(namespace).is_some_and(|last| last.makes_way(now));
        due.extend(self.queue.start(limit, now, |namespace| makes_way(namespace).into()));
        for (position, namespace) in due.into_iter().enumerate() {
            let (runner, tally) = (
                runner.clone(),
                self.snapshot.borrow().work.get(&namespace).map(|work| work.tally.clone()).unwrap_or_default(),
            );
            let last = self.failing.get(&namespace).cloned().unwrap_or_default();
            self.spawn(Activity::Work(namespace.clone()), async move {
                Event::Worked(runner.work_on(&namespace, position < racing, Moment::MAX, &tally, &last).await)
            });
        }
    }

    fn show_life(&mut self) {
        if self.survey.is_running && self.survey.started.is_some_and(|started| started.elapsed() > WEDGED) {
            return;
        }
        self.snapshot.send_modify(|snapshot| snapshot.heartbeat = Instant::now());
        self.systemd.feed_watchdog();
        let status = status_line(&self.snapshot.borrow());
        self.systemd.status(status);
    }

    async fn wind_down(mut self) {
        self.systemd.stopping();
        self.stop.cancel();
        let deadline = Instant::now() + STOP_GRACE;
        while self
            .activities
            .values()
            .any(|(activity, _)| matches!(activity, Activity::Work(_) | Activity::Guard(_) | Activity::Prune))
            && Instant::now() < deadline
        {
            self.systemd.feed_watchdog();
            if let Ok(Some(joined)) = tokio::time::timeout(TICK, self.runs.join_next_with_id()).await {
                self.note(joined);
            }
        }
        tracing::info!("stopped");
    }
}

async fn survey(mongo: Option<Mongo>, uri: Secret, config: Arc<Config>) -> Event {
    let surveyed = async {
        let mongo = match mongo {
            Some(mongo) => mongo,
            None => Mongo::connect(&uri).await?,
        };
        let survey = retention::survey(&mongo, &config).await?;
        Ok((mongo, survey))
    };
    Event::Surveyed(surveyed.await)
}

fn status_line(snapshot: &Snapshot) -> String {
    match &snapshot.report {
        _ if !snapshot.is_mongodb_up => "waiting for MongoDB".into(),
        None => "first audit under way".into(),
        Some(report) => {
            let failing = snapshot.work.values().filter(|work| work.error.is_some()).count();
            format!(
                "collections: {}, findings: {}, failing: {failing}",
                report.collections.len(),
                report.findings.len()
            )
        }
    }
}
