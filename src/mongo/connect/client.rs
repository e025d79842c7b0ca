//! The connection, and the few ways in which commands are sent over it.

use std::{
    future::IntoFuture,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use bson::{Document, RawDocumentBuf, doc};
use futures::TryStreamExt;
use mongodb::{
    Client,
    options::{ClientOptions, ReadPreference, SelectionCriteria},
};

use super::{error::MongoError, uri::Uri};
use crate::{
    model::Namespace,
    mongo::catalog::{Direct, Ways},
    policy::Secret,
};

/// For commands whose cost does not depend on the data.
pub const QUICK: Duration = Duration::from_secs(30);
/// Time for the server to report its own time-out before we stop waiting.
const GRACE: Duration = Duration::from_secs(10);
const SERVER_SELECTION: Duration = Duration::from_secs(5);
/// More than the highest `concurrency` can use. At the driver's default of 10, slow commands would keep a lease's
/// renewal, the brake and a transaction's next step waiting. Connections are opened only as they are needed.
const MOST_CONNECTIONS: u32 = 1000;

#[derive(Clone)]
pub struct Mongo {
    pub(in crate::mongo) client: Client,
    pub(in crate::mongo) direct: Arc<Direct>,
    pub(in crate::mongo) ways: Arc<Ways>,
    /// Whether the server is known to be no imitation.
    pub(in crate::mongo) is_mongodb: Arc<AtomicBool>,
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
        Ok(Self { is_mongodb: Arc::default(), ..Self::with_options(options)? })
    }

    /// For a member or a shard of a deployment that is known.
    pub(in crate::mongo) fn with_options(options: ClientOptions) -> Result<Self, MongoError> {
        Ok(Self {
            client: Client::with_options(options.clone())?,
            direct: Direct::new(options),
            ways: Arc::default(),
            is_mongodb: Arc::new(true.into()),
        })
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

    pub(in crate::mongo) async fn send(
        &self,
        database: &str,
        mut command: Document,
        limit: Duration,
    ) -> Result<Document, MongoError> {
        prepare(&mut command, limit);
        let database = self.client.database(database);
        let reply = within(limit, async move { database.run_command(command).await }).await?;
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
        let database = self.client.database(database);
        within(limit, async move {
            database.run_cursor_command(command).await?.with_type::<RawDocumentBuf>().try_collect().await
        })
        .await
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
    match first_error.or(reply.get_document("writeConcernError").ok()) {
        Some(error) => Err(MongoError::server(
            error.get_i32("code").unwrap_or_default(),
            error.get_str("codeName").unwrap_or_default(),
            error.get_str("errmsg").unwrap_or_default(),
            false,
        )),
        None => Ok(()),
    }
}

/// Servers send counts as any of the three number types.
pub fn number(document: &Document, key: &str) -> Option<i64> {
    match document.get(key)? {
        bson::Bson::Int32(number) => Some((*number).into()),
        bson::Bson::Int64(number) => Some(*number),
        bson::Bson::Double(number) => Some(*number as i64),
        _ => None,
    }
}
