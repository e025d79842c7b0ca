//! The connection, and the few ways in which commands are sent over it.

use std::{
    collections::{HashMap, HashSet},
    future::IntoFuture,
    hash::Hash,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use bson::{Bson, Document, RawDocumentBuf, doc};
use futures::TryStreamExt;
use mongodb::{
    Client,
    error::{Error, ErrorKind},
    event::{
        EventHandler,
        sdam::{SdamEvent, TopologyDescription},
    },
    options::{AuthMechanism, ClientOptions, ReadPreference, SelectionCriteria, ServerAddress},
};

use super::{error::MongoError, imitation::Imitation, traffic::Traffic, unreachable, uri::Uri};
use crate::{
    model::Namespace,
    mongo::pace::{Budget, LoadMeter, Priority},
    policy::{Approved, Pace, Secret},
};

/// For commands whose cost does not depend on the data.
pub const QUICK: Duration = Duration::from_secs(30);
/// Time for the server to report its own time-out before we stop waiting.
const GRACE: Duration = Duration::from_secs(10);
const SERVER_SELECTION: Duration = Duration::from_secs(5);
/// More than the highest `concurrency` can use. At the driver's default of 10, slow commands would keep a lease's
/// renewal, the brake and a transaction's next step waiting. Connections are opened only as they are needed.
const MOST_CONNECTIONS: u32 = 1000;
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Mongo {
    pub(in crate::mongo) client: Client,
    pub(in crate::mongo) shared: Arc<ConnectionState>,
    pub(in crate::mongo) priority: Priority,
}

#[derive(Default)]
pub(in crate::mongo) struct ConnectionState {
    options: ClientOptions,
    /// Whether the server is known to be no imitation.
    is_mongodb: AtomicBool,
    /// The driver's latest view. Its errors give this only as text.
    topology: Arc<Mutex<Option<TopologyDescription>>>,
    /// Connections to the shards and members themselves, by seed list and by whether they log in.
    direct: Mutex<HashMap<(String, bool), Mongo>>,
    /// Shards and members that did not answer are not waited for, so that they do not slow every delete.
    pub silent: Recent<String, ()>,
    /// Those whose lag has been logged as unknown.
    pub reported: Mutex<HashSet<String>>,
    /// Whether an action on the buckets of a time series takes `rawData`. An upgrade or a new role can change that.
    pub takes_raw_data: Recent<(Namespace, &'static str), bool>,
    /// Those of all collections, and when they were read.
    pub approvals: Mutex<Option<(Instant, Vec<Approved>)>>,
    pub budget: Budget,
    pub meter: Mutex<LoadMeter>,
    pub traffic: Arc<Traffic>,
}

impl Mongo {
    /// Prepares the connection. Apart from a `mongodb+srv` look-up, nothing is sent until the first command.
    pub async fn connect(uri: &Secret) -> Result<Self, MongoError> {
        let mut options = ClientOptions::parse(Uri::load(uri)?.connection).await?;
        options.app_name.get_or_insert_with(|| "retentiond".into());
        // Past a command's own deadline, the reason why no server was found would be lost.
        let patience = options.server_selection_timeout.filter(|patience| !patience.is_zero());
        options.server_selection_timeout = Some(patience.unwrap_or(SERVER_SELECTION).min(QUICK));
        // The guarantees decide these, whatever an application's URI asks for.
        options.selection_criteria = Some(SelectionCriteria::ReadPreference(ReadPreference::Primary));
        options.read_concern = None;
        options.write_concern = None;
        options.max_pool_size = Some(MOST_CONNECTIONS);
        Self::with_options(options, false)
    }

    fn with_options(mut options: ClientOptions, is_mongodb: bool) -> Result<Self, MongoError> {
        let shared = ConnectionState { options: options.clone(), is_mongodb: is_mongodb.into(), ..Default::default() };
        let topology = shared.topology.clone();
        options.sdam_event_handler = Some(EventHandler::callback(move |event| {
            if let SdamEvent::TopologyDescriptionChanged(change) = event {
                *locked(&topology) = Some(change.new_description);
            }
        }));
        let traffic = shared.traffic.clone();
        options.cmap_event_handler = Some(EventHandler::callback(move |event| traffic.note_event(&event)));
        Ok(Self { client: Client::with_options(options)?, shared: shared.into(), priority: Priority::Unpaced })
    }

    /// The same connection, whose bulk work shares one budget with that of every other paced clone.
    pub fn paced(&self, pace: Pace) -> Self {
        Self { priority: if pace == Pace::Full { Priority::Unpaced } else { Priority::Paced }, ..self.clone() }
    }

    /// For an export that races TTL.
    pub fn urgent(&self) -> Self {
        let priority = if self.priority == Priority::Paced { Priority::Urgent } else { self.priority };
        Self { priority, ..self.clone() }
    }

    /// 1 at full speed.
    pub fn pace_ratio(&self) -> f64 {
        if self.priority == Priority::Unpaced { 1.0 } else { self.shared.budget.speed().ratio() }
    }

    /// A connection past the URI, with its TLS settings. `seeds` is `set/host,host`, or one server.
    pub(in crate::mongo) fn direct(&self, seeds: &str, logs_in: bool) -> Result<Self, MongoError> {
        let (ours, mut connections) = (&self.shared.options, locked(&self.shared.direct));
        if let Some(connection) = connections.get(&(seeds.to_owned(), logs_in)) {
            return Ok(connection.clone());
        }
        let (set, hosts) = seeds.split_once('/').map_or((None, seeds), |(set, hosts)| (Some(set.to_owned()), hosts));
        let options = ClientOptions::builder()
            .hosts(hosts.split(',').map(ServerAddress::parse).collect::<Result<Vec<_>, _>>()?)
            .direct_connection(set.is_none() && !hosts.contains(','))
            .repl_set_name(set)
            .credential(ours.credential.clone().filter(|_| logs_in))
            .tls(ours.tls.clone())
            .app_name(ours.app_name.clone())
            .server_selection_timeout(ours.server_selection_timeout)
            .build();
        let connection = Self::with_options(options, true)?;
        connections.insert((seeds.to_owned(), logs_in), connection.clone());
        Ok(connection)
    }

    /// Adds the cause to a failure to connect.
    fn explain(&self, error: Error) -> MongoError {
        let mechanism = self.shared.options.credential.as_ref().and_then(|login| login.mechanism.as_ref());
        let is_x509 = mechanism == Some(&AuthMechanism::MongoDbX509);
        let refused = if is_x509 { MongoError::CertificateLogin } else { MongoError::Login };
        let topology = locked(&self.shared.topology);
        match (&*error.kind, topology.as_ref().filter(|topology| !topology.has_writable_server())) {
            (ErrorKind::Authentication { .. }, _) => refused,
            (ErrorKind::ServerSelection { .. } | ErrorKind::ConnectionPoolCleared { .. }, Some(topology)) => {
                unreachable::from_topology(topology).map_or(refused, MongoError::Unreachable)
            }
            _ => error.into(),
        }
    }

    /// Comes before the first command, so that nothing is written to such a service and no report is made of it.
    async fn require_mongodb(&self) -> Result<(), MongoError> {
        if self.shared.is_mongodb.load(Ordering::Relaxed) {
            return Ok(());
        }
        let ask = async |command| match self.send("admin", command, QUICK).await {
            Err(error) if error.code().is_some() && !error.is_retryable() => Ok(Document::new()),
            reply => reply,
        };
        let (build, hello) = (ask(doc! { "buildInfo": 1 }).await?, ask(doc! { "hello": 1 }).await?);
        if let Some(imitation) = Imitation::answering(&build, &hello) {
            return Err(MongoError::Imitation(imitation));
        }
        self.shared.is_mongodb.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Runs a command under a time limit. Write errors in the reply become errors. The driver sends it again only
    /// if an overloaded server turned it away, so after a lost reply the outcome is unknown.
    pub(in crate::mongo) async fn command(
        &self,
        database: &str,
        command: Document,
        limit: Duration,
    ) -> Result<Document, MongoError> {
        self.require_mongodb().await?;
        self.send(database, command, limit).await
    }

    async fn send(&self, database: &str, mut command: Document, limit: Duration) -> Result<Document, MongoError> {
        prepare(&mut command, limit);
        let _noted = self.shared.traffic.note_command(&command);
        let (mongo, database) = (self.clone(), self.client.database(database));
        let run = async move { database.run_command(command).await.map_err(|error| mongo.explain(error)) };
        let reply = within(limit, run).await?;
        check_write(&reply)?;
        Ok(reply)
    }

    /// Runs a command that opens a cursor, and collects all of it. The command must bound the result's size.
    pub(in crate::mongo) async fn collect(
        &self,
        database: &str,
        command: Document,
        limit: Duration,
    ) -> Result<Vec<Document>, MongoError> {
        let documents = self.collect_raw(database, command, limit).await?;
        documents.iter().map(|raw| Ok(bson::Utf8Lossy::<Document>::try_from(raw.as_ref())?.0)).collect()
    }

    pub(in crate::mongo) async fn collect_raw(
        &self,
        database: &str,
        mut command: Document,
        limit: Duration,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        self.require_mongodb().await?;
        prepare(&mut command, limit);
        let _noted = self.shared.traffic.note_command(&command);
        let (mongo, database) = (self.clone(), self.client.database(database));
        let read = async move { database.run_cursor_command(command).await?.with_type().try_collect().await };
        within(limit, async move { read.await.map_err(|error| mongo.explain(error)) }).await
    }

    /// `pipeline` must bound the result's size.
    pub(in crate::mongo) async fn aggregate(
        &self,
        on: &Namespace,
        pipeline: &[Document],
        limit: Duration,
    ) -> Result<Vec<Document>, MongoError> {
        self.collect(&on.database, doc! { "aggregate": &on.collection, "pipeline": pipeline, "cursor": {} }, limit)
            .await
    }

    /// `arguments` are those of the `find` command, and must bound the result's size.
    pub(in crate::mongo) async fn find(
        &self,
        on: &Namespace,
        arguments: Document,
        limit: Duration,
    ) -> Result<Vec<RawDocumentBuf>, MongoError> {
        let mut find = doc! { "find": &on.collection };
        find.extend(arguments);
        self.collect_raw(&on.database, find, limit).await
    }

    pub(in crate::mongo) fn collection(&self, namespace: &Namespace) -> mongodb::Collection<RawDocumentBuf> {
        self.client.database(&namespace.database).collection(&namespace.collection)
    }
}

/// Sets a command's time limit, and the concern of a read that names none.
pub fn prepare(command: &mut Document, limit: Duration) {
    command.insert("maxTimeMS", max_time_ms(limit));
    if command.keys().next().is_some_and(|name| ["find", "aggregate", "distinct", "count"].contains(&name.as_str())) {
        command.entry("readConcern").or_insert(latest().into());
    }
}

/// Without it the cluster's default would apply: `majority` hides recent writes, and `available` reads the wrong shards.
pub fn latest() -> Document {
    doc! { "level": "local" }
}

pub fn max_time_ms(limit: Duration) -> i32 {
    i32::try_from(limit.as_millis()).unwrap_or(i32::MAX)
}

/// Stops waiting a little after `limit`. The work has a task of its own, because a driver future must not be
/// dropped midway; a write that we stopped waiting for may still happen.
pub async fn within<T, E, W>(limit: Duration, work: W) -> Result<T, MongoError>
where
    T: Send + 'static,
    E: Into<MongoError> + Send + 'static,
    W: IntoFuture<Output = Result<T, E>, IntoFuture: Send + 'static>,
{
    match tokio::time::timeout(limit + GRACE, tokio::spawn(work.into_future())).await {
        Ok(Ok(result)) => result.map_err(Into::into),
        Ok(Err(_)) => Err(MongoError::stopped()),
        Err(_) => Err(MongoError::Deadline(limit + GRACE)),
    }
}

/// A write command reports failure inside a reply that says `ok: 1`.
pub fn check_write(reply: &Document) -> Result<(), MongoError> {
    let first_error = reply.get_array("writeErrors").ok().and_then(|errors| errors.first()?.as_document());
    let Some(error) = first_error.or(reply.get_document("writeConcernError").ok()) else { return Ok(()) };
    let text = |key| error.get_str(key).unwrap_or_default();
    Err(MongoError::server(error.get_i32("code").unwrap_or_default(), text("codeName"), text("errmsg"), false))
}

/// Servers send counts as any of the three number types.
pub fn number(document: &Document, key: &str) -> Option<i64> {
    match document.get(key)? {
        Bson::Int32(number) => Some((*number).into()),
        Bson::Int64(number) => Some(*number),
        Bson::Double(number) => Some(*number as i64),
        _ => None,
    }
}

/// What was found out lately, and is not worth asking again yet.
#[derive(Default)]
pub struct Recent<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K: Eq + Hash, V: Copy> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        locked(&self.0).get(key).filter(|(_, at)| at.elapsed() < REMEMBERED_FOR).map(|(value, _)| *value)
    }

    pub fn insert(&self, key: K, value: V) {
        let mut entries = locked(&self.0);
        entries.retain(|_, (_, at)| at.elapsed() < REMEMBERED_FOR);
        entries.insert(key, (value, Instant::now()));
    }
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
