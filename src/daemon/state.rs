//! What the daemon's loop remembers between its turns.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::watch,
    task::{self, JoinSet},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::queue::Queue;
use crate::{
    audit::Trend,
    http::{Snapshot, Work},
    model::Namespace,
    mongo::{
        Mongo,
        control::{KnownHolds, RunningDaemon},
    },
    policy::{Config, Secret},
    retention::{AuditMemory, LateWrites, SilentArchives, TurnMemory, TurnReport},
};

/// How soon to try again after an outage, or when another daemon holds a lease.
pub const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Activity {
    Survey,
    Audit,
    Status,
    HoldCheck,
    Prune,
    RestCheck,
    FirstCheck(Namespace),
    TtlCheck(Namespace),
    Turn(Namespace),
}

/// What a task leaves for the loop to do with its result.
pub type Completion = Box<dyn FnOnce(&mut Daemon) + Send>;

pub struct Daemon {
    pub config: Arc<Config>,
    pub uri: Secret,
    pub snapshot: watch::Sender<Snapshot>,
    pub connection: Connection,
    /// Replaced at each reload, so that no work goes on under the old policy.
    pub stop: CancellationToken,
    pub silent: Arc<SilentArchives>,
    pub tasks: JoinSet<Completion>,
    pub running: HashMap<task::Id, (Activity, CancellationToken)>,
    pub schedule: Schedule,
    pub trend: Trend,
    pub has_unlisted_databases: bool,
    /// What the control database says of this daemon, and since when.
    pub announced: Option<(RunningDaemon, Instant)>,
    /// The errors that were last logged for work that has no turn to report them.
    pub logged: BTreeMap<(&'static str, Option<Namespace>), String>,
}

/// What ends when the URI changes.
#[derive(Default)]
pub struct Connection {
    pub mongo: Option<Mongo>,
    pub late: Arc<LateWrites>,
    pub known_holds: Arc<KnownHolds>,
    pub audit_memory: Arc<AuditMemory>,
    /// It ends when this is dropped.
    pub change_stream: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
pub struct Schedule {
    /// When each activity that is for no one collection last began.
    pub started: HashMap<Activity, Instant>,
    /// While a hold is in force the collections are listed more often, for at most a tenth of the time.
    pub held_survey_period: Option<Duration>,
    /// How long the last round that removed nothing took. Such rounds get at most a twentieth of the time.
    pub idle_prune: Duration,
    /// While there is a backlog the pages' rows are read this often, and otherwise after each audit.
    pub status_period: Option<Duration>,
    pub turns: Queue,
    /// The turns of the collections that race a TTL. They never wait behind a managed backlog.
    pub racing: Queue,
    pub ttl_checks: Queue,
    /// The last turn of each collection where something failed.
    pub failing: HashMap<Namespace, TurnReport>,
    /// Of each collection that has had a turn, or is known to have work for its first.
    pub memories: HashMap<Namespace, TurnMemory>,
    /// New collections, to be asked whether they have work. Those that have go first.
    pub unasked: Vec<Namespace>,
}

impl Schedule {
    pub fn since_start(&self, activity: &Activity) -> Option<Duration> {
        self.started.get(activity).map(Instant::elapsed)
    }
}

impl Daemon {
    pub fn new(config: Config, uri: Secret, token: Option<Secret>) -> Self {
        let config = Arc::new(config);
        Self {
            snapshot: watch::Sender::new(Snapshot::new(config.clone(), token)),
            config,
            uri,
            connection: Connection::default(),
            stop: CancellationToken::new(),
            silent: Arc::default(),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            schedule: Schedule::default(),
            trend: Trend::default(),
            has_unlisted_databases: false,
            announced: None,
            logged: BTreeMap::new(),
        }
    }

    pub fn is_running(&self, is_meant: impl Fn(&Activity) -> bool) -> bool {
        self.running.values().any(|(activity, _)| is_meant(activity))
    }

    /// An empty one for a collection that the daemon has no work on.
    pub fn work(&self, namespace: &Namespace) -> Work {
        self.snapshot.borrow().work.get(namespace).cloned().unwrap_or_default()
    }
}
